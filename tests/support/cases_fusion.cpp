// FusedLoops and FusedGemms, as the passes make them of the nets in tests/passes/fusion_nets.h.

#include <fmt/format.h>

#include "../passes/fusion_nets.h"
#include "../passes/random_net.h"
#include "cuda/abilities.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_loop.h"
#include "passes/pipeline.h"
#include "support/case_table.h"
#include "tactics/open_problem.h"

namespace ridgeline::testing {
namespace {

struct NamedNet {
  const char* name;
  test::FusionNet make;
};
#define NET(name) \
  NamedNet { #name, test::name }

void wide_projection(test::Net& net, const Size& batch, const Size& length) {
  net.output(linear(rms_norm(net.input({batch, length, 1000})), 4403, false));
}

/// Weights are scaled so that their sums are near 1, and indices stay within the smallest table.
Fill fill_for(const Problem& problem, size_t input) {
  for (const Lookup& lookup : lookups_of(problem.op)) {
    const int64_t entries = problem.inputs[lookup.data]->shape[lookup.axis];
    if (lookup.indices == input) return whole_numbers(-entries, entries - 1);
  }
  if (const auto* packed = main_as<PackedMatMul>(problem.op)) {
    if (input == PackedMatMul::levels) return whole_numbers(0, 255);
    const int64_t depth = problem.inputs[PackedMatMul::levels]->shape[1] * 8 / packed->bits;
    if (input == PackedMatMul::steps) return packed_steps(*packed, depth);
  }
  if (!is_matrix_op(problem.op) || input != Conv::w) return random_tensor;
  const Work work =
      work_of(problem.op, {problem.inputs.begin(), problem.inputs.end()}, problem.outputs[0].shape);
  return normal(0, 1 / std::sqrt(work.depth));
}

/// The net's symbols, if it has any, take `values`.
void add_layers(CaseTable& table, const test::Net& net, const std::string& name, const Shape& values = {},
                std::string_view settings = "") {
  const DeviceInfo device{.kind = DeviceKind::cuda,
                          .precisions = {Precision::fp32, Precision::fp16, Precision::bf16, Precision::int8},
                          .abilities = cuda::abilities(90)};
  const std::string floats(name_of(table.precision));
  Route route = parse_route(settings);
  route = route.with(asks_for_8_bits(route) ? knobs::fallback : knobs::precision, floats);
  const Graph graph = lower(net.graph, route, device, {}).graph;
  int count = 0;
  for (const Node& node : graph.nodes) {
    if (!is_fused_loop(node.op) && !FusedGemm::of(node.op)) continue;
    if (!settings.empty() && main_as<PackedMatMul>(node.op) == nullptr) continue;
    OpenProblem open(graph, node);
    open.bind(values);
    KernelCase& row = table.cases.emplace_back(
        fmt::format("{}_{}_{}_{}", op_name(node.op), name, ++count, name_of(table.precision)),
        open.problem());
    for (size_t i = 0; i < row.problem.inputs.size(); ++i) row.fills.push_back(fill_for(row.problem, i));
  }
}

void add_fixed(CaseTable& table, const NamedNet& named, int64_t batch, int64_t length) {
  test::Net net;
  named.make(net, batch, length);
  add_layers(table, net, fmt::format("{}_{}x{}", named.name, batch, length));
}

void add_open(CaseTable& table, const NamedNet& named, int64_t batch, int64_t length) {
  test::Net net;
  named.make(net, Size(Symbol{0, 1, 1024, 1}), Size(Symbol{1, 1, 4096, 1}));
  add_layers(table, net, named.name, {batch, length});
}

/// With weights of 4 bits, and with inputs that are rounded to 8.
void add_packed_layers(CaseTable& table, const NamedNet& named, const Size& batch, const Size& length,
                       const Shape& values = {}) {
  test::Net net;
  named.make(net, batch, length);
  const std::string name =
      fmt::format("{}_{}_rows", named.name, values.empty() ? (batch * length).typical() : 0);
  add_layers(table, net, name + "_by_4_bits", values, "-weight_precision=int4");
  add_layers(table, net, name + "_in_int8", values, "-precision=int8");
}

}  // namespace

void add_fusion_cases(CaseTable& table) {
  if (table.precision != Precision::bf16) {
    for (const NamedNet& net : {NET(rotated_projections), NET(swiglu)}) add_packed_layers(table, net, 1, 1);
    add_packed_layers(table, NET(rotated_projections), 3, 67);
  }
  if (table.precision == Precision::bf16) return add_fixed(table, NET(swiglu), 1, 2);
  for (const NamedNet& net : {NET(interleaved_rotation), NET(modulated_norm), NET(embeddings),
                              NET(embedding_bags), NET(row_reductions), NET(shuffles)}) {
    add_fixed(table, net, 3, table.once() ? 1 : 13);
  }
  if (table.once()) {
    add_fixed(table, NET(rotated_projections), 1, 3);
    add_fixed(table, NET(embeddings), 2, 5);
    KernelCase& row = table.cases.back();
    row.name += "_out_of_range";
    row.fills[lookups_of(row.problem.op).back().indices] = integers({0, 1, 2, -1, -3});
    return;
  }
  for (const NamedNet& net : {NET(rotated_projections), NET(swiglu)}) add_fixed(table, net, 1, 1);
  for (const NamedNet& net : {NET(rotated_projections), NET(split_projection), NET(normalised_heads),
                              NET(gated_matmul), NET(sibling_convolutions), NET(gated_convolution)}) {
    add_fixed(table, net, 3, 67);
  }
  // Several warps share a column, and each thread has several columns.
  add_fixed(table, {"wide_projection", wide_projection}, 1, 3);
  table.add("few_rows_many_columns", MatMul{},
            {in({3, 1100}), in({1100, 2501}).constant().of(normal(0, 0.03)),
             in({2501}).as(DType::f32).constant(), in({3, 2501})});
  add_packed_layers(table, {"wide_projection", wide_projection}, 1, 2);
  add_packed_layers(table, NET(swiglu), 3, 67);
  // More tiles than a GPU has multiprocessors.
  add_fixed(table, NET(geglu), 2, 4500);
}

void add_open_fusion_cases(CaseTable& table, int64_t batch, int64_t length) {
  for (const NamedNet& net : {NET(normalised_heads), NET(embedding_bags), NET(shuffles)})
    add_open(table, net, batch, length);
  if (table.precision != Precision::fp16) return;
  for (const NamedNet& net : {NET(rotated_projections), NET(modulated_norm), NET(sibling_convolutions)})
    add_open(table, net, batch, length);
  add_packed_layers(table, NET(rotated_projections), Size(Symbol{0, 1, 1024, 1}), Size(Symbol{1, 1, 4096, 1}),
                    {batch, length});
}

void add_random_fusion_cases(CaseTable& table, uint32_t seed) {
  test::Net net(DType::f32, seed);
  test::grow_at_random(net);
  add_layers(table, net, fmt::format("seed_{}", seed));
}

}  // namespace ridgeline::testing
