// kernels/chain.cuh.

#include <algorithm>
#include <cctype>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/tensor_cores.h"
#include "base/strides.h"
#include "ops/fusions/gemm_chain.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t span = GemmChain::span;
/// A thread's registers for addresses, the epilogues' vectors and the like.
constexpr int64_t other_registers = 52;
constexpr int64_t fewest_stages = 3, most_stages = 16;
constexpr std::string_view needs = "it is for Hopper's chains of narrow convolutions or matmuls";

/// One layer of a chain.
struct Link {
  std::string_view name;
  int64_t step;
  const Composite::Step* layer;
  /// The elements of a row that it reads and writes, and its window.
  int64_t inputs, outputs;
  Shape kernel{1, 1};
  DType x, y;
  int64_t vectors = 0;

  int64_t size() const { return static_cast<int64_t>(size_of(x)); }
  int64_t spans() const { return inputs * size() / span; }
  int64_t taps() const { return element_count(kernel); }
  /// Which of the problem's inputs its operand is.
  std::optional<size_t> input(const Problem& problem, size_t index) const {
    const bool given = index < layer->inputs.size() && layer->inputs[index] >= 0;
    return given && problem.input(layer->inputs[index]) != nullptr
               ? std::optional<size_t>(layer->inputs[index])
               : std::nullopt;
  }
};

constexpr std::pair<std::string_view, size_t> vector_operands[] = {{"scales", Conv::scales},
                                                                   {"bias", Conv::bias},
                                                                   {"output_scales", Conv::output_scales},
                                                                   {"output_zero", Conv::output_zero}};

struct Chain {
  std::optional<Link> head, shortcut, tail;
  Link middle;
  int64_t rows;
  /// Of a thread's residual for one span of the middle's outputs.
  int64_t residual_words = 0;

  static std::optional<Chain> of(const Problem& problem, const Target& target) {
    const std::optional<GemmChain> steps = target.capability == 90 ? GemmChain::of(problem.op) : std::nullopt;
    if (!steps) return std::nullopt;
    const auto& op = std::get<Composite>(problem.op);
    const Types types = op.step_types(OptionalTypes(problem.inputs.begin(), problem.inputs.end()));
    const auto link = [&](std::string_view name, std::optional<int64_t> step) -> std::optional<Link> {
      if (!step) return std::nullopt;
      const Composite::Step& layer = op.body[*step];
      const int64_t x = layer.inputs[Conv::x];
      const Shape& weights = problem.inputs[layer.inputs[Conv::w]]->shape;
      const bool is_conv = std::holds_alternative<Conv>(layer.op);
      const auto result = std::ranges::find(op.results, *step);
      Link made{
          name,
          *step,
          &layer,
          weights[is_conv ? 1 : 0],
          weights[is_conv ? 0 : 1],
          is_conv ? Shape(weights.begin() + 2, weights.end()) : Shape{1, 1},
          x >= 0 ? problem.inputs[x]->type : types[Composite::result_of(x)].type,
          result != op.results.end() ? problem.outputs[result - op.results.begin()].type : types[*step].type};
      for (const auto& [operand, index] : vector_operands) made.vectors += made.input(problem, index) ? 1 : 0;
      return made;
    };
    Chain chain{link("head", steps->head), link("shortcut", steps->shortcut), link("tail", steps->tail),
                *link("middle", steps->middle)};
    chain.rows = element_count(types[steps->middle].shape) / chain.middle.outputs;
    if (chain.shortcut) chain.shortcut->y = DType::f32;
    if (const auto residual = chain.middle.input(problem, Conv::residual))
      chain.residual_words =
          8 * static_cast<int64_t>(size_of(problem.inputs[*residual]->type)) / chain.middle.size();
    return chain;
  }

  std::vector<const Link*> links() const {
    std::vector<const Link*> all{&middle};
    for (const std::optional<Link>* link : {&head, &shortcut, &tail}) {
      if (*link) all.push_back(&**link);
    }
    return all;
  }
};

/// How a tactic shares out a chain. With no stages, the weights are resident.
struct Sharing {
  const Chain& chain;
  int64_t groups, chunk, stages;
  /// For how many pieces an inbox has the rows.
  int64_t ahead = 1;

  int64_t columns() const { return chunk * span / chain.middle.size(); }
  int64_t chunks() const { return chain.middle.outputs / columns(); }
  int64_t registers() const { return groups == 2 ? 232 : groups == 4 ? 128 : stages == 0 ? 168 : 160; }
  int64_t turns() const { return ceil_div(chain.rows, 64 * groups); }

  /// The taps in a piece of the head's weights.
  int64_t batch() const {
    return stages == 0 && chain.head && chain.head->spans() == 1 ? chain.head->kernel[1] : 1;
  }
  int64_t head_pieces() const { return chain.head ? chain.head->taps() / batch() : 0; }
  int64_t inbox_spans() const {
    return ahead * batch() * chain.head.value_or(chain.middle).spans() +
           (chain.shortcut ? chain.shortcut->spans() : 0);
  }
  /// Takes the largest inbox that fits.
  void fill(const Target& target) {
    for (ahead = std::max<int64_t>(head_pieces(), 1); ahead > 1 && !fits(target);) --ahead;
  }

  int64_t held() const {
    const int64_t layers = chain.shortcut ? 2 : 1,
                  spans = chain.middle.spans() + (chain.shortcut ? chain.shortcut->spans() : 0);
    return 8 * spans + layers * columns() / 2 + 2 * chunk * chain.residual_words +
           (chain.tail ? chain.tail->outputs / 2 + 8 * chunk : 0);
  }
  int64_t head_piece_bytes() const {
    return chain.head ? batch() * chain.head->spans() * chain.head->outputs * span : 0;
  }
  int64_t chunk_bytes() const {
    const int64_t spans = chain.middle.spans() + (chain.shortcut ? chain.shortcut->spans() : 0);
    return span * (spans * columns() + (chain.tail ? chunk * chain.tail->outputs : 0));
  }
  int64_t stage_bytes() const { return std::max(head_piece_bytes(), chunk_bytes()); }
  int64_t weight_bytes() const {
    return stages == 0 ? head_pieces() * head_piece_bytes() + chunks() * chunk_bytes()
                       : stages * stage_bytes();
  }
  int64_t barriers() const { return stages == 0 ? head_pieces() + chunks() : stages; }
  int64_t shared_bytes() const {
    int64_t bytes = weight_bytes() + groups * inbox_spans() * 64 * span + 16 * barriers();
    for (const Link* link : chain.links()) bytes += 4 * link->vectors * link->outputs;
    return bytes;
  }
  bool fits(const Target& target) const {
    return chain.middle.outputs % columns() == 0 && shared_bytes() <= target.shared_bytes &&
           barriers() <= 128 && (stages == 0 || (stages >= fewest_stages && groups < 4));
  }

  /// In no unit. Warpgroups hide each other's waits, until they run out of registers or of issue slots.
  double cost(const Target& target) const {
    const auto spilled = static_cast<double>(std::max<int64_t>(held() + other_registers - registers(), 0));
    const auto waves = static_cast<double>(ceil_div(turns(), target.multiprocessors));
    const double stalls =
        1 + 0.03 * static_cast<double>(std::max<int64_t>(ceil_div(head_pieces(), ahead) - 1, 0));
    return waves * stalls * (1.5 + static_cast<double>(groups) * 0.6) * (stages == 0 ? 1 : 1.1) *
           (columns() < 64 ? 1.1 : 1) * (1 + spilled / 30);
  }
};

Offer offer(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  const std::optional<Chain> chain = Chain::of(problem, target);
  if (!chain) return Offer::decline(std::string(needs));
  std::vector<std::pair<double, Shape>> ranked;
  for (const int64_t groups : {3, 2, 4}) {
    for (const int64_t chunk : {1, 2}) {
      for (const bool streams : {false, true}) {
        Sharing sharing{*chain, groups, chunk, streams ? fewest_stages : 0};
        if (streams)
          sharing.stages =
              std::clamp(target.shared_bytes / 2 / sharing.stage_bytes(), fewest_stages, most_stages);
        sharing.fill(target);
        const bool is_least = groups == 2 && chunk == 1;
        if (sharing.fits(target) &&
            (is_least || sharing.held() + other_registers <= sharing.registers() + 16))
          ranked.emplace_back(sharing.cost(target), Shape{groups, chunk, sharing.stages});
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  const Tactic base = generated_tactic(chain_generator.name, problem, knobs, target);
  Offer made{.reason = "its weights do not fit shared memory"};
  for (const auto& [cost, settings] : ranked) {
    add_candidate(made, base, {{"groups", settings[0]}, {"chunk", settings[1]}, {"stages", settings[2]}},
                  settings[2] == 0 ? "rows in registers through all layers, whose weights stay on the chip"
                                   : "rows in registers through all layers, whose weights stream past");
  }
  return made;
}

/// Defines LAYER_SIDES, and returns the struct Window.
std::string describe_window(Source& source, const Problem& problem, const Link& link,
                            std::string_view macro) {
  const auto* conv = std::get_if<Conv>(&link.layer->op);
  const Conv plain{{1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const Conv& window = conv != nullptr ? *conv : plain;
  const bool has_window = link.taps() > 1 || window.strides != plain.strides ||
                          window.pads_begin != plain.pads_begin || window.pads_end != plain.pads_end;
  std::string sides;
  for (size_t i = 0; i < 4 && has_window; ++i) {
    const Operand& image = i < 2 ? *problem.inputs[link.layer->inputs[Conv::x]] : problem.outputs[0];
    append_text(sides, i > 0 ? ", " : "", source.size_text(size_at(image, 2 + i % 2)));
  }
  source.define(text(macro, "_SIDES"), text("(Sides{", sides, "})"));
  std::string members = text("HAS_WINDOW = ", has_window);
  for (const auto& [name, values] : {std::pair("K", &link.kernel),
                                     {"STRIDE_", &window.strides},
                                     {"DILATION_", &window.dilations},
                                     {"PAD_", &window.pads_begin}})
    append_text(members, ", ", name, "H = ", (*values)[0], ", ", name, "W = ", (*values)[1]);
  return text("struct Window { static constexpr int ", members, "; };\n");
}

/// Binds the layer's operands, and gives it its namespace. Returns how its weights are packed.
Packing declare_link(Source& source, const Problem& problem, const Chain& chain, const Link& link,
                     int64_t width) {
  const std::string_view name = link.name;
  std::string macro(name), has, vectors;
  std::ranges::transform(name, macro.begin(),
                         [](char letter) { return static_cast<char>(std::toupper(letter)); });
  const auto bind = [&](std::string_view operand, size_t index) {
    const std::optional<size_t> input = link.input(problem, index);
    if (input) source.bind_input(text(name, "_", operand), *input);
    return input.has_value();
  };
  bind("x", Conv::x);
  bind("w", Conv::w);
  for (const auto& [operand, index] : vector_operands) {
    const bool is_given = bind(operand, index);
    if (is_given) append_text(has, "#define HAS_", operand, " 1\n");
    append_text(vectors, is_given ? text(name, "_", operand) : "nullptr", ", ");
  }
  if (bind("residual", Conv::residual))
    append_text(has, "#define HAS_residual 1\nusing residual_t = ", name, "_residual_t;\n");
  if (&link == &chain.middle && chain.shortcut) has += "#define HAS_residual 1\nusing residual_t = f32;\n";
  const Shape& results = std::get<Composite>(problem.op).results;
  if (const auto result = std::ranges::find(results, link.step); result != results.end())
    source.bind_output(text(name, "_y"), result - results.begin());
  source.define(text(macro, "_VECTORS"), text(name, "::Vectors{", vectors, "}"));
  const std::string window = describe_window(source, problem, link, macro);

  // All but the tail's results meet the middle's runs.
  const bool is_tail = chain.tail && &link == &*chain.tail;
  const int64_t run = is_tail ? vector_within(16 / static_cast<int64_t>(size_of(link.y)), link.outputs / 4)
                              : 16 / chain.middle.size();
  source.append("namespace ", name, " {\n", has, window, "using W = f32;\nusing x_t = ", name_of(link.x),
                ";\nusing y_t = ", name_of(link.y), ";\nusing sum_t = ", is_float(link.x) ? "f32" : "i32",
                ";\n");
  source.constant("INPUTS", link.inputs);
  source.constant("OUTPUTS", link.outputs);
  source.constant("RUN", run);
  source.constant("WIDTH", width);
  source.epilogue(*epilogue_of(link.layer->op), DType::f32);
  declare_wgmma(source, {link.x, problem.inputs[link.layer->inputs[Conv::w]]->type}, width,
                Operands::left_in_registers);
  source.append(kernel_file("chain_link"), "}\n");
  const bool is_conv = std::holds_alternative<Conv>(link.layer->op);
  return {
      .order = is_conv ? channels_last_order(4) : Shape{1, 0},
      .tiles = PackedTiles{
          .outputs = link.outputs, .channels = link.inputs, .span = span, .run = run, .meets_runs = true}};
}

Recipe generate(const Problem& problem, const Tactic& tactic, const Target& target) {
  const std::optional<Chain> chain = Chain::of(problem, target);
  if (!chain) refuse(tactic, needs);
  Sharing sharing{*chain, tactic.get("groups"), power_setting(tactic, "chunk", 1, 2), tactic.get("stages")};
  sharing.fill(target);
  if (sharing.groups < 2 || sharing.groups > 4 || !sharing.fits(target))
    refuse(tactic, "it does not fit these layers");

  Source source(problem, tactic, target);
  source.gather_parameters();
  source.persist();
  source.append(kernel_file("chain_rows"));
  source.size("M", {chain->rows, problem.outputs[0].open != 0});
  source.constant("GROUPS", sharing.groups);
  source.constant("CHUNK", sharing.chunk);
  source.constant("RESIDENT", sharing.stages == 0 ? 1 : 0);
  source.constant("STAGES", sharing.barriers());
  source.constant("WEIGHT_BYTES", sharing.weight_bytes());
  source.constant("BATCH", sharing.batch());
  source.constant("AHEAD", sharing.ahead);
  source.constant("INBOX_SPANS", sharing.inbox_spans());
  Packings packings;
  for (const Link* link : chain->links()) {
    const bool in_chunks = link->name == "middle" || link->name == "shortcut";
    if (packings.contains(link->layer->inputs[Conv::w]))
      refuse(tactic, "two of its layers share their weights");
    packings[link->layer->inputs[Conv::w]] =
        declare_link(source, problem, *chain, *link, in_chunks ? sharing.columns() : link->outputs);
  }
  Stage stage =
      source.finish(kernel_file("chain"), std::min<int64_t>(sharing.turns(), target.multiprocessors),
                    128 * (sharing.groups + (sharing.stages == 0 ? 0 : 1)));
  stage.shared_bytes = sharing.shared_bytes();
  return Recipe::of(std::move(stage), std::move(packings));
}

}  // namespace

const Generator chain_generator{"chain", offer, generate};

}  // namespace ridgeline::cuda
