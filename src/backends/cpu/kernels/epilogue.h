#pragma once

#include <memory>

#include "backends/cpu/kernels/program.h"
#include "ops/activation.h"

namespace ridgeline::cpu {

/// An epilogue as the inner loops take it: one of the activations that they have at hand, or else a program.
struct Finish : Activation {
  const Program* program = nullptr;
};

/// Owns what a Finish points to.
class EpilogueProgram {
 public:
  EpilogueProgram() = default;
  explicit EpilogueProgram(const Pointwise& epilogue);

  Finish finish() const { return {fixed_, program_.get()}; }

 private:
  Activation fixed_;
  std::shared_ptr<const Program> program_;
};

/// For `run_on_rows`. One that is too long for it is a UserError.
Program checked_program(const Pointwise& epilogue);
/// Runs a program of one input and one result over rows of floats, in place.
void run_on_rows(const Program& program, float* first, int64_t rows, int64_t columns, int64_t stride);

}  // namespace ridgeline::cpu
