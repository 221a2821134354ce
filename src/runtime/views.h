#pragma once

#include <vector>

#include "base/tensor.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// Between the tensors of the public headers and the inner ones.

using api::TensorView;
using Views = std::vector<TensorView>;

constexpr DType inner_type(api::Type type) { return static_cast<DType>(type); }
constexpr api::Type public_type(DType type) { return static_cast<api::Type>(type); }
static_assert(inner_type(api::Type::boolean) == DType::boolean);

inline TensorView view_of(const Tensor& tensor) {
  return {tensor.bytes().data(), public_type(tensor.type()), tensor.shape()};
}
inline Views views_of(const std::vector<Tensor>& tensors) {
  Views views;
  for (const Tensor& tensor : tensors) views.push_back(view_of(tensor));
  return views;
}

/// The elements of a view on the host, which `owner` keeps alive if anything does.
inline Tensor tensor_of(const TensorView& view, const std::shared_ptr<void>& owner = {}) {
  return {inner_type(view.type), view.shape, {owner, static_cast<std::byte*>(view.data)}};
}

}  // namespace ridgeline
