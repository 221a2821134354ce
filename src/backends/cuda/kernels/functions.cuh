// The functions of a Pointwise program (see ops/operators/pointwise.h), on widened values. Integers wrap.

/// The float type in which a function of T is taken.
DEVICE f32 real(f32 x) { return x; }
template <class T>
DEVICE f64 real(T x) {
  return f64(x);
}

#define FUNCTION     \
  template <class T> \
  DEVICE T
#define PREDICATE    \
  template <class T> \
  DEVICE bool
#define OF_REAL(name, expression)     \
  FUNCTION name(T value) {            \
    using R = decltype(real(value));  \
    const R x = real(value);          \
    return convert<T>(R(expression)); \
  }

FUNCTION fn_add(T a, T b) {
  if constexpr (is_real<T>)
    return a + b;
  else
    return T(u64(a) + u64(b));
}
FUNCTION fn_sub(T a, T b) {
  if constexpr (is_real<T>)
    return a - b;
  else
    return T(u64(a) - u64(b));
}
FUNCTION fn_mul(T a, T b) {
  if constexpr (is_real<T>)
    return a * b;
  else
    return T(u64(a) * u64(b));
}
FUNCTION fn_neg(T x) {
  if constexpr (is_real<T>)
    return -x;
  else
    return fn_sub(T(0), x);
}
PREDICATE is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
FUNCTION fn_div(T a, T b) {
  if constexpr (is_real<T>)
    return a / b;
  else
    return b == 0 ? T(0) : is_minus_one(b) ? fn_neg(a) : T(a / b);
}
FUNCTION fn_fmod(T a, T b) {
  if constexpr (is_real<T>)
    return fmod(a, b);
  else
    return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}
FUNCTION fn_mod(T a, T b) {
  const T rest = fn_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}
FUNCTION fn_pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && !is_minus_one(base)) return 0;
    u64 result = 1;
    for (u64 factor = base, rest = exponent; rest != 0; rest >>= 1, factor *= factor) {
      if (rest & 1) result *= factor;
    }
    return T(result);
  }
}
FUNCTION fn_min(T a, T b) { return a != a || a < b ? a : b; }
FUNCTION fn_max(T a, T b) { return a != a || a > b ? a : b; }
FUNCTION fn_abs(T x) {
  if constexpr (is_real<T>)
    return fabs(x);
  else
    return x < 0 ? fn_neg(x) : x;
}
FUNCTION fn_sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }
FUNCTION fn_floor(T x) {
  if constexpr (is_real<T>)
    return floor(x);
  else
    return x;
}
FUNCTION fn_ceil(T x) {
  if constexpr (is_real<T>)
    return ceil(x);
  else
    return x;
}
FUNCTION fn_round(T x) {
  if constexpr (is_real<T>)
    return rint(x);
  else
    return x;
}
FUNCTION fn_relu(T x) { return x < 0 ? T(0) : x; }
DEVICE f32 fn_relu(f32 x) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}
FUNCTION fn_leaky_relu(T x, T slope) { return x < 0 ? fn_mul(slope, x) : x; }
FUNCTION fn_hard_sigmoid(T x, T a, T b) { return fn_min(fn_max(T(a * x + b), T(0)), T(1)); }

OF_REAL(fn_sqrt, sqrt(x))
OF_REAL(fn_exp, exp(x))
OF_REAL(fn_log, log(x))
OF_REAL(fn_erf, erf(x))
OF_REAL(fn_sin, sin(x))
OF_REAL(fn_cos, cos(x))
OF_REAL(fn_tanh, tanh(x))
OF_REAL(fn_asin, asin(x))
OF_REAL(fn_acos, acos(x))
OF_REAL(fn_atan, atan(x))
OF_REAL(fn_asinh, asinh(x))
OF_REAL(fn_acosh, acosh(x))
OF_REAL(fn_atanh, atanh(x))
OF_REAL(fn_sigmoid, 1 / (1 + exp(-x)))
OF_REAL(fn_silu, x / (1 + exp(-x)))
OF_REAL(fn_hard_swish, x* fn_hard_sigmoid(x, R(1.0 / 6), R(0.5)))
OF_REAL(fn_gelu, R(0.5) * x * (1 + erf(x * R(0.70710678118654752))))
OF_REAL(fn_gelu_tanh, x / (1 + exp(R(-1.5957691216057308) * (x + R(0.044715) * x * x * x))))
OF_REAL(fn_softplus, fn_relu(x) + log1p(exp(-fabs(x))))

// The hardware's approximations, good to a few parts in a million.
DEVICE f32 fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 fast_exp(f32 x) { return fast_exp2(x * 1.4426950409F); }
DEVICE f32 fast_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#if FAST_MATH
// Overloads win over the templates.
DEVICE f32 fn_exp(f32 x) { return fast_exp(x); }
DEVICE f32 fn_sigmoid(f32 x) { return fast_reciprocal(1 + fast_exp(-x)); }
DEVICE f32 fn_silu(f32 x) { return x * fn_sigmoid(x); }
DEVICE f32 fn_gelu_tanh(f32 x) { return x * fn_sigmoid(x * (1.5957691216F + 0.0713548163F * x * x)); }
/// The logarithm of the normal distribution's tail is fitted by a polynomial, which leaves GELU within 1e-6.
DEVICE f32 fn_gelu(f32 x) {
  const f32 t = fabsf(x);
  const f32 high = -0.0520933159F + t * (0.0071794102F + t * -0.000485575001F);
  const f32 tail = fast_exp2(-1.00000596F + t * (-1.15096629F + t * (-0.459661037F + t * high)));
  return x * (x < 0 ? tail : 1 - tail);
}
#endif

PREDICATE fn_equal(T a, T b) { return a == b; }
PREDICATE fn_less(T a, T b) { return a < b; }
PREDICATE fn_less_equal(T a, T b) { return a <= b; }
PREDICATE fn_is_nan(T x) { return x != x; }
PREDICATE fn_logical_not(T x) { return !x; }
PREDICATE fn_logical_and(T a, T b) { return a && b; }
PREDICATE fn_logical_or(T a, T b) { return a || b; }
PREDICATE fn_logical_xor(T a, T b) { return !a != !b; }
FUNCTION fn_bit_and(T a, T b) { return T(a & b); }
FUNCTION fn_bit_or(T a, T b) { return T(a | b); }
FUNCTION fn_bit_xor(T a, T b) { return T(a ^ b); }
FUNCTION fn_scramble(T x) {
  u64 bits = u64(x);
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return T(bits ^ bits >> 31);
}
FUNCTION fn_select(bool condition, T a, T b) { return condition ? a : b; }
