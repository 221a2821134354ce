// What `resize_taps` in ops/operators/resize.cpp gives for one output, for a Resize whose sizes are not known
// when it is compiled. Positions must match to the bit, so no step of theirs may be fused with another.
// Given: the attributes, as MODE, COORDINATES, ROUNDING, CUBIC_A, EXCLUDE_OUTSIDE and ANTIALIAS.

enum class Mode { nearest, linear, cubic };
enum class Coordinates { half_pixel, pytorch_half_pixel, half_pixel_symmetric, align_corners, asymmetric };
enum class Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil };

DEVICE f32 source_position(f32 index, f32 scale, f32 input, f32 output) {
  const f32 centred = __fdiv_rn(index + 0.5F, scale) - 0.5F;
  switch (Coordinates::COORDINATES) {
    case Coordinates::half_pixel: return centred;
    case Coordinates::pytorch_half_pixel: return output > 1 ? centred : 0;
    case Coordinates::half_pixel_symmetric:
      return __fmul_rn(input / 2, 1 - __fdiv_rn(output, scale * input)) + centred;
    case Coordinates::align_corners: return output > 1 ? __fdiv_rn(index * (input - 1), output - 1) : 0;
    default: return __fdiv_rn(index, scale);
  }
}

DEVICE f32 nearest(f32 position) {
  switch (Rounding::ROUNDING) {
    case Rounding::round_prefer_floor: return ceilf(position - 0.5F);
    case Rounding::round_prefer_ceil: return floorf(position + 0.5F);
    case Rounding::floor: return floorf(position);
    default: return ceilf(position);
  }
}

struct Taps {
  using Real = decltype(real(W()));
  idx first, last;
  int count;
  f32 position;
  Real narrowing, share = 0;

  DEVICE Taps(idx index, f32 scale, idx input, idx output, int count)
      : first(index), last(input - 1), count(count), narrowing(ANTIALIAS ? fminf(scale, 1) : 1) {
    if (scale == 1 && input == output) return;
    position = source_position(index, scale, input, output);
    if constexpr (Mode::MODE == Mode::nearest) {
      first = nearest(position);
    } else {
      first = idx(floorf(position)) - (count / 2 - 1);
      for (int k = 0; k < count; ++k) share += filter(k);
      share = 1 / share;
    }
  }

  DEVICE idx index(int k) const { return min(max(first + k, idx(0)), last); }
  DEVICE f32 weight(int k) const { return count == 1 ? 1 : filter(k) * share; }

  DEVICE Real filter(int k) const {
    if (EXCLUDE_OUTSIDE && first + k != index(k)) return 0;
    const Real distance = narrowing * fabs(Real(position) - Real(first + k)), a = CUBIC_A;
    if (Mode::MODE == Mode::linear) return fmax(1 - distance, Real(0));
    if (distance >= 2) return 0;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return a * (distance - 1) * (distance - 2) * (distance - 2);
  }
};
