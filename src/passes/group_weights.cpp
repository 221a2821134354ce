#include "passes/group_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ops/elements.h"
#include "ops/operators/packed_matmul.h"
#include "passes/error_feedback.h"
#include "passes/memo.h"

namespace ridgeline::passes {
namespace {

/// Keeps the reciprocal of a step finite.
constexpr float least_step = 1e-36F;

/// The weights with a row for each column of the result, and rotated.
Tensor rows_of(const Constant& weights, const GroupOptions& options) {
  Tensor given = weights.load().converted(DType::f32);
  if (options.by_rows) return given;
  Tensor rows(DType::f32, {given.shape()[1], given.shape()[0]});
  const int64_t depth = given.shape()[0], columns = given.shape()[1];
  const float* from = given.elements<float>().data();
  const std::span<float> to = rows.elements<float>();
  const float scale = 1 / static_cast<float>(std::max<int64_t>(options.rotation, 1));
  constexpr int64_t strip = 16;
  for (int64_t left = 0; left < columns; left += strip) {
    const int64_t right = std::min(left + strip, columns);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = left; n < right; ++n) to[n * depth + k] = from[k * columns + n] * scale;
    }
    if (options.rotation != 0) rotate(to.subspan(left * depth, (right - left) * depth), options.rotation);
  }
  return rows;
}

/// Few levels are better spent on the many small weights than on the largest. The largest in size goes to the
/// negative side, which has one level more.
float step_for_nibbles(std::span<const float> weights, float extreme) {
  float best = 0;
  double least = INFINITY;
  for (const float reach : {8.F, 7.F, 7.5F, 8.5F, 9.F, 9.5F}) {
    const float step = -extreme / reach, inverse = 1 / step;
    float error = 0;
    for (const float weight : weights) {
      const float off = weight * inverse - nearest_level(weight * inverse, -8, 7);
      error += off * off;
    }
    if (const double total = double{error} * step * step; total < least) least = total, best = step;
  }
  return best;
}

std::optional<Tensor> choose_group_steps(const Tensor& rows, const GroupOptions& options) {
  const int64_t depth = rows.shape()[1];
  Tensor steps(DType::f32, {rows.shape()[0], ceil_div(depth, options.group)});
  float* next = steps.elements<float>().data();
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    for (int64_t first = 0; first < depth; first += options.group) {
      const std::span group =
          rows.elements<float>().subspan(row * depth + first, std::min(options.group, depth - first));
      // As integers, magnitudes keep their order, and NaN is the largest.
      int32_t bits = 0;
      for (const float weight : group) bits = std::max(bits, std::bit_cast<int32_t>(weight) & INT32_MAX);
      const auto peak = std::bit_cast<float>(bits);
      if (!std::isfinite(peak)) return std::nullopt;
      if (options.bits == 8 || peak < 127 * least_step) {
        *next++ = std::max(peak / (options.in_fp8 ? Float8::largest : 127), least_step);
      } else {
        *next++ = step_for_nibbles(group, std::ranges::count(group, peak) > 0 ? peak : -peak);
      }
    }
  }
  return steps;
}

Tensor fp8_levels(const Tensor& rows, const Tensor& steps) {
  const int64_t depth = rows.shape()[1];
  Tensor levels(DType::f8, rows.shape());
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    std::ranges::transform(
        rows.elements<float>().subspan(row * depth, depth), levels.elements<Float8>().begin() + row * depth,
        [step = steps.elements<float>()[row]](float weight) { return Float8(weight / step); });
  }
  return levels;
}

Tensor grouped_levels(const Tensor& rows, const Tensor& steps, const GroupOptions& options) {
  if (options.in_fp8) return fp8_levels(rows, steps);
  const int64_t depth = rows.shape()[1], groups = steps.shape()[1];
  const auto middle = static_cast<float>(1 << (options.bits - 1));
  const ErrorFeedback feedback(options.moments.get(), options.rotation);
  Tensor levels(DType::u8, rows.shape());
  std::vector<float> each(depth), rounded(depth);
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    for (int64_t group = 0; group < groups; ++group) {
      std::fill_n(each.begin() + group * options.group,
                  std::min(options.group, depth - group * options.group),
                  steps.elements<float>()[row * groups + group]);
    }
    feedback.round(rows.elements<float>().subspan(row * depth, depth), each, -middle, middle - 1, rounded);
    std::ranges::transform(rounded, levels.elements<uint8_t>().begin() + row * depth,
                           [&](float level) { return static_cast<uint8_t>(level + middle); });
  }
  return levels;
}

}  // namespace

std::optional<PackedMatrix> quantise_in_groups(const Constant& weights, const GroupOptions& options) {
  static Memo<std::optional<Constant>> known;
  const Hash id =
      combine(weights.id(), hash_of(fmt::format("{} bits by {} {} {} {}", options.bits, options.group,
                                                options.in_fp8, options.rotation, options.by_rows)));
  const std::optional<Constant> steps = known.get(id, [&] {
    const std::optional<Tensor> chosen = choose_group_steps(rows_of(weights, options), options);
    return chosen ? std::optional(Constant(*chosen)) : std::nullopt;
  });
  if (!steps) return std::nullopt;
  const Shape shape{steps->shape()[0], weights.shape()[options.by_rows ? 1 : 0]};
  const Constant levels(options.in_fp8 ? DType::f8 : DType::u8, shape,
                        combine(id, id_of(options.moments.get())),
                        [=] { return grouped_levels(rows_of(weights, options), steps->load(), options); });
  return PackedMatrix{options.bits == 4 ? in_nibbles(levels) : levels, *steps, std::nullopt, options.bits,
                      options.group};
}

}  // namespace ridgeline::passes
