#include "passes/fuse_chains.h"

#include <algorithm>

#include "base/strides.h"
#include "ops/fusions/gemm_chain.h"
#include "passes/body.h"
#include "passes/gemm_layers.h"

namespace ridgeline::passes {
namespace {

/// With fewer rows for each processor, too few warps work beside each other to hide their waits.
constexpr int64_t least_rows_each = 128;
/// With more multiply-adds for each wide element than this, the tensor cores bound the layers and not memory.
constexpr int64_t most_products = 384;

/// A convolution or matmul that could be a step of a chain.
struct Link {
  Merger::Id id;
  /// The elements of a row that it reads and writes, the bytes of each that it reads, and its window's taps.
  int64_t inputs, outputs, size, taps = 1;
  /// Whether each output row comes from the input row of the same number.
  bool is_pointwise = true;

  int64_t row_bytes() const { return inputs * size; }
};

class Chainer {
 public:
  Chainer(Graph& graph, const Target& target) : nodes_(graph), graph_(graph), target_(target) {}

  void run() {
    for (const Merger::Id id : nodes_.order()) {
      const std::optional<Link> middle = link_of(id);
      if (middle && is_middle(*middle)) chain_around(*middle);
    }
  }

 private:
  bool has_dense_rows(const Node& node, ValueId id) const {
    const Value& value = graph_[id];
    return value.offset * static_cast<int64_t>(size_of(value.type)) % 16 == 0 &&
           (std::holds_alternative<Conv>(node.op) ? is_channels_last(value.shape, value.layout)
                                                  : is_row_major(value.shape, value.layout));
  }

  std::optional<Link> link_of(Merger::Id id) const {
    const Node& node = nodes_[id];
    if (!nodes_.is_live(id) || quantised_of(node.op) == nullptr ||
        target_.get(knobs::fuse_chains, node) == "off")
      return std::nullopt;
    const Value &x = graph_[node.inputs[Conv::x]], &w = graph_[node.inputs[Conv::w]];
    const Value& y = graph_[node.outputs[0]];
    const ValueId residual = node.input(Conv::residual);
    for (size_t i = Conv::w; i < node.inputs.size(); ++i) {
      if (i != Conv::residual && node.inputs[i] != no_value && !graph_[node.inputs[i]].constant)
        return std::nullopt;
    }
    const auto* conv = std::get_if<Conv>(&node.op);
    if ((!is_16_bit(node.precision) && node.precision != Precision::int8) ||
        w.shape.size() != (conv != nullptr ? 4 : 2) || (conv != nullptr && conv->groups > 1) ||
        node.input(Conv::input_zero) != no_value || x.bytes() == 0 || y.bytes() == 0 ||
        y.storage != no_value || !has_dense_rows(node, node.inputs[Conv::x]) ||
        !has_dense_rows(node, node.outputs[0]) ||
        (residual != no_value && (graph_[residual].shape != y.shape || !has_dense_rows(node, residual)))) {
      return std::nullopt;
    }
    const Shape weights = w.shape;
    Link link{id, weights[conv != nullptr ? 1 : 0], columns_of(graph_, node),
              static_cast<int64_t>(size_of(x.type))};
    if (conv != nullptr) {
      link.taps = weights[2] * weights[3];
      link.is_pointwise = link.taps == 1 && element_count(conv->strides) == 1 &&
                          std::ranges::max(conv->pads_begin) == 0 && std::ranges::max(conv->pads_end) == 0;
    }
    return link.row_bytes() % GemmChain::span == 0 ? std::optional(link) : std::nullopt;
  }

  bool is_forced(const Link& link) const { return target_.get(knobs::fuse_chains, nodes_[link.id]) == "on"; }

  bool is_middle(const Link& link) const {
    const Node& node = nodes_[link.id];
    return link.is_pointwise && link.row_bytes() <= GemmChain::longest_row &&
           link.outputs >= 2 * link.inputs && link.outputs <= GemmChain::widest_middle &&
           link.outputs * link.size % GemmChain::span == 0 &&
           std::cmp_equal(size_of(graph_[node.outputs[0]].type), link.size) &&
           (is_forced(link) ||
            (gemm_rows(graph_, node).typical() >= least_rows_each * target_.device.processors &&
             2 * link.inputs <= most_products));
  }

  /// That node, if it can run in the middle's kernel.
  std::optional<Link> beside(const Link& middle, std::optional<Merger::Id> id) const {
    const std::optional<Link> link = id ? link_of(*id) : std::nullopt;
    const Node& main = nodes_[middle.id];
    return link && nodes_[*id].op.index() == main.op.index() && nodes_[*id].precision == main.precision
               ? link
               : std::nullopt;
  }

  /// The layer that gives that input to the middle and to nothing else.
  std::optional<Link> feeder(const Link& middle, size_t input) const {
    const Node& node = nodes_[middle.id];
    const ValueId value = node.input(input);
    if (value == no_value || nodes_.is_read_outside(value, {middle.id}) ||
        std::ranges::count(node.inputs, value) > 1)
      return std::nullopt;
    const std::optional<Link> link = beside(middle, nodes_.writer(value));
    return link && nodes_[link->id].input(Conv::residual) == no_value &&
                   link->row_bytes() <= GemmChain::longest_row
               ? link
               : std::nullopt;
  }

  std::optional<Link> tail_of(const Link& middle) const {
    const ValueId wide = nodes_[middle.id].outputs[0];
    for (const Merger::Id id : nodes_.readers(wide)) {
      const std::optional<Link> link = beside(middle, id);
      if (link && link->is_pointwise && nodes_[id].inputs[Conv::x] == wide && link->outputs % 16 == 0 &&
          link->outputs <= GemmChain::widest_tail &&
          (nodes_[id].input(Conv::residual) == no_value ||
           nodes_.base(nodes_[id].inputs[Conv::residual]) != wide) &&
          (is_forced(middle) || middle.inputs + link->outputs <= most_products)) {
        return link;
      }
    }
    return std::nullopt;
  }

  void chain_around(const Link& middle) {
    Merger::Members members{middle.id};
    // A thread has an eighth of a register for each byte of a row that it reads, and half of one for each
    // sum.
    const int64_t chunk_sums = GemmChain::span / middle.size / 2;
    int64_t held = middle.row_bytes() / 8 + chunk_sums;
    const auto join = [&](std::optional<Link>& link, int64_t registers) {
      if (!link) return;
      // Each link has its weights packed in its own way.
      const bool is_tied = std::ranges::any_of(members, [&](Merger::Id id) {
        return nodes_[id].inputs[Conv::w] == nodes_[link->id].inputs[Conv::w];
      });
      members.insert(link->id);
      if (!is_tied && held + registers <= GemmChain::most_held && nodes_.can_merge(members)) {
        held += registers;
      } else {
        members.erase(std::exchange(link, std::nullopt)->id);
      }
    };
    // In the order of the bytes that they save.
    std::optional<Link> shortcut = feeder(middle, Conv::residual), tail = tail_of(middle),
                        head = feeder(middle, Conv::x);
    if (shortcut && (shortcut->taps > 1 || is_8_bit(graph_[nodes_[shortcut->id].outputs[0]].type)))
      shortcut.reset();
    if (head && (head->taps > GemmChain::most_taps || head->outputs > GemmChain::widest_head)) head.reset();
    join(shortcut, shortcut ? shortcut->row_bytes() / 8 + chunk_sums : 0);
    if (const ValueId residual = nodes_[middle.id].input(Conv::residual); residual != no_value && !shortcut)
      held += 16 * static_cast<int64_t>(size_of(graph_[residual].type)) / middle.size;
    join(tail, tail ? tail->outputs / 2 + 8 : 0);
    join(head, 0);
    if (members.size() == 1) return;

    Body body(nodes_);
    const Node& main = nodes_[middle.id];
    body.credit(main);
    for (const std::optional<Link>& link : {head, shortcut, std::optional(middle), tail}) {
      if (!link) continue;
      body.credit(nodes_[link->id]);
      body.add_layer(nodes_[link->id]);
    }
    const int64_t wide = body.source_of(main.outputs[0]);
    if (!tail || nodes_.is_read_outside(main.outputs[0], members)) body.add_output(main.outputs[0], wide);
    if (tail) body.add_output(nodes_[tail->id].outputs[0], body.source_of(nodes_[tail->id].outputs[0]));
    nodes_.merge(members, body.finish(GemmChain::name, wide));
  }

  Merger nodes_;
  const Graph& graph_;
  const Target& target_;
};

}  // namespace

void fuse_chains(Graph& graph, const Target& target) {
  if (target.can.fuses("chain")) Chainer(graph, target).run();
}

}  // namespace ridgeline::passes
