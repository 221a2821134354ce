#include <algorithm>
#include <set>
#include <thread>

#include "devices.h"

namespace ridgeline::test {
namespace {

using Operators = OnDevice;
RIDGELINE_ON_DEVICES(Operators);

const Convolution wide{
    .input = {1, 14, 14, 32}, .weights = {48, 32, 3, 3}, .pads = {1}, .channels_last = true};

std::vector<Array> inputs_for(const Engine& engine) {
  std::vector<Array> arrays;
  for (const Port& port : engine.inputs()) arrays.emplace_back(port.shape, arrays.size());
  return arrays;
}

Array first_output(const Engine& engine) {
  const std::vector<Array> inputs = inputs_for(engine);
  std::vector<TensorView> views;
  for (const Array& input : inputs) views.push_back(input.view());
  return Array(Context(engine).run(views).at(0));
}

TEST_P(Operators, EachFamilyHasSeveralAlgorithmsThatAgreeWithTheReference) {
  const Shape heads{2, 3, 20, 16};
  const std::vector<Problem> problems{
      wide,
      Convolution{.input = {2, 16, 33}, .weights = {16, 1, 3}, .groups = 16, .bias = true},
      ConvolutionDataGradient{{.input = {1, 8, 6, 7, 5}, .weights = {8, 8, 3, 3, 3}, .strides = {2}}},
      MatMul{.a = {3, 40, 24}, .b = {56, 24}, .transpose_b = true, .bias = true},
      Attention{heads, heads, heads, Shape{20, 20}, true},
      Normalisation{.input = {3, 256}, .bias = true},
      Pooling{.input = {1, 15, 15, 16}, .kernel = {3}, .strides = {2}, .pads = {1}, .channels_last = true},
      Recurrent{{5, 3, 8}, 24, Recurrent::Cell::gru, Recurrent::Direction::bidirectional, true, false, true}};
  // Most of a GPU's algorithms are for its tensor cores.
  OperatorOptions narrow = options;
  if (GetParam() == "cuda") narrow.type = Type::f16;
  std::map<size_t, std::set<std::string>> families;
  for (const Problem& problem : problems) {
    const size_t family = std::holds_alternative<ConvolutionDataGradient>(problem) ? 0 : problem.index();
    for (const Algorithm& algorithm : rank(problem, narrow)) families[family].insert(algorithm.description);
    const Array wanted = first_output(compile(problem, {.device = "reference"}));
    std::set<std::string> kinds;
    for (const Algorithm& algorithm : rank(problem, options)) {
      if (kinds.size() == 3 || !kinds.insert(algorithm.description).second) continue;
      OperatorOptions fixed = options;
      fixed.algorithm = algorithm.id;
      EXPECT_LT(relative_error(first_output(compile(problem, fixed)), wanted), 1e-5) << algorithm.id;
    }
  }
  EXPECT_EQ(families.size(), 6);
  for (const auto& [family, kinds] : families) EXPECT_GE(kinds.size(), 2) << "problem " << family;
}

TEST_P(Operators, TheChoiceChangesWithTheShape) {
  options.type = GetParam() == "cpu" ? Type::f32 : Type::f16;
  const auto provider = [&](const Convolution& conv) {
    const std::vector<std::byte> zeros(TensorView{nullptr, options.type, conv.weights}.bytes());
    const Constants weights{{"w", {const_cast<std::byte*>(zeros.data()), options.type, conv.weights}}};
    return rank(conv, options, weights).at(0).id;
  };
  const Convolution large{
      .input = {8, 56, 56, 64}, .weights = {64, 64, 3, 3}, .pads = {1}, .channels_last = true};
  const Convolution small{
      .input = {1, 2, 2, 512}, .weights = {512, 512, 3, 3}, .pads = {1}, .channels_last = true};
  EXPECT_NE(provider(large), provider(small));
  EXPECT_EQ(provider(large), provider(large));
}

TEST_P(Operators, FindTimesThemAndAFixedOneGivesTheSameBits) {
  options.deterministic = true;
  const Array w(wide.weights, 1);
  const Constants constants{{"w", w.view()}};
  const std::vector<Algorithm> found = find(wide, options, constants);
  ASSERT_GE(found.size(), 2);
  EXPECT_GT(found[0].measured_ms, 0);
  EXPECT_TRUE(std::ranges::is_sorted(found, {}, &Algorithm::measured_ms));
  options.algorithm = found[0].id;
  const Array first = first_output(compile(wide, options, constants));
  for (int rebuild = 0; rebuild < 5; ++rebuild)
    EXPECT_EQ(first_output(compile(wide, options, constants)).values, first.values);
}

TEST_P(Operators, EqualRowsOfABatchGiveEqualResults) {
  Convolution batch = wide;
  batch.input = {5, 7, 9, 32};
  const Array w(wide.weights, 1), matrix({300, 130}, 2);
  for (const Engine& engine : {compile(batch, options, {{"w", w.view()}}),
                               compile(MatMul{{37, 300}, matrix.shape}, options, {{"b", matrix.view()}}),
                               compile(Normalisation{{37, 300}}, options)}) {
    std::vector<Array> inputs = inputs_for(engine);
    const size_t rows = inputs[0].shape[0];
    const auto repeated = [&](std::vector<float> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = values[i % (values.size() / rows)];
      return values;
    };
    inputs[0].values = repeated(inputs[0].values);
    std::vector<TensorView> views;
    for (const Array& input : inputs) views.push_back(input.view());
    const Array y(Context(engine).run(views).at(0));
    EXPECT_EQ(y.values, repeated(y.values));
  }
}

TEST_P(Operators, EightThreadsShareAnEngine) {
  const Array w(wide.weights, 1);
  const Engine engine = compile(wide, options, {{"w", w.view()}});
  std::vector<Array> inputs, wanted;
  for (unsigned i = 0; i < 8; ++i)
    wanted.emplace_back(Context(engine).run({inputs.emplace_back(wide.input, i).view()})[0]);
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < inputs.size(); ++i) {
    threads.emplace_back([&, i] {
      Context context(engine);
      for (int turn = 0; turn < 20; ++turn)
        EXPECT_EQ(Array(context.run({inputs[i].view()})[0]).values, wanted[i].values);
    });
  }
}

TEST_P(Operators, TensorsMayBeMisalignedOrOverwriteTheirInputs) {
  const Array b({24, 24}, 1), a({9, 24}, 2);
  Context context(compile(MatMul{a.shape, b.shape}, options, {{"b", b.view()}}));
  const std::vector<Tensor> kept = context.run({a.view()});
  const Array wanted(kept[0]);
  for (const size_t offset : {0, 1}) {
    std::vector<float> memory(offset);
    memory.insert(memory.end(), a.values.begin(), a.values.end());
    const TensorView both = view(memory.data() + offset, a.shape);
    context.run_into({both}, {both});
    EXPECT_EQ(Array(both).values, wanted.values);
  }
  context.run({Array(a.shape, 3).view()});
  EXPECT_EQ(Array(kept[0]).values, wanted.values);
}

TEST_P(Operators, BadInputIsNamedAndLeavesTheContextUsable) {
  const Array a({2, 3}, 1), b({3, 4}, 2);
  Context context(compile(MatMul{a.shape, b.shape}, options));
  EXPECT_THAT([&] { context.run({a.view()}); }, refusal("2 inputs ('a', 'b'), but is given 1"));
  EXPECT_THAT([&] { context.run({a.view(), a.view()}); }, refusal("input 'b' has shape 2x3"));
  TensorView wrong = b.view();
  wrong.type = Type::i32;
  EXPECT_THAT([&] { context.run({a.view(), wrong}); }, refusal("input 'b' is i32"));
  wrong = a.view();
  wrong.gpu = 7;
  EXPECT_THAT([&] { context.run({wrong, b.view()}); }, refusal("input 'a' is on cuda:7"));
  EXPECT_THAT([&] { context.run_into({a.view(), b.view()}, {a.view()}); },
              refusal("output 'y' has shape 2x3"));
  EXPECT_EQ(context.run({a.view(), b.view()})[0].shape, (Shape{2, 4}));
}

TEST_P(Operators, ProblemsThatMakeNoSenseAreRefused) {
  const auto compiling = [&](const Problem& problem) {
    return [this, problem] { compile(problem, options); };
  };
  EXPECT_THAT(compiling(Convolution{{1, 3}, {4, 3}}), refusal("'x' has shape 1x3"));
  EXPECT_THAT(compiling(Convolution{{1, 3, 8}, {4, 3, 3}, {0}}), refusal("strides"));
  EXPECT_THAT(compiling(Convolution{{1, 3, -8}, {4, 3, 3}}), refusal("input 'x'"));
  EXPECT_THAT(compiling(ConvolutionWeightGradient{{{1, 3, 8}, {4, 2, 3}}}), refusal("4x2x3"));
  EXPECT_THAT(compiling(MatMul{{2, 3}, {4, 5}}), refusal("4x5"));
  EXPECT_THAT(compiling(Normalisation{{2, 3}, 2}), refusal("axis"));
  EXPECT_THAT(compiling(Recurrent{{2, 3, 4}}), refusal("input 'w'"));
  EXPECT_THAT([&] { compile(wide, options, {{"weights", Array({1}, 1).view()}}); },
              refusal("no input 'weights'"));
  options.algorithm = "nonesuch";
  EXPECT_THAT(compiling(wide), refusal("nonesuch"));
}

}  // namespace
}  // namespace ridgeline::test
