// Matmul and implicit-GEMM convolution on tensor cores, with the whole epilogue, in one tile for each block.
//
// A block makes TILE_M x TILE_N of y. A window has TAPS x C = K elements, and w is GROUPS x N x K unless it
// is TILED or packed. Slices of 128 bytes along K pass through a ring of STAGES buffers. A cluster of SPLIT
// blocks shares one tile's slices, and adds up its parts in a fixed order through distributed shared memory.
// With WARPGROUPS it is given wgmma for this TILE_N. With WARPS it uses mma, and with neither each thread
// multiplies FP32 by itself.

#include <implicit_gemm.cuh>
#include <tile/barriers.cuh>
#include <tile/copies.cuh>
#include <tile/mma.cuh>
#include <tile/tma.cuh>

constexpr int TILE_M = BLOCK / 2;
constexpr idx K = TAPS * C;
constexpr int SIZE = sizeof(x_t), SLICE = 128 / SIZE;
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

#if HAS_levels
#include <unpacker.cuh>
#endif

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const idx m_tiles = (M + TILE_M - 1) / TILE_M, m_tile = blockIdx.x / COLUMN_TILES;
  const Columns columns = Columns::of(blockIdx.x % COLUMN_TILES);
  const idx first_m = m_tile * TILE_M, first_n = columns.first_of_all();
  const idx first_k = idx(blockIdx.y) * SLICES * SLICE;
  const int my_row = threadIdx.x / (SLICE / CHUNK), my_k = threadIdx.x % (SLICE / CHUNK) * CHUNK;
  const auto stage_at = [&](int stage) {
    return SwizzledTile<128>{shared_address(memory) + stage * STAGE_BYTES};
  };
  const auto my_place = [&](int stage, int row) {
    return stage_at(stage).from_row(row / 8 * 8).at(my_row + row % 8, my_k * SIZE);
  };
  const bool copies = STEPS == 4 || my_k * SIZE < STEPS * 32;

#if HAS_levels
  Unpacker unpacker{PACKED_MATRIX, first_n, first_k};
  unpacker.fetch(0);
  if (PREFETCH) unpacker.prefetch(m_tile, m_tiles);
  const auto copy_weights = [&](int slice, int stage) {
    unpacker.unpack(slice, stage_at(stage).from_row(TILE_M));
  };
#else
  const auto copy_weights = [&](int slice, int stage) {
    const idx k = first_k + slice * SLICE + my_k;
    UNROLL for (int i = 0; i < B_ROWS; ++i) {
      const int row = my_row + i * ROW_STEP;
      const bool valid = columns.has(row) && (K == SLICES * SPLIT * SLICE || k < K);
      if (!copies || (TILE_N % ROW_STEP != 0 && row >= TILE_N)) continue;
#if TILED
      const w_t* const from =
          valid ? tiled_weight(w, columns.group * TILED_GROUP_ROWS + columns.first + row, k) : w;
#else
      const w_t* const from = w + (valid ? (first_n + row) * K + k : 0);
#endif
      copy_async<CHUNK * SIZE>(my_place(stage, TILE_M + i * ROW_STEP), from, valid);
    }
  };
#endif
  // Weights do not depend on the kernel before, so they start moving while it still runs.
  UNROLL for (int slice = 0; slice < STAGES - 1 && slice < SLICES; ++slice) copy_weights(slice, slice);
  f32* const vectors = reinterpret_cast<f32*>(memory + VECTORS_AT);
  Vectors{scales, bias, output_scales, output_zero}.copy<TILE_N, BLOCK>(vectors, threadIdx.x, first_n,
                                                                        N - columns.first);
#if WARPGROUPS && TILED
  if constexpr (PREFETCH && SLICES >= STAGES) {
    constexpr idx SHARE = (TAPS * TILED_SPANS + SPLIT - 1) / SPLIT;
    const idx end = min(idx(blockIdx.y + 1) * SHARE, TAPS * TILED_SPANS);
    for (idx span = blockIdx.y * SHARE + (STAGES - 1) * 128 / TILED_SPAN + m_tile + threadIdx.x * m_tiles;
         span < end; span += BLOCK * m_tiles) {
      prefetch_to_l2(
          reinterpret_cast<const u8*>(w) +
              (i64(span) * TILED_ROWS + columns.group * TILED_GROUP_ROWS + columns.first) * TILED_SPAN,
          min(TILE_N, TILED_GROUP_ROWS - columns.first) * TILED_SPAN);
    }
  }
#elif WARPGROUPS && !HAS_levels
  if constexpr (PREFETCH && SLICES >= STAGES && K * SIZE % 16 == 0) {
    const idx from = first_k + (STAGES - 1) * SLICE, count = min(K, first_k + SLICES * SLICE) - from;
    for (idx row = m_tile + threadIdx.x * m_tiles; row < TILE_N && columns.has(row) && count > 0;
         row += BLOCK * m_tiles) {
      prefetch_to_l2(w + (first_n + row) * K + from, count * SIZE);
    }
  }
#endif

  const Windows windows{PARAMETERS};
  const auto offset_of = [&](Place place) { return ((place.z * IH + place.y) * IW + place.x) * PIXEL; };
  Place corners[A_ROWS];
  idx starts[A_ROWS];
  UNROLL for (int i = 0; i < A_ROWS; ++i) {
    const uidx m = min(first_m + my_row + i * ROW_STEP, M - 1);  // rows past the end are never stored
    corners[i] = windows.corner_of(m);
    starts[i] =
        offset_of({corners[i].x, corners[i].y, windows.image_of(m) * ID + corners[i].z}) + columns.group * C;
  }
  const auto copy_windows = [&](int slice, int stage) {
    const uidx k = first_k + slice * SLICE + my_k;
    const Place tap = place_of_tap(k / C);
    const idx offset = offset_of(tap) + (TAPS == 1 ? k : k % C);
    UNROLL for (int i = 0; i < A_ROWS; ++i) {
      const bool valid = (K == SLICES * SPLIT * SLICE || k < K) &&
                         (!PADDED || (uidx(corners[i].z + tap.z) < ID && uidx(corners[i].y + tap.y) < IH &&
                                      uidx(corners[i].x + tap.x) < IW));
      // Neighbouring taps read narrow pixels again.
      if (copies)
        copy_async<CHUNK * SIZE, (TAPS > 1 && C < SLICE)>(my_place(stage, i * ROW_STEP),
                                                          x + (valid ? starts[i] + offset : 0), valid);
    }
  };
  const auto for_my_outputs = [&](auto visit) {
#pragma unroll(ROUNDS <= 8 ? ROUNDS : 4)
    for (int round = 0; round < ROUNDS; ++round) {
      const int vector = round * BLOCK + threadIdx.x;
      const int row = blockIdx.y * (TILE_M / SPLIT) + vector / (TILE_N / V),
                column = vector % (TILE_N / V) * V;
      if ((VECTORS % BLOCK == 0 || vector < VECTORS) && (M % TILE_M == 0 || first_m + row < M) &&
          columns.has(column)) {
        visit(round, row, column, Run{first_m + row, first_n + column});
      }
    }
  };

  await_inputs();
  UNROLL for (int slice = 0; slice < STAGES - 1; ++slice) {
    if (slice < SLICES) copy_windows(slice, slice);
    commit_copies();
  }
  // A few vectors of the other operands wait in registers, which hides their latency behind the GEMM.
  constexpr bool EARLY = ROUNDS <= 8;
  auto ending = ENDING;
  decltype(ending)::Held other[EARLY ? ROUNDS : 1];
  if (ending.HOLDS && EARLY)
    for_my_outputs([&](int round, int, int, Run at) { ending.read(other[round], at); });

  Accumulator<TILE_N, sum_t> sums{};
  for (int slice = 0, stage = 0, free_stage = STAGES - 1; slice < SLICES; ++slice) {
    await_copies<STAGES - 2>();
#if WARPGROUPS
    publish_to_async();
    __syncthreads();
    const Factor a = Factor::of(stage_at(stage).from_row(threadIdx.x / 128 * 64));
    const Factor b = Factor::of(stage_at(stage).from_row(TILE_M));
    begin_wgmma();
    UNROLL for (int step = 0; step < STEPS; ++step) wgmma(sums, a.moved(32 * step), b.moved(32 * step), true);
    commit_wgmma();
#else
    __syncthreads();
#endif
    if (slice + STAGES - 1 < SLICES) {
      copy_weights(slice + STAGES - 1, free_stage);
      copy_windows(slice + STAGES - 1, free_stage);
    }
    commit_copies();
#if WARPGROUPS
    await_wgmma<0>();
    pin(sums);
#elif !WARPS
    // A thread has eight neighbouring rows, and every sixteenth column.
    const auto read = [&](int row, int byte, f32* to) {
      load<4>(in_shared<f32>(stage_at(stage).at(row, byte)), to);
    };
#pragma unroll 2
    for (int byte = 0; byte < STEPS * 32; byte += 16) {
      f32 a[8][4], b[4];
      UNROLL for (int i = 0; i < 8; ++i) read(threadIdx.x / 16 * 8 + i, byte, a[i]);
      UNROLL for (int j = 0; j < TILE_N / 16; ++j) {
        read(TILE_M + j * 16 + threadIdx.x % 16, byte, b);
        UNROLL for (int i = 0; i < 32; ++i) sums.values[j * 8 + i % 8] += a[i % 8][i / 8] * b[i / 8];
      }
    }
#else
    UNROLL for (int step = 0; step < STEPS; ++step) {
      u32 a[4], b[4];
      load_left(a, stage_at(stage), threadIdx.x / 32 * 16, step);
      UNROLL for (int pair = 0; pair < TILE_N / 16; ++pair) {
        load_right(b, stage_at(stage).from_row(TILE_M + pair * 16), 0, step);
        mma<x_t, w_t>(sums.group(2 * pair), a, b);
        mma<x_t, w_t>(sums.group(2 * pair + 1), a, b + 2);
      }
    }
#endif
    free_stage = stage;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }

  __syncthreads();
  sum_t* const tile = reinterpret_cast<sum_t*>(memory);
#if WARPGROUPS || WARPS
  sum_t* const mine = tile + (threadIdx.x / 32 * 16 + sums.row(0)) * PITCH + sums.column(0);
  UNROLL for (int i = 0; i < TILE_N / 4; ++i)
      store<2>(mine + i % 2 * 8 * PITCH + i / 2 * 8, sums.pair(i / 2, i % 2));
#else
  UNROLL for (int i = 0; i < TILE_N / 2; ++i)
      tile[(threadIdx.x / 16 * 8 + i % 8) * PITCH + i / 8 * 16 + threadIdx.x % 16] = sums.values[i];
#endif
  if constexpr (SPLIT > 1)
    await_cluster();
  else
    __syncthreads();

  for_my_outputs([&](int round, int row, int column, Run at) {
    sum_t total[V] = {}, term[V];
    UNROLL for (int block = 0; block < SPLIT; ++block) {
      const sum_t* from = tile + row * PITCH + column;
      if constexpr (SPLIT > 1) from = in_block(from, block);
      load<V>(from, term);
      UNROLL for (int i = 0; i < V; ++i) total[i] += term[i];
    }
    if (ending.HOLDS && !EARLY) ending.read(other[0], at);
    ending.write(Epilogue<V>(Vectors::packed(vectors, TILE_N), column),
                 {total, HAS_row_steps ? row_steps[at.row] : 1}, other[EARLY ? round : 0], at);
  });
  if constexpr (SPLIT > 1) leave_cluster();
}
