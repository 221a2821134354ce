#pragma once

#include "runtime/schedule.h"

namespace ridgeline {

/// The steps between two control nodes (see ops/operators/control.h). A graph without any is one segment.
struct Segment {
  /// Of the schedule's steps, and of its stack.
  size_t first_step = 0, end_step = 0, first_buffer = 0, end_buffer = 0;
  /// The importer's, and what its nodes demand.
  std::vector<Condition> conditions;
  /// The ids of the symbols on which any of that depends.
  std::vector<int64_t> symbols;
  /// The storages that its steps use, and that may lie outside the arena. It writes the first `written` of
  /// them.
  std::vector<ValueId> outside;
  size_t written = 0;
  /// Those that nothing reads once its control node has passed them on.
  std::vector<ValueId> released;

  /// The node that ends it. The last has none.
  std::optional<size_t> control;
  /// For an Enter, the segment that its Leave ends, and the reverse.
  size_t partner = 0;
};

/// How a lowered graph is run.
struct Program {
  std::vector<Segment> segments;
  /// Each value's.
  Sizes bytes;
  /// For each value, the first that has its type and always has its size.
  std::vector<ValueId> first_alike;
  /// One past the largest id.
  size_t symbol_count = 0;
  /// Whether the outputs' shapes follow from those of the inputs.
  bool foresees_outputs = true;
};

/// How many bytes into its storage a value starts, at these values of the symbols.
inline int64_t byte_offset(const Value& value, std::span<const int64_t> symbols) {
  return value.offset.at(symbols) * static_cast<int64_t>(size_of(value.type));
}

/// Bodies that do not nest are an InternalError.
Program make_program(const Graph& graph, const Schedule& schedule);

}  // namespace ridgeline
