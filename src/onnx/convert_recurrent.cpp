// RNN, GRU and LSTM, unrolled. The inputs of all steps go through their weights in one matmul.

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

constexpr int64_t most_steps = 10'000;

using Activate = std::function<ValueId(ValueId)>;

/// An activation that a recurrent operator may name, and its ONNX operator's attributes.
struct Known {
  std::string_view type;
  int parameters = 0;
};
constexpr Known known_activations[]{{"Sigmoid"},
                                    {"Tanh"},
                                    {"Relu"},
                                    {"Softsign"},
                                    {"Softplus"},
                                    {"LeakyRelu", 1},
                                    {"ThresholdedRelu", 1},
                                    {"Elu", 1},
                                    {"HardSigmoid", 2},
                                    {"Affine", 2},
                                    {"ScaledTanh", 2}};

/// For all directions in turn. Each takes the next alpha and beta, if it has a use for them.
std::vector<Activate> read_activations(Call& c, const std::vector<std::string>& usual, int64_t directions) {
  std::vector<std::string> names = c.find<std::vector<std::string>>("activations").value_or(usual);
  for (size_t i = 0; names.size() < usual.size() * directions && i < names.size(); ++i)
    names.push_back(names[i]);
  if (names.size() < usual.size() * directions) throw UserError("it lists too few activations");
  const std::array<std::vector<double>, 2> values{
      c.find<std::vector<double>>("activation_alpha").value_or(std::vector<double>()),
      c.find<std::vector<double>>("activation_beta").value_or(std::vector<double>())};
  std::array<size_t, 2> taken{};
  std::vector<Activate> functions;
  for (const std::string& name : names) {
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    const auto* known = std::ranges::find_if(known_activations, [&](const Known& k) {
      return std::ranges::equal(k.type, name, {}, lower, lower);
    });
    if (known == std::end(known_activations))
      throw UserError("the activation '{}' is not one of ONNX's", name);
    Attributes attributes;
    for (int i = 0; i < known->parameters && taken[i] < values[i].size(); ++i)
      attributes[i == 0 ? "alpha" : "beta"] = values[i][taken[i]++];
    if (find_converter(known->type) != nullptr) {
      functions.emplace_back(
          [&c, known, attributes](ValueId x) { return c.as(known->type, {x}, attributes); });
      continue;
    }
    if (attributes.size() != 2) throw UserError("the activation '{}' needs an alpha and a beta", name);
    const double alpha = std::get<double>(attributes["alpha"]), beta = std::get<double>(attributes["beta"]);
    functions.emplace_back([&c, alpha, beta, affine = known->type == "Affine"](ValueId x) {
      return affine ? c.shifted(c.scaled(x, alpha), beta)
                    : c.scaled(c.apply(Fn::tanh, {c.scaled(x, beta)}), alpha);
    });
  }
  return functions;
}

/// One direction of a recurrent layer.
struct Cell {
  Call& c;
  int64_t direction, width;
  /// The hidden state's weights as a matrix H,gates*H, and its bias.
  ValueId weights, bias;
  std::span<const Activate> activations;
  std::optional<double> clip;

  ValueId gates(ValueId all, int64_t first, int64_t count = 1) const {
    return c.slice(all, c.rank(all) - 1, first * width, count * width);
  }
  ValueId recurrence(ValueId hidden, int64_t first, int64_t count) const {
    return c.add(c.matmul(hidden, gates(weights, first, count)), gates(bias, first, count));
  }
  ValueId activated(size_t which, ValueId x) const {
    return activations[which](clip ? c.clamped(x, -*clip, *clip) : x);
  }
};

/// The hidden state, and for LSTM the cell's.
using State = std::vector<ValueId>;
/// Gives the next state. `x` has been through the input's weights and bias.
using Step = State (*)(const Cell& cell, ValueId x, const State& state);

State rnn_step(const Cell& cell, ValueId x, const State& state) {
  return {cell.activated(0, cell.c.add(cell.recurrence(state[0], 0, 1), x))};
}

State gru_step(const Cell& cell, ValueId x, const State& state) {
  Call& c = cell.c;
  const bool resets_after = c.flag("linear_before_reset");
  const ValueId back = cell.recurrence(state[0], 0, resets_after ? 3 : 2);
  const auto gate = [&](int64_t i) {
    return cell.activated(0, c.add(cell.gates(x, i), cell.gates(back, i)));
  };
  const ValueId update = gate(0), reset = gate(1);
  const ValueId recalled =
      resets_after ? c.mul(reset, cell.gates(back, 2)) : cell.recurrence(c.mul(reset, state[0]), 2, 1);
  const ValueId fresh = cell.activated(1, c.add(recalled, cell.gates(x, 2)));
  return {c.add(fresh, c.mul(update, c.sub(state[0], fresh)))};
}

State lstm_step(const Cell& cell, ValueId x, const State& state) {
  Call& c = cell.c;
  const ValueId sums = c.add(cell.recurrence(state[0], 0, 4), x);
  const auto gate = [&](int64_t i, ValueId memory) {
    ValueId sum = cell.gates(sums, i);
    if (c.has_input(7))
      sum = c.add(sum, c.mul(cell.gates(c.item(c.input(7, 2), 0, cell.direction), i), memory));
    return cell.activated(0, sum);
  };
  const ValueId input = gate(0, state[1]);
  const ValueId forget = c.flag("input_forget") ? c.sub(c.scalar(1, input), input) : gate(2, state[1]);
  const ValueId kept = c.mul(forget, state[1]);
  const ValueId memory = c.add(kept, c.mul(input, cell.activated(1, cell.gates(sums, 3))));
  const ValueId output = gate(1, memory);
  return {c.mul(output, cell.activations[2](memory)), memory};
}

struct Kind {
  Step step;
  int64_t gates, states;
  std::vector<std::string> activations;
};

/// Runs `cell` over `x`, which is T,B,gates*H. Gives the outputs, and leaves the last state.
ValueId unrolled(const Cell& cell, Step step, ValueId x, bool backwards, State& state) {
  Call& c = cell.c;
  const int64_t length = c.shape(x)[0];
  const ValueId lengths = c.has_input(4) ? c.along(c.input(4), 0, 2) : no_value, zero = c.scalar(0, x);
  std::vector<ValueId> outputs(length);
  for (int64_t i = 0; i < length; ++i) {
    const int64_t time = backwards ? length - 1 - i : i;
    State next = step(cell, c.item(x, 0, time), state);
    outputs[time] = next[0];
    if (lengths != no_value) {
      const ValueId running = c.less(c.scalar(time, lengths), lengths);
      outputs[time] = c.select(running, next[0], zero);
      for (size_t s = 0; s < state.size(); ++s) next[s] = c.select(running, next[s], state[s]);
    }
    state = std::move(next);
  }
  for (ValueId& last : state)
    last = lengths == no_value ? last : c.select(c.less(c.scalar(0, lengths), lengths), last, zero);
  return c.stack(std::move(outputs), 0);
}

ValueId recurrent(Call& c, const Kind& kind) {
  const bool batch_first = c.flag("layout");
  const auto time_first = [&](ValueId x) { return batch_first ? c.moved(x, 1, 0) : x; };
  const ValueId x = time_first(c.input(0, 3)), w = c.input(1, 3), r = c.input(2, 3);
  const size_t way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == 2 ? 2 : 1, width = c.shape(r)[2], all = kind.gates * width,
                length = c.shape(x)[0];
  if (c.rank(x) != 3 || c.shape(w) != Shape{directions, all, c.shape(x)[2]} ||
      c.shape(r) != Shape{directions, all, width} || c.integer("hidden_size", width) != width) {
    throw UserError("weights of {} and {} do not fit its input of {}, its direction and its hidden_size",
                    shape_text(c.shape(w)), shape_text(c.shape(r)), shape_text(c.shape(x)));
  }
  if (length < 1 || length > most_steps)
    throw UserError("it has {} steps, but takes 1 to {}", length, most_steps);
  const std::vector<Activate> activations = read_activations(c, kind.activations, directions);
  const ValueId biases = c.reshape(
      c.has_input(3) ? c.input(3) : c.filled({directions, 2 * all}, 0, c.type(x)), {directions, 2, all});

  std::vector<ValueId> outputs;
  std::vector<State> lasts(kind.states);
  for (int64_t d = 0; d < directions; ++d) {
    const auto matrix = [&](ValueId weights) { return c.transpose(c.item(weights, 0, d), {1, 0}); };
    const Cell cell{c,
                    d,
                    width,
                    matrix(r),
                    c.item(c.item(biases, 0, d), 0, 1),
                    std::span(activations).subspan(d * kind.activations.size()),
                    c.find<double>("clip")};
    State state;
    for (int64_t s = 0; s < kind.states; ++s) {
      state.push_back(c.has_input(5 + s) ? c.item(time_first(c.input(5 + s, 3)), 0, d)
                                         : c.filled({c.shape(x)[1], width}, 0, c.type(x)));
    }
    const ValueId projected = c.add(c.matmul(x, matrix(w)), c.item(c.item(biases, 0, d), 0, 0));
    outputs.push_back(unrolled(cell, kind.step, projected, way == 1 || d == 1, state));
    for (int64_t s = 0; s < kind.states; ++s) lasts[s].push_back(state[s]);
  }
  for (int64_t s = 0; s < kind.states; ++s) c.set_output(1 + s, c.stack(lasts[s], batch_first ? 1 : 0));
  const ValueId y = c.stack(outputs, 1);
  return batch_first ? c.moved(y, 2, 0) : y;
}

constexpr Converter table[] = {
    {"GRU", [](Call& c) { return recurrent(c, {gru_step, 3, 1, {"Sigmoid", "Tanh"}}); }},
    {"LSTM", [](Call& c) { return recurrent(c, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}); }},
    {"RNN", [](Call& c) { return recurrent(c, {rnn_step, 1, 1, {"Tanh"}}); }},
};

}  // namespace

std::span<const Converter> recurrent_converters() { return table; }

}  // namespace ridgeline::importer
