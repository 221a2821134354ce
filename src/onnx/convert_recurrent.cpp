// RNN, GRU and LSTM. The inputs of all steps go through their weights in one matmul. The steps are then one
// Recurrent, or are unrolled if the node asks for something that this lacks.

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

struct CellKind {
  Recurrent::Kind whole;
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

/// A node's operands, with the steps first.
struct Layer {
  ValueId x, w, r;
  /// D,2,gates*H: those of the input, and of the hidden state.
  ValueId biases;
  /// Each is D,B,H, or `no_value` for zeros.
  std::vector<ValueId> states;
  bool reverse;
  int64_t directions, width;
};

/// The outputs as T,D,B,H, and each last state.
using Results = std::vector<ValueId>;

Results unrolled_layer(Call& c, const CellKind& kind, const Layer& layer) {
  const int64_t length = c.shape(layer.x)[0];
  if (length > most_steps)
    throw UserError("it has {} steps, but with these attributes takes at most {}", length, most_steps);
  const std::vector<Activate> activations = read_activations(c, kind.activations, layer.directions);
  std::vector<std::vector<ValueId>> parts(1 + kind.states);
  for (int64_t d = 0; d < layer.directions; ++d) {
    const auto matrix = [&](ValueId weights) { return c.transpose(c.item(weights, 0, d), {1, 0}); };
    const Cell cell{c,
                    d,
                    layer.width,
                    matrix(layer.r),
                    c.item(c.item(layer.biases, 0, d), 0, 1),
                    std::span(activations).subspan(d * kind.activations.size()),
                    c.find<double>("clip")};
    State state;
    for (const ValueId first : layer.states) {
      state.push_back(first != no_value ? c.item(first, 0, d)
                                        : c.filled({c.shape(layer.x)[1], layer.width}, 0, c.type(layer.x)));
    }
    const ValueId projected =
        c.add(c.matmul(layer.x, matrix(layer.w)), c.item(c.item(layer.biases, 0, d), 0, 0));
    parts[0].push_back(unrolled(cell, kind.step, projected, layer.reverse || d == 1, state));
    for (int64_t s = 0; s < kind.states; ++s) parts[1 + s].push_back(state[s]);
  }
  Results results;
  for (const std::vector<ValueId>& part : parts) results.push_back(c.stack(part, results.empty() ? 1 : 0));
  return results;
}

/// The IR's operator for the node, unless it asks for something rare.
std::optional<Recurrent::Kind> whole_kind(Call& c, const CellKind& kind, const Layer& layer) {
  const bool rare = c.find<double>("clip") || c.has_input(7) || (kind.gates == 4 && c.flag("input_forget")) ||
                    (kind.gates == 3 && !c.flag("linear_before_reset"));
  if (rare || !computes_in_f32(c.type(layer.x)) || c.shape(layer.x)[1] == 0 || layer.width == 0)
    return std::nullopt;
  const std::vector<std::string> names =
      c.find<std::vector<std::string>>("activations").value_or(kind.activations);
  const auto repeats = [&](const std::vector<std::string>& usual) {
    bool same = !names.empty() && names.size() % usual.size() == 0;
    for (size_t i = 0; i < names.size(); ++i) same = same && names[i] == usual[i % usual.size()];
    return same;
  };
  if (repeats(kind.activations)) return kind.whole;
  return kind.gates == 1 && repeats({"Relu"}) ? std::optional(Recurrent::Kind::relu) : std::nullopt;
}

Results whole_layer(Call& c, const Recurrent& op, const Layer& layer) {
  c.irrelevant("activation_alpha");
  c.irrelevant("activation_beta");
  const Sizes shape = c.shape(layer.x);
  const int64_t all = op.gates() * layer.width;
  std::vector<ValueId> inputs(Recurrent::reset_bias + 1, no_value);
  ValueId recalled_bias = c.item(layer.biases, 1, 1);
  if (op.kind == Recurrent::Kind::gru) {
    inputs[Recurrent::reset_bias] = c.slice(recalled_bias, 1, 2 * layer.width, layer.width);
    recalled_bias = c.concat({c.slice(recalled_bias, 1, 0, 2 * layer.width),
                              c.filled({layer.directions, layer.width}, 0, c.type(layer.x))},
                             1);
  }
  const ValueId matrix = c.transpose(c.reshape(layer.w, {layer.directions * all, shape[2]}), {1, 0});
  const ValueId bias = c.reshape(c.add(c.item(layer.biases, 1, 0), recalled_bias), {layer.directions * all});
  inputs[Recurrent::x] =
      c.reshape(c.add(c.matmul(layer.x, matrix), bias), {shape[0], shape[1], layer.directions, all});
  inputs[Recurrent::w] = layer.r;
  if (c.has_input(4)) inputs[Recurrent::lengths] = c.cast(c.input(4), DType::i32);
  std::ranges::copy(layer.states, inputs.begin() + Recurrent::hidden);
  Results results = c.emit_all(op, std::move(inputs));
  results[0] = c.moved(results[0], 2, 1);
  return results;
}

ValueId recurrent(Call& c, const CellKind& kind) {
  const bool batch_first = c.flag("layout");
  const auto swapped = [&](ValueId x) { return batch_first ? c.moved(x, 1, 0) : x; };
  const ValueId x = swapped(c.input(0, 3)), w = c.input(1, 3), r = c.input(2, 3);
  const size_t way = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == 2 ? 2 : 1, width = c.shape(r)[2], all = kind.gates * width;
  if (c.rank(x) != 3 || !assume_same(c.shape(w), {directions, all, c.shape(x)[2]}) ||
      c.shape(r) != Shape{directions, all, width} || c.integer("hidden_size", width) != width) {
    throw UserError("weights of {} and {} do not fit its input of {}, its direction and its hidden_size",
                    shape_text(c.shape(w)), shape_text(c.shape(r)), shape_text(c.shape(x)));
  }
  if (c.shape(x)[0] == 0) throw UserError("it has no steps");
  const ValueId biases = c.reshape(
      c.has_input(3) ? c.input(3) : c.filled({directions, 2 * all}, 0, c.type(x)), {directions, 2, all});
  Layer layer{x, w, r, biases, {}, way == 1, directions, width};
  for (int64_t s = 0; s < kind.states; ++s)
    layer.states.push_back(c.has_input(5 + s) ? swapped(c.input(5 + s, 3)) : no_value);

  const std::optional<Recurrent::Kind> whole = whole_kind(c, kind, layer);
  const Results results =
      whole ? whole_layer(c, {*whole, layer.reverse}, layer) : unrolled_layer(c, kind, layer);
  for (int64_t s = 1; s <= kind.states; ++s) c.set_output(s, swapped(results[s]));
  return batch_first ? c.moved(results[0], 2, 0) : results[0];
}

constexpr Converter recurrent_table[] = {
    {"GRU",
     [](Call& c) { return recurrent(c, {Recurrent::Kind::gru, gru_step, 3, 1, {"Sigmoid", "Tanh"}}); }},
    {"LSTM",
     [](Call& c) {
       return recurrent(c, {Recurrent::Kind::lstm, lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}});
     }},
    {"RNN", [](Call& c) { return recurrent(c, {Recurrent::Kind::tanh, rnn_step, 1, 1, {"Tanh"}}); }},
};

}  // namespace

std::span<const Converter> recurrent_converters() { return recurrent_table; }

}  // namespace ridgeline::importer
