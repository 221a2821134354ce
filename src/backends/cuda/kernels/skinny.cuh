// A matmul of few rows, with its epilogue: LANES threads share each of the N columns, and read its K weights
// once for all M rows. b is N x K, unless it is TILED, and rows of a are A_STRIDE apart. With ANY_ROWS,
// blockIdx.y picks M of ALL_ROWS.

DEVICE const b_t* weight_at(const b_t* b, idx column, idx k) {
#if TILED
  return tiled_weight(b, column, k);
#else
  return b + column * K + k;
#endif
}

KERNEL {
#if ANY_ROWS
  const idx first_row = blockIdx.y * M, rows = min(M, ALL_ROWS - first_row);
#else
  constexpr idx first_row = 0, rows = M;
#endif
  const idx wanted = (idx(blockIdx.x) * BLOCK + threadIdx.x) / LANES;
  const idx column = wanted < N ? wanted : 0;
  const int lane = threadIdx.x % LANES;
  f32 sums[M] = {};

  // The first weights are read while the kernel before still runs.
  f32 weights[V];
  if (lane * V < K) load<V>(weight_at(b, column, lane * V), weights);
  await_inputs();
  f32 offset = 0;
#if HAS_bias
  offset = widen(bias[column]);
#endif
#pragma unroll 4
  for (idx k = lane * V; k < K; k += LANES * V) {
    if (k >= LANES * V) load<V>(weight_at(b, column, k), weights);
    UNROLL for (int m = 0; m < M; ++m) {
      f32 values[V];
      load<V>(a + (first_row + (m < rows ? m : 0)) * A_STRIDE + k, values);
      UNROLL for (int i = 0; i < V; ++i) sums[m] += values[i] * weights[i];
    }
  }

  const auto add = [](f32 p, f32 q) { return p + q; };
  UNROLL for (int m = 0; m < M; ++m) sums[m] = across_lanes<(LANES < 32 ? LANES : 32)>(sums[m], add);
  if constexpr (LANES > 32) {
    __shared__ f32 of_warp[M][BLOCK / 32];
    if (lane % 32 == 0) {
      UNROLL for (int m = 0; m < M; ++m) of_warp[m][threadIdx.x / 32] = sums[m];
    }
    __syncthreads();
    UNROLL for (int m = 0; m < M; ++m) {
      sums[m] = 0;
      UNROLL for (int i = 0; i < LANES / 32; ++i) sums[m] +=
          of_warp[m][threadIdx.x / LANES * (LANES / 32) + i];
    }
  }

  // Lane m finishes row m.
  UNROLL for (int first = 0; first < M; first += LANES) {
    const int row = first + lane;
    f32 sum = 0;
    UNROLL for (int m = first; m < M && m < first + LANES; ++m) sum = m == row ? sums[m] : sum;
    if (row >= rows || wanted >= N) break;
    sum += offset;
#if HAS_residual
    sum += widen(residual[(first_row + row) * N + column]);
#endif
    y[(first_row + row) * N + column] = convert<y_t>(activate(sum));
  }
}
