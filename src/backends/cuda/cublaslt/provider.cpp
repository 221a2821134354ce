#include "backends/cuda/cublaslt/provider.h"

#include <fmt/format.h>

#include "backends/cuda/cublaslt/matmul.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int likely_count = 8;
constexpr int all_count = 64;

struct Attribute {
  std::string_view name;
  cublasLtMatmulAlgoConfigAttributes_t id;
  size_t bytes;
};
/// Together these identify an algorithm. The first is fixed when it is made.
constexpr Attribute attributes[] = {{"algo", CUBLASLT_ALGO_CONFIG_ID, 4},
                                    {"tile", CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
                                    {"stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
                                    {"split", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
                                    {"reduction", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
                                    {"swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
                                    {"option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
                                    {"inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
                                    {"cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2}};

Tactic with_algorithm(Tactic tactic, const cublasLtMatmulAlgo_t& algorithm) {
  for (const Attribute& attribute : attributes) {
    int32_t value = 0;
    size_t written = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute.id, &value, attribute.bytes, &written));
    tactic.settings[std::string(attribute.name)] = value;
  }
  std::erase_if(tactic.settings, [](const auto& setting) { return setting.second == 0; });
  return tactic;
}

class MatmulKernel final : public CudaKernel {
 public:
  MatmulKernel(Gpu& gpu, Recipe after, cublasLtHandle_t handle, Matmul matmul,
               const cublasLtMatmulAlgo_t& algorithm)
      : CudaKernel(gpu, std::move(after)),
        handle_(handle),
        matmul_(std::move(matmul)),
        algorithm_(algorithm) {}

  int launch_count() const override { return 1 + CudaKernel::launch_count(); }

  void launch(const Arguments& arguments, cudaStream_t stream) const override {
    matmul_.launch(handle_, algorithm_, arguments, workspace_bytes(), stream);
    CudaKernel::launch(arguments, stream);
  }

 private:
  cublasLtHandle_t handle_;
  Matmul matmul_;
  cublasLtMatmulAlgo_t algorithm_;
};

class CublasLtProvider final : public Provider {
 public:
  explicit CublasLtProvider(Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "cublaslt"; }
  bool is_library() const override { return true; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
              Depth depth) const override {
    const Selection selected = gpu_.select();
    if (!Gemm::of_floats(problem))
      return Offer::decline("it is for float matmuls, and 1x1 convolutions with the channels last");
    if (std::holds_alternative<Conv>(problem.op) && !knobs.on(knobs::cublaslt_conv)) {
      return Offer::decline("knob cublaslt_conv is off");
    }
    if (shares_tiles(problem, knobs, gpu_.target()) && knobs.on(knobs::wgmma))
      return Offer::decline(
          "with open sizes, it would need a copy of the weights beside the generated kernels'");
    const bool k_innermost =
        knobs.get(knobs::cublaslt_weights) == "nk" && problem.inputs[MatMul::b]->constant;
    Offer made{.reason = "it has no algorithm for these strides and sizes"};
    for (const bool fused : {true, false}) {
      if (fused && (!knobs.on(knobs::library_epilogue) || Epilogue::of(problem).empty())) continue;
      if (!made.candidates.empty() && depth == Depth::likely) break;
      const std::optional<Matmul> matmul = Matmul::of(problem, fused, k_innermost);
      if (!matmul) continue;
      const bool alone = matmul->rest().empty();
      Tactic base =
          alone ? Tactic{std::string(name())} : shareable_tactic(name(), problem, knobs, gpu_.target());
      if (serves_open_sizes(problem, knobs)) base.settings["any_size"] = 1;
      base.settings.insert({{"fused", fused ? 1 : 0}, {"nk", k_innermost ? 1 : 0}});
      for (const auto& result :
           matmul->rank(handle(), depth == Depth::all ? all_count : likely_count, workspace_limit)) {
        const Tactic tactic = with_algorithm(base, result.algo);
        add_candidate(made, tactic, {},
                      fmt::format("GEMM{}{}", tactic.get("split") > 1 ? ", split along K" : "",
                                  alone ? "" : ", then a generated epilogue"));
      }
    }
    return made;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    const Selection selected = gpu_.select();
    std::optional<Matmul> matmul = Matmul::of(problem, tactic.get("fused") != 0, tactic.get("nk") != 0);
    if (!matmul) refuse(tactic, "cuBLASLt cannot address these operands");
    const bool any_size = tactic.get("any_size") != 0 && is_open(problem);
    const std::optional<cublasLtMatmulHeuristicResult_t> chosen =
        any_size ? for_any_size(*matmul, tactic) : matmul->checked(handle(), algorithm_of(*matmul, tactic));
    if (!chosen) refuse(tactic, "cuBLASLt cannot run it on these operands");
    Recipe after{.packings = matmul->packings(),
                 .workspace_bytes = static_cast<int64_t>(chosen->workspaceSize)};
    if (!matmul->rest().empty())
      after.stages.push_back(epilogue_stage(matmul->rest(), {problem, tactic, gpu_.target()}));
    return std::make_shared<MatmulKernel>(gpu_, std::move(after), handle(), std::move(*matmul), chosen->algo);
  }

 private:
  /// The tactic's algorithm, which is looked for only once. At sizes that it cannot take, the library's
  /// first.
  std::optional<cublasLtMatmulHeuristicResult_t> for_any_size(const Matmul& matmul,
                                                              const Tactic& tactic) const {
    const cublasLtMatmulAlgo_t algorithm = [&] {
      const std::scoped_lock lock(mutex_);
      auto& of_kind = known_[matmul.kind()];
      if (const auto found = of_kind.find(tactic.settings); found != of_kind.end()) return found->second;
      return of_kind.emplace(tactic.settings, algorithm_of(matmul, tactic)).first->second;
    }();
    if (matmul.is_aligned_for(algorithm)) {
      if (const auto result = matmul.checked(handle(), algorithm)) return result;
    }
    const auto ranked = matmul.rank(handle(), 1, std::numeric_limits<int64_t>::max());
    return ranked.empty() ? std::nullopt : std::optional(ranked[0]);
  }

  cublasLtMatmulAlgo_t algorithm_of(const Matmul& matmul, const Tactic& tactic) const {
    for (const auto& result : matmul.rank(handle(), likely_count, std::numeric_limits<int64_t>::max())) {
      if (with_algorithm(tactic, result.algo) == tactic) return result.algo;
    }
    cublasLtMatmulAlgo_t algorithm = matmul.algorithm(handle(), static_cast<int>(tactic.get("algo")));
    for (const Attribute& attribute : std::span(attributes).subspan(1)) {
      const auto value = static_cast<int32_t>(tactic.get(attribute.name));
      check(cublasLtMatmulAlgoConfigSetAttribute(&algorithm, attribute.id, &value, attribute.bytes));
    }
    return algorithm;
  }

  /// Made on first use: a model without matmuls does not pay for it.
  cublasLtHandle_t handle() const {
    std::call_once(created_, [&] {
      cublasLtHandle_t made = nullptr;
      check(cublasLtCreate(&made));
      handle_ = decltype(handle_)(made);
    });
    return handle_.get();
  }

  Gpu& gpu_;
  mutable std::mutex mutex_;
  mutable std::map<Matmul::Kind, std::map<decltype(Tactic::settings), cublasLtMatmulAlgo_t>> known_;
  mutable std::once_flag created_;
  mutable Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace

std::unique_ptr<Provider> cublaslt_provider(Gpu& gpu) { return std::make_unique<CublasLtProvider>(gpu); }

std::string cublaslt_version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace ridgeline::cuda
