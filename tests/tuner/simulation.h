#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "knobs/route_text.h"
#include "tuner/tuner.h"

namespace ridgeline {

/// A machine on which each route has the figures that a test gives it, and whose clock moves only with work.
class Simulation : public TrialRunner, public TunerHost {
 public:
  struct Figures {
    double latency_ms = 1;
    double loss = 0;
    int64_t memory_bytes = 1000;
    Outcome outcome = Outcome::measured;
    /// How long planning takes if nothing cuts it short.
    double measuring_seconds = 0;
    std::string shape_difference;
  };

  /// The effects of settings such as "-streams=2". Latencies multiply, and the rest add up.
  std::map<std::string, Figures> effects;
  /// Changes a plan's figures after that.
  std::function<void(const Route&, Figures&)> adjust = [](const Route&, Figures&) {};
  /// Settings that leave the plan as it is.
  std::vector<std::string> idle;
  /// What a survey finds of the routes that have these settings.
  std::map<std::string, Contrast> contrasts;
  /// The deviation of each time's logarithm, and the factor by which the machine slows in a second.
  double noise = 0;
  double drift = 1;
  std::mt19937 random{1};
  double interrupt_at = INFINITY;
  std::function<void(const Trial&)> on_trial = [](const Trial&) {};

  double now = 0;
  std::vector<std::string> planned;
  std::vector<std::string> checked;

  /// Each route that it was told to expect, with how many had been planned by then.
  std::vector<std::pair<std::string, size_t>> expected;

  void expect(const std::vector<Route>& routes) override {
    for (const Route& route : routes) expected.emplace_back(route_text(route), planned.size());
  }

  Planned plan(const Route& route, double seconds, const Tick& tick) override {
    planned.push_back(route_text(route));
    const std::string text = plan_of(route);
    const double needed = figures(text).measuring_seconds;
    work(0.01 + std::min(seconds, needed), tick);
    return {text, "plan " + text, needed > seconds ? 1 : 0};
  }

  std::string fingerprint(const Route& route, const Tick& tick) override {
    work(0.01, tick);
    return "plan " + plan_of(route);
  }

  std::optional<Contrast> contrast(const std::string& /*plan*/, const Route& route,
                                   const Tick& tick) override {
    for (const auto& [setting, found] : contrasts) {
      if (route_text(route).find(setting) == std::string::npos) continue;
      work(0.05, tick);
      return found;
    }
    return std::nullopt;
  }

  Checked check(const std::string& plan, const Tick& tick) override {
    checked.push_back(plan);
    work(0.5, tick);
    const Figures all = figures(plan);
    if (all.outcome != Outcome::measured) throw TrialFailure(all.outcome, "as the test asked");
    return {.losses = {all.loss},
            .memory_bytes = all.memory_bytes,
            .latency_ms = all.latency_ms,
            .shape_differences = {all.shape_difference}};
  }

  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) override {
    Rounds times(plans.size());
    for (int round = 0; round < rounds; ++round) {
      for (size_t i = 0; i < plans.size(); ++i) {
        const double jitter = std::exp(noise * std::normal_distribution()(random));
        times[i].push_back(figures(plans[i]).latency_ms * jitter * std::pow(drift, now));
        work(turn_seconds(times[i].back()), tick);
      }
    }
    return times;
  }

  double seconds() const override { return now; }
  bool interrupted() const override { return now >= interrupt_at; }
  void working(std::string_view /*subject*/, std::string_view /*activity*/) override {}
  void finished(const Standings& /*standings*/, const Trial& trial, bool /*leads*/) override {
    on_trial(trial);
  }
  void passed_over(const std::string& /*route*/, int64_t /*same_as*/) override {}

 private:
  std::string plan_of(const Route& route) const {
    std::string text = route_text(route);
    for (const std::string& setting : idle) {
      if (const size_t at = text.find(setting); at != std::string::npos) text.erase(at, setting.size());
    }
    return route_text(parse_route(text));
  }

  Figures figures(const std::string& plan) const {
    Figures all;
    for (const auto& [setting, effect] : effects) {
      if (setting == "default" ? !plan.empty() : plan.find(setting) == std::string::npos) continue;
      all = {all.latency_ms * effect.latency_ms, all.loss + effect.loss,
             all.memory_bytes + effect.memory_bytes - Figures().memory_bytes,
             std::max(all.outcome, effect.outcome), all.measuring_seconds + effect.measuring_seconds};
    }
    adjust(parse_route(plan), all);
    return all;
  }

  void work(double seconds, const Tick& tick) {
    for (const double end = now + seconds; now < end;) {
      now = std::min(end, now + 0.05);
      tick("working");
    }
  }
};

/// Tunes on a Simulation, with a study in a folder of its own.
class TunerTest : public testing::Test {
 protected:
  TunerTest() { std::filesystem::create_directories(folder); }
  ~TunerTest() override { std::filesystem::remove_all(folder); }

  /// Returns the winner's route, or "none".
  std::string tune(Search search, const std::string& space, bool resume = false) {
    machine.now = 0;
    machine.planned.clear();
    machine.checked.clear();
    tune_on({&machine}, search, space, resume);
    return run.winner == 0 ? "none" : standings().find(run.winner)->route;
  }
  void tune_on(const std::vector<TrialRunner*>& runners, Search search, const std::string& space,
               bool resume = false) {
    run = settings;
    run.search = search;
    run.space = space;
    StudySlot slot(path, resume);
    trials = ridgeline::tune(run, 0, runners, slot, machine);
    slot.commit();
  }
  Standings standings() const { return {run, trials}; }

  const std::filesystem::path folder = testing::TempDir() + "tuner_test_" + std::to_string(::getpid());
  const std::filesystem::path path = folder / "study";
  Simulation machine;
  ridgeline::Run settings{.model = "1234",
                          .model_path = "model.onnx",
                          .device_kind = "cuda",
                          .conditions = {{"driver", "1"}},
                          .gate = {{{0, "y", Metric::rel_l2, 0.01}}},
                          .budget_seconds = 1000};
  ridgeline::Run run;
  std::deque<Trial> trials;
};

}  // namespace ridgeline
