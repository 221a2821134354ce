#pragma once

#include <array>

#include "backends/cpu/kernels/elementwise.h"

namespace ridgeline::cpu {

/// A copy between any strides, which may broadcast and cast. Most are plain loops, which cost next to nothing
/// to set up. Casts, blocked channels and large transposes go through Elementwise.
class Copy {
 public:
  Copy(const Operand& from, const Operand& to, int threads);

  void run(const void* from, void* to) const;

 private:
  /// With each side's stride.
  struct Loop {
    int64_t size, from, to;
  };
  static constexpr size_t most_loops = 6;

  bool find_loops(const Operand& from, const Operand& to);
  /// The elements from `begin` to `end`, in the order of the loops.
  template <class T>
  void copy_range(const T* from, T* to, int64_t begin, int64_t end) const;

  /// The innermost first.
  std::array<Loop, most_loops> loops_;
  size_t depth_ = 0;
  int64_t count_;
  size_t element_size_;
  int threads_;
  std::unique_ptr<const Elementwise> general_;
};

}  // namespace ridgeline::cpu
