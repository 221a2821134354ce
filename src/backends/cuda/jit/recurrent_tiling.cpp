#include "backends/cuda/jit/recurrent_tiling.h"

#include <algorithm>

namespace ridgeline::cuda {
namespace {

constexpr int64_t most_rows = 16, most_threads = 512, most_cells = 4;
/// Every Hopper GPU runs the first. The second needs a whole group of multiprocessors, which a part of a GPU
/// may lack.
constexpr int64_t portable_cluster = 8, largest_cluster = 16, whole_gpu = 100;

int64_t depth_of(const RecurrentSizes& sizes) { return 32 / sizes.weight_bytes; }
int64_t tiles_of(const RecurrentTiling& tiling) { return ceil_div(tiling.rows, 4); }
int64_t cells_of(const RecurrentTiling& tiling) {
  return ceil_div(tiling.rows * tiling.units, tiling.threads());
}

}  // namespace

RecurrentSizes::RecurrentSizes(const Problem& problem)
    : steps(problem.outputs[0].shape[0]),
      batch(problem.outputs[0].shape[1]),
      directions(problem.outputs[0].shape[2]),
      gates(std::get<Recurrent>(problem.op).gates()),
      units(problem.outputs[0].shape[3]),
      weight_bytes(static_cast<int64_t>(size_of(problem.inputs[Recurrent::w]->type))) {}

int64_t RecurrentTiling::sharers() const {
  const int64_t needed = ceil_div(sizes.units, units);
  return clustered && needed > portable_cluster ? round_up(needed, largest_cluster) : needed;
}

int64_t RecurrentTiling::depths() const { return ceil_div(sizes.units, split * depth_of(sizes)); }

int64_t RecurrentTiling::held() const {
  const int64_t registers = std::min<int64_t>(65536 / round_up(threads(), 128), 255);
  const int64_t others =
      44 + tiles_of(*this) * (4 * sizes.gates + 4) + cells_of(*this) * (8 + 2 * sizes.gates);
  return std::clamp<int64_t>((registers - others) / (4 * sizes.gates), 0, depths());
}

int64_t RecurrentTiling::pitch() const {
  // Neighbouring rows are read together, and so start in other banks.
  const int64_t words = std::max(sharers() * units, split * depths() * depth_of(sizes));
  return round_up(words, 32) + depth_of(sizes);
}

int64_t RecurrentTiling::shared_bytes() const {
  const int64_t state = (clustered ? 2 : 1) * rows * pitch() * 4;
  const int64_t sums = split * rows * (units + 2) * (sizes.gates == 1 ? 4 : 16);
  return state + sums + (depths() - held()) * sizes.gates * threads() * 16 + 48;
}

int64_t RecurrentTiling::teams_at_once(const Target& target) const {
  if (!clustered || sharers() <= 2) return target.multiprocessors / sharers();
  // A cluster lies within one group of multiprocessors, and the groups' sizes are uneven.
  return std::max<int64_t>(target.multiprocessors / 20 * (largest_cluster / sharers()), 1);
}

bool RecurrentTiling::fits(const Target& target) const {
  if (rows < 1 || rows > most_rows || units < 16 || units % 16 != 0 || units > most_threads || split < 1 ||
      split > most_threads || threads() > most_threads) {
    return false;
  }
  const int64_t most_sharers = !clustered                            ? target.multiprocessors
                               : target.capability < 90              ? 0
                               : target.multiprocessors >= whole_gpu ? largest_cluster
                                                                     : portable_cluster;
  return sharers() <= most_sharers && (!clustered || sharers() > 1) && cells_of(*this) <= most_cells &&
         held() > 0 && shared_bytes() <= target.shared_bytes;
}

double RecurrentTiling::cost(const Target& target) const {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double warps = real(threads() / 32), schedulers_turns = real(ceil_div(threads(), 128));
  const double fragments = real(depths() * sizes.gates), state_bytes = real(rows * sharers() * units * 4);
  const double instructions = fragments * real(tiles_of(*this)) * (sizes.weight_bytes == 4 ? 2 : 1);
  const double multiplying = std::max(schedulers_turns * instructions * (target.capability >= 90 ? 5.8 : 10),
                                      real(depths()) * (sizes.weight_bytes == 4 ? 50 : 20)) +
                             0.8 * warps * real((depths() - held()) * sizes.gates);
  const double finishing = 300 + real(cells_of(*this) * (40 + 10 * split)) + 0.2 * real(rows * units);
  const double exchanging = clustered      ? 150 + 0.03 * state_bytes
                            : cooperates() ? 450 + 0.04 * state_bytes
                                           : 0;
  const double turns = real(ceil_div(sizes.teams(rows), teams_at_once(target)));
  const double starting = 1000 + fragments * warps * 512 / 40;
  return (cooperates() ? 5000 : 1500) +
         turns * (starting + real(sizes.steps) * (multiplying + finishing + exchanging));
}

std::vector<RecurrentTiling> recurrent_tilings(const RecurrentSizes& sizes, bool clusters,
                                               const Target& target) {
  std::vector<std::pair<double, RecurrentTiling>> ranked;
  for (const int64_t rows : {1, 2, 4, 8, 12, 16}) {
    for (const int64_t units : {16, 32, 48, 64, 96, 128, 192, 256}) {
      for (const int64_t split : {1, 2, 4, 8, 16}) {
        for (const bool clustered : {false, true}) {
          const RecurrentTiling tiling{sizes, rows, units, split, clustered};
          const bool wastes = (rows > 1 && rows >= 2 * sizes.batch) ||
                              (split - 1) * tiling.depths() * depth_of(sizes) >= sizes.units;
          if (!wastes && (clusters || !clustered) && tiling.fits(target))
            ranked.emplace_back(tiling.cost(target), tiling);
        }
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& one) { return one.first; });
  std::vector<RecurrentTiling> tilings;
  tilings.reserve(ranked.size());
  for (const auto& one : ranked) tilings.push_back(one.second);
  return tilings;
}

}  // namespace ridgeline::cuda
