#pragma once

#include <vector>

#include "backends/cpu/settings.h"
#include "backends/cpu/team.h"
#include "tactics/provider.h"

namespace ridgeline::cpu {

// A kernel runs on one thread or on all of the device's, as its tactic's setting `threaded` says.

/// The values of `threaded` that are worth offering for `problem`, the likely faster first. The first does
/// not depend on `threads`, so that an engine built with one thread may be run with many.
std::vector<int64_t> threading_choices(const Problem& problem, const LayerKnobs& knobs, Depth depth,
                                       int threads);

/// The same as settings of Ridgeline's own kernels. Where sizes are open, the first has a `threshold`, which
/// leaves the choice to `threads_for`.
std::vector<Settings> threadings(const Problem& problem, const LayerKnobs& knobs, Depth depth, int threads);
/// How many of the device's `threads` a kernel for `problem` has under `tactic`.
int threads_for(const Problem& problem, const Tactic& tactic, int threads);

/// How many threads a device may have that wants `wanted`. For 0 that is OMP_NUM_THREADS, or else all that
/// are available. OMP_THREAD_LIMIT caps either.
int granted_threads(int wanted);

/// Splits [0, count) evenly, and calls `body(begin, end, part)` for each part. `body` must not throw.
template <class Body>
void parallel_ranges(int threads, int64_t count, const Body& body) {
  if (threads == 1 || count == 1) return body(int64_t{0}, count, 0);
  run_parts(threads, Parts([&](int part) {
              const int64_t begin = count * part / threads;
              const int64_t end = count * (part + 1) / threads;
              if (begin < end) body(begin, end, part);
            }));
}

struct Range {
  int64_t begin, end;

  bool operator==(const Range&) const = default;
};

/// `teams`, which divides `threads`, split the columns of a matrix, and each team's threads split its rows.
/// Calls `body(rows, columns, part)` for each piece that is not empty.
template <class Body>
void in_teams(int threads, int64_t teams, int64_t rows, int64_t columns, const Body& body) {
  if (threads == 1) return body(Range{0, rows}, Range{0, columns}, 0);
  const auto share = [](int64_t count, int64_t index, int64_t shares) {
    return Range{count * index / shares, count * (index + 1) / shares};
  };
  run_parts(threads, Parts([&](int part) {
              const Range down = share(rows, part / teams, threads / teams);
              const Range across = share(columns, part % teams, teams);
              if (down.begin < down.end && across.begin < across.end) body(down, across, part);
            }));
}

}  // namespace ridgeline::cpu
