#include "builder/calibration.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/text.h"
#include "knobs/fitting_knobs.h"
#include "passes/fuse_blocks.h"
#include "passes/pack_weights.h"
#include "passes/quantised_layer.h"
#include "passes/target.h"

namespace ridgeline {
namespace {

/// Steps and their reciprocals stay this far from the ends of FP32's range.
constexpr double smallest_step = 1e-30;
/// Smoothing enlarges no channel by more than this beside the largest, lest new data overflow it.
constexpr double widest_smoothing = 4096;

/// FP8 loses nothing by leaving this much room above the samples' largest value.
constexpr double fp8_headroom = 2;
/// An activation's histogram is of a part of its elements, which is between these two over all the samples,
/// or up to twice that. Within those, the activations share the third.
constexpr double fewest_picked = 65'000, most_picked = 260'000, picked_in_all = 2e6;
/// A device that widens stems pads or folds an input of fewer channels, which leaves no place for a factor of
/// each.
constexpr size_t stem_channels = 8;

/// For one of `activations` that has so many elements over all the samples. Only a power of two, so that the
/// estimate need not be exact.
int64_t picking_stride(double elements, size_t activations) {
  const double picked =
      std::clamp(picked_in_all / static_cast<double>(activations), fewest_picked, most_picked);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp(elements / picked, 1.0, 1e9))));
}

}  // namespace

Calibration::Calibration(Builder& builder, const SampleSource& samples, double multiple) {
  const std::shared_ptr<const Executable> engine = builder.load(builder.plan(passes::with_plain_layers()));
  const Graph& graph = engine->graph();

  // For each layer, the index in `inputs_` of what it reads, unless an earlier one reads that by the same
  // channels.
  std::map<std::pair<ValueId, int64_t>, size_t> by_value;
  std::map<size_t, size_t> watched;
  for (size_t layer = 0; layer < engine->layers().size(); ++layer) {
    const Node& node = graph.nodes[engine->layers()[layer].node];
    const std::optional<Constant> weights = passes::quantisable_weights(graph, node);
    if (!weights) continue;
    const ValueId x = node.inputs[Conv::x];
    const int64_t axis = passes::channel_axis(node, graph[x].shape);
    const auto [entry, fresh] = by_value.try_emplace({x, axis}, inputs_.size());
    if (fresh) watched[layer] = inputs_.size();
    if (fresh) inputs_.push_back({std::vector(fold_count, Distribution(graph[x].shape[axis]))});
    inputs_[entry->second].readers.push_back({node.sources, *weights, passes::groups_of(node)});
    inputs_[entry->second].padded |= passes::has_padding(node);
  }
  if (inputs_.empty()) return;

  Execution execution(engine);
  ActivationMeter meter(engine->runtime());
  Device& device = engine->runtime().device();
  const auto measure = [&](size_t layer, const Launch& launch, size_t fold) {
    const Node& reader = graph.nodes[engine->layers()[layer].node];
    const Value& value = graph[reader.inputs[Conv::x]];
    const std::span<const int64_t> symbols = execution.runner().symbols();
    const auto* first = static_cast<const std::byte*>(launch.arguments.inputs[Conv::x]);
    const Operand x{{value.type, value.shape.at(symbols)},
                    {value.layout.strides.at(symbols), value.layout.block},
                    int64_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(first) | 16U)};
    Input& input = inputs_[watched.at(layer)];
    if (input.stream.place == 0)
      input.stream.stride =
          picking_stride(multiple * static_cast<double>(element_count(x.shape)), inputs_.size());
    meter.measure(x, first, passes::channel_axis(reader, value.shape), input.stream,
                  input.distributions[fold]);
  };
  for (size_t index = 0; const auto sample = samples(index); ++index) {
    execution.set_inputs(*sample);
    execution.run([&](const std::vector<Launch>& launches, const std::vector<size_t>& layers) {
      for (size_t i = 0; i < launches.size(); ++i) {
        const Launch alone{launches[i].kernel, launches[i].arguments};
        if (i < layers.size() && watched.contains(layers[i])) measure(layers[i], alone, fold_of(index));
        device.queue({&alone, 1}, nullptr);
      }
    });
    meter.flush();
  }
}

std::vector<float> Calibration::smoothing_factors(Input& input, const Distribution& seen,
                                                  const LevelRange& range, double strength) {
  const std::vector<Distribution::Channel>& channels = seen.channels();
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

std::optional<InputScale> Calibration::scale_of(Input& input, const Reader& reader,
                                                const passes::Target& target, size_t left_out) {
  Distribution seen(std::ssize(input.distributions[0].channels()));
  for (size_t fold = 0; fold < fold_count; ++fold) {
    if (fold != left_out) seen.merge(input.distributions[fold]);
  }
  if (!seen.finite()) return std::nullopt;
  const LayerKnobs settings{target.route, reader.sources};
  const bool fp8 = target.asked_precision(reader.sources).precision == Precision::fp8;
  // FP8's error is relative, so clipping gains it nothing.
  const std::string_view method = fp8 ? "max" : settings.get(knobs::calibration);
  const std::string percentile(method == "percentile" ? settings.get(knobs::percentile) : "0");
  const auto [entry, fresh] = input.ranges.try_emplace(fmt::format("{} {} {}", method, percentile, left_out));
  if (fresh) entry->second = clipped_range(seen, method, real_from(percentile));
  LevelRange range = entry->second;
  if (range.step() < smallest_step) return std::nullopt;

  InputScale scale{reader.sources[0]};
  const std::vector<Distribution::Channel>& channels = seen.channels();
  const std::string strength(settings.get(knobs::smoothing));
  if (strength != "off" && (!target.can.widens_stems || channels.size() >= stem_channels)) {
    scale.factors = smoothing_factors(input, seen, range, real_from(strength));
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
  const double peak = std::max(-range.low, range.high);
  if (fp8) {
    scale.step = static_cast<float>(peak * fp8_headroom / Float8::largest);
    scale.zero = 0;
  } else if (target.can.pads_with_zero_bits && input.padded && scale.zero != 0) {
    // The padding must stand for 0.
    scale.step = static_cast<float>(peak / (passes::middle_level - 1));
    scale.zero = passes::middle_level;
  }
  for (size_t c = 0; settings.on(knobs::bias_correction) && c < channels.size(); ++c) {
    scale.means.push_back(static_cast<float>(seen.mean(c)));
  }
  return scale;
}

std::vector<InputScale> Calibration::scales(const passes::Target& target, size_t left_out) {
  std::vector<InputScale> scales;
  std::map<std::string, int> layers_named;
  for (Input& input : inputs_) {
    for (const Reader& reader : input.readers) {
      ++layers_named[reader.sources[0]];
      if (!passes::needs_scales(target, reader.groups == 0, reader.sources)) continue;
      if (auto scale = scale_of(input, reader, target, left_out)) scales.push_back(*std::move(scale));
    }
  }
  // A node that the importer spells with several products gives no way to tell them apart.
  std::erase_if(scales, [&](const InputScale& scale) { return layers_named[scale.node] > 1; });
  return scales;
}

}  // namespace ridgeline
