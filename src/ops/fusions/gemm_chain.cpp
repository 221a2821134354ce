#include "ops/fusions/gemm_chain.h"

#include <algorithm>

namespace ridgeline {

std::optional<GemmChain> GemmChain::of(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  if (composite == nullptr || composite->name != name) return std::nullopt;
  const std::vector<Composite::Step>& body = composite->body;
  const auto step_behind = [&](int64_t step, size_t input) -> std::optional<int64_t> {
    const std::vector<int64_t>& inputs = body.at(step).inputs;
    return input < inputs.size() && inputs[input] < 0 ? std::optional(Composite::result_of(inputs[input]))
                                                      : std::nullopt;
  };
  GemmChain chain{step_behind(composite->main, Conv::x), step_behind(composite->main, Conv::residual),
                  std::nullopt, composite->main};
  if (step_behind(std::ssize(body) - 1, Conv::x) == chain.middle) chain.tail = std::ssize(body) - 1;
  const int64_t links = (chain.head ? 1 : 0) + (chain.shortcut ? 1 : 0) + (chain.tail ? 1 : 0);
  int64_t inner_reads = 0;
  for (const Composite::Step& step : body) {
    if (quantised_of(step.op) == nullptr || step.op.index() != body[0].op.index()) return std::nullopt;
    inner_reads += std::ranges::count_if(step.inputs, [](int64_t source) { return source < 0; });
  }
  const int64_t last = chain.tail.value_or(chain.middle);
  const bool gives_results =
      composite->results == Shape{last} || (chain.tail && composite->results == Shape{chain.middle, last});
  return std::ssize(body) == links + 1 && inner_reads == links && gives_results ? std::optional(chain)
                                                                                : std::nullopt;
}

}  // namespace ridgeline
