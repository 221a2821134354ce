// Attention on a warp's tensor cores, for any GPU. A block takes one task, and copies the next keys and
// values in while it works on these. Rows are aligned to CHUNK bytes. FP32 is multiplied in TF32, or to its
// own accuracy if IN_FP32.

#include <attention_tiles.cuh>
#include <tile/copies.cuh>
#include <tile/mma.cuh>

constexpr int SIZE = sizeof(q_t);
using KeyTile = PaddedTile<D * SIZE>;
using ValueTile = PaddedTile<COLUMNS * SIZE>;
constexpr int D_STEPS = KeyTile::WIDTH / 32;
/// Wider queries are read from shared memory in each step.
constexpr bool HOLDS_QUERIES = D_STEPS <= 8;
constexpr int VALUES_AT = (QUERIES + 2 * KEYS) * KeyTile::PITCH;
static_assert(VALUES_AT + 2 * KEYS * ValueTile::PITCH <= SHARED_BYTES);

DEVICE void multiply_add(f32* sums, const u32 (&a)[4], const u32* b) {
  if constexpr (IN_FP32)
    mma_in_fp32(sums, a, b);
  else
    mma<q_t>(sums, a, b);
}

template <class Element>
DEVICE void weigh(Sums& sums, const Scores& weights, ValueTile values) {
  if constexpr (sizeof(Element) == 2) {
    UNROLL for (int step = 0; step < KEYS / 16; ++step) {
      u32 a[4], b[4];
      weights.as_factor<Element>(step, a);
      UNROLL for (int pair = 0; pair < COLUMNS / 16; ++pair) {
        load_right_transposed(b, values, pair * 16, step);
        multiply_add(sums.group(2 * pair), a, b);
        multiply_add(sums.group(2 * pair + 1), a, b + 2);
      }
    }
  } else {
    // The keys are taken in the order in which the threads hold their weights.
    UNROLL for (int step = 0; step < KEYS / 8; ++step) {
      u32 a[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        const f32 weight = weights.pair(step, i % 2)[i / 2];
        a[i] = IN_FP32 ? __float_as_uint(weight) : nearest_tf32(weight);
      }
      UNROLL for (int group = 0; group < Sums::GROUPS; ++group) {
        const u32* mine = in_shared<u32>(values.at(Scores::column(step), (group * 8 + Sums::row(0)) * 4));
        const u32 b[] = {mine[0], mine[ValueTile::PITCH / 4]};
        multiply_add(sums.group(group), a, b);
      }
    }
  }
}

KERNEL {
  extern __shared__ __align__(16) u8 memory[];
  const Tasks layer{PARAMETERS};
  const KeyTile queries{shared_address(memory)};
  const auto keys_of = [&](idx step) { return queries.from_row(QUERIES + step % 2 * KEYS); };
  const auto values_of = [&](idx step) {
    return ValueTile{queries.address + VALUES_AT}.from_row(step % 2 * KEYS);
  };
  const int my_rows = threadIdx.x / 32 * 16;

  await_inputs();
  const Task task = layer.task(blockIdx.x);
  const auto copy_keys = [&](idx step) {
    const idx first = min(task.first_key(step), T - 1), count = WHOLE_STEPS ? KEYS : T - first;
    copy_rows<KEYS, BLOCK, CHUNK>(keys_of(step), count, D * SIZE, [&](int row) {
      return k + AT_k(task.batch, task.head / GROUP, first + row, 0);
    });
    copy_rows<KEYS, BLOCK, CHUNK>(
        values_of(step), count, min(COLUMNS, E - task.first_column) * SIZE,
        [&](int row) { return v + AT_v(task.batch, task.head / GROUP, first + row, task.first_column); });
    commit_copies();
  };
  copy_rows<QUERIES, BLOCK, CHUNK>(queries, S - task.first_query, D * SIZE, [&](int row) {
    return q + AT_q(task.batch, task.head, task.first_query + row, 0);
  });
  copy_keys(0);

  RunningSoftmax softmax{layer, task, task.first_query + my_rows};
  u32 own[HOLDS_QUERIES ? D_STEPS : 1][4];
  Sums sums{};
#pragma unroll 1
  for (idx step = 0; step < task.steps(); ++step) {
    Scores terms{}, scores{};
    softmax.read_early(step, terms);
    await_copies<0>();
    __syncthreads();
    if (step + 1 < task.steps()) copy_keys(step + 1);
    if (HOLDS_QUERIES && step == 0) {
      UNROLL for (int i = 0; i < D_STEPS; ++i) load_left(own[HOLDS_QUERIES ? i : 0], queries, my_rows, i);
    }
#pragma unroll(HOLDS_QUERIES ? D_STEPS : 4)
    for (int i = 0; i < D_STEPS; ++i) {
      u32(&a)[4] = own[HOLDS_QUERIES ? i : 0];
      if (!HOLDS_QUERIES) load_left(a, queries, my_rows, i);
      UNROLL for (int pair = 0; pair < KEYS / 16; ++pair) {
        u32 b[4];
        load_right(b, keys_of(step), pair * 16, i);
        multiply_add(scores.group(2 * pair), a, b);
        multiply_add(scores.group(2 * pair + 1), a, b + 2);
      }
    }
    softmax.absorb(step, scores, &terms);
    softmax.rescale(sums);
    weigh<q_t>(sums, scores, values_of(step));
  }
  softmax.finish(sums);
}
