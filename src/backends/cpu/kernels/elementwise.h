#pragma once

#include "backends/cpu/kernels/program.h"
#include "tactics/problem.h"

namespace ridgeline::cpu {

/// Runs a Pointwise tile by tile. Its operands have any strides, the outputs too, so it also makes every copy
/// that other kernels need. It keeps its tiles on the stack, and needs no workspace.
class Elementwise {
 public:
  /// `tile` is a multiple of `lanes`. Throws UserError for a program that it cannot run.
  Elementwise(const Pointwise& op, const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
              int64_t tile, int threads);

  /// A copy, which may broadcast and cast. Any type may be copied to itself.
  static Elementwise copy(Operand from, Operand to, int threads);

  /// `fault` is as in Arguments.
  void run(const void* const* inputs, void* const* outputs, int32_t* fault = nullptr) const;
  void run(const void* input, void* output) const { run(&input, &output); }

 private:
  /// How one operand is walked.
  struct Walk {
    DType type;
    int64_t element_size;
    /// One for each of `shape_`.
    Shape strides;

    Tile tile(int64_t rows, int64_t columns) const {
      return {rows, columns, strides[strides.size() - 2], strides.back()};
    }
  };

  void merge_dimensions(const Shape& shape);
  void choose_tiles(int64_t tile);
  void load(void* to, const void* from, const Walk& walk, int64_t rows, int64_t columns) const;
  void run_tiles(const void* const* inputs, void* const* outputs, int32_t* fault, int64_t begin,
                 int64_t end) const;

  Program program_;
  const ElementRoutines* routines_ = &element_routines();
  /// The inputs, then the outputs.
  std::vector<Walk> walks_;
  size_t input_count_;
  /// The loops, outermost first. Tiles cover the last two.
  Shape shape_;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  int64_t register_bytes_ = 0;
  int threads_;
};

}  // namespace ridgeline::cpu
