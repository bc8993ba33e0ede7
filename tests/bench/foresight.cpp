// Anneals the groups of jobs whose starts and ends are fixed. foresight.py runs it, and says what
// it relaxes. Usage: bench-foresight groups|racks TRIALS_PER_JOB < schedule
//
// The schedule is numbers: a node's GPUs, the number of groups, and each one's nodes. Then for each
// job, in the order of the starts: start, end, GPU-hours, GPUs on a node, and nodes in each group.
// It prints the GPU-hours lost as given, and the least that it found.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "topo/place/cost.h"
#include "topo/place/request.h"

namespace railyard {
namespace {

/// Nodes or GPUs, by group. A fixed size makes the search several times as fast.
using Counts = std::array<std::int16_t, 32>;

/// The first heat, in mean losses of a job, and the share of it that is left at the end.
constexpr double kHottest = 30;
constexpr double kCooling = 0.01;

struct Job {
  double start = 0;
  double end = 0;
  double gpu_hours = 0;
  int gpus = 0;
  Counts nodes{};
  int size = 0;
  double ideal_hops = 0;
  double ideal_off_nvlink = 0;
  /// The GPUs that are free just before it starts.
  Counts free{};
};

double pair_hops(const Counts& nodes, int size) {
  const int squares = std::inner_product(nodes.begin(), nodes.end(), nodes.begin(), 0);
  return size == 1 ? 0 : 1.0 * (size * size - squares) / (size * (size - 1));
}

double off_nvlink(const Counts& nodes, int size) {
  int smallest = size;
  for (const int piece : nodes) smallest = piece > 0 ? std::min(smallest, piece) : smallest;
  return smallest == size ? 0 : 3 * kUsualCommunicationShare / smallest;
}

void add_times(Counts& sum, const Counts& counts, int times) {
  for (std::size_t group = 0; group < sum.size(); ++group) sum[group] += times * counts[group];
}

class Annealer {
 public:
  Annealer(const Counts& sizes, int node_gpus, bool racks, std::vector<Job> jobs)
      : sizes_(sizes),
        groups_(sizes.size() - std::ranges::count(sizes, 0)),
        racks_(racks),
        jobs_(std::move(jobs)) {
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
      job->size = std::reduce(job->nodes.begin(), job->nodes.end());
      const Counts ideal = most_compact(*job, sizes_);
      job->ideal_hops = pair_hops(ideal, job->size);
      job->ideal_off_nvlink = off_nvlink(ideal, job->size);
      lost_ += lost_on(*job, job->nodes);
      add_times(job->free, sizes_, node_gpus);
      for (auto other = jobs_.begin(); other != job; ++other) {
        if (other->end > job->start) add_times(job->free, other->nodes, -other->gpus);
      }
    }
  }

  double lost() const { return lost_; }

  /// Gives the least loss that it met.
  double anneal(std::size_t trials_per_job) {
    const std::size_t trials = trials_per_job * jobs_.size();
    const double hottest = kHottest * lost_ / static_cast<double>(jobs_.size());
    double least = lost_;
    for (std::size_t trial = 0; trial < trials && least > kHopTolerance; ++trial) {
      const double heat = hottest * std::pow(kCooling, 1.0 * trial / trials);
      try_move(random_() % jobs_.size(), heat * std::exponential_distribution()(random_));
      least = std::min(least, lost_);
    }
    return std::max(least, 0.0);
  }

 private:
  double lost_on(const Job& job, const Counts& nodes) const {
    const double hops = excess_hops(pair_hops(nodes, job.size), job.ideal_hops);
    const double split = excess_hops(off_nvlink(nodes, job.size), job.ideal_off_nvlink);
    return job.gpu_hours * (kLossAcrossSpines * hops + (racks_ ? split : 0));
  }

  /// The largest groups whole, and the rest in any that holds it. Racks are then evened out.
  Counts most_compact(const Job& job, const Counts& room) {
    Counts nodes{};
    for (int missing = job.size; missing > 0;) {
      std::size_t best = 0;
      int piece = 0;
      for (std::size_t i = 0, first = random_() % groups_; i < groups_; ++i) {
        const std::size_t group = (first + i) % groups_;
        if (nodes[group] > 0 || std::min<int>(missing, room[group]) <= piece) continue;
        best = group;
        piece = std::min<int>(missing, room[group]);
      }
      missing -= nodes[best] = piece;
      while (racks_ && missing == 0 && nodes[best] < room[best] &&
             nodes[best] + 1 < std::ranges::max(nodes)) {
        --*std::ranges::max_element(nodes);
        ++nodes[best];
      }
    }
    return nodes;
  }

  /// How many of the job's nodes each group could give. Empty if that is too few in all.
  std::optional<Counts> room_for(const Job& job, Counts free) const {
    for (std::size_t group = 0; group < groups_; ++group) {
      free[group] = std::min<int>(sizes_[group], free[group] / job.gpus);
    }
    if (std::reduce(free.begin(), free.end()) < job.size) return std::nullopt;
    return free;
  }

  /// Moves each node that has no room to the group that has gained the most.
  Counts displaced(Counts nodes, const Counts& room, Counts gained, int gpus) const {
    for (std::size_t from = 0; from < groups_; ++from) {
      for (; nodes[from] > room[from]; --nodes[from]) {
        std::size_t to = from;
        for (std::size_t group = 0; group < groups_; ++group) {
          if (nodes[group] < room[group] && (to == from || gained[group] > gained[to])) to = group;
        }
        ++nodes[to];
        gained[to] -= gpus;
      }
    }
    return nodes;
  }

  /// The job's best placement with less room in one of its groups, and at times in all.
  std::optional<Counts> shaken(const Job& job) {
    Counts free = job.free;
    std::size_t group = random_() % groups_;
    while (job.nodes[group] == 0) group = random_() % groups_;
    free[group] = random_() % 2 * (random_() % job.nodes[group]) * job.gpus;
    if (random_() % 8 == 0) {
      for (std::int16_t& gpus : free) gpus = random_() % (gpus + 1);
    }
    const std::optional<Counts> room = room_for(job, free);
    return room ? std::optional(most_compact(job, *room)) : std::nullopt;
  }

  /// Where the job goes when the groups have `gained` free GPUs. It moves only if it must or gains.
  std::optional<Counts> settled(const Job& job, const Counts& gained) {
    Counts free = job.free;
    add_times(free, gained, 1);
    const std::optional<Counts> room = room_for(job, free);
    if (!room) return std::nullopt;
    const Counts near = displaced(job.nodes, *room, gained, job.gpus);
    const double lost = lost_on(job, near);
    if (lost == 0) return near;
    const Counts compact = most_compact(job, *room);
    return lost_on(job, compact) < lost ? compact : near;
  }

  /// Shakes one job, and settles the later ones until every job that moved has ended. All of that
  /// stands if it loses no more than `tolerated`.
  void try_move(std::size_t first, double tolerated) {
    // From `first` on, each job's nodes and what the groups have gained before its start.
    std::vector<std::pair<Counts, Counts>> after;
    // By its end, what the move of each running job frees.
    std::multimap<double, Counts> moved;
    Counts gained{};
    double change = 0;
    for (std::size_t i = first; i == first || (i < jobs_.size() && !moved.empty()); ++i) {
      const Job& job = jobs_[i];
      for (; !moved.empty() && moved.begin()->first <= job.start; moved.erase(moved.begin())) {
        add_times(gained, moved.begin()->second, -1);
      }
      const std::optional<Counts> nodes = i == first ? shaken(job) : settled(job, gained);
      if (!nodes) return;
      after.emplace_back(*nodes, gained);
      if (*nodes == job.nodes) continue;
      change += lost_on(job, *nodes) - lost_on(job, job.nodes);
      Counts& freed = moved.emplace(job.end, Counts{})->second;
      add_times(freed, job.nodes, job.gpus);
      add_times(freed, *nodes, -job.gpus);
      add_times(gained, freed, 1);
    }
    if (change > tolerated) return;
    lost_ += change;
    for (std::size_t i = 0; i < after.size(); ++i) {
      jobs_[first + i].nodes = after[i].first;
      add_times(jobs_[first + i].free, after[i].second, 1);
    }
  }

  Counts sizes_;
  std::size_t groups_;
  bool racks_;
  std::vector<Job> jobs_;
  double lost_ = 0;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run gives the same
};

Counts read_counts(std::size_t groups) {
  Counts counts{};
  for (std::size_t group = 0; group < groups; ++group) std::cin >> counts.at(group);
  return counts;
}

}  // namespace
}  // namespace railyard

int main(int argc, char** argv) {
  using namespace railyard;
  if (argc != 3) return 2;
  int node_gpus = 0;
  std::size_t groups = 0;
  std::cin >> node_gpus >> groups;
  const Counts sizes = read_counts(groups);
  std::vector<Job> jobs;
  for (Job job; std::cin >> job.start >> job.end >> job.gpu_hours >> job.gpus;) {
    job.nodes = read_counts(groups);
    jobs.push_back(job);
  }
  Annealer annealer(sizes, node_gpus, std::string(argv[1]) == "racks", jobs);
  std::cout << annealer.lost() << ' ';
  std::cout << annealer.anneal(std::stoul(argv[2])) << '\n';
}
