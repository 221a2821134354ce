#include "passes/fuse_gathered_sums.h"

#include <algorithm>

#include "ops/fusions/gathered_sum.h"
#include "passes/pattern.h"

namespace ridgeline::passes {
namespace {

/// Shorter rows would leave most of a vector empty.
constexpr int64_t least_width = 8;
/// Each further term makes the layer anew.
constexpr size_t most_terms = 64;

/// select(flag, table[indices] * weight, 0). The weight and the flag may be missing.
struct PickedRow {
  ValueId indices = no_value, weight = no_value, flag = no_value;
};

struct RowSum {
  ValueId table = no_value;
  std::vector<PickedRow> terms;
  Sources sources;
};

class SumFuser {
 public:
  explicit SumFuser(const Target& target) : target_(target) {}

  ValueId operator()(Rewriter& graph, const Node& node) {
    if (graph.type(node.outputs[0]) != DType::f32 || !target_.on(knobs::fuse_gathers, node)) return no_value;
    if (const auto* reduce = std::get_if<Reduce>(&node.op)) {
      const ValueId x = node.inputs[0];
      const bool keeps_rows = std::ranges::count(reduce->axes, graph.rank(x) - 1) == 0;
      const auto sum = reduce->kind == Reduce::Kind::sum && keeps_rows ? sum_in(graph, x) : std::nullopt;
      return sum ? emitted(graph, *sum, graph.shape(x), reduce->axes, node) : no_value;
    }
    const std::optional<Call> call = call_of(node);
    if (!call || call->fn != Fn::add) return no_value;
    const Sizes shape = graph.shape(node.outputs[0]);
    std::optional<RowSum> sum = sum_in(graph, call->operands[0]);
    const std::optional<RowSum> more = sum ? sum_in(graph, call->operands[1]) : std::nullopt;
    if (!more || more->table != sum->table || sum->terms.size() + more->terms.size() > most_terms ||
        std::ranges::any_of(call->operands, [&](ValueId id) { return graph.shape(id) != shape; }))
      return no_value;
    sum->terms.insert(sum->terms.end(), more->terms.begin(), more->terms.end());
    add_sources(sum->sources, more->sources);
    add_sources(sum->sources, node.sources);
    const ValueId result = emitted(graph, *sum, shape, {}, node);
    fused_[result] = *std::move(sum);
    return result;
  }

 private:
  /// What `id` is the sum of, if nothing else reads it.
  std::optional<RowSum> sum_in(const Rewriter& graph, ValueId id) const {
    using namespace pattern;
    if (graph.users(id) != 1) return std::nullopt;
    if (const auto found = fused_.find(id); found != fused_.end()) return found->second;
    Match match{graph};
    ValueId table = no_value, picked = no_value;
    const Gather* gather = nullptr;
    const auto for_each_row = [&](ValueId& bound) {
      return where(any(bound), [&](ValueId x) { return with_rank(graph.shape(x), 1).back() == 1; });
    };
    const Pattern rows =
        sole(where(made_by(gather, any(table)), [&](ValueId x) { return picked = x, true; }));
    for (const bool flagged : {true, false}) {
      for (const bool weighted : {true, false}) {
        PickedRow term;
        Pattern form = weighted ? sole(pattern::call(Fn::mul, {rows, for_each_row(term.weight)})) : rows;
        if (flagged) form = sole(pattern::call(Fn::select, {for_each_row(term.flag), form, equals(0)}));
        match.sources.clear();
        if (!form(match, id)) continue;
        const Node& node = *graph.producer(picked);
        if (*gather != Gather{} || graph.shape(picked) != graph.shape(id) || !suits(graph, node))
          return std::nullopt;
        term.indices = node.inputs[1];
        return RowSum{table, {term}, match.sources};
      }
    }
    return std::nullopt;
  }

  /// A table that is stored narrow would have to be widened whole in each run.
  bool suits(const Rewriter& graph, const Node& gather) const {
    const ValueId table = gather.inputs[0];
    const bool is_narrow = target_.asked_precision(gather.sources).precision != Precision::fp32 ||
                           target_.weight_bits(gather.sources);
    return graph.rank(table) == 2 && graph.type(table) == DType::f32 &&
           graph.shape(table)[1].typical() >= least_width && !(graph.is_constant(table) && is_narrow) &&
           target_.on(knobs::fuse_gathers, gather);
  }

  /// What stands for `last`, which gives the sum over `axes` of terms that have `shape`.
  static ValueId emitted(Rewriter& graph, const RowSum& sum, Sizes shape, const Shape& axes,
                         const Node& last) {
    Sources sources = last.sources;
    add_sources(sources, sum.sources);
    shape.back() = 1;
    Shape order = axes;
    Size taps = 1, rows = 1;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool is_summed = std::ranges::count(axes, axis) > 0;
      (is_summed ? taps : rows) *= shape[axis];
      if (!is_summed) order.push_back(axis);
    }
    const auto stacked = [&](const auto& operand_of) {
      std::vector<ValueId> parts;
      for (const PickedRow& term : sum.terms) {
        const ValueId whole = graph.expand(operand_of(term), shape, sources);
        parts.push_back(graph.reshape(graph.transpose(whole, order, sources), {taps, rows, 1}, sources));
      }
      return parts.size() == 1 ? parts[0] : graph.emit(Concat{0}, parts, sources);
    };
    const auto or_one = [&](ValueId id, DType type) {
      return id != no_value ? id : graph.add_scalar(1, type);
    };
    const ValueId indices = stacked([&](const PickedRow& term) {
      return graph.reshape(graph.convert(term.indices, DType::i64, sources), shape, sources);
    });
    const ValueId result =
        graph.emit(GatheredSum::op(),
                   {sum.table, graph.reshape(indices, {graph.shape(indices)[0], rows}, sources),
                    stacked([&](const PickedRow& term) { return or_one(term.weight, DType::f32); }),
                    stacked([&](const PickedRow& term) { return or_one(term.flag, DType::boolean); })},
                   sources);
    return graph.reshape(result, graph.shape(last.outputs[0]), sources);
  }

  const Target& target_;
  /// The results of this sweep that further terms, or a reduction, may join.
  std::map<ValueId, RowSum> fused_;
};

}  // namespace

void fuse_gathered_sums(Graph& graph, const Target& target) {
  if (target.can.fuses("gathers")) Rewriter::sweep(graph, SumFuser(target));
}

}  // namespace ridgeline::passes
