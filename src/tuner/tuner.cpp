#include "tuner/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "knobs/route_text.h"
#include "tuner/dispatcher.h"
#include "tuner/ledger.h"
#include "tuner/space.h"
#include "tuner/verdict.h"

namespace ridgeline {
namespace {

constexpr size_t contender_count = 3;
/// The default route, and the same at the winner's precision.
constexpr size_t baseline_count = 2;

// The most rounds of a trial's first timing, of the second that it gets if it may be faster, and of the
// finals.
constexpr int first_rounds = 9;
constexpr int second_rounds = 16;
constexpr int final_rounds = 41;
/// The fewest rounds that say anything about noise.
constexpr int fewest_rounds = 3;
// The shares of the budget that one timing of a trial, and the finals, may take when engines are slow.
constexpr double timing_share = 0.01;
constexpr double finals_share = 0.2;

/// A trial that takes less than this share of the incumbent's time is timed with care even if it is not
/// admitted.
constexpr double large_gain = 0.9;

/// Abandons the runner's call in hand.
struct Stop : std::exception {};

class Tuner : public Explorer, public TrialMaker {
 public:
  Tuner(Run& run, double spare_seconds, std::span<TrialRunner* const> runners, StudySlot& slot,
        TunerHost& host)
      : run_(run), end_(run.budget_seconds - spare_seconds), runners_(runners), slot_(slot), host_(host) {}

  std::deque<Trial> tune() {
    const std::optional<Route> favourite = recall();
    try {
      measure_default();
      if (favourite) dispatcher_.answer({{*favourite, 0.5}});
      Searcher searcher(run_.search, ledger_.space(), *this, run_.seed, run_.earlier_winners);
      while (const std::optional<Proposal>& proposal = searcher.ask())
        proposal->survey.empty() ? searcher.tell(dispatcher_.answer(*proposal))
                                 : searcher.tell(survey(*proposal));
      dispatcher_.rest();
      dispatcher_.record_spare();
      run_.ending = budget_left() <= 0 ? Ending::budget : Ending::searched;
      hold_finals();
    } catch (const Stop&) {
      if (ledger_.incumbent() == nullptr) return {};
      if (host_.interrupted()) run_.ending = Ending::interrupted;
      if (run_.ending == Ending::unfinished) run_.ending = Ending::budget;
    } catch (const RunnerLost& lost) {
      if (ledger_.incumbent() == nullptr) throw UserError("{}", lost.what());
      log::warning(fmt::format("the search cannot go on: {}", lost.what()));
      run_.ending = Ending::worker_lost;
    }
    dispatcher_.record_spare();
    crown(run_, ledger_, run_.gate);
    if (run_.winner != 0) find_idle_knobs(*ledger_.standings().find(run_.winner));
    run_.seconds = host_.seconds();
    slot_.finish_run(run_);
    return ledger_.trials();
  }

  double budget_left() const override { return out_of_time_ ? 0 : 1 - host_.seconds() / run_.budget_seconds; }
  double excess(const Trial& trial) const override {
    double worst = 0;
    for (size_t i = 0; i < trial.losses.size(); ++i) {
      const double limit = run_.gate.tolerances[i].limit;
      if (trial.losses[i] > 0 && std::isfinite(limit)) worst = std::max(worst, trial.losses[i] / limit);
    }
    return worst;
  }
  const std::deque<Trial>& trials() const override { return ledger_.trials(); }
  const Trial& incumbent() const override { return *ledger_.incumbent(); }
  bool admitted(const Trial& trial) const override { return ledger_.admitted(trial); }
  Comparison compare(const Trial& trial, const Trial& other) const override {
    return ledger_.compare(trial, other);
  }

 private:
  /// Takes over the study's comparable trials. Returns the route that won last, which is worth trying first
  /// if that was under other conditions.
  std::optional<Route> recall() {
    const Study* study = slot_.study();
    if (study == nullptr) return std::nullopt;
    for (Trial& trial : study->trials_under(run_.conditions)) ledger_.add(std::move(trial));
    int64_t winner = 0;
    for (const Run& earlier : study->runs()) winner = earlier.winner != 0 ? earlier.winner : winner;
    for (const Trial& trial : study->trials()) {
      if (trial.id == winner && ledger_.competes(trial)) return parse_route(trial.route);
    }
    return std::nullopt;
  }

  /// All else is timed against the default route, so a worker that dies on it gets a second chance.
  void measure_default() {
    for (int tries = 1; ledger_.incumbent() == nullptr; ++tries) {
      Draft draft = dispatcher_.make_untuned({});
      const Trial& trial = draft.trial;
      const bool lost_worker = trial.outcome == Outcome::crashed || trial.outcome == Outcome::hung;
      if (trial.outcome == Outcome::refused) throw UserError("{}", trial.reason);
      if (trial.outcome == Outcome::out_of_memory) {
        throw UserError("the default route does not fit: {}. Free some memory, or tune for smaller shapes",
                        trial.reason);
      }
      if (!trial.measured() && (!lost_worker || tries == 2)) {
        throw InternalError("the default route cannot be measured: {}", trial.reason);
      }
      record(std::move(draft));
    }
  }

  const Trial* known(const Attempt& attempt) const override {
    const Trial* trial = ledger_.latest(attempt.route);
    const bool lacks = trial != nullptr && attempt.complete && trial->unmeasured != 0 && trial->measured();
    return lacks ? nullptr : trial;
  }

  std::optional<double> allowance(double share) override {
    if (host_.interrupted()) throw Stop();
    const double left = end_ - finals_seconds() - usual_trial_seconds() - host_.seconds();
    out_of_time_ = out_of_time_ || left <= 0;
    return out_of_time_ ? std::nullopt : std::optional(share * left);
  }

  Draft make_trial(TrialRunner& runner, const Route& route, double measuring_seconds) override {
    Trial trial{.route = route_text(route), .worker = runner.name()};
    std::string plan;
    const TrialRunner::Tick tick = ticker(trial.route.empty() ? "the default route" : trial.route);
    const double start = host_.seconds();
    try {
      TrialRunner::Planned planned = runner.plan(route, measuring_seconds, tick);
      trial.fingerprint = planned.fingerprint;
      trial.unmeasured = planned.unmeasured;
      plan = std::move(planned.plan);
      if (is_settled(trial.fingerprint) || !dispatcher_.claim(trial.fingerprint, trial.route)) {
        trial.seconds = host_.seconds() - start;
        return {std::move(trial), std::move(plan), true};
      }
      measure(runner, trial, plan, tick);
    } catch (const TrialFailure& failure) {
      // A signal to the whole process group reaches the worker too.
      if (host_.interrupted()) throw Stop();
      trial.outcome = failure.outcome();
      trial.reason = failure.what();
    }
    trial.seconds = host_.seconds() - start;
    return {std::move(trial), std::move(plan)};
  }

  Contrasts survey(const Proposal& proposal) {
    const double end = host_.seconds() + allowance(proposal.attempt.share).value_or(0);
    return dispatcher_.survey(proposal.survey, [&] { return host_.seconds() < end && !survey_broke_; });
  }

  std::optional<Contrast> make_contrast(TrialRunner& runner, const Route& route) override {
    try {
      return runner.contrast(slot_.study()->plan(incumbent().id), route, ticker(route_text(route)));
    } catch (const TrialFailure& failure) {
      if (host_.interrupted()) throw Stop();
      survey_broke_ =
          survey_broke_ || (failure.outcome() != Outcome::refused && failure.outcome() != Outcome::failed);
      log::detail(fmt::format("{} is left to a trial: {}", route_text(route), failure.what()));
      return std::nullopt;
    }
  }

  void measure(TrialRunner& runner, Trial& trial, const std::string& plan, const TrialRunner::Tick& tick) {
    const double start = host_.seconds();
    TrialRunner::Checked checked = runner.check(plan, tick);
    trial.losses = std::move(checked.losses);
    trial.all_losses = std::move(checked.all_losses);
    trial.held_out_losses = std::move(checked.held_out_losses);
    trial.held_out_custom_loss = checked.held_out_custom_loss;
    trial.coverage = checked.coverage;
    trial.memory_bytes = checked.memory_bytes;
    for (size_t i = 0; i < trial.losses.size() && trial.reason.empty(); ++i) {
      const Tolerance& tolerance = run_.gate.tolerances[i];
      if (tolerance.output < checked.shape_differences.size())
        trial.reason = shape_reason(tolerance, trial.losses[i], checked.shape_differences[tolerance.output]);
    }

    const Trial* rival = ledger_.incumbent();
    std::vector<std::string> plans{plan};
    if (rival != nullptr) plans.push_back(slot_.study()->plan(rival->id));
    const double round =
        turn_seconds(checked.latency_ms) + (rival != nullptr ? turn_seconds(rival->latency_ms) : 0);
    const double affordable = std::max(0.05, timing_share * run_.budget_seconds) / round;
    TrialRunner::Rounds times = runner.time(plans, std::clamp<double>(affordable, 1, first_rounds), tick);

    if (rival != nullptr) {
      Comparison comparison = compare_rounds(times[0], times[1]);
      // `pick` may admit it later, so a large gain must not be left hidden in the noise of a few rounds.
      const bool unproven = comparison.ratio < large_gain && !comparison.faster();
      if (ledger_.admitted(trial) ? is_open(comparison) : unproven) {
        const auto more = runner.time(plans, std::clamp<double>(2 * affordable, 1, second_rounds), tick);
        for (size_t i = 0; i < times.size(); ++i)
          times[i].insert(times[i].end(), more[i].begin(), more[i].end());
        comparison = compare_rounds(times[0], times[1]);
      }
      trial.rival = rival->id;
      trial.noise = comparison.noise;
      trial.relative = comparison.ratio * rival->relative;
    }
    trial.latency_ms = median(times[0]);
    measuring_seconds_.push_back(host_.seconds() - start);
  }

  /// Whether more rounds could change the verdict: the trial seems faster but not by far, or the noise may
  /// hide a gain.
  static bool is_open(const Comparison& comparison) {
    const bool clear_gain = comparison.ratio * (1 + 3 * comparison.noise) < 1;
    return !clear_gain && comparison.ratio < 1 + comparison.noise / 2;
  }

  bool is_settled(const std::string& fingerprint) const override {
    return ledger_.settled(fingerprint) != nullptr;
  }

  const Trial& record(Draft draft) override {
    Trial& trial = draft.trial;
    if (const Trial* same = ledger_.settled(trial.fingerprint)) {
      const Trial own = std::exchange(trial, *same);
      trial.route = own.route;
      trial.same_as = same->id;
      trial.unmeasured = own.unmeasured;
      trial.seconds = own.seconds;
      draft.plan.clear();
    }
    // The other searches account for every route that the user listed.
    if (trial.same_as != 0 && run_.search == Search::automatic) {
      host_.passed_over(trial.route, trial.same_as);
      return ledger_.add_repeat(std::move(trial));
    }
    slot_.add_trial(run_, trial, draft.plan);
    const Trial& added = ledger_.add(std::move(trial));
    host_.finished(ledger_.standings(), added, &added == ledger_.incumbent());
    return added;
  }

  void check_time() const override {
    if (host_.interrupted() || (ledger_.incumbent() != nullptr && host_.seconds() > end_)) throw Stop();
  }

  TrialRunner::Tick ticker(std::string subject) {
    return [this, subject = std::move(subject)](std::string_view activity) {
      check_time();
      host_.working(subject, activity);
    };
  }

  /// To load, check and time a plan. The default route's is left out once there are others, as it includes
  /// what is done only once.
  double usual_trial_seconds() const {
    if (measuring_seconds_.size() < 2) return measuring_seconds_.empty() ? 0 : measuring_seconds_[0] / 2;
    const size_t recent = std::min<size_t>(measuring_seconds_.size() - 1, 9);
    return median(std::span(measuring_seconds_).last(recent));
  }

  /// What is kept back for the finals: to load the finalists again, and for their rounds.
  double finals_seconds() const {
    const double round = contender_count * turn_seconds(incumbent().latency_ms) +
                         baseline_count * turn_seconds(ledger_.standings().default_trial()->latency_ms);
    return std::min(finals_share * run_.budget_seconds, 2 * usual_trial_seconds() + final_rounds * round);
  }

  /// The default route first. Each contender comes with the default route at its precision.
  std::vector<const Trial*> choose_finalists(size_t contenders) {
    std::vector<const Trial*> finalists{ledger_.standings().default_trial()};
    const auto enter = [&](const Trial& trial) {
      const Trial* original = &ledger_.original(trial);
      if (trial.measured() && std::ranges::count(finalists, original) == 0) finalists.push_back(original);
    };
    for (const Trial* contender : ledger_.contenders(contenders)) {
      enter(*contender);
      const Route baseline = precision_only(parse_route(contender->route));
      if (ledger_.latest(baseline) == nullptr && host_.seconds() + 2 * usual_trial_seconds() < end_) {
        record(dispatcher_.make_untuned(baseline));
      }
      if (const Trial* trial = ledger_.latest(baseline)) enter(*trial);
    }
    return finalists;
  }

  static double round_seconds(const std::vector<const Trial*>& trials) {
    double seconds = 0;
    for (const Trial* trial : trials) seconds += turn_seconds(trial->latency_ms);
    return seconds;
  }

  /// One round more than the fewest goes to warming up.
  bool has_time_for(const std::vector<const Trial*>& finalists) const {
    return host_.seconds() + (1 + fewest_rounds) * round_seconds(finalists) <= end_;
  }

  void hold_finals() {
    std::vector<const Trial*> finalists = choose_finalists(contender_count);
    if (!has_time_for(finalists)) finalists = choose_finalists(1);
    const double round = round_seconds(finalists);
    std::vector<std::string> plans;
    for (const Trial* trial : finalists) plans.push_back(slot_.study()->plan(trial->id));
    const TrialRunner::Tick tick = ticker("the finals");
    const size_t most_tries = 1 + runners_.size();
    for (size_t tries = 0; tries < most_tries && run_.finalists.empty() && has_time_for(finalists); ++tries) {
      try {
        TrialRunner::Rounds times;
        dispatcher_.run([&](TrialRunner& runner) {
          if (!runner.name().empty()) log::note(fmt::format("The finals are held on {}", runner.name()));
          // Loading comes first, since how long it takes decides how many rounds there is time for.
          runner.time(plans, 0, tick);
          const double seconds = std::min(0.7 * (end_ - host_.seconds()), finals_share * run_.budget_seconds);
          times = runner.time(plans, std::clamp<double>(seconds / round, fewest_rounds, final_rounds), tick);
        });
        for (size_t i = 0; i < finalists.size(); ++i) {
          const Comparison comparison = i == 0 ? Comparison{} : compare_rounds(times[i], times[0]);
          run_.finalists.push_back({finalists[i]->id, median(times[i]), comparison.ratio, comparison.noise});
        }
      } catch (const TrialFailure& failure) {
        if (host_.interrupted()) throw Stop();
        log::warning(fmt::format("the finalists could not be timed: {}", failure.what()));
      }
    }
  }

  bool has_plan_of(const Trial& winner, const Route& route) {
    const Trial* known = ledger_.latest(route);
    if (known != nullptr && known->fingerprint == winner.fingerprint) return true;
    if (known != nullptr && known->unmeasured == 0 && winner.unmeasured == 0) return false;
    if (route == Route() || run_.ending == Ending::worker_lost || host_.interrupted() ||
        host_.seconds() >= end_) {
      return false;
    }
    try {
      std::string fingerprint;
      dispatcher_.run([&](TrialRunner& runner) {
        fingerprint = runner.fingerprint(route, ticker("the winner's knobs"));
      });
      return fingerprint == winner.fingerprint;
    } catch (const TrialFailure&) {
      return false;
    } catch (const RunnerLost&) {
      return false;
    } catch (const Stop&) {
      return false;
    }
  }

  /// A pin may never have acted, and a later change may have left an earlier one nothing to act on. If the
  /// winner has such settings, its route without them is stored as a repeat of it.
  void find_idle_knobs(const Trial& winner) {
    const Route known = ledger_.standings().acting_route(winner);
    Route route = known;
    for (const Route::Setting& setting : known.settings()) {
      if (has_plan_of(winner, without(route, setting))) route = without(route, setting);
    }
    if (route == known) return;
    Trial repeat = winner;
    repeat.route = route_text(route);
    repeat.same_as = winner.id;
    repeat.seconds = 0;
    slot_.add_trial(run_, repeat, "");
    ledger_.add(std::move(repeat));
  }

  Run& run_;
  double end_;
  std::span<TrialRunner* const> runners_;
  StudySlot& slot_;
  TunerHost& host_;
  Ledger ledger_{run_};
  std::vector<double> measuring_seconds_;
  bool out_of_time_ = false;
  /// A survey has cost a worker, as it may again with each route if memory is short.
  bool survey_broke_ = false;
  /// Last, since its threads use the rest.
  Dispatcher dispatcher_{*this, runners_};
};

}  // namespace

std::deque<Trial> tune(Run& run, double spare_seconds, std::span<TrialRunner* const> runners, StudySlot& slot,
                       TunerHost& host) {
  return Tuner(run, spare_seconds, runners, slot, host).tune();
}

}  // namespace ridgeline
