#include "measure/boxes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "measure/bound.h"
#include "measure/box_match.h"
#include "measure/detections.h"
#include "measure/tolerance.h"

namespace ridgeline {
namespace {

using Rows = std::vector<std::vector<double>>;
using Tensors = std::vector<Tensor>;
using Losses = std::vector<double>;

Tensor table(const Rows& rows, int64_t columns = 0) {
  std::vector<double> values;
  for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
  return Tensor::of_reals(DType::f32, {std::ssize(rows), rows.empty() ? columns : std::ssize(rows[0])},
                          values);
}

Tensor column(const std::vector<double>& values, DType type = DType::f32) {
  return Tensor::of_reals(type, {std::ssize(values)}, values);
}

Losses losses_under_boxes(const Tensors& outputs, const Tensors& references) {
  const auto matched = box_losses(outputs, references);
  Losses losses;
  for (size_t i = 0; i < outputs.size(); ++i) {
    LossMeter meter(Metric::boxes);
    meter.add(outputs[i], references[i], matched[i]);
    losses.push_back(meter.loss());
  }
  return losses;
}

double box_loss(const Rows& output, const Rows& reference, int64_t columns = 4) {
  return losses_under_boxes({table(output, columns)}, {table(reference, columns)})[0];
}

/// Boxes that do not touch each other.
Rows spaced_boxes(int count, double shift = 0) {
  Rows rows;
  for (int i = 0; i < count; ++i) rows.push_back({20.0 * i + shift, 0, 20.0 * i + 10 + shift, 10});
  return rows;
}

TEST(Boxes, EqualSetsLoseNothingAndDisjointOnesAll) {
  Rows reversed = spaced_boxes(5);
  std::ranges::reverse(reversed);
  EXPECT_EQ(box_loss(reversed, spaced_boxes(5)), 0);
  EXPECT_EQ(box_loss({}, {}), 0);
  EXPECT_EQ(box_loss(spaced_boxes(3, 10), spaced_boxes(5)), 1);
  EXPECT_EQ(box_loss({}, spaced_boxes(2)), 1);
  EXPECT_EQ(box_loss(spaced_boxes(2), {}), 1);
  EXPECT_EQ(box_loss({{10, 10, 0, 0}}, {{0, 0, 10, 10}}), 1);
}

TEST(Boxes, CountMissedSpuriousAndMovedOnes) {
  EXPECT_DOUBLE_EQ(box_loss(spaced_boxes(9), spaced_boxes(10)), 1.0 / 19);
  EXPECT_DOUBLE_EQ(box_loss(spaced_boxes(11), spaced_boxes(10)), 1.0 / 21);
  EXPECT_NEAR(box_loss(spaced_boxes(4, 2), spaced_boxes(4)), 1 - 80.0 / 120, 1e-12);
  // A box serves one partner only.
  EXPECT_DOUBLE_EQ(box_loss({{0, 0, 10, 10}, {0, 0, 10, 10}}, {{0, 0, 10, 10}}), 1.0 / 3);
  // As one is that was clipped to the image's edge.
  EXPECT_EQ(box_loss({{9, 0, 9, 6}}, {{9, 0, 9, 8}}), 0.25);
}

TEST(Boxes, HeedTheScoreClassAndImageInARow) {
  EXPECT_EQ(box_loss({{0, 0, 4, 4, 0.375}}, {{0, 0, 4, 4, 0.5}}), 0.25);
  EXPECT_EQ(box_loss({{0, 0, 4, 4, 0.75}}, {{0, 0, 4, 4, 1}}), 0.25);
  EXPECT_EQ(box_loss({{0, 0, 4, 4, 0.5}, {0, 0, 4, 4, 0.75}}, {{0, 0, 4, 4, 0.75}, {0, 0, 4, 4, 0.5}}), 0);
  EXPECT_EQ(
      box_loss({{0, 0, 4, 4, 0.5, 79}, {5, 5, 9, 9, 0.5, 1}}, {{0, 0, 4, 4, 0.5, 78}, {5, 5, 9, 9, 0.5, 1}}),
      0.5);
  const Rows indexed{{0, 1, 1, 5, 5, 3, 0.5}, {1, 6, 6, 8, 8, 3, 0.5}};
  EXPECT_EQ(box_loss({indexed[1], indexed[0]}, indexed), 0);
  EXPECT_EQ(box_loss({{0, 1, 1, 5, 3, 3, 0.5}, indexed[1]}, indexed), 0.25);
  EXPECT_EQ(box_loss({{1, 1, 1, 5, 5, 3, 0.5}, indexed[1]}, indexed), 0.5);
}

TEST(Boxes, StayInTheirImage) {
  const Rows rows = spaced_boxes(2);
  const auto batch = [](const Rows& all) { return Tensors{table(all).reshaped({2, 1, 4})}; };
  EXPECT_EQ(losses_under_boxes(batch({rows[1], rows[0]}), batch(rows)), Losses{1});
}

TEST(Boxes, TakeTheirScoresAndLabelsFromOtherOutputs) {
  const Rows rows = spaced_boxes(3);
  const auto labels = [](const std::vector<double>& values) { return column(values, DType::i64); };
  const Tensors wanted{column({0.75, 0.5, 0.25}), table(rows), labels({1, 2, 3})};
  const Tensor turned = table({rows[2], rows[0], rows[1]});
  EXPECT_EQ(losses_under_boxes({column({0.25, 0.75, 0.5}), turned, labels({3, 1, 2})}, wanted), Losses(3, 0));
  EXPECT_EQ(losses_under_boxes({wanted[0], wanted[1], labels({2, 1, 3})}, wanted), Losses(3, 2.0 / 3));
  EXPECT_EQ(losses_under_boxes({column({0.75, 0.25, 0.25}), wanted[1], wanted[2]}, wanted),
            (Losses{0.5 / 3, 0, 0}));
  EXPECT_EQ(losses_under_boxes({column({0.75, 0.5}), table(spaced_boxes(2)), labels({1, 2})}, wanted),
            Losses(3, 0.2));
  EXPECT_EQ(losses_under_boxes({column({}), table({}, 4), labels({})}, wanted), Losses(3, 1));
}

TEST(Boxes, LeaveOutPadding) {
  // With four places, the classes have the shape of one box.
  const auto padded = [](int count) {
    Rows rows = spaced_boxes(count);
    rows.resize(4, {0, 0, 0, 0});
    std::vector<double> scores(count, 0.5);
    scores.resize(4);
    return Tensors{column({1.0 * count}, DType::i32).reshaped({1, 1}),
                   column({0, 0, 0, 0}, DType::i32).reshaped({1, 4}), column(scores).reshaped({1, 4}),
                   table(rows).reshaped({1, 4, 4})};
  };
  EXPECT_EQ(losses_under_boxes(padded(2), padded(3)), Losses(4, 0.2));
  EXPECT_EQ(losses_under_boxes(padded(0), padded(0)), Losses(4, 0));
  EXPECT_EQ(losses_under_boxes(padded(1), padded(0)), Losses(4, 1));
}

TEST(Boxes, NeverPassANan) {
  const Rows good{{0, 0, 4, 4, 0.5}};
  for (size_t place = 0; place < 5; ++place) {
    Rows bad = good;
    bad[0][place] = NAN;
    EXPECT_EQ(box_loss(bad, good), INFINITY);
    EXPECT_EQ(box_loss(good, bad), INFINITY);
    EXPECT_EQ(box_loss(bad, bad), INFINITY);
  }
  EXPECT_EQ(losses_under_boxes({table(good), column({NAN})}, {table(good), column({0.5})})[1], INFINITY);
}

TEST(Boxes, HoldOtherOutputsToTheirOrderAndShape) {
  const Tensor boxes = table(spaced_boxes(3));
  EXPECT_EQ(losses_under_boxes({boxes, column({4, 3})}, {boxes, column({3, 4})}),
            (Losses{0, std::sqrt(2.0 / 25)}));
  EXPECT_EQ(losses_under_boxes({column({3})}, {column({3, 4})}), Losses{INFINITY});
  EXPECT_DOUBLE_EQ(box_loss({{0, 0, 0, 1}, {1, 0, 0, 0}}, {{1, 0, 0, 0}, {0, 0, 0, 1}}), std::sqrt(2.0));
  const Tensors raw{table(spaced_boxes(most_detections + 1))};
  EXPECT_FALSE(box_losses(raw, raw)[0]);
}

TEST(Boxes, ArePairedAsBySortingAllPairs) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> place(0, 100), size(1, 40);
  const auto draw = [&](size_t count) {
    std::vector<BoxCorners> boxes(count);
    for (BoxCorners& box : boxes) {
      box = {place(random), place(random)};
      box[2] = box[0] + size(random);
      box[3] = box[1] + size(random);
    }
    std::ranges::sort(boxes);
    return boxes;
  };
  const auto likeness = [](size_t i, size_t j) { return static_cast<double>((i + 2 * j) % 3) / 2; };
  for (size_t count = 0; count < 100; count += 9) {
    const std::vector<BoxCorners> a = draw(count), b = draw(60);
    std::vector<std::tuple<double, size_t, size_t>> all;
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) all.emplace_back(overlap_of(a[i], b[j]) * likeness(i, j), i, j);
    }
    std::ranges::sort(all, std::greater());
    std::vector<std::array<size_t, 2>> wanted;
    for (const auto& [worth, i, j] : all) {
      const auto shares = [&](const auto& pair) { return pair[0] == i || pair[1] == j; };
      if (worth > 0 && std::ranges::none_of(wanted, shares)) wanted.push_back({i, j});
    }
    auto found = match_greedily(a, b, likeness);
    std::ranges::sort(found);
    std::ranges::sort(wanted);
    EXPECT_EQ(found, wanted);
  }
}

TEST(Boxes, HaveABoundThatNarrowsWithTheirNumber) {
  const auto judged = [](int samples, int found, int wanted) {
    const Tensors output{table(spaced_boxes(found), 4)}, reference{table(spaced_boxes(wanted), 4)};
    SampleLosses losses({}, Response::stepped);
    for (int i = 0; i < samples; ++i)
      losses.add_held_out(output[0], reference[0], box_losses(output, reference)[0]);
    return losses;
  };
  const Caution caution{Risk::rounding};
  EXPECT_EQ(judged(8, 10, 10).bound(Metric::boxes, {}), 0);
  // With no loss among n boxes, the limit p solves (1 - p)^n = the chance of luck.
  EXPECT_NEAR(judged(8, 10, 10).bound(Metric::boxes, caution), 1 - std::pow(0.02275, 1.0 / 80), 1e-4);
  EXPECT_EQ(judged(8, 0, 0).bound(Metric::boxes, caution), 1);
  const SampleLosses few = judged(8, 9, 10), many = judged(200, 9, 10);
  EXPECT_DOUBLE_EQ(many.loss(Metric::boxes), 1.0 / 19);
  EXPECT_GT(many.bound(Metric::boxes, caution), 1.0 / 19);
  EXPECT_LT(many.bound(Metric::boxes, caution), 0.07);
  EXPECT_GT(few.bound(Metric::boxes, caution), 0.1);

  SampleLosses plain;
  for (int i = 0; i < 8; ++i) plain.add_held_out(column({1, 2.01}), column({1, 2}));
  EXPECT_EQ(plain.bound(Metric::boxes, caution), plain.bound(Metric::rel_l2, caution));
}

TEST(Boxes, AreSuggestedWhenAnotherMetricMeetsOtherRows) {
  LossMeter meter(Metric::rel_l2);
  meter.add(table(spaced_boxes(2)), table(spaced_boxes(3)));
  EXPECT_EQ(
      shape_reason({0, "y", Metric::rel_l2, 0.1}, meter.loss(), meter.shape_difference()),
      "the number of rows differs: output 'y' is 2x4 where its reference is 3x4. If they are detections, "
      "tune or verify with --metric boxes");
  EXPECT_EQ(shape_reason({0, "y", Metric::rel_l2, INFINITY}, meter.loss(), meter.shape_difference()), "");
  EXPECT_EQ(shape_reason({0, "y", Metric::boxes, 0.1}, 0.2, meter.shape_difference()), "");
}

}  // namespace
}  // namespace ridgeline
