#include "cli/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>

#include "base/log.h"
#include "cli/signals.h"

namespace ridgeline::cli {
namespace {

constexpr size_t bar_width = 20;

/// `text` in plain ASCII, cut to what fits beside the bar: a line that wraps cannot be redrawn.
std::string fitted(std::string text) {
  winsize size{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  const size_t columns = size.ws_col > 0 ? size.ws_col : 80;
  text.resize(columns - std::min(columns, bar_width + 5), ' ');
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text;
}

void clear_line() { std::cerr << "\r\033[K" << std::flush; }

class Bar {
 public:
  ~Bar() { clear_line(); }

  void show(const api::Progress& progress, double budget_seconds) {
    const std::string text = fmt::format("{:.0f}/{:g} s  {}: {}", progress.seconds, budget_seconds,
                                         progress.activity, progress.subject);
    bar_.set_option(indicators::option::PostfixText(fitted(text)));
    // A full bar would end its line.
    bar_.set_progress(std::min(99.0, 100 * progress.seconds / budget_seconds));
  }

 private:
  indicators::ProgressBar bar_{indicators::option::BarWidth(bar_width),
                               indicators::option::Stream(std::cerr)};
};

}  // namespace

api::Observer tuning_observer(double budget_seconds) {
  if (::isatty(STDERR_FILENO) == 0) return {.stop = interruption()};
  const auto bar = std::make_shared<Bar>();
  return {[bar, budget_seconds](const api::Progress& progress) { bar->show(progress, budget_seconds); },
          [](api::LogLevel level, std::string_view line) {
            clear_line();
            log::emit(static_cast<log::Level>(level), line);
          },
          interruption()};
}

}  // namespace ridgeline::cli
