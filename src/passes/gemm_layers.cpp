#include "passes/gemm_layers.h"

#include <algorithm>

#include "ops/fusions/fused_gemm.h"

namespace ridgeline::passes {
namespace {

constexpr int64_t most_few_rows = 4, deepest_column = 8192;

bool starts_aligned(const Value& value) {
  return value.offset * static_cast<int64_t>(size_of(value.type)) % 16 == 0;
}

/// Whether it multiplies floats by constant weights, and has no other inputs but a constant bias and a
/// residual that is as large as its output.
bool is_plain_gemm(const Graph& graph, const Node& node) {
  if (quantised_of(main_of(node.op)) == nullptr || is_8_bit(node.precision)) return false;
  if (std::holds_alternative<Composite>(node.op) && op_name(node.op) != FusedGemm::name) return false;
  const Value &x = graph[node.inputs[Conv::x]], &weights = graph[node.inputs[Conv::w]];
  const ValueId bias = node.input(Conv::bias), residual = node.input(Conv::residual);
  return computes_in_f32(x.type) && weights.constant && weights.bytes() != 0 && x.bytes() != 0 &&
         (bias == no_value || graph[bias].constant) && node.input(Conv::output_scales) == no_value &&
         (residual == no_value ||
          (graph[residual].shape == graph[node.outputs[0]].shape && starts_aligned(graph[residual]))) &&
         (main_as<Conv>(node.op) != nullptr || (weights.shape.size() == 2 && x.layout.strides.back() == 1));
}

}  // namespace

int64_t columns_of(const Graph& graph, const Node& gemm) {
  return graph[gemm.inputs[Conv::w]].shape[main_as<Conv>(gemm.op) != nullptr ? 0 : 1];
}

Size gemm_rows(const Graph& graph, const Node& gemm) {
  const bool is_conv = main_as<Conv>(gemm.op) != nullptr;
  Sizes shape = graph[is_conv ? gemm.outputs[0] : gemm.inputs[MatMul::a]].shape;
  (is_conv ? shape[1] : shape.back()) = 1;
  return element_count(shape);
}

bool has_few_rows(const Graph& graph, const Node& gemm, const Target& target) {
  if (!target.can.fused_loops || main_as<MatMul>(gemm.op) == nullptr || !is_plain_gemm(graph, gemm))
    return false;
  const Value& a = graph[gemm.inputs[MatMul::a]];
  const int64_t depth = a.shape.back();
  const bool has_vectors = depth % 8 == 0 && starts_aligned(a) && is_row_major(a.shape, a.layout);
  return a.shape.is_fixed() && a.layout.strides.is_fixed() && gemm_rows(graph, gemm) <= most_few_rows &&
         depth <= deepest_column * (has_vectors ? 4 : 1);
}

bool has_tile_kernel(const Graph& graph, const Node& gemm, const Target& target) {
  if (!target.can.fused_gemms || !is_16_bit(gemm.precision) || !is_plain_gemm(graph, gemm)) return false;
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
