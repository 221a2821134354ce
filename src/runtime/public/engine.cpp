#include "ridgeline/engine.h"

#include "base/log.h"
#include "ridgeline/log.h"
#include "runtime/public/boundary.h"

namespace ridgeline::api {

void load_plugin(const std::filesystem::path& library) {
  guarded([&] { ridgeline::load_plugin(library); });
}

Engine::Engine(const std::filesystem::path& path, const DeviceOptions& options)
    : state_(guarded([&] { return std::make_shared<State>(read_container(path), options); })) {}

Engine Engine::from_memory(std::span<const std::byte> bytes, const DeviceOptions& options) {
  return Engine(guarded([&] { return std::make_shared<State>(read_container(bytes), options); }));
}

const std::vector<Port>& Engine::inputs() const { return state_->inputs(); }
const std::vector<Port>& Engine::outputs() const { return state_->outputs(); }
int Engine::gpu() const { return state_->gpu(); }

GuardCounts Engine::guard_counts() const {
  // In this order, the first is never the smaller.
  const uint64_t wide_calls = state_->tally()->wide_calls;
  return {state_->tally()->calls, wide_calls};
}

class Context::State : public ridgeline::Context {
 public:
  using ridgeline::Context::Context;
};

Context::Context(const Engine& engine)
    : state_(guarded([&] { return std::make_unique<State>(engine.state_); })) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Tensor> Context::run(const Views& inputs, Stream stream) {
  return guarded([&] { return state_->run(inputs, nullptr, stream); });
}

void Context::run_into(const Views& inputs, const Views& outputs, Stream stream) {
  guarded([&] { return state_->run(inputs, &outputs, stream); });
}

std::optional<std::vector<Shape>> Context::output_shapes(const Views& inputs, Stream stream) {
  return guarded([&] { return state_->output_shapes(inputs, stream); });
}

void Context::seed(uint64_t seed) { state_->seed(seed); }

void Context::wait() {
  guarded([&] { state_->wait(); });
}

bool Context::is_finished() const {
  return guarded([&] { return state_->finished().is_reached(); });
}

void Context::precede(Stream stream) const {
  guarded([&] { state_->finished().precede(stream); });
}

void set_logger(Logger logger) { log::set_sink(sink_of(std::move(logger))); }

log::Sink sink_of(Logger logger) {
  if (!logger) return {};
  return [logger = std::move(logger)](log::Level level, std::string_view line) {
    logger(static_cast<LogLevel>(level), line);
  };
}

}  // namespace ridgeline::api
