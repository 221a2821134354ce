#include "data/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "onnx/limits.h"
#include "ops/evaluate.h"

namespace ridgeline {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType type;
};
constexpr TypeCode type_codes[] = {{"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64},
                                   {"i1", DType::i8},  {"i2", DType::i16}, {"i4", DType::i32},
                                   {"i8", DType::i64}, {"u1", DType::u8},  {"u2", DType::u16},
                                   {"u4", DType::u32}, {"u8", DType::u64}, {"b1", DType::boolean}};

[[noreturn]] void refuse_damaged(std::string_view origin) {
  throw UserError("'{}' is damaged or is not a NumPy array. Write it again with numpy.save", origin);
}

/// The header, a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class Header {
 public:
  Header(std::string_view text, std::string_view origin) : text_(text), origin_(origin) {
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  bool big_endian() const { return after("descr").starts_with("'>"); }
  bool fortran_order() const { return after("fortran_order").starts_with("True"); }

  DType type() const {
    const std::string_view rest = after("descr");
    if (rest.starts_with("'|O")) {
      throw UserError("'{}' holds pickled Python objects, which are never loaded. Save an array of numbers",
                      origin_);
    }
    const std::string_view descr =
        rest.starts_with('\'') ? rest.substr(1, rest.find('\'', 1) - 1) : "structured";
    for (const auto& [code, type] : type_codes) {
      if (descr.size() == 3 && descr.ends_with(code)) return type;
    }
    throw UserError("'{}' has NumPy type '{}'. Save an array of floats, integers or booleans", origin_,
                    descr);
  }

  Shape shape() const {
    std::string_view rest = after("shape");
    if (!rest.starts_with('(')) refuse_damaged(origin_);
    Shape shape;
    for (rest.remove_prefix(1); !rest.starts_with(')');) {
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
      if (error != std::errc()) refuse_damaged(origin_);
      rest.remove_prefix(end - rest.data());
      if (rest.starts_with(',')) rest.remove_prefix(1);
    }
    check_size(shape, fmt::format("'{}'", origin_));
    return shape;
  }

 private:
  std::string_view after(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const size_t place = text_.find(label);
    if (place == std::string::npos) refuse_damaged(origin_);
    return std::string_view(text_).substr(place + label.size());
  }

  std::string text_;
  std::string_view origin_;
};

/// Removes the magic, the version and the header from the front of `bytes`, and returns the header.
std::string_view take_header(std::string_view& bytes, std::string_view origin) {
  if (!bytes.starts_with(magic) || bytes.size() < 12) refuse_damaged(origin);
  const char version = bytes[magic.size()];
  if (version < 1 || version > 3) refuse_damaged(origin);
  bytes.remove_prefix(magic.size() + 2);
  const size_t width = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data(), width);
  if (bytes.size() < width + length) refuse_damaged(origin);
  const std::string_view header = bytes.substr(width, length);
  bytes.remove_prefix(width + length);
  return header;
}

}  // namespace

Tensor parse_npy(std::string_view bytes, std::string_view origin) {
  const Header header(take_header(bytes, origin), origin);
  const TensorType type{header.type(), header.shape()};
  if (std::ssize(bytes) != type.bytes()) {
    throw UserError("'{}' is {} {}, which takes {} bytes, but it holds {}. Copy or write it again", origin,
                    name_of(type.type), shape_text(type.shape), type.bytes(), bytes.size());
  }
  Tensor tensor(type.type, type.shape);
  const std::span<std::byte> elements = tensor.bytes();
  std::memcpy(elements.data(), bytes.data(), bytes.size());
  if (header.big_endian()) {
    const size_t width = size_of(type.type);
    for (size_t i = 0; i < elements.size(); i += width) std::ranges::reverse(elements.subspan(i, width));
  }
  if (type.type == DType::boolean) {
    for (uint8_t& element : tensor.elements<uint8_t>()) element = element != 0;
  }
  if (!header.fortran_order()) return tensor;
  Shape strides = row_major_strides({type.shape.rbegin(), type.shape.rend()});
  std::ranges::reverse(strides);
  return gather_elements(elements.data(), type, Layout{strides});
}

size_t npy_size(std::string_view start, std::string_view origin) {
  std::string_view rest = start;
  const Header header(take_header(rest, origin), origin);
  return start.size() - rest.size() + TensorType{header.type(), header.shape()}.bytes();
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const bool numpy_lacks = tensor.type() == DType::bf16 || tensor.type() == DType::f8;
  const Tensor stored = numpy_lacks ? tensor.converted(DType::f32) : tensor;
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(stored.type()) == 1 ? '|' : '<',
                                   std::ranges::find(type_codes, stored.type(), &TypeCode::type)->code,
                                   fmt::join(stored.shape(), ", "), stored.shape().size() == 1 ? "," : "");
  // The elements start on a 64-byte boundary, after the magic, the version, a length and the header's line.
  constexpr int64_t preamble = magic.size() + 4;
  header.resize(round_up(preamble + std::ssize(header) + 1, 64) - preamble - 1, ' ');
  header += '\n';
  AtomicFile file(path);
  file.write(std::string(magic) + '\1' + '\0' + static_cast<char>(header.size()) +
             static_cast<char>(header.size() >> 8) + header);
  file.write(stored.bytes());
  file.commit();
}

}  // namespace ridgeline
