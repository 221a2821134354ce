#include "passes/fuse_readers.h"

#include <algorithm>

#include "base/strides.h"
#include "ir/emit.h"
#include "ops/fusions/fused_gemm.h"
#include "passes/branch_writer.h"
#include "passes/gemm_layers.h"
#include "passes/gemm_readers.h"
#include "passes/loop_layers.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// A thread holds the other operands in registers while it multiplies, and so has room for fewer sums.
constexpr int64_t most_operand_bytes = 8;
constexpr size_t most_branches = 8;

/// A knob that keeps some work out of an epilogue keeps it out of a branch too.
bool takes_readers(const Target& target, const Node& gemm) {
  const bool is_conv = std::holds_alternative<Conv>(gemm.op);
  return target.on(knobs::fuse_readers, gemm) && target.on(knobs::fuse_bias, gemm) &&
         target.get(knobs::fuse_programs, gemm) != "off" && target.on(knobs::views, gemm) &&
         target.on(is_conv ? knobs::fuse_conv_activation : knobs::fuse_matmul_activation, gemm) &&
         (is_conv ? target.on(knobs::fuse_conv_residual, gemm)
                  : target.get(knobs::residual_into, gemm) != "none");
}

/// Whether they differ only in their channels and their epilogues.
bool are_siblings(const Graph& graph, const Node& one, const Node& other) {
  const auto bare = [&](const Node& node) {
    Op op = node.op;
    *epilogue_of(op) = {};
    Sizes weights = graph[node.inputs[Conv::w]].shape;
    weights[channel_axis_of_weights(op)] = 1;
    return std::tuple(op, weights, node.inputs[Conv::x], node.precision,
                      node.input(PackedMatMul::zeros) != no_value);
  };
  return one.input(Conv::residual) == no_value && other.input(Conv::residual) == no_value &&
         bare(one) == bare(other);
}

/// One way to fuse some GEMMs, which may fail.
class Attempt {
 public:
  Attempt(Merger& nodes, const Target& target, std::vector<Merger::Id> gemms)
      : nodes_(nodes),
        graph_(nodes.graph()),
        target_(target),
        gemms_(std::move(gemms)),
        on_tiles_(!has_few_rows(graph_, nodes[gemms_[0]], target)),
        views_(views_of_sums(nodes, gemms_)),
        members_(gemms_.begin(), gemms_.end()) {}

  void find_readers() {
    std::map<size_t, Merger::Id> layers;
    for (const auto& [value, view] : views_) {
      for (const Merger::Id id : nodes_.readers(value)) layers[nodes_.position(id)] = id;
    }
    for (const auto& [position, id] : layers) {
      if (members_.contains(id) || readers_.size() == most_branches) continue;
      std::optional<GemmReader> reader = find_reader(nodes_, views_, id);
      if (!reader || !suits_kernel(*reader) || !is_wanted(*reader) || !can_join(*reader)) continue;
      members_.insert(reader->layers.begin(), reader->layers.end());
      readers_.push_back(*std::move(reader));
    }
  }

  /// Returns whether it changed the graph.
  bool finish() {
    if (members_.size() < 2) return false;
    for (const Merger::Id id : gemms_) {
      if (!store_the_rest(nodes_[id].outputs[0])) return false;
    }
    std::set<Shape> runs;
    for (const GemmReader& reader : readers_) runs.insert(reader.columns());
    Shape columns;
    for (const Shape& run : runs) {
      if (runs.size() > 1 && run.size() % tile_run != 0) return false;
      columns.insert(columns.end(), run.begin(), run.end());
    }
    // A run is either paired or not, and a column lies in one run.
    for (const GemmReader& reader : readers_) {
      const auto clashes = [&](const GemmReader& other) {
        return other.views.size() != reader.views.size() && other.columns() == reader.columns();
      };
      if (std::ranges::any_of(readers_, clashes)) return false;
    }
    if (std::set(columns.begin(), columns.end()).size() != columns.size()) return false;

    Node fused = write_branches(nodes_, gemms_, views_, readers_, columns);
    for (const GemmReader& reader : readers_) {
      if (reader.layers.empty() && is_view(nodes_[*nodes_.writer(reader.outputs[0])].op))
        give_own_memory(reader.outputs[0]);
    }
    nodes_.merge(members_, std::move(fused));
    return true;
  }

 private:
  /// The bytes of the other operands that `term` reads for an element. Nothing if one of them does not run
  /// along `axis`, counted from the end.
  std::optional<int64_t> operand_bytes(const Term& term, int64_t axis) const {
    if (!term.columns.empty()) return 0;
    if (term.operands.empty()) {
      const Value& value = graph_[term.value];
      const int64_t own = std::ssize(value.shape) + axis;
      const bool runs_along = own < 0 || value.shape[own] == 1 || value.layout.strides[own] == 1 ||
                              value.layout.strides[own] == 0;
      return runs_along ? std::optional<int64_t>(size_of(value.type)) : std::nullopt;
    }
    int64_t total = 0;
    for (const Term& operand : term.operands) {
      const std::optional<int64_t> bytes = operand_bytes(operand, axis);
      if (!bytes) return std::nullopt;
      total += *bytes;
    }
    return total;
  }

  /// A thread of the tensor cores has a run of neighbouring sums, and must read and write neighbours for
  /// them.
  bool suits_kernel(const GemmReader& reader) const {
    // The residual is shaped like the GEMM's own output.
    const Node& first = nodes_[gemms_[0]];
    if (first.input(Conv::residual) != no_value && !reads_only(reader, first.outputs[0])) return false;
    if (!on_tiles_) return true;
    if (reader.column_axes.empty()) return false;
    const int64_t axis = reader.column_axes.back(), sums = std::ssize(reader.views);
    int64_t bytes = 0;
    for (const Term& part : reader.parts[0]) {
      const std::optional<int64_t> more = operand_bytes(part, axis - std::ssize(reader.shape));
      bytes += more.value_or(most_operand_bytes * sums + 1);
    }
    return reader.shape[axis] * sums % tile_run == 0 && bytes <= most_operand_bytes * sums &&
           std::ranges::all_of(reader.outputs,
                               [&](ValueId id) { return graph_[id].layout.strides[axis] == 1; });
  }

  bool reads_only(const GemmReader& reader, ValueId sums) const {
    const auto is_other_view = [&](ValueId id) { return id != sums && views_.contains(id); };
    if (reader.layers.empty()) return reader.outputs[0] == sums;
    return reader.parts[0].size() == 1 && reader.shape == graph_[sums].shape &&
           std::ranges::none_of(nodes_[*reader.layers.begin()].inputs, is_other_view);
  }

  bool is_wanted(const GemmReader& reader) const {
    const auto is_asked = [&](Merger::Id id) {
      const Node& node = nodes_[id];
      return target_.on(knobs::fuse_readers, node) && target_.asks_alike(node, nodes_[gemms_[0]]) &&
             !may_pass_a_cache(nodes_, node) && std::ranges::all_of(node.inputs, [&](ValueId input) {
               return !views_.contains(input) || nodes_.base(input) == input ||
                      target_.on(knobs::fuse_through_views, node);
             });
    };
    // A norm takes in the work before it at no cost, and with no registers held.
    const auto is_norm = [&](Merger::Id id) {
      return main_as<Norm>(nodes_[id].op) != nullptr && suits_loop(nodes_, nodes_[id], target_) &&
             target_.on(knobs::fuse_loops, nodes_[id]);
    };
    const bool feeds_norm =
        reader.views.size() == 1 && std::ranges::any_of(nodes_.readers(reader.outputs[0]), is_norm);
    return !feeds_norm && std::ranges::all_of(reader.layers, is_asked);
  }

  /// Branches do not see each other's results.
  bool can_join(const GemmReader& reader) const {
    const auto reads_any_of = [&](const Merger::Members& layers, const Merger::Members& others) {
      return std::ranges::any_of(layers, [&](Merger::Id id) {
        return std::ranges::any_of(nodes_[id].inputs, [&](ValueId input) {
          const std::optional<Merger::Id> writer = nodes_.writer(nodes_.base(input));
          return writer && others.contains(*writer);
        });
      });
    };
    for (const GemmReader& other : readers_) {
      const bool shares_a_layer =
          std::ranges::find_first_of(reader.layers, other.layers) != reader.layers.end();
      if (shares_a_layer || reads_any_of(reader.layers, other.layers) ||
          reads_any_of(other.layers, reader.layers))
        return false;
    }
    Merger::Members with = members_;
    with.insert(reader.layers.begin(), reader.layers.end());
    return nodes_.can_merge(with);
  }

  bool feeds_a_branch(ValueId value) const {
    return std::ranges::any_of(nodes_.readers(value), [&](Merger::Id id) {
      return members_.contains(id) || (is_plain_view(nodes_[id]) && feeds_a_branch(nodes_[id].outputs[0]));
    });
  }

  /// Adds readers that store what other layers need of `value`: all of it, or else only some of its views.
  bool store_the_rest(ValueId value) {
    if (!nodes_.is_read_outside(value, members_)) return true;
    const Merger::Members& all = nodes_.readers(value);
    const auto is_view_or_member = [&](Merger::Id id) {
      return members_.contains(id) || (is_plain_view(nodes_[id]) && views_.contains(nodes_[id].outputs[0]));
    };
    if (!nodes_.is_port(value) && feeds_a_branch(value) && std::ranges::all_of(all, is_view_or_member)) {
      return std::ranges::all_of(
          all, [&](Merger::Id id) { return members_.contains(id) || store_the_rest(nodes_[id].outputs[0]); });
    }
    std::optional<GemmReader> reader = storing_reader(nodes_, views_, value);
    if (!reader || !suits_kernel(*reader)) return false;
    readers_.push_back(*std::move(reader));
    return true;
  }

  /// Makes a view dense, with its dimensions in the same order. That keeps all that its readers rely on.
  void give_own_memory(ValueId id) {
    Value& value = graph_[id];
    value.layout = {strides_in_order(value.shape, dimension_order(value.shape, value.layout))};
    value.storage = no_value, value.offset = 0;
    for (std::vector<ValueId> pending{id}; !pending.empty();) {
      const ValueId from = pending.back();
      pending.pop_back();
      for (const Merger::Id reader : nodes_.readers(from)) {
        if (!is_plain_view(nodes_[reader])) continue;
        const View view = view_of(nodes_[reader].op, graph_[from].shape, graph_[from].layout.strides).value();
        Value& to = graph_[pending.emplace_back(nodes_[reader].outputs[0])];
        to.storage = id, to.offset = graph_[from].offset + view.offset, to.layout = {view.strides};
      }
    }
  }

  Merger& nodes_;
  Graph& graph_;
  const Target& target_;
  const std::vector<Merger::Id> gemms_;
  const bool on_tiles_;
  const SumsViews views_;
  Merger::Members members_;
  std::vector<GemmReader> readers_;
};

}  // namespace

void fuse_readers(Graph& graph, const Target& target) {
  Merger nodes(graph);
  const auto is_candidate = [&](const Node& node) {
    return is_gemm(node.op) && !std::holds_alternative<Composite>(node.op) && takes_readers(target, node) &&
           (has_few_rows(graph, node, target) || has_tile_kernel(graph, node, target));
  };
  const auto fuses = [&](const std::vector<Merger::Id>& gemms, bool with_readers) {
    Attempt attempt(nodes, target, gemms);
    if (with_readers) attempt.find_readers();
    return attempt.finish();
  };
  for (const Merger::Id id : nodes.order()) {
    if (!is_candidate(nodes[id])) continue;
    std::vector<Merger::Id> gemms{id};
    for (const Merger::Id other : nodes.readers(nodes[id].inputs[Conv::x])) {
      if (other == id || gemms.size() == most_branches || !is_candidate(nodes[other]) ||
          !are_siblings(graph, nodes[id], nodes[other]) || !target.asks_alike(nodes[id], nodes[other]) ||
          !target.on(knobs::merge_matmuls, nodes[id]) || !target.on(knobs::merge_matmuls, nodes[other])) {
        continue;
      }
      gemms.push_back(other);
      if (!nodes.can_merge({gemms.begin(), gemms.end()})) gemms.pop_back();
    }
    if (!fuses(gemms, true) && gemms.size() > 1 && !fuses(gemms, false)) fuses({id}, true);
  }
}

}  // namespace ridgeline::passes
