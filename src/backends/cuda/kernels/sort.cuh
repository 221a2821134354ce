// Sorts each row of LENGTH elements, best first, and keeps the first KEEP. One kernel sorts chunks in shared
// memory. The other, with MERGES, is launched PASSES times, and each time merges WAYS sorted runs into one.
//
// A run starts where its first chunk does, in one half of `entries`, and its length is in that half of
// `lengths`. The passes go back and forth between the halves.
// Given: LARGEST, and for the first kernel LOAD(row, column) and ADMITS(value), which leaves elements out.
// With STORE(row, column, place), the last kernel to run gives its result to that instead.

/// Better values have smaller keys.
template <class T>
DEVICE key_t key_of(T value) {
  constexpr key_t TOP = key_t(1) << (8 * sizeof(key_t) - 1);
  key_t key;
  if constexpr (is_real<T>) {
    if constexpr (same<T, f32>)
      key = __float_as_uint(value);
    else
      key = __double_as_longlong(value);
    key = value != value ? ~key_t(0) : value == 0 ? TOP : (key & TOP) != 0 ? ~key : key | TOP;
  } else {
    key = key_t(value) ^ (T(-1) < T(0) ? TOP : 0);
  }
  return LARGEST ? ~key : key;
}

DEVICE bool precedes(Entry a, Entry b) { return a.key < b.key || (a.key == b.key && a.place < b.place); }

#if !MERGES
KERNEL {
  __shared__ Entry sorted[CHUNK];
  __shared__ u32 admitted;
  const idx row = blockIdx.x / CHUNKS, first = blockIdx.x % CHUNKS * CHUNK;
  if (threadIdx.x == 0) admitted = 0;
  await_inputs();
  __syncthreads();
  // No two entries are equal, so the order in which they arrive leaves no trace.
  UNROLL for (int i = 0; i < CHUNK; i += BLOCK) {
    const idx column = first + i + threadIdx.x;
    if (column >= LENGTH) break;
    const auto value = widen(LOAD(row, column));
    if (ADMITS(value)) sorted[atomicAdd(&admitted, 1)] = {key_of(value), u32(column)};
  }
  __syncthreads();
  const u32 count = admitted, width = count <= 1 ? 1 : 1U << (32 - __clz(count - 1));
  for (u32 i = count + threadIdx.x; i < width; i += BLOCK) sorted[i] = {~key_t(0), ~0U};
  __syncthreads();

  // A bitonic network. Over its short steps, each warp keeps to its own 64 entries.
  for (u32 size = 2; size <= width; size *= 2) {
    for (u32 step = size / 2; step > 0; step /= 2) {
      if (step >= 32)
        __syncthreads();
      else
        __syncwarp();
      const u32 low = 2 * threadIdx.x - (threadIdx.x & (step - 1));
      if (low >= width) continue;
      const Entry a = sorted[low], b = sorted[low + step];
      if (precedes(b, a) == ((low & size) == 0)) sorted[low] = b, sorted[low + step] = a;
    }
  }
  __syncthreads();

  const idx kept = min(idx(count), KEEP);
#ifdef STORE
  if (PASSES == 0) {
    for (idx column = threadIdx.x; column < kept; column += BLOCK) STORE(row, column, sorted[column].place);
    return;
  }
#endif
  if (threadIdx.x == 0) lengths[blockIdx.x] = kept;
  Entry* const to = reinterpret_cast<Entry*>(entries) + i64(row) * LENGTH + first;
  for (idx i = threadIdx.x; i < kept; i += BLOCK) to[i] = sorted[i];
}
#else
/// A thread takes one entry, and counts those of the other runs that precede it.
KERNEL {
  const idx row = blockIdx.x / (2 * CHUNKS);
  const u32 place = blockIdx.x % (2 * CHUNKS) * BLOCK + threadIdx.x;
  u32 chunks_a_run = 1;
  for (int i = 0; i < step; ++i) chunks_a_run *= WAYS;
  const u32 run = place / CHUNK / chunks_a_run, within = place - run * chunks_a_run * CHUNK;
  const u32 first_chunk = run / WAYS * WAYS * chunks_a_run;
  const auto half = [&](int pass) { return i64(pass % 2) * ROWS + row; };
  const Entry* const from = reinterpret_cast<const Entry*>(entries) + half(step) * LENGTH;
  const u32* const counts = lengths + half(step) * CHUNKS;
  await_inputs();

  const bool leads = place == first_chunk * CHUNK, exists = within < counts[run * chunks_a_run];
  if (!leads && !exists) return;
  u32 sizes[WAYS], total = 0, longest = 0;
  UNROLL for (int way = 0; way < WAYS; ++way) {
    const u32 chunk = first_chunk + way * chunks_a_run;
    sizes[way] = chunk < CHUNKS ? counts[chunk] : 0;
    total += sizes[way];
    if (way == run % WAYS) sizes[way] = 0;
    longest = max(longest, sizes[way]);
  }
  if (leads) lengths[half(step + 1) * CHUNKS + first_chunk] = min(total, u32(KEEP));
  if (!exists) return;

  // The searches go in step, so that their reads are under way together.
  const Entry own = from[place];
  u32 before[WAYS] = {};
  for (u32 bit = longest == 0 ? 0 : 1U << (31 - __clz(longest)); bit > 0; bit /= 2) {
    Entry others[WAYS];
    UNROLL for (int way = 0; way < WAYS; ++way) {
      const u32 probe = (first_chunk + way * chunks_a_run) * CHUNK + before[way] + bit - 1;
      others[way] = from[before[way] + bit <= sizes[way] ? probe : place];
    }
    UNROLL for (int way = 0; way < WAYS; ++way) before[way] += precedes(others[way], own) ? bit : 0;
  }
  idx column = within;
  UNROLL for (int way = 0; way < WAYS; ++way) column += before[way];
  if (column >= KEEP) return;
#ifdef STORE
  if (step == PASSES - 1) {
    STORE(row, column, own.place);
    return;
  }
#endif
  reinterpret_cast<Entry*>(entries)[half(step + 1) * LENGTH + first_chunk * CHUNK + column] = own;
}
#endif
