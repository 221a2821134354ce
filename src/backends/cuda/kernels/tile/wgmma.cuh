// The tensor cores of a warpgroup, which is four warps of Hopper. One step multiplies 64 rows over 32 bytes
// of depth, and runs while the threads go on.
//
// The instruction names each of its sums, so `declare_wgmma` in jit/tensor_cores.h writes it out for the
// widths that a kernel uses. Unless `keep`, it overwrites the sums.
//
//     wgmma(Accumulator<N, Sum>& sums, Factor a, Factor b, bool keep)
//     wgmma(Accumulator<N, Sum>& sums, const u32 (&a)[4], Factor b, bool keep)
//     wgmma(Accumulator<N>& sums, const u32 (&a)[4], TransposedFactor b, bool keep)
#pragma once

#include <tile/accumulator.cuh>
#include <tile/shared.cuh>

template <int SPAN>
DEVICE u64 describe(SwizzledTile<SPAN> tile, u32 leading_bytes, u32 stride_bytes) {
  constexpr u64 SWIZZLE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : 3;
  return (tile.address & 0x3ffff) >> 4 | u64(leading_bytes >> 4) << 16 | u64(stride_bytes >> 4) << 32 |
         SWIZZLE << 62;
}

/// A factor in shared memory, whose rows run along the depth.
struct Factor {
  u64 bits;

  /// Each run of eight rows starts `rows_apart` after the one before.
  template <int SPAN>
  static DEVICE Factor of(SwizzledTile<SPAN> tile, int rows_apart = 8) {
    return {describe(tile, 16, rows_apart * SPAN)};
  }
  DEVICE Factor moved(u32 bytes) const { return {bits + bytes / 16}; }
};

/// A right factor of 16-bit elements, with a row for each depth. Each 64 of its columns are a tile.
struct TransposedFactor {
  u64 bits;

  static DEVICE TransposedFactor of(SwizzledTile<128> first, int tile_bytes) {
    return {describe(first, tile_bytes, 8 * 128)};
  }
  DEVICE TransposedFactor at_step(int step) const { return {bits + step * 128}; }
};

/// A batch of wgmma stands between these two.
DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int STILL_PENDING>
DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory");
}

/// Keeps the compiler from moving a use of these registers across this point, since it cannot see when wgmma
/// reads and writes them.
template <class T, int COUNT>
DEVICE void pin(T (&values)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if constexpr (same<T, f32>)
      asm volatile("" : "+f"(values[i])::"memory");
    else if constexpr (sizeof(T) == 4)
      asm volatile("" : "+r"(values[i])::"memory");
    else
      pin(values[i]);
  }
}
template <int COLUMNS, class Sum>
DEVICE void pin(Accumulator<COLUMNS, Sum>& sums) {
  pin(sums.values);
}

/// The number of this thread's warp, in a form that the compiler knows to be the same throughout the warp.
DEVICE int warp_number() { return __shfl_sync(0xffffffffU, threadIdx.x / 32, 0); }

/// A warpgroup that only fetches gives its registers to those that multiply. COUNT is what a thread is left
/// with.
template <int COUNT>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
