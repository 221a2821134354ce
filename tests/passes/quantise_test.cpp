#include <gmock/gmock.h>

#include <cmath>

#include "check.h"
#include "passes/quantise_weights.h"

namespace ridgeline::test {
namespace {

using ::testing::HasSubstr;

DeviceInfo device() {
  DeviceInfo info = cpu();
  info.precisions = {Precision::fp32, Precision::bf16, Precision::int8};
  return info;
}

/// Each layer as its operator and the types of its first input and output: "conv:u8>f32".
std::string flow_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    if (is_view(node.op)) continue;
    text += std::string(text.empty() ? "" : " ") + std::string(op_name(node.op)) + ":" +
            std::string(name_of(graph[node.inputs[0]].type)) + ">" +
            std::string(name_of(graph[node.outputs[0]].type));
  }
  return text;
}

const std::string calibrated = "-precision=int8 -input_scales=static ";

std::string flow(const Net& net, const std::string& route = "", Findings findings = {}) {
  if (findings.scales.empty()) findings.scales = scales_of(net);
  return flow_of(lowered(net, calibrated + route, device(), findings).graph);
}

Net residual_net() {
  Net net;
  const V x = max_pool(relu(conv(net.input({1, 3, 8, 8}), 8)));
  net.output(mean(relu(conv(relu(conv(x, 8)), 8) + x), {2, 3}));
  return net;
}

Net perceptron() {
  Net net;
  net.output(linear(reshape(spelled_gelu(linear(linear(net.input({4, 16}), 16), 16)), {2, 32}), 8));
  return net;
}

TEST(Quantise, ValuesStayInEightBitsThroughPoolsResidualsAndViews) {
  EXPECT_EQ(flow(residual_net()),
            "pointwise:f32>u8 conv:u8>u8 pool:u8>u8 conv:u8>u8 conv:u8>f32 reduce:f32>f32");
  EXPECT_EQ(flow(perceptron()), "pointwise:f32>u8 matmul:u8>u8 matmul:u8>u8 matmul:u8>f32");
}

TEST(Quantise, RequantisingCanBeUnfused) {
  EXPECT_EQ(flow(perceptron(), "-fuse_requantise@matmul1=off"),
            "pointwise:f32>u8 matmul:u8>f32 pointwise:f32>u8 matmul:u8>u8 matmul:u8>f32");
}

TEST(Quantise, APinHoldsThroughFusionAndItsInputsStayFloats) {
  EXPECT_EQ(
      flow(residual_net(), "-precision@relu3=fp32"),
      "pointwise:f32>u8 conv:u8>f32 pool:f32>f32 pointwise:f32>u8 conv:u8>f32 conv:f32>f32 reduce:f32>f32");
}

TEST(Quantise, ASparedLayerTakesTheFallback) {
  const Findings findings{.spared = {{{"matmul2"}}}};
  EXPECT_EQ(flow(perceptron(), "", findings),
            "pointwise:f32>u8 matmul:u8>f32 matmul:f32>f32 pointwise:f32>u8 matmul:u8>f32");
  EXPECT_EQ(flow(perceptron(), "-fallback=bf16", findings),
            "pointwise:f32>u8 matmul:u8>bf16 matmul:bf16>bf16 pointwise:bf16>u8 matmul:u8>f32");
}

TEST(Quantise, TheLayersBesideASparedOneStayAsWide) {
  Net net;
  const V first = linear(softmax(net.input({4, 16})), 16);
  net.output(softmax(softmax(linear(softmax(softmax(first)), 16))));
  const auto narrow_tensors = [&](const Findings& findings) {
    return std::ranges::count(lowered(net, "-precision=bf16", device(), findings).graph.values, DType::bf16,
                              &Value::type);
  };
  EXPECT_EQ(narrow_tensors({.spared = {{{"matmul1"}}, {{"matmul2"}}}}), 0);
  // The second product's input, weights and output, and the softmax after it.
  EXPECT_EQ(narrow_tensors({.spared = {{{"matmul1"}}}}), 4);
}

TEST(Quantise, ChannelFactorsFoldIntoTheLayersOnBothSides) {
  for (const Net& net : {residual_net(), perceptron()}) {
    const std::string plain = flow(net);
    Findings findings{.scales = scales_of(net)};
    InputScale& scale = findings.scales[1];
    for (size_t c = 0; c < (plain.find("conv") == std::string::npos ? 16 : 8); ++c)
      scale.factors.push_back(1 + c % 3 * 0.25F);
    EXPECT_EQ(flow(net, "", findings), plain);
  }
}

TEST(Quantise, WhatItCannotTakeIsNamedWithTheReason) {
  const auto reason = [](const Net& net, const Findings& findings) {
    const Lowered result = lowered(net, calibrated, device(), findings);
    EXPECT_EQ(std::ranges::count(result.graph.nodes, Precision::int8, &Node::precision), 0);
    return result.kept_wide.at(0).reason;
  };
  Net square;
  const V x = square.input({4, 4});
  square.output(matmul(x, x));
  EXPECT_THAT(reason(square, {.scales = scales_of(square)}), HasSubstr("constant weights"));
  EXPECT_THAT(reason(perceptron(), {}), HasSubstr("no finite range"));

  Net counted;
  counted.output(cast(linear(counted.input({4, 8}), 4) * 1000.0, DType::i64));
  EXPECT_THAT(reason(counted, {.scales = scales_of(counted)}), HasSubstr("become integers"));

  Net deep;
  deep.output(linear(deep.input({1, 70000}), 1));
  EXPECT_THAT(reason(deep, {.scales = scales_of(deep)}), HasSubstr("overflow"));
}

std::string gpu_flow(const Net& net, const std::string& route, Findings findings = {}) {
  DeviceInfo info = gpu();
  info.precisions.insert(info.precisions.end(), {Precision::int8, Precision::fp8});
  if (findings.scales.empty()) findings.scales = scales_of(net);
  const bool fp8 = route == "-precision=fp8";
  for (InputScale& scale : findings.scales) scale.zero = fp8 ? 0 : scale.zero;
  return flow_of(lowered(net, (fp8 ? "" : calibrated) + route + " -fallback=fp16", info, findings).graph);
}

Net transformer_block() {
  Net net;
  const V x = layer_norm(net.input({2, 6, 16}));
  net.output(linear(layer_norm(self_attention(x, 2) + x), 8));
  return net;
}

TEST(Quantise, ACpusNormsWriteTheLevels) {
  const Net net = transformer_block();
  EXPECT_EQ(
      flow(net),
      "norm:f32>u8 matmul:u8>f32 attention:f32>f32 pointwise:f32>u8 matmul:u8>f32 norm:f32>u8 matmul:u8>f32");
  EXPECT_THAT(flow(net, "-quantise_in_norms=off"), HasSubstr("norm:f32>f32 pointwise:f32>u8"));
}

TEST(QuantiseOnGpu, NormsAndAttentionWriteTheLevels) {
  const Net net = transformer_block();
  EXPECT_EQ(gpu_flow(net, ""),
            "norm:f32>u8 matmul:u8>f16 attention:f16>u8 matmul:u8>f16 norm:f16>u8 matmul:u8>f32");
  EXPECT_EQ(gpu_flow(net, "-precision=fp8"),
            "norm:f32>f8 matmul:f8>f16 attention:f16>f8 matmul:f8>f16 norm:f16>f8 matmul:f8>f32");
  EXPECT_THAT(gpu_flow(net, "-quantise_in_norms=off"), HasSubstr("norm:f16>f16 pointwise:f16>u8"));
  EXPECT_THAT(gpu_flow(net, "-quantise_in_attention=off"), HasSubstr("attention:f16>f16 pointwise:f16>u8"));
}

TEST(QuantiseOnGpu, ANormRoundsItsRowsUnlessTheyAreFew) {
  const auto flow_for = [](int64_t rows) {
    DeviceInfo info = fusing_gpu();
    info.precisions.push_back(Precision::int8);
    Net net;
    net.output(linear(layer_norm(net.input({rows, 64})), 32));
    const Graph graph = lowered(net, "-precision=int8 -fallback=fp16 -fuse_readers=off", info, {}).graph;
    const Node& first = graph.nodes.at(0);
    return std::tuple(std::string(op_name(first.op)), rounds_input(first.op), first.precision);
  };
  EXPECT_EQ(flow_for(100), std::tuple("fused_gemm", true, Precision::int8));
  EXPECT_EQ(flow_for(2), std::tuple("fused_gemm", false, Precision::fp16));
}

TEST(QuantiseOnGpu, ChannelFactorsFoldIntoNormsAndAttention) {
  const Net net = transformer_block();
  Findings findings{.scales = scales_of(net)};
  for (InputScale& scale : findings.scales) {
    for (size_t c = 0; c < 16; ++c) scale.factors.push_back(1 + c % 3 * 0.5F);
  }
  EXPECT_EQ(gpu_flow(net, "", findings), gpu_flow(net, ""));
}

TEST(QuantiseOnGpu, ALayerOfFloatsWritesTheLevelsThatItAloneFeeds) {
  const Findings findings{.spared = {{{"matmul2"}}}};
  EXPECT_EQ(gpu_flow(perceptron(), "", findings),
            "pointwise:f32>u8 matmul:u8>f16 matmul:f16>u8 matmul:u8>f32");
  EXPECT_THAT(gpu_flow(perceptron(), "-quantise_in_products=off", findings),
              HasSubstr("matmul:f16>f16 pointwise:f16>u8"));

  Net mobile;
  const V wide = relu(conv(mobile.input({1, 16, 6, 6}), 16, {.groups = 16}));
  mobile.output(mean(conv(wide, 8, {.kernel = 1}), {2, 3}));
  EXPECT_EQ(gpu_flow(mobile, ""), "pointwise:f32>f16 conv:f16>u8 conv:u8>f16 reduce:f16>f32");
  mobile.output(mean(wide, {2, 3}));
  EXPECT_THAT(gpu_flow(mobile, ""), HasSubstr("depthwise_block:f16>f16 pointwise:f16>u8"));
  EXPECT_THAT(gpu_flow(mobile, "-fuse_means=off"), HasSubstr("conv:f16>f16 pointwise:f16>u8"));
}

TEST(QuantiseOnGpu, AModelsOwnScaleOutlivesThePaddingOfItsChannels) {
  const auto flow_with_zero = [](double zero) {
    Net net;
    const V levels = net.input({1, 3, 8, 8}, DType::i8);
    const V x = net.op(Pointwise::dequantise(DType::i8, DType::f32),
                       {levels, net.constant({}, {0.125}), net.constant({}, {zero})});
    net.output(conv(x, 8));
    return gpu_flow(net, "");
  };
  // Only a scale fitted afresh would let the second meet padding.
  EXPECT_THAT(flow_with_zero(0), HasSubstr("conv:i8>"));
  EXPECT_THAT(flow_with_zero(5), HasSubstr("conv:f16>"));
}

TEST(QuantiseOnGpu, PaddingMeetsOnlyLevelsWhoseZeroIsZero) {
  Net net;
  net.output(conv(net.input({1, 8, 6, 6}), 8));
  const auto flow_with = [&](int zero) { return gpu_flow(net, "", {.scales = {{"conv1", 0.01F, zero}}}); };
  EXPECT_THAT(flow_with(128), HasSubstr("conv:i8"));
  EXPECT_THAT(flow_with(120), HasSubstr("conv:f16"));
}

TEST(QuantiseWeights, LevelsKeepToTheirBitsAndScales) {
  Net net;
  const Constant weights = *net.graph[(net.weights({64, 2}) * net.constant({2}, {1, 0.125})).id].constant;
  const auto peaks = [&](const passes::WeightOptions& options) {
    const std::vector<int64_t> levels = passes::quantise_weights(weights, options).levels.load().integers();
    std::vector<int64_t> largest(2);
    for (size_t i = 0; i < levels.size(); ++i) largest[i % 2] = std::max(largest[i % 2], std::abs(levels[i]));
    return largest;
  };
  EXPECT_THAT(peaks({}), ::testing::ElementsAre(127, 127));
  EXPECT_THAT(peaks({.bits = 7}), ::testing::ElementsAre(63, 63));
  EXPECT_THAT(peaks({.per_channel = false}), ::testing::ElementsAre(127, ::testing::Le(17)));
  EXPECT_FALSE(passes::quantise_weights(weights, {}).exact);
}

TEST(QuantiseWeights, ThoseQuantisedBeforeLoseNothing) {
  const Constant weights(Tensor::of_reals(DType::f32, {4, 1}, {0.013 * -128, 0.013 * 77, 0, 0.013 * 127}));
  EXPECT_TRUE(passes::quantise_weights(weights, {}).exact);
  EXPECT_THAT(passes::quantise_weights(weights, {}).levels.load().integers(),
              ::testing::ElementsAre(-128, 77, 0, 127));
  EXPECT_FALSE(passes::quantise_weights(weights, {.bits = 7}).exact);
}

}  // namespace
}  // namespace ridgeline::test
