#include "backends/cuda/jit/text.h"

#include <algorithm>

namespace ridgeline::cuda {

void append_pieces(std::string& to, std::initializer_list<std::string_view> pieces) {
  size_t added = 0;
  for (const std::string_view piece : pieces) added += piece.size();
  to.resize(to.size() + added);
  char* next = to.data() + to.size() - added;
  for (const std::string_view piece : pieces) next = std::ranges::copy(piece, next).out;
}

}  // namespace ridgeline::cuda
