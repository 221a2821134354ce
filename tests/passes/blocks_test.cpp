#include <gtest/gtest.h>

#include "check.h"

namespace ridgeline::test {
namespace {

const Shape block_input{2, 8, 6, 5};

V expanded(V x) { return relu(conv(x, 16, {.kernel = 1})); }
V depthwise(V x) { return relu(conv(x, 16, {.groups = 16})); }
V gate_of(V x) { return sigmoid(conv(mean(x, {2, 3}), 16, {.kernel = 1})); }
V block(V x) {
  const V wide = depthwise(expanded(x));
  return conv(gate_of(wide) * wide, 8, {.kernel = 1}) + x;
}

TEST(Blocks, OneWithSqueezeAndExcitationIsThreeLayers) {
  EXPECT_EQ(layers(block_input, block, "", cpu()), "copy depthwise_block conv+bias+sigmoid gated_conv copy");
}

TEST(Blocks, OnAGpuTakeOnlyTheMeans) {
  EXPECT_EQ(layers(block_input, block, "-precision=fp16"),
            "copy conv+bias+relu depthwise_block conv+bias+sigmoid pointwise(mul) conv+bias+residual copy");
}

TEST(Blocks, OnTheCpuAreOnlyForFp32WithTheChannelsLast) {
  DeviceInfo with_bf16 = cpu();
  with_bf16.precisions.push_back(Precision::bf16);
  for (const auto& [route, device] :
       std::vector<std::pair<std::string, DeviceInfo>>{{"-conv_layout=row_major", cpu()},
                                                       {"-conv_layout=blocked", cpu()},
                                                       {"-precision=bf16", with_bf16}}) {
    const std::string found = layers(block_input, block, route, device);
    EXPECT_TRUE(found.find("depthwise_block") == found.npos && found.find("gated") == found.npos) << found;
  }
}

TEST(Blocks, LeaveWhatAnotherLayerReads) {
  const auto shared = [](V x) {
    x = expanded(x);
    return depthwise(x) + x;
  };
  EXPECT_EQ(layers(block_input, shared, "", cpu()), "copy conv+bias+relu conv+bias+relu pointwise(add)");
}

TEST(Blocks, LeaveWhatOnlyLooksAlike) {
  const auto strided = [](V x) { return depthwise(conv(x, 16, {.kernel = 1, .stride = 2})); };
  EXPECT_EQ(layers(block_input, strided, "", cpu()), "copy conv+bias conv+bias+relu copy");
  const auto by_pixel = [](V x) {
    x = depthwise(conv(x, 16));
    return conv(x * mean(x, {1}), 8, {.kernel = 1});
  };
  EXPECT_EQ(layers(block_input, by_pixel, "", cpu()),
            "copy conv+bias conv+bias+relu reduce pointwise(mul) conv+bias copy");
}

}  // namespace
}  // namespace ridgeline::test
