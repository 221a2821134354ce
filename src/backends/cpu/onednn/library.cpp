#include "backends/cpu/onednn/library.h"

#include <fmt/ranges.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "base/error.h"

namespace ridgeline::cpu {
namespace {

dnnl_data_type_t data_type(DType type) {
  switch (type) {
    case DType::bf16: return dnnl_bf16;
    case DType::i8: return dnnl_s8;
    case DType::u8: return dnnl_u8;
    case DType::i32: return dnnl_s32;
    default: return dnnl_f32;
  }
}

}  // namespace

void check(dnnl_status_t status, const char* doing) {
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) throw InternalError("oneDNN could not {}: {}", doing, dnnl_status2str(status));
}

dnnl_engine_t engine() {
  // It is never destroyed, since kernels may outlive this library's statics.
  static dnnl_engine* const shared = [] {
    dnnl_engine_t made = nullptr;
    check(dnnl_engine_create(&made, dnnl_cpu, 0), "open the processor");
    return made;
  }();
  return shared;
}

MemoryDesc tagged_desc(DType type, const Shape& shape, dnnl_format_tag_t tag) {
  return try_create(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_tag,
                    static_cast<int>(shape.size()), shape.data(), data_type(type), tag);
}

MemoryDesc strided_desc(DType type, const Shape& shape, const Shape& strides) {
  return try_create(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_strides,
                    static_cast<int>(shape.size()), shape.data(), data_type(type), strides.data());
}

std::string describe(const_dnnl_memory_desc_t desc) {
  const auto number = [&](dnnl_query_t what) {
    int32_t value = 0;
    check(dnnl_memory_desc_query(desc, what, &value), "describe a tensor");
    return value;
  };
  const auto list = [&](dnnl_query_t what, dnnl_query_t length) {
    const dnnl_dims_t* values = nullptr;
    check(dnnl_memory_desc_query(desc, what, static_cast<void*>(&values)), "describe a tensor");
    return Shape(*values, *values + number(length));
  };
  return fmt::format(
      "t{}{}{}{}{} in {} bytes", number(dnnl_query_data_type),
      list(dnnl_query_padded_dims, dnnl_query_ndims_s32), list(dnnl_query_strides, dnnl_query_ndims_s32),
      list(dnnl_query_inner_idxs, dnnl_query_inner_nblks_s32),
      list(dnnl_query_inner_blks, dnnl_query_inner_nblks_s32), dnnl_memory_desc_get_size(desc));
}

Attributes make_attributes() {
  Attributes attributes = create(dnnl_primitive_attr_destroy, dnnl_primitive_attr_create);
  check(dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user),
        "set the scratchpad");
  check(dnnl_primitive_attr_set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict),
        "set strict arithmetic");
  return attributes;
}

std::string implementation_name(const PrimitiveDesc& desc) {
  const char* name = nullptr;
  check(dnnl_primitive_desc_query(desc.get(), dnnl_query_impl_info_str, 0, static_cast<void*>(&name)),
        "name an implementation");
  return name;
}

}  // namespace ridgeline::cpu
