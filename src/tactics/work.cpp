#include "tactics/work.h"

#include <algorithm>

namespace ridgeline {
namespace {

double count_of(const Operand& operand) { return static_cast<double>(element_count(operand.shape)); }

/// The weights of one output channel, or 0 if there are none.
double filter_size(const Operand* weights) {
  return weights != nullptr ? count_of(*weights) / static_cast<double>(weights->shape[0]) : 0;
}

double products_of(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  const auto convolution = [&] { return count_of(output) * filter_size(problem.input(Conv::w)); };
  return std::visit(
      Overloaded{
          [&](const Conv&) { return convolution(); }, [&](const GatedConv&) { return convolution(); },
          [&](const DepthwiseBlock&) {
            const bool expands = problem.input(DepthwiseBlock::expansion_w) != nullptr;
            return convolution() + (expands ? count_of(*problem.input(0)) * output.shape[1] : 0);
          },
          [&](const MatMul&) { return count_of(output) * problem.input(MatMul::a)->shape.back(); },
          [&](const Recurrent&) { return count_of(*problem.input(Recurrent::x)) * output.shape.back(); },
          [&](const Attention&) {
            return (count_of(*problem.input(Attention::q)) + count_of(output)) *
                   problem.input(Attention::k)->shape[2];
          },
          [](const auto&) { return 0.0; }},
      problem.op);
}

}  // namespace

Work work_of(const Problem& problem) {
  Work work{.products = products_of(problem)};
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Operand* input = problem.input(i);
    if (input == nullptr) continue;
    // A broadcast reads each element once, and a gather only those that it takes.
    const Reach reach = reach_of(input->shape, input->layout);
    double elements = std::min(count_of(*input), static_cast<double>(reach.end - reach.begin));
    if (i == 0 && std::holds_alternative<Gather>(problem.op))
      elements = std::min(elements, count_of(problem.outputs[0]));
    work.bytes += elements * size_of(input->type);
  }
  for (const Operand& output : problem.outputs) work.bytes += output.bytes();
  return work;
}

}  // namespace ridgeline
