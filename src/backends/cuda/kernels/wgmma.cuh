// Matmul and implicit-GEMM convolution on Hopper's warpgroup tensor cores, with the whole epilogue.
//
// A block makes TILE_M x TILE_N of y, which is M x N. Row m of the left matrix is the window of output pixel
// m, as KH x KW x C = K elements; a matmul is one row of pixels with a 1 x 1 window. w is N x K. Slices of 64
// along K pass through a ring of STAGES buffers. A cluster of SPLIT blocks shares one tile's slices, and adds
// up its parts in a fixed order through distributed shared memory.
// Given: MULTIPLY_ADD(sums, a, b), which is wgmma for this TILE_N.

constexpr int TILE_M = BLOCK / 2;
constexpr idx K = KH * KW * C;
constexpr idx M_TILES = (M + TILE_M - 1) / TILE_M, N_TILES = (N + TILE_N - 1) / TILE_N;
constexpr int SLICES = ((K + 63) / 64 + SPLIT - 1) / SPLIT;
constexpr int STEPS = K < 64 ? (K + 15) / 16 : 4;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;
// A thread copies the same CHUNK elements of a slice for each of its rows, which lie ROW_STEP apart.
constexpr int ROW_STEP = BLOCK * CHUNK / 64;
constexpr int A_ROWS = TILE_M / ROW_STEP, B_ROWS = (TILE_N + ROW_STEP - 1) / ROW_STEP;
// The epilogue goes through shared memory, so that each thread finishes V neighbouring outputs at a time.
constexpr int PITCH = TILE_N + 8;
constexpr int VECTORS = TILE_M / SPLIT * (TILE_N / V);
constexpr int ROUNDS = (VECTORS + BLOCK - 1) / BLOCK;

/// Starts copying a chunk to shared memory, or zeros. Narrow pixels are read again by neighbouring taps, so
/// those go through L1.
template <bool THROUGH_L1>
DEVICE void copy_chunk(u32 to, const void* from, bool valid) {
  if constexpr (THROUGH_L1 || CHUNK < 8) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(int(CHUNK * 2)),
                 "r"(valid ? int(CHUNK * 2) : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
  }
}

/// Describes rows of 128 bytes, swizzled in groups of eight, to wgmma.
DEVICE u64 matrix_at(u32 address) {
  return (address & 0x3ffff) >> 4 | u64(1) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}

DEVICE void await_cluster() {
  if constexpr (SPLIT == 1)
    __syncthreads();
  else
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

DEVICE const f32* in_block(const f32* mine, int block) {
  if constexpr (SPLIT > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(mine) : "r"(block));
  return mine;
}

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const idx m_tile = blockIdx.x / N_TILES;
  const idx first_m = m_tile * TILE_M, first_n = blockIdx.x % N_TILES * TILE_N;
  const idx first_k = idx(blockIdx.y) * SLICES * 64;
  const int my_row = threadIdx.x / (64 / CHUNK), my_k = threadIdx.x % (64 / CHUNK) * CHUNK;
  const u32 ring = shared_address(memory);
  const u32 my_place = ring + my_row * 128 + (my_k * 2 ^ my_row % 8 * 16);
  const bool copies = STEPS == 4 || my_k < STEPS * 16;

  const auto copy_weights = [&](int slice, int stage) {
    const idx k = first_k + slice * 64 + my_k;
    UNROLL for (int i = 0; i < B_ROWS; ++i) {
      const int row = my_row + i * ROW_STEP;
      const bool valid = (N % TILE_N == 0 || first_n + row < N) && (K == SLICES * SPLIT * 64 || k < K);
      if (copies && (TILE_N % ROW_STEP == 0 || row < TILE_N)) {
        copy_chunk<false>(my_place + stage * STAGE_BYTES + (TILE_M + i * ROW_STEP) * 128,
                          w + (valid ? (first_n + row) * K + k : 0), valid);
      }
    }
  };
  // Weights do not depend on the kernel before, so they start moving while it still runs.
  UNROLL for (int slice = 0; slice < STAGES - 1 && slice < SLICES; ++slice) copy_weights(slice, slice);
  if constexpr (SLICES >= STAGES && K % 8 == 0) {
    const idx from = first_k + (STAGES - 1) * 64, count = min(K, first_k + SLICES * 64) - from;
    for (idx row = m_tile + threadIdx.x * M_TILES; row < TILE_N && first_n + row < N && count > 0;
         row += BLOCK * M_TILES) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(w + (first_n + row) * K + from),
                   "r"(u32(count * 2)));
    }
  }

  idx corner[A_ROWS], top[A_ROWS], left[A_ROWS];
  UNROLL for (int i = 0; i < A_ROWS; ++i) {
    const uidx m = min(first_m + my_row + i * ROW_STEP, M - 1);  // rows past the end are never stored
    top[i] = idx(m / OW % OH) * STRIDE_H - PAD_H;
    left[i] = idx(m % OW) * STRIDE_W - PAD_W;
    corner[i] = ((idx(m / (OW * OH)) * IH + top[i]) * IW + left[i]) * PIXEL;
  }
  const auto copy_windows = [&](int slice, int stage) {
    const uidx k = first_k + slice * 64 + my_k;
    const idx down = KH == 1 ? 0 : k / (C * KW) * DILATION_H, right = KW == 1 ? 0 : k / C % KW * DILATION_W;
    const idx offset = (down * IW + right) * PIXEL + (KH * KW == 1 ? k : k % C);
    UNROLL for (int i = 0; i < A_ROWS; ++i) {
      const bool valid = (K == SLICES * SPLIT * 64 || k < K) &&
                         (!PADDED || (uidx(top[i] + down) < IH && uidx(left[i] + right) < IW));
      if (copies)
        copy_chunk<(KH * KW > 1 && C < 64)>(my_place + stage * STAGE_BYTES + i * ROW_STEP * 128,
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

  f32 sums[TILE_N / 2] = {};
#if HAS_bias
  UNROLL for (int i = 0; i < TILE_N / 2; ++i) {
    const idx n = first_n + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (blockIdx.y == 0 && (N % TILE_N == 0 || n < N)) sums[i] = bias[n];
  }
#endif

  await_inputs();
  UNROLL for (int slice = 0; slice < STAGES - 1; ++slice) {
    if (slice < SLICES) copy_windows(slice, slice);
    commit_copies();
  }
#if HAS_residual
  // A few vectors of the residual wait in registers, which hides their latency behind the products.
  using Residual = Pack<y_t, V>;
  Residual early[ROUNDS <= 8 ? ROUNDS : 1];
  if constexpr (ROUNDS <= 8) {
    for_my_outputs([&](int round, int, int, idx place) {
      early[round] = *reinterpret_cast<const Residual*>(residual + place);
    });
  }
#endif

  for (int slice = 0, stage = 0, free_stage = STAGES - 1; slice < SLICES; ++slice) {
    await_copies<STAGES - 2>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const u64 a = matrix_at(ring + stage * STAGE_BYTES + threadIdx.x / 128 * 64 * 128);
    const u64 b = matrix_at(ring + stage * STAGE_BYTES + TILE_M * 128);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int step = 0; step < STEPS; ++step) MULTIPLY_ADD(sums, a + 2 * step, b + 2 * step);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    if (slice + STAGES - 1 < SLICES) {
      copy_weights(slice + STAGES - 1, free_stage);
      copy_windows(slice + STAGES - 1, free_stage);
    }
    commit_copies();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int i = 0; i < TILE_N / 2; ++i) asm volatile("" : "+f"(sums[i])::"memory");
    free_stage = stage;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }

  __syncthreads();
  f32* const tile = reinterpret_cast<f32*>(memory);
  f32* const mine = tile + (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * PITCH + threadIdx.x % 4 * 2;
  UNROLL for (int i = 0; i < TILE_N / 4; ++i) store<2>(mine + i % 2 * 8 * PITCH + i / 2 * 8, sums + 2 * i);
  await_cluster();

  for_my_outputs([&](int round, int row, int column, idx place) {
    f32 result[V] = {}, term[V];
    UNROLL for (int block = 0; block < SPLIT; ++block) {
      load<V>(in_block(tile + row * PITCH + column, block), term);
      UNROLL for (int i = 0; i < V; ++i) result[i] += term[i];
    }
#if HAS_residual
    const Residual pack =
        ROUNDS <= 8 ? early[ROUNDS <= 8 ? round : 0] : *reinterpret_cast<const Residual*>(residual + place);
    UNROLL for (int i = 0; i < V; ++i) result[i] += widen(pack.lane[i]);
#endif
    UNROLL for (int i = 0; i < V; ++i) result[i] = activate(result[i]);
    store<V>(y + place, result);
  });
  // The others still read this block's memory. They need none of its stores, so it does not wait for those.
  if constexpr (SPLIT > 1)
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}
