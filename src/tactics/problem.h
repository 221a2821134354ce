#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace ridgeline {

/// An input or output of a kernel.
struct Operand : TensorType {
  Layout layout;
  /// A power of two, at most 16, that divides the address of its first element.
  int64_t alignment = 16;
  /// A constant is known before the first launch, and so may be packed.
  bool constant = false;
  /// Bit i is set if the size, or the stride, of dimension i changes from call to call. A kernel is still
  /// made for the values here, but a provider should share its code and its packings with all other values.
  uint32_t open = 0;
  uint32_t open_strides = 0;

  bool operator==(const Operand&) const = default;
};

/// All that decides which kernels can compute a layer. It holds no names and no weights, so equal layers are
/// one problem. No output is empty. An output never overlaps an input, except that a Pointwise's may be the
/// very memory of an input with its shape, layout and element size.
struct Problem {
  Op op;
  Precision precision = Precision::fp32;
  std::vector<std::optional<Operand>> inputs;
  std::vector<Operand> outputs;

  /// Null if that input is left out.
  const Operand* input(size_t index) const {
    return index < inputs.size() && inputs[index] ? &*inputs[index] : nullptr;
  }
  /// Whether its first output holds floats that were rounded to levels.
  bool writes_levels() const;
  /// Whether it rounds floats that may be NaN to 8-bit integers, which have none.
  bool hides_nan() const;
  /// Whether an input holds indices into another.
  bool takes_indices() const { return !lookups_of(op).empty(); }
  /// Readable, and equal only for equal problems.
  std::string key() const;

  bool operator==(const Problem&) const = default;
};

/// Whether a size or stride of an operand changes from call to call.
bool is_open(const Problem& problem);

/// `node` is not a view, and `graph` has its layouts. Open sizes take their typical values.
Problem problem_of(const Graph& graph, const Node& node);

}  // namespace ridgeline
