#include <fstream>

#include "backends/cpu/abilities.h"
#include "backends/cpu/kernels/provider.h"
#include "backends/cpu/onednn/provider.h"
#include "backends/cpu/products/provider.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "backends/host/host_device.h"

namespace ridgeline {
namespace {

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

void on_own_threads(int threads, int64_t count, rl_part_function part, void* user) {
  if (count <= 0) return;
  cpu::parallel_ranges(std::max(threads, 1), count,
                       [&](int64_t begin, int64_t end, int) { part(user, begin, end); });
}

}  // namespace

extern "C" Device* ridgeline_open_device(const DeviceOptions& options) {
  const int threads = cpu::granted_threads(options.threads);
  DeviceInfo info{.kind = DeviceKind::cpu,
                  .name = processor_name(),
                  .architecture = cpu::vector_architecture(),
                  .processors = threads,
                  .channel_block = cpu::onednn_channel_block(),
                  .versions = {{"onednn", cpu::onednn_version()}, {"highway", cpu::highway_version()}}};
  if (cpu::onednn_has_bf16()) info.precisions.push_back(Precision::bf16);
  if (info.channel_block != 0) info.precisions.push_back(Precision::int8);
  info.abilities = cpu::abilities(info.architecture);
  info.weight_bits = cpu::onednn_has_vnni() ? 8 : 7;
  std::vector<std::unique_ptr<Provider>> providers = cpu::make_product_providers(threads);
  providers.push_back(cpu::make_highway_provider(threads));
  providers.insert(providers.end() - 1, cpu::make_onednn_provider(cpu::Rivals(providers), threads));
  return new HostDevice(std::move(info), std::move(providers), on_own_threads);
}

}  // namespace ridgeline
