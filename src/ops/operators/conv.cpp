#include "ops/operators/conv.h"

#include "ops/checks.h"
#include "ops/gemm.h"

namespace ridgeline {

using namespace ops;

namespace {

static_assert(int{Conv::bias} == bias_input && int{Conv::input_zero} == input_zero_input);

ValueType on_floats(const Conv& op, const OptionalValueTypes& inputs) {
  const ValueType& x = first_of(inputs, 2, 4);
  const ValueType& w = *inputs[Conv::w];
  check_float("the input", x);
  check_type("the weight", w, x.type);
  check_image(x);
  check_epilogue(op.epilogue, x.type);
  require(w.shape.size() == x.shape.size(), "weight {} and input {} differ in rank", shape_text(w.shape),
          shape_text(x.shape));
  require(op.groups >= 1 && op.groups <= max_window && w.shape[0] % op.groups == 0 &&
              assume_equal(x.shape[1], w.shape[1] * op.groups),
          "the channels of weight {} do not fit input {} in {} group(s)", shape_text(w.shape),
          shape_text(x.shape), op.groups);
  ValueType output{x.type, slide(op, x.shape, Shape(w.shape.begin() + 2, w.shape.end()), false)};
  output.shape[1] = w.shape[0];
  check_like("the bias", optional_input(inputs, Conv::bias), {x.type, {w.shape[0]}});
  check_like("the residual", optional_input(inputs, Conv::residual), output);
  return output;
}

/// A batch is one group of one image, a row is a filter, and a column is the patch under it at one place.
struct ConvFactors {
  ConvFactors(const Conv& op, const Tensor& input, const Tensor& weight, const Shape& shape)
      : batches(shape[0] * op.groups), rows(shape[1] / op.groups), groups(op.groups), x(input), w(weight) {
    channels = depth = weight.shape()[1];
    for (size_t i = 2; i < shape.size(); ++i) {
      axes[i + 3 - shape.size()] = {input.shape()[i],    shape[i],
                                    weight.shape()[i],   op.strides[i - 2],
                                    op.dilations[i - 2], op.pads_begin[i - 2]};
      columns *= shape[i];
      depth *= weight.shape()[i];
    }
  }

  void read_row(int64_t batch, int64_t row, std::span<double> to) const {
    w.read((batch % groups * rows + row) * depth, 1, to);
  }

  void read_column(int64_t batch, int64_t column, std::span<double> to) const {
    const auto& [d, h, v] = axes;
    const int64_t front = d.start(column / v.output / h.output);
    const int64_t top = h.start(column / v.output % h.output);
    const int64_t left = v.start(column % v.output);
    // The taps of the last axis that fall inside the input.
    const int64_t begin = left < 0 ? ceil_div(-left, v.dilation) : 0;
    const int64_t end = std::min(v.kernel, ceil_div(v.input - left, v.dilation));
    std::ranges::fill(to, 0);
    if (begin >= end) return;
    int64_t place = begin;
    for (int64_t c = batch * channels; c < (batch + 1) * channels; ++c) {
      for (int64_t i = 0; i < d.kernel; ++i) {
        for (int64_t j = 0; j < h.kernel; ++j, place += v.kernel) {
          const int64_t z = front + i * d.dilation, y = top + j * h.dilation;
          if (z < 0 || z >= d.input || y < 0 || y >= h.input) continue;
          x.read(((c * d.input + z) * h.input + y) * v.input + left + begin * v.dilation, v.dilation,
                 to.subspan(place, end - begin));
        }
      }
    }
  }

  struct Axis {
    int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, pad = 0;
    int64_t start(int64_t index) const { return index * stride - pad; }
  };

  int64_t batches, rows, columns = 1, depth, groups, channels;
  std::array<Axis, 3> axes;
  Reader x, w;
};

Tensor convolve(const Conv& op, const OptionalTensors& inputs, const Shape& shape, const Indices* wanted) {
  Tensor x = *inputs[Conv::x];
  if (const Tensor* zero = optional_input(inputs, Conv::input_zero)) {
    x = x.converted(DType::f32);
    const auto level = static_cast<float>(zero->real_at(0));
    for (float& element : x.elements<float>()) element -= level;
  }
  Shape channels(shape.size() - 1, 1);
  channels[0] = shape[1];
  const Tensor sums = multiply<double>(ConvFactors(op, x, *inputs[Conv::w], shape), shape, wanted);
  return finish_gemm(op.epilogue, op.quantised, sums, inputs, channels, shape, wanted);
}

}  // namespace

ValueTypes Conv::infer(const OptionalValueTypes& inputs) const {
  return {infer_gemm(quantised, inputs, input_zero + 1, 1,
                     [&](const OptionalValueTypes& floats) { return on_floats(*this, floats); })};
}

Tensors Conv::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {convolve(*this, inputs, outputs[0].shape, nullptr)};
}

Tensor Conv::evaluate_at(const OptionalTensors& inputs, size_t /*output*/, const Shape& shape,
                         const Indices& wanted) const {
  return convolve(*this, inputs, shape, &wanted);
}

Work Conv::work(const OptionalTypes& inputs, const Shape& output) const {
  const Shape& filters = inputs[w]->shape;
  const double taps = count_of({filters.begin() + 2, filters.end()}),
               depth = taps * static_cast<double>(filters[1]);
  return {.family = groups > 1 && filters[1] == 1 ? Family::depthwise : Family::convolution,
          .products = static_cast<double>(element_count(output)) * depth,
          .depth = depth,
          .columns = static_cast<double>(output[1]),
          .taps = taps,
          .stride = count_of(strides),
          .dilation = count_of(dilations),
          .groups = static_cast<double>(groups),
          .variant = epilogue_weight(epilogue)};
}

bool is_1x1(const Conv& op, const Shape& weights) {
  return op.groups == 1 && element_count(weights) == weights[0] * weights[1] &&
         std::ranges::max(op.pads_begin) == 0 && std::ranges::max(op.pads_end) == 0;
}

std::vector<float> patches_at(const Conv& op, const Tensor& x, const Shape& weights, const Shape& output,
                              const Indices& places) {
  const Tensor unread(DType::u8, weights);
  const ConvFactors factors(op, x, unread, output);
  std::vector<float> rows;
  std::vector<double> patch(factors.depth);
  for (const int64_t place : places) {
    factors.read_column(place / factors.columns, place % factors.columns, patch);
    rows.insert(rows.end(), patch.begin(), patch.end());
  }
  return rows;
}

Conv plain_1x1(Pointwise epilogue) { return {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1, std::move(epilogue)}; }

}  // namespace ridgeline
