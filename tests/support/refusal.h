#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace ridgeline::testing {

/// Whether `action` throws a UserError whose message holds each of `phrases`.
inline ::testing::AssertionResult refuses(const std::function<void()>& action,
                                          const std::vector<std::string_view>& phrases) {
  try {
    action();
  } catch (const UserError& error) {
    for (const std::string_view phrase : phrases) {
      if (std::string_view(error.what()).find(phrase) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "\"" << phrase << "\" is not in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "it was accepted";
}

}  // namespace ridgeline::testing
