#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "builder/fitter.h"
#include "builder/survey.h"
#include "cli/describe.h"
#include "cli/options.h"
#include "cli/route_flags.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

json survey_json(const Graph& graph, const LayerSurvey& survey) {
  json layer = layer_json(graph, *survey.node);
  layer.update(
      {{"problem", problem_of(graph, *survey.node).key()}, {"heuristic", survey.first_choice.id()}, {"candidates", json::array()}, {"declined", json::array()}});
  if (survey.measured_choice) layer["fastest"] = survey.measured_choice->id();
  for (const LayerSurvey::Entry& entry : survey.entries) {
    json candidate{{"tactic", entry.candidate.tactic.id()},
                   {"provider", entry.candidate.tactic.provider},
                   {"algorithm", entry.candidate.algorithm},
                   {"deterministic", entry.candidate.deterministic},
                   {"last_resort", entry.last_resort}};
    if (entry.candidate.predicted_ms > 0) candidate["predicted_ms"] = entry.candidate.predicted_ms;
    if (entry.measurement) {
      const bool passed = entry.measurement->fault.empty();
      candidate.update(passed ? json{{"passed", true}, {"ms", entry.measurement->ms}}
                              : json{{"passed", false}, {"fault", entry.measurement->fault}});
    }
    layer["candidates"].push_back(std::move(candidate));
  }
  for (const LayerSurvey::Refusal& refusal : survey.refusals) {
    layer["declined"].push_back({{"provider", refusal.provider}, {"reason", refusal.reason}});
  }
  return layer;
}

void print_survey(const Graph& graph, const LayerSurvey& survey) {
  const Node& node = *survey.node;
  Output::line(fmt::format("{}: {} in {}, {}", node.name, op_name(node.op), name_of(node.precision),
                           signature_text(graph, node)));
  std::vector<std::vector<std::string>> rows;
  for (const LayerSurvey::Entry& entry : survey.entries) {
    const Tactic& tactic = entry.candidate.tactic;
    std::string notes = entry.candidate.algorithm;
    if (!entry.candidate.deterministic) notes += ", not deterministic";
    if (entry.last_resort) notes += ", last resort";
    if (tactic == survey.first_choice) notes += " [heuristic]";
    if (tactic == survey.measured_choice) notes += " [fastest]";
    std::string result;
    if (entry.measurement && entry.measurement->fault.empty()) {
      result = fmt::format("{:.4f} ms, checked", entry.measurement->ms);
    } else if (entry.measurement) {
      result = "failed";
      notes += ": " + entry.measurement->fault;
    }
    rows.push_back({tactic.id(), result, notes});
  }
  for (const LayerSurvey::Refusal& refusal : survey.refusals)
    rows.push_back({refusal.provider, "declined", refusal.reason});
  Output::table(rows);
}

class Tactics : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    route_.declare(parser);
    parser.add("--layer", options_.glob, "GLOB",
               "Only the layers whose name, or one of whose ONNX nodes, matches");
    parser.flag("--measure", options_.measure, "Checks and times the candidates");
    parser.flag("--all", all_,
                "Every candidate, as --select exhaustive has them, rather than the likely ones");
  }

  Exit run(const Output& output) override {
    check_outputs({flags_.timing_cache}, {flags_.model});
    Route route = route_.route();
    options_.constraints = flags_.build_options().constraints;
    options_.depth = all_ ? Depth::all : Depth::likely;
    const OnnxModel onnx(flags_.model);
    const std::optional<Samples> samples = flags_.samples(onnx);
    Graph graph = onnx.import(flags_.input_shapes(samples));
    check_globs(graph, route);

    const std::shared_ptr<Device> opened = open_device(flags_.device.name, flags_.device.threads);
    const DeviceInfo& device = opened->info();
    route = route_.route(device);
    require_samples_for(route, device, samples.has_value());
    Findings findings;
    if (needs_samples(route)) {
      Builder builder(opened, graph, onnx.hash(), {.threads = flags_.device.threads});
      findings = Fitter(builder, {samples->size(), [&](size_t index) { return samples->load(index).inputs; }})
                     .fit(route, {});
    }
    Runtime runtime(opened, flags_.device.threads);
    TimingCache cache(flags_.timing_cache, device);
    graph = lower(std::move(graph), route, device, findings).graph;
    if (options_.glob != "*") check_glob(graph, options_.glob);
    json layers = json::array();
    for (const LayerSurvey& survey :
         survey_tactics(runtime, cache, graph, route, options_, logged_progress())) {
      if (output.json) {
        layers.push_back(survey_json(graph, survey));
      } else {
        print_survey(graph, survey);
      }
    }
    if (output.json) Output::document({{"device", device_to_json(device)}, {"layers", layers}});
    return Exit::done;
  }

 private:
  ModelFlags flags_;
  RouteFlags route_;
  SurveyOptions options_;
  bool all_ = false;
};

const bool registered =
    register_command<Tactics>("tactics", "List each layer's candidate tactics, and time them");

}  // namespace
}  // namespace ridgeline::cli
