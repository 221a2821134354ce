// For tma.cuh: a tile is TILE_M pixels in a row, and each stage holds their spans beside the weights'. A
// convolution's pixels are thus fetched once for each tap. WINDOW_AXES is 0 if they are plain rows.

struct Feed {
  static constexpr int WEIGHTS_AT = DEPTH * TILE_M * SPAN;
  static constexpr bool KEEPS_WEIGHTS = false;
  using Stages = Ring<STAGES, WEIGHTS_AT + WEIGHT_BYTES>;
  static constexpr int BYTES = Stages::BYTES + Stages::BARRIER_BYTES;
  Stages stages;

  struct Held {
    Barrier stage;
    DEVICE void release() const { stage.arrive_in_cluster<SHARERS>(); }
  };

  static DEVICE Feed at(u32 memory) { return {{memory, memory + Stages::BYTES}}; }
  DEVICE void init(int consumer_warps) const { stages.init(2, SHARERS * consumer_warps); }
  DEVICE Feed after_tiles(u32 count) const { return {stages.after(count * SLICES)}; }

  /// Which of the packed weights' spans is multiplied in that place.
  static DEVICE u32 packed_span(u32 place) { return place; }
  /// How far into `pixels` a part's rows are, and those of a slice's span.
  static DEVICE u32 part_bytes(u32 part) { return part * 64 * SPAN; }
  static DEVICE u32 span_bytes(u32 /*slice*/, int span) { return span * TILE_M * SPAN; }

  DEVICE void await(u32 /*slice*/) const { stages.await(); }
  DEVICE Factor pixels() const { return Factor::of(SwizzledTile<SPAN>{stages.buffer()}); }
  DEVICE Held pass(u32 /*slice*/) {
    const Held held{stages.free()};
    stages.advance();
    return held;
  }
};

/// A thread's rows of y.
struct Rows {
  idx first;
};

struct Pixels : Windows {
  DEVICE idx row_tiles() const { return (M + TILE_M - 1) / TILE_M; }
  DEVICE Rows rows_of(idx tile, int first_part) const {
    return {tile * TILE_M + first_part * 64 + idx(threadIdx.x % 128 / 32 * 16) + Sums::row(0)};
  }
  /// From a thread's first row to its row r.
  DEVICE idx rows_to(int r) const { return r / 2 * 64 + r % 2 * 8; }
  DEVICE bool has_row(const Rows& rows, int r) const {
    return M % TILE_M == 0 || rows.first + rows_to(r) < M;
  }

  DEVICE void fetch(Feed& feed, const TensorMap& map, idx tile, i32 first_byte) const {
    const uidx m = tile * TILE_M;
    const Place corner = corner_of(m);
    const i32 image = image_of(m);
    Feed::Stages& ring = feed.stages;
#pragma unroll 1
    for (u32 slice = 0; slice < SLICES; ++slice, ring.advance()) {
      ring.claim(Feed::WEIGHTS_AT);
      UNROLL for (int i = 0; i < DEPTH; ++i) {
        const u32 span = slice * DEPTH + i, to = ring.buffer() + Feed::span_bytes(slice, i);
        const i32 byte = first_byte + span % SPANS_A_TAP * SPAN;
        if constexpr (WINDOW_AXES > 0)
          map.copy_windows<WINDOW_AXES>(to, ring.full(), byte, corner, image,
                                        place_of_tap(span / SPANS_A_TAP));
        else
          map.copy_box(to, ring.full(), byte, m);
      }
    }
  }
};
