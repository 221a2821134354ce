// Each knob of the CUDA back end changes the kernels that some layer gets.

#include <gtest/gtest.h>

#include <set>

#include "backends/cuda/jit/generators.h"
#include "gpu.h"
#include "knobs/cuda_knobs.h"
#include "ops/activation.h"
#include "ops/infer.h"

namespace ridgeline::cuda {
namespace {

Operand tensor(const Shape& shape, DType type = DType::f16) {
  return {{type, shape}, Layout::row_major(shape)};
}
Operand image(const Shape& shape, DType type = DType::f16) {
  return {{type, shape}, Layout::channels_last(shape)};
}
Operand weights(const Shape& shape, DType type = DType::f16) {
  return {{type, shape}, Layout::row_major(shape), 16, true};
}

Problem layer(const Op& op, const std::vector<Operand>& inputs) {
  const TensorType y = infer_outputs(op, {inputs.begin(), inputs.end()})[0];
  const bool row_major = is_row_major(inputs[0].shape, inputs[0].layout);
  return {op,
          y.type == DType::f16 ? Precision::fp16 : Precision::fp32,
          {inputs.begin(), inputs.end()},
          {row_major ? tensor(y.shape, y.type) : image(y.shape, y.type)}};
}

Conv conv(int64_t pad, int64_t groups = 1) {
  return {{1, 1}, {1, 1}, {pad, pad}, {pad, pad}, groups, Activation{Activation::Kind::relu}.epilogue()};
}

struct Case {
  const Knob* knob;
  const char* value;
  Problem problem;
};

std::vector<Case> generated_cases() {
  const Problem sigmoid = layer(Pointwise::apply(Fn::sigmoid, {DType::f16}), {tensor({512, 1024})});
  const Problem linear = layer(MatMul{}, {tensor({4096, 512}), weights({512, 512})});
  const Problem unaligned = layer(MatMul{}, {tensor({4096, 516}), weights({516, 512})});
  const Operand heads = tensor({8, 12, 128, 64});
  const Problem attention = layer(Attention{}, {heads, heads, heads});
  return {{&knobs::vector_width, "2", sigmoid},
          {&knobs::block_size, "512", sigmoid},
          {&knobs::dependent_launch, "off", sigmoid},
          {&knobs::fast_math, "off", sigmoid},
          {&knobs::exact_sizes, "off", linear},
          {&knobs::wgmma, "off", unaligned},
          {&knobs::wgmma_split, "4", unaligned},
          {&knobs::wgmma_tile, "64", unaligned},
          {&knobs::wgmma_stages, "8", unaligned},
          {&knobs::tma, "off", linear},
          {&knobs::tma_columns, "64", linear},
          {&knobs::tma_tile, "64", linear},
          {&knobs::tma_teams, "2", linear},
          {&knobs::tma_stages, "3", linear},
          {&knobs::tma_pairs, "on", linear},
          {&knobs::tma_patches, "off", layer(conv(1), {image({8, 32, 56, 56}), weights({32, 32, 3, 3})})},
          {&knobs::weight_prefetch, "off", linear},
          {&knobs::row_threads, "512", layer(Norm{.axis = 1}, {tensor({4096, 768})})},
          {&knobs::reduce_split, "8", layer(Reduce{.axes = {2, 3}}, {image({8, 1152, 7, 7})})},
          {&knobs::depthwise_tile, "2", layer(conv(1, 96), {image({8, 96, 56, 56}), weights({96, 1, 3, 3})})},
          {&knobs::skinny_matmul, "off", layer(MatMul{}, {tensor({1, 512}), weights({512, 1000})})},
          {&knobs::attention_kernel, "plain", attention},
          {&knobs::attention_split, "4", attention},
          {&knobs::attention_keys, "32", attention},
          {&knobs::attention_warps, "1", attention}};
}

std::vector<Case> library_cases() {
  const Problem pointwise_conv = layer(conv(0), {image({2, 64, 28, 28}), weights({128, 64, 1, 1})});
  return {{&knobs::cublaslt_conv, "off", pointwise_conv},
          {&knobs::cublaslt_weights, "kn", pointwise_conv},
          {&knobs::library_epilogue, "off", pointwise_conv}};
}

/// The source of the first kernels that the generators offer.
std::string generated_source(const Problem& problem, const Route& route) {
  for (const Generator* generator : all_generators) {
    const Offer offer = generator->offer(problem, {route}, {});
    if (offer.candidates.empty()) continue;
    std::string source;
    for (const Stage& stage : generator->generate(problem, offer.candidates[0].tactic, {}).stages)
      source += stage.source;
    return source;
  }
  return "";
}

std::vector<std::string> offered_tactics(const Problem& problem, const Route& route) {
  std::vector<std::string> ids;
  for (const auto& provider : first_gpu()->providers()) {
    for (const Candidate& candidate :
         provider->offer(problem, {route}, int64_t{1} << 30, Depth::all).candidates) {
      ids.push_back(candidate.tactic.id());
    }
  }
  return ids;
}

TEST(CudaKnobs, ChangeTheGeneratedKernels) {
  for (const auto& [knob, value, problem] : generated_cases()) {
    EXPECT_TRUE(generated_source(problem, Route()) != generated_source(problem, Route().with(*knob, value)))
        << knob->name;
  }
}

TEST(CudaKnobs, ChangeTheLibraryKernels) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  for (const auto& [knob, value, problem] : library_cases()) {
    EXPECT_NE(offered_tactics(problem, Route()), offered_tactics(problem, Route().with(*knob, value)))
        << knob->name;
  }
}

TEST(CudaKnobs, WithoutExactSizesTheLibrariesEpiloguesAreShared) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  const Problem problem = layer(conv(0), {image({2, 64, 28, 28}), weights({128, 64, 1, 1})});
  std::set<std::string> sharing;
  for (const std::string& id : offered_tactics(problem, Route().with(knobs::exact_sizes, "off"))) {
    if (const Tactic tactic = Tactic::from_id(id); tactic.get("any_size") != 0)
      sharing.insert(tactic.provider);
  }
  EXPECT_TRUE(sharing.contains("cublaslt"));
  EXPECT_TRUE(sharing.contains("cudnn_unfused"));
}

TEST(CudaKnobs, EachHasACase) {
  // On Hopper, the only Winograd engine that cuDNN has drops NaN, and so is never offered.
  std::set<const Knob*> covered{&knobs::cudnn_winograd};
  for (const auto& cases : {generated_cases(), library_cases()}) {
    for (const Case& one : cases) covered.insert(one.knob);
  }
#define RIDGELINE_KNOB(name, ...) EXPECT_TRUE(covered.contains(&knobs::name)) << #name;
#include "knobs/cuda.def"
}

}  // namespace
}  // namespace ridgeline::cuda
