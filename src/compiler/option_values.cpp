#include "compiler/option_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <ranges>

#include "base/error.h"

namespace ridgeline::compiler {
namespace {

std::optional<Shape> read_dimensions(std::string_view text) {
  if (text == "scalar") return Shape{};
  Shape shape;
  for (const auto part : std::views::split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), shape.emplace_back());
    if (error != std::errc() || end != part.end() || shape.back() < 0) return std::nullopt;
  }
  return shape.empty() ? std::nullopt : std::optional(shape);
}

}  // namespace

void add_shape(InputShapes& shapes, const std::string& name, const Shape& shape, std::string_view flag) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    throw UserError("--{} gives '{}' a negative size", flag, name);
  if (shapes.try_emplace(name, shape).first->second != shape)
    throw UserError("--{} gives '{}' two shapes. Give it one", flag, name);
}

void read_shapes(std::string_view text, InputShapes& shapes, std::string_view flag) {
  // A comma ends an entry only after a shape, so names may hold commas too.
  for (size_t end = text.find(',');; end = text.find(',', end + 1)) {
    const std::string_view entry = text.substr(0, end);
    const size_t colon = entry.rfind(':');
    if (const auto shape = colon == entry.npos ? std::nullopt : read_dimensions(entry.substr(colon + 1))) {
      add_shape(shapes, std::string(entry.substr(0, colon)), *shape, flag);
      if (end != text.npos) read_shapes(text.substr(end + 1), shapes, flag);
      return;
    }
    if (end == text.npos)
      throw UserError("--{} '{}' is not NAME:SIZES. Write it as in input:1x3x224x224", flag, text);
  }
}

double parse_number(std::string_view text, std::string_view flag, double low, double high) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin() + (text.starts_with('+') ? 1 : 0), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= low && number <= high) return number;
  throw UserError("{} '{}' is not a number from {} to {}", flag, text, low, high);
}

int64_t parse_size(const std::string& text, std::string_view flag) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit(end, text.data() + text.size());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches = unit == prefix || unit == prefix + "b" || (!prefix.empty() && unit == prefix + "ib");
    if (error == std::errc() && matches && number >= 0 && number < 0x1p62) return std::llround(number);
    number *= 1024;
  }
  throw UserError("{} '{}' is not a size. Write it as in 4096, 64KiB, 256MiB or 1.5GiB", flag, text);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int power = std::min(std::ilogb(static_cast<double>(bytes)) / 10, 4);
  return fmt::format("{:.1f} {}iB", std::ldexp(bytes, -10 * power), "KMGT"[power - 1]);
}

}  // namespace ridgeline::compiler
