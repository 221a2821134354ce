// Compares the searches on a recorded space: `replay STUDY`, where `tune --search full` made the study.
//
// The tuner runs as ever, but each trial gets the recorded loss, and the recorded time with the recorded
// noise.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/error.h"
#include "knobs/route_text.h"
#include "tuner/space.h"
#include "tuner/tuner.h"

namespace ridgeline {
namespace {

constexpr int seeds = 20;
constexpr double near_best = 1.02;

/// A study that has every route of its space.
class Record {
 public:
  explicit Record(const Study& study)
      : run_(study.runs().back()), trials_(study.trials_under(run_.conditions)) {
    for (const Trial& trial : trials_) by_route_[trial.route] = &trial;
    for (const Route& route : combinations(parse_expression(run_.space))) {
      const Trial* trial = find(route_text(route));
      if (trial == nullptr) throw UserError("the study lacks the route '{}'", route_text(route));
      space_.push_back(trial);
      if (is_eligible(*trial)) best_ = std::min(best_, trial->relative);
    }
  }

  const Run& run() const { return run_; }
  const std::vector<const Trial*>& space() const { return space_; }
  const Trial* find(const std::string& route) const {
    const auto found = by_route_.find(route);
    return found != by_route_.end() ? found->second : nullptr;
  }
  double slowdown(const Trial& trial) const { return trial.relative / best_; }
  bool is_good(const Trial& trial) const { return is_eligible(trial) && slowdown(trial) <= near_best; }

 private:
  bool is_eligible(const Trial& trial) const {
    return trial.measured() && run_.gate.misses(trial, 0).empty();
  }

  Run run_;
  std::deque<Trial> trials_;
  std::map<std::string, const Trial*> by_route_;
  std::vector<const Trial*> space_;
  double best_ = INFINITY;
};

/// A plan is its route's text. No time passes, so no budget ends a search.
class Replayer : public TrialRunner, public TunerHost {
 public:
  Replayer(const Record& record, uint64_t seed) : record_(record), random_(seed) {}

  /// In order. A route whose plan was measured before costs no trial.
  std::vector<const Trial*> measured;

  Planned plan(const Route& route, double /*seconds*/, const Tick& /*tick*/) override {
    const Trial* trial = record_.find(route_text(route));
    if (trial == nullptr || !trial->measured()) throw TrialFailure(Outcome::refused, "it was not measured");
    return {trial->route, trial->fingerprint};
  }
  Checked check(const std::string& plan, const Tick& /*tick*/) override {
    const Trial& trial = *measured.emplace_back(record_.find(plan));
    return {trial.losses, trial.memory_bytes, trial.latency_ms, trial.all_losses};
  }
  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& /*tick*/) override {
    Rounds times;
    for (const std::string& plan : plans) {
      const Trial& trial = *record_.find(plan);
      std::ranges::generate(times.emplace_back(rounds),
                            [&] { return trial.relative * std::exp(trial.noise * normal_(random_)); });
    }
    return times;
  }

  double seconds() const override { return 0; }
  bool interrupted() const override { return false; }
  void working(std::string_view /*subject*/, std::string_view /*activity*/) override {}
  void finished(const Standings& /*standings*/, const Trial& /*trial*/, bool /*leads*/) override {}
  void passed_over(const std::string& /*route*/, int64_t /*same_as*/) override {}

 private:
  const Record& record_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
};

std::vector<const Trial*> searched(const Record& record, Search search, uint64_t seed,
                                   const std::string& scratch) {
  const Run& recorded = record.run();
  Run run{.conditions = recorded.conditions,
          .search = search,
          .space = recorded.space,
          .gate = recorded.gate,
          .budget_seconds = 1e6,
          .seed = seed};
  Replayer replayer(record, seed);
  {
    StudySlot slot(scratch, false);
    tune(run, 0, std::array<TrialRunner*, 1>{&replayer}, slot, replayer);
  }
  std::filesystem::remove(scratch);
  return replayer.measured;
}

std::vector<const Trial*> shuffled(const Record& record, uint64_t seed) {
  std::vector<const Trial*> order = record.space();
  std::ranges::shuffle(order, std::mt19937_64(seed));
  std::set<std::string> plans;
  std::erase_if(order, [&](const Trial* trial) { return !plans.insert(trial->fingerprint).second; });
  return order;
}

void report(const Record& record, std::string_view name,
            const std::function<std::vector<const Trial*>(uint64_t)>& search) {
  std::vector<double> needed, made;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    const std::vector<const Trial*> order = search(seed);
    const auto good = std::ranges::find_if(order, [&](const Trial* trial) { return record.is_good(*trial); });
    needed.push_back(good != order.end() ? static_cast<double>(good - order.begin() + 1) : INFINITY);
    made.push_back(static_cast<double>(order.size()));
  }
  fmt::print("| {} | {} | {} | {} |\n", name, median(needed), std::ranges::max(needed), median(made));
}

void compare_searches(const std::string& path) {
  const Record record(Study::open(path));
  fmt::print(
      "{} routes with {} plans. {} routes are within 2% of the best eligible one.\n\n", record.space().size(),
      shuffled(record, 0).size(),
      std::ranges::count_if(record.space(), [&](const Trial* trial) { return record.is_good(*trial); }));
  fmt::print(
      "| Search | Trials to reach one, median of {} seeds | Worst seed | Trials in all "
      "|\n|---|---|---|---|\n",
      seeds);
  for (const Search search : {Search::automatic, Search::mixed}) {
    report(record, name_of(search),
           [&](uint64_t seed) { return searched(record, search, seed, path + ".replay"); });
  }
  report(record, "random", [&](uint64_t seed) { return shuffled(record, seed); });
}

}  // namespace
}  // namespace ridgeline

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw ridgeline::UserError("usage: replay STUDY");
    ridgeline::compare_searches(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    std::fputc('\n', stderr);
    return 2;
  }
}
