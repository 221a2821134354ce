#include "passes/recognise_dynamic_scales.h"

#include "knobs/fitting_knobs.h"
#include "passes/pattern.h"
#include "passes/stored_levels.h"

namespace ridgeline::passes {
namespace {

/// The node that makes `id`, if it runs that program.
const Node* run_of(const Rewriter& graph, ValueId id, const Pointwise& program) {
  const auto* pointwise = graph.made_by<Pointwise>(id);
  return pointwise != nullptr && *pointwise == program ? graph.producer(id) : nullptr;
}

/// The tensor of which `id` is the least or the greatest element.
ValueId reduced_to(const Rewriter& graph, ValueId id, Reduce::Kind kind) {
  if (graph.made_by<Reshape>(id) != nullptr) id = graph.producer(id)->inputs[0];
  const auto* reduce = graph.made_by<Reduce>(id);
  return reduce != nullptr && reduce->kind == kind && graph.count(id) == 1 ? graph.producer(id)->inputs[0]
                                                                           : no_value;
}

ValueId scaled_sums_in_floats(Rewriter& graph, const Node& node, const Target& target) {
  using namespace pattern;
  ValueId sums = no_value, step = no_value, weight_steps = no_value, levels = no_value, zero = no_value;
  const auto is_scalar = [&](ValueId id) { return graph.rank(id) == 0 && !graph.is_constant(id); };
  const auto is_constant = [&](ValueId id) { return graph.is_constant(id); };
  const MatMul* product = nullptr;
  const Pattern centred =
      call(Fn::sub, {call(Fn::cast, {any(levels)}), call(Fn::cast, {where(any(zero), is_scalar)})});
  Match match{graph};
  if (graph.type(node.outputs[0]) != DType::f32 ||
      !matches(match, node, Fn::mul,
               {sole(call(Fn::cast,
                          {sole(where(any(sums),
                                      [&](ValueId id) { return made_by(product, centred)(match, id); }))})),
                call(Fn::mul, {where(any(step), is_scalar), where(any(weight_steps), is_constant)})})) {
    return no_value;
  }
  const Node layer = *graph.producer(sums);
  const ValueId w = layer.inputs[MatMul::b];
  if (*product != MatMul() || layer.inputs.size() != 2 || graph.type(sums) != DType::i32 ||
      graph.type(levels) != DType::u8 || graph.type(zero) != DType::u8 || graph.type(step) != DType::f32 ||
      graph.type(weight_steps) != DType::f32 || !graph.is_constant(w) || graph.rank(weight_steps) > 1 ||
      graph.shape(sums) != graph.shape(node.outputs[0]) || !target.on(knobs::fuse_qdq, layer) ||
      !stored_levels(*graph.constant(w))) {
    return no_value;
  }
  Sources sources = layer.sources;
  add_sources(sources, match.sources);
  add_sources(sources, node.sources);
  const ValueId a = graph.emit(Pointwise::dequantise(DType::u8, DType::f32),
                               {levels, step, graph.convert(zero, DType::f32, layer.sources)}, layer.sources);
  const ValueId b = graph.emit(Fn::mul, {graph.convert(w, DType::f32, sources), weight_steps}, sources);
  return graph.emit(MatMul{}, {a, b}, sources);
}

}  // namespace

void recognise_dynamic_scales(Graph& graph, const Target& target) {
  if (!target.can.packed_gemms) return;
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const std::optional<Call> call = call_of(node);
    return call && call->fn == Fn::mul ? scaled_sums_in_floats(rewriter, node, target) : no_value;
  });
}

ValueId before_dynamic_rounding(const Rewriter& graph, ValueId id) {
  const Node* widening = run_of(graph, id, Pointwise::dequantise(DType::u8, DType::f32));
  const Node* rounding =
      widening ? run_of(graph, widening->inputs[0], Pointwise::quantise(DType::f32, DType::u8)) : nullptr;
  if (rounding == nullptr || rounding->inputs[1] != widening->inputs[1]) return no_value;
  const ValueId x = rounding->inputs[0], step = rounding->inputs[1];
  const Node* stepping = run_of(graph, step, Pointwise::dynamic_step());
  if (stepping == nullptr || reduced_to(graph, stepping->inputs[0], Reduce::Kind::min) != x ||
      reduced_to(graph, stepping->inputs[1], Reduce::Kind::max) != x) {
    return no_value;
  }
  for (const Node* node : {rounding, widening}) {
    const std::optional<Call> cast = call_of(graph, node->inputs[2], Fn::cast);
    const Node* zeroing = cast ? run_of(graph, cast->operands[0], Pointwise::dynamic_zero()) : nullptr;
    if (zeroing == nullptr || zeroing->inputs != std::vector{stepping->inputs[0], step}) return no_value;
  }
  return x;
}

}  // namespace ridgeline::passes
