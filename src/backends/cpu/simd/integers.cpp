#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/maps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

using Integer = int64_t;
/// Arithmetic that may overflow is done in this, which wraps.
using Bits = uint64_t;

void select(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  fill(static_cast<Integer*>(out), count, [=](int64_t i) {
    const Integer yes = static_cast<const Integer*>(a)[i], no = static_cast<const Integer*>(b)[i];
    return static_cast<const float*>(condition)[i] != 0 ? yes : no;
  });
}

Integer negated(Integer a) { return static_cast<Integer>(-static_cast<Bits>(a)); }
Integer remainder(Integer a, Integer b) { return b == 0 || b == -1 ? 0 : a % b; }

/// For a division. `by_quotient` gives the result from both operands and their truncated quotient. Doubles
/// give that exactly for operands of 32 bits, and in vectors.
template <class Exactly, class ByQuotient>
Map division_of(Exactly /*exactly*/, ByQuotient /*by_quotient*/) {
  return [](void* out, const void* a, const void* b, const void* c, int64_t count) {
    const auto *tops = static_cast<const Integer*>(a), *bottoms = static_cast<const Integer*>(b);
    Bits high = 0;
    for (int64_t start = 0; start + lanes <= count; start += lanes) {
      for (int64_t i = start; i < start + lanes; ++i)
        high |=
            static_cast<Bits>(tops[i]) | static_cast<Bits>(bottoms[i]) | (static_cast<Bits>(bottoms[i]) - 1);
    }
    // Every top is from 0, and every bottom from 1, to below 2^31.
    const int64_t quick = high >> 31 == 0 ? count / lanes * lanes : 0;
    fill(static_cast<Integer*>(out), quick, [=](int64_t i) {
      const auto top = static_cast<int32_t>(tops[i]), bottom = static_cast<int32_t>(bottoms[i]);
      return ByQuotient()(top, bottom, static_cast<int32_t>(static_cast<double>(top) / bottom));
    });
    apply<Integer, Integer, Exactly>(static_cast<Integer*>(out) + quick, tops + quick, bottoms + quick, c,
                                     count - quick);
  };
}

/// A negative power is the truncated reciprocal.
Integer power(Integer base, Integer exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  auto square = static_cast<Bits>(base);
  for (auto left = static_cast<Bits>(exponent); left != 0; left /= 2, square *= square) {
    if (left % 2 != 0) result *= square;
  }
  return static_cast<Integer>(result);
}

template <class Body>
auto with_integer(DType type, Body body) {
  switch (type) {
    case DType::i8: return body(int8_t{});
    case DType::i16: return body(int16_t{});
    case DType::i32: return body(int32_t{});
    case DType::u8: return body(uint8_t{});
    case DType::u16: return body(uint16_t{});
    case DType::u32: return body(uint32_t{});
    default: return body(int64_t{});
  }
}

Map integer_wrap(DType type) {
  return with_integer(type, []<class T>(T) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number.
    return map_of<Integer>([](Integer a) -> Integer { return static_cast<T>(a); });
  });
}

Map integer_map(Fn fn) {
  using I = Integer;
  constexpr auto quotient = [](int32_t, int32_t, int32_t whole) { return whole; };
  constexpr auto left_over = [](int32_t a, int32_t b, int32_t whole) { return a - b * whole; };
  switch (fn) {
    case Fn::add: return map_of<Bits, Bits>([](Bits a, Bits b) { return a + b; });
    case Fn::sub: return map_of<Bits, Bits>([](Bits a, Bits b) { return a - b; });
    case Fn::mul: return map_of<Bits, Bits>([](Bits a, Bits b) { return a * b; });
    case Fn::bit_and: return map_of<Bits, Bits>([](Bits a, Bits b) { return a & b; });
    case Fn::bit_or: return map_of<Bits, Bits>([](Bits a, Bits b) { return a | b; });
    case Fn::bit_xor: return map_of<Bits, Bits>([](Bits a, Bits b) { return a ^ b; });
    case Fn::scramble: return map_of<Bits, Bits>([](Bits a) { return scrambled(a); });
    case Fn::div:
      return division_of([](I a, I b) { return b == 0 ? 0 : b == -1 ? negated(a) : a / b; }, quotient);
    case Fn::fmod: return division_of([](I a, I b) { return remainder(a, b); }, left_over);
    case Fn::mod:
      return division_of(
          [](I a, I b) {
            const I rest = remainder(a, b);
            return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
          },
          left_over);
    case Fn::pow: return map_of<I>([](I a, I b) { return power(a, b); });
    case Fn::min: return map_of<I>([](I a, I b) { return std::min(a, b); });
    case Fn::max: return map_of<I>([](I a, I b) { return std::max(a, b); });
    case Fn::neg: return map_of<I>([](I a) { return negated(a); });
    case Fn::abs: return map_of<I>([](I a) { return a < 0 ? negated(a) : a; });
    case Fn::sign: return map_of<I>([](I a) { return std::clamp<I>(a, -1, 1); });
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return integer_wrap(DType::i64);
    case Fn::relu: return map_of<I>([](I a) { return std::max<I>(a, 0); });
    case Fn::equal: return map_of<float>([](I a, I b) { return a == b; });
    case Fn::less: return map_of<float>([](I a, I b) { return a < b; });
    case Fn::less_equal: return map_of<float>([](I a, I b) { return a <= b; });
    case Fn::select: return select;
    default: return nullptr;
  }
}

template <class Real>
Map truncation(DType type) {
  return with_integer(type, []<class T>(T) {
    return map_of<Integer, Real>([](Real a) -> Integer {
      using Limits = std::numeric_limits<T>;
      if (std::isnan(a)) return 0;
      if (a <= static_cast<Real>(Limits::min())) return Limits::min();
      return a >= static_cast<Real>(Limits::max()) ? Limits::max() : static_cast<Integer>(a);
    });
  });
}

void load(int64_t* to, const void* from, DType type, const Tile& given) {
  const Tile tile = given.contiguous() ? Tile{1, given.rows * given.columns} : given;
  with_integer(type, [=]<class T>(T) {
    for (int64_t r = 0; r < tile.rows; ++r) {
      const T* row = static_cast<const T*>(from) + r * tile.row_stride;
      const auto read = [&](auto stride) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number.
        fill(to + r * tile.columns, tile.columns, [=](int64_t c) -> Integer { return row[c * stride]; });
      };
      tile.column_stride == 1   ? read(std::true_type())
      : tile.column_stride == 0 ? read(std::false_type())
                                : read(tile.column_stride);
    }
  });
}

void store(void* to, const int64_t* from, DType type, const Tile& tile) {
  with_integer(type, [=]<class T>(T) {
    if (tile.contiguous())
      return fill(static_cast<T*>(to), tile.rows * tile.columns,
                  [=](int64_t i) { return static_cast<T>(from[i]); });
    for (int64_t r = 0; r < tile.rows; ++r) {
      T* row = static_cast<T*>(to) + r * tile.row_stride;
      for (int64_t c = 0; c < tile.columns; ++c)
        row[c * tile.column_stride] = static_cast<T>(from[r * tile.columns + c]);
    }
  });
}

const IntegerRoutines* routines() {
  static const IntegerRoutines table{integer_map,
                                     integer_wrap,
                                     truncation<float>,
                                     truncation<double>,
                                     map_of<float>([](Integer a) { return static_cast<float>(a); }),
                                     map_of<double>([](Integer a) { return static_cast<double>(a); }),
                                     load,
                                     store};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const IntegerRoutines& integer_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace ridgeline::cpu
#endif
