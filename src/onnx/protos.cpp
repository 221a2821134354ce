#include "onnx/protos.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "onnx/float8.h"
#include "onnx/limits.h"
#include "onnx/narrow_types.h"
#include "onnx/tensor_file.h"

namespace ridgeline::importer {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

struct ElementCode {
  int code;
  DType type;
};
constexpr ElementCode element_codes[]{
    {TensorProto::FLOAT, DType::f32},     {TensorProto::FLOAT16, DType::f16},
    {TensorProto::BFLOAT16, DType::bf16}, {TensorProto::DOUBLE, DType::f64},
    {TensorProto::INT8, DType::i8},       {TensorProto::INT16, DType::i16},
    {TensorProto::INT32, DType::i32},     {TensorProto::INT64, DType::i64},
    {TensorProto::UINT8, DType::u8},      {TensorProto::UINT16, DType::u16},
    {TensorProto::UINT32, DType::u32},    {TensorProto::UINT64, DType::u64},
    {TensorProto::BOOL, DType::boolean}};

struct OpenFile {
  std::ifstream stream;
  uint64_t size = 0;
};

/// Only a regular file has a size, so a folder or a pipe fails here and is never opened.
OpenFile open_file(const fs::path& path, std::string_view remedy) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  std::ifstream stream;
  if (!error) stream.open(path, std::ios::binary);
  if (!stream.is_open()) {
    throw UserError("cannot read '{}': {}. {}", path.string(), error ? error.message() : std::strerror(errno),
                    remedy);
  }
  return {std::move(stream), size};
}

struct ExternalData {
  fs::path location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

ExternalData external_data(const TensorProto& proto, std::string_view what) {
  const auto number = [&](const onnx::StringStringEntryProto& entry) {
    const std::string& text = entry.value();
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      throw UserError("{} gives '{}' as the {} of its external data. Export the model again", what, text,
                      entry.key());
    }
    return value;
  };
  ExternalData data;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") data.location = entry.value();
    if (entry.key() == "offset") data.offset = number(entry);
    if (entry.key() == "length") data.length = number(entry);
  }
  const bool climbs = std::find(data.location.begin(), data.location.end(), "..") != data.location.end();
  if (data.location.empty() || data.location.is_absolute() || climbs ||
      data.location.native().find('\0') != std::string::npos) {
    throw UserError(
        "{} keeps its data in '{}', which is not a file inside the model's folder. Save the model with its "
        "weights beside it",
        what, data.location.c_str());
  }
  return data;
}

/// Whether `file` really lies in the folder of `holder`. In a download cache both are links into another
/// folder, so where `holder` really lies counts too.
bool lies_beside(const fs::path& file, const fs::path& holder) {
  std::error_code missing;
  const fs::path real = fs::canonical(file, missing);
  const auto is_within = [&](const fs::path& folder) {
    return std::mismatch(folder.begin(), folder.end(), real.begin(), real.end()).first == folder.end();
  };
  return missing || is_within(fs::canonical(fs::absolute(holder).parent_path())) ||
         is_within(fs::canonical(holder).parent_path());
}

Tensor read_external(const TensorProto& proto, DType type, Shape shape, const fs::path& holder,
                     std::string_view what) {
  const ExternalData data = external_data(proto, what);
  const fs::path path = holder.parent_path() / data.location;
  if (!lies_beside(path, holder)) {
    throw UserError(
        "{} keeps its data in '{}', which links to a file that is not inside the model's folder. Copy that "
        "file there",
        what, path.string());
  }
  const uint64_t bytes = element_count(shape) * size_of(type);
  if (data.length && *data.length != bytes) {
    throw UserError("{} needs {} bytes, but the model gives it {} bytes of '{}'. Export the model again",
                    what, bytes, *data.length, path.string());
  }
  OpenFile file = open_file(path, fmt::format("It holds {}: keep it beside the model", what));
  if (data.offset > file.size || bytes > file.size - data.offset) {
    throw UserError(
        "the weights file '{}' is too short: it has {} bytes, and {} needs {} from offset {}. Copy or "
        "download it again",
        path.string(), file.size, what, bytes, data.offset);
  }
  Tensor tensor(type, std::move(shape));
  file.stream.seekg(static_cast<std::streamoff>(data.offset));
  if (!file.stream.read(tensor.elements<char>().data(), static_cast<std::streamsize>(bytes))) {
    throw UserError("cannot read {} from '{}'. Copy or download the file again", what, path.string());
  }
  return tensor;
}

/// Protobuf's buffer is not aligned as a Tensor is, so it is copied, and freed before the next one is.
Tensor take_raw(TensorProto& proto, DType type, Shape shape, std::string_view what) {
  const std::unique_ptr<std::string> raw(proto.release_raw_data());
  const uint64_t bytes = element_count(shape) * size_of(type);
  if (raw->size() != bytes) {
    throw UserError("{} is {} {}, which takes {} bytes, but it holds {}. Export it again", what,
                    name_of(type), shape_text(shape), bytes, raw->size());
  }
  Tensor tensor(type, std::move(shape));
  std::memcpy(tensor.bytes().data(), raw->data(), bytes);
  return tensor;
}

template <class Stored>
Tensor take_field(google::protobuf::RepeatedField<Stored>& field, DType type, Shape shape,
                  std::string_view what) {
  google::protobuf::RepeatedField<Stored> values;
  values.Swap(&field);
  if (values.size() != element_count(shape)) {
    throw UserError("{} has shape {}, but it holds {} values. Export it again", what, shape_text(shape),
                    values.size());
  }
  Tensor tensor(type, std::move(shape));
  // A type narrower than its field, FP16's bits included, lies in the low bytes.
  const size_t width = size_of(type);
  std::byte* next = tensor.bytes().data();
  for (const Stored& value : values)
    next = std::copy_n(reinterpret_cast<const std::byte*>(&value), width, next);
  return tensor;
}

Tensor take_elements(TensorProto& proto, DType type, const Shape& shape, const fs::path& holder,
                     std::string_view what) {
  if (proto.data_location() == TensorProto::EXTERNAL) return read_external(proto, type, shape, holder, what);
  if (!proto.raw_data().empty()) return take_raw(proto, type, shape, what);
  switch (type) {
    case DType::f32: return take_field(*proto.mutable_float_data(), type, shape, what);
    case DType::f64: return take_field(*proto.mutable_double_data(), type, shape, what);
    case DType::i64: return take_field(*proto.mutable_int64_data(), type, shape, what);
    case DType::u32:
    case DType::u64: return take_field(*proto.mutable_uint64_data(), type, shape, what);
    default: return take_field(*proto.mutable_int32_data(), type, shape, what);
  }
}

}  // namespace

bool parse_file(const fs::path& path, google::protobuf::MessageLite& message) {
  OpenFile file = open_file(path, "Give the path of a readable file");
  if (file.size > std::numeric_limits<int32_t>::max()) {
    throw UserError("'{}' is past the 2 GiB that an ONNX file can hold. Save its tensors as external data",
                    path.string());
  }
  return message.ParseFromIstream(&file.stream);
}

DType element_type(int64_t code, std::string_view what) {
  if (const auto* found = std::ranges::find(element_codes, code, &ElementCode::code);
      found != std::end(element_codes))
    return found->type;
  const bool named = code >= 0 && code <= TensorProto::DataType_MAX;
  throw UserError(
      "{} has element type {}, which is not supported. Use floats of 16 to 64 bits, integers of 8 to 64 bits "
      "or booleans",
      what, named ? TensorProto::DataType_Name(static_cast<int>(code)) : std::to_string(code));
}

int element_code(DType type) { return std::ranges::find(element_codes, type, &ElementCode::type)->code; }

Tensor take_tensor(TensorProto& proto, const fs::path& holder, std::string_view what) {
  const Shape shape(proto.dims().begin(), proto.dims().end());
  check_size(shape, what);
  if (const NarrowInteger* narrow = narrow_integer(proto.data_type())) {
    const Tensor bytes =
        take_elements(proto, DType::u8, {ceil_div(element_count(shape) * narrow->bits, 8)}, holder, what);
    return narrow->unpacked(bytes.elements<uint8_t>(), shape);
  }
  const Float8Format* float8 = float8_format(proto.data_type());
  const DType type = float8 != nullptr ? DType::u8 : element_type(proto.data_type(), what);
  Tensor tensor = take_elements(proto, type, shape, holder, what);
  if (type == DType::boolean) {
    for (uint8_t& element : tensor.elements<uint8_t>()) element = element != 0;
  }
  return float8 != nullptr ? float8->decoded(tensor) : tensor;
}

}  // namespace ridgeline::importer

namespace ridgeline {

NamedTensor read_tensor_file(const std::filesystem::path& path) {
  onnx::TensorProto proto;
  if (!importer::parse_file(path, proto) || !proto.has_data_type()) {
    throw UserError("'{}' is damaged or is not an ONNX tensor. Write it again with onnx.save_tensor",
                    path.string());
  }
  return {proto.name(), importer::take_tensor(proto, path, fmt::format("the tensor in '{}'", path.string()))};
}

void write_tensor_file(const std::filesystem::path& path, const NamedTensor& named) {
  onnx::TensorProto proto;
  proto.set_name(named.name);
  proto.set_data_type(importer::element_code(named.tensor.type()));
  for (const int64_t size : named.tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(named.tensor.bytes().data(), named.tensor.bytes().size());
  std::string bytes;
  if (!proto.SerializeToString(&bytes))
    throw UserError("tensor '{}' is past the 2 GiB that a sample's tensor may take", named.name);
  write_file(path, bytes);
}

}  // namespace ridgeline
