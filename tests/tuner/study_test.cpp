#include "base/error.h"
#include "base/files.h"
#include "simulation.h"
#include "tuner/worker_process.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;
using StudyTest = TunerTest;

template <class Exception = UserError, class Call>
testing::AssertionResult says(std::string_view words, Call call) {
  try {
    call();
  } catch (const Exception& error) {
    if (std::string_view(error.what()).find(words) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

TEST_F(StudyTest, HoldsAllThatTheTunerKnew) {
  machine.effects = {{"-streams=2", {0.5, 0.001}},
                     {"-streams=4", {1, INFINITY}},
                     {"-tactic", {.outcome = Outcome::refused}}};
  tune(Search::fast, R"(-streams=* -tactic@"'); DROP TABLE trials; \xff"=[auto|x])");
  const Study study = Study::open(path);
  EXPECT_EQ(study.runs(), std::vector{run});
  EXPECT_EQ(study.trials(), trials);
  EXPECT_EQ(study.plan(run.winner), "-streams=2");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(StudyTest, ATrialIsOnTheDiskWhenItIsReported) {
  Texts seen;
  machine.on_trial = [&](const Trial&) { seen.push_back(Study::open(path).trials().back().route); };
  tune(Search::full, "-streams=*");
  EXPECT_EQ(seen, (Texts{"", "-streams=2", "-streams=4"}));
}

TEST_F(StudyTest, ResumingRepeatsNoTrial) {
  machine.effects = {{"-streams=2", {0.5}}};
  machine.interrupt_at = 1.4;
  tune(Search::full, "-streams=*");
  machine.interrupt_at = INFINITY;
  EXPECT_EQ(tune(Search::full, "-streams=*", true), "-streams=2");
  EXPECT_EQ(machine.planned, Texts{"-streams=4"});
}

TEST_F(StudyTest, ResumingAppliesTheNewToleranceAndRoutes) {
  machine.effects = {{"-streams=2", {0.5}}, {"-streams=4", {0.2, 0.1}}};
  EXPECT_EQ(tune(Search::full, "-streams=*"), "-streams=2");
  settings.gate.tolerances[0].limit = 1;
  EXPECT_EQ(tune(Search::full, "-streams=*", true), "-streams=4");
  EXPECT_EQ(tune(Search::full, "-streams=[1|2]", true), "-streams=2");
  EXPECT_EQ(Study::open(path).trials().size(), 3);
}

TEST_F(StudyTest, TimingsUnderOtherConditionsAreKeptButNotCompared) {
  machine.effects = {{"-streams=4", {0.1}}};
  tune(Search::full, "-streams=*");
  machine.effects = {{"-streams=2", {0.9}}};
  settings.conditions = {{"driver", "2"}};
  EXPECT_EQ(check_resumable(run, settings, "study"), Texts{"driver: 1 then, 2 now"});
  EXPECT_EQ(tune(Search::full, "-streams=*", true), "-streams=2");
  EXPECT_EQ(machine.planned, (Texts{"", "-streams=4", "-streams=2"}));
  EXPECT_EQ(Study::open(path).trials().size(), 6);
}

TEST_F(StudyTest, AnotherModelOrKindOfDeviceIsRefused) {
  run = settings;
  run.device_kind = "cpu";
  EXPECT_TRUE(says("Pass --device cuda", [&] { check_resumable(settings, run, "study"); }));
  run.model = "5678";
  EXPECT_TRUE(says("another model", [&] { check_resumable(settings, run, "study"); }));
}

TEST_F(StudyTest, AFailedCommandLeavesTheOldStudy) {
  tune(Search::full, "-streams=2");
  const std::string before = read_file(path);
  machine.on_trial = [](const Trial& trial) {
    if (trial.id == 3) throw UserError("the disk is full");
  };
  EXPECT_THROW(tune(Search::full, "-streams=*"), UserError);
  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(Study::open(path.string() + ".failed").trials().size(), 3);
}

TEST_F(StudyTest, AnyOldFileGivesWayToANewStudyButIsNotResumed) {
  write_file(path, "no study");
  EXPECT_TRUE(says("is not a study", [&] { tune(Search::full, "-streams=2", true); }));
  EXPECT_EQ(read_file(path), "no study");
  tune(Search::full, "-streams=2");
  EXPECT_EQ(Study::open(path).trials().size(), 2);
}

TEST_F(StudyTest, OneTunerAtATime) {
  const StudySlot slot(path, false);
  EXPECT_TRUE(says("in use by another", [&] { tune(Search::full, "-streams=2"); }));
}

TEST_F(StudyTest, ADamagedOrNewerStudyIsRefused) {
  tune(Search::full, "-streams=2");
  const Database database(path, Database::Mode::existing);
  database.query("DELETE FROM losses");
  EXPECT_TRUE(says("is damaged", [&] { Study::open(path).trials(); }));
  database.query("PRAGMA user_version = 99");
  EXPECT_TRUE(says("newer Ridgeline", [&] { Study::open(path); }));
  fs::resize_file(path, 5000);
  EXPECT_THROW(Study::open(path).trials(), UserError);
}

class WorkerProcessTest : public testing::Test {
 protected:
  void start(const std::string& script) {
    worker.emplace(Texts{"sh", "-c", script}, std::map<std::string, std::string>(),
                   [&](const std::string& line) { chatter.push_back(line); });
  }
  std::string receive(double patience = 60) {
    return worker->receive(patience, [] {});
  }

  Texts chatter;
  std::optional<WorkerProcess> worker;
};

TEST_F(WorkerProcessTest, CarriesLinesLongerThanAPipe) {
  start("echo noise >&2; exec cat");
  const std::string line(1 << 20, 'x');
  worker->send(line);
  EXPECT_EQ(receive(), line);
  EXPECT_EQ(chatter, Texts{"noise"});
}

TEST_F(WorkerProcessTest, ADeathIsReportedWithItsLastWords) {
  start("echo out of luck >&2; kill -TERM $$");
  worker->send(std::string(1 << 20, 'x'));
  EXPECT_TRUE(says<TrialFailure>("died of signal 15 (Terminated): out of luck", [&] { receive(); }));
}

TEST_F(WorkerProcessTest, AChildThatNeitherReadsNorAnswersHangs) {
  start("exec sleep 60");
  worker->send(std::string(1 << 20, 'x'));
  EXPECT_TRUE(says<TrialFailure>("no progress for 0.1 s", [&] { receive(0.1); }));
}

}  // namespace
}  // namespace ridgeline
