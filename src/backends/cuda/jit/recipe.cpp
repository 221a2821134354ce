#include "backends/cuda/jit/recipe.h"

#include <fmt/ranges.h>

#include "ops/evaluate.h"

namespace ridgeline::cuda {

std::string Packing::name() const {
  return fmt::format("order {} as {}", fmt::join(order, ","), type ? name_of(*type) : "it is");
}

Tensor Packing::apply(const Tensor& constant) const {
  const Tensor ordered = order.empty() ? constant : evaluate(Transpose{order}, {constant})[0];
  return ordered.converted(type.value_or(constant.type()));
}

}  // namespace ridgeline::cuda
