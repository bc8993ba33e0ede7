#include "topo/source/ib/dump.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

struct KindWords {
  char id_letter;
  std::string_view record;
  std::string_view guid_key;
  std::string_view in_report;
};

/// By DeviceKind.
constexpr KindWords kKindWords[] = {
    {'S', "Switch", "switchguid", "SW"}, {'H', "Ca", "caguid", "CA"}, {'R', "Rt", "rtguid", "RT"}};

/// By PortState. ibnetdiscover prints no states, so Railyard's dumps follow a port that is not
/// active with a comment, which other readers skip.
constexpr std::string_view kStateComments[] = {"", "# port state: Down", "# port state: Init",
                                               "# port state: Armed"};

// Each take_* removes blanks and then one item from the front of `text`, if the item is there.
// Blanks are never required, because terminals drop tabs.

bool take_word(std::string_view& text, std::string_view word) {
  text = trim(text);
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

template <typename Number>
bool take_number(std::string_view& text, Number& number, int base = 10) {
  text = trim(text);
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc{}) return false;
  text.remove_prefix(stop - text.data());
  return true;
}

std::optional<std::string_view> take_enclosed(std::string_view& text, char open, char close) {
  text = trim(text);
  const std::size_t end = text.starts_with(open) ? text.find(close, 1) : std::string_view::npos;
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view inside = text.substr(1, end - 1);
  text.remove_prefix(end + 1);
  return inside;
}

// A description may itself hold quotes, so it runs to the last one.
std::optional<std::string_view> take_description(std::string_view& text, char quote) {
  const std::size_t open = text.find(quote);
  const std::size_t close = text.rfind(quote);
  if (open == close) return std::nullopt;
  const std::string_view inside = text.substr(open + 1, close - open - 1);
  text.remove_prefix(close + 1);
  return inside;
}

// "[7]", then perhaps "[ext 3]" from -g, then perhaps a port GUID in parentheses. On a switch,
// ibdiagnet puts the port's number there, and in the brackets a label such as 1/4/1.
bool take_port(std::string_view& text, std::uint16_t& number, Guid& guid) {
  const auto label = take_enclosed(text, '[', ']');
  if (!label) return false;
  take_enclosed(text, '[', ']');
  const std::string_view extra = trim(take_enclosed(text, '(', ')').value_or(""));
  if (const auto plain = parse_number<std::uint16_t>(trim(*label))) {
    number = *plain;
    guid = parse_guid(extra).value_or(Guid{});
    return true;
  }
  number = parse_number<std::uint16_t>(extra).value_or(0);
  return number != 0;
}

std::optional<DeviceKind> take_kind(std::string_view& text, std::string_view KindWords::*word) {
  for (const KindWords& words : kKindWords) {
    if (take_word(text, words.*word)) return static_cast<DeviceKind>(&words - kKindWords);
  }
  return std::nullopt;
}

// The first word such as "4xHDR" or "4x HDR". A speed that is newer than this program keeps its
// width.
LinkRate find_rate(std::string_view text) {
  for (std::size_t x = text.find('x'); x != text.npos;
       x = text.find('x', text.find_first_of(" \t", x))) {
    const std::size_t start = text.find_last_of(" \t#", x) + 1;
    const auto lanes = parse_number<std::uint8_t>(text.substr(start, x - start));
    if (!lanes || *lanes == 0) continue;
    const std::string_view rest = trim(text.substr(x + 1));
    const std::string speed(rest.substr(0, rest.find_first_of(" \t'")));
    return {*lanes, parse_link_rate("1x" + speed).value_or(LinkRate{}).speed};
  }
  return {};
}

[[noreturn]] void refuse_incomplete(std::string_view why) {
  throw InputError(fmt::format("incomplete dump: {}; save it again", why));
}

// For a line that begins as only a dump's line does, and so is no prompt or warning.
[[noreturn]] void refuse_damaged(std::string_view line) {
  refuse_incomplete(fmt::format("'{}' is cut short or damaged", printable(line.substr(0, 80))));
}

std::string port_label(const Device& device, std::uint16_t number) {
  return fmt::format("port {} of '{}' ({})", number, printable(device.description),
                     to_string(device.guid));
}

void add_described(Cabling& fabric, Device device, std::string_view description) {
  device.description = trim(trim(description).substr(0, kMaxNameLength));
  add_device(fabric, std::move(device));
}

// A cable has one rate. Where its ends disagree, the slower known one is the safe reading.
LinkRate agreed_rate(LinkRate near, LinkRate far) {
  if (gbps(near) == 0) return far.lanes != 0 ? far : near;
  return gbps(far) != 0 && gbps(far) < gbps(near) ? far : near;
}

/// One dump in the full form, which has for each device its attributes, its record and its ports.
/// The lines' text must outlive it.
class FullForm {
 public:
  /// False for a line of another kind.
  bool read(std::string_view line) {
    return read_port(line) || read_attribute(line) || read_record(line) || read_state(line);
  }

  bool empty() const { return fabric_.devices.empty() && !next_; }

  /// Whether the latest port lacks its speed, though the one before had one.
  bool lost_speed() const { return lost_speed_; }

  Cabling finish(std::vector<std::string>& warnings) && {
    resolve_peers();
    if (next_) refuse_incomplete("it ends inside a record");
    if (peer_ids_.empty()) {
      throw InputError("incomplete dump: it lists no cable; check that the local port was up");
    }
    if (const std::size_t one_sided = pair_ports(); one_sided > 0) {
      warnings.push_back(
          fmt::format("incomplete dump: cables listed at one end only: {}; they count as connected",
                      one_sided));
    }
    return std::move(fabric_);
  }

 private:
  // devid=0xd2f0
  bool read_attribute(std::string_view line) {
    const std::string_view key = trim(line.substr(0, line.find('=')));
    const bool is_guid = std::ranges::count(kKindWords, key, &KindWords::guid_key) > 0;
    if (!is_guid && key != "vendid" && key != "devid" && key != "sysimgguid") return false;
    line.remove_prefix(key.size());
    if (!take_word(line, "=")) return false;
    take_word(line, "0x");
    std::uint64_t value = 0;
    if (!take_number(line, value, 16)) return false;
    Device& device = next_ ? *next_ : next_.emplace();
    if (is_guid) device.guid = Guid{value};
    if (key == "vendid") device.vendor_id = value;
    if (key == "devid") device.device_id = value;
    if (key == "sysimgguid") device.system_guid = Guid{value};
    return true;
  }

  // Switch 41 "S-1c34da0300728866" # "leaf1" enhanced port 0 lid 16 lmc 0
  bool read_record(std::string_view line) {
    std::string_view rest = line;
    const std::optional<DeviceKind> kind =
        take_word(rest, "Hca") ? DeviceKind::Adapter : take_kind(rest, &KindWords::record);
    std::uint16_t port_count = 0;
    if (!kind || !take_number(rest, port_count) || !trim(rest).starts_with('"')) return false;
    const std::string_view id = take_enclosed(rest, '"', '"').value_or("");
    if (id.empty()) refuse_damaged(line);
    std::string_view description = trim(take_description(rest, '"').value_or(""));
    rest.remove_prefix(std::min(rest.find("lid "), rest.size()));
    switch_lid_ = 0;
    if (take_word(rest, "lid")) take_number(rest, switch_lid_);

    Device device = std::exchange(next_, {}).value_or(Device{});
    const auto [position, is_new] = positions_.try_emplace(id, fabric_.devices.size());
    current_ = position->second;
    last_port_.reset();
    // -g prints some of a chassis's chips twice.
    if (!is_new) return true;
    // Simulator files may call a device anything, in place of such as S-0002c903007b78b0.
    const auto in_id = id.size() == 18 && id[1] == '-' ? parse_guid(id.substr(2)) : std::nullopt;
    if (!in_id && description.empty()) description = id;
    device.guid = in_id.value_or(device.guid);
    if (device.guid == Guid{}) device.guid = Guid{stable_hash<std::uint64_t>(id)};
    if (!guids_.insert(device.guid).second) {
      throw InputError(fmt::format("'{}' ({}) has the GUID of another device",
                                   printable(description.substr(0, kMaxNameLength)),
                                   to_string(device.guid)));
    }
    device.kind = *kind;
    device.port_count = port_count;
    add_described(fabric_, std::move(device), description);
    return true;
  }

  // [1](c42a10300206dd6) "S-1c34da0300728866"[7] # lid 21 lmc 0 "leaf1" lid 16 4xHDR
  bool read_port(std::string_view line) {
    std::string_view rest = line;
    Port port{.peer = static_cast<std::uint32_t>(peer_ids_.size())};
    if (!take_port(rest, port.number, port.guid) || !trim(rest).starts_with('"')) return false;
    const std::string_view peer_id = take_enclosed(rest, '"', '"').value_or("");
    Guid peer_guid{};
    if (peer_id.empty() || !take_port(rest, port.peer_port, peer_guid)) refuse_damaged(line);
    if (take_word(rest, "#") && take_word(rest, "lid")) take_number(rest, port.lid);
    if (rest.find('"') == rest.npos || take_description(rest, '"')) port.rate = find_rate(rest);
    const bool has_speed = port.rate.speed != Speed::Unknown;
    lost_speed_ =
        std::exchange(had_speed_, has_speed) && !has_speed && line.find("???") == line.npos;

    if (fabric_.devices.empty() || next_) {
      refuse_incomplete("no Switch or Ca line comes before this port");
    }
    Device& device = fabric_.devices[current_];
    if (device.kind == DeviceKind::Switch) {
      port.guid = Guid{};
      port.lid = switch_lid_;
    }
    last_port_ = port.number;
    const Port* known = find_port(device, port.number);
    if (known == nullptr) {
      insert_port(device, port);
      peer_ids_.push_back(peer_id);
    } else if (peer_ids_[known->peer] != peer_id || known->peer_port != port.peer_port) {
      throw InputError(port_label(device, port.number) +
                       " has two cables; lines are lost or were edited");
    }
    return true;
  }

  bool read_state(std::string_view line) {
    const auto* comment = std::ranges::find(kStateComments, line);
    if (line.empty() || comment == std::end(kStateComments) || !last_port_) return false;
    for (Port& port : fabric_.devices[current_].ports) {
      if (port.number == last_port_) port.state = static_cast<PortState>(comment - kStateComments);
    }
    return true;
  }

  void resolve_peers() {
    for (Device& device : fabric_.devices) {
      for (Port& port : device.ports) {
        const auto peer = positions_.find(peer_ids_[port.peer]);
        if (peer == positions_.end()) refuse_missing_peer(device, port);
        port.peer = peer->second;
      }
    }
  }

  [[noreturn]] void refuse_missing_peer(const Device& device, const Port& port) const {
    std::unordered_set<std::string_view> missing;
    for (const std::string_view id : peer_ids_) {
      if (!positions_.contains(id)) missing.insert(id);
    }
    throw InputError(fmt::format(
        "incomplete dump: {} leads to \"{}\", which has no record ({} of {} devices have none); "
        "save the whole output of ibnetdiscover again",
        port_label(device, port.number), printable(peer_ids_[port.peer].substr(0, 80)),
        missing.size(), missing.size() + positions_.size()));
  }

  // Adds the other end of each cable that only one end lists, and returns their number.
  std::size_t pair_ports() {
    std::size_t one_sided = 0;
    for (std::uint32_t here = 0; here < fabric_.devices.size(); ++here) {
      Device& device = fabric_.devices[here];
      // By position, because a cable to the device itself may add to its ports.
      for (std::size_t i = 0; i < device.ports.size(); ++i) {
        const Port port = device.ports[i];
        Device& peer = fabric_.devices[port.peer];
        const Port* back = find_port(peer, port.peer_port);
        const auto cable = [&] {
          return port_label(device, port.number) + " leads to " + port_label(peer, port.peer_port);
        };
        if (back == nullptr) {
          if (port.peer == current_) refuse_incomplete(cable() + ", whose record is cut short");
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

  Cabling fabric_;
  /// By a record's quoted id.
  std::unordered_map<std::string_view, std::uint32_t> positions_;
  std::unordered_set<Guid> guids_;
  /// A peer's record may come later, so until finish() Port::peer is a position in this.
  std::vector<std::string_view> peer_ids_;
  /// The attributes of a record that is yet to come.
  std::optional<Device> next_;
  /// These three are of the latest record.
  std::uint32_t current_ = 0;
  std::uint16_t switch_lid_ = 0;
  std::optional<std::uint16_t> last_port_;
  bool had_speed_ = false;
  bool lost_speed_ = false;
};

/// The output of `ibnetdiscover -p`, which has a line for each port. Any part of it is a fabric, so
/// a lack of lines is only a warning.
class PortsReport {
 public:
  // CA 21 1 0x0c42a10300206dd6 4x HDR - SW 16 7 0x1c34da0300728866 ( 'gpu1 mlx5_0' - 'leaf1' )
  // SW 16 8 0x1c34da0300728866 4x ??? 'leaf1'
  void read(std::string_view line) {
    std::string_view rest = line;
    std::optional<End> near = take_end(rest);
    if (!near) return;
    std::string_view middle = rest.substr(0, rest.find('\''));
    const auto names = take_description(rest, '\'');
    if (near->guid == Guid{} || !names) refuse_damaged(line);
    const std::size_t dash = middle.find('-');
    if (dash == middle.npos) {
      place(*near, *names);
      return;
    }
    const LinkRate rate = find_rate(middle);
    middle.remove_prefix(dash + 1);
    std::optional<End> far = take_end(middle);
    constexpr std::string_view kBetween = "' - '";
    const std::size_t between = names->find(kBetween);
    if (!far || far->guid == Guid{} || between == names->npos || !take_word(rest, ")")) {
      refuse_damaged(line);
    }
    place(*near, names->substr(0, between));
    place(*far, names->substr(between + kBetween.size()));
    add_cable(*near, *far, rate);
  }

  bool empty() const { return fabric_.devices.empty(); }

  Cabling finish(std::vector<std::string>& warnings) && {
    std::size_t ends = 0;
    for (const Device& device : fabric_.devices) ends += device.ports.size();
    if (ends == 0) refuse_incomplete("it lists no cable");
    if (ends > listed_.size()) {
      warnings.push_back(
          fmt::format("incomplete dump: cables listed at one end only: {}; others may be missing",
                      ends - listed_.size()));
    }
    if (!conflicts_.empty()) {
      warnings.push_back(
          fmt::format("lines left out because a port already has another cable: {}, first {}",
                      conflicts_.size(), conflicts_[0]));
    }
    return std::move(fabric_);
  }

 private:
  struct End {
    DeviceKind kind = DeviceKind::Switch;
    std::uint16_t lid = 0;
    std::uint16_t number = 0;
    Guid guid{};
    std::uint32_t device = 0;
  };

  // The GUID is zero where the line stops before it.
  static std::optional<End> take_end(std::string_view& text) {
    const std::optional<DeviceKind> kind = take_kind(text, &KindWords::in_report);
    End end;
    if (!kind || !take_number(text, end.lid) || !take_number(text, end.number) ||
        !take_word(text, "0x")) {
      return std::nullopt;
    }
    std::uint64_t guid = 0;
    take_number(text, guid, 16);
    return End{*kind, end.lid, end.number, Guid{guid}};
  }

  // Finds or adds the end's device.
  void place(End& end, std::string_view description) {
    const auto [position, is_new] = positions_.try_emplace(end.guid, fabric_.devices.size());
    if (is_new) add_described(fabric_, {.kind = end.kind, .guid = end.guid}, description);
    end.device = position->second;
    Device& device = fabric_.devices[end.device];
    device.port_count = std::max(device.port_count, end.number);
  }

  void add_cable(const End& near, const End& far, LinkRate rate) {
    const auto port_at = [this](const End& end) {
      return find_port(fabric_.devices[end.device], end.number);
    };
    const auto plug = [&](const End& own, const End& peer) {
      insert_port(fabric_.devices[own.device],
                  {.number = own.number,
                   .guid = own.kind == DeviceKind::Switch ? Guid{} : own.guid,
                   .lid = own.lid,
                   .rate = rate,
                   .peer = peer.device,
                   .peer_port = peer.number});
    };
    const Port* known = port_at(near);
    if (known == nullptr && port_at(far) == nullptr) {
      plug(near, far);
      // A loopback plug joins a port to itself.
      if (port_at(far) == nullptr) plug(far, near);
    } else if (known == nullptr || known->peer != far.device || known->peer_port != far.number) {
      conflicts_.push_back(port_label(fabric_.devices[near.device], near.number) + " to " +
                           port_label(fabric_.devices[far.device], far.number));
      return;
    }
    listed_.insert(std::uint64_t{near.device} << 16 | near.number);
  }

  Cabling fabric_;
  std::unordered_map<Guid, std::uint32_t> positions_;
  /// The cabled ports that have had their own line, as device << 16 | number.
  std::unordered_set<std::uint64_t> listed_;
  std::vector<std::string> conflicts_;
};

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

std::string quoted_id(const Device& device) {
  return fmt::format("\"{}-{:016x}\"", kKindWords[index_of(device.kind)].id_letter,
                     index_of(device.guid));
}

std::string port_reference(const Device& device, const Port& port) {
  if (device.kind == DeviceKind::Switch) return fmt::format("[{}]", port.number);
  return fmt::format("[{}]({:x}) ", port.number, index_of(port.guid));
}

void write_record(std::string& text, const Device& device) {
  const auto out = std::back_inserter(text);
  const KindWords& words = kKindWords[index_of(device.kind)];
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
  if (!is_usable(port.state)) {
    text.append(kStateComments[index_of(port.state)]).append("\n");
  }
}

}  // namespace

Dump parse_dump(std::string_view text, const std::string& origin) {
  if (trim(text).empty()) {
    throw InputError(origin + ": the file is empty; make it with 'ibnetdiscover > FILE' as root");
  }
  Dump dump;
  std::vector<Cabling> parts;
  FullForm full;
  PortsReport report;
  bool has_header = false;
  // Zero after the last line.
  std::size_t number = 1;
  try {
    // A line that neither form reads is a prompt, a warning or a heading of -g.
    for (std::string_view rest = text; !rest.empty(); ++number) {
      const std::string_view line = trim(take_line(rest));
      if (line.starts_with('#') && line.find("Topology file") != line.npos) {
        if (!full.empty()) parts.push_back(std::exchange(full, {}).finish(dump.warnings));
        has_header = true;
      } else if (!full.read(line)) {
        report.read(line);
      } else if (rest.empty() && !text.ends_with('\n') && line[0] == '[' && full.lost_speed()) {
        refuse_incomplete("the last line is cut short");
      }
    }
    number = 0;
    if (has_header && full.empty() && report.empty()) {
      refuse_incomplete("no device follows the header");
    }
    if (!full.empty()) parts.push_back(std::move(full).finish(dump.warnings));
    if (!report.empty()) parts.push_back(std::move(report).finish(dump.warnings));
    if (parts.empty()) throw InputError("not output of ibnetdiscover: " + why_foreign(text));
    dump.fabric = merge_cablings(std::move(parts));
  } catch (const InputError& error) {
    throw InputError(number == 0 ? fmt::format("{}: {}", origin, error.what())
                                 : fmt::format("{}:{}: {}", origin, number, error.what()));
  }
  for (std::string& warning : dump.warnings) warning.insert(0, origin + ": ");
  return dump;
}

Dump load_dumps(std::span<const std::string> paths) {
  Dump whole;
  std::vector<Cabling> parts;
  for (const std::string& path : paths) {
    Dump dump = parse_dump(read_typed_file(path), file_label(path));
    parts.push_back(std::move(dump.fabric));
    std::ranges::move(dump.warnings, std::back_inserter(whole.warnings));
  }
  whole.fabric = merge_cablings(std::move(parts));
  return whole;
}

std::string to_dump_text(const Cabling& fabric) {
  std::string text = "#\n# Topology file: written by Railyard\n#\n";
  for (const Device& device : fabric.devices) {
    write_record(text, device);
    for (const Port& port : device.ports) write_port(text, fabric, device, port);
  }
  return text;
}

}  // namespace railyard
