#include "backends/cpu/kernels/copy.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {

Copy::Copy(const Operand& from, const Operand& to, int threads)
    : count_(element_count(to.shape)), element_size_(size_of(to.type)), threads_(threads) {
  if (from.type != to.type || from.layout.block != 0 || to.layout.block != 0 || !find_loops(from, to))
    general_ = std::make_unique<Elementwise>(Elementwise::copy(from, to, threads));
}

/// Nests the loops in the order of the output's memory. False if they would be too many, or slow.
bool Copy::find_loops(const Operand& from, const Operand& to) {
  size_t found = 0;
  for (size_t back = 1; back <= to.shape.size(); ++back) {
    if (to.shape.end()[-back] == 1) continue;
    if (found == most_loops) return false;
    const Loop loop{to.shape.end()[-back], stride_from_end(&from, back), to.layout.strides.end()[-back]};
    size_t place = found++;
    for (; place > 0 && std::abs(loops_[place - 1].to) > std::abs(loop.to); --place)
      loops_[place] = loops_[place - 1];
    loops_[place] = loop;
  }
  if (found == 0) loops_[0] = {1, 1, 1};
  depth_ = 1;
  for (size_t i = 1; i < found; ++i) {
    Loop& last = loops_[depth_ - 1];
    if (loops_[i].from == last.from * last.size && loops_[i].to == last.to * last.size) {
      last.size *= loops_[i].size;
    } else {
      loops_[depth_++] = loops_[i];
    }
  }
  // Elementwise works on tiles, which suit transposes and short rows.
  constexpr int64_t few_elements = 512, long_row = 48;
  return count_ <= few_elements || depth_ == 1 ||
         (std::abs(loops_[0].from) <= 1 && loops_[0].size >= long_row);
}

template <class T>
void Copy::copy_range(const T* from, T* to, int64_t begin, int64_t end) const {
  std::array<int64_t, most_loops> at{};
  for (int64_t rest = begin, i = 0; rest != 0; rest /= loops_[i++].size) at[i] = rest % loops_[i].size;
  const Loop row = loops_[0];
  for (int64_t count = 0; begin < end; begin += count) {
    const T* source = from;
    T* target = to;
    for (size_t i = 0; i < depth_; ++i) source += at[i] * loops_[i].from, target += at[i] * loops_[i].to;
    count = std::min(row.size - at[0], end - begin);
    if (row.from == 1 && row.to == 1) {
      // A Pointwise may copy onto its own input.
      std::memmove(target, source, count * sizeof(T));
    } else if (row.from == 0 && row.to == 1) {
      std::fill_n(target, count, T{*source});
    } else {
      for (int64_t i = 0; i < count; ++i) target[i * row.to] = source[i * row.from];
    }
    at[0] = 0;
    for (size_t i = 1; i < depth_ && ++at[i] == loops_[i].size; ++i) at[i] = 0;
  }
}

void Copy::run(const void* from, void* to) const {
  if (general_) return general_->run(from, to);
  parallel_ranges(threads_, count_, [&](int64_t begin, int64_t end, int /*thread*/) {
    with_bits_of_size(element_size_, [&]<class T>(T /*sample*/) {
      copy_range(static_cast<const T*>(from), static_cast<T*>(to), begin, end);
    });
  });
}

}  // namespace ridgeline::cpu
