#include "topo/place/node_choice.h"

#include <algorithm>
#include <tuple>

namespace railyard::placing {

NodeChooser::NodeChooser(const Geometry& geometry, const WiringTable& wiring, LotSearch& search)
    : geometry_(&geometry),
      wiring_(&wiring),
      search_(&search),
      levels_(geometry.order().size()),
      first_of_site_(geometry.sites().size()),
      position_(geometry.order().size()) {
  lots_.reserve(geometry.sites().size());
  merged_.reserve(geometry.sites().size());
  chosen_.reserve(geometry.order().size());
  for (const Site& site : geometry.sites()) {
    in_group_.resize(std::max(in_group_.size(), index_of(site.group) + 1));
    in_pod_.resize(site.pod + 1);
  }
}

bool NodeChooser::grade_candidates(GpuDemand demand) {
  const std::span<const Candidate> candidates = survey_->candidates();
  at_level_.fill(0);
  std::uint32_t best = 0;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const Candidate& candidate = candidates[i];
    const bool fits = has_all(candidate.pattern, demand.pattern);
    if (candidate.plain && !candidate.forced) {
      levels_[i] = fits ? 1 : kUnfit;
      best += fits ? 1 : 0;
      continue;
    }
    if (candidate.forced && !fits) return false;
    Level level = fits ? 0 : kUnfit;
    if (fits && !candidate.forced) {
      const NodeState& state = states_[index_of(candidate.node)];
      const Grade grade = GpuChooser(*wiring_, candidate.node, state).grade(demand);
      level = 1 + 2 * static_cast<Level>(grade.health) + (grade.split ? 1 : 0);
    }
    levels_[i] = level;
    ++at_level_[level];
  }
  at_level_[1] += best;
  return at_level_[0] <= count_;
}

/// Nodes up to level `forced` must be taken, and those up to `allowed` may be.
void NodeChooser::list_lots(Level forced, Level allowed) {
  const std::span<const Candidate> candidates = survey_->candidates();
  lots_.clear();
  for (std::uint32_t i = 0; i < candidates.size();) {
    const std::uint32_t site = candidates[i].site;
    Lot lot{.site = site, .pod = geometry_->sites()[site].pod};
    first_of_site_[site] = i;
    std::uint32_t part_used = 0;
    for (; i < candidates.size() && candidates[i].site == site; ++i) {
      lot.least += levels_[i] <= forced ? 1 : 0;
      lot.most += levels_[i] <= allowed ? 1 : 0;
      part_used += levels_[i] <= allowed && !candidates[i].idle ? 1 : 0;
    }
    if (lot.most == 0) continue;
    lot.preference = survey_->preference(site);
    const std::uint32_t wanted = std::min(count_, lot.most);
    if (in_part_ && wanted > part_used) lot.preference.broken = wanted - part_used;
    lots_.push_back(lot);
  }
}

bool NodeChooser::solve_lots() {
  std::uint32_t available = 0;
  for (const Lot& lot : lots_) available += lot.most;
  if (available < count_) return false;
  if (request_->segment > 1) return solve_segments();
  pair_hops_ = mean_hops(search_->solve(lots_, count_, rails_), count_, rails_);
  return true;
}

void NodeChooser::take_from_lots(Level allowed) {
  const std::span<const Candidate> candidates = survey_->candidates();
  const EndTimes ends(*request_);
  const auto fit = [&](std::uint32_t i) {
    const Candidate& candidate = candidates[i];
    const float overhang = candidate.idle ? 0 : ends.overhang(states_[index_of(candidate.node)]);
    return std::tuple(levels_[i], !candidate.plain, candidate.idle, overhang, candidate.free_gpus,
                      i);
  };
  chosen_.clear();
  for (const Lot& lot : lots_) {
    if (lot.take == 0) continue;
    const std::size_t before = chosen_.size();
    for (std::uint32_t i = first_of_site_[lot.site];
         i < candidates.size() && candidates[i].site == lot.site; ++i) {
      if (levels_[i] <= allowed) chosen_.push_back(i);
    }
    const auto begin = chosen_.begin() + before;
    std::nth_element(begin, begin + lot.take, chosen_.end(),
                     [&](std::uint32_t a, std::uint32_t b) { return fit(a) < fit(b); });
    chosen_.resize(before + lot.take);
  }
}

/// For a request with a shape of its own, which may rule out taking all the better nodes first.
bool NodeChooser::choose_within(Level allowed) {
  if (!request_->consecutive.empty()) return choose_run(allowed);
  list_lots(0, allowed);
  if (!solve_lots()) return false;
  if (request_->max_groups > 0 && groups_taken() > request_->max_groups &&
      !(keep_largest_groups() && solve_lots())) {
    return false;
  }
  take_from_lots(allowed);
  return true;
}

bool NodeChooser::choose(const Request& request, std::span<const NodeState> states,
                         const Survey& survey, GpuDemand demand, std::uint32_t count) {
  request_ = &request;
  states_ = states;
  survey_ = &survey;
  count_ = count;
  in_part_ = !survey.whole_nodes();
  rails_ = demand.pattern == 0 ? geometry_->all_rails() : wiring_->rails_of(demand.pattern);
  if (!grade_candidates(demand)) return false;
  Level needed = 0;
  for (std::uint32_t nodes = at_level_[0]; nodes < count; nodes += at_level_[needed]) {
    if (++needed == kUnfit) return false;
  }

  const bool shaped = request.segment > 1 || !request.consecutive.empty();
  exceeds_group_limit_ = false;
  if (shaped || request.max_groups > 0) {
    for (Level allowed = needed; allowed < kUnfit; ++allowed) {
      if (at_level_[allowed] > 0 && choose_within(allowed)) return true;
    }
    if (request.max_groups == 0 || !request.consecutive.empty()) return false;
    exceeds_group_limit_ = true;
  }
  const Level allowed = shaped ? kUnfit - 1 : needed;
  list_lots(shaped || needed == 0 ? 0 : needed - 1, allowed);
  if (!solve_lots()) return false;
  take_from_lots(allowed);
  return true;
}

}  // namespace railyard::placing
