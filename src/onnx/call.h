#pragma once

#include <initializer_list>

#include "base/error.h"
#include "onnx/composer.h"
#include "onnx/records.h"

namespace ridgeline::importer {

/// One ONNX node, as its converter sees it. It notes which inputs and attributes the converter asks for, and
/// `finish` refuses the others, so that nothing in a model is silently ignored.
class Call : public Composer {
 public:
  struct Site {
    int64_t opset = 0;
    std::vector<ValueId> inputs;
    /// For each output, whether anything reads it.
    std::vector<bool> wanted;
    /// Converts a graph within this node's scope, and gives its outputs.
    std::function<std::vector<ValueId>(const GraphRecord&)> run;
  };
  Call(Graph& graph, const NodeRecord& node, Site site);

  int64_t opset() const { return site_.opset; }
  std::vector<ValueId> run(const GraphRecord& graph) const { return site_.run(graph); }

  bool has_input(size_t index) const {
    return index < site_.inputs.size() && site_.inputs[index] != no_value;
  }
  ValueId input(size_t index);
  /// One that must have at least `least_rank` dimensions.
  ValueId input(size_t index, int64_t least_rank);
  /// `no_value` if it is left out.
  ValueId optional_input(size_t index) { return has_input(index) ? input(index) : no_value; }
  /// At least one.
  std::vector<ValueId> inputs();
  /// An input that holds a single element, with rank 0.
  ValueId scalar_input(size_t index);

  /// These give an input that must be known at build time. `role` names it in the refusal.
  Tensor known(size_t index, std::string_view role);
  Shape known_integers(size_t index, std::string_view role);
  int64_t known_integer(size_t index, std::string_view role);
  /// A list that is the attribute `name` before opset `since`, and input `index` from then on.
  std::optional<Shape> attribute_then_input(std::string_view name, int64_t since, size_t index);

  template <class T>
  std::optional<T> find(std::string_view name) {
    const Attribute* attribute = use(name);
    if (attribute == nullptr) return std::nullopt;
    if (const T* value = std::get_if<T>(attribute)) return *value;
    throw UserError("attribute '{}' has the wrong type. Export the model again", name);
  }
  template <class T>
  T required(std::string_view name) {
    if (std::optional<T> value = find<T>(name)) return *std::move(value);
    throw UserError("attribute '{}' is missing. Export the model again", name);
  }
  int64_t integer(std::string_view name, int64_t fallback) { return find<int64_t>(name).value_or(fallback); }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, float fallback) { return find<double>(name).value_or(fallback); }
  /// The place of a string attribute among `options`. The first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> options);
  /// Refuses an integer attribute that is not `supported`, its default.
  void expect(std::string_view name, int64_t supported);
  /// For an attribute that has no bearing on the result.
  void irrelevant(std::string_view name) { use(name); }

  size_t output_count() const { return outputs_.size(); }
  bool wants(size_t index) const { return index < outputs_.size() && site_.wanted[index]; }
  /// One that the node does not list is dropped.
  void set_output(size_t index, ValueId value);
  /// A value for each output. One that is not wanted may be `no_value`.
  std::vector<ValueId> finish() const;

 private:
  const Attribute* use(std::string_view name);

  const NodeRecord& node_;
  Site site_;
  std::vector<bool> used_inputs_;
  std::vector<const Attribute*> used_attributes_;
  std::vector<ValueId> outputs_;
};

}  // namespace ridgeline::importer
