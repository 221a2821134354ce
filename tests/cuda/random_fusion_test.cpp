// The fused layers of random graphs, which have shapes and views that nobody thought of.

#include <gtest/gtest.h>

#include <algorithm>

#include "gpu.h"
#include "support/kernel_runner.h"

namespace ridgeline::cuda {
namespace {

/// Each of the groups is a test of its own, so that they can run side by side.
constexpr uint32_t seed_groups = 12;

std::vector<testing::KernelCase> random_rows(uint32_t group, uint32_t seeds) {
  std::vector<testing::KernelCase> rows;
  for (uint32_t seed = group; seed < seeds; seed += seed_groups) {
    testing::CaseTable table(seed % 5 == 0 ? Precision::fp32 : Precision::fp16, 0);
    testing::add_random_fusion_cases(table, seed);
    std::ranges::move(table.cases, std::back_inserter(rows));
  }
  return rows;
}

class RandomFusion : public ::testing::TestWithParam<uint32_t> {};

TEST_P(RandomFusion, EachLayerHasAQuickKernelAndEachTacticGenerates) {
  const Route route;
  const std::vector<testing::KernelCase> rows = random_rows(GetParam(), 1200);
  EXPECT_GT(rows.size(), 30);
  for (const testing::KernelCase& row : rows) {
    bool is_quick = false;
    for (const Generator* generator : all_generators) {
      const Offer offer = generator->offer(row.problem, {route}, {});
      is_quick |= !offer.candidates.empty() && !offer.last_resort;
      for (const Candidate& candidate : offer.candidates)
        EXPECT_NO_THROW(generator->generate(row.problem, candidate.tactic, {})) << row.name;
    }
    EXPECT_TRUE(is_quick) << row.name << " " << row.problem.key();
  }
}

TEST_P(RandomFusion, TheFirstTacticIsRight) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  const Route route;
  for (const testing::KernelCase& row : random_rows(GetParam(), 300)) {
    for (const auto& provider : first_gpu()->providers()) {
      const Offer offer = provider->offer(row.problem, {route}, int64_t{1} << 30, Depth::likely);
      if (offer.candidates.empty()) continue;
      EXPECT_EQ(testing::fault_of(*first_gpu(), row, *provider, offer.candidates[0].tactic), "") << row.name;
      break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFusion, ::testing::Range(0U, seed_groups));

}  // namespace
}  // namespace ridgeline::cuda
