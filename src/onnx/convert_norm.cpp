#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

/// Input `index`, which has `count` entries, shaped to broadcast along dimension 1 of `rank`.
ValueId per_channel(Call& c, size_t index, const Size& count, int64_t rank) {
  const ValueId values = c.input(index);
  if (!assume_equal(element_count(c.shape(values)), count)) {
    throw UserError("input {} has shape {}, but needs {} values", index, shape_text(c.shape(values)), count);
  }
  return c.along(values, rank > 1 ? 1 : 0, rank);
}

/// Statistics are kept in FP32 or wider, which serves a request for any narrower float too.
void check_stash_type(Call& c, ValueId x) {
  const DType asked = element_type(c.integer("stash_type", 1), "its stash_type");
  if (!computes_in_f32(asked) && asked != c.type(x)) c.expect("stash_type", 1);
}

ValueId batch_norm(Call& c) {
  if (c.opset() < 14 && c.output_count() > 1)
    throw UserError("it is in training mode. Export the model for inference, or with opset 14 or later");
  const double momentum = c.real("momentum", 0.9F);
  if (c.opset() < 9) c.expect("spatial", 1);
  const ValueId x = c.input(0, 1);
  const DType type = c.type(x) == DType::f64 ? DType::f64 : DType::f32;
  const auto parameter = [&](size_t index) {
    return c.cast(per_channel(c, index, c.rank(x) > 1 ? c.shape(x)[1] : Size(1), c.rank(x)), type);
  };
  const ValueId scale = parameter(1), bias = parameter(2);
  ValueId mean = parameter(3), variance = parameter(4);
  // A norm that keeps no running statistics is exported so, even for inference.
  const bool own_statistics = c.flag("training_mode");
  if (own_statistics) {
    Shape axes = axis_range(0, c.rank(x));
    std::erase(axes, 1);
    const auto replace = [&](ValueId& running, size_t input, ValueId values) {
      const ValueId old = std::exchange(running, c.reduce(Reduce::Kind::mean, values, axes));
      const ValueId next = c.add(c.scaled(old, momentum), c.scaled(running, 1 - momentum));
      c.set_output(input - 2, c.cast(c.reshape(next, c.shape(c.input(input))), c.type(c.input(input))));
    };
    replace(mean, 3, c.cast(x, type));
    const ValueId centred = c.sub(c.cast(x, type), mean);
    replace(variance, 4, c.mul(centred, centred));
  }
  const ValueId epsilon = c.scalar(c.real("epsilon", 1e-5F), variance);
  const ValueId factor = c.div(scale, c.apply(Fn::sqrt, {c.add(variance, epsilon)}));
  if (own_statistics) return c.cast(c.add(c.mul(c.sub(c.cast(x, type), mean), factor), bias), c.type(x));
  const ValueId shift = c.sub(bias, c.mul(mean, factor));
  return c.cast(c.add(c.mul(c.cast(x, type), factor), shift), c.type(x));
}

/// `parameter` with exactly the dimensions of `x` from `axis` on, or `no_value` if it varies before them.
ValueId fitted(Call& c, ValueId parameter, ValueId x, int64_t axis) {
  const Sizes whole = c.shape(x), normalised(whole.begin() + axis, whole.end());
  Sizes shape = c.shape(parameter);
  if (const std::optional<Sizes> both = c.broadcast(whole, shape); !both || !assume_same(*both, whole)) {
    throw UserError("its scale or bias has shape {}, which does not broadcast to {}", shape_text(shape),
                    shape_text(whole));
  }
  while (shape.size() > normalised.size() && shape.front() == 1) shape.erase(shape.begin());
  return shape.size() > normalised.size() ? no_value : c.expand(c.reshape(parameter, shape), normalised);
}

Norm read_norm(Call& c, ValueId x, Norm::Kind kind) {
  check_stash_type(c, x);
  return {kind, checked_axis(c.integer("axis", -1), c.rank(x)), c.real("epsilon", 1e-5F)};
}

ValueId emit_norm(Call& c, const Norm& norm, ValueId x, ValueId scale, ValueId bias) {
  const ValueId own_scale = fitted(c, scale, x, norm.axis);
  const ValueId own_bias =
      bias == no_value || own_scale == no_value ? no_value : fitted(c, bias, x, norm.axis);
  ValueId y = c.emit(norm, {x, own_scale, own_bias});
  if (own_scale == no_value) y = c.mul(y, scale);
  return own_bias == no_value && bias != no_value ? c.add(y, bias) : y;
}

ValueId layer_norm(Call& c) {
  const ValueId x = c.input(0);
  const Norm norm = read_norm(c, x, Norm::Kind::layer);
  if (c.wants(1) || c.wants(2)) {
    const DType stashed = element_type(c.integer("stash_type", 1), "its stash_type");
    const Shape axes = axis_range(norm.axis, c.rank(x));
    const ValueId wide = c.widened(x), mean = c.reduce(Reduce::Kind::mean, wide, axes),
                  centred = c.sub(wide, mean);
    const ValueId variance = c.reduce(Reduce::Kind::mean, c.mul(centred, centred), axes);
    const ValueId deviation = c.apply(Fn::sqrt, {c.add(variance, c.scalar(norm.epsilon, wide))});
    c.set_output(1, c.cast(mean, stashed));
    c.set_output(2, c.cast(c.div(c.scalar(1, wide), deviation), stashed));
  }
  return emit_norm(c, norm, x, c.input(1), c.optional_input(2));
}

ValueId rms_norm(Call& c) {
  const ValueId x = c.input(0), scale = c.input(1);
  return c.cast(emit_norm(c, read_norm(c, x, Norm::Kind::rms), x, scale, no_value), c.type(scale));
}

ValueId in_groups(Call& c, ValueId x, int64_t groups) {
  return c.reshape(x, {c.shape(x)[0], groups, count_between(c.shape(x), 1, c.rank(x)) / groups});
}

/// Its scale and bias are inputs 1 and 2, which have an entry for each of x's channels.
ValueId emit_group_norm(Call& c, ValueId x, const Size& groups) {
  const Sizes shape = c.shape(x);
  const ValueId scale = per_channel(c, 1, shape[1], c.rank(x)), bias = per_channel(c, 2, shape[1], c.rank(x));
  const double epsilon = c.real("epsilon", 1e-5F);
  if (shape[1].is_fixed() && shape[1] != 0)
    return c.emit(GroupNorm{groups, epsilon},
                  {x, c.reshape(scale, {1, shape[1]}), c.reshape(bias, {1, shape[1]})});
  // A GroupNorm needs to know its channels.
  const ValueId rows = groups == shape[1] ? x : in_groups(c, x, groups);
  return c.add(c.mul(c.reshape(c.emit(Norm{.axis = 2, .epsilon = epsilon}, {rows}), shape), scale), bias);
}

ValueId instance_norm(Call& c) {
  const ValueId x = c.input(0, 3);
  return emit_group_norm(c, x, c.shape(x)[1]);
}

ValueId group_norm(Call& c) {
  const ValueId x = c.input(0, 2);
  const Sizes shape = c.shape(x);
  const auto groups = c.required<int64_t>("num_groups");
  if (groups < 1 || shape[1] % groups != 0) {
    throw UserError("{} channels do not divide into {} groups", shape[1], groups);
  }
  check_stash_type(c, x);
  if (c.opset() >= 21) return emit_group_norm(c, x, groups);
  // Before that the scale and bias are for each group, not each channel.
  return c.reshape(emit_group_norm(c, in_groups(c, x, groups), groups), shape);
}

ValueId lp_norm(Call& c) {
  const ValueId x = c.widened(c.input(0));
  const Shape axes{checked_axis(c.integer("axis", -1), c.rank(x))};
  const bool taxicab = c.integer("p", 2) == 1;
  if (!taxicab) c.expect("p", 2);
  ValueId length = c.reduce(Reduce::Kind::sum, taxicab ? c.apply(Fn::abs, {x}) : c.mul(x, x), axes);
  if (!taxicab) length = c.apply(Fn::sqrt, {length});
  const ValueId zero = c.scalar(0, x);
  return c.cast(c.apply(Fn::select, {c.apply(Fn::equal, {length, zero}), zero, c.div(x, length)}),
                c.type(c.input(0)));
}

/// The mean square over neighbouring channels is an average pool, with the channels as its height.
ValueId local_response_norm(Call& c) {
  const ValueId x = c.widened(c.input(0, 2));
  const Sizes shape = c.shape(x);
  const auto size = c.required<int64_t>("size");
  if (size < 1 || size > (1 << 24)) throw UserError("its size, {}, is out of range", size);
  const Pool window{Pool::Kind::average, {size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}, true};
  const ValueId squares = c.reshape(c.mul(x, x), {shape[0], 1, shape[1], count_between(shape, 2, c.rank(x))});
  const ValueId energy = c.scaled(c.reshape(c.emit(window, {squares}), shape), c.real("alpha", 1e-4F));
  const ValueId base = c.add(energy, c.scalar(c.real("bias", 1), x));
  return c.cast(c.div(x, c.apply(Fn::pow, {base, c.scalar(c.real("beta", 0.75F), x)})), c.type(c.input(0)));
}

/// Applies `steps` along the node's axis. Before opset 13 that is all the dimensions from it on, as one.
template <ValueId (*steps)(Call&, ValueId, int64_t)>
ValueId along_axis(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", c.opset() < 13 ? 1 : -1), c.rank(x));
  if (c.opset() >= 13) return steps(c, x, axis);
  Sizes merged = c.shape(x);
  merged[axis] = count_between(merged, axis, c.rank(x));
  merged.resize(axis + 1);
  return c.reshape(steps(c, c.reshape(x, merged), axis), c.shape(x));
}

template <bool log>
ValueId softmax(Call& c, ValueId x, int64_t axis) {
  return c.emit(Softmax{axis, log}, {x});
}

ValueId hardmax(Call& c, ValueId x, int64_t axis) {
  const ValueId best = c.reduce(Reduce::Kind::arg_max, x, {axis});
  const ValueId places = c.along(c.iota(c.shape(x)[axis]), axis, c.rank(x));
  return c.cast(c.apply(Fn::equal, {places, best}), c.type(x));
}

constexpr Converter norm_table[] = {
    {"BatchNormalization", batch_norm},
    {"GroupNormalization", group_norm},
    {"Hardmax", along_axis<hardmax>},
    {"InstanceNormalization", instance_norm},
    {"LRN", local_response_norm},
    {"LayerNormalization", layer_norm},
    {"LogSoftmax", along_axis<softmax<true>>},
    {"LpNormalization", lp_norm},
    {"RMSNormalization", rms_norm},
    {"Softmax", along_axis<softmax<false>>},
};

}  // namespace

std::span<const Converter> norm_converters() { return norm_table; }

}  // namespace ridgeline::importer
