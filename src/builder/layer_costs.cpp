#include "builder/layer_costs.h"

#include <algorithm>
#include <cmath>
#include <map>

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

/// Another form must change a layer's time by this share of it to be worth measuring.
constexpr double worth_a_form = 0.05;

/// A layer that may be lowered or spared.
struct Unit {
  std::vector<std::string> sources;
  std::string problem;
  bool is_packed;
};

std::vector<Unit> lowered_layers(const Executable& engine) {
  const Plan& plan = engine.plan();
  const passes::Target target(plan.route, plan.device);
  std::vector<Unit> units;
  for (const Node& node : engine.graph().nodes) {
    const passes::Target::Asked asked = target.asked_precision(node.sources);
    const bool is_packed = main_as<PackedMatMul>(node.op) != nullptr;
    const bool is_lowered = (asked.precision != Precision::fp32 && node.precision == asked.precision) ||
                            (is_packed && (target.weight_bits(node.sources) || is_8_bit(asked.precision)));
    if (is_matrix_op(node.op) && !asked.by_name && is_lowered)
      units.push_back({node.sources, problem_of(engine.graph(), node).key(), is_packed});
  }
  return units;
}

struct Alternative {
  Form form;
  /// If it does, it must be faster than the route's form. Else it need only be faster than the fallback.
  bool loses_more = false;
};

/// The other forms of a packed matmul. None has fewer bits than the route asks.
std::vector<Alternative> alternatives_to(const Route& route, const DeviceInfo& device) {
  const bool rounds_inputs = route.get(knobs::precision) == "int8";
  const bool has_nibbles = route.get(knobs::weight_precision) == "int4";
  std::vector<Alternative> all;
  if (has_nibbles) all.push_back({{{&knobs::weight_precision, "int8"}}});
  if (may_choose_static(route, device)) {
    all.push_back({{{&knobs::input_scales, "static"}}, true});
    if (!device.abilities.tensor_core_8_bits) all.push_back({{{&knobs::input_scales, "token"}}, true});
  }
  const std::string_view floats =
      name_of(device.abilities.narrows_8_bit_results ? passes::Target(route, device).precision({}, DType::f32)
                                                     : Precision::fp32);
  if (rounds_inputs) all.push_back({{{&knobs::precision, floats}, {&knobs::weight_precision, "int8"}}});
  return all;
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

  /// The engine of `route` in which only those layers are lowered.
  Execution engine(const Route& route, std::span<const LayerCost* const> lowered) const {
    Findings findings = findings_;
    for (const LayerCost* layer : lowered) add_form(findings, *layer);
    for (const Unit& unit : units_) {
      if (std::ranges::count(lowered, unit.sources, &LayerCost::sources) == 0)
        findings.spared.push_back({unit.sources});
    }
    return Execution(builder_.load(builder_.plan(route, {}, findings)));
  }

  std::vector<Tensors> outputs(const Route& route, std::span<const LayerCost* const> lowered) const {
    Execution context = engine(route, lowered);
    std::vector<Tensors> all;
    for (const Tensors& inputs : samples_) all.push_back(context.infer(inputs));
    return all;
  }

  /// By their main ONNX nodes, with every packed layer in that form, and the others in the route's.
  std::map<std::string, double> times(const Route& route, const Form& form) const {
    Findings findings = findings_;
    for (const Unit& unit : units_) {
      if (unit.is_packed) add_form(findings, {.sources = unit.sources, .form = form});
    }
    Execution context(builder_.load(builder_.plan(route, {}, findings)));
    return times_by_node(context, samples_[0]);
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

void add_form(Findings& findings, const LayerCost& layer) {
  for (const auto& [knob, value] : layer.form)
    findings.forms.push_back({layer.sources, std::string(knob->name), std::string(value)});
}

bool may_choose_static(const Route& route, const DeviceInfo& device) {
  const auto is_pinned = [](const Route::Setting& setting) { return setting.knob == &knobs::input_scales; };
  return device.abilities.packed_gemms && route.get(knobs::precision) == "int8" &&
         route.get(knobs::weight_precision) != "int4" && std::ranges::none_of(route.settings(), is_pinned);
}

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
    if (pacing.progress) pacing.progress(done, std::max(units.size(), costs.size()));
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
    const bool has_packed = std::ranges::any_of(units, &Unit::is_packed);
    for (const auto& [form, loses_more] :
         has_packed ? alternatives_to(route, builder.device()) : std::vector<Alternative>()) {
      report(0);
      std::map<std::string, double> other = prober.times(timed, form);
      for (const Unit& unit : units) {
        const std::string& name = unit.sources[0];
        const double rival = loses_more ? std::min(before[name], after[name]) : before[name];
        if (unit.is_packed && other.contains(name) && other[name] < (1 - worth_a_form) * rival)
          costs.push_back({unit.sources, 0, before[name] - other[name], form});
      }
    }
  }

  // Nothing else is narrowed, so that no other error hides the layer's own.
  const Route alone = timed.with(knobs::fallback, "fp32").with(knobs::narrow_activations, "off");
  const std::vector<Tensors> references = prober.outputs(alone, {});
  std::vector<LayerCost*> order;
  for (LayerCost& cost : costs) order.push_back(&cost);
  std::ranges::stable_sort(order, {}, [&](const LayerCost* cost) {
    // The entries of each form follow each other.
    return std::pair(std::ranges::find(costs, cost->form, &LayerCost::form),
                     std::string_view(std::ranges::find(units, cost->sources, &Unit::sources)->problem));
  });

  const Clock::time_point start = Clock::now();
  for (size_t done = 0, probes = 0; done < order.size(); ++probes) {
    report(done);
    size_t size = 1;
    if (pacing.deadline && probes > 0) {
      const double affordable =
          std::chrono::duration<double>(*pacing.deadline - Clock::now()) * probes / (Clock::now() - start);
      size = std::min<size_t>(std::ceil((order.size() - done) / std::max(affordable, 1.0)),
                              ceil_div(units.size(), fewest_groups));
    }
    std::span group = std::span(order).subspan(done, std::min(size, order.size() - done));
    while (group.back()->form != group[0]->form) group = group.first(group.size() - 1);
    const double each =
        mean_squared_loss(prober.outputs(alone, group), references) / static_cast<double>(group.size());
    for (LayerCost* cost : group) cost->error = std::sqrt(each);
    done += group.size();
  }
  return costs;
}

}  // namespace ridgeline
