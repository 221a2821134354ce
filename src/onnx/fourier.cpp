#include "onnx/fourier.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numbers>

namespace ridgeline::importer {
namespace {

/// A step costs a pass over the data, and a GEMM whose work grows with its radix.
constexpr int64_t largest_radix = 64;
/// Up to this, a prime factor is quicker by its matrix than by a convolution.
constexpr int64_t largest_prime_radix = 512;

/// The cosines and sines, as 2,rows,columns, of `dft`'s root of unity to the power row * column. With
/// `is_chirp` the power is half of the column's square.
ValueId roots_of_unity(Composer& c, const Dft& dft, int64_t rows, int64_t columns, bool is_chirp = false) {
  const Shape shape{2, rows, columns};
  const Hash id =
      hash_of(fmt::format("roots {} {} {} {} {}", dft.length, dft.inverse, rows, columns, is_chirp));
  const auto make = [=] {
    const Tensor table(DType::f64, shape);
    const std::span<double> elements = table.elements<double>();
    const int64_t period = is_chirp ? 2 * dft.length : dft.length, count = rows * columns;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t column = i % columns, power = (is_chirp ? column : i / columns) * column % period;
      const double angle = (dft.inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(power) / period;
      elements[i] = std::cos(angle), elements[count + i] = std::sin(angle);
    }
    return table;
  };
  return c.constant({DType::f64, shape, id, make});
}

/// i times the complex numbers whose parts lie along `axis`.
ValueId times_i(Composer& c, ValueId x, int64_t axis) {
  return c.concat({c.apply(Fn::neg, {c.slice(x, axis, 1, 1)}), c.slice(x, axis, 0, 1)}, axis);
}

/// `x` times the complex constant `factors`. Both have their parts along the last dimension but one.
ValueId complex_product(Composer& c, ValueId x, ValueId factors) {
  const int64_t axis = c.rank(x) - 2, own = c.rank(factors) - 2;
  const auto times = [&](ValueId a, ValueId constant) { return c.mul(a, c.cast(constant, c.type(x))); };
  if (c.shape(x)[axis] == 1) return times(x, factors);
  const ValueId sine = c.slice(factors, own, 1, 1);
  const ValueId straight = times(x, c.slice(factors, own, 0, 1));
  return c.add(straight, times(c.reversed(x, axis), c.concat({c.apply(Fn::neg, {sine}), sine}, own)));
}

/// With zeros at the end of its rows, up to `length`.
ValueId zero_filled(Composer& c, ValueId x, int64_t length) {
  const Size lacking = length - c.shape(x)[2];
  return lacking == 0 ? x : c.emit(Pad{.begin = Shape(3, 0), .end = {0, 0, lacking}}, {x});
}

/// The factor that the first step takes off, such that the steps are few and alike. 1 if there is none that
/// is small enough for a matrix.
int64_t first_radix(int64_t length) {
  const double steps = std::ceil(std::log2(length) / std::log2(largest_radix));
  const auto distance = [&](int64_t radix) { return std::abs(std::log2(radix) - std::log2(length) / steps); };
  int64_t best = 1;
  for (int64_t radix = 2; radix <= largest_prime_radix; ++radix) {
    if (length % radix == 0 && (best == 1 || distance(radix) < distance(best))) best = radix;
  }
  return best;
}

/// Whether matrices can take all of its prime factors.
bool has_small_factors(int64_t length) {
  for (int64_t factor = 2; factor <= largest_prime_radix; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

ValueId by_matrix(Composer& c, ValueId x, const Dft& dft) {
  const Sizes shape = c.shape(x);
  const int64_t depth = shape[1] * shape[2];
  const ValueId matrix = c.reshape(dft_matrix(c, dft, shape[1], shape[2]), {depth, 2 * dft.outputs});
  const ValueId rows = c.reshape(x, {shape[0], depth});
  return c.reshape(c.matmul(rows, c.cast(matrix, c.type(x))), {shape[0], 2, dft.outputs});
}

/// Cooley and Tukey's step. With each row folded to radix,rest, it transforms the columns, multiplies by the
/// twiddle factors, transforms the rows and transposes.
ValueId by_factors(Composer& c, ValueId x, const Dft& dft) {
  const int64_t radix = first_radix(dft.length), rest = dft.length / radix;
  const Size rows = c.shape(x)[0];
  const int64_t parts = c.shape(x)[1], height = ceil_div(int64_t{c.shape(x)[2]}, rest);
  const ValueId folded = c.reshape(zero_filled(c, x, height * rest), {rows, parts * height, rest});
  const ValueId matrix = c.transpose(dft_matrix(c, {radix, radix, dft.inverse}, parts, height), {3, 2, 0, 1});
  const ValueId columns = c.matmul(c.cast(c.reshape(matrix, {radix * 2, parts * height}), c.type(x)), folded);
  const ValueId twiddled = complex_product(c, c.reshape(columns, {rows, radix, 2, rest}),
                                           c.moved(roots_of_unity(c, dft, radix, rest), 0, 1));
  const int64_t kept = ceil_div(dft.outputs, radix);
  const ValueId inner = fft(c, c.reshape(twiddled, {rows * radix, 2, rest}), {rest, kept, dft.inverse});
  const ValueId ordered = c.moved(c.reshape(inner, {rows, radix, 2, kept}), 1, 3);
  return c.slice(c.reshape(ordered, {rows, 2, kept * radix}), 2, 0, dft.outputs);
}

/// Bluestein's form, for any length: a convolution with a chirp, which is done by FFTs of a handy length.
ValueId by_convolution(Composer& c, ValueId x, const Dft& dft) {
  const int64_t inputs = c.shape(x)[2], least = inputs + dft.outputs - 1;
  // It has four leading bits, so it is at most an eighth too long.
  const auto unit = std::max<int64_t>(std::bit_floor(static_cast<uint64_t>(least)) / 8, 1);
  const int64_t length = ceil_div(least, unit) * unit;
  const auto chirp = [&](int64_t count, bool inverse) {
    return c.reshape(roots_of_unity(c, {.length = dft.length, .inverse = inverse}, 1, count, true),
                     {1, 2, count});
  };
  // The filter's taps run from 1 - inputs to outputs - 1, and those before 0 wrap around.
  const ValueId early = c.reversed(c.slice(chirp(inputs, !dft.inverse), 2, 1, inputs - 1), 2);
  const ValueId filter =
      c.concat({zero_filled(c, chirp(dft.outputs, !dft.inverse), length - inputs + 1), early}, 2);
  const ValueId response = c.scaled(fft(c, filter, {length, length}), 1.0 / static_cast<double>(length));

  const ValueId spectrum = fft(c, complex_product(c, x, chirp(inputs, dft.inverse)), {length, length});
  const ValueId filtered = fft(c, complex_product(c, spectrum, response), {length, dft.outputs, true});
  return complex_product(c, filtered, chirp(dft.outputs, dft.inverse));
}

}  // namespace

ValueId dft_matrix(Composer& c, const Dft& dft, int64_t parts, int64_t inputs) {
  const ValueId of_reals = c.unsqueeze(c.moved(roots_of_unity(c, dft, inputs, dft.outputs), 0, 1), 0);
  return parts == 1 ? of_reals : c.concat({of_reals, times_i(c, of_reals, 2)}, 0);
}

ValueId fft(Composer& c, ValueId x, const Dft& dft) {
  if (dft.length <= largest_radix || first_radix(dft.length) == dft.length) return by_matrix(c, x, dft);
  return has_small_factors(dft.length) ? by_factors(c, x, dft) : by_convolution(c, x, dft);
}

}  // namespace ridgeline::importer
