#include "tuner/link.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "tuner/trial.h"

namespace ridgeline {

std::string Link::receive(double patience, const std::function<void()>& tick) {
  wait_until([&] { return received_.find('\n') != std::string::npos; }, patience, tick);
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  on_line();
  return line;
}

std::string Link::receive_bytes(size_t count, double patience, const std::function<void()>& tick) {
  while (received_.size() < count) {
    wait_until([&, before = received_.size()] { return received_.size() > before; }, patience, tick);
  }
  std::string bytes = std::exchange(received_, received_.substr(count));
  bytes.resize(count);
  return bytes;
}

void Link::send_now(const std::string& line) {
  send(line);
  open_ = open_ && exchange(received_);
}

void Link::mark_sent(size_t count) {
  sent_ += count;
  if (sent_ < unsent_.size()) return;
  unsent_.clear();
  sent_ = 0;
}

void Link::wait_until(const std::function<bool()>& done, double patience, const std::function<void()>& tick) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> waited(0);
  for (tick(); !done(); tick()) {
    if (!open_) throw TrialFailure(Outcome::crashed, "the worker " + fate());
    if (waited.count() > patience) {
      throw TrialFailure(Outcome::hung, fmt::format("the worker made no progress for {:.3g} s", patience));
    }
    // Time in which we were suspended too, as by Ctrl-Z, is not held against the peer.
    const Clock::time_point start = Clock::now();
    open_ = exchange(received_);
    waited += std::min<Clock::duration>(Clock::now() - start, 4 * poll_time);
  }
}

SocketLink::~SocketLink() { ::close(descriptor_); }

bool SocketLink::exchange(std::string& received) {
  pollfd socket{descriptor_, static_cast<short>(POLLIN | (unsent().empty() ? 0 : POLLOUT))};
  if (::poll(&socket, 1, poll_time.count()) <= 0) return true;
  const auto may_pass = [] { return errno == EAGAIN || errno == EINTR; };
  if ((socket.revents & POLLOUT) != 0) {
    const ssize_t count = ::send(descriptor_, unsent().data(), unsent().size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0 || !may_pass()) mark_sent(count >= 0 ? count : unsent().size());
  }
  std::array<char, 1 << 16> bytes;
  const ssize_t count = ::recv(descriptor_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count > 0) received.append(bytes.data(), count);
  return count > 0 || (count < 0 && may_pass());
}

}  // namespace ridgeline
