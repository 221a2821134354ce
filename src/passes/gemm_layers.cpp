#include "passes/gemm_layers.h"

#include <algorithm>
#include <cmath>

#include "ops/fusions/fused_gemm.h"

namespace ridgeline::passes {
namespace {

constexpr int64_t most_few_rows = 4, deepest_column = 8192;

bool starts_aligned(const Value& value) {
  return value.offset * static_cast<int64_t>(size_of(value.type)) % 16 == 0;
}

/// Whether it takes floats and constant weights, and has no other inputs but a constant bias and a residual
/// that is as large as its output.
bool is_plain_gemm(const Graph& graph, const Node& node) {
  if (!is_gemm(node.op)) return false;
  if (std::holds_alternative<Composite>(node.op) && op_name(node.op) != FusedGemm::name) return false;
  const Value &x = graph[node.inputs[Conv::x]], &weights = graph[node.inputs[Conv::w]];
  const ValueId bias = node.input(Conv::bias), residual = node.input(Conv::residual);
  return computes_in_f32(x.type) && weights.constant && weights.bytes() != 0 && x.bytes() != 0 &&
         (bias == no_value || graph[bias].constant) &&
         (main_as<PackedMatMul>(node.op) != nullptr || node.input(Conv::output_scales) == no_value) &&
         (residual == no_value ||
          (graph[residual].shape == graph[node.outputs[0]].shape && starts_aligned(graph[residual]))) &&
         (main_as<Conv>(node.op) != nullptr || (weights.shape.size() == 2 && x.layout.strides.back() == 1));
}

}  // namespace

int64_t channel_axis_of_weights(const Op& gemm) { return main_as<MatMul>(gemm) != nullptr ? 1 : 0; }

int64_t columns_of(const Graph& graph, const Node& gemm) {
  return graph[gemm.inputs[Conv::w]].shape[channel_axis_of_weights(gemm.op)];
}

Size gemm_rows(const Graph& graph, const Node& gemm) {
  const bool is_conv = main_as<Conv>(gemm.op) != nullptr;
  Sizes shape = graph[is_conv ? gemm.outputs[0] : gemm.inputs[MatMul::a]].shape;
  (is_conv ? shape[1] : shape.back()) = 1;
  return element_count(shape);
}

bool decodes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (main_as<Attention>(node.op) == nullptr) return false;
    const Size& queries = graph[node.inputs[Attention::q]].shape[2];
    return std::ranges::any_of(node.inputs, [&](ValueId id) {
      return id != no_value && graph[id].shape.size() == 4 && !graph[id].shape[2].is_fixed() &&
             graph[id].shape[2] != queries;
    });
  });
}

double largest_weight(const Graph& graph, const Node& gemm) {
  const auto* packed = main_as<PackedMatMul>(gemm.op);
  const Value& floats = graph[gemm.inputs[packed != nullptr ? size_t{PackedMatMul::steps} : size_t{Conv::w}]];
  if (!floats.constant || !is_float(floats.type)) return 0;
  if (packed == nullptr) return floats.constant->largest_finite();
  const double levels = graph[gemm.inputs[PackedMatMul::levels]].type == DType::f8 ? Float8::largest
                        : gemm.input(PackedMatMul::zeros) != no_value              ? 255
                                                                                   : 1 << (packed->bits - 1);
  return floats.constant->largest_finite() * levels * std::sqrt(std::max<int64_t>(packed->rotation, 1));
}

bool has_few_rows(const Graph& graph, const Node& gemm, const Target& target) {
  if (!target.can.fused_loops || main_as<Conv>(gemm.op) != nullptr || rounds_input(gemm.op) ||
      !is_plain_gemm(graph, gemm))
    return false;
  const Value& a = graph[gemm.inputs[MatMul::a]];
  if (!a.shape.is_fixed() || !a.layout.strides.is_fixed()) return false;
  const int64_t depth = a.shape.back();
  const bool has_vectors = depth % 8 == 0 && starts_aligned(a) && is_row_major(a.shape, a.layout);
  return gemm_rows(graph, gemm) <= most_few_rows && depth <= deepest_column * (has_vectors ? 4 : 1);
}

bool has_tile_kernel(const Graph& graph, const Node& gemm, const Target& target) {
  if (!target.can.fused_gemms || !is_plain_gemm(graph, gemm)) return false;
  if (!is_16_bit(gemm.precision)) return rounds_input(gemm.op);
  const Value& x = graph[gemm.inputs[Conv::x]];
  if (!starts_aligned(x)) return false;
  if (const Conv* conv = main_as<Conv>(gemm.op)) {
    const std::optional<Size> pixel = pixel_stride_of(x.shape, x.layout);
    return conv->groups == 1 && x.shape[1] % 4 == 0 && pixel && *pixel % 4 == 0;
  }
  for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) {
    if (x.shape[axis] != 1 && x.layout.strides[axis] % 4 != 0) return false;
  }
  return x.shape.back() % 4 == 0;
}

}  // namespace ridgeline::passes
