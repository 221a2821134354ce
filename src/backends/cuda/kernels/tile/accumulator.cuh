// The sums of tensor cores, as they lie in registers.
#pragma once

/// A warp's 16 rows of COLUMNS sums, under mma and wgmma alike. A thread has two rows, which are its
/// *halves*, and in each group of eight columns two neighbours.
template <int COLUMNS, class Sum = f32>
struct Accumulator {
  static constexpr int GROUPS = COLUMNS / 8, COUNT = COLUMNS / 2;
  Sum values[COUNT];

  static DEVICE int row(int half) { return threadIdx.x % 32 / 4 + half * 8; }
  static DEVICE int column(int group) { return group * 8 + threadIdx.x % 4 * 2; }

  /// What one mma adds to.
  DEVICE Sum* group(int index) { return values + 4 * index; }
  DEVICE Sum* pair(int group, int half) { return values + 4 * group + 2 * half; }
  DEVICE const Sum* pair(int group, int half) const { return values + 4 * group + 2 * half; }

  /// Calls `visit(value, half)` for each of this thread's sums.
  template <class Visit>
  DEVICE void each(Visit visit) {
    UNROLL for (int i = 0; i < COUNT; ++i) visit(values[i], i / 2 % 2);
  }

  /// Its pairs of V / 2 groups in a row. If the right factor's rows are packed to suit (see PackedTiles in
  /// jit/recipe.h), these are V neighbouring outputs.
  template <int V>
  DEVICE void run(int index, int half, Sum* to) const {
    UNROLL for (int i = 0; i < V; ++i) to[i] = pair(index * V / 2 + i / 2, half)[i % 2];
  }

  /// Trades with the next thread, so that each has four neighbours among the 16 columns of `step`. Returns
  /// the first one's column.
  DEVICE int four_neighbours(int step, int half, Sum* to) const {
    const bool odd = threadIdx.x % 2;
    const Sum *left = pair(2 * step, half), *right = pair(2 * step + 1, half);
    UNROLL for (int i = 0; i < 2; ++i) {
      const Sum got = __shfl_xor_sync(0xffffffffU, odd ? left[i] : right[i], 1);
      to[i] = odd ? got : left[i];
      to[2 + i] = odd ? right[i] : got;
    }
    return step * 16 + odd * 8 + threadIdx.x % 4 / 2 * 4;
  }

  /// The 16 columns of `step`, rounded to T, as the left factor of another GEMM.
  template <class T>
  DEVICE void as_factor(int step, u32 (&to)[4]) const {
    UNROLL for (int i = 0; i < 4; ++i) to[i] =
        convert_pair<T>(values[8 * step + 2 * i], values[8 * step + 2 * i + 1]);
  }
};

/// The column of an accumulator that must have this output, for its `run` to give V neighbours.
template <int V>
DEVICE u32 column_for(u32 output) {
  const u32 within = output % V;
  return output - output % (4 * V) + within / 2 * 8 + output / V % 4 * 2 + within % 2;
}

/// Combines a value over the four threads that share an accumulator's row.
template <class T, class Combine>
DEVICE T across_row(T value, Combine combine) {
  return across_lanes<4>(value, combine);
}
