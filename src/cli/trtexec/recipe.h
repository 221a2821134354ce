#pragma once

#include <filesystem>

#include "cli/options.h"
#include "cli/trtexec/tensors.h"
#include "knobs/expression.h"

namespace ridgeline::cli::trtexec {

/// A temporary folder, which goes with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// --device and --threads, as the other commands take them.
DeviceFlags device_from(const Flags& flags);

/// What trtexec's build flags mean for one model on one device, in the terms of `build` and `tune`.
struct Recipe {
  /// `asked` is the user's route or expression. It refuses any file to be written that is one to be read.
  Recipe(const Flags& flags, Expression asked);

  /// Those that `build` and `tune` share. The samples are written to `scratch`.
  std::vector<std::string> arguments(const Scratch& scratch, bool for_sweep) const;

  const Flags& flags;
  std::shared_ptr<const OnnxModel> onnx;
  DeviceFlags device;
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
  void write_samples(const std::filesystem::path& folder, bool with_references) const;
};

}  // namespace ridgeline::cli::trtexec
