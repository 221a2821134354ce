#include "onnx/bind_shapes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "onnx/limits.h"

namespace ridgeline {

std::string DeclaredPort::shape_text() const {
  if (!has_rank) return "any shape";
  std::vector<std::string> sizes;
  for (size_t i = 0; i < shape.size(); ++i) {
    const bool named = i < symbols.size() && !symbols[i].empty();
    sizes.push_back(shape[i] >= 0 ? std::to_string(shape[i]) : named ? symbols[i] : "?");
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

bool DeclaredPort::admits(const Shape& actual) const {
  return !has_rank || std::ranges::equal(shape, actual, [](int64_t fixed, int64_t size) {
    return fixed < 0 || fixed == size;
  });
}

namespace importer {
namespace {

using Symbols = std::map<std::string, int64_t>;

void check_names(const std::vector<DeclaredPort>& inputs, const InputShapes& given) {
  std::vector<std::string> names;
  for (const DeclaredPort& input : inputs) names.push_back(input.name);
  for (const auto& [name, shape] : given) {
    if (std::ranges::count(names, name) > 0) continue;
    if (names.empty()) throw UserError("a shape is given for '{}', but the model has no inputs", name);
    throw UserError(
        "a shape is given for '{}', which is not an input. Did you mean '{}'? The inputs are '{}'", name,
        nearest_name(name, names), fmt::join(names, "', '"));
  }
}

void learn_symbols(const DeclaredPort& input, const Shape& shape, Symbols& symbols) {
  if (!input.admits(shape)) {
    throw UserError("input '{}' is given shape {}, but the model declares {}. Give {}", input.name,
                    shape_text(shape), input.shape_text(),
                    shape.size() == input.shape.size()
                        ? "the fixed sizes as they are, or export the model with those axes dynamic"
                        : fmt::format("{} dimensions", input.shape.size()));
  }
  for (size_t i = 0; i < input.symbols.size(); ++i) {
    if (input.symbols[i].empty() || std::ranges::count(input.symbols, input.symbols[i]) > 1) continue;
    // Names are hints, so one that is given two sizes settles no other input.
    int64_t& size = symbols.try_emplace(input.symbols[i], shape[i]).first->second;
    if (size != shape[i]) size = -1;
  }
}

/// Sizes that stay open are -1.
Shape substituted(const DeclaredPort& input, const Symbols& symbols) {
  Shape shape = input.shape;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (const auto found = symbols.find(input.symbols[i]); found != symbols.end()) shape[i] = found->second;
  }
  return shape;
}

}  // namespace

InputShapes settled_shapes(const std::vector<DeclaredPort>& inputs, const InputShapes& given) {
  check_names(inputs, given);
  Symbols symbols;
  for (const DeclaredPort& input : inputs) {
    if (given.contains(input.name)) learn_symbols(input, given.at(input.name), symbols);
  }
  InputShapes shapes = given;
  for (const DeclaredPort& input : inputs) {
    if (input.has_rank) shapes.try_emplace(input.name, substituted(input, symbols));
  }
  return shapes;
}

std::vector<Shape> bind_shapes(const std::vector<DeclaredPort>& inputs, const InputShapes& given) {
  const InputShapes settled = settled_shapes(inputs, given);
  std::vector<Shape> shapes;
  std::vector<std::string> open, flags;
  for (const DeclaredPort& input : inputs) {
    Shape shape = settled.contains(input.name) ? settled.at(input.name) : Shape{-1};
    if (!given.contains(input.name) && std::ranges::count(shape, -1) > 0) {
      std::ranges::replace(shape, -1, 1);
      open.push_back(fmt::format("input '{}' has {}", input.name, input.shape_text()));
      flags.push_back(fmt::format("--shape {}:{}", input.name, shape_text(shape)));
    }
    check_size(shape, fmt::format("input '{}'", input.name));
    shapes.push_back(std::move(shape));
  }
  if (!open.empty()) {
    throw UserError("the model leaves sizes open: {}. Give samples with --data, or your own sizes as in {}",
                    fmt::join(open, ", "), fmt::join(flags, " "));
  }
  return shapes;
}

}  // namespace importer
}  // namespace ridgeline
