// What the two kernels for attention on tensor cores share. A task is QUERIES queries of one head, and
// COLUMNS of their outputs. It walks their keys KEYS at a time with a running softmax, and each warp holds 16
// queries. Scores and the mask stay in FP32.
#pragma once

#include <attention.cuh>
#include <tile/accumulator.cuh>

constexpr int COLUMN_PARTS = (E + COLUMNS - 1) / COLUMNS;

using Scores = Accumulator<KEYS>;
using Sums = Accumulator<COLUMNS>;

/// Of SURVEY_ROWS rows of the mask: the keys outside which none has weight, and keys whose terms are all
/// zero.
struct alignas(16) Survey {
  Range shown, zeros;

  DEVICE void add(const Survey& other) {
    shown = {min(shown.begin, other.shown.begin), max(shown.end, other.shown.end)};
    zeros = zeros.within(other.zeros);
  }
};

struct Task {
  idx batch, head, first_query, first_column, part;
  /// The keys to walk, and those whose scores need nothing but the scale.
  Range keys, plain;

  /// One with no keys still takes a step, in which all are hidden.
  DEVICE idx steps() const { return max((keys.end - keys.begin + KEYS - 1) / KEYS, idx(1)); }
  DEVICE idx first_key(idx step) const { return keys.begin + step * KEYS; }
  DEVICE bool is_plain(idx step) const {
    return first_key(step) >= plain.begin && first_key(step) + KEYS <= plain.end;
  }
};

struct Tasks : Layer {
  DEVICE uidx query_tiles() const { return (S + QUERIES - 1) / QUERIES; }
  DEVICE idx count() const { return B * H * query_tiles() * COLUMN_PARTS * SPLIT; }
  DEVICE uidx survey_bands() const { return MASK_BY_QUERY ? (S + SURVEY_ROWS - 1) / SURVEY_ROWS : 1; }

  /// The last queries have the most causal work, so they come first within each SECTION of heads, whose keys
  /// stay in the cache together.
  DEVICE Task task(uidx index) const {
    const uidx tile = index / (COLUMN_PARTS * SPLIT), first_head = tile / (SECTION * query_tiles()) * SECTION;
    const uidx heads = SECTION == 1 ? 1 : min(uidx(SECTION), B * H - first_head);
    const uidx within = tile - first_head * query_tiles(), head = first_head + within % heads;
    Task made{idx(head / H), idx(head % H), idx((query_tiles() - 1 - within / heads) * QUERIES),
              idx(index % COLUMN_PARTS * COLUMNS), idx(index / COLUMN_PARTS % SPLIT)};
    const Range first = seen(made.first_query), last = seen(min(made.first_query + QUERIES, S) - 1);
    made.keys = {first.begin, last.end};
    made.plain = first.within(last);
    if (HAS_CAP || !(SCALE > 0)) made.plain = {};
#if HAS_surveys
    const Survey survey = survey_of(made);
    // Each query keeps some key, or a NaN in it would be lost.
    if (first.end > survey.shown.begin && last.begin < survey.shown.end)
      made.keys = made.keys.within(survey.shown);
    made.plain = made.plain.within(survey.zeros);
#elif HAS_mask
    made.plain = {};
#endif
    made.keys.begin -= made.keys.begin % MASK_V;
    made.keys = made.keys.share(made.part, KEYS);
    made.plain = made.plain.within(made.keys);
    return made;
  }

#if HAS_surveys
  DEVICE Survey survey_of(const Task& task) const {
    const idx plane =
        (MASK_BY_BATCH ? task.batch : 0) * (MASK_BY_HEAD ? H : 1) + (MASK_BY_HEAD ? task.head : 0);
    const auto at = [&](int i) {
      const uidx band = min(uidx(task.first_query / SURVEY_ROWS + i), survey_bands() - 1);
      return reinterpret_cast<const Survey*>(surveys)[plane * survey_bands() + band];
    };
    Survey all = at(0);
    UNROLL for (int i = 1; MASK_BY_QUERY && i < QUERIES / SURVEY_ROWS; ++i) all.add(at(i));
    return all;
  }
#endif
};

/// One warp's softmax so far. The totals are a thread's own until the end.
struct RunningSoftmax {
  const Tasks& layer;
  const Task& task;
  idx first_query;
  f32 largest[2] = {-infinity(), -infinity()}, total[2] = {}, shrink[2];

  DEVICE idx query(int half) const { return first_query + Scores::row(half); }

  /// The mask's terms for one group of a step's scores.
  DEVICE void read_group(idx step, int group, f32* terms) const {
    UNROLL for (int i = 0; i < 2; i += MASK_V) {
      const idx key = task.first_key(step) + Scores::column(group) + i;
      if (!WHOLE_STEPS && key >= layer.keys()) continue;
      UNROLL for (int half = 0; half < 2; ++half) layer.read_mask(
          {task.batch, task.head, min(query(half), layer.queries() - 1)}, key, terms + 2 * half + i);
    }
  }
  /// Reading them before the scores are there hides their latency, if there are registers to spare.
  DEVICE void read_early(idx step, Scores& terms) const {
    if (task.is_plain(step)) return;
    UNROLL for (int group = 0; group < Scores::GROUPS; ++group) read_group(step, group, terms.group(group));
  }

  /// Turns a step's dot products into weights, beside which the sums so far must `shrink`.
  DEVICE void absorb(idx step, Scores& scores, const Scores* early_terms = nullptr) {
    f32 factor = LOG2_E, offset[2] = {};
    if (task.is_plain(step)) {
      f32 shift[2];
      raise_largest(scores, SCALE, shift);
      factor = SCALE * LOG2_E;
      UNROLL for (int half = 0; half < 2; ++half) offset[half] = -shift[half] * LOG2_E;
    } else {
      apply_mask(step, scores, early_terms);
      // The shift comes off before any scaling, or a mask of -3.4e38 would overflow.
      f32 shift[2];
      raise_largest(scores, 1, shift);
      scores.each([&](f32& score, int half) { score -= shift[half]; });
    }
    UNROLL for (int half = 0; half < 2; ++half) total[half] *= shrink[half];
    scores.each(
        [&](f32& score, int half) { total[half] += score = fast_exp2(score * factor + offset[half]); });
  }

  DEVICE void rescale(Sums& sums) const {
    sums.each([&](f32& sum, int half) { sum *= shrink[half]; });
  }

  DEVICE void finish(Sums& sums) {
    UNROLL for (int half = 0; half < 2; ++half) total[half] =
        across_row(total[half], [](f32 a, f32 b) { return a + b; });
#if HAS_parts
    UNROLL for (int half = 0; half < 2; ++half) {
      if (query(half) >= layer.queries()) continue;
      f32* const part = layer.part_of({task.batch, task.head, query(half)}, task.part);
      UNROLL for (int group = 0; group < Sums::GROUPS; ++group) {
        const idx column = task.first_column + Sums::column(group);
        if (has_column(column)) store<2>(part + column, sums.pair(group, half));
      }
      if (task.first_column + Sums::column(0) == 0) store_statistics(part, largest[half], total[half]);
    }
#else
    // All output scales are read before any store, which each read would have to wait for.
    UNROLL for (int half = 0; half < 2; ++half) {
      const f32 factor = layer.factor_for(query(half), total[half]);
      UNROLL for (int i = 0; i < 2 * Sums::GROUPS; ++i) {
        const idx column = task.first_column + Sums::column(i / 2) + i % 2;
        f32& value = sums.pair(i / 2, half)[i % 2];
        if (has_column(column)) value = layer.output_of(value * factor, task.head, column);
      }
    }
    UNROLL for (int half = 0; half < 2; ++half) store_row(sums, half);
#endif
  }

 private:
  static DEVICE bool has_column(idx column) { return E % COLUMNS == 0 || column < E; }

  DEVICE void apply_mask(idx step, Scores& scores, const Scores* early_terms) const {
    // Counted from this thread's first key.
    Range seen[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const idx mine = task.first_key(step) + Scores::column(0);
      seen[half] = layer.seen(query(half)).within(task.keys);
      seen[half] = {seen[half].begin - mine, seen[half].end - mine};
    }
    UNROLL for (int group = 0; group < Scores::GROUPS; ++group) {
      f32 terms[4] = {};
      if (early_terms == nullptr) read_group(step, group, terms);
      UNROLL for (int i = 0; i < 4; ++i) {
        const int key = group * 8 + i % 2;
        f32& score = scores.group(group)[i];
        score =
            Layer::score_of(score, early_terms != nullptr ? early_terms->values[4 * group + i] : terms[i]);
        if ((HAS_BEHIND && key < seen[i / 2].begin) ||
            ((HAS_AHEAD || !WHOLE_STEPS) && key >= seen[i / 2].end))
          score = -infinity();
      }
    }
  }

  /// `scale` is positive.
  DEVICE void raise_largest(Scores& scores, f32 scale, f32 (&shift)[2]) {
    f32 peak[2] = {-infinity(), -infinity()};
    scores.each([&](f32 score, int half) { peak[half] = fmaxf(peak[half], score); });
    UNROLL for (int half = 0; half < 2; ++half) {
      peak[half] =
          fmaxf(largest[half], scale * across_row(peak[half], [](f32 a, f32 b) { return fmaxf(a, b); }));
      shift[half] = shift_for(peak[half]);
      shrink[half] = fast_exp(largest[half] - shift[half]);
      largest[half] = peak[half];
    }
  }

  DEVICE void store_row(const Sums& sums, int half) const {
    const auto put = [&](int column, const f32* outputs) {
      if (query(half) < layer.queries() && has_column(task.first_column + column))
        layer.store_outputs<Y_V>({task.batch, task.head, query(half)}, task.first_column + column, outputs);
    };
    if constexpr (Y_V == 4) {
      UNROLL for (int step = 0; step < COLUMNS / 16; ++step) {
        f32 four[4];
        put(sums.four_neighbours(step, half, four), four);
      }
    } else {
      UNROLL for (int i = 0; i < 2 * Sums::GROUPS; i += Y_V)
          put(Sums::column(i / 2) + i % 2, sums.pair(i / 2, half) + i % 2);
    }
  }
};
