#include <fmt/format.h>

#include <iterator>

#include "topo/base/strings.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/dump_lines.h"

namespace railyard {
namespace {

struct KindWords {
  char id_letter;
  std::string_view record;
  std::string_view guid_key;
};

const KindWords& words_for(const Device& device) {
  static constexpr KindWords kWords[] = {
      {'S', "Switch", "switchguid"}, {'H', "Ca", "caguid"}, {'R', "Rt", "rtguid"}};
  return kWords[index_of(device.kind)];
}

std::string quoted_id(const Device& device) {
  return fmt::format("\"{}-{:016x}\"", words_for(device).id_letter, index_of(device.guid));
}

std::string port_reference(const Device& device, const Port& port) {
  if (device.kind == DeviceKind::Switch) return fmt::format("[{}]", port.number);
  return fmt::format("[{}]({:x}) ", port.number, index_of(port.guid));
}

void write_record(std::string& text, const Device& device) {
  const auto out = std::back_inserter(text);
  const KindWords& words = words_for(device);
  const bool is_switch = device.kind == DeviceKind::Switch;
  fmt::format_to(out, "\nvendid={:#x}\ndevid={:#x}\n", device.vendor_id, device.device_id);
  if (device.system_guid != Guid{}) {
    fmt::format_to(out, "sysimgguid={:#x}\n", index_of(device.system_guid));
  }
  fmt::format_to(out, "{}={:#x}", words.guid_key, index_of(device.guid));
  if (is_switch) fmt::format_to(out, "({:x})", index_of(device.guid));
  fmt::format_to(out, "\n{}\t{} {}\t\t# \"{}\"", words.record, device.port_count, quoted_id(device),
                 printable(device.description));
  if (is_switch) {
    fmt::format_to(out, " enhanced port 0 lid {} lmc 0",
                   device.ports.empty() ? 0 : device.ports[0].lid);
  }
  text += '\n';
}

void write_port(std::string& text, const Cabling& fabric, const Device& device, const Port& port) {
  const auto out = std::back_inserter(text);
  const Device& peer = fabric.devices[port.peer];
  const Port* back = find_port(peer, port.peer_port);
  const Port far = back != nullptr ? *back : Port{.number = port.peer_port};
  fmt::format_to(out, "{}\t{}{}\t\t# ", port_reference(device, port), quoted_id(peer),
                 port_reference(peer, far));
  if (device.kind != DeviceKind::Switch) fmt::format_to(out, "lid {} lmc 0 ", port.lid);
  fmt::format_to(out, "\"{}\" lid {}", printable(peer.description), far.lid);
  if (port.rate.lanes != 0) text.append(" ").append(to_string(port.rate));
  text += '\n';
  if (port.state != PortState::Unknown && port.state != PortState::Active) {
    text.append(kStateComments.at(index_of(port.state))).append("\n");
  }
}

}  // namespace

std::string to_dump_text(const Cabling& fabric) {
  std::string text = "#\n# Topology file: written by Railyard\n#\n";
  for (const Device& device : fabric.devices) {
    write_record(text, device);
    for (const Port& port : device.ports) write_port(text, fabric, device, port);
  }
  return text;
}

}  // namespace railyard
