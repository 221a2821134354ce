#include "base/log.h"

#include <atomic>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "base/text.h"

namespace ridgeline::log {
namespace {

thread_local Listener* current = nullptr;

/// It is never destroyed, since a static Context may warn as the process ends.
std::atomic<std::shared_ptr<const Sink>>& process_sink() {
  static auto* const sink = new std::atomic<std::shared_ptr<const Sink>>;
  return *sink;
}

void say(Level level, std::string_view message) {
  if (current == nullptr) return emit(level, printable(message));
  const std::scoped_lock lock(current->turn);
  current->sink(level, printable(message));
}

}  // namespace

void detail(std::string_view message) {
  if (verbose()) say(Level::detail, message);
}
void note(std::string_view message) { say(Level::note, message); }
void warning(std::string_view message) { say(Level::warning, message); }

void set_sink(Sink sink) { process_sink() = sink ? std::make_shared<const Sink>(std::move(sink)) : nullptr; }

void emit(Level level, std::string_view line) {
  if (const std::shared_ptr<const Sink> sink = process_sink()) return (*sink)(level, line);
  const std::string text = (level == Level::warning ? "warning: " : "") + std::string(line) + '\n';
  std::fwrite(text.data(), 1, text.size(), stderr);
}

Listener* listener() { return current; }
bool verbose() { return current != nullptr && current->verbose; }

Scope::Scope(Listener* listener) : outer_(std::exchange(current, listener)) {}
Scope::~Scope() { current = outer_; }

}  // namespace ridgeline::log
