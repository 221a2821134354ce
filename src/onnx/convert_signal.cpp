// Fourier transforms: a matmul by a constant if they are short, and else an FFT.

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/fourier.h"

namespace ridgeline::importer {
namespace {

constexpr int64_t longest_transform = int64_t{1} << 26;
/// With up to this many elements, one GEMM by the whole matrix is as quick as an FFT.
constexpr int64_t largest_direct_matrix = 180'000;

struct Transform {
  int64_t length = 0;
  bool inverse = false, one_sided = false;

  int64_t half() const { return length / 2 + 1; }
  /// A one-sided inverse takes half a spectrum, and gives real numbers.
  bool to_real() const { return inverse && one_sided; }
  Dft dft() const { return {length, one_sided && !inverse ? half() : length, inverse}; }
};

/// What an inverse multiplies each input by, as inputs,1. Half a spectrum stands for its mirror image too.
ValueId inverse_weights(Call& c, const Transform& transform, int64_t inputs) {
  const ValueId share = c.scalar(1.0 / static_cast<double>(transform.length), DType::f64);
  if (!transform.to_real()) return c.reshape(share, {1, 1});
  const ValueId mirrored = c.between(c.iota(inputs), 1, Size((transform.length - 1) / 2));
  return c.along(c.select(mirrored, c.scaled(share, 2), share), 0, 2);
}

/// From rows,inputs,parts to rows,outputs,`out_parts`.
ValueId transformed_rows(Call& c, ValueId x, const Transform& transform, int64_t out_parts) {
  const Dft dft = transform.dft();
  const Size rows = c.shape(x)[0];
  const int64_t inputs = c.shape(x)[1], parts = c.shape(x)[2];
  if (inputs == 0) return c.filled({rows, dft.outputs, out_parts}, 0, c.type(x));
  if (inputs * parts * dft.outputs * out_parts > largest_direct_matrix) {
    if (dft.inverse) x = c.mul(x, c.cast(inverse_weights(c, transform, inputs), c.type(x)));
    return c.moved(c.slice(fft(c, c.moved(x, 2, 1), dft), 1, 0, out_parts), 1, 2);
  }
  // The matrix takes in the weights and the order of the parts.
  ValueId matrix = c.transpose(c.slice(dft_matrix(c, dft, parts, inputs), 2, 0, out_parts), {1, 0, 3, 2});
  if (dft.inverse) matrix = c.mul(matrix, c.along(inverse_weights(c, transform, inputs), 0, 4));
  matrix = c.cast(c.reshape(matrix, {inputs * parts, dft.outputs * out_parts}), c.type(x));
  return c.matmul(c.reshape(x, {rows, inputs * parts}), matrix);
}

/// Transforms `x`, which is ...,N,parts, along N.
ValueId transformed(Call& c, ValueId x, const Transform& transform) {
  if (transform.length < 1 || transform.length > longest_transform) {
    throw UserError("its length is {}, but must be 1 to {}", transform.length, longest_transform);
  }
  Sizes shape = c.shape(x);
  const int64_t axis = c.rank(x) - 2, parts = shape.back(), out_parts = transform.to_real() ? 1 : 2;
  if (parts != 1 && parts != 2) throw UserError("the last dimension of {} must be 1 or 2", shape_text(shape));
  const int64_t inputs =
      std::min<int64_t>(shape[axis], transform.to_real() ? transform.half() : transform.length);
  const ValueId rows =
      c.widened(c.reshape(c.slice(x, axis, 0, inputs), {count_between(shape, 0, axis), inputs, parts}));
  shape[axis] = transform.dft().outputs, shape.back() = out_parts;
  return c.cast(c.reshape(transformed_rows(c, rows, transform, out_parts), shape), c.type(x));
}

/// From batch,samples,parts to batch,frames,length,parts. It gathers runs of `step` samples, so that the
/// indices are few.
ValueId framed(Call& c, ValueId x, int64_t length, int64_t step) {
  const Sizes shape = c.shape(x);
  step = std::min(step, shape[1].most());
  const Size frames = (shape[1] - length) / step + 1;
  const int64_t runs = ceil_div(length, step), spare = runs * step - length;
  x = c.slice(x, 1, 0, (frames - 1) * step + length);
  if (spare > 0) x = c.emit(Pad{.begin = Shape(3, 0), .end = {0, spare, 0}}, {x});
  x = c.reshape(x, {shape[0], frames + (runs - 1), shape[2] * step});
  x = c.gather(x, c.add(c.along(c.iota(frames), 0, 2), c.iota(runs)), 1);
  return c.slice(c.reshape(x, {shape[0], frames, runs * step, shape[2]}), 2, 0, length);
}

ValueId dft(Call& c) {
  const ValueId x = c.input(0, 2);
  const int64_t asked = c.opset() < 20   ? c.integer("axis", 1)
                        : c.has_input(2) ? c.known_integer(2, "axis")
                                         : -2;
  const int64_t axis = checked_axis(asked, c.rank(x)), last = c.rank(x) - 2;
  if (axis > last) throw UserError("its axis is the one of the real and imaginary parts");
  Transform transform{c.shape(x)[axis], c.flag("inverse"), c.flag("onesided")};
  if (transform.to_real()) transform.length = 2 * (transform.length - 1);
  if (c.has_input(1)) transform.length = c.known_integer(1, "dft_length");
  return c.moved(transformed(c, c.moved(x, axis, last), transform), last, axis);
}

ValueId short_time_transform(Call& c) {
  ValueId x = c.input(0, 2);
  if (c.rank(x) == 2) x = c.unsqueeze(x, 2);  // as PyTorch exports it
  const int64_t step = c.known_integer(1, "frame_step");
  const Size samples = c.shape(x)[1];
  const int64_t length = c.has_input(3)   ? c.known_integer(3, "frame_length")
                         : c.has_input(2) ? int64_t{c.shape(c.input(2, 1))[0]}
                                          : int64_t{samples};
  if (step < 1 || length < 1 || !assume_at_most(length, samples)) {
    throw UserError("frames of {}, {} apart, do not fit {} samples", length, step, samples);
  }
  if (c.rank(x) != 3)
    throw UserError("its signal has shape {}, but needs 3 dimensions", shape_text(c.shape(x)));
  ValueId frames = framed(c, x, length, step);
  if (c.has_input(2)) frames = c.mul(frames, c.reshape(c.input(2), {length, 1}));
  return transformed(c, frames, {length, false, c.flag("onesided", true)});
}

constexpr Converter signal_table[] = {
    {"DFT", dft},
    {"STFT", short_time_transform},
};

}  // namespace

std::span<const Converter> signal_converters() { return signal_table; }

}  // namespace ridgeline::importer
