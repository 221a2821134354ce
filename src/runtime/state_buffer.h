#pragma once

#include "runtime/runtime.h"
#include "runtime/views.h"

namespace ridgeline {

/// A tensor on a device, with room to grow along one axis. Its copies are queued on a stream, for which the
/// caller must wait before it drops either end.
struct StateBuffer {
  StateBuffer() = default;
  /// Of zeros. A `room` below the size along `axis` is raised to it.
  StateBuffer(Runtime& runtime, DType type, Shape shape, size_t axis, int64_t room, bool is_dense);
  /// A dense tensor that is on the device already.
  explicit StateBuffer(const api::Tensor& tensor);

  /// The tensor's shape, with the room in it.
  Shape whole() const;
  /// The shape that gives the strides.
  Shape spread() const { return is_dense ? shape : whole(); }
  int64_t bytes() const { return element_count(shape) * static_cast<int64_t>(size_of(type)); }

  /// `from` has the same type, shape and axis, and any room. Either may be on the host.
  void copy(Device& device, const StateBuffer& from, Stream stream) const;
  /// Item `i` along `batch_axis` becomes item `indices[i]` of `from`, which has the same room.
  void gather(Device& device, const StateBuffer& from, size_t batch_axis,
              std::span<const int64_t> indices) const;

  std::shared_ptr<void> memory;
  DType type = DType::f32;
  Shape shape;
  size_t axis = 0;
  int64_t room = 0;
  /// Whether the room is all at the end, and not after each run along the axis.
  bool is_dense = false;
};

}  // namespace ridgeline
