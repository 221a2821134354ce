#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/shape_range.h"
#include "onnx/stage.h"

namespace ridgeline {

/// An input or output as the model declares it.
struct DeclaredPort {
  std::string name;
  DType type = DType::f32;
  /// -1 where the size is not fixed.
  Shape shape;
  /// For each dimension, its symbol or "".
  std::vector<std::string> symbols;
  bool has_rank = true;
  /// An output that was added by its name alone has the type that the graph gives it, whatever `type` is.
  bool has_type = true;

  /// "[batch, 3, ?, ?]", or "any shape".
  std::string shape_text() const;
  /// Whether `actual` has the declared rank and fixed sizes.
  bool admits(const Shape& actual) const;
};

/// A model in the form that an engine keeps it.
struct ModelParts {
  /// An ONNX model whose tensors are all external. Each one's location is its index in `weights`.
  std::string structure;
  /// Only their bytes count.
  std::vector<Tensor> weights;
};

/// An ONNX file, read and checked. All that is wrong with the model is a UserError.
class OnnxModel {
 public:
  /// Fails, before it reads any external weights, with the names of all the operators that are unsupported.
  explicit OnnxModel(const std::filesystem::path& path);
  /// From the bytes of such a file. It can have no external weights.
  explicit OnnxModel(std::span<const std::byte> bytes);
  /// `origin` names it in errors.
  OnnxModel(const ModelParts& parts, const std::string& origin);
  OnnxModel(OnnxModel&&) noexcept;
  ~OnnxModel();

  /// Without the initializers that old models list as inputs.
  const std::vector<DeclaredPort>& inputs() const;
  const std::vector<DeclaredPort>& outputs() const;
  /// An engine that is planned as it runs has only the declarations to describe its outputs by.
  void require_output_types() const;
  /// Of the model and its external weights, wherever they lie.
  Hash hash() const;
  int64_t opset() const;
  /// The files that hold its external weights.
  const std::vector<std::string>& weight_files() const;
  /// How many nodes it has of each ONNX operator.
  std::map<std::string, int64_t> operator_counts() const;

  const ModelParts& parts() const;

  /// A shape for each input, as `import` settles them.
  std::vector<Shape> bind(const InputShapes& shapes) const;
  /// By name, with -1 for a size that stays open. An input of no declared rank has an entry only if it is
  /// given one.
  InputShapes settle(const InputShapes& shapes) const;
  /// The graph for `shapes`, with constants and shape arithmetic folded and no dead nodes. An input needs an
  /// entry only if the model, and the symbols that it shares with other entries, leave its shape open.
  /// Weights are shared with this object rather than copied, and outlive it.
  /// Throws DependsOnValues if there is no one graph.
  Graph import(const InputShapes& shapes) const;
  /// The one graph for all of `range`, in which each open size is a symbol. Tactics are chosen first for the
  /// `typical` shapes. Throws DependsOnValues if there is none, or if the model does not take those shapes.
  Graph import(const ShapeRange& range, const InputShapes& typical) const;
  /// Imports it a stage at a time, for inputs that `runner` holds.
  void trace(const InputShapes& shapes, const StageRunner& runner) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ridgeline
