#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>
#include <string>

#include "tactics/problem.h"

// Owning handles for oneDNN's C interface, which says "not supported" without throwing.

namespace ridgeline::cpu {

using MemoryDesc = std::shared_ptr<dnnl_memory_desc>;
using PrimitiveDesc = std::shared_ptr<dnnl_primitive_desc>;
using Attributes = std::shared_ptr<dnnl_primitive_attr>;

/// Throws InternalError, or std::bad_alloc, unless `status` is success.
void check(dnnl_status_t status, const char* doing);

/// The object that `create(&object, arguments...)` makes, or null if oneDNN does not take the arguments.
template <class T, class Create, class... Args>
std::shared_ptr<T> try_create(dnnl_status_t (*destroy)(T*), Create create, Args... arguments) {
  T* object = nullptr;
  const dnnl_status_t status = create(&object, arguments...);
  if (status == dnnl_unimplemented || status == dnnl_invalid_arguments) return nullptr;
  check(status, "create an object");
  return {object, destroy};
}

/// As `try_create`, for what must work.
template <class T, class Create, class... Args>
std::shared_ptr<T> create(dnnl_status_t (*destroy)(T*), Create create, Args... arguments) {
  T* object = nullptr;
  check(create(&object, arguments...), "create an object");
  return {object, destroy};
}

dnnl_engine_t engine();

/// These take f32, bf16, i32 and the 8-bit integers. They give null for a tensor that oneDNN cannot describe.
MemoryDesc tagged_desc(DType type, const Shape& shape, dnnl_format_tag_t tag);
MemoryDesc strided_desc(DType type, const Shape& shape, const Shape& strides);
inline MemoryDesc row_major_desc(DType type, const Shape& shape) {
  return strided_desc(type, shape, row_major_strides(shape));
}

/// Equal only for descriptors that put the same elements at the same places.
std::string describe(const_dnnl_memory_desc_t desc);

/// Attributes that take scratch memory from the caller, and never let oneDNN narrow a type.
Attributes make_attributes();

/// "brg_conv_fwd:avx512_core"
std::string implementation_name(const PrimitiveDesc& desc);

}  // namespace ridgeline::cpu
