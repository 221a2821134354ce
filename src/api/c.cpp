#include "compiler/jobs.h"
#include "onnx/support.h"
#include "runtime/public/c_boundary.h"

using namespace ridgeline::api;
using ridgeline::compiler::Request;

struct rl_model {
  Model model;
};

struct rl_options {
  /// Without a job and its files.
  Request request;
  std::stop_source stop;
};

struct rl_result {
  std::string json;
};

namespace {

Model file(const char* path, const char* name) {
  require(path, name);
  return path;
}

const Model& model_of(const rl_model* model) {
  require(model, "model");
  return model->model;
}

void run(const char* job, const Model& subject, const Model& output, const rl_options* options,
         rl_result** result, const Model& engine = "") {
  Request request = options != nullptr ? options->request : Request();
  if (options != nullptr) request.observer.stop = options->stop.get_token();
  request.job = job;
  request.subject = subject;
  request.output = output.path;
  request.engine = engine.path;
  auto [json, refusal] = ridgeline::compiler::answer(request);
  if (result != nullptr) *result = new rl_result{std::move(json)};
  if (!refusal.empty()) throw NoEligibleRoute(refusal);
}

rl_status edit(rl_options* options, const std::function<void(Request&)>& change) {
  return status_of([&] {
    require(options, "options");
    change(options->request);
  });
}

}  // namespace

rl_status rl_model_from_file(const char* path, rl_model** model) {
  return status_of([&] {
    require(static_cast<void*>(model), "model");
    *model = new rl_model{file(path, "path")};
  });
}

rl_status rl_model_from_memory(const void* bytes, size_t size, rl_model** model) {
  return status_of([&] {
    require(bytes, "bytes");
    require(static_cast<void*>(model), "model");
    *model = new rl_model{std::span(static_cast<const std::byte*>(bytes), size)};
  });
}

void rl_model_destroy(rl_model* model) { delete model; }

int rl_operator_is_supported(const char* domain, const char* type, int64_t opset) {
  return domain != nullptr && type != nullptr && ridgeline::is_supported_operator(domain, type, opset) ? 1
                                                                                                       : 0;
}

rl_status rl_options_create(rl_options** options) {
  return status_of([&] {
    require(static_cast<void*>(options), "options");
    *options = new rl_options;
  });
}

void rl_options_destroy(rl_options* options) { delete options; }

rl_status rl_options_set(rl_options* options, const char* name, const char* value) {
  return edit(options, [&](Request& request) {
    require(name, "name");
    require(value, "value");
    request.settings.emplace_back(name, std::string(value));
  });
}

rl_status rl_options_add_sample(rl_options* options, const char* const* names, const rl_tensor* tensors,
                                size_t count) {
  return edit(options, [&](Request& request) {
    if (count > 0) require(static_cast<const void*>(names), "names");
    const std::vector<TensorView> views = views_from(tensors, count);
    NamedTensors sample;
    for (size_t i = 0; i < count; ++i) {
      require(names[i], "names");
      if (!sample.emplace(names[i], views[i]).second) throw InputError("a sample names one tensor twice");
    }
    request.samples.push_back(std::move(sample));
  });
}

rl_status rl_options_set_environment(rl_options* options, const char* name, const char* value) {
  return edit(options, [&](Request& request) {
    require(name, "name");
    require(value, "value");
    request.environment[name] = value;
  });
}

rl_status rl_options_set_logger(rl_options* options, rl_logger logger, void* user) {
  return edit(options, [&](Request& request) { request.observer.log = logger_from(logger, user); });
}

rl_status rl_options_set_progress(rl_options* options, rl_progress_function function, void* user) {
  return edit(options, [&](Request& request) {
    request.observer.progress = nullptr;
    if (function == nullptr) return;
    request.observer.progress = [=](const Progress& progress) {
      const Trial trial = progress.trial.value_or(Trial());
      const rl_progress shown{progress.seconds,
                              progress.activity.c_str(),
                              progress.subject.c_str(),
                              progress.trial ? 1 : 0,
                              trial.loss,
                              trial.latency_ms,
                              trial.speedup};
      function(user, &shown);
    };
  });
}

rl_status rl_options_set_metric(rl_options* options, rl_metric_function function, void* user) {
  return edit(options, [&](Request& request) {
    request.custom_metric = nullptr;
    if (function == nullptr) return;
    request.custom_metric = [=](const MetricSample& sample) {
      const std::vector<Tensor> loaded = sample.inputs();
      const std::vector<rl_tensor> inputs = c_tensors(loaded), outputs = c_tensors(sample.outputs),
                                   references = c_tensors(sample.references);
      const rl_metric_sample shown{inputs.data(), outputs.data(), references.data(), inputs.size(),
                                   outputs.size()};
      double loss = 0;
      if (const int code = function(user, &shown, &loss); code != 0)
        throw InputError("the custom metric failed with " + std::to_string(code));
      return loss;
    };
  });
}

void rl_options_cancel(rl_options* options) {
  if (options != nullptr) options->stop.request_stop();
}

const char* rl_result_json(const rl_result* result) { return result->json.c_str(); }
void rl_result_destroy(rl_result* result) { delete result; }

rl_status rl_build(const rl_model* model, const char* engine, const rl_options* options, rl_result** result) {
  return status_of([&] { run("build", model_of(model), file(engine, "engine"), options, result); });
}

rl_status rl_tune(const rl_model* model, const char* engine, const rl_options* options, rl_result** result) {
  return status_of([&] { run("tune", model_of(model), file(engine, "engine"), options, result); });
}

rl_status rl_pick(const char* study, const char* engine, const rl_options* options, rl_result** result) {
  return status_of([&] { run("pick", file(study, "study"), file(engine, "engine"), options, result); });
}

rl_status rl_refit(const char* engine, const rl_model* model, const char* output, const rl_options* options,
                   rl_result** result) {
  return status_of([&] {
    run("refit", model_of(model), file(output, "output"), options, result, file(engine, "engine"));
  });
}

rl_status rl_compare(const char* engine, const rl_model* model, const rl_options* options,
                     rl_result** result) {
  return status_of([&] { run("compare", model_of(model), "", options, result, file(engine, "engine")); });
}

rl_status rl_verify(const char* engine, const rl_options* options, rl_result** result) {
  return status_of([&] { run("verify", file(engine, "engine"), "", options, result); });
}
