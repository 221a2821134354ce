// A warp's tensor cores, on any GPU. One step multiplies 16 rows by 8 columns over 32 bytes of depth.
#pragma once

#include <tile/accumulator.cuh>
#include <tile/shared.cuh>

/// Loads four matrices of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool TRANSPOSED = false>
DEVICE void load_matrices(u32 (&to)[4], u32 row) {
#define LOAD_MATRICES(form)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                       \
               : "r"(row)                                                                 \
               : "memory")
  if constexpr (TRANSPOSED)
    LOAD_MATRICES(".trans");
  else
    LOAD_MATRICES("");
#undef LOAD_MATRICES
}

/// The left factor of depth `step`, from a tile's 16 rows from `row` on.
template <class Tile>
DEVICE void load_left(u32 (&to)[4], Tile tile, int row, int step) {
  load_matrices(to, tile.at(row + threadIdx.x % 16, step * 32 + threadIdx.x % 32 / 16 * 16));
}
/// The right factors of two groups of columns, which are a tile's 16 rows from `row` on.
template <class Tile>
DEVICE void load_right(u32 (&to)[4], Tile tile, int row, int step) {
  load_matrices(
      to, tile.at(row + threadIdx.x % 32 / 16 * 8 + threadIdx.x % 8, step * 32 + threadIdx.x / 8 % 2 * 16));
}
/// The same from a tile of 16-bit elements that has a row for each depth.
template <class Tile>
DEVICE void load_right_transposed(u32 (&to)[4], Tile tile, int column, int step) {
  load_matrices<true>(to, tile.at(step * 16 + threadIdx.x % 16, column * 2 + threadIdx.x % 32 / 16 * 16));
}

/// sums += a b, for one group of an Accumulator. Factors of f32 are cut to TF32.
template <class A, class B = A, class Sum>
DEVICE void mma(Sum* sums, const u32 (&a)[4], const u32* b) {
#define MMA(depth, sum, kind, types)                                     \
  asm("mma.sync.aligned.m16n8k" depth ".row.col." sum types sum          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (same<A, f32>) MMA("8", "f32", "+f", ".tf32.tf32.");
  if constexpr (same<A, f16>) MMA("16", "f32", "+f", ".f16.f16.");
  if constexpr (same<A, bf16>) MMA("16", "f32", "+f", ".bf16.bf16.");
  if constexpr (same<A, f8>) MMA("32", "f32", "+f", ".e4m3.e4m3.");
  if constexpr (same<A, i8> && same<B, i8>) MMA("32", "s32", "+r", ".s8.s8.");
  if constexpr (same<A, u8> && same<B, i8>) MMA("32", "s32", "+r", ".u8.s8.");
  if constexpr (same<A, i8> && same<B, u8>) MMA("32", "s32", "+r", ".s8.u8.");
  if constexpr (same<A, u8> && same<B, u8>) MMA("32", "s32", "+r", ".u8.u8.");
#undef MMA
}

DEVICE u32 nearest_tf32(f32 value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// What the tensor cores do not see of an f32.
DEVICE u32 tf32_rest(u32 bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xffffe000U));
}

/// As `mma` for f32, to FP32's accuracy. Each factor is the sum of two in TF32, and three of the four terms
/// matter. Tensor cores round sums towards zero, so the running one is kept out of them.
DEVICE void mma_in_fp32(f32* sums, const u32 (&a)[4], const u32* b) {
  const u32 a_rest[] = {tf32_rest(a[0]), tf32_rest(a[1]), tf32_rest(a[2]), tf32_rest(a[3])},
            b_rest[] = {tf32_rest(b[0]), tf32_rest(b[1])};
  f32 terms[4] = {};
  mma<f32>(terms, a_rest, b);
  mma<f32>(terms, a, b_rest);
  mma<f32>(terms, a, b);
  UNROLL for (int i = 0; i < 4; ++i) sums[i] += terms[i];
}
