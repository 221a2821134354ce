#pragma once

#include <initializer_list>

#include "base/error.h"
#include "base/size_limits.h"
#include "onnx/composer.h"
#include "onnx/records.h"
#include "onnx/sequences.h"
#include "onnx/stager.h"

namespace ridgeline::importer {

/// The graphs within nodes, and the names that they can read.
class Scopes {
 public:
  /// Converts `graph` within the present scope, from its inputs to its outputs.
  virtual std::vector<ValueId> run(const GraphRecord& graph, int64_t opset,
                                   const std::vector<ValueId>& inputs) = 0;
  /// The values around it that it reads.
  virtual std::vector<ValueId> captured_by(const GraphRecord& graph) const = 0;
  /// As `run`, with `inner` in the place of those.
  virtual std::vector<ValueId> run_body(const GraphRecord& graph, int64_t opset,
                                        const std::vector<ValueId>& inputs,
                                        const std::vector<ValueId>& inner) = 0;
  /// False if `work` throws a UserError. The graph then has none of its nodes.
  virtual bool attempt(const std::function<void()>& work) = 0;

 protected:
  ~Scopes() = default;
};

/// One ONNX node, as its converter sees it. It notes which inputs and attributes the converter asks for, and
/// `finish` refuses the others, so that nothing in a model is silently ignored.
class Call : public Composer {
 public:
  struct Site {
    int64_t opset = 0;
    std::vector<ValueId> inputs;
    /// For each output, whether anything reads it.
    std::vector<bool> wanted;
    /// Null for a node that belongs to no model.
    Scopes* scopes;
    OpenSizes& sizes;
    Stager& stager;
    Sequences& sequences;
    bool from_pytorch = false;
  };
  /// Runs the node's converter, and gives a value for each output. One that is not wanted may be `no_value`.
  static std::vector<ValueId> convert(Graph& graph, const NodeRecord& node, Site site);
  static std::vector<ValueId> convert(Graph& graph, const NodeRecord& node, Site site,
                                      const std::function<ValueId(Call&)>& converter);

  int64_t opset() const { return site_.opset; }
  bool from_pytorch() const { return site_.from_pytorch; }
  std::vector<ValueId> run(const GraphRecord& graph, const std::vector<ValueId>& inputs = {}) const {
    return site_.scopes->run(graph, site_.opset, inputs);
  }
  Scopes& scopes() const { return *site_.scopes; }
  const std::string& name() const { return node_.name; }
  /// Whether the model is run as it is imported, so that any value can be had.
  bool is_staged() const { return site_.stager.can_run(); }
  /// Emits another ONNX operator, as opset 23 defines it, and gives its first output.
  ValueId as(std::string_view type, std::vector<ValueId> inputs, Attributes attributes = {});
  /// The same for one that takes this node's place, and gives all of its outputs.
  ValueId wholly_as(std::string_view type, std::vector<ValueId> inputs, Attributes attributes);
  /// The attributes that have not been asked for, to pass on.
  Attributes other_attributes();

  bool has_input(size_t index) const {
    return index < site_.inputs.size() && site_.inputs[index] != no_value;
  }
  size_t input_count() const { return site_.inputs.size(); }
  ValueId input(size_t index);
  /// A tensor or a sequence.
  ValueId any_input(size_t index);
  Runs sequence_input(size_t index);
  Runs runs_of(ValueId sequence) const { return site_.sequences[no_value - 1 - sequence]; }
  ValueId sequence_of(Runs runs);
  /// One that must have at least `least_rank` dimensions.
  ValueId input(size_t index, int64_t least_rank);
  /// `no_value` if it is left out.
  ValueId optional_input(size_t index) { return has_input(index) ? input(index) : no_value; }
  /// `x`, plus that input unless it is left out.
  ValueId plus_input(ValueId x, size_t index) { return has_input(index) ? add(x, input(index)) : x; }
  /// At least one.
  std::vector<ValueId> inputs();
  /// An input that holds a single element, with rank 0.
  ValueId scalar_input(size_t index);
  /// `role` names it if it holds floats.
  ValueId integer_input(size_t index, std::string_view role);

  /// The elements of `x`. Unless it is constant, this ends a stage, which computes `also` too. `role` names
  /// it where there can be no stages.
  Tensor value_of(ValueId x, std::string_view role, const std::vector<ValueId>& also = {});
  /// The integers of `x` as sizes. Those that follow neither from constants nor from other sizes become
  /// symbols within `bounds`, which each call reads.
  Sizes sizes_of(ValueId x, std::string_view role, const Symbol& bounds = any_size,
                 const std::vector<ValueId>& also = {});
  static constexpr Symbol any_size{.least = -Size::limit, .most = Size::limit, .typical = 64};
  static constexpr Symbol any_count{.most = most_elements, .typical = 64};
  /// These give an input's elements in that way.
  Sizes size_list(size_t index, std::string_view role, const Symbol& bounds = any_size);
  Size size_input(size_t index, std::string_view role, const Symbol& bounds = any_size);
  /// These give an input's elements, as `value_of` does.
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

 private:
  Call(Graph& graph, const NodeRecord& node, Site site);
  std::vector<ValueId> convert_other(std::string_view type, std::vector<ValueId> inputs,
                                     Attributes attributes, std::vector<bool> wanted);
  std::vector<ValueId> finish() const;
  const Attribute* use(std::string_view name);

  const NodeRecord& node_;
  Site site_;
  std::vector<bool> used_inputs_;
  std::vector<const Attribute*> used_attributes_;
  std::vector<ValueId> outputs_;
};

}  // namespace ridgeline::importer
