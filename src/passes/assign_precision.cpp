#include "passes/assign_precision.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "base/strides.h"
#include "passes/hazards.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// An elementwise constant up to this size stays in the cache, so narrowing it would only cost accuracy.
constexpr int64_t small_constant = 16384;

/// Who reads a value, directly or through views.
struct Readers {
  /// The types that some of them insist on.
  std::set<DType> insist;
  bool port = false;
  /// Whether there are any that take every type.
  bool flexible = false;
};

/// For each node that reaches a spared product, or is reached from one, through no other product: that
/// product. Those nodes take its precision, so that no error is left once all products are spared.
std::vector<const Node*> spared_neighbours(const Graph& graph, const Target& target) {
  std::vector<const Node*> found(graph.nodes.size());
  const auto spread = [&](auto order, auto from, auto to) {
    std::map<ValueId, const Node*> reached;
    for (const size_t index : order) {
      const Node& node = graph.nodes[index];
      const Node* product =
          is_matrix_op(node.op) && target.spared.contains(node.sources[0]) ? &node : nullptr;
      for (const ValueId id : node.*from) {
        if (!is_matrix_op(node.op) && reached.contains(id)) found[index] = product = reached[id];
      }
      for (const ValueId id : node.*to) {
        if (product != nullptr && id != no_value) reached[id] = product;
      }
    }
  };
  const auto all = std::views::iota(size_t{0}, graph.nodes.size());
  spread(all, &Node::inputs, &Node::outputs);
  spread(all | std::views::reverse, &Node::outputs, &Node::inputs);
  return found;
}

class PrecisionAssigner {
 public:
  PrecisionAssigner(Graph& graph, const Target& target, const std::vector<KeptWide>& fragile,
                    WideReport& report)
      : graph_(graph), target_(target), report_(report) {
    for (const KeptWide& entry : fragile) {
      for (const std::string& name : entry.sources) fragile_.try_emplace(name, entry.reason);
    }
  }

  void run() {
    for (const Value& value : graph_.values) model_types_.push_back(value.type);
    const std::vector<const Node*> spared = spared_neighbours(graph_, target_);
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      Node& node = graph_.nodes[i];
      if (is_view(node.op) || is_control(node.op) || !is_narrowable(node.outputs[0])) continue;
      if (std::holds_alternative<PackedMatMul>(node.op) && !target_.can.narrows_8_bit_results) continue;
      if (!is_8_bit(node.precision)) {
        choose_precision(node, spared[i], report_);
      } else if (target_.can.narrows_8_bit_results) {
        // It stores its floats as the same layer would in its fallback, since it is bound by that traffic.
        Node on_floats = node;
        WideReport unheard;
        choose_precision(on_floats, nullptr, unheard);
        stored_in_[node.outputs[0]] = on_floats.precision;
      }
    }
    find_readers();
    std::vector<DType> port_types;
    for (const Port& port : graph_.outputs) port_types.push_back(graph_[port.value].type);

    for (Node& node : std::exchange(graph_.nodes, {})) assign(std::move(node));
    for (size_t i = 0; i < port_types.size(); ++i) {
      graph_.outputs[i].value = converted(graph_.outputs[i].value, port_types[i], {});
    }
    remove_dead_nodes(graph_);
  }

 private:
  bool is_narrowable(ValueId id) const { return id != no_value && computes_in_f32(graph_[id].type); }

  /// The one type of a matrix operator's floats, if it has one.
  std::optional<DType> own_type(const Node& node) const {
    if (!is_matrix_op(node.op)) return std::nullopt;
    if (!is_8_bit(node.precision)) return storage_type(node.precision);
    const auto stored = stored_in_.find(node.outputs[0]);
    if (!rounds_input(node.op) || stored == stored_in_.end()) return std::nullopt;
    return storage_type(stored->second);
  }

  /// The type in which `node` must be given input `index`, if that is a float and it insists.
  std::optional<DType> required_type(const Node& node, size_t index) const {
    const PrecisionRule rule = precision_rule(node.op);
    if (rule.keeps_types) return model_types_[node.inputs[index]];
    if (rule.is_wide(index)) return DType::f32;
    const std::optional<DType> own = own_type(node);
    return own || !rule.one_type || index == Conv::residual ? own : DType::f32;
  }

  void choose_precision(Node& node, const Node* spared, WideReport& report) {
    const DType own = graph_[node.outputs[0]].type;
    node.precision = target_.precision(node.sources, own);
    const Target::Asked asked = target_.asked_precision(node.sources);
    if (spared != nullptr && !asked.by_name && is_16_bit(node.precision)) {
      node.precision = target_.precision(spared->sources, own);
      if (!is_16_bit(node.precision))
        report.add(node, "it feeds or follows a layer that the error budget left out");
    }
    if (!target_.has(asked.precision) && is_matrix_op(node.op) && !is_16_bit(node.precision)) {
      report.add(node, fmt::format("the device has no {} arithmetic", name_of(asked.precision)));
    }
    if (asked.by_name && !is_16_bit(asked.precision)) wide_.insert(node.outputs.begin(), node.outputs.end());

    const DType narrow = storage_type(node.precision);
    if (narrow == DType::f32 || narrow == own) return;
    const bool measured = narrow == DType::f16 && !fragile_.empty();
    const auto fragile =
        std::ranges::find_if(node.sources, [&](const std::string& name) { return fragile_.contains(name); });
    if (measured && fragile != node.sources.end()) {
      wide_.insert(node.outputs.begin(), node.outputs.end());
      report.add(node, fragile_.at(*fragile));
      node.precision = Precision::fp32;
    }
    std::vector<Hazard>& hazards = hazards_[narrow];
    if (hazards.empty()) hazards = find_hazards(graph_, narrow, measured);
    for (const ValueId id : node.outputs) {
      if (hazards[id] == Hazard::none) continue;
      wide_.insert(id);
      report.add(node, explain(hazards[id], precision_of(narrow)));
      if (id == node.outputs[0]) node.precision = Precision::fp32;
    }
  }

  void find_readers() {
    readers_.resize(graph_.values.size());
    for (const Port& port : graph_.outputs) readers_[port.value].port = true;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!is_narrowable(node.inputs[i])) continue;
        Readers& readers = readers_[node.inputs[i]];
        if (is_view(node.op)) {
          const Readers& further = readers_[node.outputs[0]];
          readers.insist.insert(further.insist.begin(), further.insist.end());
          readers.port |= further.port;
          readers.flexible |= further.flexible;
        } else if (const auto type = required_type(node, i)) {
          readers.insist.insert(*type);
        } else {
          readers.flexible = true;
        }
      }
    }
  }

  DType output_type(const Node& node, size_t index) const {
    if (is_view(node.op)) return graph_[node.inputs[0]].type;
    if (precision_rule(node.op).keeps_types) return model_types_[node.outputs[index]];
    if (const std::optional<DType> own = own_type(node)) return *own;
    const ValueId id = node.outputs[index];
    const Readers& readers = readers_[id];
    if (wide_.contains(id) || readers.insist.contains(DType::f32)) return DType::f32;
    if (readers.port) return graph_[id].type;
    if (!readers.flexible && readers.insist.size() == 1) return *readers.insist.begin();
    const bool is_running_sum = main_as<Norm>(node.op) != nullptr && index == 1;
    const bool narrows = target_.on(knobs::narrow_activations, node) &&
                         (!is_running_sum || target_.on(knobs::narrow_residuals, node));
    const auto stored = stored_in_.find(id);
    return narrows ? storage_type(stored != stored_in_.end() ? stored->second : node.precision) : DType::f32;
  }

  /// The type for a constant that `node` takes in any.
  DType constant_type(const Node& node, const Constant& constant) const {
    const DType narrow = storage_type(node.precision);
    if (narrow == DType::f32 ||
        (std::holds_alternative<Gather>(node.op) && !target_.on(knobs::narrow_tables, node))) {
      return target_.has(precision_of(constant.type())) ? constant.type() : DType::f32;
    }
    const bool small =
        std::holds_alternative<Pointwise>(node.op) && element_count(constant.shape()) <= small_constant;
    return small || constant.type() == narrow || !fits(constant, narrow) ? constant.type() : narrow;
  }

  void assign(Node node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& id = node.inputs[i];
      if (!is_narrowable(id) || is_view(node.op)) continue;
      if (const auto type = required_type(node, i)) {
        id = converted(id, *type, node.sources);
      } else if (graph_[id].constant) {
        id = converted(id, constant_type(node, *graph_[id].constant), node.sources);
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (is_narrowable(node.outputs[i])) graph_[node.outputs[i]].type = output_type(node, i);
    }
    if (auto* pointwise = std::get_if<Pointwise>(&node.op)) {
      for (Instruction& step : pointwise->program) {
        if (step.fn == Fn::input) step.type = graph_[node.inputs[step.integer]].type;
      }
    }
    // TF32 means nothing to the others, and would only keep equal problems apart.
    if (node.precision == Precision::tf32 && !is_matrix_op(node.op)) node.precision = Precision::fp32;
    append(std::move(node));
  }

  void append(Node node) {
    for (const ValueId id : node.outputs) producers_[id] = graph_.nodes.size();
    graph_.nodes.push_back(std::move(node));
  }

  const Node* producer_of(ValueId id) const {
    const auto found = producers_.find(id);
    return found == producers_.end() ? nullptr : &graph_.nodes[found->second];
  }

  /// Whether `id` is a view that is better converted in front of it. Merging dimensions may take a copy of
  /// its own, and there one copy does both. A cache is converted as it lies, so that a state can hold it
  /// narrow.
  bool converts_earlier(ValueId id) const {
    const Node* node = producer_of(id);
    if (node == nullptr || !is_view(node->op)) return false;
    const ValueId from = node->inputs[0];
    if (std::holds_alternative<Reshape>(node->op))
      return without_ones(graph_[id].shape).size() < without_ones(graph_[from].shape).size();
    const Node* before = producer_of(from);
    return std::holds_alternative<Transpose>(node->op) && before != nullptr &&
           (converts_earlier(from) || std::holds_alternative<Concat>(before->op) ||
            std::holds_alternative<Enter>(before->op));
  }

  /// `id` as `type`, for the layer `reader`, or for a port if that is empty.
  ValueId converted(ValueId id, DType type, const Sources& reader) {
    if (graph_[id].type == type) return id;
    if (const auto found = conversions_.find({id, type}); found != conversions_.end()) return found->second;
    const ValueId result = graph_.add_value({type, graph_[id].shape}, graph_[id].name);
    conversions_[{id, type}] = result;
    if (graph_[id].constant) {
      graph_[result].constant = graph_[id].constant->converted(type);
      return result;
    }
    Node node = producer_of(id) != nullptr ? *producer_of(id) : Node{};
    if (converts_earlier(id)) {
      node.inputs = {converted(node.inputs[0], type, reader)};
    } else {
      const std::string source = (reader.empty() ? node.sources : reader)[0];
      node = {.op = Pointwise::copy(graph_[id].type), .inputs = {id}, .sources = {source}};
      node.precision = precision_of(type);
    }
    node.outputs = {result};
    append(std::move(node));
    return result;
  }

  Graph& graph_;
  const Target& target_;
  WideReport& report_;
  /// The reason for each fragile ONNX node.
  std::map<std::string, std::string> fragile_;
  std::map<DType, std::vector<Hazard>> hazards_;
  /// The values that must be FP32.
  std::set<ValueId> wide_;
  /// The precision whose type the float output of an 8-bit layer takes.
  std::map<ValueId, Precision> stored_in_;
  std::vector<DType> model_types_;
  std::vector<Readers> readers_;
  std::map<ValueId, size_t> producers_;
  std::map<std::pair<ValueId, DType>, ValueId> conversions_;
};

}  // namespace

void assign_precision(Graph& graph, const Target& target, const std::vector<KeptWide>& fragile,
                      WideReport& report) {
  PrecisionAssigner(graph, target, fragile, report).run();
}

}  // namespace ridgeline::passes
