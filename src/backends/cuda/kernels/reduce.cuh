// Reduce: each of OUTPUTS results combines LENGTH elements. A block has ACROSS x ALONG threads, across
// results and along the reduction, and blockIdx.y picks one of SPLIT parts of it. Threads read V elements at
// a time: neighbouring terms of one result if INNER, else one term of neighbouring results.
// Given: W, IDENTITY, COMBINE(a, b) or BETTER(a, b), FINISH(value), LOAD_x(output, term, to) and
// STORE_y(output, part, from).

constexpr int RESULTS = INNER ? 1 : V;
constexpr int TERMS = INNER ? V : 1;

struct Partial {
  W value;
#ifdef BETTER
  i64 place;
#endif
};

DEVICE Partial partial_of(W value, i64 place) {
#ifdef BETTER
  return {value, place};
#else
  return {value};
#endif
}

DEVICE Partial merge(Partial a, Partial b) {
#ifdef BETTER
  const auto beats = [](W x, W y) { return BETTER(x, y) || (x != x && y == y); };
  return beats(a.value, b.value) || (!beats(b.value, a.value) && a.place < b.place) ? a : b;
#else
  return {COMBINE(a.value, b.value)};
#endif
}

KERNEL {
  const int along = INNER ? threadIdx.x % ALONG : threadIdx.x / ACROSS;
  const int across = INNER ? threadIdx.x / ALONG : threadIdx.x % ACROSS;
  const idx output = (idx(blockIdx.x) * ACROSS + across) * RESULTS;
  Partial mine[RESULTS];
  UNROLL for (int i = 0; i < RESULTS; ++i) mine[i] = partial_of(IDENTITY, LENGTH);

  await_inputs();
  if (output < OUTPUTS) {
#pragma unroll 4
    for (idx term = (idx(blockIdx.y) * ALONG + along) * TERMS; term < LENGTH; term += SPLIT * ALONG * TERMS) {
      W values[V];
      LOAD_x(output, term, values);
      UNROLL for (int i = 0; i < V; ++i) {
        mine[i % RESULTS] = merge(mine[i % RESULTS], partial_of(values[i], term + i % TERMS));
      }
    }
  }

  __shared__ Partial shared[RESULTS][ACROSS * ALONG];
  UNROLL for (int step = ALONG / 2; step > 0; step /= 2) {
    if (along >= step && along < 2 * step) {
      UNROLL for (int i = 0; i < RESULTS; ++i) shared[i][threadIdx.x] = mine[i];
    }
    __syncthreads();
    if (along < step) {
      const int partner = threadIdx.x + step * (INNER ? 1 : ACROSS);
      UNROLL for (int i = 0; i < RESULTS; ++i) mine[i] = merge(mine[i], shared[i][partner]);
    }
  }

  if (along != 0 || output >= OUTPUTS) return;
#ifdef BETTER
  i64 results[RESULTS];
  UNROLL for (int i = 0; i < RESULTS; ++i) results[i] = mine[i].place;
#else
  W results[RESULTS];
  UNROLL for (int i = 0; i < RESULTS; ++i) results[i] = FINISH(mine[i].value);
#endif
  STORE_y(output, idx(blockIdx.y), results);
}
