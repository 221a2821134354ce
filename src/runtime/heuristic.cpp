#include "runtime/heuristic.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/quantiles.h"
#include "heuristic/ranker.h"
#include "runtime/schedule.h"
#include "tactics/plugin_provider.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t timed_rankings = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// A GPU's knobs narrow what is offered, but the CPU's only reorder it, which a database would undo. This is
/// the tactic that the providers put first, if it is the route that makes them.
std::optional<Tactic> steered_choice(Runtime& runtime, const Query& query, Depth depth,
                                     const std::vector<Offer>& offers) {
  const auto steers = [&](const Route::Setting& setting) {
    return setting.knob->devices == Knob::Devices::cpu && setting.knob->stage != Knob::Stage::fusion &&
           query.knobs.get(*setting.knob) != setting.knob->default_value;
  };
  const DeviceInfo& device = runtime.device().info();
  if (device.kind != DeviceKind::cpu || std::ranges::none_of(query.knobs.route.settings(), steers))
    return std::nullopt;
  const Route plain;
  std::vector<Offer> usual;
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers())
    usual.push_back(admissible_offer(*provider, {query.problem, {plain}, query.constraints}, depth));
  const Traits traits(query.problem, device);
  Tactic first = rank_by_model(offers, traits).at(0).candidate.tactic;
  return first != rank_by_model(std::move(usual), traits).at(0).candidate.tactic
             ? std::optional(std::move(first))
             : std::nullopt;
}

/// Asks each provider whose offer is not `given`.
Ranking rank_offers(Runtime& runtime, const Query& query, Depth depth,
                    std::map<const Provider*, Offer> given) {
  Ranking ranking;
  std::vector<Offer> offers;
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers()) {
    const auto known = given.find(provider.get());
    Offer& offer = offers.emplace_back(known != given.end() ? std::move(known->second)
                                                            : admissible_offer(*provider, query, depth));
    if (offer.candidates.empty())
      ranking.refusals.push_back({std::string(provider->name()), std::move(offer.reason)});
  }
  const std::optional<Tactic> steered = steered_choice(runtime, query, depth, offers);
  ranking.tactics = runtime.ranker().rank(query.problem, std::move(offers));
  if (steered)
    std::ranges::stable_partition(ranking.tactics,
                                  [&](const Ranked& one) { return one.candidate.tactic == *steered; });
  ranking.steered = steered.has_value();
  return ranking;
}

/// Warns, once, if only the workspace limit left `query` to a last resort.
void warn_of_tight_workspace(Runtime& runtime, const Query& query, Depth depth) {
  std::atomic_flag& warned = runtime.warned_of_workspace;
  const Constraints roomy{.deterministic = query.constraints.deterministic};
  if (warned.test() || query.constraints.workspace >= roomy.workspace) return;
  const Ranking ranking = rank_query(runtime, {query.problem, query.knobs, roomy}, depth);
  if (ranking.tactics.at(0).last_resort || warned.test_and_set()) return;
  const bool is_block = std::holds_alternative<Composite>(query.problem.op) && is_matrix_op(query.problem.op);
  log::warning(
      fmt::format("the {} of ONNX node '{}' gets the slow generic kernel, as the others need more than "
                  "--workspace. Raise that{}",
                  op_name(query.problem.op), query.knobs.layer.empty() ? "" : query.knobs.layer[0],
                  is_block ? ", or use -fuse_expansion=off -fuse_means=off -fuse_gate=off" : ""));
}

/// A missing plugin's tactics are chosen again, but nothing can stand in for its operators.
void require_plugins(const Graph& graph, const Plan& plan) {
  PluginVersions needed;
  for (const Node& node : graph.nodes) {
    const auto* op = std::get_if<PluginOp>(&node.op);
    if (op != nullptr && plan.plugins.contains(op->plugin)) needed[op->plugin] = plan.plugins.at(op->plugin);
  }
  if (const std::string missing = missing_plugins_text(needed); !missing.empty())
    throw UserError("the engine cannot run, since {}", missing);
}

}  // namespace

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

Ranking rank_query(Runtime& runtime, const Query& query, Depth depth) {
  return rank_offers(runtime, query, depth, {});
}

Ranking rank_ahead(Runtime& runtime, const Query& query, Depth depth) {
  std::vector<Offer> offers;
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers())
    offers.push_back(provider->compiles_ahead() ? admissible_offer(*provider, query, depth) : Offer());
  if (std::ranges::all_of(offers, [](const Offer& offer) { return offer.candidates.empty(); })) return {};
  return {runtime.ranker().rank(query.problem, std::move(offers))};
}

std::pair<Ranking, RankingTimes> timed_ranking(Runtime& runtime, const Query& query) {
  const Clock::time_point asked = Clock::now();
  std::map<const Provider*, Offer> of_libraries;
  for (const std::unique_ptr<Provider>& provider : runtime.device().providers()) {
    if (provider->is_library())
      of_libraries[provider.get()] = admissible_offer(*provider, query, Depth::likely);
  }
  const double library_ms = milliseconds_since(asked);
  std::vector<double> times;
  Ranking last;
  while (times.size() < timed_rankings) {
    std::map<const Provider*, Offer> given = of_libraries;
    const Clock::time_point start = Clock::now();
    Ranking ranking = rank_offers(runtime, query, Depth::likely, std::move(given));
    times.push_back(milliseconds_since(start));
    last = std::move(ranking);
  }
  return {std::move(last), RankingTimes{library_ms, median(times)}};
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
  const Ranking ranking = rank_query(runtime, query, depth);
  for (const auto& [provider, reason] : ranking.refusals)
    failures.push_back(fmt::format("{}: {}", provider, reason));
  for (const Ranked& ranked : ranking.tactics) {
    const Tactic& tactic = ranked.candidate.tactic;
    if (allowed && !allowed(tactic)) continue;
    std::string failure;
    if (auto kernel = usable_kernel(runtime, query, tactic, failure)) {
      if (ranked.last_resort && !allowed) warn_of_tight_workspace(runtime, query, depth);
      return Choice{tactic, std::move(kernel)};
    }
    log::detail(failures.emplace_back(fmt::format("{}: {}", tactic.id(), failure)));
  }
  return std::nullopt;
}

Choice heuristic_choice(Runtime& runtime, const Query& query,
                        const std::function<bool(const Tactic&)>& allowed) {
  std::vector<std::string> failures;
  if (auto choice = first_usable(runtime, query, Depth::likely, allowed, failures)) return *std::move(choice);
  const std::string message =
      fmt::format("no tactic computes the {} of ONNX node '{}': {}", op_name(query.problem.op),
                  query.knobs.layer.empty() ? "" : query.knobs.layer[0], fmt::join(failures, "; "));
  if (const auto* op = std::get_if<PluginOp>(&query.problem.op)) {
    const std::string provider = fmt::format("{}{}: ", plugin_prefix, op->plugin);
    std::erase_if(failures, [&](const std::string& failure) { return !failure.starts_with(provider); });
    if (failures.empty()) failures.push_back(fmt::format("the plugin '{}' is not loaded", op->plugin));
    throw UserError("node '{}' ({}) cannot run: {}", query.knobs.layer[0], op->type,
                    fmt::join(failures, "; "));
  }
  if (query.constraints == Constraints{.guard = query.constraints.guard}) throw InternalError("{}", message);
  throw UserError("{}\nRaise --workspace, or leave out --deterministic", message);
}

std::vector<Choice> stored_choices(Runtime& runtime, const Graph& graph, const Plan& plan) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  if (nodes.size() != plan.layers.size()) throw InternalError("the plan is not for this graph");
  require_plugins(graph, plan);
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
