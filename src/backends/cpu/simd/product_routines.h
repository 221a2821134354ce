#pragma once

#include <span>

#include "backends/cpu/kernels/epilogue.h"
#include "base/shape.h"

// The inner loops of the kernels in ../products. Strides count floats, and images have their channels last
// unless they are planes.

namespace ridgeline::cpu {

/// A part of a product's depth: `depth` rows of the panel from row `first`, which meet the floats from
/// `offset` in each row of a. A convolution has one for each tap that falls inside the image.
struct Segment {
  int64_t offset, first, depth;
};

/// c = activation(a @ panel + [bias] + [addend]). The addend has c's stride, and may be c.
struct PanelProduct {
  float* c;
  const float* a;
  /// `depth` rows, each of `columns` rounded up to whole vectors.
  const float* panel;
  int64_t rows, columns, depth, c_stride, a_stride;
  const float* bias = nullptr;
  const float* addend = nullptr;
  Finish activation;
  /// What will be read next. It is prefetched meanwhile, as far as there is time.
  const float* ahead = nullptr;
  int64_t ahead_floats = 0;
  /// Whether c and the addend are likely to be out of the cache, and so are prefetched too.
  bool fetches_c = false;
  /// The distance between the panel's rows, if it is not their length. Whole vectors are read all the same.
  int64_t panel_stride = 0;
  /// If there are any, only these parts of the depth count, and `depth` is their sum.
  std::span<const Segment> segments;
};

struct PanelRoutines {
  /// The floats in a vector, and the vectors in the widest panel.
  int64_t vector_floats, panel_vectors;
  void (*multiply)(const PanelProduct& product);
  /// The same by dot products, for few rows or columns. The panel holds each column together, `panel_stride`
  /// after the last, and is read no further.
  void (*multiply_columns)(const PanelProduct& product);
  /// For groups of `size` channels, which is 1, 2, 4 or 8 and at most half a vector. A segment is one tap,
  /// and has that depth. Float n after its offset meets column n of its row r, and is added to column n ^ r
  /// of c. The panel's rows are `panel_stride` apart.
  void (*multiply_groups)(const PanelProduct& product, int64_t size);
  /// These multiply a dense matrix by a factor for each column, and for each row.
  void (*scale_columns)(float* to, const float* from, const float* factors, int64_t rows, int64_t columns);
  void (*scale_rows)(float* to, const float* from, const float* factors, int64_t rows, int64_t columns);
};
const PanelRoutines& panel_routines();

inline constexpr int smallest_tile = 2;
inline constexpr int largest_tile = 4;

/// Where a tile's outputs go.
struct TileOutput {
  float* out;
  const float* residual;
  const float* bias;
  /// Of each pixel in `out` and `residual`, row by row. It is negative past the image's edge.
  const int64_t* offsets;
  int64_t channels;
  Finish activation;
};

/// Winograd's transforms for one size of tile. A transformed tile has one row of channels in each plane.
struct TileRoutines {
  /// `pixels` has the tile's inputs, row by row. There are at least `lanes` channels.
  void (*spread)(float* planes, int64_t plane_stride, const float* const* pixels, int64_t channels);
  /// It reads whole vectors from the planes.
  void (*gather)(const float* planes, int64_t plane_stride, const TileOutput& output);
};
const TileRoutines& tile_routines(int64_t tile);

/// In one dimension, a tile has this many outputs of a filter of 2 to 5 taps, and so 6 or 8 inputs.
constexpr int64_t line_tile(int64_t taps) { return taps % 2 == 0 ? 5 : 4; }
const TileRoutines& line_routines(int64_t taps);

/// One output row of a depthwise convolution, for at least `lanes` channels.
struct DepthwiseRow {
  float* out;
  /// These may be null. The residual lies as the output does. The outputs of each channel are added to
  /// `totals`.
  const float* residual;
  const float* bias;
  float* totals;
  /// Of the first of the `tap_rows` rows of taps that lie inside the image. Weights lie as the pixels of an
  /// output.
  const float* x;
  const float* weights;
  int64_t tap_rows, tap_row_stride;
  int64_t channels, x_stride, out_stride;
  int64_t input_width, output_width, pad, dilation;
  Finish activation;
  /// How far after this row's last inputs, and its outputs, lie those that are to be prefetched.
  int64_t x_ahead, out_ahead;
};
using DepthwiseRoutine = void (*)(const DepthwiseRow& row);
/// Null unless `taps` is 3, 5 or 7 and `stride` 1 or 2. With a stride of 2 it takes no dilation.
DepthwiseRoutine depthwise_routine(int64_t taps, int64_t stride);

/// A patch of the `outputs` planes of a row-major convolution. The pixel at `row * pitch + column` is the sum
/// of an output's weights, each times the float that lies its offset after that place in x.
struct PlaneProduct {
  /// It sums so many outputs at a time, and may read so many floats past those that it needs of x.
  static constexpr int64_t most_outputs = 6, overrun = 128;

  float* out;
  /// These may be null. The residual lies as the output does.
  const float* residual;
  const float* bias;
  const float* weights;
  const float* x;
  std::span<const int64_t> offsets;
  float* scratch;
  int64_t outputs, rows, columns, pitch, row_stride, plane_stride;
  Finish activation;

  int64_t length() const { return (rows - 1) * pitch + columns; }
  int64_t line() const { return round_up(length(), 16) + overrun; }
  int64_t scratch_floats() const { return most_outputs * line(); }
};
void multiply_planes(const PlaneProduct& product);

}  // namespace ridgeline::cpu
