#pragma once

#include "backends/cuda/cudnn/descriptor.h"
#include "tactics/provider.h"

namespace ridgeline::cuda {

/// An engine of cuDNN with values for its knobs.
struct EngineChoice {
  /// `engine` is its global index, and `kN` the value of the knob of type N.
  decltype(Tactic::settings) settings;
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool compiled_at_run_time = false;

  bool has(cudnnBackendNumericalNote_t note) const;
  bool has_winograd_tile() const;
  bool is_winograd() const { return has(CUDNN_NUMERICAL_NOTE_WINOGRAD) || has_winograd_tile(); }
  /// The Winograd engine that is one kernel ends with a maximum, which turns a NaN into the lowest number.
  bool drops_nan() const { return is_winograd() && !has_winograd_tile(); }
  std::string algorithm() const;
};

/// What cuDNN's heuristics list for a finished graph, the best first. `Depth::all` adds its Winograd engines.
std::vector<EngineChoice> rank_engines(const Descriptor& graph, Depth depth);

/// The execution plan that `tactic`'s settings name.
Descriptor execution_plan(const Descriptor& graph, const Tactic& tactic, cudnnHandle_t handle);

}  // namespace ridgeline::cuda
