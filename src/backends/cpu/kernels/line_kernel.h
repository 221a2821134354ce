#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {

/// Calls `function(first, stride, length, out)` for each line of the input. `out` is the first element of the
/// output's line, which has `output_length` elements and the same stride.
template <class In, class Out, class Function>
KernelPointer line_kernel(Lines lines, int64_t output_length, int threads, Function function) {
  struct LineKernel final : HostKernel {
    LineKernel(Lines lines, int64_t output_length, int threads, Function function)
        : lines(lines), output_length(output_length), threads(threads), function(function) {}

    void run(const Arguments& arguments) const override {
      parallel_ranges(threads, lines.outer * lines.inner, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t inner = i % lines.inner;
          function(static_cast<const In*>(arguments.inputs[0]) + (i - inner) * lines.length + inner,
                   lines.inner, lines.length,
                   static_cast<Out*>(arguments.outputs[0]) + (i - inner) * output_length + inner);
        }
      });
    }

    Lines lines;
    int64_t output_length;
    int threads;
    Function function;
  };
  return std::make_shared<LineKernel>(lines, output_length, threads, function);
}

}  // namespace ridgeline::cpu
