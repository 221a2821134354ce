#include "runtime/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/strides.h"
#include "runtime/origins.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

/// Whether `node` can read `value` with gaps between its heads or items.
bool reads_with_gaps(const Graph& graph, const Node& node, const Value& value) {
  using enum LayoutRule::Form;
  const Sizes &shape = value.shape, &strides = value.layout.strides;
  switch (layout_rule(node.op).form) {
    case strided:
    case to_row_major: return true;
    case heads: return strides.back() == 1;
    case matrices: {
      const size_t rows = shape.size() - 2;
      const Sizes batch(shape.begin(), shape.end() - 2);
      return std::holds_alternative<MatMul>(node.op) && node.inputs.size() == 2 &&
             graph[node.inputs[MatMul::b]].shape.size() > 2 && (strides[rows] == 1 || strides.back() == 1) &&
             reshaped_strides(shape, strides, Sizes{element_count(batch), shape[rows], shape.back()});
    }
    default: return false;
  }
}

Precision precision_of_copy(DType type) {
  return type == DType::f16 ? Precision::fp16 : type == DType::bf16 ? Precision::bf16 : Precision::fp32;
}

/// Works on a copy of the graph, which is of no use once a step has failed.
class CacheRewriter {
 public:
  CacheRewriter(const Graph& graph, const PortPair& pair, Size room)
      : old_(graph), graph_(graph), pair_(pair), room_(std::move(room)) {}

  std::optional<InPlace> run() {
    if (shape_.size() < 2 || !find_kind()) return {};
    add_buffer();
    Port& output = graph_.outputs[pair_.output];
    output.value = emptied(output.value);
    if (cache_.kind == InPlace::Kind::kept) read_from_buffer();
    replace_nodes();
    drop_unread_nodes();
    if (!fits_ || !redirect_views() || !has_no_stale_readers()) return {};
    return cache_;
  }

  Graph take() { return std::move(graph_); }

 private:
  bool is_kept(ValueId source) const { return source == past_ || old_[source].bytes() == 0; }
  bool has_gaps() const { return has_room_ && cache_.kind != InPlace::Kind::kept; }
  size_t index_of(const Node* node) const { return node - old_.nodes.data(); }

  bool find_kind() {
    const std::vector<ValueId> sources = origins_.sources(old_.outputs[pair_.output].value);
    std::vector<ValueId> updates;
    std::ranges::copy_if(sources, std::back_inserter(updates),
                         [&](ValueId id) { return origins_.updated(id) == past_; });
    if (updates.size() > 1) return false;
    if (updates.empty()) {
      cache_.kind = InPlace::Kind::kept;
      cache_.type = type_read(past_);
      // The first open axis is the batch's.
      cache_.axis = shape_.size() - 1;
      while (cache_.axis > 1 && shape_[cache_.axis].is_fixed()) --cache_.axis;
      has_room_ = !shape_[cache_.axis].is_fixed();
      return std::ranges::any_of(sources, [&](ValueId id) { return is_kept(id); });
    }
    update_ = updates[0];
    const Op& op = origins_.writer(update_)->op;
    const auto* concat = std::get_if<Concat>(&op);
    cache_.kind = concat != nullptr ? InPlace::Kind::appended : InPlace::Kind::scattered;
    cache_.axis = concat != nullptr ? concat->axis : std::get<Scatter>(op).axis;
    cache_.type = type_read(update_);
    has_room_ = concat != nullptr || old_[update_].shape[cache_.axis] != shape_[cache_.axis];
    return old_[update_].storage == no_value && (concat == nullptr || !shape_[cache_.axis].is_fixed());
  }

  /// The type in which the layers that compute with `root` get it.
  DType type_read(ValueId root) const {
    for (const Node& node : old_.nodes) {
      if (is_control(node.op) || origins_.root(node.outputs[0]) == root) continue;
      for (const ValueId id : node.inputs) {
        if (id != no_value && origins_.root(id) == root) return old_[id].type;
      }
    }
    return old_[root].type;
  }

  void add_buffer() {
    Sizes shape = shape_;
    if (has_room_) shape[cache_.axis] = room_;
    // The past is given the buffer's memory, and so must be no larger.
    for (ValueId id = 0; id < std::ssize(old_.values); ++id) {
      const Node* writer = origins_.writer(id);
      if ((writer == nullptr || is_control(writer->op)) && origins_.root(id) == past_)
        graph_[id].type = cache_.type;
    }
    cache_.buffer = graph_.inputs.size();
    buffers_.insert(graph_.add_input(old_.inputs[pair_.input].name + ":buffer", {cache_.type, shape}));
  }

  /// The buffer as the node of that index can have it. It is passed into each branch on the way.
  ValueId buffer_at(size_t index) {
    std::vector<size_t> entered;
    for (size_t i = 0; i < index; ++i) {
      if (std::holds_alternative<Enter>(old_.nodes[i].op)) entered.push_back(i);
      if (std::holds_alternative<Leave>(old_.nodes[i].op)) entered.pop_back();
    }
    ValueId buffer = graph_.inputs[cache_.buffer].value;
    for (const size_t i : entered) {
      const auto [entry, fresh] = passed_.try_emplace(i);
      if (fresh) {
        Node& node = graph_.nodes[i];
        node.inputs.push_back(buffer);
        std::get<Enter>(node.op).shapes.push_back(graph_[buffer].shape);
        entry->second = node.outputs.emplace_back(graph_.add_value(graph_[buffer], graph_[buffer].name));
        buffers_.insert(entry->second);
      }
      buffer = entry->second;
    }
    return buffer;
  }

  void demand(const Size& truth, size_t index) {
    fits_ = fits_ && truth != 0;
    if (!truth.is_fixed())
      graph_.conditions.push_back(
          {truth, old_.nodes[index].sources[0], static_cast<int64_t>(segments_[index])});
  }

  /// The start of the buffer, as a tensor of that shape, for the node of that index.
  ValueId start_of_buffer(const Sizes& shape, size_t index) {
    const ValueId buffer = buffer_at(index), id = graph_.add_value({cache_.type, shape}, graph_[buffer].name);
    Sizes whole = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis != cache_.axis || !has_room_) demand(is_equal(shape[axis], shape_[axis]), index);
    }
    if (has_room_) {
      demand(is_at_most(shape[cache_.axis], room_), index);
      cache_.needs.push_back(shape[cache_.axis]);
      // That is the room in every call. Kernels are also prepared for sizes that no call can have.
      if (has_gaps()) whole[cache_.axis] = max_of(room_, shape[cache_.axis]);
    }
    graph_[id].layout = BasicLayout<Sizes>::row_major(whole);
    graph_[id].storage = buffer;
    return id;
  }

  ValueId part_of(ValueId whole, const Size& first, const Size& length) {
    Value part = graph_[whole];
    part.shape[cache_.axis] = length;
    part.offset = first * part.layout.strides[cache_.axis];
    graph_.values.push_back(std::move(part));
    return static_cast<ValueId>(graph_.values.size() - 1);
  }

  Node copy_into(ValueId to, ValueId from, size_t index) const {
    const DType type = graph_[from].type;
    return {Pointwise::copy(type), {from}, {to}, old_.nodes[index].sources, "", precision_of_copy(type)};
  }

  /// The parts of a concatenation that was in place get memory of their own.
  ValueId detached(ValueId part) {
    if (graph_[part].storage != update_) return part;
    fits_ = fits_ && is_dense(graph_[part].shape, graph_[part].layout);
    graph_[part].storage = no_value, graph_[part].offset = 0;
    moved_.insert(part);
    return part;
  }

  void rewrite_update() {
    const Node& node = *origins_.writer(update_);
    const size_t index = index_of(&node);
    const Sizes& shape = old_[update_].shape;
    const ValueId whole = start_of_buffer(shape, index);
    std::vector<Node>& nodes = replacements_[index];
    if (cache_.kind == InPlace::Kind::appended) {
      const ValueId fresh = detached(node.inputs[1]);
      const Size& length = old_[node.inputs[0]].shape[cache_.axis];
      const ValueId end = part_of(whole, length, old_[fresh].shape[cache_.axis]);
      nodes.push_back(copy_into(end, fresh, index));
      nodes.push_back({Concat{static_cast<int64_t>(cache_.axis), true},
                       {part_of(whole, 0, length), end},
                       {whole},
                       node.sources});
    } else {
      const ValueId buffer = graph_[whole].storage, all = graph_.add_value(graph_[buffer]);
      graph_[all].storage = buffer;
      nodes.push_back({node.op,
                       {buffer, node.inputs[Scatter::indices], node.inputs[Scatter::updates]},
                       {all},
                       node.sources,
                       "",
                       node.precision});
      const Slice start{.starts = Sizes(shape.size()), .steps = Shape(shape.size(), 1), .sizes = shape};
      nodes.push_back({start, {all}, {whole}, node.sources});
    }
    // A reader in another branch keeps the old value, and `has_no_stale_readers` then refuses.
    for (size_t i = index + 1; i < old_.nodes.size(); ++i) {
      if (segments_[i] == segments_[index] || buffers_.size() == 1)
        redirect(i, update_, [&](ValueId /*old*/) { return whole; });
    }
  }

  /// Gives the node of that index another value in place of each copy of `root` that has the buffer's type.
  void redirect(size_t index, ValueId root, const auto& other) {
    Node& node = graph_.nodes[index];
    if (is_control(node.op)) return;
    for (ValueId& id : node.inputs) {
      if (id != no_value && origins_.root(id) == root && old_[id].type == cache_.type)
        moved_.insert(id = other(id));
    }
  }

  void read_from_buffer() {
    for (size_t i = 0; i < old_.nodes.size(); ++i)
      redirect(i, past_, [&](ValueId id) { return start_of_buffer(Sizes(graph_[id].shape), i); });
  }

  /// What stands for the present `id`, once its elements go to the buffer. `reader` is the index of its
  /// Leave.
  ValueId emptied(ValueId id, std::optional<size_t> reader = {}) {
    const ValueId root = origins_.root(id);
    const std::vector<size_t> alternatives = origins_.alternatives(root);
    Sizes shape(shape_.size());
    Size& length = shape[cache_.axis];
    if (!alternatives.empty()) {
      const size_t index = index_of(origins_.writer(root));
      Sizes lengths;
      for (const size_t input : alternatives) {
        const ValueId stand_in = emptied(old_.nodes[index].inputs[input], index);
        graph_.nodes[index].inputs[input] = stand_in;
        lengths.push_back(graph_[stand_in].shape[cache_.axis]);
      }
      const auto* choose = std::get_if<Choose>(&old_.nodes[index].op);
      length = choose != nullptr ? choice_of(choose->first, lengths[0], lengths[1]) : lengths[0];
      graph_[root] = {{old_[past_].type, shape}, old_[root].name, {}, BasicLayout<Sizes>::row_major(shape)};
      hollow_.insert(root);
      return root;
    }
    length = is_kept(root) ? shape_[cache_.axis] : old_[root].shape[cache_.axis];
    if (root == update_) {
      rewrite_update();
    } else if (!is_kept(root)) {
      fits_ = fits_ && reader;
      // The root may lie outside the branch.
      const ValueId from = origins_.writer(root) != nullptr && reader &&
                                   segments_[index_of(origins_.writer(root))] == segments_[*reader]
                               ? root
                               : id;
      if (reader)
        before_[*reader].push_back(copy_into(start_of_buffer(old_[id].shape, *reader), from, *reader));
    }
    return graph_.add_value({old_[past_].type, shape});
  }

  void replace_nodes() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (size_t i = 0; i < nodes.size(); ++i) {
      std::ranges::move(before_[i], std::back_inserter(graph_.nodes));
      if (!replacements_.contains(i)) graph_.nodes.push_back(std::move(nodes[i]));
      std::ranges::move(replacements_[i], std::back_inserter(graph_.nodes));
    }
  }

  void drop_unread_nodes() {
    std::vector<bool> is_read(graph_.values.size());
    for (const Port& port : graph_.outputs) is_read[port.value] = true;
    std::vector<Node> kept;
    for (Node& node : std::views::reverse(graph_.nodes)) {
      const bool writes_buffer = node.name.empty() && !is_view(node.op);
      if (!is_control(node.op) && !writes_buffer &&
          std::ranges::none_of(node.outputs, [&](ValueId id) { return is_read[id]; }))
        continue;
      for (const ValueId id : node.inputs) {
        if (id != no_value) is_read[id] = true;
      }
      kept.push_back(std::move(node));
    }
    std::ranges::reverse(kept);
    graph_.nodes = std::move(kept);
  }

  /// Moves the views of what has moved, and says whether all readers can take the result.
  bool redirect_views() {
    for (const Node& node : graph_.nodes) {
      for (const ValueId id : node.inputs) {
        if (!moved_.contains(id) || node.name.empty()) continue;
        const Value& from = graph_[id];
        if (!is_view(node.op)) {
          if (has_gaps() && buffers_.contains(from.storage) && !reads_with_gaps(graph_, node, from))
            return false;
          continue;
        }
        if (std::holds_alternative<Concat>(node.op)) return false;
        const std::optional<View> view = view_of(node.op, from.shape, from.layout.strides);
        if (!view) return false;
        Value& to = graph_[node.outputs[0]];
        to.storage = graph_.storage_of(id), to.offset = from.offset + view->offset;
        to.layout = {view->strides};
        moved_.insert(node.outputs[0]);
      }
    }
    return std::ranges::none_of(graph_.outputs,
                                [&](const Port& port) { return moved_.contains(port.value); });
  }

  /// Nothing may need the elements of the past, of the old present, or of what stands for it.
  bool has_no_stale_readers() const {
    std::set<ValueId> passed;
    const auto is_stale = [&](ValueId id, bool may_pass) {
      if (id == no_value) return false;
      if (hollow_.contains(id)) return !passed.insert(id).second;
      const ValueId root = origins_.root(id);
      return root == update_ || graph_.storage_of(id) == update_ || (root == past_ && !may_pass);
    };
    for (const Node& node : graph_.nodes) {
      const auto* enter = std::get_if<Enter>(&node.op);
      for (int64_t i = 0; i < std::ssize(node.inputs); ++i) {
        if (is_stale(node.inputs[i], enter != nullptr && i >= enter->carried)) return false;
      }
    }
    return std::ranges::none_of(graph_.outputs,
                                [&](const Port& port) { return is_stale(port.value, false); });
  }

  const Graph& old_;
  Graph graph_;
  PortPair pair_;
  Size room_;
  const Origins origins_{old_};
  const std::vector<size_t> segments_ = segments_of(old_);
  const ValueId past_ = old_.inputs[pair_.input].value;
  const Sizes shape_ = old_[past_].shape;

  InPlace cache_;
  /// The result of the concatenation or scatter, if there is one.
  ValueId update_ = no_value;
  bool has_room_ = false, fits_ = true;
  /// The buffer and what it is inside branches; what has other memory now; and the results that have none.
  std::set<ValueId> buffers_, moved_, hollow_;
  /// By the indices of old nodes: the buffer that an Enter gives, and the nodes to put before or in place.
  std::map<size_t, ValueId> passed_;
  std::map<size_t, std::vector<Node>> before_, replacements_;
};

}  // namespace

std::optional<InPlace> update_in_place(Graph& graph, const PortPair& pair, const Size& room) {
  CacheRewriter rewriter(graph, pair, room);
  std::optional<InPlace> cache = rewriter.run();
  if (cache) graph = rewriter.take();
  return cache;
}

}  // namespace ridgeline
