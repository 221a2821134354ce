#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ridgeline/errors.h"

namespace ridgeline::api {

enum class Type : uint8_t { f32, f16, bf16, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean };
/// "f32", "bool" and so on.
std::string_view type_name(Type type);

using Shape = std::vector<int64_t>;

/// Where memory lies, if it is on no GPU.
inline constexpr int host = -1;

/// A `cudaStream_t`. Null is CUDA's default stream. A CPU has no use for it.
using Stream = void*;

/// Dense, row-major elements that someone else owns.
struct TensorView {
  void* data = nullptr;
  Type type = Type::f32;
  Shape shape;
  /// The index of the GPU that holds them, or `host`.
  int gpu = host;

  int64_t count() const;
  size_t bytes() const;
  /// Of a tensor on the host. `T` must suit its type.
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(data), static_cast<size_t>(count())};
  }
};

/// Copies share the elements, which live as long as any of them does.
struct Tensor : TensorView {
  std::shared_ptr<void> memory;
};

constexpr Type type_of(const float* /*data*/) { return Type::f32; }
constexpr Type type_of(const double* /*data*/) { return Type::f64; }
constexpr Type type_of(const int8_t* /*data*/) { return Type::i8; }
constexpr Type type_of(const int16_t* /*data*/) { return Type::i16; }
constexpr Type type_of(const int32_t* /*data*/) { return Type::i32; }
constexpr Type type_of(const int64_t* /*data*/) { return Type::i64; }
constexpr Type type_of(const uint8_t* /*data*/) { return Type::u8; }
constexpr Type type_of(const uint16_t* /*data*/) { return Type::u16; }
constexpr Type type_of(const uint32_t* /*data*/) { return Type::u32; }
constexpr Type type_of(const uint64_t* /*data*/) { return Type::u64; }
constexpr Type type_of(const bool* /*data*/) { return Type::boolean; }

/// Ridgeline never writes to an input, so `data` may be const where the view serves as one.
template <class T>
TensorView view(const T* data, Shape shape, int gpu = host) {
  return {const_cast<T*>(data), type_of(data), std::move(shape), gpu};
}

}  // namespace ridgeline::api
