#include "ops/checks.h"

namespace ridgeline::ops {

const ValueType& first_of(const OptionalValueTypes& inputs, size_t needed, size_t most) {
  require(inputs.size() <= most, "it has {} inputs, but takes at most {}", inputs.size(), most);
  for (size_t i = 0; i < needed; ++i) require(optional_input(inputs, i) != nullptr, "input {} is missing", i);
  return *inputs[0];
}

void check_size(const Sizes& shape) {
  int64_t count = 1;
  for (const Size& open : shape) {
    if (!open.is_fixed()) continue;  // Each call checks these.
    const int64_t size = open;
    if (size < 0) throw UserError("shape {} has a negative size", shape_text(shape));
    if (size > max_elements / count) throw UserError("shape {} has too many elements", shape_text(shape));
    count *= std::max<int64_t>(size, 1);
  }
}

void check_list(const char* what, const Sizes& values, size_t count, int64_t least, int64_t most) {
  require(values.size() == count, "{} has {} entries, but needs {}", what, values.size(), count);
  for (const Size& value : values) {
    require(assume_at_most(least, value) && (!value.is_fixed() || value <= most),
            "{} has {}, but must lie between {} and {}", what, value, least, most);
  }
}

void check_list(const char* what, const Shape& values, size_t count, int64_t least, int64_t most) {
  check_list(what, Sizes(values), count, least, most);
}

void check_axis(int64_t axis, const Sizes& shape) {
  if (axis < 0 || axis >= std::ssize(shape))
    throw UserError("shape {} has no axis {}", shape_text(shape), axis);
}

void check_float(const char* what, const ValueType& input) {
  require(is_float(input.type), "{} is {}, but must be a float", what, name_of(input.type));
}

void check_number(const ValueType& input) {
  require(input.type != DType::boolean, "the input is bool, but must be a number");
}

void check_type(const char* what, const ValueType& input, DType type) {
  require(can_mix(input.type, type), "{} is {}, but the first input is {}", what, name_of(input.type),
          name_of(type));
}

void check_broadcast(const char* what, const Sizes& shape, const Sizes& target) {
  const auto fits = [](const Size& size, const Size& wanted) {
    return assume(max_of(is_equal(size, wanted), is_equal(size, 1)));
  };
  if (!std::ranges::equal(with_rank(shape, target.size()), target, fits))
    throw UserError("{} has shape {}, which does not broadcast to {}", what, shape_text(shape),
                    shape_text(target));
}

void check_like(const char* what, const ValueType* input, const ValueType& wanted) {
  if (input == nullptr) return;
  check_type(what, *input, wanted.type);
  require(assume_same(input->shape, wanted.shape), "{} has shape {}, but needs {}", what,
          shape_text(input->shape), shape_text(wanted.shape));
}

void check_image(const ValueType& x) {
  require(x.shape.size() >= 3 && x.shape.size() <= 5,
          "the input has shape {}, but needs a batch, channels and one to three spatial dimensions",
          shape_text(x.shape));
}

}  // namespace ridgeline::ops
