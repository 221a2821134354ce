#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "compiler/tactics.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

std::string text(const json& value) { return value.get<std::string>(); }
double percent_over(const json& ratio) { return 100 * (ratio.get<double>() - 1); }

std::vector<std::string> row_of(const json& candidate, const json& layer) {
  std::string notes =
      fmt::format("{}{} ({})", text(candidate["algorithm"]),
                  candidate["deterministic"] ? "" : ", not deterministic", text(candidate["reason"]));
  if (candidate["tactic"] == layer["heuristic"]) notes += " [heuristic]";
  if (candidate["tactic"] == layer.value("fastest", "")) notes += " [fastest]";
  if (candidate.contains("fault")) notes += ": " + text(candidate["fault"]);
  const std::string result = candidate.contains("ms")
                                 ? fmt::format("{:.4f} ms, checked", candidate["ms"].get<double>())
                             : candidate.contains("fault") ? "failed"
                                                           : "";
  return {candidate["tactic"], fmt::format("{:.4f} ms", candidate["predicted_ms"].get<double>()), result,
          notes};
}

void print_layer(const json& layer) {
  Output::line(fmt::format("{}: {} in {}, {}", text(layer["name"]), text(layer["op"]),
                           text(layer["precision"]), text(layer["signature"])));
  Output::line(fmt::format("  Its roofline is {:.4f} ms, bound by {}", layer["floor_ms"].get<double>(),
                           text(layer["bound"])));
  std::vector<std::vector<std::string>> rows{
      {"Tactic", "Predicted", "", "Algorithm, and why it has its place"}};
  for (const json& candidate : layer["candidates"]) {
    rows.push_back(row_of(candidate, layer));
    if (candidate.contains("passed")) rows[0][2] = "Measured";
  }
  for (const json& refusal : layer["declined"])
    rows.push_back({refusal["provider"], "declined", "", refusal["reason"]});
  Output::table(rows);
  if (layer.contains("heuristic_cost"))
    Output::line(fmt::format("  The heuristic's choice takes {:.1f}% longer than the fastest",
                             percent_over(layer["heuristic_cost"])));
}

void print_survey(const json& survey) {
  for (const json& layer : survey["layers"]) print_layer(layer);
  Output::line(text(survey["heuristic"]["description"]));
  if (survey.contains("heuristic_cost"))
    Output::line(fmt::format("Together, the heuristic's choices take {:.1f}% longer than the fastest",
                             percent_over(survey["heuristic_cost"])));
}

class Tactics : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("model", model_, "MODEL.onnx", "The model").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    output.show(survey_model(model_, options_), print_survey);
    return Exit::done;
  }

 private:
  std::string model_;
  TacticsOptions options_;
};

const bool has_tactics = register_command<Tactics>("tactics", "Rank each layer's tactics, and time them");

}  // namespace
}  // namespace ridgeline::cli
