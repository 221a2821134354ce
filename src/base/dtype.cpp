#include "base/dtype.h"

namespace ridgeline {

std::span<const std::string_view> names_of(DType) {
  static constexpr std::string_view names[] = {"f32", "f16", "bf16", "f64", "i8",  "i16",  "i32",
                                               "i64", "u8",  "u16",  "u32", "u64", "bool", "f8"};
  return names;
}

size_t size_of(DType type) {
  return with_type(type, [](auto element) { return sizeof(element); });
}

std::span<const std::string_view> names_of(Precision) {
  static constexpr std::string_view names[] = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
  return names;
}

DType storage_type(Precision precision) {
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace ridgeline
