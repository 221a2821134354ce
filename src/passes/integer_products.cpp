#include "passes/integer_products.h"

#include <algorithm>
#include <cmath>

#include "passes/constant_facts.h"

namespace ridgeline::passes {
namespace {

/// The largest magnitude of 8-bit levels less their zero point, or of constant whole numbers. Otherwise
/// infinity.
double largest_level(const Rewriter& graph, ValueId id, int depth = 0) {
  constexpr int deepest = 4;
  if (const auto constant = graph.constant(id)) return facts_of(*constant).largest_whole;
  if (graph.type(id) == DType::u8 || graph.type(id) == DType::i8) return 255;
  if (depth == deepest) return INFINITY;
  if (graph.made_by<Reshape>(id)) return largest_level(graph, graph.producer(id)->inputs[0], depth + 1);
  const std::optional<Call> call = call_of(graph, id);
  const bool is_wide = graph.type(id) == DType::i32 || graph.type(id) == DType::f64;
  if (!call || !is_wide || (call->fn != Fn::cast && call->fn != Fn::sub)) return INFINITY;
  double sum = 0;
  for (const ValueId operand : call->operands) sum += largest_level(graph, operand, depth + 1);
  return sum;
}

/// The layer that makes the i32 `sums`, if nothing else reads them. ConvInteger comes as a rounded f64 Conv.
const Node* layer_of(const Rewriter& graph, ValueId sums, Sources& sources) {
  if (graph.users(sums) != 1) return nullptr;
  if (graph.made_by<MatMul>(sums)) return graph.producer(sums);
  for (const Fn fn : {Fn::cast, Fn::round}) {
    const std::optional<Call> call = call_of(graph, sums, fn);
    if (!call || graph.users(call->operands[0]) != 1) return nullptr;
    add_sources(sources, call->node->sources);
    sums = call->operands[0];
  }
  return graph.made_by<Conv>(sums) && graph.type(sums) == DType::f64 ? graph.producer(sums) : nullptr;
}

/// What `largest_level` has bounded, computed in FP32 from its levels on. The cast of each from i32 tells the
/// choice of precision that the sums may be large.
ValueId as_floats(Rewriter& graph, ValueId id, const Sources& sources) {
  if (graph.is_constant(id) || is_8_bit(graph.type(id)))
    return graph.convert(graph.convert(id, DType::i32, sources), DType::f32, sources);
  const Node node = *graph.producer(id);
  const std::optional<Call> call = call_of(node);
  if (!call) return graph.reshape(as_floats(graph, node.inputs[0], sources), graph.shape(id), sources);
  std::vector<ValueId> operands;
  for (const ValueId operand : call->operands) operands.push_back(as_floats(graph, operand, sources));
  return call->fn == Fn::cast ? operands[0] : graph.emit(call->fn, operands, sources);
}

}  // namespace

ValueId product_in_floats(Rewriter& graph, const Call& cast) {
  const ValueId sums = cast.operands[0];
  if (graph.type(sums) != DType::i32 || graph.type(cast.node->outputs[0]) != DType::f32) return no_value;
  Sources folded = cast.node->sources;
  const Node* found = layer_of(graph, sums, folded);
  if (!found || found->input(MatMul::bias) != no_value) return no_value;
  Node layer = *found;
  const ValueId x = layer.inputs[0], w = layer.inputs[1];
  const Sizes filter = graph.shape(w);
  const int64_t terms = std::holds_alternative<Conv>(layer.op)
                            ? element_count(Sizes{filter.begin() + 1, filter.end()}).least()
                            : graph.shape(x).back().least();
  // Each product is exact in FP32, and no sum would have wrapped. Where a call decides their length, sums
  // that are too long come out unwrapped.
  const double largest = largest_level(graph, x) * largest_level(graph, w);
  if (!(largest <= 0x1p24 && largest * static_cast<double>(terms) < 0x1p31)) return no_value;
  const std::vector<ValueId> inputs{as_floats(graph, x, layer.sources), as_floats(graph, w, layer.sources)};
  add_sources(layer.sources, folded);
  return graph.emit(layer.op, inputs, layer.sources);
}

}  // namespace ridgeline::passes
