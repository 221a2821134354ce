#include "runtime/engine_file.h"

#include <fmt/ranges.h>

#include "base/size_limits.h"
#include "base/stored_json.h"
#include "ops/op_json.h"
#include "runtime/validate.h"
#include "upgrade/format_1.h"

namespace ridgeline {
namespace {

using nlohmann::json;

json ports_to_json(const std::vector<Port>& ports) {
  json list = json::array();
  for (const Port& port : ports) list.push_back({{"name", stored::text(port.name)}, {"value", port.value}});
  return list;
}

std::vector<Port> ports_from_json(const json& list) {
  std::vector<Port> ports;
  for (const json& port : list)
    ports.push_back({stored::text_of(port.at("name")), stored::integer_of<ValueId>(port.at("value"))});
  return ports;
}

json value_to_json(const Value& value) {
  json object{{"name", stored::text(value.name)},
              {"type", name_of(value.type)},
              {"shape", value.shape},
              {"strides", value.layout.strides}};
  if (value.layout.block != 0) object["block"] = value.layout.block;
  if (value.storage != no_value) object["storage"] = value.storage;
  if (value.offset != 0) object["offset"] = value.offset;
  return object;
}

Section section_named(const Sections& sections, const std::string& name) {
  const auto found = sections.find(name);
  if (found == sections.end()) throw InternalError("section '{}' is missing", name);
  return found->second;
}

Value value_from_json(const json& object, const Sections& sections) {
  Value value{{stored::enum_of<DType>(object.at("type")), stored::integers_of(object.at("shape"))},
              stored::text_of(object.at("name"))};
  value.layout = {stored::integers_of(object.at("strides")),
                  stored::integer_of(object.value("block", json(0)))};
  value.storage = stored::integer_of<ValueId>(object.value("storage", json(no_value)));
  value.offset = stored::integer_of(object.value("offset", json(0)));
  check_size(value.shape, value.name);
  if (object.contains("constant")) {
    const Section section = section_named(sections, object["constant"]);
    if (static_cast<int64_t>(section.size) != value.bytes()) {
      throw InternalError("constant '{}' has the wrong size", value.name);
    }
    const Hash id = combine(section.checksum, hash_of(object["type"].dump() + shape_text(value.shape)));
    value.constant.emplace(value.type, value.shape, id, [section, type = value.type, shape = value.shape] {
      return Tensor(type, shape, section.read());
    });
  }
  return value;
}

json node_to_json(const Node& node) {
  return {{"name", stored::text(node.name)},
          {"op", op_to_json(node.op)},
          {"inputs", node.inputs},
          {"outputs", node.outputs},
          {"sources", stored::texts(node.sources)},
          {"precision", name_of(node.precision)}};
}

Node node_from_json(const json& object) {
  return {op_from_json(object.at("op")),
          stored::integers_of<ValueId>(object.at("inputs")),
          stored::integers_of<ValueId>(object.at("outputs")),
          stored::texts_of(object.at("sources")),
          stored::text_of(object.at("name")),
          stored::enum_of<Precision>(object.at("precision"))};
}

Graph graph_from_sections(const Sections& sections) {
  json object = json::parse(section_named(sections, "graph").text());
  Graph graph{.inputs = ports_from_json(object.at("inputs")),
              .outputs = ports_from_json(object.at("outputs"))};
  for (const json& value : object.at("values")) graph.values.push_back(value_from_json(value, sections));
  for (json& node : object.at("nodes")) {
    if (sections.version == 1)
      upgrade::op_from_format_1(node.at("op"), node.at("inputs"),
                                graph.values.at(node.at("outputs").at(0)).type);
    graph.nodes.push_back(node_from_json(node));
  }
  validate_lowered(graph);
  // The others are on the device once the engine is open. These are read by every context.
  for (const Port& port : graph.outputs) {
    if (std::optional<Constant>& constant = graph[port.value].constant) constant = Constant(constant->load());
  }
  return graph;
}

}  // namespace

void write_engine(AtomicFile& file, const Graph& lowered, const Plan& plan) {
  validate_lowered(lowered);
  if (!has_layers_of(plan, lowered)) throw InternalError("the plan is not for this graph");
  ContainerWriter writer(file);
  const std::string plan_bytes = plan_text(plan);
  writer.add("plan", std::as_bytes(std::span(plan_bytes)));

  // As text, since a tree of the whole graph would be many times its size.
  std::vector<std::string> values, nodes;
  std::map<Hash, std::string> section_of;
  for (const Value& value : lowered.values) {
    json object = value_to_json(value);
    if (value.constant) {
      const auto [entry, fresh] =
          section_of.try_emplace(value.constant->id(), fmt::format("constant/{}", section_of.size()));
      if (fresh) writer.add(entry->second, value.constant->load().bytes());
      object["constant"] = entry->second;
    }
    values.push_back(object.dump());
  }
  for (const Node& node : lowered.nodes) nodes.push_back(node_to_json(node).dump());
  const std::string graph_bytes = fmt::format(R"({{"inputs":{},"nodes":[{}],"outputs":{},"values":[{}]}})",
                                              ports_to_json(lowered.inputs).dump(), fmt::join(nodes, ","),
                                              ports_to_json(lowered.outputs).dump(), fmt::join(values, ","));
  writer.add("graph", std::as_bytes(std::span(graph_bytes)));
  writer.finish();
}

StoredEngine read_engine(const std::filesystem::path& path) { return read_engine(read_container(path)); }

StoredEngine read_engine(const Sections& sections) {
  const std::filesystem::path path = sections.origin;
  if (!sections.contains("plan")) fail_damaged(path, "it has no plan");
  StoredEngine engine{.plan = parse_plan(sections.at("plan").text(), path.string())};
  try {
    engine.graph = graph_from_sections(sections);
  } catch (const std::exception& error) {
    throw UserError(
        "cannot load the engine '{}', which Ridgeline {} made: {}. Use that release, or build it "
        "again from the model",
        path.string(), engine.plan.release, error.what());
  }
  if (!has_layers_of(engine.plan, engine.graph)) fail_damaged(path, "its plan is not for its graph");
  return engine;
}

bool is_engine_file(const std::filesystem::path& path) { return has_container_magic(path); }

}  // namespace ridgeline
