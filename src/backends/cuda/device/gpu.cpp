#include "backends/cuda/device/gpu.h"

#include "backends/cuda/device/tensor_map.h"
#include "base/error.h"

namespace ridgeline::cuda {
namespace {

class GeneratedProvider final : public Provider {
 public:
  GeneratedProvider(Gpu& gpu, const Generator& generator) : gpu_(gpu), generator_(generator) {}

  std::string_view name() const override { return generator_.name; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t /*workspace_limit*/,
              Depth /*depth*/) const override {
    return generator_.offer(problem, knobs, gpu_.target());
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    return std::make_shared<CudaKernel>(gpu_, generator_.generate(problem, tactic, gpu_.target()));
  }

 private:
  Gpu& gpu_;
  const Generator& generator_;
};

}  // namespace

struct LoadedStage::Code {
  std::string cubin;
  Owned<cudaLibrary_t, cudaLibraryUnload> library;
  cudaKernel_t kernel = nullptr;
};

void LoadedStage::launch(const Arguments& arguments, cudaStream_t stream) const {
  std::vector<const void*> addresses;
  for (const Slot slot : stage_.parameters) addresses.push_back(slot.address_in(arguments));
  std::vector<void*> parameters;
  for (const void*& address : addresses) parameters.push_back(static_cast<void*>(&address));
  // A kernel with narrow indices takes the first half of each, which is the low one.
  std::vector<int64_t> numbers = stage_.numbers;
  for (int64_t& number : numbers) parameters.push_back(&number);
  CUtensorMap map{};
  bool backwards = arguments.backwards;
  if (stage_.map) {
    map = encode(*stage_.map, stage_.map->slot.address_in(arguments));
    parameters.insert(parameters.end(), {&map, &backwards});
  }
  int step = 0;
  if (stage_.steps > 0) parameters.push_back(&step);
  std::vector<cudaLaunchAttribute> attributes;
  if (stage_.overlap) {
    attributes.push_back({.id = cudaLaunchAttributeProgrammaticStreamSerialization});
    attributes.back().val.programmaticStreamSerializationAllowed = 1;
  }
  if (stage_.clustered) {
    attributes.push_back({.id = cudaLaunchAttributeClusterDimension});
    attributes.back().val.clusterDim = {1, static_cast<unsigned>(stage_.blocks_y), 1};
  }
  const cudaLaunchConfig_t configuration{.gridDim = dim3(stage_.blocks, stage_.blocks_y),
                                         .blockDim = dim3(stage_.threads),
                                         .dynamicSmemBytes = static_cast<size_t>(stage_.shared_bytes),
                                         .stream = stream,
                                         .attrs = attributes.data(),
                                         .numAttrs = static_cast<unsigned>(attributes.size())};
  for (; step < launch_count(); ++step)
    check(cudaLaunchKernelExC(&configuration, code_->kernel, parameters.data()));
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes, bool on_host) const {
  const Selection selected = select();
  void* memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  check(on_host ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), [context = context_, on_host](std::byte* first) {
            const Selection again(context);
            on_host ? cudaFreeHost(first) : cudaFree(first);
          }};
}

LoadedStage Gpu::load(Stage stage) {
  const std::string source = std::move(stage.source);
  Entry& entry = [&]() -> Entry& {
    const std::scoped_lock lock(mutex_);
    return loaded_[hash_of(source)];
  }();
  const std::scoped_lock lock(entry.compiling);
  if (auto code = entry.code.lock()) return {std::move(code), std::move(stage)};

  auto code = std::make_shared<LoadedStage::Code>(cubins_.get(source, target_.capability));
  const Selection selected = select();
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, code->cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  code->library = decltype(code->library)(library);
  check(cudaLibraryGetKernel(&code->kernel, library, "kernel"));
  if (stage.shared_bytes > 0) {
    check(cudaKernelSetAttributeForDevice(code->kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(stage.shared_bytes), index_));
  }
  entry.code = code;
  return {std::move(code), std::move(stage)};
}

CudaKernel::CudaKernel(Gpu& gpu, Recipe recipe)
    : packings_(std::move(recipe.packings)), workspace_bytes_(recipe.workspace_bytes) {
  for (Stage& stage : recipe.stages) stages_.push_back(gpu.load(std::move(stage)));
}

int CudaKernel::launch_count() const {
  int count = 0;
  for (const LoadedStage& stage : stages_) count += stage.launch_count();
  return count;
}

std::string CudaKernel::packing(size_t input) const {
  return packings_.contains(input) ? packings_.at(input).name() : "";
}

Tensor CudaKernel::pack(size_t input, const Tensor& constant) const {
  return packings_.contains(input) ? packings_.at(input).apply(constant) : constant;
}

void CudaKernel::launch(const Arguments& arguments, cudaStream_t stream) const {
  for (const LoadedStage& stage : stages_) stage.launch(arguments, stream);
}

std::unique_ptr<Provider> generated_provider(Gpu& gpu, const Generator& generator) {
  return std::make_unique<GeneratedProvider>(gpu, generator);
}

}  // namespace ridgeline::cuda
