#include "backends/cpu/products/algorithm.h"

#include <algorithm>

#include "base/error.h"
#include "tactics/work.h"

namespace ridgeline::cpu {

bool suits_stand_in(const Problem& problem) {
  constexpr double most_products = 1 << 15;
  return is_open(problem) || work_of(problem).products <= most_products;
}

void require_all_of(DType type, const Problem& problem) {
  for (const std::optional<Operand>& input : problem.inputs) {
    if (!input) continue;
    if (input->type != type || problem.outputs[0].type != type)
      throw UserError("it takes only {}", name_of(type));
    if (element_count(input->shape) == 0) throw UserError("an input is empty");
  }
}

void require_plain_floats(const Problem& problem) {
  require_all_of(DType::f32, problem);
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input && input->shape.size() == 1 && !lies_row_major(*input)) throw UserError("its bias is strided");
  }
  if (!problem.input(Conv::w)->constant) throw UserError("it takes only constant weights");
}

void require_channels_last(const Problem& problem, std::initializer_list<size_t> inputs) {
  const auto suits = [](const Operand* image) { return image == nullptr || lies_channels_last(*image); };
  if (!suits(problem.outputs.data()) ||
      !std::ranges::all_of(inputs, [&](size_t index) { return suits(problem.input(index)); })) {
    throw UserError("it takes only images with the channels last");
  }
}

void require_chosen(const Problem& problem, const LayerKnobs& knobs, const Knob& provider_knob, Depth depth) {
  if (depth == Depth::likely && !is_open(problem) && knobs.get(provider_knob) == "onednn")
    throw UserError("the route has -{}=onednn", provider_knob.name);
}

Tensor zero_floats(int64_t count) {
  Tensor zeros(DType::f32, {count});
  std::ranges::fill(zeros.elements<float>(), 0.F);
  return zeros;
}

}  // namespace ridgeline::cpu
