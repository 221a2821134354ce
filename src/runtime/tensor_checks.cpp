#include "runtime/tensor_checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace ridgeline {
namespace {

std::string place_text(int gpu) { return gpu == api::host ? "the host" : fmt::format("cuda:{}", gpu); }

void check_count(std::string_view role, size_t given, const std::vector<api::Port>& ports) {
  if (given == ports.size()) return;
  std::string names;
  for (const api::Port& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  throw UserError("the engine has {} {}{} ({}), but is given {}", ports.size(), role,
                  ports.size() == 1 ? "" : "s", names, given);
}

void check_tensor(std::string_view role, const TensorView& tensor, const api::Port& port, int place) {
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

}  // namespace

void check_shape(std::string_view role, const TensorView& tensor, const api::Port& port,
                 const Shape& wanted) {
  if (tensor.shape == wanted) return;
  throw UserError("{} '{}' has shape {}, but the engine takes {}", role, port.name, shape_text(tensor.shape),
                  shape_text(wanted));
}

int checked_place(const std::vector<api::Port>& ports, int gpu, const Views& inputs) {
  check_count("input", inputs.size(), ports);
  const bool all_on_host = std::ranges::count(inputs, api::host, &TensorView::gpu) == std::ssize(inputs);
  const int place = all_on_host ? api::host : gpu;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_tensor("input", inputs[i], ports[i], place);
  }
  return place;
}

int checked_place(const Engine& engine, const Views& inputs, const Views* outputs) {
  const int place = checked_place(engine.inputs(), engine.gpu(), inputs);
  if (outputs == nullptr) return place;
  check_count("output", outputs->size(), engine.outputs());
  for (size_t i = 0; i < outputs->size(); ++i)
    check_tensor("output", (*outputs)[i], engine.outputs()[i], place);
  return place;
}

}  // namespace ridgeline
