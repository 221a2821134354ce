#include "backends/cpu/products/provider.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/open_sizes.h"
#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// `problem` with f32 in place of f16, or nothing if it has none.
std::optional<Problem> widened(const Problem& problem) {
  if (problem.outputs[0].type != DType::f16 || is_8_bit(problem.precision)) return std::nullopt;
  Problem wide = problem;
  const auto widen = [](Operand& operand) {
    if (operand.type == DType::f16) want(operand, DType::f32, layout_like(operand, operand.shape));
  };
  for (std::optional<Operand>& input : wide.inputs) {
    if (input) widen(*input);
  }
  std::ranges::for_each(wide.outputs, widen);
  return wide;
}

class ProductProvider final : public Provider {
 public:
  ProductProvider(const Algorithm& algorithm, Rivals before, int threads)
      : algorithm_(algorithm), before_(std::move(before)), threads_(threads) {}

  std::string_view name() const override { return algorithm_.name; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
              Depth depth) const override {
    Offer offer;
    try {
      // With fixed sizes, a model stored in f16 is left to oneDNN.
      const std::optional<Problem> wide = is_open(problem) ? widened(problem) : std::nullopt;
      std::vector<Settings> choices = algorithm_.settings(wide ? *wide : problem, knobs, depth);
      keep_safe_choices(choices, problem, depth);
      const Standing standing =
          algorithm_.standing != nullptr ? algorithm_.standing(problem) : Standing::ahead;
      if (algorithm_.standing != nullptr && depth == Depth::likely) {
        if (standing == Standing::behind) return Offer::decline("oneDNN suits this layer better");
        if (const Provider* other = before_.first_to_take(problem, knobs, workspace_limit))
          return Offer::decline(fmt::format("'{}' suits this layer better", other->name()));
      }
      offer.yields = standing != Standing::ahead;
      for (const Settings& threading : threadings(problem, knobs, depth, threads_)) {
        for (Settings settings : choices) {
          settings.insert(threading.begin(), threading.end());
          const Tactic tactic{std::string(name()), std::move(settings)};
          if (compile(problem, tactic)->workspace_bytes() > workspace_limit) continue;
          offer.candidates.push_back({tactic, algorithm_.description(tactic)});
        }
      }
    } catch (const UserError& error) {
      return Offer::decline(error.what());
    }
    return offer.candidates.empty() ? Offer::decline("it needs more workspace than the limit") : offer;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    const int threads = threads_for(problem, tactic, threads_);
    const std::optional<Problem> wide = widened(problem);
    if (!wide) return algorithm_.make(problem, tactic, threads);
    return staged(problem, *wide, algorithm_.make(*wide, tactic, threads), threads);
  }

 private:
  const Algorithm& algorithm_;
  Rivals before_;
  int threads_;
};

}  // namespace

std::vector<std::unique_ptr<Provider>> make_product_providers(int threads) {
  std::vector<std::unique_ptr<Provider>> providers;
  for (const Algorithm* algorithm :
       {&planes_algorithm, &winograd_algorithm, &panels_algorithm, &depthwise_algorithm, &recurrent_algorithm,
        &direct_algorithm, &gemm_algorithm, &packed_algorithm}) {
    providers.push_back(std::make_unique<ProductProvider>(*algorithm, Rivals(providers), threads));
  }
  return providers;
}

}  // namespace ridgeline::cpu
