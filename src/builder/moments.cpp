#include "builder/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "knobs/fitting_knobs.h"
#include "ops/gemm.h"
#include "passes/fuse_blocks.h"
#include "passes/quantised_layer.h"
#include "runtime/execution.h"

namespace ridgeline {
namespace {

constexpr size_t kept_rows = 1024;
constexpr int64_t most_directions = 64;
/// With fewer rows for each direction, the directions would describe the samples and no other inputs.
constexpr int64_t rows_a_direction = 4;
constexpr int power_steps = 2;

/// `wanted` of `count` places, one from each of as many equal parts, or all of them.
Indices spread_places(int64_t count, int64_t wanted, uint64_t seed) {
  Indices places;
  wanted = std::min(wanted, count);
  for (int64_t i = 0; i < wanted; ++i) {
    const int64_t begin = i * count / wanted, end = (i + 1) * count / wanted;
    places.push_back(begin + static_cast<int64_t>(scrambled(seed * kept_rows + i) % (end - begin)));
  }
  return places;
}

std::vector<float> rows_read_by(const Node& node, const Execution& execution, int64_t wanted, uint64_t seed) {
  const Tensor x = execution.read(node.inputs[Conv::x]).converted(DType::f32);
  if (x.count() == 0) return {};
  if (const auto* conv = std::get_if<Conv>(&node.op)) {
    const Shape output = execution.runner().shape_of(node.outputs[0]);
    return patches_at(*conv, x, execution.runner().shape_of(node.inputs[Conv::w]), output,
                      spread_places(element_count(output) / output[1], wanted, seed));
  }
  const int64_t depth = x.shape().back();
  std::vector<float> rows;
  for (const int64_t place : spread_places(x.count() / depth, wanted, seed))
    std::ranges::copy(x.elements<float>().subspan(place * depth, depth), std::back_inserter(rows));
  return rows;
}

void add_multiple(float* to, const float* from, float factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

/// Makes the vectors orthogonal and 1 long. One that adds nothing to those before it becomes zeros.
void orthonormalise(std::vector<float>& vectors, int64_t length) {
  for (float* next = vectors.data(); next != vectors.data() + vectors.size(); next += length) {
    const float before = ops::dot(next, next, length);
    // Once leaves a vector that nearly cancels far from orthogonal.
    for (int pass = 0; pass < 2; ++pass) {
      for (const float* done = vectors.data(); done != next; done += length)
        add_multiple(next, done, -ops::dot(done, next, length), length);
    }
    const float after = ops::dot(next, next, length);
    const float scale = after > 1e-10F * before && std::isnormal(after) ? 1 / std::sqrt(after) : 0;
    for (int64_t i = 0; i < length; ++i) next[i] *= scale;
  }
}

/// The parts of the rows along `rank` orthogonal mixes of them, which subspace iteration turns towards those
/// that hold the most.
std::vector<float> main_directions(std::span<const float> rows, int64_t depth, int64_t rank) {
  const int64_t count = std::ssize(rows) / depth;
  std::vector<float> mixes(rank * count), directions(rank * depth);
  for (size_t i = 0; i < mixes.size(); ++i) mixes[i] = scrambled(i + 1) >> 63 == 0 ? 1 : -1;
  for (int step = 0;; ++step) {
    orthonormalise(mixes, count);
    std::ranges::fill(directions, 0);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < rank; ++i)
        add_multiple(&directions[i * depth], &rows[row * depth], mixes[i * count + row], depth);
    }
    if (step == power_steps) return directions;
    orthonormalise(directions, depth);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < rank; ++i)
        mixes[i * count + row] = ops::dot(&directions[i * depth], &rows[row * depth], depth);
    }
  }
}

}  // namespace

std::optional<InputMoments> moments_of(std::span<const float> rows, int64_t depth) {
  const int64_t count = std::ssize(rows) / depth;
  const double total = std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0);
  if (!std::isnormal(static_cast<float>(total))) return std::nullopt;
  const int64_t rank = std::min({most_directions, depth, count / rows_a_direction});
  const std::vector<float> directions = main_directions(rows, depth, rank);
  const float root = std::sqrt(static_cast<float>(count));

  InputMoments moments{.own = std::vector<float>(depth)};
  for (size_t i = 0; i < rows.size(); ++i) moments.own[i % depth] += rows[i] * rows[i];
  for (int64_t i = 0; i < rank; ++i) {
    const std::span direction = std::span(directions).subspan(i * depth, depth);
    const auto [low, high] = std::ranges::minmax(direction);
    const float unit = std::max(-low, high) / INT8_MAX;
    if (!std::isnormal(unit)) continue;
    moments.units.push_back(unit / root);
    for (int64_t k = 0; k < depth; ++k) {
      moments.directions.push_back(static_cast<int8_t>(std::lround(direction[k] / unit)));
      moments.own[k] -= direction[k] * direction[k];
    }
  }
  for (float& own : moments.own) own = std::max(own, 0.F) / static_cast<float>(count);
  return moments;
}

Moments::Moments(Builder& builder, const SampleSource& samples, size_t count) {
  const std::shared_ptr<const Executable> engine = builder.load(builder.plan(passes::with_plain_layers()));
  const Graph& graph = engine->graph();
  const auto node_of = [&](size_t layer) -> const Node& { return graph.nodes[engine->layers()[layer].node]; };
  std::multiset<std::string> names;
  for (size_t layer = 0; layer < engine->layers().size(); ++layer) {
    if (is_matrix_op(node_of(layer).op)) names.insert(node_of(layer).sources[0]);
  }
  std::map<size_t, size_t> watched;
  for (size_t layer = 0; layer < engine->layers().size(); ++layer) {
    const Node& node = node_of(layer);
    const std::optional<Constant> weights = passes::quantisable_weights(graph, node);
    // A node that the importer spells with several products gives no way to tell them apart.
    if (!weights || passes::groups_of(node) > 1 || names.count(node.sources[0]) > 1) continue;
    watched[layer] = layers_.size();
    layers_.push_back({node.sources, passes::WeightMap(weights->shape(), passes::groups_of(node)).depth});
  }

  Execution execution(engine);
  // Each fold has the same share, even of more samples than there are rows.
  const size_t turns = ceil_div(count, fold_count), share = kept_rows / std::min(count, fold_count);
  for (size_t index = 0; index < count && !layers_.empty(); ++index) {
    const size_t turn = index / fold_count;
    const auto wanted = static_cast<int64_t>((turn + 1) * share / turns - turn * share / turns);
    if (wanted == 0) continue;
    execution.set_inputs(samples(index).value());
    // A loop shows its first trip.
    std::map<size_t, size_t> unseen = watched;
    execution.step_through([&](size_t layer, const Launch& /*launch*/) {
      const auto entry = unseen.extract(layer);
      if (!entry) return;
      std::ranges::copy(rows_read_by(node_of(layer), execution, wanted, index),
                        std::back_inserter(layers_[entry.mapped()].rows[fold_of(index)]));
    });
  }
}

std::vector<InputMoments> Moments::of(const passes::Target& target, size_t left_out) {
  std::vector<Layer*> wanted;
  for (Layer& layer : layers_) {
    const bool has_levels = target.asked_precision(layer.sources).precision == Precision::int8 ||
                            target.weight_bits(layer.sources);
    if (has_levels && target.get(knobs::weight_rounding, layer.sources) == "gptq") wanted.push_back(&layer);
  }
  parallel_for(wanted.size(), available_threads(), [&](size_t i) {
    Layer& layer = *wanted[i];
    if (layer.found.contains(left_out)) return;
    std::vector<float> rows;
    for (size_t fold = 0; fold < fold_count; ++fold) {
      if (fold != left_out) rows.insert(rows.end(), layer.rows[fold].begin(), layer.rows[fold].end());
    }
    layer.found[left_out] = moments_of(rows, layer.depth);
  });
  std::vector<InputMoments> all;
  for (const Layer* layer : wanted) {
    if (const std::optional<InputMoments>& moments = layer->found.at(left_out))
      all.emplace_back(*moments).node = layer->sources[0];
  }
  return all;
}

}  // namespace ridgeline
