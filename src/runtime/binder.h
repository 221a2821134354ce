#pragma once

#include <list>

#include "runtime/executable.h"

namespace ridgeline {

/// A segment at some values of its symbols: its kernels, and where each of their operands lies.
struct BoundSegment {
  /// So many bytes from one of the *bases*: null, the arena, and then the segment's `outside` storages.
  struct Place {
    size_t base = 0;
    int64_t offset = 0;
  };
  static constexpr size_t absolute = 0, arena = 1, first_outside = 2;
  using Bases = std::vector<std::byte*>;

  /// Of the segment's symbols.
  Shape values;
  /// Their addresses are those of `aimed_at`. A layer with no output elements has none, and a kernel that
  /// spreads NaNs may follow the layers'.
  std::vector<Launch> launches;
  std::vector<size_t> layers;
  /// For the inputs, the outputs and the workspace of each launch in turn.
  std::vector<Place> places;
  Bases aimed_at;
  int64_t arena_bytes = 0;
  /// Of the segment's buffers in the arena, and the sizes of its storages outside it.
  Shape offsets, outside_bytes;
  /// The outputs that must be zeros, because their layer does not run.
  std::vector<ValueId> zeroed;
  /// Weights in forms other than the executable's.
  std::vector<Weight> repacked;

  struct Recording {
    Bases bases;
    int uses = 0;
    std::unique_ptr<Replay> replay;
  };
  /// The one used last comes first.
  std::list<Recording> recordings;

  void aim_at(const Bases& bases);
};

/// Binds an executable's segments to sizes, and keeps the latest. One thread at a time uses it.
class Binder {
 public:
  /// `fault_of` gives a node's Arguments::fault, and for no node the flag of the NaN spreader. If it
  /// `keeps_all`, it drops no segment.
  using FaultOf = std::function<int32_t*(std::optional<size_t> node)>;
  Binder(const Executable& executable, FaultOf fault_of, bool keeps_all);

  /// `symbols` has a value for each. Sizes that the segment does not take are a UserError.
  BoundSegment& bind(size_t segment, std::span<const int64_t> symbols);

 private:
  struct OpenLayer {
    OpenProblem problem;
    /// For the problem as it was bound last. Null if it has no work.
    std::shared_ptr<const Kernel> kernel;
    bool repacks = false;
    /// The call of `bind` that has brought it up to date.
    uint64_t stamp = 0;
  };

  void check_conditions(const Segment& segment) const;
  const OpenLayer& bound_layer(const Executable::Layer& layer);
  void stack_buffers(const Segment& segment, BoundSegment& bound);
  void add_launch(const Segment& segment, size_t step, BoundSegment& bound);
  void add_nan_spreader(const Segment& segment, BoundSegment& bound) const;
  BoundSegment::Place place_of(ValueId id, const Segment& segment, const BoundSegment& bound) const;
  void check_reach(ValueId id, const Operand& operand) const;
  int64_t bytes_of(ValueId id) const;

  const Executable& executable_;
  const Graph& graph_ = executable_.graph();
  const Schedule& schedule_ = executable_.schedule();
  const bool is_fixed_ = graph_.is_fixed();
  FaultOf fault_of_;
  size_t most_kept_;
  std::vector<OpenLayer> open_layers_;
  /// For each segment, the one used last first.
  std::vector<std::list<BoundSegment>> kept_;
  /// Of the present call of `bind`.
  std::span<const int64_t> symbols_;
  uint64_t stamp_ = 0;
  Shape workspaces_;
};

/// "dimension 1 of input 'x' is 7", for each of the inputs' sizes on which `size` depends.
std::string inputs_behind(const Graph& graph, const Size& size, std::span<const int64_t> symbols);

}  // namespace ridgeline
