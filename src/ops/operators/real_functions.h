#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ops/operators/pointwise.h"

// The arithmetic of the elementwise functions on doubles.

namespace ridgeline::ops {

inline double floored_mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline double gelu_by_tanh(double x) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-2 * inner));
}

/// Calls `body` with `fn` as a function of one, two or three doubles, whose type holds no state.
auto with_real_function(Fn fn, const auto& body) {
  using R = double;
  switch (fn) {
    case Fn::add: return body([](R a, R b) { return a + b; });
    case Fn::sub: return body([](R a, R b) { return a - b; });
    case Fn::mul: return body([](R a, R b) { return a * b; });
    case Fn::div: return body([](R a, R b) { return a / b; });
    case Fn::mod: return body([](R a, R b) { return floored_mod(a, b); });
    case Fn::fmod: return body([](R a, R b) { return std::fmod(a, b); });
    case Fn::pow: return body([](R a, R b) { return std::pow(a, b); });
    case Fn::min: return body([](R a, R b) { return a < b || std::isnan(a) ? a : b; });
    case Fn::max: return body([](R a, R b) { return a > b || std::isnan(a) ? a : b; });
    case Fn::neg: return body([](R x) { return -x; });
    case Fn::abs: return body([](R x) { return std::abs(x); });
    case Fn::sign: return body([](R x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
    case Fn::floor: return body([](R x) { return std::floor(x); });
    case Fn::ceil: return body([](R x) { return std::ceil(x); });
    case Fn::round: return body([](R x) { return std::nearbyint(x); });
    case Fn::sqrt: return body([](R x) { return std::sqrt(x); });
    case Fn::exp: return body([](R x) { return std::exp(x); });
    case Fn::log: return body([](R x) { return std::log(x); });
    case Fn::erf: return body([](R x) { return std::erf(x); });
    case Fn::sin: return body([](R x) { return std::sin(x); });
    case Fn::cos: return body([](R x) { return std::cos(x); });
    case Fn::asin: return body([](R x) { return std::asin(x); });
    case Fn::acos: return body([](R x) { return std::acos(x); });
    case Fn::atan: return body([](R x) { return std::atan(x); });
    case Fn::asinh: return body([](R x) { return std::asinh(x); });
    case Fn::acosh: return body([](R x) { return std::acosh(x); });
    case Fn::atanh: return body([](R x) { return std::atanh(x); });
    case Fn::tanh: return body([](R x) { return std::tanh(x); });
    case Fn::relu: return body([](R x) { return x < 0 ? 0 : x; });
    case Fn::leaky_relu: return body([](R x, R a) { return x < 0 ? a * x : x; });
    case Fn::sigmoid: return body([](R x) { return 1 / (1 + std::exp(-x)); });
    case Fn::hard_sigmoid: return body([](R x, R a, R b) { return std::clamp(a * x + b, 0.0, 1.0); });
    case Fn::silu: return body([](R x) { return x / (1 + std::exp(-x)); });
    case Fn::hard_swish: return body([](R x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); });
    case Fn::gelu: return body([](R x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
    case Fn::gelu_tanh: return body([](R x) { return gelu_by_tanh(x); });
    case Fn::softplus: return body([](R x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
    case Fn::equal: return body([](R a, R b) { return a == b; });
    case Fn::less: return body([](R a, R b) { return a < b; });
    case Fn::less_equal: return body([](R a, R b) { return a <= b; });
    case Fn::is_nan: return body([](R x) { return std::isnan(x); });
    case Fn::select: return body([](R c, R a, R b) { return c != 0 ? a : b; });
    default: throw InternalError("{} is not defined for floats", name_of(fn));
  }
}

}  // namespace ridgeline::ops
