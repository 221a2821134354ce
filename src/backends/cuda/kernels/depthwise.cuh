// Depthwise convolution, channels last, with its epilogue. A thread computes V channels of TILE neighbouring
// pixels of one row, so it reads each input once for all the pixels that use it. w is KH x KW x C.
//
// With `means`, a block keeps to ACROSS vectors of channels of one image, and also averages them. Where SPLIT
// blocks share those, each gives its part of the mean.

/// The columns that one tap reads for a tile. Taps that lie further apart share none, and the gaps are left
/// out.
constexpr int REACH = (TILE - 1) * STRIDE_W + 1, APART = DILATION_W < REACH ? DILATION_W : REACH;
constexpr int SPAN = REACH + (KW - 1) * APART;
#define TILES ((OW + TILE - 1) / TILE)

/// The sizes may be parameters of the kernel.
DEVICE void convolve(idx IH, idx IW, idx OH, idx OW, const x_t* x, const w_t* w, const residual_t* residual,
                     y_t* y, const Epilogue<V>& epilogue, idx image, idx row, idx left, idx channel,
                     i32* fault, f32* totals) {
  f32 sums[TILE][V] = {};
#pragma unroll(KH <= 3 || TILE * V * KW <= 64 ? KH : 1)
  for (int kh = 0; kh < KH; ++kh) {
    const idx source_row = row * STRIDE_H - PAD_H + kh * DILATION_H;
    const bool row_inside = uidx(source_row) < IH;
    const x_t* line = x + (image * IH + source_row) * IW * C + channel;
    f32 weights[KW][V];
    UNROLL for (int kw = 0; kw < KW; ++kw) load<V>(w + (kh * KW + kw) * C + channel, weights[kw]);
    // All reads are issued before the first is used. Those that no tap uses are compiled away.
    Pack<x_t, V> packs[SPAN];
    UNROLL for (int s = 0; s < SPAN; ++s) {
      const idx column = left * STRIDE_W - PAD_W + s / APART * DILATION_W + s % APART;
      packs[s] = {};
      if (row_inside && uidx(column) < IW)
        packs[s] = *reinterpret_cast<const Pack<x_t, V>*>(line + column * C);
    }
    UNROLL for (int t = 0; t < TILE; ++t) {
      UNROLL for (int kw = 0; kw < KW; ++kw) {
        const Pack<x_t, V>& pack = packs[t * STRIDE_W + kw * APART];
        UNROLL for (int i = 0; i < V; ++i) sums[t][i] += widen(pack.lane[i]) * weights[kw][i];
      }
    }
  }

  UNROLL for (int t = 0; t < TILE; ++t) {
    if (OW % TILE != 0 && left + t >= OW) break;
    const idx place = ((image * OH + row) * OW + left + t) * C + channel;
    Residual<V> other;
    if (HAS_residual) other.read(residual + place);
    epilogue.finish(sums[t], other, y + place, fault, totals);
  }
}

#if !HAS_means
KERNEL {
  const uidx thread = uidx(blockIdx.x) * BLOCK + threadIdx.x;
  const idx channel = thread % (C / V) * V;
  const idx left = thread / (C / V) % TILES * TILE;
  const idx row = thread / (C / V * TILES) % OH;
  const idx image = thread / (C / V * TILES * OH);
  if (image >= N) return;
  const Epilogue<V> epilogue({scales, bias, output_scales, output_zero}, channel);
  await_inputs();
  convolve(IH, IW, OH, OW, x, w, residual, y, epilogue, image, row, left, channel, fault, nullptr);
}
#else
KERNEL {
  constexpr idx GROUPS = (C / V + ACROSS - 1) / ACROSS, ALONG = BLOCK / ACROSS;
  const idx image = blockIdx.x / GROUPS, first_channel = blockIdx.x % GROUPS * ACROSS * V;
  const idx channel = first_channel + threadIdx.x % ACROSS * V;
  const Epilogue<V> epilogue({scales, bias, output_scales, output_zero}, min(channel, C - V));
  f32 totals[V] = {};
  await_inputs();
#pragma unroll 1
  for (uidx tile = blockIdx.y * ALONG + threadIdx.x / ACROSS; tile < OH * TILES && channel < C;
       tile += SPLIT * ALONG)
    convolve(IH, IW, OH, OW, x, w, residual, y, epilogue, image, tile / TILES, tile % TILES * TILE, channel,
             fault, totals);

  __shared__ f32 of_warp[BLOCK / 32][ACROSS * V];
  UNROLL for (int i = 0; i < V; ++i) {
    UNROLL for (int step = ACROSS; step < 32; step *= 2) totals[i] +=
        __shfl_xor_sync(0xffffffffU, totals[i], step);
    if (threadIdx.x % 32 < ACROSS) of_warp[threadIdx.x / 32][threadIdx.x % 32 * V + i] = totals[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < ACROSS * V && first_channel + i < C; i += BLOCK) {
    f32 total = 0;
    UNROLL for (int warp = 0; warp < BLOCK / 32; ++warp) total += of_warp[warp][i];
    means[(blockIdx.y * N + image) * C + first_channel + i] = convert<means_t>(total * f32(1.0 / (OH * OW)));
  }
}
#endif
