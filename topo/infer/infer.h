// From a fabric to its rail map. docs/discovery.md describes the steps.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "topo/infer/settings.h"
#include "topo/model/cabling.h"
#include "topo/model/inventory.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// A port of the scanning host through which no subnet was reached.
struct IdlePort {
  /// Such as "mlx5_3 port 1".
  std::string name;
  Guid guid{};
  /// It has a link, and the scan through it failed.
  bool linked = false;
  /// Where its cable was last seen, if that is known.
  Guid far_switch{};
  std::uint16_t far_port = 0;
};

/// What is known of a node's NVLink where it has no inventory.
struct NamedNvlinkReport {
  std::string node;
  NvlinkReport report;
};

/// What is known besides the fabric. All of it is optional.
struct InferInput {
  std::span<const Inventory> inventories;
  /// Names that replace descriptions, by the GUID of a switch, an adapter or an adapter's port.
  std::unordered_map<Guid, std::string> names;
  /// Slurm's node names. When given, only these hosts are nodes and they get these spellings.
  /// Those that the fabric lacks become findings, and other hosts that are cabled like them are
  /// left out with their faults.
  std::vector<std::string> nodes;
  /// From host name to node name, for those of Slurm's nodes whose NodeHostname differs.
  std::unordered_map<std::string, std::string> hostnames;
  /// The last map. Its group and rail names are kept, and its nodes that are now down keep their
  /// places, with every port Down. Its health marks and findings are not carried over, but for
  /// what recall_cables has brought back.
  const RailMap* previous = nullptr;
  InferSettings settings;
  std::vector<IdlePort> idle_ports;
  /// These replace what the inventories say.
  std::vector<NamedNvlinkReport> nvlink;
  /// Nodes that do not answer Slurm. Where only their own word tells of their ports, those are
  /// stale.
  std::unordered_set<std::string> unreachable;
};

/// The reason in RailMap::left_out for hosts that are cabled like the given nodes.
inline constexpr std::string_view kNotInSlurmYet = "Slurm does not have them yet";

/// Adds to what was scanned the cables of the previous map that nothing confirms or denies: those
/// of a subnet that the scan cannot see, and those on which LLDP has fallen silent. Their ports
/// will be stale. Call it once, before the links' health is judged and before infer_map, which
/// takes any cable that is still missing to be down.
void recall_cables(Cabling& scanned, const InferInput& input);

/// Takes time and memory about linear in the fabric's size. Leaves scanned_at at zero. Throws
/// InputError when the fabric has no usable node, so that a map is never empty. `remarks` gets a
/// sentence on the Ethernet switches that were taken for those of other networks.
RailMap infer_map(const Cabling& fabric, const InferInput& input = {},
                  std::vector<std::string>* remarks = nullptr);

/// Whether a map could be made of this fabric without its unseen subnets. Its ports are classified
/// only if the previous map has none of its leaves.
bool has_compute_ports(const Cabling& fabric, const InferInput& input);

// Fabrics that a topology file or a table of links lists: listing.cpp

/// Joins the listing with the input's inventories, which give the ports their GUIDs, rates and
/// states. A node that is listed whole has all of its compute ports on its leaf.
Cabling cable_listing(const Listing& listing, const InferInput& input);

/// The map of that cabling. Unless the input gives the nodes, all that are listed whole count.
RailMap infer_listed_map(const Listing& listing, InferInput input = {});

/// Of the map's working cables, the percentage that the switches of a listed `fabric` have no
/// longer. They are only counted, since a port's GUID is unknown until its node's first inventory.
double unlisted_percent(const RailMap& map, const Cabling& fabric);

// What descriptions and names say about hosts, switches and ports: identify.cpp
namespace inference {

/// Views into the description. Each is empty when it does not say.
struct Described {
  std::string_view host;
  std::string_view hca;
};

/// Reads "HOST" or "HOST DEVICE ...". A vendor's default names neither, and the name that a system
/// has before it is set up, such as localhost, is no host. Both parts hold only letters, digits and
/// ".-_".
Described read_description(std::string_view description);

/// Reads a name file's entry in the same way, but takes any host name at its word.
Described read_given_name(std::string_view name);

/// The word in a host's name, such as "login" or "ufm", that marks it as a server. Empty for none.
/// `name` is in small letters.
std::string_view server_word_in(std::string_view name);

/// The name in lower case without its digits, which is the same for gpu001 and GPU17.
std::string name_stem(std::string_view name);

/// The runs of letters in a name, in lower case.
std::vector<std::string> words_in(std::string_view name);

/// Whether a switch's or a port's name says that it is for management or storage.
bool says_management(std::string_view name);

}  // namespace inference
}  // namespace railyard
