#include "support/nan_trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ridgeline::testing {
namespace {

/// Two places of a broadcast input cannot differ.
bool can_take_nan(const std::optional<Operand>& operand) {
  if (!operand || operand->constant || !is_float(operand->type) || element_count(operand->shape) == 0)
    return false;
  for (size_t axis = 0; axis < operand->shape.size(); ++axis) {
    if (operand->shape[axis] > 1 && operand->layout.strides[axis] == 0) return false;
  }
  return true;
}

std::vector<int64_t> nan_places(const Tensor& tensor) {
  const std::vector<double> values = tensor.reals();
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (std::isnan(values[i])) places.push_back(i);
  }
  return places;
}

bool has_nan(const Tensor& tensor) { return !nan_places(tensor).empty(); }

}  // namespace

std::optional<NanTrial> NanTrial::of(const KernelCase& row, const OptionalTensors& inputs) {
  const Problem& problem = row.problem;
  const auto found = std::ranges::find_if(problem.inputs, can_take_nan);
  // Whether a NaN weight times padding is NaN, runtimes do not agree.
  const bool weights = std::holds_alternative<Conv>(problem.op) && found == problem.inputs.begin() + Conv::w;
  if (found == problem.inputs.end() || weights) return std::nullopt;
  NanTrial trial;
  trial.input_ = found - problem.inputs.begin();
  std::vector<double> values = inputs[trial.input_]->reals();
  values[values.size() / 2] = NAN;
  trial.spoiled_ = Tensor::of_reals((*found)->type, (*found)->shape, values);

  OptionalTensors spoiled = inputs;
  spoiled[trial.input_] = trial.spoiled_;
  std::vector<DType> types;
  for (const Operand& output : problem.outputs) types.push_back(output.type);
  if (problem.hides_nan() && problem.writes_levels()) types[0] = DType::f32;
  for (const Tensor& expected : evaluate(problem.op, spoiled, types))
    trial.reached_.push_back(nan_places(expected));
  if (!problem.hides_nan()) return trial;
  if (const auto* pointwise = std::get_if<Pointwise>(&problem.op)) {
    const Pointwise floats{pointwise->program, pointwise->quantised_floats()};
    trial.hidden_ = std::ranges::any_of(
        evaluate(floats, spoiled, std::vector(floats.results.size(), DType::f32)), has_nan);
  } else if (std::holds_alternative<Composite>(problem.op) && is_8_bit(problem.precision)) {
    trial.hidden_ = true;
  } else {
    trial.hidden_ = !trial.reached_[0].empty();
  }
  return trial;
}

std::string NanTrial::judge(const std::vector<Tensor>& results, bool reported) const {
  if (hidden_ && *hidden_ && !reported) return "it rounded a NaN to an integer, and did not report it";
  for (size_t output = 0; output < results.size(); ++output) {
    if (!is_float(results[output].type())) continue;
    for (const int64_t i : reached_[output]) {
      if (const double got = results[output].real_at(i); !std::isnan(got))
        return fmt::format("element {} of output {} is {}, though a NaN reaches it", i, output, got);
    }
  }
  return "";
}

}  // namespace ridgeline::testing
