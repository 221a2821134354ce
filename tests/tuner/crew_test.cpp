#include <gmock/gmock.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>

#include "base/error.h"
#include "simulation.h"

namespace ridgeline {
namespace {

constexpr const char* twelve_routes = "-precision=[fp32|fp16] -streams=[1|2|4] -fuse_bias=[on|off]";

/// What the workers of a test share.
struct Floor {
  std::mutex mutex;
  std::condition_variable changed;
  /// The first checks of routes that hold this text wait until so many are under way at once.
  std::string meeting_of = "-";
  int quorum = 0;
  int present = 0;
  bool met = false;
  std::multiset<std::string> checked;
  /// Called at each check, with the worker's number. It may throw.
  std::function<void(int, const std::string&)> on_check = [](int, const std::string&) {};
};

/// Each is slower than the one before, so comparing two workers' times would give a wrong answer.
class Worker : public Simulation {
 public:
  Worker(Floor& floor, int number) : floor_(floor), number_(number) {
    adjust = [number](const Route&, Figures& figures) { figures.latency_ms *= 1 + 2 * number; };
  }

  std::string name() const override { return std::to_string(number_); }
  bool is_ready() const override { return !gone; }
  void get_ready(const Tick& /*tick*/) override { throw RunnerLost("its node is gone"); }
  Checked check(const std::string& plan, const Tick& tick) override {
    std::unique_lock lock(floor_.mutex);
    if (!floor_.met && plan.find(floor_.meeting_of) != std::string::npos) {
      floor_.met = ++floor_.present >= floor_.quorum;
      floor_.changed.notify_all();
      floor_.changed.wait_for(lock, std::chrono::seconds(5), [&] { return floor_.met; });
      --floor_.present;
    }
    floor_.checked.insert(plan);
    floor_.on_check(number_, plan);
    lock.unlock();
    return Simulation::check(plan, tick);
  }
  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) override {
    if (rounds == 0) ++finals;
    return Simulation::time(plans, rounds, tick);
  }

  std::atomic<bool> gone = false;
  int finals = 0;

 private:
  Floor& floor_;
  int number_;
};

class CrewTest : public TunerTest {
 protected:
  CrewTest() {
    floor.quorum = 3;
    machine.effects = {{"-precision=fp16", {.latency_ms = 0.5, .loss = 0.001}},
                       {"-streams=2", {.latency_ms = 0.9}},
                       {"-streams=4", {.latency_ms = 0.8}},
                       {"-fuse_bias=off", {.latency_ms = 1.2}}};
  }

  Route spread(Search search, const std::string& space) {
    std::vector<TrialRunner*> runners;
    for (int number = 0; number < 3; ++number) {
      Worker& worker = workers.emplace_back(floor, number);
      worker.effects = machine.effects;
      worker.idle = machine.idle;
      runners.push_back(&worker);
    }
    tune_on(runners, search, space);
    EXPECT_EQ(Study::open(path).trials(), trials);
    return parse_route(standings().find(run.winner)->route);
  }

  void expect_each_route_once(size_t count) const {
    std::set<std::string> routes;
    for (const Trial& trial : trials) routes.insert(trial.route);
    EXPECT_EQ(routes.size(), count);
    EXPECT_EQ(trials.size(), count);
  }

  const Route fastest = parse_route("-precision=fp16 -streams=4");
  Floor floor;
  std::deque<Worker> workers;
};

TEST_F(CrewTest, TimesAreComparedOnlyWithinAWorkerAndTheFinalsAreOnOne) {
  EXPECT_EQ(spread(Search::full, twelve_routes), fastest);
  EXPECT_TRUE(floor.met);
  expect_each_route_once(12);
  std::set<std::string> names;
  for (const Trial& trial : trials) {
    names.insert(trial.worker);
    double expected = 1;
    for (const auto& [setting, effect] : machine.effects)
      expected *= trial.route.find(setting) != std::string::npos ? effect.latency_ms : 1;
    EXPECT_NEAR(trial.relative, expected, 1e-9) << trial.route;
  }
  EXPECT_EQ(names.size(), 3);
  EXPECT_EQ(workers[0].finals + workers[1].finals + workers[2].finals, 1);
}

TEST_F(CrewTest, MixedCombinesTheGains) {
  EXPECT_EQ(spread(Search::mixed, twelve_routes), fastest);
  EXPECT_TRUE(floor.met);
}

TEST_F(CrewTest, AutoTriesPrecisionsSideBySide) {
  floor.meeting_of = "-precision";
  EXPECT_EQ(spread(Search::automatic, "-precision=[fp32|tf32|fp16|bf16] -streams=[1|2|4]"), fastest);
  EXPECT_TRUE(floor.met);
}

TEST_F(CrewTest, AutoJoinsGainsThatWereFoundAtTheSameTime) {
  // The space is too large to be tried whole.
  const std::string space =
      "-streams=[1|2|4] -fuse_bias=* -fuse_matmul_activation=* -fuse_attention=* "
      "-cpu_pointwise_tile=[1024|256|512]";
  machine.effects["-cpu_pointwise_tile=256"] = {.latency_ms = 0.7};
  EXPECT_EQ(spread(Search::automatic, space), parse_route("-streams=4 -cpu_pointwise_tile=256"));
  EXPECT_TRUE(floor.met);
}

TEST_F(CrewTest, ThreeWorkersTryWhatOneDoesAndFindTheSameWinner) {
  const std::string space =
      std::string(twelve_routes) + " -fuse_attention=* -cpu_pointwise_tile=[1024|256|512]";
  machine.effects["-cpu_pointwise_tile=256"] = {.latency_ms = 0.7};
  floor.quorum = 1;
  for (const Search search : {Search::fast, Search::mixed, Search::automatic}) {
    const std::string winner = tune(search, space);
    const std::multiset<std::string> alone(machine.checked.begin(), machine.checked.end());
    floor.checked.clear();
    EXPECT_EQ(route_text(spread(search, space)), winner);
    // Workers that would be idle try ahead, so they may do more.
    EXPECT_THAT(floor.checked, testing::IsSupersetOf(alone));
  }
}

TEST_F(CrewTest, RoutesWithOnePlanAreMeasuredOnceEvenAtTheSameTime) {
  machine.idle = {"-fuse_bias=off"};
  spread(Search::full, twelve_routes);
  EXPECT_TRUE(floor.met);
  expect_each_route_once(12);
  EXPECT_EQ(floor.checked.size(), 6);
}

TEST_F(CrewTest, ALostWorkersTrialRunsAgainOnAnother) {
  std::string lost;
  floor.on_check = [&](int number, const std::string& plan) {
    if (number != 1 || plan.empty()) return;
    lost = plan;
    workers[1].gone = true;
    throw TrialFailure(Outcome::crashed, "its node is gone");
  };
  EXPECT_EQ(spread(Search::full, twelve_routes), fastest);
  expect_each_route_once(12);
  EXPECT_EQ(floor.checked.count(lost), 2);
  EXPECT_TRUE(std::ranges::all_of(trials, &Trial::measured));
}

TEST_F(CrewTest, ARouteThatAlwaysKillsItsWorkerIsRecordedOnce) {
  floor.quorum = 0;
  machine.effects["-streams=2"].outcome = Outcome::crashed;
  machine.effects["-streams=4"].outcome = Outcome::hung;
  EXPECT_EQ(spread(Search::full, "-streams=[1|2|4]"), Route());
  expect_each_route_once(3);
  EXPECT_EQ(floor.checked.count("-streams=2"), 3);
  EXPECT_EQ(floor.checked.count("-streams=4"), 2);
}

TEST_F(CrewTest, WithAllWorkersLostTheBestSoFarWins) {
  floor.on_check = [&](int number, const std::string& plan) {
    if (plan.empty()) return;
    workers[number].gone = true;
    throw TrialFailure(Outcome::crashed, "its node is gone");
  };
  EXPECT_EQ(spread(Search::full, twelve_routes), Route());
  EXPECT_EQ(run.ending, Ending::worker_lost);
  expect_each_route_once(1);
}

TEST_F(CrewTest, AnErrorOnOneWorkerEndsTheRun) {
  floor.on_check = [&](int number, const std::string& plan) {
    if (number == 2 && !plan.empty()) throw UserError("the metric failed");
  };
  EXPECT_THROW(spread(Search::full, twelve_routes), UserError);
}

}  // namespace
}  // namespace ridgeline
