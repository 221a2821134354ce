#include "passes/branch_writer.h"

#include <algorithm>

#include <fmt/ranges.h>
#include "base/strides.h"
#include "ir/emit.h"
#include "ops/fusions/fused_gemm.h"
#include "passes/body.h"
#include "passes/gemm_layers.h"

namespace ridgeline::passes {
namespace {

/// The inputs of the one GEMM that has those columns of them all. Its weights and bias are only recipes.
std::vector<ValueId> merged_inputs(const Merger& nodes, const std::vector<Merger::Id>& gemms,
                                   const Shape& columns) {
  Graph& graph = nodes.graph();
  const Node& first = nodes[gemms[0]];
  const auto merged = [&](const std::vector<ValueId>& parts, int64_t axis) {
    const ValueId whole = parts.size() == 1 ? parts[0] : emit(graph, Concat{axis}, parts, first.sources);
    if (columns == identity_order(int64_t{graph[whole].shape[axis]})) return whole;
    const Tensor indices(DType::i64, {std::ssize(columns)});
    std::ranges::copy(columns, indices.elements<int64_t>().begin());
    return emit(graph, Gather{axis}, {whole, graph.add_constant(Constant(indices))}, first.sources);
  };
  const bool biased =
      std::ranges::any_of(gemms, [&](Merger::Id id) { return nodes[id].input(Conv::bias) != no_value; });
  std::vector<ValueId> biases;
  for (const Merger::Id id : gemms) {
    biases.push_back(nodes[id].input(Conv::bias));
    if (!biased || biases.back() != no_value) continue;
    const int64_t count = columns_of(graph, nodes[id]);
    biases.back() =
        graph.add_constant(Constant(Tensor::of_reals(DType::f32, {count}, std::vector<double>(count))));
  }
  std::vector<ValueId> inputs(FusedGemm::first_operand, no_value);
  inputs[Conv::x] = first.inputs[Conv::x];
  for (const size_t index : {PackedMatMul::levels, PackedMatMul::steps, PackedMatMul::zeros}) {
    if (first.input(index) == no_value) continue;
    std::vector<ValueId> parts;
    for (const Merger::Id id : gemms) parts.push_back(nodes[id].inputs[index]);
    inputs[index] = merged(parts, channel_axis_of_weights(first.op));
  }
  if (biased) inputs[Conv::bias] = merged(biases, 0);
  return inputs;
}

class BranchWriter {
 public:
  BranchWriter(const Merger& nodes, const std::vector<Merger::Id>& gemms, const SumsViews& views,
               const Shape& columns)
      : nodes_(nodes), views_(views), columns_(columns), body_(nodes, merged_inputs(nodes, gemms, columns)) {
    for (const Merger::Id id : gemms) body_.credit(nodes[id]);
    Op op = nodes[gemms[0]].op;
    *epilogue_of(op) = {};
    const bool is_conv = std::holds_alternative<Conv>(op);
    sums_ = main_ = body_.add(std::move(op), identity_order(PackedMatMul::zeros + 1));
    if (is_conv)
      sums_ = body_.add(Transpose{channels_last_order(body_.type_of(main_).shape.size())}, {main_});
  }

  void add(const GemmReader& reader) {
    for (const Merger::Id id : reader.layers) body_.credit(nodes_[id]);
    for (size_t i = 0; i < reader.outputs.size(); ++i) {
      std::vector<int64_t> parts;
      for (const Term& term : reader.parts[i]) parts.push_back(source_of(reader, term, std::ssize(parts)));
      int64_t result = parts.size() > 1 ? body_.add(Concat{reader.axis}, parts) : parts[0];
      if (reader.layers.empty()) result = body_.add(Pointwise::copy(DType::f32), {result});
      body_.add_output(reader.outputs[i], result);
    }
  }

  Node finish() { return body_.finish(FusedGemm::name, main_); }

 private:
  int64_t slice(int64_t source, int64_t axis, int64_t start, int64_t step, const Size& size) {
    const Sizes shape = body_.type_of(source).shape;
    Slice part{Sizes(shape.size()), Shape(shape.size(), 1), shape};
    part.starts[axis] = start, part.steps[axis] = step, part.sizes[axis] = size;
    return body_.add(std::move(part), {source});
  }

  /// The tap, and then what its own GEMM did to its sums.
  int64_t finished_sums(const GemmReader& reader, const Term& term) {
    const int64_t start = std::ranges::find(columns_, term.columns[0]) - columns_.begin();
    Shape order = reader.row_axes;
    order.insert(order.end(), reader.column_axes.begin(), reader.column_axes.end());
    const Sizes nested = permuted(reader.shape, order);
    const auto [entry, is_new] = taps_.try_emplace({start, order, fmt::format("{}", fmt::join(nested, ","))});
    int64_t& source = entry->second;
    if (!is_new) return source;
    source = slice(sums_, std::ssize(body_.type_of(sums_).shape) - 1, start, std::ssize(reader.views),
                   term.columns.size());
    source = body_.add(Transpose{inverse_order(order)}, {body_.add(Reshape{nested}, {source})});
    const Node& gemm = nodes_[views_.at(term.value).gemm];
    if (const ValueId residual = gemm.input(Conv::residual); residual != no_value)
      source =
          body_.add(Pointwise::apply(Fn::add, {DType::f32, DType::f32}), {source, body_.source_of(residual)});
    if (const Pointwise& epilogue = *epilogue_of(gemm.op); !epilogue.program.empty())
      source = body_.add(epilogue, {source});
    return source;
  }

  int64_t source_of(const GemmReader& reader, const Term& term, int64_t part) {
    if (!term.columns.empty()) return finished_sums(reader, term);
    if (term.operands.empty()) {
      const int64_t whole = body_.source_of(term.value);
      if (!term.is_sliced) return whole;
      const int64_t size = reader.shape[reader.axis];
      return slice(whole, reader.axis + std::ssize(body_.type_of(whole).shape) - std::ssize(reader.shape),
                   part * size, 1, size);
    }
    std::vector<int64_t> operands;
    for (const Term& operand : term.operands) operands.push_back(source_of(reader, operand, part));
    const Node& node = nodes_[*nodes_.writer(term.value)];
    const auto& op = std::get<Pointwise>(node.op);
    const int64_t result = op.results[std::ranges::find(node.outputs, term.value) - node.outputs.begin()];
    return body_.add(Pointwise{op.program, {result}}, std::move(operands));
  }

  const Merger& nodes_;
  const SumsViews& views_;
  const Shape& columns_;
  Body body_;
  int64_t main_, sums_;
  /// By their first column, the order of their axes and their shape.
  std::map<std::tuple<int64_t, Shape, std::string>, int64_t> taps_;
};

}  // namespace

Node write_branches(const Merger& nodes, const std::vector<Merger::Id>& gemms, const SumsViews& views,
                    const std::vector<GemmReader>& readers, const Shape& columns) {
  BranchWriter writer(nodes, gemms, views, columns);
  for (const GemmReader& reader : readers) writer.add(reader);
  return writer.finish();
}

}  // namespace ridgeline::passes
