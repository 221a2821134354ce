#pragma once

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/tensor_cores.h"

// What our own kernels for convolutions and matmuls share.

namespace ridgeline::cuda {

/// A convolution or matmul as the tensor core kernels see it: for each group y[m x n], with a row for each
/// output pixel. Each Shape is a depth, a height and a width.
struct Product {
  int64_t m, n, channels;
  Extent pixel_stride;
  Shape input, output, kernel{1, 1, 1}, strides{1, 1, 1}, dilations{1, 1, 1}, pads{0, 0, 0};
  bool padded = false;
  Packings packings;
  /// The distance between the rows of y.
  int64_t output_stride = 0;
  int64_t groups = 1;
  /// The spatial dimensions of a convolution, or 0.
  int64_t axes = 0;
  /// The bytes of an element of x and the weights, of y, and of what is held beside each sum, such as the
  /// residual.
  int64_t size = 0, output_size = 0, residual_size = 0;
  Factors factors{};
  /// Whether the weights are a PackedMatMul's that become floats on their way to shared memory.
  bool unpacks = false;
  /// Whether its precision allows them.
  bool tensor_cores = true;
  /// How many operands have a number for each channel.
  int64_t vectors = 0;
  /// About how many instructions finish one output.
  double finishing = 0;

  static constexpr std::string_view needs =
      "16 or 8 bits (or FP32 in a convolution with open sizes) and constant weights, in a matmul or a "
      "convolution with its channels last, aligned and a multiple of 4 in each group";
  /// Nothing if `problem` lacks what that says.
  static std::optional<Product> of(const Problem& problem);

  int64_t images() const { return m / element_count(output); }
  int64_t taps() const { return element_count(kernel); }
  /// Whether a row of the left matrix is anything but the input's pixel of the same number.
  bool has_windows() const { return taps() > 1 || padded || element_count(strides) > 1; }
  /// Whether kernels/tma.cuh could read its weights.
  bool suits_tiles() const { return tensor_cores && !unpacks && channels * size % 16 == 0 && n % 2 == 0; }
  /// How that kernel wants them for tiles of `columns`. By default, as its widest tiles do.
  PackedTiles tiles(int64_t columns = 256) const;
  /// Starts a kernel that has these sizes, the operands, `sum_t` and kernels/epilogue.cuh.
  Source start(const Problem& problem, const Tactic& tactic, const Target& target) const;
};

/// Whether another kernel should read the weights as kernels/tma.cuh does. An engine with open sizes runs
/// several kernels for one layer, and then needs only one copy.
bool shares_tiles(const Problem& problem, const LayerKnobs& knobs, const Target& target);
/// For a tactic with `tiled`: gives `source` kernels/tiled.cuh, and returns that packing.
Packings read_tiles(Source& source, const std::optional<Product>& product, const Tactic& tactic);

/// Reading or writing a byte of a result takes as long as this many instructions.
inline constexpr double instructions_a_byte = 7.7;
/// About how many instructions it takes for one element.
double instructions_of(const Pointwise& epilogue);
/// Whether the bias and the like are constants, which a kernel may read before the one before it has
/// finished.
bool has_constant_vectors(const Problem& problem);
/// Binds the operands of a Conv or MatMul under their names in Conv::Input, and adds kernels/epilogue.cuh.
/// A fused GEMM's branches bind their own outputs, and a fused stem its own image.
void bind_product(Source& source, const Problem& problem);
/// Adds kernels/ending.cuh, for threads that each finish `run` neighbouring sums at a time. That is V.
void define_ending(Source& source, const Problem& problem, int64_t run);

}  // namespace ridgeline::cuda
