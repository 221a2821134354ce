#include "backends/cpu/threads.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/open_sizes.h"
#include "base/log.h"
#include "base/parallel.h"
#include "knobs/cpu_knobs.h"
#include "tactics/work.h"

namespace ridgeline::cpu {
namespace {

/// About as many multiply-adds take the time that a pass over one element does.
constexpr double products_per_element = 16;

/// The elements that `problem` passes over.
double elements_passed(const Problem& problem) {
  int64_t elements = element_count(problem.outputs[0].shape);
  if (!std::holds_alternative<Gather>(problem.op)) {
    for (const std::optional<Operand>& input : problem.inputs) {
      if (input) elements = std::max(elements, element_count(input->shape));
    }
  }
  return static_cast<double>(elements);
}

/// The size of an elementwise pass that takes as long as `problem`.
double size_of_pass(const Problem& problem) {
  const Op& op = problem.op;
  const bool multiplies =
      is_matrix_op(op) || std::holds_alternative<Attention>(op) || std::holds_alternative<Recurrent>(op);
  return std::max(elements_passed(problem),
                  multiplies ? work_of(problem).products / products_per_element : 0);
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

std::vector<Settings> threadings(const Problem& problem, const LayerKnobs& knobs, Depth depth, int threads) {
  std::vector<Settings> choices;
  // A recurrent layer's weights are packed for its threads.
  const bool by_size = is_open(problem) && !std::holds_alternative<Recurrent>(problem.op);
  if (by_size)
    choices.push_back({{"threaded", 1}, {"threshold", *knobs.number(knobs::cpu_thread_threshold)}});
  if (by_size && depth == Depth::likely) return choices;
  for (const int64_t threaded : threading_choices(problem, knobs, depth, threads))
    choices.push_back({{"threaded", threaded}});
  return choices;
}

int threads_for(const Problem& problem, const Tactic& tactic, int threads) {
  const auto threshold = static_cast<double>(checked_setting(tactic, "threshold", 0, 0, int64_t{1} << 30));
  if (!checked_flag(tactic, "threaded")) return 1;
  // The first two spare most layers the counting of their work.
  return threads == 1 || elements_passed(problem) >= threshold || size_of_pass(problem) >= threshold ? threads
                                                                                                     : 1;
}

}  // namespace ridgeline::cpu
