#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "builder/assignment.h"
#include "builder/clipping.h"
#include "builder/layer_costs.h"
#include "builder/moments.h"
#include "knobs/fitting_knobs.h"

namespace ridgeline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* methods[] = {"max", "percentile", "entropy", "mse"};

std::vector<float> normal_values(size_t count) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Distribution of(const std::vector<float>& values, int64_t channels = 1) {
  Distribution distribution(channels);
  distribution.add(values);
  return distribution;
}

TEST(Calibration, RangesDoNotDependOnHowRowsAreBatchedOrOrdered) {
  std::vector<float> values = normal_values(40000);
  // Later rows are far larger, which a histogram sized by the first batch would miss.
  for (size_t i = 0; i < values.size(); ++i) values[i] *= 1 + static_cast<float>(i) / 400;
  Distribution pieces(4);
  for (size_t end = values.size(); end > 0; end -= 1000)
    pieces.add(std::span(values).subspan(end - 1000, 1000));
  const Distribution whole = of(values, 4);
  for (const char* method : methods) {
    EXPECT_EQ(clipped_range(pieces, method, 99.9).low, clipped_range(whole, method, 99.9).low) << method;
    EXPECT_EQ(clipped_range(pieces, method, 99.9).high, clipped_range(whole, method, 99.9).high) << method;
  }
  EXPECT_NEAR(pieces.mean(2), whole.mean(2), 1e-9);
}

TEST(Calibration, EachMethodButMaxClipsARareOutlier) {
  std::vector<float> values = normal_values(2000000);
  values[5] = 100;
  const Distribution distribution = of(values);
  EXPECT_EQ(clipped_range(distribution, "max", 0).high, 100);
  EXPECT_NEAR(clipped_range(distribution, "percentile", 99.9).high, 3.29, 0.05);
  EXPECT_NEAR(clipped_range(distribution, "entropy", 0).high, 5, 2);
  // (100 - t)^2 + n * ((t + 5) / 255)^2 / 12 is least near t = 24.5.
  EXPECT_NEAR(clipped_range(distribution, "mse", 0).high, 24.5, 1.5);
}

TEST(Calibration, ARangeHoldsZeroAndNoMore) {
  for (const char* method : methods) {
    EXPECT_EQ(clipped_range(of({3, 3, 3}), method, 99.99).low, 0) << method;
    EXPECT_EQ(clipped_range(of({3, 3, 3}), method, 99.99).high, 3) << method;
    EXPECT_EQ(clipped_range(of({-2, -2}), method, 99.99).high, 0) << method;
    EXPECT_EQ(clipped_range(of({0, 0}), method, 99.99).step(), 0) << method;
  }
}

TEST(Calibration, AnInfinityOrNanIsNoticed) {
  EXPECT_TRUE(of({1, 2}).finite());
  EXPECT_FALSE(of({1, NAN}).finite());
  EXPECT_FALSE(of({INFINITY, -INFINITY}).finite());
  EXPECT_FALSE(of({}).finite());
}

TEST(SpareLayers, TheBudgetGoesToThoseThatSaveMostForTheirError) {
  const std::vector<LayerCost> costs{{{"dear"}, 0.04, 1},
                                     {{"cheap"}, 0.03, 2},
                                     {{"slow"}, 0, -0.1},
                                     {{"small"}, 0.01, 0.01},
                                     {{"nan"}, INFINITY, 9}};
  const auto spared = [&](double budget) {
    std::vector<std::string> names;
    for (const KeptWide& layer : assign_layers(costs, budget).spared) names.push_back(layer.sources[0]);
    return names;
  };
  EXPECT_THAT(spared(INFINITY), ElementsAre("slow", "nan"));
  EXPECT_THAT(spared(0.0501), ElementsAre("slow", "small", "nan"));
  EXPECT_THAT(spared(0.045), ElementsAre("dear", "slow", "nan"));
  EXPECT_THAT(spared(0), ElementsAre("dear", "cheap", "slow", "small", "nan"));
  EXPECT_THAT(assign_layers(costs, 0).spared[0].reason, HasSubstr("error of 0.04 to save 1 ms"));
}

TEST(SpareLayers, NoOtherAssignmentSavesMore) {
  const Form other{{&knobs::input_scales, "static"}};
  std::mt19937 random(1);
  std::uniform_real_distribution<double> share;
  constexpr size_t layers = 7, assignments = 2187;
  for (int round = 0; round < 50; ++round) {
    std::vector<LayerCost> costs;
    for (size_t i = 0; i < 2 * layers; ++i)
      costs.push_back(
          {{std::to_string(i / 2)}, share(random), share(random) - 0.1, i % 2 == 0 ? Form() : other});
    // Of the layer's two entries, or 2 for neither.
    const auto saved_by = [&](auto entry_of) -> double {
      double spent = 0, saved = 0;
      for (size_t i = 0; i < layers; ++i) {
        if (const size_t entry = entry_of(i); entry < 2)
          spent += std::pow(costs[2 * i + entry].error, 2), saved += costs[2 * i + entry].saved_ms;
      }
      return spent <= 1 ? saved : -1;
    };
    double most = 0;
    for (size_t digits = 0; digits < assignments; ++digits)
      most = std::max(
          most, saved_by([rest = digits](size_t) mutable { return std::exchange(rest, rest / 3) % 3; }));
    const Findings found = assign_layers(costs, 1);
    const auto entry_of = [&](size_t i) -> size_t {
      return 2 * std::ranges::count(found.spared, costs[2 * i].sources, &KeptWide::sources) +
             std::ranges::count(found.forms, costs[2 * i].sources, &LayerSetting::sources);
    };
    EXPECT_DOUBLE_EQ(saved_by(entry_of), most) << round;
  }
}

TEST(Moments, RowsOfFewDirectionsAreDescribedWhole) {
  constexpr int64_t depth = 100, count = 400;
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  std::vector<float> rows;
  for (int64_t row = 0; row < count; ++row) {
    const float a = normal(random), b = normal(random);
    for (int64_t k = 0; k < depth; ++k)
      rows.push_back(a * std::sin(static_cast<float>(k)) + (k % 3 == 0 ? 2 * b : 0));
  }
  const InputMoments moments = moments_of(rows, depth).value_or(InputMoments());
  ASSERT_EQ(moments.own.size(), depth);
  for (const auto& [i, j] : {std::pair(3, 3), std::pair(3, 8), std::pair(6, 99), std::pair(1, 2)}) {
    double exact = 0, described = i == j ? moments.own[i] : 0;
    for (int64_t row = 0; row < count; ++row) exact += rows[row * depth + i] * rows[row * depth + j] / count;
    for (size_t d = 0; d < moments.units.size(); ++d)
      described += std::pow(moments.units[d], 2) * moments.directions[d * depth + i] *
                   moments.directions[d * depth + j];
    EXPECT_NEAR(described, exact, 0.04) << i << ' ' << j;
  }
  rows[7] = INFINITY;
  EXPECT_FALSE(moments_of(rows, depth));
  EXPECT_FALSE(moments_of({}, depth));
}

}  // namespace
}  // namespace ridgeline
