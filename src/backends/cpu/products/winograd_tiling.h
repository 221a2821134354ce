#pragma once

#include <array>

#include "backends/cpu/products/panels.h"
#include "tactics/problem.h"

// How Winograd's algorithm cuts a convolution into tiles, and what it makes of the weights.

namespace ridgeline::cpu {

/// One spatial dimension. Under a dilation, a tile's outputs lie that far apart.
struct TiledAxis {
  int64_t input = 1, output = 1, pad = 0, dilation = 1, stride = 1, taps = 1;
  /// A tile's outputs, and the taps that it applies to them. A longer filter is cut into pieces of that many.
  /// A piece's taps lie a stride apart, so that it meets every such input as if the stride were 1.
  int64_t tile = 1, piece = 1;
  /// The pixels of the dimensions that follow it, if it has taken those in. The sizes above then count these.
  int64_t inner = 1;

  /// A tile's inputs.
  int64_t span() const { return tile + piece - 1; }
  int64_t pieces() const { return std::min(stride, taps) * ceil_div(ceil_div(taps, stride), piece); }
  /// Tap `i` of piece `index`, which may lie past the filter's end.
  int64_t tap_of(int64_t index, int64_t i) const {
    return index % stride + (index / stride * piece + i) * stride;
  }
  int64_t tiles() const {
    return output / (tile * dilation) * dilation + std::min(output % (tile * dilation), dilation);
  }
  /// The first output of tile `index`.
  int64_t start(int64_t index) const { return index / dilation * tile * dilation + index % dilation; }
  /// The input at which the window of output `pixel` would start without padding.
  int64_t origin(int64_t pixel) const {
    return stride == 1 ? pixel : pixel * stride - pixel % inner * (stride - 1);
  }
};

/// Tiles lie in the last two dimensions, and a third is taken a tap at a time. A dimension that the filter
/// does not reach along counts as none, so a 1x3x3 convolution has two, and a 3x1x1 one is a line.
struct Tiling {
  int64_t items, inputs, outputs;
  TiledAxis front, down, across;

  /// `tile` is the side of a tile in two dimensions. In one, the taps decide it. Throws UserError, with the
  /// reason, for a problem that Winograd's algorithm cannot take.
  Tiling(const Problem& problem, int64_t tile);

  bool is_line() const { return down.taps == 1; }
  int64_t tiles() const { return items * front.output * down.tiles() * across.tiles(); }
  int64_t planes() const { return down.span() * across.span(); }
  int64_t taps() const { return front.taps * down.taps * across.taps; }
  int64_t pieces() const { return front.pieces() * down.pieces() * across.pieces(); }
  /// Whether it multiplies less than the direct algorithm, on a large image.
  bool saves() const { return planes() * pieces() < taps() * down.tile * across.tile; }
  /// Of each plane's matmul: the channels of one piece, and then those of the next.
  int64_t depth() const { return pieces() * inputs; }
  const TileRoutines& routines() const {
    return is_line() ? line_routines(across.piece) : tile_routines(across.tile);
  }

  /// For each piece, how far its first input lies from where its tile's first output would without padding.
  using Corner = std::array<int64_t, 3>;
  std::vector<Corner> corners() const;

  /// The filters as one packed matrix for each plane. A panel's planes lie together. `to` holds zeros.
  void pack(float* to, const float* filters, const Panels& panels) const;

  /// In multiplications for each pair of an input and an output channel, and those of the direct algorithm.
  /// In a whole model the weights come from memory, which timing the layer alone does not show.
  double cost() const;
  double direct_cost() const;
};

}  // namespace ridgeline::cpu
