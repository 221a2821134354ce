// Attention on tensor cores, in 16-bit types. Each warp takes 16 queries and walks the keys, KEYS at a time,
// with a running softmax, while the next keys and values are copied in. Scores and the mask stay in FP32.
// Given for each operand: AT_name(batch, head, row, column), its offset. Rows are 16-byte aligned.
// OUTPUT(value, head, column) applies the output scales, if there are any, and MASKED(score, term) the mask.

constexpr int QUERIES = BLOCK / 2;
constexpr int D_STEPS = (D + 15) / 16;
constexpr int E_STEPS = (E + 15) / 16;
// Eight elements of padding spread the rows of a matrix over all banks.
constexpr int D_PITCH = D_STEPS * 16 + 8;
constexpr int E_PITCH = E_STEPS * 16 + 8;

struct Shared {
  q_t queries[QUERIES][D_PITCH];
  q_t keys[2][KEYS][D_PITCH];
  q_t values[2][KEYS][E_PITCH];
};

/// Starts copying ROWS rows, from row `first` of a `length` x WIDTH matrix. What lies outside it becomes
/// zero.
template <int WIDTH, int ROWS, int PITCH, class Address>
DEVICE void copy_tile(q_t (&to)[ROWS][PITCH], idx first, idx length, Address address) {
  constexpr int CHUNKS = PITCH / 8 - 1;
  UNROLL for (int start = 0; start < ROWS * CHUNKS; start += BLOCK) {
    const int chunk = start + threadIdx.x, row = chunk / CHUNKS, column = chunk % CHUNKS * 8;
    const bool valid = first + row < length && column < WIDTH;
    if (ROWS * CHUNKS % BLOCK == 0 || row < ROWS) {
      copy_async(&to[row][column], valid ? address(first + row, column) : address(0, 0), valid);
    }
  }
}

KERNEL {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const idx query_tiles = (S + QUERIES - 1) / QUERIES;
  // The last queries have the most causal work, so they start first.
  const idx first_query = (query_tiles - 1 - blockIdx.x % query_tiles) * QUERIES;
  const idx head = blockIdx.x / query_tiles % H;
  const idx batch = blockIdx.x / (query_tiles * H);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const idx my_query = first_query + warp * 16 + lane / 4;
  const int my_column = lane % 4 * 2;
  const auto copy_keys = [&](idx first, int buffer) {
    copy_tile<D>(shared.keys[buffer], first, T, [&](idx r, int c) { return k + AT_k(batch, head, r, c); });
    copy_tile<E>(shared.values[buffer], first, T, [&](idx r, int c) { return v + AT_v(batch, head, r, c); });
    commit_copies();
  };

  await_inputs();
  copy_tile<D>(shared.queries, first_query, S, [&](idx r, int c) { return q + AT_q(batch, head, r, c); });
  copy_keys(0, 0);

  u32 queries[D_STEPS][4];
  f32 sums[E_STEPS * 2][4] = {}, largest[2] = {-infinity(), -infinity()}, total[2] = {};
  const idx key_end = CAUSAL && first_query + QUERIES < T ? first_query + QUERIES : T;
  int buffer = 0;
  for (idx first_key = 0; first_key < key_end; first_key += KEYS, buffer ^= 1) {
#if HAS_mask
    f32 masks[KEYS / 8][4] = {};
    UNROLL for (int tile = 0; tile < KEYS / 8; ++tile) {
      UNROLL for (int i = 0; i < 4; i += MASK_V) {
        const idx query = min(my_query + i / 2 * 8, S - 1), key = first_key + tile * 8 + my_column + i % 2;
        if (T % KEYS == 0 || key < T) load<MASK_V>(mask + AT_mask(batch, head, query, key), &masks[tile][i]);
      }
    }
#endif
    await_copies<0>();
    __syncthreads();
    if (first_key + KEYS < key_end) copy_keys(first_key + KEYS, buffer ^ 1);
    if (first_key == 0) {
      UNROLL for (int step = 0; step < D_STEPS; ++step) {
        load_matrices<false>(queries[step],
                             &shared.queries[warp * 16 + lane % 16][step * 16 + lane / 16 * 8]);
      }
    }

    f32 scores[KEYS / 8][4] = {};
    UNROLL for (int step = 0; step < D_STEPS; ++step) {
      UNROLL for (int pair = 0; pair < KEYS / 16; ++pair) {
        u32 b[4];
        load_matrices<false>(
            b, &shared.keys[buffer][pair * 16 + lane / 16 * 8 + lane % 8][step * 16 + lane / 8 % 2 * 8]);
        multiply_add<q_t>(scores[2 * pair], queries[step], b[0], b[1]);
        multiply_add<q_t>(scores[2 * pair + 1], queries[step], b[2], b[3]);
      }
    }

    f32 peak[2] = {largest[0], largest[1]};
    UNROLL for (int tile = 0; tile < KEYS / 8; ++tile) {
      UNROLL for (int i = 0; i < 4; ++i) {
        const idx key = first_key + tile * 8 + my_column + i % 2;
        f32& score = scores[tile][i];
        score *= SCALE;
#if HAS_mask
        score = MASKED(score, masks[tile][i]);
#endif
        if ((T % KEYS != 0 && key >= T) || (CAUSAL && key > my_query + i / 2 * 8)) score = -infinity();
        peak[i / 2] = fmaxf(peak[i / 2], score);
      }
    }
    f32 shift[2], shrink[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      peak[half] = across_lanes<4>(peak[half], [](f32 a, f32 b) { return fmaxf(a, b); });
      shift[half] = peak[half] == -infinity() ? 0 : peak[half];
      shrink[half] = fast_exp(largest[half] - shift[half]);
      largest[half] = peak[half];
      total[half] *= shrink[half];
    }
    UNROLL for (int tile = 0; tile < E_STEPS * 2; ++tile) {
      UNROLL for (int i = 0; i < 4; ++i) sums[tile][i] *= shrink[i / 2];
    }

    UNROLL for (int step = 0; step < KEYS / 16; ++step) {
      u32 weights[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        // The shift comes off before any scaling, or a mask of -3.4e38 would overflow.
        const f32* two = &scores[2 * step + i / 2][i % 2 * 2];
        const f32 low = fast_exp(two[0] - shift[i % 2]), high = fast_exp(two[1] - shift[i % 2]);
        total[i % 2] += low + high;
        weights[i] = convert_pair<q_t>(low, high);
      }
      UNROLL for (int pair = 0; pair < E_STEPS; ++pair) {
        u32 b[4];
        load_matrices<true>(b, &shared.values[buffer][step * 16 + lane % 16][pair * 16 + lane / 16 * 8]);
        multiply_add<q_t>(sums[2 * pair], weights, b[0], b[1]);
        multiply_add<q_t>(sums[2 * pair + 1], weights, b[2], b[3]);
      }
    }
  }

  // All output scales are read before any store, which each read would have to wait for.
  UNROLL for (int half = 0; half < 2; ++half) {
    const f32 sum = across_lanes<4>(total[half], [](f32 a, f32 b) { return a + b; });
    const f32 factor = ZERO_MASKED_ROWS && sum == 0 ? 0 : 1 / sum;
    UNROLL for (int i = 0; i < E / 4; ++i) {
      f32& result = sums[i / 2][2 * half + i % 2];
      result = OUTPUT(result * factor, head, i / 2 * 8 + my_column + i % 2);
      if (my_query + half * 8 < S) report_nan<1>(fault, &result);
    }
  }
  // The results take the place of the warp's own queries, from where they are stored Y_V at a time.
  constexpr int Y_PITCH = D_PITCH * sizeof(q_t) / sizeof(y_t), PIECES = E / Y_V;
  y_t* const staged = reinterpret_cast<y_t*>(shared.queries[warp * 16]);
  __syncwarp();
  UNROLL for (int i = 0; i < E / 4; ++i) {
    const int down = i % 2 * 8, column = i / 2 * 8 + my_column;
    if constexpr (Y_V > 2)
      store_result<2>(staged + (lane / 4 + down) * Y_PITCH + column, &sums[i / 2][i % 2 * 2]);
    else if (my_query + down < S)
      store_result<2>(y + AT_y(batch, head, my_query + down, column), &sums[i / 2][i % 2 * 2]);
  }
  if constexpr (Y_V > 2) {
    __syncwarp();
    UNROLL for (int start = 0; start < 16 * PIECES; start += 32) {
      const int row = (start + lane) / PIECES, column = (start + lane) % PIECES * Y_V;
      const idx query = first_query + warp * 16 + row;
      if (row < 16 && query < S) {
        *reinterpret_cast<Pack<y_t, Y_V>*>(y + AT_y(batch, head, query, column)) =
            *reinterpret_cast<const Pack<y_t, Y_V>*>(staged + row * Y_PITCH + column);
      }
    }
  }
}
