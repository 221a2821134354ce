// For tma.cuh, in a convolution without strides: a tile is a box of pixels, and the patch of the input under
// it is fetched once for all taps. Each tap then reads the patch from another starting row.
//
// The box is made of bricks, which are one part each. A brick is 8 x 8 pixels, or 64 in a line, and the box
// has BRICKS_W x BRICKS_H x BRICKS_D x BRICKS_N of them, the last along the batch. A patch is PATCH_W x
// PATCH_H x PATCH_D x BRICKS_N pixels of one span, and arrives in PIECES along its width.

constexpr int BRICK_W = 64 / BRICK_H;
constexpr int PATCH_ROWS = PATCH_W * PATCH_H * PATCH_D * BRICKS_N;
constexpr int SLICES_A_PATCH = TAPS / DEPTH;

struct Spot : Place {
  idx image;
};

/// Where a part starts in its box. The counts are powers of two, so the spots of a warpgroup's first part and
/// of one counted from there add up.
DEVICE Spot spot_of_part(u32 part) {
  return {{idx(part % BRICKS_W * BRICK_W), idx(part / BRICKS_W % BRICKS_H * BRICK_H),
           idx(part / (BRICKS_W * BRICKS_H) % BRICKS_D)},
          idx(part / (BRICKS_W * BRICKS_H * BRICKS_D))};
}

DEVICE u32 bytes_into_patch(Place place, idx image) {
  return (((image * PATCH_D + place.z) * PATCH_H + place.y) * PATCH_W + place.x) * SPAN;
}

struct Feed {
  static constexpr int WEIGHTS_AT = 0;
  /// If the ring holds all the weights that there are, they are fetched once.
  static constexpr bool KEEPS_WEIGHTS = COLUMN_TILES == 1 && SLICES == STAGES;
  using Stages = Ring<STAGES, WEIGHT_BYTES>;
  using Patches = Ring<PATCH_STAGES, (PATCH_ROWS * SPAN + 1023) / 1024 * 1024>;
  static constexpr int BUFFER_BYTES = Stages::BYTES + Patches::BYTES;
  static constexpr int BYTES = BUFFER_BYTES + Stages::BARRIER_BYTES + Patches::BARRIER_BYTES;
  Stages stages;
  Patches patches;

  struct Held {
    Barrier stage, patch;
    bool ends_patch;

    DEVICE void release() const {
      if (!KEEPS_WEIGHTS) stage.arrive_in_cluster<SHARERS>();
      if (ends_patch) patch.arrive_as_warp();
    }
  };

  static DEVICE Feed at(u32 memory) {
    return {{memory, memory + BUFFER_BYTES},
            {memory + Stages::BYTES, memory + BUFFER_BYTES + Stages::BARRIER_BYTES}};
  }
  DEVICE void init(int consumer_warps) const {
    stages.init(1, SHARERS * consumer_warps);
    patches.init(1, consumer_warps);
  }
  DEVICE Feed after_tiles(u32 count) const {
    return {stages.after(KEEPS_WEIGHTS ? 0 : count * SLICES), patches.after(count * SPANS_A_TAP)};
  }

  static DEVICE u32 packed_span(u32 place) { return place % TAPS * SPANS_A_TAP + place / TAPS; }
  static DEVICE u32 part_bytes(u32 part) {
    const Spot spot = spot_of_part(part);
    return bytes_into_patch(spot, spot.image);
  }
  /// A slice is whole lines or planes of the window, or part of one line, so these two places add up too.
  static DEVICE u32 span_bytes(u32 slice, int span) {
    return bytes_into_patch(place_of_tap(slice % SLICES_A_PATCH * DEPTH), 0) +
           bytes_into_patch(place_of_tap(span), 0);
  }

  DEVICE void await(u32 slice) const {
    if (slice % SLICES_A_PATCH == 0) patches.await();
    stages.await();
  }
  DEVICE Factor pixels() const {
    return Factor::of(SwizzledTile<SPAN>{patches.buffer()}, BRICK_H == 1 ? 8 : PATCH_W);
  }
  DEVICE Held pass(u32 slice) {
    const Held held{stages.free(), patches.free(), slice % SLICES_A_PATCH == SLICES_A_PATCH - 1};
    stages.advance();
    if (held.ends_patch) patches.advance();
    return held;
  }
};

struct Rows {
  idx first;
  Spot spot;
};

struct Pixels : Windows {
  DEVICE idx images() const { return image_of(M); }
  DEVICE Place boxes() const {
    return {(OW + BRICKS_W * BRICK_W - 1) / (BRICKS_W * BRICK_W),
            (OH + BRICKS_H * BRICK_H - 1) / (BRICKS_H * BRICK_H), (OD + BRICKS_D - 1) / BRICKS_D};
  }
  DEVICE idx row_tiles() const {
    return boxes().x * boxes().y * boxes().z * ((images() + BRICKS_N - 1) / BRICKS_N);
  }
  DEVICE Spot spot_of_tile(uidx tile) const {
    const uidx line = tile / boxes().x, plane = line / boxes().y;
    return {{idx(tile % boxes().x * BRICKS_W * BRICK_W), idx(line % boxes().y * BRICKS_H * BRICK_H),
             idx(plane % boxes().z * BRICKS_D)},
            idx(plane / boxes().z * BRICKS_N)};
  }
  DEVICE idx row_at(const Spot& spot) const {
    return ((spot.image * OD + spot.z) * OH + spot.y) * OW + spot.x;
  }

  /// `spot`, moved to row `row` of a part.
  static DEVICE Spot moved(Spot spot, u32 part, u32 row) {
    const Spot by = spot_of_part(part);
    return {{spot.x + by.x + idx(row % BRICK_W), spot.y + by.y + idx(row / BRICK_W), spot.z + by.z},
            spot.image + by.image};
  }
  DEVICE Rows rows_of(idx tile, int first_part) const {
    const Spot spot = moved(spot_of_tile(tile), first_part, threadIdx.x % 128 / 32 * 16 + Sums::row(0));
    return {row_at(spot), spot};
  }
  DEVICE idx rows_to(int r) const { return row_at(moved({}, r / 2, r % 2 * 8)); }
  DEVICE bool has_row(const Rows& rows, int r) const {
    const Spot spot = moved(rows.spot, r / 2, r % 2 * 8);
    return (OW % (BRICKS_W * BRICK_W) == 0 || spot.x < OW) &&
           (OH % (BRICKS_H * BRICK_H) == 0 || spot.y < OH) && (OD % BRICKS_D == 0 || spot.z < OD) &&
           (images() % BRICKS_N == 0 || spot.image < images());
  }

  DEVICE void fetch(Feed& feed, const TensorMap& map, idx tile, i32 first_byte) const {
    const Spot spot = spot_of_tile(tile);
    Feed::Patches& ring = feed.patches;
#pragma unroll 1
    for (int span = 0; span < SPANS_A_TAP; ++span, ring.advance()) {
      ring.claim(PATCH_ROWS * SPAN);
      UNROLL for (int x = 0; x < PATCH_W; x += PATCH_W / PIECES) {
        map.copy_box(ring.buffer() + x * SPAN, ring.full(), first_byte + span * SPAN, spot.x + x - PAD_W,
                     spot.y - PAD_H, spot.z - PAD_D, spot.image);
      }
    }
  }
};
