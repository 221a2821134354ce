#include "backends/cpu/kernels/provider.h"

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/open_sizes.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

/// Up to this many queries, blocks of them would be mostly padding.
constexpr int64_t few_queries = 3;
/// A norm's row of this length is worth sharing among the threads, where each would get only a few rows.
constexpr int64_t long_row = 2048, few_rows = 4;

/// The settings other than those for threads that are worth offering, those that the knobs name first.
std::vector<Settings> blockings(const Problem& problem, const LayerKnobs& knobs, Depth depth, int threads) {
  const bool open = is_open(problem);
  if (const Norm* norm = main_as<Norm>(problem.op);
      norm != nullptr && threads > 1 && !problem.writes_levels()) {
    const Shape& shape = problem.outputs[0].shape;
    const int64_t rows = element_count({shape.begin(), shape.begin() + norm->axis});
    const bool open_rows = problem.outputs[0].open % (1U << norm->axis) != 0;
    const bool uneven = !open_rows && rows % threads != 0 && rows < few_rows * threads;
    if (uneven && element_count(shape) >= rows * long_row) return {{{"split", 1}}, {}};
    if (depth == Depth::all) return {{}, {{"split", 1}}};
  }
  if (std::holds_alternative<Pointwise>(problem.op)) {
    const int64_t tile = *knobs.number(knobs::cpu_pointwise_tile);
    std::vector<Settings> choices{{{"tile", tile}}};
    if (depth == Depth::likely) return choices;
    for (const int64_t other : {256, 1024, 4096}) {
      if (other != tile && std::min(other, tile) < element_count(problem.outputs[0].shape)) {
        choices.push_back({{"tile", other}});
      }
    }
    return choices;
  }
  if (std::holds_alternative<Attention>(problem.op)) {
    // Blocks that cover the whole are all one kernel, and so are one tactic.
    const auto blocks = [&](int64_t queries, int64_t keys) {
      if (open) return Settings{{"queries", queries}, {"keys", keys}, {"few", few_queries}};
      return Settings{{"queries", std::min(queries, round_up(problem.outputs[0].shape[2], lanes))},
                      {"keys", std::clamp<int64_t>(problem.input(Attention::k)->shape[2], 1, keys)}};
    };
    std::vector others{blocks(64, 64), blocks(64, 256), blocks(128, 128)};
    if (depth == Depth::all) others.insert(others.end(), {blocks(32, 128), blocks(16, 32)});
    std::vector<Settings> choices = distinct(
        blocks(*knobs.number(knobs::cpu_attention_queries), *knobs.number(knobs::cpu_attention_keys)),
        others);
    const int64_t queries = problem.outputs[0].shape[2];
    if (queries < lanes || depth == Depth::all)
      choices.insert(queries <= few_queries && !open ? choices.begin() : choices.end(), {{"by_query", 1}});
    return choices;
  }
  return {{}};
}

const char* algorithm_of(const Op& op, const Tactic& tactic) {
  if (tactic.get("by_query") != 0) return "dot products for one query at a time";
  if (tactic.get("split") != 0) return "each row shared among the threads";
  if (op_name(op) == GatheredSum::name) return "each row summed in registers";
  return std::visit(Overloaded{
                        [](const Pointwise&) { return "vector program over tiles"; },
                        [](const Attention&) { return "blocked attention with a running softmax"; },
                        [](const Norm&) { return "row by row, within the cache"; },
                        [](const GroupNorm&) { return "moments in pieces, then one pass that applies them"; },
                        [](const Softmax&) { return "row by row, within the cache"; },
                        [](const Pool&) { return "one pass for each axis"; },
                        [](const Resize&) { return "one pass for each axis"; },
                        [](const Reduce&) { return "one pass along the lines"; },
                        [](const CumSum&) { return "one pass along the lines"; },
                        [](const Scatter&) { return "a copy, then the updates in order"; },
                        [](const Top&) { return "a radix sort of each line's best"; },
                        [](const Iota&) { return "counting"; },
                        [](const NonZero&) { return "one pass along the lines"; },
                        [](const Suppress&) { return "each box against a vector of kept ones"; },
                        [](const auto&) { return "strided copies"; },
                    },
                    main_of(op));
}

class HighwayProvider final : public Provider {
 public:
  explicit HighwayProvider(int threads) : threads_(threads) {}

  std::string_view name() const override { return "highway"; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
              Depth depth) const override {
    Offer offer;
    for (const Settings& threading : threadings(problem, knobs, depth, threads_)) {
      std::vector<Settings> choices =
          blockings(problem, knobs, depth, threading.at("threaded") != 0 ? threads_ : 1);
      keep_safe_choices(choices, problem, depth);
      for (Settings& settings : choices) {
        settings.insert(threading.begin(), threading.end());
        const Tactic tactic{std::string(name()), std::move(settings)};
        // Nothing is compiled, so making a kernel is the cheapest way to learn whether it can be had.
        try {
          if (compile(problem, tactic)->workspace_bytes() > workspace_limit) continue;
        } catch (const UserError& error) {
          return Offer::decline(error.what());
        }
        offer.candidates.push_back({tactic, algorithm_of(problem.op, tactic)});
      }
    }
    return offer.candidates.empty() ? Offer::decline("it needs more workspace than the limit") : offer;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    const Schedule schedule = schedule_of(problem, tactic);
    const bool rounds =
        main_as<Norm>(problem.op) != nullptr && !schedule.split && problem.outputs[0].type != DType::f8;
    if (problem.writes_levels() && !rounds) throw UserError("it does not round its results to 8 bits");
    const bool only_moves =
        std::holds_alternative<Concat>(problem.op) || std::holds_alternative<Pad>(problem.op);
    for (const std::optional<Operand>& input : problem.inputs) {
      if (input && element_count(input->shape) == 0 && !only_moves) throw UserError("an input is empty");
    }
    if (const std::optional<FusedNorm> norm = FusedNorm::of(problem.op))
      return make_kernel(*norm, problem, schedule);
    if (op_name(problem.op) == GatheredSum::name && problem.op == GatheredSum::op())
      return make_kernel(GatheredSum(), problem, schedule);
    return std::visit(
        [&](const auto& op) -> KernelPointer {
          if constexpr (requires { make_kernel(op, problem, schedule); }) {
            return make_kernel(op, problem, schedule);
          } else {
            throw UserError("it has no kernel for {}", op.name);
          }
        },
        problem.op);
  }

 private:
  Schedule schedule_of(const Problem& problem, const Tactic& tactic) const {
    const Op& op = problem.op;
    Schedule schedule{.threads = threads_for(problem, tactic, threads_)};
    if (std::holds_alternative<Pointwise>(op)) {
      check_setting_names(tactic, {"threaded", "threshold", "tile"});
      schedule.tile = checked_setting(tactic, "tile", schedule.tile, lanes, 8192, lanes);
    } else if (std::holds_alternative<Attention>(op)) {
      check_setting_names(tactic, {"threaded", "threshold", "queries", "keys", "by_query", "few"});
      schedule.by_query = checked_flag(tactic, "by_query") ||
                          problem.outputs[0].shape[2] <= checked_setting(tactic, "few", 0, 0, 1024);
      schedule.queries = checked_setting(tactic, "queries", schedule.queries, lanes, 1024, lanes);
      schedule.keys = checked_setting(tactic, "keys", schedule.keys, 1, 4096);
    } else if (main_as<Norm>(op) != nullptr) {
      check_setting_names(tactic, {"threaded", "threshold", "split"});
      schedule.split = checked_flag(tactic, "split");
    } else {
      check_setting_names(tactic, {"threaded", "threshold"});
    }
    return schedule;
  }

  int threads_;
};

}  // namespace

DType working_type(DType type) {
  if (type == DType::u64) throw UserError("it does not compute in u64");
  return type == DType::f64 ? type : is_float(type) ? DType::f32 : DType::i64;
}

void require_floats(const Problem& problem) {
  const DType type = problem.input(0)->type;
  if (!computes_in_f32(type)) throw UserError("it does not compute in {}", name_of(type));
}

std::unique_ptr<Provider> make_highway_provider(int threads) {
  return std::make_unique<HighwayProvider>(threads);
}

}  // namespace ridgeline::cpu
