// oneDNN's kernels are named here, so that the rules for every processor are checked on any.

#include "backends/cpu/onednn/faults.h"

#include <gtest/gtest.h>

#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using cpu::may_fault;

constexpr std::string_view amx_conv = "brg_conv_fwd:avx10_1_512_amx";
constexpr std::string_view amx_matmul = "brg_matmul:avx10_1_512_amx";

Problem problem_with(Op op, const std::vector<Slot>& inputs) {
  return CaseTable(Precision::fp32, 0).add("", std::move(op), inputs, {}).problem;
}

Problem conv(const Conv& op, int64_t taps = 3) {
  return problem_with(op, {in({1, 32, 20, 20}), in({32, 32 / op.groups, taps, taps}).constant()});
}
Problem plain_conv(int64_t groups = 1) { return conv({{2, 2}, {1, 1}, {1, 1}, {2, 2}, groups}); }
Problem matmul() { return problem_with(MatMul{}, {in({8, 70}), in({70, 50}).constant()}); }

Problem with_input(Problem problem, size_t index, const Operand& operand) {
  problem.inputs.resize(std::max(problem.inputs.size(), index + 1));
  problem.inputs[index] = operand;
  return problem;
}
Problem with_input_zero(const Problem& problem) {
  return with_input(problem, Conv::input_zero, {{DType::i32, {1}}, {{1}}});
}
Problem with_scales(const Problem& problem) {
  return with_input(problem, Conv::scales, {{DType::f32, {32}}, {{1}}});
}

TEST(OneDnnFaults, AmxKeepsOrdinaryLayers) {
  EXPECT_FALSE(may_fault(plain_conv(), {}, amx_conv, true));
  EXPECT_FALSE(may_fault(plain_conv(2), {}, amx_conv, true));
  EXPECT_FALSE(may_fault(with_input_zero(plain_conv()), {}, amx_conv, true));
  EXPECT_FALSE(may_fault(conv({{1, 1}, {1, 1}, {0, 0}, {0, 0}}, 1), {.matmul = true}, amx_matmul, true));
  EXPECT_FALSE(may_fault(matmul(), {.packed = true}, amx_matmul, true));
}

TEST(OneDnnFaults, OddConvolutionsAreLeftToAvx512) {
  for (const Problem& odd : {conv({{1, 1}, {6, 1}, {1, 1}, {1, 1}}), conv({{1, 1}, {1, 1}, {0, 3}, {0, 0}}),
                             conv({{1, 1}, {1, 1}, {0, 0}, {3, 0}}), with_input_zero(plain_conv(2))}) {
    EXPECT_TRUE(may_fault(odd, {}, amx_conv, true)) << odd.key();
    EXPECT_FALSE(may_fault(odd, {}, "brg_conv_fwd:avx512_core_vnni", true)) << odd.key();
  }
}

TEST(OneDnnFaults, Int8BrgemmLeavesOddConvolutionsToTheDirectKernel) {
  constexpr std::string_view brgemm = "brg_conv_fwd:avx512_core_vnni";
  const Problem wide_padding = conv({{1, 1}, {1, 1}, {0, 3}, {0, 0}});
  const Problem one_column = conv({{1, 20}, {1, 1}, {0, 0}, {0, 0}});
  for (const Problem& odd : {plain_conv(32), with_input_zero(wide_padding), with_input_zero(one_column)}) {
    EXPECT_TRUE(may_fault(with_scales(odd), {}, brgemm, true)) << odd.key();
    EXPECT_FALSE(may_fault(with_scales(odd), {}, "jit_int8:avx512_core_vnni", true)) << odd.key();
    EXPECT_FALSE(may_fault(odd, {}, brgemm, true)) << odd.key();
  }
  for (const Problem& plain : {with_input_zero(plain_conv(2)), wide_padding, one_column}) {
    EXPECT_FALSE(may_fault(with_scales(plain), {}, brgemm, true)) << plain.key();
  }
  EXPECT_FALSE(may_fault(with_scales(plain_conv(32)), {}, "brdgmm_dw:avx512_core_vnni", true));
}

TEST(OneDnnFaults, AmxHasNoDirectKernelAndNoUnpackedWeights) {
  EXPECT_TRUE(may_fault(plain_conv(), {}, "jit:avx10_1_512_amx", true));
  EXPECT_TRUE(may_fault(matmul(), {}, amx_matmul, true));
  EXPECT_FALSE(may_fault(matmul(), {}, "brg_matmul:avx512_core_vnni", true));
}

TEST(OneDnnFaults, Avx2VnniBrgemmIsOnlyForProcessorsWithoutAvx512) {
  EXPECT_TRUE(may_fault(matmul(), {}, "brg_matmul:avx2_vnni", true));
  EXPECT_FALSE(may_fault(matmul(), {}, "brg_matmul:avx2_vnni", false));
  EXPECT_FALSE(may_fault(plain_conv(), {}, "jit_uni_int8:avx2_vnni", true));
}

TEST(OneDnnFaults, TheWrapperForRowMajorImagesIsWithheld) {
  EXPECT_TRUE(may_fault(plain_conv(), {}, "jit_uni_ncsp:conv+brgconv_1x1:avx512_core", true));
  EXPECT_FALSE(may_fault(plain_conv(), {}, "brgconv_1x1:avx512_core", true));
}

TEST(OneDnnFaults, SseCannotAddToItsOutput) {
  EXPECT_TRUE(may_fault(plain_conv(), {.preloaded = true}, "jit_dw:sse41", false));
  EXPECT_FALSE(may_fault(plain_conv(), {}, "jit_dw:sse41", false));
}

}  // namespace
}  // namespace ridgeline::testing
