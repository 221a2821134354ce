#include "passes/fuse_attention_inputs.h"

#include <algorithm>

#include "base/strides.h"
#include "ir/emit.h"
#include "knobs/graph_knobs.h"
#include "ops/fusions/fused_attention.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// The program runs for each score of each head.
constexpr size_t longest_mask_program = 20;
/// Only the kernel for few queries reads keys from two places, and it wants whole vectors of them.
constexpr int64_t most_appending_queries = 4, appended_width_unit = 8;

class InputFuser {
 public:
  InputFuser(Graph& graph, const Target& target)
      : graph_(graph), target_(target), producers_(graph.values.size()), users_(graph.values.size()) {
    for (const Port& port : graph.outputs) ++users_[port.value];
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) ++users_[id];
      }
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
  }

  void run() {
    for (Node node : graph_.nodes) {
      const auto* attention = std::get_if<Attention>(&node.op);
      if (attention != nullptr && target_.on(knobs::fuse_attention_inputs, node) && has_quick_kernel(node)) {
        FusedAttention fused{*attention};
        node.inputs.resize(FusedAttention::more_terms, no_value);
        fused.appends = take_appends(node);
        fused.mask = take_mask(node);
        node.op = fused.op();
        while (node.inputs.back() == no_value) node.inputs.pop_back();
      }
      nodes_.push_back(std::move(node));
    }
    graph_.nodes = std::move(nodes_);
    remove_dead_nodes(graph_);
  }

 private:
  bool has_quick_kernel(const Node& node) const {
    return std::ranges::all_of(std::span(node.inputs).first(Attention::mask), [&](ValueId id) {
      const Size& width = graph_[id].shape[3];
      return computes_in_f32(graph_[id].type) && width.is_fixed() && width <= 512;
    });
  }

  /// The concatenation of a cache and new entries, if only attention reads it.
  const Node* appending(ValueId id) const {
    const Node* node = producers_[id];
    const auto* concat = node != nullptr ? std::get_if<Concat>(&node->op) : nullptr;
    if (concat == nullptr || concat->axis != 2 || node->inputs.size() != 2 || users_[id] != 1) return nullptr;
    const auto has_aligned_rows = [&](ValueId part) {
      const Value& value = graph_[part];
      const int64_t unit = value.shape[3] > 128 ? 2 * appended_width_unit : appended_width_unit;
      const auto is_whole = [](const Size& count) { return count % appended_width_unit == 0; };
      for (size_t axis = 0; axis < 3; ++axis) {
        if (value.shape[axis] != 1 && !is_whole(value.layout.strides[axis])) return false;
      }
      return computes_in_f32(value.type) && value.layout.block == 0 && value.layout.strides[3] == 1 &&
             value.shape[3] % unit == 0 && is_whole(value.offset);
    };
    return std::ranges::all_of(node->inputs, has_aligned_rows) ? node : nullptr;
  }

  bool take_appends(Node& node) const {
    const Node *keys = appending(node.inputs[Attention::k]), *values = appending(node.inputs[Attention::v]);
    if (keys == nullptr || values == nullptr ||
        graph_[node.inputs[Attention::q]].shape[2].most() > most_appending_queries ||
        graph_[keys->inputs[0]].shape[2] != graph_[values->inputs[0]].shape[2]) {
      return false;
    }
    node.inputs[FusedAttention::past_k] = keys->inputs[0];
    node.inputs[Attention::k] = keys->inputs[1];
    node.inputs[FusedAttention::past_v] = values->inputs[0];
    node.inputs[Attention::v] = values->inputs[1];
    for (const Node* concat : {keys, values}) add_sources(node.sources, concat->sources);
    return true;
  }

  /// About how many distinct elements it has.
  static int64_t distinct_elements(const Value& value) {
    int64_t count = 1;
    for (size_t i = 0; i < value.shape.size(); ++i)
      count *= value.layout.strides[i] == 0 ? 1 : value.shape[i].generic();
    return count;
  }

  bool is_worth_computing(const Node& program, const Value& mask, bool shared) const {
    const auto& steps = std::get<Pointwise>(program.op).program;
    const auto is_costly = [](const Instruction& step) {
      return step.type == DType::f64 ||
             (!step.operands.empty() && step.fn != Fn::cast && traits_of(step.fn).is(FnTraits::costly));
    };
    if (steps.size() > longest_mask_program || std::ranges::any_of(steps, is_costly) || mask.shape[2] == 1 ||
        program.inputs.empty() || program.outputs.size() != 1) {
      return false;
    }
    // Reading one large term is no slower than reading the mask, which then need not be written.
    const int64_t all = distinct_elements(mask);
    int64_t large = 0, largest = 0;
    for (const ValueId id : program.inputs) {
      if (graph_[id].layout.block != 0) return false;
      large += 8 * distinct_elements(graph_[id]) > all ? 1 : 0;
      largest = std::max(largest, distinct_elements(graph_[id]));
    }
    return large == 0 || (large == 1 && (!shared || 2 * largest <= all));
  }

  /// `term`, which broadcasts to `whole`, with the shape that it has once `whole` is reshaped to `frame`.
  std::optional<std::pair<Sizes, View>> reframed(const Value& term, const Sizes& whole,
                                                 const Sizes& frame) const {
    const auto strides =
        reshaped_strides(whole, broadcast_strides(term.shape, term.layout.strides, whole), frame);
    if (!strides) return std::nullopt;
    Sizes shape = frame;
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = (*strides)[i] == 0 ? Size(1) : shape[i];
    if (element_count(term.shape) == element_count(frame)) shape = frame;
    if (element_count(shape) != element_count(term.shape)) return std::nullopt;
    const std::optional<View> view = view_of(Reshape{shape}, term.shape, term.layout.strides);
    for (size_t i = 0; view && i < shape.size(); ++i) {
      if (shape[i] != 1 && view->strides[i] != (*strides)[i]) return std::nullopt;
    }
    return view ? std::optional(std::pair(shape, *view)) : std::nullopt;
  }

  /// Views of all the terms in that frame, or none. One whose strides forbid that is copied first.
  std::vector<ValueId> terms_in(const Node& program, const Sizes& frame, const Sources& sources) {
    const Sizes whole = graph_[program.outputs[0]].shape;
    const auto dense = [&](ValueId id) {
      Value copy = graph_[id];
      copy.layout = {row_major_strides(copy.shape)};
      return copy;
    };
    for (const ValueId id : program.inputs) {
      const bool is_small = 8 * element_count(graph_[id].shape).generic() <= element_count(whole).generic();
      if (!reframed(graph_[id], whole, frame) && !(is_small && reframed(dense(id), whole, frame))) return {};
    }
    std::vector<ValueId> terms;
    for (ValueId id : program.inputs) {
      if (!reframed(graph_[id], whole, frame)) {
        id = add_node(Pointwise::copy(graph_[id].type), id, graph_[id].shape, sources);
        nodes_.back().precision = precision_of(graph_[id].type);
      }
      const auto [shape, view] = *reframed(graph_[id], whole, frame);
      terms.push_back(graph_[id].shape == shape ? id : viewed(id, shape, view, sources));
    }
    return terms;
  }

  ValueId add_node(Op op, ValueId input, const Sizes& shape, const Sources& sources) {
    const ValueId output = graph_.add_value({graph_[input].type, shape});
    nodes_.push_back({std::move(op), {input}, {output}, {sources[0]}});
    return output;
  }

  ValueId viewed(ValueId id, const Sizes& shape, const View& view, const Sources& sources) {
    if (graph_[id].constant) return emit(graph_, Reshape{shape}, {id}, sources);
    const ValueId output = add_node(Reshape{shape}, id, shape, sources);
    graph_[output].storage = graph_.storage_of(id);
    graph_[output].offset = graph_[id].offset;
    graph_[output].layout = {view.strides};
    return output;
  }

  std::optional<Pointwise> take_mask(Node& node) {
    const ValueId mask = node.inputs[Attention::mask];
    if (mask == no_value || graph_[mask].shape.size() != 4) return std::nullopt;
    bool shared = users_[mask] > 1;
    const Node* producer = producers_[mask];
    for (; producer != nullptr && std::holds_alternative<Reshape>(producer->op);
         producer = producers_[producer->inputs[0]])
      shared |= users_[producer->inputs[0]] > 1;
    if (producer == nullptr || !std::holds_alternative<Pointwise>(producer->op) ||
        !is_worth_computing(*producer, graph_[mask], shared)) {
      return std::nullopt;
    }
    Sizes frame = graph_[mask].shape;
    std::vector<ValueId> terms = terms_in(*producer, frame, node.sources);
    // The keys may be the pixels of an image, with terms for its rows and its columns.
    const Sizes whole = graph_[producer->outputs[0]].shape;
    if (terms.empty() && whole.size() > 2 && whole.end()[-2] * whole.back() == frame.back() &&
        frame.back() == graph_[node.inputs[Attention::k]].shape[2]) {
      frame.back() = whole.end()[-2];
      frame.push_back(whole.back());
      terms = terms_in(*producer, frame, node.sources);
    }
    if (terms.empty()) return std::nullopt;

    node.inputs.resize(FusedAttention::term_input(terms.size() + 1), no_value);
    for (size_t i = 0; i < terms.size(); ++i) node.inputs[FusedAttention::term_input(i)] = terms[i];
    Pointwise program = std::get<Pointwise>(producer->op);
    if (program.program[program.results[0]].type != DType::f32)
      program.results = {program.convert(program.results[0], DType::f32)};
    if (!shared) add_sources(node.sources, producer->sources);
    return program;
  }

  Graph& graph_;
  const Target& target_;
  std::vector<const Node*> producers_;
  std::vector<int> users_;
  std::vector<Node> nodes_;
};

}  // namespace

void fuse_attention_inputs(Graph& graph, const Target& target) {
  if (target.can.computes_attention_inputs) InputFuser(graph, target).run();
}

}  // namespace ridgeline::passes
