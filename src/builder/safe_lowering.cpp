#include "builder/safe_lowering.h"

#include <algorithm>
#include <cmath>

#include "builder/activations.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "passes/fragile.h"
#include "passes/fuse_loops.h"

namespace ridgeline {
namespace {

/// Measures activations where they lie: their difference from zeros has their norm and their peak's place.
class RangeMeter {
 public:
  explicit RangeMeter(Runtime& runtime) : runtime_(runtime) {}

  Range measure(const ActivationStream::Elements& elements) {
    if (const auto bytes = static_cast<int64_t>(elements.count * size_of(elements.type));
        bytes > zero_bytes_) {
      zeros_.reset();
      zeros_ = runtime_.weights().allocate(zero_bytes_ = bytes);
      device_.fill(zeros_.get(), std::byte{0}, bytes);
    }
    const Difference found = device_.compare(elements.first, zeros_.get(), elements.type, elements.count);
    // An infinity or NaN takes the peak's place, and then all the elements are needed.
    const bool finite = found.non_finite == 0;
    const Tensor candidates(elements.type, {finite ? 1 : elements.count});
    device_.download(candidates.bytes(),
                     elements.first + (finite ? found.worst * size_of(elements.type) : 0));
    double peak = 0;
    for (const double element : candidates.reals()) {
      if (std::isfinite(element)) peak = std::max(peak, std::abs(element));
    }
    return {peak, peak, found.error_squared, elements.count - found.non_finite};
  }

 private:
  Runtime& runtime_;
  Device& device_ = runtime_.device();
  int64_t zero_bytes_ = 0;
  std::shared_ptr<std::byte> zeros_;
};

}  // namespace

bool has_narrow_range(const Route& route) { return asks_for(route, Precision::fp16); }

Route fusions_of(const Route& route) {
  Route fusions;
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob->stage == Knob::Stage::fusion && setting.knob->numerics == Knob::Numerics::keeps) {
      fusions = fusions.with(*setting.knob, setting.value, setting.glob);
    }
  }
  return fusions;
}

std::vector<KeptWide> fragile_nodes(Builder& builder, const Route& fusions, const SampleSource& samples) {
  const std::shared_ptr<const Executable> engine =
      builder.load(builder.plan(passes::without_fused_layers(fusions)
                                    .with(knobs::concat_views, "off")
                                    .with(knobs::fuse_programs, "off")));
  ActivationStream stream(engine);
  RangeMeter meter(engine->runtime());
  std::vector<Range> ranges(engine->graph().values.size());
  for (size_t index = 0; const auto inputs = samples(index); ++index) {
    stream.run(*inputs, [&](ValueId id, const ActivationStream::Elements& elements) {
      ranges[id].merge(meter.measure(elements));
    });
  }
  return find_fragile(engine->graph(), ranges);
}

}  // namespace ridgeline
