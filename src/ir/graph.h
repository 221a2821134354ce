#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/layout.h"
#include "base/shape_range.h"
#include "ir/constant.h"
#include "ops/op.h"

namespace ridgeline {

/// An index into Graph::values.
using ValueId = int32_t;
/// Stands for an optional input that is left out.
inline constexpr ValueId no_value = -1;

struct Value : ValueType {
  /// The ONNX tensor that it holds, or "" if a pass made it up.
  std::string name;
  std::optional<Constant> constant;
  /// Row-major until the layout pass.
  BasicLayout<Sizes> layout;
  /// For a view's output, or a part of a concatenation in place: the value that owns the memory (which has no
  /// `storage` itself), and how many elements into it this one's first lies.
  ValueId storage = no_value;
  Size offset;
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
  /// What the model calls its dimensions, if any is open.
  std::vector<std::string> dimensions;
};

/// What the importer assumed of the sizes, beyond what the nodes themselves demand.
struct Condition {
  /// It must not be 0.
  Size holds;
  /// The ONNX node that needs it.
  std::string source;
  /// It is checked on reaching that segment (see ops/operators/control.h).
  int64_t segment = 0;
};

/// A model, whose sizes may hold symbols. Each of those is a dimension of an input, or a control node gives
/// it. Each value is written once, and nodes come after those that they read. Copying a graph copies no
/// weights.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  /// An output's value may also be an input's, another output's, a constant or a row-major view.
  std::vector<Port> outputs;
  std::vector<Condition> conditions;
  /// What it was imported for, unless that was one set of shapes.
  std::optional<ShapeRange> range;
  /// The ONNX nodes that allow their input to be rounded to 8 bits, where that is faster. Only the passes
  /// read it.
  std::set<std::string> roundable;

  const Value& operator[](ValueId id) const { return values[id]; }
  Value& operator[](ValueId id) { return values[id]; }

  /// Adding a value invalidates references to the others.
  ValueId add_value(ValueType type, std::string name = "");
  ValueId add_constant(Constant constant, std::string name = "");
  ValueId add_input(std::string name, ValueType type);

  /// Whether it has no symbols and no control nodes, so that every run does the same work.
  bool is_fixed() const;
  /// The inputs' shapes where their symbols are what `given` makes them, or else typical.
  InputShapes typical_shapes(const InputShapes& given = {}) const;
  /// The same where each symbol has the value that `value_of` gives.
  InputShapes input_shapes(const std::function<int64_t(const Symbol&)>& value_of) const;
  OptionalValueTypes types_of(const std::vector<ValueId>& ids) const;
  /// The value that owns `id`'s memory.
  ValueId storage_of(ValueId id) const { return values[id].storage == no_value ? id : values[id].storage; }
};

}  // namespace ridgeline
