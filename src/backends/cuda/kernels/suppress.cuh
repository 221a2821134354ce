// Suppress, once sort.cuh has ranked each class's boxes. A block takes one class, and BLOCK of its boxes at a
// time. Each thread tests its box against all that have been kept. Then the warps take turns: one settles its
// own boxes among themselves, and those after it test theirs against the ones that it keeps.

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

constexpr u32 WHOLE_WARP = 0xffffffffU;
/// With no more of a warp's boxes left than this, its lanes do better to share out the kept ones.
constexpr int FEW = 12;

struct Candidate {
  Box box;
  i64 label;
  f32 bar;

  /// Far quicker than the overlap, and true of all that hide it.
  DEVICE bool is_near(const Box& other) const {
    return (bar < 0) | ((box.top < other.bottom) & (other.top < box.bottom) & (box.left < other.right) &
                        (other.left < box.right));
  }
  DEVICE bool is_hidden_by(const Box& other, const i64* its_label) const {
    return (!HAS_labels || *its_label == label) && box.overlap(other) > bar;
  }
  /// Those that hide it, of the 32 `others` whose bits are in `wanted`. With `any`, it stops at the first.
  DEVICE u32 hiders(const Box* others, const i64* their_labels, u32 wanted, bool any) const {
    u32 near = 0, found = 0;
    UNROLL for (int i = 0; i < 32; ++i) near |= u32(is_near(others[i])) << i;
    for (near &= wanted; near != 0 && !(any && found != 0); near &= near - 1) {
      const int i = __ffs(near) - 1;
      found |= u32(is_hidden_by(others[i], their_labels + i)) << i;
    }
    return found;
  }
};

KERNEL {
  __shared__ Box batch[BLOCK];
  __shared__ i64 batch_labels[BLOCK];
  __shared__ u32 chosen_by[BLOCK / 32];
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
    const Candidate own{box_at(boxes + (row / CLASSES * LENGTH + place) * 4),
                        HAS_labels ? labels[row * LENGTH + place] : 0, bar};
    __syncthreads();
    batch[threadIdx.x] = own.box;
    if (HAS_labels) batch_labels[threadIdx.x] = own.label;
    __syncwarp();

    u32 left = __ballot_sync(WHOLE_WARP, alive);
    for (u32 start = 0; start < kept && left != 0; start += 32) {
      if (__popc(left) > FEW && start + 32 <= kept) {
        alive = alive && own.hiders(kept_boxes + start, kept_labels + start, WHOLE_WARP, true) == 0;
      } else {
        const u32 mine = min(start + lane, kept - 1);
        const Box other = kept_boxes[mine];
        for (u32 rest = left; rest != 0; rest &= rest - 1) {
          const int whose = warp * 32 + __ffs(rest) - 1;
          const Candidate one{batch[whose], HAS_labels ? batch_labels[whose] : 0, bar};
          const bool hidden =
              __any_sync(WHOLE_WARP, one.is_near(other) && one.is_hidden_by(other, kept_labels + mine));
          alive &= !hidden || whose != threadIdx.x;
        }
      }
      left = __ballot_sync(WHOLE_WARP, alive);
    }

    const u32 earlier = (1U << lane) - 1;
    const u32 hiders =
        alive ? own.hiders(batch + warp * 32, batch_labels + warp * 32, left & earlier, false) : 0;
    for (int turn = 0; turn < BLOCK / 32 && first + turn * 32 < count && kept < limit; ++turn) {
      if (warp == turn) {
        // A lane depends only on those before it, so each round settles at least one more.
        u32 chosen = __ballot_sync(WHOLE_WARP, alive);
        for (u32 before = 0; chosen != before;) {
          before = chosen;
          chosen = __ballot_sync(WHOLE_WARP, alive && (hiders & before) == 0);
        }
        const u32 rank = kept + __popc(chosen & earlier);
        if ((chosen >> lane & 1) != 0 && rank < limit) {
          kept_boxes[rank] = own.box;
          if (HAS_labels) kept_labels[rank] = own.label;
          y[row * ROOM + rank] = place;
        }
        if (lane == 0) chosen_by[turn] = chosen;
      }
      __syncthreads();
      const u32 chosen = chosen_by[turn];
      kept = min(kept + __popc(chosen), limit);
      if (warp > turn && alive && chosen != 0 && kept < limit)
        alive = own.hiders(batch + turn * 32, batch_labels + turn * 32, chosen, true) == 0;
    }
  }
  for (idx i = kept + threadIdx.x; i < ROOM; i += BLOCK) y[row * ROOM + i] = -1;
}
