#pragma once

#include <functional>

#include "base/tensor.h"
#include "ir/graph.h"

namespace ridgeline {

/// An array whose elements may still lie in a file, so that a stack of samples is never in memory whole.
struct StoredArray : TensorType {
  /// The row-major elements from `first` on, as many as `part` holds. One thread at a time may call it.
  std::function<Tensor(int64_t first, const Shape& part)> read;

  Tensor whole() const { return read(0, shape); }
  /// One that is in memory.
  static StoredArray of(const Tensor& tensor);
};

}  // namespace ridgeline
