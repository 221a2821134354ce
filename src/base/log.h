#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string_view>

namespace ridgeline::log {

// Messages for the user, from any thread, each as one `printable` line.

enum class Level : uint8_t { detail, note, warning };
using Sink = std::function<void(Level level, std::string_view line)>;

/// Passed on only where `verbose` holds.
void detail(std::string_view message);
void note(std::string_view message);
void warning(std::string_view message);

/// Where the messages go that no Listener takes. Without one, that is standard error.
void set_sink(Sink sink);
/// Gives a line to that sink.
void emit(Level level, std::string_view line);

/// Takes the messages of one job, one at a time.
struct Listener {
  Sink sink = emit;
  bool verbose = false;
  std::recursive_mutex turn;
};

/// The calling thread's, or null. A thread that helps with a job makes a Scope of it.
Listener* listener();
bool verbose();

/// While it lives, this thread's messages go to `listener`.
class Scope {
 public:
  explicit Scope(Listener* listener);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Listener* outer_;
};

}  // namespace ridgeline::log
