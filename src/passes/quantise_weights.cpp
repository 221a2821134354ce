#include "passes/quantise_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

namespace ridgeline::passes {
namespace {

/// How far from a whole level FP32's rounding can leave a weight that was quantised before.
constexpr float level_slack = 1e-4F;
/// Keeps the reciprocal of a step finite.
constexpr float smallest_step = 1e-36F;

/// To nearest. Unlike std::nearbyint, it needs no call.
float rounded(float level) {
  return static_cast<float>(static_cast<int>(level + std::copysign(0.5F, level)));
}

/// The nearest level of type T.
template <class T>
T level_of(float steps) {
  if constexpr (std::is_integral_v<T>) return static_cast<T>(rounded(steps));
  return T(steps);
}

Tensor scaled_weights(const Constant& weights, const WeightOptions& options) {
  Tensor given = weights.load().converted(DType::f32);
  if (options.factors.empty()) return given;
  Tensor scaled(DType::f32, given.shape());
  const float* from = given.elements<float>().data();
  float* to = scaled.elements<float>().data();
  WeightMap(given.shape(), options.groups).for_each([&](int64_t index, int64_t in, int64_t) {
    to[index] = from[index] * options.factors[in];
  });
  return scaled;
}

/// The step at which the `count` weights from `first`, `stride` apart, are whole levels in [-limit, limit),
/// or 0 if there is none. `peak` is the size of the largest.
float own_step(const float* first, int64_t stride, int64_t count, float peak, int limit) {
  for (int top = limit; top > 0; --top) {
    const float step = peak / static_cast<float>(top);
    int64_t i = 0;
    for (; i < count; ++i) {
      const float level = first[i * stride] / step;
      if (std::abs(level - rounded(level)) > level_slack || rounded(level) >= static_cast<float>(limit))
        break;
    }
    if (i == count) return step;
  }
  return 0;
}

void choose_steps(QuantisedWeights& result, const Tensor& weights, const WeightOptions& options) {
  const WeightMap map(weights.shape(), options.groups);
  const float* w = weights.elements<float>().data();
  std::vector<float> peaks(map.outputs);
  map.for_each([&](int64_t index, int64_t, int64_t out) {
    result.finite &= std::isfinite(w[index]);
    peaks[out] = std::max(peaks[out], std::abs(w[index]));
  });
  if (!result.finite) return;
  const int limit = 1 << (options.bits - 1);
  const float top = options.type == DType::f8 ? Float8::largest : static_cast<float>(limit - 1);
  const float overall = std::ranges::max(peaks);
  for (int64_t out = 0; out < map.outputs; ++out) {
    const float peak = peaks[out];
    float step = peak == 0 ? 1 : 0;
    if (peak >= smallest_step * top && options.type == DType::i8) {
      step = options.groups == 0 ? own_step(w + out, map.outputs, map.depth, peak, limit)
                                 : own_step(w + out * map.depth, 1, map.depth, peak, limit);
    }
    result.exact &= step != 0;
    result.steps.push_back(step != 0 ? step
                                     : std::max((options.per_channel ? peak : overall) / top, smallest_step));
  }
}

template <class T>
QuantisedWeights study(const Constant& weights, const WeightOptions& options) {
  QuantisedWeights result{Constant(Tensor())};
  const Tensor scaled = scaled_weights(weights, options);
  choose_steps(result, scaled, options);
  if (!result.finite) return result;

  const WeightMap map(weights.shape(), options.groups);
  std::vector<double> means(options.means.begin(), options.means.end());
  means.resize(map.inputs);
  for (size_t in = 0; in < options.factors.size(); ++in) means[in] /= options.factors[in];
  result.level_sums.resize(map.outputs);
  result.drifts.resize(map.outputs);
  const float* w = scaled.elements<float>().data();
  map.for_each([&](int64_t index, int64_t in, int64_t out) {
    const auto level = static_cast<float>(level_of<T>(w[index] / result.steps[out]));
    result.level_sums[out] += level;
    result.drifts[out] += means[in] * (w[index] - level * result.steps[out]);
  });
  return result;
}

template <class T>
Constant levels_of(const Constant& weights, const WeightOptions& options, const std::vector<float>& steps,
                   Hash id) {
  const WeightMap map(weights.shape(), options.groups);
  return Constant(options.type, weights.shape(), id, [weights, options, map, steps] {
    const Tensor from = scaled_weights(weights, options);
    Tensor levels(options.type, from.shape());
    const float* values = from.elements<float>().data();
    T* to = levels.elements<T>().data();
    map.for_each(
        [&](int64_t index, int64_t, int64_t out) { to[index] = level_of<T>(values[index] / steps[out]); });
    return levels;
  });
}

Hash hash_of_floats(const std::vector<float>& values) { return hash_of(std::as_bytes(std::span(values))); }

}  // namespace

WeightMap::WeightMap(const Shape& shape, int64_t groups)
    : inputs(groups == 0 ? shape[0] : shape[1] * groups),
      outputs(groups == 0 ? shape[1] : shape[0]),
      depth(element_count(shape) / outputs),
      groups_(groups) {}

QuantisedWeights quantise_weights(const Constant& weights, const WeightOptions& options) {
  static std::mutex mutex;
  struct Entry {
    std::once_flag once;
    std::optional<QuantisedWeights> weights;
  };
  // It outlives every model, so it holds no constant.
  static std::map<Hash, Entry> known;
  const bool integers = options.type == DType::i8;
  const Hash form = hash_of(fmt::format("{} {} {} {}", integers ? "levels" : "f8", options.groups,
                                        options.bits, options.per_channel));
  const Hash levels_id = combine(combine(weights.id(), form), hash_of_floats(options.factors));
  const Hash key = combine(levels_id, hash_of_floats(options.means));
  std::unique_lock lock(mutex);
  Entry& entry = known[key];
  lock.unlock();
  std::call_once(entry.once,
                 [&] { entry.weights = (integers ? study<int8_t> : study<Float8>)(weights, options); });
  QuantisedWeights result = *entry.weights;
  result.levels = result.finite ? (integers ? levels_of<int8_t> : levels_of<Float8>)(weights, options,
                                                                                     result.steps, levels_id)
                                : weights;
  return result;
}

}  // namespace ridgeline::passes
