#include "base/assume.h"

#include <algorithm>

namespace ridgeline {
namespace {

thread_local Assumptions* innermost = nullptr;

}  // namespace

Assumptions::Assumptions() : outer_(std::exchange(innermost, this)) {}
Assumptions::~Assumptions() { innermost = outer_; }

bool assume(const Size& truth) {
  if (truth.is_fixed()) return truth != 0;
  if (innermost != nullptr) innermost->made_.push_back(truth);
  return true;
}

bool assume_same(const Sizes& a, const Sizes& b) { return std::ranges::equal(a, b, assume_equal); }

}  // namespace ridgeline
