#include "jobs.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/log.h"
#include "compiler/jobs.h"
#include "runtime/views.h"
#include "tensors.h"

namespace ridgeline::api::python {
namespace {

using Path = std::filesystem::path;

/// Bytes stand for text that need not be UTF-8, as a path's need not.
compiler::Setting setting_of(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::dict>(value)) return nb::cast<option::Shapes>(value);
  if (!nb::isinstance<nb::bytes>(value)) return nb::cast<double>(value);
  const auto text = nb::borrow<nb::bytes>(value);
  return std::string(text.c_str(), text.size());
}

/// Copies, so that they may be kept. NumPy has no BF16, so that is widened.
template <class View>
nb::list arrays_of(const std::vector<View>& views) {
  nb::list arrays;
  for (const TensorView& view : views) {
    const ridgeline::Tensor given = tensor_of(view),
                            wide = view.type == Type::bf16 ? given.converted(DType::f32) : given;
    const auto copy = std::make_shared<ridgeline::Tensor>(wide.type(), wide.shape());
    std::ranges::copy(wide.bytes(), copy->bytes().begin());
    arrays.append(object_of({ridgeline::view_of(*copy), copy}, Form::numpy));
  }
  return arrays;
}

/// Python's functions give None once they have failed, and keep the exception for the caller.
nb::object checked(nb::object result, const std::stop_source& stop) {
  if (!result.is_none()) return result;
  if (stop.stop_requested()) throw Stopped("it was interrupted");
  throw UserError("a function that it was given has failed");
}

std::pair<std::string, std::string> answer(const std::string& job, nb::handle subject, bool is_temporary,
                                           const Path& output, const Path& engine,
                                           const std::vector<std::pair<std::string, nb::object>>& settings,
                                           bool quiet, const std::stop_source& stop,
                                           const std::map<std::string, nb::bytes>& environment,
                                           nb::handle progress, nb::handle metric, bool metric_sees_inputs) {
  compiler::Request request{
      .job = job, .output = output, .engine = engine, .observer = {.stop = stop.get_token()}};
  if (nb::bytes content; nb::try_cast(subject, content)) {
    request.subject = std::span(static_cast<const std::byte*>(content.data()), content.size());
  } else {
    request.subject = nb::cast<Path>(subject);
  }
  request.subject.is_temporary = is_temporary;
  for (const auto& [name, value] : settings) request.settings.emplace_back(name, setting_of(value));
  for (const auto& [name, value] : environment) request.environment[name] = value.c_str();
  if (quiet) {
    request.observer.log = [](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) log::emit(log::Level::warning, line);
    };
  }
  if (!progress.is_none()) {
    request.observer.progress = [&](const Progress& now) {
      const nb::gil_scoped_acquire gil;
      const auto text = [](const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); };
      const nb::object trial =
          now.trial ? nb::object(nb::make_tuple(now.trial->loss, now.trial->latency_ms, now.trial->speedup))
                    : nb::none();
      const nb::object result = progress(now.seconds, text(now.activity), text(now.subject), trial);
      // After Ctrl-C the search ends by itself, and keeps its best.
      if (!stop.stop_requested()) checked(result, stop);
    };
  }
  if (!metric.is_none()) {
    request.custom_metric = [&](const MetricSample& sample) {
      const std::vector<Tensor> inputs = metric_sees_inputs ? sample.inputs() : std::vector<Tensor>();
      const nb::gil_scoped_acquire gil;
      return nb::cast<double>(
          checked(metric(arrays_of(sample.outputs), arrays_of(sample.references), arrays_of(inputs)), stop));
    };
  }
  const nb::gil_scoped_release released;
  compiler::Answer result = compiler::answer(request);
  return {std::move(result.json), std::move(result.refusal)};
}

}  // namespace

void bind_jobs(nb::module_& module) {
  nb::class_<std::stop_source>(module, "Stop").def(nb::init<>()).def("request", [](std::stop_source& stop) {
    stop.request_stop();
  });
  using nb::arg;
  module.def("answer", &answer, arg("job"), arg("subject"), arg("is_temporary"), arg("output"), arg("engine"),
             arg("settings"), arg("quiet"), arg("stop"), arg("environment"), arg("progress").none(),
             arg("metric").none(), arg("metric_sees_inputs"));
}

}  // namespace ridgeline::api::python
