// All the steps of a Recurrent in one launch, with the weights on the chip.
//
// A *team* of SHARERS blocks takes ROWS rows of the batch in one direction, and each of its blocks takes OWN
// of the units. A warp holds the weights of 16 units over DEPTHS steps of the tensor cores: the first HELD in
// registers, and the rest in shared memory. SPLIT warps share a unit's depth. Their sums meet in shared
// memory, where a thread finishes each *cell*: one unit of one row.
//
// Every block has its own copy of the team's hidden state. The new one reaches the other blocks through their
// shared memory if they are a CLUSTER, and else through the `mail`, in a cooperative launch. Either way the
// blocks run at the same time, whatever else the GPU is doing.
//
// The state keeps nearly all of FP32's digits. Each element is multiplied as the sum of two narrow numbers,
// which are neighbouring columns of the right factor.

#include <recurrent_cell.cuh>
#include <tile/copies.cuh>
#include <tile/exchange.cuh>
#include <tile/mma.cuh>

constexpr bool NARROW = sizeof(w_t) == 2;
/// Of one step's depth, and of the part of that which a thread has. It takes neighbours, in both factors.
constexpr int DEPTH = 32 / sizeof(w_t), PIECE = DEPTH / 4;
constexpr int TILES = (ROWS + 3) / 4, CELLS = (ROWS * OWN + BLOCK - 1) / BLOCK;
/// The units of a team, with those that round its last block up.
constexpr int UNITS = SHARERS * OWN;
/// Gates lie in groups that are read at once.
constexpr int SLOTS = GATES == 3 ? 4 : GATES;
/// The state's next copy may arrive from a cluster while this one is read.
constexpr int COPIES = CLUSTER ? 2 : 1;
using Fragment = Pack<u32, 4>;

struct Shared {
  u32 state[COPIES][ROWS][PITCH];
  Pack<f32, SLOTS> sums[SPLIT][ROWS][OWN + 2];
  Fragment weights[DEPTHS > HELD ? (DEPTHS - HELD) * GATES* BLOCK : 1];
  u64 barriers[2];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

/// An element of the state as it lies in shared memory: a float, or in 16 bits its nearest number and the
/// rest.
DEVICE u32 word_of(f32 value) {
  if constexpr (NARROW)
    return convert_pair<w_t>(value - widen(convert<w_t>(value)), value);
  else
    return __float_as_uint(value);
}

/// This thread's part of the right factor, from its piece of a row of the state.
DEVICE void right_factor(const u32* piece, u32 (&to)[2]) {
  const Pack<u32, PIECE> words = pack_at<PIECE>(piece);
  const bool takes_rest = threadIdx.x / 4 % 2;
  UNROLL for (int i = 0; i < 2; ++i) {
    if constexpr (NARROW)
      to[i] = __byte_perm(words.lane[2 * i], words.lane[2 * i + 1], takes_rest ? 0x5410 : 0x7632);
    else
      to[i] = takes_rest ? tf32_rest(words.lane[i]) : words.lane[i];
  }
}

/// This thread's part of the left factor, from a gate's matrix. What lies outside that is zero.
DEVICE Fragment left_factor(const w_t* matrix, idx unit, idx depth) {
  using Bits = Pack<u32, 2>;
  Bits halves[2] = {};
  UNROLL for (int half = 0; half < 2; ++half) {
    const w_t* from = matrix + (unit + 8 * half) * H + depth;
    if (unit + 8 * half >= H) continue;
    if constexpr (ALIGNED) {
      if (depth < H) halves[half] = *reinterpret_cast<const Bits*>(from);
    } else {
      UNROLL for (int i = 0; i < PIECE; ++i) {
        if (depth + i >= H) continue;
        if constexpr (NARROW)
          halves[half].lane[i / 2] |= u32(reinterpret_cast<const u16*>(from)[i]) << i % 2 * 16;
        else
          halves[half].lane[i] = reinterpret_cast<const u32*>(from)[i];
      }
    }
  }
  return {halves[0].lane[0], halves[1].lane[0], halves[0].lane[1], halves[1].lane[1]};
}

/// A warp's share of the weights.
struct Weights {
  Shared& shared;
  Fragment held[HELD][GATES];
  const int share = threadIdx.x / 32 / (OWN / 16),
            unit = threadIdx.x / 32 % (OWN / 16) * 16 + threadIdx.x % 32 / 4;
  const int first_depth = share * DEPTHS * DEPTH + threadIdx.x % 4 * PIECE;

  DEVICE Fragment& at(int step, int gate) {
    return step < HELD ? held[step][gate]
                       : shared.weights[((step - HELD) * GATES + gate) * BLOCK + threadIdx.x];
  }

  DEVICE void read(const w_t* matrices, idx first_unit) {
    UNROLL for (int i = 0; i < DEPTHS * GATES; ++i) at(i / GATES, i % GATES) =
        left_factor(matrices + i % GATES * H * H, first_unit + unit, first_depth + i / GATES * DEPTH);
  }

  /// Leaves its part of each gate's sum in shared memory.
  DEVICE void multiply(const u32 (*state)[PITCH]) {
    f32 sums[TILES][GATES][4] = {};
    UNROLL for (int step = 0; step < DEPTHS; ++step) {
      u32 right[TILES][2];
      UNROLL for (int tile = 0; tile < TILES; ++tile) right_factor(
          &state[min(tile * 4 + int(threadIdx.x % 32 / 8), ROWS - 1)][first_depth + step * DEPTH],
          right[tile]);
      UNROLL for (int gate = 0; gate < GATES; ++gate) {
        Fragment left = at(step, gate);
        UNROLL for (int tile = 0; tile < TILES; ++tile) mma<w_t>(sums[tile][gate], left.lane, right[tile]);
        if constexpr (!NARROW) {
          UNROLL for (int i = 0; i < 4; ++i) {
            // There are no registers to keep these in from step to step.
            asm volatile("" : "+r"(left.lane[i]));
            left.lane[i] = tf32_rest(left.lane[i]);
          }
          UNROLL for (int tile = 0; tile < TILES; ++tile) mma<w_t>(sums[tile][gate], left.lane, right[tile]);
        }
      }
    }
    UNROLL for (int i = 0; i < 2 * TILES; ++i) {
      const int tile = i / 2, half = i % 2, row = tile * 4 + threadIdx.x % 4;
      Pack<f32, SLOTS> gates = {};
      UNROLL for (int gate = 0; gate < GATES; ++gate) gates.lane[gate] =
          sums[tile][gate][2 * half] + sums[tile][gate][2 * half + 1];
      if (ROWS % 4 == 0 || row < ROWS) shared.sums[share][row][unit + 8 * half] = gates;
    }
  }
};

/// How a team's blocks pass the state on. `count` is the number of steps that it has been through.
struct Exchange {
  Shared& shared;
  /// Two copies of the state as floats, which are zeros at the launch. The last bit of each word changes with
  /// each use.
  u32* mail;

  DEVICE Barrier barrier(idx count) const { return {shared_address(&shared.barriers[count % 2])}; }
  DEVICE u32* letters(idx count) const { return mail + count % 2 * ROWS * UNITS; }
  static DEVICE u32 stamp(idx count) { return (count + 1) / 2 % 2; }

  /// Once the first state is in place.
  DEVICE void start() const {
    if constexpr (CLUSTER) {
      if (threadIdx.x == 0) barrier(0).init(1), barrier(1).init(1), publish_barriers();
      await_cluster();
    } else {
      __syncthreads();
    }
  }

  /// All threads of a warp call this together, with neighbouring units.
  DEVICE void send(idx count, bool has_cell, int row, int unit, f32 value) const {
    if constexpr (CLUSTER) {
      u32 four[4];
      UNROLL for (int i = 0; i < 4; ++i) four[i] = __shfl_sync(0xffffffffU, word_of(value), i, 4);
      const u32 address = shared_address(&shared.state[count % COPIES][row][unit / 4 * 4]);
      UNROLL for (int first = 0; first < SHARERS; first += 4) {
        const int block = first + threadIdx.x % 4;
        if (has_cell && block < SHARERS) send_to_block(block, address, four, barrier(count));
      }
    } else if (has_cell && SHARERS > 1) {
      post(letters(count) + row * UNITS + unit, (__float_as_uint(value) & ~1U) | stamp(count));
    } else if (has_cell) {
      shared.state[0][row][unit] = word_of(value);
    }
  }

  DEVICE void receive(idx count) const {
    if constexpr (CLUSTER) {
      if (threadIdx.x == 0) barrier(count).arrive_expecting(ROWS * UNITS * 4);
      // While the state is on its way, the block makes sure that all have read the last step's sums.
      __syncthreads();
      barrier(count).await((count - 1) / 2 % 2);
    } else {
      if constexpr (SHARERS > 1) collect(count);
      __syncthreads();
    }
  }

  DEVICE void collect(idx count) const {
    constexpr int WORDS = ROWS * UNITS, ROUNDS = (WORDS + 4 * BLOCK - 1) / (4 * BLOCK),
                  AT_ONCE = ROUNDS < 4 ? ROUNDS : 4;
#pragma unroll 1
    for (int first = 4 * threadIdx.x; first < WORDS; first += AT_ONCE * 4 * BLOCK) {
      Fragment got[AT_ONCE];
      for (u32 stale = 1; stale % 2 != 0;) {
        stale = 0;
        UNROLL for (int i = 0; i < AT_ONCE; ++i) got[i] =
            poll(letters(count) + min(first + i * 4 * BLOCK, WORDS - 4));
        UNROLL for (int i = 0; i < 4 * AT_ONCE; ++i) stale |= got[i / 4].lane[i % 4] ^ stamp(count);
      }
      UNROLL for (int i = 0; i < AT_ONCE; ++i) {
        const u32 place = first + i * 4 * BLOCK;
        UNROLL for (int word = 0; word < 4; ++word) got[i].lane[word] =
            word_of(__uint_as_float(got[i].lane[word] & ~1U));
        if (place < WORDS)
          *reinterpret_cast<Fragment*>(&shared.state[0][place / UNITS][place % UNITS]) = got[i];
      }
    }
  }
};

#if !HAS_mail
constexpr u32* mail = nullptr;
#endif

KERNEL {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const idx first_unit = blockIdx.y * OWN;
  Weights weights{shared};
  // Only a cooperative launch has fewer teams than the batch needs.
  for (idx team = blockIdx.x; team < D * ((B + ROWS - 1) / ROWS); team += gridDim.x) {
    const idx direction = team % D, first_row = team / D * ROWS;
    const Exchange exchange{shared, mail + i64(team) * 2 * ROWS * UNITS};
    if constexpr (!CONSTANT_WEIGHTS) await_inputs();
    weights.read(w + direction * GATES * H * H, first_unit);
    if constexpr (CONSTANT_WEIGHTS) await_inputs();

    const auto end_place = [&](idx row, idx unit) { return (direction * B + row) * H + unit; };
    for (int i = threadIdx.x; i < COPIES * ROWS * PITCH; i += BLOCK) {
      const int row = i / PITCH, unit = i % PITCH;
      const bool exists = row < ROWS && first_row + row < B && unit < H;
      (&shared.state[0][0][0])[i] = exists ? word_of(given(hidden, end_place(first_row + row, unit))) : 0;
    }
    struct {
      int row, own;
      bool exists;
      idx length, input, output;
      f32 hidden, memory, bias;
    } cells[CELLS] = {};
    UNROLL for (int i = 0; i < CELLS; ++i) {
      auto& one = cells[i];
      one.row = (i * BLOCK + threadIdx.x) / OWN, one.own = (i * BLOCK + threadIdx.x) % OWN;
      const idx row = first_row + one.row, unit = first_unit + one.own;
      one.exists = one.row < ROWS && row < B && unit < H;
      if (!one.exists) continue;
      one.length = lengths != nullptr ? lengths[row] : T;
      one.hidden = given(hidden, end_place(row, unit)), one.memory = given(cell, end_place(row, unit));
      one.bias = given(reset_bias, direction * H + unit);
    }
    exchange.start();

    const idx onwards = REVERSE || direction == 1 ? -1 : 1, y_step = onwards * B * D * H;
    idx time = onwards < 0 ? T - 1 : 0;
    // A step's inputs come to registers during the step before, and to the L2 cache some steps before that.
    x_t coming[CELLS][GATES] = {};
    const auto fetch = [&](idx count) {
      constexpr int AHEAD = 4;
      UNROLL for (int i = 0; i < CELLS; ++i) {
        auto& one = cells[i];
        if (!one.exists || count >= T) continue;
        UNROLL for (int gate = 0; gate < GATES; ++gate) coming[i][gate] = x[one.input + gate * H];
        // Neighbours share the sectors out.
        const int gate = threadIdx.x % 8;
        if (gate < GATES && count + AHEAD < T)
          prefetch_line(x + (one.input + AHEAD * GATES * y_step + gate * H));
        one.input += GATES * y_step;
      }
    };
    UNROLL for (auto& one : cells) {
      const idx line = (time * B + first_row + one.row) * D + direction;
      one.input = line * GATES * H + first_unit + one.own, one.output = line * H + first_unit + one.own;
    }
    fetch(0);
#pragma unroll 1
    for (idx count = 0; count < T; ++count, time += onwards) {
      f32 inputs[CELLS][GATES];
      UNROLL for (int i = 0; i < CELLS * GATES; ++i) inputs[i / GATES][i % GATES] =
          widen(coming[i / GATES][i % GATES]);
      fetch(count + 1);
      if (count > 0) exchange.receive(count);
      weights.multiply(shared.state[count % COPIES]);
      __syncthreads();

      UNROLL for (int i = 0; i < CELLS; ++i) {
        auto& one = cells[i];
        const bool runs = one.exists && (lengths == nullptr || time < one.length);
        if (runs) {
          f32 recalled[GATES] = {};
          UNROLL for (int share = 0; share < SPLIT; ++share) {
            const Pack<f32, SLOTS> part = shared.sums[share][one.row][one.own];
            UNROLL for (int gate = 0; gate < GATES; ++gate) recalled[gate] += part.lane[gate];
          }
          one.hidden = advance(inputs[i], recalled, one.hidden, one.memory, one.bias);
        }
        if (count + 1 < T)
          exchange.send(count + 1, one.row < ROWS, one.row, first_unit + one.own, one.hidden);
        if (one.exists) y[one.output] = convert<y_t>(runs ? one.hidden : 0);
        one.output += y_step;
      }
    }

    UNROLL for (const auto& one : cells) {
      if (!one.exists) continue;
      const idx place = end_place(first_row + one.row, first_unit + one.own);
      give(last_hidden, place, one.length > 0 ? one.hidden : 0);
      give(last_cell, place, one.length > 0 ? one.memory : 0);
    }
    if constexpr (CLUSTER) leave_cluster();
    if constexpr (CLUSTER || SHARERS == 1) break;
  }
}
