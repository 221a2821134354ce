#pragma once

#include "builder/folds.h"
#include "builder/safe_lowering.h"

namespace ridgeline {

namespace passes {
struct Target;
}

/// What meets the weights of each matmul and ungrouped convolution on the samples, for rounding that feeds
/// its error back. It keeps a fixed number of rows for each layer, however many samples there are.
class Moments {
 public:
  Moments(Builder& builder, const SampleSource& samples, size_t count);

  /// Those of the layers whose weights the route rounds that way, from all folds but `left_out`.
  std::vector<InputMoments> of(const passes::Target& target, size_t left_out);

 private:
  struct Layer {
    std::vector<std::string> sources;
    int64_t depth;
    /// For each fold, one row after another.
    std::array<std::vector<float>, fold_count> rows;
    /// By the fold that was left out.
    std::map<size_t, std::optional<InputMoments>> found;
  };
  std::vector<Layer> layers_;
};

/// The moments of `rows`, each `depth` long. Nothing if there are none, or if they are not finite.
std::optional<InputMoments> moments_of(std::span<const float> rows, int64_t depth);

}  // namespace ridgeline
