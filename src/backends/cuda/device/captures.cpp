#include "backends/cuda/device/captures.h"

#include <atomic>
#include <utility>

namespace ridgeline::cuda {
namespace {

struct Kept {
  std::shared_ptr<void> owner;
  Kept* next = nullptr;
};

/// CUDA says that a graph is gone on a thread that may not call CUDA, so the owners wait in this list.
std::atomic<Kept*> released = nullptr;

void release(void* erased) {
  auto* kept = static_cast<Kept*>(erased);
  kept->next = released;
  while (!released.compare_exchange_weak(kept->next, kept)) {
  }
}

}  // namespace

uint64_t capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id));
  if (status != cudaStreamCaptureStatusNone) return id + 1;
  for (Kept* kept = released != nullptr ? released.exchange(nullptr) : nullptr; kept != nullptr;)
    delete std::exchange(kept, kept->next);
  return 0;
}

void keep_for_capture(cudaStream_t stream, const std::shared_ptr<void>& owner) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, new Kept{owner}, release, 1, cudaUserObjectNoDestructorSync));
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
}

}  // namespace ridgeline::cuda
