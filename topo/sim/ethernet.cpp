#include "topo/sim/ethernet.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/description.h"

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
  explicit EthernetMaker(const GeneratedFabric& generated)
      : fabric_(generated.fabric), result_{.inventories = generated.inventories} {
    for (const Inventory& inventory : generated.inventories) {
      for (const Hca& hca : inventory.hcas) {
        seats_[hca.guid] = {inventory.node, static_cast<std::size_t>(&hca - inventory.hcas.data())};
      }
    }
    for (const Device& device : fabric_.devices) {
      if (device.kind != DeviceKind::Adapter) continue;
      adapters_[device.guid] = &device;
      if (seats_.contains(device.guid)) continue;
      const std::string_view host = inference::read_description(device.description).host;
      if (host.empty()) throw InputError("on Ethernet there is no SHARP, and hosts have names");
      seats_[device.guid] = {std::string(host), 0};
    }
  }

  GeneratedEthernet run() && {
    std::map<std::string, LldpTable> hosts;
    for (const Device& device : fabric_.devices) {
      const bool is_switch = device.kind == DeviceKind::Switch;
      LldpTable& table = is_switch ? result_.switch_tables.emplace_back() : hosts[owner_of(device)];
      table.owner = table.origin = owner_of(device);
      for (const Port& port : device.ports) {
        if (passes_lldp(port)) table.entries.push_back(entry_of(device, port));
      }
    }
    for (auto& entry : hosts) result_.host_tables.push_back(std::move(entry.second));
    for (Inventory& inventory : result_.inventories) convert(inventory);
    return std::move(result_);
  }

 private:
  static bool passes_lldp(const Port& port) { return port.state != PortState::Init; }

  std::string owner_of(const Device& device) const {
    if (device.kind != DeviceKind::Switch) return seats_.at(device.guid).first;
    std::string name = device.description;
    std::ranges::replace_if(
        name, [](char c) { return c == '/' || c == ' ' || c == '.'; }, '-');
    return name;
  }

  std::string port_of(const Device& device, std::uint16_t number) const {
    if (device.kind == DeviceKind::Switch) return fmt::format("swp{}", number);
    return made_up_netdev(seats_.at(device.guid).second, number - 1);
  }

  LldpEntry entry_of(const Device& device, const Port& port) const {
    const Device& peer = fabric_.devices[port.peer];
    const bool to_switch = peer.kind == DeviceKind::Switch;
    const std::string name = owner_of(peer);
    return {.local_port = port_of(device, port.number),
            .neighbor = {made_up_mac(index_of(guid_for_name(name))), name,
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
  GeneratedEthernet result_;
  /// By an adapter's GUID: its host, and its position there.
  std::unordered_map<Guid, std::pair<std::string, std::size_t>> seats_;
  std::unordered_map<Guid, const Device*> adapters_;
};

}  // namespace

GeneratedEthernet to_ethernet(const GeneratedFabric& generated) {
  return EthernetMaker(generated).run();
}

}  // namespace railyard
