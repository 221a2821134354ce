#pragma once

#include "backends/cuda/device/gpu.h"
#include "tactics/device.h"

namespace ridgeline::cuda {

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// On the calling thread's GPU.
OwnedEvent make_event(unsigned flags);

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
