#include <fmt/core.h>

#include "topo/infer/findings.h"

namespace railyard::inference {
namespace {

/// The two ends of a lost link, and the neighbors of a lost switch, stay within this many links.
constexpr int kDetour = 3;

std::size_t working_cables(const WiredSwitch& one) {
  std::size_t cables = 0;
  for (const Bundle& bundle : one.bundles) cables += bundle.working;
  return cables;
}

IdSet switches_near(const Wiring& wiring, std::uint32_t from) {
  IdSet near{from};
  for (int step = 0; step < kDetour; ++step) {
    std::vector<std::uint32_t> wider = near;
    for (const std::uint32_t here : near) {
      for (const Bundle& bundle : wiring[here].bundles) wider.push_back(bundle.peer);
    }
    near = to_id_set(std::move(wider));
  }
  return near;
}

}  // namespace

void report_torus_gaps(const Survey& survey, Findings& findings) {
  const Wiring& wiring = survey.wiring;
  std::map<std::uint32_t, Tally<std::size_t>> usual;
  for (const WiredSwitch& one : wiring.switches) usual[one.subnet].add(working_cables(one));
  const auto is_short = [&](std::uint32_t i) {
    return survey.tiers.of[i] != 0 && survey.tiers.form[i].shape == Shape::Torus &&
           working_cables(wiring[i]) < usual[wiring[i].subnet].winner();
  };
  DisjointSets gaps(wiring.size());
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (!is_short(i)) continue;
    for (const std::uint32_t other : switches_near(wiring, i)) {
      if (is_short(other)) gaps.join(i, other);
    }
  }
  std::map<std::uint32_t, std::vector<std::string>> names;
  for (std::uint32_t i = 0; i < wiring.size(); ++i) {
    if (is_short(i)) names[gaps.find(i)].push_back(wiring[i].name);
  }
  for (const auto& [first, around] : names) {
    findings.push_back(
        {.kind = FindingKind::LostUplinks,
         .message = fmt::format("the torus has a gap at {}, which lack some of their {} cables; "
                                "reseat or replace the cables between them",
                                brief_list(around), usual[wiring[first].subnet].winner()),
         .switch_name = around.front()});
  }
}

}  // namespace railyard::inference
