// A matmul of few rows. LANES threads share COLUMNS of the N columns, and each holds its share of their
// weights in registers. It reads all of those while the kernel before still runs, so that a chain of such
// kernels keeps the memory busy. b is N x K, unless it is TILED. With ANY_ROWS, blockIdx.y picks M of
// ALL_ROWS.
//
// The rows of a are A_STRIDE apart, unless a PROLOGUE computes them, after its EARLY_READS. Each group of
// LANES threads then does so for itself. A thread finishes RUN neighbouring sums, by the epilogue or by
// BRANCHES.

constexpr int SLOTS = (K / V + LANES - 1) / LANES, WORDS = (V * sizeof(b_t) + 3) / 4;
/// A group's sums are finished in RUNS runs, of which each thread takes up to ROUNDS.
constexpr int RUNS = M * COLUMNS / RUN, ROUNDS = (RUNS + LANES - 1) / LANES;

DEVICE void hold_weights(const b_t* b, idx column, idx k, u32* words) {
#if TILED
  const b_t* const from = tiled_weight(b, column, k);
#else
  const b_t* const from = b + column * K + k;
#endif
  // Each weight is read once, and would only push the rows of a out of the L1 cache.
  if constexpr (WORDS == 4) {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  } else {
    hold<V>(from, words);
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

  u32 weights[SLOTS][COLUMNS][WORDS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
      hold_weights(b, min(first_column + c, N - 1), inside(slot) ? k_of(slot) : K - V, weights[slot][c]);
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
  const auto multiply = [&](int m, int slot, const f32* values) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      f32 factors[V], sum = sums[m * COLUMNS + c];
      unpack<V, b_t>(weights[slot][c], factors);
      UNROLL for (int i = 0; i < V; ++i) sum += values[i] * factors[i];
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
      multiply(m, slot, values);
    }
  }
#endif

  constexpr int WARPS = LANES / 32;
  UNROLL for (int i = 0; i < M * COLUMNS; ++i) sums[i] =
      across_lanes<(WARPS > 1 ? 32 : LANES)>(sums[i], [](f32 p, f32 q) { return p + q; });
  __shared__ f32 of_warp[WARPS > 1 ? BLOCK / 32 : 1][M * COLUMNS];
  if constexpr (WARPS > 1) {
    if (place % 32 == 0) {
      UNROLL for (int i = 0; i < M * COLUMNS; ++i) of_warp[threadIdx.x / 32][i] = sums[i];
    }
    __syncthreads();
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
