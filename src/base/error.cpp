#include "base/error.h"

#include <fmt/format.h>

namespace ridgeline {

Error::Error(fmt::string_view format, fmt::format_args args)
    : std::runtime_error(fmt::vformat(format, args)) {}

}  // namespace ridgeline
