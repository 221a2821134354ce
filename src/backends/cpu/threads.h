#pragma once

#include <omp.h>

#include <vector>

#include "tactics/provider.h"

namespace ridgeline::cpu {

// A kernel runs on one thread or on all of the device's, as its tactic's setting `threaded` says. No other
// number is used, because OpenMP ends the threads that a smaller team leaves over.

/// The values of `threaded` that are worth offering for `problem`, the likely faster first. The first does
/// not depend on `threads`, so that an engine built with one thread may be run with many.
std::vector<int64_t> threading_choices(const Problem& problem, const LayerKnobs& knobs, Depth depth,
                                       int threads);

/// A forked child would wait for ever for its parent's threads. After this call, a thread that forks first
/// ends its team, and both processes start another when they need one.
void prepare_for_forks();

/// Splits [0, count) evenly, and calls `body(begin, end, thread)` for each part. `body` must not throw.
template <class Body>
void parallel_ranges(int threads, int64_t count, const Body& body) {
  if (threads == 1 || count == 1) return body(int64_t{0}, count, 0);
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const int team = omp_get_num_threads();
    const int64_t begin = count * thread / team;
    const int64_t end = count * (thread + 1) / team;
    if (begin < end) body(begin, end, thread);
  }
}

/// Sets how many threads oneDNN finds on the calling thread. It plans a primitive for that many, and must
/// find as many when the primitive runs.
class ThreadScope {
 public:
  explicit ThreadScope(int threads) { omp_set_num_threads(threads); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace ridgeline::cpu
