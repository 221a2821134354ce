#include "base/error.h"
#include "simulation.h"
#include "tuner/space.h"

namespace ridgeline {
namespace {

using Texts = std::vector<std::string>;
using Counts = std::map<std::string_view, int64_t>;

constexpr const char* two_knobs = "-precision=[fp32|fp16] -streams=[1|2|4]";

TEST_F(TunerTest, FullTriesEveryCombination) {
  machine.effects = {{"-precision=fp16", {0.5}}, {"-streams=2", {0.9}}, {"-streams=4", {1.1}}};
  EXPECT_EQ(tune(Search::full, two_knobs), "-precision=fp16 -streams=2");
  EXPECT_EQ(machine.planned, (Texts{"", "-streams=2", "-streams=4", "-precision=fp16",
                                    "-precision=fp16 -streams=2", "-precision=fp16 -streams=4"}));
  EXPECT_EQ(run.ending, Ending::searched);
}

TEST_F(TunerTest, TellsWhyARouteWithOtherRowsIsExcluded) {
  machine.effects = {{"-precision=fp16", {0.5, INFINITY}}};
  machine.adjust = [](const Route&, Simulation::Figures& figures) {
    if (std::isinf(figures.loss)) figures.shape_difference = "9x4 where its reference is 10x4";
  };
  EXPECT_EQ(tune(Search::full, "-precision=[fp32|fp16]"), "");
  EXPECT_EQ(standings().shape_reason(trials[0]), "");
  EXPECT_TRUE(
      standings().shape_reason(trials[1]).starts_with("the number of rows differs: output 'y' is 9x4"));
}

TEST_F(TunerTest, FastTriesEachOtherValueAloneOnThePins) {
  tune(Search::fast, "-streams=[2|4] -select=measure -precision@a=[fp32|fp16]");
  EXPECT_EQ(Texts(machine.planned.begin(), machine.planned.begin() + 5),
            (Texts{"", "-select=measure", "-select=measure -streams=2", "-select=measure -streams=4",
                   "-select=measure -precision@a=fp16"}));
}

TEST_F(TunerTest, MixedCombinesOnlyTheKnobsWithAnEligibleGain) {
  machine.effects = {{"-precision=fp16", {0.5, 0.1}}, {"-streams=2", {0.9}}, {"-tactic@a=x", {0.8}}};
  EXPECT_EQ(tune(Search::mixed,
                 "-precision=[fp32|fp16] -tactic@a=[auto|x] -select=[heuristic|measure] -streams=[1|2]"),
            "-streams=2 -tactic@a=x");
  for (size_t i = 5; i < machine.planned.size(); ++i) {
    EXPECT_EQ(machine.planned[i].find("-precision"), std::string::npos);
    EXPECT_EQ(machine.planned[i].find("-select"), std::string::npos);
  }
}

TEST_F(TunerTest, AutoGoesFromPrecisionToTacticsToKnobs) {
  machine.effects = {{"-precision=fp16", {0.4, 0.001}},
                     {"-precision=bf16", {0.39, 0.02}},
                     {"-precision=tf32", {0.7}},
                     {"-select=measure", {0.8}},
                     {"-select=exhaustive", {0.7}},
                     {"-streams=2", {0.9}},
                     {"-streams=4", {1.2}}};
  const DeviceInfo gpu{.kind = DeviceKind::cuda,
                       .precisions = {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}};
  EXPECT_EQ(tune(Search::automatic, expression_text(device_space(gpu))),
            "-precision=fp16 -select=exhaustive -streams=2");
  EXPECT_EQ(Texts(machine.planned.begin(), machine.planned.begin() + 5),
            (Texts{"", "-precision=fp16", "-precision=bf16", "-precision=tf32",
                   "-precision=fp16 -select=measure"}));
  const auto uses_four = [](const std::string& route) {
    return route.find("-streams=4") != std::string::npos;
  };
  EXPECT_EQ(std::ranges::count_if(machine.planned, uses_four), 1);
  EXPECT_EQ(run.ending, Ending::searched);
}

TEST_F(TunerTest, AutoRepairsAFastPrecisionThatLosesTooMuch) {
  machine.effects = {{"-precision=fp16", {0.5, 0.015}},
                     {"-narrow_tables=off -precision=fp16", {1.1, -0.01}},
                     {"-narrow_residuals=off", {1.2, 0.001}}};
  EXPECT_EQ(tune(Search::automatic,
                 "-precision=[fp32|fp16] -narrow_residuals=* -narrow_tables=* -block_size=* -streams=*"),
            "-narrow_tables=off -precision=fp16");
}

TEST_F(TunerTest, AutoKeepsTimeForExhaustiveSelection) {
  machine.effects = {{"-select=exhaustive", {.latency_ms = 0.8, .measuring_seconds = 2}}};
  settings.budget_seconds = 20;
  std::string space = "-select=*";
  for (int layer = 0; layer < 100; ++layer) space += " -simplify@" + std::to_string(layer) + "=*";
  EXPECT_NE(tune(Search::automatic, space).find("-select=exhaustive"), std::string::npos);
  EXPECT_EQ(run.ending, Ending::budget);
}

TEST_F(TunerTest, AutoFindsGainsThatAreEachTooSmallToSee) {
  std::string space;
  for (const char layer : std::string_view("abcdefgh")) {
    space += std::string("-tactic@") + layer + "=[auto|x] ";
    machine.effects[std::string("@") + layer + "=x"] = {0.998};
  }
  tune(Search::automatic, space);
  EXPECT_NEAR(standings().relative(*standings().find(run.winner)), std::pow(0.998, 8), 1e-9);
}

TEST_F(TunerTest, AutoTakesAChangeOnlyInTheRegionsWhereItGains) {
  machine.effects = {{"-conv_layout=row_major", {1.5}}, {"-conv_layout@/up/*=row_major", {0.8}},
                     {"-views@a=off", {0.995}},         {"-conv_1x1@b=matmul", {0.995}},
                     {"-fold_pads@c=off", {1.1}},       {"-streams=2", {0.9}}};
  machine.contrasts = {{"-conv_layout=row_major", {0.9, 1.4, 0.2, {"/up/*"}}},
                       {"-views=off", {0.1, 0.2, 0.005, {"a"}}},
                       {"-conv_1x1=matmul", {0.1, 0.2, 0.005, {"b"}}},
                       {"-fold_pads=off", {0.1, 0.2, 0.05, {"c"}}},
                       {"-simplify=off", {}}};
  const std::string space = "-conv_layout=* -views=* -conv_1x1=* -fold_pads=* -simplify=* -streams=*";
  const std::string winner = "-streams=2 -conv_layout@/up/*=row_major -views@a=off -conv_1x1@b=matmul";
  EXPECT_EQ(tune(Search::automatic, space), winner);
  for (const std::string& route : machine.planned) {
    for (const auto& [setting, contrast] : machine.contrasts)
      EXPECT_EQ(route.find(setting), std::string::npos);
  }
  EXPECT_EQ(tune(Search::automatic, space, true), winner);

  // Nor does it overrule the user.
  std::filesystem::remove(path);
  EXPECT_EQ(tune(Search::automatic, space + " -conv_layout@x=[auto|blocked]").find("/up/"),
            std::string::npos);
}

TEST_F(TunerTest, ALoneWorkerHearsOfEachRouteBeforeItsTrial) {
  tune(Search::full, "-streams=* -views=*");
  ASSERT_EQ(machine.planned.size(), 6);
  for (size_t i = 2; i < machine.planned.size(); ++i)
    EXPECT_EQ(std::ranges::count(machine.expected, std::pair(machine.planned[i], i - 1)), 1) << i;
  for (const auto& [route, before] : machine.expected)
    EXPECT_GT(std::ranges::find(machine.planned, route) - machine.planned.begin(), before) << route;
}

TEST_F(TunerTest, AutoStaysWithinTheExpression) {
  machine.effects = {{"-precision=fp16", {0.1}}, {"-precision=bf16", {0.5}}, {"-streams=4", {0.9}}};
  const std::string space = "-precision=[bf16|tf32] -streams=[2|4] -tactic@a=x";
  EXPECT_EQ(tune(Search::automatic, space), "-precision=bf16 -streams=4 -tactic@a=x");
  for (const std::string& text : machine.planned) {
    const Route route = parse_route(text);
    EXPECT_TRUE(route == precision_only(route) || allows(parse_expression(space), route)) << text;
  }
}

TEST_F(TunerTest, ThePrecisionBaselineIsAFinalistButWinsOnlyFromWithinTheExpression) {
  machine.effects = {{"-precision=fp16", {0.5}}, {"-streams=2", {1.2}}};
  EXPECT_EQ(tune(Search::full, "-precision=fp16 -streams=2"), "-precision=fp16 -streams=2");
  const Trial& baseline = *standings().find(run.precision_baseline);
  EXPECT_EQ(baseline.route, "-precision=fp16");
  EXPECT_NEAR(standings().finalist(baseline)->relative, 0.5, 1e-9);
}

TEST_F(TunerTest, AccuracyGatesAndSpeedRanks) {
  machine.effects = {{"-precision=fp16", {0.4, 0.001}},
                     {"-precision=bf16", {0.3, 0.02}},
                     {"-precision=tf32", {0.2, INFINITY}}};
  const std::pair<double, std::string> winners[] = {
      {INFINITY, "-precision=tf32"}, {0.02, "-precision=bf16"}, {0.019, "-precision=fp16"}, {0, ""}};
  for (const auto& [limit, winner] : winners) {
    settings.gate.tolerances[0].limit = limit;
    EXPECT_EQ(tune(Search::full, "-precision=[fp16|bf16|tf32]"), winner);
  }
  EXPECT_EQ(standings().excluded(), (Counts{{"over_tolerance", 3}}));
}

TEST_F(TunerTest, MemoryAndLatencyAreBounds) {
  machine.effects = {{"-streams=2", {0.9}}, {"-streams=4", {0.8, 0, 3000}}};
  settings.gate.max_memory_bytes = 2000;
  settings.gate.max_latency_ms = 0.95;
  EXPECT_EQ(tune(Search::full, "-streams=*"), "-streams=2");
  EXPECT_EQ(standings().excluded(), (Counts{{"over_max_latency", 1}, {"over_max_memory", 1}}));

  settings.gate.max_latency_ms = 0.85;
  EXPECT_EQ(tune(Search::full, "-streams=*"), "none");
  EXPECT_EQ(standings().nearest_miss()->route, "-streams=2");
}

TEST_F(TunerTest, ASlowerRouteWinsIfTheDefaultIsIneligible) {
  machine.effects = {{"default", {1, 0.5}}, {"-streams=2", {3}}, {"-streams=4", {2}}};
  EXPECT_EQ(tune(Search::automatic, "-streams=*"), "-streams=4");
}

TEST_F(TunerTest, TheNearestMissOfToleranceZeroHasTheLeastLoss) {
  machine.effects = {{"default", {1, 0.5}}, {"-streams=2", {1, 0.1}}, {"-streams=4", {1, 0.2}}};
  settings.gate.tolerances[0].limit = 0;
  EXPECT_EQ(tune(Search::full, "-streams=*"), "none");
  EXPECT_EQ(standings().nearest_miss()->route, "-streams=2");
}

TEST_F(TunerTest, AFailureCostsOneTrial) {
  machine.effects = {{"-streams=2", {.outcome = Outcome::crashed}},
                     {"-streams=4", {.outcome = Outcome::hung}},
                     {"-precision=bf16", {.outcome = Outcome::out_of_memory}},
                     {"-precision=fp16", {0.5}}};
  EXPECT_EQ(tune(Search::fast, "-streams=* -precision=[bf16|fp16]"), "-precision=fp16");
  EXPECT_EQ(standings().excluded(), (Counts{{"crashed", 1}, {"hung", 1}, {"out_of_memory", 1}}));
  EXPECT_EQ(trials[1].reason, "as the test asked");
}

TEST_F(TunerTest, TheDefaultRouteGetsOneMoreChance) {
  machine.effects = {{"default", {.outcome = Outcome::crashed}}};
  EXPECT_THROW(tune(Search::full, "-streams=2"), InternalError);
  machine.on_trial = [&](const Trial&) { machine.effects.clear(); };
  EXPECT_EQ(tune(Search::full, "-streams=2"), "");
  EXPECT_EQ(machine.planned, (Texts{"", "", "-streams=2"}));
}

TEST_F(TunerTest, RoutesWithOnePlanAreMeasuredOnce) {
  machine.idle = {"-streams=2", "-streams=4"};
  machine.effects = {{"-precision=fp16", {0.5, 0.001}}};
  EXPECT_EQ(tune(Search::full, two_knobs), "-precision=fp16");
  EXPECT_EQ(machine.checked, (Texts{"", "-precision=fp16"}));
  EXPECT_EQ(trials[5].same_as, trials[3].id);
  EXPECT_EQ(trials[5].losses, trials[3].losses);
}

TEST_F(TunerTest, AutoMakesNoTrialOfARouteWithAnEarlierPlan) {
  machine.idle = {"-streams=2", "-streams=4"};
  machine.effects = {{"-precision=fp16", {0.5, 0.001}}};
  Texts reported;
  machine.on_trial = [&](const Trial& trial) { reported.push_back(trial.route); };
  EXPECT_EQ(tune(Search::automatic, two_knobs), "-precision=fp16");
  EXPECT_EQ(machine.planned.size(), 6);
  EXPECT_EQ(reported, (Texts{"", "-precision=fp16"}));
  EXPECT_EQ(Study::open(path).trials().size(), 2);
}

TEST_F(TunerTest, TheWinnersIdleKnobsAreFoundOut) {
  machine.idle = {"-simplify=off", "-precision=tf32"};
  machine.effects = {{"-streams=2", {0.5}}};
  for (const Search search : {Search::automatic, Search::full}) {
    EXPECT_EQ(tune(search, "-precision=tf32 -simplify=off -streams=[1|2]"),
              "-precision=tf32 -simplify=off -streams=2");
    trials = Study::open(path).trials();
    EXPECT_EQ(route_text(standings().acting_route(*standings().find(run.winner))), "-streams=2");
    EXPECT_EQ(run.precision_baseline, standings().default_trial()->id);
  }
}

TEST_F(TunerTest, NoiseAndDriftCrownNoSlowerRoute) {
  machine.noise = 0.15;
  machine.drift = 0.9;
  machine.effects = {{"-precision=fp16", {1.03}}, {"-streams=2", {1.03}}, {"-streams=4", {1.03}}};
  for (int attempt = 0; attempt < 20; ++attempt) EXPECT_EQ(tune(Search::full, two_knobs), "");
}

TEST_F(TunerTest, NoiseAndDriftHideNoRealGain) {
  machine.noise = 0.1;
  machine.drift = 1.1;
  machine.effects = {{"-precision=fp16", {0.8}}, {"-streams=2", {1.2}}, {"-streams=4", {1.2}}};
  for (int attempt = 0; attempt < 10; ++attempt) EXPECT_EQ(tune(Search::full, two_knobs), "-precision=fp16");
}

TEST_F(TunerTest, TheFinalsOverruleALuckyTrial) {
  machine.effects = {{"-streams=2", {0.5}}};
  machine.on_trial = [&](const Trial& trial) {
    if (trial.id == 2) machine.effects["-streams=2"].latency_ms = 0.999;
  };
  EXPECT_EQ(tune(Search::full, "-streams=2"), "");
}

TEST_F(TunerTest, TheBudgetCoversTheFinals) {
  machine.effects = {{"-precision=fp16", {0.5}}, {"-select=", {.latency_ms = 0.9, .measuring_seconds = 100}}};
  settings.budget_seconds = 10;
  tune(Search::automatic, "-precision=* -select=* -streams=* -tactic@a=[auto|x|y] -tactic@b=[auto|x|y]");
  EXPECT_NEAR(standings().relative(*standings().find(run.winner)), 0.45, 1e-9);
  EXPECT_EQ(run.ending, Ending::budget);
  EXPECT_GE(run.finalists.size(), 3);
  EXPECT_LE(machine.now, 10);
  EXPECT_GE(machine.now, 8);
}

TEST_F(TunerTest, ATrialThatOutlastsTheBudgetIsAbandoned) {
  machine.effects = {{"-streams=2", {0.5}}, {"-streams=4", {1e6}}};
  settings.budget_seconds = 10;
  EXPECT_EQ(tune(Search::full, "-streams=*"), "-streams=2");
  EXPECT_LE(machine.now, 10.1);
  EXPECT_EQ(trials.size(), 2);
}

TEST_F(TunerTest, NoBudgetStillMeasuresTheDefault) {
  settings.budget_seconds = 0;
  EXPECT_EQ(tune(Search::automatic, two_knobs), "");
  EXPECT_EQ(machine.planned, Texts{""});
}

TEST_F(TunerTest, AnInterruptionEndsWithTheBestSoFar) {
  machine.effects = {{"-streams=2", {0.9}}, {"-streams=4", {0.1}}};
  machine.interrupt_at = 1.4;
  EXPECT_EQ(tune(Search::full, "-streams=*"), "-streams=2");
  EXPECT_EQ(run.ending, Ending::interrupted);
  EXPECT_LT(machine.now, 1.5);
}

TEST(Space, HoldsWhatActsOnTheDevice) {
  const std::string text = expression_text(device_space({.kind = DeviceKind::cpu}));
  EXPECT_NE(text.find("-precision=fp32 "), std::string::npos) << text;
  EXPECT_EQ(text.find("-streams"), std::string::npos);
  EXPECT_EQ(text.find("-tactic="), std::string::npos);
}

TEST(Space, PrecisionsNarrowIt) {
  const auto narrowed = [](const char* text) {
    return expression_text(with_precisions(parse_expression(text), {Precision::bf16}));
  };
  EXPECT_EQ(narrowed("-precision=*"), "-precision=[fp32|bf16]");
  EXPECT_EQ(narrowed("-precision=bf16 -fallback=*"), "-precision=bf16 -fallback=[fp32|bf16]");
  EXPECT_EQ(narrowed("-streams=2"), "-precision=[fp32|bf16] -streams=2");
  EXPECT_THROW(narrowed("-precision@a=fp16"), UserError);
}

TEST(Space, ChangingOneGlobKeepsTheOrderOfAll) {
  const Expression space = parse_expression("-precision@*=[fp16|bf16] -precision@head=fp32");
  EXPECT_EQ(route_text(varied(space, moved_into(space, {}), space[0], "bf16")),
            "-precision@*=bf16 -precision@head=fp32");
}

TEST(Timing, AnInterruptedRoundCountsForLittle) {
  const Comparison comparison =
      compare_rounds(std::vector{0.9, 1.8, 50.0, 0.9, 0.9}, std::vector{1.0, 2.0, 1.0, 1.0, 9.0});
  EXPECT_NEAR(comparison.ratio, 0.9, 1e-9);
  EXPECT_TRUE(comparison.faster());
  EXPECT_FALSE(compare_rounds(std::vector{0.95}, std::vector{1.0}).faster());
}

}  // namespace
}  // namespace ridgeline
