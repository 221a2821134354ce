#pragma once

#include <functional>
#include <vector>

#include "ridgeline/c.h"
#include "ridgeline/log.h"
#include "ridgeline/tensor.h"

namespace ridgeline::api {

// What the functions of ridgeline/c.h share.

/// Calls `work`, and turns the public error that it throws into a status and `rl_last_error`.
rl_status status_of(const std::function<void()>& work) noexcept;

/// Throws an InputError if the argument of that name is null.
void require(const void* pointer, const char* name);

/// Empty if `logger` is null.
Logger logger_from(rl_logger logger, void* user);

std::vector<TensorView> views_from(const rl_tensor* tensors, size_t count);
/// They refer to the tensors' shapes.
template <class View>
std::vector<rl_tensor> c_tensors(const std::vector<View>& views) {
  std::vector<rl_tensor> tensors;
  for (const TensorView& view : views)
    tensors.push_back(
        {view.data, static_cast<rl_type>(view.type), view.shape.data(), view.shape.size(), view.gpu});
  return tensors;
}

}  // namespace ridgeline::api
