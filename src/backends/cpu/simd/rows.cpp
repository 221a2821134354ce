#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/routines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ridgeline::cpu::HWY_NAMESPACE {
namespace {

/// One vector's worth of a row, from `start`. A loop body is written once for both kinds.
struct Whole {
  int64_t start;

  HWY_INLINE V read(const float* row) const { return get(row + start); }
  HWY_INLINE void write(float* row, V value) const { put(row + start, value); }
  HWY_INLINE V padded(V value, float /*filler*/) const { return value; }
};
struct Partial {
  int64_t start;
  size_t count;

  HWY_INLINE V read(const float* row) const { return hn::LoadN(floats, row + start, count); }
  HWY_INLINE void write(float* row, V value) const { hn::StoreN(value, floats, row + start, count); }
  HWY_INLINE V padded(V value, float filler) const {
    return hn::IfThenElse(hn::FirstN(floats, count), value, all(filler));
  }
};

template <class Body>
HWY_INLINE void for_parts(int64_t begin, int64_t end, Body body) {
  for (; begin + width <= end; begin += width) body(Whole{begin});
  if (begin < end) body(Partial{begin, static_cast<size_t>(end - begin)});
}

/// Adds up `term` of each part. Short stretches are added in double, so the error does not grow with the row.
template <class Term>
HWY_INLINE double sum_parts(int64_t count, Term term) {
  constexpr int64_t stretch = 64 * width;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += stretch) {
    V sum = all(0);
    for_parts(begin, std::min(begin + stretch, count), [&](auto part) { sum += part.padded(term(part), 0); });
    total += hn::ReduceSum(floats, sum);
  }
  return total;
}

HWY_INLINE Moments moments(const NormRow& given) {
  const NormRow row = given;
  const float* x = row.x;
  double total = 0;
  if (row.residual != nullptr) {
    total = sum_parts(row.count, [&](auto part) {
      const V sum = part.read(x) + part.read(row.residual);
      part.write(row.sum, sum);
      return sum;
    });
    x = row.sum;
  } else if (row.centre) {
    total = sum_parts(row.count, [&](auto part) { return part.read(x); });
  }
  const V mean = all(row.centre ? static_cast<float>(total / row.count) : 0);
  const double squares = sum_parts(row.count, [&](auto part) {
    const V deviation = part.read(x) - mean;
    return deviation * deviation;
  });
  return {row.centre ? total / row.count : 0, squares};
}

HWY_INLINE void normalise(const NormRow& given, double centre, double variance) {
  const NormRow row = given;
  const float* x = row.residual != nullptr ? row.sum : row.x;
  const V mean = all(static_cast<float>(centre));
  const V factor = all(1 / std::sqrt(static_cast<float>(variance) + row.epsilon));
  for_parts(0, row.count, [&](auto part) {
    V value = (part.read(x) - mean) * factor;
    if (row.scale != nullptr) value *= part.read(row.scale);
    if (row.bias != nullptr) value += part.read(row.bias);
    part.write(row.out, value);
  });
}

void norm_rows(const NormRow& given, int64_t rows) {
  // The rows of a band do not wait for one another's sums.
  constexpr int64_t band = 8;
  const NormRow first = given;
  const auto row_at = [&](int64_t r) {
    NormRow row = first;
    row.out += r * row.count, row.x += r * row.count, row.sum += r * row.count;
    if (row.residual != nullptr) row.residual += r * row.count;
    return row;
  };
  for (int64_t start = 0; start < rows; start += band) {
    const int64_t count = std::min(band, rows - start);
    Moments found[band];
    for (int64_t i = 0; i < count; ++i) found[i] = moments(row_at(start + i));
    for (int64_t i = 0; i < count; ++i)
      normalise(row_at(start + i), found[i].mean, found[i].squares / first.count);
  }
}

void levels(float* out, const float* x, const float* scales, const float* zeros, int64_t count, DType type) {
  const V low = all(type == DType::u8 ? 0 : -128), high = low + all(255);
  for_parts(0, count, [&](auto part) {
    const V level = hn::MulAdd(part.read(x), part.read(scales), zeros != nullptr ? part.read(zeros) : all(0));
    part.write(out, hn::IfThenZeroElse(hn::IsNaN(level), hn::Round(hn::Min(hn::Max(level, low), high))));
  });
}

bool has_nan(const float* x, int64_t count) {
  auto found = hn::MaskFalse(floats);
  for_parts(0, count, [&](auto part) { found = hn::Or(found, hn::IsNaN(part.read(x))); });
  return !hn::AllFalse(floats, found);
}

void softmax(float* out, const float* x, int64_t count, bool log) {
  // A NaN that the maximum drops still reaches the total.
  V largest = all(-infinity);
  for_parts(0, count, [&](auto part) { largest = hn::Max(largest, part.padded(part.read(x), -infinity)); });
  largest = hn::MaxOfLanes(floats, largest);
  const double total = sum_parts(count, [&](auto part) {
    const V weight = decay(part.read(x) - largest);
    if (!log) part.write(out, weight);
    return weight;
  });
  if (log) {
    const V shift = all(static_cast<float>(std::log(total)));
    for_parts(0, count, [&](auto part) { part.write(out, part.read(x) - largest - shift); });
  } else {
    const V factor = all(static_cast<float>(1 / total));
    for_parts(0, count, [&](auto part) { part.write(out, part.read(out) * factor); });
  }
}

void softmax_columns(float* x, int64_t rows, int64_t columns, bool is_log) {
  float* const end = x + rows * columns;
  for_parts(0, columns, [&](auto part) {
    V largest = all(-infinity), total = all(0);
    for (const float* row = x; row < end; row += columns) largest = hn::Max(largest, part.read(row));
    for (float* row = x; row < end; row += columns) {
      const V distance = part.read(row) - largest, weight = decay(distance);
      part.write(row, is_log ? distance : weight);
      total += weight;
    }
    const V change = is_log ? log(total) : all(1) / total;
    for (float* row = x; row < end; row += columns)
      part.write(row, is_log ? part.read(row) - change : part.read(row) * change);
  });
}

template <Fold fold>
HWY_INLINE V combine(V a, V b) {
  if constexpr (fold == Fold::sum) return a + b;
  if constexpr (fold == Fold::max) return max_or_nan(a, b);
  if constexpr (fold == Fold::min) return min_or_nan(a, b);
  return a * b;
}

template <Fold fold>
V fold_into_lanes(const float* x, int64_t count, float neutral) {
  V total = all(neutral);
  for_parts(0, count, [&](auto part) { total = combine<fold>(total, part.padded(part.read(x), neutral)); });
  return total;
}

double fold_row(Fold fold, const float* x, int64_t count) {
  if (fold == Fold::sum) return sum_parts(count, [&](auto part) { return part.read(x); });
  if (fold == Fold::product) {
    // In double, since a part of a product may overflow where the whole does not.
    double product = 1;
    for (int64_t i = 0; i < count; ++i) product *= x[i];
    return product;
  }
  const V best = fold == Fold::max ? fold_into_lanes<Fold::max>(x, count, -infinity)
                                   : fold_into_lanes<Fold::min>(x, count, infinity);
  if (!hn::AllFalse(floats, hn::IsNaN(best))) return std::numeric_limits<double>::quiet_NaN();
  return fold == Fold::max ? hn::ReduceMax(floats, best) : hn::ReduceMin(floats, best);
}

template <Fold fold>
void fold_columns_by(float* totals, const float* x, const Tile& tile) {
  for_parts(0, tile.columns, [&](auto part) {
    V total = part.read(x);
    for (int64_t r = 1; r < tile.rows; ++r) total = combine<fold>(total, part.read(x + r * tile.row_stride));
    part.write(totals, combine<fold>(part.read(totals), total));
  });
}

void fold_columns(Fold fold, float* totals, const float* x, const Tile& tile) {
  switch (fold) {
    case Fold::sum: return fold_columns_by<Fold::sum>(totals, x, tile);
    case Fold::max: return fold_columns_by<Fold::max>(totals, x, tile);
    case Fold::min: return fold_columns_by<Fold::min>(totals, x, tile);
    case Fold::product: return fold_columns_by<Fold::product>(totals, x, tile);
  }
}

int64_t best_in_row(Fold fold, const float* x, int64_t count) {
  const auto best = static_cast<float>(fold_row(fold, x, count));
  for (int64_t start = 0;; start += width) {
    // The zeros past the end are never first, since the best is there before them.
    const V values = hn::LoadN(floats, x + start, count - start);
    const intptr_t lane = hn::FindFirstTrue(floats, hn::Or(values == all(best), hn::IsNaN(values)));
    if (lane >= 0) return start + lane;
  }
}

void best_in_columns(Fold fold, int64_t* places, const float* x, const Tile& tile) {
  const V sign = all(fold == Fold::max ? 1 : -1);
  for_parts(0, tile.columns, [&](auto part) {
    V best = part.read(x) * sign, place = all(0);
    for (int64_t r = 1; r < tile.rows; ++r) {
      const V value = part.read(x + r * tile.row_stride) * sign;
      const auto wins = hn::Not(hn::Or(value <= best, hn::IsNaN(best)));
      best = hn::IfThenElse(wins, value, best);
      place = hn::IfThenElse(wins, all(static_cast<float>(r)), place);
    }
    float found[width];
    put(found, place);
    std::copy_n(found, std::min<int64_t>(width, tile.columns - part.start), places + part.start);
  });
}

void accumulate(float* out, double* totals, const float* x, int64_t count, bool exclusive) {
  constexpr hn::Repartition<double, Floats> wide;
  constexpr hn::Rebind<float, decltype(wide)> narrow;
  const auto add = [&](int64_t first, size_t length) HWY_ATTR {
    const auto before = hn::LoadN(wide, totals + first, length);
    const auto after = before + hn::PromoteTo(wide, hn::LoadN(narrow, x + first, length));
    hn::StoreN(after, wide, totals + first, length);
    hn::StoreN(hn::DemoteTo(narrow, exclusive ? before : after), narrow, out + first, length);
  };
  constexpr int64_t step = hn::MaxLanes(wide);
  int64_t first = 0;
  for (; first + step <= count; first += step) add(first, step);
  if (first < count) add(first, count - first);
}

/// The row is dealt into groups. The bar is the highest that the best of `wanted` groups reach.
int64_t shortlist(Fold fold, int32_t* places, const float* x, int64_t count, int64_t wanted) {
  constexpr int64_t most_groups = 192;
  const int64_t groups = (3 * wanted + lanes - 1) / lanes * lanes;
  if (wanted == 0 || groups > most_groups || count < 2 * groups || count > INT32_MAX) return 0;
  const V sign = all(fold == Fold::max ? 1 : -1);
  float bests[most_groups];
  std::fill_n(bests, groups, -infinity);
  for (int64_t start = 0; start < count; start += groups) {
    for_parts(0, std::min(groups, count - start), [&](auto part) {
      part.write(bests, max_or_nan(part.read(bests), part.read(x + start) * sign));
    });
  }
  if (has_nan(bests, groups)) return 0;
  V bar = all(-infinity);
  for (int64_t start = 0; start < groups; start += width) {
    const V own = get(bests + start);
    V as_good = all(0);
    for (int64_t i = 0; i < groups; ++i) as_good += hn::IfThenElseZero(all(bests[i]) >= own, all(1));
    bar = hn::IfThenElse(as_good >= all(static_cast<float>(wanted)), hn::Max(bar, own), bar);
  }
  bar = hn::MaxOfLanes(floats, bar);
  int64_t found = 0;
  for_parts(0, count, [&](auto part) {
    const auto passes = hn::RebindMask(integers, part.padded(part.read(x) * sign, NAN) >= bar);
    hn::StoreU(hn::Compress(hn::Iota(integers, part.start), passes), integers, places + found);
    found += static_cast<int64_t>(hn::CountTrue(integers, passes));
  });
  return found;
}

void blend(float* out, const float* x, const int64_t* offsets, const float* weights, int64_t taps,
           int64_t count) {
  if (weights == nullptr) {
    for_parts(0, count, [&](auto part) {
      V best = all(-infinity);
      for (int64_t t = 0; t < taps; ++t) best = max_or_nan(best, part.read(x + offsets[t]));
      part.write(out, best);
    });
  } else if (taps == 2) {
    const float* first = x + offsets[0];
    const float* second = x + offsets[1];
    const V first_weight = all(weights[0]);
    const V second_weight = all(weights[1]);
    for_parts(0, count, [&](auto part) {
      part.write(out, hn::MulAdd(part.read(second), second_weight, part.read(first) * first_weight));
    });
  } else {
    for_parts(0, count, [&](auto part) {
      V sum = all(0);
      for (int64_t t = 0; t < taps; ++t) sum = hn::MulAdd(part.read(x + offsets[t]), all(weights[t]), sum);
      part.write(out, sum);
    });
  }
}

void blend_apart(float* out, const float* x, const Tile& tile, const int32_t* places, const float* weights,
                 int64_t taps, int64_t count) {
  for_parts(0, count, [&](auto part) {
    const auto places_of = [&](int64_t t) {
      const int32_t* first = places + t * count + part.start;
      return hn::LoadNOr(hn::Set(integers, *first), integers, first, count - part.start);
    };
    const auto blend_rows = [&](auto reader_of) {
      for (int64_t r = 0; r < tile.rows; ++r) {
        const auto tap_at = reader_of(x + r * tile.row_stride);
        V sum = tap_at(places_of(0)) * part.read(weights);
        for (int64_t t = 1; t < taps; ++t)
          sum = hn::MulAdd(tap_at(places_of(t)), part.read(weights + t * count), sum);
        part.write(out + r * count, sum);
      }
    };
    auto lowest = places_of(0), highest = lowest;
    for (int64_t t = 1; t < taps; ++t)
      lowest = hn::Min(lowest, places_of(t)), highest = hn::Max(highest, places_of(t));
    // Taps that lie within two vectors are picked from registers, which is far quicker than a gather.
    const int64_t start = std::min<int64_t>(hn::ReduceMin(integers, lowest), tile.columns - 2 * width);
    if (start < 0 || hn::ReduceMax(integers, highest) >= start + 2 * width)
      return blend_rows(
          [](const float* row) { return [row](auto at) { return hn::GatherIndex(floats, row, at); }; });
    const auto first = hn::Set(integers, static_cast<int32_t>(start));
    blend_rows([&](const float* row) {
      return [first, low = get(row + start), high = get(row + start + width)](auto at) {
        return hn::TwoTablesLookupLanes(floats, low, high, hn::IndicesFromVec(floats, at - first));
      };
    });
  });
}

void dots(float* out, const float* x, const float* rows, const Tile& tile, float factor) {
  for (int64_t r = 0; r < tile.rows; ++r, rows += tile.row_stride) {
    V sum = all(0);
    for_parts(0, tile.columns, [&](auto part) { sum = hn::MulAdd(part.read(x), part.read(rows), sum); });
    out[r] = factor * hn::ReduceSum(floats, sum);
  }
}

int64_t first_overlap(const float* box, const float* boxes, int64_t begin, int64_t end, float limit) {
  const V top = all(box[0]), left = all(box[1]), bottom = all(box[2]), right = all(box[3]),
          area = all(box[4]);
  for (int64_t first = begin / width * width; first < end; first += width) {
    const float* other = boxes + first / lanes * lanes * box_floats + first % lanes;
    const V down = hn::Min(get(other + 2 * lanes), bottom) - hn::Max(get(other), top);
    const V across = hn::Min(get(other + 3 * lanes), right) - hn::Max(get(other + lanes), left);
    const auto meet = hn::And(down > all(0), across > all(0));
    if (limit >= 0 && hn::AllFalse(floats, meet)) continue;
    // The choice between them also keeps the product from being fused with the subtraction.
    const V common = hn::IfThenElseZero(meet, down * across);
    const V overlap = hn::IfThenElseZero(meet, common / (area + get(other + 4 * lanes) - common));
    const auto before = hn::FirstN(floats, std::max<int64_t>(begin - first, 0));
    const intptr_t lane = hn::FindFirstTrue(floats, hn::AndNot(before, overlap > all(limit)));
    if (lane >= 0) return std::min(first + lane, end);
  }
  return end;
}

const RowRoutines* routines() {
  static constexpr RowRoutines table{moments,         normalise,    norm_rows,    levels,      softmax,
                                     softmax_columns, fold_row,     fold_columns, accumulate,  best_in_row,
                                     best_in_columns, shortlist,    blend,        blend_apart, dots,
                                     has_nan,         first_overlap};
  return &table;
}

}  // namespace
}  // namespace ridgeline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ridgeline::cpu {

HWY_EXPORT(routines);

const RowRoutines& row_routines() { return *HWY_DYNAMIC_DISPATCH(routines)(); }

}  // namespace ridgeline::cpu
#endif
