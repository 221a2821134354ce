#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ridgeline/errors.h"

namespace ridgeline::api {

enum class LogLevel : uint8_t { detail, note, warning };

/// Gets each message as one line, on whichever thread has it. It must not throw, or call Ridgeline.
using Logger = std::function<void(LogLevel level, std::string_view line)>;

/// For the whole process. With an empty one, as at the start, messages go to standard error.
void set_logger(Logger logger);

}  // namespace ridgeline::api
