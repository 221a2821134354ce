// The faults of oneDNN 3.13. Each rule is wider than the cases that were seen, since their edges are unknown.

#include "backends/cpu/onednn/faults.h"

#include <algorithm>

namespace ridgeline::cpu {
namespace {

/// No padding is as wide as the window.
bool has_narrow_padding(const Conv& op, const Shape& weights) {
  for (size_t i = 0; i < op.dilations.size(); ++i) {
    if (op.pads_begin[i] >= weights[i + 2] || op.pads_end[i] >= weights[i + 2]) return false;
  }
  return true;
}

bool suits_int8_brgemm(const Problem& problem, const Conv& op) {
  const Shape& weights = problem.input(Conv::w)->shape;
  // Groups of one input channel get wrong sums from the second group on.
  if (op.groups > 1 && weights[1] == 1) return false;
  // The correction for the input's zero is wrong at these edges.
  return problem.input(Conv::input_zero) == nullptr ||
         (has_narrow_padding(op, weights) && problem.outputs[0].shape.back() > 1);
}

bool suits_amx(const Problem& problem, Form form) {
  const Conv* conv = std::get_if<Conv>(&problem.op);
  // Unpacked weights give wrong columns where the depth does not fill a tile.
  if (conv == nullptr) return form.packed;
  const Operand& weights = *problem.input(Conv::w);
  if (form.matmul) return weights.constant;
  return std::ranges::all_of(conv->dilations, [](int64_t step) { return step == 1; }) &&
         has_narrow_padding(*conv, weights.shape) &&
         (conv->groups == 1 || problem.input(Conv::input_zero) == nullptr);
}

}  // namespace

bool may_fault(const Problem& problem, Form form, std::string_view implementation, bool avx512) {
  const auto uses = [&](std::string_view instructions) {
    return implementation.find(instructions) != std::string_view::npos;
  };
  // It wraps another kernel, and gives wrong sums now and then, depending on what oneDNN's cache holds.
  if (implementation.starts_with("jit_uni_ncsp:conv")) return true;
  const bool brgemm = implementation.starts_with("br");
  const Conv* conv = std::get_if<Conv>(&problem.op);
  const bool int8_conv = conv != nullptr && problem.input(Conv::scales) != nullptr && !form.matmul;
  // The depthwise brgemm, "brdgmm", is other code.
  if (int8_conv && implementation.starts_with("brg") && !suits_int8_brgemm(problem, *conv)) return true;
  // They add to the output as if that were aligned.
  if (uses(":sse41")) return form.preloaded;
  // Their post-ops follow the processor's instruction set and not the kernel's, and spoil the last channels.
  if (uses(":avx2_vnni")) return brgemm && avx512;
  const bool multiplies = conv != nullptr || std::holds_alternative<MatMul>(problem.op);
  return multiplies && uses("amx") && !(brgemm && suits_amx(problem, form));
}

}  // namespace ridgeline::cpu
