#include "runtime/state_buffer.h"

#include <algorithm>

#include "base/size_limits.h"

namespace ridgeline {
namespace {

int64_t count_before(const Shape& shape, size_t axis) {
  return element_count(Shape(shape.begin(), shape.begin() + static_cast<int64_t>(axis)));
}

int64_t bytes_after(const Shape& shape, size_t axis, DType type) {
  return element_count(Shape(shape.begin() + static_cast<int64_t>(axis) + 1, shape.end())) *
         static_cast<int64_t>(size_of(type));
}

std::byte* first_of(const StateBuffer& buffer) { return static_cast<std::byte*>(buffer.memory.get()); }

}  // namespace

StateBuffer::StateBuffer(Runtime& runtime, DType type, Shape shape, size_t axis, int64_t room, bool is_dense)
    : type(type), shape(std::move(shape)), axis(axis), is_dense(is_dense) {
  this->room = this->shape.empty() ? 0 : std::max(room, this->shape[axis]);
  check_size(whole(), "the state");
  const size_t size = std::max<size_t>(element_count(whole()) * size_of(type), 1);
  memory = runtime.allocate(size);
  runtime.device().fill(memory.get(), std::byte{0}, size);
}

StateBuffer::StateBuffer(const api::Tensor& tensor)
    : memory(tensor.memory, tensor.data),
      type(inner_type(tensor.type)),
      shape(tensor.shape),
      room(shape.empty() ? 0 : shape[0]) {}

Shape StateBuffer::whole() const {
  Shape all = shape;
  if (!all.empty()) all[axis] = room;
  return all;
}

void StateBuffer::copy(Device& device, const StateBuffer& from, Stream stream) const {
  if (bytes() == 0) return;
  if (spread() == shape && from.spread() == shape)
    return device.queue_copy(memory.get(), from.memory.get(), bytes(), stream);
  const int64_t entry = bytes_after(shape, axis, type);
  for (int64_t i = 0; i < count_before(shape, axis); ++i) {
    device.queue_copy(first_of(*this) + i * room * entry, first_of(from) + i * from.room * entry,
                      shape[axis] * entry, stream);
  }
}

void StateBuffer::gather(Device& device, const StateBuffer& from, size_t batch_axis,
                         std::span<const int64_t> indices) const {
  if (bytes() == 0) return;
  const Shape to_whole = spread(), from_whole = from.spread();
  const int64_t item = bytes_after(to_whole, batch_axis, type);
  for (int64_t outer = 0; outer < count_before(to_whole, batch_axis); ++outer) {
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      device.queue_copy(first_of(*this) + (outer * to_whole[batch_axis] + i) * item,
                        first_of(from) + (outer * from_whole[batch_axis] + indices[i]) * item, item, nullptr);
    }
  }
}

}  // namespace ridgeline
