#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "compiler/options.h"

namespace ridgeline::compiler {

/// One `tune` of a manifest. Its paths are relative to the manifest's folder.
struct ManifestRun {
  /// As the manifest names them. The last two may be "".
  std::string model, shape, target;
  /// Those three joined by dots.
  std::string name;
  std::string engine;
  Path model_file;
  TuneOptions options;
  /// What would follow `ridgeline tune` for the same run. It is only shown.
  std::vector<std::string> arguments;
};

/// Each model at each of its shapes, for each of its targets. `ray_address`, unless it is "", holds wherever
/// the manifest gives none. A fault in the manifest's form is a UserError; its options' values are for `tune`
/// to judge.
std::vector<ManifestRun> read_manifest(const std::filesystem::path& path, const std::string& ray_address);

}  // namespace ridgeline::compiler
