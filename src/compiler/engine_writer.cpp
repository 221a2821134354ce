#include "compiler/engine_writer.h"

#include <fmt/format.h>

#include "base/files.h"
#include "base/log.h"
#include "builder/builder.h"
#include "flexible/shape_range.h"

namespace ridgeline::compiler {

void EngineWriter::write(const Graph& graph, const Plan& made) const {
  AtomicFile file(engine);
  save_engine(file, graph, made);
  if (!plan.empty()) write_file(plan, plan_text(made));
  file.commit();
}

void EngineWriter::write(const StoredFlexible& flexible) const {
  AtomicFile file(engine);
  write_engine(file, flexible);
  if (!plan.empty()) write_file(plan, plan_text(flexible.plans.front()));
  file.commit();
}

void EngineWriter::write(std::shared_ptr<const OnnxModel> onnx, const std::optional<ShapeRange>& range,
                         const Graph& graph, const Plan& made) const {
  if (!range) return write(graph, made);
  write({std::move(onnx), *range, {made}});
  log::note(fmt::format("The engine takes {} to {}. Its speed and loss were checked only for {}",
                        shapes_text(range->least), shapes_text(range->most), shapes_text(made.shapes)));
}

}  // namespace ridgeline::compiler
