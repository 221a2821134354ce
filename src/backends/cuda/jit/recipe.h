#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tactics/provider.h"

namespace ridgeline::cuda {

/// What code generation knows of the GPU.
struct Target {
  /// 90 for sm_90.
  int capability = 90;
  int multiprocessors = 132;
  /// The most that one block may ask for.
  int64_t shared_bytes = 227 * 1024;
};

/// Where a pointer that a kernel takes comes from.
struct Slot {
  enum class Kind : uint8_t { input, output, workspace, fault };
  Kind kind;
  /// Which operand, or how many bytes into the workspace.
  size_t index = 0;

  static Slot input(size_t index) { return {Kind::input, index}; }
  static Slot output(size_t index) { return {Kind::output, index}; }
  static Slot workspace(size_t offset = 0) { return {Kind::workspace, offset}; }
  static Slot fault() { return {Kind::fault}; }

  const void* address_in(const Arguments& arguments) const {
    if (kind == Kind::input) return arguments.inputs[index];
    if (kind == Kind::fault) return arguments.fault;
    if (kind == Kind::output) return arguments.outputs[index];
    return static_cast<const std::byte*>(arguments.workspace) + index;
  }
};

/// How the tensor memory accelerator reads an input, which it sees as bytes.
struct TensorMap {
  Slot slot;
  /// Innermost first, in up to five dimensions.
  Shape sizes;
  /// Of all dimensions but the first.
  Shape strides;
  /// What one copy takes along each dimension, or for a convolution's windows the bytes and the pixels. The
  /// first is also the span of the swizzle.
  Shape box;
  /// For windows, along each spatial axis from the width on: their step, where the first starts, and where
  /// the last starts counted from the last pixel.
  Shape steps, first_corner, last_corner;
};

/// One generated kernel, named `kernel`, and how to launch it. Its parameters are pointers, then `numbers`,
/// and then those that come with maps or with steps.
struct Stage {
  /// It includes the files of the folder `kernels` by their names, and so is short.
  std::string source;
  std::vector<Slot> parameters;
  /// With none it is loaded but not launched, and so is ready for the sizes that need it.
  int64_t blocks = 1;
  int64_t blocks_y = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  /// Whether it waits for the kernel before it by itself, and so may be launched early.
  bool overlap = false;
  /// Whether the `blocks_y` blocks of one x form a cluster.
  bool clustered = false;
  /// Whether all of its blocks are on the GPU at once, so that they may wait for each other.
  bool cooperative = false;
  std::vector<TensorMap> maps;
  /// If not 0, it is launched this many times over, and its last parameter counts those.
  int steps = 0;
  /// The sizes and strides that are not compiled in.
  std::vector<int64_t> numbers;
  /// It copies the first input to the first output, and is not launched if those are the same memory.
  bool only_copies = false;
  /// Whether its last parameter is the Arguments' `backwards`.
  bool directed = false;
};

/// Weights, ordered as outputs, taps and channels, in the form that kernels/tma.cuh copies: for each tap and
/// each `span` bytes of its channels, a swizzled matrix with a row for each output. Within each `4 * run`
/// outputs the rows are so ordered that a thread of the tensor cores gets `run` neighbours. Zeros fill the
/// spans up, and each group's rows.
struct PackedTiles {
  int64_t outputs, channels, span, run, groups = 1;
  /// Whether the left factor is such runs of 16 bytes, in registers. The 4 x 4 words of each 64 bytes of a
  /// row are then transposed.
  bool meets_runs = false;

  int64_t group_rows() const { return round_up(outputs / groups, 4 * run); }
  int64_t rows() const { return groups * group_rows(); }
};

/// A form of a constant input.
struct Packing {
  /// Its dimensions, outermost first. Empty leaves them row-major.
  Shape order;
  std::optional<DType> type;
  std::optional<PackedTiles> tiles;
  /// Whether its u8 become i8 that are 128 less.
  bool centred = false;

  std::string name() const;
  Tensor apply(const Tensor& constant) const;
};
/// By input.
using Packings = std::map<size_t, Packing>;

/// All of a generated tactic.
struct Recipe {
  std::vector<Stage> stages;
  Packings packings;
  int64_t workspace_bytes = 0;

  /// A list in braces would copy the stage.
  static Recipe of(Stage stage, Packings packings = {}) {
    Recipe made{.packings = std::move(packings)};
    made.stages.push_back(std::move(stage));
    return made;
  }
};

/// A provider of generated kernels. Both are pure functions, which need no GPU.
struct Generator {
  std::string_view name;
  Offer (*offer)(const Problem& problem, const LayerKnobs& knobs, const Target& target);
  /// A tactic that does not fit the problem is a UserError.
  Recipe (*generate)(const Problem& problem, const Tactic& tactic, const Target& target);
};

}  // namespace ridgeline::cuda
