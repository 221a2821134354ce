#include "ridgeline/state.h"

#include "runtime/public/boundary.h"
#include "runtime/sequence.h"

namespace ridgeline::api {

class State::Inner : public Sequence {
 public:
  using Sequence::Sequence;
};

State::State(const Engine& engine, const StateOptions& options)
    : inner_(guarded([&] {
        const std::scoped_lock lock(engine.state_->runtime()->mutex());
        std::shared_ptr<const StatePlan>& plan = engine.state_->state_plans[options.pairs];
        if (!plan) plan = std::make_shared<const StatePlan>(*engine.state_, options.pairs);
        return std::make_unique<Inner>(plan, options.capacity);
      })) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

const std::vector<Port>& State::inputs() const { return inner_->plan().inputs; }
const std::vector<Port>& State::outputs() const { return inner_->plan().outputs; }
const std::vector<StateTensor>& State::tensors() const { return inner_->plan().tensors; }

std::vector<Tensor> State::run(const Views& inputs, Stream stream) {
  return guarded([&] { return inner_->run(inputs, stream); });
}

void State::reset() { inner_->reset(); }

void State::reorder(std::span<const int64_t> indices, std::optional<int64_t> axis) {
  guarded([&] { inner_->reorder(indices, axis); });
}

Tensor State::get(std::string_view input) const {
  return guarded([&] { return inner_->get(input); });
}

void State::set(std::string_view input, const TensorView& tensor) {
  guarded([&] { inner_->set(input, tensor); });
}

int64_t State::length() const { return inner_->length(); }
int64_t State::copied_bytes() const { return inner_->copied_bytes(); }

}  // namespace ridgeline::api
