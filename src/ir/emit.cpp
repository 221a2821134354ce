#include "ir/emit.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/evaluate.h"
#include "ops/infer.h"
#include "ops/op_key.h"
#include "ops/op_sizes.h"

namespace ridgeline {
namespace {

/// Up to this size a constant is computed at once, and so gets an id that depends only on its elements.
constexpr int64_t small_elements = 4096;

/// Lives while a recipe is loaded. Recipes share inputs, so a long chain of them would take exponential time
/// if each use computed its own. What is asked for a second time is kept until the outermost load ends; the
/// rest, such as each step in preparing a weight, is freed as soon as it has been used.
class Loading {
 public:
  Loading() { ++depth; }
  Loading(const Loading&) = delete;
  Loading& operator=(const Loading&) = delete;
  ~Loading() {
    if (--depth == 0) seen.clear();
  }

  Tensor load(const Constant& constant) const {
    const auto [entry, first] = seen.try_emplace(constant.id());
    if (first) return constant.load();
    if (!entry->second) entry->second = constant.load();
    return *entry->second;
  }

 private:
  static inline thread_local int depth = 0;
  static inline thread_local std::map<Hash, std::optional<Tensor>> seen;
};

std::vector<Tensor> compute(const Op& op, const OptionalConstants& constants) {
  const Loading loading;
  OptionalTensors inputs;
  for (const std::optional<Constant>& constant : constants) {
    inputs.push_back(constant ? std::optional(loading.load(*constant)) : std::nullopt);
  }
  return evaluate(op, inputs);
}

std::vector<Constant> fold(const Op& op, const OptionalConstants& inputs,
                           const std::vector<TensorType>& outputs) {
  const auto small = [](const Shape& shape) { return element_count(shape) <= small_elements; };
  std::vector<Constant> folded;
  if (std::ranges::all_of(outputs, small, &TensorType::shape) &&
      std::ranges::all_of(inputs, [&](const auto& input) { return !input || small(input->shape()); })) {
    for (const Tensor& output : compute(op, inputs)) folded.emplace_back(output);
    return folded;
  }
  for (size_t i = 0; i < outputs.size(); ++i) folded.push_back(recipe_of({op, inputs, i}, outputs[i]));
  return folded;
}

/// Looks up broadcast indices before they are broadcast, so that the rows are not copied for each item of a
/// batch.
ValueId gather_once(Graph& graph, const Gather& gather, ValueId data, const Constant& smaller, size_t rank,
                    const Shape& shape) {
  const ValueId indices =
      emit(graph, Reshape{with_rank(smaller.shape(), rank)}, {graph.add_constant(smaller)}, {});
  return emit(graph, Expand{shape}, {emit(graph, gather, {data, indices}, {})}, {});
}

}  // namespace

Constant recipe_of(Origin origin, const TensorType& type) {
  Hash id = hash_of(op_key(origin.op));
  for (const std::optional<Constant>& input : origin.inputs) id = combine(id, input ? input->id() : Hash{});
  const auto kept = std::make_shared<const Origin>(std::move(origin));
  return {type.type, type.shape, combine(id, {0, kept->output}),
          [kept] { return compute(kept->op, kept->inputs)[kept->output]; }, kept};
}

bool folds(const Graph& graph, const Op& op, const std::vector<ValueId>& inputs) {
  return std::ranges::all_of(inputs, [&](ValueId id) { return id == no_value || graph[id].constant; }) &&
         !is_control(op) && !has_symbols(op) && !std::holds_alternative<PluginOp>(op);
}

std::vector<ValueId> emit_all(Graph& graph, Op op, std::vector<ValueId> inputs,
                              std::vector<std::string> sources) {
  const ValueTypes output_types = infer_values(op, graph.types_of(inputs));

  std::vector<ValueId> outputs;
  if (folds(graph, op, inputs)) {
    OptionalConstants constants;
    for (const ValueId id : inputs) constants.push_back(id == no_value ? std::nullopt : graph[id].constant);
    if (const auto* gather = std::get_if<Gather>(&op); gather != nullptr && !gather->elements) {
      if (const std::optional<Constant>& smaller = constants[1]->before_broadcast())
        return {gather_once(graph, *gather, inputs[0], *smaller, constants[1]->shape().size(),
                            output_types[0].shape)};
    }
    for (const Constant& folded : fold(op, constants, {output_types.begin(), output_types.end()})) {
      const bool grows = std::holds_alternative<Expand>(op) &&
                         element_count(folded.shape()) > element_count(constants[0]->shape());
      outputs.push_back(graph.add_constant(grows ? folded.as_broadcast_of(*constants[0]) : folded));
    }
    return outputs;
  }
  for (const ValueType& type : output_types) outputs.push_back(graph.add_value(type));
  graph.nodes.push_back({std::move(op), std::move(inputs), outputs, std::move(sources)});
  return outputs;
}

ValueId emit(Graph& graph, Op op, std::vector<ValueId> inputs, std::vector<std::string> sources) {
  const std::vector<ValueId> outputs = emit_all(graph, std::move(op), std::move(inputs), std::move(sources));
  if (outputs.size() != 1) throw InternalError("emit was given an operator with {} outputs", outputs.size());
  return outputs[0];
}

ValueId emit(Graph& graph, Fn fn, std::vector<ValueId> inputs, std::vector<std::string> sources) {
  if (inputs.empty() || std::ranges::count(inputs, no_value) > 0) {
    throw UserError("an input of {} is missing", name_of(fn));
  }
  std::vector<DType> types;
  for (const ValueId id : inputs) types.push_back(graph[id].type);
  return emit(graph, Pointwise::apply(fn, types), std::move(inputs), std::move(sources));
}

ValueId add_scalar(Graph& graph, double value, DType type) {
  return graph.add_constant(Constant(Tensor::of_reals(type, {}, {value})));
}

}  // namespace ridgeline
