// Compiling a flexible engine's kernels ahead of its shapes.

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "fake_device.h"
#include "flexible/model_planner.h"
#include "flexible/shape_spread.h"
#include "knobs/builder_knobs.h"
#include "models/models.h"

namespace ridgeline::testing {
namespace {

DeclaredPort open_port(const std::string& name, const std::vector<std::string>& symbols) {
  return {name, DType::f32, Shape(symbols.size(), -1), symbols};
}

TEST(ShapeSpread, HasTheEndsAndEveryScaleBetween) {
  const ShapeRange range{{{"x", {1, 8}}}, {{"x", {32, 512}}}};
  const std::vector inputs{open_port("x", {"batch", "length"})};
  const std::vector<InputShapes> spread = spread_over(range, inputs, 128);
  ASSERT_EQ(std::set(spread.begin(), spread.end()).size(), 128);
  EXPECT_EQ(spread, spread_over(range, inputs, 128));
  EXPECT_EQ(spread[0], range.least);
  EXPECT_EQ(spread[1], range.most);
  std::set<std::pair<int, int>> scales;
  int round = 0, odd = 0;
  for (const InputShapes& shapes : spread) {
    range.check(shapes);
    const int64_t batch = shapes.at("x")[0], length = shapes.at("x")[1];
    scales.emplace((batch > 2) + (batch > 8), (length > 32) + (length > 128));
    round += length % 32 == 0;
    odd += length % 2 != 0;
  }
  EXPECT_EQ(scales.size(), 9);
  EXPECT_GE(round, 16);
  EXPECT_GE(odd, 16);
}

TEST(ShapeSpread, OftenHasAllSizesLargeAtOnce) {
  const ShapeRange range{{{"x", {1, 1}}}, {{"x", {1000, 2000}}}};
  const std::vector<InputShapes> spread = spread_over(range, {open_port("x", {"rows", "columns"})}, 256);
  const auto is_large = [](const InputShapes& shapes) {
    return shapes.at("x")[0] > 500 && shapes.at("x")[1] > 1000;
  };
  // These are a quarter of the range, but a hundredth of it by the logarithm.
  EXPECT_GE(std::ranges::count_if(spread, is_large), 16);
}

TEST(ShapeSpread, TakesAllOfASmallRange) {
  const std::vector inputs{open_port("x", {"", ""})};
  EXPECT_EQ(spread_over({{{"x", {0, 5}}}, {{"x", {3, 7}}}}, inputs, 128).size(), 12);
  EXPECT_EQ(spread_over({{{"x", {2, 5}}}, {{"x", {2, 5}}}}, inputs, 128).size(), 1);
  EXPECT_TRUE(spread_over({{{"x", {0, 5}}}, {{"x", {3, 7}}}}, inputs, 0).empty());
}

TEST(ShapeSpread, KeepsTogetherTheSizesThatMustAgree) {
  const std::vector inputs{open_port("ids", {"batch", "length"}), open_port("mask", {"length", "length"}),
                           open_port("types", {"", "its_own"})};
  const ShapeRange range{{{"ids", {1, 1}}, {"mask", {1, 1}}, {"types", {1, 1}}},
                         {{"ids", {9, 99}}, {"mask", {99, 99}}, {"types", {9, 99}}}};
  const std::vector<InputShapes> spread = spread_over(range, inputs, 50);
  ASSERT_EQ(spread.size(), 50);
  for (const InputShapes& shapes : spread) {
    EXPECT_EQ(shapes.at("types"), shapes.at("ids"));
    EXPECT_EQ(shapes.at("mask"), Shape(2, shapes.at("ids")[1]));
  }
}

/// It takes an even number of rows.
std::shared_ptr<const OnnxModel> pairing_model() {
  return std::make_shared<const OnnxModel>(open_text(R"(
    g (float[rows, 2] x) => (float[?, 4] y) <float[2, 2] w = {1, 2, 3, 4}, int64[2] pairs = {-1, 4}> {
      h = MatMul(x, w)
      y = Reshape(h, pairs)
    })"));
}

TEST(CompileAhead, LeavesTheShapeNothingToCompile) {
  const auto model = pairing_model();
  const auto rows = [](int64_t count) { return InputShapes{{"x", {count, 2}}}; };
  const std::vector<FakeTactic> tactics{{}};
  const Plan plan = Builder(std::make_shared<FakeDevice>(tactics), model->import(rows(8)), {}).plan({});
  const auto device = std::make_shared<FakeDevice>(tactics);
  ModelPlanner engine({model, {rows(1), rows(8)}, {plan}}, std::make_shared<Runtime>(device));

  EXPECT_FALSE(engine.compile_ahead(rows(3)));
  EXPECT_TRUE(engine.compile_ahead(rows(4)));
  EXPECT_TRUE(engine.compile_ahead(rows(8)));
  EXPECT_EQ(device->compilations(), 2);
  EXPECT_EQ(device->allocated, 0);

  engine.executable_for(rows(4));
  engine.infer({random_tensor({4, 2}, 0)}, 0);
  engine.infer({random_tensor({8, 2}, 0)}, 0);
  EXPECT_EQ(device->compilations(), 2);
  engine.executable_for(rows(6));
  EXPECT_EQ(device->compilations(), 3);
}

TEST(CompileAhead, GivesAStoredShapeTheKernelsOfItsNeighboursToo) {
  const auto model = pairing_model();
  const InputShapes least{{"x", {2, 2}}}, most{{"x", {8, 2}}};
  // The stored plan has the second, and a shape that is planned when it comes has the first.
  const std::vector<FakeTactic> tactics{{300}, {100}};
  const Route measured = Route().with(knobs::select, "measure");
  const Plan plan = Builder(std::make_shared<FakeDevice>(tactics), model->import(most), {}).plan(measured);
  const auto device = std::make_shared<FakeDevice>(tactics);
  ModelPlanner engine({model, {least, most}, {plan}}, std::make_shared<Runtime>(device));

  engine.executable_for(most);
  EXPECT_EQ(device->compilations(), 1);
  EXPECT_TRUE(engine.compile_ahead(most));
  EXPECT_EQ(device->compilations(), 2);
}

}  // namespace
}  // namespace ridgeline::testing
