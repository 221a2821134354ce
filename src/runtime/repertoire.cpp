#include "runtime/repertoire.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include "knobs/builder_knobs.h"

namespace ridgeline {
namespace {

/// In search of regions, a symbol is given powers of two up to this one.
constexpr int highest_power = 16;
/// With more symbols than this, they all have the same value.
constexpr size_t most_free_symbols = 3;
/// Two regions differ at least this many times in some size. A GPU's best tiles change as its waves fill.
constexpr double finest_ratio = 3.5, finest_ratio_of_tiles = 1.9;
/// Past this many elements a tactic's rank changes no more.
constexpr double largest_region = 1 << 26;
constexpr size_t most_regions = 64;

using Values = std::map<int64_t, int64_t>;

/// A value for each of `symbols` by its id, for each point of the search. Those nearest to the typical values
/// come first.
std::vector<Values> points_of(const std::vector<Symbol>& symbols) {
  const bool together = symbols.size() > most_free_symbols;
  const int step = symbols.size() == most_free_symbols ? 2 : 1, rungs = highest_power / step + 1;
  std::multimap<double, Values> found;
  for (int point = 0; point < std::pow(rungs, together ? 1 : symbols.size()); ++point) {
    Values values;
    double distance = 0;
    for (int rest = point; const Symbol& symbol : symbols) {
      const int64_t value = values[symbol.id] = int64_t{1} << (rest % rungs * step);
      distance += std::pow(std::log(static_cast<double>(value) / std::max<double>(symbol.typical, 1)), 2);
      rest /= together ? 1 : rungs;
    }
    found.emplace(distance, std::move(values));
  }
  const auto all = std::views::values(found);
  return {all.begin(), all.end()};
}

/// The length that a layer works along, where that tells its tactics apart more than its size does.
int64_t line_length(const Problem& problem) {
  const Shape& x =
      problem.inputs.empty() || !problem.inputs[0] ? problem.outputs[0].shape : problem.inputs[0]->shape;
  if (main_as<Attention>(problem.op) != nullptr) return x[x.size() - 2];
  const auto* softmax = std::get_if<Softmax>(&problem.op);
  return softmax != nullptr ? x[softmax->axis] : 1;
}

double distance_between(const auto& a, const auto& b) {
  double distance = 0;
  for (size_t i = 0; i < a.size(); ++i) distance = std::max(distance, std::abs(a[i] - b[i]));
  return distance;
}

}  // namespace

bool pack_alike(const Kernel& a, const Kernel& b, const Problem& problem) {
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    if (problem.inputs[i] && problem.inputs[i]->constant && a.packing(i) != b.packing(i)) return false;
  }
  return true;
}

Repertoire::Point Repertoire::point_of(const Problem& problem) {
  const auto size_of = [](const Operand* operand) {
    return operand == nullptr ? 0 : std::log(std::max<double>(element_count(operand->shape), 1));
  };
  return {size_of(problem.input(0)), size_of(problem.input(1)), size_of(problem.outputs.data()),
          std::log(std::max<double>(line_length(problem), 1))};
}

Repertoire::Repertoire(Runtime& runtime, OpenProblem open, const Query& query, const Choice& first)
    : runtime_(runtime),
      route_(query.knobs.route),
      sources_(query.knobs.layer.begin(), query.knobs.layer.end()),
      constraints_(query.constraints),
      regions_{
          {point_of(query.problem), find_provider(runtime.device(), first.tactic.provider), first.tactic}},
      ready_{first.kernel} {
  const bool is_pinned = query.knobs.get(knobs::tactic) != knobs::tactic.default_value;
  const bool compiles = runtime.device().gpu() >= 0;
  std::vector<Point> tried{regions_[0].centre};
  const double finest =
      std::log(compiles && is_matrix_op(query.problem.op) && main_as<Attention>(query.problem.op) == nullptr
                   ? finest_ratio_of_tiles
                   : finest_ratio);
  for (const Values& values : points_of(open.symbols())) {
    if (!open.try_values([&](const Symbol& symbol) { return values.at(symbol.id); })) continue;
    const Point point = point_of(open.problem());
    const auto is_near = [&](const Point& other) { return distance_between(point, other) < finest; };
    if (std::max(point[0], point[2]) > std::log(largest_region) || std::ranges::any_of(tried, is_near))
      continue;
    tried.push_back(point);
    if (!is_pinned && regions_.size() < most_regions) add_region(open.problem());
    // Odd sizes may take other code, which reads no vectors across them.
    for (const int64_t odd : {0, 1}) {
      if (compiles && open.try_values([&](const Symbol& symbol) { return values.at(symbol.id) + odd; }))
        ready_.push_back(known_kernel(open.problem()).first);
    }
  }
  has_workspace_ =
      std::ranges::any_of(ready_, [](const auto& kernel) { return kernel && kernel->workspace_bytes() > 0; });
  has_library_ = std::ranges::any_of(regions_, &Provider::is_library, &Region::provider);
}

void Repertoire::add_region(const Problem& problem) {
  const Query query = query_for(problem);
  std::vector<Ranked> ranking = rank_query(runtime_, query, Depth::likely).tactics;
  std::erase_if(ranking,
                [](const Ranked& ranked) { return ranked.last_resort || ranked.candidate.unproven; });
  const auto provider_of = [&](const Ranked& ranked) {
    return find_provider(runtime_.device(), ranked.candidate.tactic.provider);
  };
  // A library sets itself up for each size, so it comes last unless the plan has it.
  std::ranges::stable_partition(ranking, [&](const Ranked& ranked) {
    return !provider_of(ranked)->is_library() || provider_of(ranked) == regions_[0].provider;
  });
  for (const Ranked& ranked : ranking) {
    std::string failure;
    const std::shared_ptr<const Kernel> kernel =
        usable_kernel(runtime_, query, ranked.candidate.tactic, failure);
    if (!kernel || !pack_alike(*kernel, *ready_[0], problem)) continue;
    regions_.push_back({point_of(problem), provider_of(ranked), ranked.candidate.tactic});
    ready_.push_back(kernel);
    return;
  }
}

std::pair<std::shared_ptr<const Kernel>, const Repertoire::Region*> Repertoire::known_kernel(
    const Problem& problem) const {
  const Point point = point_of(problem);
  std::array<double, most_regions> room;
  const std::span distances = std::span(room).first(regions_.size());
  for (size_t i = 0; i < regions_.size(); ++i) distances[i] = distance_between(point, regions_[i].centre);
  // The nearest nearly always takes it, so the others are not sorted.
  for (size_t tried = 0; tried < regions_.size(); ++tried) {
    const auto nearest = std::ranges::min_element(distances);
    *nearest = INFINITY;
    const Region& region = regions_[nearest - distances.begin()];
    try {
      // Our own kernels are made again in less time than it takes to find one.
      const std::shared_ptr<const Kernel> kernel = region.provider->is_library()
                                                       ? runtime_.kernels().get(problem, region.tactic)
                                                       : region.provider->compile(problem, region.tactic);
      if (kernel->workspace_bytes() <= constraints_.workspace) return {kernel, &region};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it does not take these sizes
    }
  }
  return {};
}

std::shared_ptr<const Kernel> Repertoire::kernel_for(const Problem& problem) const {
  std::shared_ptr<const Kernel> kernel = known_kernel(problem).first;
  if (kernel && !has_library_) return kernel;
  if (!kernel) kernel = heuristic_choice(runtime_, query_for(problem)).kernel;
  runtime_.kernels().trim();
  return kernel;
}

Tactic Repertoire::tactic_for(const Problem& problem) const {
  const Region* region = known_kernel(problem).second;
  return region != nullptr ? region->tactic : heuristic_choice(runtime_, query_for(problem)).tactic;
}

}  // namespace ridgeline
