#include <cfloat>

#include "expect.h"

namespace ridgeline::testing {
namespace {

using enum DType;

::testing::AssertionResult real_gives(Fn fn, const std::vector<std::vector<double>>& operands,
                                      const std::vector<double>& expected, DType result = f32) {
  OptionalTensors inputs;
  for (const std::vector<double>& operand : operands)
    inputs.emplace_back(floats({std::ssize(operand)}, operand));
  return gives(Pointwise::apply(fn, std::vector(operands.size(), f32)), inputs,
               Tensor::of_reals(result, {std::ssize(expected)}, expected));
}

std::vector<int64_t> integer_call(Fn fn, DType type, const std::vector<std::vector<int64_t>>& operands) {
  OptionalTensors inputs;
  for (const std::vector<int64_t>& operand : operands) {
    inputs.emplace_back(Tensor::of_integers(type, {std::ssize(operand)}, operand));
  }
  return evaluate(Pointwise::apply(fn, std::vector(operands.size(), type)), inputs)[0].integers();
}

TEST(Pointwise, RealArithmetic) {
  const std::vector<double> a{7, -7, 7, -7}, b{2, 2, -2, -2};
  EXPECT_TRUE(real_gives(Fn::add, {a, b}, {9, -5, 5, -9}));
  EXPECT_TRUE(real_gives(Fn::sub, {a, b}, {5, -9, 9, -5}));
  EXPECT_TRUE(real_gives(Fn::mul, {a, b}, {14, -14, -14, 14}));
  EXPECT_TRUE(real_gives(Fn::div, {a, b}, {3.5, -3.5, -3.5, 3.5}));
  EXPECT_TRUE(real_gives(Fn::mod, {a, b}, {1, 1, -1, -1}));
  EXPECT_TRUE(real_gives(Fn::fmod, {a, b}, {1, -1, 1, -1}));
  EXPECT_TRUE(real_gives(Fn::pow, {a, b}, {49, 49, 1 / 49.0, 1 / 49.0}));
  const std::vector<double> x{-2.5, -0.5, 0, 1.5};
  EXPECT_TRUE(real_gives(Fn::neg, {x}, {2.5, 0.5, 0, -1.5}));
  EXPECT_TRUE(real_gives(Fn::abs, {x}, {2.5, 0.5, 0, 1.5}));
  EXPECT_TRUE(real_gives(Fn::sign, {x}, {-1, -1, 0, 1}));
  EXPECT_TRUE(real_gives(Fn::floor, {x}, {-3, -1, 0, 1}));
  EXPECT_TRUE(real_gives(Fn::ceil, {x}, {-2, 0, 0, 2}));
  EXPECT_TRUE(real_gives(Fn::round, {x}, {-2, 0, 0, 2}));
}

TEST(Pointwise, RealFunctions) {
  EXPECT_TRUE(real_gives(Fn::sqrt, {{9, -1}}, {3, NAN}));
  EXPECT_TRUE(real_gives(Fn::exp, {{1, 89}}, {2.7182818, INFINITY}));
  EXPECT_TRUE(real_gives(Fn::log, {{2, 0}}, {0.69314718, -INFINITY}));
  EXPECT_TRUE(real_gives(Fn::erf, {{1}}, {0.84270079}));
  EXPECT_TRUE(real_gives(Fn::sin, {{1}}, {0.84147098}));
  EXPECT_TRUE(real_gives(Fn::cos, {{1}}, {0.54030231}));
  const std::vector<double> x{-1000, -1, 1, 1000};
  EXPECT_TRUE(real_gives(Fn::tanh, {x}, {-1, -0.76159416, 0.76159416, 1}));
  EXPECT_TRUE(real_gives(Fn::leaky_relu, {x, {0.25}}, {-250, -0.25, 1, 1000}));
  EXPECT_TRUE(real_gives(Fn::sigmoid, {x}, {0, 0.26894142, 0.73105858, 1}));
  EXPECT_TRUE(real_gives(Fn::hard_sigmoid, {x, {0.125}, {0.5}}, {0, 0.375, 0.625, 1}));
  EXPECT_TRUE(real_gives(Fn::silu, {x}, {0, -0.26894142, 0.73105858, 1000}));
  EXPECT_TRUE(real_gives(Fn::hard_swish, {x}, {0, -1 / 3.0, 2 / 3.0, 1000}));
  EXPECT_TRUE(real_gives(Fn::gelu, {x}, {0, -0.15865525, 0.84134475, 1000}));
  EXPECT_TRUE(real_gives(Fn::gelu_tanh, {x}, {0, -0.15880801, 0.84119199, 1000}));
  EXPECT_TRUE(real_gives(Fn::softplus, {x}, {0, 0.31326169, 1.31326169, 1000}));
}

TEST(Pointwise, NanWinsMinMaxAndReluAndLosesComparisons) {
  const std::vector<double> a{NAN, 1, 1, 2}, b{1, NAN, 2, 2};
  EXPECT_TRUE(real_gives(Fn::min, {a, b}, {NAN, NAN, 1, 2}));
  EXPECT_TRUE(real_gives(Fn::max, {a, b}, {NAN, NAN, 2, 2}));
  EXPECT_TRUE(real_gives(Fn::relu, {{NAN, -1, 1}}, {NAN, 0, 1}));
  EXPECT_TRUE(real_gives(Fn::equal, {a, b}, {0, 0, 0, 1}, boolean));
  EXPECT_TRUE(real_gives(Fn::less, {a, b}, {0, 0, 1, 0}, boolean));
  EXPECT_TRUE(real_gives(Fn::less_equal, {a, b}, {0, 0, 1, 1}, boolean));
  EXPECT_TRUE(real_gives(Fn::is_nan, {a}, {1, 0, 0, 0}, boolean));
}

TEST(Pointwise, IntegerDivisionIsDefinedEverywhere) {
  const Shape a{7, -7, 7, -7, 5, INT64_MIN}, b{2, 2, -2, -2, 0, -1};
  EXPECT_EQ(integer_call(Fn::div, i64, {a, b}), (Shape{3, -3, -3, 3, 0, INT64_MIN}));
  EXPECT_EQ(integer_call(Fn::mod, i64, {a, b}), (Shape{1, 1, -1, -1, 0, 0}));
  EXPECT_EQ(integer_call(Fn::fmod, i64, {a, b}), (Shape{1, -1, 1, -1, 0, 0}));
  EXPECT_EQ(integer_call(Fn::div, i32, {{INT32_MIN}, {-1}}), Shape{INT32_MIN});
  EXPECT_EQ(integer_call(Fn::div, u64, {{-2}, {2}}), Shape{INT64_MAX});
}

TEST(Pointwise, IntegersAreExactAndWrap) {
  constexpr int64_t big = (1LL << 53) + 1;
  EXPECT_EQ(integer_call(Fn::add, i64, {{big, INT64_MAX}, {2, 1}}), (Shape{big + 2, INT64_MIN}));
  EXPECT_EQ(integer_call(Fn::equal, i64, {{big}, {big - 1, big}}), (Shape{0, 1}));
  EXPECT_EQ(integer_call(Fn::sub, u8, {{1}, {2}}), Shape{255});
  EXPECT_EQ(integer_call(Fn::mul, i8, {{100}, {2}}), Shape{-56});
  EXPECT_EQ(integer_call(Fn::abs, i8, {{-128, -3}}), (Shape{-128, 3}));
  EXPECT_EQ(integer_call(Fn::sign, i32, {{-9, 0, 9}}), (Shape{-1, 0, 1}));
  EXPECT_EQ(integer_call(Fn::relu, i32, {{-9, 9}}), (Shape{0, 9}));
  EXPECT_EQ(integer_call(Fn::pow, i64, {{3, 2, -1, 0, 0}, {39, -1, -3, 0, -1}}),
            (Shape{4052555153018976267, 0, -1, 1, 0}));
  EXPECT_EQ(integer_call(Fn::max, i64, {{-1}, {1}}), Shape{1});
  EXPECT_EQ(integer_call(Fn::min, u64, {{-1}, {1}}), Shape{1});
  EXPECT_EQ(integer_call(Fn::less_equal, i16, {{-2, 1, 2}, {1}}), (Shape{1, 1, 0}));
}

TEST(Pointwise, Logic) {
  const Shape a{0, 0, 1, 1}, b{0, 1, 0, 1};
  EXPECT_EQ(integer_call(Fn::logical_not, boolean, {a}), (Shape{1, 1, 0, 0}));
  EXPECT_EQ(integer_call(Fn::logical_and, boolean, {a, b}), (Shape{0, 0, 0, 1}));
  EXPECT_EQ(integer_call(Fn::logical_or, boolean, {a, b}), (Shape{0, 1, 1, 1}));
  EXPECT_EQ(integer_call(Fn::logical_xor, boolean, {a, b}), (Shape{0, 1, 1, 0}));
  EXPECT_TRUE(gives(Pointwise::apply(Fn::select, {boolean, f32, f32}),
                    {Tensor::of_integers(boolean, {2}, {1, 0}), floats({2}, {1, NAN}), floats({}, {5})},
                    floats({2}, {1, 5})));
}

TEST(Pointwise, EachInstructionRoundsToFp32) {
  for (const DType type : {f32, f16}) {
    Pointwise op;
    const int64_t x = op.input(0, type), mask = op.constant(-FLT_MAX, type), huge = op.constant(1e5, type);
    op.results = {op.call(Fn::sub, {op.call(Fn::add, {x, mask}), mask}),
                  op.call(Fn::div, {op.call(Fn::mul, {x, mask}), mask}),
                  op.call(Fn::div, {op.call(Fn::mul, {x, huge}), huge})};
    const std::vector<Tensor> results = evaluate(op, {Tensor::of_reals(type, {}, {3})});
    EXPECT_EQ(results[0].real_at(0), 0);
    EXPECT_EQ(results[1].real_at(0), INFINITY);
    EXPECT_EQ(results[2].real_at(0), 3);
  }
}

TEST(Pointwise, OnlyCastsAndStoresRoundToHalf) {
  const Tensor x = floats({2}, {2049, 70000});
  EXPECT_TRUE(matches(evaluate(Pointwise::copy(f16), {x}, {f32})[0], x));
  EXPECT_TRUE(matches(evaluate(Pointwise::cast(f32, f16), {x}, {f32})[0], floats({2}, {2048, INFINITY})));
  EXPECT_TRUE(gives(Pointwise::copy(f16), {x}, Tensor::of_reals(f16, {2}, {2048, INFINITY})));
}

TEST(Pointwise, BroadcastsAcrossChunks) {
  const Pointwise add = Pointwise::apply(Fn::add, {f32, f32});
  for (const Shape& shape : {Shape{3, 5, 1000}, Shape{2, 2, 4097}, Shape{700, 3, 7}, Shape{2, 0, 3}}) {
    const Tensor sum = evaluate(add, {counting(shape), counting({shape[1], 1})})[0];
    ASSERT_EQ(sum.shape(), shape);
    for (int64_t i = 0; i < sum.count(); ++i) ASSERT_EQ(sum.real_at(i), i + 1 + i / shape[2] % shape[1] + 1);
  }
}

}  // namespace
}  // namespace ridgeline::testing
