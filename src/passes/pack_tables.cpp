#include "passes/pack_tables.h"

#include "ir/emit.h"
#include "knobs/fitting_knobs.h"
#include "passes/group_weights.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// A smaller table saves next to nothing, and may hold numbers that must be exact, such as positions' sines.
constexpr int64_t least_table = int64_t{1} << 18;
constexpr int64_t least_row = 32;

std::optional<PackedMatrix> packed_table(const Constant& table, const Node& node, const Target& target) {
  const int64_t length = table.shape()[1];
  const std::optional<int64_t> bits = target.weight_bits(node.sources);
  if (target.on(knobs::fuse_qdq, node)) {
    const auto stored =
        stored_levels(recipe_of({Transpose{{1, 0}}, {table}}, {table.type(), {length, table.shape()[0]}}));
    if (stored && stored->bits <= bits.value_or(8)) return stored;
  }
  // An error budget is spent only on what saves time.
  if (!bits || !target.on(knobs::narrow_tables, node) || target.route.get(knobs::error_budget) != "off")
    return std::nullopt;
  const int64_t group = std::min(length, target.weight_group(node.sources, *bits).value_or(length));
  return quantise_in_groups(table,
                            {.bits = *bits, .group = length % group == 0 ? group : length, .by_rows = true});
}

/// The rows of `table` that `indices` pick, as floats in groups.
ValueId widened_rows(Rewriter& graph, const PackedMatrix& table, ValueId indices, const Sources& sources) {
  const auto rows = [&](const Constant& part, const Sizes& last) {
    const ValueId picked = graph.emit(Gather{0}, {graph.add_constant(part), indices}, sources);
    Sizes shape = graph.shape(indices);
    shape.push_back(table.steps.shape()[1]);
    shape.insert(shape.end(), last.begin(), last.end());
    return graph.reshape(picked, shape, sources);
  };
  ValueId levels = graph.convert(rows(table.levels, {table.group * table.bits / 8, 1}), DType::i32, sources);
  if (table.bits == 4) {
    const ValueId units = graph.add_constant(Constant(Tensor::of_reals(DType::i32, {2}, {1, 16})));
    levels = graph.emit(Fn::bit_and,
                        {graph.emit(Fn::div, {levels, units}, sources), graph.add_scalar(15, DType::i32)},
                        sources);
  }
  const ValueId zeros = table.zeros ? graph.convert(rows(*table.zeros, {1, 1}), DType::f32, sources)
                                    : graph.add_scalar(1 << (table.bits - 1), DType::f32);
  return graph.emit(Pointwise::dequantise(DType::i32, DType::f32), {levels, rows(table.steps, {1, 1}), zeros},
                    sources);
}

}  // namespace

void pack_tables(Graph& graph, const Target& target) {
  if (!target.can.packed_gemms) return;
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* gather = std::get_if<Gather>(&node.op);
    const std::optional<Constant> table =
        gather != nullptr ? rewriter.constant(node.inputs[0]) : std::nullopt;
    if (!table || *gather != Gather{0} || table->shape().size() != 2 || !computes_in_f32(table->type()) ||
        element_count(table->shape()) < least_table || table->shape()[1] < least_row ||
        table->shape()[1] % 2 != 0) {
      return no_value;
    }
    const std::optional<PackedMatrix> packed = packed_table(*table, node, target);
    if (!packed || table->shape()[1] % packed->group != 0) return no_value;
    const ValueId rows = widened_rows(rewriter, *packed, node.inputs[1], node.sources);
    return rewriter.reshape(rewriter.convert(rows, table->type(), node.sources),
                            rewriter.shape(node.outputs[0]), node.sources);
  });
}

}  // namespace ridgeline::passes
