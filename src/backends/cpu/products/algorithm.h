#pragma once

#include "backends/cpu/open_sizes.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/staging.h"

// Our own convolutions, matmuls and recurrent layers. They compute in FP32, and `gemm` in FP64 too.

namespace ridgeline::cpu {

/// Against oneDNN, on one problem. One that stands `beside` it is ranked after it, unless a database knows
/// better.
enum class Standing : uint8_t { behind, beside, ahead };

/// A provider, but for what all of these share: the settings `threaded` and `threshold`, and the workspace
/// limit.
struct Algorithm {
  std::string_view name;
  /// For people.
  const char* (*description)(const Tactic& tactic);
  /// The other settings that are worth offering, the likely fastest first. These throw UserError, with the
  /// reason, for a problem that they cannot take.
  std::vector<Settings> (*settings)(const Problem& problem, const LayerKnobs& knobs, Depth depth);
  KernelPointer (*make)(const Problem& problem, const Tactic& tactic, int threads);
  /// Set if it stands in for oneDNN. It is then a likely choice only for problems that no algorithm before it
  /// takes.
  Standing (*standing)(const Problem& problem) = nullptr;
};

/// Whether oneDNN would spend more on setting the layer up, or on starting it, than its code saves.
bool suits_stand_in(const Problem& problem);

extern const Algorithm planes_algorithm;
extern const Algorithm winograd_algorithm;
extern const Algorithm panels_algorithm;
extern const Algorithm depthwise_algorithm;
extern const Algorithm recurrent_algorithm;
extern const Algorithm direct_algorithm;
extern const Algorithm gemm_algorithm;
extern const Algorithm packed_algorithm;

/// Throws UserError unless all operands have that type and are not empty.
void require_all_of(DType type, const Problem& problem);
/// The same for f32, and unless input 1 is constant and any bias is dense.
void require_plain_floats(const Problem& problem);
/// Throws UserError unless the output and those of `inputs` that are there have their channels last.
void require_channels_last(const Problem& problem, std::initializer_list<size_t> inputs);
/// Throws UserError if the route gives the layer to oneDNN and its sizes are fixed. `Depth::all` takes no
/// heed, so that a pin still holds.
void require_chosen(const Problem& problem, const LayerKnobs& knobs, const Knob& provider_knob, Depth depth);

/// For packed weights, whose padding must be finite.
Tensor zero_floats(int64_t count);

/// Null for an input that is left out.
inline const float* floats_of(const Arguments& arguments, size_t input) {
  return input < arguments.inputs.size() ? static_cast<const float*>(arguments.inputs[input]) : nullptr;
}
/// Null stays null.
inline const float* shifted(const float* first, int64_t count) {
  return first != nullptr ? first + count : nullptr;
}

}  // namespace ridgeline::cpu
