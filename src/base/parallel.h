#pragma once

#include <cstddef>
#include <functional>

namespace ridgeline {

/// How many processors this process may keep busy: those that it may run on, or the whole ones in its quota.
int available_threads();

/// Calls `body(0)` to `body(count - 1)` on up to `threads` threads, for build-time work such as compiling
/// kernels. If a call throws, the rest are dropped and the exception comes out here.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& body);

}  // namespace ridgeline
