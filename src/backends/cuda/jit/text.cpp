#include "backends/cuda/jit/text.h"

namespace ridgeline::cuda {

char* lengthen(std::string& to, size_t count) {
  // Most strings that outgrow their own bytes go on to grow further.
  constexpr size_t least_room = 230;
  const size_t length = to.size();
  if (length + count > to.capacity()) to.reserve(std::max(least_room, 2 * length + count));
  to.append(count, ' ');
  return to.data() + length;
}

}  // namespace ridgeline::cuda
