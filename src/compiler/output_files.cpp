#include "compiler/output_files.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "runtime/engine_file.h"
#include "tuner/study.h"

namespace ridgeline::compiler {
namespace {

struct Signature {
  std::string_view name;
  /// How such a file starts, after any blanks, and what it holds somewhere.
  std::string_view start, mark;
};

/// In the order of FileKind.
constexpr auto signatures = std::to_array<Signature>({{"engine"},
                                                      {"plan", "{", "\"ridgeline-plan\""},
                                                      {"study"},
                                                      {"timing cache", "SQLite format 3", "RLTC"},
                                                      {"database", "{", "\"ridgeline-database\""},
                                                      {"report", "<", "<title>Ridgeline report"},
                                                      {"trace", "{", "\"traceEvents\""},
                                                      {"list of times", "[", "\"startEnqMs\""},
                                                      {"list of layers' times", "[", "\"medianMs\""},
                                                      {"list of layers", "{", "\"I/O Tensors\""},
                                                      {"list of output values", "[", "\"dimensions\""},
                                                      {"tuning cache", "{", "\"tuning_expr\""},
                                                      {"list of outputs", "{", "\"output_0.npy\""}});

bool same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  const auto resolved = [](const std::filesystem::path& path) { return weakly_canonical(absolute(path)); };
  return !a.empty() && !b.empty() && resolved(a) == resolved(b);
}

}  // namespace

bool is_of_kind(const std::string& path, FileKind kind) {
  if (kind == FileKind::engine) return is_engine_file(path);
  if (kind == FileKind::study) return Study::is_study(path);
  std::string text(size_t{1} << 20, '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)).gcount());
  text.erase(0, text.find_first_not_of("\xef\xbb\xbf \t\r\n"));
  const Signature& signature = signatures[static_cast<size_t>(kind)];
  return text.starts_with(signature.start) && text.find(signature.mark) != std::string::npos;
}

void check_outputs(const std::vector<OutputFile>& outputs, const std::vector<std::string>& inputs) {
  std::vector<std::string> others = inputs;
  for (const OutputFile& output : outputs) {
    const std::string& path = output.path;
    if (path.empty()) continue;
    if (std::filesystem::is_other(path))
      throw UserError("'{}' is not a regular file. Give a file name", path);
    remove_abandoned_parts(std::filesystem::absolute(path).parent_path());
    const AtomicFile trial(path);
    if (std::ranges::any_of(others, [&](const std::string& other) { return same_file(path, other); })) {
      throw UserError("'{}' is given for two files, and one would replace the other. Give each its own name",
                      path);
    }
    if (std::filesystem::exists(path) && !std::filesystem::is_empty(path) && !is_of_kind(path, output.kind)) {
      throw UserError(
          "'{}' is not a Ridgeline {}, and writing one would replace it. Give another name, or delete it",
          path, signatures[static_cast<size_t>(output.kind)].name);
    }
    others.push_back(path);
  }
}

}  // namespace ridgeline::compiler
