#include "ir/emit.h"

#include "../ops/expect.h"
#include "base/error.h"
#include "ops/fusions/fused_norm.h"
#include "support/run_graph.h"

namespace ridgeline::testing {
namespace {

using enum DType;

/// A constant too large to be folded at once, which counts how often it is loaded.
ValueId add_weights(Graph& graph, int& loads, const char* identity = "weights") {
  return graph.add_constant(Constant(f32, {100, 100}, hash_of(identity), [&loads] {
    ++loads;
    return counting({100, 100});
  }));
}

TEST(Emit, AppendsANodeThatRuns) {
  Graph graph;
  const ValueId x = graph.add_input("x", {f32, {1, 2}});
  const ValueId doubled = emit(graph, Fn::mul, {x, add_scalar(graph, 2, f32)}, {"mul"});
  const std::vector<ValueId> both =
      emit_all(graph, FusedNorm{{{}, 1, 0}, true}.op(), {x, no_value, no_value, doubled}, {"norm"});
  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.nodes[1].sources, std::vector<std::string>{"norm"});
  graph.outputs = {{"y", both[0]}, {"sum", both[1]}};
  const std::vector<Tensor> outputs = run_graph(graph, {counting({1, 2})});
  EXPECT_TRUE(matches(outputs[0], floats({1, 2}, {-1, 1})));
  EXPECT_TRUE(matches(outputs[1], floats({1, 2}, {3, 6})));
}

TEST(Emit, LooksUpBroadcastIndicesOnce) {
  const Tensor table = counting({4, 5, 6});
  for (const Tensor& few : {longs({}, {2}), longs({3}, {1, -1, 0}), longs({2, 1}, {3, 0})}) {
    for (int64_t axis = 0; axis < 3; ++axis) {
      Graph graph;
      const ValueId indices = emit(graph, Expand{{7, 2, 3}}, {graph.add_constant(Constant(few))}, {});
      const ValueId found = emit(graph, Gather{axis}, {graph.add_constant(Constant(table)), indices}, {});
      const Constant rows = graph[found].constant.value_or(Constant(few));
      EXPECT_TRUE(gives(Gather{axis}, {table, evaluate(Expand{{7, 2, 3}}, {few})[0]}, rows.load()));
      EXPECT_EQ(rows.before_broadcast().value_or(rows).load().count(),
                few.count() * table.count() / table.shape()[axis]);
    }
  }
}

TEST(Emit, ARefusalLeavesTheGraphAsItWas) {
  Graph graph;
  const ValueId x = graph.add_input("x", {f32, {2}});
  EXPECT_THROW(emit(graph, Softmax{1}, {x}, {"softmax"}), UserError);
  EXPECT_THROW(emit(graph, Fn::add, {x, no_value}, {"add"}), UserError);
  EXPECT_EQ(graph.values.size(), 1);
  EXPECT_TRUE(graph.nodes.empty());
}

TEST(Emit, SmallConstantsAreKnownByTheirElements) {
  Graph graph;
  const ValueId sum = emit(graph, Fn::add, {add_scalar(graph, 2, i64), add_scalar(graph, 3, i64)}, {"add"});
  EXPECT_TRUE(graph.nodes.empty());
  EXPECT_EQ(graph[sum].constant->id(), Constant(longs({}, {5})).id());
}

TEST(Emit, LargeConstantsWaitToBeLoadedAndAreNotKept) {
  Graph graph;
  int loads = 0;
  const ValueId scaled =
      emit(graph, Fn::mul, {add_weights(graph, loads), add_scalar(graph, 2, f32)}, {"mul"});
  const ValueId turned = emit(graph, Transpose{{1, 0}}, {scaled}, {"transpose"});
  EXPECT_TRUE(graph.nodes.empty());
  EXPECT_EQ(loads, 0);
  for (int i = 1; i <= 3; ++i) {
    EXPECT_EQ(graph[turned].constant->load().real_at(1), 202);
    EXPECT_EQ(loads, i);
  }
}

TEST(Emit, ARecipesIdFollowsItsOperatorInputsAndOutput) {
  const auto id_of = [](Fn fn, const char* weights, size_t output) {
    Graph graph;
    int loads = 0;
    Pointwise op = Pointwise::apply(fn, {f32});
    op.results.push_back(0);
    const ValueId result = emit_all(graph, op, {add_weights(graph, loads, weights)}, {"node"})[output];
    return graph[result].constant->id();
  };
  EXPECT_EQ(id_of(Fn::neg, "a", 0), id_of(Fn::neg, "a", 0));
  EXPECT_NE(id_of(Fn::neg, "a", 0), id_of(Fn::abs, "a", 0));
  EXPECT_NE(id_of(Fn::neg, "a", 0), id_of(Fn::neg, "b", 0));
  EXPECT_NE(id_of(Fn::neg, "a", 0), id_of(Fn::neg, "a", 1));
}

TEST(Emit, ReshapeSharesTheBytes) {
  for (const int64_t side : {2, 100}) {
    Graph graph;
    const Tensor x = counting({side, side});
    const ValueId flat = emit(graph, Reshape{{side * side}}, {graph.add_constant(Constant(x))}, {"reshape"});
    EXPECT_EQ(graph[flat].constant->load().bytes().data(), x.bytes().data());
  }
}

TEST(Emit, RecipesThatShareInputsLoadInLinearTime) {
  Graph graph;
  int loads = 0;
  ValueId x = add_weights(graph, loads);
  for (int i = 0; i < 12; ++i) x = emit(graph, Fn::sub, {x, emit(graph, Fn::neg, {x}, {"neg"})}, {"sub"});
  EXPECT_EQ(graph[x].constant->load().real_at(0), 4096);
  EXPECT_LE(loads, 2);
}

}  // namespace
}  // namespace ridgeline::testing
