#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/layout.h"
#include "ir/constant.h"
#include "ops/op.h"

namespace ridgeline {

/// An index into Graph::values.
using ValueId = int32_t;
/// Stands for an optional input that is left out.
inline constexpr ValueId no_value = -1;

struct Value : TensorType {
  /// The ONNX tensor that it holds, or "" if a pass made it up.
  std::string name;
  std::optional<Constant> constant;
  /// Row-major until the layout pass.
  Layout layout;
  /// For a view's output, or a part of a concatenation in place: the value that owns the memory (which has no
  /// `storage` itself), and how many elements into it this one's first lies.
  ValueId storage = no_value;
  int64_t offset = 0;
};

struct Node {
  Op op;
  /// In the order that the operator lists them. Optional ones are `no_value`, or are cut off the end.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The ONNX nodes whose work it does, the main one first. Never empty.
  std::vector<std::string> sources;
  /// The layer's name in plans and messages. The last pass sets it, unique within the graph.
  std::string name;
  Precision precision = Precision::fp32;

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : no_value; }
};

/// One of the model's inputs or outputs. It keeps the model's type and shape, and is row-major.
struct Port {
  std::string name;
  ValueId value = no_value;
};

/// A model for concrete shapes. Each value is written once, and nodes come after those that they read.
/// Copying a graph copies no weights.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  /// An output's value may also be an input's, another output's, a constant or a row-major view.
  std::vector<Port> outputs;

  const Value& operator[](ValueId id) const { return values[id]; }
  Value& operator[](ValueId id) { return values[id]; }

  /// Adding a value invalidates references to the others.
  ValueId add_value(TensorType type, std::string name = "");
  ValueId add_constant(Constant constant, std::string name = "");
  ValueId add_input(std::string name, TensorType type);

  /// The value that owns `id`'s memory.
  ValueId storage_of(ValueId id) const { return values[id].storage == no_value ? id : values[id].storage; }
};

}  // namespace ridgeline
