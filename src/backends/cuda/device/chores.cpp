#include "backends/cuda/device/chores.h"

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

Recipe nan_spreading_recipe(const std::vector<TensorType>& outputs, const Target& target) {
  // A kernel's parameters may take 4 KiB.
  constexpr size_t most_outputs = 200;
  // The sizes count halves of floats, and so may need wide indices where the outputs do not.
  const Problem problem{.outputs = {{{DType::f32, {int64_t{1} << 40}}, {{1}}}}};
  Recipe recipe;
  for (size_t first = 0; first < outputs.size(); first += most_outputs) {
    Source source(problem, {"", {{"overlap", 1}}}, target);
    source.bind("met_nan", Slot::fault(), DType::i32);
    std::string calls;
    for (size_t i = first; i < std::min(outputs.size(), first + most_outputs); ++i) {
      source.bind(fmt::format("y{}", i), Slot::output(i), DType::u16);
      source.number(fmt::format("count{}", i), outputs[i].bytes() / 2);
      calls += fmt::format("fill(y{0}, count{0}); ", i);
    }
    source.define("FILL_ALL", calls);
    source.constant("LAST", first + most_outputs >= outputs.size() ? 1 : 0);
    recipe.stages.push_back(source.finish(kernel_file("spread_nan"), 1, 256));
  }
  return recipe;
}

Stage hashing_stage(int64_t pieces, const Target& target) {
  const Problem problem{.outputs = {Operand{}}};
  Source source(problem, {}, target);
  source.bind("pieces", Slot::input(0), DType::u8);
  source.bind("sums", Slot::output(0), DType::u64);
  return source.finish(kernel_file("hash"), pieces, 256);
}

Device::Hasher make_hasher(Gpu& gpu, Device& device, const std::vector<std::span<const std::byte>>& ranges) {
  /// As in kernels/hash.cuh.
  struct Piece {
    const std::byte* first;
    size_t bytes;
  };
  std::vector<Piece> pieces;
  for (const auto piece : in_pieces(ranges, size_t{1} << 17)) pieces.push_back({piece.data(), piece.size()});
  if (pieces.empty()) return [](Stream /*stream*/) { return Hash(); };
  const auto table = device.allocate(pieces.size() * sizeof(Piece));
  device.upload(table.get(), std::as_bytes(std::span(pieces)));
  const size_t bytes = pieces.size() * sizeof(uint64_t);
  return [&gpu, table, bytes, sums = device.allocate_shared(bytes),
          stage = gpu.load(hashing_stage(std::ssize(pieces), gpu.target()))](Stream stream) {
    const Selection selected = gpu.select();
    stage.launch({.inputs = {table.get()}, .outputs = {sums.get()}}, static_cast<cudaStream_t>(stream));
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
    return hash_of({sums.get(), bytes});
  };
}

}  // namespace ridgeline::cuda
