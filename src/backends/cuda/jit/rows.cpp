#include <algorithm>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/split_axes.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

SplitAxes rows_of(const Problem& problem) {
  const Operand& x = *problem.inputs[0];
  const Norm* norm = main_as<Norm>(problem.op);
  SplitAxes split{sizes_of(x)};
  for (const int64_t axis : order_of(x)) {
    const bool in_row = norm != nullptr ? axis >= norm->axis : axis == std::get<Softmax>(problem.op).axis;
    (in_row ? split.column_axes : split.row_axes).push_back(axis);
  }
  return split;
}

/// Those of each input that there is, and then of each output.
std::vector<SplitAxes::Places> all_places(const Problem& problem, const SplitAxes& split) {
  std::vector<SplitAxes::Places> places;
  places.reserve(problem.inputs.size() + problem.outputs.size());
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input) places.push_back(split.places_of(*input));
  }
  for (const Operand& output : problem.outputs) places.push_back(split.places_of(output));
  return places;
}

int64_t usable_vector(const std::vector<SplitAxes::Places>& places, int64_t vector) {
  for (const SplitAxes::Places& one : places) vector = vector_within(vector, one.columns.run().unit);
  return vector;
}

/// `second` is the name of the second output.
Stage finish_rows(Source& source, const Request& request, std::string_view second) {
  const Problem& problem = request.problem;
  const SplitAxes split = rows_of(problem);
  const std::vector<SplitAxes::Places> places = all_places(problem, split);
  const int64_t vector = usable_vector(places, power_setting(request.tactic, "vector", 1, 8));
  const int64_t block = power_setting(request.tactic, "block", 32, 1024);
  const int64_t threads = power_setting(request.tactic, "threads", 1, block);
  source.number("ROWS", split.rows().value);
  source.size("COLUMNS", split.columns());
  if (source.passes(split.columns())) source.define("ANY_COLUMNS", "1");
  source.constant("V", vector);
  source.constant("THREADS", threads);
  auto next = places.begin();
  const auto access = [&](std::string_view macro, std::string_view call, std::string_view name) {
    source.append("#define ", macro, name, "(row, column, values) ",
                  next++->access(source, call, name, true, vector, "values"), "\n");
  };
  constexpr std::string_view inputs[] = {"x", "scale", "bias", "residual", "output_scales", "output_zero"};
  for (size_t i = 0; i < std::size(inputs); ++i) {
    source.bind_input(inputs[i], i);
    if (problem.input(i) != nullptr) access("LOAD_", "load", inputs[i]);
  }
  const std::string_view outputs[] = {"y", second, "floats"};
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    source.bind_output(outputs[i], i);
    access("STORE_", "store_result", outputs[i]);
  }
  return source.finish(kernel_file("rows"), ceil_div(split.rows().value, block / threads), block);
}

}  // namespace

Stage stage_of(const FusedNorm& fused, const Request& request) {
  const Norm& op = fused.norm;
  Source source(request.problem, request.tactic, request.target);
  source.epilogue();
  source.constant("CENTRED", op.kind == Norm::Kind::layer ? 1 : 0);
  const auto is_known = [&](size_t index) {
    return request.problem.input(index) == nullptr || request.input(index).constant;
  };
  source.constant("CONSTANT_AFFINE", is_known(Norm::scale) && is_known(Norm::bias) ? 1 : 0);
  source.real_constant("EPSILON", op.epsilon);
  return finish_rows(source, request, fused.keep_sum ? "sum" : "floats");
}

Stage stage_of(const Softmax& op, const Request& request) {
  Source source(request.problem, request.tactic, request.target);
  source.define("SOFTMAX", "1");
  source.constant("LOG", op.log ? 1 : 0);
  return finish_rows(source, request, "");
}

Offer offer_rows(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target) {
  const SplitAxes split = rows_of(problem);
  const auto widest = static_cast<int64_t>(16 / size_of(problem.inputs[0]->type));
  const bool few_rows = split.rows().value < int64_t{target.multiprocessors} * 8;
  Offer offer;
  for (const int64_t wanted : choices(knobs.number(knobs::vector_width), {widest, widest / 2})) {
    const int64_t vector = usable_vector(all_places(problem, split), wanted);
    // With many rows, a thread takes up to four vectors. With few, a row is spread as far as it goes.
    const auto threads_for = [&](int64_t each) {
      return std::clamp<int64_t>(power_above(ceil_div(split.columns().value / vector, each)),
                                 split.columns().open ? 32 : 1, 1024);
    };
    const Shape spreads{threads_for(few_rows ? 1 : 4), threads_for(few_rows ? 4 : 2)};
    for (const int64_t threads : choices(knobs.number(knobs::row_threads), spreads)) {
      const int64_t usual =
          block_worth_starting(few_rows ? 32 : 128, split.rows().value * threads, problem, target);
      const int64_t block = std::max(threads, knobs.number(knobs::block_size).value_or(usual));
      add_candidate(offer, base, {{"vector", vector}, {"threads", threads}, {"block", block}},
                    threads <= 32 ? "lanes of one warp for each row, which meet by shuffles"
                                  : "several warps for each row, which meet in shared memory");
    }
  }
  return offer;
}

}  // namespace ridgeline::cuda
