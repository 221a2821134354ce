#include "ops/operators/suppress.h"

#include <numeric>

#include "ops/checks.h"

namespace ridgeline {

using namespace ops;

Corners::Corners(const float* given, bool centred)
    : top(given[0]), left(given[1]), bottom(given[2]), right(given[3]) {
  if (centred) {
    top = given[1] - given[3] / 2, bottom = given[1] + given[3] / 2;
    left = given[0] - given[2] / 2, right = given[0] + given[2] / 2;
  }
  if (top > bottom) std::swap(top, bottom);
  if (left > right) std::swap(left, right);
}

float Corners::overlap(const Corners& other) const {
  const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
  const float width = std::min(right, other.right) - std::max(left, other.left);
  return height > 0 && width > 0 ? height * width / (area() + other.area() - height * width) : 0;
}

ValueTypes Suppress::infer(const OptionalValueTypes& inputs) const {
  const Sizes& given = first_of(inputs, labels, labels + 1).shape;
  const Sizes& shape = inputs[scores]->shape;
  require(shape.size() == 3 && assume_same(given, {shape[0], shape[2], 4}),
          "boxes of shape {} do not fit scores of shape {}", shape_text(given), shape_text(shape));
  for (const size_t index : {boxes, scores, most, most_overlap, least_score}) {
    const ValueType& input = *inputs[index];
    const DType wanted = index == most ? DType::i64 : DType::f32;
    require(input.type == wanted, "input {} is {}, but must be {}", index, name_of(input.type),
            name_of(wanted));
    require(index < most || element_count(input.shape) == 1, "input {} has shape {}, but must be one number",
            index, shape_text(input.shape));
  }
  if (const ValueType* input = optional_input(inputs, labels)) {
    require(input->type == DType::i64 && assume_same(input->shape, shape),
            "the labels must be i64 of shape {}", shape_text(shape));
  }
  return {{DType::i64, {shape[0], shape[1], room}}};
}

Tensors Suppress::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  const Shape& shape = inputs[scores]->shape();
  const int64_t count = shape[2], limit = std::min<int64_t>(room, inputs[most]->integers().front());
  const double highest_overlap = inputs[most_overlap]->real_at(0), bar = inputs[least_score]->real_at(0);
  const Tensor* all_labels = optional_input(inputs, labels);
  const Tensor result(DType::i64, outputs[0].shape);
  std::ranges::fill(result.elements<int64_t>(), -1);
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const float* score = inputs[scores]->elements<float>().data() + row * count;
    const float* corners = inputs[boxes]->elements<float>().data() + row / shape[1] * count * 4;
    Indices order(count);
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](int64_t i) { return !(score[i] > bar); });
    std::ranges::stable_sort(order, std::greater<>(), [&](int64_t i) { return score[i]; });
    std::vector<std::pair<Corners, int64_t>> kept;
    for (const int64_t i : order) {
      if (std::ssize(kept) >= limit) break;
      const Corners box(corners + i * 4, centred);
      const int64_t label = all_labels != nullptr ? all_labels->elements<int64_t>()[row * count + i] : 0;
      const auto hides = [&](const auto& other) {
        return other.second == label && box.overlap(other.first) > highest_overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      result.elements<int64_t>()[row * room + std::ssize(kept)] = i;
      kept.emplace_back(box, label);
    }
  }
  return {result};
}

}  // namespace ridgeline
