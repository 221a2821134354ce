#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace ridgeline {

struct TensorType {
  DType type = DType::f32;
  Shape shape;

  int64_t bytes() const { return element_count(shape) * static_cast<int64_t>(size_of(type)); }
  bool operator==(const TensorType&) const = default;
};

/// A dense, row-major tensor in host memory. Copies share their elements, so only its maker writes to one.
class Tensor {
 public:
  Tensor() = default;
  /// The elements are not initialised. They start on a 64-byte boundary.
  Tensor(DType type, Shape shape);
  /// Wraps elements that `data` keeps alive.
  Tensor(DType type, Shape shape, std::shared_ptr<std::byte> data);

  /// `values`, converted to `type`.
  static Tensor of_reals(DType type, Shape shape, const std::vector<double>& values);
  static Tensor of_integers(DType type, Shape shape, const std::vector<int64_t>& values);

  DType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  std::span<std::byte> bytes() const { return {data_.get(), count() * size_of(type_)}; }
  template <class T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(data_.get()), static_cast<size_t>(count())};
  }

  double real_at(int64_t index) const;
  std::vector<double> reals() const;
  std::vector<int64_t> integers() const;

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const { return {type_, std::move(shape), data_}; }
  /// As ONNX's Cast. A float becomes an integer by truncation, saturating; NaN becomes 0.
  Tensor converted(DType type) const;

 private:
  DType type_ = DType::f32;
  Shape shape_{0};
  std::shared_ptr<std::byte> data_;
};

}  // namespace ridgeline
