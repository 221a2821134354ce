// Hopper's warpgroup tensor cores, and its clusters of blocks.

/// The driver's description of a tensor.
struct alignas(64) TensorMap {
  u8 bytes[128];
};

/// Describes rows of SPAN bytes, swizzled in groups of eight, to wgmma. Adding 2 moves it 32 bytes along
/// them.
template <int SPAN>
DEVICE u64 matrix_at(u32 address) {
  constexpr u64 SWIZZLE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | u64(1) << 16 | u64(8 * SPAN >> 4) << 32 | SWIZZLE << 62;
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int STILL_PENDING>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory");
}

/// Keeps the compiler from moving a use of the sums across this point, since it cannot see wgmma write them.
template <class Sum, int COUNT>
DEVICE void pin(Sum (&sums)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if constexpr (same<Sum, f32>)
      asm volatile("" : "+f"(sums[i])::"memory");
    else
      asm volatile("" : "+r"(sums[i])::"memory");
  }
}

DEVICE void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

DEVICE void await_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
/// Keeps a block's shared memory there until the others are done with it. They need none of its stores, so it
/// does not wait for those.
DEVICE void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}
