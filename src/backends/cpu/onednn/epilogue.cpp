#include "backends/cpu/onednn/nan_keeper.h"
#include "backends/cpu/onednn/recipe.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

struct Eltwise {
  dnnl_alg_kind_t algorithm;
  double alpha = 0;
  double beta = 0;
};

Eltwise eltwise_of(const Activation& activation) {
  switch (activation.kind) {
    case Activation::Kind::none:
    case Activation::Kind::relu: break;
    case Activation::Kind::clip: return {dnnl_eltwise_clip, activation.alpha, activation.beta};
    case Activation::Kind::leaky_relu: return {dnnl_eltwise_relu, activation.alpha};
    case Activation::Kind::sigmoid: return {dnnl_eltwise_logistic};
    case Activation::Kind::hard_sigmoid: return {dnnl_eltwise_hardsigmoid, activation.alpha, activation.beta};
    case Activation::Kind::silu: return {dnnl_eltwise_swish, 1};
    case Activation::Kind::hard_swish: return {dnnl_eltwise_hardswish, 1.0 / 6, 0.5};
    case Activation::Kind::tanh: return {dnnl_eltwise_tanh};
    case Activation::Kind::gelu: return {dnnl_eltwise_gelu_erf};
    case Activation::Kind::gelu_tanh: return {dnnl_eltwise_gelu_tanh};
  }
  return {dnnl_eltwise_relu};
}

/// oneDNN's exponentials take three times as long as ours, which pays for another pass while the cache holds
/// the output.
bool is_quicker_apart(const Problem& problem, Activation::Kind kind) {
  constexpr int64_t most_elements = int64_t{4} << 20;
  const Operand& output = problem.outputs[0];
  return (kind == Activation::Kind::silu || kind == Activation::Kind::gelu_tanh) &&
         output.type == DType::f32 && problem.input(Conv::output_scales) == nullptr &&
         element_count(output.shape) <= most_elements;
}

}  // namespace

Attributes add_epilogue(Recipe& recipe, const Epilogue& epilogue) {
  const Problem& problem = recipe.wanted;
  Attributes attributes = make_attributes();
  if (const Operand* scales = problem.input(Conv::scales)) {
    check(dnnl_primitive_attr_set_scales_mask(attributes.get(), DNNL_ARG_WEIGHTS, epilogue.weights_mask),
          "scale the sums");
    recipe.inputs.push_back(
        {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, Conv::scales, row_major_desc(DType::f32, scales->shape)});
  }
  if (problem.input(Conv::input_zero) != nullptr) {
    check(dnnl_primitive_attr_set_zero_points_mask(attributes.get(), DNNL_ARG_SRC, 0), "shift the input");
    recipe.inputs.push_back(
        {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, Conv::input_zero, row_major_desc(DType::i32, {1})});
  }

  const auto steps = create(dnnl_post_ops_destroy, dnnl_post_ops_create);
  const auto combine = [&](dnnl_alg_kind_t algorithm, size_t index, const MemoryDesc& desc) {
    if (problem.input(index) == nullptr) return;
    recipe.inputs.push_back(
        {DNNL_ARG_ATTR_MULTIPLE_POST_OP(dnnl_post_ops_len(steps.get())) | DNNL_ARG_SRC_1, index, desc});
    check(dnnl_post_ops_append_binary(steps.get(), algorithm, desc.get()), "add a step to an epilogue");
  };
  if (epilogue.preloaded) {
    recipe.inputs.push_back({DNNL_ARG_DST, Conv::residual, epilogue.residual});
    check(dnnl_post_ops_append_sum(steps.get(), 1, 0, dnnl_data_type_undef), "add to the output");
  } else {
    combine(dnnl_binary_add, Conv::residual, epilogue.residual);
  }
  const std::optional<Activation> activation = Activation::of(epilogue.program);
  if (!activation && (!is_float(problem.outputs[0].type) || problem.input(Conv::output_scales) != nullptr))
    throw UserError("it scales or rounds its results only after one of its own activations");
  if (!activation || would_lose_nan(problem, *activation) || is_quicker_apart(problem, activation->kind)) {
    recipe.unfused = epilogue.program;
  } else if (activation->kind != Activation::Kind::none) {
    const auto [algorithm, alpha, beta] = eltwise_of(*activation);
    check(dnnl_post_ops_append_eltwise(steps.get(), algorithm, static_cast<float>(alpha),
                                       static_cast<float>(beta)),
          "add an activation");
  }
  const MemoryDesc per_channel = row_major_desc(DType::f32, epilogue.channels);
  combine(dnnl_binary_mul, Conv::output_scales, per_channel);
  combine(dnnl_binary_add, Conv::output_zero, per_channel);
  check(dnnl_primitive_attr_set_post_ops(attributes.get(), steps.get()), "set post-ops");
  return attributes;
}

}  // namespace ridgeline::cpu
