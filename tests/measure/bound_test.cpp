#include "measure/bound.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace ridgeline {
namespace {

constexpr Caution rounding{Risk::rounding}, fitting{Risk::fitting};

LossSeries series_of(const std::vector<double>& losses) {
  LossSeries series;
  for (const double loss : losses) series.add(loss);
  return series;
}

Tensor row(const std::vector<double>& values) {
  return Tensor::of_reals(DType::f32, {std::ssize(values)}, values);
}

/// The share of new losses that pass the lowest bound among `routes` alike, each judged on its own samples.
double share_over(int samples, int routes, const Caution& caution, const auto& draw) {
  constexpr int tunes = 100, fresh = 400;
  int over = 0;
  for (int tune = 0; tune < tunes; ++tune) {
    double lowest = INFINITY;
    for (int route = 0; route < routes; ++route) {
      LossSeries series;
      for (int i = 0; i < samples; ++i) series.add(draw());
      lowest = std::min(lowest, series.bound(caution, false));
    }
    for (int i = 0; i < fresh; ++i) over += draw() > lowest ? 1 : 0;
  }
  return static_cast<double>(over) / (tunes * fresh);
}

TEST(Bound, HoldsForTheLuckiestOfManyRoutes) {
  std::mt19937_64 random(0);
  std::lognormal_distribution<double> loss(-4, 0.35);
  for (const int samples : {4, 16, 64, 256})
    EXPECT_LT(share_over(samples, 20, rounding, [&] { return loss(random); }), 0.01) << samples;
}

TEST(Bound, OfAFitAllowsForARareKindOfInput) {
  std::mt19937_64 random(1);
  std::lognormal_distribution<double> loss(-4, 0.25);
  const auto draw = [&] { return loss(random) * (random() % 50 == 0 ? 5 : 1); };
  for (const int samples : {4, 16, 64}) EXPECT_LT(share_over(samples, 1, fitting, draw), 0.01) << samples;
}

TEST(Bound, WidensWithFewerSamplesMoreRivalsAndMoreMargin) {
  const auto bound = [](size_t samples, const Caution& caution) {
    std::vector<double> losses(samples, 1);
    for (size_t i = 1; i < samples; i += 2) losses[i] = 0.5;
    return series_of(losses).bound(caution, false);
  };
  for (const size_t samples : {1, 4, 16, 64})
    EXPECT_GT(bound(samples, rounding), bound(4 * samples, rounding));
  EXPECT_GT(bound(16, fitting), bound(16, rounding));
  EXPECT_GT(bound(256, {Risk::rounding, default_margin, 10000}), bound(256, rounding));
  EXPECT_GT(bound(256, {Risk::rounding, 3}), bound(256, rounding));
  EXPECT_EQ(bound(4, {Risk::fitting, 0}), 1);
  EXPECT_EQ(bound(4, {Risk::none}), 1);
  EXPECT_EQ(bound(0, fitting), INFINITY);
  EXPECT_TRUE(std::isfinite(bound(4, {Risk::rounding, 50, 100000})));
}

TEST(Bound, ZerosProveNothingOfASteppedLossUntilThereAreHundreds) {
  EXPECT_EQ(series_of(std::vector(64, 0.0)).bound(rounding, false), 0);
  EXPECT_EQ(series_of(std::vector(64, 0.0)).bound(rounding, true), INFINITY);
  EXPECT_EQ(series_of(std::vector(400, 0.0)).bound(rounding, true), 0);
}

TEST(Bound, TakesNegativeAndInfiniteLosses) {
  const double bound = series_of({-40, -41, -39, -40, -42, -38}).bound(rounding, true);
  EXPECT_GT(bound, -38);
  EXPECT_LT(bound, -25);
  EXPECT_EQ(series_of({-40}).bound(rounding, true), INFINITY);
  EXPECT_EQ(series_of({1, INFINITY, 1}).bound(rounding, true), INFINITY);
}

TEST(Bound, NoChangedLabelIsNotALossOfZero) {
  SampleLosses losses;
  for (int i = 0; i < 16; ++i) losses.add_held_out(row({1, 2.01}), row({1, 2}));
  EXPECT_EQ(losses.loss(Metric::top1), 0);
  EXPECT_EQ(losses.bound(Metric::top1, {}), 0);
  // With no hit in n tries, the limit p solves (1 - p)^n = the chance of luck.
  EXPECT_NEAR(losses.bound(Metric::top1, rounding), 1 - std::pow(0.02275, 1.0 / 16), 1e-4);
}

TEST(Bound, OfL0IsZeroOnlyIfNoElementIsNearTheLimit) {
  const auto bound = [](double error) {
    SampleLosses losses({.atol = 0.1, .rtol = 0});
    for (int i = 0; i < 16; ++i) losses.add_held_out(row({1, 2 + error}), row({1, 2}));
    return losses.bound(Metric::l0, rounding);
  };
  EXPECT_EQ(bound(0.001), 0);
  EXPECT_GT(bound(0.09), 0);
}

TEST(Bound, AFittedSampleRaisesItButIsNoEvidence) {
  SampleLosses losses;
  for (int i = 0; i < 100; ++i) losses.add_fitted(row({1.5}), row({1}));
  EXPECT_EQ(losses.bound(Metric::linf, fitting), INFINITY);
  for (int i = 0; i < 100; ++i) losses.add_held_out(row({1.001}), row({1}));
  EXPECT_EQ(losses.bound(Metric::linf, fitting), 0.5);
  EXPECT_NEAR(losses.held_out_loss(Metric::linf), 0.001, 1e-6);
}

}  // namespace
}  // namespace ridgeline
