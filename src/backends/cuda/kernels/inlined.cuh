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
