#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "cpu_device.h"
#include "knobs/cpu_knobs.h"
#include "ops/fusions/depthwise_block.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

Problem problem_with(Op op, const std::vector<Slot>& inputs, std::vector<Slot> outputs = {}) {
  return CaseTable(Precision::fp32, 0).add("", std::move(op), inputs, std::move(outputs)).problem;
}

Problem conv(int64_t kernel) {
  const Shape pads(2, kernel / 2);
  return problem_with(Conv{{1, 1}, {1, 1}, pads, pads},
                      {in({1, 64, 14, 14}).channels_last(), in({64, 64, kernel, kernel}).constant()},
                      {out().channels_last()});
}
Problem wide_conv(int64_t channels, int64_t side) {
  return problem_with(
      Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {in({1, channels, side, side}).channels_last(), in({channels, channels, 3, 3}).constant()},
      {out().channels_last()});
}
Problem depthwise(bool expanded) {
  const Conv op{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 64};
  std::vector inputs{in({1, 64, 56, 56}).channels_last(), in({64, 1, 3, 3}).constant()};
  if (expanded) inputs.insert(inputs.end(), {absent(), absent(), in({64, 64, 1, 1}).constant()});
  return problem_with(expanded ? DepthwiseBlock{op, Pointwise()}.op() : op, inputs, {out().channels_last()});
}
Problem matmul() { return problem_with(MatMul{}, {in({512, 256}), in({256, 256}).constant()}); }
Problem relu(int64_t count) { return problem_with(Pointwise::apply(Fn::relu, {DType::f32}), {in({count})}); }
Problem softmax() { return problem_with(Softmax{.axis = 1}, {in({64, 256})}); }
Problem attention() {
  const Slot heads = in({1, 2, 512, 32});
  return problem_with(Attention{}, {heads, heads, heads});
}
Problem pool() {
  return problem_with(Pool{Pool::Kind::average, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
                      {in({1, 32, 28, 28}).channels_last()}, {out().channels_last()});
}

struct KnobCase {
  const Knob* knob;
  /// Among these layers, each value of the knob must give other kernels than every other value.
  std::vector<Problem> layers;
  /// Values that are let off, since what they come to depends on the processor.
  std::set<std::string> unchecked;
  Route common;
};

Route onednn_only() {
  return Route().with(knobs::cpu_winograd, "off").with(knobs::cpu_matmul_provider, "onednn");
}

std::vector<KnobCase> knob_cases() {
  return {
      {&knobs::cpu_winograd, {wide_conv(64, 56), wide_conv(512, 3)}},
      {&knobs::cpu_winograd_batch, {wide_conv(64, 56)}},
      {&knobs::cpu_matmul_provider, {matmul()}},
      {&knobs::cpu_matmul_rows, {matmul()}},
      {&knobs::cpu_depthwise_provider, {depthwise(false)}},
      {&knobs::cpu_strip, {depthwise(true)}},
      {&knobs::cpu_conv_kernel, {conv(1), conv(3)}, {"auto"}, onednn_only()},
      {&knobs::cpu_pack_weights, {matmul()}, {}, onednn_only()},
      {&knobs::cpu_softmax_provider, {softmax()}},
      {&knobs::cpu_pool_provider, {pool()}},
      {&knobs::cpu_pointwise_tile, {relu(100000)}},
      {&knobs::cpu_attention_queries, {attention()}},
      {&knobs::cpu_attention_keys, {attention()}},
      {&knobs::cpu_thread_threshold, {relu(1000), relu(5000), relu(20000), relu(100000)}},
  };
}

TEST(CpuKnobs, EachValueGivesOtherKernels) {
  for (const auto& [knob, layers, unchecked, common] : knob_cases()) {
    std::set<std::string> plans;
    for (const std::string& value : knob->values()) {
      std::string plan;
      for (const Problem& layer : layers) {
        const Pick pick = first_pick(layer, common.with(*knob, value));
        EXPECT_NE(pick.provider->name(), "generic");
        EXPECT_NE(pick.provider->compile(layer, pick.candidate.tactic), nullptr);
        plan += pick.candidate.tactic.id() + " ";
      }
      EXPECT_TRUE(unchecked.contains(value) || plans.insert(plan).second)
          << knob->name << "=" << value << ": " << plan;
    }
  }
}

TEST(CpuKnobs, EachHasACase) {
  const std::vector<KnobCase> cases = knob_cases();
#define RIDGELINE_KNOB(name, ...) \
  EXPECT_NE(std::ranges::find(cases, &knobs::name, &KnobCase::knob), cases.end()) << #name;
#include "knobs/cpu.def"
#undef RIDGELINE_KNOB
}

std::shared_ptr<const Kernel> first_kernel(const Problem& problem, const Route& route = {}) {
  const Pick pick = first_pick(problem, route);
  return pick.provider->compile(problem, pick.candidate.tactic);
}

TEST(CpuKnobs, PackingChangesHowWeightsAreStored) {
  EXPECT_NE(first_kernel(matmul(), onednn_only())->packing(MatMul::b), "");
  EXPECT_EQ(first_kernel(matmul(), onednn_only().with(knobs::cpu_pack_weights, "off"))->packing(MatMul::b),
            "");
}

TEST(CpuKnobs, AttentionBlocksChangeTheWorkspace) {
  for (const auto& [knob, larger] :
       {std::pair(&knobs::cpu_attention_queries, "128"), {&knobs::cpu_attention_keys, "512"}}) {
    EXPECT_GT(first_kernel(attention(), Route().with(*knob, larger))->workspace_bytes(),
              first_kernel(attention())->workspace_bytes());
  }
}

TEST(CpuTactics, OnlyLargeLayersAreThreaded) {
  EXPECT_EQ(first_pick(relu(100)).candidate.tactic.get("threaded"), 0);
  EXPECT_EQ(first_pick(relu(1000000)).candidate.tactic.get("threaded"), 1);
  EXPECT_EQ(first_pick(conv(3)).candidate.tactic.get("threaded"), 1);
}

TEST(CpuTactics, KeepToTheWorkspaceLimit) {
  for (const KernelCase& row : kernel_cases(cpu_device()->info())) {
    const Pick pick = first_pick(row.problem, {}, 1024);
    EXPECT_LE(pick.provider->compile(row.problem, pick.candidate.tactic)->workspace_bytes(), 1024)
        << row.name;
  }
}

TEST(CpuTactics, ThoseThatDoNotFitAreRefused) {
  const auto compile = [](const Problem& problem, const std::string& id) {
    const Tactic tactic = Tactic::from_id(id);
    for (const std::unique_ptr<Provider>& provider : cpu_device()->providers()) {
      if (provider->name() == tactic.provider) provider->compile(problem, tactic);
    }
  };
  EXPECT_NO_THROW(compile(relu(100), "highway:threaded=1,tile=48"));
  for (const char* id : {"highway:tile=0", "highway:tile=17", "highway:tile=1000000", "highway:threaded=2",
                         "highway:keys=64", "onednn:impl=1", "generic:tile=16"}) {
    EXPECT_THROW(compile(relu(100), id), UserError) << id;
  }
  EXPECT_THROW(compile(attention(), "highway:queries=7"), UserError);
  EXPECT_THROW(compile(attention(), "highway:keys=0"), UserError);
  EXPECT_THROW(compile(matmul(), "highway"), UserError);
  for (const char* id : {"winograd:tile=5", "winograd:batch=0", "winograd:rows=8", "panels", "depthwise"})
    EXPECT_THROW(compile(conv(3), id), UserError) << id;
  EXPECT_THROW(compile(conv(1), "winograd"), UserError);
  EXPECT_THROW(compile(matmul(), "onednn:impl=1"), UserError);
  const std::string of_conv = first_pick(conv(3), onednn_only()).candidate.tactic.id();
  EXPECT_THROW(compile(conv(3), of_conv + ",matmul=1"), UserError);
  EXPECT_THROW(compile(conv(3), of_conv + ",packed=1"), UserError);
}

TEST(CpuDevice, DescribesItself) {
  const DeviceInfo& info = cpu_device()->info();
  EXPECT_EQ(info.kind, DeviceKind::cpu);
  EXPECT_EQ(info.processors, 2);
  EXPECT_EQ(info.precisions.front(), Precision::fp32);
  EXPECT_THAT(info.versions.at("onednn"), ::testing::StartsWith("3."));
  EXPECT_THAT(info.versions.at("highway"), ::testing::StartsWith("1."));
}

TEST(CpuDevice, ComparesFiniteAndOtherValuesApart) {
  const float a[] = {1, 5, NAN, INFINITY, NAN, -INFINITY};
  const float b[] = {2, 3, NAN, INFINITY, 7, INFINITY};
  const Difference finite = cpu_device()->compare(a, b, DType::f32, 4);
  EXPECT_EQ(finite.error_squared, 5);
  EXPECT_EQ(finite.reference_squared, 13);
  EXPECT_EQ(finite.non_finite, 0);
  EXPECT_EQ(finite.worst, 1);
  const Difference all = cpu_device()->compare(a, b, DType::f32, 6);
  EXPECT_EQ(all.non_finite, 2);
  EXPECT_EQ(all.worst, 4);
}

}  // namespace
}  // namespace ridgeline::testing
