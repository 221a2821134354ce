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
  int64_t count = 0;
  for (int64_t shift = -axis.pad, tap = 0; tap < axis.taps; ++tap, shift += axis.dilation)
    count += std::max<int64_t>(std::min(axis.output, axis.input - shift) - std::max<int64_t>(-shift, 0), 0);
  return count;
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

/// Calls `transform(filter, first, to, plane_floats)` for each piece of each filter. The piece starts at tap
/// `first`, and its values for the planes go to `to`, that far apart.
void each_piece(float* to, const float* filters, const Tiling& tiling, const Panels& panels,
                const auto& transform) {
  const int64_t depth = panels.depth(), taps = tiling.down.taps * tiling.across.taps;
  for (int64_t panel = 0; panel < panels.count(); ++panel) {
    const int64_t width = panels.padded_columns_of(panel), column = panels.first_column(panel);
    float* planes = to + column * depth * tiling.planes();
    for (int64_t row = 0; row < depth; ++row) {
      const int64_t c = row % tiling.inputs, first = row / tiling.inputs * tiling.across.piece;
      for (int64_t k = 0; k < panels.columns_of(panel); ++k)
        transform(filters + ((column + k) * tiling.inputs + c) * taps, first, planes + row * width + k,
                  depth * width);
    }
  }
}

template <size_t tile>
void pack_squares(float* packed, const float* filters, const Tiling& tiling, const Panels& panels) {
  static constexpr CookToom<tile> matrices;
  const auto apply = [](size_t row, const auto* taps) {
    return std::inner_product(taps, taps + 3, matrices.filter[row].begin(), 0.0);
  };
  each_piece(
      packed, filters, tiling, panels, [&](const float* filter, int64_t, float* to, int64_t plane_floats) {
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
  each_piece(packed, filters, tiling, panels,
             [&](const float* filter, int64_t first, float* to, int64_t plane_floats) {
               const float* end = filter + std::min<int64_t>(first + piece, tiling.across.taps);
               for (size_t plane = 0; plane < matrices.span; ++plane, to += plane_floats)
                 *to = static_cast<float>(
                     std::inner_product(filter + first, end, matrices.filter[plane].begin(), 0.0));
             });
}

}  // namespace

Tiling::Tiling(const Problem& problem, int64_t tile) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  const auto suits = [&](const Shape& w) {
    return w.size() == 3 ? w[2] > 1 : w.size() == 4 && w[2] == 3 && w[3] == 3;
  };
  if (conv == nullptr || conv->groups != 1 || element_count(conv->strides) != 1 ||
      !suits(problem.input(Conv::w)->shape))
    throw UserError(
        "it takes only ungrouped convolutions with stride 1, either 3x3 or of several taps in one dimension");
  require_plain_floats(problem);
  require_channels_last(problem, {Conv::x, Conv::residual});
  const Shape& x = problem.input(Conv::x)->shape;
  const Shape& y = problem.outputs[0].shape;
  if (x[1] < lanes) throw UserError("it needs at least {} input channels", lanes);
  items = x[0], inputs = x[1], outputs = y[1];
  const auto axis = [&](size_t i) {
    return TiledAxis{
        x[i + 2], y[i + 2], conv->pads_begin[i], conv->dilations[i], problem.input(Conv::w)->shape[i + 2],
        tile,     3};
  };
  if (x.size() == 4) down = axis(0);
  across = x.size() == 4 ? axis(1) : in_best_pieces(axis(0));
}

void Tiling::pack(float* to, const float* filters, const Panels& panels) const {
  constexpr std::array squares{pack_squares<2>, pack_squares<3>, pack_squares<4>};
  constexpr std::array lines{pack_lines<2>, pack_lines<3>, pack_lines<4>, pack_lines<5>};
  (is_line() ? lines[across.piece - 2] : squares[across.tile - smallest_tile])(to, filters, *this, panels);
}

double Tiling::cost() const {
  const double transform = is_line() ? 12 : 24;
  const auto count = static_cast<double>(tiles());
  return static_cast<double>(planes() * across.pieces()) *
         (std::hypot(count, weight_fetch) + count * transform * (1.0 / depth() + 1.0 / outputs));
}

double Tiling::direct_cost() const {
  return std::hypot(static_cast<double>(items * taps_inside(down) * taps_inside(across)),
                    static_cast<double>(down.taps * across.taps) * weight_fetch);
}

}  // namespace ridgeline::cpu
