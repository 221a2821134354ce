// The transformer operators of opset 23.

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// Exporters leave the heads to a Reshape's -1, which seems open if its other sizes are another input's. It
/// is then a ratio, which stays the same as all sizes grow together.
Size likely_heads(const Size& heads) {
  int64_t symbols = 0;
  heads.for_each_symbol([&](const Symbol& symbol) { symbols = std::max(symbols, symbol.id + 1); });
  const int64_t small = heads.at(Shape(symbols, 6)), large = heads.at(Shape(symbols, 6 << 10));
  return small == large && small > 0 ? Size(small) : heads;
}

/// Input `index` as B,H,S,D. If it is B,S,H*D, the attribute `heads_name` gives H.
ValueId by_head(Call& c, size_t index, std::string_view heads_name) {
  const ValueId x = c.input(index);
  const Sizes shape = c.shape(x);
  const int64_t heads = c.integer(heads_name, 0);
  if (shape.size() == 4) {
    const Size count = heads != 0 ? Size(heads) : likely_heads(shape[1]);
    if (assume_equal(shape[1], count)) return c.reshape(x, {shape[0], count, shape[2], shape[3]});
  }
  if (shape.size() != 3 || heads < 1 || shape[2] % heads != 0) {
    throw UserError("input {} has shape {}, which does not fit {} = {}", index, shape_text(shape), heads_name,
                    heads);
  }
  return c.split_heads(x, heads);
}

/// B,H,S,D in the form that input 0 has.
ValueId like_first_input(Call& c, ValueId y) { return c.rank(c.input(0)) == 4 ? y : c.merge_heads(y); }

/// Repeats each head of keys or values for the query heads that share it.
ValueId with_heads(Call& c, ValueId x, int64_t heads) {
  const Sizes shape = c.shape(x);
  if (shape[1] == heads) return x;
  if (shape[1] == 0 || heads % shape[1] != 0) {
    throw UserError("{} query heads cannot share {} key heads", heads, shape[1]);
  }
  const ValueId spaced = c.reshape(x, {shape[0], shape[1], 1, shape[2], shape[3]});
  return c.reshape(c.expand(spaced, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}),
                   {shape[0], heads, shape[2], shape[3]});
}

/// An additive FP32 `mask`, which may be `no_value`, that also hides where `visible` is false.
ValueId restricted(Call& c, ValueId mask, ValueId visible) {
  if (mask == no_value) mask = c.scalar(0, DType::f32);
  return c.select(visible, mask, c.scalar(hidden, mask));
}

ValueId given_mask(Call& c, const Size& keys) {
  if (!c.has_input(3)) return no_value;
  ValueId mask = c.input(3, 1);
  mask = c.type(mask) == DType::boolean ? restricted(c, no_value, mask) : c.cast(mask, DType::f32);
  const Size covered = c.shape(mask).back();
  if (surely_at_most(keys, covered) || (c.opset() < 24 && (covered == 1 || !(keys - covered).is_fixed())))
    return mask;
  Pad rest{.begin = Shape(c.rank(mask), 0), .end = Shape(c.rank(mask), 0), .value = hidden};
  rest.end.back() = keys - covered;
  return c.emit(rest, {mask});
}

/// Hides the keys that are padding, or that lie more than `behind` or `ahead` of their query (-1: no bound).
ValueId positional_mask(Call& c, ValueId mask, const Size& queries, const Size& keys, int64_t behind,
                        int64_t ahead) {
  const ValueId key = c.iota(keys);
  const auto number = [&](const Size& value) { return c.scalar(value, key); };
  ValueId first_query = number(c.has_input(4) ? c.shape(c.input(4))[2] : Size());
  if (c.has_input(6)) {
    const ValueId length = c.along(c.input(6), 0, 4);
    mask = restricted(c, mask, c.less(key, length));
    first_query = c.sub(length, number(queries));
  }
  const ValueId distance = c.sub(key, c.add(c.along(c.iota(queries), 0, 2), first_query));
  if (behind >= 0) mask = restricted(c, mask, c.apply(Fn::less_equal, {number(-behind), distance}));
  if (ahead >= 0) mask = restricted(c, mask, c.apply(Fn::less_equal, {distance, number(ahead)}));
  return mask;
}

/// The scores, and what they are after the cap, after the mask and after the softmax.
std::array<ValueId, 4> score_steps(Call& c, const Attention& op, ValueId q, ValueId k, ValueId mask) {
  const double cap = op.cap;
  const ValueId scores = c.scaled(c.matmul(c.widened(q), c.widened(c.moved(k, 3, 2))), op.scale);
  const ValueId capped = cap > 0 ? c.scaled(c.apply(Fn::tanh, {c.scaled(scores, 1 / cap)}), cap) : scores;
  if (mask == no_value) return {scores, capped, capped, c.emit(Softmax{3}, {capped})};
  const ValueId bias = c.cast(mask, c.type(scores));
  ValueId masked = c.add(capped, bias);
  if (op.selects) masked = c.select(c.apply(Fn::equal, {bias, c.scalar(hidden, bias)}), bias, masked);
  const ValueId blind =
      c.apply(Fn::equal, {c.reduce(Reduce::Kind::max, masked, {3}), c.scalar(hidden, masked)});
  return {scores, capped, masked, c.select(blind, c.scalar(0, masked), c.emit(Softmax{3}, {masked}))};
}

ValueId attention(Call& c) {
  const ValueId q = by_head(c, 0, "q_num_heads");
  ValueId k = by_head(c, 1, "kv_num_heads"), v = by_head(c, 2, "kv_num_heads");
  if (c.has_input(4) || c.has_input(5)) {
    k = c.emit(Concat{2}, {c.input(4), k});
    v = c.emit(Concat{2}, {c.input(5), v});
  }
  c.set_output(1, k);
  c.set_output(2, v);
  if (element_type(c.integer("softmax_precision", 1), "its softmax") == DType::f64 &&
      c.type(q) != DType::f64) {
    c.expect("softmax_precision", 1);
  }
  const int64_t shown = c.integer("qk_matmul_output_mode", 0);
  const double cap = c.real("softcap", 0);

  const Sizes shape = c.shape(q);
  const Size keys = c.shape(k)[2];
  const bool in_steps = c.wants(3);
  const bool causal = c.flag("is_causal"), offset = c.has_input(4) || c.has_input(6) || in_steps;
  const int64_t behind = c.integer("left_window_size", -1), ahead = c.integer("right_window_size", -1);
  ValueId mask = given_mask(c, keys);
  const ValueId given =
      std::exchange(mask, positional_mask(c, mask, shape[2], keys, behind, causal && offset ? 0 : ahead));
  const bool selects = mask != given || (c.has_input(3) && c.type(c.input(3)) == DType::boolean);
  const Attention op{.scale = c.find<double>("scale").value_or(1 / std::sqrt(static_cast<double>(shape[3]))),
                     .causal = causal && !offset,
                     .zero_masked_rows = mask != no_value,
                     .selects = selects,
                     .cap = std::max(cap, 0.0)};
  k = with_heads(c, k, shape[1]), v = with_heads(c, v, shape[1]);
  if (!in_steps) return like_first_input(c, c.emit(op, {q, k, v, mask}));
  const std::array<ValueId, 4> steps = score_steps(c, op, q, k, mask);
  if (shown < 0 || shown >= std::ssize(steps)) c.expect("qk_matmul_output_mode", 0);
  c.set_output(3, c.cast(steps[shown], c.type(q)));
  return like_first_input(c, c.matmul(c.cast(steps.back(), c.type(v)), v));
}

ValueId rotary_embedding(Call& c) {
  const ValueId x = by_head(c, 0, "num_heads");
  Sizes shape = c.shape(x);
  const int64_t asked = c.integer("rotary_embedding_dim", 0), width = shape[3];
  const int64_t turned = asked == 0 ? width : asked, half = turned / 2;
  if (turned < 2 || turned > width || turned % 2 != 0) {
    throw UserError("it cannot rotate {} of {} values in pairs", turned, width);
  }
  const auto factor = [&](size_t index) {
    ValueId table = c.input(index, 2);
    table = c.slice(table, c.rank(table) - 1, 0, half);
    if (c.has_input(3)) table = c.as("Gather", {table, c.input(3)});
    return c.reshape(table, {c.shape(table).front(), 1, shape[2], half});
  };
  const ValueId cosine = factor(1), sine = factor(2);
  const bool interleaved = c.flag("interleaved");
  const ValueId a = c.slice(x, 3, 0, half, interleaved ? 2 : 1);
  const ValueId b = interleaved ? c.slice(x, 3, 1, half, 2) : c.slice(x, 3, half, half);
  std::vector<ValueId> parts{c.apply(Fn::sub, {c.mul(a, cosine), c.mul(b, sine)}),
                             c.apply(Fn::add, {c.mul(a, sine), c.mul(b, cosine)})};
  if (interleaved) {
    for (ValueId& part : parts) part = c.reshape(part, {shape[0], shape[1], shape[2], half, 1});
    shape[3] = turned;
    parts = {c.reshape(c.emit(Concat{4}, parts), shape)};
  }
  if (turned < width) parts.push_back(c.slice(x, 3, turned, width - turned));
  return like_first_input(c, parts.size() == 1 ? parts.front() : c.emit(Concat{3}, parts));
}

constexpr Converter attention_table[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
};

}  // namespace

std::span<const Converter> attention_converters() { return attention_table; }

}  // namespace ridgeline::importer
