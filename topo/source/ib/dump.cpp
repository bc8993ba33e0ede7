#include "topo/source/ib/dump.h"

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/source/ib/dump_builders.h"
#include "topo/source/ib/dump_lines.h"

namespace railyard {
namespace {

Dump merge_dumps(std::vector<Dump> parts) {
  Dump whole;
  std::vector<Cabling> fabrics;
  for (Dump& part : parts) {
    fabrics.push_back(std::move(part.fabric));
    whole.warnings.insert(whole.warnings.end(), part.warnings.begin(), part.warnings.end());
  }
  whole.fabric = merge_cablings(std::move(fabrics));
  if (whole.fabric.devices.size() > kMaxDevices) {
    throw InputError(fmt::format("together more than the limit of {} devices", kMaxDevices));
  }
  return whole;
}

// Names the cause for the files that are most often taken for a dump.
std::string why_foreign(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kSigns[] = {
      {"railyard-map", "a Railyard map, which belongs after --map"},
      {"SwitchName=", "a topology.conf"},
      {"==(", "output of iblinkinfo"},
      {"START_NODES", "ibdiagnet's database; give ibdiagnet2.ibnetdiscover"},
      {"\" enhanced port 0", "a list of switches without their cables"},
      {" ports 1 ", "a list of devices without their cables"},
      {"Can't open SMI UMAD",
       "an error from ibnetdiscover, which needs root and a port that is up"},
      {"discover failed", "an error from ibnetdiscover, which needs root and a port that is up"},
  };
  for (const auto& [sign, cause] : kSigns) {
    if (text.substr(0, 4096).find(sign) != std::string_view::npos) {
      return fmt::format("it looks like {}", cause);
    }
  }
  return "no line describes a switch or an adapter";
}

class DumpReader {
 public:
  // Anything else is a prompt, a warning or a heading of -g.
  void read(std::string_view line) {
    if (line.starts_with('#')) {
      if (line.find("Topology file") != std::string_view::npos) start_dump();
      if (const auto state = parse_state_line(line)) records_.set_last_port_state(*state);
    } else if (const auto port = parse_port_line(line)) {
      records_.add(*port);
      rate_lost_ = last_had_rate_ && port->rate.speed == Speed::Unknown;
      last_had_rate_ = port->rate.speed != Speed::Unknown;
    } else if (const auto attribute = parse_attribute_line(line)) {
      records_.add(*attribute);
    } else if (const auto record = parse_record_line(line)) {
      records_.add(*record);
    } else if (const auto report = parse_report_line(line)) {
      reports_.add(*report);
    } else if (starts_like_dump_line(line)) {
      throw InputError(fmt::format("incomplete dump: '{}' is cut short or damaged; save it again",
                                   printable(line.substr(0, 80))));
    }
  }

  // The line that has no newline after it.
  void read_last(std::string_view line) {
    rate_lost_ = false;
    read(line);
    if (rate_lost_ && line.find("???") == std::string_view::npos) {
      throw InputError("incomplete dump: the last line is cut short; save it again");
    }
  }

  std::vector<Dump> finish() && {
    if (in_dump_ && records_.empty() && reports_.empty()) {
      throw InputError("incomplete dump: no device follows the header; save it again");
    }
    start_dump();
    if (!reports_.empty()) parts_.push_back(std::move(reports_).finish());
    return std::move(parts_);
  }

 private:
  void start_dump() {
    if (!records_.empty()) parts_.push_back(std::exchange(records_, {}).finish());
    in_dump_ = true;
  }

  RecordBuilder records_;
  ReportBuilder reports_;
  std::vector<Dump> parts_;
  bool in_dump_ = false;
  bool last_had_rate_ = false;
  bool rate_lost_ = false;
};

Dump read_dump_lines(std::string_view text, std::size_t& number) {
  DumpReader reader;
  std::string_view rest = text;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; ++number) {
    reader.read(trim(rest.substr(0, end)));
    rest.remove_prefix(end + 1);
  }
  reader.read_last(trim(rest));
  number = 0;
  std::vector<Dump> parts = std::move(reader).finish();
  if (parts.empty()) {
    throw InputError(fmt::format("not output of ibnetdiscover: {}", why_foreign(text)));
  }
  return merge_dumps(std::move(parts));
}

}  // namespace

Dump parse_dump(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) {
    throw InputError(origin + ": the file is empty; make it with 'ibnetdiscover > FILE' as root");
  }
  std::size_t line = 1;
  try {
    Dump dump = read_dump_lines(text, line);
    for (std::string& warning : dump.warnings) warning.insert(0, origin + ": ");
    return dump;
  } catch (const InputError& error) {
    throw InputError(line == 0 ? fmt::format("{}: {}", origin, error.what())
                               : fmt::format("{}:{}: {}", origin, line, error.what()));
  }
}

Dump load_dumps(std::span<const std::string> paths) {
  std::vector<Dump> parts;
  for (const std::string& path : paths) {
    parts.push_back(parse_dump(read_typed_file(path), file_label(path)));
  }
  return merge_dumps(std::move(parts));
}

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
