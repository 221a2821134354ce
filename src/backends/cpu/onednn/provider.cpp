#include "backends/cpu/onednn/provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backends/cpu/abilities.h"
#include "backends/cpu/onednn/faults.h"
#include "backends/cpu/onednn/recipe.h"
#include "backends/cpu/onednn/rewrites.h"
#include "backends/cpu/onednn/threading.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "base/hash.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

bool has_instructions(dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; }

int64_t implementation_id(const std::string& name) { return static_cast<int64_t>(hash_of(name).low >> 40); }

bool mentions(const std::string& name, std::string_view part) { return name.find(part) != std::string::npos; }

/// Kernels without VNNI saturate a pair of products in 16 bits, and halve the weights beside a signed input.
bool needs_vnni(const Problem& problem) {
  return is_quantised(problem) &&
         (quantised_of(problem.op)->weight_bits > 7 || problem.input(0)->type != DType::u8);
}

/// A processor with VNNI is offered the older kernels too, so each is judged by its own instruction set.
bool is_exact(const Problem& problem, const std::string& implementation) {
  const auto uses = [&](const char* instructions) { return mentions(implementation, instructions); };
  return !needs_vnni(problem) ||
         std::ranges::any_of(std::array{"vnni", "bf16", "fp16", "amx", "avx10"}, uses);
}

/// Why oneDNN can take no form of `problem`, or null.
const char* obstacle(const Problem& problem) {
  const bool quantised = is_quantised(problem);
  const bool pools = std::holds_alternative<Pool>(problem.op);
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input && !quantised && !computes_in_f32(input->type) && !(pools && is_8_bit(input->type))) {
      return "it takes only f32, f16 and bf16, and quantised layers";
    }
    if (input && element_count(input->shape) == 0) return "an input is empty";
  }
  if (needs_vnni(problem) && !onednn_has_vnni()) {
    return "without VNNI it is exact only for a u8 input and 7-bit weights";
  }
  return nullptr;
}

Recipe recipe_of(const Problem& problem, Form form) {
  return std::visit(Overloaded{
                        [&](const Conv& op) { return conv_recipe(op, problem, form); },
                        [&](const MatMul& op) { return matmul_recipe(op, problem, form); },
                        [&](const Pool& op) { return pool_recipe(op, problem); },
                        [&](const Softmax& op) { return softmax_recipe(op, problem); },
                        [](const auto&) { return Recipe{}; },
                    },
                    problem.op);
}

bool is_usable(const Problem& problem, Form form, const std::string& implementation) {
  return is_exact(problem, implementation) &&
         !may_fault(problem, form, implementation, has_instructions(dnnl_cpu_isa_avx512_core));
}

/// Whether it would give each channel of a depthwise layer a vector of its own, and so take many times
/// longer.
bool wastes_vectors(const Problem& problem, const std::string& implementation) {
  const Conv* conv = std::get_if<Conv>(&problem.op);
  return conv != nullptr && !is_quantised(problem) && conv->groups > 1 &&
         conv->groups == problem.input(Conv::x)->shape[1] && conv->groups == problem.outputs[0].shape[1] &&
         !mentions(implementation, "_dw");
}

bool next_implementation(const Recipe& recipe) {
  return dnnl_primitive_desc_next_impl(recipe.desc.get()) == dnnl_success;
}

/// Gathers and ranks the candidates for one problem.
class Search {
 public:
  Search(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit, Depth depth,
         bool may_waste = false)
      : problem_(problem),
        knobs_(knobs),
        workspace_limit_(workspace_limit),
        depth_(depth),
        may_waste_(may_waste || depth == Depth::all) {}

  /// The likely fastest first. They are planned for the calling thread's ThreadScope.
  std::vector<Candidate> run() {
    if (std::holds_alternative<Conv>(problem_.op)) {
      add({});
      add({.matmul = true});
      if (found_.empty() || depth_ == Depth::all) add_staged({});
      if (found_.empty() || depth_ == Depth::all) add({.preloaded = true});
      if (found_.empty()) add_staged({.preloaded = true});
    } else if (std::holds_alternative<MatMul>(problem_.op)) {
      const bool packs = knobs_.on(knobs::cpu_pack_weights);
      for (const bool packed : {packs, !packs}) add({.packed = packed});
      if (found_.empty()) {
        for (const bool packed : {packs, !packs}) add_staged({.packed = packed});
      }
    } else {
      add({});
    }
    std::ranges::stable_sort(found_, {}, [this](const Found& found) { return rank(found); });
    std::vector<Candidate> candidates;
    for (const Found& found : found_) {
      if (depth_ == Depth::likely && !candidates.empty() && rank(found) >= unlikely_rank) break;
      candidates.push_back(candidate_of(found));
    }
    return candidates;
  }

 private:
  static constexpr int unlikely_rank = 3;

  struct Found {
    Form form;
    std::string name;
  };

  void add(Form form) { add(form, recipe_of(problem_, form)); }

  void add_staged(Form form) {
    const Recipe plain = recipe_of(problem_, form);
    form.staged = true;
    const Recipe recipe = recipe_of(problem_, form);
    if (staging_bytes(plain.wanted, recipe.wanted) != 0) add(form, recipe);
  }

  void add(Form form, const Recipe& recipe) {
    if (!recipe.desc) return;
    const int64_t staging = staging_bytes(problem_, recipe.wanted);
    std::vector<std::string> seen;
    do {
      std::string name = implementation_name(recipe.desc);
      // Its reference loops are no quicker than our generic kernel. A tactic names the first of equal names.
      if (mentions(name, "ref") || std::ranges::find(seen, name) != seen.end()) continue;
      seen.push_back(name);
      if (!may_waste_ && wastes_vectors(problem_, name)) continue;
      if (is_usable(problem_, form, name) && staging + primitive_workspace(recipe) <= workspace_limit_)
        found_.push_back({form, std::move(name)});
    } while (next_implementation(recipe));
  }

  /// Lower is better. Among equals, oneDNN's order holds.
  int rank(const Found& found) const {
    // Half-width vectors sometimes win, where they waste fewer lanes.
    if (mentions(found.name, ":sse41")) return unlikely_rank;
    if (mentions(found.name, ":avx2") && has_instructions(dnnl_cpu_isa_avx512_core)) return 2;
    if (!std::holds_alternative<Conv>(problem_.op)) return 0;
    // Past 7x7 it is two to five times slower than the other depthwise kernel.
    const Shape& w = problem_.input(Conv::w)->shape;
    if (found.name.starts_with("brdgmm") && element_count(w) > 64 * w[0]) return 2;
    const std::string_view kind = found.form.matmul              ? "matmul"
                                  : found.name.starts_with("br") ? "brgemm"
                                                                 : "direct";
    return kind == knobs_.get(knobs::cpu_conv_kernel) ? 0 : 1;
  }

  static Candidate candidate_of(const Found& found) {
    Candidate candidate{{"onednn", {{"impl", implementation_id(found.name)}}}, found.name};
    const auto note = [&](bool applies, const char* setting, const char* words) {
      if (!applies) return;
      candidate.tactic.settings[setting] = 1;
      candidate.algorithm += words;
    };
    note(found.form.matmul, "matmul", ", as a matmul");
    note(found.form.packed, "packed", ", on packed weights");
    note(found.form.preloaded, "preloaded", ", onto a copy of the residual");
    note(found.form.staged, "staged", ", on reordered copies");
    return candidate;
  }

  const Problem& problem_;
  const LayerKnobs& knobs_;
  int64_t workspace_limit_;
  Depth depth_;
  bool may_waste_;
  std::vector<Found> found_;
};

/// The problem's own candidates or, failing those, the ones of the first rewrite that has any.
std::vector<Candidate> candidates_for(const Problem& problem, const LayerKnobs& knobs,
                                      int64_t workspace_limit, Depth depth) {
  std::vector<Candidate> candidates = Search(problem, knobs, workspace_limit, depth).run();
  const auto fall_back = [&](const std::optional<Rewrite>& rewrite, const char* setting, int64_t value,
                             const char* words) {
    if (!candidates.empty() || !rewrite) return;
    candidates = Search(rewrite->problem, knobs, workspace_limit - rewrite->workspace_bytes(), depth).run();
    for (Candidate& candidate : candidates) {
      candidate.tactic.settings[setting] = value;
      candidate.algorithm += words;
    }
  };
  fall_back(as_convolution(problem), "convolution", 1, ", as a convolution");
  fall_back(with_padded_input(problem), "padded", 1, ", on a padded copy");
  for (int64_t count = 2; count <= most_merged_groups; ++count)
    fall_back(with_merged_groups(problem, count), "merged", count, ", on merged groups");
  return candidates.empty() ? Search(problem, knobs, workspace_limit, depth, true).run() : candidates;
}

/// Null if oneDNN has no such tactic.
KernelPointer kernel_for(const Problem& problem, const Tactic& tactic, int threads) {
  const Form form{checked_flag(tactic, "staged"), checked_flag(tactic, "matmul"),
                  checked_flag(tactic, "packed"), checked_flag(tactic, "preloaded")};
  const ThreadScope scope(threads);
  const Recipe recipe = obstacle(problem) == nullptr ? recipe_of(problem, form) : Recipe{};
  for (bool more = recipe.desc != nullptr; more; more = next_implementation(recipe)) {
    const std::string name = implementation_name(recipe.desc);
    if (implementation_id(name) == tactic.get("impl") && is_usable(problem, form, name)) {
      return staged(problem, recipe.wanted, make_primitive(recipe, threads), threads);
    }
  }
  return nullptr;
}

/// Whether our own kernel is ranked first.
bool yields(const Problem& problem, const LayerKnobs& knobs) {
  const Op& op = problem.op;
  if (!is_float(problem.outputs[0].type)) return false;
  if (std::holds_alternative<Softmax>(op)) return knobs.get(knobs::cpu_softmax_provider) != "onednn";
  return std::holds_alternative<Pool>(op) && knobs.get(knobs::cpu_pool_provider) != "onednn";
}

/// A cost that the database, which times layers alone at one shape, does not show. Null if there is none.
const char* drawback_of(const Problem& problem) {
  constexpr int64_t few_rows = 8, large_weights = 1 << 16;
  if (is_open(problem)) return "generate code for each shape";
  const Shape& y = problem.outputs[0].shape;
  if (const auto* conv = std::get_if<Conv>(&problem.op);
      conv != nullptr && y[1] / conv->groups < thin_channels && lies_row_major(problem.outputs[0]) &&
      lies_row_major(*problem.input(Conv::x)) && element_count(y) >= lanes * y[0] * y[1]) {
    return "fill each vector with a few channels";
  }
  const bool streams_weights = std::holds_alternative<MatMul>(problem.op) &&
                               problem.input(MatMul::b)->constant &&
                               element_count(problem.input(MatMul::b)->shape) >= large_weights &&
                               element_count(y) <= few_rows * y.back();
  return streams_weights ? "wait for its weights to come from memory" : nullptr;
}

class OneDnnProvider final : public Provider {
 public:
  OneDnnProvider(Rivals own, int threads) : own_(std::move(own)), threads_(threads) {}

  std::string_view name() const override { return "onednn"; }
  bool is_library() const override { return true; }

  Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
              Depth depth) const override {
    if (const char* reason = obstacle(problem)) return Offer::decline(reason);
    const char* drawback = drawback_of(problem);
    const Provider* own = drawback != nullptr ? own_.first_to_take(problem, knobs, workspace_limit) : nullptr;
    if (own != nullptr && depth == Depth::likely)
      return Offer::decline(fmt::format("it would {}, which '{}' does not", drawback, own->name()));
    Offer offer{.yields = own != nullptr || yields(problem, knobs)};
    for (const int64_t threaded : threading_choices(problem, knobs, depth, threads_)) {
      const ThreadScope scope(threaded != 0 ? threads_ : 1);
      for (Candidate& candidate : candidates_for(problem, knobs, workspace_limit, depth)) {
        candidate.tactic.settings["threaded"] = threaded;
        offer.candidates.push_back(std::move(candidate));
      }
    }
    if (offer.candidates.empty()) {
      offer.reason = "it has no fast kernel for this layer within the workspace limit";
    } else if (offer.candidates[0].algorithm.starts_with("simple_nchw")) {
      offer.yields = true;  // Its pooling of row-major images is a scalar loop.
    }
    return offer;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    if (std::holds_alternative<Conv>(problem.op)) {
      check_setting_names(tactic, {"impl", "threaded", "staged", "matmul", "preloaded", "merged", "padded"});
    } else if (std::holds_alternative<MatMul>(problem.op)) {
      check_setting_names(tactic, {"impl", "threaded", "staged", "packed", "convolution", "preloaded"});
    } else {
      check_setting_names(tactic, {"impl", "threaded"});
    }
    const int threads = checked_flag(tactic, "threaded") ? threads_ : 1;
    const int64_t count = checked_setting(tactic, "merged", 1, 1, most_merged_groups);
    const bool padded = checked_flag(tactic, "padded");
    if (count > 1 || padded || checked_flag(tactic, "convolution")) {
      const std::optional<Rewrite> rewrite = count > 1 ? with_merged_groups(problem, count)
                                             : padded  ? with_padded_input(problem)
                                                       : as_convolution(problem);
      if (const KernelPointer kernel = rewrite ? kernel_for(rewrite->problem, tactic, threads) : nullptr)
        return rewritten(problem, *rewrite, kernel, threads);
    } else if (KernelPointer kernel = kernel_for(problem, tactic, threads)) {
      return kernel;
    }
    throw UserError(
        "oneDNN {} has no tactic '{}' for this layer on this processor. 'ridgeline tactics' lists those that "
        "it has",
        onednn_version(), tactic.id());
  }

 private:
  Rivals own_;
  int threads_;
};

}  // namespace

std::unique_ptr<Provider> make_onednn_provider(Rivals own, int threads) {
  return std::make_unique<OneDnnProvider>(std::move(own), threads);
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

bool onednn_has_bf16() { return has_instructions(dnnl_cpu_isa_avx512_core_bf16); }

bool onednn_has_vnni() {
  // With AVX-512 it runs those kernels, whatever AVX2 has.
  return has_instructions(has_instructions(dnnl_cpu_isa_avx512_core) ? dnnl_cpu_isa_avx512_core_vnni
                                                                     : dnnl_cpu_isa_avx2_vnni);
}

int64_t onednn_channel_block() {
  return has_instructions(dnnl_cpu_isa_avx512_core) ? 16 : has_instructions(dnnl_cpu_isa_sse41) ? 8 : 0;
}

DType native_type(DType type) {
  return !is_float(type) || (type == DType::bf16 && onednn_has_bf16()) ? type : DType::f32;
}

}  // namespace ridgeline::cpu
