#include "runtime/lookout.h"

#include <fmt/format.h>

namespace ridgeline {

std::string Lookout::Breach::text() const {
  if (extremes.peak() < bounds->least_peak) {
    return fmt::format(
        "input '{}' has an item whose values are no larger than {:.3g}, and the bound is {:.3g}",
        bounds->input, extremes.peak(), bounds->least_peak);
  }
  return fmt::format("input '{}' holds {:.3g}, and its bounds are {:.3g} and {:.3g}", bounds->input,
                     extremes.high > bounds->high ? extremes.high : extremes.low, bounds->low, bounds->high);
}

void Lookout::start(const Views& inputs, Stream stream) {
  const std::vector<Guard::Watched>& watched = guard_.watched();
  if (inputs[watched[0].input].gpu == api::host) return;
  if (!searched_) searched_ = device_.make_event();
  for (size_t i = 0; i < watched.size(); ++i) {
    if (i == on_device_.size()) {
      const std::scoped_lock lock(watched[i].on_device->runtime().mutex());
      on_device_.push_back(std::make_unique<DeviceExtremes>(watched[i].on_device));
    }
    on_device_[i]->queue(inputs[watched[i].input], stream);
  }
  searched_->record(stream);
}

std::optional<Lookout::Breach> Lookout::breach_of(const InputBounds& bounds) const {
  for (const Extremes& item : items_) {
    // Zeros, such as those that pad a batch, are exact at any scale.
    if (item.low < bounds.low || item.high > bounds.high ||
        (item.peak() < bounds.least_peak && item.peak() > 0))
      return Breach{&bounds, item};
  }
  return std::nullopt;
}

std::optional<Lookout::Breach> Lookout::finish(const Views& inputs, bool sure) {
  const std::vector<Guard::Watched>& watched = guard_.watched();
  const bool on_host = inputs[watched[0].input].gpu == api::host;
  if (!on_host) searched_->wait();
  for (size_t i = 0; i < watched.size(); ++i) {
    const TensorView& tensor = inputs[watched[i].input];
    if (on_host) {
      find_extremes(tensor, items_, guard_.affordable_bytes(static_cast<int64_t>(tensor.bytes())));
      if (sure && breach_of(watched[i].bounds)) find_extremes(tensor, items_);
    } else {
      on_device_[i]->read(items_);
    }
    if (const std::optional<Breach> breach = breach_of(watched[i].bounds)) return breach;
  }
  return std::nullopt;
}

}  // namespace ridgeline
