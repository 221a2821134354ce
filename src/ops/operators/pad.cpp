#include "ops/operators/pad.h"

#include "ops/checks.h"
#include "ops/elements.h"

namespace ridgeline {

using namespace ops;

namespace {

/// Which of `size` elements stands at `index`, which may lie before or after them.
int64_t padded_index(Pad::Mode mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  switch (mode) {
    case Pad::Mode::constant: break;
    case Pad::Mode::edge: return std::clamp<int64_t>(index, 0, size - 1);
    case Pad::Mode::wrap: return (index % size + size) % size;
    case Pad::Mode::reflect: {
      const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
      const int64_t phase = std::abs(index) % period;
      return phase < size ? phase : period - phase;
    }
  }
  return outside;
}

}  // namespace

ValueTypes Pad::infer(const OptionalValueTypes& inputs) const {
  ValueType output = first_of(inputs, 1, 1);
  check_list("the padding at the start", begin, output.shape.size(), 0, max_elements);
  check_list("the padding at the end", end, output.shape.size(), 0, max_elements);
  for (size_t i = 0; i < output.shape.size(); ++i) {
    const Size added = begin[i] + end[i];
    require(mode == Pad::Mode::constant || assume(max_of(is_equal(added, 0), is_at_most(1, output.shape[i]))),
            "axis {} is empty, so {} padding has nothing to repeat", i, name_of(mode));
    output.shape[i] += added;
  }
  return {output};
}

Tensors Pad::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  Tensor x = inputs[0]->converted(outputs[0].type);
  for (size_t axis = begin.size(); axis-- > 0;) {
    if (begin[axis] == 0 && end[axis] == 0) continue;
    const int64_t size = x.shape()[axis];
    std::vector<int64_t> indices;
    for (int64_t i = -begin[axis]; i < size + end[axis]; ++i) {
      indices.push_back(padded_index(mode, i, size));
    }
    x = take(x, axis, indices, value);
  }
  return {x};
}

RIDGELINE_NAMES(Pad::Mode, "constant", "edge", "reflect", "wrap")

}  // namespace ridgeline
