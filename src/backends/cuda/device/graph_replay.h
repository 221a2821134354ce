#pragma once

#include "backends/cuda/device/gpu.h"
#include "tactics/device.h"

namespace ridgeline::cuda {

/// A GPU's streams, made as they are first asked for. None waits for the default stream.
class Streams {
 public:
  cudaStream_t operator[](size_t index);

 private:
  std::vector<Owned<cudaStream_t, cudaStreamDestroy>> streams_;
};

/// Captures `launches` as one CUDA graph, which replays on the first of `streams`.
std::unique_ptr<Replay> record_graph(Gpu& gpu, Streams& streams, std::vector<Launch> launches);

}  // namespace ridgeline::cuda
