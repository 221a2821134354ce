// Norm and Softmax: THREADS threads work on each of ROWS rows of COLUMNS elements, V at a time.
// Given: W, BLOCK, a norm's activate, and for each operand a macro LOAD_name(row, column, to) or
// STORE_name(row, column, from).

#define SLOTS ((COLUMNS / V + THREADS - 1) / THREADS)
/// A short row stays in this many slots of registers. A longer one is read again for each pass, and so is one
/// whose length is a parameter.
#if ANY_COLUMNS
constexpr idx HELD = 0;
#else
constexpr idx HELD = SLOTS * V <= 48 ? SLOTS : 0;
#endif
constexpr bool RESIDENT = HELD > 0;

template <class Combine>
DEVICE W across_row(W value, Combine combine) {
  return across_threads<THREADS, BLOCK>(value, combine);
}

KERNEL {
  const idx wanted = idx(blockIdx.x) * (BLOCK / THREADS) + threadIdx.x / THREADS;
  const bool live = wanted < ROWS;  // the others still take part in shuffles and barriers
  const idx row = live ? wanted : 0;
  const auto fetch = [&](idx column, W* values) {
    LOAD_x(row, column, values);
#ifdef LOAD_residual
    W other[V];
    LOAD_residual(row, column, other);
    UNROLL for (int i = 0; i < V; ++i) values[i] += other[i];
#endif
  };
  const auto column_of = [](idx slot) { return (slot * THREADS + idx(threadIdx.x % THREADS)) * V; };
  const auto inside = [&](idx slot) { return COLUMNS % (THREADS * V) == 0 || column_of(slot) < COLUMNS; };
  W kept[RESIDENT ? HELD : 1][V];
  const auto each = [&](auto visit) {
#pragma unroll(RESIDENT ? HELD : 4)
    for (idx slot = 0; slot < SLOTS; ++slot) {
      if (!inside(slot)) continue;
      if constexpr (!RESIDENT) fetch(column_of(slot), kept[0]);
      visit(slot, kept[RESIDENT ? slot : 0]);
    }
  };
  const auto total = [&](auto term) {
    W sum = 0;
    each([&](idx, const W* values) { UNROLL for (int i = 0; i < V; ++i) sum += term(values[i]); });
    return across_row(sum, [](W a, W b) { return a + b; });
  };

#if !SOFTMAX
  const auto fetch_affine = [&](idx column, W* scales, W* biases) {
    UNROLL for (int i = 0; i < V; ++i) scales[i] = 1, biases[i] = -0.0F;
#ifdef LOAD_scale
    LOAD_scale(row, column, scales);
#endif
#ifdef LOAD_bias
    LOAD_bias(row, column, biases);
#endif
  };
  // A few constant scales and biases are read while the kernel before still runs.
  constexpr bool EARLY = CONSTANT_AFFINE && RESIDENT && HELD * V <= 16;
  W scales[EARLY ? HELD : 1][V], biases[EARLY ? HELD : 1][V];
  if constexpr (EARLY) {
    UNROLL for (idx slot = 0; slot < SLOTS; ++slot) {
      if (inside(slot)) fetch_affine(column_of(slot), scales[slot], biases[slot]);
    }
  }
#endif

  await_inputs();
  if constexpr (RESIDENT) {
    UNROLL for (idx slot = 0; slot < SLOTS; ++slot) {
      if (inside(slot)) fetch(column_of(slot), kept[slot]);
    }
  }

#if SOFTMAX
  W largest = lowest<W>();
  each([&](idx, const W* values) { UNROLL for (int i = 0; i < V; ++i) largest = fmax(largest, values[i]); });
  largest = across_row(largest, [](W a, W b) { return fmax(a, b); });
  const W sum = total([&](W value) { return fn_exp(value - largest); });
  const W divisor = LOG ? log(sum) : 1 / sum;
  each([&](idx slot, const W* values) {
    const idx column = column_of(slot);
    W result[V];
    UNROLL for (int i = 0; i < V; ++i) {
      result[i] = LOG ? values[i] - largest - divisor : fn_exp(values[i] - largest) * divisor;
    }
    if (live) STORE_y(row, column, result);
  });
#else
  // Deviations are taken from the first element, so a constant row has exactly none, whatever epsilon is.
  W origin[V] = {};
  if (CENTRED) fetch(0, origin);
  const W mean = CENTRED ? total([&](W value) { return value - origin[0]; }) * W(1.0 / COLUMNS) : 0;
  const auto deviation = [&](W value) { return value - origin[0] - mean; };
  const W squares = total([&](W value) { return deviation(value) * deviation(value); });
  const W factor = rsqrt(squares * W(1.0 / COLUMNS) + EPSILON);
  each([&](idx slot, const W* values) {
    const idx column = column_of(slot), place = EARLY ? slot : 0;
    if constexpr (!EARLY) fetch_affine(column, scales[0], biases[0]);
    W result[V];
    UNROLL for (int i = 0; i < V; ++i) result[i] =
        activate(deviation(values[i]) * factor * scales[place][i] + biases[place][i]);
#ifdef STORE_floats
    if (live) STORE_floats(row, column, result);
#endif
#ifdef LOAD_output_scales
    W factors[V], zeros[V] = {};
    LOAD_output_scales(row, column, factors);
#ifdef LOAD_output_zero
    LOAD_output_zero(row, column, zeros);
#endif
    UNROLL for (int i = 0; i < V; ++i) result[i] = result[i] * factors[i] + zeros[i];
    if (live) report_nan<V>(fault, result);
#endif
    if (live) STORE_y(row, column, result);
#ifdef STORE_sum
    if (live) STORE_sum(row, column, values);
#endif
  });
#endif
}
