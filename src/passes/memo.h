#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/hash.h"

namespace ridgeline::passes {

/// Results that are computed once for each key, on any thread. One that outlives every model must hold none
/// of their weights.
template <class T>
class Memo {
 public:
  const T& get(Hash key, const auto& compute) {
    std::unique_lock lock(mutex_);
    Entry& entry = entries_[key];
    lock.unlock();
    std::call_once(entry.once, [&] { entry.value.emplace(compute()); });
    return *entry.value;
  }

 private:
  struct Entry {
    std::once_flag once;
    std::optional<T> value;
  };
  std::mutex mutex_;
  std::map<Hash, Entry> entries_;
};

}  // namespace ridgeline::passes
