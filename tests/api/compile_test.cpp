// Building and tuning from C++.

#include <csignal>
#include <cstdlib>
#include <thread>

#include "small_job.h"

namespace ridgeline::test {
namespace {

class Compile : public SmallJob {
 protected:
  Compile() {
    tuning.device = "reference";
    for (const Array& x : inputs) tuning.samples.push_back({{"x", x.view()}});
    tuning.routes = "-fuse_bias=* -fuse_matmul_activation=*";
    tuning.search = "full";
    tuning.observer.log = [this](LogLevel /*level*/, std::string_view line) {
      lines += std::string(line) + '\n';
    };
    static_cast<ModelOptions&>(building) = tuning;
  }

  double error_of(const Engine& opened) const {
    return relative_error(Array(Context(opened).run({inputs[0].view()})[0]), wanted(inputs[0]));
  }

  const Model bytes = std::as_bytes(std::span(model));
  BuildOptions building;
  TuneOptions tuning;
  std::string lines;
};

TEST_F(Compile, BuildsFromMemoryAndRunsFromMemoryThatIsThenOverwritten) {
  for (const option::Shapes& most : {option::Shapes(), option::Shapes{{"x", {9, 2}}}}) {
    building.max_shapes = most;
    build(bytes, engine, building);
    std::string content = engine_bytes();
    const Engine opened = Engine::from_memory(std::as_bytes(std::span(content)));
    EXPECT_THAT([&] { Engine::from_memory(std::as_bytes(std::span(content)).first(200)); },
                refusal("damaged"));
    std::ranges::fill(content, 'x');
    EXPECT_LT(error_of(opened), 1e-6);
  }
}

TEST_F(Compile, AnErrorNamesTheMemberAndLeavesAUsersTextAlone) {
  tuning.budget_seconds = -1;
  EXPECT_THAT([&] { tune(bytes, engine, 0.1, tuning); }, refusal("`budget_seconds` '-1' is not a number"));
  building.min_shapes = {{"x", {1}}};
  EXPECT_THAT([&] { build(bytes, engine, building); }, refusal("in `min_shapes` and `max_shapes`"));
  EXPECT_THAT([&] { build("the --data of it.onnx", engine); }, refusal("'the --data of it.onnx'"));
}

TEST_F(Compile, FlagsSetTheSameOptionsAsMembers) {
  building.flags = {"--workspace", "1K", "--deterministic", "--save-plan=" + (folder / "flags").string()};
  build(bytes, engine, building);
  const std::string by_flags = engine_bytes();
  EXPECT_TRUE(exists(folder / "flags"));
  building.flags = {};
  build(bytes, engine, building);
  EXPECT_NE(engine_bytes(), by_flags);
  building.workspace = "1024";
  building.deterministic = true;
  build(bytes, engine, building);
  EXPECT_EQ(engine_bytes(), by_flags);
  building.flags = {"--worksapce", "1"};
  EXPECT_THAT([&] { build(bytes, engine, building); }, refusal("Did you mean `workspace`?"));
}

TEST_F(Compile, TuningTellsOfEachTrialAndKeepsTheModelForPick) {
  std::vector<std::string> routes;
  tuning.observer.progress = [&](const Progress& progress) {
    if (progress.trial) routes.push_back(progress.trial->route);
  };
  const Study study = tune(bytes, engine, 1e-4, tuning);
  EXPECT_EQ(routes.size(), 4);
  EXPECT_THAT(routes, ::testing::Contains(study.winner()->route));
  EXPECT_THAT(lines, ::testing::HasSubstr("trial 4:"));
  EXPECT_LE(study.pick(1e-3, folder / "picked").loss, 1e-3);
  EXPECT_LT(error_of(Engine(folder / "picked")), 1e-6);

  VerifyOptions checking{.max_latency_ms = 1e3, .seconds = 0.01, .samples = tuning.samples};
  EXPECT_TRUE(verify(engine, checking).passed);
  for (NamedTensors& sample : checking.samples) sample["y"] = sample["x"];
  EXPECT_FALSE(verify(engine, checking).passed);
}

TEST_F(Compile, ComparesAnEngineWithOtherWeightsAndRefitsIt) {
  const std::string other = ridgeline::testing::model_bytes(R"(
      g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {4, 3, 2, 1}, float[2] b = {3, 5}, float two = {2}> {
        product = MatMul(x, w)
        sum = Add(product, b)
        positive = Relu(sum)
        y = Mul(positive, two)
      })");
  build(std::as_bytes(std::span(other)), engine, building);
  const CompareOptions comparing{.samples = tuning.samples};
  EXPECT_EQ(compare(engine, bytes, comparing).first_layer, "MatMul_0");

  const std::string before = engine_bytes();
  RefitOptions refitting{.tolerances = {"1e-5"}, .samples = tuning.samples};
  refitting.samples[0]["y"] = refitting.samples[0]["x"];
  EXPECT_THROW(refit(engine, bytes, engine, refitting), NoEligibleRoute);
  EXPECT_EQ(engine_bytes(), before);
  refitting.samples = tuning.samples;
  refit(engine, bytes, engine, refitting);
  EXPECT_LT(error_of(Engine(engine)), 1e-6);
  EXPECT_EQ(compare(engine, bytes, comparing).first_layer, "");
}

TEST_F(Compile, AUsersMetricSeesEachSamplesOwnInputs) {
  int calls = 0;
  tuning.custom_metric = [&](const MetricSample& sample) {
    ++calls;
    return 0.25 + relative_error(Array(sample.outputs.at(0)), wanted(Array(sample.inputs().at(0))));
  };
  EXPECT_NEAR(tune(bytes, engine, 0.3, tuning).winner()->loss, 0.25, 1e-5);
  EXPECT_GE(calls, 4);
  EXPECT_THROW(tune(bytes, engine, 0.2, tuning), NoEligibleRoute);
  tuning.custom_metric = [](const MetricSample& /*sample*/) -> double { throw std::out_of_range("mine"); };
  EXPECT_THROW(tune(bytes, engine, 0.3, tuning), std::out_of_range);
}

TEST_F(Compile, AStoppedTuneWritesItsBestSoFarAndAStoppedBuildNothing) {
  std::stop_source stop;
  tuning.observer.stop = building.observer.stop = stop.get_token();
  tuning.observer.progress = [&](const Progress& progress) {
    if (progress.trial) stop.request_stop();
  };
  EXPECT_THROW(tune(bytes, engine, 0.1, tuning), Cancelled);
  EXPECT_LT(error_of(Engine(engine)), 1e-6);
  EXPECT_THAT(Study(folder / "engine.study").json(), ::testing::HasSubstr(R"("ending":"interrupted")"));
  EXPECT_THROW(build(bytes, folder / "other", building), Cancelled);
  EXPECT_FALSE(exists(folder / "other"));
}

TEST_F(Compile, AVerifyStopsWhileItTimes) {
  build(bytes, engine, building);
  std::stop_source stop;
  const std::jthread later([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    stop.request_stop();
  });
  const VerifyOptions options{.tolerances = {"inf"},
                              .seconds = 3600,
                              .samples = {{{"x", inputs[0].view()}, {"y", inputs[0].view()}}},
                              .observer = {.stop = stop.get_token()}};
  EXPECT_THROW(verify(engine, options), Cancelled);
}

TEST_F(Compile, ACallersSignalsAreNeitherNeededNorChanged) {
  const auto child = std::signal(SIGCHLD, SIG_IGN), pipe = std::signal(SIGPIPE, SIG_DFL);
  EXPECT_THAT([&] { build("no-such.onnx", engine); }, refusal("no-such.onnx"));
  EXPECT_TRUE(tune(bytes, engine, 0.1, tuning).winner());
  EXPECT_EQ(std::signal(SIGCHLD, child), SIG_IGN);
  EXPECT_EQ(std::signal(SIGPIPE, pipe), SIG_DFL);
}

TEST_F(Compile, AnAllocatorGivesTheMemoryAndGetsAllOfItBack) {
  build(bytes, engine, building);
  int64_t held = 0;
  const Allocator allocator = [&](size_t size, int /*gpu*/) {
    ++held;
    return std::shared_ptr<void>(::operator new(size, std::align_val_t{memory_alignment}), [&](void* memory) {
      --held;
      ::operator delete(memory, std::align_val_t{memory_alignment});
    });
  };
  {
    const Engine opened(engine, {.allocator = allocator});
    EXPECT_GT(held, 0);
    EXPECT_LT(error_of(opened), 1e-6);
  }
  EXPECT_EQ(held, 0);
  EXPECT_THROW(Engine(engine, {.allocator = [](size_t /*size*/, int /*gpu*/) { return nullptr; }}),
               std::bad_alloc);
}

}  // namespace
}  // namespace ridgeline::test
