// MatMul and Softmax, which oneDNN sees as matrices.

#include <algorithm>
#include <numeric>

#include "backends/cpu/onednn/recipe.h"

namespace ridgeline::cpu {
namespace {

/// A tensor with runs of its dimensions merged. One that it is broadcast along has size 1.
struct Merged {
  Shape shape;
  Shape strides;
};

/// `operand`, broadcast to `shape`, with dimensions merged from each of `starts` to the next. Nothing if its
/// strides do not allow that.
std::optional<Merged> merged(const Operand& operand, const Shape& shape, const Shape& starts) {
  const Shape strides = broadcast_strides(operand.shape, operand.layout.strides, shape);
  Merged result{Shape(starts.size(), 1), Shape(starts.size(), 0)};
  int64_t extent = 1;
  for (int64_t group = std::ssize(starts) - 1, axis = std::ssize(shape) - 1; group >= 0; --group) {
    int64_t& size = result.shape[group];
    int64_t& stride = result.strides[group];
    for (; axis >= starts[group]; --axis) {
      if (shape[axis] == 1) continue;
      if (size == 1) stride = strides[axis];
      if (stride < 0 || strides[axis] != stride * size) return std::nullopt;
      size *= shape[axis];
    }
    if (stride == 0) {
      // oneDNN recognises layouts by their strides, even those of dimensions of size 1.
      size = 1;
      stride = extent;
    }
    extent = std::max(extent, size * stride);
  }
  return result;
}

bool is_matrices(const std::optional<Merged>& view) {
  return view && (view->strides.back() == 1 || view->strides[view->strides.size() - 2] == 1);
}

/// The batch dimensions of `output`, then the last two of `operand`.
Shape with_batch(const Shape& output, const Operand& operand) {
  Shape shape = output;
  std::copy(operand.shape.end() - 2, operand.shape.end(), shape.end() - 2);
  return shape;
}

/// Sets `recipe`'s primitive, if every operand's dimensions can be merged as `starts` says.
void try_matmul(Recipe& recipe, const MatMul& op, const Shape& starts, bool packed) {
  const Problem& wanted = recipe.wanted;
  const Operand& output = wanted.outputs[0];
  const Operand& left = *wanted.inputs[MatMul::a];
  const Operand& right = *wanted.inputs[MatMul::b];
  const Merged c = *merged(output, output.shape, starts);
  const std::optional<Merged> a = merged(left, with_batch(output.shape, left), starts);
  const std::optional<Merged> b = starts.size() == 2
                                      ? merged(right, right.shape, {0, std::ssize(right.shape) - 1})
                                      : merged(right, with_batch(output.shape, right), starts);
  if (!is_matrices(a) || !is_matrices(b) || a->shape.back() != left.shape.back()) return;

  recipe.inputs = {{DNNL_ARG_SRC, MatMul::a, strided_desc(left.type, a->shape, a->strides)},
                   {DNNL_ARG_WEIGHTS, MatMul::b, strided_desc(right.type, b->shape, b->strides)}};
  MemoryDesc bias, residual;
  Shape channels(starts.size(), 1);
  channels.back() = c.shape.back();
  if (wanted.input(MatMul::bias) != nullptr) {
    bias = row_major_desc(DType::f32, channels);
    recipe.inputs.push_back({DNNL_ARG_BIAS, MatMul::bias, bias});
  }
  if (const Operand* added = wanted.input(MatMul::residual)) {
    const std::optional<Merged> view = merged(*added, output.shape, starts);
    if (!view || !is_row_major(view->shape, {view->strides})) return;
    residual = row_major_desc(added->type, view->shape);
  }
  if (!std::ranges::all_of(recipe.inputs, [](const Recipe::Input& input) { return input.desc != nullptr; }))
    return;
  const Attributes attributes =
      add_epilogue(recipe, {op.epilogue, channels, 1 << (starts.size() - 1), residual});
  const MemoryDesc weights =
      packed ? tagged_desc(right.type, b->shape, dnnl_format_tag_any) : recipe.inputs[1].desc;
  recipe.desc = try_create(dnnl_primitive_desc_destroy, dnnl_matmul_primitive_desc_create, engine(),
                           recipe.inputs[0].desc.get(), weights.get(), bias.get(),
                           row_major_desc(output.type, c.shape).get(), attributes.get());
}

}  // namespace

Recipe matmul_recipe(const MatMul& op, const Problem& problem, Form form) {
  Recipe recipe{problem};
  Problem& wanted = recipe.wanted;
  Operand& output = wanted.outputs[0];
  want_row_major(output, native_type(output.type));
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    std::optional<Operand>& input = wanted.inputs[i];
    if (!input) continue;
    if (form.staged && i == MatMul::residual && input->shape != output.shape) {
      input->shape = output.shape;
      input->constant = false;
    }
    const DType type = native_type(input->type);
    if (i == MatMul::bias) {
      want_row_major(*input, DType::f32);
    } else if (form.staged || input->type != type) {
      want_row_major(*input, type);
    }
  }

  const Operand& right = *wanted.inputs[MatMul::b];
  const auto rank = std::ssize(output.shape);
  const bool one_matrix =
      element_count(right.shape) == right.shape.back() * right.shape[right.shape.size() - 2];
  if (form.packed && !(right.constant && one_matrix)) return recipe;
  // The fewer dimensions, the more rows or matrices one kernel call has to work with.
  if (one_matrix) try_matmul(recipe, op, {0, rank - 1}, form.packed);
  if (!recipe.desc && rank > 2) try_matmul(recipe, op, {0, rank - 2, rank - 1}, form.packed);
  if (!recipe.desc && rank > 3) {
    Shape each(rank);
    std::iota(each.begin(), each.end(), 0);
    try_matmul(recipe, op, each, form.packed);
  }
  return recipe;
}

Recipe softmax_recipe(const Softmax& op, const Problem& problem) {
  Recipe recipe{problem};
  const Operand& x = *problem.inputs[0];
  const Operand& output = problem.outputs[0];
  if (x.type != output.type || x.type != native_type(x.type)) return recipe;
  if (!is_row_major(x.shape, x.layout) || !is_row_major(x.shape, output.layout)) return recipe;
  if (row_major_strides(x.shape)[op.axis] != 1) return recipe;
  const MemoryDesc rows =
      row_major_desc(x.type, {element_count(x.shape) / x.shape[op.axis], x.shape[op.axis]});
  recipe.inputs = {{DNNL_ARG_SRC, 0, rows}};
  recipe.desc = try_create(dnnl_primitive_desc_destroy, dnnl_softmax_forward_primitive_desc_create, engine(),
                           dnnl_forward_inference, op.log ? dnnl_softmax_log : dnnl_softmax_accurate,
                           rows.get(), rows.get(), 1, make_attributes().get());
  return recipe;
}

}  // namespace ridgeline::cpu
