#include <gtest/gtest.h>

#include <map>
#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "support/scratch_folder.h"

namespace ridgeline {
namespace {

std::optional<double> quota_with(const std::map<std::string, std::string>& files) {
  const testing::ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text, Sync::skip);
  }
  return cpu_quota(root / "");
}

TEST(CpuQuota, IsTheLeastOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/box\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/box/cpu.max", "max 100000\n"}}),
            2.5);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
}

TEST(CpuQuota, IsFoundInAContainerOfVersion1) {
  std::map<std::string, std::string> files{{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n"},
                                           {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
                                           {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(quota_with(files), 3);
  files["sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us"] = "-1\n";
  EXPECT_EQ(quota_with(files), std::nullopt);
}

TEST(Printable, SpellsOnlyWhatSteersATerminal) {
  EXPECT_EQ(printable("a\nb\r\x1b[2J\x7f\xc2\x9b\xe2\x80\xa8"), R"(a\nb\x0d\x1b[2J\x7f\u009b\u2028)");
  EXPECT_EQ(printable("é → 层 … \\n \xff"), "é → 层 … \\n \xff");
}

TEST(Printable, AnErrorKeepsItsOwnLineBreaksButNotItsArguments) {
  EXPECT_STREQ(UserError("node '{}'\n  here", "a\nb").what(), "node 'a\\nb'\n  here");
}

}  // namespace
}  // namespace ridgeline
