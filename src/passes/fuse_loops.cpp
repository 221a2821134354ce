#include "passes/fuse_loops.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/strides.h"
#include "ops/fusions/fused_loop.h"
#include "passes/loop_layers.h"

namespace ridgeline::passes {
namespace {

/// These bound a kernel's parameters and the length of its source.
constexpr size_t most_loop_inputs = 160, most_views_deep = 8;
/// In how many places one element of a result may need a layer's result.
constexpr size_t most_paths = 4;
/// Up to this many elements, repeating cheap work for each costs less than a launch.
constexpr int64_t most_repeating = int64_t{1} << 21;

/// Where a row's axes start, if the first ones make that many rows and the others a fixed width.
std::optional<size_t> first_row_axis(const Sizes& shape, const Size& rows) {
  Size before = 1;
  size_t axis = 0;
  while (before != rows && axis < shape.size()) before *= shape[axis++];
  const Size width = element_count(Sizes{shape.begin() + axis, shape.end()});
  return before == rows && width.is_fixed() && width <= FusedLoop::widest_row ? std::optional(axis)
                                                                              : std::nullopt;
}

/// Whether each of the `rows` of the node's output reads one row of `input`.
bool keeps_rows(const Graph& graph, const Node& node, ValueId input, const Size& rows) {
  Sizes from = graph[input].shape;
  const Sizes& to = graph[node.outputs[0]].shape;
  const bool reshapes = std::holds_alternative<Reshape>(node.op);
  if (!reshapes) from.insert(from.begin(), to.size() - from.size(), Size(1));
  const std::optional<size_t> first = first_row_axis(from, rows), last = first_row_axis(to, rows);
  if (!first || !last || reshapes) return first && last;
  const auto* transpose = std::get_if<Transpose>(&node.op);
  for (size_t axis = 0; axis < *last; ++axis) {
    const bool stays = transpose != nullptr ? to[axis] == 1 || std::cmp_less(transpose->order[axis], *first)
                                            : to[axis] == from[axis];
    if (!stays) return false;
  }
  return true;
}

bool is_cheap_to_repeat(const Node& node) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  if (pointwise == nullptr)
    return std::holds_alternative<Concat>(node.op) || main_as<Norm>(node.op) != nullptr;
  return std::ranges::none_of(
      pointwise->program, [](const Instruction& step) { return traits_of(step.fn).is(FnTraits::costly); });
}

/// The layers of one kernel, as they are found from the last.
class Loop {
 public:
  Loop(const Merger& nodes, const Target& target, Merger::Id root)
      : nodes_(nodes),
        graph_(nodes.graph()),
        target_(target),
        last_(nodes[root]),
        result_(graph_[nodes[root].outputs[0]]),
        rows_(rows_of(graph_, nodes[root])) {
    add(root, {{Path(), static_cast<double>(typical_count(result_))}});
    while (!candidates_.empty()) {
      const Merger::Id last = candidates_.extract(std::prev(candidates_.end())).mapped();
      try_join(last);
    }
  }

  const Merger::Members& members() const { return members_; }

 private:
  /// The views, and the other nodes that change coordinates, on one way from the last layer. Elements that
  /// are needed by the same way are computed once.
  using Path = std::vector<std::pair<Merger::Id, size_t>>;
  /// How many elements are computed for each.
  using Paths = std::map<Path, double>;

  void add(Merger::Id id, Paths paths) {
    members_.insert(id);
    paths_[id] = std::move(paths);
    inputs_ += nodes_[id].inputs.size();
    for (const ValueId input : nodes_[id].inputs) {
      if (const auto writer = nodes_.writer(nodes_.base(input)))
        candidates_[nodes_.position(*writer)] = *writer;
    }
  }

  /// Calls `visit` with each member that reads a result of `id`, and which of its inputs that is.
  bool all_readers(Merger::Id id, const auto& visit) const {
    return std::ranges::all_of(members_, [&](Merger::Id member) {
      const std::vector<ValueId>& inputs = nodes_[member].inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (nodes_.writer(nodes_.base(inputs[i])) == id && !visit(member, i)) return false;
      }
      return true;
    });
  }

  /// Nothing if a member cannot compute it on the spot.
  std::optional<Paths> paths_to(Merger::Id id) const {
    Paths found;
    const bool all = all_readers(id, [&](Merger::Id member, size_t index) {
      const Node& reader = nodes_[member];
      const bool is_norm = main_as<Norm>(reader.op) != nullptr;
      if (indexed_axis(reader.op) || (is_norm && (index == Norm::scale || index == Norm::bias))) return false;
      Path more;
      double share = 1;
      if (std::holds_alternative<Concat>(reader.op) || std::holds_alternative<Reduce>(reader.op)) {
        more.emplace_back(member, index);
        share = static_cast<double>(typical_count(graph_[reader.inputs[index]])) /
                static_cast<double>(std::max<int64_t>(typical_count(graph_[reader.outputs[0]]), 1));
      }
      for (const Merger::Id view : nodes_.views_before(reader.inputs[index])) {
        const auto* slice = std::get_if<Slice>(&nodes_[view].op);
        if ((slice != nullptr && !slice->starts.is_fixed()) || !target_.on(knobs::fuse_through_views, reader))
          return false;
        more.emplace_back(view, 0);
      }
      for (const auto& [before, count] : paths_.at(member)) {
        Path path = before;
        path.insert(path.end(), more.begin(), more.end());
        if (path.size() > most_views_deep) return false;
        found[path] = std::max(found[path], count * share);
      }
      return true;
    });
    return all && found.size() <= most_paths ? std::optional(found) : std::nullopt;
  }

  /// Whether every way from `id` to the last layer keeps that many rows apart. `seen` holds those that do.
  bool keeps_rows_after(Merger::Id id, const Size& rows, Merger::Members& seen) const {
    return !seen.insert(id).second || all_readers(id, [&](Merger::Id member, size_t index) {
      const ValueId input = nodes_[member].inputs[index];
      const auto view_keeps = [&](Merger::Id view) {
        return keeps_rows(graph_, nodes_[view], nodes_[view].inputs[0], rows);
      };
      return std::ranges::all_of(nodes_.views_before(input), view_keeps) &&
             keeps_rows(graph_, nodes_[member], input, rows) && keeps_rows_after(member, rows, seen);
    });
  }
  bool keeps_rows_after(Merger::Id id, const Size& rows) const {
    Merger::Members seen;
    return keeps_rows_after(id, rows, seen);
  }

  bool is_worth_repeating(const Node& node, const Paths& paths) const {
    const Value& own = graph_[node.outputs[0]];
    double computed = 0;
    for (const auto& [path, count] : paths) computed += count;
    const double repeats = computed / static_cast<double>(std::max<int64_t>(typical_count(own), 1));
    // What is the same along a row is computed once for each vector.
    const bool by_row = !own.shape.empty() && own.shape.back() == 1 && !result_.shape.empty() &&
                        result_.shape.back() != 1 && has_dense_rows(result_);
    if (repeats <= 1 || computed <= few_elements || by_row) return true;
    return is_cheap_to_repeat(node) && (repeats <= 2 || computed <= most_repeating);
  }

  /// Whether the kernel can also store its results, for other layers.
  bool can_store(Merger::Id id, const Paths& paths) const {
    const Node& node = nodes_[id];
    const Value& own = graph_[node.outputs[0]];
    if (!target_.on(knobs::pointwise_multi_output, node)) return false;
    if (rows_) return has_dense_rows(own) && keeps_rows_after(id, *rows_);
    return paths.size() == 1 && paths.begin()->first.empty() && own.shape == result_.shape &&
           dimension_order(own.shape, own.layout) == dimension_order(own.shape, result_.layout);
  }

  void try_join(Merger::Id id) {
    const Node& node = nodes_[id];
    if (!suits_loop(nodes_, node, target_) || is_fused_loop(node.op) ||
        !target_.on(knobs::fuse_loops, node) || !target_.asks_alike(node, last_) ||
        inputs_ + node.inputs.size() > most_loop_inputs) {
      return;
    }
    std::optional<Paths> paths = paths_to(id);
    if (!paths || !is_worth_repeating(node, *paths)) return;
    const std::optional<Size> rows = rows_of(graph_, node);
    if (rows && (*rows != rows_.value_or(*rows) || (!rows_ && !has_dense_rows(result_)) ||
                 !keeps_rows_after(id, *rows)))
      return;
    Merger::Members with = members_;
    with.insert(id);
    const auto is_exported = [&](ValueId output) { return nodes_.is_read_outside(output, with); };
    if ((std::ranges::any_of(node.outputs, is_exported) && !can_store(id, *paths)) || !nodes_.can_merge(with))
      return;
    if (rows) rows_ = rows;
    add(id, *std::move(paths));
  }

  const Merger& nodes_;
  const Graph& graph_;
  const Target& target_;
  const Node& last_;
  const Value& result_;
  /// Of its row-wise steps.
  std::optional<Size> rows_;
  Merger::Members members_;
  std::map<Merger::Id, Paths> paths_;
  size_t inputs_ = 0;
  /// By position, so that a layer is tried after all of its readers.
  std::map<size_t, Merger::Id> candidates_;
};

/// A layer with open sizes is skipped if its first output is empty, so the others must be empty with it.
bool are_empty_together(const Value& one, const Value& other) {
  const Size a = element_count(one.shape), b = element_count(other.shape);
  return (a.least() > 0 && b.least() > 0) || a * b.generic() == b * a.generic();
}

}  // namespace

void fuse_loops(Graph& graph, const Target& target) {
  Merger nodes(graph);
  for (const Merger::Id id : nodes.order() | std::views::reverse) {
    const Node& node = nodes[id];
    if (!suits_loop(nodes, node, target) || !target.on(knobs::fuse_loops, node) ||
        !target.on(knobs::views, node) || target.get(knobs::residual_into, node) == "none") {
      continue;
    }
    const Merger::Members members = Loop(nodes, target, id).members();
    if (members.size() > 1) merge_as_loop(nodes, members);
  }
}

void share_launches(Graph& graph, const Target& target) {
  // Only layers that are fused loops already lose nothing at any size.
  constexpr int64_t largest_loop = int64_t{1} << 23;
  constexpr size_t look_ahead = 128;
  Merger nodes(graph);
  const auto is_candidate = [&](const Node& node) {
    const auto is_small = [&](ValueId id) {
      return id == no_value ||
             typical_count(graph[id]) <= (is_fused_loop(node.op) ? largest_loop : few_elements);
    };
    return suits_loop(nodes, node, target) && target.on(knobs::share_launches, node) &&
           std::ranges::all_of(node.outputs, is_small) &&
           (!std::holds_alternative<Reduce>(node.op) || is_small(node.inputs[0]));
  };
  for (const Merger::Id first : nodes.order()) {
    if (!is_candidate(nodes[first])) continue;
    Merger::Members members{first};
    size_t inputs = nodes[first].inputs.size();
    for (const Merger::Id id : nodes.after(first, look_ahead)) {
      const Node& node = nodes[id];
      const auto comes_from_a_member = [&](ValueId input) {
        const std::optional<Merger::Id> writer = nodes.writer(nodes.base(input));
        return writer && members.contains(*writer);
      };
      if (!is_candidate(node) || !target.asks_alike(node, nodes[first]) ||
          inputs + node.inputs.size() > most_loop_inputs ||
          !are_empty_together(graph[nodes[first].outputs[0]], graph[node.outputs[0]]) ||
          std::ranges::any_of(node.inputs, comes_from_a_member)) {
        continue;
      }
      members.insert(id);
      if (nodes.can_merge(members)) {
        inputs += node.inputs.size();
      } else {
        members.erase(id);
      }
    }
    if (members.size() > 1) merge_as_loop(nodes, members);
  }
}

Route without_fused_layers(const Route& route) {
  return route.with(knobs::fuse_readers, "off")
      .with(knobs::fuse_stem, "off")
      .with(knobs::fuse_chains, "off")
      .with(knobs::fuse_loops, "off")
      .with(knobs::fuse_prologues, "off")
      .with(knobs::share_launches, "off");
}

}  // namespace ridgeline::passes
