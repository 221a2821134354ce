#include <cfloat>
#include <cmath>

#include "ops/fusions/fused_attention.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

Attention for_width(int64_t width) { return {1 / std::sqrt(width)}; }

Attention windowed(int64_t width, int64_t behind, int64_t ahead, bool from_end = false) {
  Attention op = for_width(width);
  op.behind = behind, op.ahead = ahead, op.from_end = from_end;
  return op;
}

/// A mask of `shape` that is 0 where `is_seen(batch, query, key)`.
Slot mask_where(const Shape& shape, double hidden, bool (*is_seen)(int64_t, int64_t, int64_t)) {
  return in(shape).as(DType::f32).of(by_index([=](int64_t i) {
    return is_seen(i / shape[3] / shape[2], i / shape[3] % shape[2], i % shape[3]) ? 0 : hidden;
  }));
}

/// Long enough that the mask is surveyed, and that a persistent block takes several tasks.
void add_long_cases(CaseTable& t) {
  const Slot queries = in({3, 6, 500, 8}), keys = in({3, 2, 500, 8});
  const auto padding = [](int64_t batch, int64_t, int64_t key) {
    return batch == 0 ? key < 301 : batch == 1 && key >= 131;
  };
  t.add("long_padded", for_width(8), {queries, keys, keys, mask_where({3, 1, 1, 500}, -FLT_MAX, padding)});
  t.add("long_causal_padded", Attention{0.3, true, true},
        {queries, keys, keys, mask_where({3, 1, 1, 500}, -INFINITY, padding)});
  const auto documents = [](int64_t batch, int64_t query, int64_t key) {
    return query != 77 && key <= query + batch && key / 170 == query / 170;
  };
  t.add("long_documents", for_width(8),
        {queries, keys, keys, mask_where({3, 1, 500, 500}, -FLT_MAX, documents)});
  t.add("many_heads", Attention{0.3, true}, {in({50, 6, 70, 8}), in({50, 6, 70, 8}), in({50, 6, 70, 8})});
}

void add_fused_cases(CaseTable& t) {
  using enum DType;
  const auto add = [&](const char* name, const FusedAttention& fused, const std::vector<Slot>& heads,
                       const std::vector<Slot>& past, const std::vector<Slot>& terms) {
    std::vector<Slot> inputs = heads;
    inputs.resize(FusedAttention::term_input(terms.size() + 1), absent());
    std::ranges::copy(past, inputs.begin() + FusedAttention::past_k);
    for (size_t i = 0; i < terms.size(); ++i) inputs[FusedAttention::term_input(i)] = terms[i];
    while (!inputs.back().shape) inputs.pop_back();
    t.add(name, fused.op(), inputs, {out().nested({0, 2, 1, 3})});
  };
  const Slot pixels = in({2, 2, 84, 32});
  add("bias_of_rows_and_columns", {for_width(32), Pointwise::apply(Fn::add, {f32, f32})},
      {pixels, pixels, pixels}, {}, {in({2, 2, 84, 6, 1}), in({2, 2, 84, 1, 14})});
  Pointwise padded;
  const int64_t keep = padded.input(0, boolean), bias = padded.input(1, f32);
  padded.results = {padded.call(Fn::select, {keep, bias, padded.constant(-FLT_MAX, f32)})};
  const Slot tokens = in({2, 2, 37, 32});
  add("bias_and_padding", {for_width(32), padded}, {tokens, tokens, tokens}, {},
      {in({2, 1, 1, 37}).as(boolean), in({1, 2, 37, 37}).as(f32).constant()});

  const Slot fresh = in({2, 2, 1, 64});
  add("cache_in_fp32", {for_width(64), std::nullopt, true}, {in({2, 6, 1, 64}), fresh, fresh},
      {in({2, 2, 531, 64}).as(f32), in({2, 2, 531, 64}).as(f32)}, {});
  const Slot three = in({1, 1, 3, 40});
  add("cache_with_window", {windowed(40, 50, 0, true), std::nullopt, true}, {in({1, 4, 3, 40}), three, three},
      {in({1, 1, 90, 40}), in({1, 1, 90, 40})}, {in({1, 1, 3, 93}).as(f32)});
}

}  // namespace

void add_window_cases(CaseTable& t, bool on_gpu) {
  const auto add = [&](const std::string& name, const Attention& op, const Shape& q, int64_t shared_heads,
                       int64_t keys) {
    const Slot shared = in({q[0], shared_heads, keys, q[3]});
    t.add(name, op, {in(q), shared, shared}, {out().nested({0, 2, 1, 3})});
  };
  add("shared_heads_causal", {0.125, true}, {2, 6, 141, 64}, 2, 141);
  add("shared_heads_step", for_width(128), {3, 8, 1, 128}, 2, 777);
  add("window_both_ways", windowed(32, 21, 20), {1, 2, 333, 32}, 2, 333);
  add("window_after_cache", windowed(48, 100, 0, true), {1, 2, 19, 48}, 1, 290);
  add("window_of_one_step", windowed(32, 100, 0, true), {1, 2, 1, 32}, 1, 290);
  add("window_past_the_keys", windowed(16, 5, 5), {1, 1, 80, 16}, 1, 30);
  add("few_queries_many_keys", for_width(64), {1, 2, 7, 64}, 2, 2101);
  Attention capped{0.5, true};
  capped.cap = 3;
  add("capped", capped, {1, 2, 45, 32}, 1, 45);
  for (const int64_t width : {36, 160, 256, 512})
    add("width_" + std::to_string(width), for_width(width), {1, 2, 75, width}, 2, 131);
  for (const int64_t queries : {1, 49}) {
    const Slot windows = in({6, 2, 49, 32});
    t.add("mask_of_each_window_for_" + std::to_string(queries), for_width(32),
          {in({6, 2, queries, 32}), windows, windows, in({3, 2, queries, 49}).as(DType::f32).constant()});
  }
  add("width_512_step", for_width(512), {1, 2, 1, 512}, 1, 131);
  if (!on_gpu || t.precision == Precision::tf32) return;
  add_fused_cases(t);
  if (t.precision == Precision::fp16) add_long_cases(t);
}

}  // namespace ridgeline::testing
