#include "topo/hints/dead_rails.h"

#include <algorithm>
#include <bit>
#include <set>

#include "topo/base/bits.h"

namespace railyard {
namespace {

/// What traffic over the spines is worth beside traffic that stays on its leaf, as if they were
/// oversubscribed 2:1 or shared with other jobs. It is a choice, not a measurement.
constexpr double kSpineWorth = 0.5;

/// The model below is rough, and all-to-all traffic loses with every port, so a small gain is none.
constexpr double kLeastGain = 1.05;

using Ring = std::vector<const PlannedNode*>;

RailMask rails_left(const JobPlan& plan, const PlannedNode* node, RailMask dropped) {
  return first_bits(plan.rails.size()) & ~node->lacking & ~dropped;
}

/// As many as the poorest node has ports.
std::uint32_t channels_of(const JobPlan& plan, const Ring& ring, RailMask dropped) {
  std::uint32_t channels = plan.rails.size();
  for (const PlannedNode* node : ring) {
    channels = std::min(channels, count_bits(rails_left(plan, node, dropped)));
  }
  return channels;
}

/// In channels. Channel i uses each node's i-th port.
double ring_worth(const JobPlan& plan, const Ring& ring, RailMask dropped) {
  const std::uint32_t channels = channels_of(plan, ring, dropped);
  double crossings = 0;
  for (std::size_t i = 0; i < ring.size(); ++i) {
    RailMask from = rails_left(plan, ring[i], dropped);
    RailMask to = rails_left(plan, ring[(i + 1) % ring.size()], dropped);
    for (std::uint32_t channel = 0; channel < channels; ++channel, from &= from - 1, to &= to - 1) {
      if (plan.leaves[std::countr_zero(from)] != plan.leaves[std::countr_zero(to)]) ++crossings;
    }
  }
  return channels - (1 - kSpineWorth) * crossings / static_cast<double>(ring.size());
}

bool dropping_pays(const JobPlan& plan, const Ring& ring, RailMask dead) {
  if (plan.leaves.empty()) return true;
  if (std::ranges::count(plan.leaves, plan.leaves.front()) == std::ssize(plan.leaves)) return false;
  return channels_of(plan, ring, dead) == channels_of(plan, ring, 0) ||
         ring_worth(plan, ring, dead) > kLeastGain * ring_worth(plan, ring, 0);
}

}  // namespace

DeadRails find_dead_rails(const JobPlan& plan, std::span<const std::string> step) {
  DeadRails found{.none_left = plan.rails.empty(),
                  .whole_job = step.empty() || step.size() >= plan.nodes.size()};
  for (const DroppedRail& rail : plan.dropped) found.rails.push_back({rail.rail, rail.node});
  if (std::ranges::none_of(plan.nodes, &PlannedNode::dead)) return found;

  const std::set<std::string_view> in_step(step.begin(), step.end());
  Ring nodes;
  RailMask dead = 0;
  for (const PlannedNode& node : plan.nodes) {
    if (node.group.empty() || (!step.empty() && !in_step.contains(node.name))) continue;
    nodes.push_back(&node);
    dead |= node.dead;
  }
  if (dead == 0) return found;
  const bool drop = dropping_pays(plan, nodes, dead);
  found.dropped = drop ? dead : 0;
  found.none_left = channels_of(plan, nodes, found.dropped) == 0;
  for_each_bit(dead, [&](std::uint32_t rail) {
    const RailMask bit = bit_at(rail);
    const auto sick = std::ranges::find_if(
        nodes, [&](const PlannedNode* node) { return has_all(node->dead, bit); });
    found.rails.push_back({plan.rails[rail], (*sick)->name, drop, "", bit});
    for (const PlannedNode& node : plan.nodes) {
      const PlannedPort* port = port_on_rail(node, rail);
      if (port == nullptr) continue;
      found.rails.back().port = port->hca + ":" + std::to_string(port->number);
      break;
    }
  });
  return found;
}

void drop_rails(RailMask lacking, const std::vector<Hca>& hcas, DeadRails& dead, NodePorts& ports) {
  RailMask positions = 0;
  for (DeadRail& rail : dead.rails) {
    if (rail.bit == 0) continue;
    if (!has_all(lacking, rail.bit)) {
      const std::uint32_t position = count_bits((rail.bit - 1) & ~lacking);
      rail.port = ports.names[position];
      if (rail.dropped) positions |= bit_at(position);
      continue;
    }
    // Another node's name for it may mean something else here.
    if (std::ranges::count(ports.names, rail.port) + std::ranges::count(ports.others, rail.port) >
        0) {
      rail.port.clear();
    }
    for (const Hca& hca : hcas) {
      for (const HcaPort& port : hca.ports) {
        if (rail.dropped || is_working(port) || port_name(hca, port) != rail.port) continue;
        dead.down_here.push_back(rail.port);
      }
    }
  }
  leave_out(ports, positions);
}

}  // namespace railyard
