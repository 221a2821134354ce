#include "backends/cpu/threads.h"

#include <fmt/format.h>
#include <pthread.h>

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

}  // namespace

int granted_threads(int wanted) {
  const int limit = omp_get_thread_limit();
  if (wanted > limit)
    log::warning(fmt::format("OMP_THREAD_LIMIT allows only {} of {} threads", limit, wanted));
  return std::min(wanted > 0 ? wanted : available_threads(), limit);
}

void prepare_for_forks() {
  [[maybe_unused]] static const int once =
      ::pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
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
