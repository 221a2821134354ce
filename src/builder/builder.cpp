#include "builder/builder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "builder/in_place_timing.h"
#include "builder/selector.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"
#include "runtime/engine_file.h"
#include "runtime/state_pairs.h"
#include "runtime/validate.h"
#include "tactics/plugin_provider.h"

namespace ridgeline {
namespace {

Lowered lower_for(const Graph& graph, const Plan& plan) {
  return lower(graph, plan.route, plan.device, plan.findings);
}

Graph wide_graph_for(const Graph& graph, const Plan& plan, const Graph& narrow) {
  return lower_wide(graph, plan.route, plan.device, plan.findings, narrow);
}

/// Those of `bounds` that a call must be checked against. A cache that grows holds the engine's own results,
/// and would cost more to read at each step.
std::vector<InputBounds> needed_bounds(std::vector<InputBounds> bounds, const Lowered& lowered) {
  const Graph& graph = lowered.graph;
  std::vector<std::string> names = lowered.calibrated_inputs;
  for (const PortPair& pair : names.empty() ? std::vector<PortPair>() : find_state_pairs(graph)) {
    const Port& past = graph.inputs[pair.input];
    if (graph[past.value].shape != graph[graph.outputs[pair.output].value].shape)
      std::erase(names, past.name);
  }
  std::erase_if(bounds, [&](const InputBounds& one) { return std::ranges::count(names, one.input) == 0; });
  return bounds;
}

bool same_types(const Graph& a, const Graph& b) {
  return std::ranges::equal(a.nodes, b.nodes, {}, &Node::precision, &Node::precision) &&
         std::ranges::equal(a.values, b.values, {}, &Value::type, &Value::type);
}

/// Sets the plan's layers, without their tactics, and what is kept wide.
void describe_layers(Plan& plan, const Lowered& lowered) {
  plan.layers = unchosen_layers(lowered.graph);
  plan.kept_wide = lowered.kept_wide;
}

void set_tactics(Plan& plan, const std::vector<Choice>& choices) {
  for (size_t i = 0; i < choices.size(); ++i) plan.layers[i].tactic = choices[i].tactic;
}

PluginVersions plugins_used(const Graph& imported, const Plan& plan) {
  PluginVersions all = plugin_versions();
  std::erase_if(all, [&](const auto& plugin) {
    const auto defines = [&](const Node& node) {
      const auto* op = std::get_if<PluginOp>(&node.op);
      return op != nullptr && op->plugin == plugin.first;
    };
    const auto serves = [provider = std::string(plugin_prefix) + plugin.first](const Plan::Layer& layer) {
      return layer.tactic.provider == provider;
    };
    return std::ranges::none_of(imported.nodes, defines) && std::ranges::none_of(plan.layers, serves);
  });
  return all;
}

/// Where a value's first element lies, without names or ids that do not change what runs.
std::string whereabouts(const Graph& graph, const Schedule& schedule, ValueId id) {
  if (id == no_value) return "none";
  const ValueId storage = graph.storage_of(id);
  const std::optional<Constant>& constant = graph[storage].constant;
  return fmt::format("{}+{}", constant ? constant->id().hex() : std::to_string(schedule.offsets[storage]),
                     graph[id].offset);
}

std::vector<std::string> names_in(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    names.insert(names.end(), node.sources.begin(), node.sources.end());
    if (!node.name.empty()) names.push_back(node.name);
  }
  return names;
}

}  // namespace

struct Builder::State {
  std::shared_ptr<Runtime> runtime;
  Graph graph;
  Hash model;
  Constraints constraints;
  TimingCache cache;
  size_t unmeasured = 0;

  /// A plan is usually fingerprinted and loaded just after it is made, so the last lowering is kept.
  struct Latest {
    Route route;
    DeviceInfo device;
    Findings findings;
    Lowered lowered;
    /// Keeps the plan's kernels from being evicted before it is loaded.
    std::vector<Choice> choices;
  };
  std::optional<Latest> latest;

  const Lowered& lowered(const Plan& plan) {
    if (latest) latest->findings.guard = plan.findings.guard;
    if (!latest || latest->route != plan.route || latest->device != plan.device ||
        latest->findings != plan.findings) {
      latest = {plan.route, plan.device, plan.findings, lower_for(graph, plan)};
    }
    return latest->lowered;
  }

  const Graph& graph_of(const Plan& plan) {
    const Graph& result = lowered(plan).graph;
    if (!has_layers_of(plan, result)) throw InternalError("the plan is not for this graph");
    return result;
  }
};

Builder::Builder(std::shared_ptr<Device> device, Graph graph, Hash model, const BuilderOptions& options)
    : Builder(std::make_shared<Runtime>(std::move(device), options.threads, options.database),
              std::move(graph), model, options) {}

Builder::Builder(std::shared_ptr<Runtime> runtime, Graph graph, Hash model, const BuilderOptions& options) {
  TimingCache cache(options.timing_cache, runtime->device().info());
  cache.tell_if_foreign(options.timing_cache);
  state_ = std::make_unique<State>(std::move(runtime), std::move(graph), model, options.constraints,
                                   std::move(cache));
}

Builder::Builder(Builder&&) noexcept = default;
Builder::~Builder() = default;

const DeviceInfo& Builder::device() const { return state_->runtime->device().info(); }
const Graph& Builder::graph() const { return state_->graph; }
const Constraints& Builder::constraints() const { return state_->constraints; }
const std::shared_ptr<Runtime>& Builder::shared_runtime() const { return state_->runtime; }
TimingCache& Builder::timings() const { return state_->cache; }
size_t Builder::unmeasured() const { return state_->unmeasured; }

Plan Builder::plan(const Route& route, const Pacing& pacing, const Findings& findings) {
  check_precisions(route, device());
  Plan plan{.release = std::string(version()),
            .model = state_->model.hex(),
            .device = device(),
            .constraints = state_->constraints,
            .route = route,
            .findings = findings};
  plan.findings.fragile.clear();
  plan.findings.guard.clear();
  plan.shapes = graph().typical_shapes();
  plan.range = graph().range;
  if (!findings.fragile.empty()) {
    const Graph without = state_->lowered(plan).graph;
    plan.findings.fragile = findings.fragile;
    if (same_types(without, state_->lowered(plan).graph)) plan.findings.fragile.clear();
  }
  const Lowered& lowered = state_->lowered(plan);
  describe_layers(plan, lowered);
  if (plan.constraints.guard) plan.findings.guard = needed_bounds(findings.guard, lowered);
  Selection selection =
      select_tactics(*state_->runtime, state_->cache, lowered.graph, route, plan.constraints, pacing);
  settle_in_place(selection, state_->runtime, state_->cache, graph(), lowered.graph, plan, pacing);
  set_tactics(plan, selection.choices);
  plan.plugins = plugins_used(graph(), plan);
  state_->unmeasured = selection.unmeasured;
  state_->latest->choices = std::move(selection.choices);
  state_->runtime->trim();
  return plan;
}

Hash Builder::fingerprint(const Plan& plan) {
  const Graph& graph = state_->graph_of(plan);
  const std::vector<Choice> choices = stored_choices(*state_->runtime, graph, plan);
  std::vector<int64_t> workspaces;
  for (const Choice& choice : choices) workspaces.push_back(choice.kernel->workspace_bytes());
  const Schedule schedule = make_schedule(graph, workspaces, plan.route, device().kind);

  const std::vector<size_t> nodes = layer_nodes(graph);
  std::string text = std::to_string(schedule.alignment);
  const auto add = [&](ValueId id) { text += ' ' + whereabouts(graph, schedule, id); };
  for (const Schedule::Step& step : schedule.steps) {
    const Node& node = graph.nodes[nodes[step.layer]];
    text += fmt::format("\n{} {} {} {} {}", problem_of(graph, node).key(), choices[step.layer].tactic.id(),
                        step.stream, step.after, step.workspace);
    if (step.backwards) text += " backwards";
    std::ranges::for_each(node.inputs, add);
    std::ranges::for_each(node.outputs, add);
  }
  for (const Node& node : graph.nodes) {
    if (is_control(node.op)) std::ranges::for_each(node.inputs, add);
  }
  std::ranges::for_each(graph.inputs, add, &Port::value);
  std::ranges::for_each(graph.outputs, add, &Port::value);
  return hash_of(text);
}

std::shared_ptr<Engine> Builder::engine(const Plan& plan) { return std::make_shared<Engine>(load(plan)); }

std::shared_ptr<const Executable> Builder::load(const Plan& plan) {
  const Graph& narrow = state_->graph_of(plan);
  Guard::WideGraph wide;
  if (!plan.findings.guard.empty())
    wide = [imported = graph(), plan, narrow] { return wide_graph_for(imported, plan, narrow); };
  return std::make_shared<const Executable>(state_->runtime, narrow, plan, std::move(wide));
}

Plan Builder::adopt(const Plan& plan) {
  Plan adopted = plan;
  adopted.range = graph().range;
  // Channel blocks that this device's kernels do not take would leave every convolution to the slowest ones.
  if (plan.device.channel_block != device().channel_block) adopted.device = device();
  const Lowered& lowered = state_->lowered(adopted);
  describe_layers(adopted, lowered);

  std::map<std::string_view, const Plan::Layer*> stored;
  for (const Plan::Layer& layer : plan.layers) stored[layer.name] = &layer;
  size_t unknown = 0;
  for (Plan::Layer& layer : adopted.layers) {
    const auto found = stored.find(layer.name);
    if (found != stored.end() && found->second->op == layer.op &&
        found->second->precision == layer.precision) {
      layer.tactic = found->second->tactic;
    } else {
      ++unknown;
    }
  }
  if (unknown > 0) {
    log::warning(
        fmt::format("the plan's route gives {} layers here that the plan does not list. Their tactics are "
                    "chosen by heuristic, so speed and loss are unverified",
                    unknown));
  }
  state_->latest->choices = stored_choices(*state_->runtime, lowered.graph, adopted);
  set_tactics(adopted, state_->latest->choices);
  adopted.plugins = plugins_used(graph(), adopted);
  if (adopted.layers == plan.layers && adopted.plugins == plan.plugins && adopted.device == plan.device &&
      adopted.range == plan.range)
    return plan;
  adopted.evidence.reset();
  return adopted;
}

Graph lowered_graph(const Graph& graph, const Plan& plan) { return lower_for(graph, plan).graph; }

StoredEngine lowered_engine(const Graph& graph, const Plan& plan) {
  StoredEngine engine{lowered_graph(graph, plan), plan};
  if (!plan.findings.guard.empty()) engine.wide = wide_graph_for(graph, plan, engine.graph);
  return engine;
}

void save_engine(AtomicFile& file, const Graph& graph, const Plan& plan) {
  write_engine(file, {lowered_engine(graph, plan)});
}

bool matches_a_layer(const Graph& graph, std::string_view glob) {
  return std::ranges::any_of(names_in(graph),
                             [&](const std::string& name) { return glob_matches(glob, name); });
}

void check_glob(const Graph& graph, std::string_view glob) {
  if (matches_a_layer(graph, glob)) return;
  const std::vector<std::string> names = names_in(graph);
  throw UserError(
      "'{}' matches no layer. {}'ridgeline tactics MODEL.onnx' lists the layers with their ONNX names", glob,
      names.empty() ? "" : fmt::format("Did you mean '{}'? ", nearest_name(glob, names)));
}

void check_globs(const Graph& graph, const Route& route) {
  for (const Route::Setting& setting : route.settings()) {
    if (!setting.glob.empty()) check_glob(graph, setting.glob);
  }
}

Precision parse_precision(std::string_view name, const DeviceInfo* device) {
  const std::span<const std::string_view> names = names_of(Precision{});
  std::vector<std::string_view> available(names.begin(), names.end());
  if (device != nullptr) {
    available.clear();
    for (const Precision precision : device->precisions) available.push_back(name_of(precision));
  }
  const auto found = std::ranges::find(names, name);
  if (std::ranges::count(available, name) > 0) return static_cast<Precision>(found - names.begin());
  if (found == names.end())
    throw UserError("there is no precision '{}'. Choose from {}", name, fmt::join(available, ", "));
  throw UserError("{} has no {}. Choose from {}", device_text(*device), name, fmt::join(available, ", "));
}

void check_precisions(const Route& route, const DeviceInfo& device) {
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob == &knobs::precision || setting.knob == &knobs::fallback)
      parse_precision(setting.value, &device);
  }
}

}  // namespace ridgeline
