#pragma once

#include <algorithm>
#include <span>

#include "base/hash.h"
#include "ir/findings.h"

namespace ridgeline::passes {

/// The whole number from `low` to `high` that is nearest to `value`. Unlike std::nearbyint, it needs no call.
inline float nearest_level(float value, float low, float high) {
  constexpr float without_fraction = 0x1.8p23F;
  return std::min(std::max(value, low), high) + without_fraction - without_fraction;
}

/// Rounds the weights of one output in turn, each so as to cancel what those before it have added to the
/// output's error on inputs with the given moments. This is GPTQ. Since the moments are a diagonal and a few
/// directions, the error so far is a number for each direction, and a weight costs only that many steps.
class ErrorFeedback {
 public:
  /// Without moments it rounds to nearest. The inputs are taken to be given to `rotate` first, unless
  /// `rotation` is 0.
  ErrorFeedback(const InputMoments* moments, int64_t rotation);

  /// Each weight has its own step. The levels are whole numbers from `low` to `high`.
  void round(std::span<const float> weights, std::span<const float> steps, float low, float high,
             std::span<float> levels) const;

 private:
  size_t rank_ = 0;
  /// A row of `rank_` for each input: its part in each direction, and how much of the error in each it should
  /// cancel.
  std::vector<float> parts_, gains_;
};

/// Equal only for equal moments. They may be null.
Hash id_of(const InputMoments* moments);

}  // namespace ridgeline::passes
