// A generated fabric as it would be on Ethernet.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/infer.h"
#include "topo/sim/generate.h"

namespace railyard {
namespace {

std::string made_up_mac(std::uint64_t bits) {
  return fmt::format("02:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", bits >> 32 & 255, bits >> 24 & 255,
                     bits >> 16 & 255, bits >> 8 & 255, bits & 255);
}

std::string made_up_netdev(std::size_t hca, std::size_t plane) {
  return fmt::format("ens{0}f{1}np{1}", hca + 1, plane);
}

class EthernetMaker {
 public:
  EthernetMaker(const GeneratedFabric& generated, EthernetSpec spec)
      : fabric_(generated.fabric), spec_(spec), result_{.inventories = generated.inventories} {
    for (const Inventory& inventory : generated.inventories) {
      for (const Hca& hca : inventory.hcas) {
        owners_[hca.guid] = {inventory.node,
                             static_cast<std::size_t>(&hca - inventory.hcas.data())};
      }
    }
    for (const Device& device : fabric_.devices) {
      if (device.kind != DeviceKind::Adapter) continue;
      adapters_[device.guid] = &device;
      if (owners_.contains(device.guid)) continue;
      const std::string_view host = inference::read_description(device.description).host;
      if (host.empty()) throw InputError("on Ethernet there is no SHARP, and hosts have names");
      owners_[device.guid] = {std::string(host), 0};
    }
  }

  GeneratedEthernet run() && {
    std::map<std::string, LldpTable> hosts;
    for (const Device& device : fabric_.devices) {
      if (stays_infiniband(device)) continue;
      const bool is_switch = device.kind == DeviceKind::Switch;
      LldpTable& table = is_switch ? result_.switch_tables.emplace_back() : hosts[owner_of(device)];
      table.owner = table.origin = owner_of(device);
      for (const Port& port : device.ports) {
        if (passes_lldp(port)) table.entries.push_back(entry_of(device, port));
      }
    }
    for (auto& entry : hosts) result_.host_tables.push_back(std::move(entry.second));
    for (Inventory& inventory : result_.inventories) convert(inventory);
    if (spec_.infiniband_storage) result_.storage = storage_fabric();
    return std::move(result_);
  }

 private:
  static bool passes_lldp(const Port& port) { return port.state != PortState::Init; }

  bool stays_infiniband(const Device& device) const {
    const Device& one =
        device.kind == DeviceKind::Switch ? device : fabric_.devices[device.ports[0].peer];
    return spec_.infiniband_storage && one.description.starts_with("storage-");
  }

  Cabling storage_fabric() const {
    Cabling storage = fabric_;
    remove_cables(storage,
                  [this](const Device& one, const Port&) { return !stays_infiniband(one); });
    return storage;
  }

  std::string owner_of(const Device& device) const {
    if (device.kind != DeviceKind::Switch) return owners_.at(device.guid).first;
    std::string name = device.description;
    std::ranges::replace_if(
        name, [](char c) { return c == '/' || c == ' ' || c == '.'; }, '-');
    return name;
  }

  std::string port_of(const Device& device, std::uint16_t number) const {
    if (device.kind == DeviceKind::Switch) return fmt::format("swp{}", number);
    return made_up_netdev(owners_.at(device.guid).second, number - 1);
  }

  LldpEntry entry_of(const Device& device, const Port& port) const {
    const Device& peer = fabric_.devices[port.peer];
    const bool to_switch = peer.kind == DeviceKind::Switch;
    const std::string name = owner_of(peer);
    const std::string sender =
        to_switch && spec_.chassis_per_port ? name + port_of(peer, port.peer_port) : name;
    return {.local_port = port_of(device, port.number),
            .neighbor = {made_up_mac(index_of(guid_for_name(sender))), name,
                         port_of(peer, port.peer_port)},
            .port_mac = to_switch ? "" : made_up_mac(index_of(peer.guid) + port.peer_port),
            .claim = to_switch ? LldpClaim::Forwarder : LldpClaim::Station,
            .gbps = gbps(port.rate)};
  }

  void convert(Inventory& inventory) const {
    std::uint16_t planes = 1;
    for (const Hca& hca : inventory.hcas) {
      const auto adapter = adapters_.find(hca.guid);
      if (adapter != adapters_.end()) planes = std::max(planes, adapter->second->port_count);
    }
    for (std::size_t i = 0; i < inventory.hcas.size(); ++i) {
      const auto adapter = adapters_.find(inventory.hcas[i].guid);
      const Device* device = adapter == adapters_.end() ? nullptr : adapter->second;
      if (device != nullptr && stays_infiniband(*device)) continue;
      HcaPort& port = inventory.hcas[i].ports.front();
      port.link_layer = LinkLayer::Ethernet;
      port.state = device == nullptr ? PortState::Down : PortState::Active;
      const std::uint16_t cables = device == nullptr ? planes : device->port_count;
      port.netdev = cables > 1 ? fmt::format("bond{}", i) : made_up_netdev(i, 0);
      for (std::uint16_t plane = 0; plane < cables; ++plane) {
        const Port* cable = device == nullptr ? nullptr : find_port(*device, plane + 1);
        EthernetLink& link = port.links.emplace_back(EthernetLink{made_up_netdev(i, plane)});
        if (cable == nullptr) continue;
        link.up = true;
        link.gbps = gbps(cable->rate);
        if (passes_lldp(*cable)) link.neighbor = entry_of(*device, *cable).neighbor;
      }
    }
  }

  const Cabling& fabric_;
  EthernetSpec spec_;
  GeneratedEthernet result_;
  /// By an adapter's GUID: its host, and its position there.
  std::unordered_map<Guid, std::pair<std::string, std::size_t>> owners_;
  std::unordered_map<Guid, const Device*> adapters_;
};

}  // namespace

GeneratedEthernet to_ethernet(const GeneratedFabric& generated, EthernetSpec spec) {
  return EthernetMaker(generated, spec).run();
}

}  // namespace railyard
