#pragma once

#include <string>

#include "ops/operators/pointwise.h"

// The inner loops, compiled by Highway for several instruction sets. Each getter gives those of the best one
// that this processor has. The kernels in ../kernels are plain C++ around them.

namespace ridgeline::cpu {

/// Every target's vector of floats divides this many.
inline constexpr int64_t lanes = 16;

/// "avx512", "avx2", ...
std::string vector_architecture();
std::string highway_version();

/// A matrix in memory. Strides count elements.
struct Tile {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  bool contiguous() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
};

/// One function of up to three runs of `count` elements. It may work up to the next multiple of `lanes`, and
/// `out` may be one of the operands. It may read an operand that it does not use, so repeat `a` for those.
using Map = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

/// These hold f32, f16, bf16, 8-bit, 16-bit and boolean elements as floats. A boolean is 0 or 1.
struct ElementRoutines {
  /// Not for `input`, `constant` or `cast`.
  Map (*map)(Fn fn);
  /// The cast to f16, bf16, an 8- or 16-bit integer or boolean.
  Map (*cast)(DType to);
  /// From `tile` in memory to dense rows of floats.
  void (*load)(float* to, const void* from, DType type, const Tile& tile);
  void (*store)(void* to, const float* from, DType type, const Tile& tile);
};
const ElementRoutines& element_routines();

/// These hold the integer types but u64 as int64_t. Booleans are floats, as above.
struct IntegerRoutines {
  /// The result may have to be wrapped to a narrower type. Null if `fn` takes no integers.
  Map (*map)(Fn fn);
  Map (*wrap)(DType type);
  /// These truncate, and hold the result to the range of `type`.
  Map (*from_float)(DType type);
  Map (*from_double)(DType type);
  Map to_float, to_double;
  void (*load)(int64_t* to, const void* from, DType type, const Tile& tile);
  void (*store)(void* to, const int64_t* from, DType type, const Tile& tile);
};
const IntegerRoutines& integer_routines();

/// Doubles are loaded, stored and selected as the integers that have their bits.
struct DoubleRoutines {
  /// Not for `select`, nor for those that ElementRoutines leaves out. A comparison gives floats.
  Map (*map)(Fn fn);
  Map from_float, to_float, to_boolean;
};
const DoubleRoutines& double_routines();

/// NaN wins `max` and `min`.
enum class Fold : uint8_t { sum, max, min, product };

struct NormRow {
  float* out;
  const float* x;
  /// These may be null. With a residual, x + residual is written to `sum`, which may be `out`.
  const float* residual;
  float* sum;
  const float* scale;
  const float* bias;
  int64_t count;
  float epsilon;
  bool centre;
};
/// A row's mean, or 0 unless it is centred, and the sum of its squared distances from that.
struct Moments {
  double mean, squares;
};

/// A box is its top, left, bottom, right and area.
inline constexpr int64_t box_floats = 5;

/// These touch only the elements named. Unless noted, the output may be the input.
struct RowRoutines {
  /// A norm's two halves. The first adds the residual.
  Moments (*moments)(const NormRow& row);
  void (*normalise)(const NormRow& row, double mean, double variance);
  /// Both, for that row and those that follow it in memory.
  void (*norm_rows)(const NormRow& first, int64_t rows);
  /// The nearest levels of `type`, which is i8 or u8, to x * scales + zeros, as floats. `zeros` may be null.
  void (*levels)(float* out, const float* x, const float* scales, const float* zeros, int64_t count,
                 DType type);
  void (*softmax)(float* out, const float* x, int64_t count, bool log);
  /// In place, along each column of a dense matrix.
  void (*softmax_columns)(float* x, int64_t rows, int64_t columns, bool log);
  double (*fold_row)(Fold fold, const float* x, int64_t count);
  /// Folds each column of `tile`, whose column stride is 1, into `totals`.
  void (*fold_columns)(Fold fold, float* totals, const float* x, const Tile& tile);
  /// Adds x to `totals`, and gives them as they then are, or if `exclusive` as they were.
  void (*accumulate)(float* out, double* totals, const float* x, int64_t count, bool exclusive);
  /// The place of the first NaN, or else of the first element that `fold`, which is max or min, would give.
  int64_t (*best_in_row)(Fold fold, const float* x, int64_t count);
  /// The same for each column of `tile`, whose column stride is 1 and whose rows are at most 2^24.
  void (*best_in_columns)(Fold fold, int64_t* places, const float* x, const Tile& tile);
  /// Writes the ascending places of some elements, among which are all that are as good as the `wanted` best
  /// by `fold`. Gives their number, or 0 if it cannot narrow them down. `places` has room for `count +
  /// lanes`.
  int64_t (*shortlist)(Fold fold, int32_t* places, const float* x, int64_t count, int64_t wanted);
  /// out[i] is the sum over t < taps of weights[t] * x[offsets[t] + i], or with no weights the largest
  /// x[offsets[t] + i]. `out` does not overlap x.
  void (*blend)(float* out, const float* x, const int64_t* offsets, const float* weights, int64_t taps,
                int64_t count);
  /// In each row of `tile`, whose column stride is 1, out[i] is the sum over t < taps of
  /// weights[t * count + i] * x[places[t * count + i]]. The rows of `out` are `count` apart.
  void (*blend_apart)(float* out, const float* x, const Tile& tile, const int32_t* places,
                      const float* weights, int64_t taps, int64_t count);
  /// out[r] is `factor` times the dot product of x with row r of `tile`, whose column stride is 1.
  void (*dots)(float* out, const float* x, const float* rows, const Tile& tile, float factor);
  bool (*has_nan)(const float* x, int64_t count);
  /// The first of the boxes from `begin` to `end` whose Corners::overlap with `box` is above `limit`, or
  /// `end`. They lie in whole blocks of `lanes`, each with a row for every float of a box.
  int64_t (*first_overlap)(const float* box, const float* boxes, int64_t begin, int64_t end, float limit);
};
const RowRoutines& row_routines();

/// c = a @ b, or c += a @ b with the product summed first. `a` has any strides. The elements of a row of b or
/// c are adjacent, and take a multiple of the room of `lanes` floats.
template <class T>
struct Product {
  T* c;
  const T* a;
  const T* b;
  int64_t rows, columns, depth;
  int64_t c_stride, a_row_stride, a_depth_stride, b_stride;
  bool accumulate;
};

/// One block of keys in a running softmax. Matrices are dense, with a column for each of `queries`, which is
/// a multiple of `lanes`.
struct SoftmaxBlock {
  /// Has `keys` rows. Each score becomes its exponential, relative to the query's new `largest`.
  float* scores;
  /// Has `width` rows, which are rescaled to the new `largest`, as `total` is.
  float* weighted;
  float* largest;
  float* total;
  int64_t keys, width, queries;
};

struct MatrixRoutines {
  void (*multiply)(const Product<float>& product);
  void (*multiply_doubles)(const Product<double>& product);
  void (*absorb)(const SoftmaxBlock& block);
  /// Adds `mask` to `scores`, or replaces those where it is at most `limit`. `count` is a multiple of
  /// `lanes`.
  void (*select)(float* scores, const float* mask, int64_t count, float limit);
  /// Multiplies column i of a dense matrix by factors[i]. `columns` is a multiple of `lanes`.
  void (*scale_columns)(float* matrix, const float* factors, int64_t rows, int64_t columns);
};
const MatrixRoutines& matrix_routines();

}  // namespace ridgeline::cpu
