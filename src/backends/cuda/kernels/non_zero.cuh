// NonZero. A block takes one of the CHUNKS chunks of a row, and each of its warps ROUNDS times 32
// neighbouring elements. Without `y`, it only counts its true ones into `totals`. With it, it writes their
// places, after those of the chunks before. A row of one chunk needs no totals.

KERNEL {
  constexpr int WARPS = BLOCK / 32;
  __shared__ idx own[WARPS], earlier[WARPS], all[WARPS];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const idx row = blockIdx.x / CHUNKS, chunk = blockIdx.x % CHUNKS;
  const idx first = (chunk * WARPS + warp) * ROUNDS * 32 + lane;
  await_inputs();
  bool flags[ROUNDS];
  UNROLL for (int i = 0; i < ROUNDS; ++i) flags[i] =
      first + 32 * i < LENGTH && x[row * LENGTH + first + 32 * i];
  u32 found[ROUNDS];
  idx count = 0;
  UNROLL for (int i = 0; i < ROUNDS; ++i) count += __popc(found[i] = __ballot_sync(0xffffffffU, flags[i]));
  if (lane == 0) own[warp] = count;

#if HAS_y
  idx next = 0, total = 0;
  for (idx other = threadIdx.x; other < CHUNKS && CHUNKS > 1; other += BLOCK) {
    total += totals[row * CHUNKS + other];
    if (other < chunk) next += totals[row * CHUNKS + other];
  }
  const auto add = [](idx a, idx b) { return a + b; };
  next = across_lanes<32>(next, add), total = across_lanes<32>(total, add);
  if (lane == 0) earlier[warp] = next, all[warp] = CHUNKS > 1 ? total : count;
  __syncthreads();
  next = total = 0;
  UNROLL for (int i = 0; i < WARPS; ++i) next += earlier[i] + (i < warp ? own[i] : 0), total += all[i];

  if (chunk == 0 && threadIdx.x == 0) counts[row] = total;
  UNROLL for (int i = 0; i < ROUNDS; ++i) {
    const idx place = first + 32 * i;
    if (flags[i]) y[row * LENGTH + next + __popc(found[i] & ((1U << lane) - 1))] = place;
    if (place >= total && place < LENGTH) y[row * LENGTH + place] = 0;
    next += __popc(found[i]);
  }
#else
  __syncthreads();
  if (threadIdx.x > 0) return;
  UNROLL for (int i = 1; i < WARPS; ++i) count += own[i];
  totals[blockIdx.x] = count;
#endif
}
