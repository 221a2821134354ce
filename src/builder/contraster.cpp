#include "builder/contraster.h"

#include "builder/forks.h"
#include "builder/regions.h"
#include "measure/layer_times.h"

namespace ridgeline {
namespace {

constexpr double contrast_seconds = 0.1;
/// No trial could show a gain of less than this share of the time.
constexpr double least_stake = 0.004;
/// A copy that changes a layout takes this many times as long as one that keeps it.
constexpr double conversion_distance = 2;

}  // namespace

Contraster::Contraster(std::shared_ptr<const Executable> base, std::vector<Tensor> inputs, Roofline& roofline,
                       std::function<void()> tick)
    : base_(std::move(base)), inputs_(std::move(inputs)), roofline_(roofline), tick_(std::move(tick)) {
  base_.set_inputs(inputs_);
  base_ms_ = layer_times(base_, 1);
}

std::optional<Contrast> Contraster::with(std::shared_ptr<const Executable> other) {
  const Regions regions(base_.executable(), *other);
  if (regions.empty() && other->schedule().has_side_streams() &&
      !base_.executable().schedule().has_side_streams())
    return contrast_forks(base_, std::move(other), inputs_, tick_);
  // Layers that these inputs do not reach may matter to others.
  if (regions.empty() || !regions.all_ran(base_ms_)) return std::nullopt;
  if (!(regions.stake(base_ms_) >= least_stake)) return Contrast();
  Execution rival(std::move(other));
  rival.set_inputs(inputs_);
  const auto times = layer_times_in_turns(std::array{&base_, &rival}, contrast_seconds, tick_);
  base_ms_ = times[0];
  const double launch_ms = 1e-6 * base_.executable().plan().device.abilities.rates.start_ns;
  return regions.choose(times[0], times[1], [&](double bytes) {
    return launch_ms + conversion_distance * roofline_.moving_ms(2 * bytes);
  });
}

}  // namespace ridgeline
