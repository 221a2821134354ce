// Concat, Pad and Gather.

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

constexpr size_t max_pad_pieces = 1024;

/// Fills the output box by box, each with a strided copy.
class PiecesKernel final : public HostKernel {
 public:
  PiecesKernel(const Operand& output, size_t pieces, int threads)
      : box_(output), count_(element_count(output.shape)), threads_(threads) {
    pieces_.reserve(pieces);
  }

  /// Copies `from`, which starts `from_offset` elements into input `input`, to the box of its shape that
  /// starts `to_offset` elements into the output.
  void add(size_t input, const Operand& from, int64_t from_offset, int64_t to_offset) {
    const int64_t count = element_count(from.shape);
    if (count == 0) return;
    box_.shape = from.shape;
    // A thin piece is not worth waking the threads for.
    const int threads = count * 16 < count_ && count < 16384 ? 1 : threads_;
    pieces_.push_back({input, from_offset * static_cast<int64_t>(size_of(from.type)),
                       to_offset * static_cast<int64_t>(size_of(box_.type)), Copy(from, box_, threads)});
  }

  void add_fill(const Shape& shape, double value, int64_t to_offset) {
    filler_ = Tensor::of_reals(box_.type, {}, {value});
    add(from_filler, {{box_.type, shape}, {Shape(shape.size(), 0)}}, 0, to_offset);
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
    Copy copy;
  };

  /// The output, with the shape of the piece that was added last.
  Operand box_;
  int64_t count_;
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
    // The input itself is one stretch, and so is a constant on either side of it.
    if (to >= begin && to < begin + size) {
      stretches.back().count = std::min(begin + size, padded) - to;
      stretches.back().step = 1;
    } else if (!from) {
      stretches.back().count = (to < begin ? std::min(begin, padded) : padded) - to;
    }
    to += stretches.back().count - 1;
  }
  return stretches;
}

/// All of its operands are row-major, and the indices are i64.
class GatherKernel final : public HostKernel {
 public:
  GatherKernel(const Gather& op, const Problem& problem, int threads)
      : op_(op),
        lines_(problem.inputs[0]->shape, op.axis),
        data_strides_(op.elements ? row_major_strides(problem.inputs[0]->shape) : Shape{}),
        index_shape_(problem.inputs[1]->shape),
        index_count_(element_count(index_shape_)),
        element_size_(size_of(problem.outputs[0].type)),
        missing_(is_float(problem.outputs[0].type) ? ~uint64_t{0} : 0),
        threads_(threads) {}

  void run(const Arguments& arguments) const override {
    const int64_t count = op_.elements ? index_count_ : lines_.outer * index_count_;
    parallel_ranges(threads_, count, [&](int64_t begin, int64_t end, int) {
      with_bits_of_size(element_size_, [&]<class T>(T /*sample*/) { gather<T>(arguments, begin, end); });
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
    const int64_t run = op_.elements ? 1 : lines_.inner, length = lines_.length, inner = lines_.inner;
    // Within a row of the indices, the lines that they pick from lie evenly.
    const int64_t row = op_.elements ? index_shape_.back() : index_count_;
    const int64_t step = op_.elements && op_.axis + 1 != std::ssize(index_shape_) ? 1 : 0;
    T* to = static_cast<T*>(arguments.outputs[0]) + begin * run;
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, row - begin % row);
      const int64_t* picks = indices + begin % index_count_;
      const T* line = data + (op_.elements ? line_of_element(begin) : begin / row * length * inner);
      for (int64_t i = 0; i < count; ++i, to += run, line += step) {
        const int64_t index = picks[i] < 0 ? picks[i] + length : picks[i];
        if (index < 0 || index >= length) {
          std::fill_n(to, run, static_cast<T>(missing_));
          report(arguments.fault);
        } else if (run == 1) {
          *to = line[index * inner];
        } else {
          std::copy_n(line + index * inner, run, to);
        }
      }
    }
  }

  Gather op_;
  Lines lines_;
  Shape data_strides_, index_shape_;
  int64_t index_count_;
  size_t element_size_;
  /// What an index out of range gives: NaN in any float type, or else 0.
  uint64_t missing_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const Concat& op, const Problem& problem, const Schedule& schedule) {
  const Operand& output = problem.outputs[0];
  const auto kernel = std::make_shared<PiecesKernel>(output, problem.inputs.size(), schedule.threads);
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
  const auto kernel = std::make_shared<PiecesKernel>(output, pieces, schedule.threads);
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
  const DType type = problem.inputs[0]->type;
  return on_row_major(problem, {type, DType::i64}, type, schedule.threads, [&](const Problem& form) {
    return std::make_shared<GatherKernel>(op, form, schedule.threads);
  });
}

}  // namespace ridgeline::cpu
