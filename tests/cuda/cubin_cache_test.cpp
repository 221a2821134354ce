#include "backends/cuda/jit/cubin_cache.h"

#include <gtest/gtest.h>

#include "base/files.h"
#include "support/scratch_folder.h"

namespace ridgeline::cuda {
namespace {

namespace fs = std::filesystem;

std::string kernel_storing(int value) {
  return "extern \"C\" __global__ void kernel(int* y) { *y = " + std::to_string(value) + "; }";
}

std::vector<fs::path> files_in(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

TEST(CubinCache, KeepsEachKernelForEachGpuAndDoesNotWriteItAgain) {
  const testing::ScratchFolder folder;
  const std::string cubin = CubinCache(folder / "kernels").get(kernel_storing(1), 90);
  const fs::path file = files_in(folder / "kernels").at(0);
  fs::create_hard_link(file, folder / "first");
  EXPECT_EQ(CubinCache(folder / "kernels").get(kernel_storing(1), 90), cubin);
  EXPECT_TRUE(fs::equivalent(file, folder / "first"));
  EXPECT_NE(CubinCache(folder / "kernels").get(kernel_storing(2), 90), cubin);
  EXPECT_NE(CubinCache(folder / "kernels").get(kernel_storing(1), 80), cubin);
  EXPECT_EQ(files_in(folder / "kernels").size(), 3);
}

TEST(CubinCache, CompilesAgainWhatIsDamagedOrAnothers) {
  const testing::ScratchFolder folder;
  CubinCache(folder / "other").get(kernel_storing(2), 90);
  CubinCache cache(folder / "kernels");
  const std::string cubin = cache.get(kernel_storing(1), 90);
  const fs::path file = files_in(folder / "kernels").at(0);
  const std::string whole = read_file(file);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 200), whole + "x", read_file(files_in(folder / "other").at(0))}) {
    write_file(file, damaged);
    EXPECT_EQ(cache.get(kernel_storing(1), 90), cubin);
    EXPECT_EQ(read_file(file), whole);
  }
}

TEST(CubinCache, WorksWithoutAFolderThatItCanWrite) {
  const testing::ScratchFolder folder;
  write_file(folder / "file", "");
  EXPECT_TRUE(CubinCache(folder / "file" / "kernels").get(kernel_storing(1), 90).starts_with("\177ELF"));
}

TEST(CubinCache, DropsTheKernelsThatWereUsedLongestAgo) {
  const testing::ScratchFolder folder;
  CubinCache(folder / "kernels").get(kernel_storing(1), 90);
  const fs::path oldest = files_in(folder / "kernels").at(0);
  fs::last_write_time(oldest, fs::last_write_time(oldest) - std::chrono::hours(1));
  CubinCache(folder / "kernels").get(kernel_storing(2), 90);
  CubinCache(folder / "kernels", static_cast<int64_t>(fs::file_size(oldest))).get(kernel_storing(3), 90);
  EXPECT_FALSE(fs::exists(oldest));
  EXPECT_EQ(files_in(folder / "kernels").size(), 2);
}

}  // namespace
}  // namespace ridgeline::cuda
