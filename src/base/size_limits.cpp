#include "base/size_limits.h"

#include "base/error.h"

namespace ridgeline {

void check_size(const Shape& shape, std::string_view what) {
  if (shape.size() > most_dimensions) {
    throw UserError("{} has {} dimensions, and the limit is {}", what, shape.size(), most_dimensions);
  }
  int64_t room = most_elements;
  for (const int64_t size : shape) {
    if (size < 0) throw UserError("{} has a negative size in its shape, {}", what, shape_text(shape));
    if (size > room) {
      throw UserError("{} has shape {}, which is past the limit of {} elements a tensor", what,
                      shape_text(shape), most_elements);
    }
    if (size > 0) room /= size;
  }
}

}  // namespace ridgeline
