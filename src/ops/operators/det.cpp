#include "ops/operators/det.h"

#include <cmath>

#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

namespace {

/// It overwrites `matrix`.
double eliminate(double* matrix, int64_t side) {
  double product = 1;
  for (int64_t column = 0; column < side && product != 0; ++column) {
    double* row = matrix + column * side;
    double* pivot = row;
    for (double* other = row; other != matrix + side * side; other += side) {
      if (std::abs(other[column]) > std::abs(pivot[column])) pivot = other;
    }
    if (pivot != row) std::swap_ranges(row, row + side, pivot);
    product *= pivot != row ? -row[column] : row[column];
    for (double* other = row + side; other != matrix + side * side; other += side) {
      const double factor = other[column] / row[column];
      for (int64_t i = column; i < side; ++i) other[i] -= factor * row[i];
    }
  }
  return product;
}

}  // namespace

ValueTypes Det::infer(const OptionalValueTypes& inputs) {
  const ValueType& x = first_of(inputs, 1, 1);
  check_float("the input", x);
  require(x.shape.size() >= 2 && assume_equal(x.shape.back(), x.shape[x.shape.size() - 2]),
          "its input, {}, is not square", shape_text(x.shape));
  return {{x.type, {x.shape.begin(), x.shape.end() - 2}}};
}

Tensors Det::evaluate(const OptionalTensors& inputs, const Types& outputs) {
  const int64_t side = inputs[0]->shape().back();
  std::vector<double> matrices = inputs[0]->reals(), results(element_count(outputs[0].shape));
  for (int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = eliminate(matrices.data() + i * side * side, side);
  return {Tensor::of_reals(DType::f64, outputs[0].shape, results)};
}

}  // namespace ridgeline
