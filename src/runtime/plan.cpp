#include "runtime/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include <cmath>
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/version.h"
#include "runtime/devices.h"

namespace ridgeline {
namespace {

void check_kind(const Plan& plan, DeviceKind kind, std::string_view origin) {
  if (plan.device.kind == kind) return;
  throw UserError(
      "'{0}' was made for {1} and cannot run on the {2} device. Give --device {3}, or build it again "
      "from the model with --device {2}",
      origin, device_text(plan.device), name_of(kind), name_of(plan.device.kind));
}

}  // namespace

Plan read_plan(const std::filesystem::path& path) { return parse_plan(read_file(path), path.string()); }

std::shared_ptr<Device> open_device_for(const Plan& plan, std::string_view origin, std::string_view name,
                                        int threads) {
  if (!name.empty()) check_kind(plan, parse_device(name).kind, origin);
  std::shared_ptr<Device> device;
  try {
    device = open_device(name.empty() ? name_of(plan.device.kind) : name, threads);
  } catch (const UserError& error) {
    throw UserError(
        "'{}' was made for {}, which is not to be had here: {}. Use it on a machine with that "
        "device, or build it again from the model for one that is here",
        origin, device_text(plan.device), error.what());
  }
  check_plan_on_device(plan, device->info(), origin);
  return device;
}

bool check_plan_on_device(const Plan& plan, const DeviceInfo& device, std::string_view origin) {
  check_kind(plan, device.kind, origin);
  const auto has = [](const DeviceInfo& info, Precision precision) {
    return std::ranges::find(info.precisions, precision) != info.precisions.end();
  };
  for (const Plan::Layer& layer : plan.layers) {
    // A model's own narrow types run anywhere, so a precision matters only if the plan's device had it.
    if (has(plan.device, layer.precision) && !has(device, layer.precision)) {
      throw UserError("'{}' computes layer '{}' in {}, which {} lacks. Build it again from the model here",
                      origin, layer.name, name_of(layer.precision), device_text(device));
    }
    if (layer.precision == Precision::int8 && layer.op != PackedMatMul::name &&
        device.weight_bits < plan.device.weight_bits) {
      throw UserError(
          "'{}' has int8 weights for a processor with VNNI, which {} lacks. Build it again from the model "
          "here",
          origin, device_text(device));
    }
  }
  std::vector<std::string> differences = device_differences(plan.device, device);
  if (plan.release != version()) {
    differences.push_back(fmt::format("Ridgeline was {} and is {} here", plan.release, version()));
  }
  const PluginVersions loaded = plugin_versions();
  for (const auto& [name, then] : plan.plugins) {
    // What needs one that is missing says so itself.
    if (const auto now = loaded.find(name); now != loaded.end() && now->second != then)
      differences.push_back(fmt::format("plugin '{}' was {} and is {} here", name, then, now->second));
  }
  if (differences.empty()) return true;
  log::warning(
      fmt::format("the speed and loss of '{}' are unverified here: {}. Tune or build it again to be sure "
                  "of them",
                  origin, fmt::join(differences, "; ")));
  return false;
}

const Plan& nearest_plan(const std::vector<Plan>& plans, const InputShapes& shapes) {
  return *std::ranges::min_element(plans, {}, [&](const Plan& plan) {
    bool serves = true;
    double distance = 0;
    for (const auto& [name, shape] : shapes) {
      const Shape& own = plan.shapes.at(name);
      serves = serves && (plan.range ? plan.range->contains(name, shape) : shape == own);
      for (size_t i = 0; i < std::min(shape.size(), own.size()); ++i)
        distance += std::abs(std::log((shape[i] + 1.0) / (own[i] + 1.0)));
    }
    // One with a range is the one to say why no plan serves them.
    return std::tuple(!serves, !serves && !plan.range, distance);
  });
}

}  // namespace ridgeline
