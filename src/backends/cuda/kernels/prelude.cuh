// Element types and memory access for every generated kernel. It includes nothing, so that NVRTC needs no
// toolkit headers and compiles quickly.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using f32 = float;
using f64 = double;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct f8 {
  u8 bits;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_real = same<T, f32> || same<T, f64>;

template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
DEVICE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
DEVICE f32 widen(f8 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
  return widen(f16{u16(pair)});
}
/// The type that a stored T is computed in.
template <class T>
using Wide = decltype(widen(T()));

DEVICE f32 infinity() { return __uint_as_float(0x7f800000U); }
DEVICE f32 not_a_number() { return __uint_as_float(0x7fc00000U); }

template <class T>
DEVICE T highest() {
  if constexpr (is_real<T>)
    return infinity();
  else
    return T(T(-1) < T(0) ? ~u64(0) >> (65 - 8 * sizeof(T)) : ~u64(0));
}
template <class T>
DEVICE T lowest() {
  if constexpr (is_real<T>)
    return -infinity();
  else
    return T(-1) < T(0) ? T(-highest<T>() - 1) : T(0);
}

DEVICE u16 f8_pair(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

/// As ONNX's Cast. A float becomes an integer by truncation, saturating; NaN becomes 0.
template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (same<To, f16>) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
    return narrow;
  } else if constexpr (same<To, bf16>) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
    return narrow;
  } else if constexpr (same<To, f8>) {
    return f8{u8(f8_pair(x, 0))};
  } else if constexpr (is_real<From> && !is_real<To> && !same<To, bool>) {
    if (x != x) return 0;
    if (x >= From(highest<To>())) return highest<To>();
    return x <= From(lowest<To>()) ? lowest<To>() : To(x);
  } else {
    return To(x);
  }
}

/// Two floats as a pair of 16-bit floats, in one instruction.
template <class T>
DEVICE u32 convert_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (same<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T lane[N];
};

/// N neighbours as they are stored, for `load` to widen later. `from` has a Pack's alignment.
template <int N, class T>
DEVICE Pack<T, N> pack_at(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

/// Reads N elements that lie STRIDE apart. PACKED promises stride 1 and a Pack's alignment.
template <int N, i64 STRIDE = 1, bool PACKED = true, class T, class W>
DEVICE void load(const T* from, W* to) {
  if constexpr (PACKED && N > 1 && sizeof(T) == 2 && !same<T, Wide<T>>) {
    const Pack<u32, N / 2> pairs = *reinterpret_cast<const Pack<u32, N / 2>*>(from);
    UNROLL for (int i = 0; i < N; ++i) to[i] = widen(T{u16(pairs.lane[i / 2] >> (i % 2 * 16))});
  } else if constexpr (PACKED) {
    const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(from);
    UNROLL for (int i = 0; i < N; ++i) to[i] = widen(pack.lane[i]);
  } else {
    UNROLL for (int i = 0; i < N; ++i) to[i] = widen(from[i * STRIDE]);
  }
}

template <int N, i64 STRIDE = 1, bool PACKED = true, class T, class W>
DEVICE void store(T* to, const W* from) {
  if constexpr (PACKED && N > 1 && sizeof(T) == 2 && !same<T, Wide<T>>) {
    Pack<u32, N / 2> pairs;
    UNROLL for (int i = 0; i < N / 2; ++i) pairs.lane[i] = convert_pair<T>(from[2 * i], from[2 * i + 1]);
    *reinterpret_cast<Pack<u32, N / 2>*>(to) = pairs;
  } else if constexpr (PACKED) {
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < N; ++i) pack.lane[i] = convert<T>(from[i]);
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
  } else {
    UNROLL for (int i = 0; i < N; ++i) to[i * STRIDE] = convert<T>(from[i]);
  }
}

/// Four floats as the nearest levels of type T, saturating.
template <class T>
DEVICE u32 four_levels(const f32* from) {
  if constexpr (same<T, f8>) return f8_pair(from[0], from[1]) | u32(f8_pair(from[2], from[3])) << 16;
  u32 word = 0;
  UNROLL for (int i = 2; i >= 0; i -= 2) {
    const i32 low = __float2int_rn(from[i]), high = __float2int_rn(from[i + 1]);
    if constexpr (same<T, u8>)
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    else
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  }
  return word;
}

/// As `store`, but what goes to an 8-bit type is rounded to the nearest level.
template <int N, i64 STRIDE = 1, bool PACKED = true, class T, class W>
DEVICE void store_result(T* to, const W* from) {
  if constexpr (sizeof(T) > 1 || !is_real<W>) {
    store<N, STRIDE, PACKED>(to, from);
  } else if constexpr (PACKED && N % 4 == 0) {
    Pack<u32, N / 4> words;
    UNROLL for (int i = 0; i < N / 4; ++i) words.lane[i] = four_levels<T>(from + 4 * i);
    *reinterpret_cast<Pack<u32, N / 4>*>(to) = words;
  } else {
    W rounded[N];
    UNROLL for (int i = 0; i < N; ++i) rounded[i] = same<T, f8> ? from[i] : rint(from[i]);
    store<N, STRIDE, PACKED>(to, rounded);
  }
}

DEVICE void report(i32* fault) {
  if (fault != nullptr) *fault = 1;
}

/// For floats that are about to become 8-bit integers.
template <int N, class W>
DEVICE void report_nan(i32* fault, const W* values) {
  bool found = false;
  UNROLL for (int i = 0; i < N; ++i) found |= values[i] != values[i];
  if (found) report(fault);
}

/// Every kernel calls this before it touches an activation. Under dependent launch it lets the next kernel
/// be set up, and waits until the one before has finished. No pointer is `__restrict__`, because the compiler
/// may move a read through one above this wait.
DEVICE void await_inputs() {
#if OVERLAP
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Combines `value` over each aligned group of LANES threads of a warp, and gives all of them the result.
template <int LANES, class T, class Combine>
DEVICE T across_lanes(T value, Combine combine) {
  UNROLL for (int step = LANES / 2; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, step));
  }
  return value;
}

/// Combines `value` over each aligned group of THREADS threads of a block of BLOCK_THREADS, and gives all of
/// them the result. Every thread of the block must call it.
template <int THREADS, int BLOCK_THREADS, class T, class Combine>
DEVICE T across_threads(T value, Combine combine) {
  value = across_lanes<(THREADS < 32 ? THREADS : 32)>(value, combine);
  if constexpr (THREADS > 32) {
    constexpr int WARPS = THREADS / 32;
    __shared__ T of_warp[BLOCK_THREADS / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = across_lanes<WARPS>(of_warp[threadIdx.x / THREADS * WARPS + threadIdx.x % WARPS], combine);
  }
  return value;
}
