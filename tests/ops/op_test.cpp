#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "ops/activation.h"
#include "ops/op_json.h"
#include "ops/op_key.h"
#include "support/case_table.h"

namespace ridgeline {
namespace {

using enum DType;

Op parsed(const std::string& text) { return op_from_json(nlohmann::json::parse(text)); }

TEST(OpJson, EveryOperatorComesBack) {
  std::vector<Op> ops{Reshape{{2, 3}}, Transpose{{1, 0}}, Slice{{4}, {INT64_MIN}, {1}}, Expand{{}}};
  for (const testing::KernelCase& row : testing::kernel_cases({})) ops.push_back(row.problem.op);
  for (const Op& op : ops) {
    EXPECT_TRUE(parsed(op_text(op)) == op) << op_text(op);
    for (const Op& other : ops) EXPECT_EQ(op_key(op) == op_key(other), op == other) << op_key(op);
  }
  EXPECT_NE(op_key(Pad{.value = 0.0}), op_key(Pad{.value = -0.0}));
}

TEST(OpJson, RealsKeepEveryBit) {
  for (const double value :
       std::vector<double>{INFINITY, -INFINITY, NAN, -0.0, 0.1, 5e-324, -3.4028234663852886e38}) {
    const double back = std::get<Pad>(parsed(op_text(Pad{.value = value}))).value;
    EXPECT_EQ(std::bit_cast<uint64_t>(back), std::bit_cast<uint64_t>(value)) << value;
  }
}

TEST(OpJson, LeavesOutDefaults) {
  EXPECT_EQ(op_text(Softmax{}), R"({"op":"softmax"})");
  EXPECT_EQ(op_text(MatMul{Activation{Activation::Kind::relu}.epilogue()}),
            R"({"epilogue":{"program":[{},{"fn":"relu","operands":[0]}],"results":[1]},"op":"matmul"})");
  EXPECT_EQ(std::get<Conv>(parsed(R"({"op":"conv"})")).groups, 1);
}

TEST(OpJson, RefusesWhatIsNoOperator) {
  for (const char* text : {"[]", "{}", R"({"op":"lstm"})", R"({"op":"conv","activation":{"kind":"relu"}})",
                           R"({"op":"composite"})", R"({"op":"pool","kind":"median"})",
                           R"({"op":"softmax","axis":"1"})", R"({"op":"pad","value":"wide"})"}) {
    EXPECT_THROW(parsed(text), std::exception) << text;
  }
}

TEST(Op, OnlyViewsAreViews) {
  EXPECT_TRUE(is_view(Reshape{}) && is_view(Transpose{}) && is_view(Slice{}) && is_view(Expand{}));
  EXPECT_FALSE(is_view(Concat{}) || is_view(Pointwise::copy(f32)));
}

TEST(Constant, ItsIdFollowsTypeShapeAndElements) {
  const auto id_of = [](DType type, Shape shape, double last) {
    return Constant(Tensor::of_reals(type, std::move(shape), {0, last})).id();
  };
  EXPECT_EQ(id_of(f32, {2}, 0), id_of(f32, {2}, 0));
  EXPECT_NE(id_of(f32, {2}, 0), id_of(i32, {2}, 0));
  EXPECT_NE(id_of(f32, {2}, 0), id_of(f32, {1, 2}, 0));
  EXPECT_NE(id_of(f32, {2}, 0), id_of(f32, {2}, 1));
}

TEST(Constant, ConvertsOnLoadAndScansOnce) {
  int loads = 0;
  // The scan is remembered for the whole process, so a repeated test needs an id of its own.
  static uint64_t runs = 0;
  const Constant source(f32, {4}, {0, ++runs}, [&] {
    ++loads;
    return Tensor::of_reals(f32, {4}, {2049, -70000, INFINITY, NAN});
  });
  const Constant half = source.converted(f16);
  EXPECT_EQ(loads, 0);
  EXPECT_NE(half.id(), source.converted(bf16).id());
  EXPECT_EQ(source.largest_finite(), 70000);
  EXPECT_EQ(source.largest_finite(), 70000);
  EXPECT_EQ(loads, 1);
  EXPECT_EQ(half.largest_finite(), 2048);
}

}  // namespace
}  // namespace ridgeline
