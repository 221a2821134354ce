#include <algorithm>
#include <utility>

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

struct Sizes {
  int64_t heads_in_all, queries, keys, depth, width;

  explicit Sizes(const Problem& problem) {
    const Shape& q = problem.inputs[Attention::q]->shape;
    const Shape& v = problem.inputs[Attention::v]->shape;
    heads_in_all = q[0] * q[1], queries = q[2], keys = v[2], depth = q[3], width = v[3];
  }
};

/// How a kernel learns the batch and the lengths. Those that are passed let one compilation serve all shapes.
enum class Lengths : uint8_t { compiled, passed };

/// Defines AT_name.
void locate(Source& source, std::string_view name, const Operand& operand, Lengths lengths) {
  const std::vector<std::string> all{"batch", "head", "row", "column"};
  const std::vector<std::string> axes(all.end() - std::ssize(operand.shape), all.end());
  Shape strides = effective_strides(operand);
  std::string passed;
  for (size_t i = 0; lengths == Lengths::passed && i < axes.size(); ++i) {
    const bool spans_keys = name == "mask" && axes[i] == "row" && strides[i] != 0;
    if (axes[i] != "batch" && axes[i] != "head" && !spans_keys) continue;
    const std::string parameter = fmt::format("{}_{}_stride", name, axes[i]);
    source.number(parameter, std::exchange(strides[i], 0));
    passed += fmt::format(" + idx({}) * {}", axes[i], parameter);
  }
  const std::string compiled = offset_text(operand.shape, strides, axes);
  source.define(fmt::format("AT_{}(batch, head, row, column)", name),
                fmt::format("({}{})", compiled, passed));
}

Source start(const Attention& op, const Request& request, Lengths lengths) {
  const Problem& problem = request.problem;
  const Sizes sizes(problem);
  Source source(problem, request.tactic, request.target);
  source.constant("H", request.input().shape[1]);
  if (lengths == Lengths::passed) {
    source.number("S", sizes.queries);
    source.number("T", sizes.keys);
  } else {
    source.constant("S", sizes.queries);
    source.constant("T", sizes.keys);
  }
  source.constant("D", sizes.depth);
  source.constant("E", sizes.width);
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
    if (problem.input(i) != nullptr) locate(source, inputs[i], request.input(i), lengths);
  }
  std::string output = "(value)";
  if (problem.input(Attention::output_scales) != nullptr)
    output += " * output_scales[AT_output_scales(0, head, 0, column)]";
  if (problem.input(Attention::output_zero) != nullptr)
    output += " + output_zero[AT_output_zero(0, head, 0, column)]";
  source.define("OUTPUT(value, head, column)", output);
  source.bind_output("y");
  locate(source, "y", request.output(), lengths);
  return source;
}

/// Whether each row of `operand` is a run of whole, aligned groups of `count` elements.
bool has_aligned_rows(const Operand& operand, int64_t count) {
  const Shape strides = effective_strides(operand);
  return !strides.empty() && strides.back() == 1 && operand.shape.back() % count == 0 &&
         operand.alignment >= count * static_cast<int64_t>(size_of(operand.type)) &&
         std::all_of(strides.begin(), strides.end() - 1, [&](int64_t stride) { return stride % count == 0; });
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

Offer offer_flash(const Problem& problem, const LayerKnobs& knobs, const Target& target) {
  if (const std::string_view reason = flash_obstacle(problem); !reason.empty())
    return Offer::decline(std::string(reason));
  if (knobs.get(knobs::attention_kernel) == "plain") return Offer::decline("knob attention_kernel is plain");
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
  const Lengths lengths = tactic.get("any_size") != 0 ? Lengths::passed : Lengths::compiled;
  Source source = start(std::get<Attention>(problem.op), {problem, tactic, target}, lengths);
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
  return {{std::move(stage)}};
}

}  // namespace

Stage stage_of(const Attention& op, const Request& request) {
  const Sizes sizes(request.problem);
  const int64_t tile = request.output().type == DType::f64 ? 32 : 64;
  Stage stage =
      start(op, request, Lengths::passed)
          .finish(kernel_file("attention_plain"), sizes.heads_in_all * ceil_div(sizes.queries, tile), 256);
  stage.blocks_y = ceil_div(sizes.width, tile);
  return stage;
}

const Generator flash_generator{"flash", offer_flash, generate_flash};

}  // namespace ridgeline::cuda
