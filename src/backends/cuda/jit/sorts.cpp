// Top and Suppress, which both begin with kernels/sort.cuh.

#include <algorithm>
#include <limits>

#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/split_axes.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t merged_runs = 8;
/// Up to this length, each element of a line may as well count those that come before it.
constexpr int64_t short_line = 128;
constexpr int64_t longest_line = std::numeric_limits<int32_t>::max();

/// The sort of `rows` rows of `length` elements, of which it keeps the best `keep`. Its workspace has one or
/// two halves of entries, and then as many of lengths.
struct Sort {
  const Request& request;
  int64_t rows, length, keep;
  DType type;
  bool largest;
  int64_t block = power_setting(request.tactic, "block", 32, 1024);
  int64_t chunks = std::max<int64_t>(ceil_div(length, 2 * block), 1);

  int passes() const {
    int count = 0;
    for (int64_t runs = chunks; runs > 1; runs = ceil_div(runs, merged_runs)) ++count;
    return count;
  }
  int64_t key_bytes() const { return size_of(type) == 8 ? 8 : 4; }
  int64_t halves() const { return chunks > 1 ? 2 : 1; }
  int64_t entries_at(int64_t half) const { return half * rows * length * 2 * key_bytes(); }
  int64_t lengths_at(int64_t half) const { return entries_at(halves()) + half * rows * chunks * 4; }
  int64_t workspace_bytes() const { return round_up(lengths_at(halves()), 16); }

  /// Starts a kernel that has the entries and their lengths from `half` on.
  Source start(int64_t half) const {
    if (length > longest_line) refuse(request.tactic, "the lines are too long to sort");
    Source source(request.problem, request.tactic, request.target);
    source.append("using key_t = u", 8 * key_bytes(),
                  ";\nstruct alignas(2 * sizeof(key_t)) Entry { key_t key; u32 place; };\n");
    source.bind("entries", Slot::workspace(entries_at(half)), DType::u8);
    source.bind("lengths", Slot::workspace(lengths_at(half)), DType::u32);
    source.number("LENGTH", length);
    source.number("CHUNKS", chunks);
    return source;
  }

  /// `describe(source, merges)` gives each of the two kernels its macros.
  Recipe recipe(const auto& describe) const {
    Recipe made{.workspace_bytes = workspace_bytes()};
    for (const bool merges : {false, true}) {
      if (merges && chunks == 1 && request.tactic.get("any_size") == 0) break;
      Source source = start(0);
      source.number("ROWS", rows);
      source.number("KEEP", keep);
      source.number("PASSES", passes());
      source.constant("CHUNK", 2 * block);
      source.constant("WAYS", merged_runs);
      source.constant("LARGEST", largest ? 1 : 0);
      source.define("MERGES", merges ? "1" : "0");
      if (merges) source.repeat(std::max(passes(), 1));
      describe(source, merges);
      const int64_t blocks = rows * chunks * (!merges ? 1 : chunks > 1 ? 2 : 0);
      made.stages.push_back(source.finish(kernel_file("sort"), blocks, block));
    }
    return made;
  }
};

/// `operand` as lines along `axis`.
SplitAxes lines_of(const Operand& operand, int64_t axis) {
  SplitAxes split{sizes_of(operand), {}, {axis}};
  for (int64_t other = 0; other < std::ssize(operand.shape); ++other) {
    if (other != axis) split.row_axes.push_back(other);
  }
  return split;
}

/// Adds the blocks that are worth trying for lines of `length`.
void add_sorts(Offer& offer, const Tactic& base, Extent length, const LayerKnobs& knobs,
               std::string_view algorithm) {
  const int64_t block = std::clamp<int64_t>(power_above(length.value) / 2, length.open ? 256 : 32, 1024);
  for (const int64_t size : choices(knobs.number(knobs::block_size), {block, std::min<int64_t>(block, 256)}))
    add_candidate(offer, base, {{"block", size}}, algorithm);
}

}  // namespace

Recipe recipe_of(const Top& op, const Request& request) {
  if (request.tactic.get("sort") == 0) return Recipe::of(counting_stage(op, request));
  const Operand& x = request.input();
  const SplitAxes from = lines_of(x, op.axis), to = lines_of(request.output(), op.axis);
  const Sort sort{request, from.rows().value, x.shape[op.axis], request.output().shape[op.axis],
                  x.type,  op.largest};
  Recipe recipe = sort.recipe([&](Source& source, bool merges) {
    source.bind_output("y");
    source.define("STORE(row, column, place)",
                  text("y[", to.places_of(request.output()).offset(source), "] = place"));
    if (merges) return;
    source.bind_input("x", 0);
    source.define("LOAD(row, column)", text("x[", from.places_of(x).offset(source), "]"));
    source.define("ADMITS(value)", "true");
  });
  if (sort.chunks == 1) recipe.workspace_bytes = 0;
  return recipe;
}

Offer offer_top(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target) {
  const Extent length = size_at(*problem.inputs[0], std::get<Top>(problem.op).axis);
  Offer offer = offer_elements(problem, base, knobs, target);
  if (length.value > longest_line) return offer;
  const auto counting = std::ssize(offer.candidates);
  Tactic sorting = base;
  sorting.settings["sort"] = 1;
  add_sorts(offer, sorting, length, knobs, "sorted chunks, which are then merged");
  if (length.open || length.value > short_line)
    std::rotate(offer.candidates.begin(), offer.candidates.begin() + counting, offer.candidates.end());
  // Counting takes the square of the length, which is too long even to time.
  if (length.open || length.value > short_line * short_line)
    offer.candidates.resize(offer.candidates.size() - counting);
  return offer;
}

Recipe recipe_of(const Suppress& op, const Request& request) {
  const Shape& shape = request.input(Suppress::scores).shape;
  const Sort sort{request, shape[0] * shape[1], shape[2], shape[2], DType::f32, true};
  Recipe recipe = sort.recipe([&](Source& source, bool merges) {
    if (merges) return;
    source.bind_input("scores", Suppress::scores);
    source.bind_input("least_score", Suppress::least_score);
    source.define("LOAD(row, column)", "scores[row * LENGTH + column]");
    source.define("ADMITS(value)", "(value > *least_score)");
  });

  Source source = sort.start(sort.passes() % 2);
  const int64_t room = request.output().shape[2], most_kept = std::min(room, sort.length);
  source.number("CLASSES", shape[1]);
  source.number("ROOM", room);
  source.number("MOST_KEPT", most_kept);
  source.constant("CENTRED", op.centred ? 1 : 0);
  source.bind_input("boxes", Suppress::boxes);
  source.bind_input("most", Suppress::most);
  source.bind_input("most_overlap", Suppress::most_overlap);
  source.bind_input("labels", Suppress::labels);
  source.bind_output("y");
  source.bind("all_kept_boxes", Slot::workspace(recipe.workspace_bytes), DType::f32);
  recipe.workspace_bytes += sort.rows * most_kept * 16;
  source.bind("all_kept_labels", Slot::workspace(recipe.workspace_bytes), DType::i64);
  if (request.problem.input(Suppress::labels) != nullptr) recipe.workspace_bytes += sort.rows * most_kept * 8;
  // Every warp tests its boxes against each that is kept, so more than these only get in each other's way.
  recipe.stages.push_back(
      source.finish(kernel_file("suppress"), sort.rows, std::min<int64_t>(sort.block, 512)));
  return recipe;
}

Offer offer_suppress(const Problem& problem, const Tactic& base, const LayerKnobs& knobs) {
  Offer offer;
  add_sorts(offer, base, size_at(*problem.inputs[Suppress::scores], 2), knobs,
            "a sort, then a block for each class");
  return offer;
}

}  // namespace ridgeline::cuda
