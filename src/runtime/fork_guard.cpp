#include "runtime/fork_guard.h"

#include <pthread.h>

#include <utility>

namespace ridgeline {
namespace {

/// A waiting fork holds back new calls, or a busy server would never let it through.
constexpr pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t calls = unlocked;
thread_local int depth = 0;

// A library that forks within one of our calls does so to start a program.
const int handlers = ::pthread_atfork(
    [] {
      if (depth == 0) ::pthread_rwlock_wrlock(&calls);
    },
    [] {
      if (depth == 0) ::pthread_rwlock_unlock(&calls);
    },
    [] {
      if (depth == 0) calls = unlocked;
    });

}  // namespace

ForkGuard::ForkGuard() {
  if (depth++ == 0) ::pthread_rwlock_rdlock(&calls);
}

ForkGuard::Lifted::Lifted() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) ::pthread_rwlock_unlock(&calls);
}

ForkGuard::Lifted::~Lifted() {
  if (depth_ > 0) ::pthread_rwlock_rdlock(&calls);
  depth = depth_;
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) ::pthread_rwlock_unlock(&calls);
}

}  // namespace ridgeline
