#pragma once

#include "cli/options.h"

namespace ridgeline::cli {

/// Writes a study's report. A study holds no layer's time, so the plans are loaded and timed here if the
/// model and the device are to be had. If not, the report and a warning say so.
struct ReportWriter {
  std::string study;
  std::string file;
  DeviceFlags device;
  /// After this long, no plan is timed but the default route's and the winner's.
  double seconds = 20;
  /// "" to look for it as `pick` does.
  std::string model;

  /// Returns whether any layers were timed.
  bool write() const;
};

}  // namespace ridgeline::cli
