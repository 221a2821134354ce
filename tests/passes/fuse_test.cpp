#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "check.h"

namespace ridgeline::test {
namespace {

const Shape image{2, 8, 5, 5};
const std::string plain = "-conv_layout=row_major";

TEST(Epilogues, AResidualBlockIsItsConvolutions) {
  const auto block = [](V x) { return relu(x + batch_norm(conv(clip(batch_norm(conv(x, 8)), 0, 6), 8))); };
  EXPECT_EQ(layers(image, block, plain), "conv+bias+clip conv+bias+residual+relu");
  EXPECT_EQ(
      layers(
          image,
          [](V x) { return (conv(x, 8) - x.net->weights({8, 1, 1})) / x.net->weights({1, 8, 1, 1}, 0.3, 1); },
          plain),
      "conv+bias");
}

TEST(Epilogues, KeepTheOrderOfOperations) {
  EXPECT_EQ(layers(image, [](V x) { return relu(conv(x, 8)) + x; }, plain), "conv+bias+relu pointwise(add)");
  EXPECT_EQ(layers(
                image, [](V x) { return batch_norm(relu(conv(x, 8))); }, plain),
            "conv+bias+relu pointwise(mul,add)");
  EXPECT_EQ(layers(image, [](V x) { return (conv(x, 8) + x) * 2.0; }, plain), "conv+bias+residual+(mul)");
  EXPECT_EQ(layers(image, [](V x) { return relu(sigmoid(conv(x, 8))); }, plain), "conv+bias+(sigmoid,relu)");
  EXPECT_EQ(layers(image, [](V x) { return clip(conv(x, 8), 1, -1); }, plain), "conv+bias+(max,min,min)");
  EXPECT_EQ(layers(image, [](V x) { return 2.0 - conv(x, 8); }, plain), "conv+bias+(sub)");
}

TEST(Epilogues, TakeOnlyWhatVariesByChannel) {
  EXPECT_EQ(layers(
                {1, 8, 8, 8}, [](V x) { return conv(x, 8) * x.net->weights({8}); }, plain),
            "conv+bias pointwise(mul)");
  EXPECT_EQ(layers({8, 8}, [](V x) { return linear(x, 8) * x.net->weights({8, 1}); }),
            "matmul+bias pointwise(mul)");
  EXPECT_EQ(layers({8, 8}, [](V x) { return transpose(linear(x, 8), {1, 0}) * x.net->weights({8}); }),
            "matmul+bias pointwise(mul)");
  EXPECT_EQ(layers({4, 2}, [](V x) { return linear(x, 2) / x.net->constant({2}, {1, 0}); }),
            "matmul+bias pointwise(div)");
  EXPECT_EQ(layers(
                image, [](V x) { return conv(x, 8) + mean(x, {2, 3}); }, plain)
                .find("residual"),
            std::string::npos);
}

TEST(Epilogues, LeaveAScaleThatFp16WeightsCannotHold) {
  const auto scaled = [](double spread, Fn fn, double scale) {
    Net net(DType::f16);
    const V x = net.input({4, 8}) * (spread > 1 ? 0x1p-10 : 0x1p10);
    net.output(call(fn, {matmul(x, net.weights({8, 8}, spread)), scale}));
    return layers(net);
  };
  EXPECT_EQ(scaled(100, Fn::mul, 4), "pointwise(mul) matmul");
  EXPECT_EQ(scaled(100, Fn::div, 4096), "pointwise(mul) matmul");
  EXPECT_EQ(scaled(100, Fn::mul, 4096), "pointwise(mul) matmul+(mul)");
  EXPECT_EQ(scaled(100, Fn::div, 0x1p-12), "pointwise(mul) matmul+(div)");
  EXPECT_EQ(scaled(0.01, Fn::div, 4096), "pointwise(mul) matmul+(div)");
}

TEST(Epilogues, LeaveAnExtremeScale) {
  const auto scaled = [](double before, Fn fn, double scale) {
    return layers({4, 8},
                  [=](V x) { return call(fn, {matmul(x * before, x.net->weights({8, 8}, 100)), scale}); });
  };
  EXPECT_EQ(scaled(1e-9, Fn::div, 1e-9), "pointwise(mul) matmul");
  EXPECT_EQ(scaled(1e-20, Fn::div, 1e-37), "pointwise(mul) matmul+(div)");
  EXPECT_EQ(scaled(1e-20, Fn::mul, 1e37), "pointwise(mul) matmul+(mul)");
  EXPECT_EQ(scaled(1e30, Fn::mul, 1e-44), "pointwise(mul) matmul pointwise(mul)");
}

TEST(Epilogues, LeaveAResultThatOthersRead) {
  const auto tapped = [](V x) {
    const V y = conv(x, 8);
    x.net->output(y);
    return relu(y);
  };
  EXPECT_EQ(layers(image, tapped, plain), "conv+bias pointwise(relu)");
}

TEST(Epilogues, ReachThroughTheReshapesAroundAGemm) {
  const auto gemm = [](V x, int64_t columns) {
    return reshape(linear(reshape(x, {6, x.shape()[2]}), columns), {2, 3, columns});
  };
  EXPECT_EQ(layers({2, 3, 8}, [&](V x) { return x + gemm(spelled_gelu(gemm(x, 16)), 8); }),
            "matmul+bias+gelu matmul+bias+residual");
}

TEST(Epilogues, AConvNextBlockHasNoCopies) {
  const auto block = [](V x) {
    x = conv(x, 8, {.kernel = 4, .stride = 4, .pad = 0});
    const V rows = layer_norm(transpose(conv(x, 8, {.groups = 8}), {0, 2, 3, 1}));
    return mean(
        x.net->weights({8, 1, 1}) * transpose(linear(spelled_gelu(linear(rows, 16)), 8), {0, 3, 1, 2}) + x,
        {2, 3});
  };
  for (const std::string route : {"", "-precision=fp16"}) {
    EXPECT_EQ(layers({2, 3, 12, 12}, block, route),
              "copy matmul+bias conv+bias norm matmul+bias+gelu matmul+bias+residual reduce");
  }
}

TEST(Residuals, GoToTheNormOnAGpuAndTheMatMulOnACpu) {
  const auto block = [](V x) {
    const V sum = x + linear(x, 8);
    return sum * layer_norm(sum);
  };
  EXPECT_EQ(layers({4, 8}, block), "matmul+bias norm+residual+sum pointwise(mul)");
  EXPECT_EQ(layers({4, 8}, block, "", cpu()), "matmul+bias+residual norm pointwise(mul)");
  EXPECT_EQ(layers({4, 8}, block, "-residual_into=norm", cpu()),
            "matmul+bias norm+residual+sum pointwise(mul)");
  EXPECT_EQ(layers({4, 8}, block, "-residual_into=none"), "matmul+bias pointwise(add) norm pointwise(mul)");
}

TEST(Residuals, ANormMovesAheadOfTheSumsOtherReaders) {
  const auto block = [](V x) {
    const V sum = x + softmax(x);
    x.net->output(softmax(sum));
    return layer_norm(sum);
  };
  EXPECT_EQ(layers({4, 8}, block), "softmax norm+residual+sum softmax");
  EXPECT_EQ(layers({4, 8}, [](V x) { return layer_norm(x + mean(x, {0})); }), "reduce pointwise(add) norm");
}

TEST(Siblings, MergeUnlessThatCostsACopyOrChangesOne) {
  EXPECT_EQ(layers({4, 8}, [](V x) { return linear(x, 8, false) * linear(x, 8); }),
            "matmul+bias pointwise(mul)");
  EXPECT_EQ(layers({4, 8}, [](V x) { return layer_norm(linear(x, 8)) * linear(x, 8); }).find("copy"),
            std::string::npos);
  const auto named = [](V x) {
    const V gate = linear(x, 8, false).named("gate");
    return gate * linear(x, 8, false);
  };
  EXPECT_EQ(layers({4, 8}, named, "-precision=fp16 -precision@gate=fp32"),
            "matmul copy matmul pointwise(mul)");
}

TEST(Pointwise, FusesChainsWithTheirScalars) {
  Net net;
  const V x = net.input({4, 8});
  const V y = call(Fn::tanh, {x * 2.0});
  const Graph graph = lowered(net.output((y + 1.0) * y - x)).graph;
  EXPECT_EQ(layers_of(graph), "pointwise(mul,tanh,add,mul,sub)");
  EXPECT_EQ(graph.nodes[0].inputs.size(), 1);
}

TEST(Pointwise, InlinesIntegersExactlyAndKeepsTheRank) {
  Net net;
  const int64_t odd = (int64_t{1} << 53) + 1;
  const V big{&net, net.graph.add_constant(Constant(Tensor::of_integers(DType::i64, {}, {odd})))};
  net.output(call(Fn::mod, {net.input({4}, DType::i64) + big, 2.0}));
  net.output(net.input({4}) * net.constant({1, 1}, {2}));
  EXPECT_EQ(layers(net), "pointwise(add,mod) pointwise(mul)");
}

TEST(Pointwise, NeverFormsACycle) {
  const auto around = [](V x) {
    const V y = sigmoid(x);
    return y * softmax(y);
  };
  EXPECT_EQ(layers({4, 8}, around), "pointwise(sigmoid) softmax pointwise(mul)");
}

TEST(Pointwise, RepeatsOnlyCheapWorkOnASmallOperand) {
  EXPECT_EQ(layers({4, 8}, [](V x) { return x * (mean(x, {1}) + 1.0); }), "reduce pointwise(add,mul)");
  EXPECT_EQ(layers({4, 8}, [](V x) { return x * sigmoid(mean(x, {1}) + 1.0); }),
            "reduce pointwise(add,sigmoid) pointwise(mul)");
}

TEST(Convolutions, PatchesAreAMatMulBehindOneCopy) {
  const auto embed = [](V x) {
    return layer_norm(
        transpose(reshape(conv(x, 8, {.kernel = 4, .stride = 4, .pad = 0}), {2, 8, 4}), {0, 2, 1}));
  };
  EXPECT_EQ(layers({2, 3, 8, 8}, embed, "-precision=fp16"), "copy matmul+bias norm");
  EXPECT_EQ(layers({2, 3, 9, 11}, embed, "", cpu()), "copy matmul+bias norm");
  EXPECT_EQ(layers({2, 8, 8, 8}, embed), "copy conv+bias norm");
  EXPECT_EQ(layers({2, 8, 8, 8}, embed, "-patch_conv=matmul"), "copy matmul+bias norm");
  EXPECT_EQ(
      layers({2, 4, 1, 1}, [](V x) { return conv(x, 8, {.kernel = 1}); }, "-conv_1x1=matmul"), "conv+bias");
}

Shape weights_of(const Shape& input, const ConvOptions& options, const std::string& route,
                 const DeviceInfo& device = gpu()) {
  Net net;
  const Graph graph = lowered(net.output(mean(conv(net.input(input), 8, options), {2})), route, device).graph;
  const std::string text = layers_of(graph);
  EXPECT_TRUE(text == "pad conv+bias reduce" || text == "copy conv+bias reduce") << text;
  return graph[layer(graph, "conv1").inputs[Conv::w]].shape;
}

TEST(Convolutions, AStemTakesOneKernelToPrepare) {
  const Shape rgb{2, 3, 12, 12};
  const ConvOptions stem{.kernel = 7, .stride = 2};
  EXPECT_EQ(weights_of(rgb, stem, "-precision=fp16"), (Shape{8, 16, 4, 4}));
  EXPECT_EQ(weights_of(rgb, {.kernel = 7}, "-precision=fp16"), (Shape{8, 8, 7, 7}));
  EXPECT_EQ(weights_of(rgb, {}, "-precision=fp16"), (Shape{8, 4, 3, 3}));
  EXPECT_EQ(weights_of(rgb, stem, "-precision=fp16 -stem=pad4"), (Shape{8, 4, 7, 7}));
  EXPECT_EQ(weights_of(rgb, stem, "-precision=bf16 -stem=pad8"), (Shape{8, 8, 7, 7}));
  EXPECT_EQ(weights_of(rgb, stem, "-precision=fp16 -stem=space_to_depth"), (Shape{8, 16, 4, 4}));
  EXPECT_EQ(weights_of(rgb, {.stride = 2}, "-precision=fp16 -stem=space_to_depth"), (Shape{8, 16, 2, 2}));
  EXPECT_EQ(weights_of({2, 3, 11, 12}, stem, "-precision=fp16 -stem=space_to_depth"), (Shape{8, 4, 7, 7}));
  EXPECT_EQ(weights_of(rgb, stem, "-precision=tf32"), (Shape{8, 3, 7, 7}));
  EXPECT_EQ(weights_of(rgb, stem, "-precision=fp16", cpu()), (Shape{8, 3, 7, 7}));
}

TEST(Convolutions, LoseTapsThatOnlyReadPadding) {
  EXPECT_EQ(weights_of({1, 8, 4, 4}, {.dilation = 4}, ""), (Shape{8, 8, 1, 1}));
  EXPECT_EQ(weights_of({1, 8, 4, 4}, {.dilation = 3}, ""), (Shape{8, 8, 3, 3}));
  EXPECT_EQ(weights_of({1, 8, 3, 7}, {.kernel = 5, .dilation = 3}, ""), (Shape{8, 8, 1, 5}));
  EXPECT_EQ(weights_of({1, 8, 4}, {.kernel = 5, .dilation = 2}, ""), (Shape{8, 8, 3}));
}

}  // namespace
}  // namespace ridgeline::test
