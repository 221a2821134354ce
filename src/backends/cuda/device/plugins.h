#pragma once

#include "backends/cuda/device/gpu.h"
#include "ops/plugin_calls.h"

namespace ridgeline::cuda {

/// A plugin's kernel, which is launched as a library's call is.
class PluginCall final : public CudaKernel {
 public:
  PluginCall(Gpu& gpu, std::unique_ptr<const PluginKernel> kernel)
      : CudaKernel(gpu, {.workspace_bytes = kernel->workspace_bytes()}), kernel_(std::move(kernel)) {}

  int launch_count() const override { return 1; }
  void launch(const Arguments& arguments, cudaStream_t stream) const override {
    kernel_->run(
        {arguments.inputs.data(), arguments.outputs.data(), arguments.workspace, stream, 1, on_one_thread});
  }

 private:
  std::unique_ptr<const PluginKernel> kernel_;
};

}  // namespace ridgeline::cuda
