// Imports a model and lowers it. Most mutations change one field of the parsed model, since few changes to
// its bytes leave a model at all.

#include <onnx/onnx_pb.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <new>
#include <random>

#include "../../src/backends/cpu/abilities.h"
#include "../../src/backends/cuda/abilities.h"
#include "../support/scratch_folder.h"
#include "base/files.h"
#include "fuzzer.h"
#include "onnx/import.h"
#include "passes/pipeline.h"

namespace ridgeline::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// A sound model may ask for any amount of memory, and is then refused.
constexpr size_t most_bytes = size_t{32} << 20;

void* allocate(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (bytes > most_bytes || ::posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  return memory;
}

/// One value of a message. `index` is -1 unless the field is repeated.
struct Place {
  Message* message;
  const FieldDescriptor* field;
  int index;
};

void list_places(Message& message, std::vector<Place>& places) {
  const auto* access = message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    for (int i = 0; i < (repeated ? access->FieldSize(message, field) : 1); ++i) {
      places.push_back({&message, field, repeated ? i : -1});
      if (field->message_type() == nullptr) continue;
      list_places(repeated ? *access->MutableRepeatedMessage(&message, field, i)
                           : *access->MutableMessage(&message, field),
                  places);
    }
  }
}

int64_t odd_number(std::mt19937& random) {
  using Limits = std::numeric_limits<int64_t>;
  constexpr std::array far{int64_t{1000}, int64_t{1} << 31, int64_t{1} << 35, Limits::max(), Limits::min()};
  return random() % 4 == 0 ? far[random() % far.size()] : static_cast<int64_t>(random() % 14) - 4;
}

/// Gives `to` an odd number, or the text or message that `from` holds, which is of the same kind.
void change(const Place& to, const Place& from, std::mt19937& random) {
  const auto [message, field, index] = to;
  const auto* access = message->GetReflection();
  const auto* source = from.message->GetReflection();
  if (random() % 8 == 0) {
    index < 0 ? access->ClearField(message, field) : access->RemoveLast(message, field);
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    index < 0 ? access->SetInt64(message, field, odd_number(random))
              : access->SetRepeatedInt64(message, field, index, odd_number(random));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32 && index < 0) {
    access->SetInt32(message, field, static_cast<int>(random() % 18));
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    std::string text = from.index < 0 ? source->GetString(*from.message, from.field)
                                      : source->GetRepeatedString(*from.message, from.field, from.index);
    if (field->name() == "raw_data" && access->GetString(*message, field).size() >= 8) {
      text = access->GetString(*message, field);
      const int64_t number = odd_number(random);
      text.replace(random() % (text.size() / 8) * 8, 8, reinterpret_cast<const char*>(&number), 8);
    }
    index < 0 ? access->SetString(message, field, text)
              : access->SetRepeatedString(message, field, index, text);
  } else if (field->message_type() != nullptr && from.index >= 0) {
    const std::string bytes =
        source->GetRepeatedMessage(*from.message, field, from.index).SerializeAsString();
    require(access->AddMessage(message, field)->ParseFromString(bytes), "a message survives a copy");
  }
}

bool mutate(onnx::ModelProto& model, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Place> places;
  list_places(model, places);
  if (places.empty() || random() % 8 == 0) return false;
  const Place to = places[random() % places.size()];
  std::erase_if(places, [&](const Place& place) { return place.field != to.field; });
  change(to, places[random() % places.size()], random);
  return true;
}

}  // namespace

void attempt(std::string_view input) {
  static const testing::ScratchFolder folder;
  write_file(folder / "model.onnx", input);
  const bool on_gpu = input.size() % 2 == 0;
  try {
    lower(OnnxModel(folder / "model.onnx").import({}), {},
          {.abilities = on_gpu ? cuda::abilities(90) : cpu::abilities("avx2")});
  } catch (const std::bad_alloc&) {
    throw UserError("there is not enough memory");
  }
}

}  // namespace ridgeline::fuzz

// NOLINTBEGIN(readability-identifier-naming,misc-new-delete-overloads,cert-dcl54-cpp): ASan's own delete
// serves.
void* operator new(size_t bytes) { return ridgeline::fuzz::allocate(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return ridgeline::fuzz::allocate(bytes, static_cast<size_t>(alignment));
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  onnx::ModelProto model;
  const bool mutated =
      model.ParseFromArray(data, static_cast<int>(size)) && ridgeline::fuzz::mutate(model, seed);
  if (mutated && model.SerializeToArray(data, static_cast<int>(room))) return model.ByteSizeLong();
  return LLVMFuzzerMutate(data, size, room);
}
// NOLINTEND(readability-identifier-naming,misc-new-delete-overloads,cert-dcl54-cpp)
