#pragma once

namespace ridgeline {

/// A forked child has only the thread that forked, so a lock that another one held would never be released.
/// `fork` therefore waits until no other thread has a ForkGuard. Every call into the library holds one.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  /// Lets forks through while the library only waits, or runs a function of its caller's.
  class Lifted {
   public:
    Lifted();
    Lifted(const Lifted&) = delete;
    Lifted& operator=(const Lifted&) = delete;
    ~Lifted();

   private:
    int depth_;
  };
};

}  // namespace ridgeline
