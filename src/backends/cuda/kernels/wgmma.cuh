// Matmul and implicit-GEMM convolution on tensor cores, with the whole epilogue, in one tile for each block.
//
// A block makes TILE_M x TILE_N of y, which is M x N. Row m of the left matrix is the window of output pixel
// m, as KH x KW x C = K elements; a matmul is one row of pixels with a 1 x 1 window. w is N x K,
// unless it is TILED. Slices of
// 128 bytes along K pass through a ring of STAGES buffers. A cluster of SPLIT blocks shares one tile's
// slices, and adds up its parts in a fixed order through distributed shared memory. Given: MULTIPLY_ADD,
// which is wgmma for this TILE_N if WARPGROUPS, and else a warp's mma. Without it, each thread multiplies
// FP32 by itself.

constexpr int TILE_M = BLOCK / 2;
constexpr idx K = KH * KW * C;
constexpr int SIZE = sizeof(x_t), SLICE = 128 / SIZE;
constexpr idx N_TILES = (N + TILE_N - 1) / TILE_N;
constexpr int SLICES = ((K + SLICE - 1) / SLICE + SPLIT - 1) / SPLIT;
constexpr int STEPS = K < SLICE ? (K * SIZE + 31) / 32 : 4;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;
// A thread copies the same CHUNK elements of a slice for each of its rows, which lie ROW_STEP apart.
constexpr int ROW_STEP = BLOCK * CHUNK / SLICE;
constexpr int A_ROWS = TILE_M / ROW_STEP, B_ROWS = (TILE_N + ROW_STEP - 1) / ROW_STEP;
// The epilogue goes through shared memory, so that each thread finishes V neighbouring outputs at a time.
constexpr int PITCH = TILE_N + 8;
constexpr int VECTORS = TILE_M / SPLIT * (TILE_N / V);
constexpr int ROUNDS = (VECTORS + BLOCK - 1) / BLOCK;

/// Starts copying a chunk to shared memory, or zeros. Narrow pixels are read again by neighbouring taps, so
/// those go through L1.
template <bool THROUGH_L1>
DEVICE void copy_chunk(u32 to, const void* from, bool valid) {
  if constexpr (THROUGH_L1 || CHUNK * SIZE < 16) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(int(CHUNK * SIZE)),
                 "r"(valid ? int(CHUNK * SIZE) : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
  }
}

/// Where byte `byte` of a row lies in a stage.
DEVICE int swizzled(int row, int byte) { return row * 128 + (byte ^ row % 8 * 16); }

DEVICE const sum_t* in_block(const sum_t* mine, int block) {
  if constexpr (SPLIT > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(mine) : "r"(block));
  return mine;
}

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const idx m_tiles = (M + TILE_M - 1) / TILE_M, m_tile = blockIdx.x / N_TILES;
  const idx first_m = m_tile * TILE_M, first_n = blockIdx.x % N_TILES * TILE_N;
  const idx first_k = idx(blockIdx.y) * SLICES * SLICE;
  const int my_row = threadIdx.x / (SLICE / CHUNK), my_k = threadIdx.x % (SLICE / CHUNK) * CHUNK;
  const u32 ring = shared_address(memory);
  const auto my_place = [&](int stage, int row) {
    return ring + stage * STAGE_BYTES + swizzled(my_row + row % 8, my_k * SIZE) + row / 8 * 1024;
  };
  const bool copies = STEPS == 4 || my_k * SIZE < STEPS * 32;

  const auto copy_weights = [&](int slice, int stage) {
    const idx k = first_k + slice * SLICE + my_k;
    UNROLL for (int i = 0; i < B_ROWS; ++i) {
      const int row = my_row + i * ROW_STEP;
      const bool valid = (N % TILE_N == 0 || first_n + row < N) && (K == SLICES * SPLIT * SLICE || k < K);
      if (!copies || (TILE_N % ROW_STEP != 0 && row >= TILE_N)) continue;
#if TILED
      const w_t* const from = valid ? tiled_weight(w, first_n + row, k) : w;
#else
      const w_t* const from = w + (valid ? (first_n + row) * K + k : 0);
#endif
      copy_chunk<false>(my_place(stage, TILE_M + i * ROW_STEP), from, valid);
    }
  };
  // Weights do not depend on the kernel before, so they start moving while it still runs.
  UNROLL for (int slice = 0; slice < STAGES - 1 && slice < SLICES; ++slice) copy_weights(slice, slice);
  f32* const vectors = reinterpret_cast<f32*>(memory + VECTORS_AT);
  Vectors{scales, bias, output_scales, output_zero}.copy<TILE_N, BLOCK>(vectors, threadIdx.x, first_n,
                                                                        N - first_n);
#if WARPGROUPS && TILED
  if constexpr (PREFETCH && SLICES >= STAGES) {
    constexpr idx SHARE = (KH * KW * TILED_SPANS + SPLIT - 1) / SPLIT;
    const idx end = min(idx(blockIdx.y + 1) * SHARE, KH * KW * TILED_SPANS);
    for (idx span = blockIdx.y * SHARE + (STAGES - 1) * 128 / TILED_SPAN + m_tile + threadIdx.x * m_tiles;
         span < end; span += BLOCK * m_tiles) {
      prefetch_to_l2(reinterpret_cast<const u8*>(w) + (i64(span) * TILED_ROWS + first_n) * TILED_SPAN,
                     min(TILE_N, TILED_ROWS - first_n) * TILED_SPAN);
    }
  }
#elif WARPGROUPS
  if constexpr (PREFETCH && SLICES >= STAGES && K * SIZE % 16 == 0) {
    const idx from = first_k + (STAGES - 1) * SLICE, count = min(K, first_k + SLICES * SLICE) - from;
    for (idx row = m_tile + threadIdx.x * m_tiles; row < TILE_N && first_n + row < N && count > 0;
         row += BLOCK * m_tiles) {
      prefetch_to_l2(w + (first_n + row) * K + from, count * SIZE);
    }
  }
#endif

  idx corner[A_ROWS], top[A_ROWS], left[A_ROWS];
  UNROLL for (int i = 0; i < A_ROWS; ++i) {
    const uidx m = min(first_m + my_row + i * ROW_STEP, M - 1);  // rows past the end are never stored
    top[i] = idx(m / OW % OH) * STRIDE_H - PAD_H;
    left[i] = idx(m % OW) * STRIDE_W - PAD_W;
    corner[i] = ((idx(m / (OW * OH)) * IH + top[i]) * IW + left[i]) * PIXEL;
  }
  const auto copy_windows = [&](int slice, int stage) {
    const uidx k = first_k + slice * SLICE + my_k;
    const idx down = KH == 1 ? 0 : k / (C * KW) * DILATION_H, right = KW == 1 ? 0 : k / C % KW * DILATION_W;
    const idx offset = (down * IW + right) * PIXEL + (KH * KW == 1 ? k : k % C);
    UNROLL for (int i = 0; i < A_ROWS; ++i) {
      const bool valid = (K == SLICES * SPLIT * SLICE || k < K) &&
                         (!PADDED || (uidx(top[i] + down) < IH && uidx(left[i] + right) < IW));
      if (copies)
        copy_chunk<(KH * KW > 1 && C < SLICE)>(my_place(stage, i * ROW_STEP),
                                               x + (valid ? corner[i] + offset : 0), valid);
    }
  };
  const auto for_my_outputs = [&](auto visit) {
#pragma unroll(ROUNDS <= 8 ? ROUNDS : 4)
    for (int round = 0; round < ROUNDS; ++round) {
      const int vector = round * BLOCK + threadIdx.x;
      const int row = blockIdx.y * (TILE_M / SPLIT) + vector / (TILE_N / V),
                column = vector % (TILE_N / V) * V;
      if ((VECTORS % BLOCK == 0 || vector < VECTORS) && (M % TILE_M == 0 || first_m + row < M) &&
          (N % TILE_N == 0 || first_n + column < N)) {
        visit(round, row, column, (first_m + row) * N + first_n + column);
      }
    }
  };

  await_inputs();
  UNROLL for (int slice = 0; slice < STAGES - 1; ++slice) {
    if (slice < SLICES) copy_windows(slice, slice);
    commit_copies();
  }
  // A few vectors of the residual wait in registers, which hides their latency behind the products.
  constexpr bool EARLY = ROUNDS <= 8;
  Residual<V> other[EARLY ? ROUNDS : 1];
  if constexpr (HAS_residual && EARLY)
    for_my_outputs([&](int round, int, int, idx place) { other[round].read(residual + place); });

  sum_t sums[TILE_N / 2] = {};
  for (int slice = 0, stage = 0, free_stage = STAGES - 1; slice < SLICES; ++slice) {
    await_copies<STAGES - 2>();
#if WARPGROUPS
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const u64 a = matrix_at<128>(ring + stage * STAGE_BYTES + threadIdx.x / 128 * 64 * 128);
    const u64 b = matrix_at<128>(ring + stage * STAGE_BYTES + TILE_M * 128);
    begin_products();
    UNROLL for (int step = 0; step < STEPS; ++step) MULTIPLY_ADD(sums, a + 2 * step, b + 2 * step, 1);
    commit_products();
#else
    __syncthreads();
#endif
    if (slice + STAGES - 1 < SLICES) {
      copy_weights(slice + STAGES - 1, free_stage);
      copy_windows(slice + STAGES - 1, free_stage);
    }
    commit_copies();
#if WARPGROUPS
    await_products<0>();
    pin(sums);
#elif !defined(MULTIPLY_ADD)
    // A thread has eight neighbouring rows, and every sixteenth column.
    const auto read = [&](int row, int byte, f32* to) {
      load<4>(reinterpret_cast<const f32*>(memory + stage * STAGE_BYTES + swizzled(row, byte)), to);
    };
#pragma unroll 2
    for (int byte = 0; byte < STEPS * 32; byte += 16) {
      f32 a[8][4], b[4];
      UNROLL for (int i = 0; i < 8; ++i) read(threadIdx.x / 16 * 8 + i, byte, a[i]);
      UNROLL for (int j = 0; j < TILE_N / 16; ++j) {
        read(TILE_M + j * 16 + threadIdx.x % 16, byte, b);
        UNROLL for (int i = 0; i < 32; ++i) sums[j * 8 + i % 8] += a[i % 8][i / 8] * b[i / 8];
      }
    }
#else
    const u8* const rows = memory + stage * STAGE_BYTES;
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < STEPS; ++step) {
      u32 a[4], b[4];
      load_matrices<false>(a, rows + swizzled(threadIdx.x / 32 * 16 + lane % 16, step * 32 + lane / 16 * 16));
      UNROLL for (int pair = 0; pair < TILE_N / 16; ++pair) {
        load_matrices<false>(
            b, rows + swizzled(TILE_M + pair * 16 + lane / 16 * 8 + lane % 8, step * 32 + lane / 8 % 2 * 16));
        MULTIPLY_ADD((sums + 8 * pair), a, b);
        MULTIPLY_ADD((sums + 8 * pair + 4), a, (b + 2));
      }
    }
#endif
    free_stage = stage;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }

  __syncthreads();
  sum_t* const tile = reinterpret_cast<sum_t*>(memory);
#ifdef MULTIPLY_ADD
  sum_t* const mine = tile + (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * PITCH + threadIdx.x % 4 * 2;
  UNROLL for (int i = 0; i < TILE_N / 4; ++i) store<2>(mine + i % 2 * 8 * PITCH + i / 2 * 8, sums + 2 * i);
#else
  UNROLL for (int i = 0; i < TILE_N / 2; ++i)
      tile[(threadIdx.x / 16 * 8 + i % 8) * PITCH + i / 8 * 16 + threadIdx.x % 16] = sums[i];
#endif
  if constexpr (SPLIT > 1)
    await_cluster();
  else
    __syncthreads();

  for_my_outputs([&](int round, int row, int column, idx place) {
    sum_t total[V] = {}, term[V];
    UNROLL for (int block = 0; block < SPLIT; ++block) {
      load<V>(in_block(tile + row * PITCH + column, block), term);
      UNROLL for (int i = 0; i < V; ++i) total[i] += term[i];
    }
    if constexpr (HAS_residual && !EARLY) other[0].read(residual + place);
    Epilogue<V>(Vectors::packed(vectors, TILE_N), column)
        .finish(total, other[EARLY ? round : 0], y + place + (first_m + row) * (Y_STRIDE - N), fault);
  });
  if constexpr (SPLIT > 1) leave_cluster();
}
