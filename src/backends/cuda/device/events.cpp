#include "backends/cuda/device/events.h"

namespace ridgeline::cuda {

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return OwnedEvent(event);
}

double Stopwatch::time(cudaStream_t stream, const std::function<void()>& work) const {
  check(cudaEventRecord(before_.get(), stream));
  work();
  check(cudaEventRecord(after_.get(), stream));
  check(cudaEventSynchronize(after_.get()));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, before_.get(), after_.get()));
  return milliseconds;
}

StreamEvent::StreamEvent(const Gpu& gpu) : gpu_(gpu) {
  const Selection selected = gpu_.select();
  event_ = make_event(cudaEventDisableTiming);
}

void StreamEvent::record(Stream stream) {
  const Selection selected = gpu_.select();
  check(cudaEventRecord(event_.get(), static_cast<cudaStream_t>(stream)));
}

void StreamEvent::precede(Stream stream) {
  const Selection selected = gpu_.select();
  check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event_.get()));
}

bool StreamEvent::is_reached() {
  const Selection selected = gpu_.select();
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status != cudaErrorNotReady) check(status);
  return status == cudaSuccess;
}

void StreamEvent::wait() {
  const Selection selected = gpu_.select();
  check(cudaEventSynchronize(event_.get()));
}

}  // namespace ridgeline::cuda
