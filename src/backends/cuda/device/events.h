#pragma once

#include "backends/cuda/device/gpu.h"
#include "tactics/device.h"

namespace ridgeline::cuda {

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// On the calling thread's GPU.
OwnedEvent make_event(unsigned flags);

/// Times work on a stream of the calling thread's GPU, by that GPU's clock.
class Stopwatch {
 public:
  /// Waits for what `work` queues on `stream`, and returns its milliseconds.
  double time(cudaStream_t stream, const std::function<void()>& work) const;

 private:
  OwnedEvent before_ = make_event(cudaEventDefault);
  OwnedEvent after_ = make_event(cudaEventDefault);
};

class StreamEvent final : public Event {
 public:
  explicit StreamEvent(const Gpu& gpu);

  void record(Stream stream) override;
  void precede(Stream stream) override;
  bool is_reached() override;
  void wait() override;

 private:
  const Gpu& gpu_;
  OwnedEvent event_;
};

}  // namespace ridgeline::cuda
