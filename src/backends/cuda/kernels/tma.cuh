// Matmul and implicit-GEMM convolution for Hopper, as a persistent kernel: each block makes tile after tile
// of y.
//
// Two threads keep a ring of STAGES buffers full through the tensor memory accelerator, one with pixels and
// one with weights. A span is SPAN bytes of the channels of one tap, for all rows of a tile, and a stage
// holds DEPTH spans. Warpgroups multiply them, in TEAMS that take turns (ping-pong): one multiplies while the
// other finishes its tile.
//
// The SHARERS blocks of a cluster take neighbouring rows of the same columns, in step, and fetch each weight
// once for all. BLOCKS counts the clusters.
//
// w is packed (see PackedTiles in jit/recipe.h): as shared memory wants it, and with its rows so ordered that
// each thread's sums are runs of V neighbouring columns, which it stores straight from its registers.
// Given: wgmma for this TILE_N; `x_map`, which describes x; and `backwards`.

#include <implicit_gemm.cuh>
#include <tile/copies.cuh>
#include <tile/tma.cuh>

constexpr int WARPGROUPS = TEAMS == 2 || TILE_M > 64 ? 2 : 1;
constexpr int TEAM_THREADS = WARPGROUPS / TEAMS * 128;
/// The parts of 64 rows that one warpgroup multiplies, and the runs in a thread's share of one row.
constexpr int PARTS = TILE_M * TEAMS / WARPGROUPS / 64, RUNS = TILE_N / (4 * V);
constexpr int SPANS_A_TAP = (C * sizeof(x_t) + SPAN - 1) / SPAN;
constexpr int SLICES = TAPS * SPANS_A_TAP / DEPTH;
constexpr int WEIGHT_BYTES = DEPTH * TILE_N * SPAN;
constexpr int VECTOR_FLOATS = Vectors::COUNT * TILE_N;

using Sums = Accumulator<TILE_N, sum_t>;

// Either of these says which pixels a tile has, and how they reach shared memory.
#if PATCHES
#include <tma_patches.cuh>
#else
#include <tma_rows.cuh>
#endif

static_assert(Feed::BYTES + 2 * TEAMS * VECTOR_FLOATS * 4 <= SHARED_BYTES);

struct Tile {
  idx row;
  Columns columns;
};

struct Work : Pixels {
  /// A band is a tile of rows for each sharer. The last band may reach past the pixels.
  DEVICE idx bands() const { return (row_tiles() + SHARERS - 1) / SHARERS; }
  DEVICE idx tiles() const { return bands() * COLUMN_TILES; }
  static DEVICE u32 sharer() { return SHARERS == 1 ? 0 : blockIdx.y; }

  /// Blocks that run together share the larger operand, so that it is read from memory once.
  DEVICE Tile tile(uidx index, bool backwards) const {
    const uidx band = N > M ? index % bands() : index / COLUMN_TILES;
    return {idx((backwards ? bands() - 1 - band : band) * SHARERS + sharer()),
            Columns::of(N > M ? index / bands() : index % COLUMN_TILES)};
  }

  DEVICE void fetch_pixels(Feed feed, const TensorMap& map, bool backwards) const {
    map.prefetch();
    await_inputs();
    for (idx index = blockIdx.x; index < tiles(); index += gridDim.x) {
      const Tile mine = tile(index, backwards);
      fetch(feed, map, mine.row, mine.columns.group * C * sizeof(x_t));
    }
  }

  /// Weights do not depend on the kernel before, so they start moving while it still runs.
  DEVICE void fetch_weights(Feed::Stages ring) const {
    for (idx index = blockIdx.x; index < tiles(); index += gridDim.x) {
      const Columns columns = tile(index, false).columns;
      const u32 bytes = min(TILE_N, PACKED_N - columns.first) * SPAN;
      const u8* first = reinterpret_cast<const u8*>(w) + i64(columns.group * PACKED_N + columns.first) * SPAN;
#pragma unroll 1
      for (u32 slice = 0; slice < SLICES; ++slice, ring.advance()) {
        ring.claim(DEPTH * bytes);
        UNROLL for (int i = 0; i < DEPTH; ++i) {
          copy_bytes_together<SHARERS>(
              ring.buffer() + Feed::WEIGHTS_AT + i * TILE_N * SPAN, ring.full(),
              first + i64(Feed::packed_span(slice * DEPTH + i)) * (GROUPS * PACKED_N * SPAN), bytes);
        }
      }
      if (Feed::KEEPS_WEIGHTS) return;
    }
    // The block must outlive the other sharers' arrivals at its barriers, which `leave_cluster` does not
    // await.
    if constexpr (SHARERS > 1) ring.drain();
  }

  /// Each block asks for its share of all the weights, which are seldom in the cache.
  DEVICE void prefetch_weights() const {
    constexpr u32 BYTES = u32(SLICES * DEPTH * SPAN) * GROUPS * PACKED_N, PIECE = 4096;
    const u32 first = (threadIdx.x % 32 * BLOCKS + blockIdx.x) * SHARERS + sharer();
    for (u32 at = first * PIECE; at < BYTES; at += 32 * BLOCKS * SHARERS * PIECE)
      prefetch_to_l2(reinterpret_cast<const u8*>(w) + at, min(PIECE, BYTES - at));
  }

  /// Starts all of a tile's wgmma. Returns the buffers that the last ones read.
  static DEVICE Feed::Held multiply(Feed feed, int first_part, Sums (&sums)[PARTS]) {
    Feed::Held held;
#pragma unroll 1
    for (u32 slice = 0; slice < SLICES; ++slice) {
      feed.await(slice);
      const Factor pixels = feed.pixels().moved(Feed::part_bytes(first_part));
      const Factor weights = Factor::of(SwizzledTile<SPAN>{feed.stages.buffer() + Feed::WEIGHTS_AT});
      begin_wgmma();
      UNROLL for (int step = 0; step < DEPTH * SPAN / 32; ++step) {
        const int span = step / (SPAN / 32), along = step % (SPAN / 32) * 32;
        UNROLL for (int part = 0; part < PARTS; ++part) {
          wgmma(sums[part], pixels.moved(Feed::span_bytes(slice, span)).moved(Feed::part_bytes(part) + along),
                weights.moved(span * TILE_N * SPAN + along), step > 0 || slice > 0);
        }
      }
      commit_wgmma();
      if (slice > 0) {
        await_wgmma<1>();
        held.release();
      }
      held = feed.pass(slice);
    }
    return held;
  }

  DEVICE void make_tiles(Feed feed, f32* vector_memory, int warpgroup, bool backwards) const {
    const int team = TEAMS == 2 ? warpgroup : 0, first_part = TEAMS == 2 ? 0 : warpgroup * PARTS;
    const int my_column = threadIdx.x % 4 * V;
    const idx step = TEAMS * gridDim.x;
    idx index = blockIdx.x + team * gridDim.x;
    if (index >= tiles()) return;

    // Each team has two buffers of vectors, since one warp may start on a tile while another finishes the
    // last.
    const auto my_vectors = [&](u32 turn) {
      return vector_memory + (team * 2 + turn / TEAMS % 2) * VECTOR_FLOATS;
    };
    const auto copy_vectors = [&](const Columns& columns, u32 turn) {
      Vectors{scales, bias, output_scales, output_zero}.copy<TILE_N, TEAM_THREADS>(
          my_vectors(turn), threadIdx.x % TEAM_THREADS, columns.first_of_all(), N - columns.first);
    };
    // A thread's share of a tile. Row r of its rows lies in part r / 2.
    struct Share {
      Rows rows;
      Columns columns;
      bool is_spare;
    };
    const auto share_of = [&](idx number) {
      const Tile whole = tile(number, backwards);
      return Share{rows_of(whole.row, first_part), whole.columns,
                   row_tiles() % SHARERS != 0 && whole.row >= row_tiles()};
    };
    const auto is_row = [&](const Share& share, int r) { return !share.is_spare && has_row(share.rows, r); };
    const auto is_inside = [&](const Share& share, int run, int r) {
      return is_row(share, r) && share.columns.has(my_column + run * 4 * V);
    };
    const auto run_of = [&](const Share& share, int run, int r) {
      return Run{share.rows.first, share.columns.first_of_all() + my_column, rows_to(r), run * 4 * V};
    };
    // Other operands are read a whole tile ahead, into the registers that the last tile's have just left.
    auto ending = ENDING;
    decltype(ending)::Held other[RUNS][2 * PARTS];
    const auto read_operands = [&](const Share& share, int run, int r) {
      if (ending.HOLDS && is_inside(share, run, r)) ending.read(other[run][r], run_of(share, run, r));
    };
    const auto read_all_operands = [&](const Share& share) {
      UNROLL for (int i = 0; i < RUNS * 2 * PARTS; ++i)
          read_operands(share, i / (2 * PARTS), i % (2 * PARTS));
    };

    copy_vectors(share_of(index).columns, team);
    await_inputs();
    read_all_operands(share_of(index));

    for (u32 turn = team; index < tiles(); index += step, turn += TEAMS) {
      const Share share = share_of(index), next = share_of(index + step);
      const bool has_next = tiles() > TEAMS * BLOCKS && index + step < tiles();
      f32 steps[2 * PARTS] = {};
      UNROLL for (int r = 0; r < 2 * PARTS; ++r) {
        if (HAS_row_steps && is_row(share, r)) steps[r] = row_steps[share.rows.first + rows_to(r)];
      }
      Sums sums[PARTS];
      // A barrier tells only one lap from the next, so a team must not look at the ring before its turn.
      if (TEAMS == 2 && turn > 0) meet<256>(1 + team);
      const Feed::Held held = multiply(feed.after_tiles(turn), first_part, sums);
      if (TEAMS == 2 && index + gridDim.x < tiles()) signal<256>(2 - team);
      if constexpr (Vectors::COUNT > 0) {
        await_all_copies();
        meet<TEAM_THREADS>(3 + team);
        if (has_next) copy_vectors(next.columns, turn + TEAMS);
      }
      await_wgmma<0>();
      held.release();
      UNROLL for (int part = 0; part < PARTS; ++part) pin(sums[part]);

      UNROLL for (int run = 0; run < RUNS; ++run) {
        const Epilogue<V> epilogue(Vectors::packed(my_vectors(turn), TILE_N), my_column + run * 4 * V);
        UNROLL for (int r = 0; r < 2 * PARTS; ++r) {
          sum_t mine[V];
          sums[r / 2].run<V>(run, r % 2, mine);
          if (is_inside(share, run, r))
            ending.write(epilogue, {mine, steps[r]}, other[run][r], run_of(share, run, r));
          if (has_next && ending.INTERLEAVES) read_operands(next, run, r);
        }
      }
      if (has_next && !ending.INTERLEAVES) read_all_operands(next);
    }
  }
};

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const Feed feed = Feed::at(shared_address(memory));
  feed.init(TEAM_THREADS / 32);
  SHARERS == 1 ? __syncthreads() : await_cluster();

  // With a whole warpgroup to fetch, the others can be given its registers.
  constexpr bool SHARES_REGISTERS = BLOCK == 384;
  const Work work{PARAMETERS};
  const int warp = warp_number();
  if (warp >= 4 * WARPGROUPS) {
    if constexpr (SHARES_REGISTERS) give_up_registers<40>();
    if (PREFETCH && warp == 4 * WARPGROUPS) work.prefetch_weights();
    if (threadIdx.x == WARPGROUPS * 128) work.fetch_pixels(feed, x_map, backwards);
    if (threadIdx.x == WARPGROUPS * 128 + 32) work.fetch_weights(feed.stages);
    if constexpr (SHARERS > 1) __syncwarp(), leave_cluster();
  } else {
    if constexpr (SHARES_REGISTERS) take_registers<232>();
    work.make_tiles(feed, reinterpret_cast<f32*>(memory + Feed::BYTES), warp / 4, backwards);
    if constexpr (SHARERS > 1) leave_cluster();
  }
}
