#include "backends/cpu/threads.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/log.h"
#include "base/parallel.h"
#include "knobs/cpu_knobs.h"
#include "tactics/work.h"

namespace ridgeline::cpu {
namespace {

/// About as many multiply-adds take the time that a pass over one element does.
constexpr double products_per_element = 16;

/// The size of an elementwise pass that takes as long as `problem`.
double size_of_pass(const Problem& problem) {
  const auto outputs = static_cast<double>(element_count(problem.outputs[0].shape));
  if (std::holds_alternative<Gather>(problem.op) || problem.input(0) == nullptr) return outputs;
  double elements = outputs;
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input) elements = std::max(elements, static_cast<double>(element_count(input->shape)));
  }
  return std::max(elements, work_of(problem).products / products_per_element);
}

/// The positive number that the variable starts with. OMP_NUM_THREADS may go on to list more.
std::optional<int> count_in(const char* variable) {
  const char* text = std::getenv(variable);
  int count = 0;
  if (text != nullptr) std::from_chars(text + std::strspn(text, " "), text + std::strlen(text), count);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

int granted_threads(int wanted) {
  const std::optional<int> limit = count_in("OMP_THREAD_LIMIT");
  if (limit && wanted > *limit)
    log::warning(fmt::format("OMP_THREAD_LIMIT allows only {} of {} threads", *limit, wanted));
  // A variable that was set for the whole machine must not overrun a container's share of it.
  const int available = available_threads();
  const int threads =
      wanted > 0 ? wanted : std::min(count_in("OMP_NUM_THREADS").value_or(available), available);
  return std::min(threads, limit.value_or(threads));
}

std::vector<int64_t> threading_choices(const Problem& problem, const LayerKnobs& knobs, Depth depth,
                                       int threads) {
  const double work = size_of_pass(problem);
  const auto threshold = static_cast<double>(*knobs.number(knobs::cpu_thread_threshold));
  const bool threaded = work >= threshold;
  const bool doubtful = threaded ? work < 8 * threshold : depth == Depth::all || 8 * work > threshold;
  if (threads > 1 && doubtful) return {threaded, !threaded};
  return {threaded};
}

}  // namespace ridgeline::cpu
