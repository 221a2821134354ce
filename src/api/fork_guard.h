#pragma once

namespace ridgeline::api {

/// A forked child has only the thread that forked, so a lock that another one held would never be released.
/// `fork` therefore waits until no other thread has a ForkGuard. Every call into the library holds one.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace ridgeline::api
