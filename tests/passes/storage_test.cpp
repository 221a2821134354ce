#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "check.h"

namespace ridgeline::test {
namespace {

const std::string fp16 = "-precision=fp16";

DType type_of(const Lowered& result, const std::string& name) {
  return result.graph[layer(result.graph, name).outputs[0]].type;
}

/// Why `source` was kept wide, or "".
std::string reason_for(const Lowered& result, const std::string& source) {
  for (const KeptWide& entry : result.kept_wide) {
    if (std::ranges::count(entry.sources, source) > 0) return entry.reason;
  }
  return "";
}

bool kept_for(const Lowered& result, const std::string& source, const std::string& word) {
  return reason_for(result, source).find(word) != std::string::npos;
}

TEST(Precision, ConvertsOnlyBetweenPortsAndMatrixLayers) {
  EXPECT_EQ(layers(
                {4, 8}, [](V x) { return softmax(linear(layer_norm(x), 8)); }, fp16),
            "norm matmul+bias softmax");
  EXPECT_EQ(layers({4, 8}, [](V x) { return linear(x, 8); }, fp16), "copy matmul+bias copy");
  EXPECT_EQ(layers({2, 8, 4, 4}, [](V x) { return conv(x, 8); }, fp16), "copy conv+bias copy");
  const auto also_output = [](V x) {
    x.net->output(sigmoid(x));
    return softmax(linear(sigmoid(x), 8));
  };
  EXPECT_EQ(layers({4, 8}, also_output, fp16), "pointwise(sigmoid)x2 matmul+bias softmax");
}

TEST(Precision, AGlobKeepsALayerWideThroughFusion) {
  Net net;
  net.output(softmax(linear(relu(linear(layer_norm(net.input({4, 8})), 8)), 8)));
  for (const std::string globs :
       {"-precision@matmul1=fp32", "-precision@relu1=fp32", "-precision@matmul1=fp32 -precision@relu1=fp16",
        "-precision@*=fp16 -precision@add1=fp32"}) {
    const Lowered result = lowered(net, fp16 + " " + globs);
    EXPECT_EQ(layers_of(result.graph), "norm matmul+bias+relu copy matmul+bias softmax") << globs;
    EXPECT_EQ(layer(result.graph, "matmul1").precision, Precision::fp32);
    EXPECT_EQ(type_of(result, "norm1"), DType::f32);
    EXPECT_EQ(type_of(result, "matmul1"), DType::f32);
    EXPECT_EQ(type_of(result, "matmul2"), DType::f16);
  }
  EXPECT_EQ(type_of(lowered(net, fp16 + " -precision@norm1=fp32"), "norm1"), DType::f32);
  const Lowered one = lowered(net, "-precision@matmul1=bf16");
  EXPECT_EQ(type_of(one, "norm1"), DType::bf16);
  EXPECT_EQ(type_of(one, "matmul2"), DType::f32);
}

TEST(Precision, AHalfModelKeepsItsTypeWhereTheDeviceHasIt) {
  Net net(DType::f16);
  net.output(linear(softmax(linear(net.input({4, 8}), 8)), 8));
  for (const std::string route : {"", "-precision=tf32"}) {
    const Lowered own = lowered(net, route);
    EXPECT_EQ(layers_of(own.graph), "matmul+bias softmax matmul+bias");
    EXPECT_EQ(layer(own.graph, "matmul1").precision, Precision::fp16);
  }
  const Lowered widened = lowered(net, "", cpu());
  EXPECT_EQ(layers_of(widened.graph), "copy matmul+bias softmax matmul+bias copy");
  EXPECT_EQ(type_of(widened, "matmul1"), DType::f32);
  EXPECT_EQ(type_of(lowered(net, "-precision@matmul1=fp32"), "matmul1"), DType::f32);
}

TEST(Precision, SaysWhenTheDeviceLacksIt) {
  Net net;
  net.output(linear(net.input({4, 8}), 8));
  EXPECT_TRUE(kept_for(lowered(net, fp16, cpu()), "matmul1", "device has no fp16"));
  EXPECT_TRUE(lowered(net, fp16).kept_wide.empty());
  const Lowered tf32 = lowered(net, "-precision=tf32");
  EXPECT_EQ(layer(tf32.graph, "matmul1").precision, Precision::tf32);
}

TEST(Precision, LeavesDoublesAndIntegersAlone) {
  for (const DType type : {DType::f64, DType::i32}) {
    Net net(type);
    net.output(relu(matmul(net.input({4, 2}), net.constant({2, 2}, {1, -2, 3, 4}))));
    EXPECT_EQ(type_of(lowered(net, fp16), "matmul1"), type);
  }
}

TEST(KeptWide, LargeWeightsAndTheLayerThatReadsTheirResult) {
  Net net;
  const V large = relu(matmul(net.input({4, 8}), net.weights({8, 8}, 1e6)));
  net.output(linear(relu(matmul(large, net.weights({8, 8}, 1e-3))), 8));
  const Lowered result = lowered(net, fp16);
  EXPECT_TRUE(kept_for(result, "matmul1", "too large for fp16"));
  EXPECT_EQ(type_of(result, "matmul2"), DType::f32);
  EXPECT_EQ(type_of(result, "matmul3"), DType::f16);
  EXPECT_TRUE(lowered(net, "-precision=bf16").kept_wide.empty());
}

TEST(KeptWide, TinyWeightsUnlessAResidualDwarfsThem) {
  Net net;
  const V x = net.input({4, 8});
  net.output(matmul(x, net.weights({8, 8}, 1e-8))).output(x + matmul(x, net.weights({8, 8}, 1e-8)));
  const Lowered result = lowered(net, fp16);
  EXPECT_TRUE(kept_for(result, "matmul1", "so small"));
  EXPECT_EQ(type_of(result, "matmul2"), DType::f16);
}

TEST(KeptWide, ValuesThatAConstantTakesOutOfRange) {
  Net net;
  net.output(linear(layer_norm(max_pool(net.input({2, 4, 16}) * 1e7)), 8));
  const Lowered result = lowered(net, fp16);
  EXPECT_TRUE(kept_for(result, "pool1", "past the range"));
  EXPECT_EQ(type_of(result, "norm1"), DType::f16);
}

TEST(KeptWide, AMaskUpToItsSoftmax) {
  for (const double fill : {-1e4, -3.4028234e38}) {
    Net net;
    const V mask = ((1.0 - cast(net.input({2, 1, 8}, DType::i64), DType::f32)) * fill).named("mask");
    net.output(linear(softmax((linear(net.input({2, 4, 8}), 8) + mask).named("masked")), 8));
    for (const std::string precision : {"fp16", "bf16"}) {
      const Lowered result = lowered(net, "-fuse_pointwise=off -precision=" + precision);
      EXPECT_TRUE(kept_for(result, "mask", "mask"));
      EXPECT_TRUE(kept_for(result, "masked", "mask"));
      EXPECT_NE(type_of(result, "softmax1"), DType::f32);
      EXPECT_NE(type_of(result, "matmul1"), DType::f32);
    }
  }
}

TEST(KeptWide, FloatsFromAndToIntegers) {
  Net net;
  const V positions = cast(net.input({4, 2}, DType::i64) + 4097.0, DType::f32).named("positions");
  const V angles = matmul(positions, net.weights({2, 8}, 1));
  net.output(linear(call(Fn::sin, {net.op(Concat{1}, {angles, angles})}), 8));
  net.output(cast(transpose(mean(net.input({2, 3, 4}), {2}) * 9000.0, {1, 0, 2}), DType::i32));
  const Lowered result = lowered(net, fp16);
  EXPECT_TRUE(kept_for(result, "positions", "come from integers"));
  EXPECT_TRUE(kept_for(result, "concat1", "come from integers"));
  EXPECT_EQ(type_of(result, "matmul1"), DType::f32);
  EXPECT_EQ(type_of(result, "matmul2"), DType::f16);
  EXPECT_TRUE(kept_for(result, "reduce1", "become integers"));
}

TEST(KeptWide, AnglesThatAreAnOuterProductOfPositions) {
  Net net;
  const V positions = cast(net.input({4, 1}, DType::i64) + 4097.0, DType::f32).named("positions");
  const V angles = matmul(positions, net.weights({1, 8}, 1));
  net.output(linear(call(Fn::sin, {net.op(Concat{1}, {angles, angles})}), 8));
  const Lowered result = lowered(net, fp16);
  for (const char* source : {"positions", "matmul1", "concat1"})
    EXPECT_TRUE(kept_for(result, source, "come from integers")) << source;
  EXPECT_EQ(type_of(result, "matmul2"), DType::f16);
}

TEST(KeptWide, NotImagesOfBytesNorAClipsFarBound) {
  Net net;
  net.output(linear(clip(cast(net.input({4, 8}, DType::u8), DType::f32), 0.5, 3.4e38), 8));
  EXPECT_TRUE(lowered(net, fp16).kept_wide.empty());
}

TEST(KeptWide, TheInsideOfAnUnrecognisedNorm) {
  Net net;
  net.output(linear(spelled_layer_norm(net.input({4, 8}) * 2000.0, 1, 1e-12), 8));
  const Lowered result = lowered(net, fp16 + " -recognise_norms=off -fuse_pointwise=off");
  for (const std::string name : {"pow1", "reduce2", "add1", "sqrt1"})
    EXPECT_TRUE(kept_for(result, name, "squares")) << name;
  EXPECT_EQ(type_of(result, "div1"), DType::f16);
}

TEST(KeptWide, AnEpsilon) {
  Net net;
  net.output(softmax(call(Fn::log, {relu(net.input({4, 8})) + 1e-12})));
  EXPECT_TRUE(kept_for(lowered(net, fp16 + " -fuse_pointwise=off"), "add1", "epsilon"));
}

const Shape stored_image{2, 8, 4, 4};

TEST(Layouts, ProducersWriteWhatTheirReadersNeed) {
  const auto upsampled = [](V x) {
    const Shape shape = x.shape();
    return x.net->op(
        Resize{.mode = Resize::Mode::linear, .sizes = {shape[0], shape[1], 8, 8}, .scales = {1, 1, 2, 2}},
        {x});
  };
  EXPECT_EQ(layers(
                stored_image, [&](V x) { return upsampled(conv(sigmoid(x), 5)); }, fp16),
            "pointwise(sigmoid) conv+bias resize");
  EXPECT_EQ(layers(stored_image, [](V x) { return mean(conv(max_pool(sigmoid(x)), 8), {2, 3}); }),
            "pointwise(sigmoid) pool conv+bias reduce");
  EXPECT_EQ(layers(stored_image, [](V x) { return x * conv(x.net->op(Concat{1}, {x, x}), 8); }),
            "concat conv+bias pointwise(mul)");
  EXPECT_EQ(layers({2, 8, 6}, [](V x) { return layer_norm(transpose(conv(conv(x, 8), 8), {0, 2, 1})); }),
            "copy conv+bias conv+bias norm");
}

TEST(Layouts, AGpuConvolvesInRowMajorOrderIfTheWeightsAreAnInput) {
  Net net;
  net.output(
      net.op(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}}, {net.input({2, 8, 6, 6}), net.input({16, 8, 3, 3})}));
  EXPECT_EQ(layers_of(lowered(net, "", gpu()).graph), "conv");
}

TEST(Layouts, ReadersShareACopy) {
  EXPECT_EQ(layers(stored_image, [](V x) { return conv(x, 8) * conv(x, 8); }),
            "copy conv+bias conv+bias pointwise(mul)");
}

TEST(Layouts, AReshapeCopiesOnlyWhenNoStridesWillDo) {
  EXPECT_EQ(layers({4, 6}, [](V x) { return relu(reshape(transpose(x, {1, 0}), {2, 3, 4})); }),
            "pointwise(relu)");
  EXPECT_EQ(layers({4, 6}, [](V x) { return mean(reshape(transpose(x, {1, 0}), {24}), {0}); }),
            "copy reduce");
  EXPECT_EQ(layers({4, 6}, [](V x) { return linear(transpose(x, {1, 0}), 8); }), "matmul+bias");
  EXPECT_EQ(layers({4, 6}, [](V x) { return linear(slice(x, 1, 0, 3, 2), 8); }), "copy matmul+bias");
}

TEST(Layouts, ABatchThatIsPartlyBroadcastIsCopied) {
  Net net;
  net.output(matmul(net.input({2, 3, 4, 5}), net.input({2, 1, 5, 4})));
  EXPECT_EQ(layers(net), "copy matmul");
}

TEST(Layouts, BlocksRunFromTheStemToTheLastPool) {
  Net net;
  const V x = max_pool(conv(net.input({1, 3, 8, 8}), 16));
  const V gate = sigmoid(conv(mean(x, {2, 3}), 16, {.kernel = 1}));
  net.output(linear(reshape(mean(conv(x * gate, 16, {.groups = 16}) + x, {2, 3}), {1, 16}), 4));
  const Graph graph = lowered(net, "-conv_layout=blocked", cpu()).graph;
  EXPECT_EQ(layers_of(graph),
            "conv+bias pool reduce conv+bias+sigmoid pointwise(mul) conv+bias+residual reduce matmul+bias");
  for (const std::string name : {"conv1", "pool1", "mul1", "conv3"})
    EXPECT_EQ(graph[layer(graph, name).outputs[0]].layout.block, 8);
}

}  // namespace
}  // namespace ridgeline::test
