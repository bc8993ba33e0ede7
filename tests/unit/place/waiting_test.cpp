#include "topo/place/waiting.h"

#include <gmock/gmock.h>

#include "tests/support/clusters.h"
#include "topo/place/end_guess.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;

/// Two groups of two nodes. n1 and n3 are busy, so a job of two nodes would save one hop by
/// waiting.
class Waiting : public ::testing::Test {
 protected:
  static constexpr Seconds kNow = 10'000;

  Waiting() {
    busy(1, 600);
    busy(3, 900);
    request.now = kNow;
    request.time_limit = 2000;
  }
  void busy(std::uint32_t node, Seconds seconds, GpuMask free = 0) {
    states[node].free_gpus = free;
    states[node].usable = free != 0;
    states[node].busy_until = std::min(kNow + seconds, kForever);
  }
  WaitVerdict decide(const Patience& patience = {}) {
    Placer placer(map);
    Placement available;
    EXPECT_TRUE(placer.place(request, states, available));
    WaitPlanner(placer).decide(settings, patience, request, states, available, decision);
    return decision.verdict;
  }

  WaitVerdict decide_since(Seconds since) {
    const WaitHold held{.since = since};
    return decide({.held = &held});
  }

  RailMap map = tree_map({{2, 2}});
  std::vector<NodeState> states = idle_states(map);
  Request request = job(2);
  PlaceSettings settings{.max_wait = 5000, .wait_factor = 0.5};
  WaitDecision decision;
};

TEST_F(Waiting, AJobWaitsForTheFirstBetterPlacement) {
  ASSERT_EQ(decide(), WaitVerdict::Wait);
  EXPECT_THAT(numbers(decision.planned), ElementsAre(0, 1));
  EXPECT_EQ(decision.hold.expected_at, kNow + 600);
  EXPECT_EQ(decision.hold.deadline, kNow + 3000);
}

TEST_F(Waiting, NotForOneThatComesLaterThanTheGainIsWorth) {
  request.time_limit = 1198;
  EXPECT_EQ(decide(), WaitVerdict::Start);
}

TEST_F(Waiting, NotWithoutATimeLimit) {
  request.time_limit = kForever;
  EXPECT_EQ(decide(), WaitVerdict::Start);
}

TEST_F(Waiting, NotForWhatIsDueAfterBackfillsWindow) {
  EXPECT_EQ(decide({.window = 600}), WaitVerdict::Wait);
  EXPECT_EQ(decide({.window = 599}), WaitVerdict::Start);
}

TEST_F(Waiting, LikelyEndsCountInPlaceOfTimeLimits) {
  busy(1, 5000), busy(3, 5000);
  const std::vector<Seconds> ends{0, kNow + 900, 0, kNow + 300};
  ASSERT_EQ(decide({.likely_ends = ends}), WaitVerdict::Wait);
  EXPECT_THAT(numbers(decision.planned), ElementsAre(2, 3));
  EXPECT_EQ(decision.hold.expected_at, kNow + 300);
}

TEST_F(Waiting, AJobKeepsTheFreePlannedNodesAndThoseThatItKeptBefore) {
  map = tree_map({{2, 1, 1, 1}});
  states = idle_states(map);
  busy(1, 600);
  for (const std::uint32_t spare : {2, 3, 4}) {
    const WaitHold held{.kept = {NodeId{0}, NodeId{spare}}, .since = kNow, .deadline = kNow + 700};
    ASSERT_EQ(decide({.held = &held}), WaitVerdict::Wait);
    EXPECT_EQ(decision.hold.kept, held.kept);
    EXPECT_EQ(decision.hold.deadline, held.deadline);
  }
  for (const int lent : {2, 3, 4}) states[lent].eligible = false;
  EXPECT_EQ(decide(), WaitVerdict::Start);
}

TEST_F(Waiting, NotPastTheCap) {
  request.time_limit = 1'000'000;
  ASSERT_EQ(decide(), WaitVerdict::Wait);
  EXPECT_EQ(decision.hold.deadline, kNow + 5000);
  for (const Seconds cap : {599, 0}) {
    settings.max_wait = cap;
    EXPECT_EQ(decide(), WaitVerdict::Start);
  }
}

TEST_F(Waiting, NotForNodesWithNoKnownEndOrThatItMayNotHave) {
  busy(1, kForever);
  states[3].eligible = false;
  EXPECT_EQ(decide(), WaitVerdict::Start);
}

TEST_F(Waiting, TheTimeAlreadyWaitedCountsTowardTheDeadline) {
  EXPECT_EQ(decide_since(kNow - 2400), WaitVerdict::Wait);
  EXPECT_EQ(decide_since(kNow - 2401), WaitVerdict::Start);
  busy(1, -50);
  EXPECT_EQ(decide_since(kNow - 2999), WaitVerdict::Wait);
  EXPECT_EQ(decide_since(kNow - 3000), WaitVerdict::Start);
}

TEST_F(Waiting, AClockThatWasSetBackDoesNotLengthenTheWait) {
  ASSERT_EQ(decide_since(kNow + 99'999), WaitVerdict::Wait);
  EXPECT_EQ(decision.hold.deadline, kNow + 3000);
}

TEST_F(Waiting, AnImpatientJobStarts) {
  EXPECT_EQ(decide({.mode = RailsMode::Now}), WaitVerdict::Start);
}

TEST_F(Waiting, ASmallerGainIsTakenWhenTheLargerComesTooLate) {
  map = tree_map({{3, 1}, {1}, {1}});
  states = idle_states(map);
  request = {.min_nodes = 3, .max_nodes = 3, .now = kNow, .time_limit = 600};
  // Three hops now; 7/3 with n3; 2 with n1; 2/3 with both; none with n2 too.
  busy(3, 100), busy(1, 800), busy(2, 5000);
  ASSERT_EQ(decide(), WaitVerdict::Wait);
  EXPECT_EQ(decision.hold.expected_at, kNow + 100);
  EXPECT_DOUBLE_EQ(decision.planned.cost.pair_hops, 7.0 / 3);
}

TEST_F(Waiting, AlignmentAndHealthAreWorthWaitingFor) {
  states[2].usable = states[2].eligible = false;
  request.gpus_per_node = 4;
  busy(0, kForever, 0x0f), busy(1, 600, 0xf0);
  ASSERT_EQ(decide(), WaitVerdict::Wait);
  EXPECT_THAT(decision.planned.gpus, ElementsAre(0x0f, 0x0f));

  states = idle_states(map);
  busy(2, 2500), busy(3, 2500);
  request.gpus_per_node = kAllGpus;
  map.nodes[0].ports[0].health = Health::Slow;
  ASSERT_EQ(decide(), WaitVerdict::Wait);
  EXPECT_THAT(numbers(decision.planned), ElementsAre(2, 3));
}

TEST_F(Waiting, StrictWaitsWithoutBoundUnlessNoIdealPlacementCanCome) {
  const Patience strict{.mode = RailsMode::Strict};
  busy(1, 1'000'000), busy(3, kForever);
  ASSERT_EQ(decide(strict), WaitVerdict::Wait);
  EXPECT_EQ(decision.hold.expected_at, kNow + 1'000'000);
  EXPECT_EQ(decision.hold.deadline, kForever);
  map.nodes[1].ports[0].health = Health::Dead;
  ASSERT_EQ(decide(strict), WaitVerdict::Wait);
  EXPECT_EQ(decision.hold.expected_at, kForever);
  states[3].eligible = false;
  EXPECT_EQ(decide(strict), WaitVerdict::Never);
}

TEST(WaitHold, LendsEachNodeOnlyUntilItIsNeeded) {
  using enum Access;
  const WaitHold hold{{NodeId{0}, NodeId{1}}, {NodeId{1}, NodeId{2}}, 0, 100, 1000};
  const auto access = [&](Loan loan, bool ahead, Seconds now) {
    std::vector<Access> marks(4, Open);
    hold.restrict(loan, ahead, now, marks);
    return marks;
  };
  EXPECT_THAT(access({100, 1000}, false, 0), ElementsAre(Lent, Lent, Lent, Open));
  EXPECT_THAT(access({101, 1000}, false, 0), ElementsAre(Closed, Closed, Lent, Open));
  EXPECT_THAT(access({100, 1001}, false, 0), ElementsAre(Lent, Closed, Closed, Open));
  EXPECT_THAT(access({}, true, 0), ElementsAre(Open, Closed, Closed, Open));
  EXPECT_THAT(access({}, false, 1000 + kHoldGrace), ElementsAre(Open, Closed, Closed, Open));
  EXPECT_THAT(access({}, false, 1001 + kHoldGrace), ElementsAre(Open, Open, Open, Open));
}

TEST(WaitHold, OnlyTheUsualCapYieldsToAJobThatWaitsAlone) {
  EXPECT_TRUE(within_idle_cap({}, {.idle = 90, .total = 100, .alone = true}));
  EXPECT_TRUE(within_idle_cap({}, {.idle = 10, .total = 100, .alone = false}));
  EXPECT_FALSE(within_idle_cap({}, {.idle = 11, .total = 100, .alone = false}));
  EXPECT_TRUE(within_idle_cap({.max_idle_percent = 25}, {.idle = 32, .total = 128, .alone = true}));
  EXPECT_FALSE(
      within_idle_cap({.max_idle_percent = 25}, {.idle = 33, .total = 128, .alone = true}));
  EXPECT_FALSE(within_idle_cap({.max_idle_percent = 0}, {.idle = 0, .total = 128, .alone = true}));
}

TEST(WaitHold, OnlyTheUsualCapIsHigherForAJobThatSavesDomains) {
  EXPECT_TRUE(within_idle_cap({}, {.idle = 33, .total = 100, .saves_domains = true}));
  EXPECT_FALSE(within_idle_cap({}, {.idle = 34, .total = 100, .saves_domains = true}));
  EXPECT_FALSE(
      within_idle_cap({.max_idle_percent = 10}, {.idle = 11, .total = 100, .saves_domains = true}));
}

TEST(EndGuess, GoesByTheJobsThatGotAsFarIntoTheirLimits) {
  EndGuess guess;
  for (int job = 0; job < 1000; ++job) guess.learn(10, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 6400) << "jobs that fail at once teach nothing";
  for (int job = 0; job < 100; ++job) guess.learn(1550, 6400);
  for (int job = 0; job < 25; ++job) guess.learn(4750, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 1600);
  EXPECT_EQ(guess.likely_end(1000, 65'000, 2000), 17'000);
  EXPECT_EQ(guess.likely_end(0, 6400, 2000), 4800);
  EXPECT_EQ(guess.likely_end(0, 6400, 5000), 6400);
  EXPECT_EQ(guess.likely_end(0, kForever, 5), kForever);
  for (int job = 0; job < 8000; ++job) guess.learn(6400, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 6400);
}

}  // namespace
}  // namespace railyard::testing
