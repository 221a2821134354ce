#include "compiler/report.h"

#include <fmt/ranges.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "builder/builder.h"
#include "builder/roofline.h"
#include "compiler/call.h"
#include "compiler/imported.h"
#include "compiler/model_inputs.h"
#include "compiler/output_files.h"
#include "compiler/precision_reason.h"
#include "compiler/sample_sheet.h"
#include "compiler/tuning/stored_study.h"
#include "compiler/tuning/winner.h"
#include "data/samples.h"
#include "heuristic/traits.h"
#include "measure/layer_times.h"
#include "report/report.h"
#include "runtime/devices.h"
#include "runtime/engine_file.h"
#include "tuner/study.h"

namespace ridgeline::compiler {
namespace {

using Clock = std::chrono::steady_clock;
using Plans = std::vector<std::pair<int64_t, Plan>>;

constexpr int most_rounds = 5;
/// Of samples and references that are kept from plan to plan.
constexpr size_t most_report_bytes = size_t{256} << 20;
constexpr std::chrono::milliseconds rounds_time{300};

/// Without the imported `graph`, a layer stands for the one node that it is named after.
LayerSheet sheet_of(const Plan& plan, const Graph* graph) {
  LayerSheet sheet;
  for (const Plan::Layer& layer : plan.layers) {
    sheet.layers.push_back(
        {layer.name, layer.op, std::string(name_of(layer.precision)), layer.tactic.id(), {layer.name}});
  }
  if (graph == nullptr) return sheet;
  const Graph lowered = lowered_graph(*graph, plan);
  for (const size_t index : layer_nodes(lowered)) {
    const Node& node = lowered.nodes[index];
    const auto layer = std::ranges::find(sheet.layers, node.name, &LayerSheet::Layer::name);
    if (layer == sheet.layers.end()) continue;
    layer->nodes = node.sources;
    const PrecisionReason reason = precision_reason(plan, lowered, node);
    layer->reason = reason.text;
    layer->held_back = reason.cause == "kept_wide" || reason.cause == "spared";
  }
  return sheet;
}

void keep_least(std::vector<double>& least, const std::vector<double>& times) {
  if (least.empty()) least = times;
  for (size_t i = 0; i < times.size(); ++i) least[i] = std::min(least[i], times[i]);
}

/// The two take turns, since a machine's speed drifts.
void time_in_turn(Execution& standard, Execution& other, LayerSheet& sheet) {
  const auto end = Clock::now() + rounds_time;
  for (int round = 0; round < most_rounds && (round == 0 || Clock::now() < end); ++round) {
    keep_least(sheet.default_ms, layer_times(standard));
    keep_least(sheet.ms, &other == &standard ? sheet.default_ms : layer_times(other));
  }
}

/// With the time to start a kernel, as the benchmark counts it.
std::vector<double> floors_of(const Execution& execution, Roofline& roofline) {
  const Executable& executable = execution.executable();
  std::vector<double> floors;
  for (size_t layer = 0; layer < executable.layers().size(); ++layer) {
    const Problem problem = executable.layer_at(layer, execution.runner().symbols()).first;
    floors.push_back(roofline.floor_of(problem).ms() +
                     Traits(problem, executable.runtime().device().info()).start_ms);
  }
  return floors;
}

/// The first plan is the default route's, and the second the winner's. `on_plan` gets each that was timed.
/// Returns the report's note.
std::string time_layers(const Call& call, Builder& builder, const Plans& plans, Clock::time_point deadline,
                        std::map<int64_t, LayerSheet>& sheets,
                        const std::function<void(const Plan&, LayerSheet&)>& on_plan) {
  const std::vector<Tensor> inputs = Samples::random(builder.graph(), 1, 0).load(0).inputs;
  const auto load = [&](const Plan& plan) {
    call.check_stop();
    if (builder.adopt(plan).layers != plan.layers)
      throw UserError("some of the study's layers or tactics cannot be had here");
    Execution execution(builder.load(plan));
    execution.infer(inputs);
    return execution;
  };
  std::string note = fmt::format(
      "Layers were timed as this report was made, on {} and on random inputs, in turn with the default "
      "route's. So their sum can differ from the study's latency.",
      device_text(builder.device()));
  if (const auto differences = device_differences(plans[0].second.device, builder.device());
      !differences.empty()) {
    note += fmt::format(" That is not as the study had it: {}.", fmt::join(differences, "; "));
  }
  Roofline roofline(builder.runtime());
  Execution standard = load(plans[0].second);
  const auto measure = [&](Execution& execution, const Plan& plan, LayerSheet& sheet) {
    time_in_turn(standard, execution, sheet);
    sheet.floor_ms = floors_of(execution, roofline);
    on_plan(plan, sheet);
  };
  measure(standard, plans[0].second, sheets[plans[0].first]);
  for (size_t i = 1; i < plans.size(); ++i) {
    if (i > 1 && Clock::now() > deadline)
      return note + " Time ran out for some plans; 'ridgeline report --seconds' gives it more.";
    Execution execution = load(plans[i].second);
    measure(execution, plans[i].second, sheets[plans[i].first]);
  }
  return note;
}

/// Nothing if the options have none. One that does not fit is a UserError.
std::optional<Samples> checked_samples(const Graph& graph, const ReportOptions& options) {
  if (options.data.empty() && options.samples.empty()) return std::nullopt;
  Samples samples = samples_for(options.data, options.samples, declared_ports(graph, graph.inputs),
                                declared_ports(graph, graph.outputs));
  samples.load(0);
  return samples;
}

/// So that a command does not take it for a flag.
std::string as_argument(const std::string& path) { return path.starts_with('-') ? "./" + path : path; }

}  // namespace

bool write_report(const Path& path, const Path& file, const ReportOptions& options) {
  const Call call(options);
  if (file.empty()) throw UserError("give the report a file name");
  if (!options.device.empty()) parse_device(options.device);
  const auto deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                           std::chrono::duration<double>(options.seconds.value_or(20)));
  const std::string study = path, model = options.model;
  const StoredStudy opened(path);
  opened.require_measured();
  const Run& run = opened.run;
  const std::deque<Trial>& trials = opened.trials;
  check_outputs({{FileKind::report, file}}, {study, model, run.model_path});

  ReportExtras extras{{as_argument(study)}, opened.other_trials};
  std::shared_ptr<const OnnxModel> onnx;
  if (!model.empty()) {
    onnx = opened.open_model(model);
    extras.pick_arguments.insert(extras.pick_arguments.end(), {"--model", as_argument(model)});
  }
  const auto do_without = [&](std::string_view reason) {
    extras.layer_note = fmt::format("Layers could not be timed for this report: {}.", reason);
    log::warning(fmt::format("the report lacks layers' times: {}", reason));
  };
  std::vector<std::string> inputs;
  try {
    inputs.push_back(opened.model_path(model));
    if (!onnx) onnx = opened.open_model(inputs[0]);
    inputs.insert(inputs.end(), onnx->weight_files().begin(), onnx->weight_files().end());
  } catch (const UserError& error) {
    do_without(error.what());
  }
  check_outputs({{FileKind::report, file}}, inputs);

  Plans plans;
  for (const int64_t id : reported_trials(run, trials))
    plans.emplace_back(id, parse_plan(opened.study.plan(id), study));
  const Plan& standard = plans[0].second;
  const std::optional<Graph> graph = onnx ? std::optional(imported_for(*onnx, standard)) : std::nullopt;
  for (const auto& [id, plan] : plans) extras.sheets[id] = sheet_of(plan, graph ? &*graph : nullptr);
  const std::optional<Samples> samples = graph ? checked_samples(*graph, options) : std::nullopt;
  extras.sample_note =
      options.data.empty() && options.samples.empty()
          ? "Give 'ridgeline report' the samples with --data, to see the worst and the labels that changed."
          : "The samples were not run for this trial, as its layers were not timed.";
  try {
    if (graph) {
      const bool own_threads = options.threads == 0 && standard.device.kind == DeviceKind::cpu;
      const int threads = own_threads ? standard.device.processors : options.threads;
      Builder builder(open_device_for(standard, study, options.device, threads), *graph, onnx->hash(),
                      {.constraints = standard.constraints, .threads = threads});
      std::optional<Judge> judge;
      if (samples)
        judge.emplace(
            *samples, [&](const auto&...) { return Context(builder.engine(standard)); }, most_report_bytes);
      const auto run_samples = [&](const Plan& plan, LayerSheet& sheet) {
        if (!judge) return;
        Context context(builder.engine(plan));
        // The default route goes first, and must leave the time to the winner.
        const auto end = &plan == &standard && plans.size() > 1 ? Clock::now() : deadline;
        sheet.samples = sample_sheet(*judge, context, run.gate, closeness_of(run), end, call);
      };
      extras.layer_note = time_layers(call, builder, plans, deadline, extras.sheets, run_samples);
    }
  } catch (const UserError& error) {
    do_without(error.what());
  } catch (const std::bad_alloc&) {
    do_without("the device has no room for two engines");
  }
  write_file(file, report_html(run, trials, extras));
  return !extras.sheets[plans[0].first].ms.empty();
}

}  // namespace ridgeline::compiler
