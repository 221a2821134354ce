#include "onnx/records.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace ridgeline::importer {
namespace {

using Names = std::unordered_set<std::string_view>;

[[noreturn]] void refuse_unwritten(const GraphRecord& graph, const NodeRecord& reader,
                                   const std::string& name) {
  const auto writer = std::ranges::find_if(
      graph.nodes, [&](const NodeRecord& node) { return std::ranges::count(node.outputs, name) > 0; });
  if (writer == graph.nodes.end()) {
    throw UserError(
        "node '{}' reads tensor '{}', which no input, initializer or node provides. Export the model again",
        reader.name, name);
  }
  throw UserError(
      "node '{}' reads tensor '{}', but node '{}' writes that only from its result: the graph has a cycle. "
      "Export the model again",
      reader.name, name, writer->name);
}

/// `written` holds the names from the enclosing graphs.
void check_order(const GraphRecord& graph, Names written) {
  written.insert(graph.inputs.begin(), graph.inputs.end());
  for (const auto& [name, constant] : graph.initializers) written.insert(name);
  for (const NodeRecord& node : graph.nodes) {
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !written.contains(name)) refuse_unwritten(graph, node, name);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute)) check_order(**inner, written);
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty() && !written.insert(name).second) {
        throw UserError("node '{}' writes tensor '{}', which already has a value. Give each its own name",
                        node.name, name);
      }
    }
  }
  for (const std::string& name : graph.outputs) {
    if (!written.contains(name)) throw UserError("nothing writes output '{}'. Export the model again", name);
  }
}

/// Files record this hash, so what is added, and in which order, must never change.
class Hasher {
 public:
  Hash result() const { return hash_of(bytes_); }

  void add(std::monostate) {}
  void add(int64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value)); }
  void add(size_t value) { add(static_cast<int64_t>(value)); }
  void add(double value) { add(std::bit_cast<int64_t>(value)); }
  void add(const std::string& text) {
    add(text.size());
    bytes_ += text;
  }
  void add(const Constant& constant) { add(constant.id().hex()); }
  void add(const Subgraph& graph) { add(*graph); }
  void add(const Attribute& attribute) {
    add(attribute.index());
    std::visit([&](const auto& value) { add(value); }, attribute);
  }
  void add(const DeclaredPort& port) {
    add_each(port.name, std::string(name_of(port.type)), port.shape, port.symbols, int64_t{port.has_rank});
  }
  void add(const NodeRecord& node) {
    add_each(node.name, node.type, node.inputs, node.outputs, node.attributes);
  }
  void add(const GraphRecord& graph) {
    add_each(graph.initializers, graph.nodes, graph.outputs);
    if (!graph.inputs.empty()) add(graph.inputs);
  }
  template <class Value>
  void add(const std::pair<const std::string, Value>& entry) {
    add_each(entry.first, entry.second);
  }
  void add(const std::ranges::sized_range auto& items) {
    add(items.size());
    for (const auto& item : items) add(item);
  }
  template <class... Parts>
  void add_each(const Parts&... parts) {
    (add(parts), ...);
  }

 private:
  std::string bytes_;
};

}  // namespace

void check_order(const ModelRecord& model) {
  Names written;
  for (const DeclaredPort& input : model.inputs) {
    if (input.name.empty() || !written.insert(input.name).second) {
      throw UserError("an input is called '{}', but each needs a name of its own", input.name);
    }
  }
  check_order(model.graph, std::move(written));
}

Hash content_hash(const ModelRecord& model) {
  Hasher hasher;
  hasher.add_each(model.opset, model.inputs, model.outputs, model.graph);
  return hasher.result();
}

void for_each_node(const GraphRecord& graph, const std::function<void(const NodeRecord&)>& visit) {
  for (const NodeRecord& node : graph.nodes) {
    visit(node);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute)) for_each_node(**inner, visit);
    }
  }
}

}  // namespace ridgeline::importer
