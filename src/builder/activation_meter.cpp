#include "builder/activation_meter.h"

#include <algorithm>

#include "base/strides.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline {
namespace {

/// The results are fetched when they fill this, or a sample ends.
constexpr int64_t usual_result_bytes = 16 << 20;
/// Each of them starts on a boundary that suits any kernel.
constexpr int64_t result_boundary = 256 / sizeof(float);
/// An item with this many rows is reduced alone, which gives the threads more to share and shortens the sums.
constexpr int64_t rows_of_a_large_item = 256;
/// Samples of many shapes would otherwise keep a kernel for each.
constexpr size_t most_meter_kernels = 1024;

Operand row_major_operand(DType type, const Shape& shape) {
  return {{type, shape}, Layout::row_major(shape)};
}

Layout with_innermost(const Shape& shape, int64_t axis) {
  Shape order = identity_order(shape.size());
  std::erase(order, axis);
  order.push_back(axis);
  return {strides_in_order(shape, order)};
}

}  // namespace

ActivationMeter::ActivationMeter(Runtime& runtime) : runtime_(runtime) {
  // A GPU then compiles a few kernels, and not some for each tensor.
  if (knobs::exact_sizes.acts_on(device_.info().kind)) route_ = route_.with(knobs::exact_sizes, "off");
}

std::byte* ActivationMeter::with_room(Buffer& buffer, int64_t bytes) {
  if (bytes > buffer.bytes) {
    device_.wait(nullptr);
    buffer = {};
    buffer = {runtime_.weights().allocate(bytes), bytes};
  }
  return buffer.memory.get();
}

void ActivationMeter::reserve(int64_t floats) {
  const int64_t bytes = floats * static_cast<int64_t>(sizeof(float));
  if (used_ * static_cast<int64_t>(sizeof(float)) + bytes <= results_.bytes) return;
  flush();
  with_room(results_, std::max(bytes, usual_result_bytes));
}

ActivationMeter::Span ActivationMeter::take(int64_t floats) {
  return {std::exchange(used_, used_ + round_up(floats, result_boundary)), floats};
}

void ActivationMeter::launch(const Problem& problem, std::vector<const void*> inputs, void* output) {
  auto known = std::ranges::find_if(kernels_, [&](const auto& entry) {
    return entry.first.inputs[0]->shape == problem.inputs[0]->shape && entry.first == problem;
  });
  if (known == kernels_.end()) {
    if (kernels_.size() == most_meter_kernels) device_.wait(nullptr), kernels_.clear(), runtime_.trim();
    known = kernels_.emplace(kernels_.end(), problem,
                             heuristic_choice(runtime_, {problem, {route_, {}}, {}}).kernel);
  }
  const Launch one{known->second,
                   {std::move(inputs), {output}, with_room(workspace_, known->second->workspace_bytes())}};
  device_.queue({&one, 1}, nullptr);
}

void ActivationMeter::copy(const Operand& x, const std::byte* first, const Layout& layout, void* to) {
  launch({.op = Pointwise::copy(x.type), .inputs = {x}, .outputs = {{{DType::f32, x.shape}, layout}}},
         {first}, to);
}

ActivationMeter::Span ActivationMeter::reduce(Reduce::Kind kind, const Operand& x, const std::byte* first,
                                              const Shape& axes) {
  Shape shape = x.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  const Span span = take(element_count(shape));
  launch({.op = Reduce{kind, axes}, .inputs = {x}, .outputs = {row_major_operand(DType::f32, shape)}},
         {first}, address_of(span));
  return span;
}

ActivationMeter::Span ActivationMeter::pick(const Operand& x, const std::byte* first, const Stream& stream) {
  const int64_t count = element_count(x.shape);
  places_.clear();
  for (int64_t part = stream.place / stream.stride; part * stream.stride < stream.place + count; ++part) {
    // A fixed place in each part could always meet the same channel or column.
    const auto within = static_cast<int64_t>((scrambled(part) >> 32) * stream.stride >> 32);
    if (const int64_t place = part * stream.stride + within - stream.place; place >= 0 && place < count)
      places_.push_back(place);
  }
  // One kernel then serves every sample of this shape.
  const int64_t picked = std::ssize(places_), most = count / stream.stride + 2;
  places_.resize(most);
  std::byte* indices = with_room(indices_, most * static_cast<int64_t>(sizeof(int64_t)));
  device_.queue_copy(indices, places_.data(), places_.size() * sizeof(int64_t), nullptr);
  const Span span = take(most);
  Operand elements = row_major_operand(x.type, {count});
  elements.alignment = x.alignment;
  launch({.op = Gather{},
          .inputs = {elements, row_major_operand(DType::i64, {most})},
          .outputs = {row_major_operand(DType::f32, {most})}},
         {first, indices}, address_of(span));
  return {span.offset, picked};
}

void ActivationMeter::measure(Operand x, const std::byte* first, int64_t axis, Stream& stream,
                              Distribution& into) {
  const int64_t count = element_count(x.shape), channels = x.shape[axis];
  if (count == 0) return;
  Pending pending{&into, count / channels, stream.stride};
  if (stream.stride == 1) {
    reserve(count + result_boundary);
    pending.picked = take(count);
    copy(x, first, with_innermost(x.shape, axis), address_of(pending.picked));
  } else {
    if (!is_dense(x.shape, x.layout)) {
      const Layout layout = with_innermost(x.shape, axis);
      copy(x, first, layout, with_room(dense_, count * static_cast<int64_t>(sizeof(float))));
      x = {{DType::f32, x.shape}, layout}, first = dense_.memory.get();
    }
    const bool by_item = axis > 0 && pending.rows / x.shape[0] >= rows_of_a_large_item;
    Shape axes = identity_order(x.shape.size());
    std::erase_if(axes, [&](int64_t one) { return one == axis || (by_item && one == 0); });
    reserve(3 * channels * (by_item ? x.shape[0] : 1) + count / stream.stride + 5 * result_boundary);
    pending.lows = reduce(Reduce::Kind::min, x, first, axes);
    pending.highs = reduce(Reduce::Kind::max, x, first, axes);
    pending.sums = reduce(Reduce::Kind::sum, x, first, axes);
    pending.picked = pick(x, first, stream);
  }
  stream.place += count;
  pending_.push_back(pending);
}

void ActivationMeter::flush() {
  device_.wait(nullptr);
  downloaded_.resize(std::max<size_t>(downloaded_.size(), used_));
  if (used_ > 0)
    device_.download(std::as_writable_bytes(std::span(downloaded_).first(used_)), results_.memory.get());
  const auto floats = [&](const Span& span) {
    return std::span(downloaded_).subspan(span.offset, span.count);
  };
  for (const Pending& one : pending_) {
    if (one.stride == 1) {
      one.into->add(floats(one.picked));
    } else {
      one.into->add_channels(floats(one.lows), floats(one.highs), floats(one.sums), one.rows);
      one.into->add_picked(floats(one.picked), one.stride);
    }
  }
  pending_.clear();
  used_ = 0;
}

}  // namespace ridgeline
