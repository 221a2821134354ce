#include <fmt/format.h>

#include <algorithm>

#include "api/boundary.h"
#include "api/engine_state.h"
#include "api/output_pool.h"

namespace ridgeline::api {
namespace {

using Views = std::vector<TensorView>;

/// A context keeps the outputs of this many runs for reuse.
constexpr size_t idle_runs = 4;

std::string place_text(int gpu) { return gpu == host ? "the host" : fmt::format("cuda:{}", gpu); }

void check_count(std::string_view role, size_t given, const std::vector<Port>& ports) {
  if (given == ports.size()) return;
  std::string names;
  for (const Port& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  throw UserError("the engine has {} {}{} ({}), but is given {}", ports.size(), role,
                  ports.size() == 1 ? "" : "s", names, given);
}

void check_tensor(std::string_view role, const TensorView& tensor, const Port& port, int place) {
  if (tensor.type != port.type) {
    throw UserError("{} '{}' is {}, but the engine takes {}", role, port.name, type_name(tensor.type),
                    type_name(port.type));
  }
  if (tensor.gpu != place) {
    throw UserError("{} '{}' is on {}, but must be on {}", role, port.name, place_text(tensor.gpu),
                    place_text(place));
  }
  if (tensor.data == nullptr && tensor.count() != 0)
    throw UserError("{} '{}' has no memory", role, port.name);
}

void check_shape(std::string_view role, const TensorView& tensor, const Port& port, const Shape& wanted) {
  if (tensor.shape == wanted) return;
  throw UserError("{} '{}' has shape {}, but the engine takes {}", role, port.name, shape_text(tensor.shape),
                  shape_text(wanted));
}

std::shared_ptr<std::byte> allocate_on_host(size_t bytes) {
  const auto tensor = std::make_shared<ridgeline::Tensor>(DType::u8, Shape{static_cast<int64_t>(bytes)});
  return {tensor, tensor->bytes().data()};
}

}  // namespace

class Context::State {
 public:
  explicit State(std::shared_ptr<Engine::State> engine) : engine_(std::move(engine)) {
    const size_t most_idle = idle_runs * engine_->outputs().size();
    host_pool_ = std::make_shared<OutputPool>(allocate_on_host, most_idle);
    device_pool_ = std::make_shared<OutputPool>(
        [engine = engine_](size_t bytes) { return engine->device().allocate(bytes); }, most_idle);
  }

  /// Where `given` is null, it makes the outputs, and returns them.
  std::vector<Tensor> run(const Views& inputs, const Views* given, Stream stream) {
    const int place = checked_place(inputs, given);
    Device& device = engine_->device();
    // The arena, and the outputs that were dropped, may still be in use on the stream before.
    if (last_stream_ && *last_stream_ != stream) device.wait(*std::exchange(last_stream_, std::nullopt));
    Binder* const binder = binder_for(inputs);
    const std::vector<ridgeline::Tensor> results =
        binder != nullptr ? std::vector<ridgeline::Tensor>() : engine_->infer(on_host(inputs, stream));

    std::vector<Tensor> made;
    for (size_t i = 0; i < engine_->outputs().size(); ++i) {
      const Port& port = engine_->outputs()[i];
      const Shape& shape = binder != nullptr ? output_shape(*binder, i) : results[i].shape();
      if (given != nullptr) {
        check_shape("output", (*given)[i], port, shape);
      } else {
        made.push_back(allocate({nullptr, port.type, shape, place}));
      }
    }
    const Views made_views(made.begin(), made.end());
    const Views& outputs = given != nullptr ? *given : made_views;
    last_stream_ = stream;
    if (binder != nullptr) binder->run(inputs, outputs, stream);
    for (size_t i = 0; i < results.size(); ++i)
      device.queue_copy(outputs[i].data, results[i].bytes().data(), outputs[i].bytes(), stream);
    if (place == host || binder == nullptr) device.wait(*std::exchange(last_stream_, std::nullopt));
    return made;
  }

 private:
  struct Bound {
    std::vector<Shape> shapes;
    std::unique_ptr<Binder> binder;
  };

  static const Shape& output_shape(const Binder& binder, size_t index) {
    const Graph& graph = binder.engine().graph();
    return graph[graph.outputs[index].value].shape;
  }

  /// Where all the tensors lie.
  int checked_place(const Views& inputs, const Views* outputs) const {
    const std::vector<Port>& ports = engine_->inputs();
    check_count("input", inputs.size(), ports);
    const bool all_on_host = std::ranges::count(inputs, host, &TensorView::gpu) == std::ssize(inputs);
    const int place = all_on_host ? host : engine_->gpu();
    for (size_t i = 0; i < inputs.size(); ++i) {
      check_tensor("input", inputs[i], ports[i], place);
      if (engine_->is_fixed()) check_shape("input", inputs[i], ports[i], ports[i].shape);
    }
    if (outputs == nullptr) return place;
    check_count("output", outputs->size(), engine_->outputs());
    for (size_t i = 0; i < outputs->size(); ++i)
      check_tensor("output", (*outputs)[i], engine_->outputs()[i], place);
    return place;
  }

  Binder* binder_for(const Views& inputs) {
    const auto known = std::ranges::find_if(bound_, [&](const Bound& bound) {
      return std::ranges::equal(bound.shapes, inputs, {}, {}, &TensorView::shape);
    });
    if (known != bound_.end()) {
      bound_.splice(bound_.begin(), bound_, known);
      return bound_.front().binder.get();
    }
    Bound& fresh = bound_.emplace_front(std::vector<Shape>(), engine_->binder_for(inputs));
    for (const TensorView& input : inputs) fresh.shapes.push_back(input.shape);
    FlexibleEngine::keep_within_bounds(
        bound_, [](const Bound& bound) { return bound.binder ? bound.binder->engine().memory().arena : 0; });
    return fresh.binder.get();
  }

  std::vector<ridgeline::Tensor> on_host(const Views& inputs, Stream stream) const {
    std::vector<ridgeline::Tensor> tensors;
    for (const TensorView& input : inputs) {
      const ridgeline::Tensor& copy = tensors.emplace_back(inner_type(input.type), input.shape);
      engine_->device().queue_copy(copy.bytes().data(), input.data, input.bytes(), stream);
    }
    engine_->device().wait(stream);
    return tensors;
  }

  Tensor allocate(TensorView form) const {
    std::shared_ptr<void> memory = (form.gpu == host ? host_pool_ : device_pool_)->take(form.bytes());
    form.data = memory.get();
    return {std::move(form), std::move(memory)};
  }

  std::shared_ptr<Engine::State> engine_;
  std::shared_ptr<OutputPool> host_pool_, device_pool_;
  /// The one used last comes first.
  std::list<Bound> bound_;
  /// Where work may still be queued.
  std::optional<Stream> last_stream_;
};

Context::Context(const Engine& engine) : state_(std::make_unique<State>(engine.state_)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Tensor> Context::run(const Views& inputs, Stream stream) {
  return guarded([&] { return state_->run(inputs, nullptr, stream); });
}

void Context::run_into(const Views& inputs, const Views& outputs, Stream stream) {
  guarded([&] { return state_->run(inputs, &outputs, stream); });
}

}  // namespace ridgeline::api
