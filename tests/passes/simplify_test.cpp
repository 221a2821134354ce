#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "check.h"
#include "knobs/route_text.h"

namespace ridgeline::test {
namespace {

TEST(Simplify, RemovesWhatDoesNothing) {
  const auto idle = [](V x) {
    const V zeros = x.net->constant({3}, {0, 0, 0});
    const V same = call(Fn::pow, {cast((zeros + x) * 1.0 / 1.0 - 0.0, DType::f32), 1.0});
    const V back = transpose(transpose(reshape(reshape(same, {6}), {2, 3}), {1, 0}), {1, 0});
    return x.net->op(Concat{0}, {slice(expand(back, {2, 3}), 0, 0, 2), slice(x, 0, 0, 0)});
  };
  Net net;
  const Graph graph = lowered(net.output(idle(net.input({2, 3})))).graph;
  EXPECT_TRUE(graph.nodes.empty());
  EXPECT_EQ(graph.outputs[0].value, graph.inputs[0].value);
}

TEST(Simplify, MakesAnOuterProductElementwise) {
  EXPECT_EQ(layers({2, 5, 1}, [](V x) { return relu(matmul(x, x.net->input({3, 1, 1, 4}))); }),
            "pointwise(mul,relu)");
}

TEST(Simplify, KeepsWhatOnlyLooksIdle) {
  EXPECT_EQ(layers({3}, [](V x) { return 0.0 - x; }), "pointwise(sub)");
  EXPECT_EQ(layers({3}, [](V x) { return 1.0 / x; }), "pointwise(div)");
  EXPECT_EQ(layers({3}, [](V x) { return x + x.net->constant({3}, {0, -HUGE_VAL, 0}); }), "pointwise(add)");
  EXPECT_EQ(layers({3}, [](V x) { return x + x.net->constant({2, 3}, {0, 0, 0, 0, 0, 0}); }), "copy");
  EXPECT_EQ(layers({3}, [](V x) { return slice(x, 0, 2, 3, -1); }), "copy");
  EXPECT_EQ(layers({3}, [](V x) { return cast(cast(x, DType::f16), DType::f32); }), "pointwise(cast,cast)");
}

TEST(Simplify, KeepsOneCopyOfABroadcastConstant) {
  Net net;
  const V x = net.input({9, 4, 5});
  const Graph graph = lowered(net.output(x + expand(net.weights({4, 5}), {9, 4, 5}))).graph;
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(element_count(graph[graph.nodes[0].inputs[1]].shape), 4 * 5);
}

TEST(Simplify, DropsDeadNodesAndSharesEqualOnes) {
  const auto twice = [](V x) {
    softmax(x);
    return softmax(x * 2.0) + softmax(x * 2.0);
  };
  EXPECT_EQ(layers({2, 4}, twice), "pointwise(mul) softmax pointwise(add)");
  EXPECT_EQ(layers({4}, [](V x) { return 1.0 / (x * 0.0) + 1.0 / (x * -0.0); }),
            "pointwise(mul,div,mul,div,add)");
}

TEST(Simplify, TakesAProductOfLevelsInFloatsIfItsSumsAreOnlyCast) {
  const auto type_of_product = [](DType levels, int64_t depth, bool sums_are_read,
                                  const std::string& route = "") {
    Net net;
    const V x = cast(net.input({2, depth}, levels), DType::i32) - cast(net.input({}, levels), DType::i32);
    const V sums =
        matmul(x, net.constant({depth, 1}, std::vector<double>(depth, -200), DType::i32)).named("product");
    net.output(cast(sums, DType::f32));
    if (sums_are_read) net.output(sums);
    const Graph graph = lowered(net, route).graph;
    return graph[layer(graph, "product").outputs[0]].type;
  };
  EXPECT_EQ(type_of_product(DType::u8, 64, false), DType::f32);
  EXPECT_EQ(type_of_product(DType::u8, 64, false, "-precision=fp16"), DType::f32);
  EXPECT_EQ(type_of_product(DType::u8, 64, true), DType::i32);
  EXPECT_EQ(type_of_product(DType::i16, 64, false), DType::i32);
  EXPECT_EQ(type_of_product(DType::u8, 50000, false), DType::i32);
}

TEST(Simplify, WritesSmallPowersAsProducts) {
  const auto power = [](double exponent) {
    return layers({8}, [=](V x) { return call(Fn::pow, {x, exponent}); });
  };
  EXPECT_EQ(power(2), "pointwise(mul)");
  EXPECT_EQ(power(3), "pointwise(mul,mul)");
  EXPECT_EQ(power(4), "pointwise(mul,mul)");
  EXPECT_EQ(power(0.5), "pointwise(sqrt)");
  EXPECT_EQ(power(-0.5), "pointwise(sqrt,div)");
  EXPECT_EQ(power(-1), "pointwise(div)");
  EXPECT_EQ(power(2.5), "pointwise(pow)");
  EXPECT_EQ(layers({8}, [](V x) { return call(Fn::pow, {2.0, x}); }), "pointwise(pow)");
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  Net net;
  net.output(call(Fn::exp, {expand(net.input({1, 4}), {8, 4})}).named("exp") * net.input({8, 4}));
  const Graph graph = lowered(net).graph;
  EXPECT_EQ(layers_of(graph), "pointwise(exp) pointwise(mul)");
  EXPECT_EQ(graph[layer(graph, "exp").outputs[0]].shape, (Shape{1, 4}));
}

TEST(Simplify, FoldsOnlyZeroSpatialPaddingIntoAConvolution) {
  const auto padded = [](const Pad& pad) {
    return layers({1, 8, 5, 5}, [&](V x) { return conv(x.net->op(pad, {x}), 8); }, "-conv_layout=row_major");
  };
  EXPECT_EQ(padded({.begin = {0, 0, 1, 0}, .end = {0, 0, 2, 1}}), "conv+bias");
  EXPECT_EQ(padded({.begin = {0, 0, 1, 0}, .end = {0, 0, 2, 1}, .value = 1}), "pad conv+bias");
  EXPECT_EQ(padded({Pad::Mode::reflect, {0, 0, 1, 1}, {0, 0, 1, 1}}), "pad conv+bias");
  EXPECT_EQ(padded({.begin = {0, 1, 0, 0}, .end = {0, 0, 0, 0}}), "pad conv+bias");
}

TEST(Simplify, ReadsConsecutiveIndicesInPlace) {
  const auto gathered = [](const std::vector<double>& indices) {
    return layers({4, 3}, [&](V x) {
      return relu(x.net->op(Gather{0}, {x, x.net->constant({2}, indices, DType::i64)}));
    });
  };
  EXPECT_EQ(gathered({1, 2}), "pointwise(relu)");
  EXPECT_EQ(gathered({-2, -1}), "pointwise(relu)");
  EXPECT_EQ(gathered({-1, 0}), "gather pointwise(relu)");
  EXPECT_EQ(gathered({3, 4}), "gather pointwise(relu)");
  EXPECT_EQ(gathered({2, 1}), "gather pointwise(relu)");
}

TEST(Simplify, FindsReductionsAndBroadcastsInPoolsAndResizes) {
  const auto pooled = [](V x) {
    const V pixel = x.net->op(Pool{Pool::Kind::average, {3, 4}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}, {x});
    return x * x.net->op(Resize{.mode = Resize::Mode::cubic, .sizes = x.shape(), .scales = {1, 1, 3, 4}},
                         {pixel});
  };
  EXPECT_EQ(layers({2, 2, 3, 4}, pooled), "reduce pointwise(mul)");
}

TEST(Simplify, SeesThroughReshapesAroundATranspose) {
  const auto keys = [](V x) {
    const V k = transpose(x, {0, 2, 1, 3});
    return transpose(reshape(transpose(reshape(k, {6, 5, 4}), {0, 2, 1}), {2, 3, 4, 5}), {0, 3, 1, 2});
  };
  EXPECT_EQ(layers({2, 5, 3, 4}, keys), "");
}

TEST(Simplify, LeavesNoEmptyLayerWhateverTheRoute) {
  EXPECT_EQ(layers({0, 4}, [](V x) { return relu(linear(x, 8)); }, "-simplify=off"), "");
  EXPECT_EQ(layers({0, 4}, [](V x) { return sum(relu(x), {0}); }), "");
}

TEST(Simplify, OutputsMayBeInputsConstantsOrEachOther) {
  Net net;
  const V x = net.input({2, 4});
  net.input({3});
  const V y = linear(x, 8);
  net.output(x).output(net.weights({3})).output(y).output(y).output(reshape(y, {16}));
  EXPECT_EQ(layers(net), "matmul+bias");
  EXPECT_EQ(layers(net, "-precision=fp16"), "copy matmul+bias copy");
}

TEST(Lower, NeverLoadsWeightsInFp32AndScansThemOnceInFp16) {
  int loads = 0;
  Net net;
  const auto weights = [&](uint64_t id) {
    return V{&net, net.graph.add_constant(Constant(DType::f32, {128, 128}, {0x9a55e5, id}, [&loads] {
               ++loads;
               return Tensor::of_reals(DType::f32, {128, 128}, std::vector<double>(128 * 128, 0.25));
             }))};
  };
  const V x = net.input({4, 128});
  net.output((matmul(x, weights(1)) * net.weights({128})) * matmul(x, transpose(weights(2), {1, 0})));
  EXPECT_EQ(layers_of(lower(net.graph, {}, gpu()).graph), "matmul pointwise(mul)");
  EXPECT_EQ(loads, 0);
  const Route narrow = parse_route("-precision=fp16");
  lower(net.graph, narrow, gpu());
  loads = 0;
  lower(net.graph, narrow, gpu());
  EXPECT_EQ(loads, 0);
}

TEST(Lower, TakesVeryLongChains) {
  Net net;
  V x = matmul(net.input({2, 80}), net.weights({80, 80}));
  for (int i = 0; i < 600; ++i)
    x = reshape(x * (i % 2 == 0 ? 2 : 0.5), i % 2 == 0 ? Shape{160} : Shape{2, 80});
  const Graph graph = lowered(net.output(x)).graph;
  EXPECT_LT(std::ranges::count_if(graph.nodes, [](const Node& node) { return !is_view(node.op); }), 100);
}

TEST(Names, AreUniqueAndDoNotDependOnTheRoute) {
  Net net;
  net.output(relu(conv(net.input({1, 3, 6, 6}), 8).named("stem")));
  const auto names = [&](const std::string& route) {
    std::string text;
    for (const Node& node : lowered(net, route).graph.nodes) text += node.name + " ";
    return text;
  };
  EXPECT_EQ(names(""), "stem:copy stem stem:copy2 ");
  EXPECT_EQ(names("-precision=fp16"), "stem:pad stem stem:copy ");
  EXPECT_EQ(names("-conv_layout=row_major -fuse_conv_activation=off"), "stem relu1 ");
  const Graph graph = lowered(net).graph;
  EXPECT_EQ(layer(graph, "stem").sources, (std::vector<std::string>{"stem", "relu1"}));
}

TEST(Names, AvoidThoseThatTheModelUses) {
  Net net;
  net.output(softmax(conv(net.input({1, 8, 4, 4}), 8).named("a")).named("a:copy"));
  const Graph graph = lowered(net).graph;
  EXPECT_TRUE(std::holds_alternative<Softmax>(layer(graph, "a:copy").op));
}

}  // namespace
}  // namespace ridgeline::test
