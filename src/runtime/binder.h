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
  /// Until it is, `launches`, `layers` and `places` mean nothing.
  bool has_launches = false;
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
  /// For each step, the offset of its workspace, or -1 if the arena has no room for one.
  Shape workspaces;
  /// The outputs that must be zeros, because their layer does not run.
  std::vector<ValueId> zeroed;
  /// Weights in forms other than the executable's, and workspaces that were not foreseen.
  std::vector<std::shared_ptr<std::byte>> own_memory;

  struct Recording {
    Bases bases;
    int uses = 0;
    std::unique_ptr<Replay> replay;
  };
  /// The one used last comes first.
  std::list<Recording> recordings;

  void aim_at(const Bases& bases);
  /// The same for one launch, whose places start at `first_place`.
  void aim(Launch& launch, size_t first_place, const Bases& bases) const;
};

/// Binds an executable's segments to sizes, and keeps the latest. One thread at a time uses it.
///
/// That takes two steps, so that a GPU can work on the first launches while the host makes the later ones.
class Binder {
 public:
  /// `fault_of` gives a node's Arguments::fault, and for no node the flag of the NaN spreader. If it
  /// `keeps_all`, it drops no segment.
  using FaultOf = std::function<int32_t*(std::optional<size_t> node)>;
  Binder(const Executable& executable, FaultOf fault_of, bool keeps_all);

  /// Checks the sizes and lays out the memory. `symbols` has a value for each. Sizes that the segment does
  /// not take are a UserError.
  BoundSegment& bind(size_t segment, std::span<const int64_t> symbols);
  /// Makes the launches of what `bind` gave last, and shows each to `made` at once. They are aimed at
  /// nothing.
  using Made = std::function<void(Launch& launch, size_t first_place)>;
  void make_launches(const Segment& segment, std::span<const int64_t> symbols, BoundSegment& bound,
                     const Made& made = {});

 private:
  struct OpenLayer {
    OpenProblem problem;
    /// Whether any of its kernels has needed one. Such a kernel must be made before the arena is laid out.
    bool has_workspace = false;
    /// For the problem as it was bound last. Null if it has no work.
    std::shared_ptr<const Kernel> kernel;
    bool repacks = false;
    /// The pass that has brought it up to date.
    uint64_t stamp = 0;
  };
  struct KnownBytes {
    uint64_t stamp = 0;
    int64_t bytes = 0;
  };

  void start_pass(std::span<const int64_t> symbols) { symbols_ = symbols, ++stamp_; }
  /// An empty place at the front of `kept`, with the capacity of the one that it drops.
  BoundSegment& take_place(std::list<BoundSegment>& kept) const;
  void check_conditions(const Segment& segment) const;
  OpenLayer& bound_layer(const Executable::Layer& layer);
  void stack_buffers(const Segment& segment, BoundSegment& bound);
  void find_zeroed(const Segment& segment, BoundSegment& bound);
  /// False if the step has no work.
  bool add_launch(const Segment& segment, size_t step, BoundSegment& bound);
  BoundSegment::Place workspace_of(const Segment& segment, size_t step, const Kernel& kernel,
                                   BoundSegment& bound);
  void add_nan_spreader(const Segment& segment, BoundSegment& bound) const;
  BoundSegment::Place place_of(ValueId id, const Segment& segment, const BoundSegment& bound) const;
  void check_reach(ValueId id, const Operand& operand);
  int64_t bytes_of(ValueId id);

  const Executable& executable_;
  const Graph& graph_ = executable_.graph();
  const Schedule& schedule_ = executable_.schedule();
  const bool is_fixed_ = graph_.is_fixed();
  FaultOf fault_of_;
  size_t most_kept_;
  std::vector<OpenLayer> open_layers_;
  /// For each segment, the one used last first.
  std::vector<std::list<BoundSegment>> kept_;
  /// Of the present pass, which is one call of `bind` or `make_launches`.
  std::span<const int64_t> symbols_;
  uint64_t stamp_ = 0;
  /// By Program::first_alike.
  std::vector<KnownBytes> bytes_;
  /// Of the buffers that are being stacked.
  Shape ends_;
};

/// "dimension 1 of input 'x' is 7", for each of the inputs' sizes on which `size` depends.
std::string inputs_behind(const Graph& graph, const Size& size, std::span<const int64_t> symbols);

}  // namespace ridgeline
