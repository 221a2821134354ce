#pragma once

#include "onnx/call.h"

namespace ridgeline::importer {

/// Emits a graph within a node as a body that is planned once (see ops/operators/control.h).
class Body {
 public:
  /// Emits its Enter. It runs unless `enters` is 0, and `carried` are the values that its first trip starts
  /// from. Every trip gets the values `given`, and those that the graph reads by name.
  Body(Call& c, const GraphRecord& graph, const Size& enters, const std::vector<ValueId>& carried = {},
       const std::vector<ValueId>& given = {});

  /// How many trips came before this one.
  const Size& trip() const { return enter_.trip; }
  /// Those values within the body.
  const std::vector<ValueId>& given() const { return given_; }
  const std::vector<ValueId>& carried() const { return carried_; }
  /// Whether it may differ from trip to trip.
  bool varies(const Size& size) const { return c_.sizes().is_since(size, trip()); }
  /// Converts the graph.
  std::vector<ValueId> run(const std::vector<ValueId>& inputs = {}) const;
  /// Emits its Leave, and gives that one's outputs. Those of `joined` come last.
  std::vector<ValueId> leave(std::vector<ValueId> results, const Size& again = 0, int64_t stacked = 0,
                             const Size& trips = 0, const std::vector<ValueId>& joined = {}) const;

 private:
  /// Calls `visit` on each tensor that is captured, or holds items of a sequence that is, to replace it.
  void for_each_captured(const std::function<void(ValueId&)>& visit);
  /// The size of the first axis of `items`, once those of all trips are joined.
  Size joined_size(ValueId items, const Size& trips) const;
  std::string carried_place(size_t index, size_t axis) const;

  Call& c_;
  const GraphRecord& graph_;
  std::string place_;
  Enter enter_;
  std::vector<ValueId> carried_, given_, captured_;
};

/// A UserError if it is a sequence, or is missing.
ValueId tensor_output(ValueId id);

}  // namespace ridgeline::importer
