#include "runtime/engine_file.h"

#include <fmt/ranges.h>

#include "base/size_json.h"
#include "base/size_limits.h"
#include "base/stored_json.h"
#include "ops/op_json.h"
#include "runtime/stored_constants.h"
#include "runtime/validate.h"
#include "upgrade/format_1.h"

namespace ridgeline {
namespace {

using nlohmann::json;

json ports_to_json(const std::vector<Port>& ports) {
  json list = json::array();
  for (const Port& port : ports) {
    list.push_back({{"name", stored::text(port.name)}, {"value", port.value}});
    if (!port.dimensions.empty()) list.back()["dimensions"] = stored::texts(port.dimensions);
  }
  return list;
}

std::vector<Port> ports_from_json(const json& list) {
  std::vector<Port> ports;
  for (const json& port : list)
    ports.push_back({stored::text_of(port.at("name")), stored::integer_of<ValueId>(port.at("value")),
                     stored::texts_of(port.value("dimensions", json::array()))});
  return ports;
}

json value_to_json(const Value& value) {
  json object{{"name", stored::text(value.name)},
              {"type", name_of(value.type)},
              {"shape", stored::write(value.shape)},
              {"strides", stored::write(value.layout.strides)}};
  if (value.layout.block != 0) object["block"] = value.layout.block;
  if (value.storage != no_value) object["storage"] = value.storage;
  if (value.offset != 0) object["offset"] = stored::write(value.offset);
  return object;
}

Section section_named(const Sections& sections, const std::string& name) {
  const auto found = sections.find(name);
  if (found == sections.end()) throw InternalError("section '{}' is missing", name);
  return found->second;
}

Value value_from_json(const json& object, const Sections& sections) {
  Value value{{stored::enum_of<DType>(object.at("type"))}, stored::text_of(object.at("name"))};
  stored::read(object.at("shape"), value.shape);
  stored::read(object.at("strides"), value.layout.strides);
  value.layout.block = stored::integer_of(object.value("block", json(0)));
  value.storage = stored::integer_of<ValueId>(object.value("storage", json(no_value)));
  stored::read(object.value("offset", json(0)), value.offset);
  check_size(value.shape.is_fixed() ? Shape(value.shape) : Shape(value.shape.size()), value.name);
  if (object.contains("constant")) value.constant = stored_constant(object["constant"], value, sections);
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

/// As text, since a tree of the whole graph would be many times its size.
std::string stored_graph_text(const Graph& lowered, ConstantWriter& constants) {
  validate_lowered(lowered);
  std::vector<std::string> values, nodes;
  for (const Value& value : lowered.values) {
    json object = value_to_json(value);
    if (value.constant) object["constant"] = constants.add(*value.constant);
    values.push_back(object.dump());
  }
  for (const Node& node : lowered.nodes) nodes.push_back(node_to_json(node).dump());
  json conditions = json::array();
  for (const auto& [holds, source, segment] : lowered.conditions)
    conditions.push_back(
        {{"holds", stored::write(holds)}, {"source", stored::text(source)}, {"segment", segment}});
  return fmt::format(R"({{"conditions":{},"inputs":{},"nodes":[{}],"outputs":{},"values":[{}]}})",
                     conditions.dump(), ports_to_json(lowered.inputs).dump(), fmt::join(nodes, ","),
                     ports_to_json(lowered.outputs).dump(), fmt::join(values, ","));
}

bool same_ports(const Graph& a, const Graph& b) {
  const auto same = [&](const Port& one, const Port& other) {
    return a[one.value].type == b[other.value].type && a[one.value].shape == b[other.value].shape;
  };
  return std::ranges::equal(a.inputs, b.inputs, same) && std::ranges::equal(a.outputs, b.outputs, same);
}

Graph graph_from_sections(const Sections& sections, const std::string& name) {
  json object = json::parse(section_named(sections, name).text());
  Graph graph{.inputs = ports_from_json(object.at("inputs")),
              .outputs = ports_from_json(object.at("outputs"))};
  for (const json& value : object.at("values")) graph.values.push_back(value_from_json(value, sections));
  for (json& node : object.at("nodes")) {
    if (sections.version == 1)
      upgrade::op_from_format_1(node.at("op"), node.at("inputs"),
                                graph.values.at(node.at("outputs").at(0)).type);
    graph.nodes.push_back(node_from_json(node));
  }
  for (const json& entry : object.value("conditions", json::array())) {
    graph.conditions.push_back({stored::Coded<Size>::read(entry.at("holds")),
                                stored::text_of(entry.at("source")),
                                stored::integer_of(entry.at("segment"))});
  }
  validate_lowered(graph);
  // Sizes that no tactic was prepared for may need a layer's weights in another form, long after the caller's
  // bytes are gone.
  for (Value& value :
       sections.in_memory && !graph.is_fixed() ? std::span(graph.values) : std::span<Value>()) {
    if (value.constant)
      value.constant.emplace(value.type, value.shape, value.constant->id(),
                             [tensor = value.constant->load()] { return tensor; });
  }
  // The others are on the device once the engine is open. These are read by every context.
  for (const Port& port : graph.outputs) {
    if (std::optional<Constant>& constant = graph[port.value].constant) constant = Constant(constant->load());
  }
  return graph;
}

}  // namespace

std::string numbered_section(std::string_view stem, size_t index) {
  return index == 0 ? std::string(stem) : fmt::format("{}/{}", stem, index);
}

void write_engine(AtomicFile& file, const std::vector<StoredEngine>& plans) {
  ContainerWriter writer(file);
  const auto add_text = [&](const std::string& name, const std::string& text) {
    writer.add(name, std::as_bytes(std::span(text)));
  };
  ConstantWriter constants(writer);
  for (size_t index = 0; index < plans.size(); ++index) {
    const StoredEngine& engine = plans[index];
    if (!has_layers_of(engine.plan, engine.graph)) throw InternalError("the plan is not for this graph");
    add_text(numbered_section("plan", index), plan_text(engine.plan));
    add_text(numbered_section("graph", index), stored_graph_text(engine.graph, constants));
  }
  constants.derive_from_now_on();
  for (size_t index = 0; index < plans.size(); ++index) {
    if (const std::optional<Graph>& wide = plans[index].wide)
      add_text(numbered_section("wide", index), stored_graph_text(*wide, constants));
  }
  writer.finish();
}

StoredEngine read_engine(const std::filesystem::path& path) {
  const Sections sections = read_container(path);
  sections.check_unread();
  return read_engines(sections).front();
}

std::vector<StoredEngine> read_engines(const Sections& sections) {
  const std::filesystem::path path = sections.origin;
  if (!sections.contains("plan")) fail_damaged(path, "it has no plan");
  std::vector<StoredEngine> all;
  // A wide path's weights are read when a call first takes it.
  std::optional<Sections> lasting;
  for (size_t index = 0; sections.contains(numbered_section("plan", index)); ++index) {
    StoredEngine& engine = all.emplace_back(
        Graph(), parse_plan(sections.at(numbered_section("plan", index)).text(), path.string()));
    try {
      engine.graph = graph_from_sections(sections, numbered_section("graph", index));
      if (!engine.plan.findings.guard.empty()) {
        if (!lasting) lasting = sections.lasting();
        engine.wide = graph_from_sections(*lasting, numbered_section("wide", index));
        engine.wide->range = engine.plan.range;
      }
    } catch (const std::exception& error) {
      // Damage is the likelier cause.
      sections.check_unread();
      throw UserError(
          "cannot load the engine '{}', which Ridgeline {} made: {}. Use that release, or build it "
          "again from the model",
          path.string(), engine.plan.release, error.what());
    }
    engine.graph.range = engine.plan.range;
    const auto is_planned = [&](const Port& port) { return engine.plan.shapes.contains(port.name); };
    if (!has_layers_of(engine.plan, engine.graph) ||
        (engine.wide && !same_ports(engine.graph, *engine.wide)) ||
        (engine.plan.range && !std::ranges::all_of(engine.graph.inputs, is_planned)))
      fail_damaged(path, "its plan is not for its graph");
  }
  return all;
}

DeviceKind device_kind_of(const std::filesystem::path& path) {
  const Sections sections = read_container(path);
  if (!sections.contains("plan")) fail_damaged(path, "it has no plan");
  return parse_plan(sections.at("plan").text(), path.string()).device.kind;
}

bool is_engine_file(const std::filesystem::path& path) { return has_container_magic(path); }

}  // namespace ridgeline
