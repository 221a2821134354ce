#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "jobs.h"
#include "ridgeline/c.h"
#include "ridgeline/engine.h"
#include "runner.h"
#include "runtime/engine_file.h"
#include "runtime/public/boundary.h"
#include "state.h"
#include "watch.h"

namespace ridgeline::api::python {
namespace {

nb::list ports_of(const std::vector<Port>& ports) {
  nb::list result;
  for (const Port& port : ports) result.append(nb::make_tuple(port.name, type_name(port.type), port.shape));
  return result;
}

void bind(nb::module_& module) {
  // Contexts that threads keep may outlive the interpreter's clean-up.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error");
  const nb::object bases = nb::make_tuple(error, nb::handle(PyExc_ValueError), nb::handle(PyExc_TypeError));
  const nb::exception<InputError> input_error(module, "InputError", bases);
  // A message may quote a path that is not UTF-8.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const InputError& caught) {
          const std::string text = caught.what();
          PyErr_SetObject(static_cast<PyObject*>(type),
                          nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")).ptr());
        }
      },
      input_error.ptr());

  module.attr("version") = rl_version();

  nb::enum_<Form>(module, "Form")
      .value("numpy", Form::numpy)
      .value("capsule", Form::capsule)
      .value("exporter", Form::exporter);
  module.def("device_kind_of", [](const std::filesystem::path& path) {
    return guarded([&] { return std::string(name_of(device_kind_of(path))); });
  });
  module.def("load_plugin", &api::load_plugin, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, const std::filesystem::path& path, const std::string& device, int threads) {
            new (self) Engine(path, {device, threads});
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def("inputs", [](const Engine& engine) { return ports_of(engine.inputs()); })
      .def("outputs", [](const Engine& engine) { return ports_of(engine.outputs()); })
      .def("gpu", &Engine::gpu)
      .def("guard_counts", [](const Engine& engine) {
        const GuardCounts counts = engine.guard_counts();
        return nb::make_tuple(counts.calls, counts.wide_calls);
      });
  nb::class_<Runner>(module, "Context")
      .def(nb::init<const Engine&>())
      .def("run", &Runner::run, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg("hold") = false)
      .def("run_allocating", &Runner::run_allocating)
      .def("hold", &Runner::hold)
      .def("seed", &Runner::seed)
      .def("wait", &Runner::wait)
      .def("precede", &Runner::precede);
  nb::class_<Watch>(module, "Watch")
      .def(nb::init<const std::string&, const Watch::Ranges&>(), nb::call_guard<nb::gil_scoped_release>())
      .def("hash", &Watch::hash, nb::call_guard<nb::gil_scoped_release>());
  bind_state(module);
  bind_operators(module);
  bind_jobs(module);
}

}  // namespace
}  // namespace ridgeline::api::python

NB_MODULE(_core, module) { ridgeline::api::python::bind(module); }
