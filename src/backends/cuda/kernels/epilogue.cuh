// What follows the sums of a convolution or matmul, for V neighbouring channels of one pixel (see Quantised
// in ops/epilogue.h). Given: activate, ONLY_RELU, y_t, and HAS_name for each of the operands below that the
// layer has.

#include <tile/copies.cuh>

#if !HAS_scales
constexpr const f32* scales = nullptr;
#define HAS_scales 0
#endif
#if !HAS_bias
constexpr const f32* bias = nullptr;
#define HAS_bias 0
#endif
#if !HAS_output_scales
constexpr const f32* output_scales = nullptr;
#define HAS_output_scales 0
#endif
#if !HAS_output_zero
constexpr const f32* output_zero = nullptr;
#define HAS_output_zero 0
#endif
#if !HAS_residual
using residual_t = y_t;
constexpr const residual_t* residual = nullptr;
#define HAS_residual 0
#endif

/// The operands that have a number for each channel.
struct Vectors {
  static constexpr int COUNT = HAS_scales + HAS_bias + HAS_output_scales + HAS_output_zero;
  const f32 *scales, *bias, *output_scales, *output_zero;

  /// Those that the layer has, one after another from `first`, each `length` long.
  static DEVICE Vectors packed(const f32* first, int length) {
    return {first, first + HAS_scales * length, first + (HAS_scales + HAS_bias) * length,
            first + (HAS_scales + HAS_bias + HAS_output_scales) * length};
  }

  /// Starts copying `count` of the channels from `first` on to shared memory, as `packed` finds them there.
  template <int LENGTH, int THREADS>
  DEVICE void copy(f32* to, int thread, idx first, idx count) const {
    const Vectors there = packed(to, LENGTH);
    const auto one = [](const f32* place, const f32* from) { copy_async<4>(shared_address(place), from); };
    UNROLL for (int start = 0; start < LENGTH; start += THREADS) {
      const int i = start + thread;
      if (i >= LENGTH || i >= count) continue;
      if (HAS_scales) one(there.scales + i, scales + first + i);
      if (HAS_bias) one(there.bias + i, bias + first + i);
      if (HAS_output_scales) one(there.output_scales + i, output_scales + first + i);
      if (HAS_output_zero) one(there.output_zero + i, output_zero + first + i);
    }
  }
};

/// V elements of the residual as they lie in memory, which takes the fewest registers.
template <int V>
struct Residual {
  static constexpr int BYTES = V * sizeof(residual_t);
  Pack<u32, (BYTES + 3) / 4> words;

  DEVICE void read(const residual_t* from) {
    if constexpr (BYTES >= 4) words = *reinterpret_cast<const decltype(words)*>(from);
    if constexpr (BYTES == 2) words.lane[0] = *reinterpret_cast<const u16*>(from);
    if constexpr (BYTES == 1) words.lane[0] = *reinterpret_cast<const u8*>(from);
  }

  template <class T = residual_t>
  DEVICE f32 at(int i) const {
    const u32 word = words.lane[i * sizeof(T) / 4];
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(word);
    } else if constexpr (sizeof(T) == 2) {
      return widen(T{u16(word >> i % 2 * 16)});
    } else if constexpr (same<T, f8>) {
      u32 pair;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> i / 2 % 2 * 16)));
      return widen(f16{u16(pair >> i % 2 * 16)});
    } else {
      // A byte in the last place of 2^23 is converted by a subtraction, which is quicker than a conversion.
      const u32 bytes = same<T, i8> ? word ^ 0x80808080U : word;
      return __uint_as_float(__byte_perm(bytes, 0x4b000000U, 0x7650 + i % 4)) -
             (same<T, i8> ? 0x1.0001p23F : 0x1p23F);
    }
  }
};

template <int V>
struct Epilogue {
  f32 scales[V], bias[V], output_scales[V], output_zero[V];

  DEVICE Epilogue(const Vectors& vectors, idx channel) {
    if (HAS_scales) load<V>(vectors.scales + channel, scales);
    if (HAS_bias) load<V>(vectors.bias + channel, bias);
    if (HAS_output_scales) load<V>(vectors.output_scales + channel, output_scales);
    if (HAS_output_zero) load<V>(vectors.output_zero + channel, output_zero);
  }

  /// The results are also added to `totals`, if there are any.
  template <class Sum>
  DEVICE void finish(const Sum* sums, const Residual<V>& other, y_t* to, i32* fault,
                     f32* totals = nullptr) const {
    // CUDA 13.0 fuses max(x, 0) and the packing of unsigned levels into an instruction that the GPU refuses,
    // so the two must not meet. Packing saturates, which is all that a ReLU would do.
    constexpr bool PACKS_NEXT = same<y_t, u8> && !HAS_output_scales && !HAS_output_zero;
    f32 result[V];
    UNROLL for (int i = 0; i < V; ++i) {
      f32 value = f32(sums[i]);
      if (HAS_scales) value *= scales[i];
      if (HAS_bias) value += bias[i];
      if (HAS_residual) value += other.at(i);
      if (!PACKS_NEXT || !ONLY_RELU) value = activate(value);
      if (PACKS_NEXT && !ONLY_RELU) asm("add.rn.f32 %0, %0, 0f00000000;" : "+f"(value));
      if (HAS_output_scales) value *= output_scales[i];
      if (HAS_output_zero) value += output_zero[i];
      result[i] = value;
      if (totals != nullptr) totals[i] += value;
    }
    report_nan<V>(fault, result);
    store_result<V>(to, result);
  }
};
