#pragma once

#include "runtime/context.h"
#include "runtime/output_pool.h"
#include "runtime/state_buffer.h"
#include "runtime/state_plan.h"

namespace ridgeline {

/// The state of one batch of sequences. include/ridgeline/state.h gives the rules.
class Sequence {
 public:
  Sequence(std::shared_ptr<const StatePlan> plan, int64_t capacity);

  const StatePlan& plan() const { return *plan_; }
  std::vector<api::Tensor> run(const Views& inputs, Stream stream);
  void reset();
  void reorder(std::span<const int64_t> indices, std::optional<int64_t> axis);
  api::Tensor get(std::string_view input) const;
  void set(std::string_view input, const TensorView& tensor);
  int64_t length() const;
  int64_t copied_bytes() const { return copied_bytes_; }

 private:
  struct Held {
    /// Unless it `is_set`, the buffer is only memory to use again. `spare` is that for `reorder`.
    StateBuffer buffer, spare;
    bool is_set = false;
  };
  using Slot = StatePlan::Slot;

  size_t slot_named(std::string_view input) const;
  /// With the model's own type.
  api::Port port_of(const Slot& slot) const;
  /// The shape of a tensor before the first step, for these inputs of the caller's.
  Shape first_shape(const Slot& slot, const Views& inputs) const;
  /// Gives a slot zeros of that shape, in the memory that it has if that fits.
  void start(size_t index, const Shape& shape);
  void check_capacity(const Slot& slot, int64_t length) const;
  /// Makes the room that the last run lacked, and says whether it lacked any.
  bool grow(Stream stream);
  /// Gives the caches that are of one shape the same room, as the engine needs.
  void set_room(size_t index, int64_t room, Stream stream);
  TensorView on_device(size_t place, const TensorView& input, Stream stream);
  std::vector<api::Tensor> run_engine(Views& all, Stream stream);
  void take_presents(const std::vector<api::Tensor>& results);

  std::shared_ptr<const StatePlan> plan_;
  int64_t capacity_;
  Runtime& runtime_ = *plan_->engine->runtime();
  Device& device_ = runtime_.device();
  std::vector<Held> held_;
  /// For each input, the memory to which it is copied from the host, and its size.
  std::vector<std::pair<std::shared_ptr<void>, size_t>> staged_;
  std::shared_ptr<OutputPool> host_pool_;
  int64_t copied_bytes_ = 0;
  Context context_{plan_->engine};
};

}  // namespace ridgeline
