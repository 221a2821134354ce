#include "backends/cuda/jit/element_loop.h"

#include "backends/cuda/jit/settings.h"

namespace ridgeline::cuda {

ElementLoop::ElementLoop(Source& source, Extents sizes, const Extents& strides, const Tactic& tactic,
                         Vectors vectors)
    : source_(source),
      sizes_(std::move(sizes)),
      order_(order_of(sizes_, strides)),
      block_(power_setting(tactic, "block", 32, 1024)) {
  std::erase_if(order_, [&](int64_t axis) { return sizes_[axis].is(1); });
  if (!order_.empty()) inner_ = order_.back();
  if (!order_.empty() && vectors == Vectors::as_set)
    lanes_ = vector_ = vector_within(power_setting(tactic, "vector", 1, 8), sizes_[inner_].unit);
  coordinates_.reserve(sizes_.size());
  for (size_t axis = 0; axis < sizes_.size(); ++axis) coordinates_.push_back(text("c", axis));
}

ElementLoop::ElementLoop(Source& source, const Operand& output, const Tactic& tactic)
    : ElementLoop(source, sizes_of(output), strides_of(output), tactic) {}

std::string ElementLoop::load(const Source::Place& place, std::string_view to) const {
  return source_.access("load", place, inner_, lanes_, to) += ";\n";
}

std::string ElementLoop::store(const Source::Place& place, std::string_view from) const {
  return source_.access("store", place, inner_, vector_, from) += ";\n";
}

Stage ElementLoop::finish(std::string_view body, const Operand& output) const {
  source_.bind_output("y");
  source_.constant("L", lanes_);
  const std::string shifted =
      lanes_ == vector_ ? "" : text("const idx c", inner_, " = vector_start + lane;\n");
  const Extents strides = strides_of(output);
  const std::string writing = store({"y", output, strides, offset(strides)}, "result");
  return finish_bare(
      text("W result[V];\nUNROLL for (int lane = 0; lane < V; lane += L) {\n"
           "W* const r = result + lane;\n",
           shifted, body, "}\n", writing));
}

Stage ElementLoop::finish_bare(std::string_view body) const {
  source_.constant("V", vector_);
  const int64_t threads = count_of(sizes_).value / vector_;
  std::vector<std::string> values(sizes_.size(), "0");
  Extent below = 1;
  for (size_t i = order_.size(); i-- > 0;) {
    const int64_t step = order_[i] == inner_ ? vector_ : 1;
    const Extent count = sizes_[order_[i]] / step;
    const std::string wrap = i == 0 ? "" : text(" % ", source_.size_text(count));
    values[order_[i]] = text("thread / ", source_.size_text(below), wrap, " * ", step);
    below = below * count;
  }
  // Nothing else tells the outermost size, so shapes that differ only in that share a kernel.
  source_.number("thread_count", threads);
  std::string whole;
  whole.reserve(body.size() + 512);
  whole +=
      "KERNEL {\nconst uidx thread = uidx(blockIdx.x) * BLOCK + threadIdx.x;\nif (thread >= "
      "uidx(thread_count)) return;\n";
  for (size_t axis = 0; axis < sizes_.size(); ++axis)
    append_text(whole, "const idx c", axis, " = ", values[axis], ";\n");
  if (lanes_ != vector_) append_text(whole, "const idx vector_start = c", inner_, ";\n");
  append_text(whole, "await_inputs();\n", body, "}\n");
  return source_.finish(whole, ceil_div(threads, block_), block_);
}

}  // namespace ridgeline::cuda
