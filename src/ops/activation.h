#pragma once

#include "ops/operators/pointwise.h"

namespace ridgeline {

/// One of the few functions that libraries can end a layer with. It is no part of a graph: a kernel that has
/// only these matches them from an epilogue.
struct Activation {
  /// `leaky_relu` uses alpha; `hard_sigmoid` uses both; `clip` holds its value to [alpha, beta].
  enum class Kind : uint8_t {
    none,
    relu,
    clip,
    leaky_relu,
    sigmoid,
    hard_sigmoid,
    silu,
    hard_swish,
    tanh,
    gelu,
    gelu_tanh
  };
  Kind kind = Kind::none;
  double alpha = 0;
  double beta = 0;

  /// Nothing if `epilogue` is none of them. Any chain of ReLU, minimum and maximum is one clip.
  static std::optional<Activation> of(const Pointwise& epilogue);
  Pointwise epilogue() const;

  bool clamps() const { return kind == Kind::relu || kind == Kind::clip; }
  bool operator==(const Activation&) const = default;
};
std::span<const std::string_view> names_of(Activation::Kind);

/// Whether `epilogue` is an activation of that kind.
bool is_activation(const Pointwise& epilogue, Activation::Kind kind);

}  // namespace ridgeline
