#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>

namespace ridgeline {

class Error : public std::runtime_error {
 protected:
  Error(fmt::string_view format, fmt::format_args args);
};

/// Bad input or usage (exit 2). The message names the cause and the remedy.
class UserError : public Error {
 public:
  template <class... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : Error(format, fmt::make_format_args(args...)) {}
};

/// The caller asked a job to stop. The message says what was kept.
class Stopped : public Error {
 public:
  template <class... Args>
  explicit Stopped(fmt::format_string<Args...> format, Args&&... args)
      : Error(format, fmt::make_format_args(args...)) {}
};

/// Our fault, or a library's (exit 1).
class InternalError : public Error {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : Error(format, fmt::make_format_args(args...)) {}
};

}  // namespace ridgeline
