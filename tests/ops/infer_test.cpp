#include "ops/infer.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "ops/activation.h"
#include "ops/fusions/fused_norm.h"

namespace ridgeline {
namespace {

using enum DType;

TensorType real(Shape shape) { return {f32, std::move(shape)}; }

::testing::AssertionResult refuses(const Op& op, const std::vector<std::optional<TensorType>>& inputs,
                                   std::string_view words) {
  try {
    infer_outputs(op, inputs);
  } catch (const UserError& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "it was accepted";
}

TEST(Infer, RefusesMissingAndExtraInputs) {
  EXPECT_TRUE(refuses(Softmax{}, {}, "input 0 is missing"));
  EXPECT_TRUE(refuses(Concat{}, {}, "input 0 is missing"));
  EXPECT_TRUE(refuses(MatMul{}, {real({2, 2}), std::nullopt}, "input 1 is missing"));
  EXPECT_TRUE(refuses(Pointwise::copy(f32), {std::nullopt}, "input 0 is missing"));
  EXPECT_TRUE(refuses(Iota{0, -1}, {}, "the count has -1"));
  EXPECT_TRUE(refuses(Iota{INT64_MAX, 2}, {}, "64 bits"));
  EXPECT_TRUE(refuses(NonZero{}, {real({2, 2})}, "must be bool"));
  EXPECT_TRUE(refuses(Det{}, {real({2, 3})}, "not square"));
  EXPECT_TRUE(
      refuses(Suppress{}, {real({1, 5, 4}), real({1, 2, 6}), real({}), real({}), real({})}, "do not fit"));
  EXPECT_TRUE(refuses(CumSum{}, {real({2}), real({2})}, "at most 1"));
}

TEST(Infer, RefusesSizesThatWouldOverflow) {
  constexpr int64_t big = 1LL << 32;
  EXPECT_TRUE(refuses(Softmax{}, {real({-1})}, "negative"));
  EXPECT_TRUE(refuses(Expand{{big, big}}, {real({1})}, "too many elements"));
  EXPECT_TRUE(refuses(Reshape{{big, big}}, {real({0})}, "too many elements"));
  EXPECT_TRUE(refuses(Reshape{{0, big, big}}, {real({0})}, "too many elements"));
  EXPECT_TRUE(refuses(MatMul{}, {real({big, 1}), real({1, big})}, "too many elements"));
  EXPECT_TRUE(refuses(Pad{{}, {INT64_MAX}, {INT64_MAX}}, {real({2})}, "must lie between"));
  EXPECT_TRUE(refuses(Pool{{}, {INT64_MAX}, {1}, {2}, {0}, {0}}, {real({1, 1, 4})}, "must lie between"));
  EXPECT_TRUE(refuses(Slice{{0}, {INT64_MIN}, {3}}, {real({4})}, "do not lie in axis 0"));
}

TEST(Infer, RefusesBadPrograms) {
  const auto changed = [](void (*change)(Pointwise&)) {
    Pointwise op = Pointwise::apply(Fn::neg, {f32});
    change(op);
    return op;
  };
  const TensorType x = real({2});
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.program[1].operands = {1}; }), {x}, "not before it"));
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.program[1].operands = {}; }), {x}, "takes 1 operands"));
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.program[0].integer = 1; }), {x}, "reads input 1"));
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.program[1].type = i32; }), {x}, "cannot give i32"));
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.results = {2}; }), {x}, "no instruction"));
  EXPECT_TRUE(refuses(changed([](Pointwise& op) { op.results = {}; }), {x}, "no result"));
  EXPECT_TRUE(refuses(Pointwise::copy(i32), {x}, "is read as i32"));
  EXPECT_TRUE(refuses(Pointwise::apply(Fn::add, {f32, f32}), {x, real({3})}, "do not broadcast"));
  EXPECT_TRUE(refuses(Pointwise::apply(Fn::add, {f32, f64}), {x, TensorType{f64}}, "different types"));
  EXPECT_TRUE(refuses(Pointwise::apply(Fn::exp, {i64}), {TensorType{i64}}, "exp does not take i64"));
  EXPECT_TRUE(refuses(Pointwise::apply(Fn::logical_not, {f32}), {x}, "does not take f32"));
  EXPECT_TRUE(refuses(Pointwise::apply(Fn::select, {f32, f32, f32}), {x, x, x}, "not bool"));
}

TEST(Infer, RefusesBadProducts) {
  const Conv conv{{1}, {1}, {0}, {0}};
  const TensorType x = real({1, 4, 5}), w = real({6, 4, 3});
  EXPECT_TRUE(refuses(conv, {x, real({6, 3, 3})}, "channels of weight 6x3x3"));
  EXPECT_TRUE(refuses(conv, {x, real({6, 4})}, "differ in rank"));
  EXPECT_TRUE(refuses(conv, {x, real({6, 4, 6})}, "window spans 6"));
  EXPECT_TRUE(refuses(conv, {x, w, real({4})}, "the bias has shape 4"));
  EXPECT_TRUE(refuses(conv, {x, w, std::nullopt, x}, "needs 1x6x3"));
  EXPECT_TRUE(refuses(Conv{{0}, {1}, {0}, {0}}, {x, w}, "strides has 0"));
  EXPECT_TRUE(refuses(Conv{{1}, {}, {0}, {0}}, {x, w}, "dilations has 0 entries"));
  EXPECT_TRUE(refuses(Conv{{1}, {1}, {0}, {0}, 0}, {x, w}, "0 group"));

  const TensorType square = real({2, 2}), integers{i32, {2, 2}};
  EXPECT_TRUE(refuses(MatMul{}, {real({2}), square}, "cannot be multiplied"));
  EXPECT_TRUE(refuses(MatMul{}, {real({2, 3}), square}, "cannot be multiplied"));
  EXPECT_TRUE(refuses(MatMul{}, {real({2, 2, 2}), real({3, 2, 2})}, "cannot be multiplied"));
  EXPECT_TRUE(refuses(MatMul{}, {square, integers}, "is i32"));
  EXPECT_TRUE(refuses(MatMul{}, {square, square, std::nullopt, real({2, 2, 2})}, "does not broadcast"));
  EXPECT_TRUE(refuses(MatMul{Activation{Activation::Kind::gelu}.epilogue()}, {integers, integers},
                      "the gelu of its epilogue does not fit i32"));

  const TensorType q = real({1, 2, 3, 4});
  EXPECT_TRUE(refuses(Attention{}, {q, q, square}, "four dimensions"));
  EXPECT_TRUE(refuses(Attention{}, {q, real({1, 2, 3, 5}), q}, "the key has shape"));
  EXPECT_TRUE(refuses(Attention{}, {q, q, real({1, 2, 4, 4})}, "the value has shape"));
  EXPECT_TRUE(refuses(Attention{}, {q, q, q, real({4})}, "the mask has shape 4"));
}

TEST(Infer, RefusesBadAttributes) {
  const TensorType x = real({2, 3});
  EXPECT_TRUE(refuses(Softmax{-1}, {x}, "no axis -1"));
  EXPECT_TRUE(refuses(Softmax{0}, {TensorType{i32, {2}}}, "must be a float"));
  EXPECT_TRUE(refuses(Norm{{}, 1, NAN}, {x}, "epsilon"));
  EXPECT_TRUE(refuses(Norm{{}, 1}, {x, x}, "the scale has shape 2x3"));
  EXPECT_TRUE(refuses(FusedNorm{{{}, 1, 0}, true}.op(), {x}, "it reads input 1"));
  EXPECT_TRUE(refuses(Reduce{{}, {1, 1}}, {x}, "ascend"));
  EXPECT_TRUE(refuses(Reduce{Reduce::Kind::arg_max, {0, 1}}, {x}, "one axis"));
  EXPECT_TRUE(refuses(Reduce{Reduce::Kind::arg_min, {0}}, {real({0})}, "empty axis"));
  EXPECT_TRUE(refuses(Pool{}, {x}, "spatial dimensions"));
  EXPECT_TRUE(refuses(Resize{.sizes = {2, 6}, .scales = {1}}, {x}, "scales has 1 entries"));
  EXPECT_TRUE(refuses(Resize{.sizes = {2, 6}, .scales = {1, 0}}, {x}, "scale 0"));
  EXPECT_TRUE(refuses(Resize{.sizes = {2}, .scales = {2}}, {real({0})}, "from size 0"));
  EXPECT_TRUE(refuses(Concat{0}, {x, real({2, 4})}, "cannot be joined"));
  EXPECT_TRUE(refuses(Concat{1}, {x, real({2})}, "cannot be joined"));
  EXPECT_TRUE(refuses(Pad{Pad::Mode::edge, {1}, {0}}, {real({0})}, "nothing to repeat"));
  EXPECT_TRUE(refuses(Gather{}, {x, x}, "i32 or i64"));
  EXPECT_TRUE(refuses(Gather{0, true}, {x, TensorType{i64, {2, 4}}}, "do not fit"));
  EXPECT_TRUE(refuses(Reshape{{5}}, {x}, "another number of elements"));
  EXPECT_TRUE(refuses(Transpose{{1, 1}}, {x}, "twice"));
  EXPECT_TRUE(refuses(Slice{{0, 1}, {1, 2}, {2, 2}}, {x}, "do not lie in axis 1"));
  EXPECT_TRUE(refuses(Slice{{0, 0}, {1, 0}, {2, 2}}, {x}, "is 0"));
  EXPECT_TRUE(refuses(Expand{{1, 3}}, {x}, "does not broadcast"));
}

}  // namespace
}  // namespace ridgeline
