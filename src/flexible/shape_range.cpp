#include "flexible/shape_range.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace ridgeline {

ShapeRange ShapeRange::of(const OnnxModel& model, InputShapes least, const InputShapes& most) {
  ShapeRange range{.most = all_shapes(model, most)};
  std::map<std::string, int64_t> symbols;
  for (const DeclaredPort& input : model.inputs()) {
    if (!least.contains(input.name) || !input.admits(least[input.name])) continue;
    for (size_t i = 0; i < input.symbols.size(); ++i) symbols[input.symbols[i]] = least[input.name][i];
  }
  symbols.erase("");
  for (const DeclaredPort& input : model.inputs()) {
    Shape shape = range.most[input.name];
    for (size_t i = 0; i < shape.size(); ++i) {
      if (input.has_rank && input.shape[i] >= 0) continue;
      const auto known = input.has_rank ? symbols.find(input.symbols[i]) : symbols.end();
      shape[i] = known != symbols.end() ? known->second : std::min<int64_t>(shape[i], 1);
    }
    least.try_emplace(input.name, shape);
  }
  range.least = all_shapes(model, least);
  for (const auto& [name, low] : range.least) {
    if (!std::ranges::equal(low, range.most[name], std::less_equal<>())) {
      throw UserError(
          "the least shape of input '{}', {}, does not fit within its most, {}. Check --min-shape and "
          "--max-shape",
          name, shape_text(low), shape_text(range.most[name]));
    }
  }
  return range;
}

void ShapeRange::check_largest(const OnnxModel& model) const {
  try {
    model.import(most);
  } catch (const DependsOnValues&) {  // NOLINT(bugprone-empty-catch): only a run can tell
  } catch (const UserError& error) {
    throw UserError("the model does not take the largest shapes, {}: {}", shapes_text(most), error.what());
  }
}

void ShapeRange::check(const InputShapes& shapes) const {
  for (const auto& [name, shape] : shapes) {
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
          low[i] == high[i] ? fmt::format("only {}", low[i]) : fmt::format("{} to {}", low[i], high[i]));
    }
  }
}

InputShapes ShapeRange::admit(const OnnxModel& model, const InputShapes& given) const {
  InputShapes all = all_shapes(model, given);
  check(given);
  check(all);
  return all;
}

InputShapes all_shapes(const OnnxModel& model, const InputShapes& given) {
  InputShapes shapes;
  const std::vector<Shape> bound = model.bind(given);
  for (size_t i = 0; i < bound.size(); ++i) shapes[model.inputs()[i].name] = bound[i];
  return shapes;
}

std::string shapes_text(const InputShapes& shapes) {
  std::vector<std::string> entries;
  for (const auto& [name, shape] : shapes) entries.push_back(fmt::format("{}:{}", name, shape_text(shape)));
  return fmt::format("{}", fmt::join(entries, ","));
}

}  // namespace ridgeline
