#include <algorithm>
#include <bit>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/split_axes.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

SplitAxes rows_of(const Problem& problem) {
  const Operand& x = *problem.inputs[0];
  const Norm* norm = main_as<Norm>(problem.op);
  SplitAxes split{x.shape};
  for (const int64_t axis : dimension_order(x.shape, x.layout)) {
    const bool in_row = norm != nullptr ? axis >= norm->axis : axis == std::get<Softmax>(problem.op).axis;
    (in_row ? split.column_axes : split.row_axes).push_back(axis);
  }
  return split;
}

int64_t usable_vector(const Problem& problem, const SplitAxes& split, int64_t vector) {
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input) vector = vector_within(vector, split.run(*input, split.column_axes));
  }
  for (const Operand& output : problem.outputs)
    vector = vector_within(vector, split.run(output, split.column_axes));
  return vector;
}

Stage finish_rows(Source& source, const Request& request) {
  const Problem& problem = request.problem;
  const SplitAxes split = rows_of(problem);
  const int64_t vector = usable_vector(problem, split, power_setting(request.tactic, "vector", 1, 8));
  const int64_t block = power_setting(request.tactic, "block", 32, 1024);
  const int64_t threads = power_setting(request.tactic, "threads", 1, block);
  source.number("ROWS", split.rows());
  source.constant("COLUMNS", split.columns());
  source.constant("V", vector);
  source.constant("THREADS", threads);
  const auto access = [&](std::string_view macro, std::string_view call, std::string_view name,
                          const Operand& operand) {
    source.define(fmt::format("{}_{}(row, column, values)", macro, name),
                  fmt::format("{}{}({} + {}, values)", call, split.access(operand, split.column_axes, vector),
                              name, split.offset(source, operand)));
  };
  constexpr std::string_view inputs[] = {"x", "scale", "bias", "residual", "output_scales", "output_zero"};
  for (size_t i = 0; i < std::size(inputs); ++i) {
    source.bind_input(inputs[i], i);
    if (problem.input(i) != nullptr) access("LOAD", "load", inputs[i], request.input(i));
  }
  const std::optional<FusedNorm> norm = FusedNorm::of(problem.op);
  const std::string_view outputs[] = {"y", norm && norm->keep_sum ? "sum" : "floats", "floats"};
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    source.bind_output(outputs[i], i);
    access("STORE", "store_result", outputs[i], problem.outputs[i]);
  }
  return source.finish(kernel_file("rows"), ceil_div(split.rows(), block / threads), block);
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
  return finish_rows(source, request);
}

Stage stage_of(const Softmax& op, const Request& request) {
  Source source(request.problem, request.tactic, request.target);
  source.define("SOFTMAX", "1");
  source.constant("LOG", op.log ? 1 : 0);
  return finish_rows(source, request);
}

Offer offer_rows(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target) {
  const SplitAxes split = rows_of(problem);
  const auto widest = static_cast<int64_t>(16 / size_of(problem.inputs[0]->type));
  const bool few_rows = split.rows() < int64_t{target.multiprocessors} * 8;
  Offer offer;
  for (const int64_t wanted : choices(knobs.number(knobs::vector_width), {widest, widest / 2})) {
    const int64_t vector = usable_vector(problem, split, wanted);
    // With many rows, a thread takes up to four vectors. With few, a row is spread as far as it goes.
    const auto threads_for = [&](int64_t each) {
      return std::min<int64_t>(std::bit_ceil<uint64_t>(ceil_div(split.columns() / vector, each)), 1024);
    };
    const Shape spreads{threads_for(few_rows ? 1 : 4), threads_for(few_rows ? 4 : 2)};
    for (const int64_t threads : choices(knobs.number(knobs::row_threads), spreads)) {
      const int64_t usual =
          block_worth_starting(few_rows ? 32 : 128, split.rows() * threads, problem, target);
      const int64_t block = std::max(threads, knobs.number(knobs::block_size).value_or(usual));
      add_candidate(offer, base, {{"vector", vector}, {"threads", threads}, {"block", block}},
                    threads <= 32 ? "lanes of one warp for each row, which meet by shuffles"
                                  : "several warps for each row, which meet in shared memory");
    }
  }
  return offer;
}

}  // namespace ridgeline::cuda
