#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "ridgeline/engine.h"
#include "tensors.h"

namespace ridgeline::python {
namespace {

std::vector<TensorView> views_of(nb::handle objects, std::string_view role, const std::vector<Port>& ports,
                                 std::vector<Held>& held) {
  std::vector<TensorView> views;
  views.reserve(ports.size());
  // The context refuses any that are too many.
  for (const nb::handle object : objects)
    views.push_back(views.size() < ports.size() ? view_of(object, role, ports[views.size()].name, held)
                                                : TensorView());
  return views;
}

class Runner {
 public:
  explicit Runner(const Engine& engine) : engine_(engine), context_(engine) {}

  nb::list run(nb::handle inputs, nb::handle outputs, uintptr_t stream, Form form) {
    std::vector<Held> held;
    const std::vector<TensorView> given = views_of(inputs, "input", engine_.inputs(), held);
    const bool into = !outputs.is_none();
    const std::vector<TensorView> targets =
        into ? views_of(outputs, "output", engine_.outputs(), held) : std::vector<TensorView>();
    std::vector<Tensor> made;
    {
      const nb::gil_scoped_release released;
      const auto handle = std::bit_cast<Stream>(stream);
      if (into) {
        context_.run_into(given, targets, handle);
      } else {
        made = context_.run(given, handle);
      }
    }
    nb::list results;
    for (Tensor& tensor : made) results.append(object_of(std::move(tensor), form));
    return results;
  }

 private:
  Engine engine_;
  Context context_;
};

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

  nb::enum_<Form>(module, "Form")
      .value("numpy", Form::numpy)
      .value("capsule", Form::capsule)
      .value("exporter", Form::exporter);
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, const std::filesystem::path& path, const std::string& device, int threads) {
            new (self) Engine(path, {device, threads});
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def("inputs", [](const Engine& engine) { return ports_of(engine.inputs()); })
      .def("outputs", [](const Engine& engine) { return ports_of(engine.outputs()); })
      .def("gpu", &Engine::gpu);
  nb::class_<Runner>(module, "Context")
      .def(nb::init<const Engine&>())
      .def("run", &Runner::run, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  bind_operators(module);
}

}  // namespace
}  // namespace ridgeline::python

NB_MODULE(_core, module) { ridgeline::python::bind(module); }
