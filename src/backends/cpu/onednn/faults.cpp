// The faults of oneDNN 3.13. Each rule is wider than the cases that were seen, since their edges are unknown.

#include "backends/cpu/onednn/faults.h"

namespace ridgeline::cpu {
namespace {

/// Its taps are adjacent, and every window holds some of the image.
bool has_plain_window(const Conv& op, const Shape& weights) {
  for (size_t i = 0; i < op.dilations.size(); ++i) {
    const int64_t taps = weights[i + 2];
    if (op.dilations[i] != 1 || op.pads_begin[i] >= taps || op.pads_end[i] >= taps) return false;
  }
  return true;
}

bool suits_amx(const Problem& problem, Form form) {
  const Conv* conv = std::get_if<Conv>(&problem.op);
  // Unpacked weights give wrong columns where the depth does not fill a tile.
  if (conv == nullptr) return form.packed;
  const Operand& weights = *problem.input(Conv::w);
  if (form.matmul) return weights.constant;
  return has_plain_window(*conv, weights.shape) &&
         (conv->groups == 1 || problem.input(Conv::input_zero) == nullptr);
}

}  // namespace

bool may_fault(const Problem& problem, Form form, std::string_view implementation, bool avx512) {
  const auto uses = [&](std::string_view instructions) {
    return implementation.find(instructions) != std::string_view::npos;
  };
  const bool brgemm = implementation.starts_with("br");
  // They add to the output as if that were aligned.
  if (uses(":sse41")) return form.preloaded;
  // Their post-ops follow the processor's instruction set and not the kernel's, and spoil the last channels.
  if (uses(":avx2_vnni")) return brgemm && avx512;
  const bool multiplies =
      std::holds_alternative<Conv>(problem.op) || std::holds_alternative<MatMul>(problem.op);
  return multiplies && uses("amx") && !(brgemm && suits_amx(problem, form));
}

}  // namespace ridgeline::cpu
