// The weights of a PackedMatMul (see ops/operators/packed_matmul.h). Given: the operands levels, steps and
// perhaps zeros; BITS and GROUP; and for each column ROW_BYTES of levels and ROW_STEPS steps.

#include <inlined.cuh>

#if !HAS_zeros
constexpr const i16* zeros = nullptr;
#define HAS_zeros 0
#endif

struct PackedMatrix {
  const levels_t* levels;
  const f32* steps;
  const i16* zeros;
};
#define PACKED_MATRIX (PackedMatrix{levels, steps, zeros})

/// COUNT neighbouring weights of one column and one group, as they lie in memory.
template <int COUNT>
struct PackedRun {
  static constexpr int WORDS = COUNT * BITS / 32;
  u32 words[WORDS];
  f32 step;
  i16 zero;

  DEVICE void read(const PackedMatrix& from, idx column, uidx k) {
    hold_once<WORDS>(from.levels + column * ROW_BYTES + k / (8 / BITS), words);
    const idx group = column * ROW_STEPS + (ROW_STEPS == 1 ? 0 : k / GROUP);
    step = from.steps[group];
    zero = HAS_zeros ? from.zeros[group] : 1 << (BITS - 1);
  }

  /// Weight i, in steps. A level is put in the fraction of a power of two, which a subtraction then takes
  /// away. That is quicker than a conversion.
  DEVICE f32 at(int i) const {
    const u32 word = words[i * BITS / 32];
    if constexpr (same<levels_t, f8>) {
      return widen(f8{u8(word >> i % 4 * 8)});
    } else if constexpr (BITS == 8) {
      return __uint_as_float(__byte_perm(word, 0x4b000000U, 0x7650 + i % 4)) - (0x1p23F + zero);
    } else {
      const int shift = i % 4 * 4;
      const u32 power = 0x4b000000U - (shift << 23);
      u32 bits;
      asm("lop3.b32 %0, %1, %2, %3, 0xea;"
          : "=r"(bits)
          : "r"(word >> i / 4 % 2 * 16), "r"(15U << shift), "r"(power));
      return __uint_as_float(bits) - (__uint_as_float(power) + zero);
    }
  }

  /// `sum` plus their products with `values`.
  DEVICE f32 add_products(f32 sum, const f32* values) const {
    f32 in_steps = 0;
    UNROLL for (int i = 0; i < COUNT; ++i) in_steps += values[i] * at(i);
    return sum + in_steps * step;
  }
};
