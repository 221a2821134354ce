#include "state.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "ridgeline/state.h"

namespace ridgeline::api::python {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;

nb::list names_of(const std::vector<Port>& ports) {
  nb::list names;
  for (const Port& port : ports) names.append(port.name);
  return names;
}

nb::list run_step(State& state, nb::handle inputs, uintptr_t stream, Form form) {
  std::vector<Held> held;
  std::vector<TensorView> views;
  // The state refuses any that are too many.
  for (const nb::handle object : inputs) {
    views.push_back(views.size() < state.inputs().size()
                        ? view_of(object, "input", state.inputs()[views.size()].name, held)
                        : TensorView());
  }
  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release released;
    outputs = state.run(views, std::bit_cast<Stream>(stream));
  }
  nb::list results;
  for (Tensor& tensor : outputs) results.append(object_of(std::move(tensor), form));
  return results;
}

}  // namespace

void bind_state(nb::module_& module) {
  nb::class_<State>(module, "State")
      .def(
          "__init__",
          [](State* self, const Engine& engine, int64_t capacity,
             const std::vector<std::pair<std::string, std::string>>& pairs) {
            StateOptions options{capacity};
            for (const auto& [input, output] : pairs) options.pairs.push_back({input, output});
            new (self) State(engine, options);
          },
          Released())
      .def("inputs", [](const State& state) { return names_of(state.inputs()); })
      .def("outputs", [](const State& state) { return names_of(state.outputs()); })
      .def("tensors",
           [](const State& state) {
             nb::list rows;
             for (const StateTensor& tensor : state.tensors())
               rows.append(nb::make_tuple(tensor.input, tensor.output, tensor.in_place));
             return rows;
           })
      .def("run", &run_step)
      .def("reset", &State::reset)
      .def(
          "reorder",
          [](State& state, const Shape& indices, std::optional<int64_t> axis) {
            state.reorder(indices, axis);
          },
          nb::arg(), nb::arg().none(), Released())
      .def("get",
           [](const State& state, std::string_view name) { return object_of(state.get(name), Form::numpy); })
      .def("set",
           [](State& state, const std::string& name, nb::handle tensor) {
             std::vector<Held> held;
             state.set(name, view_of(tensor, "input", name, held));
           })
      .def("length", &State::length)
      .def("copied_bytes", &State::copied_bytes);
}

}  // namespace ridgeline::api::python
