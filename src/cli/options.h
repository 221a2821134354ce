#pragma once

#include <optional>
#include <string>
#include <vector>

#include "builder/builder.h"
#include "cli/command.h"
#include "cli/output_files.h"
#include "data/samples.h"
#include "flexible/shape_range.h"

namespace ridgeline::cli {

/// --device and --threads.
struct DeviceFlags {
  /// As `open_device` takes it.
  std::string name;
  int threads = 0;

  void declare(Parser& parser);
};

/// What the commands that run an engine share: the engine itself, --device and --threads.
struct EngineFlags {
  std::string engine;
  DeviceFlags device;

  void declare(Parser& parser);
};

/// --min-shape and --max-shape.
struct RangeFlags {
  std::vector<std::string> least, most;

  void declare(Parser& parser);
  /// Nothing without them.
  std::optional<ShapeRange> range(const OnnxModel& onnx) const;
};

/// The samples in `folder`, which must have exactly the types and shapes of `graph`'s ports.
Samples samples_for(const Graph& graph, const std::string& folder);

/// What the commands that compile a model share: the model itself, --data, --shape, --workspace,
/// --deterministic, --timing-cache, --database, --device and --threads.
struct ModelFlags {
  std::string model;
  std::string data;
  std::vector<std::string> shapes;
  std::string workspace;
  bool deterministic = false;
  std::string timing_cache;
  std::string database;
  DeviceFlags device;

  void declare(Parser& parser);

  BuildOptions build_options() const;
  /// Nothing without --data.
  std::optional<Samples> samples(const OnnxModel& onnx) const;
  /// Those of --shape, and of the samples for the other inputs. If the two disagree it is a UserError.
  InputShapes input_shapes(const std::optional<Samples>& samples) const;
};

/// Reads "name:1x3x224x224" or "name:scalar". The name may hold colons. Several may be joined by commas.
InputShapes parse_shapes(const std::vector<std::string>& texts);

/// Reads "4096", "64K", "1.5GiB" or "256MB" as bytes, in powers of 1024. `flag` names it in errors.
int64_t parse_size(const std::string& text, std::string_view flag);
/// "44.6 MiB"
std::string size_text(int64_t bytes);

/// No deadline, and every few seconds a line on standard error: "`verb` 3 of 8 `things`".
Pacing logged_progress(std::string verb = "Measured", std::string things = "problems");

}  // namespace ridgeline::cli
