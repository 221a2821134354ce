#include "backends/cuda/device/tensor_map.h"

#include <algorithm>
#include <array>

#include "backends/cuda/device/gpu.h"
#include "base/error.h"

namespace ridgeline::cuda {
namespace {

template <class T>
std::array<T, 5> as(std::span<const int64_t> values) {
  std::array<T, 5> made{};
  std::ranges::transform(values, made.begin(), [](int64_t value) { return static_cast<T>(value); });
  return made;
}

}  // namespace

CUtensorMap encode(const TensorMap& map, const void* address) {
  static const auto tiled = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  static const auto windowed = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const CUtensorMapSwizzle swizzle = map.box[0] == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : map.box[0] == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                        : CU_TENSOR_MAP_SWIZZLE_32B;
  const auto sizes = as<cuuint64_t>(map.sizes), strides = as<cuuint64_t>(map.strides);
  void* const first = const_cast<void*>(address);
  const auto rank = static_cast<cuuint32_t>(map.sizes.size());
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::ranges::copy(map.steps, steps.begin() + 1);
  CUtensorMap encoded{};
  const CUresult status =
      map.steps.empty()
          ? tiled(&encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8, rank, first, sizes.data(), strides.data(),
                  as<cuuint32_t>(map.box).data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : windowed(&encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8, rank, first, sizes.data(), strides.data(),
                     as<int>(map.first_corner).data(), as<int>(map.last_corner).data(), map.box[0],
                     map.box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw InternalError("the driver refuses a tensor map, with error {}", int{status});
  return encoded;
}

}  // namespace ridgeline::cuda
