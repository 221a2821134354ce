#include "passes/pipeline.h"

#include "passes/assign_layouts.h"
#include "passes/assign_precision.h"
#include "passes/finish.h"
#include "passes/fold_upsampling.h"
#include "passes/fuse_attention_inputs.h"
#include "passes/fuse_blocks.h"
#include "passes/fuse_chains.h"
#include "passes/fuse_epilogues.h"
#include "passes/fuse_gathered_sums.h"
#include "passes/fuse_group_norms.h"
#include "passes/fuse_loops.h"
#include "passes/fuse_norm_residuals.h"
#include "passes/fuse_pointwise.h"
#include "passes/fuse_programs.h"
#include "passes/fuse_prologues.h"
#include "passes/fuse_quantisation.h"
#include "passes/fuse_readers.h"
#include "passes/fuse_stems.h"
#include "passes/hoist_pointwise.h"
#include "passes/merge_branches.h"
#include "passes/merge_matmuls.h"
#include "passes/multiply_experts.h"
#include "passes/pack_tables.h"
#include "passes/pack_weights.h"
#include "passes/pad_outputs.h"
#include "passes/place_concats.h"
#include "passes/quantise.h"
#include "passes/recognise_activations.h"
#include "passes/recognise_attention.h"
#include "passes/recognise_dynamic_scales.h"
#include "passes/recognise_norms.h"
#include "passes/reorder_projections.h"
#include "passes/resolve_plugins.h"
#include "passes/rewrite_convolutions.h"
#include "passes/share_duplicates.h"
#include "passes/share_heads.h"
#include "passes/shrink_masks.h"
#include "passes/simplify.h"

namespace ridgeline {

namespace {

using namespace passes;

/// What the passes share.
struct Lowering {
  Graph& graph;
  const Target& target;
  const Findings& findings;
  WideReport& report;
  Guarding& guarding;
};

struct Pass {
  std::string_view name;
  void (*run)(const Lowering& lowering);
};

template <void (*pass)(Graph&, const Target&)>
void on_graph(const Lowering& lowering) {
  pass(lowering.graph, lowering.target);
}

void tidy(Graph& graph, const Target& target) {
  simplify(graph, target);
  share_duplicates(graph, target);
}

constexpr Pass pipeline[] = {
    {"resolve_plugins", on_graph<resolve_plugins>},

    // Find the layers that the exporter spelled out.
    {"recognise_dynamic_scales", on_graph<recognise_dynamic_scales>},
    {"tidy", on_graph<tidy>},
    {"recognise_activations", on_graph<recognise_activations>},
    {"recognise_norms", on_graph<recognise_norms>},
    {"fuse_group_norms", on_graph<fuse_group_norms>},
    {"recognise_attention", on_graph<recognise_attention>},
    {"tidy", on_graph<tidy>},
    {"share_heads", on_graph<share_heads>},
    {"shrink_masks", on_graph<shrink_masks>},
    {"tidy", on_graph<tidy>},

    // Make them fewer, and shape them for the device.
    {"multiply_experts", on_graph<multiply_experts>},
    {"fuse_gathered_sums", on_graph<fuse_gathered_sums>},
    {"fuse_epilogues", on_graph<fuse_epilogues>},
    {"merge_branches", on_graph<merge_branches>},
    {"fuse_norm_residuals", on_graph<fuse_norm_residuals>},
    {"reorder_projections", on_graph<reorder_projections>},
    {"fold_upsampling", on_graph<fold_upsampling>},
    {"rewrite_convolutions", on_graph<rewrite_convolutions>},
    {"tidy", on_graph<tidy>},
    {"merge_matmuls", on_graph<merge_matmuls>},
    {"pad_outputs", on_graph<pad_outputs>},
    {"hoist_pointwise", on_graph<hoist_pointwise>},

    // Decide how every value is stored, and fuse away the copies which that takes.
    {"quantise",
     [](const Lowering& l) { quantise(l.graph, l.target, l.findings.scales, l.report, l.guarding); }},
    {"pack_weights", [](const Lowering& l) { pack_weights(l.graph, l.target, l.report); }},
    {"pack_tables", on_graph<pack_tables>},
    {"assign_precision",
     [](const Lowering& l) { assign_precision(l.graph, l.target, l.findings.fragile, l.report); }},
    {"assign_layouts", on_graph<assign_layouts>},
    {"fuse_blocks", on_graph<fuse_blocks>},
    {"fuse_quantisation", on_graph<fuse_quantisation>},
    {"fuse_pointwise", on_graph<fuse_pointwise>},
    {"fuse_attention_inputs", on_graph<fuse_attention_inputs>},
    {"fuse_programs", on_graph<fuse_programs>},
    {"place_concats", on_graph<place_concats>},

    // Fuse across views, now that their strides tell what each layer reads.
    {"fuse_stems", on_graph<fuse_stems>},
    {"fuse_chains", on_graph<fuse_chains>},
    {"fuse_readers", on_graph<fuse_readers>},
    {"place_concats", on_graph<place_concats>},
    {"fuse_loops", on_graph<fuse_loops>},
    {"fuse_prologues", on_graph<fuse_prologues>},
    {"share_launches", on_graph<share_launches>},
    {"finish", [](const Lowering& l) { finish(l.graph); }}};

}  // namespace

Lowered lower(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings,
              const PassWatcher& watcher) {
  const Target target(route, device, findings);
  WideReport report;
  Guarding guarding;
  for (const Pass& pass : pipeline) {
    pass.run({graph, target, findings, report, guarding});
    if (watcher) watcher(pass.name, graph);
  }
  return {std::move(graph), report.entries(), std::move(guarding.inputs)};
}

Graph lower_wide(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings,
                 const Graph& narrow) {
  const Route on_floats = wide_route(route);
  const Target as_asked(route, device, findings), wide(on_floats, device);
  WideReport report;
  Guarding guarding{.widens = true};
  // The same passes must make the weights, so that they are the narrow graph's.
  const Target* target = &as_asked;
  for (const Pass& pass : pipeline) {
    if (pass.name == "assign_precision") target = &wide;
    pass.run({graph, *target, findings, report, guarding});
  }
  share_16_bit_constants(graph, narrow);
  return graph;
}

}  // namespace ridgeline
