#pragma once

#include <cstddef>
#include <memory>

namespace ridgeline {

/// Uninitialised memory. `alignment` is a power of two.
std::shared_ptr<std::byte> allocate_aligned(size_t bytes, size_t alignment);

}  // namespace ridgeline
