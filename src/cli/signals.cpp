#include "cli/signals.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace ridgeline::cli {
namespace {

std::atomic<int> caught_signal = 0;
std::stop_source source;

}  // namespace

void prepare_signals() {
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails as on a full disk.
}

void catch_interruptions() {
  // A reader of the progress that has gone away must not cost the search.
  std::signal(SIGPIPE, SIG_IGN);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int caught) {
      caught_signal = caught;
      // NOLINTNEXTLINE(bugprone-signal-handler): its tokens are only polled, so this is one atomic write
      source.request_stop();
    });
  }
}

void release_interruptions() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_DFL);
}

std::stop_token interruption() { return source.get_token(); }

void die_of_interruption() {
  std::fflush(stdout);
  release_interruptions();
  std::raise(caught_signal);
  std::abort();
}

}  // namespace ridgeline::cli
