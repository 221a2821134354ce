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
  require(std::isfinite(op.cap) && op.cap >= 0, "the cap is {}, but must be finite and not negative", op.cap);
  for (const int64_t reach : {op.behind, op.ahead})
    require(reach >= -Attention::unbounded && reach <= Attention::unbounded, "a window of {} is too wide",
            reach);
  const bool grouped = q[1].is_fixed() && k[1].is_fixed() && k[1] > 0 && q[1] > 0 && q[1] % k[1] == 0;
  const Size heads = grouped ? k[1] : q[1];
  check_like("the key", optional_input(inputs, Attention::k), {query.type, {q[0], heads, k[2], q[3]}});
  check_like("the value", optional_input(inputs, Attention::v), {query.type, {q[0], heads, k[2], v[3]}});
  if (const ValueType* mask = optional_input(inputs, Attention::mask)) {
    check_float("the mask", *mask);
    Sizes shape = mask->shape;
    if (shape.size() == 5) {
      shape = {shape[0], shape[1], shape[2], shape[3] * shape[4]};
      require(shape[3] == k[2], "the mask {} is not a grid of the keys", shape_text(mask->shape));
    }
    if (shape.size() == 4 && shape[0].is_fixed() && shape[0] > 1 && q[0] % shape[0] == 0) shape[0] = 1;
    check_broadcast("the mask", shape, {q[0], q[1], q[2], k[2]});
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
    if (const int64_t head = row / scores_shape_[2] / (q_.shape()[1] / k_.shape()[1]); head != head_) {
      head_ = head;
      Reader(k_).read(head * std::ssize(keys_), 1, keys_);
      Reader(v_).read(head * std::ssize(values_), 1, values_);
    }
    const auto [begin, end] = op_.keys_seen(row % scores_shape_[2], scores_shape_[2], scores_shape_[3]);
    const std::vector<double> scores = scores_of(row, begin, end);
    std::ranges::fill(out, 0);
    if (scores.empty()) return;
    const auto hidden = [](double score) { return score == -INFINITY; };
    if (op_.zero_masked_rows && std::ranges::all_of(scores, hidden)) return;
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (size_t t = 0; t < scores.size(); ++t) {
      const double weight = std::exp(scores[t] - largest);
      total += weight;
      for (size_t e = 0; e < out.size(); ++e) out[e] += weight * values_[(begin + t) * out.size() + e];
    }
    for (double& element : out) element /= total;
  }

 private:
  std::vector<double> scores_of(int64_t row, int64_t begin, int64_t end) const {
    const int64_t keys = scores_shape_[3], depth = q_.shape()[3];
    std::vector<double> query(depth);
    Reader(q_).read(row * depth, 1, query);
    std::vector<double> scores(end - begin);
    if (mask_ && end > begin) {
      Shape shape = mask_->shape();
      if (shape.size() == 5) shape = {shape[0], shape[1], shape[2], keys};
      const Shape strides = strides_within(shape, scores_shape_);
      const int64_t period = (shape.size() == 4 ? shape[0] : 1) * scores_shape_[1] * scores_shape_[2];
      Reader(*mask_).read(offset_of(row % period * keys + begin, scores_shape_, strides), strides[3], scores);
    }
    const bool in_f32 = mask_ != nullptr && computes_in_f32(q_.type());
    for (size_t t = 0; t < scores.size(); ++t) {
      if (op_.selects && scores[t] <= Attention::replacing) continue;
      const double score = op_.scale * dot(query.data(), keys_.data() + (begin + t) * depth, depth);
      scores[t] += op_.cap > 0 ? op_.cap * std::tanh(score / op_.cap) : score;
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

std::pair<int64_t, int64_t> Attention::keys_seen(int64_t query, int64_t queries, int64_t keys) const {
  const int64_t place = query + (from_end ? keys - queries : 0);
  const int64_t begin = behind == unbounded ? 0 : std::clamp<int64_t>(place - behind, 0, keys);
  return {begin,
          farthest_ahead() == unbounded ? keys : std::clamp(place + farthest_ahead() + 1, begin, keys)};
}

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
  // Keys outside a window are no part of the work, however long the sequence.
  const int64_t window = std::max<int64_t>(behind + farthest_ahead() + 1, 0);
  const auto keys = static_cast<double>(std::min(inputs[k]->shape[2], window));
  return {.family = Family::attention,
          .products = static_cast<double>(element_count(inputs[q]->shape) + element_count(shape)) * keys,
          .count = static_cast<double>(shape[0] * shape[1]),
          .depth = keys,
          .variant = causal ? 1.0 : 0.0};
}

}  // namespace ridgeline
