#include "builder/forks.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "builder/regions.h"
#include "knobs/builder_knobs.h"
#include "measure/comparison.h"
#include "runtime/ordering.h"

namespace ridgeline {
namespace {

using Names = std::set<std::string>;

constexpr int rounds = 7;
/// Kinds of fork that are not reached in this time stay on one stream.
constexpr std::chrono::seconds patience(2);

/// For each kind of fork, the ONNX nodes of the layers that it takes off the first stream. The kinds with the
/// most come first. A fork lasts until a layer has waited for all that came before it.
std::vector<Names> forks_of(const Executable& engine) {
  const Graph& graph = engine.graph();
  const Ordering ordering = order_layers(graph, engine.plan().route, engine.plan().device.kind);
  struct Fork {
    std::string problems;
    Names aside;
  };
  std::vector<Fork> forks;
  StreamSteps tails = no_steps;
  for (size_t i = 0; i < ordering.steps.size(); ++i) {
    const Schedule::Step& step = ordering.steps[i];
    const Node& node = graph.nodes[engine.layers()[step.layer].node];
    if (ordering.all_before(tails, i)) forks.emplace_back();
    tails[step.stream] = static_cast<int64_t>(i);
    forks.back().problems += problem_of(graph, node).key() + '\n';
    if (step.stream != 0) forks.back().aside.insert(node.sources.begin(), node.sources.end());
  }
  std::map<std::string, Names> alike;
  for (Fork& fork : forks) {
    if (!fork.aside.empty()) alike[fork.problems].merge(fork.aside);
  }
  std::vector<Names> kinds;
  for (auto& [problems, aside] : alike) kinds.push_back(std::move(aside));
  std::ranges::stable_sort(kinds, std::greater(), &Names::size);
  return kinds;
}

/// An engine with several streams has one segment.
std::unique_ptr<Replay> replay_of(Execution& execution) {
  std::unique_ptr<Replay> replay;
  execution.run([&](const std::vector<Launch>& launches, const std::vector<size_t>&) {
    replay = execution.executable().runtime().device().record(launches);
  });
  return replay;
}

class ForkJudge {
 public:
  ForkJudge(Execution& base, const std::vector<Tensor>& inputs, const std::function<void()>& tick)
      : base_(base.executable()), inputs_(inputs), tick_(tick), replay_(replay_of(base)) {
    for (const Node& node : base_.graph().nodes) names_.insert(node.sources.begin(), node.sources.end());
  }

  std::vector<std::string> globs_of(const Names& aside) const {
    Names others;
    std::ranges::set_difference(names_, aside, std::inserter(others, others.end()));
    return globs_for(aside, others);
  }

  Comparison compare(std::shared_ptr<const Executable> engine) const {
    Execution rival(std::move(engine));
    rival.set_inputs(inputs_);
    const std::unique_ptr<Replay> replay = replay_of(rival);
    const int runs = static_cast<int>(std::ceil(turn_ms / std::max(replay->run(), 1e-3)));
    std::vector<double> times, base_times;
    for (int round = 0; round < rounds; ++round) {
      tick_();
      base_times.push_back(replay_->run(runs));
      times.push_back(replay->run(runs));
    }
    return compare_rounds(times, base_times);
  }

  /// The base, with that many streams for these nodes.
  Comparison compare(const Names& aside, const std::string& streams) const {
    Plan plan = base_.plan();
    for (const std::string& glob : globs_of(aside))
      plan.route = plan.route.with(knobs::streams, streams, glob);
    return compare(std::make_shared<Executable>(base_.shared_runtime(), base_.graph(), std::move(plan)));
  }

 private:
  const Executable& base_;
  const std::vector<Tensor>& inputs_;
  const std::function<void()>& tick_;
  std::unique_ptr<Replay> replay_;
  Names names_;
};

}  // namespace

Contrast contrast_forks(Execution& base, std::shared_ptr<const Executable> spread,
                        const std::vector<Tensor>& inputs, const std::function<void()>& tick) {
  const auto end = std::chrono::steady_clock::now() + patience;
  const std::vector<Names> kinds = forks_of(*spread);
  const std::string streams(spread->plan().route.get(knobs::streams));
  const ForkJudge judge(base, inputs, tick);
  const Comparison everywhere = judge.compare(std::move(spread));
  Contrast contrast{1, everywhere.ratio, everywhere.faster() ? 1 - everywhere.ratio : 0};

  Names chosen;
  size_t count = 0;
  for (const Names& aside : kinds.size() > 1 ? std::span(kinds) : std::span<const Names>()) {
    if (std::chrono::steady_clock::now() > end) break;
    if (!judge.compare(aside, streams).faster()) continue;
    chosen.insert(aside.begin(), aside.end());
    ++count;
  }
  if (count == 0 || count == kinds.size()) return contrast;
  if (const Comparison some = judge.compare(chosen, streams);
      some.faster() && some.ratio < everywhere.ratio) {
    contrast.gain = 1 - some.ratio;
    contrast.globs = judge.globs_of(chosen);
  }
  return contrast;
}

}  // namespace ridgeline
