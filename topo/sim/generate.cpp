#include "topo/sim/generate.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/sim/layouts.h"
#include "topo/sim/stand_in.h"

namespace railyard {
namespace {

constexpr const char* kVendorDescription = "MT4123 ConnectX6   Mellanox Technologies";
/// Chosen so that the storage leaves do not line up with usual group sizes.
constexpr std::size_t kNodesPerStorageLeaf = 13;

std::uint32_t groups_per_pod(const FabricSpec& spec) {
  return spec.layout == Layout::Torus ? spec.groups * spec.groups : spec.groups;
}

std::size_t checked_node_count(const FabricSpec& spec) {
  double nodes = static_cast<double>(spec.islands) * spec.pods * spec.groups * spec.nodes_per_group;
  if (spec.layout == Layout::Torus) nodes *= spec.groups;
  if (nodes == 0 || spec.rails == 0 || spec.planes == 0) {
    throw InputError("a fabric needs at least one island, pod, group, node, rail and plane");
  }
  const double hcas = static_cast<double>(spec.rails) + spec.storage_hcas;
  double all_nodes = nodes;
  for (const NodeTypeSpec& type : spec.types) all_nodes += type.nodes;
  const double devices = all_nodes * hcas * spec.planes + spec.management_hosts + spec.spare_leaves;
  if (all_nodes > kMaxNodes || devices > kMaxDevices || hcas * spec.planes > kMaxRails ||
      spec.gpus > kMaxGpusPerNode) {
    throw InputError(fmt::format(
        "that fabric is too large: the limits are {} nodes, {} devices, and {} HCAs and {} GPUs in "
        "a node",
        kMaxNodes, kMaxDevices, kMaxRails, kMaxGpusPerNode));
  }
  return static_cast<std::size_t>(nodes);
}

void check_types(const FabricSpec& spec) {
  std::set<std::string> names{"n", "mgmt"};
  for (const NodeTypeSpec& type : spec.types) {
    const auto is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
    if (type.name.empty() || type.name.size() > 32 || !std::ranges::all_of(type.name, is_letter) ||
        !names.insert(type.name).second) {
      throw InputError(fmt::format("a type needs a name of its own in lower-case letters, not '{}'",
                                   printable(type.name.substr(0, 40))));
    }
    if (type.nodes == 0 || type.rails == 0 || type.rails > spec.rails ||
        type.gpus > kMaxGpusPerNode) {
      throw InputError(
          fmt::format("type {} needs at least one node, 1 to {} rails, and at most {} GPUs",
                      type.name, spec.rails, kMaxGpusPerNode));
    }
    if (!type.share_leaves && spec.layout == Layout::Torus) {
      throw InputError(fmt::format(
          "a torus has no room for the groups of type {}; let it share leaves", type.name));
    }
  }
}

/// A node and the adapters that it has, in the order of their names.
struct MadeNode {
  std::string name;
  std::uint32_t gpus = 0;
  std::vector<std::uint32_t> adapters;
  /// The first so many of `adapters` serve the GPUs.
  std::uint32_t rails = 0;
  /// Further ports, each with the rail that it is next to.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> extras;
  bool reversed = false;
  bool degraded_nvlink = false;
};

/// A node's position is its place in the cabling; those of one group are consecutive.
class Generator {
 public:
  explicit Generator(const FabricSpec& spec)
      : spec_(spec), builder_(spec.speed), random_(spec.seed), numbers_(checked_node_count(spec)) {
    check_types(spec);
    std::iota(numbers_.begin(), numbers_.end(), 1);
    // std::shuffle may differ between standard libraries.
    for (std::size_t i = numbers_.size(); i > 1 && spec.shuffle_names; --i) {
      std::swap(numbers_[i - 1], numbers_[random_() % i]);
    }
  }

  GeneratedFabric run() && {
    for (std::uint32_t island = 0; island < spec_.islands; ++island) add_island(island);
    const std::uint32_t first_storage_device = builder_.size();
    if (spec_.storage_hcas > 0) add_storage_fabric();
    if (spec_.sharp) builder_.add_aggregation_nodes();
    builder_.add_planes(spec_.planes, first_storage_device, spec_.chip_links);
    for (const Fault& fault : spec_.faults) inject(fault);
    result_.inventories.resize(numbers_.size());
    for (std::size_t position = 0; position < numbers_.size(); ++position) {
      Inventory& inventory = result_.inventories[numbers_[position] - 1] =
          inventory_of(nodes_[position]);
      inventory.nvlink = stand_in_nvlink(position, spec_.domain_size);
      if (nodes_[position].degraded_nvlink) inventory.nvlink.state = NvlinkState::Degraded;
    }
    for (const MadeNode& node : others_) result_.inventories.push_back(inventory_of(node));
    for (ExpectedGroup& group : result_.groups) std::ranges::sort(group.nodes, natural_less);
    result_.fabric = std::move(builder_).finish();
    return std::move(result_);
  }

 private:
  std::string name_of(std::size_t position) const { return fmt::format("n{}", numbers_[position]); }

  std::uint32_t add_hca(const std::string& host, std::size_t number, std::uint32_t leaf) {
    std::string description = kVendorDescription;
    if (spec_.descriptions == Descriptions::Device) {
      description = fmt::format("{} mlx5_{}", host, number);
    } else if (spec_.descriptions == Descriptions::Numbered) {
      description = fmt::format("{} HCA-{}", host, number + 1);
    }
    const std::uint32_t adapter = builder_.add_adapter(std::move(description));
    builder_.cable(adapter, leaf);
    return adapter;
  }

  /// By rail, with kNoLeaf where a type of so many rails has none; or one for all rails.
  std::vector<std::uint32_t> add_leaves(std::uint32_t rails) {
    const std::string name = fmt::format("leaf-g{}", result_.groups.size() + 1);
    if (spec_.layout != Layout::FatTree && spec_.layout != Layout::RailOnly)
      return {builder_.add_switch(name)};
    std::vector<std::uint32_t> leaves(spec_.rails, kNoLeaf);
    for (std::uint32_t i = 0; i < rails; ++i) {
      const std::uint32_t rail = i * spec_.rails / rails;
      leaves[rail] = builder_.add_switch(fmt::format("{}-r{}", name, rail));
    }
    return leaves;
  }

  MadeNode add_node(const std::string& name, std::uint32_t rails, std::uint32_t gpus,
                    const std::vector<std::uint32_t>& leaves, ExpectedGroup& group) {
    MadeNode node{.name = name, .gpus = gpus, .rails = rails};
    for (std::uint32_t i = 0; i < rails; ++i) {
      node.adapters.push_back(add_hca(name, i, leaves[i * spec_.rails / rails % leaves.size()]));
    }
    group.nodes.push_back(name);
    return node;
  }

  std::vector<std::uint32_t> add_group(std::uint32_t island, std::uint32_t pod) {
    leaves_.push_back(add_leaves(spec_.rails));
    result_.groups.push_back({.island = island, .pod = island * spec_.pods + pod});
    for (std::uint32_t i = 0; i < spec_.nodes_per_group; ++i) {
      nodes_.push_back(add_node(name_of(nodes_.size()), spec_.rails, spec_.gpus, leaves_.back(),
                                result_.groups.back()));
    }
    return leaves_.back();
  }

  /// Comes after the first island's own groups, and adds any new ones to `pod`.
  void add_type(const NodeTypeSpec& type, std::vector<std::vector<std::uint32_t>>& pod) {
    for (std::uint32_t i = 0; i < type.nodes; ++i) {
      if (!type.share_leaves && i % spec_.nodes_per_group == 0) {
        pod.push_back(add_leaves(type.rails));
        result_.groups.emplace_back();
      }
      const std::size_t shared = i % leaves_.size();
      others_.push_back(
          add_node(type.name + std::to_string(i + 1), type.rails, type.gpus,
                   type.share_leaves ? leaves_[shared] : pod.back(),
                   type.share_leaves ? result_.groups[shared] : result_.groups.back()));
    }
  }

  void add_island(std::uint32_t island) {
    IslandLeaves leaves(spec_.pods);
    for (std::uint32_t pod = 0; pod < spec_.pods; ++pod) {
      for (std::uint32_t group = 0; group < groups_per_pod(spec_); ++group) {
        leaves[pod].push_back(add_group(island, pod));
      }
    }
    for (const NodeTypeSpec& type : spec_.types) {
      if (island == 0) add_type(type, leaves.front());
    }
    const std::string prefix = spec_.islands > 1 ? fmt::format("i{}-", island + 1) : "";
    const std::uint32_t top = join_leaves(builder_, spec_, leaves, prefix, random_);
    if (island == 0) add_spare_leaves(builder_, spec_, leaves);
    for (std::uint32_t host = 1; island == 0 && host <= spec_.management_hosts; ++host) {
      add_hca(fmt::format("mgmt{}", host), 0, top);
    }
  }

  void add_storage_fabric() {
    const std::uint32_t spine = builder_.add_switch("storage-spine");
    std::uint32_t leaf = 0;
    for (std::size_t position = 0; position < nodes_.size(); ++position) {
      if (position % kNodesPerStorageLeaf == 0) {
        leaf = builder_.add_switch(fmt::format("storage-{}", position / kNodesPerStorageLeaf + 1));
        builder_.cable(leaf, spine);
      }
      for (std::uint32_t i = 0; i < spec_.storage_hcas; ++i) {
        nodes_[position].adapters.push_back(add_hca(name_of(position), spec_.rails + i, leaf));
      }
    }
  }

  std::size_t position_of(const Fault& fault) const {
    const auto number = fault.node.starts_with('n')
                            ? parse_number<std::uint32_t>(std::string_view(fault.node).substr(1))
                            : std::nullopt;
    const auto position = std::ranges::find(numbers_, number.value_or(0));
    if (position == numbers_.end() || fault.rail >= spec_.rails) {
      throw InputError(
          fmt::format("there is no {}:{}; the nodes are n1 to n{} and the rails 0 to {}",
                      printable(fault.node), fault.rail, numbers_.size(), spec_.rails - 1));
    }
    return position - numbers_.begin();
  }

  std::uint32_t leaf_of(std::size_t group, std::uint32_t rail) const {
    const auto& leaves = leaves_[group % leaves_.size()];
    return leaves[rail % leaves.size()];
  }

  Port& uplink_of(std::uint32_t leaf) {
    for (Port& port : builder_.at(leaf).ports) {
      const bool up = builder_.at(port.peer).kind == DeviceKind::Switch;
      if (up && port.state != PortState::Down) return port;
    }
    throw InputError(builder_.at(leaf).description + " has no uplink to break");
  }

  void swap_cables(Port& a, Port& b) {
    std::swap(builder_.far_end(a).peer, builder_.far_end(b).peer);
    std::swap(a.peer, b.peer);
    std::swap(a.peer_port, b.peer_port);
    for (Port* port : {&a, &b}) {
      port->state = builder_.far_end(*port).state;
      port->rate = builder_.far_end(*port).rate;
    }
  }

  void move_cable(std::uint32_t adapter, std::uint32_t leaf) {
    const std::uint32_t spare = builder_.add_adapter("");
    builder_.cable(spare, leaf);
    swap_cables(builder_.at(adapter).ports[0], builder_.at(spare).ports[0]);
    builder_.unplug(builder_.at(spare).ports[0]);
  }

  void narrow(Port& port) { port.rate.lanes = builder_.far_end(port).rate.lanes = 1; }

  std::uint32_t add_extra_port(MadeNode& node, std::uint32_t rail, std::uint32_t leaf) {
    node.extras.emplace_back(add_hca(node.name, node.adapters.size() + node.extras.size(), leaf),
                             rail);
    return node.extras.back().first;
  }

  void inject(const Fault& fault) {
    const std::size_t position = position_of(fault);
    const std::size_t group = position / spec_.nodes_per_group;
    const std::uint32_t adapter = nodes_[position].adapters[fault.rail];
    const std::uint32_t leaf = leaf_of(group, fault.rail);
    Port& port = builder_.at(adapter).ports[0];
    switch (fault.kind) {
      case FaultKind::Slow:
        return narrow(port);
      case FaultKind::Dead:
        return builder_.unplug(port);
      case FaultKind::Inactive:
        if (port.state == PortState::Down) return;
        port.state = builder_.far_end(port).state = PortState::Init;
        return;
      case FaultKind::Swap:
        return swap_cables(
            port, builder_.at(nodes_[position].adapters[(fault.rail + 1) % spec_.rails]).ports[0]);
      case FaultKind::Stray:
        return move_cable(adapter, leaf_of(group + 1, fault.rail));
      case FaultKind::Unnamed:
        builder_.at(adapter).description = kVendorDescription;
        return;
      case FaultKind::MissingLeaf:
        for (Port& own : builder_.at(leaf).ports) builder_.unplug(own);
        return;
      case FaultKind::LostUplink:
        return builder_.unplug(uplink_of(leaf));
      case FaultKind::SlowUplink:
        return narrow(uplink_of(leaf));
      case FaultKind::ExtraPort:
        return narrow(builder_.at(add_extra_port(nodes_[position], fault.rail, leaf)).ports[0]);
      case FaultKind::DeadEnd:
        add_extra_port(nodes_[position], fault.rail,
                       builder_.add_switch(fmt::format("dead-end-{}", builder_.size())));
        return;
      case FaultKind::Renamed:
        builder_.at(adapter).description = fmt::format("{} ibp{}s0", fault.node, fault.rail);
        return;
      case FaultKind::ReversedGpus:
        nodes_[position].reversed = true;
        return;
      case FaultKind::DegradedNvlink:
        if (spec_.domain_size == 0) throw InputError("no node is in an NVLink domain");
        nodes_[position].degraded_nvlink = true;
        return;
    }
  }

  Hca hca_of(std::uint32_t adapter, std::size_t number) {
    const Device& device = builder_.at(adapter);
    HcaPort own{.guid = device.ports[0].guid,
                .link_layer = LinkLayer::InfiniBand,
                .state = PortState::Down};
    for (const Port& plane : device.ports) {
      if (plane.state == PortState::Down) continue;
      own.state = plane.state == PortState::Unknown ? PortState::Active : plane.state;
      own.gbps += gbps(plane.rate);
    }
    const std::string word = device.description.substr(device.description.find(' ') + 1);
    return {.name = word.starts_with("ibp") ? word : fmt::format("mlx5_{}", number),
            .guid = device.guid,
            .ports = {own}};
  }

  Inventory inventory_of(const MadeNode& node) {
    std::vector<Hca> hcas;
    hcas.reserve(node.adapters.size());
    for (const std::uint32_t adapter : node.adapters) hcas.push_back(hca_of(adapter, hcas.size()));
    Inventory inventory = stand_in_inventory(node.name, std::move(hcas), node.rails, node.gpus);
    for (const auto& [adapter, rail] : node.extras) {
      Hca hca = hca_of(adapter, inventory.hcas.size());
      hca.bus_id = fmt::format("{:04x}:0d:00.{}", rail, inventory.hcas.size() % 8);
      inventory.hcas.push_back(std::move(hca));
      for (Gpu& gpu : inventory.gpus) gpu.distances.push_back(gpu.distances[rail]);
    }
    if (node.reversed) std::ranges::reverse(inventory.gpus);
    return inventory;
  }

  const FabricSpec& spec_;
  FabricBuilder builder_;
  std::mt19937 random_;
  /// By position: the number in the node's name, and the node.
  std::vector<std::uint32_t> numbers_;
  std::vector<MadeNode> nodes_;
  /// Those of the other types.
  std::vector<MadeNode> others_;
  /// By group.
  std::vector<std::vector<std::uint32_t>> leaves_;
  GeneratedFabric result_;
};

}  // namespace

GeneratedFabric generate(const FabricSpec& spec) { return Generator(spec).run(); }

}  // namespace railyard
