#include "knobs/expression.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "knobs/tensorrt_knobs.h"

namespace ridgeline {
namespace {

constexpr std::string_view blanks = " \t\r\n";
constexpr size_t max_expression_bytes = 1 << 20;

std::optional<int64_t> integer_in(std::string_view text, int base = 10) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

class Parser {
 public:
  Parser(std::string_view text, Alternatives alternatives, std::string_view file)
      : text_(text), alternatives_(alternatives), file_(file) {}

  Expression expression() {
    Expression axes;
    while (skip_blanks(), at_ < text_.size()) {
      const size_t start = at_;
      Axis axis = term();
      const auto same = [&](const Axis& other) { return other.knob == axis.knob && other.glob == axis.glob; };
      if (std::ranges::any_of(axes, same)) {
        fail(start, fmt::format("knob '{}' is set twice; set it once", axis.knob->name));
      }
      axes.push_back(std::move(axis));
    }
    return axes;
  }

 private:
  Axis term() {
    if (!take('-')) fail(at_, "expected a setting such as -knob=value");
    if (peek() == '-') fail(at_ - 1, "a knob takes one dash, as in -knob=value");
    const size_t name_start = at_;
    const std::string_view name = bare("@=");
    if (name.empty()) fail(name_start, "expected a knob's name after '-'");
    Axis axis{located(name_start, [&] { return &knob_named(name); })};

    if (const size_t start = at_; take('@')) {
      axis.glob = word("=");
      if (axis.glob.empty()) fail(at_, "expected a pattern of layer names after '@'");
      located(start, [&] { return axis.set({}, std::string(axis.knob->default_value)); });
    }
    if (!take('=')) {
      fail(at_, axis.glob.empty() ? fmt::format("expected '=' and a value for knob '{}'", name)
                                  : "expected '=' and a value. Put a name that holds spaces in quotes");
    }

    const size_t values_start = at_;
    if (take('[')) {
      list(axis, values_start);
    } else {
      item(axis, "");
    }
    if (at_ < text_.size() && blanks.find(peek()) == std::string_view::npos) {
      fail(at_, "expected a space before the next setting");
    }
    if (axis.values.size() > 1 && alternatives_ == Alternatives::refused) {
      fail(values_start, "a route has one value a knob. To try several, use 'ridgeline tune --routes'");
    }
    return axis;
  }

  void list(Axis& axis, size_t opening) {
    do {
      skip_blanks();
      item(axis, "|]");
      skip_blanks();
    } while (take('|'));
    if (take(']')) return;
    if (at_ == text_.size() || peek() == '-') fail(opening, "this '[' is never closed; add ']'");
    fail(at_, "expected '|' or ']'");
  }

  /// A value, `*` or a range.
  void item(Axis& axis, std::string_view ends) {
    const size_t start = at_;
    const bool quoted = is_quote(peek());
    const std::string value = word(ends);
    if (value.empty()) fail(start, fmt::format("expected a value for knob '{}'", axis.knob->name));
    std::vector<std::string> values{value};
    if (!quoted) {
      if (value == "*") values = axis.knob->values();
      if (values.empty()) {
        fail(start, fmt::format("knob '{}' takes any text, so list its values", axis.knob->name));
      }
      if (value.find('|') != std::string::npos) fail(start, "put alternatives in brackets, as in [a|b]");
      if (value.find("..") != std::string::npos) values = range(*axis.knob, value, start);
    }
    for (std::string& one : values) {
      located(start, [&] { return axis.set({}, one); });
      if (std::ranges::find(axis.values, one) == axis.values.end()) axis.values.push_back(std::move(one));
    }
  }

  /// Those of the knob's values that lie in "LOW..HIGH".
  std::vector<std::string> range(const Knob& knob, std::string_view text, size_t start) const {
    const size_t dots = text.find("..");
    const auto low = integer_in(text.substr(0, dots));
    const auto high = integer_in(text.substr(dots + 2));
    if (!low || !high || *low > *high) fail(start, "a range is two integers, the lower first, as in [1..4]");
    std::vector<std::string> values = knob.values();
    std::erase_if(values, [&](const std::string& value) {
      const auto number = integer_in(value);
      return !number || *number < *low || *number > *high;
    });
    if (values.empty()) {
      fail(start, fmt::format("knob '{}' has no value from {} to {}. It takes {}", knob.name, *low, *high,
                              knob.value_list.empty() ? "any text" : knob.value_list));
    }
    return values;
  }

  std::string word(std::string_view ends) { return is_quote(peek()) ? quoted() : std::string(bare(ends)); }

  std::string_view bare(std::string_view ends) {
    const size_t start = at_;
    at_ = std::min(text_.size(), text_.find_first_of(std::string(blanks).append(ends), at_));
    return text_.substr(start, at_ - start);
  }

  std::string quoted() {
    const size_t opening = at_;
    const char quote = text_[at_++];
    std::string result;
    while (!take(quote)) {
      if (at_ == text_.size() || peek() == '\n') fail(opening, "this quote is never closed");
      result += take('\\') ? escaped() : text_[at_++];
    }
    return result;
  }

  char escaped() {
    if (peek() == '\\' || is_quote(peek())) return text_[at_++];
    const std::string_view digits = peek() == 'x' ? text_.substr(at_ + 1, 2) : "";
    const auto byte = integer_in(digits, 16);
    if (digits.size() != 2 || !byte) fail(at_ - 1, R"(in quotes, a backslash starts \\, \", \' or \xNN)");
    at_ += 3;
    return static_cast<char>(*byte);
  }

  void skip_blanks() {
    while (true) {
      at_ = std::min(text_.size(), text_.find_first_not_of(blanks, at_));
      if (peek() != '#') return;
      at_ = std::min(text_.size(), text_.find_first_of("\r\n", at_));
    }
  }

  static bool is_quote(char letter) { return letter == '"' || letter == '\''; }
  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }
  bool take(char letter) {
    if (peek() != letter) return false;
    ++at_;
    return true;
  }

  /// Calls `check`, and points its UserError at `place`.
  template <class Check>
  std::invoke_result_t<Check> located(size_t place, Check check) const {
    try {
      return check();
    } catch (const UserError& error) {
      fail(place, error.what());
    }
  }

  [[noreturn]] void fail(size_t place, std::string_view message) const {
    constexpr size_t context = 80;
    const std::string_view before = text_.substr(0, place);
    const size_t line_start = before.rfind('\n') + 1;
    const size_t start = std::max(line_start, place - std::min(place, context));
    const size_t end = std::min(text_.find_first_of("\r\n", place), place + context);
    std::string line(text_.substr(start, end - start));
    std::ranges::replace(line, '\t', ' ');
    const std::string where =
        file_.empty() ? "" : fmt::format("{}:{}: ", file_, std::ranges::count(before, '\n') + 1);
    throw UserError("{}{}\n  {}\n  {}^", where, message, line,
                    std::string(character_count(before.substr(start)), ' '));
  }

  std::string_view text_;
  Alternatives alternatives_;
  std::string_view file_;
  size_t at_ = 0;
};

/// `text` as the parser reads it back. It is quoted if it holds one of `special`, a range's dots, or anything
/// unprintable.
std::string spelled(std::string_view text, std::string_view special) {
  const bool printable = fmt::format("{:?}", text) == fmt::format("\"{}\"", text);
  if (printable && text.find_first_of(special) == text.npos && text.find("..") == text.npos)
    return std::string(text);
  std::string result = "\"";
  for (const unsigned char byte : text) {
    if (byte == '"' || byte == '\\') result += '\\';
    if (byte < 0x20 || (byte >= 0x7f && !printable)) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += static_cast<char>(byte);
    }
  }
  return result + '"';
}

}  // namespace

const Knob& knob_named(std::string_view name) {
  if (const Knob* knob = find_knob(name)) return *knob;
  refuse_tensorrt_knob(name);
  std::vector<std::string> names;
  for (const Knob* knob : all_knobs()) names.emplace_back(knob->name);
  throw UserError("there is no knob '{}'. Did you mean '{}'? 'ridgeline knobs' lists them", name,
                  nearest_name(name, names));
}

Expression parse_expression(std::string_view text, Alternatives alternatives, std::string_view file) {
  if (text.size() > max_expression_bytes) {
    throw UserError("{}{}a route or expression may be at most {} bytes long", file, file.empty() ? "" : ": ",
                    max_expression_bytes);
  }
  return Parser(text, alternatives, file).expression();
}

Expression read_expression_file(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string text = read_file(path);
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  if (text.find('\0') != std::string::npos) {
    throw UserError("'{}' is not plain text; save it as UTF-8", path.string());
  }
  Expression axes = parse_expression(text, Alternatives::allowed, path.string());
  if (axes.empty())
    throw UserError("'{}' sets no knob; write terms such as -knob=[a|b] in it", path.string());
  return axes;
}

std::string expression_text(std::span<const Axis> axes) {
  std::vector<std::string> terms;
  for (const Axis& axis : axes) {
    std::vector<std::string> values;
    for (const std::string& value : axis.values) values.push_back(spelled(value, " '|[]*#"));
    const std::string list = fmt::format("{}", fmt::join(values, "|"));
    terms.push_back(fmt::format("-{}{}={}", axis.knob->name,
                                axis.glob.empty() ? "" : "@" + spelled(axis.glob, " '="),
                                values.size() == 1 ? list : "[" + list + "]"));
  }
  return fmt::format("{}", fmt::join(terms, " "));
}

uint64_t combination_count(std::span<const Axis> axes) {
  uint64_t count = 1;
  for (const Axis& axis : axes) {
    if (__builtin_mul_overflow(count, axis.values.size(), &count))
      return std::numeric_limits<uint64_t>::max();
  }
  return count;
}

std::vector<Route> combinations(std::span<const Axis> axes, const Route& base) {
  if (combination_count(axes) > max_routes) {
    throw UserError(
        "the knobs' values make more than {} routes, which is the limit. List fewer with --routes, or use "
        "--search fast, mixed or auto",
        max_routes);
  }
  std::vector<Route> routes{base};
  for (const Axis& axis : axes) {
    std::vector<Route> next;
    for (const Route& route : routes) {
      for (const std::string& value : axis.values) next.push_back(axis.set(route, value));
    }
    routes = std::move(next);
  }
  return routes;
}

}  // namespace ridgeline
