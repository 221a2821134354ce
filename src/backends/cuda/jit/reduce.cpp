#include <algorithm>
#include <bit>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/split_axes.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

/// The bytes of a block's partial results, which are at most 16 each, must fit static shared memory.
constexpr int64_t most_partials = 2048;

bool finds_index(const Reduce& op) {
  return op.kind == Reduce::Kind::arg_max || op.kind == Reduce::Kind::arg_min;
}

/// A row for each result, and a column for each of its terms.
struct Reduction : SplitAxes {
  /// Whether a result's terms are neighbours in memory, rather than the results.
  bool inner = false;

  Reduction(const Reduce& op, const Operand& x) : SplitAxes{sizes_of(x)} {
    for (const int64_t axis : order_of(x)) {
      const bool reduced = std::ranges::find(op.axes, axis) != op.axes.end();
      (reduced ? column_axes : row_axes).push_back(axis);
      if (!sizes[axis].is(1)) inner = reduced;
    }
  }

  int64_t usable_vector(const Problem& problem, int64_t vector) const {
    const Places x = places_of(*problem.inputs[0]);
    if (inner) return vector_within(vector, x.columns.run().unit);
    return vector_within(vector_within(vector, x.rows.run().unit),
                         places_of(problem.outputs[0]).rows.run().unit);
  }
};

struct Tiling {
  bool inner;
  int64_t vector, across, along, split;
  Extent length;
};

Source start(const Reduce& op, const Request& request, const Reduction& reduction, const Tiling& tiling) {
  Source source(request.problem, request.tactic, request.target);
  source.define("W", wide_name(request.input().type));
  source.shared_size("OUTPUTS", reduction.rows());
  source.shared_size("LENGTH", tiling.length);
  source.constant("INNER", tiling.inner ? 1 : 0);
  source.constant("V", tiling.vector);
  source.constant("ACROSS", tiling.across);
  source.constant("ALONG", tiling.along);
  source.constant("SPLIT", tiling.split);
  const auto combine = [&](std::string_view function, std::string_view identity) {
    source.define("COMBINE", function);
    source.define("IDENTITY", identity);
  };
  switch (op.kind) {
    case Reduce::Kind::sum:
    case Reduce::Kind::mean: combine("fn_add", "W(0)"); break;
    case Reduce::Kind::prod: combine("fn_mul", "W(1)"); break;
    case Reduce::Kind::max:
    case Reduce::Kind::arg_max: combine("fn_max", "lowest<W>()"); break;
    case Reduce::Kind::min:
    case Reduce::Kind::arg_min: combine("fn_min", "highest<W>()"); break;
  }
  if (finds_index(op))
    source.define("BETTER(a, b)", op.kind == Reduce::Kind::arg_max ? "((a) > (b))" : "((a) < (b))");
  return source;
}

Stage finish(const Source& source, const Reduction& reduction, const Tiling& tiling) {
  const int64_t results = tiling.across * (tiling.inner ? 1 : tiling.vector);
  Stage stage = source.finish(kernel_file("reduce"), ceil_div(reduction.rows().value, results),
                              tiling.across * tiling.along);
  stage.blocks_y = tiling.split;
  return stage;
}

void read_input(Source& source, const Request& request, const Reduction& reduction, const Tiling& tiling) {
  source.bind_input("x", 0);
  source.define(
      "LOAD_x(row, column, to)",
      reduction.places_of(request.input()).access(source, "load", "x", tiling.inner, tiling.vector, "to"));
}

void write_output(Source& source, const Reduce& op, const Request& request, const Reduction& reduction,
                  const Tiling& tiling) {
  source.bind_output("y");
  source.define("FINISH(value)", op.kind == Reduce::Kind::mean
                                     ? text("fn_div(value, W(", source.size_text(reduction.columns()), "))")
                                     : "value");
  source.define("STORE_y(row, part, from)",
                reduction.places_of(request.output())
                    .access(source, "store", "y", false, tiling.inner ? 1 : tiling.vector, "from"));
}

}  // namespace

Recipe recipe_of(const Reduce& op, const Request& request) {
  const Reduction reduction(op, request.input());
  const Tactic& tactic = request.tactic;
  Tiling tiling{reduction.inner,
                reduction.usable_vector(request.problem, power_setting(tactic, "vector", 1, 8))};
  tiling.across = power_setting(tactic, "across", 1, 1024 / tiling.vector);
  tiling.along = power_setting(
      tactic, "along", 1,
      std::min<int64_t>(1024, most_partials / (tiling.inner ? 1 : tiling.vector)) / tiling.across);
  tiling.split = power_setting(tactic, "split", 1, finds_index(op) ? 1 : 1024);
  tiling.length = reduction.columns();
  Source source = start(op, request, reduction, tiling);
  read_input(source, request, reduction, tiling);
  if (tiling.split == 1) {
    write_output(source, op, request, reduction, tiling);
    return Recipe::of(finish(source, reduction, tiling));
  }

  // The parts go to the workspace, and a second kernel combines them in a fixed order.
  const DType wide = computes_in_f32(request.input().type) ? DType::f32 : request.input().type;
  source.bind("parts", Slot::workspace(), wide);
  source.define("FINISH(value)", "value");
  source.define("STORE_y(row, part, from)", "store<RESULTS>(parts + (part) * OUTPUTS + (row), from)");
  const int64_t along = std::min<int64_t>(tiling.split, 16);
  const Tiling last{false, 1, 128 / along, along, 1, tiling.split};
  Source second = start(op, request, reduction, last);
  second.bind("parts", Slot::workspace(), wide);
  second.define("LOAD_x(row, column, to)", "load<1>(parts + (column) * OUTPUTS + (row), to)");
  write_output(second, op, request, reduction, last);
  return {.stages = {finish(source, reduction, tiling), finish(second, reduction, last)},
          .workspace_bytes = tiling.split * reduction.rows().value * static_cast<int64_t>(size_of(wide))};
}

Offer offer_reduce(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                   const Target& target) {
  const auto& op = std::get<Reduce>(problem.op);
  const Reduction reduction(op, *problem.inputs[0]);
  const auto widest = static_cast<int64_t>(std::min<size_t>(8, 16 / size_of(problem.inputs[0]->type)));
  const int64_t vector = reduction.usable_vector(problem, knobs.number(knobs::vector_width).value_or(widest));
  const int64_t results = reduction.inner ? 1 : vector;
  const int64_t steps = std::max<int64_t>(reduction.columns().value / (vector / results), 1);
  const int64_t block = std::min(knobs.number(knobs::block_size).value_or(256), most_partials / results);
  Offer offer;
  // Where results are the neighbours, a few threads read across them, so that whole sectors are used.
  for (const int64_t least_across :
       reduction.inner ? Shape{1} : Shape{std::max<int64_t>(16 / vector, 2), 32 / vector * 2}) {
    const int64_t most_across = power_above(reduction.rows().value / results);
    const int64_t along =
        std::min(power_above(ceil_div(steps, 4)), block / std::min(least_across, most_across));
    const int64_t across = std::min({block / along, most_across, 1024 / vector});
    // A second launch costs as much as some 16 steps, so only a long reduction on few blocks is split.
    const int64_t blocks = ceil_div(reduction.rows().value, across * results);
    const int64_t room = std::min(int64_t{target.multiprocessors} * 4 / blocks, steps / along / 4);
    const int64_t many = std::min<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(room, 1)), 256);
    const Shape splits = steps / along > 16 ? Shape{many, 1} : Shape{1, many};
    for (const int64_t split :
         finds_index(op) ? Shape{1} : choices(knobs.number(knobs::reduce_split), splits)) {
      add_candidate(offer, base, {{"vector", vector}, {"across", across}, {"along", along}, {"split", split}},
                    split == 1 ? "a tree within each block" : "partial results, then their sum");
    }
  }
  return offer;
}

}  // namespace ridgeline::cuda
