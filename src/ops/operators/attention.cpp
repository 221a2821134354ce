#include "ops/operators/attention.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/epilogue.h"
#include "ops/gemm.h"

namespace ridgeline {

using namespace ops;

namespace {

ValueType on_floats(const Attention& op, const OptionalValueTypes& inputs) {
  const ValueType& query = first_of(inputs, 3, 4);
  const Sizes& q = query.shape;
  const Sizes& k = inputs[Attention::k]->shape;
  const Sizes& v = inputs[Attention::v]->shape;
  check_float("the query", query);
  require(std::isfinite(op.scale), "the scale is {}, but must be finite", op.scale);
  require(q.size() == 4 && k.size() == 4 && v.size() == 4,
          "query {}, key {} and value {} must each have four dimensions", shape_text(q), shape_text(k),
          shape_text(v));
  check_like("the key", optional_input(inputs, Attention::k), {query.type, {q[0], q[1], k[2], q[3]}});
  check_like("the value", optional_input(inputs, Attention::v), {query.type, {q[0], q[1], k[2], v[3]}});
  if (const ValueType* mask = optional_input(inputs, Attention::mask)) {
    check_float("the mask", *mask);
    check_broadcast("the mask", mask->shape, {q[0], q[1], q[2], k[2]});
  }
  return {query.type, {q[0], q[1], q[2], v[3]}};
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

Tensor attend(const Attention& op, const OptionalTensors& inputs, const Shape& shape, const Indices* wanted) {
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
  Ending ending(result, DType::f64, shape, wanted);
  ending.apply(Fn::mul, optional_input(inputs, Attention::output_scales));
  ending.apply(Fn::add, optional_input(inputs, Attention::output_zero));
  return ending.result(op.output);
}

}  // namespace

ValueTypes Attention::infer(const OptionalValueTypes& inputs) const {
  if (optional_input(inputs, output_scales) == nullptr) return {on_floats(*this, inputs)};
  const ValueType floats = on_floats(*this, {inputs.begin(), inputs.begin() + output_scales});
  return {infer_levels(inputs, output_scales, floats, {floats.shape[1], 1, floats.shape[3]}, output)};
}

Tensors Attention::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {attend(*this, inputs, outputs[0].shape, nullptr)};
}

Tensor Attention::evaluate_at(const OptionalTensors& inputs, size_t /*index*/, const Shape& shape,
                              const Indices& wanted) const {
  return attend(*this, inputs, shape, &wanted);
}

Work Attention::work(const OptionalTypes& inputs, const Shape& shape) const {
  const auto keys = static_cast<double>(inputs[k]->shape[2]);
  return {.family = Family::attention,
          .products = static_cast<double>(element_count(inputs[q]->shape) + element_count(shape)) * keys,
          .count = static_cast<double>(shape[0] * shape[1]),
          .depth = keys,
          .variant = causal ? 1.0 : 0.0};
}

}  // namespace ridgeline
