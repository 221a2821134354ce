#include <algorithm>
#include <bit>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "base/strides.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_rows = 16;
/// With no more rows than this, it is bound by reading the weights however many there are. A block is offered
/// this many of an open number of rows.
constexpr int64_t few_rows = 4;
/// Every column reads all of a. Past this many products, with more than a few rows, tensor cores win.
constexpr int64_t most_products = int64_t{1} << 23;
/// With fewer weights, a kernel takes no longer than it takes to start.
constexpr int64_t few_weights = int64_t{1} << 18;
/// The most vectors of weights, and the most sums, that a thread holds.
constexpr int64_t most_held = 16;
/// The most packed weights that it holds, and that it reads at once.
constexpr int64_t most_packed = 256, packed_vector = 16;
constexpr std::string_view needs =
    "it is for float matmuls of up to 4 dense rows, and small ones of up to 16, with constant weights";

/// A problem as this kernel sees it.
struct Skinny : Gemm {
  Problem bare;
  FusedGemm fused;

  static std::optional<Skinny> of(const Problem& problem) {
    if (!is_gemm(problem.op) || rounds_input(problem.op)) return std::nullopt;
    Problem bare = bare_gemm(problem);
    const std::optional<Gemm> gemm = is_packed_for_gpu(bare) ? Gemm::of(bare) : Gemm::of_floats(bare);
    if (!gemm || !gemm->row_stride || gemm->m > most_rows) return std::nullopt;
    const Operand* bias = bare.input(MatMul::bias);
    const bool fits = bare.inputs[MatMul::b]->constant && computes_in_f32(bare.outputs[0].type) &&
                      (gemm->m <= few_rows || gemm->m * gemm->n * gemm->k <= most_products) &&
                      (bias == nullptr || is_row_major(bias->shape, bias->layout)) &&
                      (bare.input(MatMul::residual) == nullptr || gemm->residual_like_output);
    if (!fits) return std::nullopt;
    Skinny made{*gemm, std::move(bare), FusedGemm::of(problem.op).value_or(FusedGemm())};
    return made.is_packed() && made.usable_vector(8) < 8 ? std::nullopt : std::optional(std::move(made));
  }

  bool is_packed() const { return std::holds_alternative<PackedMatMul>(bare.op); }
  int64_t run() const { return fused.is_paired() ? 2 : 1; }
  int64_t usable_vector(int64_t vector) const {
    const Operand& left = *bare.inputs[MatMul::a];
    if (!is_packed() || left.alignment < 16)
      vector = std::min<int64_t>(vector, left.alignment / size_of(left.type));
    if (is_packed()) vector = packed_run(bare, vector);
    return vector_within(vector_within(vector, k), row_stride->value);
  }
};

/// The threads for each column that are worth trying, the best guess first.
Shape lane_choices(const Skinny& gemm, int64_t vectors, const Target& target) {
  const auto lanes_for = [&](int64_t each) {
    return std::min<int64_t>(power_above(ceil_div(vectors, each)), 256);
  };
  if (gemm.n * gemm.k < few_weights && !gemm.fused.has_prologue) {
    return gemm.n < target.multiprocessors ? Shape{lanes_for(1), lanes_for(4)}
                                           : Shape{lanes_for(2), lanes_for(8)};
  }
  // The more threads share a column, the less of a each needs. No more than a quarter of them should idle.
  int64_t lanes = lanes_for(2);
  while (4 * vectors < 3 * round_up(vectors, lanes)) lanes /= 2;
  return {lanes, std::min(2 * lanes, lanes_for(1))};
}

/// Unpacking bounds these as much as their bytes do, so a thread takes more weights for each sum and each
/// element of a.
void offer_packed(Offer& made, const Skinny& gemm, const Tactic& base, int64_t rows, const LayerKnobs& knobs,
                  const Target& target) {
  const int64_t vector = gemm.usable_vector(packed_vector), vectors = gemm.k / vector;
  for (const int64_t each : {1, 2}) {
    int64_t lanes = std::min<int64_t>(power_above(ceil_div(vectors, each)), 512);
    while (4 * vectors < 3 * round_up(vectors, lanes)) lanes /= 2;
    const int64_t held = ceil_div(vectors, lanes) * vector;
    int64_t columns = gemm.n * lanes >= 8 * int64_t{target.multiprocessors} * 128 ? 8 : 4;
    while (columns > 2 && (held * columns > most_packed || rows * columns > 2 * most_held)) columns /= 2;
    if (held * columns > most_packed) continue;
    add_candidate(made, base,
                  {{"columns", columns},
                   {"vector", vector},
                   {"lanes", lanes},
                   {"block", std::max(lanes, knobs.number(knobs::block_size).value_or(128))}},
                  "dot products, with the packed weights in registers");
  }
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Skinny> gemm = Skinny::of(problem);
  if (!gemm) return Offer::decline(std::string(needs));
  if (!knobs.on(knobs::skinny_matmul)) return Offer::decline("knob skinny_matmul is off");
  const int64_t vector = gemm->usable_vector(knobs.number(knobs::vector_width).value_or(8));
  Tactic base = generated_tactic(skinny_generator.name, problem, knobs, target);
  int64_t rows = gemm->m;
  if (gemm->open_rows && base.get("any_size") != 0)
    base.settings["rows"] = rows = std::min(power_above(gemm->m), few_rows);
  if (shares_tiles(problem, knobs, target)) base.settings["tiled"] = 1;
  if (base.get("tiled") != 0 && gemm->m > few_rows)
    return Offer::decline("with open sizes, it leaves more than 4 rows to tensor cores");
  const int64_t vectors = gemm->k / vector;
  Offer made{.reason = "its threads cannot hold so long a column"};
  if (gemm->is_packed()) {
    offer_packed(made, *gemm, base, rows, knobs, target);
    return made;
  }
  for (int64_t lanes : lane_choices(*gemm, vectors, target)) {
    lanes = std::max(lanes, power_above(ceil_div(vectors * gemm->run(), most_held)));
    if (lanes > 1024) continue;
    // Once the GPU has threads enough, each takes several columns for one reading of a.
    const int64_t spare = gemm->n * lanes / (int64_t{target.multiprocessors} * 512);
    const int64_t room = std::min(12 / ceil_div(vectors, lanes), most_held / rows);
    const int64_t columns = std::max(vector_within(std::min(spare, room), 8), gemm->run());
    const int64_t usual = gemm->n < target.multiprocessors ? 32 : 128;
    Tactic tactic = base;
    if (columns > 1) tactic.settings["columns"] = columns;
    add_candidate(made, tactic,
                  {{"vector", vector},
                   {"lanes", lanes},
                   {"block", std::max(lanes, knobs.number(knobs::block_size).value_or(usual))}},
                  "dot products, with the weights in registers");
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Skinny> gemm = Skinny::of(problem);
  if (!gemm) refuse(tactic, needs);
  const int64_t block = power_setting(tactic, "block", 32, 1024);
  const int64_t lanes = power_setting(tactic, "lanes", 1, block);
  const int64_t columns = tactic.get("columns") != 0 ? power_setting(tactic, "columns", 2, 8) : 1;
  const bool tiled = tactic.get("tiled") != 0;
  const auto widest = tiled ? static_cast<int64_t>(16 / size_of(problem.inputs[MatMul::b]->type)) : 8;
  const int64_t vector =
      gemm->usable_vector(gemm->is_packed() ? power_setting(tactic, "vector", 8, packed_vector)
                                            : std::min(power_setting(tactic, "vector", 1, 8), widest));
  if (columns < gemm->run()) refuse(tactic, "a thread must have both columns of a pair");
  if (columns * ceil_div(gemm->k / vector, lanes) > 4 * most_held)
    refuse(tactic, "its threads cannot hold so many weights");

  Source source(problem, tactic, target);
  // With `rows`, a block takes that many of however many there are.
  const bool any_rows = tactic.get("rows") != 0;
  const int64_t rows = any_rows ? power_setting(tactic, "rows", 1, most_rows) : gemm->m;
  if (any_rows) source.define("ANY_ROWS", "1");
  if (any_rows) source.number("ALL_ROWS", gemm->m);
  source.constant("M", rows);
  source.constant("N", gemm->n);
  source.constant("K", gemm->k);
  source.constant("V", vector);
  source.constant("LANES", lanes);
  source.constant("COLUMNS", columns);
  source.constant("RUN", gemm->run());
  source.append(kernel_file("inlined"));
  if (gemm->fused.has_prologue) {
    define_prologue(source, problem, {.all = gemm->m, .each = rows, .lanes = lanes, .vector = vector});
  } else {
    source.size("A_STRIDE", *gemm->row_stride);
    source.bind_input("a", MatMul::a);
  }
  gemm->is_packed() ? bind_packed_weights(source, gemm->bare) : source.bind_input("b", MatMul::b);
  source.bind_input("bias", MatMul::bias);
  const Operand* bias = problem.input(MatMul::bias);
  source.constant("CONSTANT_BIAS", bias != nullptr && bias->constant ? 1 : 0);
  if (gemm->fused.branches.empty()) {
    source.bind_input("residual", MatMul::residual);
    source.bind_output("y");
    source.epilogue();
  } else {
    define_branches(source, gemm->fused, problem, gemm->run());
  }
  Packings packings;
  if (tiled) {
    packings = read_tiles(source, Product::of(problem), tactic);
  } else if (!gemm->is_packed()) {
    gemm->arrange_weights(gemm->bare, true, packings);
  }
  Stage stage =
      source.finish(kernel_file("skinny"), ceil_div(ceil_div(gemm->n, columns) * lanes, block), block);
  stage.blocks_y = ceil_div(gemm->m, rows);
  return Recipe::of(std::move(stage), std::move(packings));
}

}  // namespace

const Generator skinny_generator{"skinny", offer, generate};

}  // namespace ridgeline::cuda
