#include "backends/cuda/device/gpu.h"

#include <array>

#include "backends/cuda/device/tensor_map.h"
#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/settings.h"
#include "base/error.h"

namespace ridgeline::cuda {
namespace {

class GeneratedProvider final : public Provider {
 public:
  GeneratedProvider(Gpu& gpu, const Generator& generator) : gpu_(gpu), generator_(generator) {}

  std::string_view name() const override { return generator_.name; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t /*workspace_limit*/,
              Depth /*depth*/) const override {
    if (is_open(problem) && !serves_open_sizes(problem, knobs))
      return generator_.offer(closed(problem), knobs, gpu_.target());
    return generator_.offer(problem, knobs, gpu_.target());
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    return std::make_shared<CudaKernel>(gpu_, recipe_of(problem, tactic));
  }

  bool compiles_ahead() const override { return gpu_.keeps_code(); }
  void compile_ahead(const Problem& problem, const Tactic& tactic) const override {
    for (const Stage& stage : recipe_of(problem, tactic).stages) gpu_.compile_ahead(stage.source);
  }

 private:
  Recipe recipe_of(const Problem& problem, const Tactic& tactic) const {
    if (tactic.get("any_size") == 0 && is_open(problem)) return recipe_of(closed(problem), tactic);
    return generator_.generate(problem, tactic, gpu_.target());
  }

  Gpu& gpu_;
  const Generator& generator_;
};

}  // namespace

struct LoadedStage::Code {
  std::string cubin;
  Owned<cudaLibrary_t, cudaLibraryUnload> library;
  CUfunction function = nullptr;
};

void LoadedStage::launch(const Arguments& arguments, cudaStream_t stream) const {
  static const auto launch_kernel = driver_function<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  if (stage_.blocks == 0 || (stage_.only_copies && arguments.inputs[0] == arguments.outputs[0])) return;
  // These keep their memory from one launch to the next.
  thread_local std::vector<const void*> addresses, parameters;
  addresses.clear();
  parameters.clear();
  for (const Slot slot : stage_.parameters) addresses.push_back(slot.address_in(arguments));
  for (const void* const& address : addresses) parameters.push_back(static_cast<const void*>(&address));
  // A narrow parameter takes the first half of its number, which is the low one.
  for (const int64_t& number : stage_.numbers) parameters.push_back(&number);
  thread_local std::vector<CUtensorMap> maps;
  maps.clear();
  for (const TensorMap& map : stage_.maps) maps.push_back(encode(map, map.slot.address_in(arguments)));
  for (const CUtensorMap& map : maps) parameters.push_back(&map);
  if (stage_.directed) parameters.push_back(&arguments.backwards);
  int step = 0;
  if (stage_.steps > 0) parameters.push_back(&step);
  const auto narrow = [](int64_t value) { return static_cast<unsigned>(value); };
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig configuration{narrow(stage_.blocks),
                               narrow(stage_.blocks_y),
                               1,
                               narrow(stage_.threads),
                               1,
                               1,
                               narrow(stage_.shared_bytes),
                               stream,
                               attributes.data(),
                               0};
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes[configuration.numAttrs].id = id;
    return attributes[configuration.numAttrs++].value;
  };
  if (stage_.overlap)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  if (stage_.clustered)
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {1, narrow(stage_.blocks_y), 1};
  if (stage_.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  for (; step < launch_count(); ++step)
    check(launch_kernel(&configuration, code_->function, const_cast<void**>(parameters.data()), nullptr));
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

Gpu::Entry& Gpu::entry_of(const std::string& source) {
  const std::scoped_lock lock(mutex_);
  return loaded_[hash_of(source)];
}

void Gpu::compile_ahead(const std::string& source) {
  Entry& entry = entry_of(source);
  const std::unique_lock lock(entry.compiling, std::try_to_lock);
  if (lock && entry.code.expired()) cubins_.get(source, target_.capability);
}

LoadedStage Gpu::load(Stage stage) {
  const std::string source = std::move(stage.source);
  Entry& entry = entry_of(source);
  const std::scoped_lock lock(entry.compiling);
  if (auto code = entry.code.lock()) return {std::move(code), std::move(stage)};

  auto code = std::make_shared<LoadedStage::Code>(cubins_.get(source, target_.capability));
  const Selection selected = select();
  cudaLibrary_t library = nullptr;
  check(cudaLibraryLoadData(&library, code->cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  code->library = decltype(code->library)(library);
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, library, "kernel"));
  if (stage.shared_bytes > 0) {
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(stage.shared_bytes), index_));
  }
  if (constexpr int64_t portable = 8; stage.clustered && stage.blocks_y > portable)
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1, index_));
  // The driver would otherwise put off loading the code until its first launch.
  check(driver_function<decltype(cuKernelGetFunction)>("cuKernelGetFunction")(&code->function, kernel));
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
