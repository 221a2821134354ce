#pragma once

#include <stdexcept>

namespace ridgeline {
namespace api {

/// All that Ridgeline throws, but for std::bad_alloc when the host or the device is full.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad input or usage. The message names the cause, and whatever was called stays usable.
class InputError : public Error {
 public:
  using Error::Error;
};

/// No route meets the tolerance and the other constraints.
class NoEligibleRoute : public Error {
 public:
  using Error::Error;
};

/// A job's stop token was set. The message says what was written.
class Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace api

// Ridgeline's own code has other uses for these names.
#ifndef RIDGELINE_INTERNAL
using namespace api;
#endif

}  // namespace ridgeline
