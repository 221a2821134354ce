// One tactic of a layer with open sizes serves all their values, with one source and one packing.

#include <gtest/gtest.h>

#include <set>

#include "backends/cuda/jit/nvrtc.h"
#include "base/parallel.h"
#include "gpu.h"
#include "support/kernel_runner.h"

namespace ridgeline::cuda {
namespace {

using testing::KernelCase;

/// For each layer, its row at each of several batches and lengths.
std::vector<std::vector<KernelCase>> layers_at_many_sizes(Precision precision) {
  std::vector<std::vector<KernelCase>> layers;
  for (const auto& [batch, length] :
       {std::pair(1, 1), {1, 2}, {4, 1}, {1, 16}, {2, 7}, {1, 27}, {8, 64}, {3, 129}, {16, 256}}) {
    const std::vector<KernelCase> rows = testing::open_cases(precision, batch, length);
    layers.resize(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) layers[i].push_back(rows[i]);
  }
  return layers;
}

std::set<std::string> tactics_of(const Generator& generator, const std::vector<KernelCase>& layer) {
  const Route route;
  std::set<std::string> ids;
  for (const KernelCase& row : layer) {
    for (const Candidate& one : generator.offer(row.problem, {route}, {}).candidates)
      ids.insert(one.tactic.id());
  }
  return ids;
}

TEST(OpenSizes, ATacticHasOneSourceForAllOfThem) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    for (const std::vector<KernelCase>& layer : layers_at_many_sizes(precision)) {
      for (const Generator* generator : all_generators) {
        for (const std::string& id : tactics_of(*generator, layer)) {
          std::set<std::string> sources;
          for (const KernelCase& row : layer) {
            try {
              std::string all;
              for (const Stage& stage : generator->generate(row.problem, Tactic::from_id(id), {}).stages)
                all += stage.source;
              sources.insert(all);
            } catch (const UserError& error) {
              const bool for_few_rows = generator == &skinny_generator || generator == &decode_generator;
              EXPECT_TRUE(for_few_rows) << row.name << ": " << error.what();
            }
          }
          EXPECT_EQ(sources.size(), 1) << layer[0].name << " " << id << "\n"
                                       << *sources.begin() << *sources.rbegin();
        }
      }
    }
  }
}

TEST(OpenSizes, AllOurGemmsShareOneCopyOfTheWeights) {
  for (const std::vector<KernelCase>& layer : layers_at_many_sizes(Precision::fp16)) {
    const Route route;
    if (tma_generator.offer(layer[0].problem, {route}, {}).candidates.empty()) continue;
    std::set<std::string> packings;
    for (const KernelCase& row : layer) {
      for (const Generator* generator : {&skinny_generator, &tma_generator, &wgmma_generator}) {
        for (const Candidate& one : generator->offer(row.problem, {route}, {}).candidates)
          packings.insert(generator->generate(row.problem, one.tactic, {}).packings.at(Conv::w).name());
      }
    }
    EXPECT_EQ(packings.size(), 1) << layer[0].name;
  }
}

TEST(OpenSizes, FixedWidthsStayCompiledIn) {
  const Route route;
  for (const KernelCase& row : testing::open_cases(Precision::fp16, 1, 1)) {
    if (row.name != "open_1x1_norm_layer_fp16" && row.name != "open_1x1_pointwise_positions_fp16") continue;
    const Tactic tactic = generic_generator.offer(row.problem, {route}, {}).candidates.at(0).tactic;
    const std::string source = generic_generator.generate(row.problem, tactic, {}).stages[0].source;
    EXPECT_TRUE(source.find("<8, 1, true>") != std::string::npos) << source;
    EXPECT_TRUE(source.find("ANY_COLUMNS") == std::string::npos) << source;
  }
}

TEST(OpenSizes, EachProvidersFirstTacticCompiles) {
  std::vector<KernelCase> rows = testing::open_cases(Precision::fp16, 1, 2);
  for (const Precision precision : {Precision::fp32, Precision::tf32}) {
    std::ranges::copy_if(testing::open_cases(precision, 1, 2), std::back_inserter(rows),
                         [](const KernelCase& row) { return is_matrix_op(row.problem.op); });
  }
  parallel_for(rows.size(), available_threads(), [&](size_t i) {
    const Route route;
    for (const Generator* generator : all_generators) {
      const bool older = generator == &mma_generator;
      const Target target{.capability = older ? 80 : 90};
      const Offer offer = generator->offer(rows[i].problem, {route}, target);
      if (offer.candidates.empty()) continue;
      for (const Stage& stage :
           generator->generate(rows[i].problem, offer.candidates[0].tactic, target).stages)
        EXPECT_NO_THROW(compile_cubin(stage.source, target.capability)) << rows[i].name;
    }
  });
}

/// The case table runs the tactics that are offered for a size. Here they meet the other sizes.
TEST(OpenSizes, ATacticIsRightAtSizesThatItWasNotChosenFor) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  const Route route;
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16}) {
    const std::vector<KernelCase> small = testing::open_cases(precision, 1, 1),
                                  large = testing::open_cases(precision, 3, 37);
    for (const auto& [chosen, met] : {std::pair(&small, &large), {&large, &small}}) {
      for (size_t i = 0; i < small.size(); ++i) {
        for (const auto& provider : first_gpu()->providers()) {
          const bool serves_all = provider->name() != "skinny" && provider->name() != "decode" &&
                                  !provider->name().starts_with("cudnn");
          if (!serves_all || (precision == Precision::tf32 && provider->name() == "generated")) continue;
          const Offer offer = provider->offer((*chosen)[i].problem, {route}, int64_t{1} << 30, Depth::likely);
          if (offer.candidates.empty()) continue;
          EXPECT_EQ(testing::fault_of(*first_gpu(), (*met)[i], *provider, offer.candidates[0].tactic), "")
              << (*met)[i].name << " " << offer.candidates[0].tactic.id();
        }
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::cuda
