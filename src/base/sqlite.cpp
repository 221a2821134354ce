#include "base/sqlite.h"

#include <sqlite3.h>

#include "base/error.h"

namespace ridgeline {
namespace {

constexpr int lock_wait_ms = 10000;

void bind(sqlite3_stmt* statement, int place, const Database::Cell& cell) {
  if (const auto* integer = std::get_if<int64_t>(&cell)) sqlite3_bind_int64(statement, place, *integer);
  if (const auto* real = std::get_if<double>(&cell)) sqlite3_bind_double(statement, place, *real);
  if (const auto* text = std::get_if<std::string>(&cell)) {
    sqlite3_bind_text64(statement, place, text->data(), text->size(), nullptr, SQLITE_UTF8);
  }
}

Database::Cell cell_at(sqlite3_stmt* statement, int column) {
  switch (sqlite3_column_type(statement, column)) {
    case SQLITE_NULL: return {};
    case SQLITE_INTEGER: return int64_t{sqlite3_column_int64(statement, column)};
    case SQLITE_FLOAT: return sqlite3_column_double(statement, column);
    default: {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
      return std::string(text, sqlite3_column_bytes(statement, column));
    }
  }
}

}  // namespace

Database::Database(const std::filesystem::path& path, Mode mode)
    : path_(path.string()), handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  const int flags = SQLITE_OPEN_READWRITE | (mode == Mode::create ? SQLITE_OPEN_CREATE : 0);
  // An absolute path is never taken for ":memory:" or a "file:" address.
  const int status = sqlite3_open_v2(std::filesystem::absolute(path).c_str(), &handle, flags, nullptr);
  handle_.reset(handle);
  if (status != SQLITE_OK) fail();
  sqlite3_busy_timeout(handle, lock_wait_ms);
}

std::vector<Database::Row> Database::query(const char* sql, const Row& arguments) const {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) fail();
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (size_t i = 0; i < arguments.size(); ++i) bind(statement, static_cast<int>(i) + 1, arguments[i]);
  std::vector<Row> rows;
  int status = SQLITE_OK;
  while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = rows.emplace_back();
    for (int i = 0; i < sqlite3_column_count(statement); ++i) row.push_back(cell_at(statement, i));
  }
  if (status != SQLITE_DONE) fail();
  return rows;
}

void Database::fail() const {
  const int code = sqlite3_errcode(handle_.get());
  std::string_view remedy;
  if (code == SQLITE_FULL || code == SQLITE_IOERR) remedy = ". Check that its disk has room";
  if (code == SQLITE_READONLY || code == SQLITE_CANTOPEN)
    remedy = ". Check that it and its folder are writable";
  if (code == SQLITE_BUSY) remedy = ". Another program holds it, so try again later";
  throw UserError("cannot use '{}': {}{}", path_, sqlite3_errmsg(handle_.get()), remedy);
}

}  // namespace ridgeline
