#pragma once

#include <filesystem>

#include "compiler/model_inputs.h"
#include "knobs/expression.h"
#include "trtexec/tensors.h"

namespace ridgeline::trtexec {

/// --device and --threads.
api::DeviceOptions device_from(const Flags& flags);

/// What trtexec's build flags mean for one model on one device, in the terms of `build` and `tune`.
struct Recipe {
  /// `asked` is the user's route or expression. It refuses any file to be written that is one to be read.
  Recipe(const Flags& flags, Expression asked);

  /// Those that `build` and `tune` share. Their samples last as long as the recipe.
  ModelOptions options(bool for_sweep);

  const Flags& flags;
  std::shared_ptr<const OnnxModel> onnx;
  api::DeviceOptions device;
  /// What the engine is planned for, and what it is run on.
  InputShapes optimal, shapes;
  std::optional<ShapeRange> range;
  std::vector<Pair> pairs;
  /// The knobs that the flags set, where the user's own terms do not, and then those terms.
  Expression space;

 private:
  void settle_shapes();
  Expression implied_terms(const DeviceInfo& info) const;
  bool needs_calibration() const;
  std::vector<api::NamedTensors> load_samples(bool with_references);

  std::vector<Tensor> loaded_;
};

}  // namespace ridgeline::trtexec
