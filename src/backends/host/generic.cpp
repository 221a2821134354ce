#include "backends/host/generic.h"

#include <algorithm>
#include <cmath>

#include "backends/host/host_device.h"
#include "base/error.h"
#include "ops/evaluate.h"

namespace ridgeline {
namespace {

bool has_bad_index(const Op& op, const OptionalTensors& inputs) {
  return std::ranges::any_of(lookups_of(op), [&](const Lookup& lookup) {
    const int64_t size = inputs[lookup.data]->shape()[lookup.axis];
    return std::ranges::any_of(inputs[lookup.indices]->integers(),
                               [&](int64_t index) { return index < -size || index >= size; });
  });
}

/// It works the result out again, as far as the floats that are rounded.
bool rounds_nan(Op op, const OptionalTensors& inputs, std::vector<DType> types) {
  if (auto* pointwise = std::get_if<Pointwise>(&op)) {
    pointwise->results = pointwise->quantised_floats();
    types.assign(pointwise->results.size(), DType::f32);
  }
  types[0] = DType::f32;
  return std::ranges::any_of(evaluate(op, inputs, types), [](const Tensor& floats) {
    return std::ranges::any_of(floats.reals(), [](double value) { return std::isnan(value); });
  });
}

class GenericKernel final : public HostKernel {
 public:
  explicit GenericKernel(Problem problem) : problem_(std::move(problem)) {}

  void run(const Arguments& arguments) const override {
    OptionalTensors inputs(problem_.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const Operand* input = problem_.input(i)) {
        inputs[i] =
            gather_elements(static_cast<const std::byte*>(arguments.inputs[i]), *input, input->layout);
      }
    }
    std::vector<DType> types;
    for (const Operand& output : problem_.outputs) types.push_back(output.type);
    if (arguments.fault != nullptr && (problem_.takes_indices() ? has_bad_index(problem_.op, inputs)
                                                                : rounds_nan(problem_.op, inputs, types))) {
      report(arguments.fault);
    }
    const std::vector<Tensor> outputs = evaluate(problem_.op, inputs, types);
    for (size_t i = 0; i < outputs.size(); ++i) {
      scatter_elements(outputs[i], static_cast<std::byte*>(arguments.outputs[i]), problem_.outputs[i].layout);
    }
  }

 private:
  Problem problem_;
};

class GenericProvider final : public Provider {
 public:
  std::string_view name() const override { return "generic"; }

  Offer offer(const Problem& problem, const LayerKnobs&, int64_t, Depth) const override {
    if (std::holds_alternative<PluginOp>(problem.op)) return Offer::decline("the operator is a plugin's");
    return {.candidates = {{Tactic{std::string(name())}, "plain loops, with sums in double"}},
            .last_resort = true};
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    if (!tactic.settings.empty()) throw UserError("tactic '{}' does not exist: use 'generic'", tactic.id());
    return std::make_shared<GenericKernel>(problem);
  }
};

}  // namespace

std::unique_ptr<Provider> make_generic_provider() { return std::make_unique<GenericProvider>(); }

}  // namespace ridgeline
