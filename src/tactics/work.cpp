#include "tactics/work.h"

#include <algorithm>

namespace ridgeline {
namespace {

double count_of(const Operand& operand) { return static_cast<double>(element_count(operand.shape)); }

}  // namespace

Work work_of(const Problem& problem) {
  Work work = work_of(problem.op, {problem.inputs.begin(), problem.inputs.end()}, problem.outputs[0].shape);
  const std::vector<Lookup> lookups =
      std::holds_alternative<Composite>(problem.op) ? lookups_of(problem.op) : std::vector<Lookup>();
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Operand* input = problem.input(i);
    if (input == nullptr) continue;
    // A broadcast reads each element once, and a gather only those that it takes.
    const Reach reach = reach_of(input->shape, input->layout);
    double elements = std::min(count_of(*input), static_cast<double>(reach.end - reach.begin));
    if ((i == 0 && work.picks) || std::ranges::count(lookups, i, &Lookup::data) > 0)
      elements = std::min(elements, count_of(problem.outputs[0]));
    work.bytes += elements * size_of(input->type);
  }
  for (const Operand& output : problem.outputs) work.bytes += output.bytes();
  return work;
}

}  // namespace ridgeline
