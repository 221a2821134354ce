#pragma once

#include <memory>

#include "compiler/options.h"
#include "data/samples.h"
#include "flexible/model_planner.h"
#include "runtime/context.h"

namespace ridgeline::compiler {

// What the jobs that run an engine need to know of it, beyond what a deployment does.

std::shared_ptr<Engine> open_engine(const Path& path, const std::string& device, int threads);

/// Both are null unless the engine keeps its model.
ModelPlanner* planner_of(const Engine& engine);
const StoredFlexible* flexible_of(const Engine& engine);
/// Whether it runs in stages.
bool is_staged(const Engine& engine);

std::vector<DeclaredPort> declared_inputs(const Engine& engine);
std::vector<DeclaredPort> declared_outputs(const Engine& engine);
Samples samples_for(const Engine& engine, const Path& data, const std::vector<api::NamedTensors>& held = {});
/// The shapes of a sample's inputs. It refuses the sample by name unless the engine takes them.
InputShapes checked_shapes(const Engine& engine, const Samples& samples, size_t index);

/// Seeded inputs, of the engine's first plan's shapes unless `shapes` gives others. Their indices may be out
/// of range, and
/// their values unlike its samples, so the engine overlooks both from then on.
std::vector<Tensor> random_inputs(const Engine& engine, const InputShapes& shapes);

}  // namespace ridgeline::compiler
