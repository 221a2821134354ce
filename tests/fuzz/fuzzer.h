#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace ridgeline::fuzz {

/// Each target defines it. Refusing the input with a UserError is right, and any other exception a finding.
void attempt(std::string_view input);

/// For what must hold of an input that was accepted.
inline void require(bool holds, std::string_view what) {
  if (!holds) throw InternalError("it is not true that {}", what);
}

/// The result of `read`, which is given what Ridgeline itself wrote and so may not refuse it.
template <class Read>
auto reread(Read read) {
  try {
    return read();
  } catch (const UserError& error) {
    throw InternalError("what was written is refused: {}", error.what());
  }
}

}  // namespace ridgeline::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): a target is one source file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    ridgeline::fuzz::attempt({reinterpret_cast<const char*>(data), size});
  } catch (const ridgeline::UserError&) {
    return 0;
  }
  return 0;
}
