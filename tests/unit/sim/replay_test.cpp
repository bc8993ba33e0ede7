#include "topo/sim/replay.h"

#include <gmock/gmock.h>

#include "tests/support/clusters.h"
#include "topo/base/bits.h"
#include "topo/sim/replay_report.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Optional;

/// Jobs of one node fill two groups of two; n0 and n2 free up at 10 s, and n1 at 100 s.
const std::vector<ReplayJob> kScattered{{"a", 0, 10, 1000, 1, 8},
                                        {"b", 0, 100, 1000, 1, 8},
                                        {"c", 0, 10, 1000, 1, 8},
                                        {"d", 0, 900, 1000, 1, 8},
                                        {"e", 5, 50, 5000, 2, 8}};

const PlaceSettings kPatient{.wait_factor = 1};

TEST(Replay, WaitingTradesTimeForHops) {
  const RailMap map = tree_map({{2, 2}});
  const auto now = replay(map, kScattered, {Policy::Now});
  EXPECT_THAT(now[4].start, Optional(10));
  const ReplaySummary summary = summarize(map, kScattered, now, 8);
  EXPECT_EQ(summary.excess_pair_hops, 1);
  EXPECT_EQ(summary.mean_wait, 1);
  EXPECT_DOUBLE_EQ(summary.gpu_weighted_wait, 5 * 16 / 48.0);
  EXPECT_EQ(summary.utilization, 1);

  for (const Policy policy : {Policy::Auto, Policy::Strict, Policy::BlockModel}) {
    const JobOutcome later = replay(map, kScattered, {policy, kPatient})[4];
    EXPECT_THAT(later.start, Optional(100));
    EXPECT_EQ(later.cost.groups, 1);
    EXPECT_EQ(later.deferred, policy == Policy::BlockModel ? 0 : 90);
  }
}

TEST(Replay, ASlowedJobRunsLongerAndEachPolicyCountsWhatItLoses) {
  const RailMap map = tree_map({{2, 2}});
  const auto lost = [&](const ReplayOptions& options) {
    return summarize(map, kScattered, replay(map, kScattered, options), 8).lost;
  };
  EXPECT_DOUBLE_EQ(replay(map, kScattered, {Policy::Now})[4].duration, 50 * 1.003);
  EXPECT_EQ(replay(map, kScattered, {.policy = Policy::Now, .fixed_durations = true})[4].duration,
            50);
  EXPECT_NEAR(lost({Policy::Now}).total(), 16 * 50 * 0.003 / 3600, 1e-12);
  // Each of these leaves the job's 16 GPUs idle for 90 s, and then runs it in one group.
  for (const Policy policy :
       {Policy::Auto, Policy::Strict, Policy::BlockModel, Policy::SwitchesModel}) {
    const LostTime waited = lost({policy, kPatient});
    EXPECT_DOUBLE_EQ(waited.waiting, 16 * 90 / 3600.0);
    EXPECT_EQ(waited.slowed.total(), 0);
  }
  EXPECT_DOUBLE_EQ(lost({.policy = Policy::SwitchesModel, .switch_wait = 30}).waiting,
                   16 * 30 / 3600.0);
}

TEST(Replay, AJobThatOverrunsItsLimitIsNotWaitedFor) {
  std::vector<ReplayJob> jobs = kScattered;
  jobs[1].duration = jobs[3].duration = 9000;
  EXPECT_THAT(replay(tree_map({{2, 2}}), jobs, {Policy::Auto, kPatient})[4].start, Optional(1001));
}

TEST(Replay, TheBoundsOfThePluginHold) {
  const RailMap map = tree_map({{2, 2}});
  const auto start = [&](const ReplayOptions& options) {
    return replay(map, kScattered, options)[4].start;
  };
  EXPECT_THAT(start({.settings = {.wait_factor = 1, .max_idle_percent = 50}}), Optional(100));
  EXPECT_THAT(start({.settings = {.wait_factor = 1, .max_idle_percent = 49}}), Optional(10));
  EXPECT_THAT(start({.settings = kPatient, .window = 989}), Optional(10));
}

TEST(Replay, NoJobMissesItsDeadlineWhileOthersKeepToTheirLimits) {
  const RailMap map = tree_map({{4, 4, 4, 4}});
  std::mt19937 random(2);
  std::vector<ReplayJob> jobs(400);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Seconds run = 300 + random() % 3000;
    const auto limit = static_cast<Seconds>(run * (1 + random() % 4));
    jobs[i] = {"", 250.0 * i, 1.0 * run, limit, 1U << random() % 3, 4U << random() % 2};
  }
  const PlaceSettings settings{.max_wait = 1500, .wait_factor = 5, .max_idle_percent = 100};
  std::size_t waited = 0;
  for (const JobOutcome& outcome : replay(map, jobs, {.settings = settings, .depth = 400})) {
    EXPECT_LE(outcome.deferred, 1500);
    waited += outcome.deferred > 0 ? 1 : 0;
  }
  EXPECT_GT(waited, 20);
}

TEST(Replay, SaysWhoPays) {
  const RailMap map = tree_map({{2, 2}});
  const Delays delays = delays_of(kScattered, replay(map, kScattered, {Policy::Auto, kPatient}),
                                  replay(map, kScattered, {Policy::Now}));
  ASSERT_EQ(delays.waits.size(), 2);
  EXPECT_EQ(std::tuple(delays.waits[0].jobs, delays.waits[0].longest), std::tuple(4, 0));
  EXPECT_EQ(std::tuple(delays.waits[1].most_nodes, delays.waits[1].median), std::tuple(2, 95));
  EXPECT_DOUBLE_EQ(delays.deferred_share, 90 / 50.0);
  EXPECT_DOUBLE_EQ(delays.deferral_ratio_p95, 90 / 50.0);
  ASSERT_EQ(delays.latest.size(), 1);
  EXPECT_EQ(std::tuple(delays.latest[0].id, delays.latest[0].delay), std::tuple("e", 90));
}

TEST(Replay, AWaitingJobKeepsOnlyTheGpusThatItWouldHaveHad) {
  std::vector<ReplayJob> jobs = kScattered;
  jobs[4].gpus_per_node = 5;
  jobs.push_back({"beside", 20, 5, 60, 2, 3});
  jobs.push_back({"too large", 21, 5, 60, 1, 4});
  const auto outcomes = replay(tree_map({{2, 2}}), jobs, {Policy::Auto, kPatient});
  EXPECT_THAT(outcomes[4].start, Optional(100));
  EXPECT_THAT(outcomes[5].start, Optional(20));
  EXPECT_THAT(outcomes[6].start, Optional(100));
}

TEST(Replay, TwoJobsDoNotWaitForTheSameNodes) {
  // The first group is free at 100 s. Each of the others has one free node from 10 s on.
  std::vector<ReplayJob> jobs{{"", 0, 100, 100, 2, 8}};
  for (int node = 0; node < 8; ++node) jobs.push_back({"", 0, node % 2 ? 9e4 : 10, 90'000, 1, 8});
  jobs.push_back({"first", 11, 4000, 5000, 2, 8});
  jobs.push_back({"second", 12, 4000, 5000, 2, 8});
  const auto outcomes = replay(tree_map({{2, 2, 2, 2, 2}}), jobs, {Policy::Auto, kPatient});
  EXPECT_THAT(outcomes[9].start, Optional(100));
  EXPECT_THAT(outcomes[10].start, Optional(12));
}

TEST(Replay, StrictMeansTheBestThatTheIdleClusterHas) {
  RailMap map = tree_map({{2, 2}});
  for (const int node : {0, 2}) map.nodes[node].ports[0].health = Health::Dead;
  const std::vector<ReplayJob> jobs{{"strict", 0, 10, 60, 2, 8}};
  EXPECT_THAT(replay(map, jobs, {Policy::Strict})[0].nodes, ElementsAre(NodeId{1}, NodeId{3}));
}

TEST(Replay, TheIdealIsOnTheNodesThatHaveEnoughGpus) {
  RailMap map = tree_map({{2, 2}});
  for (const int node : {0, 2}) map.nodes[node].gpu_ports.resize(8);
  for (const int node : {1, 3}) map.nodes[node].gpu_ports.resize(4);
  const std::vector<ReplayJob> jobs{{"large", 0, 10, 60, 2, 8}};
  const JobOutcome outcome = replay(map, jobs, {Policy::Strict})[0];
  EXPECT_THAT(outcome.nodes, ElementsAre(NodeId{0}, NodeId{2}));
  EXPECT_EQ(outcome.cost.ideal_pair_hops, 1);
}

TEST(Replay, AJobThatCanNeverRunDoesNotClogTheQueue) {
  const std::vector<ReplayJob> jobs{{"huge", 0, 10, 60, 5, 8}, {"small", 1, 10, 60, 1, 8}};
  const auto outcomes = replay(tree_map({{2, 2}}), jobs, {.depth = 1});
  EXPECT_FALSE(outcomes[0].start);
  EXPECT_THAT(outcomes[1].start, Optional(1));
}

TEST(Replay, NoPolicyLosesAJobOrGivesAGpuTwice) {
  const RailMap map = tree_map({{4, 4}, {4, 4}});
  std::mt19937 random(1);
  std::vector<ReplayJob> jobs(150);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Seconds duration = 1 + random() % 200;
    jobs[i] = {"", 8.0 * i, 1.0 * duration, 2 * duration, 1U << random() % 4, 1U << random() % 4};
  }
  for (std::size_t policy = 0; policy < kPolicyNames.size(); ++policy) {
    const auto outcomes = replay(map, jobs, {static_cast<Policy>(policy), {.max_wait = 100}});
    std::vector<std::vector<std::pair<std::size_t, GpuMask>>> uses(map.nodes.size());
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      const double start = outcomes[i].start.value_or(-1);
      ASSERT_GE(start, jobs[i].submit) << kPolicyNames[policy];
      ASSERT_EQ(outcomes[i].nodes.size(), jobs[i].nodes);
      for (std::size_t rank = 0; rank < jobs[i].nodes; ++rank) {
        const GpuMask gpus = outcomes[i].gpus[rank];
        ASSERT_EQ(count_bits(gpus), jobs[i].gpus_per_node);
        for (const auto& [other, held] : uses[index_of(outcomes[i].nodes[rank])]) {
          const double since = outcomes[other].start.value_or(-1);
          ASSERT_TRUE((held & gpus) == 0 || since + outcomes[other].duration <= start ||
                      start + outcomes[i].duration <= since);
        }
        uses[index_of(outcomes[i].nodes[rank])].emplace_back(i, gpus);
      }
    }
  }
}

TEST(Workload, DrawsWhatPythonDraws) {
  // random.Random(1).random() starts 0.134, 0.847, 0.764, 0.255; random.Random(2), 0.956, 0.948,
  // 0.057, 0.085.
  const std::vector<TraceJob> trace(6, {.duration = 36000, .gpus = 8});
  std::vector<std::pair<Seconds, std::uint32_t>> drawn;
  for (const ReplayJob& job : make_workload(trace, {.skip = 2, .spread = 0.06}, 80, 8)) {
    drawn.emplace_back(job.time_limit / 3600, job.nodes);
  }
  EXPECT_THAT(drawn,
              ElementsAre(std::pair(16, 1), std::pair(36, 1), std::pair(34, 2), std::pair(20, 1)));
}

TEST(Workload, KeepsWhatTheTraceRecordsAndScalesArrivalsToTheLoad) {
  const std::vector<TraceJob> trace{{"a", 100, 50, 8, 4, 77}, {"b", 150, 1, 1}, {"c", 200, 20, 20}};
  const auto jobs = make_workload(trace, {.shortest = 2, .load = 0.5, .spread = 1}, 16, 8);
  ASSERT_EQ(jobs.size(), 2);
  EXPECT_EQ(std::tuple(jobs[0].nodes, jobs[0].gpus_per_node, jobs[0].time_limit),
            std::tuple(4, 2, 77));
  EXPECT_EQ(std::tuple(jobs[1].nodes, jobs[1].gpus_per_node), std::tuple(3, 7));
  EXPECT_EQ(jobs[1].submit, (50 * 8 + 20 * 21) / 8.0);
}

}  // namespace
}  // namespace railyard::testing
