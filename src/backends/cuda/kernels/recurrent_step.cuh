// One step of a Recurrent whose weights are too many to hold on the chip. A first launch sets the state. A
// block takes ROWS rows of the batch in one direction, and OWN of the units. LANES threads share a unit's dot
// products, and each of the first ROWS of them then finishes one row.

#include <recurrent_cell.cuh>

constexpr int OWN = BLOCK / LANES;
/// The hidden state before a step and after it, and the cell's, are each this long.
constexpr idx STATE = ROWS * H;

/// Gives each lane the dot products for its own row.
DEVICE void recall(const w_t* weights, const f32* state, f32 (&mine)[GATES]) {
  const int lane = threadIdx.x % LANES;
  f32 sums[ROWS][GATES] = {};
#pragma unroll 4
  for (idx k = lane * V; k < H; k += LANES * V) {
    f32 factors[GATES][V], values[V];
    UNROLL for (int gate = 0; gate < GATES; ++gate) load<V>(weights + gate * H * H + k, factors[gate]);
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

KERNEL {
  const int lane = threadIdx.x % LANES;
  const idx direction = blockIdx.x % D, row = blockIdx.x / D * ROWS + lane;
  const idx unit = blockIdx.y * OWN + threadIdx.x / LANES, place = lane * H + unit;
  const bool has_state = unit < H && lane < ROWS, finishes = has_state && row < B;
  const idx end_place = (direction * B + row) * H + unit;
  f32* const state = states + i64(blockIdx.x) * 3 * STATE;
  await_inputs();
  if (step == 0) {
    if (!has_state) return;
    state[place] = finishes ? given(hidden, end_place) : 0;
    state[STATE + place] = 0;
    state[2 * STATE + place] = finishes ? given(cell, end_place) : 0;
    return;
  }

  const idx count = step - 1, time = REVERSE || direction == 1 ? T - 1 - count : count;
  const idx line = (time * B + row) * D + direction;
  const f32* const now = state + count % 2 * STATE;
  f32 inputs[GATES], recalled[GATES];
  UNROLL for (int gate = 0; gate < GATES; ++gate) inputs[gate] =
      finishes ? widen(x[(line * GATES + gate) * H + unit]) : 0;
  // The others still take part in the shuffles.
  recall(w + (direction * GATES * H + min(unit, H - 1)) * H, now, recalled);
  if (!finishes) return;
  const idx length = lengths != nullptr ? lengths[row] : T;
  f32& memory = state[2 * STATE + place];
  const f32 next =
      time < length ? advance(inputs, recalled, now[place], memory, given(reset_bias, direction * H + unit))
                    : now[place];
  state[(1 - count % 2) * STATE + place] = next;
  y[line * H + unit] = convert<y_t>(time < length ? next : 0);
  if (count < T - 1) return;
  give(last_hidden, end_place, length > 0 ? next : 0);
  give(last_cell, end_place, length > 0 ? memory : 0);
}
