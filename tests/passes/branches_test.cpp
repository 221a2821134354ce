#include <gtest/gtest.h>

#include "check.h"

namespace ridgeline::test {
namespace {

V adapted(V x, int64_t columns, bool base_first) {
  const V base = linear(x, columns), adapter = linear(linear(x, 2, !base_first), columns, false) * 0.25;
  return base_first ? base + adapter : adapter + base;
}

/// How many convolutions and matmuls are left. `lowered` checks the values.
int64_t products(const Shape& shape, const std::function<V(V)>& make, const std::string& route = "") {
  Net net;
  net.output(make(net.input(shape)));
  const Graph graph = lowered(net, "-merge_matmuls=off " + route, cpu()).graph;
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return is_matrix_op(node.op); });
}

TEST(Branches, OfOneInputAreOneConvolutionWithAllThatFollows) {
  for (const int64_t groups : {1, 2, 8}) {
    const auto block = [&](V x) {
      const V sum =
          batch_norm(x) + conv(x, 8, {.kernel = 1, .groups = groups}) + conv(x, 8, {.groups = groups});
      return relu(batch_norm(sum + conv(x, 8, {.kernel = 1, .groups = groups})));
    };
    const auto input_last = [&](V x) {
      return relu(conv(x, 8, {.groups = groups}) + conv(x, 8, {.kernel = 1, .groups = groups}) +
                  batch_norm(x));
    };
    EXPECT_EQ(layers({2, 8, 5, 6}, input_last, "-conv_layout=row_major", cpu()), "conv+bias+relu") << groups;
    EXPECT_EQ(layers({2, 8, 5, 6}, block, "-conv_layout=row_major", cpu()), "conv+bias+relu") << groups;
  }
}

TEST(Branches, LeaveTheBareInputAResidualUnlessTheyAreDepthwise) {
  const auto around = [](int64_t groups) {
    return layers(
        {1, 8, 5, 6}, [&](V x) { return x + conv(x, 8, {.groups = groups}); }, "-conv_layout=row_major",
        cpu());
  };
  EXPECT_EQ(around(1), "conv+bias+residual");
  EXPECT_EQ(around(8), "conv+bias");
}

TEST(Branches, MergeOnlyWhereOneFilterHoldsTheOther) {
  const auto count = [](const ConvOptions& one, const ConvOptions& other) {
    return products({1, 4, 9, 9}, [&](V x) { return conv(x, 4, one) + conv(x, 4, other); });
  };
  EXPECT_EQ(count({.kernel = 7, .stride = 2}, {.stride = 2}), 1);
  EXPECT_EQ(count({.kernel = 1}, {.dilation = 2}), 1);
  EXPECT_EQ(count({.dilation = 2}, {.kernel = 5, .dilation = 2}), 1);
  EXPECT_EQ(count({.dilation = 2}, {}), 2);
  EXPECT_EQ(count({.groups = 2}, {}), 2);
}

TEST(Branches, KeepTheirValuesUnderAnyWindows) {
  int merged = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Net net(DType::f32, seed);
    const auto draw = [&](int64_t count) { return static_cast<int64_t>(net.random() % count); };
    const V x = net.input({1, 4, 7, 6});
    const int64_t groups = 1 << draw(3), stride = draw(3) == 0 ? 2 : 1;
    const auto branch = [&] {
      Conv op{{stride, stride}, {}, {}, {}, groups};
      Shape filter{4, 4 / groups};
      for (int axis = 0; axis < 2; ++axis) {
        const int64_t reach = draw(4) * op.dilations.emplace_back(draw(4) == 0 ? 2 : 1);
        filter.push_back(reach / op.dilations.back() + 1);
        op.pads_end.push_back(reach - op.pads_begin.emplace_back(draw(reach + 1)));
      }
      return net.op(op, {x, net.weights(filter)});
    };
    V sum = branch();
    if (stride == 1 && draw(2) == 0) sum = sum + (draw(2) == 0 ? x : batch_norm(x));
    for (int i = 0; i < 2; ++i) sum = draw(2) == 0 ? sum + branch() : branch() + sum;
    net.output(sum);
    const Graph graph = lowered(net, "", cpu()).graph;
    merged += std::ranges::count_if(graph.nodes, [](const Node& node) { return is_matrix_op(node.op); }) < 3
                  ? 1
                  : 0;
  }
  EXPECT_GT(merged, 20);
}

TEST(Branches, StayIfAnotherLayerReadsOrBendsOne) {
  EXPECT_EQ(products({1, 4, 5, 5}, [](V x) { return relu(conv(x, 4)) + conv(x, 4); }), 2);
  EXPECT_EQ(products({1, 4, 5, 5},
                     [](V x) {
                       const V shared = conv(x, 4);
                       return (shared + conv(x, 4)) * shared;
                     }),
            2);
  EXPECT_EQ(products({3, 6}, [](V x) { return linear(x, 8) + linear(relu(linear(x, 2)), 8); }), 3);
}

TEST(Branches, TakeInAnAdapter) {
  for (const bool base_first : {true, false}) {
    EXPECT_EQ(products({2, 3, 6}, [&](V x) { return relu(adapted(x, 8, base_first)); }), 1);
  }
  // As exporters write a linear layer on three dimensions.
  const auto by_rows = [](V x, int64_t columns) {
    return reshape(linear(reshape(x, {6, x.shape()[2]}), columns), {2, 3, columns});
  };
  EXPECT_EQ(products({2, 3, 6}, [&](V x) { return by_rows(x, 8) + linear(linear(x, 2), 8); }), 1);
  EXPECT_EQ(products({2, 3, 6}, [&](V x) { return by_rows(by_rows(x, 2), 8) + linear(x, 8); }), 1);
}

TEST(Branches, LeaveQuantisedWeightsPacked) {
  const auto on_levels = [](V x) {
    const V levels = x.net->constant({256, 64}, std::vector<double>(size_t{256} * 64, 3), DType::i8);
    return matmul(x, cast(levels, DType::f32) * x.net->weights({64}, 0.001, 0.01)) + linear(linear(x, 2), 64);
  };
  EXPECT_EQ(products({3, 256}, on_levels), 3);
}

}  // namespace
}  // namespace ridgeline::test
