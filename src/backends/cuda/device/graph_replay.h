#pragma once

#include "backends/cuda/device/gpu.h"
#include "tactics/device.h"

namespace ridgeline::cuda {

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

/// A GPU's streams, made as they are first asked for. None waits for the default stream.
class Streams {
 public:
  cudaStream_t operator[](size_t index);

 private:
  std::vector<OwnedStream> streams_;
};

/// Makes CUDA graphs. Any thread may use it.
class Recorder {
 public:
  explicit Recorder(Gpu& gpu);

  /// The one on which its replays run. It is never captured.
  cudaStream_t stream() const { return stream_.get(); }
  /// As in Device.
  std::unique_ptr<Replay> record(std::vector<Launch> launches);
  std::unique_ptr<Replay> record_again(std::vector<Launch> launches);

 private:
  Gpu& gpu_;
  OwnedStream stream_;
  std::mutex capturing_;
  Streams captured_;
};

void start(const Launch& launch, cudaStream_t stream);

}  // namespace ridgeline::cuda
