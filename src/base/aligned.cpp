#include "base/aligned.h"

#include <sanitizer/asan_interface.h>

namespace ridgeline {

// glibc's aligned allocation trims a larger block, so what it frees is too small for the same request again.
// Once small objects settle in the trimmings, the heap grows by a block each time.
std::shared_ptr<std::byte> allocate_aligned(size_t bytes, size_t alignment) {
  size_t room = bytes + alignment;
  if (room < bytes) throw std::bad_alloc();
  const std::shared_ptr<void> block(::operator new(room), [](void* memory) { ::operator delete(memory); });
  void* first = block.get();
  ASAN_POISON_MEMORY_REGION(first, room);
  std::align(alignment, bytes, first, room);
  ASAN_UNPOISON_MEMORY_REGION(first, bytes);
  return {block, static_cast<std::byte*>(first)};
}

}  // namespace ridgeline
