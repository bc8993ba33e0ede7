#include "topo/source/ib/dump_builders.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

std::string device_label(const Device& device) {
  return fmt::format("'{}' ({})", printable(device.description), to_string(device.guid));
}

void check_device_count(std::size_t count) {
  if (count >= kMaxDevices) {
    throw InputError(fmt::format("more than the limit of {} devices", kMaxDevices));
  }
}

// The GUID in "S-0002c903007b78b0". Simulator files may name a device anything instead.
std::optional<Guid> guid_in_id(std::string_view id) {
  constexpr std::size_t kLength = 18;
  if (id.size() != kLength || id[1] != '-') return std::nullopt;
  return parse_guid(id.substr(2));
}

// FNV-1a, so that a device without a GUID gets the same one from every file and every build.
Guid made_up_guid(std::string_view id) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char c : id) hash = (hash ^ c) * 0x100000001b3;
  return Guid{hash};
}

std::string bounded_description(std::string_view text) {
  return std::string(trim(text.substr(0, kMaxNameLength)));
}

// A cable has one rate. Where its ends disagree, the slower known one is the safe reading.
LinkRate agreed_rate(LinkRate near, LinkRate far) {
  if (gbps(near) == 0) return far.lanes != 0 ? far : near;
  return gbps(far) != 0 && gbps(far) < gbps(near) ? far : near;
}

Port end_of_cable(const ReportEnd& end, LinkRate rate, std::uint32_t peer, std::uint16_t port) {
  return {.number = end.number,
          .guid = end.kind == DeviceKind::Switch ? Guid{} : end.guid,
          .lid = end.lid,
          .rate = rate,
          .peer = peer,
          .peer_port = port};
}

}  // namespace

std::uint32_t RecordBuilder::intern(std::string_view id) {
  const auto [entry, added] = name_positions_.try_emplace(id, names_.size());
  if (added) {
    check_device_count(names_.size());
    names_.push_back({id});
  }
  return entry->second;
}

void RecordBuilder::add(const AttributeLine& line) {
  if (line.key == "vendid") {
    attributes_.vendor_id = line.value;
  } else if (line.key == "devid") {
    attributes_.device_id = line.value;
  } else if (line.key == "sysimgguid") {
    attributes_.system_guid = Guid{line.value};
  } else if (line.key == "switchguid" || line.key == "caguid" || line.key == "rtguid") {
    attributes_.guid = Guid{line.value};
  } else {
    return;
  }
  attributes_pending_ = true;
}

void RecordBuilder::add(const RecordLine& line) {
  Device device = std::exchange(attributes_, {});
  attributes_pending_ = false;
  current_lid_ = line.lid;
  last_port_.reset();
  Name& name = names_[intern(line.id)];
  // -g prints some of a chassis's chips twice.
  current_ = name.device;
  if (current_) return;

  const std::optional<Guid> in_id = guid_in_id(line.id);
  device.guid = in_id.value_or(device.guid);
  if (device.guid == Guid{}) device.guid = made_up_guid(line.id);
  device.kind = line.kind;
  device.port_count = line.port_count;
  const bool named_by_id = !in_id && line.description.empty();
  device.description = bounded_description(named_by_id ? line.id : line.description);
  if (!guids_.insert(device.guid).second) {
    throw InputError(device_label(device) + " has the GUID of another device");
  }
  current_ = name.device = fabric_.devices.size();
  fabric_.devices.push_back(std::move(device));
}

void RecordBuilder::add(const PortLine& line) {
  if (!current_ || attributes_pending_) {
    throw InputError("incomplete dump: no Switch or Ca line comes before this port; save it again");
  }
  Device& device = fabric_.devices[*current_];
  const bool on_switch = device.kind == DeviceKind::Switch;
  const Port port{.number = line.number,
                  .guid = on_switch ? Guid{} : line.guid,
                  .lid = on_switch ? current_lid_ : line.lid,
                  .rate = line.rate,
                  .peer = intern(line.peer_id),
                  .peer_port = line.peer_port};
  last_port_ = port.number;
  const Port* known = find_port(device, port.number);
  if (known == nullptr) {
    insert_port(device, port);
  } else if (known->peer != port.peer || known->peer_port != port.peer_port) {
    throw InputError(fmt::format("port {} of {} has two cables; lines are lost or were edited",
                                 port.number, device_label(device)));
  }
}

void RecordBuilder::set_last_port_state(PortState state) {
  if (!current_) return;
  for (Port& port : fabric_.devices[*current_].ports) {
    if (port.number == last_port_) port.state = state;
  }
}

void RecordBuilder::resolve_peers() {
  for (Device& device : fabric_.devices) {
    for (Port& port : device.ports) {
      const Name& peer = names_[port.peer];
      if (!peer.device) {
        throw InputError(fmt::format(
            "incomplete dump: port {} of {} leads to \"{}\", which has no record ({} of {} devices "
            "have none); save the whole output of ibnetdiscover again",
            port.number, device_label(device), printable(peer.id.substr(0, 80)),
            names_.size() - fabric_.devices.size(), names_.size()));
      }
      port.peer = *peer.device;
    }
  }
}

// Returns the number of cables that only one end listed.
std::size_t RecordBuilder::pair_ports() {
  std::size_t one_sided = 0;
  for (std::uint32_t here = 0; here < fabric_.devices.size(); ++here) {
    Device& device = fabric_.devices[here];
    // By position, because a cable to the device itself may add to its ports.
    for (std::size_t i = 0; i < device.ports.size(); ++i) {
      const Port port = device.ports[i];
      Device& peer = fabric_.devices[port.peer];
      const Port* back = find_port(peer, port.peer_port);
      const auto cable = [&] {
        return fmt::format("port {} of {} leads to port {} of {}", port.number,
                           device_label(device), port.peer_port, device_label(peer));
      };
      if (back == nullptr && port.peer == current_) {
        throw InputError("incomplete dump: " + cable() +
                         ", whose record is cut short; save it again");
      }
      if (back == nullptr) {
        ++one_sided;
        const bool lid_is_shared = peer.kind == DeviceKind::Switch && !peer.ports.empty();
        insert_port(peer, {.number = port.peer_port,
                           .lid = lid_is_shared ? peer.ports[0].lid : std::uint16_t{0},
                           .rate = port.rate,
                           .peer = here,
                           .peer_port = port.number});
      } else if (back->peer != here || back->peer_port != port.number) {
        throw InputError(cable() + ", which leads elsewhere; look for two devices with one GUID");
      } else {
        device.ports[i].rate = agreed_rate(port.rate, back->rate);
      }
    }
  }
  return one_sided;
}

Dump RecordBuilder::finish() && {
  resolve_peers();
  if (attributes_pending_) {
    throw InputError("incomplete dump: it ends inside a record; save it again");
  }
  Dump dump;
  if (const std::size_t one_sided = pair_ports(); one_sided > 0) {
    dump.warnings.push_back(fmt::format(
        "incomplete dump: cables listed at one end only: {}; they count as connected", one_sided));
  }
  const auto cabled = [](const Device& device) { return !device.ports.empty(); };
  if (std::none_of(fabric_.devices.begin(), fabric_.devices.end(), cabled)) {
    throw InputError("incomplete dump: it lists no cable; check that the local port was up");
  }
  dump.fabric = std::move(fabric_);
  return dump;
}

std::uint32_t ReportBuilder::device_of(const ReportEnd& end) {
  const auto [entry, added] = positions_.try_emplace(end.guid, fabric_.devices.size());
  if (added) {
    check_device_count(fabric_.devices.size());
    fabric_.devices.push_back(
        {.kind = end.kind, .guid = end.guid, .description = bounded_description(end.description)});
  }
  Device& device = fabric_.devices[entry->second];
  device.port_count = std::max(device.port_count, end.number);
  return entry->second;
}

void ReportBuilder::add(const ReportLine& line) {
  const std::uint32_t here = device_of(line.near);
  if (!line.far) return;
  const std::uint32_t there = device_of(*line.far);
  Device& device = fabric_.devices[here];
  Device& peer = fabric_.devices[there];
  const Port* known = find_port(device, line.near.number);
  if (known == nullptr && find_port(peer, line.far->number) == nullptr) {
    insert_port(device, end_of_cable(line.near, line.rate, there, line.far->number));
    if (find_port(peer, line.far->number) == nullptr) {
      insert_port(peer, end_of_cable(*line.far, line.rate, here, line.near.number));
    }
  } else if (known == nullptr || known->peer != there || known->peer_port != line.far->number) {
    conflicts_.push_back(fmt::format("port {} of {} to port {} of {}", line.near.number,
                                     device_label(device), line.far->number, device_label(peer)));
    return;
  }
  listed_.insert(std::uint64_t{here} << 16 | line.near.number);
}

Dump ReportBuilder::finish() && {
  std::size_t ends = 0;
  for (const Device& device : fabric_.devices) ends += device.ports.size();
  if (ends == 0) throw InputError("incomplete dump: it lists no cable; save it again");
  Dump dump{std::move(fabric_)};
  if (ends > listed_.size()) {
    dump.warnings.push_back(
        fmt::format("incomplete dump: cables listed at one end only: {}; others may be missing",
                    ends - listed_.size()));
  }
  if (!conflicts_.empty()) {
    dump.warnings.push_back(
        fmt::format("lines left out because a port already has another cable: {}, first {}",
                    conflicts_.size(), conflicts_[0]));
  }
  return dump;
}

}  // namespace railyard
