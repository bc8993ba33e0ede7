#include "topo/source/lldp/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/model/node_index.h"

namespace railyard {
namespace {

constexpr const char* kTableAdvice =
    "save it again with 'lldpcli -f json0 show neighbors', or on Arista with 'show lldp neighbors "
    "detail | json'";

/// lldpd also listens to CDP and others, whose entries repeat LLDP's.
struct Heard {
  LldpEntry entry;
  bool by_lldp = true;
};

std::string short_text(const JsonField& field) {
  std::string text(trim(field.text()));
  // Arista quotes what is not an address.
  if (text.size() > 1 && text.front() == '"' && text.back() == '"') {
    text = text.substr(1, text.size() - 2);
  }
  // A neighbor must not be able to spoil the table.
  return text.substr(0, kMaxNameLength);
}

/// In lldpd's spelling, or empty if `text` is no MAC address.
std::string as_mac(std::string_view text) {
  std::string digits = to_lower(text);
  std::erase_if(digits, [](char c) { return c == ':' || c == '.' || c == '-'; });
  if (digits.size() != 12 || digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return {};
  }
  for (std::size_t at = 10; at > 0; at -= 2) digits.insert(at, ":");
  return digits;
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

LldpClaim claim_of(std::string_view system, bool forwards, bool says_anything) {
  constexpr std::array<std::string_view, 9> kSwitchSystems{
      "arista", "cumulus", "sonic", "juniper", "nx-os", "onyx", "os10", "srlinux", "comware"};
  const std::string lower = to_lower(system);
  for (const std::string_view word : split(lower, " ,.:(")) {
    if (std::ranges::count(kSwitchSystems, word) > 0) return LldpClaim::SwitchSystem;
  }
  return forwards ? LldpClaim::Forwarder : says_anything ? LldpClaim::Station : LldpClaim::Nothing;
}

/// By default lldpd sends a MAC address as the port's id, and its name as the description.
void identify(LldpEntry& entry, const std::string& chassis, const std::string& port,
              const std::string& port_description) {
  const std::string chassis_mac = as_mac(chassis);
  entry.neighbor.chassis = chassis_mac.empty() ? chassis : chassis_mac;
  entry.port_mac = as_mac(port);
  const bool described = !port_description.empty() && port_description.find(' ') == port.npos;
  entry.neighbor.port = entry.port_mac.empty() ? port
                        : described            ? port_description
                                               : entry.port_mac;
}

// json0 puts every value in a list and an object, which json leaves out wherever it can. That one
// also turns a member called "name" into the key of an outer object.

std::vector<JsonField> each_of(const JsonField& field) {
  if (field.is_list()) return field.items(kMaxLldpNeighbors);
  return field.known() ? std::vector{field} : std::vector<JsonField>{};
}

JsonField first_of(const JsonField& field) {
  const std::vector<JsonField> all = each_of(field);
  return all.empty() ? field.absent() : all.front();
}

JsonField value_of(const JsonField& field) {
  const JsonField first = first_of(field);
  return first.is_object() ? first["value"] : first;
}

/// The name and the body of each element. `own_member` is one that every body has.
std::vector<std::pair<std::string, JsonField>> named_bodies(const JsonField& field,
                                                            const std::string& own_member) {
  std::vector<std::pair<std::string, JsonField>> bodies;
  for (const JsonField& item : each_of(field)) {
    const JsonField own = item[own_member];
    if (own.known() && !(own.is_object() && own[own_member].known())) {
      bodies.emplace_back(short_text(value_of(item["name"])), item);
      continue;
    }
    for (const std::string& name : item.keys()) {
      bodies.emplace_back(name.substr(0, kMaxNameLength), item[name]);
    }
  }
  return bodies;
}

Heard read_lldpd_neighbor(const std::string& local_port, const JsonField& interface) {
  const auto chassis = named_bodies(interface["chassis"], "id");
  interface.expect(chassis.size() == 1 && !local_port.empty(), "a name and one chassis");
  const JsonField& system = chassis.front().second;
  const JsonField port = first_of(interface["port"]);
  Heard heard{{.local_port = local_port, .neighbor = {.name = chassis.front().first}},
              !interface["via"].known() || interface["via"].text() == "LLDP"};
  identify(heard.entry, short_text(value_of(system["id"]).required()),
           short_text(value_of(port["id"]).required()), short_text(value_of(port["descr"])));
  bool forwards = false;
  for (const JsonField& capability : each_of(system["capability"])) {
    const std::string type = capability["type"].text();
    forwards = forwards || ((type == "Bridge" || type == "Router") && capability["enabled"].flag());
  }
  heard.entry.claim =
      claim_of(value_of(system["descr"]).text(), forwards, system["capability"].known());
  heard.entry.gbps = gbps_of_mau(value_of(first_of(port["auto-negotiation"])["current"]).text());
  heard.entry.bond = parse_number<std::uint32_t>(value_of(port["aggregation"]).text()).value_or(0);
  return heard;
}

std::vector<Heard> read_lldpd(const JsonField& lldp) {
  std::vector<Heard> all;
  for (const auto& [name, interface] : named_bodies(first_of(lldp)["interface"], "chassis")) {
    all.push_back(read_lldpd_neighbor(name, interface));
  }
  return all;
}

Heard read_arista_neighbor(const std::string& local_port, const JsonField& neighbor) {
  const JsonField port = neighbor["neighborInterfaceInfo"].required();
  LldpEntry entry{.local_port = local_port,
                  .neighbor = {.name = short_text(neighbor["systemName"])},
                  .gbps = gbps_of_mau(port["operMauType"].text()),
                  .bond = port["linkAggregationInterfaceId"].number<std::uint32_t>()};
  identify(entry, short_text(neighbor["chassisId"].required()),
           short_text(port["interfaceId"].required()), short_text(port["interfaceDescription"]));
  const JsonField can = neighbor["systemCapabilities"];
  entry.claim = claim_of(neighbor["systemDescription"].text(),
                         can["bridge"].flag() || can["router"].flag(), can.known());
  return {std::move(entry)};
}

std::vector<Heard> read_arista(const JsonField& neighbors) {
  std::vector<Heard> all;
  // Without "detail" it is a list, which has names but no chassis ids.
  if (neighbors.is_list()) {
    for (const JsonField& row : neighbors.items(kMaxLldpNeighbors)) {
      LldpEntry entry{.local_port = short_text(row["port"].required()),
                      .neighbor = {.name = short_text(row["neighborDevice"].required())}};
      identify(entry, "", short_text(row["neighborPort"].required()), "");
      all.push_back({std::move(entry)});
    }
    return all;
  }
  for (const std::string& port : neighbors.keys()) {
    neighbors.expect(!port.empty() && port.size() <= kMaxNameLength, "ports with short names");
    for (const JsonField& one : neighbors[port]["lldpNeighborInfo"].items(kMaxLldpNeighbors)) {
      all.push_back(read_arista_neighbor(port, one));
    }
  }
  return all;
}

/// A port may also hear a NIC's firmware, which gives no name, a BMC or a guest.
void keep_one_for_each_port(std::vector<Heard> all, LldpTable& table) {
  const auto merit = [](const Heard& heard) {
    return std::tuple(heard.by_lldp, !heard.entry.neighbor.name.empty(), heard.entry.claim);
  };
  std::ranges::stable_sort(all, [&](const Heard& a, const Heard& b) {
    if (a.entry.local_port == b.entry.local_port) return merit(b) < merit(a);
    if (natural_less(a.entry.local_port, b.entry.local_port)) return true;
    return !natural_less(b.entry.local_port, a.entry.local_port) &&
           a.entry.local_port < b.entry.local_port;
  });
  for (auto best = all.begin(); best != all.end();) {
    const auto end = std::find_if(best, all.end(), [&](const Heard& other) {
      return other.entry.local_port != best->entry.local_port;
    });
    const bool crowded = std::any_of(best, end, [&](const Heard& other) {
      const LldpNeighbor& own = best->entry.neighbor;
      return merit(other) == merit(*best) &&
             (short_host_name(other.entry.neighbor.name) != short_host_name(own.name) ||
              (own.name.empty() && other.entry.neighbor.chassis != own.chassis));
    });
    if (crowded) {
      table.crowded_ports.push_back(best->entry.local_port);
    } else {
      table.entries.push_back(std::move(best->entry));
    }
    best = end;
  }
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

}  // namespace

LldpTable parse_lldp_table(std::string_view text, const std::string& origin) {
  JsonField root(text, origin, kTableAdvice);
  // Arista's API wraps the answer.
  if (root.is_object() && root["result"].is_list()) root = first_of(root["result"]);
  root.expect(root.is_object() && (root["lldp"].known() || root["lldpNeighbors"].known()),
              "an LLDP neighbor table");
  LldpTable table{.origin = origin, .of_switch = !root["lldp"].known()};
  std::vector<Heard> all =
      table.of_switch ? read_arista(root["lldpNeighbors"]) : read_lldpd(root["lldp"]);
  root.expect(all.size() <= kMaxLldpNeighbors, "at most 4096 neighbors");
  keep_one_for_each_port(std::move(all), table);
  return table;
}

std::vector<LldpTable> load_lldp_tables(const std::string& folder) {
  std::vector<LldpTable> tables;
  for (const std::string& path : files_in(folder, ".json")) {
    LldpTable& table =
        tables.emplace_back(parse_lldp_table(read_text_file(path, kMaxLldpTableBytes), path));
    table.owner = std::filesystem::path(path).stem();
    if (!table.entries.empty() || !table.crowded_ports.empty()) continue;
    throw InputError(
        fmt::format("{}: the table is empty; see that the links of {} are up and that both ends "
                    "run LLDP, and save it again, or remove the file",
                    path, printable(table.owner)));
  }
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

}  // namespace railyard
