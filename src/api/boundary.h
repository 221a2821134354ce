#pragma once

#include <filesystem>
#include <new>

#include "api/fork_guard.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ridgeline/tensor.h"

// Between the public types and the inner ones.

namespace ridgeline::api {

constexpr DType inner_type(Type type) { return static_cast<DType>(type); }
constexpr Type public_type(DType type) { return static_cast<Type>(type); }
static_assert(inner_type(Type::boolean) == DType::boolean);

/// Calls `work`, and turns what it throws into the public errors.
auto guarded(const auto& work) {
  const ForkGuard guard;
  try {
    return work();
  } catch (const UserError& error) {
    throw InputError(error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    throw InputError(error.what());
  } catch (const ridgeline::Error& error) {
    throw Error(error.what());
  }
}

}  // namespace ridgeline::api
