#include "passes/quantise_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "passes/error_feedback.h"
#include "passes/memo.h"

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

Tensor levels_with_feedback(const Tensor& scaled, const std::vector<float>& steps,
                            const WeightOptions& options) {
  const WeightMap map(scaled.shape(), options.groups);
  const ErrorFeedback feedback(options.moments.get(), 0);
  const int64_t stride = options.groups == 0 ? map.outputs : 1, taps = map.depth / map.inputs;
  const auto limit = static_cast<float>(1 << (options.bits - 1));
  Tensor levels(DType::i8, scaled.shape());
  std::vector<float> weights(map.depth), each(map.depth), chosen(map.depth);
  for (int64_t out = 0; out < map.outputs; ++out) {
    const int64_t first = options.groups == 0 ? out : out * map.depth;
    // The moments are of the inputs as they are before smoothing.
    for (int64_t k = 0; k < map.depth; ++k) {
      const float factor = options.factors.empty() ? 1 : options.factors[k / taps];
      weights[k] = scaled.elements<float>()[first + k * stride] / factor;
      each[k] = steps[out] / factor;
    }
    feedback.round(weights, each, 1 - limit, limit - 1, chosen);
    for (int64_t k = 0; k < map.depth; ++k)
      levels.elements<int8_t>()[first + k * stride] = static_cast<int8_t>(chosen[k]);
  }
  return levels;
}

template <class T>
Tensor levels_for(const Tensor& scaled, const std::vector<float>& steps, bool exact,
                  const WeightOptions& options) {
  if (std::is_integral_v<T> && options.moments && !exact) return levels_with_feedback(scaled, steps, options);
  Tensor levels(options.type, scaled.shape());
  const float* values = scaled.elements<float>().data();
  T* to = levels.elements<T>().data();
  WeightMap(scaled.shape(), options.groups).for_each([&](int64_t index, int64_t, int64_t out) {
    to[index] = level_of<T>(values[index] / steps[out]);
  });
  return levels;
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
  const Tensor levels = levels_for<T>(scaled, result.steps, result.exact, options);
  const T* chosen = levels.elements<T>().data();
  map.for_each([&](int64_t index, int64_t in, int64_t out) {
    const auto level = static_cast<float>(chosen[index]);
    result.level_sums[out] += level;
    result.drifts[out] += means[in] * (w[index] - level * result.steps[out]);
  });
  return result;
}

template <class T>
Constant levels_of(const Constant& weights, const WeightOptions& options, const QuantisedWeights& studied,
                   Hash id) {
  return Constant(options.type, weights.shape(), id,
                  [weights, options, steps = studied.steps, exact = studied.exact] {
                    return levels_for<T>(scaled_weights(weights, options), steps, exact, options);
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
  static Memo<QuantisedWeights> known;
  const bool integers = options.type == DType::i8;
  const Hash form = hash_of(fmt::format("{} {} {} {}", integers ? "levels" : "f8", options.groups,
                                        options.bits, options.per_channel));
  Hash levels_id = combine(combine(weights.id(), form), hash_of_floats(options.factors));
  if (options.moments) levels_id = combine(levels_id, id_of(options.moments.get()));
  const Hash key = combine(levels_id, hash_of_floats(options.means));
  QuantisedWeights result =
      known.get(key, [&] { return (integers ? study<int8_t> : study<Float8>)(weights, options); });
  result.levels =
      result.finite ? (integers ? levels_of<int8_t> : levels_of<Float8>)(weights, options, result, levels_id)
                    : weights;
  return result;
}

}  // namespace ridgeline::passes
