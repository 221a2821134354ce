#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <vector>

#include "backends/cuda/device/driver.h"
#include "base/shape.h"

namespace ridgeline::cuda {

/// Throws InternalError, with cuDNN's own explanation.
void check(cudnnStatus_t status);

/// One of the descriptors that cuDNN's graph API is made of. Copies share it, and it keeps alive those that
/// it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->handle; }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, int64_t value) {
    return set(name, CUDNN_TYPE_INT64, value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Shape& values);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    return set(name, std::vector{other});
  }
  /// After this it can be read, and no longer set.
  Descriptor& finalize();

  /// Up to `most` values of an attribute.
  template <class T>
  std::vector<T> values(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        int64_t most) const {
    std::vector<T> read(most);
    int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, most, &count, static_cast<void*>(read.data())));
    read.resize(std::min(count, most));
    return read;
  }
  int64_t number(cudnnBackendAttributeName_t name) const {
    return values<int64_t>(name, CUDNN_TYPE_INT64, 1).at(0);
  }
  std::vector<Descriptor> descriptors(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                      int64_t most) const;

 private:
  struct State {
    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> given;
    Destroyer<cudnnBackendDestroyDescriptor> destroy;
    ~State();
  };
  std::shared_ptr<State> state_;
};

}  // namespace ridgeline::cuda
