#include <gmock/gmock.h>

#include "check.h"
#include "fusion_nets.h"

namespace ridgeline::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string chained(FusionNet make, const std::string& route = "-fuse_chains=on") {
  Net net;
  make(net, 2, 9);
  return layers(net, "-precision=fp16 " + route, fusing_gpu());
}

TEST(Stems, TakeTheWorkBeforeThemAndAPoolAfter) {
  EXPECT_THAT(chained(pooled_stem), ::testing::StartsWith("fused_stem(pad cast conv+relu pool) "));
  EXPECT_THAT(chained(stem_of_bytes), ::testing::StartsWith("fused_stem(cast,mul,sub pad cast conv+silu) "));
  EXPECT_THAT(chained(pooled_stem, "-fuse_stem=off"), Not(HasSubstr("fused_stem")));
}

TEST(Stems, LeaveWhatOthersRead) {
  Net net;
  const V image = net.input({1, 3, 12, 12}) * 2.0, features = conv(sigmoid(image), 8);
  net.output(image).output(conv(features, 8)).output(conv(max_pool(features), 8));
  const std::string all = layers(net, "-precision=fp16", fusing_gpu());
  EXPECT_THAT(all, HasSubstr("fused_stem("));
  EXPECT_THAT(all, Not(HasSubstr("pool)")));
}

TEST(Chains, RunFromABottlenecksWindowToTheNextOnesFirstLayer) {
  EXPECT_THAT(chained(narrow_bottlenecks),
              HasSubstr("gemm_chain(conv+relu conv conv+relu conv+relu)x2 gemm_chain(conv+relu conv+relu) "));
}

TEST(Chains, StoreNoWideTensorThatOnlyTheirTailReads) {
  EXPECT_THAT(chained(feed_forward), HasSubstr("gemm_chain(matmul+gelu matmul) "));
}

TEST(Chains, HaveNoTwoLinksWithOneTensorOfWeights) {
  Net net;
  const V tied = net.weights({128, 64});
  const V wide = linear(relu(matmul(relu(net.input({9, 128})), tied)), 128);
  net.output(linear(sigmoid(matmul(relu(wide), tied)), 8));
  const Graph graph = lowered(net, "-precision=fp16 -fuse_chains=on", fusing_gpu()).graph;
  EXPECT_THAT(layers_of(graph), HasSubstr("gemm_chain"));
  EXPECT_THAT(layers_of(graph), Not(HasSubstr("gemm_chain(matmul+relu matmul+relu matmul+sigmoid)")));
}

TEST(Chains, AreMadeByDefaultOnlyOfRowsThatFillTheDevice) {
  const auto with_rows = [](int64_t rows) {
    Net net;
    feed_forward(net, 1, rows);
    DeviceInfo device = fusing_gpu();
    device.processors = 2;
    return layers(net, "-precision=fp16", device);
  };
  EXPECT_THAT(with_rows(256), HasSubstr("gemm_chain"));
  EXPECT_THAT(with_rows(255), Not(HasSubstr("gemm_chain")));
}

}  // namespace
}  // namespace ridgeline::test
