#include <gtest/gtest.h>

#include <limits>

#include "base/version.h"
#include "fake_device.h"
#include "ir/emit.h"
#include "knobs/builder_knobs.h"
#include "knobs/route_text.h"
#include "measure/layer_times.h"
#include "measure/timer.h"
#include "runtime/engine_file.h"
#include "runtime/validate.h"

namespace ridgeline::testing {
namespace {

using ::testing::IsSubstring;

std::shared_ptr<FakeDevice> device_with(const std::vector<FakeTactic>& tactics) {
  return std::make_shared<FakeDevice>(tactics);
}

std::filesystem::path saved(const Builder& builder, const Plan& plan, const std::string& name) {
  std::filesystem::path path = scratch_path(name);
  AtomicFile file(path);
  save_engine(file, builder.graph(), plan);
  file.commit();
  return path;
}

TEST(Plan, ItsTextGivesItBackExactly) {
  const std::string odd = "caf\xe9 \"\n";
  Plan plan{"9.9", "abc", {{odd, {1, 3}}, {"s", {}}}};
  plan.device = {DeviceKind::cuda, "card", "sm_90", 132, {Precision::fp32, Precision::fp16}, 0,
                 {{"cudnn", "9"}}};
  plan.constraints = {123, true};
  plan.route =
      parse_route("-select=measure -in_place@b*=off -in_place@a*=on").with(knobs::tactic, "x:a=1", odd);
  plan.layers = {{odd, "conv", Precision::fp16, {"x", {{"a", -1}}}}};
  plan.kept_wide = {{{odd}, "why " + odd}};
  plan.findings = {
      plan.kept_wide, {{{"a", odd}, "slow"}}, {{odd, 1.F / 3, 17, {0.1F, 3e-20F}, {-0.7F, 0}}, {"b"}}};
  plan.device.weight_bits = 7;
  plan.evidence = {
      {{odd, "cos", 0.1 + 0.2, std::numeric_limits<double>::infinity(), 0.25}}, 4, true, 1.0 / 3};
  EXPECT_TRUE(parse_plan(plan_text(plan), "plan") == plan);
  for (const Knob* knob : all_knobs())
    EXPECT_PRED_FORMAT2(IsSubstring, std::string(knob->name), plan_text({}));
}

TEST(Plan, ADeviceThatCannotRunItIsRefusedAndAnyOtherDifferenceWarns) {
  const DeviceInfo made{DeviceKind::cuda, "card", "sm_90", 132, {Precision::fp32, Precision::bf16}, 0,
                        {{"cudnn", "9"}}};
  const Plan plan{
      .release = std::string(version()), .device = made, .layers = {{"mm", "matmul", Precision::bf16}}};
  EXPECT_TRUE(check_plan_on_device(plan, made, "e"));

  DeviceInfo here = made;
  here.versions["cudnn"] = "10";
  EXPECT_FALSE(check_plan_on_device(plan, here, "e"));
  here.precisions = {Precision::fp32};
  EXPECT_PRED_FORMAT2(IsSubstring, "in bf16", user_error_of([&] { check_plan_on_device(plan, here, "e"); }));
  here.kind = DeviceKind::cpu;
  EXPECT_PRED_FORMAT2(IsSubstring, "cannot run",
                      user_error_of([&] { check_plan_on_device(plan, here, "e"); }));
}

TEST(EngineFile, RunsAloneAndDependsOnlyOnModelAndPlan) {
  Builder builder(device_with({{200}, {100}}), matmul_chain({8, 12, 5}), {});
  const Plan plan = builder.plan(parse_route("-select=measure"));
  const std::filesystem::path path = saved(builder, plan, "first");
  Builder other(device_with({{200}, {100}}), matmul_chain({8, 12, 5}), {});
  EXPECT_EQ(read_file(saved(other, other.adopt(parse_plan(plan_text(plan), "plan")), "second")),
            read_file(path));

  const StoredEngine stored = read_engine(path);
  EXPECT_TRUE(stored.plan == plan);
  Execution context(std::make_shared<Executable>(std::make_shared<Runtime>(device_with({{100}})),
                                                 stored.graph, stored.plan));
  const std::vector<Tensor> inputs{random_tensor({16, 8}, 9)};
  EXPECT_EQ(context.infer(inputs)[0].reals(), evaluate_graph(builder.graph(), inputs)[0].reals());
}

TEST(EngineFile, AnyChangedOrMissingByteIsNoticed) {
  Builder builder(device_with({}), matmul_chain({3, 5}), {});
  const std::filesystem::path path = saved(builder, builder.plan({}), "engine");
  const std::string whole = read_file(path);
  const auto refused = [&](const std::string& bytes) {
    std::FILE* file = std::fopen(path.c_str(), "wb");
    std::fwrite(bytes.data(), 1, bytes.size(), file);
    std::fclose(file);
    return !user_error_of([&] { read_engine(path); }).empty();
  };
  ASSERT_FALSE(refused(whole));
  for (size_t at = 0; at < whole.size(); at += at < 64 || at + 300 > whole.size() ? 1 : 7) {
    std::string changed = whole;
    changed[at] ^= 1;
    ASSERT_TRUE(refused(changed)) << at;
    ASSERT_TRUE(refused(whole.substr(0, at))) << at;
  }
}

TEST(EngineFile, AGraphThatReachesOutsideItsMemoryIsInvalid) {
  const Graph sound = matmul_chain({4, 4, 4});
  validate_lowered(sound);
  const auto invalid = [&](const std::function<void(Graph&)>& spoil) {
    Graph graph = sound;
    spoil(graph);
    EXPECT_ANY_THROW(validate_lowered(graph));
  };
  invalid([](Graph& graph) { graph.values[0].layout.strides[0] = 5; });
  invalid([](Graph& graph) { graph.values[0].offset = -1; });
  invalid([](Graph& graph) { graph.nodes[0].inputs[1] = 99; });
  invalid([](Graph& graph) { std::swap(graph.nodes[0], graph.nodes[1]); });
  invalid([](Graph& graph) { graph.values.back().shape = {1, 4}; });
}

TEST(Engine, AVanishedTacticIsChosenAgain) {
  Builder old(device_with({{50}}), matmul_chain({8, 8}), {});
  Plan plan = old.plan({});
  plan.evidence = {.latency_ms = 1};
  EXPECT_TRUE(old.adopt(plan) == plan);

  Builder now(device_with({{70}, {60}}), matmul_chain({8, 8}), {});
  EXPECT_EQ(now.load(plan)->plan().layers[0].tactic, FakeTactic{70}.tactic());
  const Plan adopted = now.adopt(plan);
  EXPECT_EQ(adopted.layers[0].tactic, FakeTactic{70}.tactic());
  EXPECT_FALSE(adopted.evidence);
}

TEST(Engine, OutputsMayBeInputsConstantsViewsOrEmpty) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, {4, 6}});
  const ValueId nothing = graph.add_input("nothing", {DType::f32, {0, 6}});
  const ValueId tanh = emit(graph, Fn::tanh, {x}, {"tanh"});
  for (const ValueId id :
       {x, tanh, tanh, graph.add_constant(Constant(random_tensor({3}, 1))),
        emit(graph, Slice{{2, 0}, {1, 1}, {2, 6}}, {tanh}, {"slice"}),
        emit(graph, Reshape{{24}}, {x}, {"reshape"}), emit(graph, Fn::exp, {nothing}, {"exp"}),
        emit(graph, Concat{0}, {nothing, x}, {"concat"})}) {
    graph.outputs.push_back({"y" + std::to_string(graph.outputs.size()), id});
  }
  Builder builder(device_with({}), graph, {});
  const StoredEngine stored = read_engine(saved(builder, builder.plan({}), "engine"));
  Execution context(
      std::make_shared<Executable>(std::make_shared<Runtime>(device_with({})), stored.graph, stored.plan));
  const std::vector<Tensor> inputs{random_tensor({4, 6}, 2), Tensor(DType::f32, {0, 6})};
  const std::vector<Tensor> outputs = context.infer(inputs);
  const std::vector<Tensor> expected = evaluate_graph(graph, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(outputs[i].shape(), expected[i].shape());
    EXPECT_EQ(outputs[i].reals(), expected[i].reals()) << i;
  }
  EXPECT_PRED_FORMAT2(IsSubstring, "input 'x'",
                      user_error_of([&] { context.set_inputs({inputs[1], inputs[1]}); }));
}

TEST(Engine, ContextsAreIndependentAndEnginesShareWeights) {
  const auto device = device_with({{200}, {100}});
  Builder builder(device, matmul_chain({64, 64, 64}), {});
  const auto first = builder.load(builder.plan({}));
  const int64_t allocated = device->allocated;
  const auto second = builder.load(builder.plan(parse_route("-tactic=generic")));
  EXPECT_EQ(device->allocated, allocated);
  EXPECT_EQ(first->memory().weights, 2 * 64 * 64 * 4);

  Execution one(first);
  Execution two(first);
  const std::vector<Tensor> inputs{random_tensor({16, 64}, 1)};
  one.infer(inputs);
  two.infer({random_tensor({16, 64}, 2)});
  EXPECT_EQ(one.outputs()[0].reals(), evaluate_graph(builder.graph(), inputs)[0].reals());
}

TEST(Builder, TheFingerprintFollowsWhatRunsRatherThanTheRoute) {
  Builder builder(device_with({{100}, {200}}), matmul_chain({8, 8, 8, 8}), {});
  const auto fingerprint = [&](const std::string& route) {
    return builder.fingerprint(builder.plan(parse_route(route))).hex();
  };
  EXPECT_EQ(fingerprint("-select=measure -streams=4 -in_place=off -tactic=fake"), fingerprint(""));
  EXPECT_NE(fingerprint("-tactic@mm1=generic"), fingerprint(""));
  EXPECT_NE(fingerprint("-memory_reuse=off"), fingerprint(""));
}

TEST(WeightStore, KeepsIdleWeightsWithinItsBoundAndNeverDropsLiveOnes) {
  FakeDevice device;
  WeightStore store(device, 2, 3000, std::bind_front(&Device::allocate, &device));
  std::atomic<int> loads = 0;
  const auto get = [&](uint64_t id) {
    const Constant constant(DType::f32, {250}, {0, id}, [&] { return ++loads, random_tensor({250}, 0); });
    return store.get({{constant}, {constant}})[0];
  };
  const Weight live = get(0);
  for (uint64_t id = 1; id <= 50; ++id) get(id);
  store.trim();
  EXPECT_EQ(device.allocated, 4000);
  EXPECT_EQ(get(0).memory, live.memory);
  get(50);
  EXPECT_EQ(loads, 51);

  device.capacity = 4000;
  const auto rest = store.allocate(3000);
  EXPECT_EQ(store.bytes(), 1000);
  EXPECT_THROW(store.allocate(1), std::bad_alloc);
}

TEST(WeightStore, CanKeepIdleWeightsToThoseInUse) {
  FakeDevice device;
  WeightStore store(device, 1, 1 << 20, std::bind_front(&Device::allocate, &device));
  const auto get = [&](uint64_t id) { return store.get({{Constant(random_tensor({250}, id))}})[0]; };
  const std::vector live{get(0), get(1)};
  for (uint64_t id = 2; id < 50; ++id) get(id);
  store.trim_to_use();
  EXPECT_EQ(store.bytes(), 4000);
  EXPECT_EQ(get(0).memory, live[0].memory);
}

TEST(KernelCache, KeepsIdleKernelsWithinItsBound) {
  const FakeDevice device({{1}, {2}, {3}, {4}});
  KernelCache cache(device, 1);
  const Graph graph = matmul_chain({4, 4});
  const auto get = [&](int64_t us) {
    return cache.get(problem_of(graph, graph.nodes[0]), FakeTactic{us}.tactic());
  };
  const auto live = get(1);
  for (const int64_t us : {2, 3, 4}) get(us);
  cache.trim();
  EXPECT_EQ(cache.size(), 2);
  EXPECT_EQ(get(1), live);
  get(4);
  EXPECT_EQ(device.compilations(), 4);
}

TEST(Latency, GivesTheUsualQuantiles) {
  std::vector<double> times;
  for (int i = 100; i >= 0; --i) times.push_back(i == 100 ? 1110 : i);
  const Latency latency = latency_of(times);
  EXPECT_DOUBLE_EQ(latency.min, 0);
  EXPECT_DOUBLE_EQ(latency.median, 50);
  EXPECT_DOUBLE_EQ(latency.mean, 60);
  EXPECT_DOUBLE_EQ(latency.p90, 90);
  EXPECT_DOUBLE_EQ(latency.p99, 99);
}

}  // namespace
}  // namespace ridgeline::testing
