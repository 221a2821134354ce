#include <algorithm>
#include <bit>

#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_rows = 16;
/// How many of an open number of rows one block is offered.
constexpr int64_t most_open_rows = 4;
/// Every column reads all of a. Past this many products, with more than a few rows, tensor cores win.
constexpr int64_t most_products = int64_t{1} << 23;
constexpr std::string_view needs =
    "it is for small float matmuls of up to 16 dense rows, with constant weights";

std::optional<Gemm> skinny_gemm(const Problem& problem) {
  const std::optional<Gemm> gemm = Gemm::of_floats(problem);
  if (!gemm || !gemm->row_stride || gemm->m > most_rows) return std::nullopt;
  const Operand* bias = problem.input(MatMul::bias);
  const bool fits = problem.inputs[MatMul::b]->constant && computes_in_f32(problem.outputs[0].type) &&
                    (gemm->m <= 2 || gemm->m * gemm->n * gemm->k <= most_products) &&
                    (bias == nullptr || is_row_major(bias->shape, bias->layout)) &&
                    (problem.input(MatMul::residual) == nullptr || gemm->residual_like_output);
  return fits ? gemm : std::nullopt;
}

int64_t usable_vector(const Problem& problem, const Gemm& gemm, int64_t vector) {
  const Operand& a = *problem.inputs[MatMul::a];
  vector = std::min<int64_t>(vector, a.alignment / size_of(a.type));
  return vector_within(vector_within(vector, gemm.k), gemm.row_stride->value);
}

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Gemm> gemm = skinny_gemm(problem);
  if (!gemm) return Offer::decline(std::string(needs));
  if (!knobs.on(knobs::skinny_matmul)) return Offer::decline("knob skinny_matmul is off");
  const int64_t vector = usable_vector(problem, *gemm, knobs.number(knobs::vector_width).value_or(8));
  Tactic base = generated_tactic(skinny_generator.name, problem, knobs, target);
  if (gemm->open_rows && base.get("any_size") != 0)
    base.settings["rows"] = std::min(power_above(gemm->m), most_open_rows);
  if (shares_tiles(problem, knobs, target)) base.settings["tiled"] = 1;
  if (base.get("tiled") != 0 && gemm->m > most_open_rows)
    return Offer::decline("with open sizes, it leaves more than 4 rows to tensor cores");
  const bool few_columns = gemm->n < target.multiprocessors;
  Offer made;
  for (const int64_t steps : few_columns ? Shape{1, 4} : Shape{2, 8}) {
    const auto lanes = std::min<int64_t>(std::bit_ceil<uint64_t>(ceil_div(gemm->k / vector, steps)), 256);
    const int64_t block = std::max(lanes, knobs.number(knobs::block_size).value_or(few_columns ? 32 : 128));
    add_candidate(made, base, {{"vector", vector}, {"lanes", lanes}, {"block", block}},
                  "dot products, a column at a time");
  }
  return made;
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Gemm> gemm = skinny_gemm(problem);
  if (!gemm) refuse(tactic, needs);
  const int64_t block = power_setting(tactic, "block", 32, 1024);
  const int64_t lanes = power_setting(tactic, "lanes", 1, block);
  Source source(problem, tactic, target);
  // With `rows`, a block takes that many of however many there are.
  const bool any_rows = tactic.get("rows") != 0;
  const int64_t rows = any_rows ? power_setting(tactic, "rows", 1, most_rows) : gemm->m;
  if (any_rows) source.define("ANY_ROWS", "1");
  if (any_rows) source.number("ALL_ROWS", gemm->m);
  source.constant("M", rows);
  source.constant("N", gemm->n);
  source.constant("K", gemm->k);
  source.size("A_STRIDE", *gemm->row_stride);
  const bool tiled = tactic.get("tiled") != 0;
  const auto widest = tiled ? static_cast<int64_t>(16 / size_of(problem.inputs[MatMul::b]->type)) : 8;
  source.constant("V",
                  usable_vector(problem, *gemm, std::min(power_setting(tactic, "vector", 1, 8), widest)));
  source.constant("LANES", lanes);
  source.bind_input("a", MatMul::a);
  source.bind_input("b", MatMul::b);
  source.bind_input("bias", MatMul::bias);
  source.bind_input("residual", MatMul::residual);
  source.bind_output("y");
  source.epilogue();
  Packings packings;
  if (tiled) {
    packings = read_tiles(source, Product::of(problem), tactic);
  } else {
    gemm->arrange_weights(problem, true, packings);
  }
  Stage stage = source.finish(kernel_file("skinny"), ceil_div(gemm->n * lanes, block), block);
  stage.blocks_y = ceil_div(gemm->m, rows);
  return Recipe::of(std::move(stage), std::move(packings));
}

}  // namespace

const Generator skinny_generator{"skinny", offer, generate};

}  // namespace ridgeline::cuda
