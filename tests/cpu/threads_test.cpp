#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "backends/cpu/threads.h"
#include "cpu_device.h"
#include "support/case_table.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

void expect_products_are_whole() {
  CaseTable table(Precision::fp32, 0);
  const KernelCase matmul = table.add("matmul", MatMul{}, {in({4, 128, 64}), in({4, 64, 128})});
  const KernelCase conv = table.add("conv", Conv{{2, 2}, {1, 1}, {1, 1}, {1, 1}},
                                    {in({1, 32, 40, 40}).channels_last(), in({32, 32, 3, 3}).constant()},
                                    {out().channels_last()});
  for (const KernelCase& row : {matmul, conv})
    EXPECT_THAT(run_case(*cpu_device(), row).failures, ::testing::IsEmpty()) << row.name;
}

TEST(CpuThreads, ResultsAreWholeInsideAPart) {
  cpu::run_parts(2, cpu::Parts([](int part) {
                   if (part == 1) expect_products_are_whole();
                 }));
}

TEST(CpuThreads, EveryPartRunsOnceWhoeverTakesIt) {
  // More threads than cores, from several callers, with pauses in which the helpers fall asleep.
  std::atomic<int> wrong = 0;
  const auto call = [&] {
    for (int round = 0; round < 3000; ++round) {
      std::vector<int> runs(1 + round % 9);
      cpu::run_parts(static_cast<int>(runs.size()), cpu::Parts([&](int part) { ++runs[part]; }));
      if (std::ranges::count(runs, 1) != std::ssize(runs)) ++wrong;
      if (round % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  };
  {
    const std::jthread first(call), second(call), third(call);
  }
  EXPECT_EQ(wrong, 0);
}

TEST(CpuThreads, HelpersRunBesideTheCaller) {
  std::atomic<int> started = 0;
  std::array<bool, 2> met{};
  cpu::run_parts(2, cpu::Parts([&](int part) {
                   ++started;
                   for (int tries = 0; started < 2 && tries < 10000; ++tries)
                     std::this_thread::sleep_for(std::chrono::milliseconds(1));
                   met[part] = started == 2;
                 }));
  EXPECT_THAT(met, ::testing::Each(true));
}

}  // namespace
}  // namespace ridgeline::testing
