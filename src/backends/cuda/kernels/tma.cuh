// Matmul and implicit-GEMM convolution for Hopper, as a persistent kernel: each block makes tile after tile
// of y, which is M x N.
//
// Two threads keep a ring of STAGES buffers full through the tensor memory accelerator, one with pixels and
// one with weights. A span is SPAN bytes of the channels of one tap, for all rows of a tile, and a stage
// holds DEPTH spans. Warpgroups multiply them, in TEAMS that take turns: one multiplies while the other
// finishes its tile.
//
// w is packed (see PackedTiles in jit/recipe.h): as shared memory wants it, and with its rows so ordered that
// each thread's sums are runs of V neighbouring columns, which it stores straight from its registers.
// Given: MULTIPLY_ADD, which is wgmma for this TILE_N; `map`, which describes x; and `backwards`.

constexpr int GROUPS = TEAMS == 2 || TILE_M > 64 ? 2 : 1;
constexpr int TEAM_THREADS = GROUPS / TEAMS * 128;
/// The blocks of 64 rows that one warpgroup multiplies, and the runs in a thread's share of one row.
constexpr int PARTS = TILE_M * TEAMS / GROUPS / 64, RUNS = TILE_N / (4 * V);
constexpr int SPANS_A_TAP = (C * sizeof(x_t) + SPAN - 1) / SPAN;
constexpr int SLICES = KH * KW * SPANS_A_TAP / DEPTH;
constexpr int PIXEL_BYTES = DEPTH * TILE_M * SPAN, STAGE_BYTES = PIXEL_BYTES + DEPTH * TILE_N * SPAN;
constexpr idx N_TILES = (N + TILE_N - 1) / TILE_N;
constexpr int VECTOR_FLOATS = Vectors::COUNT * TILE_N;

struct Tile {
  idx first_m, first_n;
};

/// M, OH, OW and BLOCKS, which may be parameters of the kernel.
struct Work {
  idx m, height, width, blocks;

  DEVICE idx m_tiles() const { return (m + TILE_M - 1) / TILE_M; }
  DEVICE idx tiles() const { return m_tiles() * N_TILES; }

  /// Blocks that run together share the larger operand, so that it is read from memory once.
  DEVICE Tile tile(uidx index, bool backwards) const {
    const idx first_n = (N > m ? index / m_tiles() : index % N_TILES) * TILE_N;
    const uidx row = N > m ? index % m_tiles() : index / N_TILES;
    return {idx((backwards ? m_tiles() - 1 - row : row) * TILE_M), first_n};
  }
};

/// A place in the ring. Each stage has a barrier for when it is full, and one for when it is free again.
struct Cursor {
  u32 ring;
  int stage = 0, lap = 0;

  DEVICE u32 buffer() const { return ring + stage * STAGE_BYTES; }
  DEVICE u32 full() const { return ring + STAGES * STAGE_BYTES + stage * 16; }
  DEVICE u32 free() const { return full() + 8; }

  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, lap ^= 1;
  }
  static DEVICE void await(u32 barrier, int parity) {
    asm volatile(
        "{\n.reg .pred done;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra "
        "AGAIN;\n}" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }
  /// Waits until the stage is free, and announces the bytes that this thread's copies will bring.
  DEVICE void claim(u32 bytes) const {
    await(free(), lap ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full()), "r"(bytes)
                 : "memory");
  }
};

/// Says that this warp has read a stage.
DEVICE void release(u32 barrier) {
  if (threadIdx.x % 32 == 0)
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void fetch_pixels(const Work& work, Cursor cursor, const TensorMap& map, bool backwards) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
  await_inputs();
  for (idx index = blockIdx.x; index < work.tiles(); index += gridDim.x) {
    const uidx m = work.tile(index, backwards).first_m;
    const i32 left = i32(m % work.width) * STRIDE_W - PAD_W;
    const i32 top = i32(m / work.width % work.height) * STRIDE_H - PAD_H;
    const i32 image = m / (work.width * work.height);
#pragma unroll 1
    for (u32 slice = 0; slice < SLICES; ++slice, cursor.advance()) {
      cursor.claim(PIXEL_BYTES);
      UNROLL for (int i = 0; i < DEPTH; ++i) {
        const u32 span = slice * DEPTH + i, tap = span / SPANS_A_TAP, byte = span % SPANS_A_TAP * SPAN;
        const u32 to = cursor.buffer() + i * TILE_M * SPAN;
        if constexpr (WINDOWS) {
          asm volatile(
              "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
              "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
              "l"(&map), "r"(cursor.full()), "r"(byte), "r"(left), "r"(top), "r"(image),
              "h"(u16(tap % KW * DILATION_W)), "h"(u16(tap / KW * DILATION_H))
              : "memory");
        } else {
          asm volatile(
              "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
              "[%1, {%3, %4}], [%2];" ::"r"(to),
              "l"(&map), "r"(cursor.full()), "r"(byte), "r"(u32(m))
              : "memory");
        }
      }
    }
  }
}

/// Weights do not depend on the kernel before, so they start moving while it still runs.
DEVICE void fetch_weights(const Work& work, Cursor cursor, const u8* packed) {
  for (idx index = blockIdx.x; index < work.tiles(); index += gridDim.x) {
    const idx first_n = work.tile(index, false).first_n;
    const u32 bytes = min(TILE_N, PACKED_N - first_n) * SPAN;
    const u8* from = packed + i64(first_n) * SPAN;
#pragma unroll 1
    for (int slice = 0; slice < SLICES; ++slice, cursor.advance()) {
      cursor.claim(DEPTH * bytes);
      UNROLL for (int i = 0; i < DEPTH; ++i, from += i64(PACKED_N) * SPAN) {
        const u32 to = cursor.buffer() + PIXEL_BYTES + i * TILE_N * SPAN;
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                to),
            "l"(from), "r"(bytes), "r"(cursor.full())
            : "memory");
      }
    }
  }
}

/// Each block asks for its share of all the weights, which are seldom in the cache.
DEVICE void prefetch_weights(const u8* packed, idx blocks) {
  constexpr u32 BYTES = u32(SLICES * DEPTH * SPAN) * PACKED_N, PIECE = 4096;
  for (u32 at = (threadIdx.x % 32 * blocks + blockIdx.x) * PIECE; at < BYTES; at += 32 * blocks * PIECE)
    prefetch_to_l2(packed + at, min(PIECE, BYTES - at));
}

DEVICE void multiply(Cursor& cursor, u32 first_row, sum_t (&sums)[PARTS][TILE_N / 2], u32& last_read) {
#pragma unroll 1
  for (int slice = 0; slice < SLICES; ++slice, cursor.advance()) {
    Cursor::await(cursor.full(), cursor.lap);
    const u64 a = matrix_at<SPAN>(cursor.buffer() + first_row * SPAN);
    const u64 b = matrix_at<SPAN>(cursor.buffer() + PIXEL_BYTES);
    begin_products();
    UNROLL for (int step = 0; step < DEPTH * SPAN / 32; ++step) {
      const int span = step / (SPAN / 32), along = step % (SPAN / 32) * 2;
      UNROLL for (int part = 0; part < PARTS; ++part) {
        MULTIPLY_ADD(sums[part], a + (span * TILE_M + part * 64) * SPAN / 16 + along,
                     b + span * TILE_N * SPAN / 16 + along, step > 0 ? 1 : slice);
      }
    }
    commit_products();
    if (slice > 0) {
      await_products<1>();
      release(last_read);
    }
    last_read = cursor.free();
  }
}

DEVICE void make_tiles(const Work& work, u32 ring, f32* vector_memory, int group, const Vectors& vectors,
                       const residual_t* others, y_t* y, i32* fault, bool backwards) {
  const int team = TEAMS == 2 ? group : 0, first_row = TEAMS == 2 ? 0 : group * PARTS * 64;
  const int my_row = first_row + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4,
            my_column = threadIdx.x % 4 * V;
  const idx step = TEAMS * gridDim.x;
  idx index = blockIdx.x + team * gridDim.x;
  if (index >= work.tiles()) return;

  // Each team has two buffers of vectors, since one warp may start on a tile while another finishes the last.
  const auto my_vectors = [&](u32 turn) {
    return vector_memory + (team * 2 + turn / TEAMS % 2) * VECTOR_FLOATS;
  };
  const auto copy_vectors = [&](const Tile& tile, u32 turn) {
    vectors.copy<TILE_N, TEAM_THREADS>(my_vectors(turn), threadIdx.x % TEAM_THREADS, tile.first_n,
                                       N - tile.first_n);
  };
  // Row r of a thread's rows lies in part r / 2.
  const auto is_inside = [&](const Tile& tile, int run, int r) {
    return (work.m % TILE_M == 0 || tile.first_m + my_row + r / 2 * 64 + r % 2 * 8 < work.m) &&
           (N % TILE_N == 0 || tile.first_n + my_column + run * 4 * V < N);
  };
  const auto place_of = [&](auto* tensor, idx stride, const Tile& tile, int run, int r) {
    return tensor + ((tile.first_m + my_row) * stride + tile.first_n + my_column) +
           ((r / 2 * 64 + r % 2 * 8) * stride + run * 4 * V);
  };
  // The residual is read a whole tile ahead, into the registers that the last tile's has just left.
  Residual<V> other[RUNS][2 * PARTS];
  const auto read_residual = [&](const Tile& tile, int run, int r) {
    if (HAS_residual && is_inside(tile, run, r)) other[run][r].read(place_of(others, N, tile, run, r));
  };

  copy_vectors(work.tile(index, backwards), team);
  await_inputs();
  UNROLL for (int i = 0; i < RUNS * 2 * PARTS; ++i)
      read_residual(work.tile(index, backwards), i / (2 * PARTS), i % (2 * PARTS));

  for (u32 turn = team; index < work.tiles(); index += step, turn += TEAMS) {
    const Tile tile = work.tile(index, backwards), next = work.tile(index + step, backwards);
    const bool has_next = work.tiles() > TEAMS * work.blocks && index + step < work.tiles();
    Cursor cursor{ring, int(turn * SLICES % STAGES), int(turn * SLICES / STAGES % 2)};
    sum_t sums[PARTS][TILE_N / 2];
    u32 last_read;
    // A barrier tells only one lap from the next, so a team must not look at the ring before its turn.
    if (TEAMS == 2 && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");
    multiply(cursor, first_row, sums, last_read);
    if (TEAMS == 2 && index + gridDim.x < work.tiles())
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - team) : "memory");
    if constexpr (Vectors::COUNT > 0) {
      asm volatile("cp.async.wait_all;\nbar.sync %0, %1;" ::"r"(3 + team), "n"(TEAM_THREADS) : "memory");
      if (has_next) copy_vectors(next, turn + TEAMS);
    }
    await_products<0>();
    release(last_read);
    UNROLL for (int part = 0; part < PARTS; ++part) pin(sums[part]);

    UNROLL for (int run = 0; run < RUNS; ++run) {
      const Epilogue<V> epilogue(Vectors::packed(my_vectors(turn), TILE_N), my_column + run * 4 * V);
      UNROLL for (int r = 0; r < 2 * PARTS; ++r) {
        sum_t mine[V];
        UNROLL for (int i = 0; i < V; ++i) mine[i] = sums[r / 2][run * 2 * V + i / 2 * 4 + r % 2 * 2 + i % 2];
        if (is_inside(tile, run, r))
          epilogue.finish(mine, other[run][r], place_of(y, Y_STRIDE, tile, run, r), fault);
        if (has_next) read_residual(next, run, r);
      }
    }
  }
}

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 ring = shared_address(memory);
  if (threadIdx.x < STAGES) {
    const Cursor mine{ring, int(threadIdx.x)};
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 2;\nmbarrier.init.shared::cta.b64 [%1], %2;\n"
        "fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::"r"(mine.full()),
        "r"(mine.free()), "n"(int(TEAM_THREADS / 32))
        : "memory");
  }
  __syncthreads();

  // With a whole warpgroup to fetch, the others can be given its registers.
  constexpr bool SHARES_REGISTERS = BLOCK == 384;
  const Work work{M, OH, OW, BLOCKS};
  const int warp = __shfl_sync(0xffffffffU, threadIdx.x / 32, 0);
  if (warp >= 4 * GROUPS) {
    if constexpr (SHARES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    const auto* packed = reinterpret_cast<const u8*>(w);
    if (PREFETCH && warp == 4 * GROUPS) prefetch_weights(packed, BLOCKS);
    if (threadIdx.x == GROUPS * 128) fetch_pixels(work, {ring}, map, backwards);
    if (threadIdx.x == GROUPS * 128 + 32) fetch_weights(work, {ring}, packed);
  } else {
    if constexpr (SHARES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    make_tiles(work, ring, reinterpret_cast<f32*>(memory + STAGES * (STAGE_BYTES + 16)), warp / 4,
               {scales, bias, output_scales, output_zero}, residual, y, fault, backwards);
  }
}
