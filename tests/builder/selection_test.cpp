#include <gtest/gtest.h>

#include "base/error.h"
#include "base/files.h"
#include "builder/testbed.h"
#include "builder/timing_cache.h"
#include "fake_device.h"
#include "knobs/route_text.h"

namespace ridgeline::testing {
namespace {

using ::testing::IsSubstring;

struct Rig {
  explicit Rig(const std::vector<FakeTactic>& tactics, const BuilderOptions& options = {},
               const Shape& widths = {24, 40}, const DeviceInfo& info = {DeviceKind::cuda, "fake"})
      : device(std::make_shared<FakeDevice>(tactics, info)),
        builder(device, matmul_chain(widths), {}, options) {}

  Plan plan(const std::string& route, const Pacing& pacing = {}) {
    return builder.plan(parse_route(route), pacing);
  }
  std::string winner(const std::string& route) { return plan(route).layers.at(0).tactic.id(); }

  std::shared_ptr<FakeDevice> device;
  Builder builder;
};

std::string id(const FakeTactic& fake) { return fake.tactic().id(); }

TEST(Selection, HeuristicTakesTheFirstThatCompilesAndFitsAndRunsNothing) {
  Rig rig({{1, Flaw::does_not_compile}, {.us = 2, .workspace = 4096}, {300}, {4}}, {{.workspace = 4095}});
  EXPECT_EQ(rig.winner(""), id({300}));
  EXPECT_EQ(rig.device->replays, 0);
}

TEST(Selection, MeasureTimesTheLikelyAndExhaustiveTimesAll) {
  Rig rig({{300}, {100}, {200}, {.us = 50, .unlikely = true}});
  EXPECT_EQ(rig.winner("-select=measure"), id({100}));
  EXPECT_EQ(rig.winner("-select=exhaustive"), id({50}));
  EXPECT_EQ(rig.winner("-select=heuristic"), id({300}));
}

TEST(Selection, TheHeuristicsChoiceStaysUnlessBeatenBeyondNoise) {
  EXPECT_EQ(Rig({{1000}, {990}}).winner("-select=measure"), id({1000}));
  EXPECT_EQ(Rig({{1000}, {950}}).winner("-select=measure"), id({950}));
}

TEST(Selection, InPlaceTheTimeWithinARunDecides) {
  const FakeTactic hot{.us = 100, .cold_us = 80}, wrong{105, Flaw::scaled};
  const std::vector<FakeTactic> tactics{{300}, hot, wrong, {.us = 110, .cold_us = 40}, {120}};
  const BuilderOptions options{.timing_cache = scratch_path("cache")};
  const std::string in_place = "-select=measure -tactic_timing=in_place";
  Rig rig(tactics, options, {24, 40, 24, 40});
  EXPECT_EQ(rig.winner("-select=measure"), id(hot));
  EXPECT_EQ(rig.plan(in_place, {std::chrono::steady_clock::now()}).layers[0].tactic.id(), id(hot));
  EXPECT_EQ(rig.builder.unmeasured(), 2);
  for (const Plan::Layer& layer : rig.plan(in_place).layers) EXPECT_EQ(layer.tactic.id(), id({120}));
  EXPECT_EQ(rig.winner("-tactic_timing=in_place"), id({300}));

  Rig later(tactics, options, {24, 40, 24, 40});
  EXPECT_EQ(later.winner(in_place), id({120}));
  EXPECT_EQ(later.device->replays, 0);
}

TEST(Selection, AWrongFastTacticNeverWinsWhereverItIsRanked) {
  for (const Flaw flaw : {Flaw::scaled, Flaw::one_element, Flaw::hole, Flaw::overrun, Flaw::dirty_workspace,
                          Flaw::throws_at_launch, Flaw::does_not_compile}) {
    const FakeTactic wrong{1, flaw, 256};
    const FakeTactic twin{2, flaw, 256};
    const std::vector<std::vector<FakeTactic>> rankings{
        {wrong, {200}, {100}}, {{200}, wrong, {100}}, {{200}, {100}, wrong}, {wrong, twin, {200}, {100}}};
    for (const std::vector<FakeTactic>& ranking : rankings) {
      EXPECT_EQ(Rig(ranking).winner("-select=measure"), id({100})) << "flaw " << static_cast<int>(flaw);
    }
  }
}

TEST(Selection, TheLastResortIsRunOnlyWhenAllElseIsWrong) {
  EXPECT_EQ(Rig({{1, Flaw::scaled}, {2, Flaw::hole}}).winner("-select=measure"), "generic");
  EXPECT_EQ(Rig({{90000}, {80000}}).winner("-select=exhaustive"), id({80000}));
}

TEST(Selection, WhenEveryTacticFailsItsCheckThePlainestIsTakenWithAWarning) {
  Rig rig({{200}, {100}});
  rig.device->spoils = true;
  // The heuristic, which comes second, finds the faults in the cache.
  for (const std::string route : {"-select=measure", "-select=heuristic"}) {
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(rig.winner(route), "generic") << route;
    EXPECT_PRED_FORMAT2(IsSubstring, "every tactic fails its check on layer 'mm0'",
                        ::testing::internal::GetCapturedStderr());
  }
}

TEST(Selection, APinThatFailedItsCheckIsRefused) {
  const FakeTactic wrong{1, Flaw::scaled};
  Rig rig({wrong, {2, Flaw::hole}});
  for (const std::string& route :
       {std::string("-select=measure -tactic=fake"), std::string("-tactic=fake"), "-tactic=" + id(wrong)}) {
    EXPECT_PRED_FORMAT2(IsSubstring, "fails on layer 'mm0': wrong output",
                        user_error_of([&] { rig.plan(route); }));
  }
}

TEST(Selection, TheHeuristicAvoidsATacticThatFailedItsCheck) {
  const BuilderOptions options{.timing_cache = scratch_path("cache")};
  const std::vector<FakeTactic> tactics{{1, Flaw::scaled}, {200}, {100}};
  Rig(tactics, options).plan("-select=measure");
  EXPECT_EQ(Rig(tactics, options).winner(""), id({200}));
}

TEST(Selection, ATacticThatBreaksTheDeviceIsNamedAndNeverRunAgain) {
  const BuilderOptions options{.timing_cache = scratch_path("cache")};
  const std::vector<FakeTactic> tactics{{200}, {1, Flaw::breaks_the_device}, {100}};
  try {
    Rig(tactics, options).plan("-select=measure");
    ADD_FAILURE() << "the broken device went unnoticed";
  } catch (const InternalError& error) {
    EXPECT_PRED_FORMAT2(IsSubstring, id(tactics[1]) + " broke the device on layer 'mm0'", error.what());
  }
  EXPECT_EQ(Rig(tactics, options).winner("-select=measure"), id({100}));
}

TEST(Selection, DeterministicAdmitsOnlyDeterministicTactics) {
  const std::vector<FakeTactic> tactics{{.us = 10, .deterministic = false}, {200}, {100}};
  EXPECT_EQ(Rig(tactics).winner("-select=measure"), id({10}));
  Rig strict(tactics, {{.deterministic = true}});
  EXPECT_EQ(strict.winner(""), id({200}));
  EXPECT_EQ(strict.winner("-select=exhaustive"), id({100}));
  EXPECT_PRED_FORMAT2(IsSubstring, "does not fit",
                      user_error_of([&] { strict.plan("-tactic=" + id({10})); }));
}

TEST(Selection, EqualProblemsAreCompiledAndTimedOnce) {
  Rig one({{200}, {100}}, {}, {24, 24});
  Rig four({{200}, {100}}, {}, {24, 24, 24, 24, 24});
  one.plan("-select=measure");
  for (const Plan::Layer& layer : four.plan("-select=measure").layers)
    EXPECT_EQ(layer.tactic.id(), id({100}));
  EXPECT_EQ(four.device->compilations(), 2);
  EXPECT_EQ(four.device->replays, one.device->replays);
}

TEST(Selection, APinFixesATacticOrAProviderForTheLayersThatItNames) {
  Rig rig({{200}, {100}, {.us = 900, .unlikely = true}}, {}, {24, 24, 24, 24});
  const Plan plan = rig.plan("-select=measure -tactic@mm0=generic -tactic@mm2=" + id({900}));
  EXPECT_EQ(plan.layers.at(0).tactic.id(), "generic");
  EXPECT_EQ(plan.layers.at(1).tactic.id(), id({100}));
  EXPECT_EQ(plan.layers.at(2).tactic.id(), id({900}));
  EXPECT_EQ(rig.winner("-select=measure -tactic=fake"), id({100}));
}

TEST(Selection, APinThatDoesNotFitIsRefusedWithThoseThatDo) {
  Rig rig({{200}, {1, Flaw::does_not_compile}});
  for (const std::string& pin : {std::string("cudnn"), id({7}), id({1, Flaw::does_not_compile})}) {
    const std::string message = user_error_of([&] { rig.plan("-tactic=" + pin); });
    EXPECT_PRED_FORMAT2(IsSubstring, "layer 'mm0'", message);
    EXPECT_PRED_FORMAT2(IsSubstring, id({200}), message);
  }
}

TEST(Selection, AGlobThatMatchesNothingIsRefused) {
  const Graph graph = matmul_chain({8, 8});
  EXPECT_EQ(user_error_of([&] { check_globs(graph, parse_route("-select@mm*=measure")); }), "");
  EXPECT_PRED_FORMAT2(IsSubstring, "Did you mean 'mm0'",
                      user_error_of([&] { check_globs(graph, parse_route("-select@nm0=measure")); }));
}

TEST(Selection, AtTheDeadlineTheCheaperProblemsKeepTheHeuristicsChoice) {
  Rig rig({{200}, {100}}, {}, {8, 8, 200});
  Pacing pacing;
  pacing.progress = [&](size_t done, size_t total) {
    EXPECT_EQ(total, 2);
    if (done == 1) pacing.deadline = std::chrono::steady_clock::now();
  };
  const Plan plan = rig.plan("-select=measure", pacing);
  EXPECT_EQ(plan.layers.at(0).tactic.id(), id({200}));
  EXPECT_EQ(plan.layers.at(1).tactic.id(), id({100}));
  EXPECT_EQ(rig.builder.unmeasured(), 1);

  EXPECT_EQ(rig.plan("-select=measure").layers.at(0).tactic.id(), id({100}));
  EXPECT_EQ(rig.builder.unmeasured(), 0);
}

TEST(TimingCache, SparesAllRunningOnTheSameDeviceAndNoneOnAnother) {
  const BuilderOptions options{.timing_cache = scratch_path("cache")};
  const std::vector<FakeTactic> tactics{{200}, {1, Flaw::scaled}, {100}};
  const auto replays_with = [&](const std::string& driver) {
    Rig rig(tactics, options, {24, 40},
            {.kind = DeviceKind::cuda, .name = "fake", .versions = {{"driver", driver}}});
    EXPECT_EQ(rig.winner("-select=measure"), id({100}));
    return rig.device->replays;
  };
  EXPECT_GT(replays_with("1"), 0);
  EXPECT_EQ(replays_with("1"), 0);
  EXPECT_GT(replays_with("2"), 0);
  EXPECT_EQ(replays_with("1"), 0);
}

TEST(TimingCache, TimesTakenOnABusierMachineAreNotComparedWithEarlierOnes) {
  const std::vector<FakeTactic> tactics{{200}, {100}, {.us = 80, .unlikely = true}};
  Rig rig(tactics);
  rig.plan("-select=measure");
  rig.device->slowdown = 3;
  EXPECT_EQ(rig.winner("-select=exhaustive"), id({80}));

  Rig other({{200}, {100}, {.us = 150, .unlikely = true}});
  other.device->slowdown = 3;
  other.plan("-select=measure");
  other.device->slowdown = 1;
  EXPECT_EQ(other.winner("-select=exhaustive"), id({100}));
}

TEST(TimingCache, AFailedLaunchIsNotHeldAgainstATacticForEver) {
  const BuilderOptions options{.timing_cache = scratch_path("cache")};
  const std::vector<FakeTactic> tactics{{200}, {1, Flaw::throws_at_launch}};
  Rig(tactics, options).plan("-select=measure");
  Rig later(tactics, options);
  later.plan("-select=measure");
  EXPECT_GT(later.device->replays, 0);
}

TEST(TimingCache, OtherFilesAreRefusedAndLeftAlone) {
  const std::filesystem::path text = scratch_path("text");
  write_file(text, std::string(200, 'x'));
  const std::filesystem::path foreign = scratch_path("foreign");
  Database(foreign, Database::Mode::create).query("CREATE TABLE notes (text)");
  const std::filesystem::path newer = scratch_path("newer");
  TimingCache(newer, {}).find("");
  Database(newer, Database::Mode::existing).query("PRAGMA user_version = 2");

  for (const std::filesystem::path& path : {text, foreign, newer}) {
    const std::string before = read_file(path);
    EXPECT_PRED_FORMAT2(IsSubstring, path.string(), user_error_of([&] { TimingCache(path, {}).find(""); }));
    EXPECT_EQ(read_file(path), before);
  }
}

TEST(Testbed, PlacesAndIndicesAreInverseInEveryDenseLayout) {
  for (const Shape& shape : {Shape{2, 8, 3, 5}, Shape{1, 4, 1, 7}, Shape{3, 12, 1, 1}}) {
    const Tensor indices = Tensor::of_integers(DType::i32, shape, [&] {
      std::vector<int64_t> values(element_count(shape));
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int64_t>(i);
      return values;
    }());
    for (const Layout& layout :
         {Layout::row_major(shape), Layout::channels_last(shape), Layout::blocked(shape, 4)}) {
      const Operand operand{{DType::i32, shape}, layout};
      const Tensor memory(DType::i32, shape);
      scatter_elements(indices, memory.bytes().data(), layout);
      for (int64_t place = 0; place < memory.count(); ++place) {
        ASSERT_EQ(index_at(operand, place), memory.elements<int32_t>()[place]);
        ASSERT_EQ(place_of(operand, index_at(operand, place)), place);
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::testing
