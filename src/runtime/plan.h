#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/device_info.h"
#include "base/shape_range.h"
#include "ir/findings.h"
#include "knobs/route.h"
#include "ops/plugins.h"
#include "tactics/device.h"

namespace ridgeline {

/// What the user demands of every route.
struct Constraints {
  /// The most scratch memory that one layer may use, in bytes.
  int64_t workspace = int64_t{1} << 30;
  /// Only tactics that give the same bits on every run.
  bool deterministic = false;
  /// The most trips that one loop may take.
  int64_t trips = 1'000'000;
  /// Whether calibrated scales get a range guard.
  bool guard = true;

  bool operator==(const Constraints&) const = default;
};

/// What was measured of a plan.
struct Evidence {
  struct Loss {
    /// "" stands for the worst of all outputs.
    std::string output;
    std::string metric;
    double loss = 0;
    double tolerance = std::numeric_limits<double>::infinity();
    /// The worst loss on samples that the engine was not fitted to, where `loss` is something else: a bound
    /// for new inputs, or the worst of all samples.
    std::optional<double> held_out;

    bool operator==(const Loss&) const = default;
  };
  std::vector<Loss> losses;
  int64_t samples = 0;
  /// Whether the samples were random inputs rather than the user's.
  bool random_samples = false;
  /// The share of new inputs from the samples' source that the losses hold for. `build` claims none.
  std::optional<double> coverage;
  std::optional<double> latency_ms;
  std::optional<double> default_latency_ms;
  /// Whether these two are means over samples of several shapes.
  bool mixed_shapes = false;
  /// What `verify` needs of the tuning: the samples' hash or "", and these flags where they were given.
  std::string samples_hash;
  std::optional<double> max_latency_ms, atol, rtol;

  bool operator==(const Evidence&) const = default;
};

/// A route and every decision made under it. With its model, it decides every byte of an engine file.
struct Plan {
  struct Layer {
    std::string name;
    std::string op;
    Precision precision = Precision::fp32;
    Tactic tactic;

    bool operator==(const Layer&) const = default;
  };

  /// The release of Ridgeline that made it.
  std::string release;
  /// The model's hash, in hexadecimal.
  std::string model;
  /// Those for which its tactics were chosen.
  InputShapes shapes;
  DeviceInfo device;
  Constraints constraints;
  Route route;
  /// With the route, the arguments of the lowering. `layers` and `kept_wide` are its results.
  Findings findings;
  /// The nodes of the lowered graph that run a kernel, in its order.
  std::vector<Layer> layers;
  std::vector<KeptWide> kept_wide;
  std::optional<Evidence> evidence;
  /// All the shapes that it serves, if it serves others too.
  std::optional<ShapeRange> range;
  /// Those whose operators the model has, or whose tactics the layers have.
  PluginVersions plugins;

  bool operator==(const Plan&) const = default;
};

/// The plan that serves `shapes`: the nearest of those whose range has them, or else the nearest of all.
const Plan& nearest_plan(const std::vector<Plan>& plans, const InputShapes& shapes);

/// The text of a plan file. `parse_plan` gives back an equal plan.
std::string plan_text(const Plan& plan);
/// Text that is no plan, or one of a newer format, is a UserError that names `origin`.
Plan parse_plan(std::string_view text, std::string_view origin);
Plan read_plan(const std::filesystem::path& path);

/// As in a plan file.
nlohmann::json plan_to_json(const Plan& plan);

/// Opens the device for `plan`: `name` as `open_device` takes it, or if that is "", one of the plan's kind.
/// Then it calls `check_plan_on_device`.
std::shared_ptr<Device> open_device_for(const Plan& plan, std::string_view origin, std::string_view name,
                                        int threads);

/// Throws a UserError if `device` cannot run `plan`. If it can, but the device or the release is not the
/// plan's own, warns that speed and loss are unverified and returns false. `origin` names the file.
bool check_plan_on_device(const Plan& plan, const DeviceInfo& device, std::string_view origin);

}  // namespace ridgeline
