// No mutation gets past an engine's checksums. So an input that does not start as an engine does is taken as
// sections, each NAME, a line feed, its bytes and `separator`, and is given the right checksums.

#include <ranges>

#include "../support/scratch_folder.h"
#include "flexible/flexible_file.h"
#include "fuzzer.h"

namespace ridgeline::fuzz {
namespace {

constexpr std::string_view separator = "\n====\n";

void write_sections(AtomicFile& file, std::string_view input) {
  ContainerWriter writer(file);
  for (const auto part : std::views::split(input, separator)) {
    const std::string_view section(part.begin(), part.end());
    const size_t end = section.find('\n');
    if (end < 32) writer.add(section.substr(0, end), std::as_bytes(std::span(section).subspan(end + 1)));
  }
  writer.finish();
}

}  // namespace

void attempt(std::string_view input) {
  static const testing::ScratchFolder folder;
  AtomicFile file(folder / "engine");
  if (input.starts_with("RIDGELINE")) {
    file.write(input);
  } else {
    write_sections(file, input);
  }
  file.commit();
  const Sections sections = read_container(folder / "engine");
  if (is_flexible(sections)) {
    read_flexible(sections);
  } else {
    read_engines(sections);
  }
}

}  // namespace ridgeline::fuzz
