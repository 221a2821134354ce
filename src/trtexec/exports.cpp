#include "trtexec/exports.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/stored_json.h"
#include "compiler/describe.h"
#include "compiler/engines.h"
#include "compiler/jobs.h"
#include "runtime/execution.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::json;

/// TensorRT's name, where it has the type.
std::string_view inspector_name(DType type) {
  switch (type) {
    case DType::f32: return "Float";
    case DType::f16: return "Half";
    case DType::bf16: return "BFloat16";
    case DType::f8: return "FP8";
    case DType::i8: return "Int8";
    case DType::u8: return "UInt8";
    case DType::i32: return "Int32";
    case DType::i64: return "Int64";
    case DType::boolean: return "Bool";
    default: return name_of(type);
  }
}

/// Without the weights.
json tensor_list(const Graph& graph, const std::vector<ValueId>& ids) {
  json list = json::array();
  for (const ValueId id : ids) {
    if (id == no_value || graph[id].constant) continue;
    const Value& value = graph[id];
    Shape sizes;
    for (const Size& size : value.shape) sizes.push_back(size.is_fixed() ? static_cast<int64_t>(size) : -1);
    list.push_back({{"Name", value.name},
                    {"Dimensions", sizes},
                    {"Datatype", inspector_name(value.type)},
                    {"Format", layout_name(value)}});
  }
  return list;
}

json layer_details(Execution& execution, const Schedule::Step& step) {
  const Executable& executable = execution.executable();
  const Node& node = executable.graph().nodes[executable.layers()[step.layer].node];
  const auto [problem, tactic] = executable.layer_at(step.layer, execution.runner().symbols());
  std::vector<std::string> sources;
  for (const std::string& source : node.sources) sources.push_back(fmt::format("[ONNX Layer: {}]", source));
  return {{"Name", node.name},
          {"LayerType", op_name(node.op)},
          {"Inputs", tensor_list(executable.graph(), node.inputs)},
          {"Outputs", tensor_list(executable.graph(), node.outputs)},
          {"TacticName", tactic.id()},
          {"StreamId", step.stream},
          {"Metadata", fmt::to_string(fmt::join(sources, "\x1f"))}};
}

}  // namespace

std::vector<OutputFile> exported_files(const Flags& flags) {
  return {{FileKind::times, flags.text("--exportTimes")},
          {FileKind::layer_times, flags.text("--exportProfile")},
          {FileKind::layer_list, flags.text("--exportLayerInfo")},
          {FileKind::output_values, flags.text("--exportOutput")}};
}

void export_json(const std::string& path, const json& document) {
  write_file(path, text_of(document) + '\n');
}

void export_times(const std::string& path, const std::deque<Query>& queries) {
  std::string text = "[";
  for (const Query& query : queries) {
    const double called = query.start + query.upload, returned = called + query.call;
    text += fmt::format(
        R"({}{{"startEnqMs": {:.6f}, "endEnqMs": {:.6f}, "startH2dMs": {:.6f}, "endH2dMs": {:.6f}, )"
        R"("startComputeMs": {:.6f}, "endComputeMs": {:.6f}, "startD2hMs": {:.6f}, "endD2hMs": {:.6f}, )"
        R"("h2dMs": {:.6f}, "computeMs": {:.6f}, "d2hMs": {:.6f}, "latencyMs": {:.6f}}})",
        &query == &queries.front() ? "\n" : ",\n", called, called + query.enqueue, query.start, called,
        called, called + query.compute, returned, returned + query.download, query.upload, query.compute,
        query.download, query.latency());
  }
  write_file(path, text + "\n]\n");
}

json layer_profile(const std::vector<ProfiledLayer>& layers, int runs) {
  double total = 0;
  for (const ProfiledLayer& row : layers) total += row.ms;
  json list = json::array();
  list.push_back({{"count", runs}});
  for (const ProfiledLayer& row : layers) {
    list.push_back({{"name", row.layer.name},
                    {"timeMs", row.ms * runs},
                    {"averageMs", row.ms},
                    {"medianMs", row.ms},
                    {"percentage", total > 0 ? 100 * row.ms / total : 0}});
  }
  return list;
}

bool asks_for_layers(const Flags& flags) {
  return !flags.among({"--dumpLayerInfo", "--exportLayerInfo"}).empty();
}

json layer_info(const Engine& engine, const std::vector<Tensor>& inputs, std::string_view verbosity) {
  json layers = json::array(), ports = json::array();
  engine.visit_executions(inputs, [&](Execution& execution) {
    for (const Schedule::Step& step : execution.executable().schedule().steps) {
      const json details = layer_details(execution, step);
      if (verbosity != "none") layers.push_back(verbosity == "detailed" ? details : details["Name"]);
    }
  });
  for (const auto& [mode, declared] :
       {std::pair{"Input", declared_inputs(engine)}, {"Output", declared_outputs(engine)}}) {
    for (const DeclaredPort& port : declared) {
      ports.push_back({{"Name", port.name},
                       {"IOMode", mode},
                       {"DataType", inspector_name(port.type)},
                       {"Dimensions", port.shape}});
    }
  }
  return {{"Layers", layers}, {"I/O Tensors", ports}};
}

json output_values(const Engine& engine, const std::vector<Tensor>& outputs) {
  json list = json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& tensor = outputs[i];
    json values = json::array();
    if (is_float(tensor.type())) {
      for (const double value : tensor.reals()) values.push_back(stored::real(value));
    } else if (tensor.type() == DType::u64) {
      values = tensor.elements<uint64_t>();
    } else {
      values = tensor.integers();
    }
    list.push_back({{"name", engine.outputs()[i].name},
                    {"dimensions", fmt::to_string(fmt::join(tensor.shape(), "x"))},
                    {"values", std::move(values)}});
  }
  return list;
}

}  // namespace ridgeline::trtexec
