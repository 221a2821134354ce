// What the code that jit/inliner.cpp writes may call, and the kernels around it.

#pragma once

/// As `load`, for floats of 16 or 32 bits that are wanted much later. They stay as they lie in memory, so
/// they take the fewest registers, and nothing waits for them before `unpack`.
template <int N, i64 STRIDE = 1, bool PACKED = true, class T>
DEVICE void hold(const T* from, u32* words) {
  constexpr int WORDS = N * sizeof(T) / 4;
  if constexpr (PACKED && WORDS > 0) {
    const Pack<u32, WORDS> pack = *reinterpret_cast<const Pack<u32, WORDS>*>(from);
    UNROLL for (int i = 0; i < WORDS; ++i) words[i] = pack.lane[i];
  } else if constexpr (sizeof(T) == 4) {
    UNROLL for (int i = 0; i < N; ++i) words[i] = __float_as_uint(from[i * STRIDE]);
  } else {
    UNROLL for (int i = 0; i < N; ++i) words[i / 2] =
        i % 2 == 0 ? u32(from[i * STRIDE].bits) : words[i / 2] | u32(from[i * STRIDE].bits) << 16;
  }
}

template <int N, class T>
DEVICE void unpack(const u32* words, f32* to) {
  UNROLL for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 4)
      to[i] = __uint_as_float(words[i]);
    else
      to[i] = widen(T{u16(words[i / 2] >> i % 2 * 16)});
  }
}

/// Starts reading words that are read only once, and would only push others out of the L1 cache.
template <int WORDS>
DEVICE void hold_once(const void* from, u32* words) {
  if constexpr (WORDS == 4) {
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
  } else if constexpr (WORDS == 2) {
    asm volatile("ld.global.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(from));
  } else {
    hold<WORDS>(static_cast<const f32*>(from), words);
  }
}
