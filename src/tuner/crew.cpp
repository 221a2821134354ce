#include "tuner/crew.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/log.h"

namespace ridgeline {
namespace {

constexpr std::chrono::milliseconds moment(50);

/// Ends a member's call in hand when the crew closes.
struct Closing : std::exception {};

}  // namespace

/// To its jobs it is the runner, whose calls give up the turn.
class Crew::Member : public TrialRunner {
 public:
  enum class State : uint8_t { starting, idle, busy, lost };

  Member(Crew& crew, TrialRunner& runner)
      : crew_(crew), runner_(runner), thread_([this, listener = log::listener()] {
          const log::Scope scope(listener);
          serve();
        }) {}

  State state() const { return state_; }
  void give(Job job) {
    job_ = std::move(job);
    state_ = State::busy;
  }

  std::string name() const override { return runner_.name(); }
  void expect(const std::vector<Route>& routes) override { runner_.expect(routes); }
  Planned plan(const Route& route, double seconds, const Tick& tick) override {
    const Away away(crew_.turn_);
    return runner_.plan(route, seconds, in_turn(tick));
  }
  std::string fingerprint(const Route& route, const Tick& tick) override {
    const Away away(crew_.turn_);
    return runner_.fingerprint(route, in_turn(tick));
  }
  std::optional<Contrast> contrast(const std::string& plan, const Route& route, const Tick& tick) override {
    const Away away(crew_.turn_);
    return runner_.contrast(plan, route, in_turn(tick));
  }
  Checked check(const std::string& plan, const Tick& tick) override {
    const Away away(crew_.turn_);
    return runner_.check(plan, in_turn(tick));
  }
  Rounds time(const std::vector<std::string>& plans, int rounds, const Tick& tick) override {
    const Away away(crew_.turn_);
    return runner_.time(plans, rounds, in_turn(tick));
  }
  void get_ready(const Tick& tick) override {
    const Away away(crew_.turn_);
    runner_.get_ready(in_turn(tick));
  }

 private:
  class Away {
   public:
    explicit Away(std::mutex& turn) : turn_(turn) { turn_.unlock(); }
    Away(const Away&) = delete;
    Away& operator=(const Away&) = delete;
    ~Away() { turn_.lock(); }

   private:
    std::mutex& turn_;
  };

  Tick in_turn(const Tick& tick) const {
    return [this, &tick](std::string_view activity) {
      const std::scoped_lock turn(crew_.turn_);
      if (crew_.closing_) throw Closing();
      tick(activity);
    };
  }

  /// The thread lasts as long as the runner is of use, since a process that it starts dies with it.
  void serve() {
    std::unique_lock turn(crew_.turn_);
    while (!crew_.closing_ && state_ != State::lost) {
      try {
        if (!runner_.is_ready()) get_ready([](std::string_view) {});
        state_ = State::idle;
        crew_.changed_.notify_all();
        crew_.changed_.wait(turn, [&] { return crew_.closing_ || state_ == State::busy; });
        if (!crew_.closing_) job_(*this);
        state_ = State::starting;
      } catch (const RunnerLost& lost) {
        if (!name().empty()) log::warning(fmt::format("the worker {} is left out: {}", name(), lost.what()));
        crew_.last_loss_ = lost.what();
        if (state_ == State::busy) crew_.thrown_ = std::current_exception();
        state_ = State::lost;
      } catch (...) {
        if (!crew_.thrown_) crew_.thrown_ = std::current_exception();
        state_ = state_ == State::busy ? State::starting : State::lost;
      }
      crew_.changed_.notify_all();
    }
  }

  Crew& crew_;
  TrialRunner& runner_;
  State state_ = State::starting;
  Job job_;
  std::jthread thread_;
};

Crew::Crew(std::span<TrialRunner* const> runners) {
  for (TrialRunner* runner : runners) members_.emplace_back(*this, *runner);
}

Crew::~Crew() {
  closing_ = true;
  changed_.notify_all();
  makers_turn_.unlock();
}

bool Crew::has_idle() const { return std::ranges::count(members_, Member::State::idle, &Member::state) > 0; }

void Crew::start(Job job) {
  std::ranges::find(members_, Member::State::idle, &Member::state)->give(std::move(job));
  changed_.notify_all();
}

void Crew::wait() {
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  if (std::ranges::count(members_, Member::State::lost, &Member::state) == std::ssize(members_))
    throw RunnerLost(last_loss_);
  changed_.wait_for(makers_turn_, moment);
}

void Crew::run(const Job& job, const std::function<void()>& tick) {
  while (!has_idle()) {
    tick();
    wait();
  }
  bool ended = false;
  std::exception_ptr thrown;
  start([&](TrialRunner& runner) {
    try {
      job(runner);
    } catch (...) {
      thrown = std::current_exception();
    }
    ended = true;
    changed_.notify_all();
  });
  changed_.wait(makers_turn_, [&] { return ended; });
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace ridgeline
