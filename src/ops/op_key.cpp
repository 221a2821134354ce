#include "ops/op_key.h"

#include <fmt/compile.h>
#include <ranges>

namespace ridgeline {
namespace {

template <class T>
void append_key(fmt::memory_buffer& text, const T& value) {
  if constexpr (std::is_same_v<T, Op>) {
    text.append(op_name(value));
    std::visit([&](const auto& specific) { append_key(text, specific); }, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    text.append(value);
  } else if constexpr (std::is_same_v<T, Size>) {
    text.append(value.text());
  } else if constexpr (std::is_enum_v<T>) {
    text.append(name_of(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    fmt::format_to(fmt::appender(text), FMT_COMPILE("{}"), value);
  } else {
    text.push_back('(');
    const auto item = [&](const auto& part) {
      append_key(text, part);
      text.push_back(',');
    };
    if constexpr (std::ranges::range<T>) {
      for (const auto& part : value) item(part);
    } else {
      // `fields` also serves to read a record, so it is not const.
      const_cast<T&>(value).fields([&](const char* /*name*/, const auto& field) { item(field); });
    }
    text.push_back(')');
  }
}

}  // namespace

std::string op_key(const Op& op) {
  fmt::memory_buffer text;
  append_key(text, op);
  return fmt::to_string(text);
}

}  // namespace ridgeline
