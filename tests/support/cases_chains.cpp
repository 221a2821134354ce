// FusedStems and GemmChains, as the passes make them of the nets in tests/passes/fusion_nets.h.

#include <fmt/format.h>

#include "../passes/fusion_nets.h"
#include "cuda/abilities.h"
#include "knobs/route_text.h"
#include "ops/fusions/fused_stem.h"
#include "ops/fusions/gemm_chain.h"
#include "passes/pipeline.h"
#include "support/case_table.h"
#include "tactics/open_problem.h"

namespace ridgeline::testing {
namespace {

/// Levels span 0 to 4 after a ReLU, and otherwise -4 to 4.
Findings rough_scales(const Graph& graph, Precision precision) {
  Findings findings;
  for (const Node& node : graph.nodes) {
    if (quantised_of(node.op) == nullptr) continue;
    const bool is_signed = precision == Precision::int8 && findings.scales.empty();
    findings.scales.push_back({node.sources[0], is_signed ? 0x1p-5F : 0x1p-6F, is_signed ? 128 : 0});
  }
  return findings;
}

void add_chains(CaseTable& table, const char* name, test::FusionNet make, int64_t batch, int64_t height,
                bool open = false) {
  test::Net net;
  open ? make(net, Size(Symbol{0, 1, 1024, 1}), Size(Symbol{1, 8, 4096, 8})) : make(net, batch, height);
  const DeviceInfo device{.kind = DeviceKind::cuda,
                          .precisions = {Precision::fp16, table.precision},
                          .abilities = cuda::abilities(90)};
  const Route route =
      parse_route(fmt::format("-precision={} -fallback=fp16 -fuse_chains=on", name_of(table.precision)));
  const Graph graph = lower(net.graph, route, device, rough_scales(net.graph, table.precision)).graph;
  int count = 0;
  for (const Node& node : graph.nodes) {
    if (!FusedStem::of(node.op) && !GemmChain::of(node.op)) continue;
    OpenProblem problem(graph, node);
    problem.bind(open ? Shape{batch, height} : Shape());
    KernelCase& row =
        table.cases.emplace_back(fmt::format("{}_{}{}_{}x{}_{}_{}", op_name(node.op), open ? "open_" : "",
                                             name, batch, height, ++count, name_of(table.precision)),
                                 problem.problem());
    row.tips = true, row.open = open;
    for (const ValueId id : node.inputs) {
      Fill& fill = row.fills.emplace_back(normal());
      if (id == no_value) continue;
      if (!is_float(graph[id].type)) fill = whole_numbers(0, graph[id].type == DType::u8 ? 255 : 127);
      if (const std::optional<Constant> given = graph[id].constant)
        fill = [=](DType, const Shape&, uint64_t) { return given->load(); };
    }
  }
}

}  // namespace

void add_chain_cases(CaseTable& table) {
  add_chains(table, "pooled", test::pooled_stem, 2, 45);
  add_chains(table, "narrow", test::narrow_bottlenecks, 2, 21);
  if (table.precision != Precision::fp16 && table.precision != Precision::int8) return;
  add_chains(table, "pooled", test::pooled_stem, 3, 70, true);
  add_chains(table, "of_bytes", test::stem_of_bytes, 2, 37);
  add_chains(table, "wide", test::wide_bottlenecks, 3, 17);
  add_chains(table, "narrow", test::narrow_bottlenecks, 3, 14, true);
  // More boxes and turns than a GPU has blocks.
  add_chains(table, "grey", test::grey_stem, 300, 12);
  if (table.precision == Precision::fp16) add_chains(table, "feed_forward", test::feed_forward, 7, 5001);
}

}  // namespace ridgeline::testing
