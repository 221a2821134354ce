#include "onnx/import.h"

#include "base/error.h"
#include "onnx/bind_shapes.h"
#include "onnx/records.h"
#include "onnx/translate.h"

namespace ridgeline {

struct OnnxModel::State {
  std::string path;
  importer::ModelRecord model;
};

OnnxModel::OnnxModel(const std::filesystem::path& path)
    : state_(std::make_unique<State>(path.string(), importer::read_model(path))) {}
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

Graph OnnxModel::import(const InputShapes& shapes) const {
  try {
    return importer::translate(state_->model, importer::bind_shapes(inputs(), shapes));
  } catch (const UserError& error) {
    throw UserError("{}: {}", state_->path, error.what());
  }
}

}  // namespace ridgeline
