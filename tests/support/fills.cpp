#include "support/fills.h"

#include <random>

namespace ridgeline::testing {
namespace {

template <class Distribution>
std::vector<typename Distribution::result_type> draw(Distribution distribution, const Shape& shape,
                                                     uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<typename Distribution::result_type> values(element_count(shape));
  for (auto& value : values) value = distribution(random);
  return values;
}

}  // namespace

Fill normal(double mean, double deviation) {
  return [=](DType type, const Shape& shape, uint64_t seed) {
    return Tensor::of_reals(type, shape, draw(std::normal_distribution(mean, deviation), shape, seed));
  };
}

Fill uniform(double low, double high) {
  return [=](DType type, const Shape& shape, uint64_t seed) {
    return Tensor::of_reals(type, shape, draw(std::uniform_real_distribution(low, high), shape, seed));
  };
}

Fill whole_numbers(int64_t low, int64_t high) {
  return [=](DType type, const Shape& shape, uint64_t seed) {
    return Tensor::of_integers(type, shape, draw(std::uniform_int_distribution(low, high), shape, seed));
  };
}

Fill reals(std::vector<double> values) {
  return by_index([values = std::move(values)](int64_t index) { return values[index % values.size()]; });
}

Fill integers(std::vector<int64_t> values) {
  return [values = std::move(values)](DType type, const Shape& shape, uint64_t) {
    std::vector<int64_t> all(element_count(shape));
    for (size_t i = 0; i < all.size(); ++i) all[i] = values[i % values.size()];
    return Tensor::of_integers(type, shape, all);
  };
}

Fill by_index(std::function<double(int64_t)> value) {
  return [value = std::move(value)](DType type, const Shape& shape, uint64_t) {
    std::vector<double> all(element_count(shape));
    for (size_t i = 0; i < all.size(); ++i) all[i] = value(i);
    return Tensor::of_reals(type, shape, all);
  };
}

Fill sprinkled(Fill base, int64_t period, std::vector<double> values) {
  return [base = std::move(base), period, values = std::move(values)](DType type, const Shape& shape,
                                                                      uint64_t seed) {
    std::vector<double> all = base(type, shape, seed).reals();
    for (size_t i = period - 1; i < all.size(); i += period) all[i] = values[i / period % values.size()];
    return Tensor::of_reals(type, shape, all);
  };
}

Tensor random_tensor(DType type, const Shape& shape, uint64_t seed) {
  if (is_float(type)) return normal()(type, shape, seed);
  if (type == DType::boolean) return whole_numbers(0, 1)(type, shape, seed);
  return whole_numbers(is_signed_integer(type) ? -50 : 0, 50)(type, shape, seed);
}

}  // namespace ridgeline::testing
