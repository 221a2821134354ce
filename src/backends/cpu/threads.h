#pragma once

#include <omp.h>

#include <algorithm>
#include <future>
#include <vector>

#include "tactics/provider.h"

namespace ridgeline::cpu {

// A kernel runs on one thread or on all of the device's, as its tactic's setting `threaded` says. No other
// number is used, because OpenMP ends the threads that a smaller team leaves over.

/// The values of `threaded` that are worth offering for `problem`, the likely faster first. The first does
/// not depend on `threads`, so that an engine built with one thread may be run with many.
std::vector<int64_t> threading_choices(const Problem& problem, const LayerKnobs& knobs, Depth depth,
                                       int threads);

/// How many threads a device may have that wants `wanted`, or all if that is 0.
int granted_threads(int wanted);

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
/// get as many when the primitive runs, or it leaves the others' share unwritten.
class ThreadScope {
 public:
  explicit ThreadScope(int threads) { set(threads, 0, std::max(levels_, 1)); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { set(threads_, dynamic_, levels_); }

 private:
  static void set(int threads, int dynamic, int levels) {
    omp_set_num_threads(threads);
    omp_set_dynamic(dynamic);
    omp_set_max_active_levels(levels);
  }

  int threads_ = omp_get_max_threads(), dynamic_ = omp_get_dynamic(), levels_ = omp_get_max_active_levels();
};

/// Calls `body` within a ThreadScope. Inside a caller's own parallel region oneDNN would start no team, and
/// promises nothing of a primitive that was planned for one. So there it runs on a new thread.
template <class Body>
void with_whole_team(int threads, const Body& body) {
  const auto scoped = [&] {
    const ThreadScope scope(threads);
    body();
  };
  threads > 1 && omp_in_parallel() != 0 ? std::async(std::launch::async, scoped).get() : scoped();
}

}  // namespace ridgeline::cpu
