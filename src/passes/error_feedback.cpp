#include "passes/error_feedback.h"

#include <array>
#include <numeric>

#include "ops/gemm.h"
#include "ops/operators/packed_matmul.h"

namespace ridgeline::passes {
namespace {

/// This share of the inputs' mean square is taken to be noise, so that no weight is moved far on the word of
/// the samples alone.
constexpr double damping = 0.02;

}  // namespace

// With errors e, the output's mean squared error is sum(own[k] * e[k]^2) + |s|^2, for s = sum(parts[k] *
// e[k]). If the weights from k on were free, the best e[k] would be -gains[k] . s, where gains[k] is
// inverse(I + sum(parts[j] parts[j]' / own[j] for j >= k)) parts[k] / own[k]. Going backwards, each input
// changes that inverse by one outer product.
ErrorFeedback::ErrorFeedback(const InputMoments* moments, int64_t rotation) {
  if (moments == nullptr) return;
  const size_t depth = moments->own.size();
  std::vector<float> directions(moments->directions.begin(), moments->directions.end());
  for (size_t i = 0; i < directions.size(); ++i) directions[i] *= moments->units[i / depth];
  std::vector<double> own(moments->own.begin(), moments->own.end());
  if (rotation != 0) {
    rotate(directions, rotation);
    for (auto block = own.begin(); block != own.end(); block += rotation)
      std::fill_n(block, rotation, std::accumulate(block, block + rotation, 0.0));
  }
  const double total = std::inner_product(directions.begin(), directions.end(), directions.begin(),
                                          std::accumulate(own.begin(), own.end(), 0.0));
  if (!std::isnormal(total)) return;
  rank_ = directions.size() / depth;
  parts_.resize(directions.size());
  gains_.resize(directions.size());
  std::vector<double> inverse(rank_ * rank_), part(rank_), through(rank_);
  for (size_t i = 0; i < rank_; ++i) inverse[i * rank_ + i] = 1;
  const auto rank = static_cast<int64_t>(rank_);
  for (size_t k = depth; k-- > 0;) {
    for (size_t i = 0; i < rank_; ++i) part[i] = parts_[k * rank_ + i] = directions[i * depth + k];
    for (size_t i = 0; i < rank_; ++i) through[i] = ops::dot(&inverse[i * rank_], part.data(), rank);
    const double weight =
        own[k] + damping * total / static_cast<double>(depth) + ops::dot(part.data(), through.data(), rank);
    for (size_t i = 0; i < rank_; ++i) {
      const double gain = through[i] / weight;
      gains_[k * rank_ + i] = static_cast<float>(gain);
      for (size_t j = 0; j < rank_; ++j) inverse[i * rank_ + j] -= gain * through[j];
    }
  }
}

void ErrorFeedback::round(std::span<const float> weights, std::span<const float> steps, float low, float high,
                          std::span<float> levels) const {
  if (rank_ == 0) {
    for (size_t k = 0; k < weights.size(); ++k) levels[k] = nearest_level(weights[k] / steps[k], low, high);
    return;
  }
  std::vector<float> errors(rank_);
  for (size_t k = 0; k < weights.size(); ++k) {
    const float wanted =
        weights[k] - ops::dot(&gains_[k * rank_], errors.data(), static_cast<int64_t>(rank_));
    levels[k] = nearest_level(wanted / steps[k], low, high);
    const float error = levels[k] * steps[k] - weights[k];
    for (size_t i = 0; i < rank_; ++i) errors[i] += parts_[k * rank_ + i] * error;
  }
}

Hash id_of(const InputMoments* moments) {
  if (moments == nullptr) return {};
  const auto of = [](const auto& numbers) { return hash_of(std::as_bytes(std::span(numbers))); };
  return combine(of(moments->own), combine(of(moments->directions), of(moments->units)));
}

}  // namespace ridgeline::passes
