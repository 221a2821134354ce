#include "backends/cuda/device/compare.h"

#include <array>

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t blocks = 512;

/// As in kernels/compare.cuh.
struct Tally {
  double error_squared, reference_squared, worst_gap;
  int64_t non_finite, worst;
};

}  // namespace

Stage comparison_stage(DType type, const Target& target) {
  const Problem problem{.outputs = {Operand{}}};
  Source source(problem, {}, target);
  source.bind("a", Slot::input(0), type);
  source.bind("b", Slot::input(1), type);
  source.bind("count", Slot::input(2), DType::i64);
  source.bind("tallies", Slot::workspace(), DType::u8);
  return source.finish(kernel_file("compare"), blocks, 256);
}

Difference Comparer::compare(const void* a, const void* b, DType type, int64_t count, cudaStream_t stream) {
  std::array<Tally, blocks> tallies{};
  if (!kernels_.contains(type)) kernels_.emplace(type, gpu_.load(comparison_stage(type, gpu_.target())));
  if (!tallies_) {
    count_ = device_.allocate(sizeof(count));
    tallies_ = device_.allocate(sizeof(tallies));
  }
  device_.upload(count_.get(), std::as_bytes(std::span(&count, 1)));
  kernels_.at(type).launch({.inputs = {a, b, count_.get()}, .workspace = tallies_.get()}, stream);
  device_.download(std::as_writable_bytes(std::span(tallies)), tallies_.get());

  Difference difference;
  double worst_gap = 0;
  for (const Tally& tally : tallies) {
    difference.error_squared += tally.error_squared;
    difference.reference_squared += tally.reference_squared;
    difference.non_finite += tally.non_finite;
    if (tally.worst_gap > worst_gap) worst_gap = tally.worst_gap, difference.worst = tally.worst;
  }
  return difference;
}

}  // namespace ridgeline::cuda
