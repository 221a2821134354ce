#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "builder/roofline.h"
#include "runtime/context.h"

// What `bench --profile` shows: each layer's time  beside its work and floor.

namespace ridgeline::compiler {

struct ProfiledLayer {
  Plan::Layer layer;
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

/// In running order. Each time is the median of `samples`.
std::vector<ProfiledLayer> profile_layers(const Engine& engine, const std::vector<Tensor>& inputs,
                                          int samples = 7);

nlohmann::json profile_json(const std::vector<ProfiledLayer>& rows);

}  // namespace ridgeline::compiler
