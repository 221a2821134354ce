#include "builder/regions.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <map>
#include <numeric>

namespace ridgeline {
namespace {

/// A layer's time may be off by this share, so a region must gain more.
constexpr double layer_noise = 0.04;
/// Nor is one worth a setting in the route unless it saves this share of the whole.
constexpr double least_region_gain = 2e-4;

double total_of(std::span<const double> times) { return std::reduce(times.begin(), times.end()); }

}  // namespace

Regions::Regions(const Executable& base, const Executable& other) : engines_{&base, &other} {
  const Both<std::vector<size_t>> changed = changed_layers();
  std::map<std::string, size_t> numbers;
  std::vector<std::pair<size_t, size_t>> fused;
  for (size_t side = 0; side < 2; ++side) {
    for (const size_t layer : changed[side]) {
      const std::vector<std::string>& sources = node_at(side, layer).sources;
      for (const std::string& name : sources) numbers.try_emplace(name, numbers.size());
      for (const std::string& name : sources) fused.emplace_back(numbers[name], numbers[sources[0]]);
    }
  }
  boost::disjoint_sets_with_storage<> sets(numbers.size());
  for (const auto& [one, main] : fused) sets.union_set(one, main);

  std::map<size_t, size_t> places;
  for (size_t side = 0; side < 2; ++side) {
    for (const size_t layer : changed[side]) {
      const std::vector<std::string>& sources = node_at(side, layer).sources;
      const auto [place, fresh] = places.try_emplace(sets.find_set(numbers[sources[0]]), regions_.size());
      Region& region = fresh ? regions_.emplace_back() : regions_[place->second];
      region.layers[side].push_back(layer);
      region.nodes.insert(sources.begin(), sources.end());
      region.kernels += fmt::format("{} {}\n", side, kernel_at(side, layer));
    }
  }
}

const Node& Regions::node_at(size_t side, size_t layer) const {
  return engines_[side]->graph().nodes[engines_[side]->layers()[layer].node];
}

std::string Regions::kernel_at(size_t side, size_t layer) const {
  return fmt::format("{} {}", problem_of(engines_[side]->graph(), node_at(side, layer)).key(),
                     engines_[side]->plan().layers[layer].tactic.id());
}

Regions::Both<std::vector<size_t>> Regions::changed_layers() const {
  std::map<std::string, Both<std::vector<size_t>>> alike;
  for (size_t side = 0; side < 2; ++side) {
    for (size_t layer = 0; layer < engines_[side]->layers().size(); ++layer)
      alike[fmt::format("{} {}", node_at(side, layer).sources, kernel_at(side, layer))][side].push_back(
          layer);
  }
  Both<std::vector<size_t>> changed;
  for (size_t side = 0; side < 2; ++side) {
    for (const auto& [identity, layers] : alike) {
      for (size_t i = layers[1 - side].size(); i < layers[side].size(); ++i)
        changed[side].push_back(layers[side][i]);
    }
    std::ranges::sort(changed[side]);
  }
  return changed;
}

std::vector<double> Regions::times_of(size_t side, std::span<const double> layer_ms) const {
  std::map<std::string_view, std::vector<double>> equal;
  for (const Region& region : regions_) {
    double& ms = equal[region.kernels].emplace_back();
    for (const size_t layer : region.layers[side]) ms += layer_ms[layer];
  }
  std::vector<double> times;
  for (const Region& region : regions_) {
    const std::vector<double>& all = equal[region.kernels];
    times.push_back(total_of(all) / static_cast<double>(all.size()));
  }
  return times;
}

bool Regions::all_ran(std::span<const double> base_ms) const {
  return std::ranges::all_of(regions_, [&](const Region& region) {
    return std::ranges::all_of(region.layers[0], [&](size_t layer) { return base_ms[layer] > 0; });
  });
}

double Regions::stake(std::span<const double> base_ms) const {
  return total_of(times_of(0, base_ms)) / total_of(base_ms);
}

void Regions::add_ties(std::vector<Tie>& ties, size_t side, double unbreakable,
                       const std::function<double(double)>& conversion_ms) const {
  const Graph& graph = engines_[side]->graph();
  const auto is_written_alike = [&](size_t region, const Value& value) {
    return std::ranges::any_of(regions_[region].layers[1 - side], [&](size_t layer) {
      return std::ranges::any_of(node_at(1 - side, layer).outputs, [&](ValueId id) {
        const Value& other = engines_[1 - side]->graph()[id];
        return other.type == value.type && other.shape == value.shape && other.layout == value.layout;
      });
    });
  };
  // A layer that the other engine lacks, such as a copy, is there for its neighbours' sake.
  const auto is_one_sided = [&](size_t region) { return regions_[region].layers[1 - side].empty(); };

  std::multimap<ValueId, std::pair<size_t, ValueId>> writers;
  std::set<std::pair<size_t, ValueId>> readers;
  for (size_t region = 0; region < regions_.size(); ++region) {
    for (const size_t layer : regions_[region].layers[side]) {
      for (const ValueId id : node_at(side, layer).outputs)
        writers.emplace(graph.storage_of(id), std::pair(region, id));
      for (const ValueId id : node_at(side, layer).inputs) {
        if (id != no_value) readers.emplace(region, graph.storage_of(id));
      }
    }
  }
  for (const auto& [reader, storage] : readers) {
    for (auto [entry, end] = writers.equal_range(storage); entry != end; ++entry) {
      const auto [writer, id] = entry->second;
      if (writer == reader) continue;
      if (is_one_sided(writer) || is_one_sided(reader)) {
        ties.push_back({writer, reader, unbreakable});
      } else if (!is_written_alike(writer, graph[id])) {
        // Each side shows the same tensor.
        ties.push_back({writer, reader, conversion_ms(static_cast<double>(graph[id].bytes().typical())) / 2});
      }
    }
  }
}

Contrast Regions::choose(std::span<const double> base_ms, std::span<const double> other_ms,
                         const std::function<double(double)>& conversion_ms) const {
  const double whole = total_of(base_ms);
  const std::vector<double> before = times_of(0, base_ms), after = times_of(1, other_ms);
  std::vector<double> sure_gains;
  for (size_t i = 0; i < regions_.size(); ++i)
    sure_gains.push_back(before[i] * (1 - layer_noise) - after[i] - least_region_gain * whole);
  std::vector<Tie> ties;
  for (size_t side = 0; side < 2; ++side) add_ties(ties, side, whole, conversion_ms);
  const std::vector<bool> chosen = best_subset(sure_gains, ties);

  Contrast contrast{total_of(before) / whole, total_of(after) / whole};
  std::set<std::string> taken, left;
  for (size_t i = 0; i < regions_.size(); ++i) {
    (chosen[i] ? taken : left).insert(regions_[i].nodes.begin(), regions_[i].nodes.end());
    if (chosen[i]) contrast.gain += (before[i] - after[i]) / whole;
  }
  for (const Tie& tie : ties) contrast.gain -= chosen[tie.one] != chosen[tie.other] ? tie.cost / whole : 0;
  if (!left.empty()) contrast.globs = globs_for(taken, left);
  return contrast;
}

std::vector<std::string> globs_for(const std::set<std::string>& wanted,
                                   const std::set<std::string>& unwanted) {
  // A glob has no escapes, and this matches least besides the text itself.
  const auto literal = [](std::string text) {
    std::ranges::replace(text, '*', '?');
    return text;
  };
  const auto glob_for = [&](const std::string& name) {
    for (size_t at = 0; (at = name.find_first_of("/._", at + 1)) != std::string::npos;) {
      const std::string start = name.substr(0, at + 1);
      const auto next = unwanted.lower_bound(start);
      if (next == unwanted.end() || !next->starts_with(start)) return literal(start) + '*';
    }
    return literal(name);
  };
  std::set<std::string> globs;
  for (const std::string& name : wanted) globs.insert(glob_for(name));
  return {globs.begin(), globs.end()};
}

}  // namespace ridgeline
