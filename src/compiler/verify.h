#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/device_info.h"
#include "compiler/engines.h"
#include "measure/tolerance.h"
#include "onnx/import.h"

// What `ridgeline verify` finds out: whether an engine still does what its plans' evidence says.

namespace ridgeline::compiler {

/// A machine's speed drifts by tens of percent, so less than this is not yet a fault.
constexpr double default_max_slowdown = 1.5;

struct Audit {
  /// One tolerance, on the samples that one stored plan serves.
  struct Loss {
    InputShapes plan;
    Tolerance tolerance;
    double loss = 0;
    std::string worst_sample;
    std::optional<double> recorded;
    /// Set if it failed because the shapes differed.
    std::string reason;
    /// Has no rows unless the samples label this output.
    LabelScore score;

    bool passed() const { return loss <= tolerance.limit; }
  };
  struct Timing {
    InputShapes shapes;
    double ms = 0;
    double limit_ms = 0;
    std::optional<double> recorded_ms;

    bool passed() const { return ms <= limit_ms; }
  };
  /// One way in which things are not as they were when the engine was made.
  struct Change {
    /// "device", "release", "tactic", "samples" or "shapes".
    std::string kind;
    std::string text;

    bool of_data() const { return kind == "samples" || kind == "shapes"; }
    bool operator==(const Change&) const = default;
  };

  std::string engine;
  /// Of "tolerance", "latency" and "changes".
  std::vector<std::string> failed;
  DeviceInfo device;
  size_t samples = 0;
  /// How many of them lacked some output, so that the default route was its reference.
  size_t computed_references = 0;
  /// The samples that the range guard sent down its wide path, if the engine has one.
  std::optional<std::vector<std::string>> wide_samples;
  std::vector<Loss> losses;
  std::vector<Timing> timings;
  std::vector<Change> changes;

  nlohmann::json json() const;
};

/// Whatever keeps it from checking is a UserError.
Audit verify(const Path& engine, const VerifyOptions& options);

}  // namespace ridgeline::compiler
