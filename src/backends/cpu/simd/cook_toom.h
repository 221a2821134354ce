#pragma once

#include <array>
#include <cstddef>

namespace ridgeline::cpu {

/// The matrices of Winograd's F(tile, 3), which gives `tile` outputs of a filter g of 3 taps on inputs d as
///
///     output * ((filter * g) . (input * d))
///
/// with `tile + 2` multiplications. They evaluate and interpolate polynomials at some points and at infinity.
template <size_t tile>
struct CookToom {
  static constexpr size_t span = tile + 2;
  template <size_t rows, size_t columns>
  using Matrix = std::array<std::array<double, columns>, rows>;

  Matrix<span, span> input{};
  Matrix<span, 3> filter{};
  Matrix<tile, span> output{};

  constexpr CookToom() {
    // Points near 1 in size round least, and these are exact in a float.
    const std::array<double, 5> points =
        tile == 4 ? std::array<double, 5>{0, 0.625, -0.625, 1.5, -1.5} : std::array<double, 5>{0, 1, -1, 2};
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
        if (i < 3) filter[j][i] = power / at_own_point;
        if (i < tile) output[i][j] = power;
      }
    }
    filter[span - 1][2] = output[tile - 1][span - 1] = 1;
  }
};

}  // namespace ridgeline::cpu
