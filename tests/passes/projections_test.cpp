#include <gtest/gtest.h>

#include "check.h"

namespace ridgeline::test {
namespace {

/// A host on which any saving is worth a further layer.
DeviceInfo quick_to_start() {
  DeviceInfo device = cpu();
  device.abilities.rates.start_ns = 0;
  return device;
}

V interpolated(V x, int64_t times) {
  Resize resize{.mode = Resize::Mode::linear, .sizes = x.shape(), .scales = {1, 1, 1.0 * times, 1.0 * times}};
  resize.sizes[2] *= times, resize.sizes[3] *= times;
  return x.net->op(resize, {x});
}

/// The pixels and the input channels of each convolution.
std::vector<Shape> projections_of(const Net& net, const DeviceInfo& device = quick_to_start(),
                                  const std::string& route = "") {
  const Graph graph = lowered(net, route, device).graph;
  std::vector<Shape> found;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<Conv>(node.op)) continue;
    const Shape x = graph[node.inputs[Conv::x]].shape;
    found.push_back({x[2] * x[3], x[1]});
  }
  return found;
}

TEST(Projections, ComeBeforeTheResizesThatAreConcatenated) {
  Net net;
  const V a = net.input({2, 3, 8, 4}), b = net.input({2, 6, 4, 2}), c = net.input({2, 5, 2, 1}),
          d = net.input({2, 2, 4, 2});
  const V all = net.op(Concat{1}, {interpolated(b, 2), a, repeated(c, {4, 4}), interpolated(d, 2)});
  net.output(relu(conv(all, 4, {.kernel = 1})));
  // The last would have more channels to enlarge.
  EXPECT_EQ(projections_of(net), (std::vector<Shape>{{8, 6}, {2, 5}, {32, 5}}));
  EXPECT_EQ(projections_of(net, cpu()), (std::vector<Shape>{{32, 16}}));
}

TEST(Projections, TakeAnActivationOnlyPastRepeatedPixels) {
  const auto pixels = [](const std::function<V(V)>& make) {
    Net net;
    net.output(make(net.input({1, 6, 3, 2})));
    return projections_of(net).at(0)[0];
  };
  EXPECT_EQ(pixels([](V x) { return conv(interpolated(x, 2), 4, {.kernel = 1}); }), 6);
  EXPECT_EQ(pixels([](V x) { return relu(conv(repeated(x, {2, 2}), 4, {.kernel = 1})); }), 6);
  EXPECT_EQ(pixels([](V x) { return relu(conv(interpolated(x, 2), 4, {.kernel = 1})); }), 24);
  EXPECT_EQ(pixels([](V x) { return conv(interpolated(x, 2), 4); }), 24);
}

TEST(Projections, InARowAreOneUnlessTheMiddleIsTheNarrowest) {
  const auto count = [](int64_t middle, bool activated) {
    Net net;
    const V first = conv(net.input({1, 4, 3, 2}), middle, {.kernel = 1});
    net.output(relu(conv(activated ? relu(first) : first, 6, {.kernel = 1})));
    return projections_of(net).size();
  };
  EXPECT_EQ(count(9, false), 1);
  EXPECT_EQ(count(2, false), 2);
  EXPECT_EQ(count(9, true), 2);

  Net net;
  const V tokens = linear(net.input({2, 12, 3}), 7);
  net.output(conv(reshape(transpose(tokens, {0, 2, 1}), {2, 7, 4, 3}), 5, {.kernel = 1}));
  EXPECT_EQ(projections_of(net), (std::vector<Shape>{{12, 3}}));
}

}  // namespace
}  // namespace ridgeline::test
