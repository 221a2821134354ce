// Fourier transforms, as a matmul by a constant.

#include <fmt/format.h>
#include <cmath>
#include <numbers>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

constexpr int64_t longest_transform = 4096;

struct Transform {
  int64_t length = 0;
  bool inverse = false, one_sided = false;

  int64_t half() const { return length / 2 + 1; }
  /// A one-sided inverse takes half a spectrum, and gives real numbers.
  bool to_real() const { return inverse && one_sided; }
  int64_t outputs() const { return one_sided && !inverse ? half() : length; }

  /// From `inputs` numbers of `parts` each, to the outputs' real and imaginary parts.
  Tensor matrix(int64_t inputs, int64_t parts) const {
    const Tensor result(DType::f64, {inputs * parts, outputs() * (to_real() ? 1 : 2)});
    double* next = result.elements<double>().data();
    for (int64_t row = 0; row < inputs * parts; ++row) {
      const int64_t i = row / parts;
      const bool mirrored = to_real() && i > 0 && 2 * i < length;
      const double weight = inverse ? (mirrored ? 2.0 : 1.0) / length : 1;
      for (int64_t k = 0; k < outputs(); ++k) {
        const double angle =
            (inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(i * k % length) / length;
        const double real = weight * std::cos(angle), imaginary = weight * std::sin(angle);
        *next++ = row % parts == 0 ? real : -imaginary;
        if (!to_real()) *next++ = row % parts == 0 ? imaginary : real;
      }
    }
    return result;
  }
};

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
  const Hash id = hash_of(fmt::format("dft {} {} {} {} {}", transform.length, transform.inverse,
                                      transform.one_sided, inputs, parts));
  const Constant matrix(DType::f64, {inputs * parts, transform.outputs() * out_parts}, id,
                        [=] { return transform.matrix(inputs, parts); });
  const ValueId rows =
      c.widened(c.reshape(c.slice(x, axis, 0, inputs), {count_between(shape, 0, axis), inputs * parts}));
  shape[axis] = transform.outputs(), shape.back() = out_parts;
  return c.cast(c.reshape(c.matmul(rows, c.cast(c.constant(matrix), c.type(rows))), shape), c.type(x));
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
  const ValueId starts = c.along(c.scaled(c.iota((samples - length) / step + 1), step), 0, 2);
  ValueId frames = c.gather(x, c.add(starts, c.iota(length)), 1);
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
