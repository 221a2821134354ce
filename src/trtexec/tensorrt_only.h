#pragma once

#include <span>
#include <string>
#include <string_view>

// The flags and files that only TensorRT has, and what comes nearest to each.

namespace ridgeline::trtexec {

struct ForeignFlag {
  std::string_view name;
  /// Whether the command does what was asked without it. The others are refused.
  bool harmless;
  std::string_view advice;
};
std::span<const ForeignFlag> foreign_flags();
/// Whether one of those, with this value, is the same as leaving it out.
bool asks_for_nothing(std::string_view flag, std::string_view value);

// Each throws a UserError for a file of TensorRT's, and leaves any other fault to the file's reader.
void refuse_tensorrt_engine(const std::string& path);
void refuse_tensorrt_timing_cache(const std::string& path);

}  // namespace ridgeline::trtexec
