#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tuner/link.h"

namespace reproc {
class process;
}

namespace ridgeline {

/// A child process that answers on its standard output what it gets on its standard input. It is killed
/// with this object. Once it has died or fallen silent, it is of no more use.
class WorkerProcess : public Link {
 public:
  /// `environment` adds to our own. `on_chatter` gets each line of the child's standard error.
  ///
  /// Without that, the child shares our standard error, and is taken to have things to clear up: with this
  /// object its standard input is closed, and it gets a few seconds to end by itself.
  WorkerProcess(const std::vector<std::string>& arguments,
                const std::map<std::string, std::string>& environment,
                std::function<void(const std::string&)> on_chatter = {});
  ~WorkerProcess() override;

 private:
  bool exchange(std::string& received) override;
  std::string fate() override;
  void on_line() override { last_words_.clear(); }

  std::unique_ptr<reproc::process> process_;
  std::function<void(const std::string&)> on_chatter_;
  std::string chatter_;
  /// The last line of standard error since the last answer.
  std::string last_words_;
};

/// The child's end of a WorkerProcess. Making it moves the standard output to a descriptor of its own, so
/// that what libraries print goes to standard error. The process then dies with its parent, and ignores
/// Ctrl-C.
class WorkerChannel {
 public:
  WorkerChannel();

  /// False once the parent has no more to say.
  static bool receive(std::string& line);
  /// The line, and then each of `payload` as it is.
  void send(const std::string& line, std::span<const std::span<const std::byte>> payload = {}) const;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_;
};

}  // namespace ridgeline
