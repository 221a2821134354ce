#include "data/stored_array.h"

#include <algorithm>

namespace ridgeline {

StoredArray StoredArray::of(const Tensor& tensor) {
  return {{tensor.type(), tensor.shape()}, [tensor](int64_t first, const Shape& shape) {
            if (shape == tensor.shape()) return tensor;
            Tensor part(tensor.type(), shape);
            std::ranges::copy(tensor.bytes().subspan(first * size_of(part.type()), part.bytes().size()),
                              part.bytes().begin());
            return part;
          }};
}

}  // namespace ridgeline
