#include "ops/fusions/fused_loop.h"

namespace ridgeline {

bool is_fused_loop(const Op& op) { return op_name(op) == FusedLoop::name; }

std::optional<size_t> row_axis(const Op& op, size_t rank) {
  if (const auto* norm = std::get_if<Norm>(&op)) return norm->axis;
  if (const auto* softmax = std::get_if<Softmax>(&op);
      softmax != nullptr && softmax->axis + 1 == int64_t(rank))
    return softmax->axis;
  const auto* reduce = std::get_if<Reduce>(&op);
  if (reduce != nullptr && !reduce->axes.empty() && reduce->axes[0] + reduce->axes.size() == rank)
    return reduce->axes[0];
  return std::nullopt;
}

}  // namespace ridgeline
