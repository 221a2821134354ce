#include "backends/cpu/products/winograd_tiling.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/simd/cook_toom.h"
#include "backends/cpu/simd/routines.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// Fetching a weight costs about as much as this many multiplications by it.
constexpr double weight_fetch = 14;

/// The taps that a direct convolution finds inside the input, over all outputs.
int64_t taps_inside(const TiledAxis& axis) {
  const auto outputs_before = [&](int64_t edge) {
    return std::min(ceil_div(std::max<int64_t>(edge, 0), axis.stride), axis.output);
  };
  int64_t count = 0;
  for (int64_t shift = -axis.pad, tap = 0; tap < axis.taps; ++tap, shift += axis.dilation)
    count += outputs_before(axis.input - shift) - outputs_before(-shift);
  return count;
}

/// The dimensions that the filter reaches along. The others before them join `items`, and those after them
/// the last, whose neighbours then lie as far apart as under a dilation.
std::vector<TiledAxis> filtered_axes(const Conv& conv, const Problem& problem, int64_t& items) {
  const Shape &x = problem.input(Conv::x)->shape, &w = problem.input(Conv::w)->shape,
              &y = problem.outputs[0].shape;
  std::vector<TiledAxis> axes;
  bool has_ended = false;
  for (size_t i = 0; i + 2 < x.size(); ++i) {
    const int64_t size = x[i + 2];
    if (w[i + 2] > 1 && !has_ended) {
      axes.push_back({size, y[i + 2], conv.pads_begin[i], conv.dilations[i], conv.strides[i], w[i + 2]});
    } else if (w[i + 2] > 1 || conv.strides[i] > 1 || conv.pads_begin[i] != 0 || conv.pads_end[i] != 0) {
      throw UserError("it takes a dimension of one tap only at either end, and with no stride or padding");
    } else if (axes.empty()) {
      items *= size;
    } else {
      TiledAxis& last = axes.back();
      last.input *= size, last.output *= size, last.pad *= size, last.dilation *= size, last.inner *= size;
      has_ended = true;
    }
  }
  if (axes.empty() || axes.size() > 3) throw UserError("it takes only filters of several taps");
  return axes;
}

/// `axis` with the pieces that take the fewest multiplications.
TiledAxis in_best_pieces(TiledAxis axis) {
  const auto cost = [&](int64_t piece) {
    axis.piece = piece;
    axis.tile = line_tile(piece);
    return static_cast<double>(axis.pieces() * axis.span()) / static_cast<double>(axis.tile);
  };
  cost(std::ranges::min({2, 3, 4, 5}, {}, cost));
  return axis;
}

/// For each piece, where each of its taps lies in a filter, row by row, or -1 past the filter's end.
std::vector<Shape> taps_of_pieces(const Tiling& tiling) {
  const auto& [items, inputs, outputs, front, down, across] = tiling;
  std::vector<Shape> pieces(tiling.pieces());
  for (int64_t index = 0; index < tiling.pieces(); ++index) {
    const int64_t row = index / across.pieces(), z = front.tap_of(row / down.pieces(), 0);
    for (int64_t i = 0; i < down.piece * across.piece; ++i) {
      const int64_t y = down.tap_of(row % down.pieces(), i / across.piece);
      const int64_t x = across.tap_of(index % across.pieces(), i % across.piece);
      pieces[index].push_back(
          z < front.taps && y < down.taps && x < across.taps ? (z * down.taps + y) * across.taps + x : -1);
    }
  }
  return pieces;
}

/// Calls `transform(taps, to, plane_floats)` for each piece of each filter. The piece's values for the planes
/// go to `to`, that far apart.
void each_piece(float* to, const float* filters, const Tiling& tiling, const Panels& panels,
                const auto& transform) {
  const int64_t depth = panels.depth();
  const std::vector<Shape> pieces = taps_of_pieces(tiling);
  std::vector<float> taps(pieces[0].size());
  for (int64_t panel = 0; panel < panels.count(); ++panel) {
    const int64_t width = panels.padded_columns_of(panel), column = panels.first_column(panel);
    float* planes = to + column * depth * tiling.planes();
    for (int64_t row = 0; row < depth; ++row) {
      const int64_t channel = row % tiling.inputs;
      const Shape& piece = pieces[row / tiling.inputs];
      for (int64_t k = 0; k < panels.columns_of(panel); ++k) {
        const float* filter = filters + ((column + k) * tiling.inputs + channel) * tiling.taps();
        std::ranges::transform(piece, taps.begin(), [&](int64_t tap) { return tap < 0 ? 0 : filter[tap]; });
        transform(taps.data(), planes + row * width + k, depth * width);
      }
    }
  }
}

template <size_t tile>
void pack_squares(float* packed, const float* filters, const Tiling& tiling, const Panels& panels) {
  static constexpr CookToom<tile> matrices;
  const auto apply = [](size_t row, const auto* taps) {
    return std::inner_product(taps, taps + 3, matrices.filter[row].begin(), 0.0);
  };
  each_piece(packed, filters, tiling, panels, [&](const float* filter, float* to, int64_t plane_floats) {
    for (size_t column = 0; column < matrices.span; ++column) {
      const double taps[]{apply(column, filter), apply(column, filter + 3), apply(column, filter + 6)};
      for (size_t row = 0; row < matrices.span; ++row, to += plane_floats)
        *to = static_cast<float>(apply(row, taps));
    }
  });
}

template <size_t piece>
void pack_lines(float* packed, const float* filters, const Tiling& tiling, const Panels& panels) {
  static constexpr CookToom<line_tile(piece), piece> matrices;
  each_piece(packed, filters, tiling, panels, [&](const float* filter, float* to, int64_t plane_floats) {
    for (size_t plane = 0; plane < matrices.span; ++plane, to += plane_floats)
      *to =
          static_cast<float>(std::inner_product(filter, filter + piece, matrices.filter[plane].begin(), 0.0));
  });
}

}  // namespace

Tiling::Tiling(const Problem& problem, int64_t tile) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr || conv->groups != 1) throw UserError("it takes only ungrouped convolutions");
  const Shape& x = problem.input(Conv::x)->shape;
  items = x[0], inputs = x[1], outputs = problem.outputs[0].shape[1];
  std::vector<TiledAxis> axes = filtered_axes(*conv, problem, items);
  if (axes.size() == 1) {
    across = in_best_pieces(axes[0]);
  } else {
    if (axes.size() == 3) front = axes[0];
    down = axes.end()[-2], across = axes.back();
    down.tile = across.tile = tile, down.piece = across.piece = 3;
  }
  require_plain_floats(problem);
  require_channels_last(problem, {Conv::x, Conv::residual});
  if (inputs < lanes) throw UserError("it needs at least {} input channels", lanes);
}

std::vector<Tiling::Corner> Tiling::corners() const {
  const auto shift = [](const TiledAxis& axis, int64_t piece) {
    return axis.tap_of(piece, 0) * axis.dilation - axis.pad;
  };
  std::vector<Corner> corners;
  for (int64_t i = 0; i < front.pieces(); ++i) {
    for (int64_t j = 0; j < down.pieces(); ++j) {
      for (int64_t k = 0; k < across.pieces(); ++k)
        corners.push_back({shift(front, i), shift(down, j), shift(across, k)});
    }
  }
  return corners;
}

void Tiling::pack(float* to, const float* filters, const Panels& panels) const {
  constexpr std::array squares{pack_squares<2>, pack_squares<3>, pack_squares<4>};
  constexpr std::array lines{pack_lines<2>, pack_lines<3>, pack_lines<4>, pack_lines<5>};
  (is_line() ? lines[across.piece - 2] : squares[across.tile - smallest_tile])(to, filters, *this, panels);
}

double Tiling::cost() const {
  const double transform = is_line() ? 12 : 24;
  const auto count = static_cast<double>(tiles());
  return static_cast<double>(planes() * pieces()) *
         (std::hypot(count, weight_fetch) + count * transform * (1.0 / depth() + 1.0 / outputs));
}

double Tiling::direct_cost() const {
  return std::hypot(static_cast<double>(items * taps_inside(front) * taps_inside(down) * taps_inside(across)),
                    static_cast<double>(taps()) * weight_fetch);
}

}  // namespace ridgeline::cpu
