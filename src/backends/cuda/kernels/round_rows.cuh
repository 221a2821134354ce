// Rounds the ROWS rows of a PackedMatMul's input to `levels` of up to TOP, each by a step of its own. LANES
// threads keep a row of K in their registers. They first mix each ROTATION values, with `signs` as bits, just
// as `rotate` in ops/operators/packed_matmul.h does.
//
// The rows are those of a, unless a PROLOGUE computes them, after its EARLY_READS.

constexpr int V = 8, SLOTS = (K / V + LANES - 1) / LANES;
using Row = f32[SLOTS][V];

DEVICE void mix_pair(f32& low, f32& high) {
  const f32 sum = low + high;
  high = low - high;
  low = sum;
}

/// Gives `others` the values of the thread whose number differs in the bit APART.
template <int APART>
DEVICE void trade(const f32* mine, f32* others) {
  if constexpr (APART < 32) {
    UNROLL for (int i = 0; i < V; ++i) others[i] = __shfl_xor_sync(0xffffffffU, mine[i], APART);
  } else {
    extern __shared__ f32 passed[];
    __syncthreads();
    UNROLL for (int i = 0; i < V; ++i) passed[i * BLOCK + threadIdx.x] = mine[i];
    __syncthreads();
    UNROLL for (int i = 0; i < V; ++i) others[i] = passed[i * BLOCK + (threadIdx.x ^ APART)];
  }
}

/// The steps that pair values APART and more apart: within a vector, then across threads, then across slots.
template <int APART>
DEVICE void mix(Row& values) {
  if constexpr (APART < ROTATION) {
    UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
      f32* const mine = values[slot];
      if constexpr (APART < V) {
        UNROLL for (int i = 0; i < V; ++i) {
          if ((i & APART) == 0) mix_pair(mine[i], mine[i + APART]);
        }
      } else if constexpr (APART < V * LANES) {
        f32 others[V];
        trade<APART / V>(mine, others);
        const f32 sign = (threadIdx.x & APART / V) != 0 ? -1 : 1;
        UNROLL for (int i = 0; i < V; ++i) mine[i] = fmaf(sign, mine[i], others[i]);
      } else if (constexpr int STEP = APART / (V * LANES); (slot & STEP) == 0) {
        UNROLL for (int i = 0; i < V; ++i) mix_pair(mine[i], values[slot + STEP][i]);
      }
    }
    mix<2 * APART>(values);
  }
}

DEVICE f32 larger_or_nan(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

KERNEL {
  const uidx wanted = uidx(blockIdx.x) * (BLOCK / LANES) + threadIdx.x / LANES, place = threadIdx.x % LANES;
  // Threads past the end repeat the first row, since they take part in shuffles and barriers.
  const auto stores_row = [&](int) { return wanted < uidx(ROWS); };
  const auto row_of = [&](int) { return stores_row(0) ? wanted : 0; };
  const auto k_of = [&](int slot) { return idx(slot * LANES + place) * V; };
  const auto inside = [&](int slot) { return (slot + 1) * LANES * V <= K || k_of(slot) < K; };

  u32 flips[SLOTS] = {};
  if constexpr (ROTATION > 1) {
    UNROLL for (int slot = 0; slot < SLOTS; ++slot) flips[slot] = signs[uidx(k_of(slot)) % ROTATION / V];
  }
  Row values;
  const auto take = [&](int, int slot, const f32* given) {
    UNROLL for (int i = 0; i < V; ++i) {
      const u32 flip = flips[slot] << (31 - i) & 0x80000000U;
      values[slot][i] = inside(slot) ? __uint_as_float(__float_as_uint(given[i]) ^ flip) : 0;
    }
  };
#ifdef PROLOGUE
  EARLY_READS
  await_inputs();
  PROLOGUE
#else
  await_inputs();
  UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
    f32 given[V];
    load<V, 1, ALIGNED>(a + idx(row_of(0)) * K + (inside(slot) ? k_of(slot) : K - V), given);
    take(0, slot, given);
  }
#endif
  mix<1>(values);

  f32 peak = LEAST_PEAK;
  UNROLL for (int i = 0; i < SLOTS * V; ++i) peak = larger_or_nan(peak, fabsf(values[i / V][i % V]));
  peak = across_threads<LANES, BLOCK>(peak, larger_or_nan);
  if (!stores_row(0)) return;
  if (place == 0) row_steps[wanted] = peak < infinity() ? peak / TOP : not_a_number();
  const f32 inverse = TOP / peak;
  UNROLL for (int slot = 0; slot < SLOTS; ++slot) {
    UNROLL for (int i = 0; i < V; ++i) values[slot][i] *= inverse;
    if (inside(slot)) store_result<V>(levels + idx(wanted) * K + k_of(slot), values[slot]);
  }
}
