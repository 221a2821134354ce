#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace ridgeline {

/// A stream of lines and raw bytes to and from another process. Nothing is written but while a `receive`
/// waits, so a peer that does not read cannot block the caller. If the peer ends or falls silent, a call
/// throws TrialFailure.
class Link {
 public:
  virtual ~Link() = default;

  void send(const std::string& line) { send_bytes(line + '\n'); }
  /// Also writes what it can of that at once, so that the peer starts while the caller goes on.
  void send_now(const std::string& line);
  void send_bytes(std::string_view bytes) { unsent_ += bytes; }
  /// The next line, for which it waits up to `patience` seconds, calling `tick` meanwhile.
  std::string receive(double patience, const std::function<void()>& tick);
  /// The next `count` bytes. Each piece of them renews the patience.
  std::string receive_bytes(size_t count, double patience, const std::function<void()>& tick);

 protected:
  static constexpr std::chrono::milliseconds poll_time{50};

  std::string_view unsent() const { return std::string_view(unsent_).substr(sent_); }
  void mark_sent(size_t count);

  /// Moves what can be moved within `poll_time`, appending to `received`. False once no more can come.
  virtual bool exchange(std::string& received) = 0;
  /// What became of a peer whose stream has ended, as in "died of signal 9".
  virtual std::string fate() = 0;
  virtual void on_line() {}

 private:
  void wait_until(const std::function<bool()>& done, double patience, const std::function<void()>& tick);

  std::string unsent_;
  size_t sent_ = 0;
  std::string received_;
  bool open_ = true;
};

/// A Link over a connected stream socket, which it closes.
class SocketLink : public Link {
 public:
  explicit SocketLink(int descriptor) : descriptor_(descriptor) {}
  SocketLink(const SocketLink&) = delete;
  SocketLink& operator=(const SocketLink&) = delete;
  ~SocketLink() override;

 private:
  bool exchange(std::string& received) override;
  std::string fate() override { return "was cut off"; }

  int descriptor_;
};

}  // namespace ridgeline
