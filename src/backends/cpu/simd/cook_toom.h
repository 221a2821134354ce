#pragma once

#include <array>
#include <cstddef>

namespace ridgeline::cpu {

/// The matrices of Winograd's F(tile, taps), which gives `tile` outputs of a filter g on inputs d as
///
///     output * ((filter * g) . (input * d))
///
/// with `span` multiplications. They evaluate and interpolate polynomials at some points and at infinity.
template <size_t tile, size_t taps = 3>
struct CookToom {
  static constexpr size_t span = tile + taps - 1;
  template <size_t rows, size_t columns>
  using Matrix = std::array<std::array<double, columns>, rows>;

  Matrix<span, span> input{};
  Matrix<span, taps> filter{};
  Matrix<tile, span> output{};

  constexpr CookToom() {
    // Points near 1 in size round least, and these are exact in a float.
    using Points = std::array<double, 7>;
    const Points points = span == 8   ? Points{0, 1, -1, 0.5, -0.5, 2, -2}
                          : span == 6 ? Points{0, 0.625, -0.625, 1.5, -1.5}
                                      : Points{0, 1, -1, 2};
    for (size_t j = 0; j < span; ++j) {
      // Row j has the coefficients of the product of (x - point) over all the other points.
      input[j][0] = 1;
      double at_own_point = 1;
      for (size_t other = 0; other + 1 < span; ++other) {
        if (other == j) continue;
        for (size_t power = span; power-- > 0;) {
          input[j][power] = (power > 0 ? input[j][power - 1] : 0) - points[other] * input[j][power];
        }
        if (j + 1 < span) at_own_point *= points[j] - points[other];
      }
      double power = 1;
      for (size_t i = 0; j + 1 < span && i < span; ++i, power *= points[j]) {
        if (i < taps) filter[j][i] = power / at_own_point;
        if (i < tile) output[i][j] = power;
      }
    }
    filter[span - 1][taps - 1] = output[tile - 1][span - 1] = 1;
  }
};

}  // namespace ridgeline::cpu
