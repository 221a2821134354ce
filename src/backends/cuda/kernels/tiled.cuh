// Finds a weight among those that are packed for tma.cuh (see PackedTiles in jit/recipe.h), so that other
// kernels can share that copy. Given: TAP_BYTES, and the packing's TILED_SPAN, TILED_RUN, TILED_ROWS and
// TILED_GROUP_ROWS.

#include <tile/accumulator.cuh>

constexpr idx TILED_SPANS = (TAP_BYTES + TILED_SPAN - 1) / TILED_SPAN;

/// The address of element k of an output's taps and channels. Up to a multiple of 16 bytes, the next follow
/// it. Each group's outputs are counted from a multiple of TILED_GROUP_ROWS.
template <class T>
DEVICE const T* tiled_weight(const T* packed, uidx output, uidx k) {
  const uidx row = column_for<TILED_RUN>(output);
  const uidx swizzle = row / (128 / TILED_SPAN) % (TILED_SPAN / 16) * 16;
  const uidx tap = k / uidx(TAP_BYTES / sizeof(T)), byte = k % uidx(TAP_BYTES / sizeof(T)) * uidx(sizeof(T));
  const uidx line = (tap * TILED_SPANS + byte / TILED_SPAN) * TILED_ROWS + row;
  return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(packed) + u64(line) * TILED_SPAN +
                                    (byte % TILED_SPAN ^ swizzle));
}
