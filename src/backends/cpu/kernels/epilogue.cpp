#include "backends/cpu/kernels/epilogue.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// All of a program's registers together, which stay in the first cache.
constexpr int64_t stack_floats = 4096;

}  // namespace

EpilogueProgram::EpilogueProgram(const Pointwise& epilogue) {
  if (const std::optional<Activation> fixed = Activation::of(epilogue)) {
    fixed_ = *fixed;
  } else {
    program_ = std::make_shared<const Program>(checked_program(epilogue));
  }
}

Program checked_program(const Pointwise& epilogue) {
  Program program(epilogue);
  if (program.registers * lanes > stack_floats) throw UserError("its epilogue is too long");
  return program;
}

void run_on_rows(const Program& program, float* first, int64_t rows, int64_t columns, int64_t stride) {
  const ElementRoutines& routines = element_routines();
  alignas(64) std::array<float, stack_floats> stack;
  const int64_t tile =
      std::min(stack_floats / program.registers / lanes * lanes, round_up(rows * columns, lanes));
  const auto held = [&](int index) { return stack.data() + index * tile; };
  for (const Program::Fill& fill : program.fills) std::fill_n(held(fill.target), tile, fill.real);
  const int64_t width = std::min(columns, tile), height = tile / width;
  for (int64_t top = 0; top < rows; top += height) {
    for (int64_t left = 0; left < columns; left += width) {
      const Tile part{std::min(height, rows - top), std::min(width, columns - left), stride, 1};
      const int64_t count = part.rows * part.columns;
      float* corner = first + top * stride + left;
      for (const Program::Load& load : program.loads) {
        routines.load(held(load.target), corner, DType::f32, part);
        std::fill(held(load.target) + count, held(load.target) + round_up(count, lanes), 0.F);
      }
      for (const Program::Step& step : program.steps) {
        const auto [a, b, c] = step.operands;
        step.map(held(step.target), held(a), held(b), held(c), count);
      }
      routines.store(corner, held(program.results[0]), DType::f32, part);
    }
  }
}

}  // namespace ridgeline::cpu
