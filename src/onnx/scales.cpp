#include "onnx/scales.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/assume.h"
#include "onnx/limits.h"

namespace ridgeline::importer {

void check_scales(Call& c, size_t input, Scales wanted) {
  const std::optional<Constant> scales = c.constant_of(c.input(input));
  if (!scales) return;
  const Tensor values = scales->load().converted(DType::f32);
  for (const float scale : values.elements<float>()) {
    if (std::isfinite(scale) && (scale > 0 || wanted == Scales::finite)) continue;
    throw UserError("its scale '{}' holds {}, but must be {}. Quantise the model again",
                    c.name_of_value(c.input(input)), scale,
                    wanted == Scales::finite ? "finite" : "finite and above 0");
  }
}

ValueId in_blocks(Call& c, ValueId given, ValueId x, int64_t axis, int64_t block) {
  const std::string name = c.name_of_value(given);
  given = c.cast(given, DType::f32);
  if (element_count(c.shape(given)) == 1) return c.reshape(given, {});
  const int64_t along = checked_axis(axis, c.rank(x)), length = c.shape(x)[along];
  Sizes fitting{length};
  if (block > 0) {
    fitting = c.shape(x);
    fitting[along] = ceil_div(length, std::min(block, most_elements));
  }
  if (!assume_same(c.shape(given), fitting)) {
    throw UserError("its scale or zero point '{}' has shape {}, which does not fit axis {} of {}{}", name,
                    shape_text(c.shape(given)), along, shape_text(c.shape(x)),
                    block > 0 ? fmt::format(" in blocks of {}", block) : "");
  }
  if (block <= 0) return c.along(given, along, c.rank(x));
  return c.gather(given, c.div(c.iota(length), c.scalar(block, DType::i64)), along);
}

}  // namespace ridgeline::importer
