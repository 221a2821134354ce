#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// The text of kernels/NAME.cuh, which the build embeds.
std::string_view kernel_file(std::string_view name);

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

  /// Makes it a persistent kernel, which has a multiprocessor's registers to itself. Its last parameters are
  /// `map`, which describes an input to the tensor memory accelerator, and the Arguments' `backwards`.
  void bind_map(TensorMap map) { map_ = std::move(map); }

  /// Makes it a kernel that is launched `steps` times over. Its last parameter is `step`, from 0.
  void repeat(int steps) { steps_ = steps; }

  void constant(std::string_view name, int64_t value);
  /// Adds the parameter `name`, an `idx`. Unlike a constant's, its value leaves the source as it is.
  void number(std::string_view name, int64_t value);
  /// A size that follows the input's shape: a number if the tactic has `any_size`, and else a constant.
  void size(std::string_view name, int64_t value);
  /// An expression for such a size or stride, which needs no name. 0 and 1 are always compiled in.
  std::string size_text(int64_t value);
  /// As `offset_text`, with strides that are such sizes.
  std::string offset(const Shape& shape, const Shape& strides, const std::vector<std::string>& coordinates);
  /// The same for element `index` of `shape`, counted in row-major order.
  std::string flat_offset(Shape shape, Shape strides, std::string_view index);
  /// A constant of type W.
  void real_constant(std::string_view name, double value);
  /// `name` may have a parameter list.
  void define(std::string_view name, std::string_view text);
  /// Defines `W activate(W)`.
  void epilogue();
  void append(std::string_view text) { declarations_ += text; }

  Stage finish(std::string_view body, int64_t blocks, int64_t threads) const;

 private:
  const Problem& problem_;
  DType working_type_;
  bool overlap_;
  bool fast_math_;
  bool any_size_;
  std::string declarations_;
  std::vector<std::string> parameters_;
  std::vector<Slot> slots_;
  std::string number_parameters_;
  std::vector<int64_t> numbers_;
  std::optional<TensorMap> map_;
  int steps_ = 0;
};

/// The C++ name of the type that elements of `type` are computed in.
std::string_view wide_name(DType type);
/// An exact literal.
std::string real_literal(double value);

/// Statements that define `t0`, `t1`, ... for the instructions. Input i is read as `inputs[i]`.
std::string program_text(const Pointwise& pointwise, const std::vector<std::string>& inputs);

/// The sum of coordinates times strides, without the dimensions of size 1.
std::string offset_text(const Shape& shape, const Shape& strides,
                        const std::vector<std::string>& coordinates);

/// Drops the dimensions of size 1, and merges each into the one before it where all of `strides` allow.
void merge_dimensions(Shape& shape, std::span<Shape> strides);

/// The template arguments of the prelude's `load` and `store` for `count` elements along `axis`, from a
/// multiple of `count`.
std::string access_text(const Operand& operand, const Shape& strides, size_t axis, int64_t count);

}  // namespace ridgeline::cuda
