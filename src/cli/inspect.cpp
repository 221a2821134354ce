#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/plan_output.h"
#include "cli/study_output.h"
#include "compiler/inspect.h"
#include "compiler/option_values.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using Rows = std::vector<std::vector<std::string>>;

void print_ports(const json& document) {
  Rows rows;
  for (const std::string role : {"input", "output"}) {
    for (const json& port : document[role + "s"]) {
      std::vector<std::string> sizes;
      for (const json& size : port["shape"])
        sizes.push_back(size.is_string() ? size.get<std::string>() : size.dump());
      rows.push_back({role, port["name"], port["type"],
                      port["shape"].is_null() ? "any shape" : fmt::format("[{}]", fmt::join(sizes, ", "))});
    }
  }
  Output::table(rows);
}

void print_model(const json& document) {
  Output::line(fmt::format("ONNX model, opset {}, hash {}", document["opset"].dump(),
                           document["model"].get<std::string>()));
  print_ports(document);
  Rows rows;
  for (const auto& [name, count] : document["operators"].items()) rows.push_back({name, count.dump()});
  Output::line();
  Output::line("Operators");
  Output::table(rows);
}

void print_plan(const Plan& plan) {
  Output::line(fmt::format("Plan of Ridgeline {} for model {}", plan.release, plan.model));
  print_summary(plan);
  Rows rows{{"layer", "op", "precision", "tactic"}};
  for (const Plan::Layer& layer : plan.layers) {
    rows.push_back({layer.name, layer.op, std::string(name_of(layer.precision)), layer.tactic.id()});
  }
  Output::line();
  Output::table(rows);
}

void print_engine(const Inspection& found) {
  const json &document = found.document, &memory = document["memory"];
  Output::line(fmt::format("Engine of Ridgeline {} for model {}", found.plan->release, found.plan->model));
  print_summary(*found.plan, found.flexible);
  Output::line();
  print_ports(document);
  if (found.flexible && document["layers"].empty()) return;
  Output::line();
  Output::line(fmt::format(
      "{} layers{}", document["layers"].size(),
      memory.is_null() ? ""
                       : fmt::format(", {} launches, {} of weights, {} of arena", document["launches"].dump(),
                                     size_text(memory["weights"]), size_text(memory["arena"]))));
  Rows rows{{"layer", "op", "precision", "ms", "tactic", "types", "why this precision"}};
  for (const json& layer : document["layers"]) {
    rows.push_back({layer["name"], layer["op"], layer["precision"],
                    layer.contains("ms") ? fmt::format("{:.4f}", layer["ms"].get<double>()) : "",
                    layer["tactic"], layer["signature"], layer["precision_reason"]});
  }
  Output::table(rows);
}

class Inspect : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("file", path_, "FILE", "An engine, an ONNX model, a plan or a study").required();
    parser.add({compiler::option_named(options_of(options_), "plugin")});
  }

  Exit run(const Output& output) override {
    for (const auto& library : options_.plugins) load_plugin(library);
    const Inspection found = inspect(path_);
    output.show(found.document, [&](const json& document) {
      if (found.study) return print_study(*found.study);
      if (!found.plan) return print_model(document);
      document["kind"] == "plan" ? print_plan(*found.plan) : print_engine(found);
    });
    return Exit::done;
  }

 private:
  std::string path_;
  compiler::InspectOptions options_;
};

const bool has_inspect =
    register_command<Inspect>("inspect", "Show what an engine, model, plan or study holds");

}  // namespace
}  // namespace ridgeline::cli
