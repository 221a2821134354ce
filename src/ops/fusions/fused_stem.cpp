#include "ops/fusions/fused_stem.h"

#include <algorithm>

namespace ridgeline {

std::optional<FusedStem> FusedStem::of(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  if (composite == nullptr || composite->name != name || main_as<Conv>(op) == nullptr) return std::nullopt;
  const int64_t last = std::ssize(composite->body) - 1;
  if (composite->results != Shape{last}) return std::nullopt;
  if (last == composite->main) return FusedStem{};
  const auto* pool = std::get_if<Pool>(&composite->body[last].op);
  const bool follows = last == composite->main + 1 &&
                       composite->body[last].inputs == Shape{Composite::result_of(composite->main)};
  return pool != nullptr && follows ? std::optional(FusedStem{*pool}) : std::nullopt;
}

bool FusedStem::takes(const Conv& conv, const Shape& weights) {
  return weights.size() == 4 && conv.groups == 1 && weights[1] <= channels && weights[0] % 8 == 0 &&
         weights[0] <= 128 && std::max(weights[2], weights[3]) <= 8 && std::ranges::max(conv.strides) <= 4 &&
         element_count(conv.dilations) == 1;
}

bool FusedStem::takes(const Pool& pool, DType type, int64_t count) {
  const auto meets_image = [&](size_t axis) {
    return std::max(pool.pads_begin[axis], pool.pads_end[axis]) < pool.kernel[axis];
  };
  return pool.kind == Pool::Kind::max && pool.kernel.size() == 2 && std::ranges::max(pool.kernel) <= 3 &&
         std::ranges::max(pool.strides) <= 2 && element_count(pool.dilations) == 1 && meets_image(0) &&
         meets_image(1) && type != DType::f8 && size_of(type) <= 2 && count * size_of(type) % 16 == 0;
}

}  // namespace ridgeline
