#include "base/layout.h"

#include <gtest/gtest.h>

namespace ridgeline {
namespace {

const Shape image{2, 8, 3, 5};

TEST(Layout, NamedLayoutsHaveTheirStrides) {
  EXPECT_EQ(Layout::row_major(image).strides, (Shape{120, 15, 5, 1}));
  EXPECT_EQ(Layout::channels_last(image).strides, (Shape{120, 1, 40, 8}));
  EXPECT_EQ(Layout::channels_last({2, 8}).strides, (Shape{8, 1}));
  EXPECT_EQ(Layout::blocked(image, 4), (Layout{{120, 60, 20, 4}, 4}));
}

TEST(Layout, ComparesPlacesRatherThanStrides) {
  EXPECT_FALSE(is_row_major(image, Layout::channels_last(image)));
  EXPECT_FALSE(is_channels_last(image, Layout::blocked(image, 4)));
  EXPECT_TRUE(is_channels_last(image, Layout::blocked(image, 8)));
  const Shape pixel{2, 8, 1, 1};
  EXPECT_TRUE(is_row_major(pixel, Layout::channels_last(pixel)));
  EXPECT_TRUE(is_row_major(pixel, Layout::blocked(pixel, 4)));
  EXPECT_TRUE(same_places({0, 3}, {{3, 1}}, {{1, 7}}));
}

TEST(Layout, DenseMeansNoGapsRepeatsOrReversals) {
  EXPECT_TRUE(is_dense(image, Layout::channels_last(image)));
  EXPECT_TRUE(is_dense(image, Layout::blocked(image, 4)));
  EXPECT_TRUE(is_dense({2, 1, 3}, {{1, 99, 2}}));
  EXPECT_FALSE(is_dense({2, 3}, {{4, 1}}));
  EXPECT_FALSE(is_dense({2, 3}, {{0, 1}}));
  EXPECT_FALSE(is_dense({2, 3}, {{3, -1}}));
}

TEST(Layout, OrdersDimensionsByStride) {
  EXPECT_EQ(dimension_order(image, Layout::channels_last(image)), (Shape{0, 2, 3, 1}));
  EXPECT_EQ(dimension_order({2, 1, 3}, {{1, 99, -2}}), (Shape{2, 1, 0}));
}

TEST(Layout, ReachCoversEveryElement) {
  const Reach reversed = reach_of({3, 4}, {{-10, 2}});
  EXPECT_EQ(reversed.begin, -20);
  EXPECT_EQ(reversed.end, 7);
  EXPECT_EQ(reach_of(image, Layout::blocked(image, 4)).end, 240);
  EXPECT_EQ(reach_of({}, {}).end, 1);
  EXPECT_EQ(reach_of({0, 4}, {{4, 1}}).end, 0);
}

TEST(Layout, SplitsChannels) {
  const SplitChannels plain = split_channels(image, Layout::row_major(image), 4);
  EXPECT_EQ(plain.shape, (Shape{2, 2, 3, 5, 4}));
  EXPECT_EQ(plain.strides, (Shape{120, 60, 5, 1, 15}));
  EXPECT_EQ(split_channels(image, Layout::blocked(image, 4), 4).strides, (Shape{120, 60, 20, 4, 1}));
  EXPECT_EQ(split_channels({2, 1, 3}, Layout::row_major({2, 1, 3}), 4).shape, (Shape{2, 1, 3, 1}));
}

}  // namespace
}  // namespace ridgeline
