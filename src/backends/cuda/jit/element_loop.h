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
  enum class Vectors : uint8_t { as_set, none };

  /// Reads the tactic's `vector` and `block`. A vector that does not divide the innermost dimension, whatever
  /// its size, is halved until it does.
  ElementLoop(Source& source, Extents sizes, const Extents& strides, const Tactic& tactic,
              Vectors vectors = Vectors::as_set);
  ElementLoop(Source& source, const Operand& output, const Tactic& tactic);

  /// The dimension that vectors lie along. There is none if the shape has one element.
  bool is_inner(size_t axis) const { return axis == inner_ && vector_ > 1; }
  int64_t vector() const { return vector_; }
  /// Makes L 1.
  void separate_lanes() { lanes_ = 1; }

  const Extents& sizes() const { return sizes_; }
  const std::vector<std::string>& coordinates() const { return coordinates_; }
  /// Where `strides` put the thread's first element.
  std::string offset(const Extents& strides) const { return source_.offset(strides, coordinates_); }
  /// A statement that reads L elements into `to`. The place's strides are those along the loop's dimensions,
  /// followed by any others that its offset adds multiples of.
  std::string load(const Source::Place& place, std::string_view to) const;
  /// A statement that writes the thread's whole vector.
  std::string store(const Source::Place& place, std::string_view from) const;

  /// The kernel that runs `body` and writes `output`, as the parameter `y`.
  Stage finish(std::string_view body, const Operand& output) const;
  /// The kernel that runs `body`, which does its own writing.
  Stage finish_bare(std::string_view body) const;

 private:
  Source& source_;
  Extents sizes_;
  /// The dimensions that may be longer than 1, outermost first.
  Shape order_;
  size_t inner_ = 0;
  int64_t vector_ = 1;
  int64_t lanes_ = 1;
  int64_t block_;
  std::vector<std::string> coordinates_;
};

}  // namespace ridgeline::cuda
