#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <optional>
#include <utility>

#include "tuner/trial.h"

// What a search is written with.

namespace ridgeline {

/// A route that a search wants tried.
struct Attempt {
  Route route;
  /// Measuring tactics for it may take this share of the time that is left.
  double share = 0;
  /// Whether a trial of it that left tactics unmeasured will not do.
  bool complete = false;
};

/// Gives, one at a time, the attempts that are likely to come next, and then nothing.
using Likely = std::function<std::optional<Attempt>()>;
Likely listed(std::vector<Attempt> attempts);

/// What a search waits for. Idle workers may start on the `likely` attempts, but the search hears of a trial
/// only when it proposes that one. So it takes the same path with any number of workers.
struct Proposal {
  Attempt attempt;
  Likely likely;
  /// If there are any, it wants no trial, but these set against the incumbent within the attempt's share.
  std::vector<Route> survey;
};

/// One for each route of a survey. There is nothing for one that was not reached, failed, or changed no
/// layer.
using Contrasts = std::vector<std::optional<Contrast>>;

/// What all the steps of one search share.
struct Exchange {
  std::optional<Proposal> proposal;
  const Trial* answer = nullptr;
  std::coroutine_handle<> waiting;
  Contrasts contrasts;
};

/// Pauses a search until its proposal is answered.
class Pause {
 public:
  explicit Pause(Proposal proposal) : proposal_(std::move(proposal)) {}

  static bool await_ready() { return false; }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> step) {
    exchange_ = step.promise().exchange;
    *exchange_ = {std::move(proposal_), nullptr, step};
  }

 protected:
  Exchange& exchange() const { return *exchange_; }

 private:
  Proposal proposal_;
  Exchange* exchange_ = nullptr;
};

/// `co_await` it for the latest trial of the route, which is made if there is none. Null if there is no time.
class Propose : public Pause {
 public:
  Propose(Route route, double share, Likely likely = {})
      : Propose(Attempt{std::move(route), share}, std::move(likely)) {}
  explicit Propose(Attempt attempt, Likely likely = {}) : Pause({std::move(attempt), std::move(likely)}) {}

  const Trial* await_resume() const { return exchange().answer; }
};

/// `co_await` it for what each of the routes, which are at least one, does to the incumbent's layers.
class Survey : public Pause {
 public:
  Survey(std::vector<Route> routes, double share)
      : Pause({.attempt = {.share = share}, .survey = std::move(routes)}) {}

  Contrasts await_resume() const { return std::move(exchange().contrasts); }
};

/// The result of a step that has none.
struct Done {};

/// A coroutine that is part of a search, so that a search reads top to bottom although it pauses for each
/// trial. It starts when it is awaited.
template <class T = Done>
class [[nodiscard]] Step {
 public:
  struct promise_type {
    Exchange* exchange = nullptr;
    std::coroutine_handle<> caller = std::noop_coroutine();
    T result{};

    struct ToCaller : std::suspend_always {
      static std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> step) noexcept {
        return step.promise().caller;
      }
    };
    Step get_return_object() { return Step(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_always initial_suspend() { return {}; }
    static ToCaller final_suspend() noexcept { return {}; }
    void return_value(T value) { result = std::move(value); }
    /// It leaves the whole search, which is then only destroyed.
    [[noreturn]] static void unhandled_exception() { throw; }
  };

  Step(Step&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Step() {
    if (handle_) handle_.destroy();
  }

  /// Runs the outermost step up to its first proposal.
  void start(Exchange& exchange) {
    handle_.promise().exchange = &exchange;
    handle_.resume();
  }

  static bool await_ready() { return false; }
  template <class Promise>
  std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> caller) {
    handle_.promise().exchange = caller.promise().exchange;
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return std::move(handle_.promise().result); }

 private:
  explicit Step(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace ridgeline
