#include "backends/cuda/jit/source.h"

#include <algorithm>
#include <bit>
#include <functional>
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

std::string instruction_text(const Instruction& step, const std::vector<std::string>& inputs) {
  switch (step.fn) {
    case Fn::input: return inputs.at(step.integer);
    case Fn::constant:
      return fmt::format("{}({})", wide_name(step.type),
                         is_float(step.type) ? real_literal(step.real)
                                             : fmt::format("{}ULL", static_cast<uint64_t>(step.integer)));
    case Fn::cast: return fmt::format("widen(convert<{}>(t{}))", name_of(step.type), step.operands[0]);
    default: return fmt::format("fn_{}(t{})", name_of(step.fn), fmt::join(step.operands, ", t"));
  }
}

template <class Spell>
std::string sum_of_products(const Shape& shape, const Shape& strides,
                            const std::vector<std::string>& coordinates, Spell spell) {
  std::string text = "(0";
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && strides[i] != 0)
      text += fmt::format(" + idx({}) * {}", coordinates[i], spell(strides[i]));
  }
  return text + ")";
}

}  // namespace

Source::Source(const Problem& problem, const Tactic& tactic, const Target& target)
    : problem_(problem),
      working_type_(problem.writes_levels() ? DType::f32 : problem.outputs[0].type),
      overlap_(tactic.get("overlap") != 0 && target.capability >= 90),
      fast_math_(tactic.get("fast") != 0),
      any_size_(tactic.get("any_size") != 0) {
  declarations_ = fmt::format("using idx = i{0};\nusing uidx = u{0};\nusing W = {1};\n",
                              needs_wide_index(problem) ? 64 : 32, wide_name(working_type_));
  if (problem.takes_indices() || problem.hides_nan()) {
    bind("fault", Slot::fault(), DType::i32);
  } else {
    append("constexpr i32* fault = nullptr;\n");
  }
}

void Source::bind(std::string_view name, Slot slot, DType type) {
  append(fmt::format("using {0}_t = {1};\n#define HAS_{0} 1\n", name, name_of(type)));
  parameters_.push_back(fmt::format("{0}{1}_t* {1}", slot.kind == Slot::Kind::input ? "const " : "", name));
  slots_.push_back(slot);
}

void Source::bind_input(std::string_view name, size_t index) {
  if (const Operand* input = problem_.input(index)) bind(name, Slot::input(index), input->type);
}

void Source::bind_output(std::string_view name, size_t index) {
  bind(name, Slot::output(index), problem_.outputs[index].type);
}

void Source::constant(std::string_view name, int64_t value) {
  append(fmt::format("constexpr idx {} = {};\n", name, value));
}

void Source::number(std::string_view name, int64_t value) {
  number_parameters_ += fmt::format(", idx {}", name);
  numbers_.push_back(value);
}

void Source::size(std::string_view name, int64_t value) {
  any_size_ ? number(name, value) : constant(name, value);
}

std::string Source::size_text(int64_t value) {
  if (!any_size_ || value == 0 || value == 1) return std::to_string(value);
  std::string name = fmt::format("size{}", numbers_.size());
  number(name, value);
  return name;
}

std::string Source::offset(const Shape& shape, const Shape& strides,
                           const std::vector<std::string>& coordinates) {
  return sum_of_products(shape, strides, coordinates, [&](int64_t stride) { return size_text(stride); });
}

std::string Source::flat_offset(Shape shape, Shape strides, std::string_view index) {
  merge_dimensions(shape, {&strides, 1});
  const Shape inner = row_major_strides(shape);
  std::vector<std::string> coordinates;
  for (size_t i = 0; i < shape.size(); ++i) {
    coordinates.push_back(fmt::format("uidx({}) / {}", index, size_text(inner[i])));
    if (i > 0) coordinates.back() += fmt::format(" % {}", size_text(std::max<int64_t>(shape[i], 1)));
  }
  return offset(shape, strides, coordinates);
}

void Source::real_constant(std::string_view name, double value) {
  define(name, fmt::format("W({})", real_literal(value)));
}

void Source::define(std::string_view name, std::string_view text) {
  append(fmt::format("#define {} {}\n", name, text));
}

void Source::epilogue() {
  const Pointwise& epilogue = *epilogue_of(problem_.op);
  Pointwise program;
  const int64_t result = append_epilogue(program, program.input(0, working_type_), epilogue);
  constant("ONLY_RELU", is_activation(epilogue, Activation::Kind::relu) ? 1 : 0);
  append(fmt::format("DEVICE W activate(W x) {{\n{}return t{};\n}}\n", program_text(program, {"x"}), result));
}

Stage Source::finish(std::string_view body, int64_t blocks, int64_t threads) const {
  if (blocks > std::numeric_limits<int32_t>::max())
    throw UserError("{} blocks are too many for one launch", blocks);
  std::string text = fmt::format(
      "#define OVERLAP {:d}\n#define FAST_MATH {:d}\n{}{}{}constexpr int BLOCK = {};\n"
      "#define KERNEL extern \"C\" __global__ void __launch_bounds__(BLOCK{}) kernel({}{}{})\n{}",
      overlap_, fast_math_, kernel_file("prelude"), kernel_file("functions"), declarations_, threads,
      map_ ? ", 1" : "", fmt::join(parameters_, ", "), number_parameters_,
      map_         ? ", const __grid_constant__ TensorMap map, bool backwards"
      : steps_ > 0 ? ", int step"
                   : "",
      body);
  return {.source = std::move(text),
          .parameters = slots_,
          .blocks = blocks,
          .threads = threads,
          .overlap = overlap_,
          .map = map_,
          .steps = steps_,
          .numbers = numbers_};
}

std::string_view wide_name(DType type) {
  return name_of(computes_in_f32(type) || type == DType::f8 ? DType::f32 : type);
}

std::string real_literal(double value) {
  return fmt::format("__longlong_as_double({:#x}ULL) /* {} */", std::bit_cast<uint64_t>(value), value);
}

std::string program_text(const Pointwise& pointwise, const std::vector<std::string>& inputs) {
  std::string text;
  for (size_t i = 0; i < pointwise.program.size(); ++i) {
    const Instruction& step = pointwise.program[i];
    text += fmt::format("const {} t{} = {};\n", wide_name(step.type), i, instruction_text(step, inputs));
  }
  return text;
}

std::string offset_text(const Shape& shape, const Shape& strides,
                        const std::vector<std::string>& coordinates) {
  return sum_of_products(shape, strides, coordinates, std::identity());
}

void merge_dimensions(Shape& shape, std::span<Shape> strides) {
  size_t kept = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Shape& s) {
                          return s[kept - 1] == s[i] * shape[i];
                        });
    const size_t place = merges ? kept - 1 : kept++;
    shape[place] = merges ? shape[place] * shape[i] : shape[i];
    for (Shape& one : strides) one[place] = one[i];
  }
  shape.resize(kept);
  for (Shape& one : strides) one.resize(kept);
}

std::string access_text(const Operand& operand, const Shape& strides, size_t axis, int64_t count) {
  const int64_t stride = count == 1 ? 1 : strides[axis];
  bool packed = stride == 1 && operand.alignment >= std::min<int64_t>(16, count * size_of(operand.type));
  for (size_t i = 0; i < strides.size(); ++i) packed &= i == axis || strides[i] % count == 0;
  return fmt::format("<{}, {}, {}>", count, stride, packed);
}

}  // namespace ridgeline::cuda
