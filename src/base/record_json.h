#pragma once

#include "base/stored_json.h"

// JSON for plain structs that list their members in `fields`.

namespace ridgeline::stored {

template <class T>
concept Record = requires(T record) { record.fields([](const char*, auto&) {}); };

/// Specialise it, with `write` and `read`, for a field of any other type.
template <class T>
struct Coded;
template <class T>
concept HasCode = requires(const T& value) { Coded<T>::write(value); };

/// A record's fields that have their defaults are left out.
template <class T>
nlohmann::json write(const T& value) {
  using nlohmann::json;
  if constexpr (HasCode<T>) {
    return Coded<T>::write(value);
  } else if constexpr (Record<T>) {
    const auto all_fields = [](T record) {
      json object = json::object();
      record.fields([&](const char* name, auto& field) { object[name] = write(field); });
      return object;
    };
    static const json defaults = all_fields(T{});
    json object = all_fields(value);
    for (const auto& [name, initial] : defaults.items()) {
      if (object[name] == initial && object[name].dump() == initial.dump()) object.erase(name);  // -0.0 stays
    }
    return object;
  } else if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::isfinite(value) ? json(value) : json(std::to_string(value));  // JSON has no inf or NaN
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else {
    json list = json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  }
}

/// A field that the record lacks is a UserError, since to skip it would change the meaning.
template <class T>
void read(const nlohmann::json& source, T& value) {
  if constexpr (HasCode<T>) {
    value = Coded<T>::read(source);
  } else if constexpr (Record<T>) {
    size_t known = 0;
    value.fields([&](const char* name, auto& field) {
      if (!source.contains(name)) return;
      read(source.at(name), field);
      ++known;
    });
    if (!source.is_object() || known != source.size())
      throw UserError("{:.200} has a field that this release lacks", source.dump());
  } else if constexpr (std::is_enum_v<T>) {
    value = enum_of<T>(source);
  } else if constexpr (std::is_floating_point_v<T>) {
    value = real_of(source);
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string>) {
    value = source.get<T>();
  } else if constexpr (std::is_integral_v<T>) {
    value = integer_of<T>(source);
  } else {
    for (const nlohmann::json& item : source) read(item, value.emplace_back());
  }
}

}  // namespace ridgeline::stored
