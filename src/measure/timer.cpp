#include "measure/timer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "base/aligned.h"
#include "measure/comparison.h"

namespace ridgeline {
namespace {

constexpr size_t most_mixed = 4;
constexpr int most_calls = 1000;
constexpr size_t longest_series = 100'000;

}  // namespace

Resident::Resident(Context& context, const std::vector<Tensor>& inputs, Widening widening)
    : runtime_(context.engine().runtime()), widening_(widening) {
  // An engine without inputs gives its outputs on the host.
  const int place = inputs.empty() ? api::host : context.engine().gpu();
  const auto add = [&](Views& views, api::Type type, const Shape& shape) {
    TensorView& view = views.emplace_back(nullptr, type, shape, place);
    const auto bytes = static_cast<int64_t>(view.bytes());
    view.data = memory_
                    .emplace_back(place == context.engine().gpu()
                                      ? runtime_->weights().allocate(bytes)
                                      : allocate_aligned(bytes + 1, api::memory_alignment))
                    .get();
  };
  for (const TensorView& input : views_of(inputs)) add(inputs_, input.type, input.shape);
  upload(inputs);
  const std::optional<std::vector<Shape>> shapes = context.output_shapes(inputs_, nullptr);
  foresees_outputs_ = shapes.has_value();
  for (size_t i = 0; shapes && i < shapes->size(); ++i)
    add(outputs_, context.engine().outputs()[i].type, (*shapes)[i]);
}

void Resident::call(Context& context, Stream stream) const {
  made_ = context.run(inputs_, foresees_outputs_ ? &outputs_ : nullptr, stream, widening_);
  if (!foresees_outputs_) outputs_.assign(made_.begin(), made_.end());
}

std::vector<size_t> timing_mix(const Samples& samples, const Graph& graph) {
  if (graph.is_fixed()) return {0};
  const std::vector<size_t> order = samples.by_size();
  if (samples.shapes(order.front()) == samples.shapes(order.back()) &&
      std::ranges::none_of(graph.nodes, is_control, &Node::op))
    return {0};
  const size_t count = std::min(most_mixed, order.size());
  std::vector<size_t> mix;
  for (size_t i = 0; i < count; ++i) mix.push_back(order[(2 * i + 1) * order.size() / (2 * count)]);
  return mix;
}

void Resident::upload(const std::vector<Tensor>& inputs) const {
  for (size_t i = 0; i < inputs.size(); ++i) runtime_->device().upload(inputs_[i].data, inputs[i].bytes());
}

std::vector<Tensor> Resident::download() const {
  std::vector<Tensor> outputs;
  for (const TensorView& view : outputs_)
    runtime_->device().download(outputs.emplace_back(inner_type(view.type), view.shape).bytes(), view.data);
  return outputs;
}

Timer::Timer(Context& context, std::span<const Resident> tensors, double rough_ms)
    : context_(context), tensors_(tensors), rough_ms_(rough_ms) {
  // A GPU's launches are recorded when their addresses have come often enough, and the host's tensors were
  // copied.
  const bool on_gpu = context.engine().gpu() != api::host;
  if (on_gpu && run(2) < rewarm_below_ms) run(Runner::most_unrecorded_runs);
  if (on_gpu || rough_ms_ == 0 || tensors.size() > 1) rough_ms_ = run();
  for (int turn = 0; turn < 2 && rough_ms_ < rewarm_below_ms; ++turn) rough_ms_ = run(calls_in_a_turn());
}

int Timer::calls_in_a_turn() const {
  return std::clamp<double>(std::ceil(turn_ms / rough_ms_), 1, most_calls);
}

double Timer::run(int calls) {
  const double ms = context_.engine().device().elapsed_ms([&](Stream stream) {
    for (int i = 0; i < calls; ++i) {
      for (const Resident& tensors : tensors_) tensors.call(context_, stream);
    }
  });
  context_.wait();
  return ms / calls / static_cast<double>(tensors_.size());
}

std::vector<double> Timer::series(int calls, double seconds, size_t fewest,
                                  const std::function<void()>& tick) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> times;
  while (times.size() < fewest || (times.size() < longest_series && std::chrono::steady_clock::now() < end)) {
    tick();
    times.push_back(run(calls));
  }
  return times;
}

std::vector<std::vector<double>> time_in_turns(std::span<Timer* const> timers, int rounds,
                                               const std::function<void()>& tick) {
  const bool rewarm = timers.size() > 1 && std::ranges::any_of(timers, [](const Timer* timer) {
                        return timer->rough_ms() < rewarm_below_ms;
                      });
  std::vector<std::vector<double>> times(timers.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < timers.size(); ++turn) {
      // Every other round goes backwards, so that a drift in the machine's speed favours no place.
      const size_t i = round % 2 == 0 ? turn : timers.size() - 1 - turn;
      tick();
      if (rewarm) timers[i]->run();
      times[i].push_back(timers[i]->run(timers[i]->calls_in_a_turn()));
    }
  }
  return times;
}

Latency latency_of(std::span<const double> times) {
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  return {median(times), mean, quantile(times, 0.9), quantile(times, 0.99), std::ranges::min(times)};
}

}  // namespace ridgeline
