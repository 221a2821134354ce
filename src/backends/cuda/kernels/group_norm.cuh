// GroupNorm. A *slab* is SLAB channels of one image, and holds whole groups of WIDTH. It is read as ITEMS
// items, which PARTS blocks share out. A block's threads are DOWN rows of ACROSS:
//
//     BY_PIXEL    an item is a pixel, and the threads of a row take V of its channels each
//     otherwise   the slab is one group, and an item is V neighbouring pixels of the channel CHANNEL_OF(item)
//
// There are three phases, and a launch has one or more. It MEASURES the moments of each block's items, POOLS
// those of a slab's blocks, and APPLIES them. If it has all three, its PARTS blocks are a cluster. Else the
// phases meet in `partials` and `totals`. Measuring goes through the items backwards and applying forwards,
// so that what was read last is still in registers or in the cache.
//
// Given: W, activate, a macro AT_name(item) for each image's offset, and LOAD_name(channel, to) for the
// others.

#include <tile/barriers.cuh>

constexpr int GROUPS = SLAB / WIDTH, ITEM_ELEMENTS = BY_PIXEL ? WIDTH : V;
/// A thread's V elements are UNITS runs of UNIT, each within one group.
constexpr int UNITS = V / UNIT;
/// The lanes that pool a group's moments.
constexpr int TEAM = GROUPS * 32 <= BLOCK ? 32 : GROUPS * 16 <= BLOCK ? 16 : GROUPS * 8 <= BLOCK ? 8 : 4;

/// A mean, and the sum of the squared distances from it. Unlike sums of squares, these lose no digits where
/// the mean is large beside the spread.
struct alignas(2 * sizeof(W)) Moments {
  W mean, squares;
};
struct alignas(2 * sizeof(W)) Scaling {
  W mean, factor;
};

/// For each group, pools `moments_of(group, i)` over i < `shares`, and has one thread call `take(group,
/// moments)`. A share has `count_of(i)` elements, and all have `count`. The order of the sums is fixed.
template <class Count, class Share, class Take>
DEVICE void pool_groups(uidx shares, W count, Count count_of, Share moments_of, Take take) {
  const auto total = [&](auto term) {
    W sum = 0;
#pragma unroll 16
    for (uidx first = 0; first < shares; first += TEAM) {
      // With no branch around them, the reads are in flight together.
      const uidx i = first + threadIdx.x % TEAM;
      const W value = term(min(i, shares - 1));
      sum += i < shares ? value : 0;
    }
    return across_lanes<TEAM>(sum, [](W a, W b) { return a + b; });
  };
  const W share = 1 / max(count, W(1));
  for (int first = threadIdx.x / 32 * (32 / TEAM); first < GROUPS; first += BLOCK / TEAM) {
    // A warp's teams past the end still take part in the shuffles.
    const int wanted = first + threadIdx.x % 32 / TEAM, group = min(wanted, GROUPS - 1);
    // Measured from one share's mean, a constant group has exactly its value as the mean.
    const W origin = moments_of(group, 0).mean;
    const W mean =
        origin + share * total([&](uidx i) { return count_of(i) * (moments_of(group, i).mean - origin); });
    const W squares = total([&](uidx i) {
      const Moments one = moments_of(group, i);
      return one.squares + count_of(i) * (one.mean - mean) * (one.mean - mean);
    });
    if (wanted < GROUPS && threadIdx.x % TEAM == 0) take(group, Moments{mean, squares});
  }
}

/// A thread's running moments. Each round of items is measured from the mean of those before it.
struct Measurement {
  Moments own[UNITS] = {};
  W count = 0;

  /// `each(visit)` calls `visit(item)` for the round's items. The first round starts from `any` item.
  template <class Each>
  DEVICE void add_round(const Pack<x_t, V>& any, Each each) {
    if (count == 0) {
      UNROLL for (int unit = 0; unit < UNITS; ++unit) own[unit].mean = widen(any.lane[unit * UNIT]);
    }
    W sums[UNITS] = {}, squares[UNITS] = {};
    each([&](const Pack<x_t, V>& item) {
      W values[V];
      load<V>(item.lane, values);
      count += UNIT;
      UNROLL for (int i = 0; i < V; ++i) {
        const W distance = values[i] - own[i / UNIT].mean;
        sums[i / UNIT] += distance, squares[i / UNIT] += distance * distance;
      }
    });
    const W share = 1 / max(count, W(1));
    UNROLL for (int unit = 0; unit < UNITS; ++unit) {
      const W moved = sums[unit] * share;
      own[unit].mean += moved, own[unit].squares += squares[unit] - sums[unit] * moved;
    }
  }
};

KERNEL {
  const idx image = blockIdx.x / SLABS, part = blockIdx.y;
  const int down = threadIdx.x / ACROSS, own_channel = BY_PIXEL ? threadIdx.x % ACROSS * V : 0;
  const idx channel = blockIdx.x % SLABS * SLAB + own_channel;
  // A round is STEP items for each row of threads, counted through the parts. Item i goes to row i % rows,
  // unless the launch only applies: its many blocks then each take items that lie together.
  const idx rows = PARTS * DOWN, rounds = (ITEMS + rows * STEP - 1) / (rows * STEP);
  const idx apart = MEASURES || POOLS ? rows : DOWN;
  const idx first_item = down >= DOWN ? ITEMS : part * (MEASURES || POOLS ? DOWN : DOWN * STEP) + down;
  const auto for_items = [&](idx round, auto visit) {
    UNROLL for (int step = 0; step < STEP; ++step) {
      const idx item = first_item + round * STEP * rows + step * apart;
      if (item < ITEMS) visit(step, item);
    }
  };
  const idx each = ITEMS / rows, extra = ITEMS % rows;
  const auto elements_of_part = [&](idx which) {
    return W(each * DOWN + min(max(extra - which * DOWN, idx(0)), DOWN)) * ITEM_ELEMENTS;
  };
#if MEASURES || APPLIES
  Pack<x_t, V> held[STEP];
  const auto fetch = [&](idx round) {
    for_items(round, [&](int step, idx item) { held[step] = pack_at<V>(x + AT_x(item)); });
  };
#endif

#if MEASURES && APPLIES
  __shared__ Moments of_parts[GROUPS][PARTS];
  const auto partial = [&](int group, idx which) -> Moments& { return of_parts[group][which]; };
  // No block may be written to before it has started.
  if constexpr (CLUSTERED) await_cluster();
#elif MEASURES || POOLS
  const auto partial = [&](int group, idx which) -> Moments& {
    return reinterpret_cast<Moments*>(partials)[(i64(blockIdx.x) * GROUPS + group) * PARTS + which];
  };
#endif
#if POOLS && APPLIES
  __shared__ Scaling scalings[GROUPS];
#elif POOLS || APPLIES
  Scaling* const scalings = reinterpret_cast<Scaling*>(totals) + i64(blockIdx.x) * GROUPS;
#endif
  await_inputs();

#if APPLIES
  W factors[V], biases[V];
  const auto fetch_affine = [&](idx first) {
    UNROLL for (int i = 0; i < V; ++i) factors[i] = 1, biases[i] = -0.0F;
#if HAS_scale
    LOAD_scale(first, factors);
#endif
#if HAS_bias
    LOAD_bias(first, biases);
#endif
    UNROLL for (int i = 1; i < V && !BY_PIXEL; ++i) factors[i] = factors[0], biases[i] = biases[0];
  };
  if constexpr (BY_PIXEL) fetch_affine(channel);
  if constexpr (!MEASURES) fetch(0);
#endif

#if MEASURES
  Measurement measurement;
  Pack<x_t, V> any = {};
  if (first_item < ITEMS) any = pack_at<V>(x + AT_x(first_item));
  for (idx round = rounds - 1; round >= 0; --round) {
    fetch(round);
    measurement.add_round(any,
                          [&](auto visit) { for_items(round, [&](int step, idx) { visit(held[step]); }); });
  }
  constexpr int UNITS_A_GROUP = ACROSS * UNITS / GROUPS, SHARES = DOWN * UNITS_A_GROUP;
  __shared__ Moments of_threads[GROUPS][SHARES | 1];
  UNROLL for (int i = 0; i < UNITS && down < DOWN; ++i) {
    const int unit = threadIdx.x % ACROSS * UNITS + i;
    of_threads[unit / UNITS_A_GROUP][down * UNITS_A_GROUP + unit % UNITS_A_GROUP] = measurement.own[i];
  }
  __syncthreads();
  const W fewer = W(each * UNIT);
  const idx with_more = (extra - part * DOWN) * UNITS_A_GROUP;
  pool_groups(
      SHARES, elements_of_part(part), [&](idx i) { return i < with_more ? fewer + UNIT : fewer; },
      [&](int group, uidx i) { return of_threads[group][i]; },
      [&](int group, Moments moments) {
        if constexpr (CLUSTERED) {
          UNROLL for (int block = 0; block < PARTS; ++block) * in_block(&partial(group, part), block) =
              moments;
        } else {
          partial(group, part) = moments;
        }
      });
  if constexpr (CLUSTERED)
    await_cluster();
  else if constexpr (APPLIES)
    __syncthreads();
#endif

#if POOLS
  const W elements = W(ITEMS) * ITEM_ELEMENTS;
  pool_groups(PARTS, elements, elements_of_part, partial, [&](int group, Moments moments) {
    // Rounding may leave the squares a little below zero.
    scalings[group] = {moments.mean, rsqrt(abs(moments.squares) * (1 / elements) + EPSILON)};
  });
  if constexpr (APPLIES) __syncthreads();
#endif

#if APPLIES
  Scaling own[UNITS];
  UNROLL for (int i = 0; i < UNITS; ++i) own[i] = scalings[BY_PIXEL ? (own_channel + i * UNIT) / WIDTH : 0];
  const auto normalise_factors = [&] {
    UNROLL for (int i = 0; i < V; ++i) factors[i] *= own[i / UNIT].factor;
  };
  if constexpr (BY_PIXEL) normalise_factors();
  for (idx round = 0; round < rounds; ++round) {
    if (round > 0) fetch(round);
#if HAS_residual
    Pack<residual_t, V> added[STEP];
    for_items(round, [&](int step, idx item) { added[step] = pack_at<V>(residual + AT_residual(item)); });
#endif
    for_items(round, [&](int step, idx item) {
      if constexpr (!BY_PIXEL) fetch_affine(channel + CHANNEL_OF(item)), normalise_factors();
      W values[V];
      load<V>(held[step].lane, values);
      UNROLL for (int i = 0; i < V; ++i) values[i] =
          (values[i] - own[i / UNIT].mean) * factors[i] + biases[i];
#if HAS_residual
      W others[V];
      load<V>(added[step].lane, others);
      UNROLL for (int i = 0; i < V; ++i) values[i] += others[i];
#endif
      UNROLL for (int i = 0; i < V; ++i) values[i] = activate(values[i]);
      store<V>(y + AT_y(item), values);
    });
  }
#endif
}
