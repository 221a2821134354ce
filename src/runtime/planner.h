#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "runtime/container.h"
#include "runtime/execution.h"

namespace ridgeline {

/// Makes the executables of an engine that keeps its model, as its calls need them. That takes the importer
/// and the passes, so it lives in a module that is loaded only for such an engine. One thread at a time uses
/// it.
class Planner {
 public:
  virtual ~Planner() = default;

  virtual const std::shared_ptr<Runtime>& runtime() const = 0;
  virtual std::vector<api::Port> inputs() const = 0;
  virtual std::vector<api::Port> outputs() const = 0;
  /// As the file holds them.
  virtual const std::vector<Plan>& plans() const = 0;

  /// Null if the work depends on the inputs' values. Shapes outside the engine's range are a UserError.
  virtual std::shared_ptr<const Executable> executable_for(const std::map<std::string, Shape>& shapes) = 0;
  /// Runs inputs for which there is no one executable, a stage at a time. `seed` decides its random
  /// numbers. It stays usable after a failure.
  virtual std::vector<Tensor> infer(const std::vector<Tensor>& inputs, uint64_t seed) = 0;
  /// Those that the last `infer` ran, in order and with their inputs in place.
  virtual std::vector<Execution*> last_stages() const = 0;
};

/// Opens the device that a plan is for.
using RuntimeFor = std::function<std::shared_ptr<Runtime>(const Plan&)>;
/// libridgeline_flexible.so exports `ridgeline_open_planner` with this type. The caller owns the result.
using OpenPlanner = Planner*(const Sections& sections, const RuntimeFor& runtime_for);

/// What is kept for the shapes that were used last stays within both of these.
constexpr size_t most_kept_shapes = 16;
constexpr int64_t most_kept_shape_bytes = int64_t{1} << 30;

/// Drops the end of a list that is past those, and shows each to `dropping` first. The first always stays.
template <class T>
void keep_within_bounds(std::list<T>& kept, const auto& bytes_of, const auto& dropping) {
  int64_t bytes = 0;
  size_t count = 0;
  std::erase_if(kept, [&](const T& one) {
    bytes += bytes_of(one);
    ++count;
    const bool drops = count > 1 && (count > most_kept_shapes || bytes > most_kept_shape_bytes);
    if (drops) dropping(one);
    return drops;
  });
}
template <class T>
void keep_within_bounds(std::list<T>& kept, const auto& bytes_of) {
  keep_within_bounds(kept, bytes_of, [](const T& /*one*/) {});
}

}  // namespace ridgeline
