#include "topo/source/lldp/table.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <map>
#include <tuple>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/json/json_stream.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr const char* kTableAdvice =
    "save it again with 'lldpcli -f json0 show neighbors', or on Arista with 'show lldp neighbors "
    "detail | json'";

/// The text is JSON, but not what a table has at that place.
struct NotATable {
  std::string expected;
};

/// What one neighbor says, as it says it.
struct Announcement {
  std::string local_port;
  std::string chassis;
  std::string name;
  std::string port;
  std::string port_description;
  bool has_chassis = false;
  bool has_port = false;
  /// lldpd also listens to CDP and others, whose entries repeat LLDP's.
  bool by_lldp = true;
  LldpClaim claim = LldpClaim::Nothing;
  double gbps = 0;
  std::uint32_t bond = 0;

  void claim_capability(bool forwards, std::string_view enabled) {
    claim =
        std::max(claim, forwards && enabled == "true" ? LldpClaim::Forwarder : LldpClaim::Station);
  }
};

/// In lldpd's spelling, or empty if `text` is no MAC address.
std::string as_mac(std::string_view text) {
  constexpr std::size_t kLength = 17;
  std::array<char, kLength + 1> mac{};
  std::size_t length = 0;
  for (char c : text) {
    if (c == ':' || c == '.' || c == '-') continue;
    if (c >= 'A' && c <= 'F') c += 'a' - 'A';
    if (length == kLength || !((c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'))) return {};
    if (length % 3 == 2) mac[length++] = ':';
    mac[length++] = c;
  }
  return {mac.data(), length == kLength ? length : 0};
}

/// From a MAU type, such as "100GbaseSR4 - ...", "10GigBaseCX4" or "1000BASE-T".
double gbps_of_mau(std::string_view type) {
  const std::size_t end = std::min(type.find_first_not_of("0123456789.pP"), type.size());
  std::string number = to_lower(type.substr(0, end));
  std::ranges::replace(number, 'p', '.');
  const double value = parse_number<double>(number).value_or(0);
  const std::string unit = to_lower(type.substr(end, 4));
  return unit.starts_with('g') ? value : unit == "base" ? value / 1000 : 0;
}

bool names_a_switch_system(std::string_view description) {
  constexpr std::array<std::string_view, 9> kSwitchSystems{
      "arista", "cumulus", "sonic", "juniper", "nx-os", "onyx", "os10", "srlinux", "comware"};
  const std::string lower = to_lower(description);
  return std::ranges::any_of(split(lower, " ,.:()"), [&](std::string_view word) {
    return std::ranges::count(kSwitchSystems, word) > 0;
  });
}

/// Reads the forms of lldpd and of Arista in one pass, since a large site's tables are many times
/// the size of a dump. A value of an unexpected type reads as empty.
class TableReader {
 public:
  explicit TableReader(std::string_view text) : json_(text, "") {}

  std::vector<Announcement> read(LldpTable& table) && {
    read_answer(table);
    json_.expect_end();
    if (!found_) throw NotATable{"an LLDP neighbor table"};
    return std::move(heard_);
  }

 private:
  /// Calls `read` with each member's name, for it to read or skip the value.
  template <typename Read>
  void members(const Read& read) {
    if (json_.peek() != '{') return json_.skip_value();
    for (json_.enter('{'); json_.next('}');) read(json_.key());
  }

  /// json0 puts every value in a list, which json leaves out around a single one.
  template <typename Read>
  void items(const Read& read) {
    if (json_.take_null()) return;
    if (json_.peek() != '[') return read();
    std::size_t count = 0;
    for (json_.enter('['); json_.next(']'); read()) {
      if (++count > kMaxLldpNeighbors) throw NotATable{"a list of up to 4096 entries"};
    }
  }

  /// Calls `read` for that member of the object, or of each in a list.
  template <typename Read>
  void member(std::string_view name, const Read& read) {
    items(
        [&] { members([&](std::string_view key) { key == name ? read() : json_.skip_value(); }); });
  }

  /// A string or a literal, bare or as json0's [{"value": ...}]. It is cut short, so that a
  /// neighbor cannot spoil the table.
  std::string text() {
    const char first = json_.peek();
    if (first == '[' || first == '{') {
      std::string value;
      items([&] {
        if (!value.empty()) return json_.skip_value();
        json_.peek() == '{' ? member("value", [&] { value = text(); }) : void(value = text());
      });
      return value;
    }
    if (json_.take_null()) return {};
    std::string_view value = trim(first == '"' ? json_.string() : json_.literal());
    // Arista quotes what is not an address.
    if (value.size() > 1 && value.front() == '"' && value.back() == '"') {
      value = value.substr(1, value.size() - 2);
    }
    return std::string(value.substr(0, kMaxNameLength));
  }

  /// Whether the next value is {NAME: BODY}, into which json turns a body's "name". Every body has
  /// `own_member`.
  bool is_keyed_by_name(std::string_view own_member) const {
    JsonCursor ahead = json_;
    ahead.enter('{');
    if (!ahead.next('}')) return true;
    ahead.key();
    if (ahead.peek() != '{') return false;
    for (ahead.enter('{'); ahead.next('}'); ahead.skip_value()) {
      if (ahead.key() == own_member) return true;
    }
    return false;
  }

  /// Calls `read_body` for each element, with the name that its key gives it, if any.
  template <typename Read>
  void named_items(std::string_view own_member, const Read& read_body) {
    items([&] {
      if (json_.peek() != '{' || !is_keyed_by_name(own_member)) return read_body("");
      members(
          [&](std::string_view name) { read_body(std::string(name.substr(0, kMaxNameLength))); });
    });
  }

  Announcement& add_neighbor(std::string local_port) {
    if (heard_.size() == kMaxLldpNeighbors) throw NotATable{"at most 4096 neighbors"};
    return heard_.emplace_back(Announcement{std::move(local_port)});
  }

  static void require_complete(const Announcement& one) {
    if (one.local_port.empty() || !one.has_chassis || !one.has_port) {
      throw NotATable{"a name, one chassis and a port for each neighbor"};
    }
  }

  void read_system_description(Announcement& one) {
    // Most neighbors run the same system as the one before.
    if (std::string system = text(); system != last_system_) {
      last_is_switch_ = names_a_switch_system(system);
      last_system_ = std::move(system);
    }
    if (last_is_switch_) one.claim = LldpClaim::SwitchSystem;
  }

  void read_answer(LldpTable& table) {
    members([&](std::string_view key) {
      if (key == "result") {
        // Arista's API wraps the answer.
        items([&] { found_ ? json_.skip_value() : read_answer(table); });
      } else if (key == "lldp") {
        found_ = true;
        member("interface", [&] {
          named_items("chassis", [&](std::string name) { read_interface(std::move(name)); });
        });
      } else if (key == "lldpNeighbors") {
        found_ = table.of_switch = true;
        read_arista();
      } else {
        json_.skip_value();
      }
    });
  }

  // lldpd

  void read_interface(std::string name) {
    Announcement& one = add_neighbor(std::move(name));
    members([&](std::string_view key) {
      if (key == "name") {
        one.local_port = text();
      } else if (key == "via") {
        one.by_lldp = text() == "LLDP";
      } else if (key == "chassis") {
        named_items("id", [&](std::string system) { read_chassis(std::move(system), one); });
      } else if (key == "port") {
        items([&] { read_port(one); });
      } else {
        json_.skip_value();
      }
    });
    require_complete(one);
  }

  void read_chassis(std::string name, Announcement& one) {
    if (one.has_chassis) throw NotATable{"one chassis for each neighbor"};
    one.name = std::move(name);
    members([&](std::string_view key) {
      if (key == "id") {
        one.chassis = text();
        one.has_chassis = true;
      } else if (key == "name") {
        one.name = text();
      } else if (key == "descr") {
        read_system_description(one);
      } else if (key == "capability") {
        items([&] { read_capability(one); });
      } else {
        json_.skip_value();
      }
    });
  }

  void read_capability(Announcement& one) {
    std::string type;
    std::string enabled;
    members([&](std::string_view key) {
      if (key != "type" && key != "enabled") return json_.skip_value();
      std::string& value = key == "type" ? type : enabled;
      value = text();
    });
    one.claim_capability(type == "Bridge" || type == "Router", enabled);
  }

  void read_port(Announcement& one) {
    members([&](std::string_view key) {
      if (key == "id") {
        one.port = text();
        one.has_port = true;
      } else if (key == "descr") {
        one.port_description = text();
      } else if (key == "aggregation") {
        one.bond = parse_number<std::uint32_t>(text()).value_or(0);
      } else if (key == "auto-negotiation") {
        member("current", [&] { one.gbps = gbps_of_mau(text()); });
      } else {
        json_.skip_value();
      }
    });
  }

  // Arista

  void read_arista() {
    // Without "detail" it is a list, which has names but no chassis ids.
    if (json_.peek() == '[') return items([&] { read_arista_neighbor(""); });
    members([&](std::string_view key) {
      const std::string port(key.substr(0, kMaxNameLength));
      member("lldpNeighborInfo", [&] { items([&] { read_arista_neighbor(port); }); });
    });
  }

  void read_arista_neighbor(const std::string& local_port) {
    Announcement& one = add_neighbor(local_port);
    members([&](std::string_view key) {
      if (key == "port") {
        one.local_port = text();
      } else if (key == "neighborDevice" || key == "systemName") {
        one.has_chassis = one.has_chassis || key == "neighborDevice";
        one.name = text();
      } else if (key == "chassisId") {
        one.chassis = text();
        one.has_chassis = true;
      } else if (key == "systemDescription") {
        read_system_description(one);
      } else if (key == "systemCapabilities") {
        members([&](std::string_view type) {
          const bool forwards = type == "bridge" || type == "router";
          one.claim_capability(forwards, text());
        });
      } else if (key == "neighborInterfaceInfo") {
        members([&](std::string_view fact) { read_arista_port(fact, one); });
      } else {
        read_arista_port(key, one);
      }
    });
    require_complete(one);
  }

  void read_arista_port(std::string_view key, Announcement& one) {
    if (key == "interfaceId" || key == "neighborPort") {
      one.port = text();
      one.has_port = true;
    } else if (key == "interfaceDescription") {
      one.port_description = text();
    } else if (key == "operMauType") {
      one.gbps = gbps_of_mau(text());
    } else if (key == "linkAggregationInterfaceId") {
      one.bond = parse_number<std::uint32_t>(text()).value_or(0);
    } else {
      json_.skip_value();
    }
  }

  JsonCursor json_;
  std::vector<Announcement> heard_;
  bool found_ = false;
  std::string last_system_;
  bool last_is_switch_ = false;
};

/// Whether `word` is a port's name by slots, such as et-0/0/12 or 1/1/c3/1, and no free text.
bool is_slot_name(std::string_view word) {
  const std::size_t slots = word.find_first_of("0123456789");
  return slots != word.npos && word.find('/', slots) != word.npos &&
         word.find_first_not_of("0123456789/:.c", slots) == word.npos;
}

/// A port's id may be a MAC address, as lldpd's is, or an SNMP index, as Junos's is. Both then send
/// the port's name as its description, unless an admin has written another.
LldpEntry entry_of(Announcement one) {
  std::string chassis_mac = as_mac(one.chassis);
  std::string port_mac = as_mac(one.port);
  const std::string& description = one.port_description;
  const std::string_view word =
      std::string_view(description).substr(0, description.find_first_of(" ,"));
  if (!port_mac.empty()) {
    const bool is_name = !description.empty() && description.find(' ') == std::string::npos;
    one.port = is_name ? description : port_mac;
  } else if (parse_number<std::uint64_t>(one.port) && is_slot_name(word)) {
    one.port = word;
  }
  return {.local_port = std::move(one.local_port),
          .neighbor = {std::move(chassis_mac.empty() ? one.chassis : chassis_mac),
                       std::move(one.name), std::move(one.port)},
          .port_mac = std::move(port_mac),
          .claim = one.claim,
          .gbps = one.gbps,
          .bond = one.bond};
}

/// Besides the far end of its cable, a port may hear that NIC's firmware, a BMC, a guest, or its
/// own host under another name. `ports_hearing` counts the entries of each name.
auto likeness_to_far_end(const Announcement& one,
                         const std::map<std::string_view, int>& ports_hearing) {
  const bool has_host_name = !one.name.empty() && one.name.find(' ') == std::string::npos;
  // Firmware has no chassis but its port. It and a host's own echo answer on many ports, and know
  // them by MAC addresses.
  const bool by_mac = !as_mac(one.port).empty();
  return std::tuple(one.by_lldp, !one.name.empty(), one.claim > LldpClaim::Forwarder, has_host_name,
                    one.claim, one.chassis != one.port, !by_mac,
                    by_mac ? -ports_hearing.at(one.name) : 0);
}

/// The one of a port's neighbors that stands out, or null.
Announcement* far_end(std::span<Announcement* const> heard,
                      const std::map<std::string_view, int>& ports_hearing) {
  const auto likeness = [&](const Announcement* one) {
    return likeness_to_far_end(*one, ports_hearing);
  };
  Announcement* best = std::ranges::max(heard, {}, likeness);
  const bool has_rival = std::ranges::any_of(heard, [&](const Announcement* other) {
    return likeness(other) == likeness(best) &&
           (short_host_name(other->name) != short_host_name(best->name) ||
            (best->name.empty() && other->chassis != best->chassis));
  });
  return has_rival ? nullptr : best;
}

void keep_one_for_each_port(std::vector<Announcement> all, LldpTable& table) {
  const std::string own_name = short_host_name(table.owner);
  // A host hears itself through its virtual functions.
  std::erase_if(all, [&](const Announcement& one) {
    return !one.name.empty() && short_host_name(one.name) == own_name &&
           (one.name.find('.') == std::string::npos || table.owner.find('.') == std::string::npos ||
            to_lower(one.name) == to_lower(table.owner));
  });
  std::vector<Announcement*> order;
  order.reserve(all.size());
  for (Announcement& one : all) order.push_back(&one);
  std::ranges::stable_sort(order, [](const Announcement* a, const Announcement* b) {
    if (natural_less(a->local_port, b->local_port)) return true;
    return a->local_port < b->local_port && !natural_less(b->local_port, a->local_port);
  });
  std::map<std::string_view, int> ports_hearing;
  std::vector<Announcement*> believed;
  for (auto first = order.begin(); first != order.end();) {
    const auto end = std::find_if(first, order.end(), [&](const Announcement* other) {
      return other->local_port != (*first)->local_port;
    });
    const std::span heard(std::exchange(first, end), end);
    if (heard.size() == 1) {
      believed.push_back(heard.front());
      continue;
    }
    if (ports_hearing.empty()) {
      for (const Announcement& one : all) ++ports_hearing[one.name];
    }
    if (Announcement* best = far_end(heard, ports_hearing)) {
      believed.push_back(best);
    } else {
      table.crowded_ports.push_back(heard.front()->local_port);
    }
  }
  table.entries.reserve(believed.size());
  for (Announcement* one : believed) table.entries.push_back(entry_of(std::move(*one)));
}

Json::Value& only_item(Json::Value& list) { return list.append(Json::objectValue); }

Json::Value interface_json(const LldpEntry& entry) {
  Json::Value interface;
  interface["name"] = entry.local_port;
  interface["via"] = "LLDP";
  Json::Value& chassis = only_item(interface["chassis"]);
  Json::Value& chassis_id = only_item(chassis["id"]);
  chassis_id["type"] = as_mac(entry.neighbor.chassis).empty() ? "local" : "mac";
  chassis_id["value"] = entry.neighbor.chassis;
  if (!entry.neighbor.name.empty()) only_item(chassis["name"])["value"] = entry.neighbor.name;
  if (entry.claim == LldpClaim::SwitchSystem) {
    only_item(chassis["descr"])["value"] = "A switch's system, such as SONiC";
  }
  if (entry.claim != LldpClaim::Nothing) {
    Json::Value& capability = only_item(chassis["capability"]);
    capability["type"] = entry.claim == LldpClaim::Station ? "Station" : "Bridge";
    capability["enabled"] = true;
  }
  Json::Value& port = only_item(interface["port"]);
  Json::Value& port_id = only_item(port["id"]);
  port_id["type"] = entry.port_mac.empty() ? "ifname" : "mac";
  port_id["value"] = entry.port_mac.empty() ? entry.neighbor.port : entry.port_mac;
  only_item(port["descr"])["value"] = entry.neighbor.port;
  if (entry.bond != 0) only_item(port["aggregation"])["value"] = std::to_string(entry.bond);
  if (entry.gbps > 0) {
    only_item(only_item(port["auto-negotiation"])["current"])["value"] =
        fmt::format("{}GbaseR", entry.gbps);
  }
  return interface;
}

// This node's own neighbors

constexpr std::chrono::seconds kLldpdDeadline{30};
constexpr int kNotStarted = 127;

// No message names the node or its socket, so that nodes with the same problem share a finding.
LldpTable table_from_lldpd(const std::string& socket) {
  Launch launch{{"lldpcli", "-f", "json0", "show", "neighbors"}};
  if (!socket.empty()) launch.argv.insert(launch.argv.begin() + 1, {"-u", socket});
  const ProcessResult answer = run_process(std::move(launch), kLldpdDeadline, SIGTERM);
  if (answer.status == kNotStarted) {
    throw InputError(
        fmt::format("lldpcli cannot be run ({}); install lldpd, and ask as root", answer.errors));
  }
  if (answer.timed_out || answer.status != 0) throw InputError("lldpd does not answer; start it");
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return parse_lldp_table(answer.output, "lldpcli's answer", host.data());
}

}  // namespace

LldpTable parse_lldp_table(std::string_view text, const std::string& origin, std::string owner) {
  const auto refusal = [&](const std::string& cause) {
    return InputError(fmt::format("{}: {}; {}", origin, cause, kTableAdvice));
  };
  if (trim(text).empty()) throw refusal("the file is empty");
  LldpTable table{.owner = std::move(owner), .origin = origin};
  try {
    keep_one_for_each_port(TableReader(text).read(table), table);
  } catch (const NotATable& fault) {
    throw refusal("expected " + fault.expected);
  } catch (const InputError& error) {
    // The cursor has no origin, so that it is cheap to copy. Its message starts with ":LINE:".
    throw refusal(fmt::format("not valid JSON, at line {}", error.what() + 1));
  }
  return table;
}

LldpTable load_lldp_table(const std::string& path) {
  LldpTable table = parse_lldp_table(read_text_file(path, kMaxLldpTableBytes), path,
                                     std::filesystem::path(path).stem());
  if (!table.entries.empty() || !table.crowded_ports.empty()) return table;
  throw InputError(
      fmt::format("{}: the table is empty; see that the links of {} are up and that both ends "
                  "run LLDP, and save it again, or remove the file",
                  path, printable(table.owner)));
}

std::vector<LldpTable> load_lldp_tables(const std::string& folder) {
  std::vector<LldpTable> tables;
  for (const std::string& path : files_in(folder, ".json")) tables.push_back(load_lldp_table(path));
  std::ranges::stable_sort(tables, natural_less, &LldpTable::owner);
  return tables;
}

std::string to_lldp_json(const LldpTable& table) {
  Json::Value root;
  Json::Value& lldp = only_item(root["lldp"]);
  for (const LldpEntry& entry : table.entries) lldp["interface"].append(interface_json(entry));
  return to_json_text(root);
}

void save_lldp_tables(const std::string& folder, std::span<const LldpTable> tables) {
  std::filesystem::create_directories(folder);
  for (const LldpTable& table : tables) {
    if (table.entries.empty()) continue;
    write_file_atomically(fmt::format("{}/{}.json", folder, table.owner), to_lldp_json(table));
  }
}

void add_neighbors(Inventory& inventory, const LldpTable& table) {
  for (Hca& hca : inventory.hcas) {
    for (HcaPort& port : hca.ports) {
      for (EthernetLink& link : port.links) {
        const auto entry = std::ranges::find(table.entries, link.netdev, &LldpEntry::local_port);
        if (entry != table.entries.end()) link.neighbor = entry->neighbor;
      }
    }
  }
}

void ask_lldpd(Inventory& inventory, const std::string& socket) {
  if (!has_ethernet_links(inventory)) return;
  try {
    add_neighbors(inventory, table_from_lldpd(socket));
  } catch (const InputError& error) {
    inventory.lldp_problem = printable(error.what());
  }
}

}  // namespace railyard
