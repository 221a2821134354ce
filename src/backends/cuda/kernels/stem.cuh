// A FusedStem (see ops/fusions/fused_stem.h) for Hopper. A block makes box after box of BOX_H x BOX_W pixels
// of y. It computes the patch of the image under a box into shared memory, four channels to a pixel. A line
// of a window is then a run of words, which the threads read straight into wgmma's left factor. With a pool,
// the convolution's results pass through shared memory too.
//
// Given: PIXELS, which computes the image's pixels as in branches.cuh, from HELD_WORDS; the sides of that
// image (IH, IW), of the convolution's result (OH, OW) and of y (YH, YW); and wgmma for TILE_N. Without a
// pool, its window is 1 x 1.

#include <branches.cuh>
#include <tile/barriers.cuh>

constexpr int TILE_H = (BOX_H - 1) * POOL_STRIDE_H + POOL_H, TILE_W = (BOX_W - 1) * POOL_STRIDE_W + POOL_W;
constexpr int PATCH_H = (TILE_H - 1) * STRIDE_H + KH, PATCH_W = (TILE_W - 1) * STRIDE_W + KW;
constexpr int ROUNDS = (PATCH_H * PATCH_W + BLOCK - 1) / BLOCK, PIXEL_BYTES = 4 * sizeof(x_t);
/// The words in a line of the window. They are padded to quads, of which a wgmma takes two.
constexpr int LINE_WORDS = KW * sizeof(x_t), LINE_QUADS = (LINE_WORDS + 3) / 4, QUADS = KH * LINE_QUADS;
constexpr int STEPS = (QUADS + 1) / 2, STEP_BYTES = TILE_N * 32;
using Results = PaddedTile<N * sizeof(y_t)>;

static_assert(PATCH_AT >= STEPS * STEP_BYTES &&
              RESULTS_AT >= PATCH_AT + PATCH_H * PATCH_W * PIXEL_BYTES + 16);

DEVICE bool has_word(int quad, int word) { return quad < QUADS && quad % LINE_QUADS * 4 + word < LINE_WORDS; }

/// The largest of each element of several words. Bytes are compared as the upper halves of 16-bit numbers.
struct Largest {
  u32 odd, even;

  static DEVICE u32 larger(u32 a, u32 b) {
    if constexpr (same<y_t, f16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (same<y_t, bf16>) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (same<y_t, u8>) asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (same<y_t, i8>) asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
  DEVICE void meet(u32 word, bool is_first) {
    odd = is_first ? word : larger(odd, word);
    if constexpr (sizeof(y_t) == 1) even = is_first ? word << 8 : larger(even, word << 8);
  }
  DEVICE u32 word() const { return sizeof(y_t) == 1 ? __byte_perm(even, odd, 0x7351) : odd; }
};

/// Where a box starts in y, and its tile in the convolution's result.
struct Box {
  idx image, top, left;

  DEVICE idx tile_top() const { return top * POOL_STRIDE_H - POOL_PAD_H; }
  DEVICE idx tile_left() const { return left * POOL_STRIDE_W - POOL_PAD_W; }
};

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 weights = shared_address(memory), patch = weights + PATCH_AT;
  const Results results{weights + RESULTS_AT};
  f32* const vectors = reinterpret_cast<f32*>(memory + VECTORS_AT);
#pragma unroll 4
  for (int i = threadIdx.x; i < TILE_N * STEPS * 8; i += BLOCK) {
    const int output = i / (STEPS * 8), quad = i / 4 % (STEPS * 2), word = i % 4;
    const bool valid = output < N && has_word(quad, word);
    const int from = (output * KH + quad / LINE_QUADS) * LINE_WORDS + quad % LINE_QUADS * 4 + word;
    copy_async<4>(
        SwizzledTile<32>{weights + quad / 2 * STEP_BYTES}.at(column_for<V>(output), quad % 2 * 16 + word * 4),
        reinterpret_cast<const u32*>(w) + (valid ? from : 0), valid);
  }
  Vectors{scales, bias, output_scales, output_zero}.copy<TILE_N, BLOCK>(vectors, threadIdx.x, 0, N);

  const uidx across = (YW + BOX_W - 1) / BOX_W, down = (YH + BOX_H - 1) / BOX_H,
             boxes = IMAGES * down * across;
  const auto box_of = [&](uidx number) {
    return Box{idx(number / across / down), idx(number / across % down * BOX_H),
               idx(number % across * BOX_W)};
  };
  // A pixel outside the image is computed as the nearest within it, so that no read needs a branch.
  const auto for_my_pixels = [&](const Box& box, auto visit) {
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
      const u32 place = min(round * BLOCK + threadIdx.x, PATCH_H * PATCH_W - 1);
      const idx row = box.tile_top() * STRIDE_H - PAD_H + idx(place / PATCH_W);
      const idx column = box.tile_left() * STRIDE_W - PAD_W + idx(place % PATCH_W);
      visit(round, place, max(min(row, IH - 1), idx(0)), max(min(column, IW - 1), idx(0)),
            uidx(row) < IH && uidx(column) < IW);
    }
  };
  const auto pixels = PIXELS;
  u32 held[ROUNDS][HELD_WORDS];
  const auto read_pixels = [&](const Box& box) {
    for_my_pixels(box, [&](int round, u32, idx row, idx column, bool) {
      pixels.read(box.image, row, column, held[round]);
    });
  };

  const auto convolve = [&](const Box& box, int first) {
    u32 places[2], left[STEPS][4];
    UNROLL for (int half = 0; half < 2; ++half) {
      places[half] = first + threadIdx.x % 128 / 32 * 16 + Accumulator<8>::row(half);
      const u32 place = min(places[half], TILE_H * TILE_W - 1);
      const u32 corner =
          patch + (place / TILE_W * STRIDE_H * PATCH_W + place % TILE_W * STRIDE_W) * PIXEL_BYTES;
      UNROLL for (int quad = 0; quad < 2 * STEPS; ++quad) {
        const u32 at =
            corner + quad / LINE_QUADS * PATCH_W * PIXEL_BYTES + quad % LINE_QUADS * 16 + threadIdx.x % 4 * 4;
        // The weights of the padding are zeros, which only a NaN would get past.
        const bool counts = quad < QUADS && (!same<sum_t, f32> || has_word(quad, threadIdx.x % 4));
        left[quad / 2][quad % 2 * 2 + half] = counts ? *in_shared<u32>(at) : 0;
      }
    }
    pin(left);
    Accumulator<TILE_N, sum_t> sums;
    begin_wgmma();
    UNROLL for (int step = 0; step < STEPS; ++step)
        wgmma(sums, left[step], Factor::of(SwizzledTile<32>{weights + step * STEP_BYTES}), step > 0);
    commit_wgmma();
    await_wgmma<0>();
    pin(sums);
    UNROLL for (int run = 0; run < TILE_N / (4 * V); ++run) {
      const int channel = (run * 4 + threadIdx.x % 4) * V;
      if (N % TILE_N != 0 && channel >= N) continue;
      const Epilogue<V> epilogue(Vectors::packed(vectors, TILE_N), channel);
      UNROLL for (int half = 0; half < 2; ++half) {
        const idx row = box.tile_top() + idx(places[half] / TILE_W),
                  column = box.tile_left() + idx(places[half] % TILE_W);
        if (places[half] >= TILE_H * TILE_W || (!POOLS && (row >= OH || column >= OW))) continue;
        sum_t mine[V];
        sums.run<V>(run, half, mine);
        y_t* const to = POOLS ? in_shared<y_t>(results.at(places[half], 0))
                              : y + ((box.image * OH + row) * OW + column) * N;
        epilogue.finish(mine, {}, to + channel, fault);
      }
    }
  };

  // A place of a window that lies outside the result repeats the nearest within it.
  const auto pool = [&](const Box& box) {
    constexpr int PIECES = POOLS ? N * sizeof(y_t) / 16 : 1;
    for (u32 i = threadIdx.x; i < BOX_H * BOX_W * PIECES; i += BLOCK) {
      const idx row = box.top + idx(i / PIECES / BOX_W), column = box.left + idx(i / PIECES % BOX_W);
      if (row >= YH || column >= YW) continue;
      Largest largest[4];
      UNROLL for (int tap = 0; tap < POOL_H * POOL_W; ++tap) {
        const idx line =
            max(min(row * POOL_STRIDE_H - POOL_PAD_H + tap / POOL_W, OH - 1), idx(0)) - box.tile_top();
        const idx place =
            max(min(column * POOL_STRIDE_W - POOL_PAD_W + tap % POOL_W, OW - 1), idx(0)) - box.tile_left();
        const Pack<u32, 4> words =
            pack_at<4>(in_shared<u32>(results.at(line * TILE_W + place, i % PIECES * 16)));
        UNROLL for (int word = 0; word < 4; ++word) largest[word].meet(words.lane[word], tap == 0);
      }
      reinterpret_cast<Pack<u32, 4>*>(y + ((box.image * YH + row) * YW + column) * N)[i % PIECES] = {
          largest[0].word(), largest[1].word(), largest[2].word(), largest[3].word()};
    }
  };

  await_inputs();
  read_pixels(box_of(blockIdx.x));
  await_all_copies();
  publish_to_async();
  for (uidx number = blockIdx.x; number < boxes; number += gridDim.x) {
    const Box box = box_of(number);
    for_my_pixels(box, [&](int round, u32 place, idx row, idx column, bool inside) {
      Wide<x_t> values[4];
      pixels.write(box.image, row, column, held[round], values);
      UNROLL for (int i = 0; i < 4; ++i) values[i] = inside ? values[i] : 0;
      if (round * BLOCK + threadIdx.x == place) store<4>(in_shared<x_t>(patch + place * PIXEL_BYTES), values);
    });
    __syncthreads();
#pragma unroll 1
    for (int first = warp_number() / 4 * 64; first < TILE_H * TILE_W; first += BLOCK / 2)
      convolve(box, first);
    if (number + gridDim.x < boxes) read_pixels(box_of(number + gridDim.x));
    __syncthreads();
    if constexpr (POOLS) pool(box);
  }
}
