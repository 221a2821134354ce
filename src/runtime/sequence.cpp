#include "runtime/sequence.h"

#include <algorithm>

#include "runtime/tensor_checks.h"

namespace ridgeline {
namespace {

/// Of a cache without a capacity.
constexpr int64_t first_room = 256;

api::Tensor on_host_of(const Tensor& tensor) {
  const auto owner = std::make_shared<Tensor>(tensor);
  return {view_of(*owner), owner};
}

/// The same elements as a dense buffer that has `like`'s axis.
StateBuffer dense_like(const StateBuffer& like, const Tensor& tensor) {
  StateBuffer buffer(on_host_of(tensor));
  if (!buffer.shape.empty()) buffer.axis = like.axis, buffer.room = buffer.shape[like.axis];
  return buffer;
}

bool has_room(const StatePlan::Slot& slot) { return slot.in_place && !slot.in_place->needs.empty(); }

}  // namespace

Sequence::Sequence(std::shared_ptr<const StatePlan> plan, int64_t capacity)
    : plan_(std::move(plan)),
      capacity_(capacity),
      held_(plan_->slots.size()),
      staged_(plan_->engine->inputs().size()),
      host_pool_(std::make_shared<OutputPool>(
          [](size_t bytes) {
            const auto tensor = std::make_shared<Tensor>(DType::u8, Shape{static_cast<int64_t>(bytes)});
            return std::shared_ptr<std::byte>(tensor, tensor->bytes().data());
          },
          4 * plan_->outputs.size())) {
  if (capacity < 0 || capacity > most_elements) throw UserError("the capacity {} is out of range", capacity);
}

size_t Sequence::slot_named(std::string_view input) const {
  const auto found = std::ranges::find(plan_->tensors, input, &api::StateTensor::input);
  if (found == plan_->tensors.end()) throw UserError("the state has no tensor '{}'", input);
  return found - plan_->tensors.begin();
}

api::Port Sequence::port_of(const Slot& slot) const {
  api::Port port = plan_->engine->inputs()[slot.input];
  port.type = plan_->engine->outputs()[slot.output].type;
  return port;
}

Shape Sequence::first_shape(const Slot& slot, const Views& inputs) const {
  const Graph& graph = plan_->graph();
  const Port& past = graph.inputs[slot.input];
  const auto name_at = [](const Port& port, size_t axis) {
    return axis < port.dimensions.size() ? port.dimensions[axis] : "";
  };
  const auto size_at = [&](size_t axis) -> int64_t {
    const Size& size = graph[past.value].shape[axis];
    if (size.is_fixed()) return size;
    if (axis == slot.axis && slot.grows) return 0;
    for (const bool by_name : {false, true}) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Port& port = graph.inputs[plan_->input_places[i]];
        for (size_t k = 0; k < std::min(inputs[i].shape.size(), graph[port.value].shape.size()); ++k) {
          if (by_name ? !name_at(past, axis).empty() && name_at(past, axis) == name_at(port, k)
                      : graph[port.value].shape[k] == size)
            return inputs[i].shape[k];
        }
      }
    }
    if (axis == slot.axis && capacity_ == 0)
      throw UserError("dimension {} of input '{}' is open, so the state needs a capacity", axis, past.name);
    if (axis == slot.axis) return capacity_;
    return axis == slot.batch_axis && !inputs.empty() && !inputs[0].shape.empty() ? inputs[0].shape[0] : 0;
  };
  Shape shape(graph[past.value].shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = size_at(axis);
  return shape;
}

void Sequence::start(size_t index, const Shape& shape) {
  const Slot& slot = plan_->slots[index];
  StateBuffer& buffer = held_[index].buffer;
  if (has_room(slot) && buffer.memory && slot.in_place->kind != InPlace::Kind::scattered) {
    Shape whole = shape;
    whole[buffer.axis] = std::max(buffer.room, shape[buffer.axis]);
    if (whole == buffer.whole()) return void(buffer.shape = shape);
  }
  const int64_t room = !has_room(slot) || !slot.grows ? 0 : capacity_ > 0 ? capacity_ : first_room;
  buffer = slot.in_place ? StateBuffer(runtime_, slot.in_place->type, shape, slot.in_place->axis, room,
                                       slot.in_place->kind == InPlace::Kind::kept)
                         : StateBuffer(runtime_, inner_type(port_of(slot).type), shape, 0, 0, true);
}

void Sequence::check_capacity(const Slot& slot, int64_t length) const {
  if (capacity_ == 0 || !slot.grows || length <= capacity_) return;
  throw UserError("dimension {} of input '{}' would grow to {}, but the state's capacity is {}", *slot.axis,
                  port_of(slot).name, length, capacity_);
}

void Sequence::set_room(size_t index, int64_t room, Stream stream) {
  StateBuffer& buffer = held_[index].buffer;
  if (buffer.room >= room) return;
  StateBuffer larger(runtime_, buffer.type, buffer.shape, buffer.axis, room, buffer.is_dense);
  larger.copy(device_, buffer, stream);
  device_.wait(stream);
  copied_bytes_ += buffer.bytes();
  buffer = std::move(larger);
}

bool Sequence::grow(Stream stream) {
  const Shape symbols = context_.last_symbols();
  bool has_grown = false;
  for (size_t i = 0; i < held_.size() && !symbols.empty(); ++i) {
    const Slot& slot = plan_->slots[i];
    if (!has_room(slot)) continue;
    const int64_t need = std::ranges::max(slot.in_place->needs.at(symbols)), room = held_[i].buffer.room;
    if (need <= room) continue;
    check_capacity(slot, need);
    set_room(i, slot.grows ? std::max(need, 2 * room) : need, stream);
    has_grown = true;
  }
  return has_grown;
}

TensorView Sequence::on_device(size_t place, const TensorView& input, Stream stream) {
  if (input.gpu == device_.gpu()) return input;
  auto& [memory, bytes] = staged_[place];
  if (!memory || bytes < input.bytes()) {
    const size_t larger = 2 * input.bytes() + 1;
    memory = runtime_.allocate(larger), bytes = larger;
  }
  if (input.bytes() > 0) device_.queue_copy(memory.get(), input.data, input.bytes(), stream);
  return {memory.get(), input.type, input.shape, device_.gpu()};
}

std::vector<api::Tensor> Sequence::run_engine(Views& all, Stream stream) {
  const Graph& graph = plan_->graph();
  while (true) {
    std::map<int64_t, int64_t> rooms;
    for (const bool raises : {false, true}) {
      for (size_t i = 0; i < held_.size(); ++i) {
        if (!has_room(plan_->slots[i])) continue;
        const InPlace& cache = *plan_->slots[i].in_place;
        int64_t& room = rooms[graph[graph.inputs[cache.buffer].value].shape[cache.axis].symbol()->id];
        room = std::max(room, held_[i].buffer.room);
        if (raises) set_room(i, room, stream);
      }
    }
    for (size_t i = 0; i < held_.size(); ++i) {
      const Slot& slot = plan_->slots[i];
      const StateBuffer& buffer = held_[i].buffer;
      all[slot.input] = {buffer.memory.get(), public_type(buffer.type), buffer.shape, device_.gpu()};
      if (slot.in_place)
        all[slot.in_place->buffer] = {buffer.memory.get(), public_type(buffer.type), buffer.whole(),
                                      device_.gpu()};
    }
    try {
      std::vector<api::Tensor> results = context_.run(all, nullptr, stream);
      context_.wait();
      return results;
    } catch (const UserError&) {
      // The room that a step needs may depend on its values, so the engine is left to find that it has too
      // little.
      device_.wait(stream);
      if (!grow(stream)) throw;
    }
  }
}

void Sequence::take_presents(const std::vector<api::Tensor>& results) {
  for (const Slot& slot : plan_->slots) {
    if (slot.axis) check_capacity(slot, results[slot.output].shape[*slot.axis]);
  }
  for (size_t i = 0; i < held_.size(); ++i) {
    const Slot& slot = plan_->slots[i];
    const api::Tensor& present = results[slot.output];
    StateBuffer& buffer = held_[i].buffer;
    if (slot.in_place) {
      buffer.shape[buffer.axis] = present.shape[buffer.axis];
    } else if (present.count() > 0 || !plan_->has_past) {  // A merged decoder leaves empty what it keeps.
      buffer = StateBuffer(present);
      copied_bytes_ += buffer.bytes();
    }
    held_[i].is_set = true;
  }
}

std::vector<api::Tensor> Sequence::run(const Views& inputs, Stream stream) {
  const int place = checked_place(plan_->inputs, device_.gpu(), inputs);
  if (device_.capture_of(stream) != 0)
    throw UserError("a step of a state cannot be captured in a CUDA graph");
  Views all(plan_->engine->inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i)
    all[plan_->input_places[i]] = on_device(plan_->input_places[i], inputs[i], stream);
  const bool has_past = std::ranges::any_of(held_, &Held::is_set);
  if (const std::optional<size_t> flag = plan_->has_past) {
    const Shape shape(plan_->engine->inputs()[*flag].shape.size(), 1);
    all[*flag] = on_device(*flag, api::view(&has_past, shape), stream);
  }
  for (size_t i = 0; i < held_.size(); ++i) {
    if (!held_[i].is_set) start(i, first_shape(plan_->slots[i], inputs));
  }
  const std::vector<api::Tensor> results = run_engine(all, stream);

  std::vector<api::Tensor> outputs;
  for (const size_t output : plan_->output_places) {
    api::Tensor& tensor = outputs.emplace_back(results[output]);
    if (tensor.gpu == place) continue;
    tensor.memory = host_pool_->take(tensor.bytes(), tensor.shape != plan_->engine->outputs()[output].shape);
    tensor.data = tensor.memory.get(), tensor.gpu = place;
    if (tensor.bytes() > 0) device_.queue_copy(tensor.data, results[output].data, tensor.bytes(), stream);
  }
  device_.wait(stream);
  take_presents(results);
  return outputs;
}

void Sequence::reset() {
  for (Held& held : held_) held.is_set = false;
}

void Sequence::reorder(std::span<const int64_t> indices, std::optional<int64_t> given_axis) {
  std::vector<size_t> axes;
  for (size_t i = 0; i < held_.size(); ++i) {
    const Slot& slot = plan_->slots[i];
    const api::Port& port = port_of(slot);
    const StateBuffer& buffer = held_[i].buffer;
    const int64_t axis = given_axis.value_or(slot.batch_axis);
    if (!held_[i].is_set) throw UserError("there is nothing to reorder before the first step");
    if (axis < 0 || axis >= std::ssize(buffer.shape) || (has_room(slot) && std::cmp_equal(axis, buffer.axis)))
      throw UserError("dimension {} of input '{}' is not that of a batch", axis, port.name);
    if (port.shape[axis] >= 0 && port.shape[axis] != std::ssize(indices)) {
      throw UserError("dimension {} of input '{}' is fixed at {}, but there are {} indices", axis, port.name,
                      port.shape[axis], indices.size());
    }
    for (const int64_t index : indices) {
      if (index >= 0 && index < buffer.shape[axis]) continue;
      throw UserError("the index {} is out of range, since dimension {} of input '{}' is {}", index, axis,
                      port.name, buffer.shape[axis]);
    }
    Shape shape = buffer.shape, whole = buffer.whole();
    shape[axis] = whole[axis] = std::ssize(indices);
    StateBuffer& spare = held_[i].spare;
    if (!spare.memory || spare.whole() != whole)
      spare = StateBuffer(runtime_, buffer.type, shape, buffer.axis, whole[buffer.axis], buffer.is_dense);
    spare.shape = shape;
    axes.push_back(axis);
  }
  for (size_t i = 0; i < held_.size(); ++i) held_[i].spare.gather(device_, held_[i].buffer, axes[i], indices);
  device_.wait(nullptr);
  for (Held& held : held_) std::swap(held.buffer, held.spare);
}

api::Tensor Sequence::get(std::string_view input) const {
  const size_t index = slot_named(input);
  if (!held_[index].is_set) throw UserError("'{}' has no value before the first step", input);
  const StateBuffer& buffer = held_[index].buffer;
  const Tensor tensor(buffer.type, buffer.shape);
  dense_like(buffer, tensor).copy(device_, buffer, nullptr);
  device_.wait(nullptr);
  return on_host_of(tensor.converted(inner_type(port_of(plan_->slots[index]).type)));
}

void Sequence::set(std::string_view input, const TensorView& tensor) {
  const size_t index = slot_named(input);
  const Slot& slot = plan_->slots[index];
  const api::Port& port = port_of(slot);
  checked_place({port}, api::host, {tensor});
  const auto fits = [](int64_t size, int64_t wanted) { return size == wanted || (wanted < 0 && size >= 0); };
  if (!std::ranges::equal(tensor.shape, port.shape, fits)) check_shape("input", tensor, port, port.shape);
  if (slot.axis) check_capacity(slot, tensor.shape[*slot.axis]);
  const Tensor elements =
      tensor_of(tensor).converted(slot.in_place ? slot.in_place->type : inner_type(port.type));
  start(index, tensor.shape);
  const StateBuffer& buffer = held_[index].buffer;
  buffer.copy(device_, dense_like(buffer, elements), nullptr);
  device_.wait(nullptr);
  held_[index].is_set = true;
}

int64_t Sequence::length() const {
  int64_t length = 0;
  for (size_t i = 0; i < held_.size(); ++i) {
    const Slot& slot = plan_->slots[i];
    if (held_[i].is_set && slot.grows) length = std::max(length, held_[i].buffer.shape[*slot.axis]);
  }
  return length;
}

}  // namespace ridgeline
