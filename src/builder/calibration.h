#pragma once

#include <map>

#include "builder/activation_meter.h"
#include "builder/clipping.h"
#include "builder/folds.h"
#include "builder/safe_lowering.h"
#include "passes/target.h"

namespace ridgeline {

/// What the samples put into each convolution and matmul that could run in 8 bits. It is measured once, at
/// the model's own precision, and names ONNX nodes, so it serves every route.
class Calibration {
 public:
  /// All the samples together are `multiple` times as large as the first.
  Calibration(Builder& builder, const SampleSource& samples, double multiple);

  /// The scales of the layers that need some, by the route's calibration knobs, from all samples but
  /// those of the fold `left_out`. A layer whose input was not finite, or was all zeros, has none.
  std::vector<InputScale> scales(const passes::Target& target, size_t left_out);

 private:
  struct Reader {
    std::vector<std::string> sources;
    Constant weights;
    int64_t groups;
  };
  /// One tensor, as some layers see its channels.
  struct Input {
    /// One for each fold.
    std::vector<Distribution> distributions;
    std::vector<Reader> readers;
    ActivationMeter::Stream stream;
    /// Whether any of them pads it.
    bool padded = false;
    /// Made when first needed: its ranges by method and fold, and the largest weight that meets each channel.
    std::map<std::string, LevelRange> ranges;
    std::vector<float> weight_peaks;
  };

  static std::optional<InputScale> scale_of(Input& input, const Reader& reader, const passes::Target& target,
                                            size_t left_out);
  static std::vector<float> smoothing_factors(Input& input, const Distribution& seen, const LevelRange& range,
                                              double strength);

  std::vector<Input> inputs_;
};

}  // namespace ridgeline
