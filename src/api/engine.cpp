#include "api/boundary.h"
#include "api/engine_state.h"
#include "runtime/devices.h"

namespace ridgeline::api {
namespace {

std::vector<Port> ports_of(const Graph& graph, const std::vector<ridgeline::Port>& ports) {
  std::vector<Port> result;
  for (const auto& [name, id] : ports) result.push_back({name, public_type(graph[id].type), graph[id].shape});
  return result;
}

std::shared_ptr<Engine::State> open(const std::filesystem::path& path, const DeviceOptions& options) {
  const auto site_for = [&](const Plan& plan) {
    return std::make_shared<Site>(open_device_for(plan, path.string(), options.device, options.threads),
                                  options);
  };
  return std::visit(Overloaded{[&](StoredEngine stored) {
                                 const std::shared_ptr<Site> site = site_for(stored.plan);
                                 return std::make_shared<Engine::State>(
                                     site,
                                     std::make_shared<const ridgeline::Engine>(
                                         site->runtime, std::move(stored.graph), std::move(stored.plan)));
                               },
                               [&](const StoredFlexible& stored) {
                                 const std::shared_ptr<Site> site = site_for(stored.plans.front());
                                 check_other_plans(stored, site->runtime->device().info(), path.string());
                                 return std::make_shared<Engine::State>(site, stored);
                               }},
                    read_any_engine(path));
}

}  // namespace

Site::Site(std::shared_ptr<Device> device, const DeviceOptions& options)
    : runtime(std::make_shared<Runtime>(std::move(device), options.threads)) {
  if (runtime->device().info().kind == DeviceKind::cuda)
    gpu = options.device.empty() ? 0 : parse_device(options.device).index;
}

Engine::State::State(std::shared_ptr<Site> site, std::shared_ptr<const ridgeline::Engine> fixed)
    : site_(std::move(site)),
      fixed_(std::move(fixed)),
      inputs_(ports_of(fixed_->graph(), fixed_->graph().inputs)),
      outputs_(ports_of(fixed_->graph(), fixed_->graph().outputs)) {}

Engine::State::State(std::shared_ptr<Site> site, StoredFlexible stored) : site_(std::move(site)) {
  for (const DeclaredPort& port : stored.model->inputs())
    inputs_.push_back({port.name, public_type(port.type), port.shape});
  // Exporters declare the sizes that their example happened to give.
  for (const DeclaredPort& port : stored.model->outputs())
    outputs_.push_back({port.name, public_type(port.type), Shape(port.shape.size(), -1)});
  flexible_.emplace(std::move(stored), site_->runtime).prepare();
}

std::unique_ptr<Binder> Engine::State::binder_for(const std::vector<TensorView>& inputs) {
  const std::scoped_lock lock(site_->mutex);
  std::shared_ptr<const ridgeline::Engine> engine = fixed_;
  if (flexible_) {
    InputShapes shapes;
    for (size_t i = 0; i < inputs.size(); ++i) shapes[inputs_[i].name] = inputs[i].shape;
    engine = flexible_->engine_for(shapes);
  }
  return engine ? std::make_unique<Binder>(std::move(engine), gpu()) : nullptr;
}

std::vector<ridgeline::Tensor> Engine::State::infer(const std::vector<ridgeline::Tensor>& inputs) {
  const std::scoped_lock lock(site_->mutex);
  return flexible_.value().infer(inputs);
}

Engine::Engine(const std::filesystem::path& path, const DeviceOptions& options)
    : state_(guarded([&] { return open(path, options); })) {}

const std::vector<Port>& Engine::inputs() const { return state_->inputs(); }
const std::vector<Port>& Engine::outputs() const { return state_->outputs(); }
int Engine::gpu() const { return state_->gpu(); }

}  // namespace ridgeline::api
