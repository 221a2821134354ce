#pragma once

#include <filesystem>
#include <string_view>

#include "data/stored_array.h"

namespace ridgeline {

/// Fills `bytes` from that offset of a file, within which they lie.
using ReadBytes = std::function<void(uint64_t offset, std::span<std::byte> bytes)>;

/// Reads and checks the header of a file of `size` bytes. `origin` names it in errors.
StoredArray open_npy(const ReadBytes& read, uint64_t size, std::string_view origin);
StoredArray open_npy(const std::filesystem::path& path);
Tensor parse_npy(std::string_view bytes, std::string_view origin);
/// Written by rename. NumPy has no BF16, so that is widened to FP32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace ridgeline
