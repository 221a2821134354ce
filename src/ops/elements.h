#pragma once

#include <span>

#include "base/tensor.h"

// How the operators' `evaluate` reach elements, whatever their type.
namespace ridgeline::ops {

/// Copies the elements of `shape`, each of `size` bytes, between two places that do not overlap. Strides are
/// in elements.
void copy_strided(const Shape& shape, size_t size, const std::byte* from, const Shape& from_strides,
                  std::byte* to, const Shape& to_strides);

/// The elements of `tensor` that `strides` reach from element `first`, as a new tensor of `shape`.
Tensor strided_part(const Tensor& tensor, const Shape& shape, const Shape& strides, int64_t first = 0);

/// The elements at the row-major `indices` of `tensor` broadcast to `shape`, as a vector.
Tensor pick(const Tensor& tensor, const Shape& shape, const std::vector<int64_t>& indices);

/// Where `strides` put the element that has the row-major `index` in `shape`.
int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides);

/// The strides that read a row-major tensor of `shape` as if it had been broadcast to `target`.
Shape strides_within(const Shape& shape, const Shape& target);

Tensor transpose(const Tensor& x, const Shape& order);

/// An index for `take` that reads nothing.
inline constexpr int64_t outside = -1;
/// The slices of `x` at `indices` along `axis`, with `fill` for those that are `outside`.
Tensor take(const Tensor& x, int64_t axis, const std::vector<int64_t>& indices, double fill);

/// Calls `body` with a value of the widest type that is ordered as `type` is, and that type's name.
Tensor with_wide_type(DType type, const auto& body) {
  if (is_float(type)) return body(double{}, DType::f64);
  return is_signed_integer(type) ? body(int64_t{}, DType::i64) : body(uint64_t{}, DType::u64);
}

/// A row-major shape as the lines that run along one axis.
struct Lines {
  Lines(const Shape& shape, int64_t axis);

  int64_t count() const { return outer * stride; }
  int64_t first(int64_t line) const { return line / stride * length * stride + line % stride; }

  /// The products of the sizes before, at and after the axis.
  int64_t outer = 1, length = 1, stride = 1;
};

/// Reads runs of a tensor as double, or of an integer tensor as uint64_t, whose arithmetic wraps.
class Reader {
 public:
  explicit Reader(const Tensor& tensor) : type_(tensor.type()), data_(tensor.bytes().data()) {}

  /// Fills `to` with the elements from `first`, `stride` apart.
  template <class T>
  void read(int64_t first, int64_t stride, std::span<T> to) const;
  template <class T>
  void read(int64_t first, int64_t stride, std::vector<T>& to) const {
    read(first, stride, std::span<T>(to));
  }

 private:
  DType type_;
  const std::byte* data_;
};

/// The type of a tensor of `T`, which is double or uint64_t.
template <class T>
inline constexpr DType wide_type = std::is_same_v<T, double> ? DType::f64 : DType::u64;

}  // namespace ridgeline::ops
