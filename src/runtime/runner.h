#pragma once

#include <optional>

#include "runtime/binder.h"
#include "runtime/control_flow.h"
#include "runtime/views.h"

namespace ridgeline {

/// Runs one executable on a caller's tensors, at any sizes that it takes, in one arena. The kernels read and
/// write those tensors where they lie if they can, and otherwise copies. A call is `bind`, `run` and
/// `deliver`. One thread at a time uses it, and it stays usable after a failure.
class Runner {
 public:
  /// Runs the launches of a segment in the runner's place. `layers` has the layer of each, but for a last
  /// that is none's.
  using Stepper = std::function<void(const std::vector<Launch>& launches, const std::vector<size_t>& layers)>;
  /// A segment's launches are recorded once they have come so often with the same addresses. Recording takes
  /// as long as many runs save.
  static constexpr int most_unrecorded_runs = 8;

  /// If its work is `captured` in a caller's CUDA graph, it keeps all that any call has used.
  explicit Runner(std::shared_ptr<const Executable> executable, bool captured = false);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const Executable& executable() const { return *executable_; }
  void seed(uint64_t seed) { control_.seed(seed); }

  /// The inputs have the ports' types. Shapes that the executable does not take are a UserError.
  void bind(const Views& inputs);
  /// After `bind` if the program foresees its outputs, and else after `run`.
  Shape output_shape(size_t index) const { return shape_of(graph_.outputs[index].value); }
  /// `outputs` are the tensors that `deliver` will be given, if they are known. It waits for `stream` only
  /// where it reads a size.
  void run(const Views& inputs, const Views& outputs, Stream stream, const Stepper& stepper = {});
  /// Queues the copies of those outputs that the kernels did not write in place.
  void deliver(const Views& outputs, Stream stream);

  /// Names the first layer that has met an index out of range since the last call, if any has. It does not
  /// wait for runs that are under way.
  std::optional<std::string> take_fault() const;

  // For a Stepper: a value of the present segment, or a port.
  std::span<const int64_t> symbols() const { return state_.symbols; }
  /// Whether the present segment depends on it.
  bool is_known(const Symbol& symbol) const {
    return std::ranges::binary_search(segment_->symbols, symbol.id);
  }
  Shape shape_of(ValueId id) const { return graph_[id].shape.at(state_.symbols); }
  /// Its memory may serve another once its last reader has run.
  std::byte* address_of(ValueId id) const;

 private:
  int32_t* fault_of(std::optional<size_t> node) const;
  void place_ports(const Views& inputs, const Views& outputs, Stream stream);
  void make_room(int64_t bytes);
  /// Gives the segment's results their memory, and finds its bases.
  void place_segment(const Segment& segment, Stream stream);
  void bind_segment(size_t index);
  void launch(Stream stream);
  void launch_while_binding(Stream stream);
  void warm_up(const Segment& segment);

  std::shared_ptr<const Executable> executable_;
  const Graph& graph_ = executable_->graph();
  const Program& program_ = executable_->program();
  Device& device_ = executable_->runtime().device();
  const bool captured_, is_fixed_ = graph_.is_fixed();
  /// Whether the launches of new sizes are queued as they are made.
  const bool launches_early_ = !captured_ && !is_fixed_ && device_.gpu() != api::host;
  /// A flag for each of the executable's indexers, and one on the device for all of its quantisers.
  std::shared_ptr<int32_t[]> bad_indices_;
  std::shared_ptr<std::byte> met_nan_;
  CallState state_;
  Binder binder_;
  ControlFlow control_;

  /// For each port, the value that owns its memory, or `no_value` if it shares that.
  std::vector<ValueId> owners_;
  /// For each output that is a constant, its elements.
  std::vector<std::optional<Tensor>> constants_;
  /// The storages that may be held outside the arena, and those that are now the caller's outputs.
  std::vector<ValueId> holdable_, lent_;
  std::shared_ptr<std::byte> arena_;
  /// The first byte of the arena that lies on the schedule's boundary, and how many follow it.
  std::byte* base_ = nullptr;
  int64_t room_ = -1;
  const Segment* segment_ = nullptr;
  BoundSegment* bound_ = nullptr;
  BoundSegment::Bases bases_;
  std::vector<bool> is_bound_;
};

/// Whether they share any memory.
bool overlap(const TensorView& a, const TensorView& b);

}  // namespace ridgeline
