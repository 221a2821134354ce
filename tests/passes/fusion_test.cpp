#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "check.h"
#include "fusion_nets.h"
#include "knobs/route_text.h"
#include "ops/evaluate.h"
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_loop.h"

namespace ridgeline::test {
namespace {

const std::string in_halves = "-precision=fp16";
const std::string rotation = "neg mul,mul,add mul,mul,add concat";

/// Without the layers that only stand for its readers.
std::string without_readers(std::string text) {
  for (size_t at = 0; (at = text.find(" cumsum")) != std::string::npos;) text.erase(at, 7);
  return text;
}

std::string fused(FusionNet make, int64_t batch, int64_t length, const std::string& route = in_halves,
                  const DeviceInfo& device = fusing_gpu()) {
  Net net;
  make(net, batch, length);
  return without_readers(layers(net, route, device));
}

std::string fused(const Shape& shape, const std::function<V(V)>& make, const std::string& route = "") {
  return layers(shape, make, route, fusing_gpu());
}

TEST(FuseReaders, RotaryEmbeddingsAreBranchesInEitherSpelling) {
  EXPECT_EQ(fused(rotated_projections, 2, 5),
            "rms_norm+residual+sum fused_gemm(matmul " + rotation + " " + rotation + ")x3");
  EXPECT_EQ(fused(split_projection, 2, 5), "copy fused_gemm(matmul mul,mul,sub mul,mul,add concat)x2");
}

TEST(FuseReaders, GatedPairsAreBranchesWhetherOfTwoGemmsOrOfOne) {
  EXPECT_EQ(fused(swiglu, 2, 5), "norm fused_gemm(matmul silu mul)");
  EXPECT_EQ(fused(geglu, 2, 5), "copy fused_gemm(matmul gelu,mul)");
  EXPECT_EQ(fused(gated_convolution, 2, 5),
            "copy conv+bias fused_gemm(conv add leaky_relu)x2 fused_gemm(conv sigmoid,tanh,mul,add)");
}

TEST(FuseReaders, OperandsBroadcastAndSiblingsMergeWhateverFollows) {
  EXPECT_TRUE(fused(gated_matmul, 2, 5).ends_with("fused_gemm(matmul relu mul,mul,add)"));
  EXPECT_EQ(fused(sibling_convolutions, 2, 5), "copy conv+bias fused_gemm(conv silu add relu)x2");
}

TEST(FuseReaders, LeavesWhatWouldHaveNoQuickKernel) {
  EXPECT_EQ(fused(geglu, 2, 5, ""), "matmul+bias pointwise(gelu,mul)");
  DeviceInfo older = fusing_gpu();
  older.abilities.fused_gemms = false;
  EXPECT_EQ(fused(geglu, 2, 5, in_halves, older), "copy matmul+bias pointwise(gelu,mul)");
  EXPECT_EQ(fused(geglu, 1, 1, "", older), "fused_gemm(matmul gelu,mul)");
}

TEST(FuseReaders, LeavesPolesAndReadersOfOtherRows) {
  EXPECT_EQ(fused({2, 8}, [](V x) { return (x + 3.0) / linear(x, 8); }), "matmul+bias pointwise(add,div)");
  const auto shifted = [](V x) {
    const V y = linear(x, 8);
    return slice(y, 0, 0, 2) * slice(y, 0, 1, 2);
  };
  EXPECT_EQ(fused({3, 8}, shifted), "matmul+bias pointwise(mul)");
}

TEST(FuseReaders, LeavesAReaderThatNeedsAnotherLayerOfTheSums) {
  const auto gated = [](V x) {
    const V y = linear(x, 8);
    return y * x.net->op(CumSum{.axis = 1}, {y});
  };
  EXPECT_EQ(fused({2, 8}, gated), "matmul+bias cumsum pointwise(mul)");
}

TEST(FuseReaders, HalvesOfAConvolutionAreWrittenIntoTheirConcatenation) {
  Net net;
  const V y = relu(conv(net.input({1, 8, 4, 4}), 16, {.kernel = 1})), high = slice(y, 1, 8, 8);
  net.output(conv(net.op(Concat{1}, {slice(y, 1, 0, 8), high, high + relu(conv(high, 8))}), 8));
  const std::string found = layers(net, in_halves, fusing_gpu());
  EXPECT_EQ(found.find("concat"), std::string::npos) << found;
  EXPECT_EQ(found.find("pointwise"), std::string::npos) << found;
}

TEST(FusePrologues, ANormOfFewRowsIsPartOfItsMatmul) {
  EXPECT_EQ(fused(swiglu, 1, 3), "fused_gemm(norm cast matmul silu mul)");
  EXPECT_EQ(fused(rotated_projections, 1, 1, ""),
            "fused_gemm(add rms_norm cast matmul " + rotation + " " + rotation + ")x4");
}

TEST(FuseLoops, ANormTakesInTheWorkOnBothSides) {
  EXPECT_EQ(fused(modulated_norm, 2, 5), "fused_loop(mul add norm add,mul,add)x2");
  EXPECT_EQ(fused(embeddings, 2, 5), "fused_loop(gather gather add,add norm)");
  EXPECT_EQ(fused(interleaved_rotation, 2, 5), "fused_loop(rms_norm neg concat mul,mul,add concat)");
  EXPECT_EQ(fused(row_reductions, 2, 5, in_halves + " -share_launches=off"),
            "fused_loop(mul,add softmax mul reduce) fused_loop(reduce mul reduce add,sqrt sub,div)");
}

TEST(FuseLoops, LookupsAndTheirConcatenationAreOneLayer) {
  EXPECT_EQ(fused(embedding_bags, 2, 5), "fused_loop(relu gather gather gather gather gather reduce concat)");
  EXPECT_EQ(fused(shuffles, 2, 5), "fused_loop(concat mul gather relu add)x2");
}

TEST(FuseLoops, ANormStaysApartFromWhatMixesItsRows) {
  const auto across = [](V x) {
    const V y = layer_norm(x);
    return slice(y, 0, 0, 3) * slice(y, 0, 1, 3);
  };
  EXPECT_EQ(fused({4, 8}, across), "norm pointwise(mul)");
  EXPECT_EQ(fused({8, 8}, [](V x) { return transpose(layer_norm(x), {1, 0}) * x; }), "norm pointwise(mul)");
}

TEST(ShareLaunches, IndependentLoopsAreSectionsOfOne) {
  const std::string head = "rms_norm neg concat mul,mul,add";
  EXPECT_EQ(fused(normalised_heads, 2, 5),
            "copy fused_gemm(matmul)x2 fused_loop(" + head + " " + head + ")x2");
}

/// A state finds its caches by them.
TEST(ShareLaunches, LeavesTheCopiesAndConcatenationsOfCaches) {
  Net net;
  const Size past(Symbol{0, 0, 512, 9});
  const V x = net.input({1, 2, 1, 8}), k = net.op(Concat{2}, {net.input({1, 2, past, 8}), x}),
          v = net.op(Concat{2}, {net.input({1, 2, past, 8}), x});
  net.output(net.op(Attention{}, {x, k, v})).output(k).output(v);
  const Route route = parse_route(in_halves);
  const Graph graph = lower(net.graph, route, fusing_gpu(), {}).graph;
  EXPECT_EQ(std::ranges::count_if(graph.nodes, is_fused_loop, &Node::op), 0) << layers_of(graph);
}

TEST(Fusion, OpenSizesFuseAsFixedOnesDo) {
  for (const FusionNet make : {split_projection, normalised_heads, interleaved_rotation, modulated_norm,
                               embeddings, embedding_bags, sibling_convolutions, gated_convolution}) {
    Net net;
    make(net, Size(Symbol{0, 1, 64, 2}), Size(Symbol{1, 1, 512, 5}));
    EXPECT_EQ(without_readers(layers_of(lower(net.graph, parse_route(in_halves), fusing_gpu(), {}).graph)),
              fused(make, 2, 5));
  }
}

/// The builder checks a large layer at a few elements.
TEST(Fusion, SampledElementsAreThoseOfTheWhole) {
  for (const FusionNet make : {rotated_projections, normalised_heads, gated_convolution, embedding_bags}) {
    Net net;
    make(net, 1, 3);
    const Graph graph = lowered(net, in_halves, fusing_gpu()).graph;
    for (const Node& node : graph.nodes) {
      if (!is_fused_loop(node.op) && !FusedGemm::of(node.op)) continue;
      OptionalTensors inputs;
      for (const ValueId id : node.inputs) {
        inputs.emplace_back();
        if (id == no_value) continue;
        std::vector<double> values(element_count(graph[id].shape));
        for (double& value : values) value = static_cast<double>(net.random() % 300) / 100;
        inputs.back() = Tensor::of_reals(graph[id].type, graph[id].shape, values);
      }
      const Tensors whole = evaluate(node.op, inputs);
      for (size_t i = 0; i < whole.size(); ++i) {
        const Indices wanted{whole[i].count() - 1, 0, 9, whole[i].count() / 2};
        const std::vector<double> sampled = evaluate_elements(node.op, inputs, i, wanted);
        for (size_t k = 0; k < wanted.size(); ++k)
          EXPECT_NEAR(sampled[k], whole[i].real_at(wanted[k]), 1e-3 * std::abs(sampled[k]))
              << summary_of(node);
      }
    }
  }
}

TEST(OpenRows, AMatmulWhoseDepthIsOpenIsLowered) {
  Net net;
  const V x = net.input({3, Size(Symbol{0, 8, 8, 8}) + Size(Symbol{1, 0, 64, 0})});
  net.output(matmul(x, net.weights({8, 16})));
  for (const char* route : {"", "-precision=fp16 -weight_precision=int4"})
    EXPECT_NO_THROW(lower(net.graph, parse_route(route), fusing_gpu(), {}));
}

}  // namespace
}  // namespace ridgeline::test
