#include "onnx/import.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/bind_shapes.h"
#include "onnx/records.h"
#include "onnx/translate.h"

namespace ridgeline {
namespace {

std::vector<importer::InputBounds> exactly(const std::vector<Shape>& shapes) {
  std::vector<importer::InputBounds> bounds(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (const int64_t size : shapes[i]) bounds[i].push_back({.least = size, .most = size, .typical = size});
  }
  return bounds;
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
    Graph graph = importer::translate(state_->model, bounds);
    for (const Condition& condition : graph.conditions) {
      if (condition.segment == 0 && condition.holds.typical() == 0)
        throw DependsOnValues("node '{}' does not take {}", condition.source, shapes_text(typical));
    }
    if (!range.is_fixed()) graph.range = range;
    return graph;
  });
}

void OnnxModel::trace(const InputShapes& shapes, const StageRunner& runner) const {
  const std::vector<importer::InputBounds> bounds = exactly(bind(shapes));
  importer::within(state_->path, [&] { importer::trace(state_->model, bounds, runner); });
}

}  // namespace ridgeline
