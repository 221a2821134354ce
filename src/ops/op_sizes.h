#pragma once

#include <functional>

#include "ops/op.h"

namespace ridgeline {

/// Shows each of the operator's attributes that is a Size, always in one order.
void for_each_size(Op& op, const std::function<void(Size&)>& visit);
void for_each_size(const Op& op, const std::function<void(const Size&)>& visit);
/// Whether any of them holds a symbol.
bool has_symbols(const Op& op);

}  // namespace ridgeline
