#include "ops/elements.h"
#include "base/layout.h"

#include <algorithm>
#include <cstring>

namespace ridgeline::ops {
namespace {

/// One dimension of a copy, with strides in bytes.
struct Loop {
  int64_t count = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// Goes by tiles, so that a transpose uses all of each cache line that it touches.
template <size_t size>
void copy_plane(const std::byte* from, std::byte* to, Loop rows, Loop columns) {
  if (columns.from == size && columns.to == size) {
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(to + row * rows.to, from + row * rows.from, columns.count * size);
    }
    return;
  }
  constexpr int64_t tile = 32;
  for (int64_t top = 0; top < rows.count; top += tile) {
    for (int64_t left = 0; left < columns.count; left += tile) {
      const int64_t right = std::min(left + tile, columns.count);
      for (int64_t row = top; row < std::min(top + tile, rows.count); ++row) {
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + row * rows.to + column * columns.to,
                      from + row * rows.from + column * columns.from, size);
        }
      }
    }
  }
}

void copy_loops(std::span<const Loop> loops, size_t size, const std::byte* from, std::byte* to) {
  if (loops.size() > 2) {
    for (int64_t i = 0; i < loops[0].count; ++i) {
      copy_loops(loops.subspan(1), size, from + i * loops[0].from, to + i * loops[0].to);
    }
    return;
  }
  switch (size) {
    case 1: return copy_plane<1>(from, to, loops[0], loops[1]);
    case 2: return copy_plane<2>(from, to, loops[0], loops[1]);
    case 4: return copy_plane<4>(from, to, loops[0], loops[1]);
    default: return copy_plane<8>(from, to, loops[0], loops[1]);
  }
}

/// At least two loops, as few as can be. The last writes nearest together. Unless it also reads in one run,
/// the one before it reads nearest together.
std::vector<Loop> plan_loops(const Shape& shape, int64_t size, const Shape& from, const Shape& to) {
  std::vector<Loop> given;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1) given.push_back({shape[i], from[i] * size, to[i] * size});
  }
  std::ranges::sort(given, [](const Loop& a, const Loop& b) { return std::abs(a.to) > std::abs(b.to); });
  std::vector<Loop> loops;
  for (const Loop& loop : given) {
    if (!loops.empty() && loops.back().from == loop.from * loop.count &&
        loops.back().to == loop.to * loop.count) {
      loops.back() = {loops.back().count * loop.count, loop.from, loop.to};
    } else {
      loops.push_back(loop);
    }
  }
  while (loops.size() < 2) loops.insert(loops.begin(), Loop{});
  if (loops.back().from != size) {
    const auto last = loops.end() - 1;
    const auto nearest = std::min_element(loops.begin(), last, [](const Loop& a, const Loop& b) {
      return std::abs(a.from) < std::abs(b.from);
    });
    std::rotate(nearest, nearest + 1, last);
  }
  return loops;
}

}  // namespace

void copy_strided(const Shape& shape, size_t size, const std::byte* from, const Shape& from_strides,
                  std::byte* to, const Shape& to_strides) {
  if (element_count(shape) == 0) return;
  copy_loops(plan_loops(shape, static_cast<int64_t>(size), from_strides, to_strides), size, from, to);
}

Tensor strided_part(const Tensor& tensor, const Shape& shape, const Shape& strides, int64_t first) {
  Tensor part(tensor.type(), shape);
  if (part.count() == 0) return part;
  const size_t size = size_of(tensor.type());
  copy_strided(shape, size, tensor.bytes().data() + first * size, strides, part.bytes().data(),
               row_major_strides(shape));
  return part;
}

Tensor pick(const Tensor& tensor, const Shape& shape, const std::vector<int64_t>& indices) {
  Tensor picked(tensor.type(), {std::ssize(indices)});
  const Shape strides = strides_within(tensor.shape(), shape);
  const size_t size = size_of(tensor.type());
  const std::byte* from = tensor.bytes().data();
  std::byte* to = picked.bytes().data();
  for (size_t i = 0; i < indices.size(); ++i) {
    std::memcpy(to + i * size, from + offset_of(indices[i], shape, strides) * size, size);
  }
  return picked;
}

int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (size_t i = shape.size(); i-- > 0; index /= shape[i]) offset += index % shape[i] * strides[i];
  return offset;
}

Shape strides_within(const Shape& shape, const Shape& target) {
  return broadcast_strides(shape, row_major_strides(shape), target);
}

Lines::Lines(const Shape& shape, int64_t axis) : length(shape[axis]) {
  for (int64_t i = 0; i < axis; ++i) outer *= shape[i];
  for (size_t i = axis + 1; i < shape.size(); ++i) stride *= shape[i];
}

template <class T>
void Reader::read(int64_t first, int64_t stride, std::span<T> to) const {
  with_type(type_, [&]<class Element>(Element) {
    if constexpr (std::is_floating_point_v<T> || std::is_integral_v<Element>) {
      const auto* from = reinterpret_cast<const Element*>(data_);
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 is a number, and its sign extends
      for (int64_t i = 0; i < std::ssize(to); ++i) to[i] = static_cast<T>(from[first + i * stride]);
    }
  });
}

template void Reader::read(int64_t, int64_t, std::span<double>) const;
template void Reader::read(int64_t, int64_t, std::span<uint64_t>) const;

Tensor transpose(const Tensor& x, const Shape& order) {
  const Shape shape = permuted(x.shape(), order);
  const Shape strides = permuted(row_major_strides(x.shape()), order);
  return is_row_major(shape, {strides}) ? x.reshaped(shape) : strided_part(x, shape, strides);
}

Tensor take(const Tensor& x, int64_t axis, const std::vector<int64_t>& indices, double fill) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(indices);
  Tensor result(x.type(), shape);
  if (result.count() == 0) return result;
  const Lines lines(x.shape(), axis);
  const Tensor filler = strided_part(Tensor::of_reals(x.type(), {}, {fill}), {lines.stride}, {0});
  const std::span<const std::byte> blank = filler.bytes();
  const std::byte* from = x.bytes().data();
  std::byte* to = result.bytes().data();
  for (int64_t outer = 0; outer < lines.outer; ++outer, from += lines.length * blank.size()) {
    for (const int64_t index : indices) {
      std::memcpy(to, index == outside ? blank.data() : from + index * blank.size(), blank.size());
      to += blank.size();
    }
  }
  return result;
}

}  // namespace ridgeline::ops
