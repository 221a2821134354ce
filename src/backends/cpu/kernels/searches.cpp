// Iota, NonZero and Suppress.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/ranking.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

class IotaKernel final : public HostKernel {
 public:
  IotaKernel(const Iota& op, int threads) : op_(op), threads_(threads) {}

  void run(const Arguments& arguments) const override {
    auto* out = static_cast<int64_t*>(arguments.outputs[0]);
    parallel_ranges(threads_, int64_t{op_.count}, [&](int64_t begin, int64_t end, int /*thread*/) {
      std::iota(out + begin, out + end, int64_t{op_.start} + begin);
    });
  }

 private:
  Iota op_;
  int threads_;
};

class NonZeroKernel final : public HostKernel {
 public:
  NonZeroKernel(const Shape& shape, int threads) : rows_(shape[0]), length_(shape[1]), threads_(threads) {}

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, rows_, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t row = begin; row < end; ++row) {
        static_cast<int64_t*>(arguments.outputs[NonZero::counts])[row] =
            find(static_cast<const uint8_t*>(arguments.inputs[0]) + row * length_, length_,
                 static_cast<int64_t*>(arguments.outputs[NonZero::places]) + row * length_);
      }
    });
  }

 private:
  static int64_t find(const uint8_t* flags, int64_t length, int64_t* places) {
    int64_t count = 0;
    // Each place is written, and kept only if its flag is set, since a branch on that would be mispredicted.
    const auto take = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        places[count] = i;
        count += flags[i] != 0 ? 1 : 0;
      }
    };
    int64_t next = 0;
    for (; next + 16 <= length; next += 16) {
      uint64_t words[2];
      std::memcpy(words, flags + next, sizeof(words));
      if ((words[0] | words[1]) != 0) take(next, next + 16);
    }
    take(next, length);
    std::fill(places + count, places + length, 0);
    return count;
  }

  int64_t rows_, length_;
  int threads_;
};

class SuppressKernel final : public HostKernel {
 public:
  SuppressKernel(const Suppress& op, const Problem& problem, int threads)
      : op_(op),
        items_(problem.outputs[0].shape[0]),
        classes_(problem.outputs[0].shape[1]),
        boxes_(problem.input(Suppress::scores)->shape[2]),
        room_(round_up(std::min(int64_t{op.room}, boxes_), lanes)),
        labelled_(problem.input(Suppress::labels) != nullptr),
        threads_(items_ * classes_ > 1 ? threads : 1) {}

  int64_t workspace_bytes() const override { return threads_ * scratch_bytes(); }

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, items_ * classes_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; ++row)
        suppress(arguments, row, advanced(arguments.workspace, thread, scratch_bytes()));
    });
  }

 private:
  using Entry = Keyed<uint32_t>;

  int64_t scratch_bytes() const {
    return round_up(room_ * box_floats * int64_t{sizeof(float)} + 2 * boxes_ * int64_t{sizeof(Entry)}, 64);
  }

  void suppress(const Arguments& arguments, int64_t row, void* scratch) const {
    const auto floats = [&](size_t input) { return static_cast<const float*>(arguments.inputs[input]); };
    const int64_t limit =
        std::min(int64_t{op_.room}, *static_cast<const int64_t*>(arguments.inputs[Suppress::most]));
    const float most_overlap = *floats(Suppress::most_overlap), bar = *floats(Suppress::least_score);
    const float* scores = floats(Suppress::scores) + row * boxes_;
    const float* corners = floats(Suppress::boxes) + row / classes_ * boxes_ * 4;
    const int64_t* labels =
        labelled_ ? static_cast<const int64_t*>(arguments.inputs[Suppress::labels]) + row * boxes_ : nullptr;
    auto* kept = static_cast<float*>(scratch);
    auto* entries = reinterpret_cast<Entry*>(kept + room_ * box_floats);
    size_t passed = 0;
    for (int64_t i = 0; i < boxes_; ++i) {
      entries[passed].index = static_cast<uint32_t>(i);
      passed += scores[i] > bar ? 1 : 0;
    }
    for (Entry& entry : std::span(entries, passed)) entry.key = ~sort_key(scores[entry.index]);

    int64_t* out = static_cast<int64_t*>(arguments.outputs[0]) + row * op_.room;
    int64_t count = 0;
    for (const Entry& entry : least_in_order(std::span(entries, passed), entries + boxes_, passed)) {
      if (count >= limit) break;
      const Corners given(corners + int64_t{entry.index} * 4, op_.centred);
      const float box[box_floats]{given.top, given.left, given.bottom, given.right, given.area()};
      int64_t other = routines_.first_overlap(box, kept, 0, count, most_overlap);
      while (other < count && labels != nullptr && labels[out[other]] != labels[entry.index])
        other = routines_.first_overlap(box, kept, other + 1, count, most_overlap);
      if (other < count) continue;
      float* block = kept + count / lanes * lanes * box_floats;
      if (count % lanes == 0) std::fill_n(block, lanes * box_floats, 0.F);
      for (int64_t i = 0; i < box_floats; ++i) block[i * lanes + count % lanes] = box[i];
      out[count++] = entry.index;
    }
    std::fill(out + count, out + op_.room, -1);
  }

  const RowRoutines& routines_ = row_routines();
  Suppress op_;
  /// `room_` is for the boxes that are kept, in whole blocks.
  int64_t items_, classes_, boxes_, room_;
  bool labelled_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const Iota& op, const Problem& problem, const Schedule& schedule) {
  return on_row_major(problem, {}, DType::i64, schedule.threads,
                      [&](const Problem&) { return std::make_shared<IotaKernel>(op, schedule.threads); });
}

KernelPointer make_kernel(const NonZero& /*op*/, const Problem& problem, const Schedule& schedule) {
  return on_row_major(problem, {DType::boolean}, DType::i64, schedule.threads, [&](const Problem& form) {
    return std::make_shared<NonZeroKernel>(form.inputs[0]->shape, schedule.threads);
  });
}

KernelPointer make_kernel(const Suppress& op, const Problem& problem, const Schedule& schedule) {
  using enum DType;
  require_rankable(problem.input(Suppress::scores)->shape[2]);
  return on_row_major(
      problem, {f32, f32, i64, f32, f32, i64}, i64, schedule.threads,
      [&](const Problem& form) { return std::make_shared<SuppressKernel>(op, form, schedule.threads); });
}

}  // namespace ridgeline::cpu
