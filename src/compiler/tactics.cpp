#include "compiler/tactics.h"

#include <fmt/format.h>

#include "base/device_json.h"
#include "base/error.h"
#include "builder/builder.h"
#include "builder/risks.h"
#include "builder/survey.h"
#include "builder/timing_cache.h"
#include "compiler/describe.h"
#include "compiler/model_inputs.h"
#include "compiler/output_files.h"
#include "compiler/route_options.h"
#include "data/samples.h"
#include "heuristic/ranker.h"
#include "heuristic/traits.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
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
                {"signature", signature_text(graph, *survey.node)},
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

}  // namespace

json survey_model(const Model& model, const TacticsOptions& options) {
  Call call(options);
  check_outputs({{FileKind::timing_cache, options.timing_cache}}, {model.path});
  const RouteOptions asked{options.route, options.precision};
  const Route given = asked.route();
  const BuilderOptions building = builder_options(options);
  const std::shared_ptr<const OnnxModel> onnx = open_model(model);
  const std::optional<Samples> samples = samples_for(*onnx, options);
  Graph graph = import_model(*onnx, options, samples).only_graph();
  check_globs(graph, given);

  Builder builder(open_device(options.device, options.threads), std::move(graph), onnx->hash(), building);
  const DeviceInfo& device = builder.device();
  const Route route = asked.route(device);
  require_samples_for(route, device, samples.has_value());
  const Findings findings = samples ? Fitter(builder, fitting_source(*samples, call)).fit(route) : Findings();
  const Graph lowered = lower(builder.graph(), route, device, findings).graph;
  if (!options.layer.empty()) check_glob(lowered, options.layer);
  const SurveyOptions surveying{options.layer.empty() ? "*" : options.layer,
                                options.all ? Depth::all : Depth::likely, options.measure,
                                building.constraints};
  const std::vector<LayerSurvey> surveys =
      survey_tactics(builder.runtime(), builder.timings(), lowered, route, surveying, call.pacing());

  const Ranker& ranker = builder.runtime().ranker();
  json document{{"device", device_to_json(device)}, {"layers", json::array()}};
  document["heuristic"] = {
      {"description", ranker.description()},
      {"knows_device", ranker.knows_device()},
      {"database_device", ranker.database() ? device_to_json(ranker.database()->device) : json()}};
  if (const std::optional<double> cost = total_cost(surveys)) document["heuristic_cost"] = *cost;
  for (const LayerSurvey& survey : surveys)
    document["layers"].push_back(survey_json(lowered, survey, builder.runtime().device()));
  return document;
}

}  // namespace ridgeline::compiler
