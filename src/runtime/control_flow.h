#pragma once

#include "runtime/call_state.h"

namespace ridgeline {

/// Carries out an executable's control nodes. It passes tensors on by their addresses, so that a trip copies
/// only what it stacks.
class ControlFlow {
 public:
  ControlFlow(const Executable& executable, CallState& state) : executable_(executable), state_(state) {}

  /// Starts the random numbers over.
  void seed(uint64_t seed) { seed_ = seed, draws_ = 0; }
  /// Follows the launches of `segment`, which ends in a control node. Returns the segment that comes next.
  size_t after(size_t segment, Stream stream);
  /// Forgets a run that has failed.
  void reset() { stacks_.clear(), passed_.clear(); }

 private:
  struct Stack {
    CallState::Held items;
    int64_t filled = 0;
    /// Of the first item. Where items are joined, its first size is that of all so far.
    Shape shape;
  };

  void read(const Node& node, const ReadSizes& op);
  bool enter(const Node& node, const Enter& op);
  /// Whether another trip follows.
  bool end_trip(const Node& entry, const Node& node);
  void leave(const Node& entry, const Node& node);
  /// Gives the body the carried values that are in `passed_`, which are those of `sources`.
  void carry(const Node& entry, const std::vector<ValueId>& sources);
  void push(Stack& stack, const Node& node, size_t input);
  /// The elements of `id`, at the start of some memory.
  CallState::Held passed(ValueId id);
  int64_t& value_of(const Size& symbol) { return state_.symbols[symbol.symbol()->id]; }

  const Executable& executable_;
  const Graph& graph_ = executable_.graph();
  Device& device_ = executable_.runtime().device();
  CallState& state_;
  Stream stream_ = nullptr;
  uint64_t seed_ = 0, draws_ = 0;
  /// Of the loops that are running, the innermost last.
  std::vector<Stack> stacks_;
  /// A control node's inputs, since it may give one the place of another.
  std::vector<CallState::Held> passed_;
  Shape numbers_;
};

}  // namespace ridgeline
