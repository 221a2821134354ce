#include "runner.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

namespace ridgeline::api::python {
namespace {

constexpr size_t most_held_runs = 16;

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

auto without_gil(const auto& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace

void Runner::release() {
  if (std::max(held_.size(), sources_.size()) >= most_held_runs) return wait();
  if ((held_.empty() && sources_.empty()) || !without_gil([&] { return context_.is_finished(); })) return;
  held_.clear();
  sources_.clear();
}

nb::list Runner::run(nb::handle inputs, nb::handle outputs, uintptr_t stream, Form form, bool hold) {
  release();
  std::vector<Held> held;
  const std::vector<TensorView> given = views_of(inputs, "input", engine_.inputs(), held);
  nb::list results;
  if (outputs.is_none()) {
    for (Tensor& tensor : without_gil([&] { return context_.run(given, std::bit_cast<Stream>(stream)); }))
      results.append(object_of(std::move(tensor), form));
  } else {
    const std::vector<TensorView> targets = views_of(outputs, "output", engine_.outputs(), held);
    without_gil([&] { context_.run_into(given, targets, std::bit_cast<Stream>(stream)); });
  }
  if (hold) keep(std::move(held));
  return results;
}

nb::object Runner::run_allocating(nb::handle inputs, nb::handle allocate, uintptr_t stream, bool hold) {
  release();
  const auto handle = std::bit_cast<Stream>(stream);
  std::vector<Held> held;
  const std::vector<TensorView> given = views_of(inputs, "input", engine_.inputs(), held);
  const auto shapes = without_gil([&] { return context_.output_shapes(given, handle); });
  if (!shapes) return nb::none();
  nb::list results;
  std::vector<TensorView> targets;
  for (const Shape& shape : *shapes) {
    const Type type = engine_.outputs()[targets.size()].type;
    const nb::object made = allocate(type_name(type), shape);
    results.append(made[0]);
    targets.push_back({std::bit_cast<void*>(nb::cast<uintptr_t>(made[1])), type, shape, engine_.gpu()});
  }
  without_gil([&] { context_.run_into(given, targets, handle); });
  if (hold) keep(std::move(held));
  return results;
}

void Runner::wait() {
  const std::vector<std::vector<Held>> finished = std::exchange(held_, {});
  const std::vector<nb::object> sources = std::exchange(sources_, {});
  without_gil([&] { context_.wait(); });
}

void Runner::precede(uintptr_t stream) const {
  without_gil([&] { context_.precede(std::bit_cast<Stream>(stream)); });
}

}  // namespace ridgeline::api::python
