#include <gtest/gtest.h>

#include <cmath>

#include "fake_device.h"
#include "runtime/device_extremes.h"

namespace ridgeline::testing {
namespace {

using Ends = std::vector<std::pair<double, double>>;

Ends ends_of(const std::vector<Extremes>& items) {
  Ends ends;
  for (const auto [low, high] : items) ends.emplace_back(low, high);
  return ends;
}

/// Three items, of which the second has no negative element and the third only zeros.
Tensor three_items(DType type, int64_t length) {
  std::vector<double> values(3 * length);
  std::fill_n(values.begin(), 2 * length, 1);
  values[length - 1] = -7, values[3] = 5, values[length + length / 2] = 100;
  return Tensor::of_reals(type, {3, 1, length}, values);
}

TEST(Extremes, TheHostAndADeviceFindThoseOfEachItem) {
  const auto runtime = std::make_shared<Runtime>(std::make_shared<FakeDevice>());
  const Ends wanted{{-7, 5}, {0, 100}, {0, 0}};
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f64, DType::i8, DType::i16}) {
    const Size open(Symbol{0, 0, 1000, 16});
    DeviceExtremes on_device(DeviceExtremes::executable_for(runtime, {type, {3, 1, open}}));
    for (const int64_t length : {9, 64, 333}) {
      const Tensor tensor = three_items(type, length);
      std::vector<Extremes> found;
      find_extremes(view_of(tensor), found);
      EXPECT_EQ(ends_of(found), wanted) << name_of(type) << length;
      on_device.queue(view_of(tensor), nullptr);
      on_device.read(found);
      EXPECT_EQ(ends_of(found), wanted) << name_of(type) << length;
    }
  }
}

TEST(Extremes, ANanHidesNoOtherElement) {
  const Tensor tensor = three_items(DType::f32, 64);
  tensor.elements<float>()[19] = NAN;
  std::vector<Extremes> found;
  find_extremes(view_of(tensor), found);
  EXPECT_EQ(ends_of(found)[0], std::pair(-7.0, 5.0));
}

TEST(Extremes, ALookAtAPartStillMeetsEachItemAndEachOfItsPlanes) {
  constexpr int64_t plane = 224 * 224;
  std::vector<double> values(4 * 3 * plane, 1);
  for (int64_t item = 0; item < 4; ++item)
    std::fill_n(&values[(item * 3 + item % 3) * plane], plane, 2 + item);
  std::vector<Extremes> found;
  const Tensor images = Tensor::of_reals(DType::f32, {4, 3, 224, 224}, values);
  find_extremes(view_of(images), found, 64 << 10);
  EXPECT_EQ(ends_of(found), (Ends{{0, 2}, {0, 3}, {0, 4}, {0, 5}}));
}

}  // namespace
}  // namespace ridgeline::testing
