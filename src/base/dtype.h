#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace ridgeline {

/// An element type. A `boolean` is one byte, 0 or 1. `f8` only holds the levels of FP8 layers.
enum class DType : uint8_t { f32, f16, bf16, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean, f8 };

/// The names of an enumeration's values, in order. Each enumeration that is printed or stored has one.
std::span<const std::string_view> names_of(DType);

template <class Enum>
std::string_view name_of(Enum value) {
  return names_of(value)[static_cast<size_t>(value)];
}

size_t size_of(DType type);
constexpr bool is_float(DType type) { return type <= DType::f64 || type == DType::f8; }
constexpr bool is_signed_integer(DType type) { return type >= DType::i8 && type <= DType::i64; }
/// The types that hold levels.
constexpr bool is_8_bit(DType type) { return type == DType::i8 || type == DType::u8 || type == DType::f8; }
/// The float types whose arithmetic is done in FP32.
constexpr bool computes_in_f32(DType type) { return type <= DType::bf16; }

/// IEEE binary16. Conversions round to nearest, ties to even.
struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
  operator float() const { return std::bit_cast<_Float16>(bits); }
};

/// The upper half of a float. Conversions round to nearest, ties to even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = nan ? 0x7fc0 : (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

/// E4M3: four bits of exponent and three of fraction, with NaN but no infinity. Conversions round to nearest,
/// ties to even, and saturate.
struct Float8 {
  static constexpr float largest = 448;
  uint8_t bits = 0;

  Float8() = default;
  explicit Float8(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t size = word & 0x7fffffffU;
    // Beside 2^14, a float's last bit is worth one subnormal step.
    const auto subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0x1p14F);
    const uint32_t normal = ((size + 0x7ffffU + ((size >> 20) & 1U)) >> 20) - (120U << 3);
    const uint32_t finite = size < 121U << 23 ? subnormal & 0xfU : normal < 0x7eU ? normal : 0x7eU;
    bits = size > 0x7f800000U ? 0x7fU : ((word >> 24) & 0x80U) | finite;
  }
  operator float() const {
    const uint32_t size = bits & 0x7fU;
    const uint32_t normal = size == 0x7fU ? 0x7fc00000U : (size + (120U << 3)) << 20;
    const float value = size < 8 ? static_cast<float>(size) * 0x1p-9F : std::bit_cast<float>(normal);
    return bits == size ? value : -value;
  }
};

/// Calls `body(T{})` with the C++ type of `type`.
template <class Body>
decltype(auto) with_type(DType type, Body&& body) {
  switch (type) {
    case DType::f32: return body(float{});
    case DType::f16: return body(Half{});
    case DType::bf16: return body(BFloat16{});
    case DType::f64: return body(double{});
    case DType::i8: return body(int8_t{});
    case DType::i16: return body(int16_t{});
    case DType::i32: return body(int32_t{});
    case DType::i64: return body(int64_t{});
    case DType::u8: return body(uint8_t{});
    case DType::u16: return body(uint16_t{});
    case DType::u32: return body(uint32_t{});
    case DType::u64: return body(uint64_t{});
    case DType::f8: return body(Float8{});
    case DType::boolean: break;
  }
  return body(bool{});
}

/// The arithmetic of a convolution, matmul or attention. `tf32` stores FP32 and lets products round
/// to 10 bits. Sums are kept in FP32, or under `int8` in 32-bit integers. The widest come first.
enum class Precision : uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };
std::span<const std::string_view> names_of(Precision);
constexpr bool is_8_bit(Precision precision) { return precision >= Precision::int8; }
/// The float type that goes with it.
DType storage_type(Precision precision);

}  // namespace ridgeline
