// What ONNX Runtime calls when it loads the library.

#include <limits>

#include "ort/device_memory.h"
#include "ort/session_provider.h"

namespace ridgeline::ort {
namespace {

/// It offers one device, since programs pass on all that a provider offers, and ONNX Runtime demands that
/// those share their memory. That is the host's, unless the library is registered as "PROVIDER.DEVICE".
class Factory : public OrtEpFactory {
 public:
  Factory(const std::string& registered_name, int release)
      : OrtEpFactory{.ort_version_supported = ORT_API_VERSION} {
    origin_.takes_bodies = release >= 28;
    if (registered_name.starts_with(origin_.name + ".")) {
      device_ = registered_name.substr(origin_.name.size() + 1);
      origin_.name = registered_name;
      origin_.memory = &memory_.emplace(device_);
    }
    describe();
    serve_sessions();
    serve_memory();
  }

 private:
  static Factory& of(OrtEpFactory* self) { return *static_cast<Factory*>(self); }

  void describe() {
    GetName = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->origin_.name.c_str();
    };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Ridgeline"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return rl_version(); };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware, size_t count,
                             OrtEpDevice** offered, size_t most, size_t* offered_count) noexcept {
      *offered_count = 0;
      return ort_status([&] {
        // ONNX Runtime does not always find a container's GPUs, but always lists its processor.
        for (size_t i = 0; i < count && most > 0 && *offered_count == 0; ++i) {
          Ort::ConstHardwareDevice processor(hardware[i]);
          if (processor.Type() != OrtHardwareDeviceType_CPU) continue;
          Ort::EpDevice device(*self, processor);
          if (const auto& memory = of(self).memory_)
            Ort::ThrowOnError(Ort::GetEpApi().EpDevice_AddAllocatorInfo(device, memory->info()));
          offered[(*offered_count)++] = device.release();
        }
      });
    };
  }

  void serve_sessions() {
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** provider) noexcept {
      return ort_status([&] {
        const Factory& factory = of(self);
        // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): ort_status catches it
        *provider = new SessionProvider(
            factory.origin_,
            Settings(Ort::ConstSessionOptions(session), factory.origin_.name, factory.device_), logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<SessionProvider*>(provider);
    };
  }

  void serve_memory() {
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = of(self).memory_ ? &*of(self).memory_ : nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = of(self).memory_ ? &*of(self).memory_ : nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

  SessionProvider::Origin origin_{provider_name};
  std::string device_;
  std::optional<DeviceMemory> memory_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* registered_name,
                                                                       const OrtApiBase* base,
                                                                       const OrtLogger* /*logger*/,
                                                                       OrtEpFactory** factories, size_t most,
                                                                       size_t* count) {
  const OrtApi* const api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL, fmt::format("{} needs ONNX Runtime 1.{} or later, and this is {}", provider_name,
                              ORT_API_VERSION, base->GetVersionString())
                      .c_str());
  }
  Ort::InitApi(api);
  *count = 0;
  return ort_status([&] {
    const std::string version = base->GetVersionString();
    const int release =
        version.starts_with("1.") ? std::stoi(version.substr(2)) : std::numeric_limits<int>::max();
    if (most == 0) return;
    factories[0] = new Factory(registered_name, release);
    *count = 1;
  });
}

extern "C" [[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}

}  // namespace ridgeline::ort
