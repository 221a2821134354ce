#include "backends/cuda/cudnn/provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backends/cuda/cudnn/engines.h"
#include "backends/cuda/cudnn/layers.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "base/error.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

/// An engine that is compiled at run time takes a second or more to build, and the first is seldom beaten.
constexpr int likely_compiled_engines = 2;

/// A cuDNN handle serves one thread at a time. These are made as needed, and last as long as any plan does.
class Handles {
 public:
  using Lease = std::shared_ptr<std::remove_pointer_t<cudnnHandle_t>>;

  Lease take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      cudnnHandle_t made = nullptr;
      check(cudnnCreate(&made));
      idle_.emplace_back(made);
    }
    cudnnHandle_t handle = idle_.back().release();
    idle_.pop_back();
    return {handle, [this](cudnnHandle_t returned) {
              const std::scoped_lock again(mutex_);
              idle_.emplace_back(returned);
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<Owned<cudnnHandle_t, cudnnDestroy>> idle_;
};

class PlanKernel final : public CudaKernel {
 public:
  PlanKernel(Gpu& gpu, Recipe after, std::shared_ptr<Handles> handles, OperationGraph graph, Descriptor plan)
      : CudaKernel(gpu, std::move(after)),
        handles_(std::move(handles)),
        graph_(std::move(graph)),
        plan_(std::move(plan)) {}

  int launch_count() const override { return 1 + CudaKernel::launch_count(); }

  void launch(const Arguments& arguments, cudaStream_t stream) const override {
    const Handles::Lease handle = handles_->take();
    check(cudnnSetStream(handle.get(), stream));
    check(cudnnBackendExecute(handle.get(), plan_.get(), graph_.variant_pack(arguments).get()));
    CudaKernel::launch(arguments, stream);
  }

 private:
  std::shared_ptr<Handles> handles_;
  OperationGraph graph_;
  Descriptor plan_;
};

/// Whether an engine is as exact as the problem's precision promises. cuDNN uses TF32 wherever it can, unless
/// its engines are passed over. An FFT spreads one large value's rounding error over the whole image.
bool is_exact_enough(const EngineChoice& engine, const Problem& problem) {
  const bool strict = problem.outputs[0].type == DType::f32 && problem.precision != Precision::tf32;
  return !(strict && engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         !engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !engine.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !engine.has(CUDNN_NUMERICAL_NOTE_FFT);
}

class CudnnProvider final : public Provider {
 public:
  CudnnProvider(Gpu& gpu, std::shared_ptr<Handles> handles, bool fused)
      : gpu_(gpu), handles_(std::move(handles)), fused_(fused) {}

  std::string_view name() const override { return fused_ ? "cudnn" : "cudnn_unfused"; }
  bool is_library() const override { return true; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t /*workspace_limit*/,
              Depth depth) const override {
    const Selection selected = gpu_.select();
    std::string_view reason = obstacle(problem);
    if (reason.empty()) reason = forbidding_knob(problem, knobs);
    if (!reason.empty()) return Offer::decline(std::string(reason));
    if (serves_open_sizes(problem, knobs) && has_generated_kernel(problem, knobs))
      return Offer::decline("it plans anew for each shape, and a generated kernel serves them all");
    std::vector<EngineChoice> engines;
    try {
      const Handles::Lease handle = handles_->take();
      engines = rank_engines(layer_of(problem).graph.finish(handle.get()), depth);
    } catch (const InternalError& refusal) {
      return Offer::decline(refusal.what());
    }

    const Tactic base =
        fused_ ? Tactic{std::string(name())} : shareable_tactic(name(), problem, knobs, gpu_.target());
    const bool is_attention = std::holds_alternative<Attention>(problem.op);
    Offer made{.reason = "it has no engine for this problem at this precision"};
    // Its fused engines take a depthwise layer for many small dense ones, at up to 20 times the time.
    const auto* conv = std::get_if<Conv>(&problem.op);
    const bool depthwise =
        conv != nullptr && conv->groups > 1 && conv->groups == problem.inputs[Conv::x]->shape[1];
    made.last_resort = fused_ && depthwise && !Epilogue::of(problem).empty();
    int compiled = 0;
    for (const EngineChoice& engine : engines) {
      if (!is_exact_enough(engine, problem)) continue;
      if (engine.is_winograd() && !knobs.on(knobs::cudnn_winograd)) continue;
      Tactic tactic = base;
      tactic.settings.insert(engine.settings.begin(), engine.settings.end());
      if (std::ranges::find(made.candidates, tactic, &Candidate::tactic) != made.candidates.end()) continue;
      if (depth == Depth::likely && engine.compiled_at_run_time && ++compiled > likely_compiled_engines)
        continue;
      std::string algorithm = is_attention ? "fused attention" : engine.algorithm();
      if (!fused_) algorithm += ", then a generated epilogue";
      made.candidates.push_back(
          {std::move(tactic), std::move(algorithm), !engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)});
    }
    return made;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    const Selection selected = gpu_.select();
    if (const std::string_view reason = obstacle(problem); !reason.empty()) refuse(tactic, reason);
    const Handles::Lease handle = handles_->take();
    CudnnLayer layer = layer_of(problem);
    Descriptor plan = execution_plan(layer.graph.finish(handle.get()), tactic, handle.get());
    Recipe after{.packings = std::move(layer.packings),
                 .workspace_bytes = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
    if (!layer.rest.empty()) after.stages = {epilogue_stage(layer.rest, {problem, tactic, gpu_.target()})};
    return std::make_shared<PlanKernel>(gpu_, std::move(after), handles_, std::move(layer.graph),
                                        std::move(plan));
  }

 private:
  std::string_view obstacle(const Problem& problem) const {
    if (problem.writes_levels()) return "it is not asked to write 8 bits";
    if (fused_ && std::holds_alternative<Attention>(problem.op)) return attention_obstacle(problem);
    if (!std::holds_alternative<Conv>(problem.op))
      return fused_ ? "it is for convolutions and attention" : "it is for convolutions";
    if (!fused_ && Epilogue::of(problem).empty()) return "there is no epilogue to take apart";
    return convolution_obstacle(problem, fused_);
  }

  bool has_generated_kernel(const Problem& problem, const LayerKnobs& knobs) const {
    return std::ranges::any_of(
        std::array{&depthwise_generator, &depthwise_patch_generator, &tma_generator, &wgmma_generator,
                   &mma_generator, &fma_generator, &flash_generator, &decode_generator},
        [&](const Generator* one) { return !one->offer(problem, knobs, gpu_.target()).candidates.empty(); });
  }

  std::string_view forbidding_knob(const Problem& problem, const LayerKnobs& knobs) const {
    if (std::holds_alternative<Attention>(problem.op)) {
      return knobs.get(knobs::attention_kernel) == "auto" ? "" : "knob attention_kernel names another";
    }
    const bool forbidden = fused_ && !Epilogue::of(problem).empty() && !knobs.on(knobs::library_epilogue);
    return forbidden ? "knob library_epilogue is off" : "";
  }

  CudnnLayer layer_of(const Problem& problem) const {
    return std::holds_alternative<Conv>(problem.op) ? convolution_layer(problem, fused_)
                                                    : attention_layer(problem);
  }

  Gpu& gpu_;
  std::shared_ptr<Handles> handles_;
  bool fused_;
};

}  // namespace

std::vector<std::unique_ptr<Provider>> cudnn_providers(Gpu& gpu) {
  const auto handles = std::make_shared<Handles>();
  std::vector<std::unique_ptr<Provider>> providers;
  for (const bool fused : {true, false})
    providers.push_back(std::make_unique<CudnnProvider>(gpu, handles, fused));
  return providers;
}

std::string cudnn_version() {
  const size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace ridgeline::cuda
