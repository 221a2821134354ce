#include <gtest/gtest.h>

#include <cmath>

#include "gpu.h"
#include "support/kernel_cases.h"

namespace ridgeline {
namespace {

const bool registered = testing::register_kernel_cases("cuda", first_gpu);

Difference compare_on(Device& device, const Tensor& a, const Tensor& b) {
  const auto first = device.allocate(a.bytes().size());
  const auto second = device.allocate(b.bytes().size());
  device.upload(first.get(), a.bytes());
  device.upload(second.get(), b.bytes());
  return device.compare(first.get(), second.get(), a.type(), a.count());
}

TEST(CudaDevice, FindsWhereTwoRunsDiffer) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  constexpr int64_t count = 300001;
  std::vector<double> a(count, 2);
  std::vector<double> b(count, 2);
  a[7] = b[7] = NAN;
  a[100] = 3;
  a[count - 1] = 5;
  const auto compare = [&] {
    return compare_on(*first_gpu(), Tensor::of_reals(DType::f16, {count}, a),
                      Tensor::of_reals(DType::f16, {count}, b));
  };
  EXPECT_EQ(compare().error_squared, 10);
  EXPECT_EQ(compare().reference_squared, 4 * (count - 1));
  EXPECT_EQ(compare().non_finite, 0);
  EXPECT_EQ(compare().worst, count - 1);
  a[555] = INFINITY;
  EXPECT_EQ(compare().non_finite, 1);
  EXPECT_EQ(compare().worst, 555);
}

TEST(CudaDevice, StaysUsableAfterRunningOutOfMemory) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  EXPECT_THROW(first_gpu()->allocate(size_t{1} << 50), std::bad_alloc);
  const Tensor large = Tensor::of_integers(DType::i64, {1}, {(int64_t{1} << 60) + 1});
  EXPECT_EQ(
      compare_on(*first_gpu(), large, Tensor::of_integers(DType::i64, {1}, {int64_t{1} << 60})).error_squared,
      1);
}

}  // namespace
}  // namespace ridgeline
