#include "compiler/tensor_probe.h"

#include <ranges>
#include <set>

#include "ops/evaluate.h"

namespace ridgeline::compiler {

TensorProbe::TensorProbe(Execution& execution) : execution_(execution) {
  for (const Node& node : graph().nodes) {
    for (const ValueId id : node.outputs) {
      if (is_view(node.op)) {
        views_[graph().storage_of(id)].push_back(id);
      } else if (!is_control(node.op)) {
        ++writers_[graph().storage_of(id)];
      }
    }
  }
  find_scales();
}

void TensorProbe::find_scales() {
  std::map<std::string_view, const InputScale*> scales;
  for (const InputScale& scale : execution_.executable().plan().findings.scales) scales[scale.node] = &scale;
  for (const Node& node : std::views::reverse(graph().nodes)) {
    const ValueId input = node.input(0);
    if (input == no_value || !is_8_bit(graph()[input].type)) continue;
    if (is_matrix_op(main_of(node.op))) {
      // The scale is of what the main step reads, which an earlier step may have computed.
      const auto* whole = std::get_if<Composite>(&node.op);
      if (whole != nullptr && whole->body[whole->main].inputs[0] != 0) continue;
      const size_t axis = main_as<Conv>(node.op) != nullptr ? 1 : graph()[input].shape.size() - 1;
      if (const auto found = scales.find(node.sources[0]); found != scales.end())
        quantised_[input] = {found->second, axis};
    } else if (const auto passed = quantised_.find(node.outputs[0]); passed != quantised_.end()) {
      quantised_[input] = passed->second;
    }
  }
}

void TensorProbe::run(const Visit& visit) {
  const Runner& runner = execution_.runner();
  std::map<ValueId, int> pending = writers_;
  std::set<std::string_view> shown{""};
  execution_.step_through(
      [](size_t, const Launch&) {},
      [&](size_t layer, const Launch& /*launch*/) {
        std::vector<ValueId> values;
        const auto offer = [&](ValueId id) {
          const Value& value = graph()[id];
          // A view's size may be read only later.
          bool is_known = true;
          const auto check = [&](const Size& size) {
            size.for_each_symbol(
                [&](const Symbol& symbol) { is_known = is_known && runner.is_known(symbol); });
          };
          std::ranges::for_each(value.shape, check);
          check(value.offset);
          if (is_known && shown.insert(value.name).second) values.push_back(id);
        };
        for (const ValueId id : graph().nodes[execution_.executable().layers()[layer].node].outputs) {
          offer(id);
          if (const ValueId storage = graph().storage_of(id); --pending[storage] == 0) {
            offer(storage);
            std::ranges::for_each(views_[storage], offer);
          }
        }
        if (!values.empty()) visit(layer, values);
      });
}

std::optional<Tensor> TensorProbe::converted(ValueId id, const Tensor& tensor, bool to_floats) const {
  const auto found = quantised_.find(id);
  if (found == quantised_.end()) return std::nullopt;
  const auto& [scale, axis] = found->second;
  const DType type = graph()[id].type;
  std::vector<double> steps(scale->factors.begin(), scale->factors.end());
  Shape shape;
  if (steps.empty()) {
    steps = {1};
  } else {
    shape.assign(tensor.shape().size(), 1);
    shape[axis] = std::ssize(steps);
  }
  for (double& step : steps) step *= scale->step;
  // Signed values have had their zero point taken off.
  const Tensor zero = Tensor::of_reals(DType::f32, {}, {type == DType::u8 ? scale->zero : 0.0});
  const Pointwise program =
      to_floats ? Pointwise::dequantise(type, DType::f32) : Pointwise::quantise(DType::f32, type);
  return evaluate(program, {to_floats ? tensor : tensor.converted(DType::f32),
                            Tensor::of_reals(DType::f32, shape, steps), zero})[0];
}

Tensor TensorProbe::read(ValueId id) const {
  const Tensor tensor = execution_.read(id);
  return converted(id, tensor, true).value_or(tensor);
}

void TensorProbe::write(ValueId id, const Tensor& tensor) const {
  execution_.write(id, converted(id, tensor, false).value_or(tensor));
}

}  // namespace ridgeline::compiler
