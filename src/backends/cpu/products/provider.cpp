#include "backends/cpu/products/provider.h"

#include <algorithm>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

class ProductProvider final : public Provider {
 public:
  ProductProvider(const Algorithm& algorithm, int threads) : algorithm_(algorithm), threads_(threads) {}

  std::string_view name() const override { return algorithm_.name; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
              Depth depth) const override {
    Offer offer;
    try {
      const std::vector<Settings> choices = algorithm_.settings(problem, knobs, depth);
      for (const int64_t threaded : threading_choices(problem, knobs, depth, threads_)) {
        for (Settings settings : choices) {
          settings["threaded"] = threaded;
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
    return algorithm_.make(problem, tactic, checked_flag(tactic, "threaded") ? threads_ : 1);
  }

 private:
  const Algorithm& algorithm_;
  int threads_;
};

}  // namespace

std::vector<std::unique_ptr<Provider>> make_product_providers(int threads) {
  std::vector<std::unique_ptr<Provider>> providers;
  for (const Algorithm* algorithm :
       {&winograd_algorithm, &panels_algorithm, &depthwise_algorithm, &recurrent_algorithm}) {
    providers.push_back(std::make_unique<ProductProvider>(*algorithm, threads));
  }
  return providers;
}

}  // namespace ridgeline::cpu
