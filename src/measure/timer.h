#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/samples.h"
#include "runtime/context.h"

namespace ridgeline {

/// One call's inputs, and room for its outputs, on an engine's device. A caller who cares for speed keeps
/// them there. The engines of one model may share it.
class Resident {
 public:
  Resident(Context& context, const std::vector<Tensor>& inputs, Widening widening = Widening::allowed);

  /// Makes one call. Outputs whose shapes depend on values are made anew by each.
  void call(Context& context, Stream stream) const;

  /// These copy from and to the host.
  void upload(const std::vector<Tensor>& inputs) const;
  std::vector<Tensor> download() const;
  /// Those of the last call, where they lie.
  const Views& outputs() const { return outputs_; }

 private:
  std::shared_ptr<Runtime> runtime_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  Views inputs_;
  mutable Views outputs_;
  Widening widening_;
  bool foresees_outputs_ = false;
  mutable std::vector<api::Tensor> made_;
};

/// Times the calls that a user makes, by the device's clock. It refers to its context and its tensors.
class Timer {
 public:
  /// Warms the engine up. `rough_ms` is what a call on the host's tensors has just taken, if that is known.
  /// With several sets of tensors, a call is one of each, and its time is their mean.
  Timer(Context& context, std::span<const Resident> tensors, double rough_ms = 0);
  Timer(Context& context, const Resident& tensors, double rough_ms = 0)
      : Timer(context, std::span(&tensors, 1), rough_ms) {}

  /// From the warm-up.
  double rough_ms() const { return rough_ms_; }
  /// How many calls fill `turn_ms`.
  int calls_in_a_turn() const;

  /// Makes `calls` back to back, and returns the milliseconds that each took.
  double run(int calls = 1);
  /// Repeats that for `seconds`, and at least `fewest` times, each after a `tick`.
  std::vector<double> series(int calls, double seconds, size_t fewest, const std::function<void()>& tick);

 private:
  Context& context_;
  std::span<const Resident> tensors_;
  double rough_ms_;
};

/// The samples whose mean time stands for that of all: the first if `graph` is fixed, and else a few of every
/// size.
std::vector<size_t> timing_mix(const Samples& samples, const Graph& graph);

/// For each timer, its milliseconds in each round. In a round every one has a short turn, after a `tick`.
std::vector<std::vector<double>> time_in_turns(std::span<Timer* const> timers, int rounds,
                                               const std::function<void()>& tick);

/// Of a set of times, in milliseconds.
struct Latency {
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p99 = 0;
  double min = 0;
};

/// There is at least one time.
Latency latency_of(std::span<const double> times);

}  // namespace ridgeline
