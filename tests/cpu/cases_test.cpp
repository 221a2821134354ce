#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <set>

#include "backends/cpu/simd/routines.h"
#include "cpu_device.h"
#include "support/kernel_cases.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

const bool registered = register_kernel_cases("cpu", cpu_device);

/// Runs the rows that Highway's kernels take, with `target` as the best instruction set.
void run_held_to(int64_t target, const std::string& architecture) {
  if ((hwy::SupportedTargets() & target) == 0) GTEST_SKIP() << "this processor lacks " << architecture;
  // Better targets have lower bits.
  hwy::DisableTargets(target - 1);
  EXPECT_EQ(cpu::vector_architecture(), architecture);
  // f16 is not among the device's precisions, but a model may be stored in it.
  for (const KernelCase& row :
       kernel_cases({.precisions = {Precision::fp32, Precision::bf16, Precision::fp16}})) {
    if (quantised_of(row.problem.op) != nullptr && row.problem.precision != Precision::fp32) continue;
    EXPECT_THAT(run_case(*cpu_device(), row).failures, ::testing::IsEmpty()) << row.name;
  }
  hwy::DisableTargets(0);
}

TEST(CpuTargets, Avx2) { run_held_to(HWY_AVX2, "avx2"); }
TEST(CpuTargets, Sse2) { run_held_to(HWY_SSE2, "sse2"); }

TEST(CpuCases, ModelsStoredInF16Run) {
  for (const KernelCase& row : kernel_cases({.precisions = {Precision::fp16}})) {
    EXPECT_THAT(run_case(*cpu_device(), row).failures, ::testing::IsEmpty()) << row.name;
  }
}

TEST(CpuCases, NoFloatLayerFallsToTheGenericKernel) {
  for (const KernelCase& row : kernel_cases(cpu_device()->info())) {
    const auto is_usual = [](const std::optional<Operand>& operand) {
      return !operand || (operand->type != DType::f64 && operand->type != DType::u64 &&
                          element_count(operand->shape) != 0);
    };
    // Determinants are too rare to have a kernel of their own.
    if (std::holds_alternative<Det>(row.problem.op)) continue;
    if (!computes_in_f32(row.problem.outputs[0].type) || !std::ranges::all_of(row.problem.inputs, is_usual) ||
        !std::ranges::all_of(row.problem.outputs, is_usual))
      continue;
    EXPECT_NE(first_pick(row.problem).provider->name(), "generic") << row.name;
  }
}

TEST(CpuCases, NoCommonLayerOfDoublesFallsToTheGenericKernel) {
  const std::set<std::string_view> common{Pointwise::name, MatMul::name,  Softmax::name, Reduce::name,
                                          CumSum::name,    Scatter::name, Top::name};
  std::set<std::string_view> seen;
  for (const KernelCase& row : kernel_cases({.precisions = {Precision::fp32}})) {
    const Operand* first = row.problem.input(0);
    if (first == nullptr || first->type != DType::f64 || !common.contains(op_name(row.problem.op))) continue;
    seen.insert(op_name(row.problem.op));
    EXPECT_NE(first_pick(row.problem).provider->name(), "generic") << row.name;
  }
  EXPECT_EQ(seen, common);
}

TEST(CpuCases, NoQuantisedLayerFallsToTheGenericKernel) {
  DeviceInfo info = cpu_device()->info();
  info.precisions = {Precision::int8};
  for (const KernelCase& row : kernel_cases(info))
    EXPECT_NE(first_pick(row.problem).provider->name(), "generic") << row.name;
}

/// Under a narrower instruction set, oneDNN must decline these rather than saturate.
TEST(CpuCases, EightBitWeightsAreExactOnEveryProcessor) {
  for (const KernelCase& row : kernel_cases({.precisions = {Precision::int8}})) {
    EXPECT_THAT(run_case(*cpu_device(), row).failures, ::testing::IsEmpty()) << row.name;
  }
}

}  // namespace
}  // namespace ridgeline::testing
