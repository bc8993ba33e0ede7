#include "topo/infer/lost_cables.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

/// So many peers show a pattern well enough.
constexpr std::size_t kMostPeersCompared = 16;

/// Where most of the peers' cables on that port lead, among the switches that lack one.
std::uint32_t usual_far_switch(const Wiring& wiring, std::span<const std::uint32_t> peers,
                               std::uint16_t number,
                               const std::map<std::uint32_t, std::size_t>& lacking) {
  Tally<std::uint32_t> ends;
  for (const std::uint32_t peer : peers) {
    const Port* port = find_port(*wiring[peer].device, number);
    if (port != nullptr) ends.add(wiring.of_device[port->peer]);
  }
  const std::uint32_t usual = ends.winner(kNone);
  return lacking.contains(usual) && 2 * ends.votes().at(usual) > ends.total() ? usual : kNone;
}

// Cabling plans are regular: if a peer's cable on this port lands so many ports after its cable on
// another, so did ours. The answer counts only if that port of the far switch is empty.
std::optional<std::uint16_t> usual_far_port(const Wiring& wiring, std::uint32_t own,
                                            std::span<const std::uint32_t> peers,
                                            std::uint16_t number, std::uint32_t far) {
  Tally<int> guesses;
  for (const std::uint32_t peer : peers.first(std::min(peers.size(), kMostPeersCompared))) {
    const Port* theirs = find_port(*wiring[peer].device, number);
    if (theirs == nullptr || wiring.of_device[theirs->peer] != far) continue;
    for (const Port& ours : wiring[own].device->ports) {
      const Port* other = find_port(*wiring[peer].device, ours.number);
      if (other == nullptr || other->peer != ours.peer || wiring.of_device[ours.peer] == kNone)
        continue;
      guesses.add(ours.peer_port + theirs->peer_port - other->peer_port);
    }
  }
  const int guess = guesses.winner(0);
  const Device& device = *wiring[far].device;
  const bool likely = guess >= 1 && guess <= device.port_count &&
                      2 * guesses.votes().at(guess) > guesses.total() &&
                      find_port(device, guess) == nullptr;
  return likely ? std::optional<std::uint16_t>(guess) : std::nullopt;
}

}  // namespace

std::vector<LostCable> pair_lost_cables(const Wiring& wiring, std::uint32_t own,
                                        std::span<const std::uint32_t> peers,
                                        std::span<const std::uint16_t> idle,
                                        std::map<std::uint32_t, std::size_t> lacking) {
  std::vector<LostCable> cables;
  const auto pair_with = [&](LostCable& cable, std::uint32_t far) {
    cable.peer = wiring[far].name;
    cable.peer_port = usual_far_port(wiring, own, peers, cable.port.value_or(0), far);
    if (const auto entry = lacking.find(far); entry != lacking.end() && --entry->second == 0) {
      lacking.erase(entry);
    }
  };
  std::size_t unpaired = 0;
  for (const std::uint16_t number : idle) {
    LostCable& cable = cables.emplace_back(LostCable{.port = number});
    // A link that is not active still shows where it leads.
    const Port* linked = find_port(*wiring[own].device, number);
    const std::uint32_t far = linked != nullptr ? wiring.of_device[linked->peer]
                                                : usual_far_switch(wiring, peers, number, lacking);
    unpaired += far == kNone ? 1 : 0;
    if (far == kNone) continue;
    pair_with(cable, far);
    if (linked != nullptr) cable.peer_port = linked->peer_port;
  }
  if (lacking.size() == 1 && lacking.begin()->second == unpaired) {
    const std::uint32_t only = lacking.begin()->first;
    for (LostCable& cable : cables) {
      if (cable.peer.empty()) pair_with(cable, only);
    }
  }
  if (!idle.empty() && unpaired == 0) return cables;
  for (const auto& [far, count] : lacking) {
    std::fill_n(std::back_inserter(cables), count, LostCable{.peer = wiring[far].name});
  }
  return cables;
}

std::string lost_cables_text(std::span<const LostCable> cables,
                             const std::map<std::uint16_t, std::string>& port_words) {
  std::vector<std::string> pairs, ports, switches;
  for (const LostCable& cable : cables) {
    if (cable.port && !cable.peer.empty()) {
      pairs.push_back(fmt::format("on port {} to {}", port_words.at(*cable.port), cable.peer));
    } else if (cable.port) {
      ports.push_back(port_words.at(*cable.port));
    } else if (switches.empty() || switches.back() != cable.peer) {
      switches.push_back(cable.peer);
    }
  }
  if (!ports.empty()) {
    pairs.push_back((ports.size() == 1 ? "on port " : "on ports ") + brief_list(ports));
  } else if (!switches.empty()) {
    pairs.push_back("to " + brief_list(std::exchange(switches, {})));
  }
  std::string text = pairs.empty() ? "" : fmt::format(" {}", fmt::join(pairs, ", "));
  if (switches.empty()) return text;
  return text +
         fmt::format(
             " (the switches that lack a cable are {}, but which port led to which cannot be told)",
             brief_list(switches));
}

}  // namespace railyard::inference
