#include <gtest/gtest.h>

#include "check.h"

namespace ridgeline::test {
namespace {

V affine_by_channel(V x) {
  Shape shape(x.shape().size() - 1, 1);
  shape[0] = x.shape()[1];
  return x * x.net->weights(shape, 0.5, 1) + x.net->weights(shape);
}

/// As PyTorch exports it.
V exported_group_norm(V x, int64_t groups) {
  const Shape shape = x.shape();
  const V rows = reshape(x, {shape[0], groups, element_count(shape) / shape[0] / groups});
  const V normalised = x.net->op(GroupNorm{groups, 1e-5},
                                 {rows, x.net->weights({1, groups}, 0.5, 1), x.net->weights({1, groups})});
  return affine_by_channel(reshape(normalised, shape));
}

V standardised(V x, const Shape& axes) {
  const V centred = x - mean(x, axes);
  return centred / call(Fn::sqrt, {mean(centred * centred, axes) + 1e-5});
}

/// The layers that `make` puts between two convolutions.
std::string between_convolutions(const std::function<V(V)>& make, const std::string& route = "",
                                 const DeviceInfo& device = gpu()) {
  const std::string all =
      layers({2, 8, 6, 5}, [&](V x) { return conv(make(conv(x, 16)), 8); }, route, device);
  const size_t first = all.find("conv+bias ") + std::string_view("conv+bias ").size();
  return all.substr(first, all.rfind(" conv+bias") - first);
}

TEST(GroupNorms, KeepTheImagesLayoutAndTakeTheirActivation) {
  const auto block = [](V x) {
    const V y = exported_group_norm(x, 4);
    return y * sigmoid(y);
  };
  EXPECT_EQ(between_convolutions(block), "group_norm+silu");
  EXPECT_EQ(between_convolutions(block, "-precision=fp16"), "group_norm+silu");
  EXPECT_EQ(between_convolutions(block, "", cpu()), "group_norm+silu");
  EXPECT_EQ(between_convolutions(block, "-conv_layout=blocked", cpu()), "group_norm+silu");
  EXPECT_NE(between_convolutions(block, "-recognise_norms=off").find("copy"), std::string::npos);
}

TEST(GroupNorms, SpelledOut) {
  const auto grouped = [](V x) {
    return affine_by_channel(reshape(standardised(reshape(x, {2, 4, 4, 6, 5}), {2, 3, 4}), x.shape()));
  };
  EXPECT_EQ(between_convolutions(grouped), "group_norm");
  EXPECT_EQ(between_convolutions([](V x) { return standardised(max_pool(x), {2, 3}); }), "pool group_norm");
  EXPECT_EQ(between_convolutions([](V x) { return affine_by_channel(standardised(x, {1, 2, 3})); }),
            "group_norm");
}

TEST(GroupNorms, ALayerNormOfTokensStaysOne) {
  EXPECT_EQ(layers({2, 6, 8}, [](V x) { return standardised(linear(x, 8), {2}); }), "matmul+bias norm");
}

TEST(GroupNorms, TakeAResidualBeforeTheActivation) {
  EXPECT_EQ(between_convolutions([](V x) { return relu(exported_group_norm(x, 2) + x); }),
            "group_norm+residual+relu");
  EXPECT_EQ(between_convolutions([](V x) { return relu(exported_group_norm(x, 2)) + x; }),
            "group_norm+relu pointwise(add)");
}

TEST(GroupNorms, TakeAScaleAndAShiftForEachImage) {
  Net net;
  const V x = conv(net.input({2, 8, 6, 5}), 16);
  const V scale = net.input({2, 16, 1, 1}), shift = net.input({2, 16, 1, 1});
  const Graph graph =
      lowered(net.output(conv(relu(exported_group_norm(x, 4) * (scale + 1.0) - shift), 8))).graph;
  EXPECT_NE(layers_of(graph).find("group_norm+relu conv+bias"), std::string::npos) << layers_of(graph);
}

TEST(GroupNorms, LeaveWhatVariesFromPixelToPixel) {
  EXPECT_EQ(between_convolutions([](V x) { return exported_group_norm(x, 4) * x.net->weights({6, 1}); }),
            "group_norm pointwise(mul)");
}

TEST(GroupNorms, StayBeforeAReshapeThatMixesGroups) {
  const auto mixed = [](V x) { return reshape(x.net->op(GroupNorm{4, 1e-5}, {x}), {2, 6, 10}); };
  EXPECT_EQ(layers({2, 4, 15}, [&](V x) { return affine_by_channel(mixed(x)); }),
            "group_norm pointwise(mul,add)");
}

}  // namespace
}  // namespace ridgeline::test
