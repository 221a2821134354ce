// What all of attention's kernels share (see Attention in ops/operators/attention.h).
//
// Given for each operand: AT_name(batch, head, row, column), its offset. GROUP heads of q share one of k and
// v. READ_MASK gives `terms` the mask for MASK_V neighbouring keys, and OUTPUT applies any output scales. If
// SPLIT blocks share a query's keys, each makes a *part*: E unscaled sums, its largest score and its total
// weight.
#pragma once

constexpr f32 LOG2_E = 1.4426950409F;

struct Range {
  idx begin, end;

  DEVICE Range within(Range other) const { return {max(begin, other.begin), min(end, other.end)}; }
  /// One of SPLIT shares, each a multiple of `unit` long. It may be empty.
  DEVICE Range share(idx part, idx unit) const {
    if (SPLIT == 1) return *this;
    const idx units = uidx(max(end - begin, idx(0)) + unit - 1) / unit;
    return within({begin + units * part / SPLIT * unit, begin + units * (part + 1) / SPLIT * unit});
  }
};

/// One query of one head.
struct Row {
  idx batch, head, query;
};

/// What comes off the scores before they are raised. A row with no weight so far has no largest.
template <class Real>
DEVICE Real shift_for(Real largest) {
  return largest == lowest<Real>() ? 0 : largest;
}

struct Layer : Parameters {
  DEVICE idx queries() const { return S; }
  DEVICE idx keys() const { return T; }

  DEVICE Range seen(idx query) const {
    const idx place = query + (FROM_END ? T - S : 0);
    return {HAS_BEHIND ? min(max(place - BEHIND, idx(0)), T) : 0,
            HAS_AHEAD ? min(max(place + AHEAD + 1, idx(0)), T) : T};
  }

  DEVICE void read_mask(Row row, idx key, W* terms) const {
#if HAS_mask
    READ_MASK
#endif
  }

  /// From q . k and the mask's term. The two are added as the model adds them, so that a huge term absorbs
  /// the score here too.
  static DEVICE W score_of(W dot, W term) {
    W score = dot * SCALE;
    if constexpr (HAS_CAP) score = CAP * tanh(score * (1 / CAP));
#if HAS_mask
    score = SELECTS && term <= REPLACING ? term : score + term;
#endif
    return score;
  }

  /// What a row's sums are multiplied by.
  DEVICE W factor_for(idx query, W total) const {
    const Range keys = seen(query);
    return total == 0 && (ZERO_MASKED_ROWS || keys.end <= keys.begin) ? 0 : 1 / total;
  }
  DEVICE W output_of(W value, idx head, idx column) const { return OUTPUT(value, head, column); }

  template <int COUNT>
  DEVICE void store_outputs(Row row, idx column, const W* outputs) const {
    report_nan<COUNT>(fault, outputs);
    store_result<COUNT>(y + AT_y(row.batch, row.head, row.query, column), outputs);
  }
  DEVICE void finish(Row row, idx column, W sum, W total) const {
    const W output = output_of(sum * factor_for(row.query, total), row.head, column);
    store_outputs<1>(row, column, &output);
  }

#if HAS_parts
  DEVICE f32* part_of(Row row, idx part) const {
    return parts + (((i64(row.batch) * H + row.head) * S + row.query) * SPLIT + part) * PART_FLOATS;
  }
#endif
};

/// One column of several parts together.
struct Merged {
  f32 sum = 0, largest = -infinity(), total = 0;

  template <int COUNT, class PartAt>
  static DEVICE Merged of(PartAt part_at, int column) {
    f32 sums[COUNT], rest[COUNT][2];
    Merged all;
    UNROLL for (int i = 0; i < COUNT; ++i) {
      sums[i] = part_at(i)[column];
      load<2>(part_at(i) + PART_FLOATS - 2, rest[i]);
      all.largest = fmaxf(all.largest, rest[i][0]);
    }
    UNROLL for (int i = 0; i < COUNT; ++i) {
      const f32 weight = fast_exp(rest[i][0] - shift_for(all.largest));
      all.sum += weight * sums[i];
      all.total += weight * rest[i][1];
    }
    return all;
  }
};

DEVICE void store_statistics(f32* part, f32 largest, f32 total) {
  const f32 both[] = {largest, total};
  store<2>(part + PART_FLOATS - 2, both);
}
