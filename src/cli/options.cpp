#include "cli/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "base/log.h"

namespace ridgeline::cli {
namespace {

constexpr int most_threads = 1024;

std::optional<Shape> read_dimensions(std::string_view text) {
  if (text == "scalar") return Shape{};
  Shape shape;
  for (const auto part : std::views::split(text, 'x')) {
    const auto [end, error] = std::from_chars(part.begin(), part.end(), shape.emplace_back());
    if (error != std::errc() || end != part.end() || shape.back() < 0) return std::nullopt;
  }
  return shape.empty() ? std::nullopt : std::optional(shape);
}

/// Reads the entries of one `--shape`. A comma ends an entry only after a shape, so names may hold commas
/// too.
void read_shapes(std::string_view text, InputShapes& shapes) {
  for (size_t end = text.find(',');; end = text.find(',', end + 1)) {
    const std::string_view entry = text.substr(0, end);
    const size_t colon = entry.rfind(':');
    const std::optional<Shape> shape =
        colon == entry.npos ? std::nullopt : read_dimensions(entry.substr(colon + 1));
    if (shape) {
      const auto [earlier, fresh] = shapes.try_emplace(std::string(entry.substr(0, colon)), *shape);
      if (earlier->second != *shape)
        throw UserError("--shape gives '{}' two shapes. Give it one", earlier->first);
      if (end != text.npos) read_shapes(text.substr(end + 1), shapes);
      return;
    }
    if (end == text.npos)
      throw UserError("--shape '{}' is not NAME:SIZES. Write it as in input:1x3x224x224", text);
  }
}

}  // namespace

void DeviceFlags::declare(Parser& parser) {
  parser.add("--device", name, "cpu|cuda[:N]",
             "The device (default: an engine's or plan's own, else the GPU if there is one)");
  parser.add("--threads", threads, "N", "CPU threads (default: all)").within(0, most_threads);
}

void EngineFlags::declare(Parser& parser) {
  parser.add("engine", engine, "ENGINE", "The engine").required();
  device.declare(parser);
}

void RangeFlags::declare(Parser& parser) {
  parser.add("--min-shape", least, "NAME:1x8", "An input's least shape (default: 1 for each open size)");
  parser.add("--max-shape", most, "NAME:32x512",
             "An input's largest shape. The engine then takes any up to it");
}

std::optional<ShapeRange> RangeFlags::range(const OnnxModel& onnx) const {
  if (least.empty() && most.empty()) return std::nullopt;
  if (most.empty()) throw UserError("--min-shape needs a --max-shape");
  try {
    ShapeRange range = ShapeRange::of(onnx, parse_shapes(least), parse_shapes(most));
    range.check_largest(onnx);
    return range;
  } catch (const UserError& error) {
    throw UserError("in --min-shape and --max-shape: {}", error.what());
  }
}

Samples samples_for(const Graph& graph, const std::string& folder) {
  return {folder, declared_ports(graph, graph.inputs), declared_ports(graph, graph.outputs)};
}

void ModelFlags::declare(Parser& parser) {
  parser.add("model", model, "MODEL.onnx", "The model").required();
  parser.add("--data", data, "DIR", "Samples, which also bind the input shapes");
  parser.add("--shape", shapes, "NAME:1x3x224x224", "An input's shape. May be repeated");
  parser.add("--workspace", workspace, "SIZE", "The most scratch memory for one layer (default: 1GiB)");
  parser.flag("--deterministic", deterministic, "Only tactics that give the same bits on every run");
  parser.add("--timing-cache", timing_cache, "FILE",
             "Keeps the times of tactics from one command to the next");
  parser.add("--database", database, "FILE",
             "The heuristic's measurements (default: this device's own, else those that ship)");
  device.declare(parser);
}

BuildOptions ModelFlags::build_options() const {
  BuildOptions options{{.deterministic = deterministic}, timing_cache, device.threads, database};
  if (!workspace.empty()) options.constraints.workspace = parse_size(workspace, "--workspace");
  return options;
}

std::optional<Samples> ModelFlags::samples(const OnnxModel& onnx) const {
  if (data.empty()) return std::nullopt;
  // With its batch fixed by --shape, an input that has more rows is a stack of samples.
  std::vector<DeclaredPort> inputs = onnx.inputs();
  const InputShapes given = parse_shapes(shapes);
  for (DeclaredPort& input : inputs) {
    const auto found = given.find(input.name);
    if (found == given.end() || input.shape.empty() || !input.admits(found->second)) continue;
    for (DeclaredPort& other : inputs) {
      const bool shares =
          !other.symbols.empty() && !other.symbols[0].empty() && other.symbols[0] == input.symbols[0];
      if (&other == &input || (shares && !given.contains(other.name))) other.shape[0] = found->second[0];
    }
  }
  return Samples(data, std::move(inputs), onnx.outputs());
}

InputShapes ModelFlags::input_shapes(const std::optional<Samples>& samples) const {
  InputShapes result = parse_shapes(shapes);
  if (!samples) return result;
  for (const auto& [name, shape] : samples->shapes()) {
    if (const Shape& given = result.try_emplace(name, shape).first->second; given != shape) {
      throw UserError(
          "--shape makes input '{}' {}, but in sample '{}' it is {}. Leave out --shape, or give samples "
          "of that shape",
          name, shape_text(given), samples->name(0), shape_text(shape));
    }
  }
  return result;
}

InputShapes parse_shapes(const std::vector<std::string>& texts) {
  InputShapes shapes;
  for (const std::string& text : texts) read_shapes(text, shapes);
  return shapes;
}

int64_t parse_size(const std::string& text, std::string_view flag) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit(end, text.data() + text.size());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches = unit == prefix || unit == prefix + "b" || (!prefix.empty() && unit == prefix + "ib");
    if (error == std::errc() && matches && number >= 0 && number < 0x1p62) return std::llround(number);
    number *= 1024;
  }
  throw UserError("{} '{}' is not a size. Write it as in 4096, 64KiB, 256MiB or 1.5GiB", flag, text);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int power = std::min(std::ilogb(static_cast<double>(bytes)) / 10, 4);
  return fmt::format("{:.1f} {}iB", std::ldexp(bytes, -10 * power), "KMGT"[power - 1]);
}

Pacing logged_progress(std::string verb, std::string things) {
  using Clock = std::chrono::steady_clock;
  return {.progress = [verb = std::move(verb), things = std::move(things), last = Clock::now()](
                          size_t done, size_t total) mutable {
    if (Clock::now() - last < std::chrono::seconds(2)) return;
    last = Clock::now();
    log::note(fmt::format("{} {} of {} {}", verb, done, total, things));
  }};
}

}  // namespace ridgeline::cli
