// Maps out of functions of single elements, for the types that have no vector code of their own.
#if defined(RIDGELINE_CPU_MAPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RIDGELINE_CPU_MAPS_INL
#undef RIDGELINE_CPU_MAPS_INL
#else
#define RIDGELINE_CPU_MAPS_INL
#endif

#include <hwy/highway.h>

#include <cstring>

#include "backends/cpu/simd/routines.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {

/// Sets each `out[i]` to `element(i)`, in blocks that the compiler turns into the target's vectors.
template <class Out, class Element>
HWY_INLINE void fill(Out* out, int64_t count, Element element) {
  int64_t start = 0;
  for (; start + lanes <= count; start += lanes) {
    Out block[lanes];
    for (int64_t i = 0; i < lanes; ++i) block[i] = element(start + i);
    std::memcpy(out + start, block, sizeof(block));
  }
  for (; start < count; ++start) out[start] = element(start);
}

/// `Function` takes one, two or three operands.
template <class Out, class In, class Function>
void apply(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto *x = static_cast<const In*>(a), *y = static_cast<const In*>(b), *z = static_cast<const In*>(c);
  fill(static_cast<Out*>(out), count, [=](int64_t i) {
    if constexpr (std::is_invocable_v<Function, In>) {
      return Function()(x[i]);
    } else if constexpr (std::is_invocable_v<Function, In, In>) {
      return Function()(x[i], y[i]);
    } else {
      return Function()(x[i], y[i], z[i]);
    }
  });
}

template <class Out, class In = int64_t, class Function>
Map map_of(Function /*function*/) {
  return apply<Out, In, Function>;
}

}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
