#include "backends/cuda/jit/element_loop.h"

#include "backends/cuda/jit/settings.h"

namespace ridgeline::cuda {

ElementLoop::ElementLoop(Shape shape, const Shape& strides, const Tactic& tactic)
    : shape_(std::move(shape)),
      order_(dimension_order(shape_, {strides})),
      block_(power_setting(tactic, "block", 32, 1024)) {
  std::erase_if(order_, [&](int64_t axis) { return shape_[axis] == 1; });
  if (!order_.empty()) {
    inner_ = order_.back();
    lanes_ = vector_ = vector_within(power_setting(tactic, "vector", 1, 8), shape_[inner_]);
  }
  for (size_t axis = 0; axis < shape_.size(); ++axis) coordinates_.push_back(fmt::format("c{}", axis));
}

std::string ElementLoop::load(std::string_view name, const Operand& operand, const Shape& strides,
                              std::string_view offset, std::string_view to) const {
  return fmt::format("load{}({} + {}, {});\n", access_text(operand, strides, inner_, lanes_), name, offset,
                     to);
}

std::string ElementLoop::store(std::string_view name, const Operand& operand, const Shape& strides,
                               std::string_view offset, std::string_view from) const {
  return fmt::format("store{}({} + {}, {});\n", access_text(operand, strides, inner_, vector_), name, offset,
                     from);
}

Stage ElementLoop::finish(Source& source, std::string_view body, const Operand& output) const {
  source.bind_output("y");
  source.constant("L", lanes_);
  const std::string shifted =
      lanes_ == vector_ ? "" : fmt::format("const idx c{} = vector_start + lane;\n", inner_);
  const Shape strides = effective_strides(output);
  const std::string writing =
      store("y", output, strides, source.offset(shape_, strides, coordinates_), "result");
  return finish_bare(source, fmt::format("W result[V];\nUNROLL for (int lane = 0; lane < V; lane += L) {{\n"
                                         "W* const r = result + lane;\n{}{}}}\n{}",
                                         shifted, body, writing));
}

Stage ElementLoop::finish_bare(Source& source, std::string_view body) const {
  source.constant("V", vector_);
  const int64_t threads = element_count(shape_) / vector_;
  std::vector<std::string> values(shape_.size(), "0");
  int64_t below = 1;
  for (size_t i = order_.size(); i-- > 0;) {
    const int64_t step = order_[i] == inner_ ? vector_ : 1;
    const int64_t count = shape_[order_[i]] / step;
    const std::string wrap = i == 0 ? "" : fmt::format(" % {}", source.size_text(count));
    values[order_[i]] = fmt::format("thread / {}{} * {}", source.size_text(below), wrap, step);
    below *= count;
  }
  // Nothing else tells the outermost size, so shapes that differ only in that share a kernel.
  source.number("thread_count", threads);
  std::string text =
      "KERNEL {\nconst uidx thread = uidx(blockIdx.x) * BLOCK + threadIdx.x;\nif (thread >= "
      "uidx(thread_count)) return;\n";
  for (size_t axis = 0; axis < shape_.size(); ++axis)
    text += fmt::format("const idx c{} = {};\n", axis, values[axis]);
  if (lanes_ != vector_) text += fmt::format("const idx vector_start = c{};\n", inner_);
  text += fmt::format("await_inputs();\n{}}}\n", body);
  return source.finish(text, ceil_div(threads, block_), block_);
}

Shape effective_strides(const Operand& operand) {
  return broadcast_strides(operand.shape, operand.layout.strides, operand.shape);
}

}  // namespace ridgeline::cuda
