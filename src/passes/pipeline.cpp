#include "passes/pipeline.h"

#include "passes/assign_layouts.h"
#include "passes/assign_precision.h"
#include "passes/finish.h"
#include "passes/fuse_blocks.h"
#include "passes/fuse_epilogues.h"
#include "passes/fuse_norm_residuals.h"
#include "passes/fuse_pointwise.h"
#include "passes/fuse_quantisation.h"
#include "passes/hoist_pointwise.h"
#include "passes/merge_matmuls.h"
#include "passes/pad_outputs.h"
#include "passes/place_concats.h"
#include "passes/quantise.h"
#include "passes/recognise_activations.h"
#include "passes/recognise_attention.h"
#include "passes/recognise_norms.h"
#include "passes/rewrite_convolutions.h"
#include "passes/share_duplicates.h"
#include "passes/shrink_masks.h"
#include "passes/simplify.h"

namespace ridgeline {

Lowered lower(Graph graph, const Route& route, const DeviceInfo& device, const Findings& findings) {
  using namespace passes;
  const Target target(route, device, findings.spared);
  const auto tidy = [&] {
    simplify(graph, target);
    share_duplicates(graph, target);
  };

  // Find the layers that the exporter spelled out.
  tidy();
  recognise_activations(graph, target);
  recognise_norms(graph, target);
  recognise_attention(graph, target);
  tidy();
  shrink_masks(graph, target);
  tidy();

  // Make them fewer, and shape them for the device.
  fuse_epilogues(graph, target);
  fuse_norm_residuals(graph, target);
  rewrite_convolutions(graph, target);
  tidy();
  merge_matmuls(graph, target);
  pad_outputs(graph, target);
  hoist_pointwise(graph, target);

  // Decide how every value is stored, and fuse away the copies which that takes.
  WideReport report;
  quantise(graph, target, findings.scales, report);
  assign_precision(graph, target, findings.fragile, report);
  assign_layouts(graph, target);
  fuse_blocks(graph, target);
  fuse_quantisation(graph, target);
  fuse_pointwise(graph, target);
  place_concats(graph, target);
  finish(graph);
  return {std::move(graph), report.entries()};
}

}  // namespace ridgeline
