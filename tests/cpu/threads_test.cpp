#include <gmock/gmock.h>
#include <omp.h>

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

TEST(CpuThreads, ResultsAreWholeWhereTeamsAreTurnedOff) {
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  expect_products_are_whole();
  EXPECT_EQ(omp_get_max_active_levels(), 0);
  omp_set_max_active_levels(levels);
}

TEST(CpuThreads, ResultsAreWholeInsideTheCallersParallelRegion) {
#pragma omp parallel num_threads(2)
#pragma omp master
  expect_products_are_whole();
}

}  // namespace
}  // namespace ridgeline::testing
