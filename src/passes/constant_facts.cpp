#include "passes/constant_facts.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>

namespace ridgeline::passes {
namespace {

bool varies_along(const Tensor& tensor, size_t axis) {
  const size_t step = row_major_strides(tensor.shape())[axis] * size_of(tensor.type());
  const size_t run = step * tensor.shape()[axis];
  const std::span<const std::byte> bytes = tensor.bytes();
  for (size_t start = 0; start < bytes.size(); start += run) {
    if (std::memcmp(&bytes[start], &bytes[start] + step, run - step) != 0) return true;
  }
  return false;
}

std::optional<ConstantFacts::Band> band_of(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2 || shape.back() < 2 || shape.end()[-2] < 2) return std::nullopt;
  const int64_t rows = shape.end()[-2], columns = shape.back();
  // Each diagonal starts in the first column or in the first row.
  const auto on_diagonal = [&](int64_t right) {
    return tensor.real_at(right < 0 ? -right * columns : right);
  };
  const int64_t main = columns - rows;
  const double seen = on_diagonal(main);
  int64_t first = main, last = main;
  while (first > 1 - rows && on_diagonal(first - 1) == seen) --first;
  while (last < columns - 1 && on_diagonal(last + 1) == seen) ++last;
  const bool has_left = first > 1 - rows, has_right = last < columns - 1;
  if (last < 0 || (!has_left && !has_right)) return std::nullopt;
  const double hidden = on_diagonal(has_left ? first - 1 : last + 1);
  for (int64_t row = 0, count = tensor.count() / columns; row < count; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t right = column - row % rows;
      if (tensor.real_at(row * columns + column) != (right >= first && right <= last ? seen : hidden))
        return std::nullopt;
    }
  }
  return ConstantFacts::Band{seen, hidden, has_left ? std::optional(main - first) : std::nullopt,
                             has_right ? std::optional(last - main) : std::nullopt};
}

int64_t period_of(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const int64_t count = tensor.shape()[0];
  for (int64_t period = 2; 2 * period <= count; ++period) {
    const size_t run = bytes.size() / count * period;
    if (count % period == 0 && std::memcmp(bytes.data(), &bytes[run], bytes.size() - run) == 0) return period;
  }
  return count;
}

ConstantFacts scan(const Tensor& tensor) {
  ConstantFacts facts{.varies = std::vector<bool>(tensor.shape().size())};
  if (tensor.count() == 0) return facts;
  for (size_t axis = 0; axis < facts.varies.size(); ++axis) facts.varies[axis] = varies_along(tensor, axis);
  if (std::ranges::count(facts.varies, true) == 0) {
    facts.uniform = Tensor(tensor.type(), {});
    std::memcpy(facts.uniform->bytes().data(), tensor.bytes().data(), size_of(tensor.type()));
  } else {
    facts.band = band_of(tensor);
    if (facts.varies[0]) facts.period = period_of(tensor);
  }
  bool counts = true;
  double next = tensor.real_at(0);
  with_type(tensor.type(), [&]<class T>(T) {
    for (const T element : tensor.elements<T>()) {
      const auto value = static_cast<double>(element);
      facts.finite &= std::isfinite(value);
      facts.largest_whole =
          std::trunc(value) == value ? std::max(facts.largest_whole, std::abs(value)) : INFINITY;
      counts &= value == next++;
    }
  });
  if (counts) facts.counts_from = tensor.real_at(0);
  return facts;
}

}  // namespace

const ConstantFacts& facts_of(const Constant& constant) {
  static std::mutex mutex;
  static std::map<Hash, ConstantFacts> known;
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = known.find(constant.id()); found != known.end()) return found->second;
  }
  ConstantFacts facts = scan(constant.load());
  const std::scoped_lock lock(mutex);
  return known.try_emplace(constant.id(), std::move(facts)).first->second;
}

}  // namespace ridgeline::passes
