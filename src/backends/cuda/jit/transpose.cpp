// kernels/transpose.cuh, in the words of that file.

#include <algorithm>

#include "backends/cuda/jit/merged_loop.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

/// With fewer elements along either dimension, or in all, the caches make up for reads that do not coalesce.
constexpr int64_t shortest_side = 8, fewest_elements = 1 << 16;
constexpr int64_t smallest_tile = 1024, largest_tile = 4096, most_staged_bytes = 40 * 1024;

/// A Pointwise's loop, of which the last dimension is the columns.
struct Transposition {
  MergedLoop loop;
  size_t rows = 0, columns = 0;
  /// The inputs that run along the rows, and the bytes that one element of all of them takes when widened.
  std::vector<size_t> staged;
  int64_t staged_bytes = 0;

  explicit Transposition(const Problem& problem) : loop(merged_loop(problem)) {
    if (loop.sizes.size() < 2) return;
    columns = loop.sizes.size() - 1;
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      const Extents& strides = loop.strides[problem.outputs.size() + i];
      const auto unit = static_cast<size_t>(
          std::ranges::find_if(strides, [](Extent one) { return one.is(1); }) - strides.begin());
      if (unit >= columns || strides[columns].is(0) || (!staged.empty() && unit != rows)) continue;
      rows = unit;
      staged.push_back(i);
      staged_bytes += std::max<int64_t>(size_of(problem.inputs[i]->type), 4);
    }
  }
};

/// The height and the width of a tile of `elements`: as square as the sizes leave it worth being.
std::pair<int64_t, int64_t> tile_of(const Transposition& shape, int64_t elements) {
  const auto side = [&](size_t axis, int64_t most) {
    const Extent size = shape.loop.sizes[axis];
    return size.open ? most : std::clamp(power_above(size.value), shortest_side, most);
  };
  const int64_t columns = side(shape.columns, elements / side(shape.rows, elements >= 2048 ? 64 : 32));
  return {elements / columns, columns};
}

int64_t vector_of(DType type, Extent size) {
  return vector_within(std::min<int64_t>(8, 16 / size_of(type)), size.unit);
}

}  // namespace

Offer offer_transposing(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                        const Target& target) {
  const int64_t count = element_count(problem.outputs[0].shape);
  if (count < fewest_elements) return {};
  const Transposition shape(problem);
  if (shape.staged.empty() ||
      std::min(shape.loop.sizes[shape.rows].value, shape.loop.sizes[shape.columns].value) < shortest_side) {
    return {};
  }
  Offer offer;
  const bool fills = count >= 4 * largest_tile * target.multiprocessors;
  for (const int64_t tile :
       fills ? Shape{largest_tile, largest_tile / 2} : Shape{smallest_tile, largest_tile / 2}) {
    if (tile * shape.staged_bytes > most_staged_bytes) continue;
    add_candidate(
        offer, base,
        {{"tile", tile}, {"block", std::min(knobs.number(knobs::block_size).value_or(256), tile / 8)}},
        "tiles that are transposed in shared memory");
  }
  return offer;
}

Stage transposing_stage(const Pointwise& op, const Request& request) {
  const auto& [problem, tactic, target] = request;
  const Transposition shape(problem);
  const int64_t tile = power_setting(tactic, "tile", smallest_tile, largest_tile);
  const int64_t block = power_setting(tactic, "block", 32, tile / 8);
  if (shape.staged.empty()) refuse(tactic, "no input is transposed");
  if (tile * shape.staged_bytes > most_staged_bytes) refuse(tactic, "its tiles do not fit shared memory");
  const Extents& sizes = shape.loop.sizes;
  const auto [tile_rows, tile_columns] = tile_of(shape, tile);
  const int64_t down = vector_of(request.input(shape.staged[0]).type, sizes[shape.rows]);
  const int64_t across = vector_of(request.output().type, sizes[shape.columns]);

  Source source(problem, tactic, target);
  source.constant("TILE_ROWS", tile_rows);
  source.constant("TILE_COLUMNS", tile_columns);
  source.constant("U", down);
  source.constant("V", across);
  source.shared_size("ROWS", sizes[shape.rows]);
  source.shared_size("COLUMNS", sizes[shape.columns]);
  // A block's number counts its tile's place, with the columns changing fastest.
  std::string places = "uidx rest = blockIdx.x;\n";
  std::vector<std::string> coordinates(sizes.size());
  int64_t blocks = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const int64_t step = axis == shape.columns ? tile_columns : axis == shape.rows ? tile_rows : 1;
    const int64_t count = ceil_div(sizes[axis].value, step);
    const std::string wrap = source.size_text({count, sizes[axis].open});
    append_text(places, "const idx c", axis, " = rest % ", wrap, " * ", step, ";\nrest /= ", wrap, ";\n");
    coordinates[axis] = text("c", axis,
                             axis == shape.columns ? " + column"
                             : axis == shape.rows  ? " + row"
                                                   : "");
    blocks *= count;
  }
  const std::string leave_outside = text("if (", coordinates[shape.rows], " >= ROWS || ",
                                         coordinates[shape.columns], " >= COLUMNS) return;\n");
  const auto access = [&](std::string_view call, std::string_view name, const Operand& operand, size_t index,
                          bool along_rows, std::string_view values) {
    const Extents& strides = shape.loop.strides[index];
    return source.access(call, {name, operand, strides, source.offset(strides, coordinates)},
                         along_rows ? shape.rows : shape.columns, along_rows ? down : across, values) +
           ";\n";
  };

  std::string fills, reads, results, stores;
  std::vector<std::string> lanes;
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const std::string name = text("x", i), values = text("a", i);
    const std::string_view wide = wide_name(request.input(i).type);
    const bool is_staged = std::ranges::count(shape.staged, i) > 0;
    source.bind_input(name, i);
    const std::string read =
        access("load", name, request.input(i), problem.outputs.size() + i, is_staged, values);
    if (is_staged) {
      append_text(fills, "__shared__ TransposedTile<", wide, "> tile", i, ";\ntile", i,
                  ".fill([&](int row, int column, ", wide, "* ", values, ") {\n", leave_outside, read,
                  "});\n");
      lanes.push_back(text("tile", i, ".values[column + i][row]"));
    } else {
      append_text(reads, wide, " ", values, "[V];\n", read);
      lanes.push_back(values + "[i]");
    }
  }
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    const std::string name = text("y", i), values = text("r", i);
    source.bind_output(name, i);
    append_text(reads, wide_name(problem.outputs[i].type), " ", values, "[V];\n");
    append_text(results, values, "[i] = t", op.results[i], ";\n");
    stores += access("store", name, problem.outputs[i], i, false, values);
  }
  for (const int64_t step : op.quantised_floats())
    append_text(results, "report_nan<1>(fault, &t", step, ");\n");
  return source.finish(
      text(kernel_file("transpose"), "KERNEL {\n", places, "await_inputs();\n", fills,
           "__syncthreads();\nfor_vectors<TILE_ROWS, TILE_COLUMNS, V>([&](int, int row, int column) {\n",
           leave_outside, reads, "UNROLL for (int i = 0; i < V; ++i) {\n", program_text(op, lanes), results,
           "}\n", stores, "});\n}\n"),
      blocks, block);
}

}  // namespace ridgeline::cuda
