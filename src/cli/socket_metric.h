#pragma once

#include <string>

#include "ridgeline/options.h"

namespace ridgeline::cli {

/// A user's own metric, which the program that started the command computes at the other end of a socket.
///
/// For each sample it gets the line {"outputs": [{"name", "type", "shape"}, ...]}, the bytes of every output
/// and then those of every reference. It answers with the line {"loss": X} or {"error": TEXT}. Any other
/// answer than a loss is a UserError, then and in each later call. So is a `descriptor` that is no stream
/// socket.
api::CustomMetric socket_metric(const std::string& descriptor);

}  // namespace ridgeline::cli
