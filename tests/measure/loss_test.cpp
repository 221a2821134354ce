#include <gtest/gtest.h>

#include <cmath>

#include "base/error.h"
#include "measure/tolerance.h"

namespace ridgeline {
namespace {

constexpr double inf = INFINITY;
constexpr double nan = NAN;
constexpr Metric metrics[] = {Metric::rel_l2, Metric::l0,   Metric::l1,       Metric::l2, Metric::linf,
                              Metric::cos,    Metric::top1, Metric::accuracy, Metric::kl};

Tensor reals(const std::vector<double>& values, DType type = DType::f32) {
  return Tensor::of_reals(type, {std::ssize(values)}, values);
}

double loss(Metric metric, const Tensor& output, const Tensor& reference, Closeness closeness = {}) {
  LossMeter meter(metric, closeness);
  meter.add(output, reference);
  return meter.loss();
}

TEST(Metric, FollowsItsDefinition) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f64}) {
    const Tensor y = reals({1, 5, 0, 4}, type);
    const Tensor r = reals({1, 2, 2, 4}, type);
    EXPECT_DOUBLE_EQ(loss(Metric::rel_l2, y, r), std::sqrt(13.0) / 5);
    EXPECT_DOUBLE_EQ(loss(Metric::l0, y, r), 0.5);
    EXPECT_DOUBLE_EQ(loss(Metric::l1, y, r), 1.25);
    EXPECT_DOUBLE_EQ(loss(Metric::l2, y, r), 3.25);
    EXPECT_DOUBLE_EQ(loss(Metric::linf, y, r), 3);
    EXPECT_NEAR(loss(Metric::cos, y, r), 1 - 27 / (std::sqrt(42.0) * 5), 1e-14);
    EXPECT_DOUBLE_EQ(loss(Metric::top1, y, r), 1);
  }
}

TEST(Metric, L0ScalesItsMarginByTheReference) {
  EXPECT_EQ(loss(Metric::l0, reals({111, 112, 1, 2}), reals({100, 100, 0, 0}), {.atol = 1, .rtol = 0.1}),
            0.5);
}

TEST(Metric, EqualTensorsLoseNothing) {
  for (const Metric metric : metrics) {
    for (const Tensor& x : {reals({0.1, -7, 3e38}), reals({0, 0}), reals({}), reals({nan, inf, -inf, 1}),
                            reals({1e300, 2e300}, DType::f64), Tensor::of_reals(DType::f32, {}, {2})}) {
      EXPECT_EQ(loss(metric, x, x), 0) << name_of(metric);
    }
  }
}

TEST(Metric, ANanOrInfinityThatOnlyOneSideHasIsInfiniteLoss) {
  const std::pair<double, double> pairs[] = {{nan, 1}, {inf, 1},    {-inf, 1}, {1, nan},
                                             {1, inf}, {inf, -inf}, {nan, inf}};
  for (const Metric metric : metrics) {
    for (const auto& [y, r] : pairs) {
      LossMeter meter(metric);
      meter.add(reals({9, y}), reals({9, r}));
      meter.add(reals({9, 1}), reals({9, 1}));
      EXPECT_EQ(meter.loss(), inf) << name_of(metric) << ' ' << y << ' ' << r;
    }
  }
}

TEST(Metric, ASharedInfinityHidesNoError) {
  EXPECT_DOUBLE_EQ(loss(Metric::rel_l2, reals({-inf, 3, nan}), reals({-inf, 2, nan})), 0.5);
}

TEST(Metric, AZeroReferenceAdmitsOnlyZeros) {
  EXPECT_EQ(loss(Metric::rel_l2, reals({0, 1e-30}), reals({0, 0})), inf);
  EXPECT_EQ(loss(Metric::cos, reals({0, 1}), reals({0, 0})), 1);
  EXPECT_EQ(loss(Metric::cos, reals({0, 0}), reals({0, 1})), 1);
}

TEST(Metric, HugeValuesDoNotOverflow) {
  EXPECT_DOUBLE_EQ(loss(Metric::rel_l2, reals({3e300}, DType::f64), reals({2e300}, DType::f64)), 0.5);
}

TEST(Metric, IntegersAreSubtractedExactly) {
  const Tensor y = Tensor::of_integers(DType::i64, {1}, {INT64_MAX});
  const Tensor r = Tensor::of_integers(DType::i64, {1}, {INT64_MAX - 1});
  EXPECT_EQ(loss(Metric::linf, y, r), 1);
  EXPECT_GT(loss(Metric::rel_l2, y, r), 0);
  EXPECT_EQ(loss(Metric::l1, reals({1}, DType::u8), reals({255}, DType::u8)), 254);
}

TEST(Metric, AnotherShapeIsInfiniteLoss) { EXPECT_EQ(loss(Metric::l1, reals({1}), reals({1, 1})), inf); }

TEST(Metric, TheWorstSampleCounts) {
  LossMeter meter(Metric::rel_l2);
  for (const double y : {2.0, 3.0, 2.5}) meter.add(reals({y}), reals({2}));
  EXPECT_EQ(meter.loss(), 0.5);
}

TEST(Metric, Top1IsAShareOfTheRowsOfAllSamples) {
  for (const Shape& shape : {Shape{2, 2}, Shape{2, 2, 1, 1}}) {
    const Tensor reference = Tensor::of_reals(DType::f32, shape, {0, 1, 1, 0});
    LossMeter meter(Metric::top1);
    meter.add(Tensor::of_reals(DType::f32, shape, {0, 9, 0, 1}), reference);
    meter.add(reference, reference);
    EXPECT_EQ(meter.loss(), 0.25);
  }
}

TEST(Metric, Top1TakesIntegersAsLabels) {
  EXPECT_EQ(loss(Metric::top1, reals({9, 1, 2, 3}, DType::i64), reals({9, 1, 2, 4}, DType::i64)), 0.25);
}

TEST(Tolerance, APlainOneCoversTheOutputsThatAreNotNamed) {
  EXPECT_EQ(parse_tolerances({"b:top1=0", "1e-2", "b=inf"}, Metric::cos, {"a", "b"}),
            (std::vector<Tolerance>{
                {0, "a", Metric::cos, 0.01}, {1, "b", Metric::top1, 0}, {1, "b", Metric::cos, inf}}));
}

TEST(Tolerance, AMetricAloneCoversEveryOutput) {
  EXPECT_EQ(parse_tolerances({"linf=2"}, Metric::cos, {"a"}),
            (std::vector<Tolerance>{{0, "a", Metric::linf, 2}}));
}

TEST(Tolerance, NamesMayHoldColonsAndEqualsSigns) {
  EXPECT_EQ(
      parse_tolerances({"y:0:l1=1", "y:1=2", "k=v:l2=3", "y=4"}, Metric::cos, {"y:0", "y:1", "k=v", "y"}),
      (std::vector<Tolerance>{{0, "y:0", Metric::l1, 1},
                              {1, "y:1", Metric::cos, 2},
                              {2, "k=v", Metric::l2, 3},
                              {3, "y", Metric::cos, 4}}));
}

TEST(Tolerance, AMistakeIsExplained) {
  const std::pair<std::vector<std::string>, std::string> cases[] = {
      {{"-1"}, "not a tolerance"},
      {{"nan"}, "not a tolerance"},
      {{"1%"}, "not a tolerance"},
      {{""}, "not a tolerance"},
      {{"1", "2"}, "sets the same"},
      {{"1", "logit:l1=1"}, "no output 'logit'. Did you mean 'logits'?"},
      {{"1", "logits:rel_l2=1"}, "Did you mean 'rel-l2'?"},
      {{"logits:l1=1"}, "output 'boxes' has no tolerance"}};
  for (const auto& [texts, words] : cases) {
    try {
      parse_tolerances(texts, Metric::rel_l2, {"logits", "boxes"});
      ADD_FAILURE() << words;
    } catch (const UserError& error) {
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
  }
}

}  // namespace
}  // namespace ridgeline
