#include "topo/hints/own_hardware.h"

#include <algorithm>

#include "topo/base/bits.h"
#include "topo/base/size_limits.h"

namespace railyard {
namespace {

std::string_view switch_above(const SwitchesAbove& switches, std::string_view device) {
  const auto found = switches.find(device);
  return found == switches.end() ? std::string_view() : found->second;
}

std::string_view hca_of_port(std::string_view port) { return port.substr(0, port.find(':')); }

/// The GPU's share of the working compute ports on its switch, in bus order. Empty if they are so
/// few that the map may have sent it elsewhere to load the ports evenly.
std::vector<std::string> ports_beside(const std::string& gpu, const HintRequest& request,
                                      const std::vector<std::string>& compute) {
  const PcieLayout& pcie = request.pcie;
  const std::string_view own = switch_above(pcie.gpu_switches, gpu);
  std::vector<std::pair<std::string_view, std::string>> near;
  for (const Hca& hca : request.hcas) {
    if (switch_above(pcie.switches, hca.name) != own) continue;
    for (const HcaPort& port : hca.ports) {
      std::string name = port_name(hca, port);
      if (is_working(port) && std::ranges::count(compute, name) > 0) {
        near.emplace_back(hca.bus_id, std::move(name));
      }
    }
  }
  std::ranges::sort(near);
  std::size_t before = 0;
  std::size_t gpus = 1;
  for (const auto& [other, at] : pcie.gpu_switches) {
    gpus += at == own && other != gpu ? 1 : 0;
    before += at == own && other < gpu ? 1 : 0;
  }
  const std::size_t even_load = (pcie.gpu_switches.size() + compute.size() - 1) / compute.size();
  if (gpus > near.size() * even_load) return {};
  const std::size_t first = before * near.size() / gpus;
  std::vector<std::string> share = {near[first].second};
  for (std::size_t i = first + 1; i < (before + 1) * near.size() / gpus; ++i) {
    share.push_back(near[i].second);
  }
  return share;
}

RailMask ports_of_gpus(const NodePorts& ports) {
  RailMask used = 0;
  for (const std::vector<std::size_t>& own : ports.gpu_ports) {
    for (const std::size_t port : own) used |= bit_at(port);
  }
  return used;
}

}  // namespace

RailMask take_back_ports(bool alone, RailMask lacking, DeadRails& dead, NodePorts& ports) {
  RailMask taken = 0;
  for (const auto& [rail, name] : ports.relinked) {
    const RailMask bit = bit_at(rail);
    if (!alone && has_all(dead.dropped, bit)) continue;
    taken |= bit;
    const std::size_t position = count_bits(first_bits(rail) & (~lacking | taken));
    ports.names.insert(ports.names.begin() + position, name);
    for (std::vector<std::size_t>& own : ports.gpu_ports) {
      for (std::size_t& port : own) port += port >= position ? 1 : 0;
    }
  }
  if (alone) {
    dead.dropped &= ~taken;
    std::erase_if(dead.rails, [&](const DeadRail& rail) { return (rail.bit & taken) != 0; });
  }
  return taken;
}

bool pair_by_switches(const HintRequest& request, bool any_rail, NodePorts& ports) {
  std::vector<std::string> compute = ports.names;
  if (any_rail && compute.size() + ports.others.size() <= kMaxRails) {
    compute.insert(compute.end(), ports.others.begin(), ports.others.end());
  }
  const std::size_t planned = ports.names.size();
  const RailMask used = ports_of_gpus(ports);
  const std::size_t gpus = std::min(ports.gpu_ports.size(), request.gpu_bus_ids.size());
  for (std::size_t gpu = 0; gpu < gpus; ++gpu) {
    std::vector<std::size_t>& own = ports.gpu_ports[gpu];
    const std::string& bus_id = request.gpu_bus_ids[gpu];
    const std::string_view at = switch_above(request.pcie.gpu_switches, bus_id);
    if (own.empty() || at.empty()) continue;
    if (switch_above(request.pcie.switches, hca_of_port(ports.names[own.front()])) == at) continue;
    const std::vector<std::string> share = ports_beside(bus_id, request, compute);
    if (!share.empty()) own.clear();
    for (const std::string& name : share) {
      if (std::erase(ports.others, name) > 0) ports.names.push_back(name);
      own.push_back(std::ranges::find(ports.names, name) - ports.names.begin());
    }
  }
  if (ports.names.size() == planned) return false;
  const RailMask replaced = used & ~ports_of_gpus(ports);
  for_each_bit(replaced, [&](std::uint32_t port) { ports.others.push_back(ports.names[port]); });
  leave_out(ports, replaced);
  return true;
}

}  // namespace railyard
