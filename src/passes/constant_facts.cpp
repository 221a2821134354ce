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

std::optional<ConstantFacts::Triangle> triangle_of(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2 || shape.back() < 2 || shape.back() != shape[shape.size() - 2]) return std::nullopt;
  const ConstantFacts::Triangle triangle{tensor.real_at(0), tensor.real_at(1)};
  const int64_t side = shape.back();
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    const bool seen = i % side <= i / side % side;
    if (tensor.real_at(i) != (seen ? triangle.seen : triangle.hidden)) return std::nullopt;
  }
  return triangle;
}

ConstantFacts scan(const Tensor& tensor) {
  ConstantFacts facts{.varies = std::vector<bool>(tensor.shape().size())};
  if (tensor.count() == 0) return facts;
  for (size_t axis = 0; axis < facts.varies.size(); ++axis) facts.varies[axis] = varies_along(tensor, axis);
  if (std::ranges::count(facts.varies, true) == 0) {
    facts.uniform = Tensor(tensor.type(), {});
    std::memcpy(facts.uniform->bytes().data(), tensor.bytes().data(), size_of(tensor.type()));
  } else {
    facts.triangle = triangle_of(tensor);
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
