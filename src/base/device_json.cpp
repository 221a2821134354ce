#include "base/device_json.h"

#include "base/record_json.h"

namespace ridgeline {

using nlohmann::json;

json device_to_json(const DeviceInfo& device) {
  json precisions = json::array();
  for (const Precision precision : device.precisions) precisions.push_back(name_of(precision));
  json object{{"kind", name_of(device.kind)},
              {"name", device.name},
              {"architecture", device.architecture},
              {"processors", device.processors},
              {"precisions", precisions},
              {"channel_block", device.channel_block},
              {"versions", device.versions},
              {"abilities", stored::write(device.abilities)}};
  if (device.weight_bits != DeviceInfo().weight_bits) object["weight_bits"] = device.weight_bits;
  return object;
}

DeviceInfo device_from_json(const json& json) {
  DeviceInfo device{.kind = stored::enum_of<DeviceKind>(json.at("kind")),
                    .name = json.at("name"),
                    .architecture = json.at("architecture"),
                    .processors = stored::integer_of<int>(json.at("processors")),
                    .channel_block = stored::integer_of(json.at("channel_block"))};
  if (json.contains("weight_bits")) device.weight_bits = stored::integer_of(json["weight_bits"]);
  if (device.weight_bits != 7 && device.weight_bits != 8) throw UserError("weights have 7 or 8 bits");
  if (device.processors < 1 || device.channel_block < 0) throw UserError("the device has a negative size");
  stored::read(json.at("abilities"), device.abilities);
  if (device.abilities.channel_multiple < 1 || device.abilities.channel_multiple > 256)
    throw UserError("the device pads channels to no valid multiple");
  json.at("versions").get_to(device.versions);
  device.precisions.clear();
  for (const auto& name : json.at("precisions"))
    device.precisions.push_back(stored::enum_of<Precision>(name));
  return device;
}

}  // namespace ridgeline
