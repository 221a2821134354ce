#include "passes/pipeline.h"

#include "passes/assign_layouts.h"
#include "passes/assign_precision.h"
#include "passes/finish.h"
#include "passes/fuse_pointwise.h"
#include "passes/share_duplicates.h"
#include "passes/simplify.h"

namespace ridgeline {

Lowered lower(Graph graph, const Route& route, const DeviceInfo& device) {
  using namespace passes;
  const Target target{route, device};
  simplify(graph, target);
  share_duplicates(graph, target);
  std::vector<KeptWide> kept_wide = assign_precision(graph, target);
  assign_layouts(graph, target);
  fuse_pointwise(graph, target);
  finish(graph);
  return {std::move(graph), std::move(kept_wide)};
}

}  // namespace ridgeline
