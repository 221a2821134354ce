#include <gmock/gmock.h>

#include "base/error.h"
#include "knobs/fitting_knobs.h"
#include "simulation.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class MixTest : public TunerTest {
 protected:
  /// INT8 throughout takes a quarter of the time and loses 0.08. The real error of a budget is twice what it
  /// says, and the time saved grows with it.
  MixTest() {
    machine.adjust = [](const Route& route, Simulation::Figures& figures) {
      if (!asks_for(route, Precision::int8)) return;
      const double share =
          std::min(1.0, 2 * parse_error_budget(route.get(knobs::error_budget)).value_or(1) / 0.08);
      const double rest = route.get(knobs::fallback) == "bf16" ? 0.5 : 1;
      figures.latency_ms *= share * 0.25 + (1 - share) * rest;
      figures.loss += share * 0.08;
    };
  }

  const std::string space = expression_text(device_space(
      {.kind = DeviceKind::cpu, .precisions = {Precision::fp32, Precision::bf16, Precision::int8}}));
  const Trial& winner() const { return *standings().find(run.winner); }
};

TEST_F(MixTest, ABudgetIsRepairedUntilItNearlyFillsTheTolerance) {
  settings.gate.tolerances[0].limit = 0.04;
  machine.effects = {{"-precision=bf16", {0.5, 0.01}}};
  EXPECT_THAT(tune(Search::automatic, space), HasSubstr("-fallback=bf16"));
  EXPECT_NEAR(winner().losses[0], 0.038, 0.002);
}

TEST_F(MixTest, AFallbackThatLosesTooMuchIsNotTried) {
  settings.gate.tolerances[0].limit = 0.04;
  machine.effects = {{"-precision=bf16", {0.5, 0.5}}};
  EXPECT_THAT(tune(Search::automatic, space), HasSubstr("-precision=int8"));
  for (const std::string& route : machine.planned) EXPECT_THAT(route, Not(HasSubstr("-fallback")));
}

TEST_F(MixTest, OnlyTheFallbackThatCanWinIsSearched) {
  settings.gate.tolerances[0].limit = 0.04;
  machine.effects = {{"-precision=fp16", {0.51, 0.004}},
                     {"-precision=bf16", {0.5, 0.03}},
                     {"-precision=tf32", {0.8, 0.001}}};
  machine.adjust = [](const Route& route, Simulation::Figures& figures) {
    if (!asks_for(route, Precision::int8)) return;
    const double share = parse_error_budget(route.get(knobs::error_budget)).value_or(0.1) / 0.1;
    figures.latency_ms *= share * 0.25 + (1 - share) * (route.get(knobs::fallback).ends_with("16") ? 0.5 : 1);
    figures.loss += share * 0.1;
  };
  EXPECT_THAT(tune(Search::automatic,
                   "-precision=[fp32|tf32|fp16|bf16|int8] -fallback=* -error_budget=[off|inf] -simplify=*"),
              HasSubstr("-fallback=fp16"));
  for (const std::string& route : machine.planned) {
    if (route.find("-error_budget=0.") == std::string::npos) continue;
    EXPECT_THAT(route, HasSubstr("-fallback=fp16"));
  }
}

TEST_F(MixTest, CalibrationIsTriedBeforeAnyLayerIsGivenUp) {
  settings.gate.tolerances[0].limit = 0.05;
  machine.effects = {{"-bias_correction=on", {1, -0.02}},
                     {"-smoothing=0.5", {1, 0.01}},
                     {"-smoothing=0.8", {1, -0.02}},
                     {"-precision=bf16", {0.5, 0.5}}};
  EXPECT_EQ(tune(Search::automatic, space), "-bias_correction=on -precision=int8 -smoothing=0.8");
}

TEST_F(MixTest, AnExpressionWithoutBudgetsGetsNone) {
  EXPECT_EQ(tune(Search::automatic, "-precision=[fp32|int8]"), "");
  EXPECT_THAT(tune(Search::automatic, "-precision=[fp32|int8] -error_budget=[off|inf]"),
              HasSubstr("-error_budget=0.00"));
}

TEST_F(MixTest, AToleranceOfZeroEnds) {
  settings.gate.tolerances[0].limit = 0;
  EXPECT_EQ(tune(Search::automatic, space), "");
  EXPECT_EQ(run.ending, Ending::searched);
}

TEST_F(TunerTest, TheSeedFixesTheOrderOfTrials) {
  const auto order = [&](uint64_t seed) {
    settings.seed = seed;
    tune(Search::automatic, expression_text(device_space({.kind = DeviceKind::cpu})));
    return machine.planned;
  };
  EXPECT_EQ(order(5), order(5));
  EXPECT_NE(order(5), order(6));
}

TEST(Space, WithoutSamplesItHasNoInt8) {
  EXPECT_EQ(expression_text(without_8_bits(parse_expression("-precision=[fp32|int8]"))), "-precision=fp32");
  EXPECT_THROW(without_8_bits(parse_expression("-precision@a=int8")), UserError);
}

}  // namespace
}  // namespace ridgeline
