#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "builder/fitter.h"
#include "builder/survey.h"
#include "cli/describe.h"
#include "cli/options.h"
#include "cli/route_flags.h"
#include "heuristic/ranker.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

/// Why a tactic has its place.
std::string reason_of(const Ranking& ranking, const Ranked& one) {
  if (ranking.steered && &one == ranking.tactics.data()) return "a knob asks for it";
  if (one.last_resort) return "a last resort";
  if (one.basis == Ranked::Basis::measured)
    return std::isfinite(one.ms) ? "measured on this problem" : "it failed on this problem";
  const std::string model = one.candidate.predicted_ms > 0
                                ? "its tiles and waves"
                                : fmt::format("the roofline, as its provider's no. {}", one.place + 1);
  if (one.basis == Ranked::Basis::model) return "by " + model;
  return fmt::format("{:.4f} ms by {}; problems like it measured {:.2f}x that", one.model_ms, model,
                     one.ms / one.model_ms);
}

std::string_view bound_of(const Traits& traits) {
  if (traits.start_ms > std::max(traits.arithmetic_ms, traits.memory_ms)) return "launch";
  return traits.arithmetic_ms > traits.memory_ms ? "arithmetic" : "memory";
}

json survey_json(const Graph& graph, const LayerSurvey& survey, const Device& device) {
  const Problem problem = problem_of(graph, *survey.node);
  const Traits traits(problem, device.info());
  const Ranking& ranking = survey.ranking;
  json layer = layer_json(graph, *survey.node);
  layer.update({{"problem", problem.key()},
                {"family", name_of(family_of(problem))},
                {"floor_ms", traits.floor_ms()},
                {"bound", bound_of(traits)},
                {"heuristic", survey.first_choice.id()},
                {"ranking_ms", survey.times.own_ms},
                {"library_query_ms", survey.times.library_ms},
                {"candidates", json::array()},
                {"declined", json::array()}});
  if (survey.fastest) layer["fastest"] = survey.fastest->id();
  if (const std::optional<double> cost = survey.cost_of_first_choice()) layer["heuristic_cost"] = *cost;
  for (const Ranked& one : ranking.tactics) {
    const Tactic& tactic = one.candidate.tactic;
    json candidate{{"tactic", tactic.id()},
                   {"provider", tactic.provider},
                   {"library", find_provider(device, tactic.provider)->is_library()},
                   {"provider_rank", one.place + 1},
                   {"algorithm", one.candidate.algorithm},
                   {"deterministic", one.candidate.deterministic},
                   {"last_resort", one.last_resort},
                   {"predicted_ms", one.ms},
                   {"model_ms", one.model_ms},
                   {"basis", name_of(one.basis)},
                   {"reason", reason_of(ranking, one)}};
    if (const auto found = survey.measurements.find(tactic.id()); found != survey.measurements.end()) {
      const auto& [ms, noise, fault] = found->second;
      candidate.update(fault.empty() ? json{{"passed", true}, {"ms", ms}}
                                     : json{{"passed", false}, {"fault", fault}});
    }
    layer["candidates"].push_back(std::move(candidate));
  }
  for (const auto& [provider, reason] : ranking.refusals)
    layer["declined"].push_back({{"provider", provider}, {"reason", reason}});
  return layer;
}

void print_survey(const Graph& graph, const LayerSurvey& survey, const DeviceInfo& device) {
  const Node& node = *survey.node;
  const Traits traits(problem_of(graph, node), device);
  Output::line(fmt::format("{}: {} in {}, {}", node.name, op_name(node.op), name_of(node.precision),
                           signature_text(graph, node)));
  Output::line(fmt::format("  Its roofline is {:.4f} ms, bound by {}", traits.floor_ms(), bound_of(traits)));
  std::vector<std::vector<std::string>> rows{{"Tactic", "Predicted",
                                              survey.measurements.empty() ? "" : "Measured",
                                              "Algorithm, and why it has its place"}};
  for (const Ranked& one : survey.ranking.tactics) {
    const Tactic& tactic = one.candidate.tactic;
    std::string notes =
        fmt::format("{}{} ({})", one.candidate.algorithm,
                    one.candidate.deterministic ? "" : ", not deterministic", reason_of(survey.ranking, one));
    if (tactic == survey.first_choice) notes += " [heuristic]";
    if (tactic == survey.fastest) notes += " [fastest]";
    std::string result;
    if (const auto found = survey.measurements.find(tactic.id()); found != survey.measurements.end()) {
      const auto& [ms, noise, fault] = found->second;
      result = fault.empty() ? fmt::format("{:.4f} ms, checked", ms) : "failed";
      if (!fault.empty()) notes += ": " + fault;
    }
    rows.push_back({tactic.id(), fmt::format("{:.4f} ms", one.ms), result, notes});
  }
  for (const auto& [provider, reason] : survey.ranking.refusals)
    rows.push_back({provider, "declined", "", reason});
  Output::table(rows);
  if (const std::optional<double> cost = survey.cost_of_first_choice())
    Output::line(
        fmt::format("  The heuristic's choice takes {:.1f}% longer than the fastest", 100 * (*cost - 1)));
}

/// How much longer the heuristic's choices take than the fastest, summed over the layers that were measured.
std::optional<double> total_cost(const std::vector<LayerSurvey>& surveys) {
  double chosen = 0, least = 0;
  for (const LayerSurvey& survey : surveys) {
    const std::optional<double> cost = survey.cost_of_first_choice();
    if (!cost) continue;
    const double ms = survey.measurements.at(survey.first_choice.id()).ms;
    chosen += ms;
    least += ms / *cost;
  }
  return least > 0 ? std::optional(chosen / least) : std::nullopt;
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
    check_outputs({{FileKind::timing_cache, flags_.timing_cache}}, {flags_.model});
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
    Runtime runtime(opened, flags_.device.threads, flags_.database);
    TimingCache cache(flags_.timing_cache, device);
    graph = lower(std::move(graph), route, device, findings).graph;
    if (options_.glob != "*") check_glob(graph, options_.glob);
    const std::vector<LayerSurvey> surveys =
        survey_tactics(runtime, cache, graph, route, options_, logged_progress());
    const std::optional<double> cost = total_cost(surveys);
    const Ranker& ranker = runtime.ranker();
    if (output.json) {
      json document{{"device", device_to_json(device)}, {"layers", json::array()}};
      document["heuristic"] = {
          {"description", ranker.description()},
          {"knows_device", ranker.knows_device()},
          {"database_device", ranker.database() ? device_to_json(ranker.database()->device) : json()}};
      if (cost) document["heuristic_cost"] = *cost;
      for (const LayerSurvey& survey : surveys)
        document["layers"].push_back(survey_json(graph, survey, *opened));
      Output::document(document);
      return Exit::done;
    }
    for (const LayerSurvey& survey : surveys) print_survey(graph, survey, device);
    Output::line(ranker.description());
    if (cost)
      Output::line(fmt::format("Together, the heuristic's choices take {:.1f}% longer than the fastest",
                               100 * (*cost - 1)));
    return Exit::done;
  }

 private:
  ModelFlags flags_;
  RouteFlags route_;
  SurveyOptions options_;
  bool all_ = false;
};

const bool registered = register_command<Tactics>("tactics", "Rank each layer's tactics, and time them");

}  // namespace
}  // namespace ridgeline::cli
