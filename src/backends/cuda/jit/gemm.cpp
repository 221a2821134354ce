#include "backends/cuda/jit/gemm.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/jit/packed.h"

namespace ridgeline::cuda {
namespace {

/// The one stride that steps through the first `count` dimensions of `shape`, if there is one.
std::optional<int64_t> merged_stride(const Operand& operand, const Shape& shape, size_t count) {
  const Shape strides = broadcast_strides(operand.shape, operand.layout.strides, shape);
  int64_t stride = 0, below = 1;
  for (size_t axis = count; axis-- > 0; below *= shape[axis]) {
    if (below == 1 && shape[axis] != 1) stride = strides[axis];
    if (shape[axis] != 1 && strides[axis] != stride * below) return std::nullopt;
  }
  return stride;
}

/// Gemm::row_stride for a matmul. Where an open m is 1, it is still what it would be for more rows.
std::optional<Extent> row_stride_of(const Gemm& gemm, const Operand& a) {
  const size_t last = a.shape.size() - 1;
  if (gemm.batch != 1 || gemm.a.column != 1 || (stride_at(a, last).open && gemm.k > 1)) return std::nullopt;
  for (size_t axis = last; gemm.open_rows && axis-- > 0;) {
    if (size_at(a, axis).is(1)) continue;
    const Extent stride = stride_at(a, axis);
    return gemm.m == 1 || stride.value == gemm.a.row ? stride : Extent(gemm.a.row, true);
  }
  return Extent(gemm.a.row, a.open_strides != 0);
}

std::optional<Gemm> of_matmul(const Operand& a, const Operand& b, const Operand& y) {
  if (!is_row_major(y.shape, y.layout)) return std::nullopt;
  const size_t rank = y.shape.size();
  Gemm gemm{.m = y.shape[rank - 2], .n = y.shape.back(), .k = a.shape.back()};
  gemm.batch = element_count(y.shape) / (gemm.m * gemm.n);
  const auto a_batch = merged_stride(a, y.shape, rank - 2);
  const auto b_batch = merged_stride(b, y.shape, rank - 2);
  if (!a_batch || !b_batch) return std::nullopt;
  gemm.a = {*a_batch, a.layout.strides.end()[-2], a.layout.strides.back()};
  gemm.b = {*b_batch, b.layout.strides.end()[-2], b.layout.strides.back()};
  if (const auto row = merged_stride(a, y.shape, rank - 1); row && *b_batch == 0) {
    gemm.m *= std::exchange(gemm.batch, 1);
    gemm.a = {0, *row, gemm.a.column};
  }
  return gemm;
}

std::optional<Gemm> of_conv(const Conv& conv, const Operand& x, const Operand& w, const Operand& y) {
  const auto all_are = [](const Shape& values, int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
  };
  if (conv.groups != 1 || element_count(w.shape) != w.shape[0] * w.shape[1] || !all_are(conv.strides, 1) ||
      !all_are(conv.pads_begin, 0) || !all_are(conv.pads_end, 0) || !is_channels_last(x.shape, x.layout) ||
      !is_channels_last(y.shape, y.layout)) {
    return std::nullopt;
  }
  return Gemm{.m = element_count(y.shape) / y.shape[1],
              .n = y.shape[1],
              .k = x.shape[1],
              .a = {0, x.shape[1], 1},
              .b = {0, w.layout.strides[1], w.layout.strides[0]}};
}

void settle_unit_dimensions(Gemm::Strides& strides, int64_t rows, int64_t columns) {
  if (columns == 1) strides.column = 1;
  if (rows == 1) strides.row = strides.column == 1 ? columns : 1;
}

}  // namespace

std::optional<Gemm> Gemm::of(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  const Operand& y = problem.outputs[0];
  const bool packed = is_packed_for_gpu(problem);
  if (quantised_of(problem.op) == nullptr && !packed) return std::nullopt;
  const Operand& a = *problem.inputs[0];
  const Operand& b = packed ? Operand{{a.type, {a.shape.back(), y.shape.back()}}, {{1, a.shape.back()}}}
                            : *problem.inputs[1];
  std::optional<Gemm> gemm = conv != nullptr ? of_conv(*conv, a, b, y) : of_matmul(a, b, y);
  if (!gemm || gemm->k == 0) return std::nullopt;
  settle_unit_dimensions(gemm->a, gemm->m, gemm->k);
  settle_unit_dimensions(gemm->b, gemm->k, gemm->n);
  gemm->open_rows = y.open != 0;
  gemm->row_stride = conv != nullptr ? gemm->a.row : row_stride_of(*gemm, a);
  if (const Operand* residual = problem.input(MatMul::residual)) {
    const Extents sizes = sizes_of(y), strides = strides_of(*residual, sizes);
    gemm->residual_like_output = true;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      gemm->residual_like_output &= sizes[axis].value == 1 ? sizes[axis].is(1) || !strides[axis].is(0)
                                                           : strides[axis].value == y.layout.strides[axis];
    }
  }
  return gemm;
}

std::optional<Gemm> Gemm::of_floats(const Problem& problem) {
  const bool floats = quantised_of(problem.op) != nullptr && is_float(problem.outputs[0].type) &&
                      !is_8_bit(problem.precision) && !problem.writes_levels();
  return floats ? of(problem) : std::nullopt;
}

void Gemm::arrange_weights(const Problem& problem, bool k_innermost, Packings& packings) {
  const Operand& weights = *problem.inputs[MatMul::b];
  if (!weights.constant || b.batch != 0) return;
  const bool is_conv = std::holds_alternative<Conv>(problem.op);
  if (k_innermost != is_conv) {
    Shape order(weights.shape.size());
    std::iota(order.begin(), order.end(), 0);
    const size_t first = is_conv ? 0 : order.size() - 2;
    std::swap(order[first], order[first + 1]);
    packings[MatMul::b] = {order};
  }
  b = k_innermost ? Strides{0, 1, k} : Strides{0, n, 1};
}

}  // namespace ridgeline::cuda
