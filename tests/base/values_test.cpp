#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/tensor.h"
#include "base/text.h"

namespace ridgeline {
namespace {

using enum DType;

std::vector<double> through(DType type, const std::vector<double>& values) {
  return Tensor::of_reals(f32, {std::ssize(values)}, values).converted(type).reals();
}

TEST(Tensor, NarrowFloatsRoundTiesToEven) {
  EXPECT_EQ(through(f16, {2049, 2051, 65519, 65520, 0x1p-25, 0x3p-25}),
            (std::vector<double>{2048, 2052, 65504, INFINITY, 0, 0x1p-23}));
  EXPECT_EQ(through(bf16, {257, 259, -3.4e38}), (std::vector<double>{256, 260, -INFINITY}));
  EXPECT_TRUE(std::isnan(BFloat16(std::bit_cast<float>(0x7f800001U))));
  EXPECT_TRUE(std::isnan(through(f16, {NAN})[0]));
}

TEST(Tensor, EveryNarrowFloatSurvivesWidening) {
  for (const DType type : {f16, bf16}) {
    const Tensor all(type, {65536});
    const std::span<uint16_t> bits = all.elements<uint16_t>();
    for (size_t i = 0; i < bits.size(); ++i) bits[i] = i;
    const Tensor back = all.converted(f32).converted(type);
    for (size_t i = 0; i < bits.size(); ++i) {
      ASSERT_TRUE(back.elements<uint16_t>()[i] == i ||
                  (std::isnan(all.real_at(i)) && std::isnan(back.real_at(i))));
    }
  }
}

TEST(Tensor, FloatsTruncateAndSaturateToIntegers) {
  const Tensor x = Tensor::of_reals(f32, {6}, {1.9, -1.9, 300, NAN, 0x1p63, -INFINITY});
  EXPECT_EQ(x.converted(i8).integers(), (Shape{1, -1, 127, 0, 127, -128}));
  EXPECT_EQ(x.converted(u8).integers(), (Shape{1, 0, 255, 0, 255, 0}));
  EXPECT_EQ(x.integers(), (Shape{1, -1, 300, 0, INT64_MAX, INT64_MIN}));
  EXPECT_EQ(through(boolean, {0, -0.5, NAN}), (std::vector<double>{0, 1, 1}));
}

TEST(Tensor, IntegersWrapToIntegers) {
  EXPECT_EQ(Tensor::of_integers(i8, {2}, {200, -129}).integers(), (Shape{-56, 127}));
  EXPECT_EQ(Tensor::of_integers(boolean, {2}, {256, 0}).integers(), (Shape{1, 0}));
  EXPECT_EQ(Tensor::of_integers(u64, {}, {-1}).real_at(0), 0x1p64);
}

TEST(Tensor, IsAlignedAndSharesItsElements) {
  const Tensor x(f16, {2, 3});
  EXPECT_EQ(x.bytes().size(), 12);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(x.bytes().data()) % 64, 0);
  EXPECT_EQ(x.reshaped({6}).bytes().data(), x.bytes().data());
  EXPECT_THROW(Tensor::of_reals(f32, {2}, {1}), InternalError);
}

TEST(Tensor, FitsTheGapThatOneOfItsSizeLeft) {
  std::vector<Tensor> row(64);
  for (Tensor& tensor : row) tensor = Tensor(u8, {50000});
  for (size_t i = 32; i + 1 < row.size(); i += 8) {
    const std::byte* gap = std::exchange(row[i], {}).bytes().data();
    row[i] = Tensor(u8, {50000});
    EXPECT_EQ(row[i].bytes().data(), gap) << i;
  }
}

TEST(Shape, CountsStridesAndText) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(shape_text({}), "scalar");
  EXPECT_EQ(shape_text({1, 3}), "1x3");
  EXPECT_EQ(row_major_strides({2, 0, 4}), (Shape{4, 4, 1}));
  EXPECT_EQ(strides_in_order({2, 3, 4}, {2, 0, 1}), (Shape{3, 1, 6}));
  EXPECT_EQ(permuted({7, 8, 9}, {2, 0, 1}), (Shape{9, 7, 8}));
}

TEST(Shape, Broadcasts) {
  EXPECT_EQ(broadcast_shapes({3, 1}, {2, 1, 4}), (Shape{2, 3, 4}));
  EXPECT_EQ(broadcast_shapes({1}, {0}), Shape{0});
  EXPECT_EQ(broadcast_shapes({2}, {0}), std::nullopt);
  EXPECT_EQ(broadcast_strides({3, 1}, {5, 1}, {2, 3, 4}), (Shape{0, 5, 0}));
}

TEST(Hash, IsXxh3AndCombinesInOrder) {
  EXPECT_EQ(hash_of("").hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_NE(combine(hash_of("a"), hash_of("b")), combine(hash_of("b"), hash_of("a")));
}

TEST(Text, GlobsHaveOnlyTwoSpecialCharacters) {
  EXPECT_TRUE(glob_matches("*/conv?", "/layer.1/block/conv2"));
  EXPECT_FALSE(glob_matches("conv?", "conv"));
  EXPECT_TRUE(glob_matches("a[0]\\*", "a[0]\\b"));
  EXPECT_FALSE(glob_matches("a[0]", "a0"));
  EXPECT_TRUE(glob_matches("*\xff", "a\xff"));
}

TEST(Text, FindsTheNearestName) {
  EXPECT_EQ(nearest_name("presicion", {"streams", "precision", "select"}), "precision");
  EXPECT_EQ(nearest_name("x", {}), "");
}

TEST(Parallel, CallsEachIndexOnce) {
  std::vector<std::atomic<int>> calls(100);
  parallel_for(calls.size(), 4, [&](size_t i) { ++calls[i]; });
  for (const std::atomic<int>& count : calls) EXPECT_EQ(count, 1);
}

TEST(Parallel, PassesOnAnException) {
  const auto body = [](size_t i) {
    if (i == 50) throw UserError("index {}", i);
  };
  EXPECT_THROW(parallel_for(100, 4, body), UserError);
}

TEST(Float8, RoundsToTheNearestWithTiesToEvenAndSaturates) {
  const auto of_bits = [](int bits) {
    return static_cast<float>(std::bit_cast<Float8>(static_cast<uint8_t>(bits)));
  };
  EXPECT_EQ(of_bits(1), 0x1p-9F);
  EXPECT_EQ(of_bits(0x38), 1);
  EXPECT_EQ(of_bits(0xfe), -448);
  for (int bits = 0; bits < 0x7e; ++bits) {
    const float middle = (of_bits(bits) + of_bits(bits + 1)) / 2;
    EXPECT_EQ(Float8(-of_bits(bits)).bits, bits | 0x80);
    EXPECT_EQ(Float8(std::nextafter(middle, 0.0F)).bits, bits);
    EXPECT_EQ(Float8(middle).bits, bits + bits % 2);
    EXPECT_EQ(Float8(std::nextafter(middle, 500.0F)).bits, bits + 1);
  }
  EXPECT_EQ(static_cast<float>(Float8(INFINITY)), 448);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float8(NAN))));
}

}  // namespace
}  // namespace ridgeline
