#pragma once

#include <string>
#include <string_view>

#include "onnx/import.h"

namespace ridgeline::compiler {

// The forms in which options' values are written. `flag` names the option in errors.

/// Refuses a negative size, and a second shape for one name.
void add_shape(InputShapes& shapes, const std::string& name, const Shape& shape, std::string_view flag);
/// Adds "name:1x3x224x224" or "name:scalar". The name may hold colons. Several may be joined by commas.
void read_shapes(std::string_view text, InputShapes& shapes, std::string_view flag);

/// Refuses one outside [low, high], and NaN.
double parse_number(std::string_view text, std::string_view flag, double low, double high);
/// Reads "4096", "64K", "1.5GiB" or "256MB" as bytes, in powers of 1024.
int64_t parse_size(const std::string& text, std::string_view flag);
/// "44.6 MiB"
std::string size_text(int64_t bytes);

}  // namespace ridgeline::compiler
