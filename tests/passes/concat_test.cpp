#include <gtest/gtest.h>

#include "check.h"
#include "cuda/abilities.h"

namespace ridgeline::test {
namespace {

const Shape joined_image{2, 8, 6, 5};
const std::string in_fp16 = "-precision=fp16";

V concat(int64_t axis, const std::vector<V>& parts) { return parts[0].net->op(Concat{axis}, parts); }

DeviceInfo hopper() {
  DeviceInfo device = gpu();
  device.abilities = cuda::abilities(90);
  return device;
}

V branches(V x) { return conv(concat(1, {conv(x, 8), conv(x, 16, {.kernel = 1})}), 8); }

TEST(Concat, PartsThatAreRunsOfMemoryAreWrittenInPlace) {
  const auto stacked = [](V x) { return softmax(concat(0, {softmax(x), linear(x, 8)})); };
  EXPECT_EQ(layers({4, 8}, stacked, "", cpu()), "softmax matmul+bias softmax");
  EXPECT_EQ(layers({4, 8}, stacked, "-concat_views=off", cpu()), "softmax matmul+bias concat softmax");
}

TEST(Concat, ChannelsAreWrittenInPlaceOnlyByKernelsThatLeaveGaps) {
  const std::string joined = "copy conv+bias conv+bias concat conv+bias copy";
  EXPECT_EQ(layers(joined_image, branches, in_fp16, hopper()), "copy conv+bias conv+bias conv+bias copy");
  EXPECT_EQ(layers(joined_image, branches, in_fp16 + " -concat_views=dense", hopper()), joined);
  EXPECT_EQ(layers(joined_image, branches, "", hopper()), joined);
  EXPECT_EQ(layers(joined_image, branches, "", cpu()), joined);
}

TEST(Concat, OnePartMayBeCopiedButNotTwo) {
  EXPECT_EQ(layers({4, 8}, [](V x) { return concat(0, {x, softmax(x)}); }), "softmax copy");
  EXPECT_EQ(layers({4, 8}, [](V x) { return concat(0, {x, softmax(x), x}); }), "softmax concat");
}

TEST(Concat, ThoseOfADenseBlockAllLieInTheLast) {
  const auto dense = [](V x) {
    std::vector<V> parts{conv(x, 8)};
    for (int i = 0; i < 3; ++i) parts.push_back(conv(i == 0 ? parts[0] : concat(1, parts), 8));
    return conv(concat(1, parts), 8);
  };
  EXPECT_EQ(layers(joined_image, dense, in_fp16, hopper()),
            "copy conv+bias conv+bias conv+bias conv+bias conv+bias copy");
}

}  // namespace
}  // namespace ridgeline::test
