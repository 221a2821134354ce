#include "base/shape_range.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace ridgeline {

bool ShapeRange::contains(const std::string& name, const Shape& shape) const {
  return std::ranges::equal(least.at(name), shape, std::less_equal<>()) &&
         std::ranges::equal(shape, most.at(name), std::less_equal<>());
}

void ShapeRange::check(const std::string& name, const Shape& shape) const {
  const Shape &low = least.at(name), &high = most.at(name);
  if (shape.size() != high.size()) {
    throw UserError("input '{}' has shape {}, but the engine takes {} dimensions", name, shape_text(shape),
                    high.size());
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] >= low[i] && shape[i] <= high[i]) continue;
    throw UserError(
        "dimension {} of input '{}' is {}, but the engine takes {}. Build it with a wider --min-shape and "
        "--max-shape",
        i, name, shape[i],
        low[i] == high[i]      ? fmt::format("only {}", low[i])
        : high[i] == unbounded ? fmt::format("{} or more", low[i])
                               : fmt::format("{} to {}", low[i], high[i]));
  }
}

void ShapeRange::check(const InputShapes& shapes) const {
  for (const auto& [name, shape] : shapes) check(name, shape);
}

std::string shapes_text(const InputShapes& shapes) {
  std::vector<std::string> entries;
  for (const auto& [name, shape] : shapes) {
    std::vector<std::string> sizes;
    for (const int64_t size : shape)
      sizes.push_back(size == ShapeRange::unbounded ? "*" : std::to_string(size));
    entries.push_back(fmt::format("{}:{}", name,
                                  sizes.empty() ? shape_text(shape) : fmt::to_string(fmt::join(sizes, "x"))));
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

}  // namespace ridgeline
