#include <algorithm>
#include <utility>

#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_decoded = 16;

struct Sizes {
  int64_t heads_in_all, queries, keys, depth, width;

  explicit Sizes(const Problem& problem) {
    const Shape& q = problem.inputs[Attention::q]->shape;
    const Shape& v = problem.inputs[Attention::v]->shape;
    heads_in_all = q[0] * q[1], queries = q[2], keys = v[2], depth = q[3], width = v[3];
  }
};

/// How a kernel learns the batch and the lengths. Those that are passed let one compilation serve all shapes.
/// A problem that marks its open sizes has just those passed.
enum class Lengths : uint8_t { compiled, passed, as_marked };

Lengths lengths_of(const Request& request, Lengths usual) {
  if (request.tactic.get("any_size") == 0) return usual;
  return is_open(request.problem) ? Lengths::as_marked : Lengths::passed;
}

/// Defines AT_name.
void locate(Source& source, std::string_view name, const Extents& strides, Lengths lengths) {
  constexpr std::string_view all[] = {"batch", "head", "row", "column"};
  std::string compiled, passed;
  for (size_t i = 0; i < strides.size(); ++i) {
    const std::string_view axis = std::span(all).last(strides.size())[i];
    const bool spans_keys = name == "mask" && axis == "row" && strides[i].value != 0;
    if (lengths == Lengths::passed ? axis == "batch" || axis == "head" || spans_keys
                                   : source.passes(strides[i])) {
      const std::string parameter = text(name, "_", axis, "_stride");
      source.number(parameter, strides[i].value);
      append_text(passed, " + idx(", axis, ") * ", parameter);
    } else if (strides[i].value != 0) {
      append_text(compiled, " + idx(", axis, ") * ", strides[i].value);
    }
  }
  source.append("#define AT_", name, "(batch, head, row, column) ((0", compiled, ")", passed, ")\n");
}

/// The mask's strides along its own dimensions.
Extents mask_strides(const Problem& problem) {
  const Operand& mask = *problem.inputs[Attention::mask];
  Extents scores = sizes_of(*problem.inputs[Attention::q]);
  scores.back() = size_at(*problem.inputs[Attention::k], 2);
  scores.erase(scores.begin(), scores.end() - std::ssize(mask.shape));
  return strides_of(mask, scores);
}

Source start(const Attention& op, const Request& request, Lengths lengths) {
  const Problem& problem = request.problem;
  const Operand &q = request.input(Attention::q), &v = request.input(Attention::v);
  Source source(problem, request.tactic, request.target);
  source.size("H", size_at(q, 1));
  for (const auto& [name, length] : {std::pair("S", size_at(q, 2)), {"T", size_at(v, 2)}})
    lengths == Lengths::passed ? source.number(name, length.value) : source.size(name, length);
  source.size("D", size_at(q, 3));
  source.size("E", size_at(v, 3));
  source.constant("CAUSAL", op.causal ? 1 : 0);
  source.define("MASKED(score, term)", op.selects
                                           ? fmt::format("((term) <= f32({}) ? (term) : (score) + (term))",
                                                         real_literal(Attention::replacing))
                                           : "((score) + (term))");
  source.constant("ZERO_MASKED_ROWS", op.zero_masked_rows ? 1 : 0);
  source.real_constant("SCALE", op.scale);
  constexpr std::string_view inputs[] = {"q", "k", "v", "mask", "output_scales", "output_zero"};
  for (size_t i = 0; i < std::size(inputs); ++i) {
    source.bind_input(inputs[i], i);
    if (problem.input(i) == nullptr) continue;
    locate(source, inputs[i], i == Attention::mask ? mask_strides(problem) : strides_of(request.input(i)),
           lengths);
  }
  std::string output = "(value)";
  if (problem.input(Attention::output_scales) != nullptr)
    output += " * output_scales[AT_output_scales(0, head, 0, column)]";
  if (problem.input(Attention::output_zero) != nullptr)
    output += " + output_zero[AT_output_zero(0, head, 0, column)]";
  source.define("OUTPUT(value, head, column)", output);
  source.bind_output("y");
  locate(source, "y", strides_of(request.output()), lengths);
  return source;
}

/// Whether each row of `operand` is a run of whole, aligned groups of `count` elements.
bool has_aligned_rows(const Operand& operand, int64_t count) {
  const Extents strides = strides_of(operand);
  return !strides.empty() && strides.back().is(1) && size_at(operand, strides.size() - 1).unit % count == 0 &&
         operand.alignment >= count * static_cast<int64_t>(size_of(operand.type)) &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [&](Extent stride) { return stride.value % count == 0; });
}

std::string_view flash_obstacle(const Problem& problem) {
  if (!std::holds_alternative<Attention>(problem.op)) return "it is for attention";
  const Operand& output = problem.outputs[0];
  const DType type = problem.inputs[Attention::q]->type;
  if (type != DType::f16 && type != DType::bf16) return "it is for FP16 and BF16";
  const Sizes sizes(problem);
  if (sizes.depth > 128 || sizes.width > 128 || sizes.keys == 0) return "it takes heads of up to 128";
  const auto aligned = [&](size_t index) { return has_aligned_rows(*problem.inputs[index], 8); };
  if (aligned(Attention::q) && aligned(Attention::k) && aligned(Attention::v) && has_aligned_rows(output, 2))
    return "";
  return "it needs rows that are aligned to 16 bytes";
}

/// The size of `Shared` in kernels/attention_flash.cuh.
int64_t flash_shared_bytes(const Sizes& sizes, int64_t warps, int64_t keys) {
  const auto row_bytes = [](int64_t size) { return 2 * (round_up(size, 16) + 8); };
  return (warps * 16 + 2 * keys) * row_bytes(sizes.depth) + 2 * keys * row_bytes(sizes.width);
}

/// The elements of 16 bytes.
int64_t decode_vector(const Problem& problem) {
  return 16 / static_cast<int64_t>(size_of(problem.inputs[Attention::q]->type));
}

std::string_view decode_obstacle(const Problem& problem) {
  if (!std::holds_alternative<Attention>(problem.op)) return "it is for attention";
  if (!computes_in_f32(problem.inputs[Attention::q]->type)) return "it is for FP32 and 16 bits";
  const Sizes sizes(problem);
  const int64_t vector = decode_vector(problem);
  if (sizes.queries > most_decoded) return "it is for up to 16 queries";
  if (std::max(sizes.depth, sizes.width) > 32 * vector) return "it takes heads of up to 512 bytes";
  const auto aligned = [&](size_t index) { return has_aligned_rows(*problem.inputs[index], vector); };
  const bool fits = aligned(Attention::q) && aligned(Attention::k) && aligned(Attention::v);
  return fits ? "" : "it needs rows that are aligned to 16 bytes";
}

Offer offer_decode(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (const std::string_view reason = decode_obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::attention_kernel) != "auto")
    return Offer::decline("knob attention_kernel names another");
  if (!serves_open_sizes(problem, knobs)) return Offer::decline("it is for open sizes");
  // Each query reads all the keys, so tensor cores soon win.
  if (problem.inputs[Attention::q]->type != DType::f32 && Sizes(problem).queries > 2)
    return Offer::decline("in 16 bits it is for one or two queries");
  const Tactic base = generated_tactic(decode_generator.name, problem, knobs, target);
  Offer offer;
  for (const int64_t block : choices(knobs.number(knobs::block_size), {512, 128}))
    add_candidate(offer, base, {{"block", block}}, "a block for each query, which shares out the keys");
  return offer;
}

Recipe generate_decode(const Problem& problem, const Tactic& tactic, const Target& target) {
  if (const std::string_view reason = decode_obstacle(problem); !reason.empty()) refuse(tactic, reason);
  const Sizes sizes(problem);
  const Request request{problem, tactic, target};
  Source source = start(std::get<Attention>(problem.op), request, lengths_of(request, Lengths::compiled));
  const int64_t vector = decode_vector(problem);
  source.constant("V", vector);
  source.constant("LANES", power_above(std::max(sizes.depth, sizes.width) / vector));
  return Recipe::of(source.finish(kernel_file("attention_decode"), sizes.heads_in_all * sizes.queries,
                                  power_setting(tactic, "block", 32, 1024)));
}

Offer offer_flash(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (const std::string_view reason = flash_obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::attention_kernel) == "plain") return Offer::decline("knob attention_kernel is plain");
  if (!offer_decode(problem, knobs, target).candidates.empty())
    return Offer::decline("with so few queries, 'decode' is quicker");
  const Sizes sizes(problem);
  // Warps share the keys that a block copies in, but a small problem needs the blocks more.
  const bool small = sizes.heads_in_all * ceil_div(sizes.queries, 64) < target.multiprocessors / 2;
  const Tactic base = shareable_tactic(flash_generator.name, problem, knobs, target);
  Offer offer{.reason = "it needs more shared memory than the device has"};
  for (const int64_t keys : choices(knobs.number(knobs::attention_keys), {64, 32})) {
    for (const int64_t warps :
         choices(knobs.number(knobs::attention_warps), small ? Shape{2, 4} : Shape{4, 8})) {
      if (flash_shared_bytes(sizes, warps, keys) > target.shared_bytes) continue;
      add_candidate(offer, base, {{"warps", warps}, {"keys", keys}}, "running softmax on tensor cores");
    }
  }
  return offer;
}

Recipe generate_flash(const Problem& problem, const Tactic& tactic, const Target& target) {
  if (const std::string_view reason = flash_obstacle(problem); !reason.empty()) refuse(tactic, reason);
  const Sizes sizes(problem);
  const int64_t warps = power_setting(tactic, "warps", 1, 8);
  const int64_t keys = power_setting(tactic, "keys", 16, 128);
  const Request request{problem, tactic, target};
  Source source = start(std::get<Attention>(problem.op), request, lengths_of(request, Lengths::compiled));
  source.constant("KEYS", keys);
  if (const Operand* mask = problem.input(Attention::mask))
    source.constant("MASK_V", has_aligned_rows(*mask, 2) ? 2 : 1);
  const Operand& y = problem.outputs[0];
  const int64_t run = vector_within(16 / static_cast<int64_t>(size_of(y.type)), sizes.width);
  source.constant("Y_V", sizes.width <= sizes.depth && has_aligned_rows(y, run) ? run : 2);
  source.append(kernel_file("tensor_core"));
  Stage stage = source.finish(kernel_file("attention_flash"),
                              sizes.heads_in_all * ceil_div(sizes.queries, warps * 16), warps * 32);
  stage.shared_bytes = flash_shared_bytes(sizes, warps, keys);
  if (stage.shared_bytes > target.shared_bytes)
    refuse(tactic, "it needs more shared memory than the device has");
  return Recipe::of(std::move(stage));
}

}  // namespace

Stage stage_of(const Attention& op, const Request& request) {
  const Sizes sizes(request.problem);
  const int64_t tile = request.output().type == DType::f64 ? 32 : 64;
  Stage stage =
      start(op, request, lengths_of(request, Lengths::passed))
          .finish(kernel_file("attention_plain"), sizes.heads_in_all * ceil_div(sizes.queries, tile), 256);
  stage.blocks_y = ceil_div(sizes.width, tile);
  return stage;
}

const Generator flash_generator{"flash", offer_flash, generate_flash};
const Generator decode_generator{"decode", offer_decode, generate_decode};

}  // namespace ridgeline::cuda
