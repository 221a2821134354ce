#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "ops/evaluate.h"

namespace ridgeline::testing {

inline Tensor floats(Shape shape, const std::vector<double>& values) {
  return Tensor::of_reals(DType::f32, std::move(shape), values);
}

inline Tensor longs(Shape shape, const std::vector<int64_t>& values) {
  return Tensor::of_integers(DType::i64, std::move(shape), values);
}

/// 1, 2, 3 and so on.
inline Tensor counting(Shape shape) {
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = i + 1;
  return floats(std::move(shape), values);
}

/// Whether the types and shapes are equal, and the elements too: floats to about six digits.
inline ::testing::AssertionResult matches(const Tensor& actual, const Tensor& expected) {
  bool same = actual.type() == expected.type() && actual.shape() == expected.shape();
  if (same && !is_float(expected.type())) same = actual.integers() == expected.integers();
  for (int64_t i = 0; same && i < expected.count(); ++i) {
    const double a = actual.real_at(i), b = expected.real_at(i);
    same =
        std::isfinite(b) ? std::abs(a - b) <= 1e-6 * std::abs(b) : a == b || (std::isnan(a) && std::isnan(b));
  }
  if (same) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "got " << name_of(actual.type()) << " " << shape_text(actual.shape()) << " "
         << (is_float(actual.type()) ? ::testing::PrintToString(actual.reals())
                                     : ::testing::PrintToString(actual.integers()));
}

inline ::testing::AssertionResult gives(const Op& op, const OptionalTensors& inputs, const Tensor& expected) {
  return matches(evaluate(op, inputs)[0], expected);
}

}  // namespace ridgeline::testing
