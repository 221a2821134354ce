// Attention for a few queries, as in a step of decoding. A block takes one query, and shares the keys among
// its groups of LANES threads, each of which has a running softmax of its own. A thread holds V elements of a
// row. Given: as for attention_flash.cuh. Rows are aligned to V elements.

constexpr int GROUPS = BLOCK / LANES;
/// The keys that a group reads before it uses the first.
constexpr int AT_ONCE = 4;

KERNEL {
  __shared__ f32 group_sums[GROUPS][LANES * V], group_largest[GROUPS], group_totals[GROUPS];
  const idx query = blockIdx.x % S, head = blockIdx.x / S % H, batch = blockIdx.x / S / H;
  const int group = threadIdx.x / LANES, column = threadIdx.x % LANES * V;
  const idx key_end = CAUSAL ? min(query + 1, T) : T;
  const auto add = [](f32 a, f32 b) { return a + b; };
  f32 own[V] = {}, sums[V] = {}, largest = -infinity(), total = 0;

  await_inputs();
  if (column < D) load<V>(q + AT_q(batch, head, query, column), own);
  for (idx first = 0; first < key_end; first += AT_ONCE * GROUPS) {
    Pack<k_t, V> keys[AT_ONCE] = {}, values[AT_ONCE] = {};
    f32 terms[AT_ONCE] = {}, scores[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const idx key = first + i * GROUPS + group;
      if (key < key_end && column < D)
        keys[i] = *reinterpret_cast<const Pack<k_t, V>*>(k + AT_k(batch, head, key, column));
      if (key < key_end && column < E)
        values[i] = *reinterpret_cast<const Pack<v_t, V>*>(v + AT_v(batch, head, key, column));
#if HAS_mask
      if (key < key_end) terms[i] = widen(mask[AT_mask(batch, head, query, key)]);
#endif
    }
    f32 peak = largest;
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      f32 score = 0;
      UNROLL for (int j = 0; j < V; ++j) score += own[j] * widen(keys[i].lane[j]);
      score = across_lanes<LANES>(score, add) * SCALE;
#if HAS_mask
      score = MASKED(score, terms[i]);
#endif
      scores[i] = first + i * GROUPS + group < key_end ? score : -infinity();
      peak = fmaxf(peak, scores[i]);
    }
    const f32 shift = peak == -infinity() ? 0 : peak, shrink = expf(largest - shift);
    largest = peak;
    total *= shrink;
    UNROLL for (int j = 0; j < V; ++j) sums[j] *= shrink;
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const f32 weight = expf(scores[i] - shift);
      total += weight;
      UNROLL for (int j = 0; j < V; ++j) sums[j] += weight * widen(values[i].lane[j]);
    }
  }

  // Each group scales its sums to the largest score of all.
  if (column == 0) group_largest[group] = largest;
  __syncthreads();
  f32 peak = -infinity();
  for (int i = threadIdx.x % 32; i < GROUPS; i += 32) peak = fmaxf(peak, group_largest[i]);
  peak = across_lanes<32>(peak, [](f32 a, f32 b) { return fmaxf(a, b); });
  const f32 shrink = expf(largest - (peak == -infinity() ? 0 : peak));
  UNROLL for (int j = 0; j < V; ++j) group_sums[group][column + j] = sums[j] * shrink;
  if (column == 0) group_totals[group] = total * shrink;
  __syncthreads();
  total = 0;
  for (int i = threadIdx.x % 32; i < GROUPS; i += 32) total += group_totals[i];
  total = across_lanes<32>(total, add);
  for (int place = threadIdx.x; place < E; place += BLOCK) {
    f32 sum = 0;
#pragma unroll 16
    for (int i = 0; i < GROUPS; ++i) sum += group_sums[i][place];
    const f32 result = ZERO_MASKED_ROWS && total == 0 ? 0 : sum / total;
    const f32 output = OUTPUT(result, head, place);
    report_nan<1>(fault, &output);
    store_result<1>(y + AT_y(batch, head, query, place), &output);
  }
}
