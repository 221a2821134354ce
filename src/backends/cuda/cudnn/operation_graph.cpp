#include "backends/cuda/cudnn/operation_graph.h"

#include "base/error.h"

namespace ridgeline::cuda {
namespace {

cudnnDataType_t cudnn_type(DType type) {
  switch (type) {
    case DType::f32: return CUDNN_DATA_FLOAT;
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::i32: return CUDNN_DATA_INT32;
    case DType::boolean: return CUDNN_DATA_BOOLEAN;
    default: throw InternalError("cuDNN is not given {} tensors", name_of(type));
  }
}

}  // namespace

OperationGraph::Tensor OperationGraph::tensor(Descriptor descriptor, DType type, const Shape& shape,
                                              const Shape& strides, int64_t alignment) {
  descriptor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++last_id_)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment)
      .finalize();
  return {std::move(descriptor), shape, strides};
}

OperationGraph::Tensor OperationGraph::bind(Slot slot, DType type, const Shape& shape, const Shape& strides,
                                            int64_t alignment) {
  Tensor made = tensor(Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR), type, shape, strides, alignment);
  slots_.emplace(last_id_, slot);
  return made;
}

OperationGraph::Tensor OperationGraph::scalar(float value, size_t rank) {
  Tensor made = tensor(Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                           .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true),
                       DType::f32, Shape(rank, 1), Shape(rank, 1), 16);
  scalars_.emplace(last_id_, value);
  return made;
}

OperationGraph::Tensor OperationGraph::between(const Shape& shape, const Shape& strides, DType type) {
  return tensor(
      Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true),
      type, shape, strides, 16);
}

Descriptor OperationGraph::function(cudnnPointwiseMode_t mode, DType arithmetic) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, cudnn_type(arithmetic));
}

OperationGraph::Tensor OperationGraph::apply(Descriptor function, const std::vector<Tensor>& operands,
                                             const Tensor& result) {
  constexpr cudnnBackendAttributeName_t places[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
  for (size_t i = 0; i < operands.size(); ++i) operation.set(places[i], operands[i].descriptor);
  add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor));
  return result;
}

OperationGraph::Tensor OperationGraph::reduce(cudnnReduceTensorOp_t kind, const Tensor& x,
                                              const Tensor& result) {
  const Descriptor how = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                             .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
                             .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                             .finalize();
  add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, how)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
  return result;
}

OperationGraph::Tensor OperationGraph::matmul(const Tensor& a, const Tensor& b, const Tensor& result) {
  const Descriptor how = Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                             .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                             .finalize();
  add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)
          .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor));
  return result;
}

Descriptor OperationGraph::finish(cudnnHandle_t handle) const {
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

Descriptor OperationGraph::variant_pack(const Arguments& arguments) const {
  Shape ids;
  std::vector<const void*> addresses;
  for (const auto& [id, slot] : slots_) {
    ids.push_back(id);
    addresses.push_back(slot.address_in(arguments));
  }
  for (const auto& [id, value] : scalars_) {
    ids.push_back(id);
    addresses.push_back(&value);
  }
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(addresses),
           static_cast<const void*>(addresses.data()))
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, arguments.workspace)
      .finalize();
}

}  // namespace ridgeline::cuda
