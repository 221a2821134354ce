// Attention in W arithmetic, for any strides and sizes. A block of 16 x 16 threads takes TILE queries and
// TILE columns of the output, and walks the keys with a running softmax. A thread holds R x R of a tile.

#include <attention.cuh>

constexpr int R = sizeof(W) == 4 ? 4 : 2;
constexpr int TILE = 16 * R;
constexpr int DEPTH = TILE / 2;
constexpr int PITCH = TILE + R;

/// sums += left^T right, over the first COUNT rows of two shared tiles.
template <int COUNT>
DEVICE void accumulate(W (&sums)[R][R], const W (*left)[PITCH], const W (*right)[PITCH]) {
#pragma unroll 8
  for (int i = 0; i < COUNT; ++i) {
    W a[R], b[R];
    load<R>(&left[i][threadIdx.x / 16 * R], a);
    load<R>(&right[i][threadIdx.x % 16 * R], b);
    UNROLL for (int r = 0; r < R; ++r) { UNROLL for (int c = 0; c < R; ++c) sums[r][c] += a[r] * b[c]; }
  }
}

KERNEL {
  // `operands` holds slices of q and k, transposed, and later a tile of v.
  __shared__ __align__(16) W operands[TILE][PITCH];
  __shared__ __align__(16) W weights[TILE][PITCH];
  const Layer layer{PARAMETERS};
  const idx query_tiles = (S + TILE - 1) / TILE;
  const idx first_query = blockIdx.x % query_tiles * TILE;
  const idx head = blockIdx.x / query_tiles % H;
  const idx batch = blockIdx.x / query_tiles / H;
  const idx first_column = idx(blockIdx.y) * TILE;
  const int my_row = threadIdx.x / 16 * R;
  const int my_column = threadIdx.x % 16 * R;
  W sums[R][R] = {}, largest[R], total[R] = {};
  UNROLL for (int r = 0; r < R; ++r) largest[r] = lowest<W>();

  await_inputs();
  const idx key_end = layer.seen(min(first_query + TILE, S) - 1).end;
  for (idx first_key = layer.seen(first_query).begin; first_key < key_end; first_key += TILE) {
    W scores[R][R] = {};
    for (idx first_depth = 0; first_depth < D; first_depth += DEPTH) {
      __syncthreads();
      UNROLL for (int i = threadIdx.x; i < TILE * DEPTH; i += BLOCK) {
        const idx depth = first_depth + i % DEPTH, query = first_query + i / DEPTH,
                  key = first_key + i / DEPTH;
        operands[i % DEPTH][i / DEPTH] =
            depth < D && query < S ? widen(q[AT_q(batch, head, query, depth)]) : 0;
        operands[DEPTH + i % DEPTH][i / DEPTH] =
            depth < D && key < T ? widen(k[AT_k(batch, head / GROUP, key, depth)]) : 0;
      }
      __syncthreads();
      accumulate<DEPTH>(scores, operands, operands + DEPTH);
    }
    __syncthreads();

    UNROLL for (int r = 0; r < R; ++r) {
      const idx query = first_query + my_row + r;
      const Range keys = layer.seen(query);
      W peak = largest[r];
      UNROLL for (int c = 0; c < R; ++c) {
        const idx key = first_key + my_column + c;
        const bool is_seen = query < S && key >= keys.begin && key < keys.end;
        W term = 0;
        if (is_seen) layer.read_mask({batch, head, query}, key, &term);
        scores[r][c] = is_seen ? Layer::score_of(scores[r][c], term) : lowest<W>();
        peak = fmax(peak, scores[r][c]);
      }
      peak = across_lanes<16>(peak, [](W a, W b) { return fmax(a, b); });
      const W shift = shift_for(peak);
      const W shrink = exp(largest[r] - shift);
      largest[r] = peak;
      total[r] *= shrink;
      UNROLL for (int c = 0; c < R; ++c) {
        const W weight = exp(scores[r][c] - shift);
        weights[my_column + c][my_row + r] = weight;
        total[r] += weight;
        sums[r][c] *= shrink;
      }
    }
    UNROLL for (int i = threadIdx.x; i < TILE * TILE; i += BLOCK) {
      const idx key = first_key + i / TILE, column = first_column + i % TILE;
      operands[i / TILE][i % TILE] =
          key < T && column < E ? widen(v[AT_v(batch, head / GROUP, key, column)]) : 0;
    }
    __syncthreads();
    accumulate<TILE>(sums, weights, operands);
  }

  UNROLL for (int r = 0; r < R; ++r) {
    const W sum = across_lanes<16>(total[r], [](W a, W b) { return a + b; });
    UNROLL for (int c = 0; c < R; ++c) {
      const idx query = first_query + my_row + r, column = first_column + my_column + c;
      if (query < S && column < E) layer.finish({batch, head, query}, column, sums[r][c], sum);
    }
  }
}
