// ONNX Runtime's own attention operators, in terms of ONNX's.

#include <algorithm>
#include <cmath>
#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// B,S,H*D as B,H,S,D.
ValueId by_head(Call& c, ValueId x, int64_t heads) {
  const Sizes shape = c.shape(x);
  if (shape.size() != 3 || heads < 1 || shape[2] % heads != 0)
    throw UserError("a tensor of {} does not split into {} heads", shape_text(shape), heads);
  return c.split_heads(x, heads);
}

/// Which of `keys` each query may see, by a mask of ones, by lengths, or by ends and then starts.
ValueId visible_keys(Call& c, ValueId mask, const Size& batch, const Size& keys) {
  const Sizes shape = c.shape(mask);
  if (shape.size() == 2 || shape.size() == 3) {
    return c.less(c.scalar(0, mask),
                  c.reshape(mask, {shape[0], 1, shape.size() == 3 ? shape[1] : Size(1), shape.back()}));
  }
  const bool has_starts = shape == Sizes{2 * batch} && batch != 0;
  if (!has_starts && !assume_same(shape, {batch}))
    throw UserError("a mask of shape {} is not supported", shape_text(shape));
  const ValueId key = c.cast(c.iota(keys), c.type(mask));
  const auto bound = [&](const Size& first) { return c.along(c.slice(mask, 0, first, batch), 0, 4); };
  const ValueId before_end = c.less(key, bound(0));
  return !has_starts ? before_end : c.both(before_end, c.apply(Fn::less_equal, {bound(batch), key}));
}

/// What Attention and MultiHeadAttention share, once q, k and v are B,H,S,D and hold the `past` keys.
ValueId attend(Call& c, ValueId q, ValueId k, ValueId v, const Size& past, size_t mask_index,
               size_t bias_index) {
  const Sizes shape = c.shape(q);
  if (c.rank(k) != 4)
    throw UserError("its keys have shape {}, but need four dimensions", shape_text(c.shape(k)));
  const Size keys = c.shape(k)[2];
  const ValueId zero = c.scalar(0, DType::f32),
                filter = c.scalar(c.real("mask_filter_value", -10000), DType::f32);
  ValueId mask = c.has_input(mask_index)
                     ? c.select(visible_keys(c, c.input(mask_index), shape[0], keys), zero, filter)
                     : no_value;
  if (c.has_input(bias_index)) {
    const ValueId bias = c.cast(c.input(bias_index), DType::f32);
    mask = mask == no_value ? bias : c.add(mask, bias);
  }
  const bool causal = c.flag("unidirectional") && shape[2].most() > 1;
  if (causal && !assume_equal(keys, past + shape[2])) {
    throw UserError(
        "it is unidirectional, but its {} queries are not as many as its {} keys. Export it with a mask",
        shape[2], keys - past);
  }
  if (causal && past != 0) {
    const ValueId seen =
        c.apply(Fn::less_equal, {c.iota(keys), c.along(c.shifted(c.iota(shape[2]), past), 0, 2)});
    mask = c.select(seen, mask == no_value ? zero : mask, c.scalar(hidden_score, zero));
  }
  const double scale = c.real("scale", 0);
  return c.merge_heads(c.emit(
      Attention{scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(shape[3])), causal && past == 0},
      {q, k, v, mask}));
}

ValueId packed_attention(Call& c) {
  const auto heads = c.required<int64_t>("num_heads");
  c.expect("do_rotary", 0);
  c.expect("past_present_share_buffer", 0);
  const ValueId all = c.plus_input(c.matmul(c.input(0, 3), c.input(1, 2)), 2);
  const Shape widths = c.find<Shape>("qkv_hidden_sizes").value_or(Shape(3, int64_t{c.shape(all)[2]} / 3));
  if (widths.size() != 3) throw UserError("it needs three qkv_hidden_sizes");
  check_size(widths, "its qkv_hidden_sizes");
  const auto part = [&](int64_t start, int64_t width) {
    return by_head(c, c.slice(all, 2, start, width), heads);
  };
  const ValueId q = part(0, widths[0]);
  ValueId k = part(widths[0], widths[1]), v = part(widths[0] + widths[1], widths[2]);
  const Size past = c.has_input(4) ? c.shape(c.input(4, 5))[3] : Size();
  if (c.has_input(4))
    k = c.concat({c.item(c.input(4), 0, 0), k}, 2), v = c.concat({c.item(c.input(4), 0, 1), v}, 2);
  if (c.wants(1)) c.set_output(1, c.stack({k, v}, 0));
  return attend(c, q, k, v, past, 3, 5);
}

ValueId multi_head_attention(Call& c) {
  const auto heads = c.required<int64_t>("num_heads");
  int64_t start = 0;
  // Keys and values that come with their heads apart have had their bias.
  const auto part = [&](size_t index) {
    const ValueId x = c.input(index, 3);
    if (index > 0 && c.rank(x) == 4) return x;
    const int64_t width = c.shape(x)[2];
    start += width;
    return by_head(c, c.has_input(3) ? c.add(x, c.slice(c.input(3, 1), 0, start - width, width)) : x, heads);
  };
  const ValueId q = part(0);
  ValueId k = part(1), v = part(2);
  const Size past = c.has_input(6) ? c.shape(c.input(6, 4))[2] : Size();
  if (c.has_input(6)) k = c.concat({c.input(6), k}, 2), v = c.concat({c.input(7), v}, 2);
  c.set_output(1, k);
  c.set_output(2, v);
  return attend(c, q, k, v, past, 4, 5);
}

ValueId fused_rotary_embedding(Call& c) {
  c.expect("is_packed_batching", 0);
  if (c.real("scale", 1) != 1) throw UserError("a scale is not supported");
  const ValueId x = c.input(0, 3), cosines = c.input(2, 2);
  const Size length = c.shape(x)[c.rank(x) - 2];
  const int64_t turned = 2 * c.shape(cosines)[1];
  ValueId positions = c.input(1);
  if (c.rank(positions) < 2) positions = c.unsqueeze(c.add(c.iota(length), c.scalar_input(1)), 0);
  int64_t heads = c.integer("num_heads", 0);
  if (heads == 0 && c.rank(x) == 3 && turned > 0) heads = c.shape(x)[2] / turned;
  Attributes attributes = c.other_attributes();
  attributes["num_heads"] = heads;
  return c.as("RotaryEmbedding", {x, cosines, c.input(3), positions}, attributes);
}

/// The cache of `length` that holds input `index` up to each item's `past`, and then `fresh` at `positions`.
ValueId updated_cache(Call& c, size_t index, ValueId fresh, ValueId past, ValueId positions,
                      const Size& length) {
  Sizes shape = c.shape(fresh);
  shape[2] = length;
  ValueId cache = c.filled(shape, 0, c.type(fresh));
  if (c.has_input(index) && c.shape(c.input(index, 4))[2] != 0) {
    const Pad longer{.begin = Shape(4, 0), .end = {0, 0, length - c.shape(c.input(index))[2], 0}};
    cache = c.select(c.less(c.along(c.iota(length), 2, 4), past), c.emit(longer, {c.input(index)}), cache);
  }
  check_known_indices(c, positions, length);
  return c.emit(Scatter{2}, {cache, c.expand(positions, c.shape(fresh)), fresh});
}

ValueId group_query_attention(Call& c) {
  const auto heads = c.required<int64_t>("num_heads"), shared = c.required<int64_t>("kv_num_heads");
  check_size({heads, shared}, "its heads");
  if (c.integer("smooth_softmax", 0) == 1) c.expect("smooth_softmax", 0);
  c.expect("qk_output", 0), c.expect("causal", 1), c.expect("sliding_window_cache", 0);
  c.choice("k_quant_type", {"NONE"}), c.choice("v_quant_type", {"NONE"});
  c.irrelevant("qk_norm_epsilon");  // The inputs that it is for are refused.
  const bool packed = !c.has_input(1);
  const ValueId all = by_head(c, c.input(0), packed ? heads + 2 * shared : heads);
  ValueId q = c.slice(all, 1, 0, heads),
          k = packed ? c.slice(all, 1, heads, shared) : by_head(c, c.input(1), shared);
  const ValueId v = packed ? c.slice(all, 1, heads + shared, shared) : by_head(c, c.input(2), shared);
  const Size batch = c.shape(q)[0], queries = c.shape(q)[2],
             total = c.size_input(6, "total_sequence_length", Call::any_count);
  const Size length = max_of(total, c.has_input(3) ? c.shape(c.input(3, 4))[2] : Size());
  const ValueId ends = c.shifted(c.along(c.cast(c.input(5), DType::i64), 0, 4), 1);
  const ValueId past = c.scaled(c.shifted(ends, -queries), 1 - is_equal(total, queries));
  const ValueId positions = c.add(c.along(c.iota(queries), 2, 4), past);

  const int64_t interleaved = c.integer("rotary_interleaved", 0);
  if (c.flag("do_rotary")) {
    const auto rotated = [&](ValueId x) {
      return c.as(
          "RotaryEmbedding", {x, c.input(7), c.input(8), c.reshape(positions, {batch, queries})},
          {{"interleaved", interleaved}, {"rotary_embedding_dim", 2 * int64_t{c.shape(c.input(7, 2))[1]}}});
    };
    q = rotated(q), k = rotated(k);
  }
  const ValueId keys = updated_cache(c, 3, k, past, positions, length),
                values = updated_cache(c, 4, v, past, positions, length);
  c.set_output(1, keys);
  c.set_output(2, values);
  const int64_t window = c.integer("local_window_size", -1);
  const ValueId seen = c.between(c.sub(positions, c.iota(length)), 0, window > 0 ? Size(window - 1) : length);
  Attributes attributes{{"softcap", c.real("softcap", 0)}};
  if (const double scale = c.real("scale", 0); scale != 0) attributes["scale"] = scale;
  return c.merge_heads(c.as("Attention", {q, keys, values, seen}, attributes));
}

constexpr Converter fused_attention_table[] = {
    {"com.microsoft.Attention", packed_attention},
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.RotaryEmbedding", fused_rotary_embedding},
};

}  // namespace

std::span<const Converter> fused_attention_converters() { return fused_attention_table; }

}  // namespace ridgeline::importer
