#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/recipe.h"
#include "backends/cuda/jit/text.h"

namespace ridgeline::cuda {

/// The line that includes kernels/NAME.cuh.
std::string kernel_file(std::string_view name);

/// Builds a kernel's source: the prelude, then what is declared here, then its body. No name from a model
/// ever enters it.
///
/// The body is `KERNEL { ... }`, and has BLOCK (its threads), W (the widened type of the first output, or f32
/// if that holds levels) and `idx` and `uidx` (integers that are wide enough for every offset). It also has
/// `fault`, as in Arguments, which is null from the start if the problem can have none.
class Source {
 public:
  /// Reads the tactic's `overlap`, `fast` and `any_size` settings.
  Source(const Problem& problem, const Tactic& tactic, const Target& target);

  /// Adds the parameter `name`, a pointer to `name_t`, and defines HAS_name.
  void bind(std::string_view name, Slot slot, DType type);
  /// Binds input `index` if the problem has it.
  void bind_input(std::string_view name, size_t index);
  void bind_output(std::string_view name, size_t index = 0);

  /// Makes it a persistent kernel, which has a multiprocessor's registers to itself. Its last parameter is
  /// the Arguments' `backwards`.
  void persist() { directed_ = true, resident_blocks_ = 1; }
  /// Limits its registers so that this many of its blocks fit a multiprocessor.
  void share_multiprocessor(int blocks) { resident_blocks_ = blocks; }
  /// Makes it persistent, with a parameter that describes an input to the tensor memory accelerator.
  void bind_map(std::string_view name, TensorMap map);
  /// Declares `struct Parameters` with the kernel's pointers and numbers, and PARAMETERS, which lists them.
  /// The members of a struct that derives from it can then name a size, whether that is compiled in or
  /// passed.
  void gather_parameters() { gathers_ = true; }

  /// Makes it a kernel that is launched `steps` times over. Its last parameter is `step`, from 0.
  void repeat(int steps) { steps_ = steps; }

  void constant(std::string_view name, int64_t value);
  /// Adds the parameter `name`, an integer. Unlike a constant's, its value leaves the source as it is.
  void number(std::string_view name, int64_t value, std::string_view type = "idx");
  /// Whether `size` is passed as a number: it is open, and the tactic has `any_size`.
  bool passes(Extent size) const { return any_size_ && size.open; }
  /// A number if it is passed, and else a constant.
  void size(std::string_view name, Extent size);
  /// The same for a size that, under `any_size`, also counts as open if the problem marks none as such.
  void shared_size(std::string_view name, Extent size);
  /// An expression for such a size or stride, which needs no name. A fixed 0 or 1 is always compiled in.
  std::string size_text(Extent size);
  /// The sum of coordinates times strides, which are such sizes. The last of each belong together.
  std::string offset(const Extents& strides, std::span<const std::string> coordinates);
  /// The same for element `index` of `sizes`, counted in row-major order.
  std::string flat_offset(const Extents& sizes, const Extents& strides, std::string_view index);

  /// An element of `operand`, which the kernel knows as `pointer`. `offset` adds multiples of `strides`.
  struct Place {
    std::string_view pointer;
    const Operand& operand;
    const Extents& strides;
    std::string_view offset;
  };
  /// A statement, without its semicolon, by which the prelude's `call` (load, store or store_result) moves
  /// `count` elements along `axis` to or from `values`. They start at a multiple of `count`.
  std::string access(std::string_view call, const Place& place, size_t axis, int64_t count,
                     std::string_view values);

  /// A constant of type W.
  void real_constant(std::string_view name, double value);
  /// `name` may have a parameter list.
  void define(std::string_view name, std::string_view meaning);
  /// Defines `W activate(W)`.
  void epilogue() { epilogue(*epilogue_of(problem_.op), working_type_); }
  /// The same for any epilogue, where W is what `type` is computed in.
  void epilogue(const Pointwise& epilogue, DType type);
  void append(const auto&... parts) { append_text(declarations_, parts...); }

  Stage finish(std::string_view body, int64_t blocks, int64_t threads) const;

 private:
  const Problem& problem_;
  DType working_type_;
  bool overlap_;
  bool fast_math_;
  bool any_size_;
  /// Whether every size counts as open.
  bool all_open_;
  std::string declarations_;
  std::string parameters_;
  std::vector<Slot> slots_;
  std::string number_parameters_;
  std::vector<int64_t> numbers_;
  std::string map_parameters_;
  std::vector<TensorMap> maps_;
  /// Of the pointers and of the numbers, each after a comma.
  std::string pointer_names_, number_names_;
  bool gathers_ = false, directed_ = false;
  int steps_ = 0, resident_blocks_ = 0;
};

/// The C++ name of the type that elements of `type` are computed in.
std::string_view wide_name(DType type);
/// An exact literal.
std::string real_literal(double value);

/// Statements that define `t0`, `t1`, ... for the instructions. Input i is read as `inputs[i]`.
std::string program_text(const Pointwise& pointwise, const std::vector<std::string>& inputs);

}  // namespace ridgeline::cuda
