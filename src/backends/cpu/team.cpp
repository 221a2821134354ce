#include "backends/cpu/team.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <thread>
#include <tuple>
#include <vector>

namespace ridgeline::cpu {
namespace {

using namespace std::chrono_literals;

/// How long a wait keeps its core, and until when it then polls between other threads' turns. Then it sleeps.
struct Patience {
  std::chrono::microseconds spinning, yielding;
};
/// Enough to bridge the gaps between layers, and then those between calls.
constexpr Patience helper_patience{20us, 2ms};
/// Yielding could cost the caller a time slice at every layer. Its sleep frees a core for a helper that has
/// lost its own in the middle of a part.
constexpr Patience caller_patience{300us, 0us};

bool waits_passively() {
  static const bool passive = [] {
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    return policy != nullptr && ::strcasecmp(policy, "passive") == 0;
  }();
  return passive;
}

/// A number that one thread waits on. std::atomic's own wait would yield first.
class alignas(64) Signal {
 public:
  std::atomic<int> value = 0;

  /// Returns the value, once it is `wanted`.
  int await(const auto& wanted, Patience patience) {
    const auto start = std::chrono::steady_clock::now();
    int seen = 0;
    while (!wanted(seen = value)) {
      const auto waited = waits_passively() ? 1h : std::chrono::steady_clock::now() - start;
      if (waited < patience.spinning) {
        hwy::Pause();
      } else if (waited < patience.yielding) {
        ::sched_yield();
      } else {
        asleep_ = true;
        ::syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, seen, nullptr);
        asleep_ = false;
      }
    }
    return seen;
  }

  /// After a change of the value.
  void wake() {
    if (asleep_) ::syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, 1);
  }

 private:
  std::atomic<bool> asleep_ = false;
};

thread_local bool running_part = false;

class Team {
 public:
  explicit Team(int size) : seats_(size) {
    helpers_.reserve(size);
    try {
      for (int seat = 1; seat < size; ++seat) helpers_.emplace_back(&Team::help, this, seat);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others take its parts
    }
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    for (Signal& seat : seats_) {
      seat.value = dismissed;
      seat.wake();
    }
  }

  int size() const { return static_cast<int>(seats_.size()); }

  void run(int count, const Parts& parts) {
    parts_ = &parts;
    count_ = count;
    unfinished_.value = count;
    for (int seat = 1; seat < count; ++seat) {
      seats_[seat].value = offered;
      seats_[seat].wake();
    }
    running_part = true;
    work(0);
    running_part = false;
    unfinished_.await([](int left) { return left == 0; }, caller_patience);
  }

 private:
  enum State : uint8_t { empty, offered, dismissed };

  bool claim(int seat) {
    int expected = offered;
    return seats_[seat].value == offered && seats_[seat].value.compare_exchange_strong(expected, empty);
  }

  /// Runs the part that it has claimed, and then any that no thread has. The round lasts until it reports.
  void work(int own) {
    (*parts_)(own);
    int done = 1;
    for (int step = 1; step < count_; ++step) {
      const int seat = (own + step) % count_;
      if (!claim(seat)) continue;
      (*parts_)(seat);
      ++done;
    }
    if (unfinished_.value.fetch_sub(done) == done) unfinished_.wake();
  }

  void help(int seat) {
    running_part = true;
    while (seats_[seat].await([](int state) { return state != empty; }, helper_patience) != dismissed) {
      if (claim(seat)) work(seat);
    }
  }

  const Parts* parts_ = nullptr;
  int count_ = 0;
  Signal unfinished_;
  /// Each helper looks at its own first, so that its caches hold what its part of the layer before wrote.
  std::vector<Signal> seats_;
  std::vector<std::jthread> helpers_;
};

thread_local std::unique_ptr<Team> team;

/// A forked child has none of the helpers, so it can neither use nor end them.
const int forgets_team_in_child = ::pthread_atfork(nullptr, nullptr, [] { std::ignore = team.release(); });

}  // namespace

void run_parts(int count, Parts parts) {
  if (count < 2 || running_part) {
    for (int part = 0; part < count; ++part) parts(part);
    return;
  }
  if (!team || team->size() < count) team = std::make_unique<Team>(count);
  team->run(count, parts);
}

bool in_a_part() { return running_part; }

}  // namespace ridgeline::cpu
