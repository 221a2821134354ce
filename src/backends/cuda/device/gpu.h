#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/jit/cubin_cache.h"
#include "backends/cuda/jit/recipe.h"
#include "base/folders.h"
#include "base/hash.h"

namespace ridgeline::cuda {

/// A Stage that is compiled and loaded.
class LoadedStage {
 public:
  void launch(const Arguments& arguments, cudaStream_t stream) const;
  int launch_count() const { return stage_.blocks == 0 ? 0 : std::max(stage_.steps, 1); }

 private:
  friend class Gpu;
  struct Code;
  LoadedStage(std::shared_ptr<const Code> code, Stage stage)
      : code_(std::move(code)), stage_(std::move(stage)) {}

  std::shared_ptr<const Code> code_;
  Stage stage_;
};

/// What the providers of one GPU share. Any thread may use it.
class Gpu {
 public:
  Gpu(int index, Target target) : index_(index), target_(target) {}

  const Target& target() const { return target_; }
  /// Makes it the calling thread's GPU, until the result is destroyed.
  Selection select() const { return Selection(context_); }
  /// Device memory, or host memory that the device can address too.
  std::shared_ptr<std::byte> allocate(size_t bytes, bool on_host = false) const;
  /// Stages with one source share their code for as long as any of them lives.
  LoadedStage load(Stage stage);
  /// Leaves a stage's code in the kernel cache, if there is one, without a call of the driver.
  void compile_ahead(const std::string& source);
  bool keeps_code() const { return cubins_.keeps(); }

 private:
  struct Entry {
    std::mutex compiling;
    std::weak_ptr<const LoadedStage::Code> code;
  };

  Entry& entry_of(const std::string& source);

  int index_;
  CUcontext context_ = primary_context(index_);
  Target target_;
  CubinCache cubins_{kernel_folder()};
  std::mutex mutex_;
  std::map<Hash, Entry> loaded_;
};

/// A kernel of this back end: a library call, if a derived class makes one, and then its generated stages.
class CudaKernel : public Kernel {
 public:
  CudaKernel(Gpu& gpu, Recipe recipe);

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  int launch_count() const override;
  std::string packing(size_t input) const override;
  Tensor pack(size_t input, const Tensor& constant) const override;

  /// Only queues work, so it can be captured.
  virtual void launch(const Arguments& arguments, cudaStream_t stream) const;

 private:
  std::vector<LoadedStage> stages_;
  Packings packings_;
  int64_t workspace_bytes_;
};

/// The provider of `generator`'s kernels.
std::unique_ptr<Provider> generated_provider(Gpu& gpu, const Generator& generator);

}  // namespace ridgeline::cuda
