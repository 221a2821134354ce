#include "accuracy/held_out.h"

#include <gtest/gtest.h>

#include <cmath>

namespace ridgeline {
namespace {

Tensor pair_of(double first, double second) { return Tensor::of_reals(DType::f64, {2}, {first, second}); }

SampleLosses with_errors(const std::vector<double>& errors) {
  SampleLosses losses;
  for (const double error : errors) losses.add(pair_of(1, error), pair_of(1, 0));
  return losses;
}

TEST(SampleLosses, TheMarginIsInDeviationsBeyondTheWorst) {
  const SampleLosses losses = with_errors({0.1, 0.5, 0.1, 0.3, 0.5});
  EXPECT_DOUBLE_EQ(losses.loss(Metric::rel_l2), 0.5);
  EXPECT_DOUBLE_EQ(losses.held_out_loss(Metric::rel_l2), 0.3);
  EXPECT_DOUBLE_EQ(losses.loss_with_margin(Metric::rel_l2, 0), 0.5);
  EXPECT_NEAR(losses.loss_with_margin(Metric::rel_l2, 2), 0.9, 1e-12);
}

TEST(SampleLosses, TheHeldOutSamplesMustPassOnTheirOwn) {
  const SampleLosses losses = with_errors({0, 0, 0, 2});
  EXPECT_DOUBLE_EQ(losses.loss(Metric::top1), 0.25);
  EXPECT_DOUBLE_EQ(losses.loss_with_margin(Metric::top1, 0), 1);
  EXPECT_DOUBLE_EQ(losses.loss_with_margin(Metric::top1, 2), 1.5);
}

TEST(SampleLosses, OneSampleHasNoSpreadAndANanNoBound) {
  EXPECT_DOUBLE_EQ(with_errors({0.1}).loss_with_margin(Metric::linf, 2), 0.1);
  EXPECT_EQ(with_errors({0.1, NAN, 0.1}).loss_with_margin(Metric::linf, 2), INFINITY);
}

TEST(Spread, AnOutlierAmongManyReachesAsFarAsItsLead) {
  Spread spread;
  for (int i = 0; i < 64; ++i) spread.add(i == 20 ? 3 : 1);
  EXPECT_DOUBLE_EQ(spread.reach(), 2);
  spread.add(3);
  EXPECT_DOUBLE_EQ(spread.reach(), std::sqrt(spread.variance()));
}

}  // namespace
}  // namespace ridgeline
