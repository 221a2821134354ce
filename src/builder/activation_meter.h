#pragma once

#include <map>

#include "builder/distribution.h"
#include "runtime/heuristic.h"

namespace ridgeline {

/// Measures activations where they lie, by the device's own kernels. Reductions find each channel's ends and
/// sum, and a gather picks the elements that stand for the rest. Only those reach the host.
class ActivationMeter {
 public:
  /// Which elements of one activation are picked. Over all the samples they form one stream, and one is
  /// picked from each `stride` of it, so that it does not matter where one sample ends and the next begins.
  struct Stream {
    int64_t stride = 1;
    /// How many have passed.
    int64_t place = 0;
  };

  explicit ActivationMeter(Runtime& runtime);

  /// Queues the work, after all that the device has been given. The channels of `x` lie along `axis`.
  void measure(Operand x, const std::byte* first, int64_t axis, Stream& stream, Distribution& into);
  /// Waits for all that was queued, and adds it to the distributions.
  void flush();

 private:
  /// Floats among the results.
  struct Span {
    int64_t offset = 0, count = 0;
  };
  struct Pending {
    Distribution* into;
    int64_t rows, stride;
    /// With a stride of 1, `picked` holds the whole rows and the others are empty.
    Span picked, lows, highs, sums;
  };
  struct Buffer {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  std::byte* with_room(Buffer& buffer, int64_t bytes);
  /// Makes sure that the results have room for so many floats more.
  void reserve(int64_t floats);
  Span take(int64_t floats);
  std::byte* address_of(const Span& span) const {
    return results_.memory.get() + span.offset * sizeof(float);
  }
  void launch(const Problem& problem, std::vector<const void*> inputs, void* output);
  void copy(const Operand& x, const std::byte* first, const Layout& layout, void* to);
  Span reduce(Reduce::Kind kind, const Operand& x, const std::byte* first, const Shape& axes);
  Span pick(const Operand& x, const std::byte* first, const Stream& stream);

  Runtime& runtime_;
  Device& device_ = runtime_.device();
  Route route_;
  std::vector<std::pair<Problem, std::shared_ptr<const Kernel>>> kernels_;
  Buffer results_, dense_, indices_, workspace_;
  /// The floats of `results_` that are in use.
  int64_t used_ = 0;
  std::vector<Pending> pending_;
  std::vector<int64_t> places_;
  std::vector<float> downloaded_;
};

}  // namespace ridgeline
