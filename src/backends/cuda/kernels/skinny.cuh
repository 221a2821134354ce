// A matmul of few rows. LANES threads share COLUMNS of the N columns, and each holds its share of their
// weights in registers. It reads all of those while the kernel before still runs, so that a chain of such
// kernels keeps the memory busy. b is N x K, unless it is TILED or the weights are packed. With ANY_ROWS,
// blockIdx.y picks M of ALL_ROWS.
//
// The rows of a are A_STRIDE apart, unless a PROLOGUE computes them, after its EARLY_READS. Each group of
// LANES threads then does so for itself. A thread finishes RUN neighbouring sums, by the epilogue or by
// BRANCHES.

constexpr int SLOTS = (K / V + LANES - 1) / LANES;
/// A group's sums are finished in RUNS runs, of which each thread takes up to ROUNDS.
constexpr int RUNS = M * COLUMNS / RUN, ROUNDS = (RUNS + LANES - 1) / LANES;

#if HAS_levels
using Weights = PackedRun<V>;
#define MATRIX PACKED_MATRIX
#else
/// V neighbouring weights of one column.
struct Weights {
  static constexpr int WORDS = (V * sizeof(b_t) + 3) / 4;
  u32 words[WORDS];

  DEVICE void read(const b_t* b, idx column, idx k) {
#if TILED
    const b_t* const from = tiled_weight(b, column, k);
#else
    const b_t* const from = b + column * K + k;
#endif
    if constexpr (WORDS == 4)
      hold_once<WORDS>(from, words);
    else
      hold<V>(from, words);
  }

  DEVICE f32 add_products(f32 sum, const f32* values) const {
    f32 factors[V];
    unpack<V, b_t>(words, factors);
    UNROLL for (int i = 0; i < V; ++i) sum += values[i] * factors[i];
    return sum;
  }
};
#define MATRIX b
#endif

/// Adds each of COUNT sums over a warp, and writes the totals. While they can, threads that are APART share
/// the sums out, so that few need a shuffle in each step.
template <int COUNT, int APART = 16>
DEVICE void add_over_warp(f32* sums, f32* totals, bool writes = true) {
  const bool upper = (threadIdx.x & APART) != 0;
  if constexpr (APART == 0) {
    UNROLL for (int i = 0; i < COUNT; ++i) {
      if (writes) totals[i] = sums[i];
    }
  } else if constexpr (COUNT % 2 == 0) {
    constexpr int HALF = COUNT / 2;
    UNROLL for (int i = 0; i < HALF; ++i) {
      const f32 kept = upper ? sums[HALF + i] : sums[i], given = upper ? sums[i] : sums[HALF + i];
      sums[i] = kept + __shfl_xor_sync(0xffffffffU, given, APART);
    }
    add_over_warp<HALF, APART / 2>(sums, totals + upper * HALF, writes);
  } else {
    UNROLL for (int i = 0; i < COUNT; ++i) sums[i] += __shfl_xor_sync(0xffffffffU, sums[i], APART);
    add_over_warp<COUNT, APART / 2>(sums, totals, writes && !upper);
  }
}

KERNEL {
#if ANY_ROWS
  const idx first_row = blockIdx.y * M, rows = min(M, ALL_ROWS - first_row);
#else
  constexpr idx first_row = 0, rows = M;
#endif
  const uidx place = threadIdx.x % LANES;
  const idx first_column = (idx(blockIdx.x) * (BLOCK / LANES) + threadIdx.x / LANES) * COLUMNS;
  const auto k_of = [&](int slot) { return idx(slot * LANES + place) * V; };
  const auto inside = [&](int slot) { return (slot + 1) * LANES * V <= K || k_of(slot) < K; };
  const auto row_of = [&](int m) { return uidx(first_row + (m < rows ? m : 0)); };
  const auto stores_row = [&](int m) { return first_column == 0 && m < rows; };

  Weights weights[SLOTS][COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
      weights[slot][c].read(MATRIX, min(first_column + c, N - 1), inside(slot) ? k_of(slot) : K - V);
    }
  }

  const auto for_my_runs = [&](auto visit) {
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
      const int first = (round * LANES + place) * RUN;
      const idx column = first_column + first % COLUMNS;
      if (first / COLUMNS < rows && column < N) visit(round, first, first_row + first / COLUMNS, column);
    }
  };
  f32 offsets[ROUNDS][RUN] = {};
  const auto read_bias = [&] {
#if HAS_bias
    for_my_runs([&](int round, int, idx, idx column) { load<RUN, 1, false>(bias + column, offsets[round]); });
#endif
  };
  if (CONSTANT_BIAS) read_bias();
#ifdef PROLOGUE
  EARLY_READS
#endif

  await_inputs();
  if (!CONSTANT_BIAS) read_bias();
#ifdef BRANCHES
  const auto branches = BRANCHES;
  u32 held[ROUNDS][HELD_WORDS];
  for_my_runs([&](int round, int, idx row, idx column) { branches.read(row, column, held[round]); });
#elif HAS_residual
  residual_t held[ROUNDS];
  for_my_runs([&](int round, int, idx row, idx column) { held[round] = residual[row * N + column]; });
#endif

  f32 sums[M * COLUMNS] = {};
  const auto take = [&](int m, int slot, const f32* values) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      const f32 sum = weights[slot][c].add_products(sums[m * COLUMNS + c], values);
      if (inside(slot)) sums[m * COLUMNS + c] = sum;
    }
  };
#ifdef PROLOGUE
  PROLOGUE
#else
  UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
    UNROLL for (int m = 0; m < M; ++m) {
      f32 values[V];
      load<V>(a + idx(row_of(m)) * A_STRIDE + (inside(slot) ? k_of(slot) : K - V), values);
      take(m, slot, values);
    }
  }
#endif

  constexpr int WARPS = LANES / 32;
  __shared__ f32 of_warp[WARPS > 1 ? BLOCK / 32 : 1][M * COLUMNS];
  if constexpr (WARPS > 1) {
    add_over_warp<M * COLUMNS>(sums, of_warp[threadIdx.x / 32]);
    __syncthreads();
  } else {
    UNROLL for (int i = 0; i < M * COLUMNS; ++i) sums[i] =
        across_lanes<LANES>(sums[i], [](f32 p, f32 q) { return p + q; });
  }

  for_my_runs([&](int round, int first, idx row, idx column) {
    f32 totals[RUN] = {};
    UNROLL for (int i = 0; i < RUN; ++i) {
      if constexpr (WARPS > 1) {
        UNROLL for (int warp = 0; warp < WARPS; ++warp) totals[i] +=
            of_warp[threadIdx.x / LANES * WARPS + warp][first + i];
      } else {
        UNROLL for (int other = 0; other < M * COLUMNS; other += RUN) totals[i] =
            other == first ? sums[other + i] : totals[i];
      }
      totals[i] += offsets[round][i];
    }
#ifdef BRANCHES
    branches.write(row, column, totals, held[round]);
#else
#if HAS_residual
    totals[0] += widen(held[round]);
#endif
    y[row * N + column] = convert<y_t>(activate(totals[0]));
#endif
  });
}
