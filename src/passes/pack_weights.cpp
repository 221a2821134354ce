#include "passes/pack_weights.h"

#include <map>

#include "base/parallel.h"
#include "knobs/fitting_knobs.h"
#include "passes/group_weights.h"
#include "passes/hazards.h"
#include "passes/quantised_layer.h"
#include "passes/recognise_dynamic_scales.h"

namespace ridgeline::passes {
namespace {

using Rounding = PackedMatMul::Rounding;

/// The largest block that divides a row, if it is worth rotating.
int64_t rotation_for(int64_t depth) {
  const int64_t block = std::min(depth & -depth, PackedMatMul::largest_rotation);
  return block >= PackedMatMul::smallest_rotation ? block : 0;
}

class Packer {
 public:
  Packer(Graph& graph, const Target& target, WideReport& report)
      : graph_(graph), target_(target), report_(report) {}

  void run() {
    std::vector<Layer> layers;
    for (const Node& node : graph_.nodes) {
      const std::optional<Constant> weights = quantisable_weights(graph_, node);
      if (!weights || !std::holds_alternative<MatMul>(node.op) || output_scales_given(node)) continue;
      layers.push_back({&node, *weights, asked_options(node, weights->shape()[0])});
    }
    parallel_for(layers.size(), target_.device.processors, [&](size_t i) { find_matrix(layers[i]); });
    for (Layer& layer : layers) {
      if (layer.asked && !layer.matrix) report_.add(*layer.node, "its weights are not finite");
      if (layer.matrix) packed_.emplace(layer.node->outputs[0], std::move(layer));
    }
    if (packed_.empty()) return;
    Rewriter::sweep(graph_, [&](Rewriter& graph, const Node& node) {
      const auto found = packed_.find(node.outputs[0]);
      return found != packed_.end() ? rewrite(graph, node, found->second) : no_value;
    });
    // The rewriter emits every node in FP32.
    for (Node& node : graph_.nodes) {
      const auto* packed = std::get_if<PackedMatMul>(&node.op);
      if (packed != nullptr && packed->rounding != Rounding::none) node.precision = Precision::int8;
    }
  }

 private:
  struct Layer {
    const Node* node;
    Constant weights;
    /// What the route asks of its weights, if it asks anything that the layer can bear.
    std::optional<GroupOptions> asked;
    std::optional<PackedMatrix> matrix;
    /// Whether that is the model's own.
    bool is_stored = false;
  };

  static bool output_scales_given(const Node& node) { return node.input(MatMul::output_scales) != no_value; }
  bool rounds_input(const Node& node) const { return finds_own_scales(target_, node.sources); }
  bool by_blocks(const Node& node) const { return target_.get(knobs::input_scales, node) == "block"; }

  std::optional<GroupOptions> asked_options(const Node& node, int64_t depth) {
    const bool rounds = rounds_input(node);
    const int64_t bits = target_.weight_bits(node.sources).value_or(rounds ? 8 : 0);
    if (bits == 0) return std::nullopt;
    // Steps take care of the range, so the hazards are those of a type that has FP32's.
    if (hazards_.empty()) hazards_ = find_hazards(graph_, DType::bf16, false);
    if (const Hazard hazard = hazards_[node.outputs[0]]; hazard != Hazard::none) {
      report_.add(node, explain(hazard, Precision::int8));
      return std::nullopt;
    }
    const int64_t usual =
        rounds && by_blocks(node) ? PackedMatMul::largest_rotation : PackedMatMul::deepest_group;
    return GroupOptions{.bits = bits,
                        .group = std::min(depth, target_.weight_group(node.sources, bits).value_or(usual)),
                        .rotation = rounds && target_.on(knobs::rotation, node) ? rotation_for(depth) : 0,
                        .moments = target_.moments_of(node, depth)};
  }

  void find_matrix(Layer& layer) const {
    const Target::Asked asked = target_.asked_precision(layer.node->sources);
    const bool is_pinned_wide = asked.by_name && !is_8_bit(asked.precision) && !layer.asked;
    if (!is_pinned_wide && target_.on(knobs::fuse_qdq, *layer.node))
      layer.matrix = stored_levels(layer.weights);
    layer.is_stored = layer.matrix && (!layer.asked || layer.matrix->bits <= layer.asked->bits);
    if (layer.asked && !layer.is_stored) layer.matrix = quantise_in_groups(layer.weights, *layer.asked);
  }

  ValueId rewrite(Rewriter& graph, const Node& node, const Layer& layer) const {
    PackedMatrix matrix = *layer.matrix;
    PackedMatMul op{.epilogue = *epilogue_of(node.op), .bits = matrix.bits};
    ValueId a = node.inputs[MatMul::a];
    Sources sources = node.sources;
    const int64_t depth = layer.weights.shape()[0];
    const ValueId unrounded = before_dynamic_rounding(graph, a);
    const bool rounds = layer.asked && rounds_input(node);
    if (unrounded != no_value && layer.is_stored && matrix.group >= depth) {
      op.rounding = Rounding::tensor;
      add_sources(sources, graph.producer(graph.producer(a)->inputs[0])->sources);
      a = unrounded;
    } else if (layer.is_stored && (rounds || graph_.roundable.contains(node.sources[0]))) {
      // Its weights are not rotated, so only small groups keep an outlier from the other values.
      op.rounding = Rounding::group;
      if (matrix.group >= depth && depth > unrotated_group)
        matrix = regrouped(matrix, depth, unrotated_group);
    } else if (rounds) {
      op.rounding = by_blocks(node) || matrix.group < depth ? Rounding::group : Rounding::row;
      op.rotation = layer.asked->rotation;
    }
    op.group = matrix.group;
    return graph.emit(
        op,
        {a, graph.add_constant(matrix.levels), node.input(MatMul::bias), node.input(MatMul::residual),
         graph.add_constant(matrix.steps), matrix.zeros ? graph.add_constant(*matrix.zeros) : no_value},
        sources);
  }

  static constexpr int64_t unrotated_group = 32;

  Graph& graph_;
  const Target& target_;
  WideReport& report_;
  std::vector<Hazard> hazards_;
  /// By their outputs.
  std::map<ValueId, Layer> packed_;
};

}  // namespace

void pack_weights(Graph& graph, const Target& target, WideReport& report) {
  if (target.can.packed_gemms) Packer(graph, target, report).run();
}

bool finds_own_scales(const Target& target, Route::Layer matmul) {
  return target.can.packed_gemms && target.asked_precision(matmul).precision == Precision::int8 &&
         (target.get(knobs::input_scales, matmul) != "static" || target.weight_bits(matmul) == 4);
}

bool needs_scales(const Target& target, bool is_matmul, Route::Layer layer) {
  return is_8_bit(target.asked_precision(layer).precision) && !(is_matmul && finds_own_scales(target, layer));
}

}  // namespace ridgeline::passes
