#include "runtime/heuristic.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "runtime/schedule.h"

namespace ridgeline {

Offer admissible_offer(const Provider& provider, const Query& query, Depth depth) {
  Offer offer;
  try {
    offer = provider.offer(query.problem, query.knobs, query.constraints.workspace, depth);
  } catch (const Error& error) {
    return Offer::decline(error.what());
  }
  if (query.constraints.deterministic && !offer.candidates.empty()) {
    std::erase_if(offer.candidates, [](const Candidate& candidate) { return !candidate.deterministic; });
    if (offer.candidates.empty()) offer.reason = "none of its tactics is deterministic";
  }
  return offer;
}

std::shared_ptr<const Kernel> usable_kernel(Runtime& runtime, const Query& query, const Tactic& tactic,
                                            std::string& failure) {
  try {
    std::shared_ptr<const Kernel> kernel = runtime.kernels().get(query.problem, tactic);
    if (kernel->workspace_bytes() <= query.constraints.workspace) return kernel;
    failure = fmt::format("it needs {} bytes of workspace", kernel->workspace_bytes());
  } catch (const Error& error) {
    failure = error.what();
  }
  return nullptr;
}

std::optional<Choice> first_usable(Runtime& runtime, const Query& query, Depth depth,
                                   const std::function<bool(const Tactic&)>& allowed,
                                   std::vector<std::string>& failures) {
  const auto first_of = [&](const Offer& offer) -> std::optional<Choice> {
    for (const Candidate& candidate : offer.candidates) {
      if (allowed && !allowed(candidate.tactic)) continue;
      std::string failure;
      if (auto kernel = usable_kernel(runtime, query, candidate.tactic, failure)) {
        return Choice{candidate.tactic, std::move(kernel)};
      }
      log::detail(failures.emplace_back(fmt::format("{}: {}", candidate.tactic.id(), failure)));
    }
    return std::nullopt;
  };
  std::vector<Offer> last_resorts;
  Offer predicted;
  const auto best_predicted = [&] {
    std::ranges::stable_sort(predicted.candidates, {}, &Candidate::predicted_ms);
    return first_of(std::exchange(predicted, {}));
  };
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers()) {
    Offer offer = admissible_offer(*provider, query, depth);
    if (offer.candidates.empty()) {
      failures.push_back(fmt::format("{}: {}", provider->name(), offer.reason));
    } else if (offer.last_resort) {
      last_resorts.push_back(std::move(offer));
    } else if (offer.candidates[0].predicted_ms > 0) {
      std::ranges::move(offer.candidates, std::back_inserter(predicted.candidates));
    } else {
      if (std::optional<Choice> choice = best_predicted()) return choice;
      if (std::optional<Choice> choice = first_of(offer)) return choice;
    }
  }
  if (std::optional<Choice> choice = best_predicted()) return choice;
  for (const Offer& offer : last_resorts) {
    if (std::optional<Choice> choice = first_of(offer)) return choice;
  }
  return std::nullopt;
}

Choice heuristic_choice(Runtime& runtime, const Query& query,
                        const std::function<bool(const Tactic&)>& allowed) {
  std::vector<std::string> failures;
  if (auto choice = first_usable(runtime, query, Depth::likely, allowed, failures)) return *std::move(choice);
  const std::string message =
      fmt::format("no tactic computes the {} of ONNX node '{}':\n  {}", op_name(query.problem.op),
                  query.knobs.layer.empty() ? "" : query.knobs.layer[0], fmt::join(failures, "\n  "));
  if (query.constraints == Constraints{}) throw InternalError("{}", message);
  throw UserError("{}\nRaise --workspace, or leave out --deterministic", message);
}

std::vector<Choice> stored_choices(Runtime& runtime, const Graph& graph, const Plan& plan) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  if (nodes.size() != plan.layers.size()) throw InternalError("the plan is not for this graph");
  std::map<std::string, std::vector<size_t>> by_kernel;
  for (size_t i = 0; i < nodes.size(); ++i) {
    by_kernel[plan.layers[i].tactic.id() + ' ' + problem_of(graph, graph.nodes[nodes[i]]).key()].push_back(i);
  }
  std::vector<std::vector<size_t>> groups;
  for (auto& [key, layers] : by_kernel) groups.push_back(std::move(layers));

  std::vector<Choice> choices(nodes.size());
  parallel_for(groups.size(), runtime.threads(), [&](size_t group) {
    const size_t first = groups[group].front();
    const Node& node = graph.nodes[nodes[first]];
    const Problem problem = problem_of(graph, node);
    const Query query{problem, {plan.route, node.sources}, plan.constraints};
    const Tactic& stored = plan.layers[first].tactic;
    std::string failure;
    Choice choice{stored, usable_kernel(runtime, query, stored, failure)};
    if (!choice.kernel) {
      choice = heuristic_choice(runtime, query);
      if (!stored.provider.empty()) {
        log::warning(
            fmt::format("tactic {} of layer '{}' cannot be had here ({}). {} was chosen again by "
                        "heuristic, so speed and loss are unverified",
                        stored.id(), node.name, failure, choice.tactic.id()));
      }
    }
    for (const size_t layer : groups[group]) choices[layer] = choice;
  });
  return choices;
}

}  // namespace ridgeline
