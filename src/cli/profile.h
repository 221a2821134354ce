#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "builder/roofline.h"
#include "runtime/context.h"

// What `bench --profile` shows: each layer's time on the contexts' current inputs, beside its work and floor.

namespace ridgeline::cli {

struct ProfiledLayer {
  const Plan::Layer* layer;
  std::vector<std::string> nodes;
  double ms;
  Work work;
  Roofline::Floor floor;
  int stream;
  /// What starting any kernel takes, which the floor leaves out.
  double launch_ms;
  bool last_resort;

  std::string_view bound() const { return floor.arithmetic_ms > floor.memory_ms ? "arithmetic" : "memory"; }
};

/// In running order. They refer to the contexts' engines.
std::vector<ProfiledLayer> profile_layers(std::span<Context* const> contexts, int samples = 7);

nlohmann::json profile_json(const std::vector<ProfiledLayer>& rows);
void print_profile(std::vector<ProfiledLayer> rows);

}  // namespace ridgeline::cli
