// How the threads of a block, and the blocks of a cluster, wait for each other.
#pragma once

/// Waits until THREADS threads have come to the block's barrier `id`, which is from 1 to 15.
template <int THREADS>
DEVICE void meet(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}
/// Counts as having come to it, and goes on.
template <int THREADS>
DEVICE void signal(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(THREADS) : "memory");
}

// The rest is for Hopper.

/// Eight bytes of shared memory that count arrivals, and the bytes of the copies that name them. Once all
/// have come, its next phase starts.
struct Barrier {
  u32 address;

  DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  DEVICE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// One arrival for the whole warp.
  DEVICE void arrive_as_warp() const {
    if (threadIdx.x % 32 == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// The same, at this barrier in each of a cluster's BLOCKS.
  template <int BLOCKS>
  DEVICE void arrive_in_cluster() const {
    if constexpr (BLOCKS == 1) {
      arrive_as_warp();
    } else if (threadIdx.x % 32 < BLOCKS) {
      asm volatile(
          "{\n.reg .b32 there;\nmapa.shared::cluster.u32 there, %0, %1;\n"
          "mbarrier.arrive.shared::cluster.b64 _, [there];\n}" ::"r"(address),
          "r"(threadIdx.x % 32)
          : "memory");
    }
  }
  /// Waits for the end of the phase with this parity. It tells only one phase from the next.
  DEVICE void await(int parity) const {
    asm volatile(
        "{\n.reg .pred done;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra AGAIN;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Lets wgmma and the tensor memory accelerator see what this thread wrote to shared memory.
DEVICE void publish_to_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  publish_to_async();
}

DEVICE void await_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
/// Keeps a block's shared memory there until the others are done with it. They need none of its stores, so it
/// does not wait for those.
DEVICE void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}
/// The same place in the shared memory of another block of the cluster.
template <class T>
DEVICE T* in_block(T* mine, int block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(mine) : "r"(block));
  return mine;
}
