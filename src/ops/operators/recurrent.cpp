#include "ops/operators/recurrent.h"

#include <cmath>
#include <map>
#include <numeric>

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// One row of the batch in one direction. Rows do not affect each other.
class Walk {
 public:
  Walk(const Recurrent& op, const OptionalTensors& inputs, const std::vector<double>& weights, int64_t row,
       int64_t direction)
      : op_(op), units_(inputs[Recurrent::w]->shape()[2]) {
    const Shape& shape = inputs[Recurrent::x]->shape();
    const int64_t steps = shape[0], width = shape[3];
    const auto part = [&](size_t input, int64_t first, int64_t count) {
      std::vector<double> values(count);
      if (const Tensor* tensor = optional_input(inputs, input)) Reader(*tensor).read(first, 1, values);
      return values;
    };
    hidden = part(Recurrent::hidden, (direction * shape[1] + row) * units_, units_);
    cell = part(Recurrent::cell, (direction * shape[1] + row) * units_, units_);
    reset_bias_ = part(Recurrent::reset_bias, direction * units_, units_);
    outputs.resize(steps * units_);

    const Tensor* lengths = optional_input(inputs, Recurrent::lengths);
    const auto length =
        std::clamp<int64_t>(lengths != nullptr ? std::llround(lengths->real_at(row)) : steps, 0, steps);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t time = op.reverse || direction == 1 ? length - 1 - i : i;
      step(part(Recurrent::x, ((time * shape[1] + row) * shape[2] + direction) * width, width),
           weights.data() + direction * width * units_);
      std::ranges::copy(hidden, outputs.begin() + time * units_);
    }
    if (length == 0) hidden = cell = std::vector<double>(units_);
  }

  /// That of each step, and the last state.
  std::vector<double> outputs, hidden, cell;

 private:
  void step(const std::vector<double>& x, const double* weights) {
    std::vector<double> recalled(x.size());
    for (size_t i = 0; i < x.size(); ++i)
      recalled[i] = std::transform_reduce(hidden.begin(), hidden.end(), weights + i * units_, 0.0);
    for (int64_t unit = 0; unit < units_; ++unit) {
      const auto gate = [&](int64_t i) { return x[i * units_ + unit] + recalled[i * units_ + unit]; };
      double& state = hidden[unit];
      switch (op_.kind) {
        case Recurrent::Kind::tanh: state = std::tanh(gate(0)); break;
        case Recurrent::Kind::relu: state = std::max(gate(0), 0.0); break;
        case Recurrent::Kind::gru: {
          const int64_t third = 2 * units_ + unit;
          const double fresh = std::tanh(x[third] + sigmoid(gate(1)) * (recalled[third] + reset_bias_[unit]));
          state = fresh + sigmoid(gate(0)) * (state - fresh);
          break;
        }
        case Recurrent::Kind::lstm:
          cell[unit] = sigmoid(gate(2)) * cell[unit] + sigmoid(gate(0)) * std::tanh(gate(3));
          state = sigmoid(gate(1)) * std::tanh(cell[unit]);
          break;
      }
    }
  }

  Recurrent op_;
  int64_t units_;
  std::vector<double> reset_bias_;
};

/// Gives any element of any output, and walks only the rows that it is asked about.
class Walks {
 public:
  Walks(const Recurrent& op, const OptionalTensors& inputs)
      : op_(op), inputs_(inputs), weights_(inputs[Recurrent::w]->reals()) {}

  double element(size_t output, int64_t index) {
    const Shape& x = inputs_[Recurrent::x]->shape();
    const int64_t rows = x[1], directions = x[2], units = x[3] / op_.gates();
    const int64_t unit = index % units, rest = index / units;
    if (output == 0)
      return walk(rest / directions % rows, rest % directions)
          .outputs[rest / directions / rows * units + unit];
    const Walk& last = walk(rest % rows, rest / rows);
    return (output == 1 ? last.hidden : last.cell)[unit];
  }

 private:
  const Walk& walk(int64_t row, int64_t direction) {
    return walks_.try_emplace({row, direction}, op_, inputs_, weights_, row, direction).first->second;
  }

  Recurrent op_;
  const OptionalTensors& inputs_;
  std::vector<double> weights_;
  std::map<std::pair<int64_t, int64_t>, Walk> walks_;
};

}  // namespace

ValueTypes Recurrent::infer(const OptionalValueTypes& inputs) const {
  require(inputs.size() >= 2 && inputs.size() <= Recurrent::reset_bias + 1 && inputs[0] && inputs[1],
          "it takes an input, weights and at most four more");
  const auto& [type, x] = *inputs[Recurrent::x];
  require(x.size() == 4 && assume_at_most(1, x[0]) && (x[2] == 1 || x[2] == 2) && x[3] % gates() == 0,
          "the input has shape {}, but needs steps, a batch, one or two directions and {} gates",
          shape_text(x), gates());
  const int64_t units = x[3] / gates();
  const Sizes state{x[2], x[1], units};
  const Sizes shapes[] = {x, {x[2], x[3], units}, {x[1]}, state, state, {x[2], units}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    require(assume_same(inputs[i]->shape, shapes[i]), "input {} has shape {}, but needs {}", i,
            shape_text(inputs[i]->shape), shape_text(shapes[i]));
    require(i == Recurrent::lengths ? inputs[i]->type == DType::i32 : computes_in_f32(inputs[i]->type),
            "input {} cannot be {}", i, name_of(inputs[i]->type));
  }
  ValueTypes outputs{{type, {x[0], x[1], x[2], units}}};
  outputs.resize(kind == Recurrent::Kind::lstm ? 3 : 2, {type, state});
  return outputs;
}

Tensors Recurrent::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  Walks walks(*this, inputs);
  std::vector<Tensor> results;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const std::span<double> values =
        results.emplace_back(DType::f64, outputs[output].shape).elements<double>();
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = walks.element(output, i);
  }
  return results;
}

Tensor Recurrent::evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& /*shape*/,
                              const Indices& wanted) const {
  Walks walks(*this, inputs);
  Tensor picked(DType::f64, {std::ssize(wanted)});
  for (size_t i = 0; i < wanted.size(); ++i) picked.elements<double>()[i] = walks.element(output, wanted[i]);
  return picked;
}

Work Recurrent::work(const OptionalTypes& inputs, const Shape& output) const {
  const auto units = static_cast<double>(output.back());
  return {.family = Family::recurrent,
          .products = static_cast<double>(element_count(inputs[x]->shape)) * units,
          .count = static_cast<double>(output[0]),
          .depth = units * static_cast<double>(gates()),
          .groups = static_cast<double>(output[2])};
}

RIDGELINE_NAMES(Recurrent::Kind, "tanh", "relu", "gru", "lstm")

}  // namespace ridgeline
