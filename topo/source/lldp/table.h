// LLDP neighbor tables, as lldpd and Arista's EOS print them. docs/formats.md describes the forms.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

inline constexpr std::size_t kMaxLldpTableBytes = 16U << 20;
inline constexpr std::size_t kMaxLldpNeighbors = 4096;

/// What a neighbor claims to be. A host that runs containers claims to forward too.
enum class LldpClaim : std::uint8_t { Nothing, Station, Forwarder, SwitchSystem };

/// One cable, as seen from the table's owner. All text is untrusted, and at most 255 bytes long.
struct LldpEntry {
  std::string local_port;
  /// MAC addresses are in lower case with colons. The port is known by its name if it gives one.
  LldpNeighbor neighbor;
  /// The far port's id, where that is a MAC address.
  std::string port_mac;
  LldpClaim claim = LldpClaim::Nothing;
  /// 0 where the neighbor does not say.
  double gbps = 0;
  /// The same for the far ports that are members of one bond, or else 0.
  std::uint32_t bond = 0;
  bool operator==(const LldpEntry&) const = default;
};

struct LldpTable {
  /// The host or switch that printed it.
  std::string owner;
  /// The file, for messages.
  std::string origin;
  /// Only a switch prints this form.
  bool of_switch = false;
  /// At most one for each local port, in their natural order.
  std::vector<LldpEntry> entries;
  /// Local ports that hear several neighbors, none of which stands out.
  std::vector<std::string> crowded_ports;
};

/// Leaves out what `owner` hears of itself. Throws InputError that names `origin` if the text is
/// cut short, foreign or beyond the limits.
LldpTable parse_lldp_table(std::string_view text, const std::string& origin,
                           std::string owner = "");

/// The table of NAME from NAME.json. Throws InputError as above, and also for a table with no
/// neighbor, which cannot tell dead cables from a silent lldpd.
LldpTable load_lldp_table(const std::string& path);

/// Every table of `folder`, by name in natural order.
std::vector<LldpTable> load_lldp_tables(const std::string& folder);

/// As `lldpcli -f json0 show neighbors details` prints it.
std::string to_lldp_json(const LldpTable& table);

/// Writes FOLDER/OWNER.json for each, and creates the folder.
void save_lldp_tables(const std::string& folder, std::span<const LldpTable> tables);

// This node's own LLDP neighbors.

/// Gives each of the inventory's Ethernet links the neighbor that `table` has on it.
void add_neighbors(Inventory& inventory, const LldpTable& table);

/// The same from the running lldpd, whose socket is the usual one if `socket` is empty. A node with
/// no RoCE link asks nothing. A failure is noted in the inventory's lldp_problem.
void ask_lldpd(Inventory& inventory, const std::string& socket);

}  // namespace railyard
