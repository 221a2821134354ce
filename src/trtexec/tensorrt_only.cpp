#include "trtexec/tensorrt_only.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/error.h"

namespace ridgeline::trtexec {
namespace {

struct Family {
  std::vector<std::string_view> names;
  bool harmless;
  std::string_view advice;
};

const Family families[] = {
    {{"--useCudaGraph", "--noCudaGraph"}, true, "On a GPU, an engine always runs as a CUDA graph"},
    {{"--useSpinWait", "--noSpinWait", "--exposeDMA"},
     true,
     "Each stream's copies and runs are timed one after another"},
    {{"--separateProfileRun"}, true, "Layers are always timed apart from the whole engine"},
    {{"--nvtxMode", "--dumpOptimizationProfile"},
     true,
     "'ridgeline inspect ENGINE' shows every layer and the range of shapes"},
    {{"--avgRuns"}, true, "--exportTimes has the times of every run"},
    {{"--avgTiming", "--minTiming", "--maxTactics", "--heuristic", "--tilingOptimizationLevel"},
     true,
     "--builderOptimizationLevel sets how many tactics are timed"},
    {{"--noBuilderCache", "--noCompilationCache"}, true, "Timings are kept only in a --timingCacheFile"},
    {{"--explicitBatch"}, true, "The batch is always a dimension of the inputs"},
    {{"--maxAuxStreams"}, true, "The knob -streams spreads branches over several streams"},
    {{"--versionCompatible", "--vc", "--excludeLeanRuntime", "--hardwareCompatibilityLevel"},
     true,
     "Any engine opens in a later release and on another GPU, with a warning that it is unverified there"},
    {{"--directIO", "--allocationStrategy", "--monitorMemory"},
     true,
     "'ridgeline bench ENGINE' shows the memory that an engine takes"},

    {{"--useDLACore", "--allowGPUFallback", "--buildDLAStandalone", "--layerDeviceTypes"},
     false,
     "Ridgeline runs a whole model on one GPU or on the CPU: see --device"},
    {{"--plugins", "--staticPlugins", "--dynamicPlugins", "--setPluginsToSerialize",
      "--ignoreParsedPluginLibs", "--pluginInstanceNorm", "--pi"},
     false,
     "Ridgeline cannot load TensorRT's plugins. 'ridgeline build --plugin' loads one that was written for "
     "it"},
    {{"--calib", "--calibProfile", "--minShapesCalib", "--optShapesCalib", "--maxShapesCalib"},
     false,
     "Ridgeline takes its scales from samples: give --loadInputs, or use 'ridgeline tune --data DIR'"},
    {{"--int4"}, false, "The narrowest here are --int8 and --fp8"},
    {{"--sparsity"}, false, "Ridgeline has no sparse kernels. --int8 and --fp8 are its ways to do less work"},
    {{"--layerPrecisions", "--layerOutputTypes", "--precisionConstraints", "--strictTypes"},
     false,
     R"(Pin layers with --setBuildRoute="-precision@GLOB=fp32")"},
    {{"--tacticSources"},
     false,
     R"(Choose a provider with --setBuildRoute="-tactic@GLOB=NAME". 'ridgeline tactics' lists them)"},
    {{"--preview", "--errorOnTimingCacheMiss", "--loadAlgorithms", "--saveAlgorithms"},
     false,
     "--helpBuildRoute lists the compiler's settings, and 'ridgeline build --plan' repeats a build exactly"},
    {{"--refit", "--stripWeights", "--stripAllWeights", "--weightless", "--dumpRefit", "--timeRefit",
      "--refitFromOnnx", "--allowWeightStreaming", "--weightStreamingBudget"},
     false,
     "An engine holds all of its weights. 'ridgeline refit' gives it new ones"},
    {{"--safe", "--restricted", "--consistency"},
     false,
     "Ridgeline has no certified runtime. 'ridgeline build --deterministic' gives the same bits on every "
     "run"},
    {{"--useRuntime", "--leanDLLPath", "--runtimePlatform", "--tempdir", "--tempfileControls"},
     false,
     "Ridgeline has one runtime, for Linux on x86-64. Its temporary files go to TMPDIR"},
    {{"--profile", "--useProfile"},
     false,
     "An engine has one range of shapes. 'ridgeline build --plan A --plan B' joins plans for several in it"},
    {{"--batch", "--maxBatch"}, false, "Give the batch in --shapes or --maxShapes"},
    {{"--uff", "--uffInput", "--uffNHWC", "--deploy", "--model", "--output"},
     false,
     "Ridgeline reads only ONNX: give --onnx"},
    {{"--sleepTime", "--idleTime", "--useManagedMemory", "--persistentCacheRatio", "--timeDeserialize"},
     false,
     "Ridgeline times runs back to back on plain device memory: see --iterations and --duration"},
    {{"--dumpRawBindingsToFile", "--markDebug", "--saveDebugTensors"},
     false,
     "'ridgeline run ENGINE --data DIR --out DIR' writes the model's outputs"},
    {{"--getPlanVersionOnly"}, false, "'ridgeline inspect ENGINE' gives the release that built it"},
};

/// Each turns its feature off, or chooses what is the only way here.
constexpr std::pair<std::string_view, std::string_view> idle_values[] = {
    {"--sparsity", "disable"},
    {"--useDLACore", "-1"},
    {"--precisionConstraints", "none"},
    {"--sleepTime", "0"},
    {"--idleTime", "0"},
    {"--persistentCacheRatio", "0"},
    {"--useRuntime", "full"},
    {"--runtimePlatform", "SameAsBuild"},
    {"--profile", "0"},
    {"--useProfile", "0"},
};

/// Fewer if the file ends first, and none unless it is a regular one.
std::string bytes_at(const std::string& path, size_t offset, size_t count) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return "";
  std::string bytes(count, '\0');
  std::ifstream file(path, std::ios::binary);
  file.seekg(offset).read(bytes.data(), count);
  bytes.resize(file.gcount());
  return bytes;
}

}  // namespace

std::span<const ForeignFlag> foreign_flags() {
  static const std::vector<ForeignFlag> flags = [] {
    std::vector<ForeignFlag> all;
    for (const Family& family : families) {
      for (const std::string_view name : family.names) all.push_back({name, family.harmless, family.advice});
    }
    return all;
  }();
  return flags;
}

bool asks_for_nothing(std::string_view flag, std::string_view value) {
  return std::ranges::count(idle_values, std::pair(flag, value)) > 0;
}

void refuse_tensorrt_engine(const std::string& path) {
  constexpr std::string_view magic = "ftrt";
  const std::string start = bytes_at(path, 0, magic.size());
  // Some exporters put metadata in front, with its length.
  uint32_t length = 0;
  std::memcpy(&length, start.data(), start.size());
  if (start != magic && bytes_at(path, sizeof(length) + length, magic.size()) != magic) return;
  throw UserError(
      "'{}' is a TensorRT engine, which only TensorRT can run. Build a Ridgeline engine from its model, with "
      "--onnx=MODEL.onnx --saveEngine=FILE",
      path);
}

void refuse_tensorrt_timing_cache(const std::string& path) {
  constexpr std::string_view ours = "SQLite format 3";
  const std::string start = bytes_at(path, 0, ours.size());
  if (start.empty() || start == ours) return;
  throw UserError(
      "'{}' is not a Ridgeline timing cache, and one of TensorRT's times kernels that only TensorRT has. "
      "Give "
      "--timingCacheFile a new file",
      path);
}

}  // namespace ridgeline::trtexec
