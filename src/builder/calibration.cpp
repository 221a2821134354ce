#include "builder/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "builder/activations.h"
#include "knobs/fitting_knobs.h"
#include "ops/evaluate.h"
#include "passes/fuse_blocks.h"
#include "passes/quantised_layer.h"
#include "passes/strides.h"
#include "passes/target.h"

namespace ridgeline {
namespace {

/// Steps and their reciprocals stay this far from the ends of FP32's range.
constexpr double smallest_step = 1e-30;
/// Smoothing enlarges no channel by more than this beside the largest, lest new data overflow it.
constexpr double widest_smoothing = 4096;

/// The elements of `value`, whose storage is `memory`, as floats with the dimension `axis` innermost.
Tensor rows_of(const Tensor& memory, const Value& value, int64_t axis) {
  Shape order = passes::identity_order(value.shape.size());
  std::erase(order, axis);
  order.push_back(axis);
  const std::byte* first = memory.bytes().data() + value.offset * size_of(value.type);
  return gather_elements(first, {value.type, permuted(value.shape, order)},
                         {permuted(value.layout.strides, order)})
      .converted(DType::f32);
}

}  // namespace

Calibration::Calibration(Builder& builder, const SampleSource& samples) {
  // Every layer that some route could have is then a layer of its own, on floats.
  const Route route =
      passes::without_blocks(Route().with(knobs::merge_matmuls, "off").with(knobs::fuse_qdq, "off"));
  const std::shared_ptr<const Engine> engine = builder.load(builder.plan(route));
  const Graph& graph = engine->graph();

  // For each storage, the index in `inputs_` of each value in it, by its id and channel axis.
  std::map<ValueId, std::map<std::pair<ValueId, int64_t>, size_t>> watched;
  for (const Node& node : graph.nodes) {
    const std::optional<Constant> weights = passes::quantisable_weights(graph, node);
    if (!weights) continue;
    const ValueId x = node.inputs[Conv::x];
    const int64_t axis = passes::channel_axis(node, graph[x].shape);
    const auto [entry, fresh] = watched[graph.storage_of(x)].try_emplace({x, axis}, inputs_.size());
    if (fresh) inputs_.push_back({Distribution(graph[x].shape[axis])});
    inputs_[entry->second].readers.push_back({node.sources, *weights, passes::groups_of(node)});
  }
  if (inputs_.empty()) return;

  ActivationStream stream(engine);
  for (size_t index = 0; const auto sample = samples(index); ++index) {
    stream.run(*sample, [&](ValueId id, const ActivationStream::Elements& elements) {
      const auto found = watched.find(id);
      if (found == watched.end()) return;
      const Tensor memory(elements.type, {elements.count});
      engine->runtime().device().download(memory.bytes(), elements.first);
      for (const auto& [seen, input] : found->second) {
        inputs_[input].distribution.add(rows_of(memory, graph[seen.first], seen.second).elements<float>());
      }
    });
  }
}

std::vector<float> Calibration::smoothing_factors(Input& input, const LevelRange& range, double strength) {
  const std::vector<Distribution::Channel>& channels = input.distribution.channels();
  if (input.weight_peaks.empty()) {
    input.weight_peaks.resize(channels.size());
    for (const Reader& reader : input.readers) {
      const Tensor weights = reader.weights.load().converted(DType::f32);
      const float* w = weights.elements<float>().data();
      passes::WeightMap(weights.shape(), reader.groups).for_each([&](int64_t index, int64_t in, int64_t) {
        if (std::isfinite(w[index]))
          input.weight_peaks[in] = std::max(input.weight_peaks[in], std::abs(w[index]));
      });
    }
  }
  // Where each output reads one channel, its own scale takes up any factor at no cost.
  if (std::ranges::count(input.readers, std::ssize(channels), &Reader::groups) == std::ssize(input.readers))
    strength = 1;

  const double peak = std::max(-range.low, range.high);
  const double heaviest = std::ranges::max(input.weight_peaks);
  std::vector<float> factors;
  for (size_t c = 0; c < channels.size(); ++c) {
    const double size = std::max(-channels[c].low, channels[c].high) / peak;
    const double weight = heaviest > 0 ? input.weight_peaks[c] / heaviest : 1;
    const auto bounded = [](double share) { return std::clamp(share, 1 / widest_smoothing, 1.0); };
    // Nothing is known of a channel that the samples left at zero.
    factors.push_back(
        size == 0 ? 1 : std::pow(bounded(size), strength) / std::pow(bounded(weight), 1 - strength));
  }
  return factors;
}

std::optional<InputScale> Calibration::scale_of(Input& input, const Reader& reader, const Route& route) {
  if (!input.distribution.finite()) return std::nullopt;
  const LayerKnobs settings{route, reader.sources};
  const std::string_view method = settings.get(knobs::calibration);
  const std::string percentile(method == "percentile" ? settings.get(knobs::percentile) : "0");
  const auto [entry, fresh] = input.ranges.try_emplace(fmt::format("{} {}", method, percentile));
  if (fresh) entry->second = clipped_range(input.distribution, method, std::stod(percentile));
  LevelRange range = entry->second;
  if (range.step() < smallest_step) return std::nullopt;

  InputScale scale{reader.sources[0]};
  const std::vector<Distribution::Channel>& channels = input.distribution.channels();
  if (const std::string strength(settings.get(knobs::smoothing)); strength != "off") {
    scale.factors = smoothing_factors(input, range, std::stod(strength));
    LevelRange smoothed;
    for (size_t c = 0; c < channels.size(); ++c) {
      smoothed.low = std::min(smoothed.low, std::max<double>(channels[c].low, range.low) / scale.factors[c]);
      smoothed.high =
          std::max(smoothed.high, std::min<double>(channels[c].high, range.high) / scale.factors[c]);
    }
    range = smoothed;
  }
  if (range.step() < smallest_step || range.step() > 1 / smallest_step) return std::nullopt;
  scale.step = static_cast<float>(range.step());
  scale.zero = static_cast<int>(std::lround(-range.low / range.step()));
  for (size_t c = 0; settings.on(knobs::bias_correction) && c < channels.size(); ++c) {
    scale.means.push_back(static_cast<float>(input.distribution.mean(c)));
  }
  return scale;
}

std::vector<InputScale> Calibration::scales(const Route& route, const DeviceInfo& device) {
  const passes::Target target(route, device);
  std::vector<InputScale> scales;
  std::map<std::string, int> layers_named;
  for (Input& input : inputs_) {
    for (const Reader& reader : input.readers) {
      ++layers_named[reader.sources[0]];
      if (target.asked_precision(reader.sources).precision != Precision::int8) continue;
      if (auto scale = scale_of(input, reader, route)) scales.push_back(*std::move(scale));
    }
  }
  // A node that the importer spells with several products gives no way to tell them apart.
  std::erase_if(scales, [&](const InputScale& scale) { return layers_named[scale.node] > 1; });
  return scales;
}

}  // namespace ridgeline
