#include "backends/cuda/jit/source.h"

#include <fmt/compile.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "ops/activation.h"

namespace ridgeline::cuda {
namespace {

/// Leaves room for the threads past the end, and for offsets into padding.
constexpr int64_t narrow_index_limit = int64_t{1} << 30;

bool needs_wide_index(const Problem& problem) {
  const auto is_large = [](const Operand& operand) {
    const Reach reach = reach_of(operand.shape, operand.layout);
    return std::max(reach.end - reach.begin, element_count(operand.shape)) > narrow_index_limit;
  };
  return std::ranges::any_of(problem.outputs, is_large) ||
         std::ranges::any_of(problem.inputs, [&](const auto& input) { return input && is_large(*input); });
}

void append_instruction(std::string& to, const Instruction& step, const std::vector<std::string>& inputs) {
  if (step.fn == Fn::input) {
    to += inputs.at(step.integer);
  } else if (step.fn == Fn::constant) {
    append_text(to, wide_name(step.type), "(",
                is_float(step.type) ? real_literal(step.real)
                                    : std::to_string(static_cast<uint64_t>(step.integer)) + "ULL",
                ")");
  } else if (step.fn == Fn::cast) {
    append_text(to, "widen(convert<", name_of(step.type), ">(t", step.operands[0], "))");
  } else {
    append_text(to, "fn_", name_of(step.fn), "(t", step.operands[0]);
    for (const int64_t operand : std::span(step.operands).subspan(1)) append_text(to, ", t", operand);
    to += ")";
  }
}

}  // namespace

std::string kernel_file(std::string_view name) { return text("#include <", name, ".cuh>\n"); }

Source::Source(const Problem& problem, const Tactic& tactic, const Target& target)
    : problem_(problem),
      working_type_(problem.writes_levels() ? DType::f32 : problem.outputs[0].type),
      overlap_(tactic.get("overlap") != 0 && target.capability >= 90),
      fast_math_(tactic.get("fast") != 0),
      any_size_(tactic.get("any_size") != 0),
      all_open_(any_size_ && !is_open(problem)) {
  declarations_.reserve(1000);
  parameters_.reserve(200);
  slots_.reserve(8);
  const int bits = needs_wide_index(problem) ? 64 : 32;
  append("using idx = i", bits, ";\nusing uidx = u", bits, ";\nusing W = ", wide_name(working_type_), ";\n");
  if (problem.takes_indices() || problem.hides_nan()) {
    bind("fault", Slot::fault(), DType::i32);
  } else {
    append("constexpr i32* fault = nullptr;\n");
  }
}

void Source::bind(std::string_view name, Slot slot, DType type) {
  append("using ", name, "_t = ", name_of(type), ";\n#define HAS_", name, " 1\n");
  append_text(parameters_, slots_.empty() ? "" : ", ", slot.kind == Slot::Kind::input ? "const " : "", name,
              "_t* ", name);
  append_text(pointer_names_, ", ", name);
  slots_.push_back(slot);
}

void Source::bind_input(std::string_view name, size_t index) {
  if (const Operand* input = problem_.input(index)) bind(name, Slot::input(index), input->type);
}

void Source::bind_output(std::string_view name, size_t index) {
  bind(name, Slot::output(index), problem_.outputs[index].type);
}

void Source::bind_map(std::string_view name, TensorMap map) {
  append_text(map_parameters_, ", const __grid_constant__ TensorMap ", name);
  maps_.push_back(std::move(map));
  persist();
}

void Source::constant(std::string_view name, int64_t value) {
  append("constexpr idx ", name, " = ", value, ";\n");
}

void Source::number(std::string_view name, int64_t value, std::string_view type) {
  append_text(number_parameters_, ", ", type, " ", name);
  append_text(number_names_, ", ", name);
  numbers_.push_back(value);
}

void Source::size(std::string_view name, Extent size) {
  passes(size) ? number(name, size.value) : constant(name, size.value);
}

void Source::shared_size(std::string_view name, Extent size) {
  this->size(name, {size.value, size.open || all_open_});
}

std::string Source::size_text(Extent size) {
  if (!passes(size) && (!all_open_ || size.value == 0 || size.value == 1)) return text(size.value);
  std::string name = text("size", numbers_.size());
  number(name, size.value);
  return name;
}

std::string Source::offset(const Extents& strides, std::span<const std::string> coordinates) {
  std::string sum = "(0";
  for (size_t i = 0; i < strides.size(); ++i) {
    if (!strides[i].is(0))
      append_text(sum, " + idx(", coordinates.last(strides.size())[i], ") * ", size_text(strides[i]));
  }
  return sum += ")";
}

std::string Source::flat_offset(const Extents& sizes, const Extents& strides, std::string_view index) {
  std::vector<std::string> coordinates(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    Extent inner = 1;
    for (const Extent size : std::span(sizes).subspan(i + 1)) inner = inner * size.at_least_one();
    append_text(coordinates[i], "uidx(", index, ") / ", size_text(inner));
    if (i > 0) append_text(coordinates[i], " % ", size_text(sizes[i].at_least_one()));
  }
  return offset(strides, coordinates);
}

std::string Source::access(std::string_view call, const Place& place, size_t axis, int64_t count,
                           std::string_view values) {
  const auto& [pointer, operand, strides, offset] = place;
  const Extent stride = count == 1 ? 1 : strides[axis];
  if (passes(stride)) {
    return text("UNROLL for (int apart = 0; apart < ", count, "; ++apart) ", call, "<1>(", pointer, " + ",
                offset, " + apart * ", size_text(stride), ", ", values, " + apart)");
  }
  bool packed =
      stride.value == 1 && operand.alignment >= std::min<int64_t>(16, count * size_of(operand.type));
  for (size_t i = 0; i < strides.size(); ++i) packed &= i == axis || strides[i].value % count == 0;
  return text(call, "<", count, ", ", stride.value, packed ? ", true>(" : ", false>(", pointer, " + ", offset,
              ", ", values, ")");
}

void Source::real_constant(std::string_view name, double value) {
  append("#define ", name, " W(", real_literal(value), ")\n");
}

void Source::define(std::string_view name, std::string_view meaning) {
  append("#define ", name, " ", meaning, "\n");
}

void Source::epilogue(const Pointwise& epilogue, DType type) {
  Pointwise program;
  const int64_t result = append_epilogue(program, program.input(0, type), epilogue);
  constant("ONLY_RELU", is_activation(epilogue, Activation::Kind::relu) ? 1 : 0);
  append("DEVICE W activate(W x) {\n", program_text(program, {"x"}), "return t", result, ";\n}\n");
}

Stage Source::finish(std::string_view body, int64_t blocks, int64_t threads) const {
  if (blocks > std::numeric_limits<int32_t>::max())
    throw UserError("{} blocks are too many for one launch", blocks);
  std::string gathered;
  if (gathers_) {
    std::string members = parameters_ + number_parameters_;
    std::ranges::replace(members, ',', ';');
    gathered = text("struct Parameters {", members, ";};\n#define PARAMETERS ",
                    std::string_view(pointer_names_).substr(2), number_names_, "\n");
  }
  return {.source = text("#define OVERLAP ", overlap_, "\n#define FAST_MATH ", fast_math_,
                         "\n#include <prelude.cuh>\n#include <functions.cuh>\n", declarations_, gathered,
                         "constexpr int BLOCK = ", threads,
                         ";\n#define KERNEL extern \"C\" __global__ void __launch_bounds__(BLOCK",
                         resident_blocks_ > 0 ? text(", ", resident_blocks_) : "", ") kernel(", parameters_,
                         number_parameters_, map_parameters_,
                         directed_    ? ", bool backwards"
                         : steps_ > 0 ? ", int step"
                                      : "",
                         ")\n", body),
          .parameters = slots_,
          .blocks = blocks,
          .threads = threads,
          .overlap = overlap_,
          .maps = maps_,
          .steps = steps_,
          .numbers = numbers_,
          .directed = directed_};
}

std::string_view wide_name(DType type) {
  return name_of(computes_in_f32(type) || type == DType::f8 ? DType::f32 : type);
}

std::string real_literal(double value) {
  return fmt::format(FMT_COMPILE("__longlong_as_double({:#x}ULL) /* {} */"), std::bit_cast<uint64_t>(value),
                     value);
}

std::string program_text(const Pointwise& pointwise, const std::vector<std::string>& inputs) {
  std::string statements;
  statements.reserve(48 * pointwise.program.size());
  for (size_t i = 0; i < pointwise.program.size(); ++i) {
    const Instruction& step = pointwise.program[i];
    append_text(statements, "const ", wide_name(step.type), " t", i, " = ");
    append_instruction(statements, step, inputs);
    statements += ";\n";
  }
  return statements;
}

}  // namespace ridgeline::cuda
