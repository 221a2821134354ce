// A matmul of few rows, with its epilogue: LANES threads share each of the N columns, and read its K weights
// once for all M rows. b is N x K, and rows of a are A_STRIDE apart.

KERNEL {
  const idx wanted = (idx(blockIdx.x) * BLOCK + threadIdx.x) / LANES;
  const idx column = wanted < N ? wanted : 0;
  const int lane = threadIdx.x % LANES;
  f32 sums[M] = {};

  // The first weights are read while the kernel before still runs.
  f32 weights[V];
  if (lane * V < K) load<V>(b + column * K + lane * V, weights);
  await_inputs();
  f32 offset = 0;
#if HAS_bias
  offset = widen(bias[column]);
#endif
#pragma unroll 4
  for (idx k = lane * V; k < K; k += LANES * V) {
    if (k >= LANES * V) load<V>(b + column * K + k, weights);
    UNROLL for (int m = 0; m < M; ++m) {
      f32 values[V];
      load<V>(a + m * A_STRIDE + k, values);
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
    if (row >= M || wanted >= N) break;
    sum += offset;
#if HAS_residual
    sum += widen(residual[row * N + column]);
#endif
    y[row * N + column] = convert<y_t>(activate(sum));
  }
}
