#include "tuner/verdict.h"

#include <set>

#include "simulation.h"

namespace ridgeline {
namespace {

constexpr const char* four_knobs = "-precision=[fp32|fp16] -streams=[1|2] -simplify=* -fuse_bias=*";

class VerdictTest : public TunerTest {
 protected:
  /// Tunes sixteen routes with random figures, and reads the study back.
  void tune_at_random(uint32_t seed, double noise) {
    std::mt19937 random(seed);
    const auto between = [&](double low, double high) {
      return std::uniform_real_distribution(low, high)(random);
    };
    for (const char* setting : {"-precision=fp16", "-streams=2", "-simplify=off", "-fuse_bias=off"}) {
      machine.effects[setting] = {between(0.6, 1.15), random() % 4 == 0 ? 0 : std::pow(10, between(-4, -1)),
                                  static_cast<int64_t>(between(800, 1500))};
    }
    machine.effects["default"].loss = seed % 5 == 0 ? 0.003 : 0;
    machine.noise = noise;
    machine.interrupt_at = seed % 4 == 0 ? 6 : INFINITY;
    settings.gate.tolerances[0].limit = std::pow(10, between(-4, -1));
    settings.gate.max_memory_bytes = seed % 3 == 0 ? 1400 : INFINITY;
    settings.gate.max_latency_ms = seed % 7 == 0 ? 0.8 : INFINITY;
    tune(seed % 2 == 0 ? Search::full : Search::automatic, four_knobs);
    run = Study::open(path).runs().back();
    trials = Study::open(path).trials();
  }

  /// The winner's id, or 0.
  int64_t pick(const Gate& gate) const {
    ridgeline::Run picked = run;
    crown(picked, Ledger(picked, trials), gate);
    return picked.winner;
  }

  /// From inf down to 0, through each trial's loss and the number just below it.
  std::set<double, std::greater<>> limits() const {
    std::set<double, std::greater<>> all{INFINITY, 0};
    for (const Trial& trial : trials) all.insert({trial.losses[0], std::nextafter(trial.losses[0], 0.0)});
    return all;
  }
};

TEST_F(VerdictTest, AsTheToleranceFallsTheEligibleShrinkAndTheFastestWins) {
  size_t changes = 0;
  for (uint32_t seed = 1; seed <= 24; ++seed) {
    SCOPED_TRACE(seed);
    const bool noisy = seed > 12;
    tune_at_random(seed, noisy ? 0.05 : 0);
    EXPECT_EQ(pick(run.gate), run.winner);

    std::optional<std::set<int64_t>> before;
    std::vector<int64_t> winners;
    for (const double limit : limits()) {
      const Standings judged(run, trials, uniform_gate(run, limit));
      std::set<int64_t> eligible;
      double fastest = INFINITY;
      for (const Trial& trial : trials) {
        const bool within = trial.losses[0] <= limit && trial.memory_bytes <= run.gate.max_memory_bytes &&
                            standings().latency_ms(trial) <= run.gate.max_latency_ms;
        ASSERT_EQ(judged.eligible(trial), within);
        if (!within) continue;
        eligible.insert(trial.id);
        fastest = std::min(fastest, judged.latency_ms(trial));
      }
      EXPECT_TRUE(!before || std::ranges::includes(*before, eligible));
      before = eligible;

      const int64_t winner = pick(judged.gate());
      ASSERT_EQ(winner == 0, eligible.empty());
      if (winner == 0) continue;
      EXPECT_TRUE(eligible.contains(winner));
      // Only a gain that noise could explain is passed over, and even exact timings have a floor of noise.
      EXPECT_LE(judged.latency_ms(*judged.find(winner)), fastest * (noisy ? 1.2 : 1.01));
      if (!winners.empty() && winners.back() == winner) continue;
      EXPECT_TRUE(winners.empty() || !eligible.contains(winners.back()));
      winners.push_back(winner);
    }
    EXPECT_EQ(frontier(run, trials), winners);
    changes += winners.size() > 1 ? 1 : 0;
  }
  EXPECT_GE(changes, 12);
}

TEST_F(VerdictTest, ATrialThatWasTooInexactWinsAtALooserTolerance) {
  machine.effects = {{"-precision=fp16", {0.25, 0.1}}, {"-streams=2", {0.5}}};
  EXPECT_EQ(tune(Search::fast, four_knobs), "-streams=2");
  const Trial& winner = *standings().find(pick(uniform_gate(run, 0.1)));
  EXPECT_EQ(winner.route, "-precision=fp16");
  EXPECT_NEAR(standings().latency_ms(winner), 0.25, 1e-9);
}

TEST_F(VerdictTest, NoiseHidesNoLargeGainOfATrialThatWasTooInexact) {
  machine.noise = 0.3;
  machine.effects = {{"-precision=fp16", {0.6, 0.1}}};
  for (int attempt = 0; attempt < 20; ++attempt) {
    tune(Search::full, "-precision=fp16");
    EXPECT_EQ(pick(uniform_gate(run, 0.1)), 2);
  }
}

TEST_F(VerdictTest, AnEarlyTimingDoesNotOverruleTheFinals) {
  for (const char* setting : {"-precision=fp16", "-streams=2", "-simplify=off", "-fuse_bias=off"}) {
    machine.effects[setting] = {0.5};
  }
  machine.on_trial = [&](const Trial& trial) {
    if (trial.id < 5) return;
    for (auto& [setting, effect] : machine.effects) effect.latency_ms = 0.9;
  };
  settings.gate.max_latency_ms = 0.7;
  EXPECT_EQ(tune(Search::fast, four_knobs), "none");
  EXPECT_EQ(standings().excluded().at("over_max_latency"), 5);
  Gate unbounded = run.gate;
  unbounded.max_latency_ms = INFINITY;
  EXPECT_NE(standings().finalist(*standings().find(pick(unbounded))), nullptr);
}

}  // namespace
}  // namespace ridgeline
