#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "backends/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elements.cpp"
#include <hwy/foreach_target.h>
// It must follow that one.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/math-inl.h"

// Highway's emulation of binary16 has no infinity or NaN, so only a processor's own conversions are used.
#define RIDGELINE_CONVERTS_HALVES (HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64)

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<hwy::bfloat16_t, Floats> bfloats;
constexpr hn::Rebind<hwy::float16_t, Floats> halves;

template <class Function>
void apply(void* out, const void* a, const void* b, const void* c, int64_t count) {
  for (int64_t i = 0; i < count; i += width) {
    const auto at = [i](const void* operand) { return get(static_cast<const float*>(operand) + i); };
    put(static_cast<float*>(out) + i, Function::of(at(a), at(b), at(c)));
  }
}

template <class Function>
void apply_by_lane(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<float*>(out)[i] =
        Function::of(static_cast<const float*>(a)[i], static_cast<const float*>(b)[i]);
  }
}

// Each returns the Map that computes an expression of a, b and c.
// clang-format off
#define RIDGELINE_MAP(...) {                                                                                 \
    struct Function {                                                                                        \
      static HWY_INLINE V of([[maybe_unused]] V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {             \
        return __VA_ARGS__;                                                                                  \
      }                                                                                                      \
    };                                                                                                       \
    return apply<Function>;                                                                                  \
  }
#define RIDGELINE_MAP_BY_LANE(...) {                                                                         \
    struct Function {                                                                                        \
      static float of(float a, [[maybe_unused]] float b) { return __VA_ARGS__; }                             \
    };                                                                                                       \
    return apply_by_lane<Function>;                                                                          \
  }
// clang-format on

HWY_INLINE V truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, all(1)); }

float modulo(float a, float b) {
  const float rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

V power(V base, V exponent) {
  const auto is_plain = hn::And(hn::And(hn::IsFinite(base), hn::IsFinite(exponent)),
                                hn::Or(base > all(0), hn::And(base == all(0), exponent > all(0))));
  if (!hn::AllTrue(floats, hn::AndNot(hn::IsNegative(base), is_plain))) {
    float bases[width], exponents[width];
    put(bases, base), put(exponents, exponent);
    for (int64_t i = 0; i < width; ++i) bases[i] = std::pow(bases[i], exponents[i]);
    return get(bases);
  }
  // In doubles, since the exponential magnifies the logarithm's rounding.
  constexpr hn::RepartitionToWide<Floats> doubles;
  const auto of_half = [&](auto x, auto y) {
    const auto past_floats = hn::Set(doubles, 200);
    const auto scaled = hn::Clamp(y * hn::Log(doubles, x), hn::Neg(past_floats), past_floats);
    return hn::DemoteTo(hn::Half<Floats>(), hn::Exp(doubles, scaled));
  };
  const V powers =
      hn::Combine(floats, of_half(hn::PromoteUpperTo(doubles, base), hn::PromoteUpperTo(doubles, exponent)),
                  of_half(hn::PromoteLowerTo(doubles, base), hn::PromoteLowerTo(doubles, exponent)));
  return hn::IfThenZeroElse(base == all(0), powers);
}

Map map_of(Fn fn) {
  // clang-format off
  switch (fn) {
    case Fn::add: RIDGELINE_MAP(a + b)
    case Fn::sub: RIDGELINE_MAP(a - b)
    case Fn::mul:
    case Fn::logical_and: RIDGELINE_MAP(a * b)
    case Fn::div: RIDGELINE_MAP(a / b)
    case Fn::mod: RIDGELINE_MAP_BY_LANE(modulo(a, b))
    case Fn::fmod: RIDGELINE_MAP_BY_LANE(std::fmod(a, b))
    case Fn::pow: RIDGELINE_MAP(power(a, b))
    case Fn::min: RIDGELINE_MAP(min_or_nan(a, b))
    case Fn::max:
    case Fn::logical_or: RIDGELINE_MAP(max_or_nan(a, b))
    case Fn::neg: RIDGELINE_MAP(hn::Neg(a))
    case Fn::abs: RIDGELINE_MAP(hn::Abs(a))
    case Fn::sign: RIDGELINE_MAP(hn::IfThenElse(hn::Abs(a) > all(0), hn::CopySign(all(1), a), a))
    case Fn::floor: RIDGELINE_MAP(hn::Floor(a))
    case Fn::ceil: RIDGELINE_MAP(hn::Ceil(a))
    case Fn::round: RIDGELINE_MAP(hn::Round(a))
    case Fn::sqrt: RIDGELINE_MAP(hn::Sqrt(a))
    case Fn::exp: RIDGELINE_MAP(exp(a))
    case Fn::log: RIDGELINE_MAP(log(a))
    case Fn::erf: RIDGELINE_MAP(erf(a))
    case Fn::sin: RIDGELINE_MAP(sine(a, 0))
    case Fn::cos: RIDGELINE_MAP(sine(a, 1))
    case Fn::asin: RIDGELINE_MAP(hn::Asin(floats, a))
    case Fn::acos: RIDGELINE_MAP(hn::Acos(floats, a))
    case Fn::atan: RIDGELINE_MAP(hn::Atan(floats, a))
    case Fn::asinh: RIDGELINE_MAP_BY_LANE(std::asinh(a))
    case Fn::acosh: RIDGELINE_MAP_BY_LANE(std::acosh(a))
    case Fn::atanh: RIDGELINE_MAP_BY_LANE(std::atanh(a))
    case Fn::tanh: RIDGELINE_MAP(tanh(a))
    case Fn::relu: RIDGELINE_MAP(relu(a))
    case Fn::leaky_relu: RIDGELINE_MAP(hn::IfThenElse(a < all(0), a * b, a))
    case Fn::sigmoid: RIDGELINE_MAP(sigmoid(a))
    case Fn::hard_sigmoid: RIDGELINE_MAP(held_to(hn::MulAdd(a, b, c), 0, 1))
    case Fn::silu: RIDGELINE_MAP(silu(a))
    case Fn::hard_swish: RIDGELINE_MAP(a * held_to(hn::MulAdd(a, all(1.F / 6), all(0.5F)), 0, 1))
    case Fn::gelu: RIDGELINE_MAP(gelu(a))
    case Fn::gelu_tanh: RIDGELINE_MAP(gelu_tanh(a))
    case Fn::softplus: RIDGELINE_MAP(softplus(a))
    case Fn::equal: RIDGELINE_MAP(truth(a == b))
    case Fn::less: RIDGELINE_MAP(truth(a < b))
    case Fn::less_equal: RIDGELINE_MAP(truth(a <= b))
    case Fn::is_nan: RIDGELINE_MAP(truth(hn::IsNaN(a)))
    case Fn::logical_not: RIDGELINE_MAP(all(1) - a)
    case Fn::logical_xor: RIDGELINE_MAP(hn::Abs(a - b))
    case Fn::select: RIDGELINE_MAP(hn::IfThenElse(a == all(0), c, b))
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor:
    case Fn::scramble:
    case Fn::input:
    case Fn::constant:
    case Fn::cast: break;
  }
  // clang-format on
  return nullptr;
}

HWY_INLINE V saturated(V value, float low, float high) {
  return hn::IfThenZeroElse(hn::IsNaN(value), hn::Trunc(hn::Min(hn::Max(value, all(low)), all(high))));
}

Map cast_of(DType to) {
  // clang-format off
  if (to == DType::u8) RIDGELINE_MAP(saturated(a, 0, 255))
  if (to == DType::i8) RIDGELINE_MAP(saturated(a, -128, 127))
  if (to == DType::u16) RIDGELINE_MAP(saturated(a, 0, 65535))
  if (to == DType::i16) RIDGELINE_MAP(saturated(a, -32768, 32767))
  if (to == DType::bf16) RIDGELINE_MAP(hn::PromoteTo(floats, hn::DemoteTo(bfloats, a)))
#if RIDGELINE_CONVERTS_HALVES
  if (to == DType::f16) RIDGELINE_MAP(hn::PromoteTo(floats, hn::DemoteTo(halves, a)))
#else
  if (to == DType::f16) RIDGELINE_MAP_BY_LANE(Half(a))
#endif
  RIDGELINE_MAP(truth(hn::Not(a == all(0))))
  // clang-format on
}

#undef RIDGELINE_MAP
#undef RIDGELINE_MAP_BY_LANE

HWY_INLINE V widen(const float* from) { return get(from); }
HWY_INLINE V widen(const BFloat16* from) {
  return hn::PromoteTo(floats, hn::LoadU(bfloats, reinterpret_cast<const hwy::bfloat16_t*>(from)));
}
template <std::integral T>
HWY_INLINE V widen(const T* from) {
  return hn::ConvertTo(floats, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<T, Floats>(), from)));
}
template <std::integral T>
HWY_INLINE void narrow(T* to, V value) {
  constexpr hn::Rebind<T, Floats> tag;
  hn::StoreU(hn::DemoteTo(tag, hn::ConvertInRangeTo(integers, value)), tag, to);
}
HWY_INLINE void narrow(float* to, V value) { put(to, value); }
HWY_INLINE void narrow(BFloat16* to, V value) {
  hn::StoreU(hn::DemoteTo(bfloats, value), bfloats, reinterpret_cast<hwy::bfloat16_t*>(to));
}

#if RIDGELINE_CONVERTS_HALVES
HWY_INLINE V widen(const Half* from) {
  return hn::PromoteTo(floats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
}
HWY_INLINE void narrow(Half* to, V value) {
  hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(to));
}
#endif

template <class To, class From>
HWY_INLINE void convert_run(To* to, const From* from, int64_t count) {
  if constexpr (requires { narrow(to, widen(from)); }) {
    if (count >= width) {
      for (int64_t i = 0; i < count - width; i += width) narrow(to + i, widen(from + i));
      return narrow(to + count - width, widen(from + count - width));
    }
  }
  if constexpr (std::is_same_v<To, From>) {
    if (constexpr int64_t few = 4; count >= few) {
      for (int64_t i = 0; i < count - few; i += few) std::memmove(to + i, from + i, few * sizeof(To));
      std::memmove(to + count - few, from + count - few, few * sizeof(To));
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(static_cast<float>(from[i]));
}

HWY_INLINE void fill_run(float* to, float value, int64_t count) {
  if (count < width) return hn::StoreN(all(value), floats, to, count);
  for (int64_t i = 0; i < count - width; i += width) put(to + i, all(value));
  put(to + count - width, all(value));
}

/// A square of `side` rows and columns.
template <int side, class T>
HWY_INLINE void transpose_square(float* to, int64_t to_stride, const T* from, int64_t from_stride) {
  constexpr hn::FixedTag<float, side> tag;
  hn::Vec<decltype(tag)> rows[side], mixed[side];
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i, from += from_stride) {
    if constexpr (std::is_same_v<T, float>) {
      rows[i] = hn::LoadU(tag, from);
    } else {
      const auto* first = reinterpret_cast<const hwy::bfloat16_t*>(from);
      rows[i] = hn::PromoteTo(tag, hn::LoadU(hn::FixedTag<hwy::bfloat16_t, side>(), first));
    }
    // The hardware follows too few rows at once.
    if (side > 4) __builtin_prefetch(from + side * from_stride, 0, 2);
  }
#pragma GCC unroll 4
  for (int sorted = 1; sorted < side; sorted *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(tag, rows[i], rows[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(tag, rows[i], rows[i + side / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < side; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
}

/// In the largest squares that fit, from 4 up. The last in each direction overlaps the one before.
template <int side = width, class T>
void load_transposed(float* to, const T* from, const Tile& tile) {
  const auto [rows, columns, row_stride, column_stride] = tile;
  if constexpr (side > 4) {
    if (std::min(rows, columns) < side) return load_transposed<side / 2>(to, from, tile);
  }
  for (int64_t next_column = 0; next_column < columns; next_column += side) {
    const int64_t c = std::min(next_column, columns - side);
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
      const int64_t r = std::min(next_row, rows - side);
      transpose_square<side>(to + r * columns + c, columns, from + c * column_stride + r, column_stride);
    }
  }
}

/// For two to four columns, each of which lies in order and is at least a vector long.
template <class T>
void load_interleaving(float* to, const T* from, const Tile& tile) {
  const auto [rows, columns, row_stride, column_stride] = tile;
  for (int64_t next = 0; next < rows; next += width) {
    const int64_t r = std::min(next, rows - width);
    const auto column = [&, step = column_stride](int c) { return widen(from + c * step + r); };
    if (columns == 2) hn::StoreInterleaved2(column(0), column(1), floats, to + 2 * r);
    if (columns == 3) hn::StoreInterleaved3(column(0), column(1), column(2), floats, to + 3 * r);
    if (columns == 4) hn::StoreInterleaved4(column(0), column(1), column(2), column(3), floats, to + 4 * r);
  }
}

/// `count` elements that are `stride` apart, which is more than a vector's worth.
template <int stride, class T>
void load_every(float* to, const T* from, int64_t count) {
  // The last element has no gap after it that may be read.
  for (int64_t next = 0; next < count - 1; next += width) {
    const int64_t i = std::min(next, count - 1 - width);
    float all[stride * width];
    for (int k = 0; k < stride; ++k) put(all + k * width, widen(from + i * stride + k * width));
    V first, second, third, fourth;
    if constexpr (stride == 2) hn::LoadInterleaved2(floats, all, first, second);
    if constexpr (stride == 3) hn::LoadInterleaved3(floats, all, first, second, third);
    if constexpr (stride == 4) hn::LoadInterleaved4(floats, all, first, second, third, fourth);
    put(to + i, first);
  }
  to[count - 1] = from[(count - 1) * stride];
}

template <class T>
void load_tile(float* to, const T* from, const Tile& tile) {
  const auto [rows, columns, row_stride, column_stride] = tile;
  if (tile.contiguous()) return convert_run(to, from, rows * columns);
  if constexpr (requires { widen(from); }) {
    if (row_stride == 1 && rows >= width && columns >= 2 && columns <= 4)
      return load_interleaving(to, from, tile);
    if (column_stride >= 2 && column_stride <= 4 && columns > width) {
      const auto load_row = column_stride == 2   ? load_every<2, T>
                            : column_stride == 3 ? load_every<3, T>
                                                 : load_every<4, T>;
      for (int64_t r = 0; r < rows; ++r) load_row(to + r * columns, from + r * row_stride, columns);
      return;
    }
  }
  if (column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r) convert_run(to + r * columns, from + r * row_stride, columns);
    return;
  }
  if (column_stride == 0) {
    for (int64_t r = 0; r < rows; ++r) fill_run(to + r * columns, from[r * row_stride], columns);
    return;
  }
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) {
    if (row_stride == 1 && rows >= 4 && columns >= 4) return load_transposed(to, from, tile);
  }
  if (rows > columns) {
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t r = 0; r < rows; ++r) to[r * columns + c] = from[r * row_stride + c * column_stride];
    }
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) to[r * columns + c] = from[r * row_stride + c * column_stride];
  }
}

template <class T>
void store_tile(T* to, const float* from, const Tile& tile) {
  if (tile.contiguous()) return convert_run(to, from, tile.rows * tile.columns);
  for (int64_t r = 0; r < tile.rows; ++r, to += tile.row_stride, from += tile.columns) {
    if (tile.column_stride == 1) {
      convert_run(to, from, tile.columns);
    } else {
      for (int64_t c = 0; c < tile.columns; ++c) to[c * tile.column_stride] = static_cast<T>(from[c]);
    }
  }
}

void load(float* to, const void* from, DType type, const Tile& tile) {
  switch (type) {
    case DType::f32: return load_tile(to, static_cast<const float*>(from), tile);
    case DType::f16: return load_tile(to, static_cast<const Half*>(from), tile);
    case DType::bf16: return load_tile(to, static_cast<const BFloat16*>(from), tile);
    case DType::i8: return load_tile(to, static_cast<const int8_t*>(from), tile);
    case DType::i16: return load_tile(to, static_cast<const int16_t*>(from), tile);
    case DType::u16: return load_tile(to, static_cast<const uint16_t*>(from), tile);
    default: return load_tile(to, static_cast<const uint8_t*>(from), tile);
  }
}

void store(void* to, const float* from, DType type, const Tile& tile) {
  switch (type) {
    case DType::f32: return store_tile(static_cast<float*>(to), from, tile);
    case DType::f16: return store_tile(static_cast<Half*>(to), from, tile);
    case DType::bf16: return store_tile(static_cast<BFloat16*>(to), from, tile);
    case DType::i8: return store_tile(static_cast<int8_t*>(to), from, tile);
    case DType::i16: return store_tile(static_cast<int16_t*>(to), from, tile);
    case DType::u16: return store_tile(static_cast<uint16_t*>(to), from, tile);
    default: return store_tile(static_cast<uint8_t*>(to), from, tile);
  }
}

const ElementRoutines* routines() {
  static constexpr ElementRoutines table{map_of, cast_of, load, store};
  return &table;
}

const char* architecture() {
  if constexpr (HWY_TARGET == HWY_AVX3) return "avx512";
  if constexpr (HWY_TARGET == HWY_AVX2) return "avx2";
  return HWY_ARCH_X86 ? "sse2" : HWY_ARCH_ARM ? "neon" : "scalar";
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);
HWY_EXPORT(architecture);

const ElementRoutines& element_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }
std::string vector_architecture() { return HWY_DYNAMIC_DISPATCH(architecture)(); }
std::string highway_version() { return fmt::format("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH); }

}  // namespace ridgeline::cpu
#endif
