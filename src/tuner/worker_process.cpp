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

namespace ridgeline {
namespace {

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

/// Writing to a child that has died must be an error, and not the end of a process that is not ours to
/// configure.
class NoSigpipe {
 public:
  NoSigpipe() {
    ::sigemptyset(&pipe_);
    ::sigaddset(&pipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  NoSigpipe(const NoSigpipe&) = delete;
  NoSigpipe& operator=(const NoSigpipe&) = delete;
  ~NoSigpipe() {
    constexpr timespec at_once{};
    ::sigtimedwait(&pipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t pipe_{}, before_{};
};

/// False if the stream has ended.
bool read_into(std::string& buffer, reproc::process& process, reproc::stream stream) {
  std::array<uint8_t, 1 << 16> bytes;
  const auto [count, error] = process.read(stream, bytes.data(), bytes.size());
  if (!error) buffer.append(reinterpret_cast<const char*>(bytes.data()), count);
  return error != std::errc::broken_pipe;
}

}  // namespace

WorkerProcess::WorkerProcess(const std::vector<std::string>& arguments,
                             const std::map<std::string, std::string>& environment,
                             std::function<void(const std::string&)> on_chatter)
    : process_(std::make_unique<reproc::process>()), on_chatter_(std::move(on_chatter)) {
  // reproc would put a variable after our own of that name, where it is not found.
  std::map<std::string, std::string> variables = environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != text.npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  reproc::options options;
  options.env.behavior = reproc::env::empty;
  options.env.extra = variables;
  options.nonblocking = true;
  options.redirect.err.type = on_chatter_ ? reproc::redirect::pipe : reproc::redirect::parent;
  options.stop.first = {on_chatter_ ? reproc::stop::kill : reproc::stop::wait, death_time};
  options.stop.second = {reproc::stop::kill, death_time};
  if (const std::error_code error = process_->start(arguments, options)) {
    throw InternalError("cannot start the worker '{}': {}", arguments.at(0), error.message());
  }
}

WorkerProcess::~WorkerProcess() {
  if (!on_chatter_) std::ignore = process_->close(reproc::stream::in);
}

bool WorkerProcess::exchange(std::string& received) {
  const int interests = reproc::event::out | reproc::event::err | (unsent().empty() ? 0 : reproc::event::in);
  const auto [events, error] = process_->poll(interests, poll_time);
  if (error == std::errc::interrupted || error == std::errc::timed_out) return true;
  if (error) throw InternalError("cannot wait for the worker: {}", error.message());

  if ((events & reproc::event::in) != 0) {
    const NoSigpipe quiet;
    const auto [count, failure] =
        process_->write(reinterpret_cast<const uint8_t*>(unsent().data()), unsent().size());
    if (!failure) mark_sent(count);
    if (failure == std::errc::broken_pipe) mark_sent(unsent().size());
  }
  if ((events & reproc::event::err) != 0) {
    read_into(chatter_, *process_, reproc::stream::err);
    while (std::optional<std::string> line = take_line(chatter_)) {
      on_chatter_(*line);
      last_words_ = std::move(*line);
    }
  }
  return (events & reproc::event::out) == 0 || read_into(received, *process_, reproc::stream::out);
}

std::string WorkerProcess::fate() {
  const auto [status, error] = process_->wait(death_time);
  std::string cause = error ? "stopped answering" : fmt::format("ended with status {}", status);
  if (!error && status > signal_status) {
    const int signal = status - signal_status;
    cause = fmt::format("died of signal {} ({}){}", signal, ::strsignal(signal),
                        signal == SIGKILL ? ", as when the host runs out of memory" : "");
  }
  return last_words_.empty() ? cause : fmt::format("{}: {}", cause, last_words_);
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

void WorkerChannel::send(const std::string& line, std::span<const std::span<const std::byte>> payload) const {
  // The first line break ends whatever was printed before the channel was ours.
  fmt::print(output_.get(), "\n{}\n", line);
  for (const auto bytes : payload) std::fwrite(bytes.data(), 1, bytes.size(), output_.get());
  if (std::fflush(output_.get()) != 0) throw InternalError("the tuner is gone");
}

}  // namespace ridgeline
