#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <source_location>

namespace ridgeline::cuda {

/// Throws std::bad_alloc if memory ran out, and InternalError for any other failure.
void check(cudaError_t status, std::source_location where = std::source_location::current());
/// The driver numbers its errors as the runtime does.
inline void check(CUresult status, std::source_location where = std::source_location::current()) {
  check(static_cast<cudaError_t>(status), where);
}

/// The driver's library is not linked, so that this one loads on a machine without it.
void* driver_address(const char* name);
template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(driver_address(name));
}

/// The context that all of a process's users of one GPU share. It is kept until the process ends.
CUcontext primary_context(int gpu);

/// While it lives, the calling thread works on `context`. Then it is back on its own, or on none. It also
/// lets the thread allocate and record while the caller is capturing a graph.
class [[nodiscard]] Selection {
 public:
  explicit Selection(CUcontext context);
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;
  ~Selection();

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The calling thread's, or null.
CUcontext current_context();

/// Releases a handle in the context that it was made in. Otherwise the library would leave the thread on one.
template <auto destroy>
struct Destroyer {
  CUcontext context = current_context();

  void operator()(auto handle) const {
    std::optional<Selection> selected;
    if (context != nullptr) selected.emplace(context);
    destroy(handle);
  }
};
/// Owns a CUDA or library handle, which `destroy` releases. Assign a new one, since `reset` keeps the
/// context.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

}  // namespace ridgeline::cuda
