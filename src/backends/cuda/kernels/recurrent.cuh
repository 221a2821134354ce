// The T steps of an RNN, GRU or LSTM (see Recurrent in ops/op.h). A block takes ROWS rows of the batch in one
// direction, and OWN of the H units. LANES threads share a unit's products, and each of the first ROWS of
// them then finishes one row.
//
// With `states`, each step is a launch, after one that sets the first state. Otherwise one launch runs them
// all: a cluster of CLUSTER blocks keeps the state in shared memory, and if RESIDENT the weights too.

constexpr int AT_ONCE = BLOCK / LANES;
/// The hidden state before a step and after it, and the cell's, are each this long.
constexpr idx STATE = ROWS * H;

#if !HAS_lengths
constexpr const i32* lengths = nullptr;
#endif
#if !HAS_hidden
constexpr const f32* hidden = nullptr;
#endif
#if !HAS_cell
constexpr const f32* cell = nullptr;
#endif
#if !HAS_reset_bias
constexpr const f32* reset_bias = nullptr;
#endif

/// Gives each lane the products for its own row.
DEVICE void recall(const w_t* weights, idx gate_stride, const f32* state, f32 (&mine)[GATES]) {
  const int lane = threadIdx.x % LANES;
  f32 sums[ROWS][GATES] = {};
#pragma unroll 4
  for (idx k = lane * V; k < H; k += LANES * V) {
    f32 factors[GATES][V], values[V];
    UNROLL for (int gate = 0; gate < GATES; ++gate) load<V>(weights + gate * gate_stride + k, factors[gate]);
    UNROLL for (int row = 0; row < ROWS; ++row) {
      load<V>(state + row * H + k, values);
      UNROLL for (int i = 0; i < GATES * V; ++i) sums[row][i / V] += factors[i / V][i % V] * values[i % V];
    }
  }
  UNROLL for (int i = 0; i < ROWS * GATES; ++i) {
    const f32 total = across_lanes<LANES>(sums[i / GATES][i % GATES], [](f32 a, f32 b) { return a + b; });
    if (i < GATES || lane == i / GATES) mine[i % GATES] = total;
  }
}

/// The next hidden state of one unit.
DEVICE f32 advance(const f32* x, const f32* recalled, f32 before, f32& memory, f32 bias) {
  const auto gate = [&](int i) { return x[i] + recalled[i]; };
  if constexpr (GATES == 4) {
    memory = fn_sigmoid(gate(2)) * memory + fn_sigmoid(gate(0)) * fn_tanh(gate(3));
    return fn_sigmoid(gate(1)) * fn_tanh(memory);
  } else if constexpr (GATES == 3) {
    const f32 fresh = fn_tanh(x[2] + fn_sigmoid(gate(1)) * (recalled[2] + bias));
    return fresh + fn_sigmoid(gate(0)) * (before - fresh);
  } else {
    return RECTIFIES ? fn_relu(gate(0)) : fn_tanh(gate(0));
  }
}

/// Stores a unit's state in each block of the cluster.
DEVICE void share(f32* place, f32 value) {
  UNROLL for (int block = 0; block < CLUSTER; ++block) {
    f32* there = place;
    if constexpr (CLUSTER > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(there) : "r"(block));
    *there = value;
  }
}

KERNEL {
  const idx direction = blockIdx.x % D, first_row = blockIdx.x / D * ROWS, first_unit = blockIdx.y * OWN;
  const w_t* weights = w + (direction * GATES * H + first_unit) * H;
#if HAS_states
  f32* const state = states + i64(blockIdx.x) * 3 * STATE;
#else
  extern __shared__ __align__(16) f32 state[];
#endif
  await_inputs();

  const auto set_state = [&](idx first, idx count) {
    for (idx i = threadIdx.x; i < ROWS * count; i += BLOCK) {
      const idx row = i / count, unit = first + i % count,
                place = (direction * B + first_row + row) * H + unit;
      if (unit >= H) continue;
      const bool exists = first_row + row < B;
      state[row * H + unit] = hidden != nullptr && exists ? widen(hidden[place]) : 0;
      state[STATE + row * H + unit] = 0;
      state[2 * STATE + row * H + unit] = cell != nullptr && exists ? widen(cell[place]) : 0;
    }
  };
  const int lane = threadIdx.x % LANES;
  const idx row = min(first_row + lane % ROWS, B - 1), length = lengths != nullptr ? lengths[row] : T;
  const auto take_step = [&](idx count) {
    const idx time = REVERSE || direction == 1 ? T - 1 - count : count,
              line = (time * B + row) * D + direction;
    const f32* const now = state + count % 2 * STATE;
    for (idx first = 0; first < OWN; first += AT_ONCE) {
      const idx own = first + threadIdx.x / LANES, unit = first_unit + own, place = lane * H + unit;
      const bool exists = own < OWN && unit < H, finishes = exists && lane < ROWS && first_row + lane < B;
      f32 inputs[GATES], recalled[GATES];
      UNROLL for (int gate = 0; gate < GATES; ++gate) inputs[gate] =
          finishes ? widen(x[(line * GATES + gate) * H + unit]) : 0;
      // The others still take part in the shuffles.
      recall(exists ? weights + own * H : RESIDENT ? weights : w, (RESIDENT ? OWN : H) * H, now, recalled);
      if (!finishes) continue;
      f32& memory = state[2 * STATE + place];
      const f32 bias = reset_bias != nullptr ? widen(reset_bias[direction * H + unit]) : 0;
      const f32 next = time < length ? advance(inputs, recalled, now[place], memory, bias) : now[place];
      share(state + (1 - count % 2) * STATE + place, next);
      y[line * H + unit] = convert<y_t>(time < length ? next : 0);
      if (count < T - 1) continue;
      last_hidden[(direction * B + row) * H + unit] = convert<last_hidden_t>(length > 0 ? next : 0);
#if HAS_last_cell
      last_cell[(direction * B + row) * H + unit] = convert<last_cell_t>(length > 0 ? memory : 0);
#endif
    }
  };

#if HAS_states
  if (step == 0)
    set_state(first_unit, OWN);
  else
    take_step(step - 1);
#else
  set_state(0, H);
  if constexpr (RESIDENT) {
    auto* const kept = reinterpret_cast<Pack<w_t, V>*>(state + (3 * STATE + 3) / 4 * 4);
    for (idx i = threadIdx.x * V; i < GATES * OWN * H; i += BLOCK * V) {
      const idx within = i % (OWN * H);
      if (first_unit + within / H < H)
        kept[i / V] = *reinterpret_cast<const Pack<w_t, V>*>(weights + i / (OWN * H) * H * H + within);
    }
    weights = kept->lane;
  }
  // The last wait keeps each block's memory there until the others have written to it.
  for (idx count = 0; count <= T; ++count) {
    if constexpr (CLUSTER > 1)
      await_cluster();
    else
      __syncthreads();
    if (count < T) take_step(count);
  }
#endif
}
