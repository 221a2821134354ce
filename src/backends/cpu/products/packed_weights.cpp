#include "backends/cpu/products/packed_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace ridgeline::cpu {
namespace {

struct alignas(64) LevelsHeader {
  /// What was taken from each level, to bring them as low as they go.
  int32_t lowest = 0;
  int32_t highest = 0;
};

const LevelsHeader& header_of(const Arguments& arguments) {
  return *static_cast<const LevelsHeader*>(arguments.inputs[PackedMatMul::levels]);
}

Tensor zero_elements(DType type, int64_t count) {
  Tensor zeros(type, {count});
  std::ranges::fill(zeros.bytes(), std::byte{0});
  return zeros;
}

/// A number for each group of each column, as a row for each group of each panel.
template <class T>
Tensor in_panels(const Tensor& numbers, int64_t width) {
  const int64_t columns = numbers.shape()[0], groups = numbers.shape()[1];
  Tensor packed = zero_elements(numbers.type(), round_up(columns, width) * groups);
  const T* from = numbers.elements<T>().data();
  for (int64_t column = 0; column < columns; ++column) {
    T* to = packed.elements<T>().data() + column / width * width * groups + column % width;
    for (int64_t group = 0; group < groups; ++group) to[group * width] = *from++;
  }
  return packed;
}

/// Eight nibbles in their order, as a panel's word has them.
uint32_t interleaved(uint32_t nibbles) {
  const auto spread = [](uint32_t four) {
    const uint32_t apart = (four | four << 8) & 0x00ff00ffU;
    return (apart | apart << 4) & 0x0f0f0f0fU;
  };
  return spread(nibbles & 0xffffU) | spread(nibbles >> 16) << 4;
}

}  // namespace

PackedWeights::PackedWeights(const Problem& problem)
    : depth_(problem.input(PackedMatMul::a)->shape.back()),
      columns_(problem.outputs[0].shape.back()),
      bits_(std::get<PackedMatMul>(problem.op).bits),
      group_(round_up(std::get<PackedMatMul>(problem.op).group, depth_multiple)),
      groups_(problem.input(PackedMatMul::steps)->shape[1]),
      width_(packed_routines().panel_columns) {}

int64_t PackedWeights::levels_offset() const {
  return int64_t{sizeof(LevelsHeader)} + round_up(count() * width_ * int64_t{sizeof(int32_t)}, 64);
}

std::string PackedWeights::name(size_t input) const {
  if (input == PackedMatMul::levels)
    return fmt::format("{} levels of {} bits in panels of {}", depth_, bits_, width_);
  return input >= PackedMatMul::steps ? fmt::format("groups in panels of {}", width_) : "";
}

Tensor PackedWeights::pack(size_t input, const Tensor& constant) const {
  if (input == PackedMatMul::levels) return pack_levels(constant);
  return input == PackedMatMul::steps ? in_panels<float>(constant, width_)
                                      : in_panels<int16_t>(constant, width_);
}

Tensor PackedWeights::pack_levels(const Tensor& levels) const {
  Tensor packed = zero_elements(DType::u8, levels_offset() + count() * panel_bytes());
  const std::span<const uint8_t> all = levels.elements<uint8_t>();
  uint8_t lowest = bits_ == 4 ? 0 : 255, highest = bits_ == 4 ? 15 : 0;
  if (bits_ == 8) {
    for (const uint8_t level : all) lowest = std::min(lowest, level), highest = std::max(highest, level);
  }
  std::byte* first = packed.bytes().data();
  new (first) LevelsHeader{lowest, highest - lowest};
  auto* sums = reinterpret_cast<int32_t*>(first + sizeof(LevelsHeader));
  const int64_t length = levels.shape()[1];
  std::vector<uint8_t> bytes(depth() * bits_ / 8);
  for (int64_t column = 0; column < columns_; ++column) {
    std::ranges::transform(all.subspan(column * length, length), bytes.begin(),
                           [&](uint8_t byte) { return static_cast<uint8_t>(byte - lowest); });
    if (bits_ == 4 && depth_ % 2 != 0) bytes[length - 1] &= 15;
    sums[column] = bits_ == 8 ? std::reduce(bytes.begin(), bytes.end(), 0)
                              : std::transform_reduce(bytes.begin(), bytes.end(), 0, std::plus<>(),
                                                      [](uint8_t two) { return two % 16 + two / 16; });
    auto* to = reinterpret_cast<uint32_t*>(first + levels_offset() + column / width_ * panel_bytes()) +
               column % width_;
    for (size_t i = 0; i < bytes.size(); i += sizeof(uint32_t), to += width_) {
      uint32_t word = 0;
      std::memcpy(&word, &bytes[i], sizeof word);
      *to = bits_ == 4 ? interleaved(word) : word;
    }
  }
  return packed;
}

PackedPanel PackedWeights::panel(const Arguments& arguments, int64_t index) const {
  const auto* first = static_cast<const uint8_t*>(arguments.inputs[PackedMatMul::levels]);
  const void* zeros =
      arguments.inputs.size() > PackedMatMul::zeros ? arguments.inputs[PackedMatMul::zeros] : nullptr;
  const int64_t place = index * groups_ * width_;
  return {.levels = first + levels_offset() + index * panel_bytes(),
          .steps = static_cast<const float*>(arguments.inputs[PackedMatMul::steps]) + place,
          .zeros = zeros != nullptr ? static_cast<const int16_t*>(zeros) + place : nullptr,
          .zero = (zeros != nullptr ? 0 : 1 << (bits_ - 1)) - header_of(arguments).lowest,
          .sums = reinterpret_cast<const int32_t*>(first + sizeof(LevelsHeader)) + index * width_,
          .bits = bits_,
          .depth = depth(),
          .group = group_};
}

bool PackedWeights::suit_pairs(const Arguments& arguments) { return header_of(arguments).highest <= 128; }

}  // namespace ridgeline::cpu
