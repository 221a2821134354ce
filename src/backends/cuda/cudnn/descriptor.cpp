#include "backends/cuda/cudnn/descriptor.h"

#include <array>

#include "base/error.h"

namespace ridgeline::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.get());
  return handles;
}

}  // namespace

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 400> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw InternalError("cuDNN failed with {}: {}", cudnnGetErrorString(status), detail.data());
}

Descriptor::State::~State() {
  if (handle != nullptr) destroy(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  check(cudnnBackendCreateDescriptor(type, &state_->handle));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                            const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, count, values));
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Shape& values) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
  state_->given.insert(state_->given.end(), others.begin(), others.end());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(others),
             static_cast<const void*>(handles_of(others).data()));
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()));
  return *this;
}

std::vector<Descriptor> Descriptor::descriptors(cudnnBackendAttributeName_t name,
                                                cudnnBackendDescriptorType_t type, int64_t most) const {
  // cuDNN fills in descriptors that the caller has made.
  std::vector<Descriptor> read;
  for (int64_t i = 0; i < most; ++i) read.emplace_back(type).state_->given.push_back(*this);
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
                                 static_cast<void*>(handles_of(read).data())));
  read.erase(read.begin() + std::min(count, most), read.end());
  return read;
}

}  // namespace ridgeline::cuda
