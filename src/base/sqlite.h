#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;

namespace ridgeline {

/// One SQLite file. Every failure is a UserError that names it.
class Database {
 public:
  using Cell = std::variant<std::monostate, int64_t, double, std::string>;
  using Row = std::vector<Cell>;
  enum class Mode { existing, create };

  Database(const std::filesystem::path& path, Mode mode);

  /// Runs one statement with its `?` bound to `arguments`, and returns its rows.
  std::vector<Row> query(const char* sql, const Row& arguments = {}) const;

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace ridgeline
