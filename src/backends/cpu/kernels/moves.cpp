// Concat, Pad and Gather.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

constexpr size_t max_pad_pieces = 1024;

/// Fills the output box by box, each with a strided copy.
class PiecesKernel final : public HostKernel {
 public:
  PiecesKernel(Operand output, int threads) : output_(std::move(output)), threads_(threads) {}

  /// Copies `from`, which starts `from_offset` elements into input `input`, to the box of its shape that
  /// starts `to_offset` elements into the output.
  void add(size_t input, const Operand& from, int64_t from_offset, int64_t to_offset) {
    const int64_t count = element_count(from.shape);
    if (count == 0) return;
    Operand to = output_;
    to.shape = from.shape;
    // A thin piece is not worth waking the threads for.
    const int threads = count * 16 < element_count(output_.shape) && count < 16384 ? 1 : threads_;
    pieces_.push_back({input, from_offset * static_cast<int64_t>(size_of(from.type)),
                       to_offset * static_cast<int64_t>(size_of(to.type)),
                       Elementwise::copy(from, to, threads)});
  }

  void add_fill(const Shape& shape, double value, int64_t to_offset) {
    filler_ = Tensor::of_reals(output_.type, {}, {value});
    add(from_filler, {{output_.type, shape}, {Shape(shape.size(), 0)}}, 0, to_offset);
  }

  int launch_count() const override { return static_cast<int>(pieces_.size()); }

  void run(const Arguments& arguments) const override {
    for (const Piece& piece : pieces_) {
      const void* from = piece.input == from_filler ? filler_.bytes().data() : arguments.inputs[piece.input];
      piece.copy.run(advanced(from, piece.from_byte, 1), advanced(arguments.outputs[0], piece.to_byte, 1));
    }
  }

 private:
  static constexpr size_t from_filler = SIZE_MAX;
  struct Piece {
    size_t input;
    int64_t from_byte, to_byte;
    Elementwise copy;
  };

  Operand output_;
  int threads_;
  Tensor filler_;
  std::vector<Piece> pieces_;
};

/// A stretch of a padded axis that reads the input at `from`, `from + step`, ..., or else the pad's value.
struct Stretch {
  int64_t to = 0;
  int64_t count = 1;
  std::optional<int64_t> from;
  int64_t step = 0;
};

std::optional<int64_t> padded_index(Pad::Mode mode, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (mode == Pad::Mode::constant) return std::nullopt;
  if (mode == Pad::Mode::edge) return std::clamp<int64_t>(index, 0, size - 1);
  if (mode == Pad::Mode::wrap) return (index % size + size) % size;
  const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
  const int64_t phase = std::abs(index) % period;
  return phase < size ? phase : period - phase;
}

std::vector<Stretch> stretches_of(Pad::Mode mode, int64_t begin, int64_t size, int64_t padded) {
  std::vector<Stretch> stretches;
  for (int64_t to = 0; to < padded; ++to) {
    const std::optional<int64_t> from = padded_index(mode, to - begin, size);
    if (to != 0 && to != begin && stretches.back().from.has_value() == from.has_value()) {
      Stretch& last = stretches.back();
      if (from && last.count == 1) last.step = *from - *last.from;
      if (!from || *from == *last.from + last.count * last.step) {
        ++last.count;
        continue;
      }
    }
    stretches.push_back({.to = to, .from = from});
  }
  return stretches;
}

/// All of its operands are row-major, and the indices are i64.
class GatherKernel final : public HostKernel {
 public:
  GatherKernel(const Gather& op, const Problem& problem, int threads)
      : op_(op),
        lines_(problem.inputs[0]->shape, op.axis),
        data_strides_(row_major_strides(problem.inputs[0]->shape)),
        index_shape_(problem.inputs[1]->shape),
        index_count_(element_count(index_shape_)),
        element_size_(static_cast<int64_t>(size_of(problem.outputs[0].type))),
        missing_(
            Tensor::of_reals(problem.outputs[0].type, {}, {is_float(problem.outputs[0].type) ? NAN : 0})),
        threads_(threads) {}

  void run(const Arguments& arguments) const override {
    const int64_t count = op_.elements ? index_count_ : lines_.outer * index_count_;
    parallel_ranges(threads_, count, [&](int64_t begin, int64_t end, int) {
      if (element_size_ == 1) return gather<uint8_t>(arguments, begin, end);
      if (element_size_ == 2) return gather<uint16_t>(arguments, begin, end);
      if (element_size_ == 4) return gather<uint32_t>(arguments, begin, end);
      gather<uint64_t>(arguments, begin, end);
    });
  }

 private:
  /// Where the line of the data starts that element `index` of the indices picks from.
  int64_t line_of_element(int64_t index) const {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(index_shape_) - 1; axis >= 0; index /= index_shape_[axis--]) {
      if (axis != op_.axis) offset += index % index_shape_[axis] * data_strides_[axis];
    }
    return offset;
  }

  template <class T>
  void gather(const Arguments& arguments, int64_t begin, int64_t end) const {
    const auto* data = static_cast<const T*>(arguments.inputs[0]);
    const auto* indices = static_cast<const int64_t*>(arguments.inputs[1]);
    const int64_t run = op_.elements ? 1 : lines_.inner;
    T missing;
    std::memcpy(&missing, missing_.bytes().data(), sizeof(T));
    for (int64_t i = begin; i < end; ++i) {
      T* to = static_cast<T*>(arguments.outputs[0]) + i * run;
      int64_t index = indices[i % index_count_];
      if (index < 0) index += lines_.length;
      if (index < 0 || index >= lines_.length) {
        std::fill_n(to, run, missing);
        report(arguments.fault);
        continue;
      }
      const int64_t line =
          op_.elements ? line_of_element(i) : i / index_count_ * lines_.length * lines_.inner;
      std::copy_n(data + line + index * lines_.inner, run, to);
    }
  }

  Gather op_;
  Lines lines_;
  Shape data_strides_, index_shape_;
  int64_t index_count_, element_size_;
  Tensor missing_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const Concat& op, const Problem& problem, const Schedule& schedule) {
  const Operand& output = problem.outputs[0];
  const auto kernel = std::make_shared<PiecesKernel>(output, schedule.threads);
  int64_t start = 0;
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    kernel->add(i, *problem.inputs[i], 0, start * output.layout.strides[op.axis]);
    start += problem.inputs[i]->shape[op.axis];
  }
  return kernel;
}

KernelPointer make_kernel(const Pad& op, const Problem& problem, const Schedule& schedule) {
  const Operand& x = *problem.inputs[0];
  const Operand& output = problem.outputs[0];
  std::vector<std::vector<Stretch>> axes;
  size_t pieces = 1;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    axes.push_back(stretches_of(op.mode, op.begin[axis], x.shape[axis], output.shape[axis]));
    pieces *= axes.back().size();
    if (pieces > max_pad_pieces) throw UserError("the padding falls into over {} pieces", max_pad_pieces);
  }
  const auto kernel = std::make_shared<PiecesKernel>(output, schedule.threads);
  for (size_t piece = 0; piece < pieces; ++piece) {
    Operand from = x;
    int64_t from_offset = 0;
    int64_t to_offset = 0;
    bool reads = true;
    for (size_t axis = 0, rest = piece; axis < axes.size(); rest /= axes[axis++].size()) {
      const Stretch& stretch = axes[axis][rest % axes[axis].size()];
      reads = reads && stretch.from.has_value();
      from.shape[axis] = stretch.count;
      from.layout.strides[axis] *= stretch.step;
      from_offset += stretch.from.value_or(0) * x.layout.strides[axis];
      to_offset += stretch.to * output.layout.strides[axis];
    }
    if (reads) {
      kernel->add(0, from, from_offset, to_offset);
    } else {
      kernel->add_fill(from.shape, op.value, to_offset);
    }
  }
  return kernel;
}

KernelPointer make_kernel(const Gather& op, const Problem& problem, const Schedule& schedule) {
  Problem wanted = problem;
  const DType type = problem.inputs[0]->type;
  want_row_major(*wanted.inputs[0], type);
  want_row_major(*wanted.inputs[1], DType::i64);
  want_row_major(wanted.outputs[0], type);
  return staged(problem, wanted, std::make_shared<GatherKernel>(op, wanted, schedule.threads),
                schedule.threads);
}

}  // namespace ridgeline::cpu
