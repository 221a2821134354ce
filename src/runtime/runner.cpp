#include "runtime/runner.h"

#include <algorithm>
#include <atomic>

namespace ridgeline {
namespace {

/// What kernels may assume of an operand that owns its memory.
constexpr uintptr_t host_alignment = 16, gpu_alignment = 256;
/// For one segment at one set of sizes.
constexpr size_t most_recordings = 16;

}  // namespace

bool overlap(const TensorView& a, const TensorView& b) {
  const auto first = [](const TensorView& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); };
  return first(a) < first(b) + b.bytes() && first(b) < first(a) + a.bytes();
}

Runner::Runner(std::shared_ptr<const Executable> executable, bool captured)
    : executable_(std::move(executable)),
      captured_(captured),
      state_{BlockPool(executable_->runtime(), captured), Shape(program_.symbol_count),
             std::vector<CallState::Held>(graph_.values.size())},
      binder_(*executable_, std::bind_front(&Runner::fault_of, this), captured),
      control_(*executable_, state_) {
  const Watches& watches = executable_->watches();
  if (!watches.indexers.empty()) {
    const std::shared_ptr<std::byte> memory =
        device_.allocate_shared(watches.indexers.size() * sizeof(int32_t));
    bad_indices_ = {memory, reinterpret_cast<int32_t*>(memory.get())};
    std::fill_n(bad_indices_.get(), watches.indexers.size(), 0);
  }
  if (!watches.tainted.empty()) {
    met_nan_ = state_.blocks.replace(nullptr, sizeof(int32_t));
    device_.fill(met_nan_.get(), std::byte{0}, sizeof(int32_t));
  }
  std::set<ValueId> given, holdable;
  for (const Node& node : graph_.nodes) {
    if (is_control(node.op)) given.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const std::vector<Port>* ports : {&graph_.inputs, &graph_.outputs}) {
    for (const Port& port : *ports) {
      const ValueId owner = graph_.storage_of(port.value);
      const bool alone = !graph_[owner].constant && program_.bytes[owner] == program_.bytes[port.value] &&
                         !given.contains(owner) && holdable.insert(owner).second;
      owners_.push_back(alone ? owner : no_value);
    }
  }
  for (const Port& port : graph_.outputs) {
    const std::optional<Constant>& constant = graph_[port.value].constant;
    constants_.push_back(constant ? std::optional(constant->load()) : std::nullopt);
  }
  holdable.merge(given);
  for (const Segment& segment : program_.segments)
    holdable.insert(segment.outside.begin(), segment.outside.end());
  holdable_.assign(holdable.begin(), holdable.end());
  if (is_fixed_) make_room(executable_->schedule().arena_bytes);
}

int32_t* Runner::fault_of(std::optional<size_t> node) const {
  const Watches& watches = executable_->watches();
  const auto indexer = std::ranges::equal_range(watches.indexers, node.value_or(SIZE_MAX));
  if (!indexer.empty()) return bad_indices_.get() + (indexer.begin() - watches.indexers.begin());
  return !node || std::ranges::binary_search(watches.quantisers, *node)
             ? reinterpret_cast<int32_t*>(met_nan_.get())
             : nullptr;
}

std::optional<std::string> Runner::take_fault() const {
  const std::vector<size_t>& indexers = executable_->watches().indexers;
  std::optional<std::string> fault;
  for (size_t i = 0; i < indexers.size(); ++i) {
    const std::atomic_ref flag(bad_indices_[i]);
    if (flag == 0) continue;
    // A composite reports which of its lookups it was, from 1. Their ONNX nodes are its first sources.
    const auto which = static_cast<size_t>(flag.exchange(0) - 1);
    if (fault) continue;
    const Node& node = graph_.nodes[indexers[i]];
    const Lookup lookup = lookups_of(node.op).at(which);
    const Size& entries = graph_[node.inputs[lookup.data]].shape[lookup.axis];
    fault = fmt::format("node '{}' was given an index that is out of range for its {}entries",
                        node.sources.at(which), entries.is_fixed() ? entries.text() + ' ' : "");
  }
  return fault;
}

void Runner::bind(const Views& inputs) {
  const std::optional<ShapeRange>& range = executable_->plan().range;
  std::ranges::fill(state_.symbols, 0);
  is_bound_.assign(state_.symbols.size(), false);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph_.inputs[i];
    const Sizes& shape = graph_[port.value].shape;
    if (range) range->check(port.name, inputs[i].shape);
    if (shape.size() != inputs[i].shape.size() || (!range && shape != inputs[i].shape)) {
      throw UserError("input '{}' has shape {}, but the engine takes {}", port.name,
                      shape_text(inputs[i].shape), shape_text(shape));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Symbol* symbol = shape[axis].symbol();
      if (symbol == nullptr || is_bound_[symbol->id]) continue;
      state_.symbols[symbol->id] = inputs[i].shape[axis];
      is_bound_[symbol->id] = true;
    }
  }
  for (size_t i = 0; range && i < inputs.size(); ++i) {
    const Sizes& shape = graph_[graph_.inputs[i].value].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t wanted = shape[axis].at(state_.symbols);
      if (wanted == inputs[i].shape[axis]) continue;
      throw UserError(
          "dimension {} of input '{}' is {}, but the model needs {}{}", axis, graph_.inputs[i].name,
          inputs[i].shape[axis], wanted,
          shape[axis].is_fixed() ? "" : ", since " + inputs_behind(graph_, shape[axis], state_.symbols));
    }
  }
  // So that the outputs' shapes can be trusted.
  bind_segment(0);
}

void Runner::bind_segment(size_t index) {
  segment_ = &program_.segments[index];
  bound_ = &binder_.bind(index, state_.symbols);
  if (!bound_->has_launches && !launches_early_) binder_.make_launches(*segment_, state_.symbols, *bound_);
}

void Runner::make_room(int64_t bytes) {
  if (bytes <= room_) return;
  const int64_t alignment = executable_->schedule().alignment,
                room = is_fixed_ ? bytes : BlockPool::with_room(bytes);
  room_ = -1;
  arena_ = state_.blocks.replace(std::move(arena_), room + alignment);
  base_ = arena_.get() + (-reinterpret_cast<uintptr_t>(arena_.get()) % alignment);
  room_ = room;
  if (is_fixed_) device_.fill(base_, std::byte{0}, room);
}

std::byte* Runner::address_of(ValueId id) const {
  const Schedule& schedule = executable_->schedule();
  const ValueId storage = graph_.storage_of(id);
  std::byte* first = state_.held[storage].memory.get();
  if (graph_[storage].constant) {
    first = executable_->viewed_constant(storage).memory.get();
  } else if (is_fixed_ && first == nullptr) {
    first = base_ + schedule.offsets[storage];
  } else if (!is_fixed_ && schedule.stacked_at[storage] >= 0) {
    first = base_ + bound_->offsets.at(schedule.stacked_at[storage] - segment_->first_buffer);
  }
  return first + byte_offset(graph_[id], state_.symbols);
}

void Runner::place_ports(const Views& inputs, const Views& outputs, Stream stream) {
  const int gpu = device_.gpu();
  for (const ValueId id : holdable_) state_.held[id] = {};
  lent_.clear();
  for (size_t i = 0; i < inputs.size() + (program_.foresees_outputs ? outputs.size() : 0); ++i) {
    const bool is_input = i < inputs.size();
    const TensorView& tensor = is_input ? inputs[i] : outputs[i - inputs.size()];
    const auto bytes = static_cast<int64_t>(tensor.bytes());
    // An input that an output will overwrite is copied first.
    const auto overwrites = [&](const TensorView& output) { return overlap(tensor, output); };
    if (owners_[i] != no_value && tensor.gpu == gpu && tensor.data != nullptr &&
        reinterpret_cast<uintptr_t>(tensor.data) % (gpu == api::host ? host_alignment : gpu_alignment) == 0 &&
        std::ranges::count_if(outputs, overwrites) <= (is_input ? 0 : 1)) {
      state_.held[owners_[i]] = CallState::borrowed(tensor.data, bytes);
      if (!is_input) lent_.push_back(owners_[i]);
    } else if (is_input) {
      if (!is_fixed_) state_.held[graph_.inputs[i].value] = state_.new_block(bytes);
      device_.queue_copy(address_of(graph_.inputs[i].value), tensor.data, bytes, stream);
    }
  }
}

void Runner::place_segment(const Segment& segment, Stream stream) {
  make_room(bound_->arena_bytes);
  bases_.assign({nullptr, base_});
  for (size_t i = 0; i < segment.outside.size(); ++i) {
    const ValueId id = segment.outside[i];
    const int64_t bytes = bound_->outside_bytes[i];
    if (!is_fixed_ && i < segment.written && std::ranges::count(lent_, id) == 0)
      state_.held[id] = state_.new_block(bytes);
    if (!is_fixed_ && state_.held[id].bytes < bytes)
      throw InternalError("tensor '{}' is larger than its memory", graph_[id].name);
    bases_.push_back(address_of(id));
  }
  for (const ValueId id : bound_->zeroed) {
    const std::vector<std::byte> zeros(program_.bytes[id].at(state_.symbols));
    device_.queue_copy(address_of(id), zeros.data(), zeros.size(), stream);
  }
}

void Runner::warm_up(const Segment& segment) {
  // Libraries set themselves up on a kernel's first launch, which must not be captured. Nothing has written
  // the caller's tensors yet, so it runs on others.
  std::vector<std::shared_ptr<std::byte>> scratch;
  BoundSegment::Bases bases{nullptr, base_};
  for (size_t i = 0; i < segment.outside.size(); ++i) {
    bases.push_back(is_fixed_ ? base_ + executable_->schedule().offsets[segment.outside[i]]
                              : scratch.emplace_back(state_.blocks.take(bound_->outside_bytes[i])).get());
  }
  bound_->aim_at(bases);
  std::vector<Launch> launches(bound_->launches.begin(),
                               bound_->launches.begin() + std::ssize(bound_->layers));
  for (Launch& launch : launches) launch.arguments.fault = nullptr;
  device_.record(std::move(launches));
}

void Runner::launch_while_binding(Stream stream) {
  // Each visit to the device has its own cost.
  constexpr size_t together = 6;
  size_t queued = 0, made = 0;
  const auto queue = [&] {
    device_.queue(std::span(bound_->launches).subspan(queued, made - queued), stream);
    queued = made;
  };
  binder_.make_launches(*segment_, state_.symbols, *bound_, [&](Launch& launch, size_t first_place) {
    bound_->aim(launch, first_place, bases_);
    if (++made == queued + together) queue();
  });
  if (made > queued) queue();
}

void Runner::launch(Stream stream) {
  std::list<BoundSegment::Recording>& recordings = bound_->recordings;
  const auto known = std::ranges::find(recordings, bases_, &BoundSegment::Recording::bases);
  if (known != recordings.end()) {
    recordings.splice(recordings.begin(), recordings, known);
  } else {
    if (recordings.size() == most_recordings) recordings.pop_back();
    recordings.push_front({bases_});
  }
  BoundSegment::Recording& recording = recordings.front();
  if (!bound_->has_launches) {
    recording.uses = 1;
    return launch_while_binding(stream);
  }
  // A graph cannot be launched into another. A fixed engine's launches are sure to come again.
  const int patience = !is_fixed_ ? most_unrecorded_runs : device_.gpu() == api::host ? 0 : 1;
  if (!recording.replay) bound_->aim_at(bases_);
  if (!recording.replay && !captured_ && recording.uses++ >= patience)
    recording.replay = device_.record_again(bound_->launches);
  recording.replay ? recording.replay->queue(stream) : device_.queue(bound_->launches, stream);
}

void Runner::run(const Views& inputs, const Views& outputs, Stream stream, const Stepper& stepper) {
  control_.reset();
  if (captured_ && bound_->recordings.empty()) make_room(bound_->arena_bytes), warm_up(*segment_);
  place_ports(inputs, outputs, stream);
  for (size_t index = 0;;) {
    bind_segment(index);
    place_segment(*segment_, stream);
    if (stepper) {
      device_.wait(stream);
      if (!bound_->has_launches) binder_.make_launches(*segment_, state_.symbols, *bound_);
      bound_->aim_at(bases_);
      stepper(bound_->launches, bound_->layers);
    } else if (!bound_->has_launches || !bound_->launches.empty()) {
      launch(stream);
    }
    if (!segment_->control) return;
    index = control_.after(index, stream);
  }
}

void Runner::deliver(const Views& outputs, Stream stream) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueId id = graph_.outputs[i].value, storage = graph_.storage_of(id);
    const std::byte* from = constants_[i] ? constants_[i]->bytes().data() : address_of(id);
    const auto bytes = static_cast<int64_t>(outputs[i].bytes());
    if (from == outputs[i].data || bytes == 0) continue;
    const int64_t offset = byte_offset(graph_[id], state_.symbols);
    if (!is_fixed_ && (offset < 0 || offset + bytes > program_.bytes[storage].at(state_.symbols)))
      throw InternalError("output '{}' reaches outside its memory", graph_.outputs[i].name);
    device_.queue_copy(outputs[i].data, from, bytes, stream);
  }
}

}  // namespace ridgeline
