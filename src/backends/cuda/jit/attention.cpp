#include "backends/cuda/jit/attention.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/jit/extents.h"

namespace ridgeline::cuda {
namespace {

/// A part's sums, and then two statistics that are aligned as a pair.
int64_t part_floats(const AttentionLayer& layer) { return round_up(layer.width, 2) + 2; }

Extent all_keys(const AttentionLayer& layer) {
  const Extent own = size_at(layer.input(Attention::k), 2);
  return layer.appends ? size_at(layer.input(FusedAttention::past_k), 2) + own : own;
}

/// What the mask's terms broadcast to: B,H,S and then the keys, as a row or as a grid.
Extents mask_frame(const AttentionLayer& layer) {
  Extents frame = sizes_of(layer.input(Attention::q));
  frame.back() = all_keys(layer);
  for (const size_t index : layer.terms()) {
    const Operand& term = layer.input(index);
    if (term.shape.size() != 5) continue;
    if (frame.size() == 4) frame.back() = 1, frame.emplace_back(1);
    for (const size_t axis : {3, 4}) {
      if (frame[axis].value == 1 && !size_at(term, axis).is(1)) frame[axis] = size_at(term, axis);
    }
  }
  return frame;
}

}  // namespace

std::optional<AttentionLayer> AttentionLayer::of(const Problem& problem) {
  std::optional<FusedAttention> fused = FusedAttention::of(problem.op);
  if (!fused) return std::nullopt;
  const Shape &q = problem.inputs[Attention::q]->shape, &v = problem.inputs[Attention::v]->shape;
  const int64_t past = fused->appends ? problem.inputs[past_v]->shape[2] : 0;
  const int64_t group = v[1] == 0 ? 1 : q[1] / v[1];
  return AttentionLayer{*std::move(fused), problem, q[0], q[1], q[2], past + v[2], q[3], v[3], group, past};
}

std::vector<size_t> AttentionLayer::terms() const {
  std::vector<size_t> all;
  while (problem.input(term_input(all.size())) != nullptr) all.push_back(term_input(all.size()));
  return all;
}

bool AttentionLayer::mask_follows(size_t axis) const {
  const Extents frame = mask_frame(*this);
  return std::ranges::any_of(terms(),
                             [&](size_t index) { return !strides_of(input(index), frame)[axis].is(0); });
}

int64_t AttentionLayer::most_keys(int64_t together) const {
  return std::clamp<int64_t>(attention.behind + attention.farthest_ahead() + together, 0, keys);
}

double AttentionLayer::usual_keys(int64_t together) const {
  const int64_t first = std::max<int64_t>(queries - together, 0) / 2,
                last = std::min(first + together, queries) - 1;
  return static_cast<double>(attention.keys_seen(last, queries, keys).second -
                             attention.keys_seen(first, queries, keys).first);
}

int64_t row_alignment(const Operand& operand) {
  const Extents strides = strides_of(operand);
  const Extent length = size_at(operand, strides.size() - 1);
  if (!strides.back().is(1) && !length.is(1)) return 0;
  int64_t elements = length.unit;
  for (const Extent stride : std::span(strides).first(strides.size() - 1))
    elements = std::gcd(elements, stride.value);
  return std::gcd(elements * static_cast<int64_t>(size_of(operand.type)),
                  std::min<int64_t>(operand.alignment, 16));
}

AttentionSource::AttentionSource(const AttentionLayer& layer, const Request& request,
                                 const AttentionForm& form)
    : Source(request.problem, request.tactic, request.target),
      passes_lengths(request.tactic.get("any_size") != 0 ? !is_open(request.problem) : form.shares_code) {
  const Operand& q = layer.input(Attention::q);
  const Attention& op = layer.attention;
  gather_parameters();
  for (const auto& [name, length] :
       {std::pair("B", size_at(q, 0)), {"S", size_at(q, 2)}, {"T", all_keys(layer)}})
    passes_lengths ? number(name, length.value) : size(name, length);
  if (layer.appends) size("PAST", size_at(layer.input(FusedAttention::past_k), 2));
  size("H", size_at(q, 1));
  size("D", size_at(q, 3));
  size("E", size_at(layer.input(Attention::v), 3));
  constant("GROUP", layer.group);
  constant("SPLIT", form.split);
  constant("PART_FLOATS", size_at(layer.input(Attention::v), 3).open ? 2 : part_floats(layer));
  for (const auto& [name, reach] : {std::pair("BEHIND", op.behind), {"AHEAD", op.farthest_ahead()}}) {
    constant(name, reach);
    constant(text("HAS_", name), reach != Attention::unbounded ? 1 : 0);
  }
  constant("FROM_END", op.from_end ? 1 : 0);
  constant("SELECTS", op.selects ? 1 : 0);
  constant("ZERO_MASKED_ROWS", op.zero_masked_rows ? 1 : 0);
  constant("HAS_CAP", op.cap > 0 ? 1 : 0);
  real_constant("CAP", op.cap);
  real_constant("SCALE", op.scale);
  real_constant("REPLACING", Attention::replacing);

  constexpr std::string_view inputs[] = {"q",           "k",      "v",     "", "output_scales",
                                         "output_zero", "past_k", "past_v"};
  for (size_t i = 0; i < std::size(inputs); ++i) {
    if (i == Attention::mask || layer.problem.input(i) == nullptr) continue;
    bind_input(inputs[i], i);
    locate(inputs[i], strides_of(layer.input(i)));
  }
  define_mask(layer, form.reads_pairs);
  std::string output = "(value)";
  if (layer.problem.input(Attention::output_scales) != nullptr)
    output += " * output_scales[AT_output_scales(0, head, 0, column)]";
  if (layer.problem.input(Attention::output_zero) != nullptr)
    output += " + output_zero[AT_output_zero(0, head, 0, column)]";
  define("OUTPUT(value, head, column)", output);
  bind_output("y");
  locate("y", strides_of(request.output()));
  if (form.stores_parts) bind("parts", Slot::workspace(), DType::f32);
}

/// Defines AT_name. A grid of keys has one more coordinate, at the end.
void AttentionSource::locate(std::string_view name, const Extents& strides) {
  constexpr std::string_view all[] = {"batch", "head", "row", "column", "cell"};
  std::string compiled, passed;
  for (size_t i = 0; i < strides.size(); ++i) {
    const std::string_view axis =
        std::span(all).first(std::max<size_t>(strides.size(), 4)).last(strides.size())[i];
    const bool spans_keys = name.starts_with("mask") && axis == "row" && strides[i].value != 0;
    if (passes_lengths ? axis == "batch" || axis == "head" || spans_keys : passes(strides[i])) {
      const std::string parameter = text(name, "_", axis, "_stride");
      number(parameter, strides[i].value);
      append_text(passed, " + idx(", axis, ") * ", parameter);
    } else if (strides[i].value != 0) {
      append_text(compiled, " + idx(", axis, ") * ", strides[i].value);
    }
  }
  append("#define AT_", name, "(batch, head, row, column", strides.size() == 5 ? ", cell" : "", ") ((0",
         compiled, ")", passed, ")\n");
}

void AttentionSource::define_mask(const AttentionLayer& layer, bool reads_pairs) {
  const Extents frame = mask_frame(layer);
  const std::vector<size_t> terms = layer.terms();
  const int64_t count =
      reads_pairs && !terms.empty() && !passes_lengths && frame.back().unit % 2 == 0 ? 2 : 1;
  constant("MASK_V", count);
  if (terms.empty()) return;
  if (frame.size() == 5) size("CELLS", frame.back());
  const std::string_view key = frame.size() == 5 ? "uidx(key) / CELLS, uidx(key) % CELLS" : "key";
  std::string reading;
  std::vector<std::string> values;
  for (const size_t index : terms) {
    const std::string name = values.empty() ? "mask" : text("mask", values.size());
    const Extents strides = strides_of(layer.input(index), frame);
    bind_input(name, index);
    locate(name, strides);
    const Extent batches = layer.input(index).shape.size() >= 4 ? size_at(layer.input(index), 0) : 1;
    const bool repeats =
        batches.value > 1 && (batches.value != frame[0].value || (!batches.open && frame[0].open));
    const std::string offset =
        text("AT_", name, "(", repeats ? text("uidx(row.batch) % ", size_text(batches)) : "row.batch",
             ", row.head, row.query, ", key, ")");
    append_text(reading, "Wide<", name, "_t> ", name, "_values[MASK_V]; ",
                access("load", {name, layer.input(index), strides, offset}, strides.size() - 1, count,
                       text(name, "_values")),
                "; ");
    values.push_back(text(name, "_values[i]"));
  }
  const Pointwise program = layer.mask.value_or(Pointwise::copy(layer.input(Attention::mask).type));
  append_text(reading, "UNROLL for (int i = 0; i < MASK_V; ++i) { ", program_text(program, values),
              "terms[i] = t", program.results[0], "; }");
  std::ranges::replace(reading, '\n', ' ');
  define("READ_MASK", reading);
}

int64_t parts_bytes(const AttentionLayer& layer, int64_t split) {
  return round_up(layer.batch * layer.heads * layer.queries * split * part_floats(layer) * 4, 256);
}

Stage merging_stage(const AttentionLayer& layer, const Request& request, const AttentionForm& form) {
  constexpr int64_t block = 128;
  return AttentionSource(layer, request, form)
      .finish(kernel_file("attention_merge"), ceil_div(element_count(request.output().shape), block), block);
}

Stage stage_of(const Attention& /*op*/, const Request& request) {
  const AttentionLayer layer = *AttentionLayer::of(request.problem);
  const int64_t tile = request.output().type == DType::f64 ? 32 : 64;
  Stage stage = AttentionSource(layer, request, {.shares_code = true})
                    .finish(kernel_file("attention_plain"),
                            layer.batch * layer.heads * ceil_div(layer.queries, tile), 256);
  stage.blocks_y = ceil_div(layer.width, tile);
  return stage;
}

}  // namespace ridgeline::cuda
