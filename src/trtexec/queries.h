#pragma once

#include <deque>

#include "runtime/engine.h"
#include "trtexec/flags.h"

namespace ridgeline::trtexec {

/// The flags that say how an engine is timed.
struct TimingFlags {
  explicit TimingFlags(const Flags& flags);
  /// Whether any flag is given that needs the engine to be run.
  static bool asked_for(const Flags& flags);

  double iterations, warm_up_ms;
  /// Negative for no end.
  double seconds;
  bool transfers;
  int streams;
  std::vector<double> percentiles;
};

/// One inference, in milliseconds.
struct Query {
  /// Since the warm-up began.
  double start = 0;
  double upload = 0, compute = 0, download = 0;
  /// `compute` is by the device's clock. These are the host's time to queue that work, and to see it
  /// finished.
  double enqueue = 0, call = 0;

  double latency() const { return upload + compute + download; }
};

struct Queries {
  /// In the order of their starts. Of a long measurement, the last are kept.
  std::deque<Query> last;
  int64_t count = 0;
  /// From the first one's start to the last one's end, and the sum of `compute`.
  double seconds = 0, compute_seconds = 0;
};

/// Warms up and times a stream of queries on each engine, all at once. An engine may be listed several times.
Queries run_queries(const std::vector<std::shared_ptr<Engine>>& engines, const std::vector<Tensor>& inputs,
                    const TimingFlags& timing);

}  // namespace ridgeline::trtexec
