#include "trtexec/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <ranges>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "compiler/model_inputs.h"
#include "onnx/limits.h"

namespace ridgeline::trtexec {
namespace {

using Entries = std::map<std::string, std::string>;

/// Names and values may both hold colons. Without quotes, the name is the longest that is a port's.
std::pair<std::string, std::string> split_entry(const std::string& entry, std::string_view flag,
                                                const std::vector<std::string>& names) {
  if (const size_t end = entry.find("':", 1); entry.starts_with('\'') && end != entry.npos)
    return {entry.substr(1, end - 1), entry.substr(end + 2)};
  size_t colon = entry.rfind(':');
  if (colon == entry.npos)
    throw UserError("in {}, '{}' lacks a name. Write it as in {}:{}", flag, entry, names.at(0), entry);
  for (size_t at = entry.find(':'); at != entry.npos; at = entry.find(':', at + 1)) {
    if (std::ranges::count(names, entry.substr(0, at)) > 0) colon = at;
  }
  return {entry.substr(0, colon), entry.substr(colon + 1)};
}

/// The value that a list of NAME:VALUE gives each port. A whole name goes before one with a `*`.
Entries entries_of(const std::string& list, std::string_view flag, const Ports& ports) {
  std::vector<std::string> names;
  for (const DeclaredPort& port : ports) names.push_back(port.name);
  Entries whole, matched;
  for (const std::string& entry : split_list(list)) {
    if (names.empty()) throw UserError("{} is given, but the model has no inputs", flag);
    const auto [pattern, value] = split_entry(entry, flag, names);
    const bool is_whole = std::ranges::count(names, pattern) > 0;
    bool used = false;
    for (const std::string& name : names) {
      if (is_whole ? name != pattern : !glob_matches(pattern, name)) continue;
      used = true;
      if ((is_whole ? whole : matched).try_emplace(name, value).first->second != value)
        throw UserError("{} gives '{}' two values. Give it one", flag, name);
    }
    if (used) continue;
    throw UserError("in {}, there is no tensor '{}'. Did you mean '{}'? It may name '{}'", flag, pattern,
                    nearest_name(pattern, names), fmt::join(names, "', '"));
  }
  whole.merge(matched);
  return whole;
}

Shape shape_of(const std::string& sizes, std::string_view flag, const DeclaredPort& input) {
  InputShapes read;
  try {
    if (!sizes.empty()) read_shapes("x:" + sizes, read, flag);
  } catch (const UserError&) {
    throw UserError("in {}, '{}' is not a shape. Write it as in 1x3x224x224", flag, sizes);
  }
  const Shape& shape = read["x"];
  check_size(shape, fmt::format("in {}, input '{}'", flag, input.name));
  if (input.admits(shape)) return shape;
  throw UserError("{} makes input '{}' {}, but it must be {}", flag, input.name, shape_text(shape),
                  input.shape_text());
}

/// "fp16", "int32", "uint8" and so on.
std::string flag_type_name(DType type) {
  const std::string name(name_of(type));
  if (name.starts_with('b')) return type == DType::boolean ? "bool" : name;
  return (name.starts_with('f') ? "fp" : name.starts_with('i') ? "int" : "uint") + name.substr(1);
}

/// `format` is as in "fp16:chw+hwc8", where the type may be left out and any one layout will do.
void check_format(std::string_view flag, const std::string& format, const DeclaredPort& port) {
  const size_t colon = format.find(':');
  const std::string own = flag_type_name(port.type);
  if (colon != format.npos && port.has_type && format.substr(0, colon) != own) {
    throw UserError(
        "{} asks for '{}' as {}, but the model has it as {}. As in TensorRT 11, a port keeps its type: "
        "change it in the model",
        flag, port.name, format.substr(0, colon), own);
  }
  if (('+' + format.substr(colon + 1) + '+').find("+chw+") == format.npos) {
    throw UserError("{} asks for '{}' as '{}', but the one format here is chw, which is row-major", flag,
                    port.name, format);
  }
}

}  // namespace

void check_formats(const Flags& flags, const Ports& inputs, const Ports& outputs) {
  for (const auto& [flag, ports] :
       {std::pair{"--inputIOFormats", &inputs}, {"--outputIOFormats", &outputs}}) {
    const std::vector<std::string> formats = split_list(flags.text(flag));
    if (formats.size() > 1 && formats.size() != ports->size()) {
      throw UserError("{} gives {} formats, and there are {} tensors. Give one for each, or one for all",
                      flag, formats.size(), ports->size());
    }
    for (size_t i = 0; !formats.empty() && i < ports->size(); ++i)
      check_format(flag, formats[i % formats.size()], (*ports)[i]);
  }
}

InputShapes shapes_from(const Flags& flags, std::string_view flag, const Ports& inputs,
                        const InputShapes& usual) {
  const Entries entries = entries_of(flags.text(flag), flag, inputs);
  InputShapes shapes;
  std::map<std::string, int64_t> symbols;
  for (const DeclaredPort& input : inputs) {
    if (!entries.contains(input.name)) continue;
    const Shape& shape = shapes[input.name] = shape_of(entries.at(input.name), flag, input);
    for (size_t i = 0; i < input.symbols.size(); ++i) symbols[input.symbols[i]] = shape[i];
  }
  symbols.erase("");
  for (const DeclaredPort& input : inputs) {
    if (shapes.contains(input.name)) continue;
    const bool known = usual.contains(input.name);
    if (!known && !input.has_rank)
      throw UserError("the model gives input '{}' no shape. Give one in {}", input.name, flag);
    Shape& shape = shapes[input.name] = known ? usual.at(input.name) : input.shape;
    for (size_t i = 0; i < input.symbols.size(); ++i) {
      if (symbols.contains(input.symbols[i])) shape[i] = symbols.at(input.symbols[i]);
    }
    if (std::ranges::count(shape, -1) == 0) continue;
    std::ranges::replace(shape, -1, 1);
    log::warning(fmt::format("{} gives no shape for input '{}', which is {}, so it is taken to be {}", flag,
                             input.name, input.shape_text(), shape_text(shape)));
  }
  return shapes;
}

std::vector<Pair> pairs_from(const Flags& flags, const Ports& inputs, const Ports& outputs) {
  // For each value of --refPair, the list of each of the two flags.
  std::map<double, Entries> lists;
  std::optional<double> current;
  for (const auto& [name, value] : flags.arguments()) {
    if (name == "--refPair") {
      current = parse_number(value, name, 0, 1e9);
      if (!lists.try_emplace(*current).second)
        throw UserError("--refPair={} is given twice. Give each pair its own number", value);
    } else if (name == "--loadInputs" || name == "--loadRefOutputs") {
      if (!current && flags.has("--refPair"))
        throw UserError("{} comes before the first --refPair. Start each pair with its --refPair=N", name);
      lists[current.value_or(0)][name] += value + ',';
    }
  }
  std::vector<Pair> pairs;
  for (auto& [number, list] : lists) {
    const Pair& pair = pairs.emplace_back(entries_of(list["--loadInputs"], "--loadInputs", inputs),
                                          entries_of(list["--loadRefOutputs"], "--loadRefOutputs", outputs));
    if (!std::ranges::equal(std::views::keys(pair.references), std::views::keys(pairs[0].references))) {
      throw UserError("--refPair={} has references for other outputs than the first pair. Give each the same",
                      number);
    }
    for (const DeclaredPort& input : inputs) {
      if (pair.inputs.contains(input.name) || (!current && pair.references.empty())) continue;
      throw UserError("{} needs a --loadInputs with every input, but '{}' has no file",
                      current ? fmt::format("--refPair={}", number) : "--loadRefOutputs", input.name);
    }
  }
  if (pairs.empty()) pairs.emplace_back();
  return pairs;
}

std::vector<std::string> files_of(const std::vector<Pair>& pairs) {
  std::vector<std::string> files;
  for (const Pair& pair : pairs) {
    for (const auto& [name, file] : pair.inputs) files.push_back(file);
    for (const auto& [name, file] : pair.references) files.push_back(file);
  }
  return files;
}

Tensor read_raw(const std::string& path, const std::string& name, DType type, const Shape& shape) {
  const std::string bytes = read_file(path);
  if (const size_t expected = element_count(shape) * size_of(type); bytes.size() != expected) {
    throw UserError("'{}' holds {} bytes, but tensor '{}' is {} {}, which takes {}. {}", path, bytes.size(),
                    name, name_of(type), shape_text(shape), expected,
                    bytes.starts_with("\x93NUMPY") ? "Write it with numpy's tofile, which adds no header"
                                                   : "Check the file's type, and --shapes");
  }
  Tensor tensor(type, shape);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
  if (type == DType::boolean) {
    for (uint8_t& element : tensor.elements<uint8_t>()) element = element != 0;
  }
  return tensor;
}

std::vector<Tensor> inputs_of(const Pair& pair, const Ports& inputs, const InputShapes& shapes,
                              const std::function<std::vector<Tensor>()>& random) {
  std::vector<Tensor> tensors = pair.inputs.size() < inputs.size() ? random() : std::vector<Tensor>();
  tensors.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = inputs[i].name;
    if (pair.inputs.contains(name))
      tensors[i] = read_raw(pair.inputs.at(name), name, inputs[i].type, shapes.at(name));
  }
  return tensors;
}

Accuracy::Accuracy(const Flags& flags)
    : closeness{flags.number("--atol", Closeness().atol), flags.number("--rtol", Closeness().rtol)} {
  if (flags.has("--accuracyAlgorithm")) {
    const std::string name = flags.text("--accuracyAlgorithm");
    metric = metric_named(name == "lInf" ? "linf" : name);
  }
  if (flags.has("--accuracyThreshold")) {
    threshold = flags.number("--accuracyThreshold", 0, 0, std::numeric_limits<double>::infinity());
  } else if (flags.has("--loadRefOutputs")) {
    throw UserError("--loadRefOutputs needs --accuracyThreshold=X: the most loss that you accept");
  }
}

}  // namespace ridgeline::trtexec
