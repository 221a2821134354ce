#include "builder/regions.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "builder/contraster.h"
#include "fake_device.h"
#include "ir/emit.h"
#include "knobs/route_text.h"

namespace ridgeline::testing {
namespace {

using Globs = std::vector<std::string>;
using LayerMs = std::vector<double>;

TEST(BestSubset, NoOtherChoiceIsWorthMore) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> real(-1, 1);
  for (int round = 0; round < 200; ++round) {
    std::vector<double> gains(1 + random() % 8);
    std::ranges::generate(gains, [&] { return real(random); });
    std::vector<Tie> ties(random() % 12);
    for (Tie& tie : ties) tie = {random() % gains.size(), random() % gains.size(), std::abs(real(random))};
    const auto worth = [&](const auto& has) {
      double sum = 0;
      for (size_t i = 0; i < gains.size(); ++i) sum += has(i) ? gains[i] : 0;
      for (const Tie& tie : ties) sum -= has(tie.one) != has(tie.other) ? tie.cost : 0;
      return sum;
    };
    double best = 0;
    for (size_t bits = 0; bits < size_t{1} << gains.size(); ++bits)
      best = std::max(best, worth([&](size_t i) { return (bits >> i & 1) != 0; }));
    const std::vector<bool> chosen = best_subset(gains, ties);
    EXPECT_NEAR(worth([&](size_t i) { return chosen[i]; }), best, 1e-9) << round;
  }
}

TEST(Globs, AreTheShortestThatTellTheNamesApart) {
  EXPECT_EQ(globs_for({"/up/0/conv", "/up/1/conv", "/down/1/a", "/down/1/b", "relu1"},
                      {"/down/0/a", "/down/10/a", "relu10"}),
            (Globs{"/down/1/*", "/up/*", "relu1"}));
  EXPECT_EQ(globs_for({"Conv_1"}, {"Conv_12"}), Globs{"Conv_1"});
  EXPECT_EQ(globs_for({"a*"}, {"a10"}), Globs{"a?"});
}

class RegionsTest : public ::testing::Test {
 protected:
  std::shared_ptr<const Executable> engine(const std::string& route) {
    return builder.load(builder.plan(parse_route(route)));
  }
  Contrast contrast(const std::string& route, const LayerMs& other_ms, double conversion_ms = 0) {
    const auto base = engine(""), other = engine(route);
    // Layers that convert the model's input or output take no time.
    LayerMs all;
    for (size_t next = 0; const Plan::Layer& layer : other->plan().layers)
      all.push_back(layer.op == "matmul" ? other_ms.at(next++) : 0);
    return Regions(*base, *other).choose(LayerMs(5, 1), all, [&](double) { return conversion_ms; });
  }

  const FakeTactic usual{100}, quick{50};
  const std::string other_tactic = "-tactic=" + quick.tactic().id();
  // The second and the fourth layer are equal.
  Builder builder{std::make_shared<FakeDevice>(
                      std::vector{usual, quick},
                      DeviceInfo{.kind = DeviceKind::cuda, .precisions = {Precision::fp32, Precision::fp16}}),
                  matmul_chain({8, 16, 24, 16, 24, 32}),
                  {}};
};

TEST_F(RegionsTest, AreTakenOnlyWhereTheyGainBeyondNoise) {
  const Contrast some = contrast(other_tactic, {0.5, 2, 0.99, 2, 0.75}, 1);
  EXPECT_EQ(some.globs, (Globs{"mm0", "mm4"}));
  EXPECT_DOUBLE_EQ(some.gain, 0.15);
  EXPECT_DOUBLE_EQ(some.stake, 1);
  EXPECT_DOUBLE_EQ(some.cost, 6.24 / 5);

  const Contrast all = contrast(other_tactic, LayerMs(5, 0.5)), none = contrast(other_tactic, LayerMs(5, 1));
  EXPECT_TRUE(all.globs.empty() && none.globs.empty());
  EXPECT_DOUBLE_EQ(all.gain, 0.5);
  EXPECT_EQ(none.gain, 0);
}

TEST_F(RegionsTest, EqualOnesShareTheirResult) {
  EXPECT_EQ(contrast(other_tactic, {1, 0.5, 1, 1.1, 1}).globs, (Globs{"mm1", "mm3"}));
  EXPECT_EQ(contrast(other_tactic, {1, 0.8, 1, 1.3, 1}).gain, 0);
}

TEST_F(RegionsTest, ConversionsKeepNeighboursTogether) {
  const LayerMs times{0.5, 1.1, 0.5, 1.1, 3};
  EXPECT_EQ(contrast("-precision=fp16", times, 0.01).globs, (Globs{"mm0", "mm2"}));
  const Contrast joined = contrast("-precision=fp16", times, 0.3);
  EXPECT_EQ(joined.globs, (Globs{"mm0", "mm1", "mm2"}));
  EXPECT_NEAR(joined.gain, (0.9 - 0.3) / 5, 1e-12);
  EXPECT_EQ(contrast("-precision=fp16", times, 1).gain, 0);
}

TEST_F(RegionsTest, AContrastTimesOnlyWhatDiffers) {
  Roofline roofline(builder.runtime());
  Contraster contraster(engine(""), {random_tensor({16, 8}, 1)}, roofline, [] {});
  EXPECT_FALSE(contraster.with(engine("-conv_layout=row_major")));
  const Contrast found = contraster.with(engine("-tactic@mm2=" + quick.tactic().id())).value_or(Contrast());
  EXPECT_DOUBLE_EQ(found.stake, 0.2);
  EXPECT_DOUBLE_EQ(found.gain, 0.1);
}

/// For each length, two chains of so many matmuls side by side, and their product. Fork 1's are "1/0/" and
/// "1/1/".
Graph forks(const std::vector<int>& lengths) {
  Graph graph;
  ValueId value = graph.add_input("x", {DType::f32, {16, 16}});
  for (size_t fork = 0, seed = 0; fork < lengths.size(); ++fork) {
    ValueId ends[] = {value, value};
    for (int i = 0; i < 2 * lengths[fork]; ++i) {
      const int branch = i / lengths[fork];
      const ValueId weight = graph.add_constant(Constant(random_tensor({16, 16}, ++seed)));
      ends[branch] =
          emit(graph, MatMul{}, {weight, ends[branch]}, {fmt::format("{}/{}/{}", fork, branch, i)});
    }
    value = emit(graph, MatMul{}, {ends[0], ends[1]}, {fmt::format("{}/join", fork)});
  }
  graph.outputs.push_back({"y", value});
  return graph;
}

Contrast contrast_of_streams(double wait_us) {
  const auto device = std::make_shared<FakeDevice>(std::vector{FakeTactic{100}});
  device->wait_us = wait_us;
  Builder builder(device, forks({4, 1, 4, 1}), {});
  Roofline roofline(builder.runtime());
  Contraster contraster(builder.load(builder.plan({})), {random_tensor({16, 16}, 1)}, roofline, [] {});
  return contraster.with(builder.load(builder.plan(parse_route("-streams=2")))).value_or(Contrast());
}

TEST(Forks, TakeStreamsOnlyWhereTheOverlapPaysForTheWaits) {
  const Contrast some = contrast_of_streams(150);
  EXPECT_EQ(some.globs, (Globs{"0/1/*", "2/1/*"}));
  // Of 2,400 microseconds each long fork hides 400, and waits once or twice.
  EXPECT_NEAR(some.gain, (800 - 450) / 2400.0, 1e-9);
  EXPECT_GT(some.cost, 1);

  const Contrast all = contrast_of_streams(0), none = contrast_of_streams(1000);
  EXPECT_TRUE(all.globs.empty() && none.globs.empty());
  EXPECT_NEAR(all.gain, 1000 / 2400.0, 1e-9);
  EXPECT_EQ(none.gain, 0);
}

}  // namespace
}  // namespace ridgeline::testing
