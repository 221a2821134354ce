#include "cli/tune_progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <indicators/progress_bar.hpp>

#include "base/log.h"
#include "cli/study_output.h"

namespace ridgeline::cli {
namespace {

constexpr size_t bar_width = 20;
constexpr double bar_period_seconds = 0.1;
/// Without a bar, a long trial gets a line this often.
constexpr double line_period_seconds = 10;

std::atomic<int> caught_signal = 0;
std::atomic<bool> asked_to_end = false;

/// `text` in plain ASCII, cut to what fits beside the bar: a line that wraps cannot be redrawn.
std::string fitted(std::string text) {
  winsize size{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  const size_t columns = size.ws_col > 0 ? size.ws_col : 80;
  text.resize(columns - std::min(columns, bar_width + 5), ' ');
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text;
}

}  // namespace

TuneProgress::TuneProgress(double budget_seconds) : budget_seconds_(budget_seconds) {
  namespace option = indicators::option;
  if (::isatty(STDERR_FILENO) == 0) return;
  bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth(bar_width), option::Stream(std::cerr));
}

TuneProgress::~TuneProgress() { clear(); }

void TuneProgress::catch_interruptions() {
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int caught) { caught_signal = caught; });
  }
}

void TuneProgress::die_of_interruption() {
  std::signal(caught_signal, SIG_DFL);
  std::raise(caught_signal);
  std::abort();
}

double TuneProgress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void TuneProgress::end_search() { asked_to_end = true; }

bool TuneProgress::was_signalled() { return caught_signal != 0; }

bool TuneProgress::interrupted() const { return was_signalled() || asked_to_end; }

void TuneProgress::working(std::string_view subject, std::string_view activity) {
  const double now = seconds();
  if (now - last_shown_ < (bar_ ? bar_period_seconds : line_period_seconds)) return;
  last_shown_ = now;
  const std::scoped_lock lock(screen_);
  if (!bar_) return say(fmt::format("[{:5.1f} s] {}: {}", now, activity, subject));
  const std::string text = fmt::format("{:.0f}/{:g} s  {}: {}", now, budget_seconds_, activity, subject);
  bar_->set_option(indicators::option::PostfixText(fitted(text)));
  // A full bar would end its line.
  bar_->set_progress(std::min(99.0, 100 * now / budget_seconds_));
}

void TuneProgress::finished(const Standings& standings, const Trial& trial, bool leads) {
  std::string result = trial.measured() ? figures_text(standings, trial) : trial.reason;
  if (trial.same_as != 0) {
    result = fmt::format("the plan of trial {}", trial.same_as);
  } else if (!standings.eligible(trial)) {
    result = fmt::format("{}: {}", status_words(standings.status(trial)), result);
  } else if (leads) {
    result += ", the best so far";
  }
  if (trial.unmeasured > 0) result += fmt::format(" (no time to measure {} problems)", trial.unmeasured);
  if (!trial.worker.empty() && trial.same_as == 0) result += fmt::format(" [{}]", trial.worker);
  say(fmt::format("[{:5.1f} s] trial {}: {}: {}", seconds(), trial.id, route_words(trial.route), result));
  if (!bar_) last_shown_ = seconds();
  announce_trial(standings);
}

void TuneProgress::passed_over(const std::string& route, int64_t same_as) {
  if (!log::verbose()) return;
  say(fmt::format("[{:5.1f} s] passed over {}: the plan of trial {}", seconds(), route_words(route),
                  same_as));
}

void TuneProgress::say(std::string_view line) {
  const std::scoped_lock lock(screen_);
  clear();
  log::note(line);
}

void TuneProgress::clear() {
  if (bar_) std::cerr << "\r\033[K" << std::flush;
}

}  // namespace ridgeline::cli
