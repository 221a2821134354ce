#pragma once

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/text.h"

// How stored files hold what JSON cannot, and read back exactly what was written.

namespace ridgeline::stored {

/// What the library says is wrong, without its code: "parse error at line 3, column 7: ...".
inline std::string_view fault_of(const nlohmann::json::exception& error) {
  const std::string_view words = error.what();
  return words.substr(words.find("] ") + 2);
}

/// The library's own conversion would round 2.5 and wrap what does not fit.
template <class Integer = int64_t>
Integer integer_of(const nlohmann::json& json) {
  const bool fits = json.is_number_unsigned()
                        ? std::in_range<Integer>(json.get<uint64_t>())
                        : json.is_number_integer() && std::in_range<Integer>(json.get<int64_t>());
  if (!fits)
    throw UserError("{} is no integer within range", json.is_number() ? json.dump() : json.type_name());
  return json.get<Integer>();
}

template <class Integer = int64_t>
std::vector<Integer> integers_of(const nlohmann::json& json) {
  std::vector<Integer> values;
  for (const nlohmann::json& item : json.get_ref<const nlohmann::json::array_t&>()) {
    values.push_back(integer_of<Integer>(item));
  }
  return values;
}

/// A string, or the list of its bytes if it is not UTF-8.
inline nlohmann::json text(const std::string& value) {
  nlohmann::json result = value;
  try {
    result.dump();
  } catch (const nlohmann::json::type_error&) {
    result = std::vector<unsigned char>(value.begin(), value.end());
  }
  return result;
}

inline std::string text_of(const nlohmann::json& json) {
  if (!json.is_array()) return json.get<std::string>();
  const auto bytes = integers_of<unsigned char>(json);
  return {bytes.begin(), bytes.end()};
}

inline nlohmann::json texts(const std::vector<std::string>& values) {
  nlohmann::json list = nlohmann::json::array();
  for (const std::string& value : values) list.push_back(text(value));
  return list;
}

inline std::vector<std::string> texts_of(const nlohmann::json& json) {
  std::vector<std::string> values;
  for (const nlohmann::json& item : json) values.push_back(text_of(item));
  return values;
}

/// A number, or "inf", "-inf" or "nan".
inline nlohmann::json real(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : std::to_string(value);
}

inline double real_of(const nlohmann::json& json) {
  if (!json.is_string()) return json.get<double>();
  const double value = real_from(json.get<std::string>());
  if (std::isnan(value) && json != "nan") throw UserError("{} is no number", json.dump());
  return value;
}

template <class Enum>
Enum enum_of(const nlohmann::json& json) {
  const auto names = names_of(Enum{});
  const auto found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) throw UserError("{} is not known to this release", json.dump());
  return static_cast<Enum>(found - names.begin());
}

}  // namespace ridgeline::stored
