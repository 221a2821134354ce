#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/text.h"

namespace ridgeline::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("ridgeline", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%v");
    return made;
  }();
  return instance;
}

}  // namespace

void detail(std::string_view message) { logger().debug(printable(message)); }
void note(std::string_view message) { logger().info(printable(message)); }
void warning(std::string_view message) { logger().warn("warning: {}", printable(message)); }
void set_verbose(bool verbose) { logger().set_level(verbose ? spdlog::level::debug : spdlog::level::info); }
bool verbose() { return logger().should_log(spdlog::level::debug); }

}  // namespace ridgeline::log
