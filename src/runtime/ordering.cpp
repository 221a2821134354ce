#include "runtime/ordering.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "knobs/builder_knobs.h"

namespace ridgeline {
namespace {

/// For each layer, the layers whose outputs it reads.
using Producers = std::vector<std::vector<size_t>>;

Producers producers_of(const Graph& graph) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  // For each value, the layers that write it, or its parts.
  Producers writers(graph.values.size());
  Producers producers(nodes.size());
  for (size_t index = 0, layer = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    std::vector<size_t> read;
    for (const ValueId id : node.inputs) {
      if (id != no_value) read.insert(read.end(), writers[id].begin(), writers[id].end());
    }
    if (layer < nodes.size() && nodes[layer] == index) {
      producers[layer] = std::exchange(read, {layer});
      ++layer;
    }
    if (is_control(node.op)) continue;  // All that came before it has been queued.
    for (const ValueId id : node.outputs) writers[id] = read;
  }
  return producers;
}

/// Of the layers that are ready, always the one that became so last: its input is still in cache.
std::vector<size_t> depth_first(const Producers& producers) {
  std::vector<std::vector<size_t>> readers(producers.size());
  std::vector<size_t> waiting(producers.size());
  std::vector<size_t> ready;
  for (size_t layer = producers.size(); layer-- > 0;) {
    for (const size_t producer : producers[layer]) readers[producer].push_back(layer);
    waiting[layer] = producers[layer].size();
    if (waiting[layer] == 0) ready.push_back(layer);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.back());
    ready.pop_back();
    for (const size_t reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push_back(reader);
    }
  }
  return order;
}

std::vector<size_t> layer_order(const Producers& producers, std::string_view kind) {
  if (kind == "depth_first") return depth_first(producers);
  std::vector<size_t> order(producers.size());
  std::iota(order.begin(), order.end(), 0);
  if (kind == "breadth_first") {
    std::vector<size_t> depth(producers.size());
    for (const size_t layer : order) {
      for (const size_t producer : producers[layer])
        depth[layer] = std::max(depth[layer], depth[producer] + 1);
    }
    std::ranges::stable_sort(order, {}, [&](size_t layer) { return depth[layer]; });
  }
  return order;
}

/// Notes in `known` that `step`, and so all that it waited for, has finished.
void learn(StreamSteps& known, const Ordering& ordering, size_t step) {
  for (int stream = 0; stream < max_streams; ++stream) {
    known[stream] = std::max(known[stream], ordering.finished[step][stream]);
  }
  int64_t& own = known[ordering.steps[step].stream];
  own = std::max(own, static_cast<int64_t>(step));
}

/// A layer continues the chain of a producer where it can. Else it takes a stream that holds nothing it would
/// not wait for anyway, and failing that the one whose last work is the oldest.
int pick_stream(const Ordering& ordering, const std::vector<size_t>& needed, const StreamSteps& tails,
                int streams) {
  for (int stream = 0; stream < streams; ++stream) {
    if (tails[stream] >= 0 && std::ranges::count(needed, static_cast<size_t>(tails[stream])) > 0)
      return stream;
  }
  StreamSteps known = no_steps;
  for (const size_t step : needed) learn(known, ordering, step);
  for (int stream = 0; stream < streams; ++stream) {
    if (tails[stream] <= known[stream]) return stream;
  }
  return static_cast<int>(std::min_element(tails.begin(), tails.begin() + streams) - tails.begin());
}

}  // namespace

Ordering order_layers(const Graph& graph, const Route& route, DeviceKind device) {
  const bool spreads =
      knobs::streams.acts_on(device) && std::ranges::none_of(graph.nodes, is_control, &Node::op);
  const Producers producers = producers_of(graph);
  std::vector<size_t> step_of(producers.size());
  StreamSteps tails = no_steps;
  Ordering ordering;
  std::vector<size_t> layers = layer_order(producers, route.get(knobs::node_order));
  const std::vector<size_t> nodes = layer_nodes(graph), segments = segments_of(graph);
  std::ranges::stable_sort(layers, {}, [&](size_t layer) { return segments[nodes[layer]]; });
  for (const size_t layer : layers) {
    std::vector<size_t> needed;
    for (const size_t producer : producers[layer]) needed.push_back(step_of[producer]);
    // The latest first, as waiting for it may cover the earlier ones.
    std::ranges::sort(needed, std::greater<>());

    const int64_t streams = spreads ? *route.number(knobs::streams, graph.nodes[nodes[layer]].sources) : 1;
    Schedule::Step step{layer, pick_stream(ordering, needed, tails, static_cast<int>(streams))};
    StreamSteps known = no_steps;
    if (tails[step.stream] >= 0) learn(known, ordering, tails[step.stream]);
    for (const size_t earlier : needed) {
      if (known[ordering.steps[earlier].stream] >= static_cast<int64_t>(earlier)) continue;
      step.after.push_back(earlier);
      learn(known, ordering, earlier);
    }
    step_of[layer] = ordering.steps.size();
    tails[step.stream] = static_cast<int64_t>(step_of[layer]);
    ordering.steps.push_back(std::move(step));
    ordering.finished.push_back(known);
  }
  return ordering;
}

}  // namespace ridgeline
