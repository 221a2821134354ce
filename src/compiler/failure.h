#pragma once

#include <cstdint>
#include <string>

namespace ridgeline::compiler {

/// How a job ended. These are the command's exit codes.
enum class Exit : uint8_t { done = 0, our_fault = 1, bad_input = 2, no_route = 3 };

struct Failure {
  Exit code;
  std::string message;
};

/// Of the std::exception that is being handled.
Failure current_failure();

}  // namespace ridgeline::compiler
