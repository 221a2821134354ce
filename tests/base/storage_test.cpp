#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

#include "base/error.h"
#include "base/files.h"
#include "base/sqlite.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

class Storage : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "ridgeline-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    folder = pattern;
    path = folder / "a 'file'?.db";
  }
  void TearDown() override { fs::remove_all(folder); }

  ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
  }

  static bool fails_naming(const fs::path& named, const std::function<void()>& action) {
    try {
      action();
    } catch (const UserError& error) {
      return std::string(error.what()).find(named.string()) != std::string::npos;
    }
    return false;
  }

  fs::path folder, path;
};

TEST_F(Storage, FilesKeepEveryByte) {
  for (const std::string& content : {std::string("a\0\r\n\xff", 5), std::string()}) {
    write_file(path, content);
    EXPECT_EQ(read_file(path), content);
    EXPECT_EQ(file_count(), 1);
  }
}

TEST_F(Storage, AFileChangesOnlyOnCommit) {
  write_file(path, "old");
  {
    AtomicFile abandoned(path);
    abandoned.write("lost");
  }
  EXPECT_EQ(file_count(), 1);
  AtomicFile file(path);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "new");
}

TEST_F(Storage, FileErrorsNameThePath) {
  EXPECT_TRUE(fails_naming(path, [&] { read_file(path); }));
  EXPECT_TRUE(fails_naming(folder, [&] { read_file(folder); }));
  EXPECT_TRUE(fails_naming(folder, [&] { write_file(folder, ""); }));
  EXPECT_TRUE(fails_naming(path / "below", [&] { const AtomicFile file(path / "below"); }));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Storage, CellsComeBackAsTheyWent) {
  const Database::Row row{std::monostate(), INT64_MIN, 0.1, std::string("'); --\0\xff", 8), std::string()};
  {
    const Database database(path, Database::Mode::create);
    database.query("CREATE TABLE t (a, b, c, d, e)");
    database.query("INSERT INTO t VALUES (?, ?, ?, ?, ?)", row);
  }
  EXPECT_TRUE(Database(path, Database::Mode::existing).query("SELECT * FROM t") == std::vector(1, row));
}

TEST_F(Storage, DatabaseErrorsNameThePathAndLoseNothing) {
  EXPECT_TRUE(fails_naming(path, [&] { Database(path, Database::Mode::existing); }));
  EXPECT_EQ(file_count(), 0);
  const std::string notes(200, 'x');
  write_file(path, notes);
  EXPECT_TRUE(
      fails_naming(path, [&] { Database(path, Database::Mode::create).query("CREATE TABLE t (a)"); }));
  EXPECT_EQ(read_file(path), notes);
}

}  // namespace
}  // namespace ridgeline
