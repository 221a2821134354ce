// Attention for Hopper, as a persistent kernel in the manner of FlashAttention-3.
//
// Two threads keep rings of queries, keys and values full through the tensor memory accelerator. Each
// warpgroup takes 64 queries. It starts the next scores and the last weighted sum together, and does the
// softmax while the sum runs. The warpgroups also take turns to start theirs, so that one's softmax lies
// beside another's GEMMs. Given: wgmma for KEYS and for COLUMNS, a map of each operand, and for each
// PLACE_name(head, batch).

#include <attention_tiles.cuh>
#include <tile/tma.cuh>

constexpr int WARPGROUPS = QUERIES / 64;

/// A ring of ROWS rows of WIDTH elements. Each 64 of those are a tile.
template <int RING_STAGES, int ROWS, int WIDTH>
struct Heads : Ring<RING_STAGES, (WIDTH + 63) / 64 * ROWS * 128> {
  static constexpr int TILE_BYTES = ROWS * 128, TILES = (WIDTH + 63) / 64;

  DEVICE void fetch(const TensorMap& map, idx column, idx row, idx head, idx batch) {
    this->claim(TILES * TILE_BYTES);
    UNROLL for (int i = 0; i < TILES; ++i)
        map.copy_box(this->buffer() + i * TILE_BYTES, this->full(), column * 2 + i * 128, row, head, batch);
    this->advance();
  }
  DEVICE SwizzledTile<128> first_tile() const { return {this->buffer()}; }
  /// How far into a stage the 16 columns of `step` are.
  static DEVICE u32 bytes_to(int step) { return step / 4 * TILE_BYTES + step % 4 * 32; }
  DEVICE void release() {
    this->free().arrive_as_warp();
    this->advance();
  }
};

struct Rings {
  using Queries = Heads<QUERY_STAGES, QUERIES, D>;
  using Keys = Heads<STAGES, KEYS, D>;
  using Values = Heads<STAGES, KEYS, COLUMNS>;
  static constexpr int BUFFERS = Queries::BYTES + Keys::BYTES + Values::BYTES;
  static_assert(BUFFERS + Queries::BARRIER_BYTES + 2 * Keys::BARRIER_BYTES <= SHARED_BYTES);
  Queries queries;
  Keys keys;
  Values values;

  DEVICE explicit Rings(u32 memory)
      : queries{{memory, memory + BUFFERS}},
        keys{{memory + Queries::BYTES, queries.barriers + Queries::BARRIER_BYTES}},
        values{{keys.buffers + Keys::BYTES, keys.barriers + Keys::BARRIER_BYTES}} {}
};

/// Blocks take the tasks forwards and backwards in turn, which evens out those that come longest first.
template <class Visit>
DEVICE void for_my_tasks(const Tasks& layer, Visit visit) {
#pragma unroll 1
  for (uidx round = 0;; ++round) {
    const uidx index = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (index >= layer.count()) return;
    visit(layer.task(index));
  }
}

struct Turns {
  int mine;

  DEVICE void await() const {
    if (WARPGROUPS > 1) meet<256>(1 + mine);
  }
  DEVICE void pass() const {
    if (WARPGROUPS > 1) signal<256>(mine + 1 == WARPGROUPS ? 1 : 2 + mine);
  }
};

DEVICE void attend(const Tasks& layer, const Task& task, Rings& rings, int warp) {
  const Turns turns{warp / 4};
  RunningSoftmax softmax{layer, task, task.first_query + warp * 16};
  Scores scores;
  Sums sums;
  u32 weights[KEYS / 16][4];
  const idx steps = task.steps();

  const auto start_scores = [&] {
    const Factor queries = Factor::of(rings.queries.first_tile().from_row(warp / 4 * 64));
    const Factor keys = Factor::of(rings.keys.first_tile());
    rings.keys.await();
    turns.await();
    begin_wgmma();
    UNROLL for (int i = 0; i < (D + 15) / 16; ++i) wgmma(scores, queries.moved(Rings::Queries::bytes_to(i)),
                                                         keys.moved(Rings::Keys::bytes_to(i)), i > 0);
    commit_wgmma();
  };
  const auto have_scores = [&](idx step) {
    pin(scores);
    rings.keys.release();
    if (step + 1 == steps) rings.queries.release();
  };
  const auto start_sums = [&] {
    const auto values = TransposedFactor::of(rings.values.first_tile(), Rings::Values::TILE_BYTES);
    rings.values.await();
    begin_wgmma();
    UNROLL for (int i = 0; i < KEYS / 16; ++i) wgmma(sums, weights[i], values.at_step(i), true);
    commit_wgmma();
  };
  const auto await_sums = [&] {
    await_wgmma<0>();
    pin(sums);
    rings.values.release();
  };
  const auto narrow_weights = [&] {
    UNROLL for (int i = 0; i < KEYS / 16; ++i) scores.as_factor<q_t>(i, weights[i]);
    pin(weights);
    pin(sums);
  };

  Scores terms{};
  softmax.read_early(0, terms);
  rings.queries.await();
  start_scores();
  turns.pass();
  await_wgmma<0>();
  have_scores(0);
  softmax.absorb(0, scores, &terms);
  if (READS_EARLY && steps > 1) softmax.read_early(1, terms);
  sums = {};
  narrow_weights();
#pragma unroll 1
  for (idx step = 1; step < steps; ++step) {
    start_scores();
    start_sums();
    turns.pass();
    await_wgmma<1>();
    have_scores(step);
    softmax.absorb(step, scores, READS_EARLY ? &terms : nullptr);
    if (READS_EARLY && step + 1 < steps) softmax.read_early(step + 1, terms);
    pin(scores);
    await_sums();
    softmax.rescale(sums);
    narrow_weights();
  }
  start_sums();
  await_sums();
  softmax.finish(sums);
}

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  Rings rings(shared_address(memory));
  rings.queries.init(1, 4 * WARPGROUPS);
  rings.keys.init(1, 4 * WARPGROUPS);
  rings.values.init(1, 4 * WARPGROUPS);
  if (threadIdx.x == WARPGROUPS * 128) q_map.prefetch(), k_map.prefetch(), v_map.prefetch();
  __syncthreads();
  await_inputs();

  const Tasks layer{PARAMETERS};
  const int warp = warp_number();
  if (warp >= 4 * WARPGROUPS) {
    if constexpr (WARPGROUPS > 1) give_up_registers<WARPGROUPS == 2 ? 40 : 32>();
    if (threadIdx.x == WARPGROUPS * 128) {
      for_my_tasks(layer, [&](const Task& task) {
        rings.queries.fetch(q_map, 0, task.first_query, PLACE_q(task.head, task.batch));
#pragma unroll 1
        for (idx step = 0; step < task.steps(); ++step)
          rings.keys.fetch(k_map, 0, task.first_key(step), PLACE_k(task.head / GROUP, task.batch));
      });
    } else if (threadIdx.x == WARPGROUPS * 128 + 32) {
      for_my_tasks(layer, [&](const Task& task) {
#pragma unroll 1
        for (idx step = 0; step < task.steps(); ++step) {
          rings.values.fetch(v_map, task.first_column, task.first_key(step),
                             PLACE_v(task.head / GROUP, task.batch));
        }
      });
    }
  } else {
    if constexpr (WARPGROUPS > 1) take_registers<WARPGROUPS == 2 ? 232 : 160>();
    if (warp / 4 == WARPGROUPS - 1) Turns{WARPGROUPS - 1}.pass();
    for_my_tasks(layer, [&](const Task& task) { attend(layer, task, rings, warp); });
  }
}
