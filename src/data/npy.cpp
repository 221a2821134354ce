#include "data/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/size_limits.h"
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

/// The text of the header, and where the elements start.
std::pair<std::string, uint64_t> read_header(const ReadBytes& read, uint64_t size, std::string_view origin) {
  constexpr uint32_t longest = 1 << 20;
  std::string text(magic.size() + 2, '\0');
  if (size < text.size() + 4) refuse_damaged(origin);
  read(0, std::as_writable_bytes(std::span(text)));
  const char version = text[magic.size()];
  if (!text.starts_with(magic) || version < 1 || version > 3) refuse_damaged(origin);
  uint32_t length = 0;
  const size_t width = version == 1 ? 2 : 4;
  read(text.size(), std::as_writable_bytes(std::span(&length, 1)).first(width));
  const uint64_t start = text.size() + width;
  if (length > longest || start + length > size) refuse_damaged(origin);
  text.resize(length);
  read(start, std::as_writable_bytes(std::span(text)));
  return {text, start + length};
}

void make_native(const Tensor& tensor, bool big_endian) {
  const std::span<std::byte> bytes = tensor.bytes();
  const size_t width = size_of(tensor.type());
  for (size_t i = 0; big_endian && i < bytes.size(); i += width)
    std::ranges::reverse(bytes.subspan(i, width));
  if (tensor.type() != DType::boolean) return;
  for (uint8_t& element : tensor.elements<uint8_t>()) element = element != 0;
}

}  // namespace

StoredArray open_npy(const ReadBytes& read, uint64_t size, std::string_view origin) {
  const auto [text, start] = read_header(read, size, origin);
  const Header header(text, origin);
  const TensorType type{header.type(), header.shape()};
  if (size - start != type.bytes()) {
    throw UserError("'{}' is {} {}, which takes {} bytes, but it holds {}. Copy or write it again", origin,
                    name_of(type.type), shape_text(type.shape), type.bytes(), size - start);
  }
  StoredArray array{type, [=, big_endian = header.big_endian()](int64_t first, const Shape& shape) {
                      Tensor part(type.type, shape);
                      read(start + first * size_of(type.type), part.bytes());
                      make_native(part, big_endian);
                      return part;
                    }};
  if (!header.fortran_order()) return array;
  Shape strides = row_major_strides({type.shape.rbegin(), type.shape.rend()});
  std::ranges::reverse(strides);
  return StoredArray::of(gather_elements(array.whole().bytes().data(), type, Layout{strides}));
}

StoredArray open_npy(const std::filesystem::path& path) {
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) throw UserError("cannot read '{}': {}", path.string(), std::strerror(errno));
  const auto read = [file, path](uint64_t offset, std::span<std::byte> bytes) {
    file->seekg(static_cast<std::streamoff>(offset));
    if (!file->read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) refuse_damaged(path.string());
  };
  return open_npy(read, std::filesystem::file_size(path), path.string());
}

Tensor parse_npy(std::string_view bytes, std::string_view origin) {
  const auto read = [&](uint64_t offset, std::span<std::byte> part) {
    bytes.copy(reinterpret_cast<char*>(part.data()), part.size(), offset);
  };
  return open_npy(read, bytes.size(), origin).whole();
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
