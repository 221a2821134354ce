#pragma once

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// The frame of a kernel in which each thread makes a few neighbouring elements of the output. Threads follow
/// the output's order in memory, so that writes coalesce.
///
/// A body sees the coordinates `c0`, `c1`, ... and sets the `L` elements of `W* r` that start there. L is
/// the whole vector where the operator treats its elements alike; otherwise it is 1, and the body is
/// repeated.
class ElementLoop {
 public:
  /// Reads the tactic's `vector` and `block`. A vector that does not divide the innermost dimension is halved
  /// until it does.
  ElementLoop(Shape shape, const Shape& strides, const Tactic& tactic);

  /// The dimension that vectors lie along. There is none if the shape has one element.
  bool is_inner(size_t axis) const { return axis == inner_ && vector_ > 1; }
  int64_t vector() const { return vector_; }
  /// Makes L 1.
  void separate_lanes() { lanes_ = 1; }

  const std::vector<std::string>& coordinates() const { return coordinates_; }
  /// A statement that reads L elements of `name` at `offset` into `to`. `strides` are its strides along the
  /// loop's dimensions, followed by any others that `offset` adds multiples of.
  std::string load(std::string_view name, const Operand& operand, const Shape& strides,
                   std::string_view offset, std::string_view to) const;
  /// A statement that writes the thread's whole vector at `offset`.
  std::string store(std::string_view name, const Operand& operand, const Shape& strides,
                    std::string_view offset, std::string_view from) const;

  /// The kernel that runs `body` and writes `output`, as the parameter `y`.
  Stage finish(Source& source, std::string_view body, const Operand& output) const;
  /// The kernel that runs `body`, which does its own writing.
  Stage finish_bare(Source& source, std::string_view body) const;

 private:
  Shape shape_;
  /// The dimensions longer than 1, outermost first.
  Shape order_;
  size_t inner_ = 0;
  int64_t vector_ = 1;
  int64_t lanes_ = 1;
  int64_t block_;
  std::vector<std::string> coordinates_;
};

/// `operand`'s strides, with 0 for each dimension of size 1.
Shape effective_strides(const Operand& operand);

}  // namespace ridgeline::cuda
