#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "builder/device_profile.h"
#include "builder/specimens.h"
#include "cuda/abilities.h"
#include "fake_device.h"
#include "heuristic/fit.h"
#include "heuristic/ranker.h"
#include "runtime/schedule.h"

namespace ridgeline::testing {
namespace {

using enum Precision;

TEST(Ranker, RecallsOnlyTheVeryProblemThatWasMeasured) {
  const auto pool = [](const Shape& kernel, const Shape& pads) {
    const Operand image{{DType::f32, {1, 8, 20, 20}}, Layout{{3200, 400, 20, 1}}};
    return Problem{Pool{Pool::Kind::max, kernel, {1, 1}, {1, 1}, pads, pads}, fp32, {image}, {image}};
  };
  const Problem square = pool({3, 3}, {1, 1}), line = pool({1, 9}, {0, 4});
  const DeviceInfo device{DeviceKind::cuda, "fake"};
  ASSERT_EQ(Traits(square, device).features, Traits(line, device).features);
  const std::vector<Offer> offers{{.candidates = {{FakeTactic{}.tactic()}}}};
  const ProfileDatabase measured{device, {}, {{square, offers, {{FakeTactic{}.tactic().id(), 7}}}}};
  const Ranker ranker(device, parse_database(database_text(measured), "text"), "text");
  EXPECT_EQ(ranker.rank(square, offers).at(0).basis, Ranked::Basis::measured);
  EXPECT_EQ(ranker.rank(line, offers).at(0).basis, Ranked::Basis::model);
  std::vector<Offer> shared = offers;
  shared[0].candidates[0].tactic.settings["any_size"] = 1;
  EXPECT_EQ(ranker.rank(square, shared).at(0).ms, 7);
}

TEST(Traits, GiveGpusAfterHopperItsRatesAndNotAmperes) {
  const Operand x{{DType::f32, {1 << 24}}, Layout{{1}}};
  const auto floor_on = [&](int capability) {
    return Traits({Pointwise::copy(DType::f32), fp32, {x}, {x}},
                  {.processors = 100, .abilities = cuda::abilities(capability)})
        .floor_ms();
  };
  EXPECT_LT(floor_on(90), floor_on(89));
  EXPECT_EQ(floor_on(100), floor_on(90));
  EXPECT_EQ(floor_on(120), floor_on(90));
}

TEST(Ranker, LetsAnUnmeasuredTacticLeadOnlyWhenTheMeasuredFastestIsNotOffered) {
  const Operand x{{DType::f32, {64}}, Layout{{1}}};
  const Problem copy{Pointwise::copy(DType::f32), fp32, {x}, {x}};
  const Tactic slow{"slow"}, fast{"fast"}, unmeasured{"unmeasured"};
  const DeviceInfo device{DeviceKind::cuda, "fake"};
  const Profile profile{copy, {{.candidates = {{slow}, {fast}}}}, {{slow.id(), 2}, {fast.id(), 1}}};
  const Ranker ranker(device, ProfileDatabase{device, {}, {profile}}, "text");
  const auto first = [&](std::vector<Candidate> offered) {
    return ranker.rank(copy, {{.candidates = std::move(offered)}}).at(0).candidate.tactic;
  };
  EXPECT_EQ(first({{unmeasured}, {slow}, {fast}}), fast);
  EXPECT_EQ(first({{unmeasured}, {slow}}), unmeasured);
  EXPECT_EQ(first({{slow}, {unmeasured}}), slow);
}

TEST(Ranker, KeepsTacticsPastTheProfiledPlacesBehindTheLastOfThose) {
  const auto offers = [](const Shape& engines) {
    Offer offer;
    for (const int64_t engine : engines) offer.candidates.push_back({{"library", {{"engine", engine}}}});
    return std::vector{offer};
  };
  const auto softmax = [](int64_t rows) {
    const Operand x{{DType::f32, {rows, 64}}, Layout{{64, 1}}};
    return Problem{Softmax{1}, fp32, {x}, {x}};
  };
  // Executable 9 is the fastest, in either place.
  ProfileDatabase database{{DeviceKind::cuda, "fake", "sm_90", 132}};
  for (int64_t rows = 1; rows <= 20; ++rows) {
    database.profiles.push_back({softmax(rows),
                                 offers(rows % 2 == 0 ? Shape{1, 9} : Shape{9, 1}),
                                 {{"library:engine=1", 2}, {"library:engine=9", 1}}});
  }
  fit_corrections(database);
  const Ranker ranker(database.device, database, "text");
  const auto ranked = [&](const Shape& engines) {
    Shape order;
    for (const Ranked& one : ranker.rank(softmax(30), offers(engines)))
      order.push_back(one.candidate.tactic.get("engine"));
    return order;
  };
  EXPECT_EQ(ranked({1, 9, 0}).front(), 9);
  EXPECT_EQ(ranked({1, 0, 9}).back(), 9);
}

TEST(Ranker, DescribesEachSettingInItsPlace) {
  const Operand x{{DType::f32, {64}}, {{1}}};
  const Traits traits({Pointwise::copy(DType::f32), fp32, {x}, {x}}, {DeviceKind::cuda, "fake"});
  const std::vector<Ranked> ranking =
      rank_by_model({{.candidates = {{Tactic::from_id("fake:a=1,c=3,cc=4,e=5,z=6")}}}}, traits);
  std::vector<float> point;
  describe(point, traits, ranking, ranking[0], {"b", "c", "d", "e", "zz"});
  EXPECT_EQ(std::vector(point.begin() + fixed_features, point.end()), (std::vector<float>{0, 3, 0, 5, 0}));
}

TEST(ShippedDatabases, ServeHopperAndNoOtherGpu) {
  const auto shipped_for = [](const char* architecture, int processors) {
    return shipped_database(
        {.kind = DeviceKind::cuda, .architecture = architecture, .processors = processors});
  };
  const ProfileDatabase hopper = shipped_for("sm_90", 114).value_or(ProfileDatabase{});
  for (const char* group : {"product", "depthwise", "norm", "pool"})
    EXPECT_TRUE(hopper.corrections.contains(group)) << group;
  EXPECT_FALSE(shipped_for("sm_90", 16));
  EXPECT_FALSE(shipped_for("sm_80", 108));
}

TEST(ShippedDatabases, StandInOnlyForGroupsWithFewProblems) {
  const ProfileDatabase shipped =
      shipped_database({.kind = DeviceKind::cuda, .architecture = "sm_90", .processors = 132})
          .value_or(ProfileDatabase{});
  ProfileDatabase own = shipped;
  own.profiles.resize(shipped.profiles.size() / 2);
  int norms = 0;
  std::erase_if(own.profiles,
                [&](const Profile& one) { return main_as<Norm>(one.problem.op) != nullptr && ++norms > 10; });
  fit_corrections(own);
  borrow_corrections(own, shipped);
  const auto is_borrowed = [&](const char* group) {
    return own.corrections.at(group).level.at(0).leaves == shipped.corrections.at(group).level.at(0).leaves;
  };
  EXPECT_TRUE(is_borrowed("norm"));
  EXPECT_FALSE(is_borrowed("product"));
}

TEST(DeviceProfile, KeepsTheTacticThatBrokeTheDeviceAndMovesOn) {
  const FakeTactic culprit{1, Flaw::breaks_the_device};
  ProfileDatabase database{FakeDevice().info()};
  for (size_t run = 1; run <= 2; ++run) {
    Runtime runtime(std::make_shared<FakeDevice>(std::vector{culprit}), 1);
    EXPECT_THROW(profile_device(runtime, database, 0, {}), InternalError);
    ASSERT_EQ(database.profiles.size(), run);
    EXPECT_EQ(database.profiles.back().ms.at(culprit.tactic().id()), INFINITY);
  }
}

TEST(Specimens, CoverEveryFamilyAndProblemsLargeEnoughForAGpu) {
  const DeviceInfo gpu{.kind = DeviceKind::cuda,
                       .architecture = "sm_90",
                       .processors = 132,
                       .precisions = {fp32, tf32, fp16, bf16, int8, fp8},
                       .abilities = cuda::abilities(90)};
  std::set<Family> families;
  int matmuls = 0, large = 0, without_weights = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const Graph graph = make_specimen(gpu, seed).graph;
    for (const size_t index : layer_nodes(graph)) {
      const Problem problem = problem_of(graph, graph.nodes[index]);
      families.insert(family_of(problem));
      if (family_of(problem) != Family::matmul) continue;
      ++matmuls;
      large += Traits(problem, gpu).floor_ms() > 0.01 ? 1 : 0;
      without_weights += problem.input(MatMul::b)->constant ? 0 : 1;
    }
  }
  EXPECT_EQ(families.size(), names_of(Family{}).size());
  EXPECT_GT(large, matmuls / 4);
  EXPECT_GT(without_weights, 0);
}

}  // namespace
}  // namespace ridgeline::testing
