#include "runtime/public/spelling.h"

#include <algorithm>
#include <cctype>

#include "ridgeline/option_table.h"

namespace ridgeline {
namespace {

struct Row {
  std::string_view member, flag, form;
};

#define RIDGELINE_ROW(kind, member, flag, form, ...) {#member, flag, form},
constexpr Row rows[] = {RIDGELINE_ALL_OPTIONS(RIDGELINE_ROW)};
#undef RIDGELINE_ROW

bool is_letter(unsigned char letter) { return std::isalnum(letter) != 0; }

bool starts_with_word(std::string_view text, std::string_view word) {
  if (!text.starts_with(word)) return false;
  return text.size() == word.size() || (!is_letter(text[word.size()]) && text[word.size()] != '-');
}

/// That of the flag with which `text` starts, or null.
const Row* row_at(std::string_view text) {
  if (!text.starts_with("--")) return nullptr;
  const Row* row =
      std::ranges::find_if(rows, [&](const Row& one) { return starts_with_word(text.substr(2), one.flag); });
  return row != std::end(rows) ? row : nullptr;
}

}  // namespace

std::string spelled(std::string_view flag, std::string_view member, Spelling spelling) {
  if (spelling == Spelling::flag) return "--" + std::string(flag);
  if (spelling == Spelling::member || member.ends_with("shapes")) return std::string(member);
  std::string keyword(flag);
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

std::string respelled(std::string_view message, Spelling spelling) {
  if (spelling == Spelling::flag) return std::string(message);
  std::string result;
  bool quoted = false;
  for (size_t at = 0; at < message.size();) {
    const std::string_view rest = message.substr(at);
    // An apostrophe has a letter before it, and opens nothing.
    if (rest[0] == '\'') quoted = !quoted && (at == 0 || !is_letter(message[at - 1]));
    const Row* row = quoted ? nullptr : row_at(rest);
    if (row == nullptr) {
      result += message[at++];
      continue;
    }
    result += '`' + spelled(row->flag, row->member, spelling) + '`';
    at += 2 + row->flag.size();
    if (!row->form.empty() && starts_with_word(message.substr(at), ' ' + std::string(row->form)))
      at += 1 + row->form.size();
  }
  return result;
}

}  // namespace ridgeline
