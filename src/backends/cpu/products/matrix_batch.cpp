#include "backends/cpu/products/matrix_batch.h"

#include "backends/cpu/staging.h"

namespace ridgeline::cpu {

MatrixBatch::MatrixBatch(const Problem& problem, const Operand* residual) {
  const Operand *left = problem.input(MatMul::a), *right = problem.input(MatMul::b);
  const Shape& shape = problem.outputs[0].shape;
  const int64_t depth = left->shape.back();
  a = {shape.end()[-2], depth, stride_from_end(left, 2), depth == 1 ? 1 : stride_from_end(left, 1)};
  b = {depth, shape.back(), depth == 1 ? 1 : stride_from_end(right, 2), stride_from_end(right, 1)};
  for (size_t back = 3; back <= shape.size(); ++back) {
    const int64_t size = shape.end()[-back];
    const Offsets strides{stride_from_end(left, back), stride_from_end(right, back),
                          stride_from_end(residual, back)};
    if (size == 1) continue;
    // Matrices that share their b, and whose rows lie evenly, are one taller matrix.
    if (axes_.empty() && strides.b == 0 && (a.rows == 1 || strides.a == a.rows * a.row_stride) &&
        (residual == nullptr || strides.residual == a.rows * b.columns)) {
      if (a.rows == 1) a.row_stride = strides.a;
      a.rows *= size;
    } else {
      axes_.push_back({size, strides});
      matrices *= size;
    }
  }
}

MatrixBatch::Offsets MatrixBatch::offsets_of(int64_t row) const {
  Offsets offsets{row % a.rows * a.row_stride, 0, row % a.rows * b.columns};
  int64_t rest = row / a.rows;
  for (const auto& [size, strides] : axes_) {
    offsets.a += rest % size * strides.a;
    offsets.b += rest % size * strides.b;
    offsets.residual += rest % size * strides.residual;
    rest /= size;
  }
  return offsets;
}

}  // namespace ridgeline::cpu
