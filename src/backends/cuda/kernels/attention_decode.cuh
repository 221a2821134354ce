// Attention for a few queries, as in a step of decoding. A block takes one query of ROWS heads that share
// their keys, and one of SPLIT shares of those. It deals them out to groups of LANES threads, each of which
// has a running softmax of its own. A thread holds V elements of a row, and rows are aligned to that many.
//
// With past_k and past_v, those hold the first PAST keys, and k and v the rest. Without `parts`, the SPLIT
// blocks are a cluster.

#include <attention.cuh>
#include <tile/barriers.cuh>
#include <tile/copies.cuh>

constexpr int GROUPS = BLOCK / LANES, WARPS = BLOCK / 32;

#if HAS_past_k
#define CACHED(name) past_##name##_t
#define ROW_OF(name, key)                                               \
  row_of(past_##name + AT_past_##name(batch, shared_head, key, column), \
         name + AT_##name(batch, shared_head, key - PAST, column), key < PAST)
#define PREFETCH_ROW(name, key) \
  if (key < PAST) prefetch_line(past_##name + AT_past_##name(batch, shared_head, key, column))
#else
#define CACHED(name) name##_t
#define ROW_OF(name, key) \
  *reinterpret_cast<const Pack<name##_t, V>*>(name + AT_##name(batch, shared_head, key, column))
#define PREFETCH_ROW(name, key) prefetch_line(name + AT_##name(batch, shared_head, key, column))
#endif

/// A thread's share of a row, in the cache's type.
template <class Cached, class New>
DEVICE Pack<Cached, V> row_of(const Cached* cached, const New* fresh, bool is_cached) {
  if constexpr (same<Cached, New>) {
    return *reinterpret_cast<const Pack<Cached, V>*>(is_cached ? cached : fresh);
  } else {
    if (is_cached) return *reinterpret_cast<const Pack<Cached, V>*>(cached);
    f32 wide[V];
    load<V>(fresh, wide);
    Pack<Cached, V> row;
    UNROLL for (int i = 0; i < V; ++i) row.lane[i] = convert<Cached>(wide[i]);
    return row;
  }
}

/// Combines a value over the groups of a warp.
template <class Combine>
DEVICE f32 across_groups(f32 value, Combine combine) {
  UNROLL for (int step = LANES; step < 32; step *= 2) value =
      combine(value, __shfl_xor_sync(0xffffffffU, value, step));
  return value;
}

KERNEL {
  __shared__ __align__(8) f32 of_warps[ROWS][WARPS][PART_FLOATS], of_block[ROWS][PART_FLOATS];
  const Layer layer{PARAMETERS};
  const idx query = blockIdx.x % S, first_head = blockIdx.x / S * ROWS % H, batch = blockIdx.x / S * ROWS / H;
  const idx shared_head = first_head / GROUP;
  const auto row_at = [&](int r) { return Row{batch, first_head + r, query}; };
  const int group = threadIdx.x / LANES, column = threadIdx.x % LANES * V;
  const Range mine = layer.seen(query).share(blockIdx.y, 1);
  const auto add = [](f32 a, f32 b) { return a + b; };
  f32 own[ROWS][V] = {}, sums[ROWS][V] = {}, largest[ROWS], total[ROWS] = {};

  // A cache is seldom in L2, and it is mostly older than the kernel before.
  UNROLL for (int i = 0; i < AT_ONCE; ++i) {
    const idx key = mine.begin + i * GROUPS + group;
    if (key < mine.end && column < D) PREFETCH_ROW(k, key);
    if (key < mine.end && column < E) PREFETCH_ROW(v, key);
  }
  await_inputs();
  UNROLL for (int r = 0; r < ROWS; ++r) {
    largest[r] = -infinity();
    if (column < D) load<V>(q + AT_q(batch, first_head + r, query, column), own[r]);
  }
  for (idx first = mine.begin; first < mine.end; first += AT_ONCE * GROUPS) {
    Pack<CACHED(k), V> keys[AT_ONCE] = {};
    Pack<CACHED(v), V> values[AT_ONCE] = {};
    f32 terms[ROWS][AT_ONCE] = {};
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const idx key = first + i * GROUPS + group;
      if (key >= mine.end) continue;
      if (column < D) keys[i] = ROW_OF(k, key);
      if (column < E) values[i] = ROW_OF(v, key);
      UNROLL for (int r = 0; r < ROWS; ++r) layer.read_mask(row_at(r), key, &terms[r][i]);
    }
    UNROLL for (int r = 0; r < ROWS; ++r) {
      f32 scores[AT_ONCE], peak = largest[r];
      UNROLL for (int i = 0; i < AT_ONCE; ++i) {
        f32 dot = 0;
        UNROLL for (int j = 0; j < V; ++j) dot += own[r][j] * widen(keys[i].lane[j]);
        const f32 score = Layer::score_of(across_lanes<LANES>(dot, add), terms[r][i]);
        scores[i] = first + i * GROUPS + group < mine.end ? score : -infinity();
        peak = fmaxf(peak, scores[i]);
      }
      const f32 shift = shift_for(peak), shrink = fast_exp(largest[r] - shift);
      largest[r] = peak;
      total[r] *= shrink;
      UNROLL for (int j = 0; j < V; ++j) sums[r][j] *= shrink;
      UNROLL for (int i = 0; i < AT_ONCE; ++i) {
        const f32 weight = fast_exp(scores[i] - shift);
        total[r] += weight;
        UNROLL for (int j = 0; j < V; ++j) sums[r][j] += weight * widen(values[i].lane[j]);
      }
    }
  }

  UNROLL for (int r = 0; r < ROWS; ++r) {
    const f32 peak = across_groups(largest[r], [](f32 a, f32 b) { return fmaxf(a, b); });
    const f32 shrink = fast_exp(largest[r] - shift_for(peak)), all = across_groups(total[r] * shrink, add);
    f32* const part = of_warps[r][threadIdx.x / 32];
    UNROLL for (int j = 0; j < V; ++j) {
      const f32 sum = across_groups(sums[r][j] * shrink, add);
      if (threadIdx.x % 32 < LANES && column < E) part[column + j] = sum;
    }
    if (threadIdx.x % 32 == 0) store_statistics(part, peak, all);
  }
  __syncthreads();
  for (int place = threadIdx.x; place < ROWS * E; place += BLOCK) {
    const int r = place / E;
    const Merged all = Merged::of<WARPS>([&](int warp) { return of_warps[r][warp]; }, place % E);
    if constexpr (SPLIT == 1) {
      layer.finish(row_at(r), place % E, all.sum, all.total);
    } else {
#if HAS_parts
      f32* const part = layer.part_of(row_at(r), blockIdx.y);
#else
      f32* const part = of_block[r];
#endif
      part[place % E] = all.sum;
      if (place % E == 0) store_statistics(part, all.largest, all.total);
    }
  }
#if !HAS_parts
  if constexpr (SPLIT > 1) {
    await_cluster();
    for (int place = threadIdx.x * SPLIT + blockIdx.y; place < ROWS * E; place += BLOCK * SPLIT) {
      const int r = place / E;
      const Merged all =
          Merged::of<SPLIT>([&](int block) { return in_block(&of_block[r][0], block); }, place % E);
      layer.finish(row_at(r), place % E, all.sum, all.total);
    }
    leave_cluster();
  }
#endif
}
