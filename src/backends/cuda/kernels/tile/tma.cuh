// Hopper's tensor memory accelerator, and the ring of buffers that it keeps full.
#pragma once

#include <tile/barriers.cuh>
#include <tile/shared.cuh>

/// The driver's description of a tensor of bytes, and of the box that one copy takes (see jit/recipe.h).
/// Coordinates come innermost first. What lies outside the tensor arrives as zeros, and counts as copied.
struct alignas(64) TensorMap {
  u8 bytes[128];

  DEVICE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }

#define COPY_TENSOR(rank, mode, coordinates, ...)                                     \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode            \
               ".mbarrier::complete_tx::bytes [%0], [%1, " coordinates ";" ::"r"(to), \
               "l"(this), "r"(done.address), __VA_ARGS__                              \
               : "memory")

  DEVICE void copy_box(u32 to, Barrier done, i32 a, i32 b) const {
    COPY_TENSOR("2d", "", "{%3, %4}], [%2]", "r"(a), "r"(b));
  }
  DEVICE void copy_box(u32 to, Barrier done, i32 a, i32 b, i32 c, i32 d) const {
    COPY_TENSOR("4d", "", "{%3, %4, %5, %6}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d));
  }
  DEVICE void copy_box(u32 to, Barrier done, i32 a, i32 b, i32 c, i32 d, i32 e) const {
    COPY_TENSOR("5d", "", "{%3, %4, %5, %6, %7}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
  }

  /// One pixel, `tap` from the corner, of each of a run of windows. The first has its corner at `corner`.
  template <int AXES, class Place>
  DEVICE void copy_windows(u32 to, Barrier done, i32 byte, Place corner, i32 image, Place tap) const {
    if constexpr (AXES == 3) {
      COPY_TENSOR("5d", ".im2col", "{%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}", "r"(byte),
                  "r"(i32(corner.x)), "r"(i32(corner.y)), "r"(i32(corner.z)), "r"(image), "h"(u16(tap.x)),
                  "h"(u16(tap.y)), "h"(u16(tap.z)));
    } else {
      COPY_TENSOR("4d", ".im2col", "{%3, %4, %5, %6}], [%2], {%7, %8}", "r"(byte), "r"(i32(corner.x)),
                  "r"(i32(corner.y)), "r"(image), "h"(u16(tap.x)), "h"(u16(tap.y)));
    }
  }
#undef COPY_TENSOR
};

/// The addresses and the count are multiples of 16.
DEVICE void copy_bytes(u32 to, Barrier done, const void* from, u32 bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

/// Each of a cluster's BLOCKS fetches its share of the bytes for all, so that each `done` counts them all.
template <int BLOCKS>
DEVICE void copy_bytes_together(u32 to, Barrier done, const u8* from, u32 bytes) {
  if constexpr (BLOCKS == 1) {
    copy_bytes(to, done, from, bytes);
  } else {
    const u32 share = bytes / BLOCKS, first = blockIdx.y * share;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1], %2, [%3], %4;" ::"r"(to + first),
        "l"(from + first), "r"(share), "r"(done.address), "h"(u16((1 << BLOCKS) - 1))
        : "memory");
  }
}

DEVICE void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/// One thread's place in a ring of STAGES buffers. Producers `claim` a stage and start copies into it.
/// Consumers `await` it, and each of their warps later arrives at its `free` barrier.
template <int STAGES, int STAGE_BYTES>
struct Ring {
  static constexpr int BYTES = STAGES * STAGE_BYTES, BARRIER_BYTES = STAGES * 16;
  u32 buffers, barriers;
  int stage = 0, lap = 0;

  /// All threads call this, and then meet.
  DEVICE void init(int producers, int consumer_warps) const {
    if (threadIdx.x >= STAGES) return;
    const Ring mine = after(threadIdx.x);
    mine.full().init(producers);
    mine.free().init(consumer_warps);
    publish_barriers();
  }

  /// The place that is so many stages from the start.
  DEVICE Ring after(u32 stages) const {
    return {buffers, barriers, int(stages % STAGES), int(stages / STAGES % 2)};
  }
  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, lap ^= 1;
  }

  DEVICE u32 buffer() const { return buffers + stage * STAGE_BYTES; }
  DEVICE Barrier full() const { return {barriers + stage * 16}; }
  DEVICE Barrier free() const { return {barriers + stage * 16 + 8}; }

  /// Waits until the stage is free, and announces the bytes that this thread's copies will bring.
  DEVICE void claim(u32 bytes) const {
    free().await(lap ^ 1);
    full().arrive_expecting(bytes);
  }
  /// A producer waits until all stages are free.
  DEVICE void drain() {
    for (int i = 0; i < STAGES; ++i, advance()) free().await(lap ^ 1);
  }
  DEVICE void await() const { full().await(lap); }
};
