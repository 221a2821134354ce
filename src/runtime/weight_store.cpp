#include "runtime/weight_store.h"

#include <algorithm>
#include <mutex>

#include "base/parallel.h"

namespace ridgeline {

std::vector<Weight> WeightStore::get(const std::vector<Request>& requests) {
  // Holding what is already here keeps it from being evicted to make room for the rest.
  std::map<Key, Weight> wanted;
  std::vector<Key> keys;
  std::vector<size_t> missing;
  for (const Request& request : requests) {
    const Key& key = keys.emplace_back(request.constant.id(),
                                       request.kernel ? request.kernel->packing(request.input) : "");
    if (wanted.contains(key)) continue;
    const auto found = entries_.find(key);
    if (found == entries_.end()) missing.push_back(keys.size() - 1);
    wanted[key] = found == entries_.end() ? Weight{} : found->second.weight;
  }
  if (!missing.empty()) trim();

  // Each is in memory twice while it is loaded, which costs least before the others are there.
  std::ranges::stable_sort(missing, std::greater<>(), [&](size_t i) {
    return TensorType{requests[i].constant.type(), requests[i].constant.shape()}.bytes();
  });
  std::mutex device_mutex;
  parallel_for(missing.size(), threads_, [&](size_t i) {
    const Request& request = requests[missing[i]];
    const Key& key = keys[missing[i]];
    Tensor tensor = request.constant.load();
    if (!key.second.empty()) tensor = request.kernel->pack(request.input, tensor);
    const auto bytes = static_cast<int64_t>(tensor.bytes().size());
    const std::scoped_lock lock(device_mutex);
    const Weight weight{allocate(bytes), bytes};
    if (bytes > 0) device_.upload(weight.memory.get(), tensor.bytes());
    wanted[key] = weight;
  });

  ++clock_;
  for (const auto& [key, weight] : wanted) entries_[key] = {weight, clock_};
  std::vector<Weight> weights;
  for (const Key& key : keys) weights.push_back(wanted[key]);
  return weights;
}

std::shared_ptr<std::byte> WeightStore::allocate(int64_t bytes) {
  const auto size = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  try {
    return allocate_(size);
  } catch (const std::bad_alloc&) {
    keep_idle(0);
    return allocate_(size);
  }
}

void WeightStore::keep_idle(int64_t limit) {
  std::vector<decltype(entries_)::iterator> idle;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.weight.memory.use_count() == 1) idle.push_back(entry);
  }
  std::ranges::sort(idle, std::greater<>(), [](auto entry) { return entry->second.last_use; });
  int64_t kept = 0;
  for (const auto entry : idle) {
    kept += entry->second.weight.bytes;
    if (kept > limit) entries_.erase(entry);
  }
}

void WeightStore::trim_to_use() {
  int64_t used = 0;
  for (const auto& [key, entry] : entries_)
    used += entry.weight.memory.use_count() > 1 ? entry.weight.bytes : 0;
  keep_idle(used);
}

int64_t WeightStore::bytes() const {
  int64_t total = 0;
  for (const auto& [key, entry] : entries_) total += entry.weight.bytes;
  return total;
}

}  // namespace ridgeline
