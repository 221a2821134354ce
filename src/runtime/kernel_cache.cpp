#include "runtime/kernel_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace ridgeline {
namespace {

std::string key_of(const Problem& problem, const Tactic& tactic) { return tactic.id() + ' ' + problem.key(); }

}  // namespace

const Provider* find_provider(const Device& device, std::string_view name) {
  for (const std::unique_ptr<Provider>& provider : device.providers()) {
    if (provider->name() == name) return provider.get();
  }
  return nullptr;
}

std::shared_ptr<const Kernel> KernelCache::get(const Problem& problem, const Tactic& tactic) {
  const std::string key = key_of(problem, tactic);
  std::unique_lock lock(mutex_);
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    lock.unlock();
    Entry made;
    try {
      const Provider* provider = find_provider(device_, tactic.provider);
      if (provider == nullptr) throw UserError("this device has no provider '{}'", tactic.provider);
      made.kernel = provider->compile(problem, tactic);
    } catch (const Error& error) {
      made.failure = error.what();
    }
    lock.lock();
    found = entries_.try_emplace(key, std::move(made)).first;
  }
  Entry& entry = found->second;
  entry.last_use = ++clock_;
  if (!entry.kernel) throw InternalError("{}", entry.failure);
  return entry.kernel;
}

void KernelCache::compile_ahead(const Problem& problem, const Tactic& tactic) const {
  const std::string key = key_of(problem, tactic);
  if (const std::scoped_lock lock(mutex_); entries_.contains(key)) return;
  try {
    find_provider(device_, tactic.provider)->compile_ahead(problem, tactic);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `get` meets it again
  }
}

void KernelCache::trim() {
  const std::scoped_lock lock(mutex_);
  std::vector<decltype(entries_)::iterator> idle;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.kernel.use_count() <= 1) idle.push_back(entry);
  }
  std::ranges::sort(idle, std::greater<>(), [](auto entry) { return entry->second.last_use; });
  for (size_t i = idle_limit_; i < idle.size(); ++i) entries_.erase(idle[i]);
}

size_t KernelCache::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

}  // namespace ridgeline
