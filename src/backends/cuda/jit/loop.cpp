#include "backends/cuda/jit/loop.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/jit/settings.h"
#include "base/strides.h"
#include "knobs/cuda_knobs.h"
#include "ops/fusions/fused_loop.h"

namespace ridgeline::cuda {
namespace {

using Stored = Inliner::Stored;

/// A row is written out piece by piece, so a thread may have only so many.
constexpr int64_t most_pieces = 16;

/// Results that are connected, and so are computed by the same threads.
struct Section {
  std::vector<Stored> results;
  /// Of its row-wise steps, or 0 if it has none.
  int64_t rows = 0;
  /// The most elements in a row of those or of a result, and what divides the innermost size of each.
  int64_t width = 1, unit = 0;

  int64_t vectors(int64_t vector) const { return width / vector_within(vector, unit); }
  void note_rows(const Shape& shape) {
    width = std::max(width, element_count(shape) / rows);
    if (element_count(shape) > rows) unit = std::gcd(unit, without_ones(shape).back());
  }
};

/// Unless it `connects` them, each result is a section, and no step may be row-wise.
std::vector<Section> sections_of(const Problem& problem, const Types& types,
                                 const std::vector<Stored>& results, bool connects = true) {
  const auto& op = std::get<Composite>(problem.op);
  // Each step that is needed has the number of a result. Those that meet take the lower one.
  std::vector<int64_t> labels(op.body.size(), -1);
  for (size_t i = 0; i < results.size(); ++i) labels[results[i].step] = static_cast<int64_t>(i);
  for (size_t step = op.body.size(); connects && step-- > 0;) {
    for (const int64_t source : op.body[step].inputs) {
      if (labels[step] < 0 || source >= 0) continue;
      int64_t& label = labels[Composite::result_of(source)];
      if (label < 0) label = labels[step];
      const auto [low, high] = std::minmax({label, labels[step]});
      std::ranges::replace(labels, high, low);
    }
  }
  std::vector<Section> sections(results.size());
  for (size_t step = 0; step < op.body.size(); ++step) {
    if (labels[step] < 0 || op.body[step].inputs.empty()) continue;
    const int64_t x = op.body[step].inputs[0];
    const Shape& shape = x >= 0 ? problem.inputs[x]->shape : types[Composite::result_of(x)].shape;
    if (const std::optional<size_t> axis = row_axis(op.body[step].op, shape.size())) {
      sections[labels[step]].rows = element_count(Shape(shape.begin(), shape.begin() + *axis));
      sections[labels[step]].note_rows(shape);
    }
  }
  for (const Stored& result : results) {
    Section& section = sections[labels[result.step]];
    section.results.push_back(result);
    if (section.rows > 0) section.note_rows(result.operand.shape);
  }
  std::erase_if(sections, [](const Section& section) { return section.results.empty(); });
  return sections;
}

std::vector<Stored> outputs_of(const Problem& problem) {
  std::vector<Stored> results;
  for (size_t i = 0; i < problem.outputs.size(); ++i)
    results.push_back({std::get<Composite>(problem.op).results[i], Slot::output(i), problem.outputs[i]});
  return results;
}

/// The code for a section whose threads each make a few neighbours of its results. Returns their number.
int64_t store_elements(Inliner& inliner, const Section& section, const Tactic& tactic) {
  std::optional<int64_t> threads;
  for (const Stored& result : section.results) {
    const int64_t source = Composite::result_of(result.step);
    const Extents& sizes = inliner.sizes(source);
    // Results of one shape go in one order, and so share their work.
    const Stored& leader = *std::ranges::find(section.results, result.operand.shape,
                                              [](const Stored& other) { return other.operand.shape; });
    Shape order = order_of(sizes, strides_of(leader.operand));
    std::erase_if(order, [&](int64_t axis) { return sizes[axis].is(1); });
    Inliner::Position position;
    if (!order.empty()) {
      position.axis = order.back();
      position.lanes = vector_within(power_setting(tactic, "vector", 1, 8), sizes[position.axis].unit);
    }
    inliner.spread(text("(row * ", position.lanes, ")"), source, order, position);
    inliner.store(result, position, inliner.array(source, position), "live");
    const int64_t count = element_count(result.operand.shape) / position.lanes;
    if (threads.value_or(count) != count) refuse(tactic, "the results of a section differ in size");
    threads = count;
  }
  return *threads;
}

Stage stage_for(const Request& request, const Types& types, const std::vector<Section>& sections,
                const std::optional<Stored>& given) {
  const Tactic& tactic = request.tactic;
  const int64_t block = power_setting(tactic, "block", 32, 1024),
                vector = power_setting(tactic, "vector", 1, 8);
  Source source(request.problem, tactic, request.target);
  Inliner inliner(source, request.problem, types);
  if (given) inliner.find_in_memory(*given);
  std::string body = "KERNEL {\nuidx block = blockIdx.x;\n";
  int64_t all_blocks = 0;
  for (size_t i = 0; i < sections.size(); ++i) {
    const Section& section = sections[i];
    int64_t threads = 1, rows = section.rows;
    if (rows > 0) {
      threads = std::min(power_setting(tactic, "threads", 1, block), power_above(section.vectors(vector)));
      if (section.vectors(vector) > most_pieces * threads) refuse(tactic, "it has too few threads for a row");
      inliner.share_rows(threads, vector);
      for (const Stored& result : section.results) store_row(inliner, result, "row", rows, "live");
    } else {
      rows = store_elements(inliner, section, tactic);
    }
    const Inliner::Code code = inliner.take();
    const std::string count = text("rows", i), blocks = text("blocks", i);
    const bool is_last = i + 1 == sections.size();
    source.number(count, rows);
    if (!is_last) source.number(blocks, ceil_div(rows * threads, block));
    all_blocks += ceil_div(rows * threads, block);
    // Threads past the end repeat the first row, since they take part in shuffles and barriers.
    append_text(
        body, is_last ? "{" : text("if (block < uidx(", blocks, ")) {"), "\nconst uidx wanted = block * ",
        block / threads, " + threadIdx.x / ", threads, ";\nconst bool live = wanted < uidx(", count,
        ");\nconst uidx row = live ? wanted : 0, place = threadIdx.x % ", threads, ";\n", code.early,
        "await_inputs();\n", code.main, is_last ? "}\n" : text("return;\n}\nblock -= ", blocks, ";\n"));
  }
  return source.finish(body += "}\n", all_blocks, block);
}

Offer offer_for(const Problem& problem, const std::vector<Section>& sections, const Tactic& base,
                const LayerKnobs& knobs, const Target& target) {
  const Section& widest = *std::ranges::max_element(sections, {}, &Section::width);
  int64_t elements = 0;
  for (const Section& section : sections) elements += element_count(section.results[0].operand.shape);
  // With open sizes, a tactic that was chosen for few elements may meet many.
  const bool open = is_open(problem), few_rows = !open && widest.rows < int64_t{target.multiprocessors} * 8;
  const int64_t likely =
      open || widest.rows > 0 ? 8 : vector_within(elements / (int64_t{target.multiprocessors} * 128), 8);
  Offer offer;
  for (const int64_t vector : choices(knobs.number(knobs::vector_width), {likely, likely < 8 ? 8 : 4})) {
    int64_t vectors = 1;
    for (const Section& section : sections) vectors = std::max(vectors, section.vectors(vector));
    const auto threads_for = [&](int64_t each) {
      return std::min<int64_t>(power_above(ceil_div(vectors, each)), 1024);
    };
    // One warp for a row needs no barrier.
    const int64_t usual_pieces = few_rows ? 1 : threads_for(4) == 32 ? 4 : 2;
    const Shape spreads{threads_for(usual_pieces), threads_for(4), threads_for(few_rows ? 2 : 1)};
    for (int64_t threads : choices(knobs.number(knobs::row_threads), spreads)) {
      threads = std::max(threads, threads_for(most_pieces));
      const int64_t all = widest.rows > 0 ? widest.rows * threads : elements / vector;
      const int64_t usual =
          open ? 256 : std::min<int64_t>(block_worth_starting(128, all, problem, target), 256);
      add_candidate(offer, base,
                    {{"vector", vector},
                     {"threads", threads},
                     {"block", std::max(threads, knobs.number(knobs::block_size).value_or(usual))}},
                    "each element straight from the inputs");
    }
  }
  return offer;
}

}  // namespace

std::vector<Inliner::Piece> row_pieces(Inliner& inliner, int64_t source, std::string_view row, int64_t rows,
                                       const Shape& order) {
  const Extents& sizes = inliner.sizes(source);
  auto first_axis = std::ssize(sizes);
  for (int64_t left = count_of(sizes).value; left > rows && first_axis > 0;)
    left /= sizes[--first_axis].value;
  Shape axes = order;
  std::erase_if(axes, [&](int64_t axis) { return axis >= first_axis; });
  Inliner::Position position;
  inliner.spread(std::string(row), source, axes, position);
  return inliner.pieces(source, first_axis, position);
}

void store_row(Inliner& inliner, const Stored& result, std::string_view row, int64_t rows,
               std::string_view condition) {
  const int64_t source = Composite::result_of(result.step);
  const Shape order = order_of(inliner.sizes(source), strides_of(result.operand));
  for (const auto& [position, inside] : row_pieces(inliner, source, row, rows, order))
    inliner.store(result, position, inliner.array(source, position), text(condition, " && ", inside));
}

Offer offer_loop(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target) {
  return offer_for(problem, sections_of(problem, step_types_of(problem), outputs_of(problem)), base, knobs,
                   target);
}

Recipe loop_recipe(const Request& request) {
  const Types types = step_types_of(request.problem);
  return Recipe::of(
      stage_for(request, types, sections_of(request.problem, types, outputs_of(request.problem)), {}));
}

Stage loop_step(const Request& request, const std::vector<Stored>& results,
                const std::optional<Stored>& given) {
  const Types types = step_types_of(request.problem);
  const std::vector<Section> sections = sections_of(request.problem, types, results, !given);
  Tactic base;
  for (const char* name : {"overlap", "fast", "any_size"}) base.settings[name] = request.tactic.get(name);
  const Route route;
  const Offer offer = offer_for(request.problem, sections, base, {route}, request.target);
  return stage_for({request.problem, offer.candidates[0].tactic, request.target}, types, sections, given);
}

}  // namespace ridgeline::cuda
