// Depthwise convolution, channels last, from a patch of the input in shared memory, with its epilogue. w is
// KH x KW x C.
//
// A block takes SLAB channels of a *region* of one image: DOWN x ALONG tiles, each of ROWS x TILE outputs. A
// thread computes two channels of a tile at a time, so each input that it reads and widens serves many taps.
// It goes through the window in chunks of CHUNK_H x CHUNK_W taps, which are unrolled.
//
// With `means`, SPLIT blocks share an image's regions, and each gives its part of every channel's mean.

#include <tile/copies.cuh>

constexpr int ACROSS = SLAB / 2, WALKERS = BLOCK / ACROSS, SLABS = (C + SLAB - 1) / SLAB;
constexpr int REGION_H = DOWN * ROWS, REGION_W = ALONG * TILE;
constexpr int PATCH_H = (REGION_H - 1) * STRIDE_H + (KH - 1) * DILATION_H + 1;
constexpr int PATCH_W = (REGION_W - 1) * STRIDE_W + (KW - 1) * DILATION_W + 1;

/// Starts copying the slab's part of COUNT pixels. `to(i)` is where one goes, and `from(i)` is its offset in
/// `source`, or is negative for zeros.
template <int COUNT, class T, class To, class From>
DEVICE void copy_pixels(const T* source, idx first_channel, To to, From from) {
  constexpr int PIECE = 16 / sizeof(T), PIECES = SLAB / PIECE, AT_ONCE = BLOCK / PIECES;
  const int channel = threadIdx.x % PIECES * PIECE;
  if (threadIdx.x >= AT_ONCE * PIECES || first_channel + channel >= C) return;
#pragma unroll 4
  for (u32 i = threadIdx.x / PIECES; i < COUNT; i += AT_ONCE) {
    const idx offset = from(i);
    copy_async(shared_address(to(i) + channel), source + first_channel + channel + max(offset, idx(0)),
               offset >= 0);
  }
}

/// Adds HIGH x WIDE taps, whose first is at `weights` and meets the tile's first output at `inputs`.
template <int HIGH, int WIDE>
DEVICE void add_taps(f32 (&sums)[ROWS][TILE][2], const x_t* inputs, const w_t* weights) {
  // One row of inputs at a time is in registers. Reads that are repeated here are made once.
  UNROLL for (int line = 0; line <= (ROWS - 1) * STRIDE_H + (HIGH - 1) * DILATION_H; ++line) {
    UNROLL for (int row = 0; row < ROWS; ++row) {
      const int below = line - row * STRIDE_H, kh = below / DILATION_H;
      if (below < 0 || below % DILATION_H != 0 || kh >= HIGH) continue;
      UNROLL for (int kw = 0; kw < WIDE; ++kw) {
        f32 factors[2], values[2];
        load<2>(weights + (kh * KW + kw) * SLAB, factors);
        UNROLL for (int t = 0; t < TILE; ++t) {
          load<2>(inputs + line * PITCH + (t * STRIDE_W + kw * DILATION_W) * SLAB, values);
          UNROLL for (int i = 0; i < 2; ++i) sums[row][t][i] += values[i] * factors[i];
        }
      }
    }
  }
}

KERNEL {
  extern __shared__ __align__(16) u8 memory[];
  x_t* const patch = reinterpret_cast<x_t*>(memory);
  w_t* const weights = reinterpret_cast<w_t*>(patch + PATCH_H * PITCH);
  const uidx wide = (OW + REGION_W - 1) / REGION_W, regions = wide * ((OH + REGION_H - 1) / REGION_H);
#if HAS_means
  constexpr uidx parts = SPLIT;
  f32 totals[2] = {};
#else
  const uidx parts = regions;
  f32* const totals = nullptr;
#endif
  const idx first_channel = blockIdx.x % SLABS * SLAB, part = blockIdx.x / SLABS % parts;
  const idx image = blockIdx.x / SLABS / parts;
  const int own = threadIdx.x % ACROSS * 2, walker = threadIdx.x / ACROSS;
  const idx channel = first_channel + own;
  copy_pixels<KH * KW>(
      w, first_channel, [&](u32 tap) { return weights + tap * SLAB; }, [](u32 tap) { return tap * C; });
  const Epilogue<2> epilogue({scales, bias, output_scales, output_zero}, min(channel, C - 2));
  await_inputs();

#pragma unroll 1
  for (uidx region = part; region < regions; region += parts) {
    const idx top = region / wide * REGION_H, left = region % wide * REGION_W;
    copy_pixels<PATCH_H * PATCH_W>(
        x + image * IH * IW * C, first_channel,
        [&](u32 i) { return patch + i / PATCH_W * PITCH + i % PATCH_W * SLAB; },
        [&](u32 i) {
          const idx row = top * STRIDE_H - PAD_H + idx(i / PATCH_W),
                    column = left * STRIDE_W - PAD_W + idx(i % PATCH_W);
          return uidx(row) < IH && uidx(column) < IW ? (row * IW + column) * C : -1;
        });
    await_all_copies();
    __syncthreads();

#pragma unroll 1
    for (u32 tile = walker; tile < DOWN * ALONG && walker < WALKERS && channel < C; tile += WALKERS) {
      const int down = tile % DOWN * ROWS, along = tile / DOWN * TILE;
      if (top + down >= OH || left + along >= OW) continue;
      f32 sums[ROWS][TILE][2] = {};
      // Weights that were kept from tile to tile would leave registers for few warps.
      if constexpr (KH * KW > 9) asm volatile("" ::: "memory");
#pragma unroll 1
      for (int kh = 0; kh < KH; kh += CHUNK_H) {
        const x_t* inputs =
            patch + (down * STRIDE_H + kh * DILATION_H) * PITCH + along * STRIDE_W * SLAB + own;
        const w_t* taps = weights + kh * KW * SLAB + own;
#pragma unroll 1
        for (int chunk = 0; chunk < KW / CHUNK_W;
             ++chunk, inputs += CHUNK_W * DILATION_W * SLAB, taps += CHUNK_W * SLAB)
          add_taps<CHUNK_H, CHUNK_W>(sums, inputs, taps);
        add_taps<CHUNK_H, KW % CHUNK_W>(sums, inputs, taps);
      }
      const idx corner = ((image * OH + top + down) * OW + left + along) * C + channel;
      const auto each_output = [&](auto visit) {
        UNROLL for (int i = 0; i < ROWS * TILE; ++i) {
          const int row = i / TILE, t = i % TILE;
          if ((OH % ROWS == 0 || top + down + row < OH) && (OW % TILE == 0 || left + along + t < OW))
            visit(row, t, corner + (row * OW + t) * C);
        }
      };
      Residual<2> others[ROWS][TILE];
      if (HAS_residual)
        each_output([&](int row, int t, idx place) { others[row][t].read(residual + place); });
      each_output([&](int row, int t, idx place) {
        epilogue.finish(sums[row][t], others[row][t], y + place, fault, totals);
      });
    }
#if HAS_means
    __syncthreads();
#else
    break;
#endif
  }

#if HAS_means
  __shared__ __align__(8) f32 of_thread[2 * BLOCK];
  store<2>(of_thread + 2 * threadIdx.x, totals);
  await_all_copies();
  __syncthreads();
  if (threadIdx.x >= SLAB || first_channel + threadIdx.x >= C) return;
  f32 total = 0;
  UNROLL for (int i = 0; i < WALKERS; ++i) total += of_thread[i * SLAB + threadIdx.x];
  means[(part * N + image) * C + first_channel + threadIdx.x] =
      convert<means_t>(total * f32(1.0 / (OH * OW)));
#endif
}
