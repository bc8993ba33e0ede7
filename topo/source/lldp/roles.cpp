// Tells hosts from switches. A table does not say whose it is, and what a box claims to be is weak
// evidence: lldpd calls a host with containers a router, and a switch with no bridge a station.

#include <algorithm>
#include <map>
#include <tuple>

#include "topo/base/strings.h"
#include "topo/infer/wiring.h"
#include "topo/source/lldp/network.h"

namespace railyard::lldp {
namespace {

using inference::IdSet;
using inference::Tally;

/// Evidence counts up for a switch and down for a host. So much of it decides.
constexpr int kDecisive = 3;

bool starts_with_any(std::string_view word, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return word.starts_with(start); });
}

bool is_any_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

int evidence_of_name(std::string_view name) {
  bool of_switch = false;
  bool of_host = false;
  for (const std::string& word : words_in(name.substr(0, name.find('.')))) {
    of_switch = of_switch || starts_with_any(word, {"leaf", "spine", "switch", "superspine"}) ||
                is_any_of(word, {"sw", "tor", "core", "agg", "border"});
    of_host = of_host || starts_with_any(word, {"node", "host", "server", "login", "worker"}) ||
              is_any_of(word, {"gpu", "cpu", "dgx", "hgx", "cn", "compute", "localhost", "ubuntu"});
  }
  // As in gpu-leaf1.
  return of_switch ? 4 : of_host ? -4 : 0;
}

/// Both kinds of box have ports called eth0.
int evidence_of_port(std::string_view name) {
  const std::vector<std::string> words = words_in(name);
  if (name.find(':') != name.npos && name.find('/') == name.npos) return 0;
  if (name.find('/') != name.npos || words.empty()) return 1;
  if (starts_with_any(words[0], {"swp", "ethernet", "etp"})) return 1;
  return starts_with_any(words[0], {"en", "ib", "rdma", "roce", "mlx", "bond"}) ? -1 : 0;
}

class RoleJudge {
 public:
  explicit RoleJudge(Network& network)
      : boxes_(network.boxes), neighbors_(boxes_.size()), evidence_(boxes_.size()) {
    for (const Sighting& one : network.sightings) {
      neighbors_[one.from].push_back(one.to);
      neighbors_[one.to].push_back(one.from);
      evidence_[one.from] += evidence_of_port(one.entry->local_port);
      evidence_[one.to] += evidence_of_port(one.entry->neighbor.port);
    }
    for (IdSet& own : neighbors_) own = inference::to_id_set(std::move(own));
  }

  void run() {
    spread_from_hosts(true);
    weigh_evidence();
    spread_from_hosts(false);
    take_largest_series();
    spread_from_hosts(false);
    judge_the_rest();
  }

 private:
  bool is_open(std::uint32_t box) const {
    return boxes_[box].role == Role::Unknown && !neighbors_[box].empty();
  }

  /// A known node may be cabled straight to a host that is not known.
  void spread_from_hosts(bool cautious) {
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      const auto is_host = [&](std::uint32_t other) { return boxes_[other].role == Role::Host; };
      if (is_open(box) && std::ranges::count_if(neighbors_[box], is_host) > (cautious ? 1 : 0)) {
        boxes_[box].role = Role::Switch;
      }
    }
  }

  void weigh_evidence() {
    const bool claims_differ = std::ranges::count(boxes_, LldpClaim::Station, &Box::claim) > 0 &&
                               std::ranges::max(boxes_, {}, &Box::claim).claim > LldpClaim::Station;
    for (std::uint32_t i = 0; i < boxes_.size(); ++i) {
      Box& box = boxes_[i];
      int& evidence = evidence_[i];
      evidence = 5 * std::clamp(evidence, -1, 1) + evidence_of_name(box.name);
      if (box.claim == LldpClaim::SwitchSystem) evidence += 12;
      if (claims_differ && box.claim == LldpClaim::Forwarder) evidence += 2;
      if (claims_differ && box.claim == LldpClaim::Station) evidence -= 2;
      if (is_open(i) && std::abs(evidence) >= kDecisive) {
        box.role = evidence > 0 ? Role::Switch : Role::Host;
      }
    }
  }

  /// Unless more hosts are known already, they are the largest series of boxes with one kind of
  /// name and as many cables. Stations come first, and then boxes with a table.
  void take_largest_series() {
    using Series = std::tuple<int, std::string, std::size_t>;
    const auto series_of = [&](std::uint32_t box) {
      const int rank = (evidence_[box] < 0    ? 4
                        : evidence_[box] == 0 ? 2
                                              : 0) +
                       (boxes_[box].table != nullptr ? 1 : 0);
      return Series(rank, inference::name_stem(boxes_[box].name), neighbors_[box].size());
    };
    std::map<int, Tally<Series>> by_rank;
    std::size_t known = 0;
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].role == Role::Host && !neighbors_[box].empty()) ++known;
      if (!is_open(box)) continue;
      const Series series = series_of(box);
      by_rank[std::get<0>(series)].add(series);
    }
    if (by_rank.empty()) return;
    const Tally<Series>& candidates = by_rank.rbegin()->second;
    const Series largest = candidates.winner();
    if (candidates.votes().at(largest) <= known) return;
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (is_open(box) && series_of(box) == largest) boxes_[box].role = Role::Host;
    }
  }

  /// What is left hangs on leaves, as spines and other hosts both do, or lies beyond.
  void judge_the_rest() {
    std::unordered_set<std::string> host_stems;
    std::unordered_set<std::string> leaf_stems;
    std::vector<std::uint32_t> first_host(boxes_.size(), kNone);
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (boxes_[box].role != Role::Host) continue;
      host_stems.insert(inference::name_stem(boxes_[box].name));
      for (const std::uint32_t leaf : neighbors_[box]) {
        if (first_host[leaf] != kNone) continue;
        first_host[leaf] = box;
        leaf_stems.insert(inference::name_stem(boxes_[leaf].name));
      }
    }
    for (std::uint32_t box = 0; box < boxes_.size(); ++box) {
      if (!is_open(box)) continue;
      const std::string stem = inference::name_stem(boxes_[box].name);
      const bool named_as_hosts = host_stems.contains(stem) && !leaf_stems.contains(stem);
      const bool is_host = named_as_hosts || looks_like_host(box, first_host);
      boxes_[box].role = is_host ? Role::Host : Role::Switch;
      if (is_host) claim_leaves(box);
    }
  }

  void claim_leaves(std::uint32_t host) {
    for (const std::uint32_t leaf : neighbors_[host]) {
      if (is_open(leaf)) boxes_[leaf].role = Role::Switch;
    }
  }

  /// A spine joins the leaves of several groups, or all of those of the only one.
  bool looks_like_host(std::uint32_t box, const std::vector<std::uint32_t>& first_host) const {
    const IdSet& own = neighbors_[box];
    if (evidence_[box] > 0) return false;
    if (own.size() == 1) return true;
    Tally<std::uint32_t> groups;
    for (const std::uint32_t leaf : own) groups.add(first_host[leaf]);
    const std::uint32_t peer = groups.winner();
    if (peer != kNone) {
      return 2 * groups.votes().at(peer) > own.size() && own.size() < neighbors_[peer].size();
    }
    // A series of its own, as when only hosts have tables.
    return boxes_[box].table != nullptr && std::ranges::all_of(own, [&](std::uint32_t other) {
             return boxes_[other].table == nullptr;
           });
  }

  std::vector<Box>& boxes_;
  std::vector<IdSet> neighbors_;
  std::vector<int> evidence_;
};

}  // namespace

std::vector<std::string> words_in(std::string_view name) {
  std::string lower = to_lower(name);
  std::ranges::replace_if(
      lower, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  const std::vector<std::string_view> words = split(lower, " ");
  return {words.begin(), words.end()};
}

void assign_roles(Network& network) {
  if (!network.sightings.empty()) RoleJudge(network).run();
}

}  // namespace railyard::lldp
