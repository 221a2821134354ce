#pragma once

#include "base/record_json.h"
#include "base/size.h"

namespace ridgeline {

/// A fixed size is a number. Any other is a list of terms, each a factor and then its atoms. An atom is its
/// kind and then its operands, which for a symbol are its id, its least, its most and its typical value.
template <>
struct stored::Coded<Size> {
  static nlohmann::json write(const Size& size);
  static Size read(const nlohmann::json& source, int depth = 0);
};

}  // namespace ridgeline
