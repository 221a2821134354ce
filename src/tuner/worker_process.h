#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace reproc {
class process;
}

namespace ridgeline {

/// A child process that answers lines on its standard input with lines on its standard output. It is killed
/// with this object. If it dies or falls silent, a call throws TrialFailure, and it is of no more use.
class WorkerProcess {
 public:
  /// `on_chatter` gets each line of the child's standard error.
  WorkerProcess(const std::vector<std::string>& arguments,
                std::function<void(const std::string&)> on_chatter);
  ~WorkerProcess();

  /// The line is written while `receive` waits, so a child that does not read cannot block the caller.
  void send(const std::string& line) { unsent_ += line + '\n'; }
  /// The next line, for which it waits up to `patience` seconds, calling `tick` meanwhile.
  std::string receive(double patience, const std::function<void()>& tick);

 private:
  /// Moves what can be moved within a short wait.
  void exchange();
  [[noreturn]] void report_death();

  std::unique_ptr<reproc::process> process_;
  std::function<void(const std::string&)> on_chatter_;
  std::string unsent_;
  std::string received_;
  std::string chatter_;
  /// The last line of standard error since the last answer.
  std::string last_words_;
  bool output_closed_ = false;
};

/// The child's end of a WorkerProcess. Making it moves the standard output to a descriptor of its own, so
/// that what libraries print goes to standard error. The process then dies with its parent, and ignores
/// Ctrl-C.
class WorkerChannel {
 public:
  WorkerChannel();

  /// False once the parent has no more to say.
  static bool receive(std::string& line);
  void send(const std::string& line) const;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_;
};

}  // namespace ridgeline
