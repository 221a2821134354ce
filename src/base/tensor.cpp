#include "base/tensor.h"

#include <immintrin.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "base/aligned.h"
#include "base/error.h"

namespace ridgeline {
namespace {

constexpr size_t alignment = 64;

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Weights go to FP16 by the hundred million, and the portable conversion is a library call for each.
[[gnu::target("f16c")]] void narrow_with_f16c(std::span<const float> from, std::span<Half> to) {
  for (size_t i = 0; i < from.size(); ++i) to[i].bits = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}

template <class T>
Tensor tensor_of(DType type, Shape shape, const std::vector<T>& values) {
  Tensor tensor(type, std::move(shape));
  if (tensor.count() != static_cast<int64_t>(values.size())) {
    throw InternalError("{} values cannot fill a {} tensor", values.size(), shape_text(tensor.shape()));
  }
  std::copy(values.begin(), values.end(), tensor.elements<T>().begin());
  return tensor;
}

template <class T>
std::vector<T> vector_of(const Tensor& tensor) {
  const std::span<T> elements = tensor.elements<T>();
  return {elements.begin(), elements.end()};
}

}  // namespace

Tensor::Tensor(DType type, Shape shape) : type_(type), shape_(std::move(shape)) {
  data_ = allocate_aligned(count() * size_of(type), alignment);
}

Tensor::Tensor(DType type, Shape shape, std::shared_ptr<std::byte> data)
    : type_(type), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::of_reals(DType type, Shape shape, const std::vector<double>& values) {
  return tensor_of(DType::f64, std::move(shape), values).converted(type);
}

Tensor Tensor::of_integers(DType type, Shape shape, const std::vector<int64_t>& values) {
  return tensor_of(DType::i64, std::move(shape), values).converted(type);
}

double Tensor::real_at(int64_t index) const {
  return with_type(
      type_, [&]<class T>(T) { return convert<double>(reinterpret_cast<const T*>(data_.get())[index]); });
}

std::vector<double> Tensor::reals() const { return vector_of<double>(converted(DType::f64)); }
std::vector<int64_t> Tensor::integers() const { return vector_of<int64_t>(converted(DType::i64)); }

Tensor Tensor::converted(DType type) const {
  if (type == type_) return *this;
  Tensor result(type, shape_);
  if (type_ == DType::f32 && type == DType::f16 && __builtin_cpu_supports("f16c")) {
    narrow_with_f16c(elements<float>(), result.elements<Half>());
    return result;
  }
  with_type(type_, [&]<class From>(From) {
    with_type(type, [&]<class To>(To) {
      const std::span<From> from = elements<From>();
      const std::span<To> to = result.elements<To>();
      for (size_t i = 0; i < from.size(); ++i) to[i] = convert<To>(from[i]);
    });
  });
  return result;
}

}  // namespace ridgeline
