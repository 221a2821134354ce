#include "compiler/imported.h"

#include <algorithm>

#include "base/log.h"

namespace ridgeline::compiler {
namespace {

/// For a size of which nothing is known, until the model takes one.
constexpr int64_t likely_sizes[] = {64, 224, 256, 512, 1024, 3000, 16000, 8, 1};

void check_samples(const Samples& samples, const ShapeRange& range, const ModelOptions& options) {
  for (size_t index = 0; index < (range.is_fixed() ? 1 : samples.size()); ++index) {
    for (const auto& [name, shape] : samples.shapes(index)) {
      if (range.contains(name, shape)) continue;
      if (const auto given = options.shapes.find(name);
          given != options.shapes.end() && options.max_shapes.empty()) {
        throw UserError(
            "--shape makes input '{}' {}, but in sample '{}' it is {}. Leave out --shape, or give samples "
            "of that shape",
            name, shape_text(given->second), samples.name(index), shape_text(shape));
      }
      try {
        range.check(name, shape);
      } catch (const UserError& error) {
        throw UserError("in sample '{}': {}", samples.name(index), error.what());
      }
    }
  }
}

/// `known`, with a size for each that it lacks: its bound if it has one, else 1 for a batch, else `likely`.
InputShapes completed(InputShapes known, const ShapeRange& range, int64_t likely) {
  for (const auto& [name, most] : range.most) {
    Shape& shape = known.try_emplace(name, most.size(), -1).first->second;
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t guess = most[i] != ShapeRange::unbounded ? most[i]
                            : i == 0 && shape.size() > 1     ? 1
                                                             : likely;
      if (shape[i] < 0) shape[i] = std::max(guess, range.least.at(name)[i]);
    }
  }
  return known;
}

auto of_bounds(const auto& work) {
  try {
    return work();
  } catch (const UserError& error) {
    throw UserError("in --min-shape and --max-shape: {}", error.what());
  }
}

/// Imports it at the first likely shapes that it takes. If there are none, the first guess's fault is
/// reported, unless that hid one which two later guesses meet word for word.
void import_at_a_guess(Imported& imported, const OnnxModel& onnx, const InputShapes& known) {
  const ShapeRange& range = imported.range;
  std::vector<std::string> faults;
  const InputShapes first_guess = completed(known, range, likely_sizes[0]);
  for (const int64_t likely : likely_sizes) {
    imported.shapes = completed(known, range, likely);
    if (likely != likely_sizes[0] && imported.shapes == first_guess) break;
    try {
      imported.graph = onnx.import(imported.shapes);
      return;
    } catch (const DependsOnValues& error) {
      imported.obstacle = error.what();
      return;
    } catch (const UserError& error) {
      if (known == first_guess || first_guess == range.most) throw;
      if (!faults.empty() && error.what() == faults[0]) break;
      if (std::ranges::count(faults, error.what()) > 0) throw;
      faults.emplace_back(error.what());
    }
  }
  throw UserError("{}. The model was tried with {}: give shapes that it takes with --shape or --data",
                  faults[0], shapes_text(first_guess));
}

}  // namespace

const Graph& Imported::only_graph() const {
  if (!graph) throw UserError("{}", obstacle);
  return *graph;
}

Imported import_model(const OnnxModel& onnx, const ModelOptions& options,
                      const std::optional<Samples>& samples) {
  const bool has_bounds = !options.min_shapes.empty() || !options.max_shapes.empty();
  const auto in_range = [&](const auto& work) { return has_bounds ? of_bounds(work) : work(); };
  InputShapes known = onnx.settle(options.shapes);
  Imported imported{in_range([&] {
    return range_of(onnx, {options.min_shapes, options.max_shapes, options.shapes,
                           samples ? samples->shapes() : InputShapes()});
  })};
  ShapeRange& range = imported.range;
  range.check(options.shapes);
  bool is_uniform = false;
  if (samples) {
    check_samples(*samples, range, options);
    const std::vector<size_t> order = range.is_fixed() ? std::vector<size_t>{0} : samples->by_size();
    is_uniform =
        std::ranges::all_of(order, [&](size_t index) { return samples->shapes(index) == samples->shapes(); });
    if (options.shapes.empty() || !has_bounds) known = samples->shapes(order[order.size() / 2]);
  }

  const InputShapes first_guess = completed(known, range, likely_sizes[0]);
  for (const int64_t likely : range.is_fixed() ? std::span<const int64_t>() : likely_sizes) {
    imported.shapes = completed(known, range, likely);
    if (likely != likely_sizes[0] && imported.shapes == first_guess) break;
    try {
      imported.graph = onnx.import(range, imported.shapes);
    } catch (const UserError& error) {
      if (imported.obstacle.empty()) imported.obstacle = error.what();
      continue;
    }
    in_range([&] { check_largest(onnx, imported.graph->input_shapes(&Symbol::most)); });
    imported.obstacle.clear();
    return imported;
  }
  if (!range.is_fixed())
    log::detail(fmt::format("The model has no one graph for its range: {}", imported.obstacle));

  if (is_uniform && !has_bounds) range = {first_guess, first_guess};
  if (range.is_fixed()) imported.obstacle.clear();
  if (!range.is_fixed()) in_range([&] { check_largest(onnx, range.most); });
  range.check(first_guess);
  import_at_a_guess(imported, onnx, known);
  if (!imported.obstacle.empty()) onnx.require_output_types();
  return imported;
}

ShapeRange range_for(const OnnxModel& onnx, const Plan& plan, const InputShapes& least,
                     const InputShapes& most) {
  if (least.empty() && most.empty()) return plan.range.value_or(ShapeRange{plan.shapes, plan.shapes});
  return of_bounds([&] {
    const ShapeRange range = range_of(onnx, {.least = least, .most = most, .examples = plan.shapes});
    if (plan.range != range) check_largest(onnx, range.most);
    return range;
  });
}

Graph imported_for(const OnnxModel& onnx, const Plan& plan) {
  return plan.range ? onnx.import(*plan.range, plan.shapes) : onnx.import(plan.shapes);
}

}  // namespace ridgeline::compiler
