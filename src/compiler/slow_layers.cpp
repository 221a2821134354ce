#include "compiler/slow_layers.h"

#include <fmt/format.h>

#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "heuristic/traits.h"
#include "measure/layer_times.h"
#include "runtime/context.h"
#include "runtime/heuristic.h"

namespace ridgeline::compiler {
namespace {

constexpr double least_share = 0.1;
constexpr double most_floors = 5;
/// A layer that takes less is not worth a user's attention, and its time is mostly noise.
constexpr double least_ms = 0.05;
/// What a last resort is taken to cost, in floors, until it has been timed.
constexpr double last_resort_floors = 50;
/// An engine that is expected to take longer is timed once, or not at all.
constexpr double longest_repeated_ms = 20, longest_timed_ms = 200;

Problem problem_at(const Executable& engine, size_t layer) {
  return problem_of(engine.graph(), engine.graph().nodes[engine.layers()[layer].node]);
}

double sum_of(const std::vector<double>& times) { return std::reduce(times.begin(), times.end()); }

void name_slow_layers_of(const std::shared_ptr<const Executable>& engine, const Samples& samples) {
  std::vector<double> floors, times;
  std::vector<bool> last_resorts;
  for (size_t i = 0; i < engine->layers().size(); ++i) {
    floors.push_back(Traits(problem_at(*engine, i), engine->runtime().device().info()).floor_ms());
    last_resorts.push_back(
        is_last_resort(engine->runtime().device(), problem_at(*engine, i), engine->plan().layers[i].tactic));
    times.push_back(floors[i] * (last_resorts[i] ? last_resort_floors : 1));
  }
  const double expected_ms = sum_of(times);
  const bool timed = expected_ms <= longest_timed_ms;
  if (timed) {
    Execution execution(engine);
    execution.infer(samples.load(0).inputs);
    times = layer_times(execution, expected_ms <= longest_repeated_ms ? 3 : 1);
  }
  const double total = sum_of(times);
  for (size_t i = 0; i < times.size(); ++i) {
    if (times[i] < std::max(least_share * total, least_ms)) continue;
    if (!last_resorts[i] && times[i] <= most_floors * floors[i]) continue;
    const Plan::Layer& layer = engine->plan().layers[i];
    const std::string cause = last_resorts[i]
                                  ? "it runs on a last-resort kernel"
                                  : fmt::format("that is {:.0f} times its floor", times[i] / floors[i]);
    log::note(fmt::format(
        "Slow layer: the {} '{}' {} {:.0f}% of the engine's time, and {}. "
        "'ridgeline tactics' shows what else could run it",
        layer.op, layer.name, timed ? "takes" : "is expected to take", 100 * times[i] / total, cause));
  }
}

}  // namespace

bool is_last_resort(const Device& device, const Problem& problem, const Tactic& tactic) {
  const Route plain;
  for (const std::unique_ptr<Provider>& provider : device.providers()) {
    // A library is slow to ask, and is chosen as a last resort only by a pin.
    if (provider->name() != tactic.provider || provider->is_library()) continue;
    return admissible_offer(*provider, {problem, {plain}, {}}, Depth::likely).last_resort;
  }
  return false;
}

void name_slow_layers(Builder& builder, const Plan& plan, const Samples& samples) {
  if (builder.device().kind == DeviceKind::reference) return;
  // This is advice, so an engine that cannot run here and now is still written.
  try {
    name_slow_layers_of(builder.load(plan), samples);
  } catch (const UserError& error) {
    log::detail(fmt::format("The layers were not timed: {}", error.what()));
  } catch (const std::bad_alloc&) {
    log::detail("The layers were not timed, for lack of memory");
  }
}

}  // namespace ridgeline::compiler
