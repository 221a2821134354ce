// Reads a mask once, so that attention can skip the keys that it hides and leave it unread where it is zero.
// A warp takes a row of the mask, and a block makes the Survey of its rows.

#include <attention_tiles.cuh>

/// A key may be skipped if its term is so low, and its row has a key that is not nearly so low. A window may
/// hide that key, and then only -inf will do.
DEVICE bool is_hidden(f32 term) { return term <= (HAS_BEHIND || HAS_AHEAD ? -infinity() : REPLACING); }
constexpr f32 SURELY_SEEN = -1e20F;

KERNEL {
  constexpr int WARPS = BLOCK / 32;
  __shared__ Survey rows[WARPS];
  const Tasks layer{PARAMETERS};
  const uidx bands = layer.survey_bands(), heads = MASK_BY_HEAD ? H : 1;
  const Row row{idx(blockIdx.x / bands / heads), idx(blockIdx.x / bands % heads),
                min(idx(blockIdx.x % bands * WARPS + threadIdx.x / 32), S - 1)};
  Range shown{T, 0}, zeros{T, 0};
  idx zero_count = 0;
  bool sure = false;
  const auto take = [](Range& range, idx key) { range = {min(range.begin, key), key + 1}; };

  await_inputs();
#pragma unroll 8
  for (idx key = threadIdx.x % 32 * MASK_V; key < T; key += 32 * MASK_V) {
    f32 terms[MASK_V];
    layer.read_mask(row, key, terms);
    UNROLL for (int i = 0; i < MASK_V; ++i) {
      if (!is_hidden(terms[i])) take(shown, key + i);
      if (terms[i] == 0) take(zeros, key + i), ++zero_count;
      sure |= terms[i] >= SURELY_SEEN;
    }
  }
  const auto widest = [](Range range) {
    return Range{across_lanes<32>(range.begin, [](idx a, idx b) { return min(a, b); }),
                 across_lanes<32>(range.end, [](idx a, idx b) { return max(a, b); })};
  };
  shown = widest(shown), zeros = widest(zeros);
  zero_count = across_lanes<32>(zero_count, [](idx a, idx b) { return a + b; });
  if (!__any_sync(0xffffffffU, sure)) shown = {0, T};
  if (zero_count != zeros.end - zeros.begin) zeros = {0, 0};
  if (threadIdx.x % 32 == 0) rows[threadIdx.x / 32] = {shown, zeros};
  __syncthreads();
  if (threadIdx.x > 0) return;
  Survey all = rows[0];
  UNROLL for (int i = 1; i < WARPS; ++i) all.add(rows[i]);
  reinterpret_cast<Survey*>(surveys)[blockIdx.x] = all;
}
