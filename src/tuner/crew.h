#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <span>

#include "tuner/trial.h"

namespace ridgeline {

/// Runners that work side by side, each on a thread of its own.
///
/// The crew's maker and the jobs take turns: only one of them runs at a time, and it gives way only in `wait`
/// or within a call of its runner. So they share their data without locks.
class Crew {
 public:
  using Job = std::function<void(TrialRunner&)>;

  /// A runner gets jobs while it is ready. One that is lost leaves the crew, with a warning.
  explicit Crew(std::span<TrialRunner* const> runners);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  /// Abandons the jobs in hand.
  ~Crew();

  size_t size() const { return members_.size(); }
  bool has_idle() const;
  /// Gives the job to the first idle runner, of which there must be one.
  void start(Job job);
  /// Lets the jobs go on for a moment. It throws what has left a job, or RunnerLost once all runners are.
  void wait();
  /// Does one job to its end, calling `tick` until a runner is idle. It throws what the job throws.
  void run(const Job& job, const std::function<void()>& tick);

 private:
  class Member;

  std::mutex turn_;
  std::unique_lock<std::mutex> makers_turn_{turn_};
  std::condition_variable changed_;
  std::exception_ptr thrown_;
  std::string last_loss_;
  bool closing_ = false;
  std::list<Member> members_;
};

}  // namespace ridgeline
