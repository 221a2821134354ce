#include "measure/judge.h"

#include <algorithm>
#include <chrono>
#include <ranges>

#include "base/error.h"

namespace ridgeline {
namespace {

/// A flexible engine learns an output's rank only by running, so its reference may still lack the batch axis,
/// or have that of a stack.
Tensor aligned(const Tensor& reference, const Shape& shape) {
  const auto is_one = [](int64_t size) { return size == 1; };
  const bool alike = std::ranges::equal(std::views::drop_while(reference.shape(), is_one),
                                        std::views::drop_while(shape, is_one));
  return alike ? reference.reshaped(shape) : reference;
}

}  // namespace

std::vector<std::optional<BoxLoss>> Judged::matched() const {
  std::vector<Tensor> wanted;
  for (const std::optional<Tensor>& reference : references) wanted.push_back(reference.value());
  return box_losses(outputs, wanted);
}

LabelScore Judged::score(size_t output) const {
  const Tensor& reference = references.at(output).value();
  // Another shape is an infinite loss in any case.
  if (output >= labels.size() || !labels[output] || outputs[output].shape() != reference.shape()) return {};
  return LabelScore::of(outputs[output], reference, *labels[output]);
}

void Judged::add_to(std::vector<SampleLosses>& losses, bool held_out) const {
  const std::vector<std::optional<BoxLoss>> boxes = matched();
  for (size_t i = 0; i < losses.size(); ++i) {
    held_out ? losses[i].add_held_out(outputs.at(i), references.at(i).value(), boxes.at(i), score(i))
             : losses[i].add_fitted(outputs.at(i), references.at(i).value(), boxes.at(i), score(i));
  }
}

Judge::Judge(Samples samples, OpenReference open_reference, size_t most_kept_bytes)
    : samples_(std::move(samples)), open_reference_(std::move(open_reference)), room_(most_kept_bytes) {}

std::vector<Tensor> Judge::infer(Context& context, const Sample& sample, size_t index) const {
  try {
    // The engine and its reference draw the same random numbers.
    context.seed(index);
    return context.infer(sample.inputs);
  } catch (const UserError& error) {
    throw UserError("sample '{}': {}", samples_.name(index), error.what());
  }
}

Judged Judge::run(Context& context, size_t index, bool is_reference) {
  Sample current = sample(index);
  const auto start = std::chrono::steady_clock::now();
  Judged judged{infer(context, current, index)};
  judged.ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();

  const std::vector<api::Port>& ports = context.engine().outputs();
  const auto lacking = std::ranges::find(current.outputs, false, &std::optional<Tensor>::has_value);
  judged.computed = open_reference_ && lacking != current.outputs.end();
  if (judged.computed) {
    if (!is_reference && !reference_)
      reference_ = open_reference_(samples_.name(index), ports[lacking - current.outputs.begin()].name);
    const std::vector<Tensor> computed = is_reference ? judged.outputs : infer(*reference_, current, index);
    for (size_t i = 0; i < ports.size(); ++i) current.outputs[i] = current.outputs[i].value_or(computed[i]);
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    std::optional<Tensor>& reference = current.outputs[i];
    const Shape& shape = judged.outputs[i].shape();
    if (reference) reference = aligned(*reference, shape);
    // Where sizes depend on values, another size is a wrong answer rather than a wrong sample.
    if (open_reference_ && reference->shape() != shape &&
        context.output_shapes(views_of(current.inputs), nullptr)) {
      throw UserError(
          "sample '{}' has shape {} for output '{}', but the model gives {}. Save it in that shape",
          samples_.name(index), shape_text(reference->shape()), ports[i].name, shape_text(shape));
    }
  }
  judged.references = current.outputs;
  judged.labels = current.labels;
  for (size_t i = 0; open_reference_ && i < ports.size(); ++i) {
    try {
      judged.score(i);
    } catch (const UserError& error) {
      throw UserError(
          "sample '{}' has labels that do not fit output '{}': {}. Labels for another output are called "
          "'OUTPUT:labels'",
          samples_.name(index), ports[i].name, error.what());
    }
  }
  keep(std::move(current), index);
  return judged;
}

void Judge::keep(Sample sample, size_t index) {
  size_t bytes = 0;
  for (const Tensor& input : sample.inputs) bytes += input.bytes().size();
  for (const std::optional<Tensor>& output : sample.outputs) bytes += output ? output->bytes().size() : 0;
  if (index != kept_.size() || bytes >= room_) return;
  room_ -= bytes;
  // An engine's output would keep that engine's pool of memory alive.
  for (std::optional<Tensor>& output : sample.outputs) {
    if (!output) continue;
    const Tensor copy(output->type(), output->shape());
    std::ranges::copy(output->bytes(), copy.bytes().begin());
    output = copy;
  }
  kept_.push_back(std::move(sample));
  if (kept_.size() == samples_.size()) reference_.reset();
}

}  // namespace ridgeline
