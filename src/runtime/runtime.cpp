#include "runtime/runtime.h"

#include <malloc.h>

#include "base/error.h"
#include "base/parallel.h"
#include "heuristic/ranker.h"

namespace ridgeline {
namespace {

constexpr size_t idle_kernels = 1024;

/// The CPU's device memory is the host's, where the model and the engines in use must fit as well.
int64_t idle_weight_bytes(const Device& device) {
  return (device.info().kind == DeviceKind::cuda ? int64_t{4096} : int64_t{640}) << 20;
}

}  // namespace

Runtime::Runtime(std::shared_ptr<Device> device, int threads, const std::filesystem::path& database,
                 api::Allocator allocator)
    : device_(std::move(device)),
      threads_(threads > 0 ? threads : available_threads()),
      allocator_(std::move(allocator)),
      kernels_(*device_, idle_kernels),
      weights_(*device_, threads_, idle_weight_bytes(*device_), std::bind_front(&Runtime::allocate, this)) {
  if (!database.empty()) ranker_ = std::make_shared<Ranker>(Ranker::open(device_->info(), database));
}

std::shared_ptr<std::byte> Runtime::allocate(size_t bytes) const {
  if (!allocator_) return device_->allocate(bytes);
  const std::shared_ptr<void> memory = allocator_(std::max<size_t>(bytes, 1), device_->gpu());
  if (!memory) throw std::bad_alloc();
  if (reinterpret_cast<uintptr_t>(memory.get()) % api::memory_alignment != 0)
    throw UserError("the allocator gave memory that is not on a {}-byte boundary", api::memory_alignment);
  return std::static_pointer_cast<std::byte>(memory);
}

const Ranker& Runtime::ranker() {
  std::call_once(ranker_opened_, [this] {
    if (!ranker_) ranker_ = std::make_shared<Ranker>(Ranker::open(device_->info()));
  });
  return *ranker_;
}

void Runtime::trim() {
  kernels_.trim();
  weights_.trim();
  // Packing frees large blocks on many threads, and malloc would keep each thread's for ever.
  ::malloc_trim(0);
}

}  // namespace ridgeline
