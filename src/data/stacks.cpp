#include "data/stacks.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ridgeline {
namespace {

bool has_extra_axis(const Shape& shape, const DeclaredPort& port) {
  return port.has_rank && !shape.empty() && port.admits({shape.begin() + 1, shape.end()});
}

/// 0 if it is no stack.
int64_t count_of(Shape shape, const DeclaredPort& port) {
  if (has_extra_axis(shape, port)) return shape[0];
  if (port.admits(shape) || port.shape.size() < 2 || shape.empty() || port.shape[0] < 1) return 0;
  const int64_t rows = std::exchange(shape[0], port.shape[0]);
  return port.admits(shape) && rows % shape[0] == 0 ? rows / shape[0] : 0;
}

/// If `stack` serves all samples, it is kept in memory from then on.
Tensor part_of(StoredArray& stack, const DeclaredPort& port, int64_t index, int64_t count) {
  Shape shape = stack.shape;
  const bool is_whole = port.has_rank && port.admits(shape) && (shape.empty() || port.shape[0] >= 0);
  if (is_whole || shape.empty() || shape[0] % count != 0)
    return (stack = StoredArray::of(stack.whole())).whole();
  shape[0] /= count;
  if (shape[0] == 1 && has_extra_axis(shape, port)) shape.erase(shape.begin());
  return stack.read(index * element_count(shape), shape);
}

}  // namespace

std::optional<int64_t> stacked_count(const FoundTensors& found, const std::vector<DeclaredPort>& inputs) {
  std::optional<int64_t> count;
  std::string_view witness;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t own = count_of(found.inputs[i]->array.shape, inputs[i]);
    if (own == 0) continue;
    if (count && own != count) {
      throw UserError("'{}' stacks {} samples of input '{}', but {} of '{}'. Give each input as many",
                      found.inputs[i]->origin, own, inputs[i].name, *count, witness);
    }
    count = own;
    witness = inputs[i].name;
  }
  for (size_t i = 0; count > 1 && i < inputs.size(); ++i) {
    const Shape& shape = found.inputs[i]->array.shape;
    const bool is_open =
        !inputs[i].has_rank || (!shape.empty() && inputs[i].admits(shape) && inputs[i].shape[0] < 0);
    if (!is_open || shape.empty() || shape[0] == 0 || shape[0] % *count != 0) continue;
    throw UserError(
        "'{}' stacks {} samples of input '{}'. Its '{}' of shape {} may be a stack too, or serve them all. "
        "Fix "
        "that input with --shape, or save each sample in its own file",
        found.inputs[i]->origin, *count, witness, inputs[i].name, shape_text(shape));
  }
  return count;
}

FoundTensors unstacked(FoundTensors& stack, const std::vector<DeclaredPort>& inputs,
                       const std::vector<DeclaredPort>& outputs, int64_t index, int64_t count) {
  const auto split = [&](std::vector<std::optional<FoundTensor>>& slots,
                         const std::vector<DeclaredPort>& ports) {
    std::vector<std::optional<FoundTensor>> parts(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i])
        parts[i] = {StoredArray::of(part_of(slots[i]->array, ports[i], index, count)), slots[i]->origin};
    }
    return parts;
  };
  // Labels have no declared shape, so they are always split along their first axis.
  return {split(stack.inputs, inputs), split(stack.outputs, outputs),
          split(stack.labels, std::vector(outputs.size(), DeclaredPort{.has_rank = false}))};
}

}  // namespace ridgeline
