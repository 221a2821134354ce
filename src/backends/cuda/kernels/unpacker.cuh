// For wgmma.cuh: brings a block's share of packed weights to shared memory as x_t, a slice at a time. A
// thread takes PIECE weights of a row, and has the next slice's on their way to its registers.

struct Unpacker {
  static constexpr int A_ROW = SLICE / PIECE, PIECES = TILE_N * A_ROW, ROUNDS = (PIECES + BLOCK - 1) / BLOCK;
  PackedMatrix matrix;
  idx first_column, first_k;
  PackedRun<PIECE> held[ROUNDS];

  /// Asks the L2 cache for part `part` of the `parts` of all that the block will read.
  DEVICE void prefetch(int part, int parts) const {
    const auto lines_of = [&](const void* first, idx row_bytes, idx start, idx bytes) {
      const idx lines = (min(bytes, row_bytes - start) + 127) / 128;
      for (idx i = part * BLOCK + threadIdx.x; i < lines * TILE_N; i += parts * BLOCK) {
        const idx column = min(first_column + i % TILE_N, N - 1);
        prefetch_line(static_cast<const u8*>(first) + i64(column) * row_bytes + start + i / TILE_N * 128);
      }
    };
    lines_of(matrix.levels, ROW_BYTES, first_k / (8 / BITS), SLICES * SLICE / (8 / BITS));
    lines_of(matrix.steps, ROW_STEPS * 4, first_k / GROUP * 4, (SLICES * SLICE / GROUP + 1) * 4);
  }

  template <class Visit>
  DEVICE void each_piece(int slice, Visit visit) {
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
      const int piece = round * BLOCK + threadIdx.x, within = piece % A_ROW * PIECE;
      if (PIECES % BLOCK == 0 || piece < PIECES)
        visit(held[round], piece / A_ROW, within, first_k + slice * SLICE + within);
    }
  }

  DEVICE void fetch(int slice) {
    each_piece(slice, [&](PackedRun<PIECE>& run, int row, int, idx k) {
      run.read(matrix, min(first_column + row, N - 1), min(k, K - PIECE));
    });
  }

  /// Slices must come in turn, once the first has been fetched.
  DEVICE void unpack(int slice, SwizzledTile<128> to) {
    each_piece(slice, [&](const PackedRun<PIECE>& run, int row, int within, idx k) {
      constexpr int COUNT = 16 / SIZE;
      const f32 step = K == SLICES * SPLIT * SLICE || k < K ? run.step : 0;
      UNROLL for (int first = 0; first < PIECE; first += COUNT) {
        f32 weights[COUNT];
        UNROLL for (int i = 0; i < COUNT; ++i) weights[i] = run.at(first + i) * step;
        store<COUNT>(in_shared<x_t>(to.at(row, (within + first) * SIZE)), weights);
      }
    });
    if (slice + 1 < SLICES) fetch(slice + 1);
  }
};
