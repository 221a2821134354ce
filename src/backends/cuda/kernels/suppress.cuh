// Suppress, once sort.cuh has ranked each class's boxes. A block takes one class, and BLOCK of its boxes at a
// time. Each thread tests its box against all that have been kept. Then the first warp that has any left
// settles those among themselves and adds them to the kept ones, and the others go on with those.

/// As Corners in ops/operators/suppress.h, to the bit.
struct alignas(16) Box {
  f32 top, left, bottom, right;

  DEVICE f32 area() const { return __fmul_rn(bottom - top, right - left); }
  DEVICE f32 overlap(const Box& other) const {
    const auto least = [](f32 a, f32 b) { return b < a ? b : a; };
    const auto most = [](f32 a, f32 b) { return a < b ? b : a; };
    const f32 height = least(bottom, other.bottom) - most(top, other.top);
    const f32 width = least(right, other.right) - most(left, other.left);
    if (!(height > 0 && width > 0)) return 0;
    const f32 shared = __fmul_rn(height, width);
    return shared / (area() + other.area() - shared);
  }
};

DEVICE Box box_at(const f32* given) {
  Box box{given[0], given[1], given[2], given[3]};
  if (CENTRED) {
    const f32 half_width = __fmul_rn(given[2], 0.5F), half_height = __fmul_rn(given[3], 0.5F);
    box = {given[1] - half_height, given[0] - half_width, given[1] + half_height, given[0] + half_width};
  }
  if (box.top > box.bottom) box = {box.bottom, box.left, box.top, box.right};
  if (box.left > box.right) box = {box.top, box.right, box.bottom, box.left};
  return box;
}

#if !HAS_labels
constexpr const i64* labels = nullptr;
#define HAS_labels 0
#endif

KERNEL {
  __shared__ Box batch[BLOCK];
  __shared__ i64 batch_labels[BLOCK];
  __shared__ u32 left_in_warp[32], shared_kept;
  const idx row = blockIdx.x;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Entry* const ranked = reinterpret_cast<const Entry*>(entries) + i64(row) * LENGTH;
  Box* const kept_boxes = reinterpret_cast<Box*>(all_kept_boxes) + i64(row) * MOST_KEPT;
  i64* const kept_labels = all_kept_labels + i64(row) * MOST_KEPT;
  await_inputs();
  const u32 count = lengths[row * CHUNKS], limit = max(min(*most, i64(MOST_KEPT)), i64(0));
  const f32 bar = *most_overlap;

  u32 kept = 0;
  for (u32 first = 0; first < count && kept < limit; first += BLOCK) {
    bool alive = first + threadIdx.x < count;
    const u32 place = ranked[alive ? first + threadIdx.x : 0].place;
    const Box box = box_at(boxes + (row / CLASSES * LENGTH + place) * 4);
    const i64 label = HAS_labels ? labels[row * LENGTH + place] : 0;
    batch[threadIdx.x] = box;
    if (HAS_labels) batch_labels[threadIdx.x] = label;
    const auto is_hidden = [&](const Box* others, const i64* their_labels, u32 i) {
      return (!HAS_labels || their_labels[i] == label) & (box.overlap(others[i]) > bar);
    };

    for (u32 tested = 0; kept < limit;) {
      for (; tested < kept && alive; tested += 4) {
        UNROLL for (u32 i = 0; i < 4; ++i) alive &=
            !is_hidden(kept_boxes, kept_labels, min(tested + i, kept - 1));
      }
      tested = kept;
      const u32 left = __ballot_sync(0xffffffffU, alive);
      if (lane == 0) left_in_warp[warp] = left;
      __syncthreads();
      const u32 busy = __ballot_sync(0xffffffffU, lane < BLOCK / 32 && left_in_warp[lane] != 0);
      if (warp == __ffs(busy) - 1) {
        u32 hiders = 0;
        for (u32 others = left; others != 0; others &= others - 1) {
          const int other = __ffs(others) - 1;
          if (other < lane && is_hidden(batch, batch_labels, warp * 32 + other)) hiders |= 1U << other;
        }
        // A lane depends only on those before it, so each round settles at least one more.
        u32 chosen = left;
        for (u32 before = 0; chosen != before;) {
          before = chosen;
          chosen = __ballot_sync(0xffffffffU, alive && (hiders & before) == 0);
        }
        const u32 rank = kept + __popc(chosen & ((1U << lane) - 1));
        if ((chosen >> lane & 1) != 0 && rank < limit) {
          kept_boxes[rank] = box;
          if (HAS_labels) kept_labels[rank] = label;
          y[row * ROOM + rank] = place;
        }
        if (lane == 0) shared_kept = min(kept + __popc(chosen), limit);
        alive = false;
      }
      __syncthreads();
      if (busy == 0) break;
      kept = shared_kept;
    }
  }
  for (idx i = kept + threadIdx.x; i < ROOM; i += BLOCK) y[row * ROOM + i] = -1;
}
