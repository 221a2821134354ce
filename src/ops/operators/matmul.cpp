#include "ops/operators/matmul.h"

#include "ops/checks.h"
#include "ops/gemm.h"

namespace ridgeline {

using namespace ops;

namespace {

static_assert(int{MatMul::bias} == bias_input && int{MatMul::output_zero} == output_zero_input);

ValueType on_floats(const MatMul& op, const OptionalValueTypes& inputs) {
  const ValueType& a = first_of(inputs, 2, 4);
  const ValueType& b = *inputs[MatMul::b];
  check_number(a);
  check_type("the second input", b, a.type);
  check_epilogue(op.epilogue, a.type);
  std::optional<Sizes> shape;
  if (a.shape.size() >= 2 && b.shape.size() >= 2 && assume_equal(a.shape.back(), b.shape.end()[-2])) {
    shape = broadcast_shapes(Sizes{a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  }
  if (!shape)
    throw UserError("matrices of shapes {} and {} cannot be multiplied", shape_text(a.shape),
                    shape_text(b.shape));
  shape->push_back(a.shape.end()[-2]);
  shape->push_back(b.shape.back());
  check_like("the bias", optional_input(inputs, MatMul::bias), {a.type, {b.shape.back()}});
  if (const ValueType* residual = optional_input(inputs, MatMul::residual)) {
    check_type("the residual", *residual, a.type);
    check_broadcast("the residual", residual->shape, *shape);
  }
  return {a.type, *shape};
}

template <class T>
struct MatMulFactors {
  MatMulFactors(const Tensor& left, const Tensor& right, const Shape& shape)
      : batch_shape(shape.begin(), shape.end() - 2),
        a_strides(strides_within(left.shape(), shape)),
        b_strides(strides_within(right.shape(), shape)),
        batches(element_count(batch_shape)),
        rows(shape.end()[-2]),
        columns(shape.back()),
        depth(left.shape().back()),
        a(left),
        b(right) {}

  void read_row(int64_t batch, int64_t row, std::span<T> to) const {
    a.read(offset_of(batch, batch_shape, a_strides) + row * depth, 1, to);
  }
  void read_column(int64_t batch, int64_t column, std::span<T> to) const {
    b.read(offset_of(batch, batch_shape, b_strides) + column, columns, to);
  }

  Shape batch_shape, a_strides, b_strides;
  int64_t batches, rows, columns, depth;
  Reader a, b;
};

Tensor product(const MatMul& op, const OptionalTensors& inputs, const Shape& shape, const Indices* wanted) {
  const Tensor& a = *inputs[MatMul::a];
  const Tensor& b = *inputs[MatMul::b];
  const Tensor sums = is_float(a.type()) || optional_input(inputs, MatMul::scales) != nullptr
                          ? multiply<double>(MatMulFactors<double>(a, b, shape), shape, wanted)
                          : multiply<uint64_t>(MatMulFactors<uint64_t>(a, b, shape), shape, wanted);
  return finish_gemm(op.epilogue, op.quantised, sums, inputs, {shape.back()}, shape, wanted);
}

}  // namespace

ValueTypes MatMul::infer(const OptionalValueTypes& inputs) const {
  return {infer_gemm(quantised, inputs, output_zero + 1, -1,
                     [&](const OptionalValueTypes& floats) { return on_floats(*this, floats); })};
}

Tensors MatMul::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {product(*this, inputs, outputs[0].shape, nullptr)};
}

Tensor MatMul::evaluate_at(const OptionalTensors& inputs, size_t /*output*/, const Shape& shape,
                           const Indices& wanted) const {
  return product(*this, inputs, shape, &wanted);
}

Work MatMul::work(const OptionalTypes& inputs, const Shape& output) const {
  const auto depth = static_cast<double>(inputs[a]->shape.back());
  return {.family = Family::matmul,
          .products = static_cast<double>(element_count(output)) * depth,
          .count = inputs[b]->shape.size() > 2 ? count_of({output.begin(), output.end() - 2}) : 1,
          .depth = depth,
          .columns = static_cast<double>(output.back()),
          .variant = epilogue_weight(epilogue)};
}

}  // namespace ridgeline
