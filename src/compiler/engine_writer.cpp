#include "compiler/engine_writer.h"

#include "base/log.h"
#include "flexible/model_planner.h"

namespace ridgeline::compiler {
namespace {

/// Adds a plan for all of `range` under each route that the others have. False if the model has no such
/// graph.
bool widen(std::vector<StoredEngine>& all, const OnnxModel& onnx, const ShapeRange& range,
           const std::shared_ptr<Runtime>& runtime) {
  try {
    for (size_t i = 0, count = all.size(); i < count; ++i) {
      const Plan near = all[i].plan;
      const auto is_like = [&](const StoredEngine& other) {
        return other.plan.range == range && other.plan.route == for_any_shape(near.route) &&
               other.plan.findings == near.findings;
      };
      if (near.range == range || std::ranges::any_of(all, is_like)) continue;
      Builder builder(runtime, onnx.import(range, near.shapes), onnx.hash(),
                      {.constraints = near.constraints});
      const Plan plan = builder.plan(for_any_shape(near.route), {}, near.findings);
      all.push_back(lowered_engine(builder.graph(), plan));
    }
  } catch (const UserError& error) {
    log::detail(fmt::format("The model has no one graph for its range: {}", error.what()));
    return false;
  }
  std::ranges::stable_partition(all, [&](const StoredEngine& one) { return one.plan.range != range; });
  return true;
}

}  // namespace

std::optional<Flexibility> Flexibility::of(const std::vector<StoredEngine>& plans) {
  const Plan& widest = plans.back().plan;
  if (plans.back().graph.is_fixed() && !widest.range) return std::nullopt;
  Flexibility flexibility{widest.range.value_or(ShapeRange{widest.shapes, widest.shapes})};
  for (const StoredEngine& one : plans) flexibility.plans.push_back(one.plan);
  return flexibility;
}

Flexibility EngineWriter::write(const StoredFlexible& flexible) const {
  flexible.model->require_output_types();
  AtomicFile file(engine);
  write_engine(file, flexible);
  if (!plan.empty()) write_file(plan, plan_text(flexible.plans.front()));
  file.commit();
  return Flexibility::of(flexible);
}

std::optional<Flexibility> EngineWriter::write(const std::shared_ptr<const OnnxModel>& onnx,
                                               const ShapeRange& range, std::vector<StoredEngine> all,
                                               const std::shared_ptr<Runtime>& runtime) const {
  std::vector<Plan> plans;
  for (const StoredEngine& one : all) plans.push_back(one.plan);
  const bool is_served =
      range.is_fixed() || std::ranges::all_of(plans, [&](const Plan& one) { return one.range == range; });
  if (!is_served && plans.front().evidence) {
    log::note(fmt::format("The engine takes {} to {}. Its speed and loss were checked only for {}",
                          shapes_text(range.least), shapes_text(range.most),
                          shapes_text(plans.front().shapes)));
  }
  if (!is_served && !(runtime && widen(all, *onnx, range, runtime))) return write({onnx, range, plans});
  AtomicFile file(engine);
  write_engine(file, all);
  if (!plan.empty()) write_file(plan, plan_text(plans.front()));
  file.commit();
  return Flexibility::of(all);
}

}  // namespace ridgeline::compiler
