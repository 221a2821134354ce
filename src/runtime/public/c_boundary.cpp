#include "runtime/public/c_boundary.h"

#include <algorithm>
#include <bit>
#include <string>

#include "ridgeline/errors.h"

namespace ridgeline::api {
namespace {

static_assert(RL_BOOL == static_cast<int>(Type::boolean) && RL_HOST == host);

thread_local std::string last_error;

}  // namespace

rl_status status_of(const std::function<void()>& work) noexcept {
  const auto fail = [](rl_status status, const char* message) {
    last_error = message;
    return status;
  };
  try {
    work();
    return RL_OK;
  } catch (const InputError& error) {
    return fail(RL_BAD_INPUT, error.what());
  } catch (const NoEligibleRoute& error) {
    return fail(RL_NOT_MET, error.what());
  } catch (const Cancelled& error) {
    return fail(RL_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return fail(RL_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(RL_FAULT, error.what());
  }
}

void require(const void* pointer, const char* name) {
  if (pointer == nullptr) throw InputError(std::string("the argument '") + name + "' is null");
}

Logger logger_from(rl_logger logger, void* user) {
  if (logger == nullptr) return {};
  return [=](LogLevel level, std::string_view line) {
    logger(user, static_cast<rl_log_level>(level), std::string(line).c_str());
  };
}

std::vector<TensorView> views_from(const rl_tensor* tensors, size_t count) {
  if (count > 0) require(tensors, "tensors");
  std::vector<TensorView> views;
  for (const rl_tensor& tensor : std::span(tensors, count)) {
    if (tensor.rank > 0) require(tensor.shape, "shape");
    // C lets any integer stand in an enum.
    const auto type = std::bit_cast<uint32_t>(tensor.type);
    if (type > RL_BOOL)
      throw InputError("a tensor's type is " + std::to_string(type) + ", which is no rl_type");
    const TensorView& view = views.emplace_back(tensor.data, static_cast<Type>(type),
                                                Shape(tensor.shape, tensor.shape + tensor.rank), tensor.gpu);
    if (std::ranges::any_of(view.shape, [](int64_t size) { return size < 0; }))
      throw InputError("a tensor has a negative size");
  }
  return views;
}

extern "C" const char* rl_last_error() { return last_error.c_str(); }

}  // namespace ridgeline::api
