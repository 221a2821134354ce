#include "onnx/import.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/bind_shapes.h"
#include "onnx/converters.h"
#include "onnx/records.h"
#include "onnx/translate.h"

namespace ridgeline {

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

std::map<std::string, std::string> OnnxModel::host_nodes() const {
  std::map<std::string, std::string> nodes;
  importer::for_each_node(state_->model.graph, [&](const importer::NodeRecord& node) {
    if (std::ranges::count(importer::host_converters(), node.type, &importer::Converter::type) > 0)
      nodes[node.name] = node.type;
  });
  return nodes;
}

const ModelParts& OnnxModel::parts() const { return state_->model.parts; }

std::vector<Shape> OnnxModel::bind(const InputShapes& shapes) const {
  return importer::within(state_->path, [&] { return importer::bind_shapes(inputs(), shapes); });
}

Graph OnnxModel::import(const InputShapes& shapes) const {
  const std::vector<Shape> bound = bind(shapes);
  return importer::within(state_->path, [&] { return importer::translate(state_->model, bound); });
}

void OnnxModel::trace(const InputShapes& shapes, const StageRunner& runner) const {
  const std::vector<Shape> bound = bind(shapes);
  importer::within(state_->path, [&] { importer::trace(state_->model, bound, runner); });
}

}  // namespace ridgeline
