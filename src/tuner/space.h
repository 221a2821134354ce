#pragma once

#include <optional>
#include <vector>

#include "knobs/expression.h"

namespace ridgeline {

/// Every knob that can speed `device` up with all of its values, the precisions that the device has, and any
/// error budget.
Expression device_space(const DeviceInfo& device);

/// Leaves the space no precisions but `allowed` and the model's own, adding them if it has no such axis.
/// An axis that is left with no value is a UserError.
Expression with_precisions(Expression space, const std::vector<Precision>& allowed);

/// Leaves out the values that ask for 8 bits. An axis that has no other is a UserError.
Expression without_8_bits(Expression space);

/// The space's axis of `knob` for the whole model, or null.
const Axis* model_axis(const Expression& space, const Knob& knob);

/// Whether the axis has `value`. One of error budgets has all that are below its largest.
bool lists(const Axis& axis, std::string_view value);

/// The value that `route` gives the axis, if it sets it or the axis is for the whole model.
std::optional<std::string> value_on(const Route& route, const Axis& axis);

/// The default route with the space's pins: the axes that have a single value.
Route pinned_route(const Expression& space);

/// Whether the search may give some regions of the model another of the axis's values than the rest. That is
/// so if it changes layers but not their arithmetic, and the space sets it for no layers by name.
bool varies_by_region(const Expression& space, const Axis& axis);

/// `route` with the settings that `other` has for regions, as far as the space allows them, but for those of
/// `except`.
Route with_regions_of(const Expression& space, Route route, const Route& other, const Knob* except = nullptr);

/// `route` with `value` on the space's axis `changed`, in every region, and the pins. Its settings are in the
/// space's order, which decides between globs that overlap.
Route varied(const Expression& space, const Route& route, const Axis& changed, const std::string& value);

/// `route`, with an axis's first value wherever it has one that the axis does not list.
Route moved_into(const Expression& space, const Route& route);

/// Whether `route` has the space's pins, and gives no region or axis a value that the space does not list.
bool allows(const Expression& space, const Route& route);

/// `route` with all of its other settings, in their order.
Route without(const Route& route, const Route::Setting& dropped);

/// The default route at the precisions of `route`, layer by layer.
Route precision_only(const Route& route);

}  // namespace ridgeline
