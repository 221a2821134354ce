#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/engines.h"
#include "trtexec/console.h"
#include "trtexec/tensors.h"

namespace ridgeline::trtexec {

/// The flags that say how an engine is timed.
struct TimingFlags {
  explicit TimingFlags(const Flags& flags);
  /// Whether any of them is given.
  static bool asked_for(const Flags& flags);

  double iterations, warm_up_ms;
  /// Negative for no end.
  double seconds;
  bool transfers;
  std::vector<double> percentiles;
};

/// An engine with the inputs that the flags give it. What it finds is shown, and added to `report`.
class Inference {
 public:
  Inference(const Flags& flags, const std::string& path, const api::DeviceOptions& device,
            const Console& console, nlohmann::json& report);

  /// Whether every output that has a reference is within the threshold, on every pair.
  bool check(const Accuracy& accuracy);
  /// Times it on the first pair's inputs, and does what --exportTimes and --dumpProfile ask.
  void time(const TimingFlags& timing);

 private:
  std::vector<Tensor> inputs(const Pair& pair) const;

  const Flags& flags_;
  const Console& console_;
  nlohmann::json& report_;
  std::shared_ptr<Engine> engine_;
  Context context_{engine_};
  InputShapes shapes_;
  std::vector<Pair> pairs_;
};

}  // namespace ridgeline::trtexec
