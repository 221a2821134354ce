// What can be known of the generated kernels without a GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "backends/cuda/device/chores.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/nvrtc.h"
#include "backends/cuda/jit/stages.h"
#include "base/error.h"
#include "base/parallel.h"
#include "gpu.h"
#include "knobs/cuda_knobs.h"
#include "support/kernel_cases.h"

namespace ridgeline::cuda {
namespace {

const Route default_route;
const Target ampere{.capability = 86, .multiprocessors = 82, .shared_bytes = 99 * 1024};

std::vector<Problem> problems_in(std::vector<Precision> precisions) {
  return testing::kernel_case_problems({.kind = DeviceKind::cuda, .precisions = std::move(precisions)});
}

/// Whether Hopper's code has F2IP.U8.F32.RELU, which ptxas can emit and the GPU refuses.
bool packs_bytes_with_relu(const std::string& cubin) {
  std::array<uint64_t, 2> words{};
  for (size_t at = 0; at + sizeof(words) <= cubin.size(); at += sizeof(words)) {
    std::memcpy(words.data(), cubin.data() + at, sizeof(words));
    if ((words[0] & 0xfff) == 0x243 && (words[1] & 0x1c00) == 0xc00) return true;
  }
  return false;
}

/// Compiles the first choice for each problem.
void expect_to_compile(const std::vector<Problem>& problems, const Target& target,
                       const Route& route = default_route) {
  parallel_for(problems.size(), available_threads(), [&](size_t i) {
    for (const Generator* generator : all_generators) {
      const Offer offer = generator->offer(problems[i], {route}, target);
      if (offer.candidates.empty()) continue;
      for (const Stage& stage : generator->generate(problems[i], offer.candidates[0].tactic, target).stages) {
        try {
          const std::string cubin = compile_cubin(stage.source, target.capability);
          EXPECT_TRUE(cubin.starts_with("\177ELF"));
          EXPECT_FALSE(target.capability == 90 && packs_bytes_with_relu(cubin)) << problems[i].key();
        } catch (const Error& error) {
          ADD_FAILURE() << problems[i].key() << "\n" << error.what();
        }
      }
      return;
    }
    ADD_FAILURE() << "nothing takes " << problems[i].key();
  });
}

TEST(Generation, TheKernelsThatAreNoLayersCompile) {
  const std::vector<TensorType> outputs(201, {DType::f16, {3}});
  std::vector<Stage> stages = nan_spreading_recipe(outputs, {}).stages;
  ASSERT_EQ(stages.size(), 2);
  stages.push_back(hashing_stage(5, {}));
  for (const Stage& stage : stages) EXPECT_TRUE(compile_cubin(stage.source, 90).starts_with("\177ELF"));
}

TEST(Generation, EveryCaseCompilesForHopper) {
  expect_to_compile(problems_in({Precision::fp16, Precision::int8, Precision::fp8}), Target{});
}

TEST(Generation, EveryKindOfKernelCompilesForAmpere) {
  std::vector<Problem> problems = problems_in({Precision::fp32, Precision::bf16, Precision::int8});
  std::set<std::tuple<size_t, DType, const Generator*>> kinds;
  std::erase_if(problems, [&](const Problem& problem) {
    const auto takes = [&](const Generator* one) {
      return !one->offer(problem, {default_route}, ampere).candidates.empty();
    };
    return !kinds
                .emplace(problem.op.index(), problem.outputs[0].type,
                         *std::ranges::find_if(all_generators, takes))
                .second;
  });
  expect_to_compile(problems, ampere);
}

TEST(Generation, EveryOfferedTacticFitsItsProblemAndTheDevice) {
  for (const Problem& problem : problems_in({Precision::fp32, Precision::fp16, Precision::int8})) {
    for (const Generator* generator : all_generators) {
      for (const Candidate& candidate : generator->offer(problem, {default_route}, ampere).candidates) {
        for (const Stage& stage : generator->generate(problem, candidate.tactic, ampere).stages) {
          EXPECT_LE(stage.threads, 1024) << problem.key();
          EXPECT_LE(stage.shared_bytes, ampere.shared_bytes) << problem.key();
          EXPECT_GT(stage.blocks, 0) << problem.key();
          EXPECT_FALSE(stage.overlap) << "Ampere has no dependent launch";
        }
      }
    }
  }
}

TEST(Generation, TheCasesReachEveryFormOfThePersistentKernel) {
  for (const Precision precision : {Precision::fp16, Precision::int8, Precision::fp8}) {
    std::set<Shape> forms;
    for (const Problem& problem : problems_in({precision})) {
      for (const std::string& rows : knobs::tma_tile.values()) {
        const Route route = Route().with(knobs::tma_tile, rows);
        for (const auto& candidate : tma_generator.offer(problem, {route}, {}).candidates) {
          const Tactic& tactic = candidate.tactic;
          forms.insert({tactic.get("m"), tactic.get("teams")});
          EXPECT_LE(tma_generator.generate(problem, tactic, {}).stages[0].shared_bytes,
                    Target().shared_bytes);
        }
      }
    }
    EXPECT_EQ(forms.size(), 3 * 2) << name_of(precision);
  }
}

TEST(Generation, RefusesATacticThatDoesNotFit) {
  const Operand x{{DType::f32, {64}}, {{1}}};
  const Problem copy{.op = Pointwise::copy(DType::f32), .inputs = {x}, .outputs = {x}};
  EXPECT_THROW(generic_generator.generate(copy, Tactic::from_id("generated:vector=3,block=128"), {}),
               UserError);
  EXPECT_THROW(generic_generator.generate(copy, Tactic::from_id("generated:vector=4,block=0"), {}),
               UserError);
  EXPECT_THROW(flash_generator.generate(copy, Tactic::from_id("flash:warps=4,keys=64"), {}), UserError);
}

TEST(Generation, OnePlainAttentionKernelServesEveryBatchAndLength) {
  const auto stage_for = [](int64_t batch, int64_t length) {
    const Operand heads{{DType::f32, {batch, 4, length, 32}}, {{length * 128, 32, 128, 1}}};
    const Shape square{batch, 1, length, length};
    const Operand mask{{DType::f32, square}, Layout::row_major(square)};
    const Problem problem{.op = Attention{0.5}, .inputs = {heads, heads, heads, mask}, .outputs = {heads}};
    return generic_generator.generate(problem, {"generated"}, {}).stages[0];
  };
  const Stage small = stage_for(1, 8), large = stage_for(31, 511);
  EXPECT_EQ(small.source, large.source);
  EXPECT_NE(small.numbers, large.numbers);
}

TEST(Generation, ElementwiseAndRowKernelsServeAnyNumberOfRows) {
  const auto stage_for = [](const Op& op, const char* tactic, int64_t rows) {
    const Operand x{{DType::f32, {rows, 64}}, {{64, 1}}};
    return generic_generator.generate({.op = op, .inputs = {x}, .outputs = {x}}, Tactic::from_id(tactic), {})
        .stages[0];
  };
  for (const auto& [op, tactic] :
       {std::pair<Op, const char*>{Pointwise::copy(DType::f32), "generated:vector=4,block=128"},
        {Softmax{1}, "generated:vector=4,threads=16,block=128"}}) {
    const Stage small = stage_for(op, tactic, 3), large = stage_for(op, tactic, 1000);
    EXPECT_EQ(small.source, large.source);
    EXPECT_EQ(1000 * small.numbers.at(0), 3 * large.numbers.at(0));
  }
}

TEST(Generation, WithoutExactSizesOneTensorCoreKernelServesManyShapes) {
  const auto linear = [](int64_t rows) {
    const Operand x{{DType::f16, {rows, 64}}, {{64, 1}}}, w{{DType::f16, {64, 64}}, {{64, 1}}, 16, true};
    return Problem{MatMul{}, Precision::fp16, {x, w}, {x}};
  };
  const auto convolution = [](int64_t side) {
    const Shape image{side / 16, 64, side, side + 3}, filter{64, 64, 3, 3};
    const Operand x{{DType::f16, image}, Layout::channels_last(image)};
    const Operand w{{DType::f16, filter}, Layout::row_major(filter), 16, true};
    return Problem{Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}, Precision::fp16, {x, w}, {x}};
  };
  const auto attention = [](int64_t length) {
    const Operand heads{{DType::f16, {length / 16, 4, length, 32}}, {{length * 128, 32, 128, 1}}};
    return Problem{Attention{0.5}, Precision::fp16, {heads, heads, heads}, {heads}};
  };
  const Route open = Route().with(knobs::exact_sizes, "off");
  const std::pair<const Generator*, Problem (*)(int64_t)> kinds[] = {{&tma_generator, linear},
                                                                     {&tma_generator, convolution},
                                                                     {&wgmma_generator, linear},
                                                                     {&flash_generator, attention},
                                                                     {&wgmma_generator, convolution}};
  for (const auto& [generator, problem_of] : kinds) {
    const Tactic tactic = generator->offer(problem_of(64), {open}, {}).candidates.at(0).tactic;
    const Stage small = generator->generate(problem_of(64), tactic, {}).stages[0];
    const Stage large = generator->generate(problem_of(333), tactic, {}).stages[0];
    EXPECT_TRUE(small.source == large.source) << tactic.id();
    EXPECT_NE(small.numbers, large.numbers);
    EXPECT_TRUE(compile_cubin(small.source, 90).starts_with("\177ELF"));
  }
}

TEST(Generation, WithoutExactSizesOneLightKernelServesManyShapes) {
  const auto image = [](const Shape& shape) {
    return Operand{{DType::f32, shape}, Layout::channels_last(shape)};
  };
  const auto problems = [&](int64_t batch, int64_t side) {
    const Operand x = image({batch, 8, side, side + 2}), colours = image({batch, 3, side, side});
    const Operand planar{{DType::f32, colours.shape}, Layout::row_major(colours.shape)};
    const Operand table{{DType::f32, {100, 8}}, {{8, 1}}}, tokens{{DType::i64, {batch, side}}, {{side, 1}}};
    const Operand embedded{{DType::f32, {batch, side, 8}}, {{side * 8, 8, 1}}};
    Pointwise copy;
    copy.results = {copy.input(0, DType::f32)};
    const Pool pool{
        .kernel = {2, 2}, .strides = {2, 2}, .dilations = {1, 1}, .pads_begin = {0, 0}, .pads_end = {0, 0}};
    return std::vector<Problem>{
        {copy, Precision::fp32, {planar}, {colours}},
        {Gather{}, Precision::fp32, {table, tokens}, {embedded}},
        {pool, Precision::fp32, {x}, {image({batch, 8, side / 2, side / 2 + 1})}},
        {Reduce{Reduce::Kind::mean, {2, 3}}, Precision::fp32, {x}, {image({batch, 8, 1, 1})}}};
  };
  const Route open = Route().with(knobs::exact_sizes, "off");
  const std::vector<Problem> small = problems(2, 8), large = problems(5, 36);
  for (size_t i = 0; i < small.size(); ++i) {
    for (const Route* route : {&open, &default_route}) {
      for (const Candidate& one : generic_generator.offer(small[i], {*route}, {}).candidates) {
        const auto source = [&](const Problem& problem) {
          std::string all;
          for (const Stage& stage : generic_generator.generate(problem, one.tactic, {}).stages)
            all += stage.source;
          return all;
        };
        EXPECT_EQ(source(small[i]) == source(large[i]), route == &open) << i << " " << one.tactic.id();
      }
    }
  }
}

TEST(Generation, APoolsPaddedSizeMayPass32Bits) {
  const Shape line{1, 1, (int64_t{1} << 31) - 1};
  const Operand x{{DType::f16, line}, Layout::row_major(line)};
  const Pool pool{.kind = Pool::Kind::average,
                  .kernel = {3},
                  .strides = {1},
                  .dilations = {1},
                  .pads_begin = {1},
                  .pads_end = {1},
                  .count_padding = true};
  const Problem problem{pool, Precision::fp16, {x}, {x}};
  const Tactic tactic = generic_generator.offer(problem, {default_route}, {}).candidates.at(0).tactic;
  EXPECT_NE(generic_generator.generate(problem, tactic, {}).stages[0].source.find("< 2147483648;"),
            std::string::npos);
}

TEST(Generation, EveryLightCaseCompilesWithoutExactSizes) {
  const Route open = Route().with(knobs::exact_sizes, "off");
  std::vector<Problem> problems = problems_in({Precision::fp32});
  std::erase_if(problems, [&](const Problem& problem) {
    return generic_generator.offer(problem, {open}, {}).candidates.at(0).tactic.get("any_size") == 0;
  });
  ASSERT_FALSE(problems.empty());
  expect_to_compile(problems, Target{}, open);
}

TEST(Generation, WithoutExactSizesOneEpilogueServesAllSizesAndChannelCounts) {
  for (const auto layout_of : {Layout::channels_last, Layout::row_major}) {
    const auto epilogue = [&](const Shape& image, int64_t any_size) {
      const Shape filter{image[1], image[1], 1, 1};
      const Operand x{{DType::f32, image}, layout_of(image)}, w{{DType::f32, filter}, layout_of(filter)};
      const Operand bias{{DType::f32, {image[1]}}, {{1}}};
      const Problem problem{Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1}, Precision::fp32, {x, w, bias, x}, {x}};
      return epilogue_stage(Epilogue::of(problem), {problem, Tactic{"", {{"any_size", any_size}}}, Target{}});
    };
    const Shape small{2, 64, 4, 4}, large{3, 96, 128, 130};
    EXPECT_TRUE(epilogue(small, 1).source == epilogue(large, 1).source);
    EXPECT_FALSE(epilogue(small, 0).source == epilogue(large, 0).source);
    EXPECT_TRUE(compile_cubin(epilogue(small, 1).source, 90).starts_with("\177ELF"));
  }
}

TEST(Generation, DepthwiseTacticsComeFastestFirstByTheirModel) {
  const auto first_for = [](int64_t batch, int64_t side) {
    const Shape image{batch, 64, side, side}, filter{64, 1, 3, 3};
    const Operand x{{DType::f16, image}, Layout::channels_last(image)};
    const Operand w{{DType::f16, filter}, Layout::row_major(filter), 16, true};
    const Problem problem{Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 64}, Precision::fp16, {x, w}, {x}};
    const std::vector<Candidate> offered = depthwise_generator.offer(problem, {default_route}, {}).candidates;
    EXPECT_TRUE(std::ranges::is_sorted(offered, {}, &Candidate::predicted_ms));
    return offered.at(0);
  };
  const Candidate small = first_for(1, 8), large = first_for(32, 128);
  const auto share = [](const Candidate& one) { return one.tactic.get("vector") * one.tactic.get("tile"); };
  EXPECT_LT(share(small), share(large));
  EXPECT_LT(10 * small.predicted_ms, large.predicted_ms);
}

TEST(Generation, BlocksGrowOnlyWhereStartingThemWouldSetThePace) {
  const auto largest_block = [](const Op& op, const Shape& shape, const Route& route = default_route) {
    const Operand x{{DType::f16, shape}, Layout::row_major(shape)};
    int64_t largest = 0;
    for (const Candidate& one :
         generic_generator.offer({op, Precision::fp16, {x}, {x}}, {route}, {}).candidates)
      largest = std::max(largest, one.tactic.get("block"));
    return largest;
  };
  const Op copy = Pointwise::copy(DType::f16), softmax = Softmax{1};
  EXPECT_EQ(largest_block(copy, {1001, 49}), 256);
  EXPECT_EQ(largest_block(copy, {100001, 49}), 1024);
  EXPECT_EQ(largest_block(softmax, {2001, 49}), 128);
  EXPECT_EQ(largest_block(softmax, {100001, 49}), 1024);
  const Op pool = Pool{Pool::Kind::max, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  EXPECT_EQ(largest_block(pool, {64, 64, 49, 49}), 256);
  const Operand x{{DType::f16, {100001, 49}}, {{49, 1}}};
  const Problem concat{Concat{0}, Precision::fp16, {x}, {x}};
  EXPECT_EQ(generic_generator.offer(concat, {default_route}, {}).candidates.at(0).tactic.get("block"), 1024);
  const Route fixed = default_route.with(knobs::block_size, "64");
  for (const Op& op : {copy, softmax}) EXPECT_EQ(largest_block(op, {100001, 49}, fixed), 64);
}

TEST(Generation, HugeTensorsGetWideIndices) {
  const auto source_for = [](int64_t count) {
    const Operand x{{DType::u8, {count}}, {{1}}};
    const Problem copy{.op = Pointwise::copy(DType::u8), .inputs = {x}, .outputs = {x}};
    return generic_generator.generate(copy, Tactic::from_id("generated:vector=8,block=128"), {})
        .stages[0]
        .source;
  };
  EXPECT_NE(source_for(1 << 20).find("using idx = i32"), std::string::npos);
  EXPECT_NE(source_for(int64_t{1} << 33).find("using idx = i64"), std::string::npos);
}

}  // namespace
}  // namespace ridgeline::cuda
