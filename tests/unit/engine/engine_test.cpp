// The engine against a Slurm that can be made to misbehave. tests/cluster has the real one.
#include "plugin/engine/engine.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>
#include <thread>

#include "tests/support/files.h"
#include "tests/support/maps.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Nodes have 8 GPUs and 32 CPUs. A running job holds the first 2 GPUs of one node.
struct FakeSlurm {
  struct Running {
    std::uint32_t node = 0;
    std::int64_t end = 0;
  };

  std::vector<std::string> names = {"n1", "n2", "n3", "n4", "n5", "n6"};
  std::map<std::uint32_t, Running> running;
  /// A proposal with one of these is turned down.
  std::set<std::uint32_t> refused;
  /// What Slurm picks from all the offered nodes, if it finds room.
  std::optional<std::vector<std::uint32_t>> own_choice{std::in_place};
  /// By node; 0 for none.
  std::vector<std::uint32_t> blocks = {1, 1, 1, 2, 2, 2};
  bool throws = false;
  std::atomic<bool> in_control = true;
  /// The names in each proposal, sorted and joined; "all" for the offered nodes.
  std::vector<std::string> asked;
  /// Of job 99.
  std::string comment;
  std::int64_t set_aside_until = 0;
  std::set<std::uint32_t> completing;
  /// By node: when a job that is ahead of all others is planned there.
  std::map<std::uint32_t, std::int64_t> planned;
  std::vector<std::uint32_t> answer;

  bool busy(std::uint32_t node) const {
    return std::ranges::any_of(running,
                               [node](const auto& job) { return job.second.node == node; });
  }
};

FakeSlurm* fake = nullptr;

std::uint32_t fake_nodes(void*, railyard_scope scope, railyard_node* out) {
  if (fake->throws) throw std::runtime_error("out of order");
  if (scope == RAILYARD_WITHHELD) return 0;
  for (std::uint32_t index = 0; index < fake->names.size(); ++index) {
    out[index] = {.index = index,
                  .cpus = 32,
                  .memory = 1000,
                  .fitting_gpus = 0xff,
                  .free_gpus = fake->busy(index) ? 0xfcU : 0xffU,
                  .gpu_count = 8};
  }
  return fake->names.size();
}

std::uint32_t fake_running(railyard_running_job* out, std::uint32_t room) {
  if (room < fake->running.size()) return fake->running.size();
  for (auto& [id, job] : fake->running) *out++ = {&job, id, 1, 0, job.end};
  return fake->running.size();
}

std::uint32_t fake_shares(void* job, railyard_share* out) {
  *out = {.index = static_cast<FakeSlurm::Running*>(job)->node, .cpus = 1, .memory = 1, .gpus = 3};
  return 1;
}

std::uint32_t fake_noted(railyard_noted_job* out, std::uint32_t room) {
  if (room > 0)
    *out = {.id = 99,
            .set_aside = fake->set_aside_until != 0,
            .comment = fake->comment.c_str(),
            .request = 1,
            .time_limit = 10000};
  return 1;
}

bool fake_stock(void*, const railyard_proposal* proposal, railyard_answer* answer) {
  answer->count = proposal->count;
  std::copy_n(proposal->nodes, proposal->count, answer->nodes);
  fake->answer.assign(proposal->nodes, proposal->nodes + proposal->count);
  std::ranges::sort(fake->answer);
  std::set<std::string> names;
  bool accepted = true;
  for (const std::uint32_t node : std::span(proposal->nodes, proposal->count)) {
    names.insert(fake->names[node]);
    accepted &= !fake->refused.contains(node);
  }
  fake->asked.push_back(names.empty() ? "all"
                                      : std::accumulate(names.begin(), names.end(), std::string()));
  if (!names.empty()) return accepted;
  if (!fake->own_choice) return false;
  answer->count = fake->own_choice->size();
  std::copy_n(fake->own_choice->begin(), answer->count, answer->nodes);
  return true;
}

std::uint32_t fake_blocks(void*, std::uint32_t* out) {
  std::copy(fake->blocks.begin(), fake->blocks.end(), out);
  return std::ranges::max(fake->blocks);
}

std::uint32_t fake_answered(void*, railyard_share* out) {
  for (const std::uint32_t node : fake->answer) *out++ = {.index = node, .cpus = 1, .memory = 1};
  return fake->answer.size();
}

bool fake_planned(void*, std::int64_t from, std::int64_t until, std::int64_t* starts) {
  for (const auto& [node, start] : fake->planned) {
    if (from <= start && start <= until) starts[node] = start;
  }
  return !fake->planned.empty();
}

constexpr railyard_slurm kFakeCalls = {
    .log = [](railyard_log_level, const char*) {},
    .in_control = []() -> bool { return fake->in_control; },
    .review = [] {},
    .node_count = []() -> std::uint32_t { return fake->names.size(); },
    .node_name = [](std::uint32_t index) { return fake->names[index].c_str(); },
    .read_nodes = fake_nodes,
    .read_blocks = fake_blocks,
    .read_running_jobs = fake_running,
    .read_shares = fake_shares,
    .ask_stock = fake_stock,
    .read_answered_shares = fake_answered,
    .may_wait = [](void*) { return true; },
    .can_keep = [](void*, const std::uint32_t*, std::uint32_t, std::int64_t) { return true; },
    .read_planned_starts = fake_planned,
    .read_noted_jobs = fake_noted,
    .claim_on = [](void*, std::uint32_t) { return RAILYARD_BINDING; },
    .set_aside = [](std::uint32_t, std::int64_t until) { fake->set_aside_until = until; },
    .tend_node = [](std::uint32_t node) { return fake->completing.contains(node); },
    .set_comment = [](std::uint32_t, const char* text) { fake->comment = text; },
    .add_variable = [](void*, const char*) {}};

/// The groups are n[1-3] and n[4-6].
class EngineTest : public ::testing::Test {
 protected:
  void SetUp() override {
    fake = &slurm_;
    dir_.write("railyard.conf", "StateDir=" + dir_.path() + "\nWaitFactor=1\nQOS=Rush MaxWait=0\n");
    save_map(dir_.path() + "/map.json", map_);
    engine_ =
        railyard_open(&kFakeCalls, (dir_.path() + "/slurm.conf").c_str(), dir_.path().c_str());
    while (railyard_state_of(engine_) != RAILYARD_ON) std::this_thread::yield();
  }
  void TearDown() override { railyard_close(engine_); }

  railyard_decision ask(std::uint32_t nodes, std::uint32_t gpus,
                        railyard_question question = RAILYARD_RUN_NOW) {
    slurm_.asked.clear();
    const std::string comment = slurm_.comment;
    const railyard_job job{.id = id_,
                           .question = question,
                           .now = now_,
                           .time_limit = 10000,
                           .backfill_window = 86400,
                           .request = 1,
                           .qos = qos_,
                           .topology = topology_,
                           .comment = comment.c_str(),
                           .min_nodes = nodes,
                           .max_nodes = nodes,
                           .gpus_per_node = gpus,
                           .memory_per_node = 1};
    const railyard_decision decision = railyard_select(engine_, &job);
    if (id_ == 99 && question == RAILYARD_RUN_NOW)
      slurm_.set_aside_until = decision.outcome == RAILYARD_WAIT ? decision.start : 0;
    return decision;
  }

  /// Job 99 waits for n1, and keeps n[2-3] and a node of the other group.
  void begin_to_wait() {
    slurm_.running = {{1, {0, 1100}}, {2, {3, 99000}}};
    ASSERT_EQ(ask(3, 8).outcome, RAILYARD_WAIT);
  }

  std::vector<std::uint32_t> due_at(std::int64_t now, bool plans_known = true) {
    const railyard_news news = railyard_review(engine_, now, plans_known);
    return {news.due, news.due + news.due_count};
  }

  const testing::ScratchDir dir_;
  RailMap map_ = testing::generated_map({.groups = 2, .nodes_per_group = 3});
  FakeSlurm slurm_;
  std::int64_t now_ = 1000;
  std::uint32_t id_ = 99;
  const char* qos_ = nullptr;
  railyard_topology topology_ = RAILYARD_TREE;
  railyard_engine* engine_ = nullptr;
};

TEST_F(EngineTest, TriesOtherNodesWhenSlurmTurnsDownASharedOne) {
  slurm_.running = {{1, {0, 5000}}, {2, {1, 5000}}};
  slurm_.refused = {0};
  EXPECT_EQ(ask(3, 2).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre("n1n2n3", "n4n5n6"));
}

TEST_F(EngineTest, LeavesTheChoiceToSlurmWhenAllIsTurnedDown) {
  slurm_.refused = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(ask(3, 2).outcome, RAILYARD_ACCEPT);
  EXPECT_EQ(slurm_.asked.back(), "all");
  EXPECT_LE(slurm_.asked.size(), 5U);
}

/// Each group is a block. Block's own choice for two nodes has n2, whose NVLink is degraded.
class BlocksTest : public EngineTest {
 protected:
  BlocksTest() {
    topology_ = RAILYARD_BLOCKS;
    map_.nodes[1].nvlink = Health::Slow;
    slurm_.own_choice = {0, 1};
  }
};

TEST_F(BlocksTest, BlockIsAskedFirstAndTheAcceptedQuestionIsTheLast) {
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre("all", "n1n3"));
}

TEST_F(BlocksTest, AJobThatBlockRefusesCostsOneQuestion) {
  slurm_.own_choice.reset();
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_REFUSE);
  EXPECT_THAT(slurm_.asked, ElementsAre("all"));
}

TEST_F(BlocksTest, BlocksOwnAnswerStandsWhenItTurnsDownEveryOffer) {
  slurm_.refused = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_EQ(slurm_.asked.back(), "all");
  EXPECT_LE(slurm_.asked.size(), 8U);
}

TEST_F(BlocksTest, NodesInNoBlockAreNeverOffered) {
  slurm_.blocks = {1, 1, 0, 0, 0, 0};
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre("all", "n1n2"));
}

TEST_F(BlocksTest, AnAnswerThatNeedsBusyGpusIsNotAskedForTwice) {
  slurm_.running = {{1, {0, 5000}}};
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre("all"));
}

TEST_F(BlocksTest, ForecastsAndOtherTopologiesAreLeftToSlurm) {
  for (const auto question : {RAILYARD_COULD_RUN, RAILYARD_WILL_RUN, RAILYARD_BACKFILL}) {
    EXPECT_EQ(ask(2, 8, question).outcome, RAILYARD_PASS);
  }
  topology_ = RAILYARD_OTHER_TOPOLOGY;
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_PASS);
}

TEST_F(EngineTest, PassesOnAnExceptionAndWorksAgainAfterIt) {
  slurm_.throws = true;
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_PASS);
  slurm_.throws = false;
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
}

TEST_F(EngineTest, FindsNodesByNameAfterTheyAreRenumbered) {
  ask(3, 8);
  slurm_.names = {"n6", "N1", "n5", "n2.example.org", "n4", "n3"};
  slurm_.running = {{1, {0, 5000}}};
  railyard_nodes_changed(engine_);
  ask(3, 8);
  EXPECT_THAT(slurm_.asked, ElementsAre("N1n2.example.orgn3"));
}

TEST_F(EngineTest, AWaitEndsAtItsDeadlineEvenIfTheBetterNodesAreLate) {
  begin_to_wait();
  EXPECT_THAT(slurm_.comment, HasSubstr("hosts=n[1-3]"));
  // The deadline is three of the job's time limits away.
  now_ = 1000 + 29999;
  EXPECT_EQ(ask(3, 8).start, 1000 + 30000);
  now_ = 1000 + 30000;
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
}

TEST_F(EngineTest, OtherJobsFindWhatAWaitingJobKeepsTakenAlsoAfterARestart) {
  begin_to_wait();
  EXPECT_THAT(slurm_.comment, HasSubstr("keeps=n[2-3,5] shares=255/1/1*3"));
  id_ = 100;
  qos_ = "rush";
  for (int start = 0; start < 2; ++start) {
    EXPECT_EQ(ask(2, 8).outcome, RAILYARD_REFUSE);
    EXPECT_EQ(ask(2, 8, RAILYARD_BACKFILL).start, 1100);
    EXPECT_EQ(ask(5, 8, RAILYARD_BACKFILL).start, 1000 + 10000);
    EXPECT_EQ(ask(3, 6).outcome, RAILYARD_ACCEPT);
    EXPECT_THAT(slurm_.asked, ElementsAre("n1n4n6"));
    TearDown();
    SetUp();
  }
}

TEST_F(EngineTest, AnAwaitedNodeIsTheWaitingJobsFromTheMomentThatItFallsIdle) {
  begin_to_wait();
  id_ = 100;
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_REFUSE);
  slurm_.running.erase(1);
  railyard_job_ended(engine_, 1, now_);
  EXPECT_EQ(ask(2, 8).outcome, RAILYARD_REFUSE);
  id_ = 99;
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre("n1n2n3"));
}

TEST_F(EngineTest, AWaitingJobLeavesTheNodesThatAJobAheadOfItIsPlannedOn) {
  begin_to_wait();
  slurm_.running.erase(1);
  ++now_;
  slurm_.planned = {{0, 2000}};
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
  EXPECT_THAT(slurm_.asked, ElementsAre(::testing::Not(HasSubstr("n1"))));
}

TEST_F(EngineTest, AJobThatWaitedUnderRelease1b01b17KeepsItsClock) {
  slurm_.comment =
      "railyard: waiting for a better placement: groups=1 pair_hops=0.000 ring_hops=0.000 "
      "aligned=yes ideal_hops=0.000 hosts=n[1-3] expected=1970-01-01T00:18:20Z "
      "deadline=1970-01-01T01:00:00Z since=1970-01-01T00:10:00Z now_groups=2 now_pair_hops=0.667 "
      "now_ring_hops=0.667 now_aligned=yes now_ideal_hops=0.000 v=1";
  begin_to_wait();
  EXPECT_THAT(slurm_.comment,
              HasSubstr("deadline=1970-01-01T01:00:00Z since=1970-01-01T00:10:00Z keeps=n["));
  now_ = 3600;
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
}

TEST_F(EngineTest, WhileBackfillPlansAWaitingJobIsDueOnlyAtItsDeadline) {
  begin_to_wait();
  EXPECT_THAT(due_at(1001), ElementsAre(99));
  EXPECT_THAT(due_at(1001, false), ElementsAre());
  EXPECT_EQ(slurm_.set_aside_until, 1100);
  EXPECT_THAT(due_at(1099, false), ElementsAre());
  EXPECT_EQ(slurm_.set_aside_until, 1104) << "or Slurm would see it, and close its partition";
  EXPECT_THAT(due_at(1000 + 29999, false), ElementsAre());
  EXPECT_EQ(slurm_.set_aside_until, 1000 + 30000);
  EXPECT_THAT(due_at(1000 + 30000, false), ElementsAre(99));
}

TEST_F(EngineTest, AWaitingJobSitsOutAnEpilogOnANodeThatItKeepsButNotOneThatHangs) {
  begin_to_wait();
  slurm_.completing = {0};
  EXPECT_THAT(due_at(1001), ElementsAre(99));
  slurm_.completing = {1};
  EXPECT_THAT(due_at(1001), ElementsAre());
  EXPECT_THAT(due_at(1000 + 30000), ElementsAre());
  EXPECT_EQ(slurm_.set_aside_until, 1000 + 30005);
  EXPECT_THAT(due_at(1000 + 30300), ElementsAre(99));
}

TEST_F(EngineTest, AWaitingJobGoesBackToTheQueueWhenSlurmLosesANodeThatItKeeps) {
  begin_to_wait();
  slurm_.names = {"n1", "n2", "n4", "n5", "n6"};
  railyard_nodes_changed(engine_);
  EXPECT_THAT(due_at(1001), ElementsAre());
  EXPECT_EQ(slurm_.set_aside_until, 0);
  EXPECT_THAT(slurm_.comment, HasSubstr("why=lost since=1970-01-01T00:16:40Z"));
}

TEST_F(EngineTest, AQosHasItsOwnBounds) {
  slurm_.running = {{1, {0, 1100}}, {2, {3, 99000}}};
  qos_ = "normal";
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_WAIT);
  qos_ = "rush";
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
}

TEST_F(EngineTest, LearnsThatJobsEndLongBeforeTheirLimits) {
  const auto fragment = [&] { slurm_.running = {{1, {0, 50'000}}, {2, {3, 990'000}}}; };
  fragment();
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
  for (std::uint32_t job = 10; job < 40; ++job) {
    slurm_.running = {{job, {0, 10'000}}};
    ++now_;
    ask(1, 1);
    railyard_job_ended(engine_, job, now_);
  }
  ++now_;
  fragment();
  EXPECT_EQ(ask(3, 8).outcome, RAILYARD_WAIT);
}

TEST_F(EngineTest, BackfillAloneNeverStartsTheClockOfAWait) {
  slurm_.running = {{1, {0, 1100}}, {2, {3, 99000}}};
  const railyard_decision decision = ask(3, 8, RAILYARD_BACKFILL);
  EXPECT_EQ(decision.outcome, RAILYARD_ACCEPT);
  EXPECT_EQ(decision.start, 0);
  EXPECT_EQ(slurm_.comment, "");
}

TEST_F(EngineTest, RefusesWithoutAskingWhenTooFewGpusAreFree) {
  slurm_.running = {{1, {0, 5000}}};
  EXPECT_EQ(ask(6, 8).outcome, RAILYARD_REFUSE);
  EXPECT_THAT(slurm_.asked, ElementsAre());
}

TEST_F(EngineTest, KeepsNothingOfJobsThatHaveEnded) {
  std::uint32_t id = 0;
  const auto heap_after_jobs = [&](int count) {
    for (int i = 0; i < count; ++i, ++now_) {
      slurm_.comment.clear();
      EXPECT_EQ(ask(1, 2).outcome, RAILYARD_ACCEPT);
      FakeSlurm::Running& held = slurm_.running[++id] = {0, now_ + 10};
      const railyard_job job{.id = id, .now = now_};
      const railyard_running_job running{&held, id, 1, now_, held.end};
      railyard_job_started(engine_, &job, &running);
      railyard_job_ended(engine_, id, now_);
      slurm_.running.clear();
    }
    return mallinfo2().uordblks;
  };
  const std::size_t warm = heap_after_jobs(100);
  if (warm == 0) GTEST_SKIP() << "a sanitizer has replaced malloc";
  // The least that a job could leak is 32 bytes. The loader's thread comes and goes in this sum.
  EXPECT_LT(heap_after_jobs(5000), warm + 16 * 5000);
}

TEST_F(EngineTest, ServesSeveralThreadsWhileMapsAreSwapped) {
  ask(3, 8);
  ASSERT_THAT(slurm_.asked, ElementsAre("n1n2n3"));
  for (RailPort& port : map_.nodes[0].ports) port.health = Health::Slow;
  for (RailPort& port : map_.nodes[1].ports) port.health = Health::Slow;
  save_map(dir_.path() + "/map.json", map_);
  std::atomic<bool> done = false;
  std::thread other([&] {
    while (!done) {
      railyard_nodes_changed(engine_);
      railyard_job_ended(engine_, 7, 0);
      std::this_thread::yield();
    }
  });
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  do {
    EXPECT_EQ(ask(3, 8).outcome, RAILYARD_ACCEPT);
  } while (slurm_.asked.back() != "n4n5n6" && std::chrono::steady_clock::now() < deadline);
  done = true;
  other.join();
  EXPECT_THAT(slurm_.asked, ElementsAre("n4n5n6"));
}

}  // namespace
}  // namespace railyard
