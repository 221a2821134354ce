#pragma once

#include "backends/cuda/cudnn/descriptor.h"
#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// Builds a graph of cuDNN operations, and remembers where its tensors come from. Arithmetic is in FP32.
class OperationGraph {
 public:
  struct Tensor {
    Descriptor descriptor;
    Shape shape;
    Shape strides;
  };

  /// A tensor in the memory that `slot` names at launch.
  Tensor bind(Slot slot, DType type, const Shape& shape, const Shape& strides, int64_t alignment);
  /// A number that is passed by value, as a tensor of `rank`.
  Tensor scalar(float value, size_t rank);
  /// A tensor that is never stored.
  Tensor between(const Shape& shape, const Shape& strides, DType type = DType::f32);
  Tensor like(const Tensor& other, DType type = DType::f32) {
    return between(other.shape, other.strides, type);
  }

  /// A pointwise function, which the caller may give more attributes before `apply`.
  static Descriptor function(cudnnPointwiseMode_t mode, DType arithmetic = DType::f32);
  /// These add an operation and return its `result`.
  Tensor apply(Descriptor function, const std::vector<Tensor>& operands, const Tensor& result);
  Tensor reduce(cudnnReduceTensorOp_t kind, const Tensor& x, const Tensor& result);
  Tensor matmul(const Tensor& a, const Tensor& b, const Tensor& result);
  void add(Descriptor operation) { operations_.push_back(operation.finalize()); }

  /// Throws if cuDNN does not take these operations together.
  Descriptor finish(cudnnHandle_t handle) const;
  /// The addresses for one launch.
  Descriptor variant_pack(const Arguments& arguments) const;

 private:
  Tensor tensor(Descriptor descriptor, DType type, const Shape& shape, const Shape& strides,
                int64_t alignment);

  int64_t last_id_ = 0;
  std::vector<Descriptor> operations_;
  std::map<int64_t, Slot> slots_;
  std::map<int64_t, float> scalars_;
};

}  // namespace ridgeline::cuda
