// Words that one block hands to another while both run.
#pragma once

#include <tile/barriers.cuh>

/// On Hopper, stores 16 bytes at `address` in another block of the cluster, whose `barrier` counts them.
DEVICE void send_to_block(int block, u32 address, const u32 (&words)[4], Barrier barrier) {
  asm volatile(
      "{\n.reg .b32 there, counter;\nmapa.shared::cluster.u32 there, %0, %2;\n"
      "mapa.shared::cluster.u32 counter, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [there], {%3, %4, %5, %6}, "
      "[counter];\n}" ::"r"(address),
      "r"(barrier.address), "r"(block), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

/// Through global memory, for blocks that a cooperative launch keeps on the GPU together. Nothing orders one
/// word after another, so each must itself show whether it is the awaited one.
DEVICE void post(u32* to, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}
DEVICE Pack<u32, 4> poll(const u32* from) {
  Pack<u32, 4> words;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.lane[0]), "=r"(words.lane[1]), "=r"(words.lane[2]), "=r"(words.lane[3])
               : "l"(from)
               : "memory");
  return words;
}
