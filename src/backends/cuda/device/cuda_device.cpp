#include <fmt/format.h>

#include "backends/cuda/abilities.h"
#include "backends/cuda/cublaslt/provider.h"
#include "backends/cuda/cudnn/provider.h"
#include "backends/cuda/device/captures.h"
#include "backends/cuda/device/chores.h"
#include "backends/cuda/device/compare.h"
#include "backends/cuda/device/events.h"
#include "backends/cuda/device/graph_replay.h"
#include "backends/cuda/device/plugins.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/nvrtc.h"
#include "base/error.h"
#include "tactics/plugin_provider.h"

namespace ridgeline::cuda {
namespace {

constexpr int oldest_capability = 80;
constexpr int oldest_with_fp8 = 89;

cudaDeviceProp properties_of(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw UserError("no NVIDIA GPU can be used: {}. It takes a driver for CUDA 13",
                    cudaGetErrorString(status));
  }
  if (index < 0 || index >= count)
    throw UserError("there is no GPU {}; the last one is cuda:{}", index, count - 1);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  if (properties.major * 10 < oldest_capability) {
    throw UserError("the {} is older than Ampere, which Ridgeline needs", properties.name);
  }
  return properties;
}

DeviceInfo describe(const cudaDeviceProp& properties) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver));
  std::vector precisions{Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16, Precision::int8};
  if (properties.major * 10 + properties.minor >= oldest_with_fp8) precisions.push_back(Precision::fp8);
  return {.kind = DeviceKind::cuda,
          .name = properties.name,
          .architecture = fmt::format("sm_{}{}", properties.major, properties.minor),
          .processors = properties.multiProcessorCount,
          .precisions = precisions,
          .versions = {{"driver", fmt::format("{}.{}", driver / 1000, driver % 1000 / 10)},
                       {"cudnn", cudnn_version()},
                       {"cublaslt", cublaslt_version()},
                       {"nvrtc", nvrtc_version()}},
          .abilities = abilities(properties.major * 10 + properties.minor)};
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const cudaDeviceProp& properties)
      : index_(index),
        info_(describe(properties)),
        gpu_(index, {properties.major * 10 + properties.minor, properties.multiProcessorCount,
                     static_cast<int64_t>(properties.sharedMemPerBlockOptin)}) {
    // Narrow specialists come first, since each declines what it is not best at.
    providers_.push_back(generated_provider(gpu_, depthwise_generator));
    providers_.push_back(generated_provider(gpu_, depthwise_patch_generator));
    providers_.push_back(generated_provider(gpu_, recurrent_generator));
    providers_.push_back(generated_provider(gpu_, stem_generator));
    providers_.push_back(generated_provider(gpu_, chain_generator));
    providers_.push_back(generated_provider(gpu_, skinny_generator));
    providers_.push_back(generated_provider(gpu_, decode_generator));
    providers_.push_back(generated_provider(gpu_, patch_generator));
    providers_.push_back(generated_provider(gpu_, tma_generator));
    providers_.push_back(generated_provider(gpu_, wgmma_generator));
    providers_.push_back(generated_provider(gpu_, flash_tma_generator));
    providers_.push_back(generated_provider(gpu_, flash_generator));
    providers_.push_back(cublaslt_provider(gpu_));
    for (std::unique_ptr<Provider>& provider : cudnn_providers(gpu_))
      providers_.push_back(std::move(provider));
    providers_.push_back(generated_provider(gpu_, mma_generator));
    providers_.push_back(generated_provider(gpu_, fma_generator));
    add_plugin_providers(providers_, DeviceKind::cuda, [this](std::unique_ptr<const PluginKernel> kernel) {
      return std::make_shared<PluginCall>(gpu_, std::move(kernel));
    });
    providers_.push_back(generated_provider(gpu_, generic_generator));
  }

  const DeviceInfo& info() const override { return info_; }
  int gpu() const override { return index_; }
  std::span<const std::unique_ptr<Provider>> providers() const override { return providers_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override { return gpu_.allocate(bytes); }
  std::shared_ptr<std::byte> allocate_shared(size_t bytes) override {
    return gpu_.allocate(bytes, /*on_host=*/true);
  }

  void upload(void* to, std::span<const std::byte> from) override { copy(to, from.data(), from.size()); }
  void download(std::span<std::byte> to, const void* from) override { copy(to.data(), from, to.size()); }

  void copy(void* to, const void* from, size_t bytes) override {
    queue_copy(to, from, bytes, stream());
    wait(stream());
  }

  void fill(void* to, std::byte value, size_t bytes) override {
    if (bytes == 0) return;
    const Selection selected = gpu_.select();
    check(cudaMemsetAsync(to, static_cast<int>(value), bytes, stream()));
    check(cudaStreamSynchronize(stream()));
  }

  Difference compare(const void* a, const void* b, DType type, int64_t count) override {
    const Selection selected = gpu_.select();
    return comparer_.compare(a, b, type, count, stream());
  }

  std::unique_ptr<Replay> record(std::vector<Launch> launches) override {
    return recorder_.record(std::move(launches));
  }

  std::unique_ptr<Replay> record_again(std::vector<Launch> launches) override {
    return recorder_.record_again(std::move(launches));
  }

  std::shared_ptr<const Kernel> nan_spreader(const std::vector<TensorType>& outputs) override {
    return std::make_shared<CudaKernel>(gpu_, nan_spreading_recipe(outputs, gpu_.target()));
  }

  void queue(std::span<const Launch> launches, Stream stream) override {
    const Selection selected = gpu_.select();
    for (const Launch& launch : launches) start(launch, static_cast<cudaStream_t>(stream));
  }

  void queue_copy(void* to, const void* from, size_t bytes, Stream stream) override {
    const Selection selected = gpu_.select();
    if (bytes > 0)
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)));
  }

  void wait(Stream stream) override {
    const Selection selected = gpu_.select();
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
  }

  double elapsed_ms(const std::function<void(Stream)>& work) override {
    const Selection selected = gpu_.select();
    return Stopwatch().time(stream(), [&] { work(stream()); });
  }
  void wait_for_all() override {
    const Selection selected = gpu_.select();
    check(cudaDeviceSynchronize());
  }

  std::unique_ptr<Event> make_event() override { return std::make_unique<StreamEvent>(gpu_); }

  uint64_t capture_of(Stream stream) override {
    const Selection selected = gpu_.select();
    return cuda::capture_of(static_cast<cudaStream_t>(stream));
  }

  void keep_for_capture(Stream stream, const std::shared_ptr<void>& owner) override {
    const Selection selected = gpu_.select();
    cuda::keep_for_capture(static_cast<cudaStream_t>(stream), owner);
  }

  Hasher hasher_of(std::vector<std::span<const std::byte>> ranges) override {
    return make_hasher(gpu_, *this, ranges);
  }

 private:
  cudaStream_t stream() const { return recorder_.stream(); }

  int index_;
  DeviceInfo info_;
  Gpu gpu_;
  Recorder recorder_{gpu_};
  Comparer comparer_{gpu_, *this};
  std::vector<std::unique_ptr<Provider>> providers_;
};

}  // namespace

extern "C" Device* ridgeline_open_device(const DeviceOptions& options) {
  const cudaDeviceProp properties = properties_of(options.index);
  const Selection selected(primary_context(options.index));
  return new CudaDevice(options.index, properties);
}

}  // namespace ridgeline::cuda
