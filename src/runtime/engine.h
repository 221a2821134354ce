#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/planner.h"
#include "runtime/views.h"

namespace ridgeline {

/// What every call runs, whoever makes it: a user, `bench`, `verify` or a trial. It gives an executable for
/// the shapes of the inputs. Most have only one, whatever the shapes. Any thread may use it, through a
/// Context.
class Engine {
 public:
  /// From an engine's file. It needs the sections no longer than this takes.
  Engine(const Sections& sections, const api::DeviceOptions& options);
  /// It counts in `tally` if it is given one, and else warns of no call that takes the wide path.
  explicit Engine(std::shared_ptr<const Executable> only, std::shared_ptr<GuardTally> tally = nullptr);
  explicit Engine(std::unique_ptr<Planner> planner);

  const std::vector<api::Port>& inputs() const { return inputs_; }
  const std::vector<api::Port>& outputs() const { return outputs_; }
  /// As its file holds them. An executable has the tactics that really run.
  const std::vector<Plan>& plans() const { return planner_ ? planner_->plans() : plans_; }
  const std::shared_ptr<Runtime>& runtime() const {
    return planner_ ? planner_->runtime() : executables_[0]->shared_runtime();
  }
  Device& device() const { return runtime()->device(); }
  int gpu() const { return device().gpu(); }
  /// One for each plan. An engine with a planner has none.
  const std::vector<std::shared_ptr<const Executable>>& executables() const { return executables_; }
  /// Null unless the engine keeps its model.
  Planner* planner() const { return planner_.get(); }

  const std::shared_ptr<GuardTally>& tally() const { return tally_; }

  /// For inputs of these shapes, or null if they are run in stages. With a planner, the caller holds the
  /// runtime's mutex, or is its only user.
  std::shared_ptr<const Executable> executable_for(const Views& inputs) const;
  /// Shows what runs these inputs, with them in place: one execution, or one for each stage.
  void visit_executions(const std::vector<Tensor>& inputs,
                        const std::function<void(Execution&)>& visit) const;

 private:
  void find_ports();

  /// One of the two is set.
  std::vector<std::shared_ptr<const Executable>> executables_;
  std::unique_ptr<Planner> planner_;
  std::vector<Plan> plans_;
  std::vector<api::Port> inputs_, outputs_;
  std::shared_ptr<GuardTally> tally_ = std::make_shared<GuardTally>();
};

}  // namespace ridgeline
