#include <gtest/gtest.h>

#include <numbers>

#include "check.h"

namespace ridgeline::test {
namespace {

V mish(V x) { return x * call(Fn::tanh, {call(Fn::softplus, {x})}); }

TEST(Programs, EndAMatmulAConvolutionOrANorm) {
  EXPECT_EQ(layers({4, 8}, [](V x) { return mish(linear(x, 8)); }), "matmul+bias+(softplus,tanh,mul)");
  EXPECT_EQ(layers({4, 8}, [](V x) { return mish(layer_norm(x)); }), "norm+(softplus,tanh,mul)");
  const auto squared = [](V x) {
    x = relu(conv(x, 8));
    return conv(x * x, 8);
  };
  EXPECT_EQ(layers({1, 8, 5, 5}, squared), "copy conv+bias+(relu,mul) conv+bias copy");
}

TEST(Programs, LeaveWhatJumpsOrHasAPole) {
  for (const Fn fn : {Fn::floor, Fn::sign, Fn::exp}) {
    EXPECT_EQ(layers({4, 8}, [&](V x) { return call(fn, {linear(x, 8)}); }),
              "matmul+bias pointwise(" + std::string(name_of(fn)) + ")");
  }
}

TEST(Programs, LeaveAWaveTooQuickToBeChecked) {
  EXPECT_EQ(
      layers({4, 8}, [](V x) { return call(Fn::cos, {relu(linear(x, 8)) * (128 * std::numbers::pi)}); }),
      "matmul+bias+relu pointwise(mul,cos)");
}

TEST(Programs, AreFusedOnACpuOnlyIfTheRouteAsks) {
  const auto net = [](V x) { return mish(linear(x, 8)); };
  EXPECT_EQ(layers({4, 8}, net, "", cpu()), "matmul+bias pointwise(softplus,tanh,mul)");
  EXPECT_EQ(layers({4, 8}, net, "-fuse_programs=on", cpu()), "matmul+bias+(softplus,tanh,mul)");
}

TEST(Programs, LeaveAResultThatAnotherLayerReads) {
  const auto shared = [](V x) {
    x = linear(x, 8);
    x.net->output(x);
    return mish(x);
  };
  EXPECT_EQ(layers({4, 8}, shared), "matmul+bias pointwise(softplus,tanh,mul)");
}

}  // namespace
}  // namespace ridgeline::test
