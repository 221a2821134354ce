// What import makes of a graph. tests/cli/test_operators.py checks the operators' values.

#include <fmt/ranges.h>

#include "models/models.h"
#include "support/refusal.h"
#include "support/run_graph.h"

namespace ridgeline::testing {
namespace {

using Names = std::vector<std::string>;

/// Each node's operator, or for a Pointwise its last function.
std::string steps_of(const Graph& graph) {
  std::vector<std::string_view> steps;
  for (const Node& node : graph.nodes) {
    const auto* pointwise = std::get_if<Pointwise>(&node.op);
    steps.push_back(pointwise != nullptr ? name_of(pointwise->program.back().fn) : op_name(node.op));
  }
  return fmt::format("{}", fmt::join(steps, " "));
}

/// A model of `body`, which computes y from the tensors declared here.
Graph import_body(const std::string& body, int64_t opset = 17) {
  return open_text(R"(g (float[1,2,4,4] x, float[2,2] m, int64[2] late, bool flag) => (float[N] y)
      <float[2,2,1,1] w = {1,2,3,4}, float[2,2] k = {1,2,3,4}, float[2] v = {1,2}, float lo = {0}, float hi = {6},
       int64[1] one = {1}, int64[1] zero = {0}, int64[2] pair = {3,-1}, bool yes = {1}, int64[0] none = {},
       int64[2] huge = {4611686018427387904, 4}, float[4] twice = {1,1,2,2}> {)" +
                       body + "}",
                   opset)
      .import({});
}

TEST(Conversion, EmitsThePlainestForm) {
  const std::pair<std::string, std::string> rows[] = {
      {"y = Conv(x, w, v)", "conv"},
      {"y = Gemm<transB=1>(m, k, v)", "matmul add"},
      {"y = Gemm<transA=1, alpha=2.0, beta=3.0>(m, k, v)", "transpose matmul mul add"},
      {"y = BatchNormalization(x, v, v, v, v)", "mul add"},
      {"y = LayerNormalization(m, v, v)", "norm"},
      {"y = GlobalAveragePool(x)", "reduce"},
      {"a, y = Split<axis=1>(x)", "slice"},
      {"y = Flatten(x)", "reshape"},
      {"y = Clip(x, lo, hi)", "max min"},
      {"y = Clip(x, , hi)", "min"},
      {"y = HardSwish(x)", "hard_swish"},
      {"a = Identity(x) b = Dropout(a) y = Cast<to=1>(b)", ""},
      {"a = Exp(x) s = Shape(a) y = Expand(lo, s)", ""},
      {"y, unread = MaxPool<kernel_shape=[2,2]>(x)", "pool"},
      {"unread = Reshape(x, late) y = Relu(x)", "relu"},
  };
  for (const auto& [body, steps] : rows) EXPECT_EQ(steps_of(import_body(body)), steps) << body;
}

TEST(Conversion, RefusesWhatItDoesNotImplement) {
  struct Row {
    std::string body;
    std::vector<std::string_view> phrases;
    int64_t opset = 17;
  };
  const Row rows[] = {
      {"[sum] y = ReduceSum(x, late)", {"node 'sum' (ReduceSum)", "'late'", "more than sizes"}},
      {"y = Relu<slope=1.0>(x)", {"attribute 'slope'"}},
      {"y = Relu(x, x)", {"input 1"}},
      {"y = Add(x)", {"input 1 is missing"}},
      {"y = Softmax<axis=1.0>(x)", {"'axis'", "wrong type"}},
      {"y = Softmax<axis=4>(x)", {"axis 4"}},
      {"y = Concat(x, x)", {"'axis' is missing"}},
      {"y = ReduceSum<axes=[1]>(x)", {"attribute 'axes'", "opset 13"}, 13},
      {"y = ReduceMean(x, one)", {"input 1", "opset 17"}},
      {"y = ReduceMean<axes=[1,-3]>(x)", {"twice"}},
      {"a, y = Relu(x)", {"output 1", "'y'"}},
      {"y = MaxPool<kernel_shape=[2,2], strides=[0,1]>(x)", {"'strides'"}},
      {R"(y = Resize<coordinate_transformation_mode="sideways">(x, , twice))", {"sideways"}},
      {"s = SequenceConstruct(x) y = Relu(s)", {"'s'", "sequence"}},
      {"s = SequenceConstruct(x) y = SequenceAt(s, one)", {"position 1"}},
      {"y = SequenceConstruct(x)", {"output 'y'", "sequence"}},
      {"y, i = TopK(m, huge)", {"single value"}},
      {"y, a, b, c, d = BatchNormalization(x, v, v, v, v)", {"training"}, 11},
      {"y = Dropout(x, hi, yes)", {"training"}},
      {"a = Cast<to=17>(x) y = Relu(a)", {"Relu", "FLOAT8E4M3FN"}, 19},
      {"y = Reshape(x, pair)", {"1x2x4x4", "[3, -1]"}},
      {"y = Reshape(x, huge)", {"limit"}},
      {"y = ConstantOfShape(huge)", {"limit"}},
      {"y = Tile(m, huge)", {"limit"}},
      {"y = Range(lo, hi, lo)", {"delta"}},
      {"y = Slice(x, zero, one, one, zero)", {"step"}},
      {"y = Squeeze(x, one)", {"size 1"}},
      {"y = Gather(m, pair)", {"index 3"}},
      {"y = Add(x, m)", {"1x2x4x4", "2x2"}},
      {"y = ConvTranspose<group=0>(x, w)", {"0 groups"}},
      {R"(y = Einsum<equation="ij,jk->iq">(m, m))", {"'q'"}},
      {"y = Shape(x)", {"output 'y'", "f32", "i64"}},
  };
  for (const Row& row : rows) {
    EXPECT_TRUE(refuses([&] { import_body(row.body, row.opset); }, row.phrases)) << row.body;
  }
}

TEST(Conversion, RefusesABrokenGraph) {
  EXPECT_TRUE(refuses([] { import_body("y = Add(x, gone)"); }, {"'gone'", "no input"}));
  EXPECT_TRUE(refuses([] { import_body("a = Relu(y) y = Relu(a)"); }, {"'a'", "cycle"}));
  EXPECT_TRUE(refuses([] { import_body("y = Relu(x) y = Exp(x)"); }, {"'y'", "already"}));
  EXPECT_TRUE(refuses([] { import_body("a = Relu(x)"); }, {"nothing writes output 'y'"}));
}

TEST(Conversion, NamesAllUnsupportedOperatorsAtOnce) {
  const std::string body = R"(a = Wobble(x) b = Wobble(a) [odd] c = com.example.Relu(b)
      y = If<then_branch = t () => (d) { d = Twist(c) }, else_branch = e () => (c) {}>(yes))";
  EXPECT_TRUE(
      refuses([&] { import_body(body); }, {"Wobble", "1 more", "com.example.Relu (node 'odd')", "Twist"}));
}

TEST(Conversion, TakesOnlyKnownOpsets) {
  EXPECT_TRUE(refuses([] { import_body("y = Relu(x)", 6); }, {"opset 6", "version_converter"}));
  EXPECT_TRUE(refuses([] { import_body("y = Relu(x)", 99); }, {"opset 99"}));
}

TEST(Conversion, InlinesTheModelsFunctions) {
  const std::string head = R"(g (float[2] x) => (float[2] y) { y = local.Twice(x) }
      <domain: "local", opset_import: ["" : 17, "local" : 1]> Twice (a) => (b) )";
  EXPECT_EQ(steps_of(open_text(head + "{ b = Add(a, a) }").import({})), "add");
  EXPECT_TRUE(refuses([&] { open_text(head + "{ b = local.Twice(a) }"); }, {"function"}));
}

TEST(Conversion, AFunctionsAttributeHasItsDefaultUnlessItIsGiven) {
  const auto result = [](const std::string& call) {
    const Graph graph = open_text("g () => (float y) <float x = {-8}> { y = local." + call + R"((x) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]> Outer <p> (a) => (b) { b = local.Leak<s: float = @p>(a) }
        <domain: "local", opset_import: ["" : 16]> Leak <s: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @s>(a) })")
                            .import({});
    return graph[graph.outputs[0].value].constant->load().real_at(0);
  };
  EXPECT_EQ(result("Leak"), -4);
  EXPECT_EQ(result("Leak<s = 0.25>"), -2);
  EXPECT_EQ(result("Outer"), -4);
  EXPECT_EQ(result("Outer<p = 0.125>"), -1);
}

TEST(Conversion, RefusesFunctionsThatGrowPastTheLimitOrMeanOtherOperators) {
  std::string text =
      R"(g (float[2] x) => (float[2] y) { y = local.F30(x) } <domain: "local"> F0 (a) => (b) { b = Neg(a) })";
  for (int i = 1; i <= 30; ++i) {
    const std::string call = " = local.F" + std::to_string(i - 1);
    text.append(R"(<domain: "local"> F)")
        .append(std::to_string(i))
        .append(" (a) => (b) { t")
        .append(call)
        .append("(a) b")
        .append(call)
        .append("(t) }");
  }
  EXPECT_TRUE(refuses([&] { open_text(text); }, {"over 1000000 nodes"}));
  text = "y = Neg(x)";
  for (int i = 0; i < 22; ++i)
    text.insert(0, "y = local.Twice<body = b () => (float[2] y) { ").append(" }>(c)");
  text =
      "g (bool c, float[2] x) => (float[2] y) { " + text + R"( } <domain: "local"> Twice <body> (c) => (r) {
      r = If<then_branch: graph = @body, else_branch: graph = @body>(c) })";
  EXPECT_TRUE(refuses([&] { open_text(text); }, {"over 1000000 nodes"}));
  text = R"(g (float[2] x) => (float[2] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 11]> F (a) => (b) { b = Softmax(a) })";
  EXPECT_TRUE(refuses([&] { open_text(text); }, {"'F' uses Softmax of opset 11"}));
}

TEST(Conversion, RefusesACausalMaskThatNoPastAligns) {
  const std::string text = R"(g (float[1,2,8] q, float[1,5,8] k) => (float[1,2,8] y) {
      y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, k) })";
  EXPECT_TRUE(refuses([&] { open_text(text).import({}); }, {"2 queries", "5 keys"}));
}

TEST(Conversion, GivesEveryNodeItsOwnName) {
  const Graph graph = import_body("[same] a = Relu(x) [same] b = Exp(a) c = Neg(b) [Neg_2] y = Abs(c)");
  Names sources, tensors;
  for (const Node& node : graph.nodes) {
    sources.push_back(node.sources.at(0));
    tensors.push_back(graph[node.outputs[0]].name);
  }
  EXPECT_EQ(sources, (Names{"same", "same_1", "Neg_2_2", "Neg_2"}));
  EXPECT_EQ(tensors, (Names{"a", "b", "c", "y"}));
}

TEST(Conversion, KeepsOnlyLiveValuesAndEveryInput) {
  const Graph graph = import_body("a = Neg(v) y = Add(m, a)");
  EXPECT_EQ(graph.inputs.size(), 4);
  EXPECT_EQ(graph.values.size(), 6);
  EXPECT_EQ(graph[graph.nodes.at(0).inputs[1]].constant->load().reals(), (std::vector{-1.0, -2.0}));
}

TEST(Conversion, SizesAHugeConstantWithoutComputingIt) {
  const Graph graph =
      open_text("g () => (int64 y) <int64[2] s = {200000, 200000}> { a = ConstantOfShape(s) y = Size(a) }")
          .import({});
  EXPECT_EQ(run_graph(graph, {})[0].integers(), Shape{40000000000});
}

TEST(Conversion, FollowsTheBranchThatShapesChoose) {
  const OnnxModel model = open_text(R"(g (float[N] x) => (float[N] y) <int64 two = {2}> {
    n = Size(x)
    few = Less(n, two)
    y = If<then_branch = t () => (a) { a = Exp(x) }, else_branch = e () => (a) { a = Neg(x) }>(few)
  })");
  EXPECT_EQ(steps_of(model.import({{"x", {1}}})), "exp");
  EXPECT_EQ(steps_of(model.import({{"x", {5}}})), "neg");
  EXPECT_EQ(model.operator_counts().size(), 5);
}

TEST(Conversion, ScalesGroupsBeforeOpset21) {
  const Graph graph =
      open_text(R"(g (float[1,4] x) => (float[1,4] y) <float[2] s = {2,3}, float[2] b = {0,10}> {
    y = GroupNormalization<num_groups=2, epsilon=0.0>(x, s, b) })",
                18)
          .import({});
  EXPECT_EQ(run_graph(graph, {Tensor::of_reals(DType::f32, {1, 4}, {0, 2, 8, 4})})[0].reals(),
            (std::vector<double>{-2, 2, 13, 7}));
}

TEST(Conversion, PadsWithAnyInt64) {
  const Graph graph = open_text(R"(g (int64[1] x) => (int64[2] y)
      <int64[2] p = {1,0}, int64 v = {9007199254740993}> { y = Pad(x, p, v) })")
                          .import({});
  EXPECT_EQ(run_graph(graph, {Tensor::of_integers(DType::i64, {1}, {7})})[0].integers(),
            (Shape{9007199254740993, 7}));
}

class Symbols : public ::testing::Test {
 protected:
  const OnnxModel model =
      open_text(R"(g (float[batch,length,3] tokens, float[batch,length,1] mask, float[1] w)
      => (float[batch,length,3] y) <float[1] w = {2}> { y = Mul(tokens, mask) })");
};

TEST_F(Symbols, AreDeclaredWithoutInitializers) {
  ASSERT_EQ(model.inputs().size(), 2);
  EXPECT_EQ(model.inputs()[0].shape, (Shape{-1, -1, 3}));
  EXPECT_EQ(model.inputs()[0].symbols, (Names{"batch", "length", ""}));
  EXPECT_EQ(model.outputs()[0].shape_text(), "[batch, length, 3]");
}

TEST_F(Symbols, BindTheInputsThatShareThem) {
  const Graph graph = model.import({{"mask", {2, 5, 1}}});
  EXPECT_EQ(graph[graph.inputs[0].value].shape, (Shape{2, 5, 3}));
}

TEST_F(Symbols, MistakesAreExplained) {
  const auto importing = [&](const InputShapes& shapes) { return [&, shapes] { model.import(shapes); }; };
  EXPECT_TRUE(refuses(importing({}), {"[batch, length, 3]", "--shape tokens:1x1x3 --shape mask:1x1x1"}));
  EXPECT_TRUE(refuses(importing({{"token", {2, 5, 3}}}), {"'token'", "Did you mean 'tokens'"}));
  EXPECT_TRUE(refuses(importing({{"tokens", {2, 5}}}), {"'tokens'", "3 dimensions"}));
  EXPECT_TRUE(refuses(importing({{"tokens", {2, 5, 4}}}), {"2x5x4", "[batch, length, 3]"}));
  EXPECT_TRUE(
      refuses(importing({{"tokens", {2, 5, 3}}, {"mask", {2, 6, 1}}}), {"2x5x3 and 2x6x1 do not broadcast"}));
  EXPECT_TRUE(refuses(importing({{"tokens", {1 << 30, 1 << 30, 3}}}), {"'tokens'", "limit"}));
}

TEST(UnrankedInput, TakesAnyShapeButNeedsOne) {
  const OnnxModel model = open_text("g (float[] x) => (float[] y) { y = Relu(x) }");
  EXPECT_TRUE(refuses([&] { model.import({}); }, {"any shape", "--shape x:"}));
  const Graph graph = model.import({{"x", {2, 3}}});
  EXPECT_EQ(graph[graph.outputs[0].value].shape, (Shape{2, 3}));
}

}  // namespace
}  // namespace ridgeline::testing
