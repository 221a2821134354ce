#include <algorithm>
#include <bit>

#include "backends/cuda/jit/branches.h"
#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/loop.h"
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
constexpr std::string_view needs =
    "it is for float matmuls of up to 4 dense rows, and small ones of up to 16, with constant weights";

/// A problem as this kernel sees it.
struct Skinny : Gemm {
  Problem bare;
  FusedGemm fused;

  static std::optional<Skinny> of(const Problem& problem) {
    if (quantised_of(main_of(problem.op)) == nullptr) return std::nullopt;
    Problem bare = bare_gemm(problem);
    const std::optional<Gemm> gemm = Gemm::of_floats(bare);
    if (!gemm || !gemm->row_stride || gemm->m > most_rows) return std::nullopt;
    const Operand* bias = bare.input(MatMul::bias);
    const bool fits = bare.inputs[MatMul::b]->constant && computes_in_f32(bare.outputs[0].type) &&
                      (gemm->m <= few_rows || gemm->m * gemm->n * gemm->k <= most_products) &&
                      (bias == nullptr || is_row_major(bias->shape, bias->layout)) &&
                      (bare.input(MatMul::residual) == nullptr || gemm->residual_like_output);
    if (!fits) return std::nullopt;
    return Skinny{*gemm, std::move(bare), FusedGemm::of(problem.op).value_or(FusedGemm())};
  }

  int64_t run() const { return fused.is_paired() ? 2 : 1; }
  int64_t usable_vector(int64_t vector) const {
    const Operand& left = *bare.inputs[MatMul::a];
    vector = std::min<int64_t>(vector, left.alignment / size_of(left.type));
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

/// Each group of threads computes the rows for itself. The first group also stores the prologue's results.
void define_prologue(Source& source, const Problem& problem, const Skinny& gemm, int64_t rows, int64_t lanes,
                     int64_t vector) {
  const auto& op = std::get<Composite>(problem.op);
  const int64_t left = op.body[op.main].inputs[MatMul::a];
  Inliner inliner(source, problem);
  inliner.share_rows(lanes, vector);
  for (int64_t m = 0; m < rows; ++m) {
    const std::string row = text("row_of(", m, ")");
    const Shape order = identity_order(inliner.sizes(left).size());
    for (int64_t slot = 0; const Inliner::Piece& piece : row_pieces(inliner, left, row, gemm.m, order)) {
      const std::string values = inliner.array(left, piece.position);
      inliner.emit("multiply(", m, ", ", slot++, ", ", values, ");\n");
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (op.results[i] >= op.main) continue;
      store_row(inliner, {op.results[i], Slot::output(i), problem.outputs[i]}, row, gemm.m,
                text("first_column == 0 && ", m, " < rows"));
    }
  }
  const Inliner::Code code = inliner.take();
  source.define("EARLY_READS", on_one_line(code.early));
  source.define("PROLOGUE", on_one_line(code.main));
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  std::optional<Skinny> gemm = Skinny::of(problem);
  if (!gemm) refuse(tactic, needs);
  const int64_t block = power_setting(tactic, "block", 32, 1024);
  const int64_t lanes = power_setting(tactic, "lanes", 1, block);
  const int64_t columns = tactic.get("columns") != 0 ? power_setting(tactic, "columns", 2, 8) : 1;
  const bool tiled = tactic.get("tiled") != 0;
  const auto widest = tiled ? static_cast<int64_t>(16 / size_of(problem.inputs[MatMul::b]->type)) : 8;
  const int64_t vector = gemm->usable_vector(std::min(power_setting(tactic, "vector", 1, 8), widest));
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
    define_prologue(source, problem, *gemm, rows, lanes, vector);
  } else {
    source.size("A_STRIDE", *gemm->row_stride);
    source.bind_input("a", MatMul::a);
  }
  source.bind_input("b", MatMul::b);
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
  } else {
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
