#pragma once

#include <utility>

#include "base/size.h"

// Where sizes hold symbols, what an operator demands of them cannot always be checked at once. It is assumed,
// and each call is checked against the assumptions.

namespace ridgeline {

/// False if `truth` is always 0. Unless it never is, the innermost `Assumptions` of this thread takes it.
bool assume(const Size& truth);
inline bool assume_equal(const Size& a, const Size& b) { return assume(is_equal(a, b)); }
inline bool assume_at_most(const Size& a, const Size& b) { return assume(is_at_most(a, b)); }
/// False too if their lengths differ.
bool assume_same(const Sizes& a, const Sizes& b);

/// Collects what this thread assumes while it lives.
class Assumptions {
 public:
  Assumptions();
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;
  ~Assumptions();

  /// Those since the last call.
  Sizes take() { return std::exchange(made_, {}); }

 private:
  friend bool assume(const Size& truth);
  Assumptions* outer_;
  Sizes made_;
};

}  // namespace ridgeline
