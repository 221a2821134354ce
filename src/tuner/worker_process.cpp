#include "tuner/worker_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <optional>
#include <reproc++/reproc.hpp>

#include "base/error.h"
#include "tuner/trial.h"

namespace ridgeline {
namespace {

constexpr reproc::milliseconds poll_time(50);
constexpr reproc::milliseconds death_time(5000);
/// reproc gives a death by signal N as this plus N.
constexpr int signal_status = 128;

std::optional<std::string> take_line(std::string& buffer) {
  const size_t end = buffer.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = buffer.substr(0, end);
  buffer.erase(0, end + 1);
  return line;
}

/// False if the stream has ended.
bool read_into(std::string& buffer, reproc::process& process, reproc::stream stream) {
  std::array<uint8_t, 1 << 16> bytes;
  const auto [count, error] = process.read(stream, bytes.data(), bytes.size());
  if (!error) buffer.append(bytes.begin(), bytes.begin() + count);
  return error != std::errc::broken_pipe;
}

}  // namespace

WorkerProcess::WorkerProcess(const std::vector<std::string>& arguments,
                             std::function<void(const std::string&)> on_chatter)
    : process_(std::make_unique<reproc::process>()), on_chatter_(std::move(on_chatter)) {
  // Writing to a child that has died must be an error, not our own end.
  std::signal(SIGPIPE, SIG_IGN);
  reproc::options options;
  options.nonblocking = true;
  options.redirect.err.type = reproc::redirect::pipe;
  options.stop.first = {reproc::stop::kill, death_time};
  if (const std::error_code error = process_->start(arguments, options)) {
    throw InternalError("cannot start the worker '{}': {}", arguments.at(0), error.message());
  }
}

WorkerProcess::~WorkerProcess() = default;

std::string WorkerProcess::receive(double patience, const std::function<void()>& tick) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> waited(0);
  while (true) {
    tick();
    if (std::optional<std::string> line = take_line(received_)) {
      last_words_.clear();
      return std::move(*line);
    }
    if (output_closed_) report_death();
    if (waited.count() > patience) {
      throw TrialFailure(Outcome::hung, fmt::format("the worker made no progress for {:.3g} s", patience));
    }
    // Time in which we were suspended too, as by Ctrl-Z, is not held against the child.
    const Clock::time_point start = Clock::now();
    exchange();
    waited += std::min<Clock::duration>(Clock::now() - start, 4 * poll_time);
  }
}

void WorkerProcess::exchange() {
  const int interests = reproc::event::out | reproc::event::err | (unsent_.empty() ? 0 : reproc::event::in);
  const auto [events, error] = process_->poll(interests, poll_time);
  if (error == std::errc::interrupted || error == std::errc::timed_out) return;
  if (error) throw InternalError("cannot wait for the worker: {}", error.message());

  if ((events & reproc::event::in) != 0) {
    const auto [count, failure] =
        process_->write(reinterpret_cast<const uint8_t*>(unsent_.data()), unsent_.size());
    if (!failure) unsent_.erase(0, count);
    if (failure == std::errc::broken_pipe) unsent_.clear();
  }
  if ((events & reproc::event::err) != 0) {
    read_into(chatter_, *process_, reproc::stream::err);
    while (std::optional<std::string> line = take_line(chatter_)) {
      on_chatter_(*line);
      last_words_ = std::move(*line);
    }
  }
  if ((events & reproc::event::out) != 0)
    output_closed_ = !read_into(received_, *process_, reproc::stream::out);
}

void WorkerProcess::report_death() {
  const auto [status, error] = process_->wait(death_time);
  std::string cause = error ? "stopped answering" : fmt::format("ended with status {}", status);
  if (!error && status > signal_status) {
    const int signal = status - signal_status;
    cause = fmt::format("died of signal {} ({}){}", signal, ::strsignal(signal),
                        signal == SIGKILL ? ", as when the host runs out of memory" : "");
  }
  throw TrialFailure(Outcome::crashed,
                     fmt::format("the worker {}{}{}", cause, last_words_.empty() ? "" : ": ", last_words_));
}

WorkerChannel::WorkerChannel()
    : output_(::fdopen(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w"), std::fclose) {
  if (!output_ || ::dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
    throw InternalError("cannot open the channel to the tuner: {}", std::strerror(errno));
  }
  // If the parent has died already, our first answer fails instead.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
}

bool WorkerChannel::receive(std::string& line) { return static_cast<bool>(std::getline(std::cin, line)); }

void WorkerChannel::send(const std::string& line) const {
  // The first line break ends whatever was printed before the channel was ours.
  fmt::print(output_.get(), "\n{}\n", line);
  if (std::fflush(output_.get()) != 0) throw InternalError("the tuner is gone");
}

}  // namespace ridgeline
