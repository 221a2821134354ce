#pragma once

#include <algorithm>
#include <utility>
#include "ops/rules.h"

namespace ridgeline {

/// softmax(scale * q @ k^T + [mask]) @ v. q is B,H,S,D, k is B,G,T,D and v is B,G,T,E, and they have the
/// output's type. Each H / G neighbouring heads of q share one of k and v.
///
/// The mask broadcasts to B,H,S,T, or repeats along a batch that is a multiple of its own. One of rank 5 has
/// the keys as a grid, in its last two dimensions. It is f32 and is added in FP32, so that a row masked
/// throughout by a huge finite number gives what the model gives.
struct Attention {
  static constexpr std::string_view name = "attention";
  /// The last two are H,1,E.
  enum Input : uint8_t { q, k, v, mask, output_scales, output_zero };
  double scale = 1;
  /// A query sees no key past its own place, which is its number unless `from_end`.
  bool causal = false;
  /// A row whose scores are all -inf gives zeros rather than NaN.
  bool zero_masked_rows = false;
  /// As Quantised::output.
  DType output = DType::f32;
  /// Whether a mask of at most `replacing` takes the score's place, as Where does. Its key then has no
  /// effect, even if it holds NaN.
  bool selects = false;
  /// A query sees only the keys that are at most so far behind and ahead of its place. One that sees none
  /// gives zeros.
  int64_t behind = unbounded, ahead = unbounded;
  /// Whether the last query's place is the last key's, as after a cache.
  bool from_end = false;
  /// If not 0, a scaled score becomes cap * tanh(score / cap) before the mask is added.
  double cap = 0;

  static constexpr float replacing = -1e30F;
  static constexpr int64_t unbounded = int64_t{1} << 29;

  /// `ahead`, with `causal` taken into account.
  int64_t farthest_ahead() const { return causal ? std::min<int64_t>(ahead, 0) : ahead; }
  /// The first key that a query sees, and one past the last.
  std::pair<int64_t, int64_t> keys_seen(int64_t query, int64_t queries, int64_t keys) const;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::heads}; }
  static PrecisionRule precision_rule() { return {.one_type = true, .wide = 1 << mask, .rescales = true}; }

  bool operator==(const Attention&) const = default;
  void fields(auto&& field) {
    field("scale", scale), field("causal", causal), field("zero_masked_rows", zero_masked_rows),
        field("output", output), field("selects", selects), field("behind", behind), field("ahead", ahead),
        field("from_end", from_end), field("cap", cap);
  }
};

}  // namespace ridgeline
