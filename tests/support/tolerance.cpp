#include "support/tolerance.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include "ops/fusions/fused_gemm.h"
#include "ops/fusions/fused_stem.h"
#include "ops/fusions/gemm_chain.h"

namespace ridgeline::testing {
namespace {

/// An element may be out by `relative` of itself, plus `spread` of the output's root mean square (as the
/// error of a sum follows its terms, not its result), plus `floor`. The whole may be out by `l2`, relatively.
struct Tolerance {
  double relative = 0;
  double spread = 0;
  double floor = 0;
  double l2 = 0;
};

/// The largest relative error of rounding to a type that is narrower than FP32, else 0.
double narrow_roundoff(DType type) {
  if (type == DType::f16) return 0x1p-11;
  return type == DType::bf16 ? 0x1p-8 : 0;
}

bool is_product(const Op& op) {
  return std::holds_alternative<Conv>(op) || std::holds_alternative<MatMul>(op) || FusedGemm::of(op) ||
         main_as<Attention>(op) != nullptr;
}

/// The roundoff of what a kernel may narrow on its way: a product's factors under TF32; a library's sums
/// before their epilogue, or attention's weights; the sum that a norm stores before it normalises it; and the
/// results that a block averages, which it may do before or after it stores them.
double inner_roundoff(const Problem& problem) {
  if (main_as<PackedMatMul>(problem.op) != nullptr) {
    // Tensor cores take weights that were unpacked to their own type, and add FP8 in about 14 bits.
    if (problem.precision == Precision::tf32) return 0x1p-10;
    if (!is_8_bit(problem.precision)) return narrow_roundoff(storage_type(problem.precision));
    // The least error in a prologue's result can tip it by a level.
    const auto fused = FusedGemm::of(problem.op);
    return problem.precision == Precision::fp8 || (fused && fused->has_prologue) ? 0x1p-11 : 0;
  }
  // The least error can tip an inner result to the next value of its type.
  if (FusedStem::of(problem.op) || GemmChain::of(problem.op))
    return narrow_roundoff(problem.precision == Precision::bf16 ? DType::bf16 : DType::f16);
  // Tensor cores may truncate to TF32's 10 bits rather than round.
  if (is_product(problem.op) && problem.precision == Precision::tf32) return 0x1p-10;
  // A prologue's result is rounded to the weights' type, and may fall on either side of a tie.
  if (const auto fused = FusedGemm::of(problem.op))
    return fused->has_prologue ? narrow_roundoff(problem.input(Conv::w)->type) : 0;
  const bool sums = main_as<Norm>(problem.op) != nullptr && problem.input(Norm::residual) != nullptr;
  const bool averages = std::holds_alternative<Composite>(problem.op) && is_matrix_op(problem.op);
  return is_product(problem.op) || sums || averages ? narrow_roundoff(problem.input(0)->type) : 0;
}

Tolerance tolerance_of(const KernelCase& row, DType type) {
  if (row.exact) return {};
  // FP32 sums of some thousands of terms, and good approximations of functions, stay under 3e-6. TF32 gives
  // 3e-4. The worst element of a Winograd or FFT convolution is about ten times its average one.
  const double arithmetic = (type == DType::f64 ? 1e-12 : 1e-5) * row.conditioning;
  const double inner = inner_roundoff(row.problem) * row.conditioning;
  // The least error before the store can tip it by one step, which is up to twice the roundoff.
  const double store = 2 * narrow_roundoff(type);
  return {.relative = arithmetic + store + inner,
          .spread = arithmetic * (is_product(row.problem.op) ? 10 : 1) + 16 * inner,
          .floor = type == DType::f16 ? 0x1p-24 : 0,
          .l2 = arithmetic + store + 2 * inner};
}

std::string place_text(int64_t index, const Shape& shape) {
  Shape place(shape.size());
  for (size_t i = shape.size(); i-- > 0; index /= shape[i]) place[i] = index % shape[i];
  return fmt::format("[{}]", fmt::join(place, ","));
}

template <class T>
std::string wrong_elements(const std::vector<int64_t>& wrong, const Shape& shape,
                           const std::vector<T>& actual, const std::vector<T>& expected) {
  const auto text = [&](int64_t i) {
    return fmt::format("{} is {}, not {}", place_text(i, shape), actual[i], expected[i]);
  };
  if (wrong.size() == 1) return "element " + text(wrong[0]);
  return fmt::format("{} of {} elements are wrong; the first, {}; the last, {}", wrong.size(), actual.size(),
                     text(wrong.front()), text(wrong.back()));
}

std::vector<int64_t> stored_integers(const Tensor& tensor) {
  if (tensor.type() != DType::boolean) return tensor.integers();
  const std::span<uint8_t> bytes = tensor.elements<uint8_t>();  // A kernel may have left more than 0 or 1.
  return {bytes.begin(), bytes.end()};
}

std::string integer_mismatch(const Tensor& actual, const Tensor& expected) {
  const std::vector<int64_t> got = stored_integers(actual), wanted = stored_integers(expected);
  std::vector<int64_t> wrong;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] != wanted[i]) wrong.push_back(i);
  }
  return wrong.empty() ? "" : wrong_elements(wrong, expected.shape(), got, wanted);
}

/// The place of a level among those of its type, in order of size.
std::vector<int64_t> ranks_of(const Tensor& levels) {
  if (levels.type() != DType::f8) return levels.integers();
  std::vector<int64_t> ranks;
  for (const uint8_t bits : levels.elements<uint8_t>()) ranks.push_back(bits < 128 ? bits : 128 - bits);
  return ranks;
}

/// FP16's error moves a level of 100 by up to a twentieth. Truncating would move half of them.
std::string tipped_mismatch(const Tensor& actual, const Tensor& expected) {
  const std::vector<int64_t> got = ranks_of(actual), wanted = ranks_of(expected);
  std::vector<int64_t> tipped, wrong;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] != wanted[i]) (std::abs(got[i] - wanted[i]) == 1 ? tipped : wrong).push_back(i);
  }
  if (wrong.empty() && tipped.size() <= got.size() / 20) return "";
  return wrong_elements(wrong.empty() ? tipped : wrong, expected.shape(), got, wanted);
}

}  // namespace

std::string describe_mismatch(const KernelCase& row, const Tensor& actual, const Tensor& expected) {
  if (std::memcmp(actual.bytes().data(), expected.bytes().data(), expected.bytes().size()) == 0) return "";
  if (row.tips && is_8_bit(expected.type())) return tipped_mismatch(actual, expected);
  if (!is_float(expected.type())) return integer_mismatch(actual, expected);

  const Tolerance tolerance = tolerance_of(row, expected.type());
  const std::vector<double> got = actual.reals(), wanted = expected.reals();
  double squares = 0, error_squares = 0;
  for (const double value : wanted) squares += std::isfinite(value) ? value * value : 0;
  double typical = std::sqrt(squares / wanted.size());
  // Elementwise results do not share terms, so a few huge ones must not excuse the rest.
  if (std::holds_alternative<Pointwise>(row.problem.op)) typical = std::min(typical, 1.0);

  std::vector<int64_t> wrong;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    const double a = got[i], b = wanted[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const double error = std::abs(a - b);
    const double allowed = tolerance.relative * std::abs(b) + tolerance.spread * typical + tolerance.floor;
    if (!std::isfinite(error) || error > allowed) wrong.push_back(i);
    if (std::isfinite(error)) error_squares += error * error;
  }
  const double l2 = error_squares == 0 ? 0 : std::sqrt(error_squares / squares);
  if (wrong.empty() && l2 <= tolerance.l2) return "";
  const std::string whole = fmt::format("rel-l2 is {:.2e}, of {:.2e} allowed", l2, tolerance.l2);
  return wrong.empty() ? whole : wrong_elements(wrong, expected.shape(), got, wanted) + "; " + whole;
}

}  // namespace ridgeline::testing
