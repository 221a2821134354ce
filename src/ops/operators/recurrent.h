#pragma once

#include "ops/rules.h"

namespace ridgeline {

/// The steps of an RNN, GRU or LSTM, with ONNX's gates in ONNX's order, for D directions and H units.
///
///     x               T,B,D,gates*H: each step's input, which has been through its weights and biases
///     w               D,gates*H,H: the weights of the hidden state
///     [lengths]       B, as i32. A row gives zeros past its length, and its last state is zero if that is 0
///     [hidden] [cell] D,B,H: the first state, or zeros
///     [reset_bias]    D,H: what a GRU adds to its third gate's product before it resets that
///
/// The outputs are T,B,D,H, the last hidden state and, of an LSTM, the last cell state. The state is kept in
/// FP32. All operands are row-major, and none is f64.
struct Recurrent {
  static constexpr std::string_view name = "recurrent";
  enum Input : uint8_t { x, w, lengths, hidden, cell, reset_bias };
  enum class Kind : uint8_t { tanh, relu, gru, lstm };
  Kind kind = Kind::tanh;
  /// Whether the first direction runs backwards. A second always does.
  bool reverse = false;

  int64_t gates() const { return kind == Kind::lstm ? 4 : kind == Kind::gru ? 3 : 1; }

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {}; }

  bool operator==(const Recurrent&) const = default;
  void fields(auto&& field) { field("kind", kind), field("reverse", reverse); }
};
std::span<const std::string_view> names_of(Recurrent::Kind);

}  // namespace ridgeline
