#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ridgeline::compiler {

enum class FileKind : uint8_t {
  engine,
  plan,
  study,
  timing_cache,
  database,
  report,
  trace,
  times,
  layer_times,
  layer_list,
  output_values,
  sweep,
  output_index
};

struct OutputFile {
  FileKind kind;
  /// One that is empty is passed over.
  std::string path;
};

/// Whether the file is of that kind, by its contents.
bool is_of_kind(const std::string& path, FileKind kind);

/// Throws a UserError at once if one of `outputs` cannot be written, would replace a file of another kind, or
/// is the same file as another of them or as one of `inputs`.
void check_outputs(const std::vector<OutputFile>& outputs, const std::vector<std::string>& inputs);

}  // namespace ridgeline::compiler
