#include "ir/op_json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/stored_json.h"

namespace ridgeline {
namespace {

using nlohmann::json;

template <class T>
concept Record = requires(T record) { record.fields([](const char*, auto&) {}); };

template <class T>
json write(const T& value) {
  if constexpr (Record<T>) {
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
  } else if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    json list = json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  }
}

template <class T>
void read(const json& source, T& value) {
  if constexpr (Record<T>) {
    value.fields([&](const char* name, auto& field) {
      if (source.contains(name)) read(source.at(name), field);
    });
  } else if constexpr (std::is_enum_v<T>) {
    value = stored::enum_of<T>(source);
  } else if constexpr (std::is_floating_point_v<T>) {
    value = stored::real_of(source);
  } else if constexpr (std::is_same_v<T, bool>) {
    value = source.get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    value = stored::integer_of<T>(source);
  } else {
    for (const json& item : source) read(item, value.emplace_back());
  }
}

template <size_t index = 0>
Op default_op(std::string_view name) {
  if constexpr (index == std::variant_size_v<Op>) {
    throw UserError("unknown operator '{}'", name);
  } else {
    using Candidate = std::variant_alternative_t<index, Op>;
    return name == Candidate::name ? Op(Candidate{}) : default_op<index + 1>(name);
  }
}

}  // namespace

json op_to_json(const Op& op) {
  json object = std::visit([](const auto& specific) { return write(specific); }, op);
  object["op"] = op_name(op);
  return object;
}

Op op_from_json(const json& json) {
  Op op = default_op(json.at("op").get<std::string>());
  std::visit([&](auto& specific) { read(json, specific); }, op);
  return op;
}

std::string op_text(const Op& op) { return op_to_json(op).dump(); }

}  // namespace ridgeline
