#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "cli/describe.h"
#include "cli/options.h"
#include "cli/precision_reason.h"
#include "cli/study_output.h"
#include "runtime/devices.h"
#include "runtime/validate.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;
using Rows = std::vector<std::vector<std::string>>;

/// A size that is not fixed is its symbol, or "?".
json ports_json(const std::vector<DeclaredPort>& ports) {
  json list = json::array();
  for (const DeclaredPort& port : ports) {
    json shape = port.has_rank ? json::array() : json();
    for (size_t i = 0; i < port.shape.size(); ++i) {
      shape.push_back(port.shape[i] >= 0 ? json(port.shape[i])
                                         : json(port.symbols[i].empty() ? "?" : port.symbols[i]));
    }
    list.push_back({{"name", port.name}, {"type", name_of(port.type)}, {"shape", shape}});
  }
  return list;
}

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

void inspect_model(const std::string& path, const Output& output) {
  const OnnxModel onnx(path);
  const json document{{"kind", "model"},
                      {"model", onnx.hash().hex()},
                      {"opset", onnx.opset()},
                      {"inputs", ports_json(onnx.inputs())},
                      {"outputs", ports_json(onnx.outputs())},
                      {"operators", onnx.operator_counts()}};
  if (output.json) return Output::document(document);
  Output::line(fmt::format("ONNX model, opset {}, hash {}", onnx.opset(), onnx.hash().hex()));
  print_ports(document);
  Rows rows;
  for (const auto& [name, count] : onnx.operator_counts()) rows.push_back({name, std::to_string(count)});
  Output::line();
  Output::line("Operators");
  Output::table(rows);
}

void inspect_plan(const std::string& path, const Output& output) {
  const Plan plan = read_plan(path);
  if (output.json) {
    json document = summary_json(plan);
    document.update({{"kind", "plan"}, {"layers", plan_to_json(plan)["layers"]}});
    return Output::document(document);
  }
  Output::line(fmt::format("Plan of Ridgeline {} for model {}", plan.release, plan.model));
  print_summary(plan);
  Rows rows{{"layer", "op", "precision", "tactic"}};
  for (const Plan::Layer& layer : plan.layers) {
    rows.push_back({layer.name, layer.op, std::string(name_of(layer.precision)), layer.tactic.id()});
  }
  Output::line();
  Output::table(rows);
}

/// Null, with a warning, if the engine cannot be loaded here. It can still be read.
std::shared_ptr<const Engine> try_loading(const StoredEngine& stored, const std::string& path) {
  try {
    const int threads = stored.plan.device.kind == DeviceKind::cuda ? 0 : stored.plan.device.processors;
    return std::make_shared<const Engine>(
        std::make_shared<Runtime>(open_device_for(stored.plan, path, "", threads)), stored.graph,
        stored.plan);
  } catch (const UserError& error) {
    log::warning(fmt::format("launches, memory and times are unknown: {}", error.what()));
    return nullptr;
  }
}

std::vector<double> layer_times(const std::shared_ptr<const Engine>& engine) {
  Context context(engine);
  context.set_inputs(Samples::random(engine->graph(), 1, 0).load(0).inputs);
  return context.profile();
}

/// In the order in which they run. Without `engine`, in the graph's, and without what only kernels can tell.
json layers_json(const StoredEngine& stored, const std::shared_ptr<const Engine>& engine) {
  const std::vector<double> times = engine ? layer_times(engine) : std::vector<double>();
  const std::vector<size_t> nodes = layer_nodes(stored.graph);
  json layers = json::array();
  for (size_t step = 0; step < nodes.size(); ++step) {
    const size_t index = engine != nullptr ? engine->schedule().steps[step].layer : step;
    const Node& node = stored.graph.nodes[nodes[index]];
    json layer = layer_json(stored.graph, node);
    layer["tactic"] = (engine != nullptr ? engine->plan() : stored.plan).layers[index].tactic.id();
    layer["signature"] = signature_text(stored.graph, node);
    const PrecisionReason reason = precision_reason(stored.plan, stored.graph, node);
    layer.update({{"precision_cause", reason.cause}, {"precision_reason", reason.text}});
    if (engine != nullptr) {
      const Kernel& kernel = *engine->layers()[index].kernel;
      layer.update({{"ms", times[index]},
                    {"launches", kernel.launch_count()},
                    {"workspace", kernel.workspace_bytes()},
                    {"stream", engine->schedule().steps[step].stream}});
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        layer["outputs"][i]["arena_offset"] = engine->schedule().offsets[node.outputs[i]];
      }
    }
    layers.push_back(std::move(layer));
  }
  return layers;
}

/// Without a graph, if its layers are not known before it runs.
StoredEngine first_plan_of(const StoredFlexible& flexible) {
  const Plan& plan = flexible.plans.front();
  Graph graph = flexible.staged ? Graph() : lowered_graph(flexible.model->import(plan.shapes), plan);
  return {has_layers_of(plan, graph) ? std::move(graph) : Graph(), plan};
}

void inspect_engine(const std::string& path, const Output& output) {
  const std::variant<StoredEngine, StoredFlexible> file = read_any_engine(path);
  const auto* flexible = std::get_if<StoredFlexible>(&file);
  const StoredEngine stored = flexible != nullptr ? first_plan_of(*flexible) : std::get<StoredEngine>(file);
  const bool has_graph = !stored.graph.outputs.empty();
  const std::shared_ptr<const Engine> engine = has_graph ? try_loading(stored, path) : nullptr;
  json document = summary_json(stored.plan);
  document.update({{"kind", "engine"},
                   {"file_bytes", std::filesystem::file_size(path)},
                   {"inputs", ports_json(declared_ports(stored.graph, stored.graph.inputs))},
                   {"outputs", ports_json(declared_ports(stored.graph, stored.graph.outputs))},
                   {"launches", engine ? json(engine->launch_count()) : json()},
                   {"memory", nullptr},
                   {"layers", layers_json(stored, engine)}});
  if (flexible != nullptr) {
    document.update({{"inputs", ports_json(flexible->model->inputs())},
                     {"outputs", ports_json(flexible->model->outputs())},
                     {"flexible", flexible_json(*flexible)}});
  }
  const Engine::Memory memory = engine ? engine->memory() : Engine::Memory{};
  if (engine)
    document["memory"] = {{"weights", memory.weights}, {"arena", memory.arena}, {"total", memory.total()}};
  if (output.json) return Output::document(document);

  Output::line(fmt::format("Engine of Ridgeline {} for model {}", stored.plan.release, stored.plan.model));
  print_summary(stored.plan, flexible);
  Output::line();
  print_ports(document);
  if (!has_graph) return;
  Output::line();
  Output::line(
      fmt::format("{} layers{}", stored.plan.layers.size(),
                  engine ? fmt::format(", {} launches, {} of weights, {} of arena", engine->launch_count(),
                                       size_text(memory.weights), size_text(memory.arena))
                         : ""));
  Rows rows{{"layer", "op", "precision", "ms", "tactic", "types", "why this precision"}};
  for (const json& layer : document["layers"]) {
    rows.push_back({layer["name"], layer["op"], layer["precision"],
                    engine ? fmt::format("{:.4f}", layer["ms"].get<double>()) : "", layer["tactic"],
                    layer["signature"], layer["precision_reason"]});
  }
  Output::table(rows);
}

/// An editor may have put a byte order mark or blank lines first.
bool opens_json_object(std::string_view start) {
  const size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  return first != std::string_view::npos && start[first] == '{';
}

class Inspect : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("file", path_, "FILE", "An engine, an ONNX model, a plan or a study").required();
  }

  /// A file is known by its first bytes, never by its name.
  Exit run(const Output& output) override {
    std::string start(16, '\0');
    std::ifstream(path_, std::ios::binary).read(start.data(), std::ssize(start));
    if (is_engine_file(path_)) {
      inspect_engine(path_, output);
    } else if (start.starts_with("SQLite format")) {
      inspect_study(path_, output);
    } else if (opens_json_object(start)) {
      inspect_plan(path_, output);
    } else {
      inspect_model(path_, output);
    }
    return Exit::done;
  }

 private:
  std::string path_;
};

const bool registered =
    register_command<Inspect>("inspect", "Show what an engine, model, plan or study holds");

}  // namespace
}  // namespace ridgeline::cli
