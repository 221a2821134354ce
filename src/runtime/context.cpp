#include "runtime/context.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "runtime/lookout.h"
#include "runtime/output_pool.h"
#include "runtime/tensor_checks.h"

namespace ridgeline {
namespace {

/// A context keeps the outputs of this many runs for reuse.
constexpr size_t idle_runs = 8;

std::shared_ptr<std::byte> allocate_on_host(size_t bytes) {
  const auto tensor = std::make_shared<Tensor>(DType::u8, Shape{static_cast<int64_t>(bytes)});
  return {tensor, tensor->bytes().data()};
}

/// Threads take turns at the stages.
std::vector<Tensor> run_stages(Engine& engine, const std::vector<Tensor>& inputs, uint64_t seed) {
  const std::scoped_lock lock(engine.runtime()->mutex());
  return engine.planner()->infer(inputs, seed);
}

/// The runners of the executables that one line of work has used, the one used last first.
class Runners {
 public:
  explicit Runners(bool captured) : captured_(captured) {}

  /// Null if the engine runs these inputs in stages.
  Runner* find_or_add(Engine& engine, const Views& inputs) {
    // Only a planner is slow to ask, and has an executable for each shape.
    std::shared_ptr<const Executable> executable =
        engine.planner() == nullptr ? engine.executable_for(inputs) : nullptr;
    const auto known = std::ranges::find_if(used_, [&](const Used& used) {
      return executable ? &used.runner->executable() == executable.get()
                        : std::ranges::equal(used.shapes, inputs, {}, {}, &TensorView::shape);
    });
    if (known != used_.end()) {
      used_.splice(used_.begin(), used_, known);
      known->is_wide = false;
      return known->runner.get();
    }
    const std::scoped_lock lock(engine.runtime()->mutex());
    if (!executable) executable = engine.executable_for(inputs);
    Used fresh{{}, executable ? std::make_unique<Runner>(std::move(executable), captured_) : nullptr};
    if (const Guard* guard = fresh.runner ? fresh.runner->executable().guard() : nullptr)
      fresh.lookout = std::make_unique<Lookout>(*guard, engine.device());
    for (const TensorView& input : inputs) fresh.shapes.push_back(input.shape);
    return used_.emplace_front(std::move(fresh)).runner.get();
  }

  /// These two are for the runner that was found last, which has a guard.
  Lookout& lookout() { return *used_.front().lookout; }
  Runner& wide_runner() {
    Used& used = used_.front();
    if (!used.wide) {
      const Executable& narrow = used.runner->executable();
      const std::scoped_lock lock(narrow.runtime().mutex());
      used.wide = std::make_unique<Runner>(narrow.guard()->wide());
    }
    used.is_wide = true;
    return *used.wide;
  }

  /// Drops those that are past the bounds, once `finished` shows that they can report nothing more.
  void trim(Event& finished) {
    keep_within_bounds(
        used_,
        [](const Used& used) { return used.runner ? used.runner->executable().schedule().arena_bytes : 0; },
        [&](const Used& used) {
          finished.wait();
          take_fault_of(used);
        });
  }

  Shape last_symbols() const {
    if (used_.empty() || !used_.front().runner) return {};
    const std::span<const int64_t> symbols =
        (used_.front().is_wide ? used_.front().wide : used_.front().runner)->symbols();
    return {symbols.begin(), symbols.end()};
  }

  std::optional<std::string> take_fault() {
    for (const Used& used : used_) take_fault_of(used);
    return std::exchange(fault_, std::nullopt);
  }

 private:
  struct Used {
    std::vector<Shape> shapes;
    std::unique_ptr<Runner> runner, wide;
    std::unique_ptr<Lookout> lookout;
    /// Whether the last call took the wide path.
    bool is_wide = false;
  };

  void take_fault_of(const Used& used) {
    for (const Runner* runner : {used.runner.get(), used.wide.get()}) {
      if (auto fault = runner != nullptr ? runner->take_fault() : std::nullopt) fault_ = std::move(fault);
    }
  }

  bool captured_;
  std::list<Used> used_;
  std::optional<std::string> fault_;
};

/// What the calls on one stream of a caller's CUDA graph use. The graph owns it, and may run beside any call.
struct Capture {
  std::shared_ptr<Engine> engine;
  uint64_t id = 0;
  Stream stream = nullptr;
  Runners runners{true};
  std::vector<std::shared_ptr<void>> outputs;
};

}  // namespace

class Context::State {
 public:
  explicit State(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {
    const size_t most_idle = idle_runs * engine_->outputs().size();
    const OutputPool::Allocate allocate = [runtime = engine_->runtime()](size_t bytes) {
      return runtime->allocate(bytes);
    };
    host_pool_ = std::make_shared<OutputPool>(engine_->gpu() == api::host ? allocate : allocate_on_host,
                                              most_idle / 2);
    device_pool_ = std::make_shared<OutputPool>(allocate, most_idle,
                                                [&device = engine_->device()] { device.wait_for_all(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    try {
      wait();
    } catch (const UserError& error) {
      log::warning(error.what());
      // NOLINTNEXTLINE(bugprone-empty-catch): CUDA ends before a process's statics do
    } catch (const std::exception&) {
    }
  }

  /// Where `given` is null, it makes the outputs, and returns them.
  std::vector<api::Tensor> run(const Views& inputs, const Views* given, Stream stream, Widening widening) {
    const int place = checked_place(*engine_, inputs, given);
    report_faults("in an earlier run, ");
    Device& device = engine_->device();
    const std::shared_ptr<Capture> capture = capture_on(stream);
    Runner* const runner = bound_runner(inputs, capture.get());
    const bool is_straight = runner != nullptr && runner->executable().program().segments.size() == 1;
    if (capture && (place == api::host || !is_straight)) {
      throw UserError("this call cannot be captured in a CUDA graph, since {}",
                      is_straight
                          ? "its tensors are on the host"
                          : "the engine's work depends on the values of its inputs, or on random numbers");
    }
    // The arena may still be in use on another stream.
    if (!capture && pending_) finished_->precede(stream);

    std::vector<api::Tensor> made;
    Views made_views;
    const Views& outputs = given != nullptr ? *given : made_views;
    const auto settle_outputs = [&](const auto& shape_of) {
      for (size_t i = 0; i < engine_->outputs().size(); ++i) {
        const api::Port& port = engine_->outputs()[i];
        if (given != nullptr) {
          check_shape("output", (*given)[i], port, shape_of(i));
        } else {
          made_views.push_back(
              made.emplace_back(allocate({nullptr, port.type, shape_of(i), place}, port, capture.get())));
        }
      }
    };
    try {
      if (runner != nullptr) {
        const bool foresees = runner->executable().program().foresees_outputs;
        if (foresees) settle_outputs(std::bind_front(&Runner::output_shape, runner));
        Runner& answering = run_guarded(*runner, inputs, outputs, stream, capture != nullptr, widening);
        if (!foresees) settle_outputs(std::bind_front(&Runner::output_shape, &answering));
        answering.deliver(outputs, stream);
      } else {
        const std::vector<Tensor> results = run_stages(*engine_, on_host(inputs, stream), next_seed());
        settle_outputs([&](size_t i) { return results[i].shape(); });
        for (size_t i = 0; i < results.size(); ++i)
          device.queue_copy(outputs[i].data, results[i].bytes().data(), outputs[i].bytes(), stream);
        device.wait(stream);
      }
    } catch (const std::exception&) {
      // What has been queued still uses the arena and the outputs. A bad index is the first cause of a bad
      // size.
      if (!capture) device.wait(stream);
      if (!capture && !is_straight) report_faults("");
      throw;
    }
    if (capture) return made;
    pending_ = place != api::host && runner != nullptr;
    if (pending_) {
      finished_->record(stream);
    } else {
      device.wait(stream);
      report_faults("");
    }
    return made;
  }

  std::optional<std::vector<Shape>> output_shapes(const Views& inputs, Stream stream) {
    checked_place(*engine_, inputs, nullptr);
    const Runner* const runner = bound_runner(inputs, capture_on(stream).get());
    if (runner == nullptr || !runner->executable().program().foresees_outputs) return std::nullopt;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < engine_->outputs().size(); ++i) shapes.push_back(runner->output_shape(i));
    return shapes;
  }

  void seed(uint64_t seed) { seed_ = seed, calls_ = 0; }

  void wait() {
    if (std::exchange(pending_, false)) finished_->wait();
    report_faults("");
  }
  Event& finished() const { return *finished_; }
  Engine& engine() const { return *engine_; }
  Shape last_symbols() const { return runners_.last_symbols(); }

 private:
  uint64_t next_seed() { return seed_ + calls_++ * 0x9e3779b97f4a7c15U; }

  /// Runs the call on `narrow`, or on its guard's wide path, and returns the runner that has the outputs.
  Runner& run_guarded(Runner& narrow, const Views& inputs, const Views& outputs, Stream stream, bool captured,
                      Widening widening) {
    const auto run_on = [&, seed = next_seed()](Runner& runner) -> Runner& {
      runner.seed(seed);
      runner.run(inputs, outputs, stream);
      return runner;
    };
    if (narrow.executable().guard() == nullptr) return run_on(narrow);
    GuardTally& tally = *engine_->tally();
    if (captured && !tally.told_of_capture.test_and_set()) {
      log::warning(
          "the range guard cannot act in a CUDA graph, so captured calls are not checked against what the "
          "engine was calibrated on. Build it with --no-guard if that is as you want it");
    }
    if (captured) return run_on(narrow);

    // A GPU would idle while the host waits for the verdict, so it starts on the likely path.
    const auto is_overwritten = [&](const TensorView& input) {
      return std::ranges::any_of(outputs, std::bind_front(overlap, std::cref(input)));
    };
    const bool starts_early = engine_->gpu() != api::host &&
                              narrow.executable().program().segments.size() == 1 &&
                              std::ranges::none_of(inputs, is_overwritten);
    const bool may_widen = widening == Widening::allowed && !engine_->runtime()->has_random_inputs();
    runners_.lookout().start(inputs, stream);
    if (starts_early) run_on(narrow);
    const std::optional<Lookout::Breach> breach = runners_.lookout().finish(inputs, may_widen);
    if (may_widen) ++tally.calls;
    if (!may_widen || !breach) return starts_early ? narrow : run_on(narrow);

    ++tally.wide_calls;
    if (!tally.told_of_wide_call.test_and_set()) {
      log::warning(fmt::format(
          "a call lies outside what the engine was calibrated on: {}. Such calls take a slower path, on "
          "floats. If they are common, build the engine again with samples like them",
          breach->text()));
    }
    Runner& wide = runners_.wide_runner();
    wide.bind(inputs);
    return run_on(wide);
  }

  /// Null if the stream is not being captured.
  std::shared_ptr<Capture> capture_on(Stream stream) {
    const uint64_t id = engine_->device().capture_of(stream);
    if (id == 0) return nullptr;
    for (const std::weak_ptr<Capture>& known : captures_) {
      std::shared_ptr<Capture> capture = known.lock();
      if (capture && capture->id == id && capture->stream == stream) return capture;
    }
    auto capture = std::make_shared<Capture>(engine_, id, stream);
    engine_->device().keep_for_capture(stream, capture);
    captures_.push_back(capture);
    return capture;
  }

  Runner* bound_runner(const Views& inputs, Capture* capture) {
    Runner* const runner = (capture != nullptr ? capture->runners : runners_).find_or_add(*engine_, inputs);
    if (capture == nullptr && engine_->planner() != nullptr) runners_.trim(*finished_);
    if (runner != nullptr) runner->bind(inputs);
    return runner;
  }

  void report_faults(std::string_view when) {
    std::optional<std::string> fault = runners_.take_fault();
    std::erase_if(captures_, [&](const std::weak_ptr<Capture>& known) {
      const std::shared_ptr<Capture> capture = known.lock();
      if (auto found = capture ? capture->runners.take_fault() : std::nullopt) fault = std::move(found);
      return capture == nullptr;
    });
    if (fault && !engine_->runtime()->has_random_inputs())
      throw UserError("{}{}. Check the inputs", when, *fault);
  }

  std::vector<Tensor> on_host(const Views& inputs, Stream stream) const {
    std::vector<Tensor> tensors;
    for (const TensorView& input : inputs) {
      const Tensor& copy = tensors.emplace_back(inner_type(input.type), input.shape);
      engine_->device().queue_copy(copy.bytes().data(), input.data, input.bytes(), stream);
    }
    engine_->device().wait(stream);
    return tensors;
  }

  api::Tensor allocate(TensorView form, const api::Port& port, Capture* capture) const {
    std::shared_ptr<void> memory =
        capture != nullptr ? capture->outputs.emplace_back(engine_->runtime()->allocate(form.bytes()))
                           : (form.gpu == api::host ? host_pool_ : device_pool_)
                                 ->take(form.bytes(), port.shape != form.shape);
    form.data = memory.get();
    return {std::move(form), std::move(memory)};
  }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<OutputPool> host_pool_, device_pool_;
  Runners runners_{false};
  uint64_t seed_ = 0, calls_ = 0;
  std::vector<std::weak_ptr<Capture>> captures_;
  /// Follows the last run that was only queued. The caller may since have destroyed its stream.
  std::unique_ptr<Event> finished_ = engine_->device().make_event();
  bool pending_ = false;
};

Context::Context(std::shared_ptr<Engine> engine) : state_(std::make_unique<State>(std::move(engine))) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

Engine& Context::engine() const { return state_->engine(); }

std::vector<api::Tensor> Context::run(const Views& inputs, const Views* outputs, Stream stream,
                                      Widening widening) {
  return state_->run(inputs, outputs, stream, widening);
}

std::vector<Tensor> Context::infer(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  for (const api::Tensor& output : run(views_of(inputs), nullptr, nullptr))
    outputs.push_back(tensor_of(output, output.memory));
  return outputs;
}

std::optional<std::vector<Shape>> Context::output_shapes(const Views& inputs, Stream stream) {
  return state_->output_shapes(inputs, stream);
}

void Context::seed(uint64_t seed) { state_->seed(seed); }
void Context::wait() { state_->wait(); }
Shape Context::last_symbols() const { return state_->last_symbols(); }
Event& Context::finished() const { return state_->finished(); }

}  // namespace ridgeline
