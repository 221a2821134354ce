#pragma once

#include <string_view>

/// Messages for the user. All go to standard error, from any thread, each as one `printable` line.
namespace ridgeline::log {

/// Shown only after `set_verbose(true)`.
void detail(std::string_view message);
void note(std::string_view message);
void warning(std::string_view message);
void set_verbose(bool verbose);
bool verbose();

}  // namespace ridgeline::log
