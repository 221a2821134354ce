#include "flexible/shape_range.h"

#include <algorithm>

namespace ridgeline {

ShapeRange range_of(const OnnxModel& model, const GivenShapes& given) {
  for (const InputShapes* shapes : {&given.least, &given.most, &given.fixed}) {
    for (const auto& [name, shape] : *shapes) check_size(shape, fmt::format("input '{}'", name));
  }
  const InputShapes least = model.settle(given.least), most = model.settle(given.most),
                    fixed = model.settle(given.fixed);
  ShapeRange range;
  for (const DeclaredPort& input : model.inputs()) {
    const auto has = [&](const InputShapes* shapes) { return shapes->contains(input.name); };
    const std::array sources{&most, &least, &fixed, &given.examples};
    const auto* const source = std::ranges::find_if(sources, has);
    if (source == sources.end()) model.bind(given.fixed);  // It says what to give.
    const size_t rank = (*source)->at(input.name).size();
    const auto size_in = [&](const InputShapes& shapes, size_t axis) {
      return has(&shapes) && shapes.at(input.name).size() == rank ? shapes.at(input.name)[axis] : -1;
    };
    Shape &low = range.least[input.name], &high = range.most[input.name];
    for (size_t axis = 0; axis < rank; ++axis) {
      const bool is_fixed = size_in(least, axis) < 0 && size_in(most, axis) < 0 && size_in(fixed, axis) >= 0;
      low.push_back(std::max<int64_t>(size_in(is_fixed ? fixed : least, axis), 0));
      high.push_back(is_fixed                  ? low.back()
                     : size_in(most, axis) < 0 ? ShapeRange::unbounded
                                               : size_in(most, axis));
    }
    if (!std::ranges::equal(low, high, std::less_equal<>()) ||
        (has(&least) && least.at(input.name).size() != rank)) {
      throw UserError(
          "the least shape of input '{}', {}, does not fit within its most, {}. Check --min-shape and "
          "--max-shape",
          input.name, shape_text(least.at(input.name)), shape_text(high));
    }
  }
  return range;
}

void check_largest(const OnnxModel& model, const InputShapes& most) {
  const auto is_unbounded = [](const auto& entry) {
    return std::ranges::max(with_rank(entry.second, 1)) >= ShapeRange::unbounded;
  };
  try {
    if (std::ranges::none_of(most, is_unbounded)) model.import(most);
  } catch (const DependsOnValues&) {  // NOLINT(bugprone-empty-catch): only a run can tell
  } catch (const UserError& error) {
    throw UserError("the model does not take the largest shapes, {}: {}", shapes_text(most), error.what());
  }
}

InputShapes admitted(const ShapeRange& range, const OnnxModel& model, const InputShapes& given) {
  InputShapes all = all_shapes(model, given);
  range.check(given);
  range.check(all);
  return all;
}

InputShapes all_shapes(const OnnxModel& model, const InputShapes& given) {
  InputShapes shapes;
  const std::vector<Shape> bound = model.bind(given);
  for (size_t i = 0; i < bound.size(); ++i) shapes[model.inputs()[i].name] = bound[i];
  return shapes;
}

}  // namespace ridgeline
