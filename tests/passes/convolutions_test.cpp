// `lowered` checks that each of these still computes what the model does.

#include <gtest/gtest.h>

#include "check.h"

namespace ridgeline::test {
namespace {

std::vector<Shape> filters_of(const Net& net, const std::string& route) {
  const Graph graph = lowered(net, route).graph;
  std::vector<Shape> shapes;
  for (const Node& node : graph.nodes) {
    if (std::holds_alternative<Conv>(node.op)) shapes.push_back(graph[node.inputs[Conv::w]].shape);
  }
  return shapes;
}

std::vector<Shape> upsampled_filters(const Shape& x, const Shape& times, const ConvOptions& options = {}) {
  Net net;
  net.output(relu(conv(repeated(net.input(x), times), 8, options)));
  return filters_of(net, "-fold_upsampling=on");
}

TEST(Multipliers, BecomeDepthwiseOnACpu) {
  Net net;
  net.output(relu(conv(net.input({2, 8, 5, 6}), 24, {.groups = 8})));
  DeviceInfo device = cpu();
  device.abilities.blocks = {"expansion"};
  EXPECT_EQ(std::get<Conv>(layer(lowered(net, "", device).graph, "conv1").op).groups, 24);
}

TEST(Upsampling, BecomesAConvolutionForEachPhase) {
  EXPECT_EQ(upsampled_filters({2, 8, 3, 5}, {2, 2}), std::vector(4, Shape{8, 8, 2, 2}));
  EXPECT_EQ(upsampled_filters({2, 8, 3, 5}, {1, 2}, {.kernel = 5}), std::vector(2, Shape{8, 8, 5, 3}));
  EXPECT_EQ(upsampled_filters({1, 8, 7}, {3}), (std::vector<Shape>{{8, 8, 2}, {8, 8, 1}, {8, 8, 2}}));
  EXPECT_EQ(upsampled_filters({1, 8, 2, 3, 2}, {2, 2, 2}), std::vector(8, Shape{8, 8, 2, 2, 2}));
}

TEST(Upsampling, StaysWhereThePhasesWouldDiffer) {
  const std::vector<Shape> whole{{8, 8, 3, 3}};
  EXPECT_EQ(upsampled_filters({1, 8, 4, 4}, {2, 2}, {.stride = 2}), whole);
  EXPECT_EQ(upsampled_filters({1, 8, 4, 4}, {2, 2}, {.pad = 0}), whole);
  Net net;
  const Resize shifted{.coordinates = Resize::Coordinates::asymmetric,
                       .rounding = Resize::Rounding::ceil,
                       .sizes = {1, 8, 8, 8},
                       .scales = {1, 1, 2, 2}};
  net.output(conv(net.op(shifted, {net.input({1, 8, 4, 4})}), 8));
  EXPECT_EQ(filters_of(net, "-fold_upsampling=on"), whole);
}

TEST(Groups, AreMergedUntilTheySuitTensorCores) {
  const auto channels = [](int64_t all, int64_t groups, const char* route = "-precision=fp16") {
    Net net;
    net.output(conv(net.input({1, all, 3, 3}), all, {.groups = groups}));
    return filters_of(net, route).at(0)[1];
  };
  EXPECT_EQ(channels(128, 32), 32);
  EXPECT_EQ(channels(72, 3), 24);
  EXPECT_EQ(channels(48, 4), 24);
  EXPECT_EQ(channels(104, 13), 104);
  EXPECT_EQ(channels(64, 64), 1);
  EXPECT_EQ(channels(128, 32, ""), 4);
}

TEST(Channels, ThatTensorCoresCannotLoadArePaddedByTheLayerBefore) {
  Net net;
  net.output(conv(relu(conv(net.input({1, 16, 3, 3}), 45)), 16));
  EXPECT_EQ(filters_of(net, "-precision=fp16"), (std::vector<Shape>{{48, 16, 3, 3}, {16, 48, 3, 3}}));
  EXPECT_EQ(layers(net, "-precision=fp16"), "copy conv+bias+relu conv+bias copy");
  EXPECT_EQ(layers({1, 13, 3, 3}, [](V x) { return conv(x, 16); }, "-precision=fp16"), "pad conv+bias copy");
}

}  // namespace
}  // namespace ridgeline::test
