#include <gtest/gtest.h>

#include <algorithm>

#include "check.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"

namespace ridgeline::test {
namespace {

std::string random_route(std::mt19937& random, const Graph& graph) {
  const Knob* const table[] = {
#define RIDGELINE_KNOB(name, ...) &knobs::name,
#include "knobs/graph.def"
#include "random_net.h"
#undef RIDGELINE_KNOB
  };
  std::string route;
  const auto set = [&](const Knob& knob, const std::string& glob) {
    const std::vector<std::string> values = knob.values();
    route += " -" + std::string(knob.name) + glob + "=" + values[random() % values.size()];
  };
  const uint32_t rarity = 2 + random() % 20;
  for (const Knob* knob : table) {
    const bool often = knob == &knobs::precision || knob == &knobs::conv_layout || knob == &knobs::stem;
    if (random() % (often ? 2 : rarity) == 0) set(*knob, "");
    if (random() % (often ? 3 : 4 * rarity) == 0 && !graph.nodes.empty()) {
      set(*knob, "@" + graph.nodes[random() % graph.nodes.size()].sources[0]);
    }
  }
  return route;
}

TEST(RandomGraphs, KeepTheRulesAndTheirMeaningUnderAnyRoute) {
  for (uint32_t seed = 0; seed < 800 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Net net(seed % 10 == 0 ? DType::f16 : seed % 25 == 1 ? DType::f64 : DType::f32, seed);
    grow_at_random(net);
    const std::string route = random_route(net.random, net.graph);
    const DeviceInfo device = net.random() % 2 == 0 ? cpu() : fusing_gpu();
    const Lowered first = lowered(net, route, device);
    EXPECT_EQ(graph_text(lower(net.graph, parse_route(route), device).graph), graph_text(first.graph));
  }
}

}  // namespace
}  // namespace ridgeline::test
