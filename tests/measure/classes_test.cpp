#include "measure/classes.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "measure/bound.h"

namespace ridgeline {
namespace {

Tensor logits(const Shape& shape, const std::vector<double>& values, DType type = DType::f32) {
  return Tensor::of_reals(type, shape, values);
}

TEST(Divergence, FollowsItsDefinitionAndIgnoresAShift) {
  const Tensor reference = logits({2, 2}, {0, std::log(3), 5, 5});
  const double first_row = 0.25 * std::log(0.25 / 0.5) + 0.75 * std::log(0.75 / 0.5);
  EXPECT_NEAR(mean_divergence(logits({2, 2}, {7, 7, -1, -1}), reference), first_row / 2, 1e-7);
  EXPECT_NEAR(mean_divergence(logits({1, 1}, {0}), logits({1, 1}, {std::log(3)})), first_row, 1e-7);
}

TEST(Divergence, KeepsItsDigitsForTinyAndHugeErrors) {
  const Tensor even = logits({2}, {0, 0}, DType::f64);
  EXPECT_NEAR(mean_divergence(logits({2}, {0, 1e-9}, DType::f64), even), 1e-18 / 8, 1e-25);
  EXPECT_NEAR(mean_divergence(logits({2}, {0, 1e4}, DType::f64), even), 5e3 - std::log(2), 1e-6);
  EXPECT_NEAR(mean_divergence(logits({2}, {0, 0}), logits({2}, {0, -1000})), std::log(2), 1e-7);
}

TEST(Divergence, LeavesOutClassesThatBothMask) {
  const double unmasked = mean_divergence(logits({2}, {1, 2}), logits({2}, {2, 1}));
  for (const double mask : {-HUGE_VAL, -3e38})
    EXPECT_NEAR(mean_divergence(logits({3}, {1, mask, 2}), logits({3}, {2, mask, 1})), unmasked, 1e-7);
}

TEST(LabelScore, CountsLostAndGainedRowsAlongTheAxisThatTheLabelsLack) {
  // Two classes for each of five pixels.
  const Tensor reference = logits({1, 2, 5}, {1, 1, 1, 1, 1, 0, 0, 0, 0, 0});
  const Tensor output = logits({1, 2, 5}, {1, 0, 0, 0, 0, 0, 1, 1, 1, 1});
  const LabelScore score =
      LabelScore::of(output, reference, Tensor::of_integers(DType::i64, {5}, {0, 0, 0, 1, -100}));
  EXPECT_EQ(std::tuple(score.rows, score.lost, score.gained), std::tuple(4, 2, 1));
  EXPECT_EQ(std::pair(score.reference_accuracy(), score.accuracy()), std::pair(0.75, 0.5));
  EXPECT_THROW(LabelScore::of(output, reference, Tensor::of_integers(DType::i64, {3}, {0, 0, 0})), UserError);
  EXPECT_THROW(LabelScore::of(output, reference, Tensor::of_integers(DType::i64, {5}, {0, 0, 0, 0, 2})),
               UserError);
}

TEST(LabelScore, TheBoundOnADropHoldsAndCreditsGains) {
  std::mt19937 random(0);
  const Tensor reference = logits({3}, {2, 1, 0}), output = logits({3}, {1, 2, 0});
  const auto bound_of = [&](int samples, int lost_percent, int gained_percent) {
    SampleLosses losses;
    for (int i = 0; i < samples; ++i) {
      const auto draw = static_cast<int>(random() % 100);
      const int lost = draw < lost_percent ? 1 : 0, gained = draw >= 100 - gained_percent ? 1 : 0;
      losses.add_held_out(output, reference, {}, {1, 1 - gained, lost, gained});
    }
    return losses.bound(Metric::accuracy, {Risk::fitting});
  };
  int flattered = 0;
  for (int tune = 0; tune < 200; ++tune) flattered += bound_of(60, 8, 3) < 0.05 ? 1 : 0;
  EXPECT_LE(flattered, 200 / 44);
  EXPECT_LT(bound_of(2000, 10, 10), 0.05);
  EXPECT_NEAR(bound_of(100, 0, 0), 3.8 / 100, 1e-3);
}

}  // namespace
}  // namespace ridgeline
