#include "passes/assign_layouts.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/strides.h"
#include "passes/layout_wishes.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

bool has_unit_stride(const Value& value, size_t axis) {
  return value.shape[axis] == 1 || value.layout.strides[axis] == 1;
}

/// Whether some dimension that has several elements has a stride below `least`.
bool has_stride_below(const Value& value, int64_t least) {
  for (size_t i = 0; i < value.shape.size(); ++i) {
    if (value.shape[i].most() > 1 && value.layout.strides[i].generic() < least) return true;
  }
  return false;
}

/// Whether `value`, broadcast to `shape`, is what a BLAS takes for `matrices`: a batch, rows and columns.
bool reads_as_matrices(const Value& value, const Sizes& shape, const Sizes& matrices) {
  const auto strides =
      reshaped_strides(shape, broadcast_strides(value.shape, value.layout.strides, shape), matrices);
  if (!strides || has_stride_below(value, 0)) return false;
  const auto lies_along = [&](size_t inner, size_t outer) {
    return (matrices[inner] == 1 || (*strides)[inner] == 1) &&
           (matrices[outer] == 1 || surely_at_most(matrices[inner], (*strides)[outer]));
  };
  return lies_along(2, 1) || lies_along(1, 2);
}

class LayoutAssigner {
 public:
  LayoutAssigner(Graph& graph, const Target& target)
      : graph_(graph), target_(target), wishes_(find_wishes(graph, target)) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      for (ValueId& id : node.inputs) id = current(id);
      for (const ValueId id : node.outputs) writers_[id] = node.sources[0];
      source_ = node.sources[0];
      if (is_view(node.op)) {
        add_view(std::move(node));
        continue;
      }
      const Arrangement arrangement = arrange(node);
      for (const ValueId id : node.outputs) {
        if (rank(id) == rank(node.outputs[0])) graph_[id].layout = arrangement.layout(graph_[id].shape);
      }
      // Every body may read a constant, but not the copy that another has made of it.
      if (is_control(node.op))
        std::erase_if(copies_, [&](const auto& entry) { return graph_[entry.first].constant.has_value(); });
      graph_.nodes.push_back(std::move(node));
    }
    for (Port& port : graph_.outputs) {
      source_ = writers_[port.value];
      port.value = current(port.value);
      require_row_major(port.value);
    }
  }

 private:
  using Test = std::function<bool(const Value&)>;

  size_t rank(ValueId id) const { return graph_[id].shape.size(); }
  const std::optional<Wish>& wish(const Node& node) const { return wishes_[node.outputs[0]]; }
  ValueId current(ValueId id) const {
    const auto found = materialised_.find(id);
    return found == materialised_.end() ? id : found->second;
  }

  /// Unless `id` passes `test`, replaces it by a copy that does. A new copy is laid out as `arrangement`.
  void require(ValueId& id, const Arrangement& arrangement, const Test& test) {
    const BasicLayout<Sizes> layout = arrangement.layout(graph_[id].shape);
    const auto passes = [&](ValueId other) {
      return graph_[other].layout.block == layout.block && test(graph_[other]);
    };
    if (passes(id) || element_count(graph_[id].shape) == 0) return;
    std::vector<ValueId>& copies = copies_[id];
    if (const auto found = std::ranges::find_if(copies, passes); found != copies.end()) {
      id = *found;
      return;
    }
    const ValueId copy = graph_.add_value(graph_[id], graph_[id].name);
    graph_[copy].layout = layout;
    const DType type = graph_[id].type;
    graph_.nodes.push_back({Pointwise::copy(type), {id}, {copy}, {source_}, "", precision_of(type)});
    copies.push_back(copy);
    id = copy;
  }

  void require_exactly(ValueId& id, const Arrangement& arrangement) {
    require(id, arrangement, [&](const Value& value) {
      return same_places(value.shape, value.layout, arrangement.layout(value.shape));
    });
  }
  void require_row_major(ValueId& id) {
    if (id != no_value) require_exactly(id, Arrangement::row_major(rank(id)));
  }
  void require_unblocked(ValueId& id) {
    require(id, {channels_last_order(rank(id))}, [](const Value&) { return true; });
  }

  void add_view(Node node) {
    const ValueId output = node.outputs[0];
    ValueId& input = node.inputs[0];
    const std::optional<Wish> wished = wish_through_view(graph_, node, wish(node));
    const auto has_view = [&](const Value& value) {
      return view_of(node.op, value.shape, value.layout.strides).has_value();
    };
    Arrangement copied = wished ? wished->arrangement : Arrangement{channels_last_order(rank(input))};
    // Open sizes may be seen to divide in one direction and not in the other.
    const Sizes& shape = graph_[input].shape;
    if (!view_of(node.op, shape, copied.layout(shape).strides)) copied = Arrangement::row_major(shape.size());
    require(input, copied, has_view);
    point_into(output, input, node.op);

    const bool copies = !target_.on(knobs::views, node);
    graph_.nodes.push_back(std::move(node));
    if (copies) require_row_major(materialised_[output] = output);
  }

  /// Makes `output` the view `op` of `input`.
  void point_into(ValueId output, ValueId input, const Op& op) {
    const Value& from = graph_[input];
    Value& to = graph_[output];
    to.storage = graph_.storage_of(input);
    const View view = *view_of(op, from.shape, from.layout.strides);
    to.offset = from.offset + view.offset;
    to.layout = {view.strides};
  }

  /// For a node that can write any order: what its readers need, else its main input's, else what they like.
  Arrangement free_choice(const Node& node) const {
    const std::optional<Wish>& wished = wish(node);
    const bool obliges = target_.get(knobs::write_layout, node) == "consumer";
    if (wished && wished->firm && obliges) return wished->arrangement;
    const Sizes& shape = graph_[node.outputs[0]].shape;
    const Value* main = nullptr;
    for (const ValueId id : node.inputs) {
      // An input that is broadcast along a dimension does not say where that one belongs.
      const Value& input = graph_[id];
      const auto spans = [](const Size& in, const Size& out) { return in.most() > 1 || out == 1; };
      const bool repeats = std::ranges::count(input.layout.strides, Size()) > 0 && has_stride_below(input, 1);
      if (input.constant || repeats || !std::ranges::equal(input.shape, shape, spans)) continue;
      if (!main || element_count(input.shape).generic() > element_count(main->shape).generic()) main = &input;
    }
    if (main) return Arrangement::of(*main);
    return wished && obliges ? wished->arrangement : Arrangement::row_major(shape.size());
  }

  /// Makes the node's inputs fit its LayoutRule, and returns the arrangement of its outputs.
  Arrangement arrange(Node& node) {
    using enum LayoutRule::Form;
    const LayoutRule rule = layout_rule(node.op);
    switch (rule.form) {
      case images: return arrange_images(node);
      case matrices: return arrange_matrices(node);
      case heads: return arrange_heads(node);
      case along_axis: return arrange_along(node, rule.axis);
      case dense: return arrange_dense(node);
      case row_major:
        for (ValueId& id : node.inputs) require_row_major(id);
        break;
      case to_row_major:
        for (ValueId& id : node.inputs) require_unblocked(id);
        break;
      case view:
      case strided: return arrange_strided(node, rule);
    }
    return Arrangement::row_major(rank(node.outputs[0]));
  }

  Arrangement arrange_images(Node& node) {
    const ConvArrangements conv = conv_arrangements(graph_, node, target_);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i != Conv::x && i != Conv::residual) {
        require_row_major(node.inputs[i]);
      } else if (node.inputs[i] != no_value) {
        require_exactly(node.inputs[i], i == Conv::x ? conv.x : conv.output);
      }
    }
    return conv.output;
  }

  Arrangement arrange_matrices(Node& node) {
    const Sizes output = graph_[node.outputs[0]].shape;
    const Sizes batch(output.begin(), output.end() - 2);
    const bool shares_b = rank(node.inputs[MatMul::b]) == 2;
    if (target_.can.tensor_core_8_bits && is_8_bit(node.precision)) require_row_major(node.inputs[MatMul::a]);
    for (const size_t side : {MatMul::a, MatMul::b}) {
      ValueId& id = node.inputs[side];
      const Sizes own = graph_[id].shape;
      Sizes shape = shares_b ? Sizes(own.begin(), own.end() - 2) : batch;
      Sizes matrices{element_count(shape), own[own.size() - 2], own.back()};
      shape.insert(shape.end(), matrices.begin() + 1, matrices.end());
      if (shares_b) matrices = {1, matrices[0] * matrices[1], matrices[2]};
      const Size own_batch = element_count(Sizes{own.begin(), own.end() - 2});
      if (!shares_b && own_batch != 1 && own_batch != matrices[0]) {
        // No one stride steps through a batch that is broadcast in only some of its dimensions.
        if (graph_[id].constant) continue;
        id = expanded(id, shape);
      }
      require(id, Arrangement::row_major(rank(id)),
              [&](const Value& value) { return reads_as_matrices(value, shape, matrices); });
    }
    for (size_t i = MatMul::bias; i < node.inputs.size(); ++i) require_row_major(node.inputs[i]);
    return Arrangement::row_major(output.size());
  }

  ValueId expanded(ValueId id, const Sizes& shape) {
    require_unblocked(id);
    const ValueId output = graph_.add_value({graph_[id].type, shape});
    point_into(output, id, Expand{shape});
    graph_.nodes.push_back({Expand{shape}, {id}, {output}, {source_}});
    return output;
  }

  Arrangement arrange_heads(Node& node) {
    const bool dense = target_.get(knobs::attention_operands, node) == "dense";
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& id = node.inputs[i];
      if (id == no_value) continue;
      require(id, Arrangement::row_major(rank(id)), [&](const Value& value) {
        if (i == Attention::mask) return !has_stride_below(value, 0);
        return dense ? is_row_major(value.shape, value.layout)
                     : has_unit_stride(value, 3) && !has_stride_below(value, 0);
      });
    }
    if (wish(node) && wish(node)->arrangement.order.back() == 3) return wish(node)->arrangement;
    return {{0, 2, 1, 3}};
  }

  Arrangement arrange_along(Node& node, int64_t axis) {
    ValueId& x = node.inputs[0];
    Shape order = wish(node) ? wish(node)->arrangement.order : identity_order(rank(x));
    std::erase(order, axis);
    order.push_back(axis);
    require(x, {order}, [&](const Value& value) {
      return is_dense(value.shape, value.layout) && has_unit_stride(value, axis);
    });
    return Arrangement::of(graph_[x]);
  }

  Arrangement arrange_dense(Node& node) {
    ValueId& x = node.inputs[0];
    if (!is_dense(graph_[x].shape, graph_[x].layout)) {
      require_exactly(x, wish(node) ? wish(node)->arrangement : Arrangement{channels_last_order(rank(x))});
    }
    const Arrangement arrangement = Arrangement::of(graph_[x]);
    for (ValueId& id : std::span(node.inputs).subspan(1)) {
      if (id != no_value && rank(id) == rank(x) && !graph_[id].constant) require_exactly(id, arrangement);
    }
    return arrangement;
  }

  Arrangement arrange_strided(Node& node, const LayoutRule& rule) {
    // Broadcasting to more dimensions would move the blocked one.
    for (ValueId& id : node.inputs) {
      if (!rule.reads_blocks || rank(id) != rank(node.outputs[0])) require_unblocked(id);
    }
    return rule.writes_blocks ? free_choice(node) : free_choice(node).unblocked();
  }

  Graph& graph_;
  const Target& target_;
  Wishes wishes_;
  /// The name that new copies are credited to.
  std::string source_;
  std::map<ValueId, std::string> writers_;
  std::map<ValueId, std::vector<ValueId>> copies_;
  /// What readers get in place of a view that the route turns off.
  std::map<ValueId, ValueId> materialised_;
};

}  // namespace

void assign_layouts(Graph& graph, const Target& target) { LayoutAssigner(graph, target).run(); }

}  // namespace ridgeline::passes
