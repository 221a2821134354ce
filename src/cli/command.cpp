#include "cli/command.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace ridgeline::cli {
namespace {

void write_line(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fputc('\n', stdout);
}

}  // namespace

void Output::document(const nlohmann::json& document) {
  write_line(document.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace));
}

void Output::show(const nlohmann::json& document,
                  const std::function<void(const nlohmann::json&)>& print) const {
  json ? Output::document(document) : print(document);
}

void Output::line(std::string_view text) { write_line(printable(text)); }

void Output::table(std::vector<std::vector<std::string>> rows) {
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    for (std::string& cell : row) cell = printable(cell);
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string text;
    for (size_t i = 0; i < row.size(); ++i)
      text += "  " + row[i] + std::string(widths[i] - row[i].size(), ' ');
    line(std::string_view(text).substr(0, text.find_last_not_of(' ') + 1));
  }
}

Exit Output::fail(Exit code, std::string_view message) const {
  const std::string text = fmt::format("error: {}", message);
  for (const auto part : std::views::split(text, '\n')) log::note({part.begin(), part.end()});
  if (json) document({{"error", message}, {"exit_code", static_cast<int>(code)}});
  return code;
}

std::vector<CommandEntry>& commands() {
  static std::vector<CommandEntry> entries;
  return entries;
}

bool register_command(CommandEntry entry) {
  const auto place = std::ranges::upper_bound(commands(), entry.name, {}, &CommandEntry::name);
  commands().insert(place, std::move(entry));
  return true;
}

}  // namespace ridgeline::cli
