// A tactic that is chosen for one size of an open layer must serve all the others.

#include <gmock/gmock.h>

#include <functional>

#include "cpu_device.h"
#include "knobs/cpu_knobs.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

KernelCase with_open_output(KernelCase row) {
  row.problem.outputs[0].open = ~0U;
  return row;
}

struct OpenLayer {
  std::string provider;
  std::function<KernelCase(int64_t)> at;
};

std::vector<OpenLayer> open_layers() {
  const auto layer = [](Op op, const std::vector<Slot>& inputs, const Slot& output = out(),
                        Precision precision = Precision::fp32) {
    return with_open_output(CaseTable(precision, 0).add("open", std::move(op), inputs, {output}));
  };
  const auto conv = [=](const Conv& op, const Shape& x, const Shape& w) {
    return layer(op, {in(x).channels_last(), in(w).of(normal(0, 0.1)).constant()}, out().channels_last());
  };
  return {
      {"direct", [=](int64_t n) { return conv({{2}, {1}, {2}, {2}}, {1, 32, n}, {24, 32, 5}); }},
      {"winograd", [=](int64_t n) { return conv({{1}, {3}, {6}, {6}}, {1, 32, n}, {24, 32, 5}); }},
      {"direct", [=](int64_t n) { return conv({{1}, {1}, {1}, {1}, 32}, {1, 32, n}, {32, 1, 3}); }},
      {"direct",
       [=](int64_t n) { return conv({{2, 2}, {1, 1}, {1, 1}, {1, 1}}, {1, 3, n, n}, {16, 3, 3, 3}); }},
      {"winograd",
       [=](int64_t n) { return conv({{1, 1}, {1, 1}, {1, 1}, {1, 1}}, {1, 32, n, 20}, {32, 32, 3, 3}); }},
      {"depthwise",
       [=](int64_t n) { return conv({{1, 1}, {1, 1}, {1, 1}, {1, 1}, 16}, {1, 16, n, n}, {16, 1, 3, 3}); }},
      {"panels", [=](int64_t n) { return layer(MatMul{}, {in({n, 48}), in({48, 40}).constant()}); }},
      {"panels",
       [=](int64_t n) {
         return layer(MatMul{}, {in({n, 48}), in({48, 40}).constant()}, out(), Precision::fp16);
       }},
      // Only a batch of 1 has even rows, and a residual of the output's shape.
      {"panels",
       [=](int64_t n) {
         return layer(MatMul{}, {in({n, 3, 48}).strided({200, 48, 1}), in({48, 40}).constant(), absent(),
                                 in({1, 3, 40}).constant()});
       }},
      {"gemm",
       [=](int64_t n) { return layer(MatMul{}, {in({2, n, 24}), in({2, 24, n}).nested({0, 2, 1})}); }},
      {"highway",
       [=](int64_t n) {
         return layer(Attention{0.2}, {in({1, 2, n, 16}), in({1, 2, n + 3, 16}), in({1, 2, n + 3, 16})});
       }},
      {"highway",
       [=](int64_t n) {
         return layer(Pool{Pool::Kind::average, {3}, {2}, {1}, {1}, {1}}, {in({1, 32, n}).channels_last()},
                      out().channels_last());
       }},
  };
}

TEST(CpuOpenSizes, OneTacticAndPackingServeEverySize) {
  for (const auto& [provider, at] : open_layers()) {
    const Problem typical = at(40).problem;
    const Pick pick = first_pick(typical);
    ASSERT_EQ(pick.provider->name(), provider) << typical.key();
    const std::string packing = pick.provider->compile(typical, pick.candidate.tactic)->packing(1);
    for (const int64_t size : {1, 2, 7, 150}) {
      const KernelCase row = at(size);
      EXPECT_EQ(pick.provider->compile(row.problem, pick.candidate.tactic)->packing(1), packing);
      // Winograd weighs its tiles by the size of the image.
      if (provider != "winograd") {
        EXPECT_EQ(first_pick(row.problem).candidate.tactic.id(), pick.candidate.tactic.id());
      }
      EXPECT_THAT(run_case(*cpu_device(), row).failures, ::testing::IsEmpty()) << row.problem.key();
    }
  }
}

TEST(CpuOpenSizes, OneDnnIsLikelyOnlyForNarrowTypes) {
  for (const KernelCase& row : kernel_cases({.precisions = {Precision::fp32, Precision::fp16}})) {
    const Problem problem = with_open_output(row).problem;
    if (!is_float(problem.outputs[0].type)) continue;
    for (const Route& route : {Route(), Route().with(knobs::cpu_matmul_provider, "onednn")}) {
      const std::string_view provider = first_pick(problem, route).provider->name();
      EXPECT_NE(provider, "onednn") << row.name;
      EXPECT_EQ(provider == "generic", first_pick(row.problem).provider->name() == "generic") << row.name;
    }
  }
}

TEST(CpuOpenSizes, FixedLayersKeepToOneDnnUnlessTheyAreTinyOrTheirGroupsNarrow) {
  const auto provider = [](const Op& op, const std::vector<Slot>& inputs, const Slot& output) {
    return first_pick(CaseTable(Precision::fp32, 0).add("", op, inputs, {output}).problem).provider->name();
  };
  const auto of_groups = [&](int64_t size) {
    return provider(Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 64 / size},
                    {in({1, 64, 28, 28}).channels_last(), in({64, size, 3, 3}).constant()},
                    out().channels_last());
  };
  EXPECT_EQ(provider(MatMul{}, {in({64, 64}), in({64, 64})}, out()), "onednn");
  EXPECT_EQ(provider(MatMul{}, {in({1, 16}), in({16, 16})}, out()), "gemm");
  EXPECT_EQ(of_groups(16), "onednn");
  EXPECT_EQ(of_groups(2), "direct");
}

TEST(CpuOpenSizes, TheSizeDecidesTheThreads) {
  const auto workspace = [](int64_t keys, const char* id) {
    const Slot heads = in({1, 2, keys, 16});
    const Problem problem = CaseTable(Precision::fp32, 0).add("", Attention{}, {heads, heads, heads}).problem;
    return first_pick(problem).provider->compile(problem, Tactic::from_id(id))->workspace_bytes();
  };
  // Each thread has its own scratch space.
  EXPECT_EQ(workspace(8, "highway:threaded=1,threshold=16384"), workspace(8, "highway"));
  EXPECT_EQ(workspace(200, "highway:threaded=1,threshold=16384"), 2 * workspace(200, "highway"));
}

TEST(CpuDevice, QueuesLaunchesInOrder) {
  // The input's gaps have it staged.
  const Problem problem = CaseTable(Precision::fp32, 0).add("", CumSum{}, {in({2}).strided({2})}).problem;
  const Pick pick = first_pick(problem);
  const auto kernel = pick.provider->compile(problem, pick.candidate.tactic);
  const auto workspace = cpu_device()->allocate(kernel->workspace_bytes());
  alignas(16) float first[]{1, 0, 2}, second[]{0, 0, 5}, third[2]{};
  cpu_device()->queue(std::vector<Launch>{{kernel, {{first}, {second}, workspace.get()}},
                                          {kernel, {{second}, {third}, workspace.get()}}},
                      nullptr);
  EXPECT_THAT(second, ::testing::ElementsAre(1, 3, 5));
  EXPECT_THAT(third, ::testing::ElementsAre(1, 6));
}

}  // namespace
}  // namespace ridgeline::testing
