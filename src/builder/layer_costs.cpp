#include "builder/layer_costs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/quantiles.h"
#include "knobs/fitting_knobs.h"
#include "measure/layer_times.h"
#include "measure/metric.h"
#include "passes/fuse_blocks.h"
#include "passes/match.h"
#include "passes/target.h"

namespace ridgeline {
namespace {

using Clock = std::chrono::steady_clock;
using Tensors = std::vector<Tensor>;

/// However short the time, the layers are told apart at least this finely.
constexpr size_t fewest_groups = 8;

/// A layer that may be lowered or spared.
struct Unit {
  std::vector<std::string> sources;
  std::string problem;
};

std::vector<Unit> lowered_layers(const Executable& engine) {
  const Plan& plan = engine.plan();
  const passes::Target target(plan.route, plan.device);
  std::vector<Unit> units;
  for (const Node& node : engine.graph().nodes) {
    const passes::Target::Asked asked = target.asked_precision(node.sources);
    if (!is_matrix_op(node.op) || asked.by_name || asked.precision == Precision::fp32 ||
        node.precision != asked.precision)
      continue;
    units.push_back({node.sources, problem_of(engine.graph(), node).key()});
  }
  return units;
}

/// The milliseconds of an engine's layers, by their main ONNX node. A conversion has that of its reader.
std::map<std::string, double> times_by_node(Execution& context, const Tensors& inputs) {
  context.set_inputs(inputs);
  const std::vector<double> times = layer_times(context);
  const Executable& engine = context.executable();
  // Equal layers take equal times, so the median of theirs is less noisy than each one's own.
  std::map<std::string, std::vector<double>> by_problem;
  std::vector<std::pair<std::string, std::vector<double>*>> layers;
  for (size_t i = 0; i < times.size(); ++i) {
    const Node& node = engine.graph().nodes[engine.layers()[i].node];
    layers.emplace_back(node.sources[0], &by_problem[problem_of(engine.graph(), node).key()])
        .second->push_back(times[i]);
  }
  std::map<std::string, double> result;
  for (const auto& [name, equal] : layers) result[name] += median(*equal);
  return result;
}

class Prober {
 public:
  Prober(Builder& builder, const Findings& findings, const std::vector<Unit>& units,
         const std::vector<Tensors>& samples)
      : builder_(builder), findings_(findings), units_(units), samples_(samples) {}

  /// The engine of `route` in which only the units `lowered` are lowered.
  Execution engine(const Route& route, std::span<const size_t> lowered) const {
    Findings findings = findings_;
    for (size_t i = 0; i < units_.size(); ++i) {
      if (std::ranges::count(lowered, i) == 0) findings.spared.push_back({units_[i].sources});
    }
    return Execution(builder_.load(builder_.plan(route, {}, findings)));
  }

  std::vector<Tensors> outputs(const Route& route, std::span<const size_t> lowered) const {
    Execution context = engine(route, lowered);
    std::vector<Tensors> all;
    for (const Tensors& inputs : samples_) all.push_back(context.infer(inputs));
    return all;
  }

 private:
  Builder& builder_;
  const Findings& findings_;
  const std::vector<Unit>& units_;
  const std::vector<Tensors>& samples_;
};

double mean_squared_loss(const std::vector<Tensors>& outputs, const std::vector<Tensors>& references) {
  double sum = 0;
  for (size_t i = 0; i < outputs.size(); ++i) sum += std::pow(relative_error(outputs[i], references[i]), 2);
  return sum / static_cast<double>(outputs.size());
}

}  // namespace

double relative_error(const Tensors& outputs, const Tensors& references) {
  LossMeter worst(Metric::rel_l2);
  for (size_t i = 0; i < outputs.size(); ++i) worst.add(outputs[i], references[i]);
  return worst.loss();
}

Route arithmetic_of(const Route& route) {
  Route result;
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob->stage == Knob::Stage::precision)
      result = result.with(*setting.knob, setting.value, setting.glob);
  }
  return passes::without_blocks(result);
}

std::vector<LayerCost> measure_layer_costs(Builder& builder, const Route& route, const Findings& findings,
                                           const std::vector<Tensors>& samples, const Pacing& pacing) {
  const Route timed = arithmetic_of(route);
  std::vector<Unit> units;
  std::vector<LayerCost> costs;
  const Prober prober(builder, findings, units, samples);
  const auto report = [&](size_t done) {
    if (pacing.progress) pacing.progress(done, units.size());
  };
  {
    Execution narrow = prober.engine(timed, {});
    units = lowered_layers(narrow.executable());
    if (units.empty()) return {};
    report(0);
    std::map<std::string, double> after = times_by_node(narrow, samples[0]);
    report(0);
    Execution wide = prober.engine(timed, {});
    std::map<std::string, double> before = times_by_node(wide, samples[0]);
    for (const Unit& unit : units)
      costs.push_back({unit.sources, 0, before[unit.sources[0]] - after[unit.sources[0]]});
  }

  // Nothing else is narrowed, so that no other error hides the layer's own.
  const Route alone = timed.with(knobs::fallback, "fp32").with(knobs::narrow_activations, "off");
  const std::vector<Tensors> references = prober.outputs(alone, {});
  std::vector<size_t> order(units.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) -> const std::string& { return units[i].problem; });

  const Clock::time_point start = Clock::now();
  for (size_t done = 0, probes = 0; done < order.size(); ++probes) {
    report(done);
    size_t size = 1;
    if (pacing.deadline && probes > 0) {
      const double affordable =
          std::chrono::duration<double>(*pacing.deadline - Clock::now()) * probes / (Clock::now() - start);
      size = std::min<size_t>(std::ceil((order.size() - done) / std::max(affordable, 1.0)),
                              ceil_div(order.size(), fewest_groups));
    }
    const std::span group = std::span(order).subspan(done, std::min(size, order.size() - done));
    const double each =
        mean_squared_loss(prober.outputs(alone, group), references) / static_cast<double>(group.size());
    for (const size_t i : group) costs[i].error = std::sqrt(each);
    done += group.size();
  }
  return costs;
}

std::vector<KeptWide> spare_layers(const std::vector<LayerCost>& costs, double budget) {
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    return costs[i].saved_ms > 0 ? costs[i].error * costs[i].error / costs[i].saved_ms : INFINITY;
  });
  std::map<size_t, std::string> reasons;
  double spent = 0;
  for (const size_t i : order) {
    const auto& [sources, error, saved_ms] = costs[i];
    if (saved_ms <= 0) {
      reasons[i] = "lowering it saves no time";
    } else if (std::isfinite(error) && spent + error * error <= budget * budget) {
      spent += error * error;
    } else {
      reasons[i] = fmt::format("lowering it would add an error of {:.2g} to save {:.2g} ms", error, saved_ms);
    }
  }
  std::vector<KeptWide> spared;
  for (auto& [i, reason] : reasons) spared.push_back({costs[i].sources, std::move(reason)});
  return spared;
}

}  // namespace ridgeline
