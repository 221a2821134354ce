#include <string>

#include "base/version.h"
#include "ridgeline/engine.h"
#include "ridgeline/log.h"
#include "ridgeline/state.h"
#include "runtime/public/c_boundary.h"

using namespace ridgeline::api;

struct rl_engine {
  explicit rl_engine(const Engine& opened)
      : engine(opened), inputs(ports_of(engine.inputs())), outputs(ports_of(engine.outputs())) {}

  static std::vector<rl_port> ports_of(const std::vector<Port>& ports) {
    std::vector<rl_port> result;
    for (const Port& port : ports)
      result.push_back(
          {port.name.c_str(), static_cast<rl_type>(port.type), port.shape.data(), port.shape.size()});
    return result;
  }

  Engine engine;
  std::vector<rl_port> inputs, outputs;
};

namespace {

/// The outputs of the last run, which last until the next.
class Results {
 public:
  /// `runner` is a Context or a State.
  void run(auto& runner, const rl_tensor* inputs, size_t input_count, void* stream,
           const rl_tensor** outputs) {
    require(static_cast<void*>(outputs), "outputs");
    tensors_ = runner.run(views_from(inputs, input_count), stream);
    shown_ = c_tensors(tensors_);
    *outputs = shown_.data();
  }

 private:
  std::vector<Tensor> tensors_;
  std::vector<rl_tensor> shown_;
};

}  // namespace

struct rl_context {
  Engine engine;
  // They outlast the context, which waits for its runs.
  Results results;
  std::vector<TensorView> forms;
  std::vector<rl_tensor> shown_forms;
  Context context{engine};
};

struct rl_state {
  State state;
  std::vector<rl_port> inputs = rl_engine::ports_of(state.inputs()),
                       outputs = rl_engine::ports_of(state.outputs());
  Results results = {};
  std::vector<Tensor> read = {};
};

namespace {

DeviceOptions options_from(const char* device, int threads, const rl_allocator* given) {
  DeviceOptions options{device != nullptr ? device : "", threads};
  if (given == nullptr) return options;
  if (given->allocate == nullptr || given->release == nullptr)
    throw InputError("an allocator needs both of its functions");
  options.allocator = [allocator = *given](size_t bytes, int gpu) -> std::shared_ptr<void> {
    void* const memory = allocator.allocate(allocator.user, bytes, gpu);
    if (memory == nullptr) return nullptr;
    return {memory, [=](void* first) { allocator.release(allocator.user, first, bytes, gpu); }};
  };
  return options;
}

const rl_port* listed(const std::vector<rl_port>& ports, size_t* count) {
  if (count != nullptr) *count = ports.size();
  return ports.data();
}

}  // namespace

const char* rl_version() { return ridgeline::version().data(); }

void rl_set_logger(rl_logger logger, void* user) { set_logger(logger_from(logger, user)); }

rl_status rl_load_plugin(const char* library) {
  return status_of([&] {
    require(library, "library");
    ridgeline::api::load_plugin(library);
  });
}

size_t rl_tensor_bytes(const rl_tensor* tensor) {
  size_t bytes = 0;
  status_of([&] { bytes = views_from(tensor, 1)[0].bytes(); });
  return bytes;
}

rl_status rl_engine_open(const char* path, const char* device, int threads, const rl_allocator* allocator,
                         rl_engine** engine) {
  return status_of([&] {
    require(path, "path");
    require(static_cast<void*>(engine), "engine");
    *engine = new rl_engine(Engine(path, options_from(device, threads, allocator)));
  });
}

rl_status rl_engine_from_memory(const void* bytes, size_t size, const char* device, int threads,
                                const rl_allocator* allocator, rl_engine** engine) {
  return status_of([&] {
    require(bytes, "bytes");
    require(static_cast<void*>(engine), "engine");
    *engine = new rl_engine(Engine::from_memory({static_cast<const std::byte*>(bytes), size},
                                                options_from(device, threads, allocator)));
  });
}

void rl_engine_destroy(rl_engine* engine) { delete engine; }

const rl_port* rl_engine_inputs(const rl_engine* engine, size_t* count) {
  return listed(engine->inputs, count);
}
const rl_port* rl_engine_outputs(const rl_engine* engine, size_t* count) {
  return listed(engine->outputs, count);
}
int rl_engine_gpu(const rl_engine* engine) { return engine->engine.gpu(); }

rl_guard_counts rl_engine_guard_counts(const rl_engine* engine) {
  const auto [calls, wide_calls] = engine->engine.guard_counts();
  return {calls, wide_calls};
}

rl_status rl_context_create(const rl_engine* engine, rl_context** context) {
  return status_of([&] {
    require(engine, "engine");
    require(static_cast<void*>(context), "context");
    *context = new rl_context{engine->engine};
  });
}

void rl_context_destroy(rl_context* context) { delete context; }

rl_status rl_context_output_shapes(rl_context* context, const rl_tensor* inputs, size_t input_count,
                                   void* stream, const rl_tensor** outputs) {
  return status_of([&] {
    require(context, "context");
    require(static_cast<void*>(outputs), "outputs");
    std::vector<TensorView> views = views_from(inputs, input_count);
    // Only the inputs' forms count, so they need have no elements yet.
    for (TensorView& view : views) view.data = view.data != nullptr ? view.data : context;
    const std::optional<std::vector<Shape>> shapes = context->context.output_shapes(views, stream);
    context->forms.clear();
    for (size_t i = 0; shapes && i < shapes->size(); ++i)
      context->forms.push_back(
          {nullptr, context->engine.outputs()[i].type, (*shapes)[i], views.empty() ? host : views[0].gpu});
    context->shown_forms = c_tensors(context->forms);
    *outputs = shapes ? context->shown_forms.data() : nullptr;
  });
}

rl_status rl_context_run(rl_context* context, const rl_tensor* inputs, size_t input_count, void* stream,
                         const rl_tensor** outputs) {
  return status_of([&] {
    require(context, "context");
    context->results.run(context->context, inputs, input_count, stream, outputs);
  });
}

rl_status rl_context_run_into(rl_context* context, const rl_tensor* inputs, size_t input_count,
                              const rl_tensor* outputs, size_t output_count, void* stream) {
  return status_of([&] {
    require(context, "context");
    context->context.run_into(views_from(inputs, input_count), views_from(outputs, output_count), stream);
  });
}

rl_status rl_context_seed(rl_context* context, uint64_t seed) {
  return status_of([&] {
    require(context, "context");
    context->context.seed(seed);
  });
}

rl_status rl_context_wait(rl_context* context) {
  return status_of([&] {
    require(context, "context");
    context->context.wait();
  });
}

rl_status rl_state_create(const rl_engine* engine, int64_t capacity, const rl_state_pair* pairs,
                          size_t pair_count, rl_state** state) {
  return status_of([&] {
    require(engine, "engine");
    require(static_cast<void*>(state), "state");
    if (pair_count > 0) require(pairs, "pairs");
    StateOptions options{capacity};
    for (const rl_state_pair& pair : std::span(pairs, pair_count)) {
      require(pair.input, "input"), require(pair.output, "output");
      options.pairs.push_back({pair.input, pair.output});
    }
    *state = new rl_state{State(engine->engine, options)};
  });
}

void rl_state_destroy(rl_state* state) { delete state; }

const rl_port* rl_state_inputs(const rl_state* state, size_t* count) { return listed(state->inputs, count); }
const rl_port* rl_state_outputs(const rl_state* state, size_t* count) {
  return listed(state->outputs, count);
}

rl_status rl_state_run(rl_state* state, const rl_tensor* inputs, size_t input_count, void* stream,
                       const rl_tensor** outputs) {
  return status_of([&] {
    require(state, "state");
    state->results.run(state->state, inputs, input_count, stream, outputs);
  });
}

rl_status rl_state_reset(rl_state* state) {
  return status_of([&] {
    require(state, "state");
    state->state.reset();
  });
}

rl_status rl_state_reorder(rl_state* state, const int64_t* indices, size_t count, int64_t axis) {
  return status_of([&] {
    require(state, "state");
    if (count > 0) require(indices, "indices");
    state->state.reorder({indices, count}, axis == -1 ? std::nullopt : std::optional(axis));
  });
}

rl_status rl_state_get(rl_state* state, const char* input, rl_tensor* tensor) {
  return status_of([&] {
    require(state, "state"), require(input, "input"), require(tensor, "tensor");
    state->read = {state->state.get(input)};
    *tensor = c_tensors(state->read)[0];
  });
}

rl_status rl_state_set(rl_state* state, const char* input, const rl_tensor* tensor) {
  return status_of([&] {
    require(state, "state"), require(input, "input"), require(tensor, "tensor");
    state->state.set(input, views_from(tensor, 1)[0]);
  });
}

int64_t rl_state_length(const rl_state* state) { return state->state.length(); }
int64_t rl_state_copied_bytes(const rl_state* state) { return state->state.copied_bytes(); }
