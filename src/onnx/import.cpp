#include "onnx/import.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "onnx/bind_shapes.h"
#include "onnx/records.h"
#include "onnx/translate.h"

namespace ridgeline {
namespace {

/// Each costs an import.
constexpr int most_raised_sizes = 4;

std::vector<importer::InputBounds> exactly(const std::vector<Shape>& shapes) {
  std::vector<importer::InputBounds> bounds(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (const int64_t size : shapes[i]) bounds[i].push_back({.least = size, .most = size, .typical = size});
  }
  return bounds;
}

/// For a condition that relates several sizes, as when a mask must cover the past and the new tokens: one of
/// its symbols, with the least typical value that meets it. Nothing if raising one is no help.
std::optional<Symbol> raised_to_meet(const Size& condition) {
  std::map<int64_t, Symbol> symbols;
  condition.for_each_symbol([&](const Symbol& symbol) { symbols[symbol.id] = symbol; });
  if (symbols.size() < 2) return std::nullopt;
  for (auto [id, symbol] : symbols) {
    Shape point(symbols.rbegin()->first + 1);
    for (const auto& [other, bounds] : symbols) point[other] = bounds.typical;
    const auto fails = [&, id = id](int64_t value) { return point[id] = value, condition.at(point) == 0; };
    if (fails(symbol.most)) continue;
    symbol.typical = *std::ranges::partition_point(std::views::iota(symbol.typical, symbol.most + 1), fails);
    return symbol;
  }
  return std::nullopt;
}

/// Whether an input has `symbol` as a size.
bool set_typical(std::vector<importer::InputBounds>& bounds, const Graph& graph, const Symbol& symbol) {
  bool found = false;
  for (size_t k = 0; k < bounds.size(); ++k) {
    for (size_t i = 0; i < bounds[k].size(); ++i) {
      if (graph[graph.inputs[k].value].shape[i] != Size(symbol)) continue;
      bounds[k][i].typical = symbol.typical;
      found = true;
    }
  }
  return found;
}

}  // namespace

struct OnnxModel::State {
  std::string path;
  importer::ModelRecord model;
};

OnnxModel::OnnxModel(const std::filesystem::path& path)
    : state_(std::make_unique<State>(path.string(), importer::read_model(path))) {}
OnnxModel::OnnxModel(std::span<const std::byte> bytes)
    : state_(std::make_unique<State>(importer::in_memory, importer::read_model(bytes))) {}
OnnxModel::OnnxModel(const ModelParts& parts, const std::string& origin)
    : state_(std::make_unique<State>(origin, importer::read_model(parts, origin))) {}
OnnxModel::OnnxModel(OnnxModel&&) noexcept = default;
OnnxModel::~OnnxModel() = default;

const std::vector<DeclaredPort>& OnnxModel::inputs() const { return state_->model.inputs; }
const std::vector<DeclaredPort>& OnnxModel::outputs() const { return state_->model.outputs; }

void OnnxModel::require_output_types() const {
  for (const DeclaredPort& port : outputs()) {
    if (port.has_type) continue;
    throw UserError(
        "output '{}' has no type, and the model has no one graph to take it from. Declare its type",
        port.name);
  }
}

Hash OnnxModel::hash() const { return importer::content_hash(state_->model); }
const std::vector<std::string>& OnnxModel::weight_files() const { return state_->model.weight_files; }
int64_t OnnxModel::opset() const { return state_->model.opset; }

std::map<std::string, int64_t> OnnxModel::operator_counts() const {
  std::map<std::string, int64_t> counts;
  importer::for_each_node(state_->model.graph,
                          [&](const importer::NodeRecord& node) { ++counts[node.type]; });
  return counts;
}

const ModelParts& OnnxModel::parts() const { return state_->model.parts; }

std::vector<Shape> OnnxModel::bind(const InputShapes& shapes) const {
  return importer::within(state_->path, [&] { return importer::bind_shapes(inputs(), shapes); });
}

InputShapes OnnxModel::settle(const InputShapes& shapes) const {
  return importer::within(state_->path, [&] { return importer::settled_shapes(inputs(), shapes); });
}

Graph OnnxModel::import(const InputShapes& shapes) const {
  const std::vector<importer::InputBounds> bounds = exactly(bind(shapes));
  return importer::within(state_->path, [&] { return importer::translate(state_->model, bounds); });
}

Graph OnnxModel::import(const ShapeRange& range, const InputShapes& typical) const {
  std::vector<importer::InputBounds> bounds;
  for (const DeclaredPort& input : inputs()) {
    const Shape &least = range.least.at(input.name), &most = range.most.at(input.name);
    importer::InputBounds& own = bounds.emplace_back();
    // No tactic can be chosen for an empty tensor.
    for (size_t i = 0; i < least.size(); ++i)
      own.push_back({.least = least[i],
                     .most = most[i],
                     .typical = std::max<int64_t>(typical.at(input.name).at(i), 1)});
  }
  return importer::within(state_->path, [&] {
    for (int raised = 0;; ++raised) {
      Graph graph = importer::translate(state_->model, bounds);
      const auto broken = std::ranges::find_if(graph.conditions, [](const Condition& one) {
        return one.segment == 0 && one.holds.typical() == 0;
      });
      if (broken == graph.conditions.end()) {
        if (!range.is_fixed()) graph.range = range;
        return graph;
      }
      const std::optional<Symbol> symbol = raised_to_meet(broken->holds);
      if (raised == most_raised_sizes || !symbol || !set_typical(bounds, graph, *symbol))
        throw DependsOnValues("node '{}' does not take {}", broken->source, shapes_text(typical));
    }
  });
}

void OnnxModel::trace(const InputShapes& shapes, const StageRunner& runner) const {
  const std::vector<importer::InputBounds> bounds = exactly(bind(shapes));
  importer::within(state_->path, [&] { importer::trace(state_->model, bounds, runner); });
}

}  // namespace ridgeline
