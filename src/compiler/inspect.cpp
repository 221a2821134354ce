#include "compiler/inspect.h"

#include <fmt/format.h>

#include <fstream>

#include "base/error.h"
#include "base/log.h"
#include "builder/builder.h"
#include "compiler/describe.h"
#include "compiler/model_inputs.h"
#include "compiler/precision_reason.h"
#include "compiler/tuning/study_json.h"
#include "data/samples.h"
#include "measure/layer_times.h"
#include "runtime/engine_file.h"
#include "runtime/validate.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

/// A size that is not fixed is its symbol, or "?".
json ports_json(const std::vector<DeclaredPort>& ports) {
  json list = json::array();
  for (const DeclaredPort& port : ports) {
    json shape = port.has_rank ? json::array() : json();
    for (size_t i = 0; i < port.shape.size(); ++i) {
      shape.push_back(port.shape[i] >= 0 ? json(port.shape[i])
                                         : json(port.symbols[i].empty() ? "?" : port.symbols[i]));
    }
    list.push_back(
        {{"name", port.name}, {"type", port.has_type ? name_of(port.type) : "?"}, {"shape", shape}});
  }
  return list;
}

Inspection inspect_model(const OnnxModel& onnx) {
  return {.document = {{"kind", "model"},
                       {"model", onnx.hash().hex()},
                       {"opset", onnx.opset()},
                       {"inputs", ports_json(onnx.inputs())},
                       {"outputs", ports_json(onnx.outputs())},
                       {"operators", onnx.operator_counts()}}};
}

Inspection inspect_plan(const Plan& plan) {
  json document = summary_json(plan);
  document.update({{"kind", "plan"}, {"layers", plan_to_json(plan)["layers"]}});
  return {.document = document, .plan = plan};
}

Inspection inspect_study(const Path& path) {
  StoredStudy study(path);
  if (study.study.runs().empty())
    throw UserError("the study '{}' holds no trials. Run 'ridgeline tune' again", path.string());
  return {.document = study_json(study), .study = std::move(study)};
}

/// Null, with a warning, if the engine cannot be loaded here. It can still be read.
std::shared_ptr<const Executable> try_loading(const StoredEngine& stored, const std::string& path) {
  try {
    const int threads = stored.plan.device.kind == DeviceKind::cuda ? 0 : stored.plan.device.processors;
    return std::make_shared<const Executable>(
        std::make_shared<Runtime>(open_device_for(stored.plan, path, "", threads)), stored.graph,
        stored.plan);
  } catch (const UserError& error) {
    log::warning(fmt::format("launches, memory and times are unknown: {}", error.what()));
    return nullptr;
  }
}

std::vector<double> times_on_random_inputs(const std::shared_ptr<const Executable>& engine) {
  Execution execution(engine);
  try {
    execution.set_inputs(Samples::random(engine->graph(), 1, 0).load(0).inputs);
    return layer_times(execution);
  } catch (const UserError& error) {
    log::warning(
        fmt::format("times are unknown, since the model does not take random inputs: {}", error.what()));
    return std::vector<double>(engine->layers().size());
  }
}

/// In the order in which they run. Without `engine`, in the graph's, and without what only kernels can tell.
json layers_json(const StoredEngine& stored, const std::shared_ptr<const Executable>& engine) {
  const std::vector<double> times = engine ? times_on_random_inputs(engine) : std::vector<double>();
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

Inspection inspect_engine(const std::string& path) {
  const Sections sections = read_container(path);
  sections.check_unread();
  const std::optional<StoredFlexible> kept =
      is_flexible(sections) ? std::optional(read_flexible(sections)) : std::nullopt;
  const std::vector<StoredEngine> all = kept ? std::vector{first_plan_of(*kept)} : read_engines(sections);
  const StoredEngine& stored = all.front();
  const Graph& widest = all.back().graph;
  const std::optional<Flexibility> flexible = kept ? Flexibility::of(*kept) : Flexibility::of(all);
  const bool has_graph = !stored.graph.outputs.empty();
  const std::shared_ptr<const Executable> engine = has_graph ? try_loading(stored, path) : nullptr;
  json document = summary_json(stored.plan);
  document.update(
      {{"kind", "engine"},
       {"file_bytes", std::filesystem::file_size(path)},
       {"inputs", ports_json(kept ? kept->model->inputs() : declared_ports(widest, widest.inputs))},
       {"outputs", ports_json(kept ? kept->model->outputs() : declared_ports(widest, widest.outputs))},
       {"launches", engine ? json(engine->launch_count()) : json()},
       {"memory", nullptr},
       {"layers", layers_json(stored, engine)}});
  if (flexible) document["flexible"] = flexible_json(*flexible);
  const Executable::Memory memory = engine ? engine->memory() : Executable::Memory{};
  if (engine)
    document["memory"] = {{"weights", memory.weights}, {"arena", memory.arena}, {"total", memory.total()}};
  return {.document = document, .plan = stored.plan, .flexible = flexible};
}

/// An editor may have put a byte order mark or blank lines first.
bool opens_json_object(std::string_view start) {
  const size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  return first != std::string_view::npos && start[first] == '{';
}

}  // namespace

Inspection inspect(const Model& subject) {
  const ForkGuard guard;
  std::string start(16, '\0');
  std::ifstream(subject.path, std::ios::binary).read(start.data(), std::ssize(start));
  if (is_engine_file(subject.path)) return inspect_engine(subject.path);
  if (start.starts_with("SQLite format")) return inspect_study(subject.path);
  if (opens_json_object(start)) return inspect_plan(read_plan(subject.path));
  return inspect_model(*open_model(subject));
}

}  // namespace ridgeline::compiler
