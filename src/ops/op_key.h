#pragma once

#include <string>

#include "ops/op.h"

namespace ridgeline {

/// The name and every attribute, in brief. Two operators are equal if their keys are. It is quick, since
/// planning asks for it many times a layer.
std::string op_key(const Op& op);

}  // namespace ridgeline
