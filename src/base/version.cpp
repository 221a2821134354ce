#include "base/version.h"

namespace ridgeline {

std::string_view version() { return RIDGELINE_VERSION; }

}  // namespace ridgeline
