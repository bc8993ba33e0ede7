#include "topo/sim/generate.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "topo/base/error.h"
#include "topo/base/size_limits.h"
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
  if (nodes == 0 || spec.rails == 0) {
    throw InputError("a fabric needs at least one island, pod, group, node and rail");
  }
  const double hcas = static_cast<double>(spec.rails) + spec.storage_hcas;
  if (nodes > kMaxNodes || nodes * hcas + spec.management_hosts > kMaxDevices || hcas > kMaxRails ||
      spec.gpus > kMaxGpusPerNode) {
    throw InputError(fmt::format(
        "that fabric is too large: the limits are {} nodes, {} devices, and {} HCAs and {} GPUs in "
        "a node",
        kMaxNodes, kMaxDevices, kMaxRails, kMaxGpusPerNode));
  }
  return static_cast<std::size_t>(nodes);
}

/// A seat is a node's place in the cabling; nodes of one group have consecutive seats.
class Generator {
 public:
  explicit Generator(const FabricSpec& spec)
      : spec_(spec), builder_(spec.speed), random_(spec.seed), numbers_(checked_node_count(spec)) {
    std::iota(numbers_.begin(), numbers_.end(), 1);
    // std::shuffle may differ between standard libraries.
    for (std::size_t i = numbers_.size(); i > 1 && spec.shuffle_names; --i) {
      std::swap(numbers_[i - 1], numbers_[random_() % i]);
    }
  }

  GeneratedFabric run() && {
    for (std::uint32_t island = 0; island < spec_.islands; ++island) add_island(island);
    if (spec_.storage_hcas > 0) add_storage_fabric();
    if (spec_.sharp) builder_.add_aggregation_nodes();
    for (const Fault& fault : spec_.faults) inject(fault);
    result_.inventories.resize(numbers_.size());
    for (std::size_t seat = 0; seat < numbers_.size(); ++seat) {
      result_.inventories[numbers_[seat] - 1] = inventory_of(seat);
    }
    result_.fabric = std::move(builder_).finish();
    return std::move(result_);
  }

 private:
  std::string name_of(std::size_t seat) const { return fmt::format("n{}", numbers_[seat]); }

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

  std::vector<std::uint32_t> add_group(std::uint32_t island, std::uint32_t pod) {
    const bool by_rail = spec_.layout == Layout::FatTree || spec_.layout == Layout::RailOnly;
    const std::string name = fmt::format("leaf-g{}", result_.groups.size() + 1);
    std::vector<std::uint32_t> leaves;
    for (std::uint32_t rail = 0; rail < (by_rail ? spec_.rails : 1); ++rail) {
      leaves.push_back(builder_.add_switch(by_rail ? fmt::format("{}-r{}", name, rail) : name));
    }
    ExpectedGroup group{.island = island, .pod = island * spec_.pods + pod};
    for (std::uint32_t i = 0; i < spec_.nodes_per_group; ++i) {
      group.nodes.push_back(name_of(adapters_.size()));
      auto& own = adapters_.emplace_back();
      for (std::uint32_t rail = 0; rail < spec_.rails; ++rail) {
        own.push_back(add_hca(group.nodes.back(), rail, leaves[rail % leaves.size()]));
      }
    }
    std::ranges::sort(group.nodes, natural_less);
    result_.groups.push_back(std::move(group));
    leaves_.push_back(leaves);
    return leaves;
  }

  void add_island(std::uint32_t island) {
    IslandLeaves leaves(spec_.pods);
    for (std::uint32_t pod = 0; pod < spec_.pods; ++pod) {
      for (std::uint32_t group = 0; group < groups_per_pod(spec_); ++group) {
        leaves[pod].push_back(add_group(island, pod));
      }
    }
    const std::string prefix = spec_.islands > 1 ? fmt::format("i{}-", island + 1) : "";
    const std::uint32_t top = join_leaves(builder_, spec_, leaves, prefix, random_);
    for (std::uint32_t host = 1; island == 0 && host <= spec_.management_hosts; ++host) {
      add_hca(fmt::format("mgmt{}", host), 0, top);
    }
  }

  void add_storage_fabric() {
    const std::uint32_t spine = builder_.add_switch("storage-spine");
    std::uint32_t leaf = 0;
    for (std::size_t seat = 0; seat < adapters_.size(); ++seat) {
      if (seat % kNodesPerStorageLeaf == 0) {
        leaf = builder_.add_switch(fmt::format("storage-{}", seat / kNodesPerStorageLeaf + 1));
        builder_.cable(leaf, spine);
      }
      for (std::uint32_t i = 0; i < spec_.storage_hcas; ++i) {
        adapters_[seat].push_back(add_hca(name_of(seat), spec_.rails + i, leaf));
      }
    }
  }

  std::size_t seat_of(const Fault& fault) const {
    const auto number = fault.node.starts_with('n')
                            ? parse_number<std::uint32_t>(std::string_view(fault.node).substr(1))
                            : std::nullopt;
    const auto seat = std::ranges::find(numbers_, number.value_or(0));
    if (seat == numbers_.end() || fault.rail >= spec_.rails) {
      throw InputError(
          fmt::format("there is no {}:{}; the nodes are n1 to n{} and the rails 0 to {}",
                      printable(fault.node), fault.rail, numbers_.size(), spec_.rails - 1));
    }
    return seat - numbers_.begin();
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

  void inject(const Fault& fault) {
    const std::size_t seat = seat_of(fault);
    const std::size_t group = seat / spec_.nodes_per_group;
    const std::uint32_t adapter = adapters_[seat][fault.rail];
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
        return swap_cables(port,
                           builder_.at(adapters_[seat][(fault.rail + 1) % spec_.rails]).ports[0]);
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
    }
  }

  Inventory inventory_of(std::size_t seat) {
    std::vector<Hca> hcas;
    for (const std::uint32_t adapter : adapters_[seat]) {
      const Device& device = builder_.at(adapter);
      const Port& port = device.ports[0];
      const PortState state = port.state == PortState::Unknown ? PortState::Active : port.state;
      hcas.push_back({.name = fmt::format("mlx5_{}", hcas.size()),
                      .guid = device.guid,
                      .ports = {{.guid = port.guid,
                                 .link_layer = LinkLayer::InfiniBand,
                                 .state = state,
                                 .gbps = state == PortState::Down ? 0 : gbps(port.rate)}}});
    }
    return stand_in_inventory(name_of(seat), std::move(hcas), spec_.rails, spec_.gpus);
  }

  const FabricSpec& spec_;
  FabricBuilder builder_;
  std::mt19937 random_;
  /// By seat: the number in the node's name, and its adapters.
  std::vector<std::uint32_t> numbers_;
  std::vector<std::vector<std::uint32_t>> adapters_;
  /// By group.
  std::vector<std::vector<std::uint32_t>> leaves_;
  GeneratedFabric result_;
};

}  // namespace

GeneratedFabric generate(const FabricSpec& spec) { return Generator(spec).run(); }

}  // namespace railyard
