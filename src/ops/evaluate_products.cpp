#include <algorithm>
#include <array>
#include <cmath>

#include "ops/elements.h"
#include "ops/evaluators.h"

namespace ridgeline::ops {
namespace {

template <class T>
T dot(const T* a, const T* b, int64_t count) {
  std::array<T, 4> sums{};  // Independent, so that each addition need not wait for the last.
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int64_t lane = 0; lane < 4; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// A Conv or MatMul as a batch of matrix products, each element the dot product of a row and a column. A
/// `Factors` has `batches`, `rows`, `columns` and `depth`, and `read_row` and `read_column`.
template <class T, class Factors>
Tensor multiply(const Factors& factors, const Shape& shape, Wanted wanted) {
  const int64_t rows = factors.rows, columns = factors.columns, depth = factors.depth;
  Tensor sums(wide_type<T>, wanted ? Shape{std::ssize(*wanted)} : shape);
  T* out = sums.elements<T>().data();
  const int64_t panel_width = wanted ? 1 : std::min<int64_t>(columns, 32);
  std::vector<T> row(depth);
  std::vector<T> panel(panel_width * depth);
  if (wanted) {
    for (const int64_t index : *wanted) {
      factors.read_row(index / columns / rows, index / columns % rows, row);
      factors.read_column(index / columns / rows, index % columns, panel);
      *out++ = dot(row.data(), panel.data(), depth);
    }
    return sums;
  }
  for (int64_t batch = 0; batch < factors.batches; ++batch) {
    for (int64_t left = 0; left < columns; left += panel_width) {
      const int64_t width = std::min(panel_width, columns - left);
      for (int64_t j = 0; j < width; ++j) {
        factors.read_column(batch, left + j, std::span(panel).subspan(j * depth, depth));
      }
      for (int64_t i = 0; i < rows; ++i) {
        factors.read_row(batch, i, row);
        T* to = out + (batch * rows + i) * columns + left;
        for (int64_t j = 0; j < width; ++j) to[j] = dot(row.data(), panel.data() + j * depth, depth);
      }
    }
  }
  return sums;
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

/// What a Conv or MatMul makes of its sums, in f64 or the integer type of its input. `channels` is the shape
/// in which a bias broadcasts to `shape`.
template <class Product>
Tensor finish(const Product& op, const Tensor& sums, const OptionalTensors& given, const Shape& channels,
              const Shape& shape, Wanted wanted) {
  const bool quantised = optional_input(given, Product::scales) != nullptr;
  const DType type = quantised || is_float(given[0]->type()) ? DType::f64 : given[0]->type();
  Pointwise program;
  OptionalTensors inputs{sums};
  int64_t total = program.convert(program.input(0, sums.type()), type);
  const auto apply = [&](Fn fn, size_t index) {
    const Tensor* operand = optional_input(given, index);
    if (operand == nullptr) return;
    const Tensor term = index == Product::residual ? *operand : operand->reshaped(channels);
    total = program.call(fn, {total, program.convert(program.input(std::ssize(inputs), term.type()), type)});
    inputs.emplace_back(wanted ? pick(term, shape, *wanted) : term);
  };
  apply(Fn::mul, Product::scales);
  apply(Fn::add, Product::bias);
  apply(Fn::add, Product::residual);
  total = op.activation.append_to(program, total);
  apply(Fn::mul, Product::output_scales);
  apply(Fn::add, Product::output_zero);
  program.results = {is_float(op.quantised.output) ? total : program.call(Fn::round, {total})};
  return pointwise(program, inputs, {{type, sums.shape()}})[0];
}

/// One head's keys and values, which it keeps while the queries asked of it stay in that head.
class Heads {
 public:
  Heads(const Attention& op, const OptionalTensors& inputs)
      : op_(op),
        q_(*inputs[Attention::q]),
        k_(*inputs[Attention::k]),
        v_(*inputs[Attention::v]),
        mask_(optional_input(inputs, Attention::mask)),
        scores_shape_{q_.shape()[0], q_.shape()[1], q_.shape()[2], k_.shape()[2]},
        keys_(k_.shape()[2] * k_.shape()[3]),
        values_(v_.shape()[2] * v_.shape()[3]) {}

  /// Row `row` of the output, counting through batches, heads and queries.
  void attend(int64_t row, std::span<double> out) {
    if (const int64_t head = row / scores_shape_[2]; head != head_) {
      head_ = head;
      Reader(k_).read(head * std::ssize(keys_), 1, keys_);
      Reader(v_).read(head * std::ssize(values_), 1, values_);
    }
    const std::vector<double> scores = scores_of(row);
    std::ranges::fill(out, 0);
    if (scores.empty()) return;
    const auto hidden = [](double score) { return score == -INFINITY; };
    if (op_.zero_masked_rows && std::ranges::all_of(scores, hidden)) return;
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (size_t t = 0; t < scores.size(); ++t) {
      const double weight = std::exp(scores[t] - largest);
      total += weight;
      for (size_t e = 0; e < out.size(); ++e) out[e] += weight * values_[t * out.size() + e];
    }
    for (double& element : out) element /= total;
  }

 private:
  /// For the keys that the query sees.
  std::vector<double> scores_of(int64_t row) const {
    const int64_t keys = scores_shape_[3], depth = q_.shape()[3];
    std::vector<double> query(depth);
    Reader(q_).read(row * depth, 1, query);
    std::vector<double> scores(op_.causal ? std::min(keys, row % scores_shape_[2] + 1) : keys);
    if (mask_ && keys > 0) {
      const Shape strides = strides_within(mask_->shape(), scores_shape_);
      Reader(*mask_).read(offset_of(row * keys, scores_shape_, strides), strides[3], scores);
    }
    const bool in_f32 = mask_ != nullptr && computes_in_f32(q_.type());
    for (size_t t = 0; t < scores.size(); ++t) {
      if (op_.selects && scores[t] <= Attention::replacing) continue;
      scores[t] += op_.scale * dot(query.data(), keys_.data() + t * depth, depth);
      if (in_f32) scores[t] = static_cast<float>(scores[t]);
    }
    return scores;
  }

  const Attention& op_;
  const Tensor &q_, &k_, &v_;
  const Tensor* mask_;
  Shape scores_shape_;
  int64_t head_ = -1;
  std::vector<double> keys_, values_;
};

}  // namespace

Tensor as_levels(const Op& op, DType type, const Tensor& result, const OptionalTensors& inputs,
                 const Shape& shape, Wanted wanted) {
  const size_t first = *output_scales_index(op);
  if (optional_input(inputs, first) == nullptr) return result;
  Pointwise program;
  OptionalTensors operands{result};
  int64_t level = program.input(0, DType::f64);
  for (const auto& [fn, index] : {std::pair{Fn::mul, first}, std::pair{Fn::add, first + 1}}) {
    const Tensor* operand = optional_input(inputs, index);
    if (operand == nullptr) continue;
    level = program.call(fn, {level, program.input(std::ssize(operands), DType::f64)});
    operands.emplace_back((wanted ? pick(*operand, shape, *wanted) : *operand).converted(DType::f64));
  }
  program.results = {is_float(type) ? level : program.call(Fn::round, {level})};
  return pointwise(program, operands, {{type, result.shape()}})[0];
}

Tensor conv(const Conv& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted) {
  Tensor x = *inputs[Conv::x];
  if (const Tensor* zero = optional_input(inputs, Conv::input_zero)) {
    x = x.converted(DType::f32);
    const auto level = static_cast<float>(zero->real_at(0));
    for (float& element : x.elements<float>()) element -= level;
  }
  Shape channels(shape.size() - 1, 1);
  channels[0] = shape[1];
  const Tensor sums = multiply<double>(ConvFactors(op, x, *inputs[Conv::w], shape), shape, wanted);
  return finish(op, sums, inputs, channels, shape, wanted);
}

Tensor matmul(const MatMul& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted) {
  const Tensor& a = *inputs[MatMul::a];
  const Tensor& b = *inputs[MatMul::b];
  const Tensor sums = is_float(a.type()) || optional_input(inputs, MatMul::scales) != nullptr
                          ? multiply<double>(MatMulFactors<double>(a, b, shape), shape, wanted)
                          : multiply<uint64_t>(MatMulFactors<uint64_t>(a, b, shape), shape, wanted);
  return finish(op, sums, inputs, {shape.back()}, shape, wanted);
}

Tensor attention(const Attention& op, const OptionalTensors& inputs, const Shape& shape, Wanted wanted) {
  Heads heads(op, inputs);
  const int64_t width = shape[3];
  Tensor result(DType::f64, wanted ? Shape{std::ssize(*wanted)} : shape);
  const std::span<double> out = result.elements<double>();
  if (wanted) {
    std::vector<double> row(width);
    for (size_t i = 0; i < out.size(); ++i) {
      heads.attend((*wanted)[i] / width, row);
      out[i] = row[(*wanted)[i] % width];
    }
  } else {
    for (int64_t row = 0; row < std::ssize(out) / width; ++row) {
      heads.attend(row, out.subspan(row * width, width));
    }
  }
  return as_levels(op, op.output, result, inputs, shape, wanted);
}

}  // namespace ridgeline::ops
