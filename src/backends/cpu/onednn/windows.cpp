// Convolution and pooling.

#include <algorithm>

#include "backends/cpu/onednn/recipe.h"

namespace ridgeline::cpu {
namespace {

/// The layouts of images that oneDNN has kernels for. Where several describe a tensor, the earlier is better.
enum class Order : uint8_t { channels_last, blocked_16, blocked_8, row_major };
constexpr Order orders[] = {Order::channels_last, Order::blocked_16, Order::blocked_8, Order::row_major};

bool lies_as(const Operand& image, Order order) {
  if (order == Order::channels_last) return is_channels_last(image.shape, image.layout);
  if (order == Order::row_major) return is_row_major(image.shape, image.layout);
  const int64_t block = order == Order::blocked_16 ? 16 : 8;
  return image.shape[1] % block == 0 &&
         same_places(image.shape, image.layout, Layout::blocked(image.shape, block));
}

MemoryDesc image_desc(const Operand& image, Order order) {
  static constexpr dnnl_format_tag_t tags[][3] = {{dnnl_nwc, dnnl_nhwc, dnnl_ndhwc},
                                                  {dnnl_nCw16c, dnnl_nChw16c, dnnl_nCdhw16c},
                                                  {dnnl_nCw8c, dnnl_nChw8c, dnnl_nCdhw8c},
                                                  {dnnl_ncw, dnnl_nchw, dnnl_ncdhw}};
  return tagged_desc(image.type, image.shape, tags[static_cast<size_t>(order)][image.shape.size() - 3]);
}

/// The first order in which all of `images` lie. Null ones do not count.
std::optional<Order> shared_order(std::initializer_list<const Operand*> images) {
  for (const Order order : orders) {
    const auto fits = [order](const Operand* image) { return image == nullptr || lies_as(*image, order); };
    if (std::ranges::all_of(images, fits)) return order;
  }
  return std::nullopt;
}

/// oneDNN counts the gaps between taps.
Shape gaps_of(Shape dilations) {
  for (int64_t& dilation : dilations) --dilation;
  return dilations;
}

bool is_pointwise(const Conv& op, const Shape& weights) {
  return is_1x1(op, weights) && element_count(op.strides) == 1;
}

/// Each pixel of a channels-last 1x1 convolution is a row of a matmul.
Recipe conv_as_matmul(const Conv& op, const Problem& wanted) {
  if (wanted.input(Conv::input_zero) != nullptr) return {wanted};
  Problem product = wanted;
  const auto flatten = [](Operand& image) {
    image.shape = {element_count(image.shape) / image.shape[1], image.shape[1]};
    image.layout = Layout::row_major(image.shape);
  };
  flatten(*product.inputs[Conv::x]);
  flatten(product.outputs[0]);
  if (product.input(Conv::residual) != nullptr) flatten(*product.inputs[Conv::residual]);
  Operand& weights = *product.inputs[Conv::w];
  weights.shape = {weights.shape[1], weights.shape[0]};
  weights.layout = {{1, weights.shape[0]}};
  Recipe recipe = matmul_recipe(MatMul{op.epilogue, op.quantised}, product, {.packed = weights.constant});
  recipe.wanted = wanted;
  return recipe;
}

/// A convolution of lines as one of images that have one row.
Problem with_height(Problem problem) {
  Conv& conv = std::get<Conv>(problem.op);
  for (Shape* steps : {&conv.strides, &conv.dilations}) steps->insert(steps->begin(), 1);
  for (Shape* pads : {&conv.pads_begin, &conv.pads_end}) pads->insert(pads->begin(), 0);
  const auto heighten = [](Operand& operand) {
    if (operand.shape.size() != 3) return;
    operand.layout.strides.insert(operand.layout.strides.begin() + 2,
                                  operand.shape[2] * operand.layout.strides[2]);
    operand.shape.insert(operand.shape.begin() + 2, 1);
  };
  for (std::optional<Operand>& input : problem.inputs) {
    if (input) heighten(*input);
  }
  heighten(problem.outputs[0]);
  return problem;
}

}  // namespace

Recipe conv_recipe(const Conv& op, const Problem& problem, Form form) {
  Recipe recipe{problem};
  Problem& wanted = recipe.wanted;
  const auto want_image = [&](Operand& image) {
    const DType type = native_type(image.type);
    if (form.staged || image.type != type) want(image, type, Layout::channels_last(image.shape));
  };
  Operand& x = *wanted.inputs[Conv::x];
  Operand& weights = *wanted.inputs[Conv::w];
  Operand& output = wanted.outputs[0];
  const Operand* bias = wanted.input(Conv::bias);
  const Operand* residual = wanted.input(Conv::residual);
  want_image(x);
  want_image(output);
  want_row_major(weights, native_type(weights.type));
  if (bias != nullptr) want_row_major(*wanted.inputs[Conv::bias], DType::f32);
  if (residual != nullptr) want_image(*wanted.inputs[Conv::residual]);

  // Its depthwise kernels take only images.
  if (op.groups > 1 && op.strides.size() == 1) {
    const Problem images = with_height(wanted);
    Recipe taller = conv_recipe(std::get<Conv>(images.op), images, form);
    taller.wanted = wanted;
    return taller;
  }
  if (form.preloaded && (residual == nullptr || residual->type != output.type || form.matmul)) return recipe;
  std::optional<Order> x_order = shared_order({&x, &output, residual});
  std::optional<Order> output_order = x_order;
  if (form.matmul) {
    return x_order == Order::channels_last && is_pointwise(op, weights.shape) ? conv_as_matmul(op, wanted)
                                                                              : recipe;
  }
  if (!x_order) {
    x_order = shared_order({&x});
    output_order = shared_order({&output, residual});
    if (!x_order || !output_order) return recipe;
  }

  Shape grouped = weights.shape;
  if (op.groups > 1) {
    grouped[0] /= op.groups;
    grouped.insert(grouped.begin(), op.groups);
  }
  const MemoryDesc x_desc = image_desc(x, *x_order);
  const MemoryDesc output_desc = image_desc(output, *output_order);
  const MemoryDesc bias_desc = bias != nullptr ? row_major_desc(DType::f32, bias->shape) : nullptr;
  recipe.inputs = {{DNNL_ARG_SRC, Conv::x, x_desc},
                   {DNNL_ARG_WEIGHTS, Conv::w, row_major_desc(weights.type, grouped)}};
  if (bias != nullptr) recipe.inputs.push_back({DNNL_ARG_BIAS, Conv::bias, bias_desc});
  Shape channels(output.shape.size(), 1);
  channels[1] = output.shape[1];
  const Attributes attributes = add_epilogue(
      recipe, {op.epilogue, channels, op.groups > 1 ? 0b11 : 0b1,
               residual != nullptr ? image_desc(*residual, *output_order) : nullptr, form.preloaded});
  recipe.desc = try_create(dnnl_primitive_desc_destroy, dnnl_convolution_forward_primitive_desc_create,
                           engine(), dnnl_forward_inference, dnnl_convolution_direct, x_desc.get(),
                           tagged_desc(weights.type, grouped, dnnl_format_tag_any).get(), bias_desc.get(),
                           output_desc.get(), op.strides.data(), gaps_of(op.dilations).data(),
                           op.pads_begin.data(), op.pads_end.data(), attributes.get());
  return recipe;
}

Recipe pool_recipe(const Pool& op, const Problem& problem) {
  Recipe recipe{problem};
  const Operand& x = *problem.inputs[0];
  const Operand& output = problem.outputs[0];
  if (op.kind != (is_float(x.type) ? Pool::Kind::average : Pool::Kind::max)) return recipe;
  const std::optional<Order> order = shared_order({&x, &output});
  if (!order || x.type != output.type || x.type != native_type(x.type) || x.shape.size() > 5) return recipe;

  Shape pads_end = op.pads_end;
  for (size_t i = 0; i < pads_end.size(); ++i) {
    const int64_t reach =
        (output.shape[i + 2] - 1) * op.strides[i] + (op.kernel[i] - 1) * op.dilations[i] + 1;
    pads_end[i] = std::max<int64_t>(reach - op.pads_begin[i] - x.shape[i + 2], 0);
    // oneDNN would count the part of a window that hangs over the padding.
    if (op.count_padding && pads_end[i] > op.pads_end[i]) return recipe;
  }
  const dnnl_alg_kind_t algorithm = op.kind == Pool::Kind::max ? dnnl_pooling_max
                                    : op.count_padding         ? dnnl_pooling_avg_include_padding
                                                               : dnnl_pooling_avg_exclude_padding;
  recipe.inputs = {{DNNL_ARG_SRC, 0, image_desc(x, *order)}};
  recipe.desc = try_create(dnnl_primitive_desc_destroy, dnnl_pooling_forward_primitive_desc_create, engine(),
                           dnnl_forward_inference, algorithm, recipe.inputs[0].desc.get(),
                           image_desc(output, *order).get(), op.strides.data(), op.kernel.data(),
                           gaps_of(op.dilations).data(), op.pads_begin.data(), pads_end.data(),
                           make_attributes().get());
  return recipe;
}

}  // namespace ridgeline::cpu
