#include "ops/operators/composite.h"

#include <algorithm>
#include <map>

#include "base/strides.h"
#include "ops/checks.h"
#include "ops/elements.h"
#include "ops/evaluate.h"
#include "ops/infer.h"

namespace ridgeline {
namespace {

using namespace ops;

/// The types to ask of a step that only later steps read. Kernels keep such floats in FP32, but for the
/// factors of a matrix product.
std::vector<DType> inner_type(const Composite& op, size_t index, const TensorType& inferred) {
  const bool is_factor = std::ranges::any_of(op.body, [&](const Composite::Step& step) {
    return is_matrix_op(step.op) && std::ranges::count(step.inputs, Composite::result_of(index)) > 0;
  });
  return {computes_in_f32(inferred.type) && !is_factor ? DType::f32 : inferred.type};
}

Types types_within(const Composite& op, const OptionalTensors& inputs) {
  OptionalTypes types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) types[i] = TensorType{inputs[i]->type(), inputs[i]->shape()};
  }
  return op.step_types(types);
}

/// It computes only the steps that `step` depends on.
OptionalTensors inputs_of(const Composite& op, const Composite::Step& step, const OptionalTensors& inputs) {
  const auto last = static_cast<size_t>(&step - op.body.data());
  std::vector<bool> needed(last + 1);
  needed[last] = true;
  for (size_t i = last + 1; i-- > 0;) {
    for (const int64_t source : op.body[i].inputs) {
      if (needed[i] && source < 0) needed[Composite::result_of(source)] = true;
    }
  }
  const Types types = types_within(op, inputs);
  Tensors earlier(last);
  for (size_t i = 0; i < last; ++i) {
    if (!needed[i]) continue;
    earlier[i] = evaluate(op.body[i].op, Composite::gather(op.body[i].inputs, inputs, earlier),
                          inner_type(op, i, types[i]))[0];
  }
  return Composite::gather(step.inputs, inputs, earlier);
}

/// Whether every step treats each image of a batch apart from the others.
bool is_batch_of_images(const Composite& op) {
  return std::holds_alternative<Conv>(op.body[op.main].op) &&
         std::ranges::all_of(op.body, [](const Composite::Step& step) {
           return std::holds_alternative<Conv>(step.op) || std::holds_alternative<Pointwise>(step.op) ||
                  is_batch_axis(step.op, 0);
         });
}

/// `inputs` with only that item of the batch. `output` is the shape of a result.
OptionalTensors one_item(const Composite& op, const OptionalTensors& inputs, const Shape& output,
                         int64_t item) {
  OptionalTensors narrowed = inputs;
  for (const Composite::Step& step : op.body) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const bool is_weight = std::holds_alternative<Conv>(step.op) && i != Conv::x && i != Conv::residual;
      const Tensor* input =
          is_weight || step.inputs[i] < 0 ? nullptr : optional_input(inputs, step.inputs[i]);
      if (input != nullptr && input->shape().size() == output.size() && input->shape()[0] == output[0])
        narrowed[step.inputs[i]] = take(*input, 0, {item}, 0);
    }
  }
  return narrowed;
}

/// Computes a few elements of a step from those that they depend on, through the views, concatenations and
/// elementwise steps after the main one. Its sums are then not needed whole.
class Sampler {
 public:
  Sampler(const Composite& op, const OptionalTensors& inputs)
      : op_(op), inputs_(inputs), types_(types_within(op, inputs)) {}

  /// As a vector.
  Tensor elements(int64_t source, const Indices& wanted) const {
    if (source >= 0) return pick(*inputs_[source], inputs_[source]->shape(), wanted);
    const int64_t index = Composite::result_of(source);
    const Composite::Step& step = op_.body[index];
    const TensorType& type = types_[index];
    const Shape count{std::ssize(wanted)};
    if (is_view(step.op)) {
      const Shape& from = shape_of(step.inputs[0]);
      const View view = *view_of(step.op, from, row_major_strides(from));
      return elements(step.inputs[0], moved(wanted, type.shape, view.strides, view.offset));
    }
    if (const auto* concat = std::get_if<Concat>(&step.op)) return joined(step, concat->axis, type, wanted);
    if (const auto* pointwise = std::get_if<Pointwise>(&step.op)) {
      OptionalTensors operands;
      for (const int64_t operand : step.inputs) {
        const Shape strides = strides_within(shape_of(operand), type.shape);
        operands.emplace_back(elements(operand, moved(wanted, type.shape, strides, 0)));
      }
      return evaluate(*pointwise, operands, inner_type(op_, index, type))[0];
    }
    return std::visit(
               [&](const auto& specific) {
                 const OptionalTensors given = inputs_of(op_, step, inputs_);
                 if constexpr (requires { specific.evaluate_at(given, 0, type.shape, wanted); }) {
                   return specific.evaluate_at(given, 0, type.shape, wanted);
                 } else {
                   return pick(evaluate(step.op, given, inner_type(op_, index, type))[0], type.shape, wanted);
                 }
               },
               step.op)
        .converted(inner_type(op_, index, type)[0]);
  }

 private:
  const Shape& shape_of(int64_t source) const {
    return source >= 0 ? inputs_[source]->shape() : types_[Composite::result_of(source)].shape;
  }

  static Indices moved(Indices places, const Shape& shape, const Shape& strides, int64_t offset) {
    for (int64_t& place : places) place = offset + offset_of(place, shape, strides);
    return places;
  }

  Tensor joined(const Composite::Step& step, int64_t axis, const TensorType& type,
                const Indices& wanted) const {
    const Lines lines(type.shape, axis);
    OptionalTensors parts;
    Indices order(wanted.size());
    int64_t start = 0, found = 0;
    for (const int64_t part : step.inputs) {
      const int64_t length = shape_of(part)[axis];
      Indices within;
      for (size_t i = 0; i < wanted.size(); ++i) {
        const int64_t line = wanted[i] / lines.stride, along = line % lines.length - start;
        if (along < 0 || along >= length) continue;
        within.push_back((line / lines.length * length + along) * lines.stride + wanted[i] % lines.stride);
        order[i] = found++;
      }
      if (!within.empty()) parts.emplace_back(elements(part, within));
      start += length;
    }
    return pick(evaluate(Concat{0}, parts, {computes_in_f32(type.type) ? DType::f32 : type.type})[0], {found},
                order);
  }

  const Composite& op_;
  const OptionalTensors& inputs_;
  Types types_;
};

}  // namespace

ValueTypes Composite::step_types(const OptionalValueTypes& inputs) const {
  ValueTypes types;
  for (const Step& step : body) {
    require(!std::holds_alternative<Composite>(step.op) && !is_control(step.op),
            "its steps must be plain layers or views");
    require(!indexed_axis(step.op) ||
                std::ranges::all_of(step.inputs, [](int64_t source) { return source >= 0; }),
            "a step that takes indices may read only its inputs");
    for (const int64_t source : step.inputs)
      require(source >= -std::ssize(types), "a step reads one that is not before it");
    const ValueTypes outputs = infer_values(step.op, gather(step.inputs, inputs, types));
    require(outputs.size() == 1, "each of its steps must have one output");
    types.push_back(outputs[0]);
  }
  return types;
}

Types Composite::step_types(const OptionalTypes& inputs) const {
  const ValueTypes types = step_types(OptionalValueTypes(inputs.begin(), inputs.end()));
  return {types.begin(), types.end()};
}

ValueTypes Composite::infer(const OptionalValueTypes& inputs) const {
  const auto is_step = [&](int64_t index) { return index >= 0 && index < std::ssize(body); };
  require(is_step(main) && !results.empty() && std::ranges::all_of(results, is_step),
          "it names a step that it lacks");
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const auto reads = [&](const Step& step) { return std::ranges::count(step.inputs, i) > 0; };
    require(!inputs[i] || std::ranges::any_of(body, reads), "no step reads input {}", i);
  }
  const ValueTypes types = step_types(inputs);
  ValueTypes outputs;
  for (const int64_t step : results) outputs.push_back(types[step]);
  return outputs;
}

Tensors Composite::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  Tensors computed;
  for (size_t i = 0; i < results.size(); ++i) {
    const Step& step = body[results[i]];
    computed.push_back(ridgeline::evaluate(step.op, inputs_of(*this, step, inputs), {outputs[i].type})[0]);
  }
  return computed;
}

Tensor Composite::evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                              const Indices& wanted) const {
  const Step& step = body[results[output]];
  if (!is_batch_of_images(*this)) return Sampler(*this, inputs).elements(result_of(results[output]), wanted);
  const int64_t item_size = element_count(shape) / shape[0];
  std::map<int64_t, std::vector<size_t>> items;
  for (size_t i = 0; i < wanted.size(); ++i) items[wanted[i] / item_size].push_back(i);
  Tensor picked(DType::f64, {std::ssize(wanted)});
  for (const auto& [item, places] : items) {
    Indices local;
    for (const size_t place : places) local.push_back(wanted[place] % item_size);
    const OptionalTensors given = inputs_of(*this, step, one_item(*this, inputs, shape, item));
    const std::vector<double> values = evaluate_elements(step.op, given, 0, local);
    for (size_t i = 0; i < places.size(); ++i) picked.elements<double>()[places[i]] = values[i];
  }
  return picked;
}

Work Composite::work(const OptionalTypes& inputs, const Shape& /*output*/) const {
  const Types types = step_types(inputs);
  const auto work_at = [&](size_t i) {
    return work_of(body[i].op, gather(body[i].inputs, inputs, types), types[i].shape);
  };
  Work whole = work_at(main);
  for (int64_t i = 0; i < std::ssize(body); ++i) {
    const Work other = i != main ? work_at(i) : Work();
    whole.products += other.products;
    if (other.products > 0) whole.extra += other.depth;
  }
  return whole;
}

LayoutRule Composite::layout_rule() const {
  LayoutRule rule = ridgeline::layout_rule(body.at(main).op);
  rule.takes_gaps = false;
  return rule;
}

PrecisionRule Composite::precision_rule() const { return ridgeline::precision_rule(body.at(main).op); }

bool Composite::operator==(const Composite&) const = default;

}  // namespace ridgeline
