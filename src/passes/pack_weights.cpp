#include "passes/pack_weights.h"

#include <map>
#include <utility>

#include "base/parallel.h"
#include "knobs/fitting_knobs.h"
#include "passes/gemm_layers.h"
#include "passes/group_weights.h"
#include "passes/hazards.h"
#include "passes/quantised_layer.h"
#include "passes/recognise_dynamic_scales.h"

namespace ridgeline::passes {
namespace {

using Rounding = PackedMatMul::Rounding;

/// So many values of a row share a step under `-input_scales=block`.
constexpr int64_t input_block = 128;
/// On tensor cores, a layer of so few rows is bound by its weights, and rounding its input only costs a
/// launch.
constexpr int64_t few_rows = 16;
/// With more rows than this, they multiply wide weights sooner than they unpack narrow ones.
constexpr int64_t many_rows = 64;

/// The largest block that divides a row, if it is worth rotating. An outlier must spread over all the values
/// that share its step.
int64_t rotation_for(int64_t depth, bool by_groups) {
  const int64_t block = std::min(depth & -depth, by_groups ? input_block : PackedMatMul::largest_rotation);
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
      if (!graph_[node.inputs[MatMul::a]].shape.back().is_fixed()) {
        if (finds_own_scales(target_, node.sources)) report_.add(node, "the length of its rows is open");
        continue;
      }
      layers.push_back({&node, *weights, asked_options(node, weights->shape()[0])});
    }
    parallel_for(layers.size(), target_.threads(), [&](size_t i) { find_matrix(layers[i]); });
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
      if (!rounds_input(node.op)) continue;
      const bool in_fp8 = graph_[node.inputs[PackedMatMul::levels]].type == DType::f8;
      node.precision = in_fp8 ? Precision::fp8 : Precision::int8;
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
  bool by_blocks(const Node& node) const {
    return !on_tensor_cores_ && target_.get(knobs::input_scales, node) != "token";
  }

  /// Whether the layer is to round its input, as far as the route and the device decide that.
  bool may_round(const Node& node) const {
    if (!finds_own_scales(target_, node.sources)) return false;
    if (!on_tensor_cores_) return true;
    const Size rows = gemm_rows(graph_, node);
    return target_.weight_bits(node.sources) != 4 && (rows.is_fixed() ? rows > few_rows : !decodes_) &&
           graph_[node.inputs[MatMul::a]].shape.back() <= PackedMatMul::deepest_group;
  }

  std::optional<GroupOptions> asked_options(const Node& node, int64_t depth) {
    const int64_t bits =
        target_.weight_bits(node.sources).value_or(finds_own_scales(target_, node.sources) ? 8 : 0);
    if (bits == 0) return std::nullopt;
    // Steps take care of the range, so the hazards are those of a type that has FP32's.
    if (hazards_.empty()) hazards_ = find_hazards(graph_, DType::bf16, false);
    if (const Hazard hazard = hazards_[node.outputs[0]]; hazard != Hazard::none) {
      report_.add(node, explain(hazard, Precision::int8));
      return std::nullopt;
    }
    if (on_tensor_cores_ && depth % least_group != 0) {
      report_.add(node, "the GPU's packed kernels take a multiple of 8 inputs");
      return std::nullopt;
    }
    const bool rounds = may_round(node);
    if (rounds && target_.asked_precision(node.sources).precision == Precision::fp8)
      return GroupOptions{.group = depth, .in_fp8 = true};
    const int64_t usual = rounds && by_blocks(node) ? input_block : PackedMatMul::deepest_group;
    const int64_t group = rounds && on_tensor_cores_
                              ? depth
                              : std::min(depth, target_.weight_group(node.sources, bits).value_or(usual));
    const bool rotates = rounds && target_.on(knobs::rotation, node);
    return GroupOptions{.bits = bits,
                        .group = group,
                        .rotation = rotates ? rotation_for(depth, by_blocks(node) || group < depth) : 0,
                        .moments = target_.moments_of(node, depth)};
  }

  /// Whether it is best to leave the layer's weights as narrow as the model has them.
  bool keeps_stored(const Layer& layer) const {
    const Node& node = *layer.node;
    const Target::Asked asked = target_.asked_precision(node.sources);
    const bool is_pinned_wide = asked.by_name && !is_8_bit(asked.precision) && !layer.asked;
    if (is_pinned_wide || !target_.on(knobs::fuse_qdq, node)) return false;
    if (!on_tensor_cores_) return true;
    const Size rows = gemm_rows(graph_, node);
    return layer.weights.shape()[0] % least_group == 0 &&
           (layer.asked ? !may_round(node) : !rows.is_fixed() || rows <= many_rows);
  }

  void find_matrix(Layer& layer) const {
    if (keeps_stored(layer)) layer.matrix = stored_levels(layer.weights);
    layer.is_stored = layer.matrix && (!layer.asked || layer.matrix->bits <= layer.asked->bits);
    if (layer.asked && !layer.is_stored) layer.matrix = quantise_in_groups(layer.weights, *layer.asked);
  }

  ValueId rewrite(Rewriter& graph, const Node& node, const Layer& layer) const {
    PackedMatrix matrix = *layer.matrix;
    PackedMatMul op{.epilogue = *epilogue_of(node.op), .bits = matrix.bits};
    ValueId a = node.inputs[MatMul::a];
    Sources sources = node.sources;
    const int64_t depth = layer.weights.shape()[0];
    const ValueId unrounded = on_tensor_cores_ ? no_value : before_dynamic_rounding(graph, a);
    const bool rounds = layer.asked && may_round(node);
    if (unrounded != no_value && layer.is_stored && matrix.group >= depth) {
      op.rounding = Rounding::tensor;
      add_sources(sources, graph.producer(graph.producer(a)->inputs[0])->sources);
      a = unrounded;
    } else if (layer.is_stored && !on_tensor_cores_ &&
               (rounds || graph_.roundable.contains(node.sources[0]))) {
      // Its weights are not rotated, so only small groups keep an outlier from the other values.
      op.rounding = Rounding::group;
      if (matrix.group >= depth && depth > unrotated_group)
        matrix = regrouped(matrix, depth, unrotated_group);
    } else if (rounds) {
      op.rounding = by_blocks(node) || matrix.group < depth ? Rounding::group : Rounding::row;
      op.rotation = layer.asked->rotation;
    }
    op.group = matrix.group;
    // Tensor cores add only a residual that lies as the output does.
    const ValueId residual = node.input(MatMul::residual);
    const bool adds_apart =
        on_tensor_cores_ && residual != no_value && graph.shape(residual) != graph.shape(node.outputs[0]);
    const Pointwise later = adds_apart ? std::exchange(op.epilogue, {}) : Pointwise();
    const ValueId product = graph.emit(
        op,
        {a, graph.add_constant(matrix.levels), node.input(MatMul::bias), adds_apart ? no_value : residual,
         graph.add_constant(matrix.steps), matrix.zeros ? graph.add_constant(*matrix.zeros) : no_value},
        sources);
    if (!adds_apart) return product;
    Pointwise rest = Pointwise::apply(Fn::add, {graph.type(product), graph.type(residual)});
    rest.results = {append_epilogue(rest, rest.results[0], later)};
    return graph.emit(rest, {product, residual}, sources);
  }

  static constexpr int64_t unrotated_group = 32;

  Graph& graph_;
  const Target& target_;
  WideReport& report_;
  const bool on_tensor_cores_ = target_.can.tensor_core_8_bits, decodes_ = decodes(graph_);
  std::vector<Hazard> hazards_;
  /// By their outputs.
  std::map<ValueId, Layer> packed_;
};

}  // namespace

void pack_weights(Graph& graph, const Target& target, WideReport& report) {
  if (target.can.packed_gemms) Packer(graph, target, report).run();
}

bool finds_own_scales(const Target& target, Route::Layer matmul) {
  const Precision precision = target.asked_precision(matmul).precision;
  const std::string_view scales = target.get(knobs::input_scales, matmul);
  const bool is_static = scales == "static" || (scales == "auto" && precision == Precision::fp8);
  return target.can.packed_gemms && is_8_bit(precision) && target.has(precision) &&
         (!is_static || target.weight_bits(matmul) == 4);
}

bool needs_scales(const Target& target, bool is_matmul, Route::Layer layer) {
  return is_8_bit(target.asked_precision(layer).precision) && !(is_matmul && finds_own_scales(target, layer));
}

}  // namespace ridgeline::passes
