#include <gtest/gtest.h>

#include "tests/unit/hints/site.h"
#include "topo/base/hostlist.h"
#include "topo/hints/plan.h"

namespace railyard::testing {
namespace {

/// As "RANK FIRST", in a job whose rank order is n3, n1, n4, n2.
std::string step_place(const std::string& node, const std::string& step, bool ordered = false,
                       bool in_step = true) {
  static Site site({.groups = 2, .nodes_per_group = 3, .rails = 1, .gpus = 1});
  const std::string plan =
      encode_plan(plan_job(site.map, site.allocate({{"n3", 1}, {"n1", 1}, {"n4", 1}, {"n2", 1}})));
  const std::string list = "SLURM_STEP_NODELIST=" + step;
  const char* entries[] = {list.c_str(), ordered ? "SLURM_RAILYARD_ORDERED=1" : nullptr, nullptr};
  const Hints hints = task_hints({.node = node,
                                  .hcas = site.hcas(node),
                                  .plan = plan,
                                  .environment = Environment(entries),
                                  .in_step = in_step},
                                 {});
  EXPECT_EQ(hints.fault, "");
  std::string place;
  for (const auto& [name, value] : hints.variables) {
    if (name.starts_with("RAILYARD_STEP_")) place += (place.empty() ? "" : " ") + value;
  }
  return place;
}

/// Of a job whose order is a5,a2,a6,b4,b1,b3, as two rings of three, with the spares s2 and a1.
std::string order_beside_spares(std::string_view step) {
  JobPlan plan{.ordered = true, .spares = 2, .grid = {3, 2}};
  for (const std::string& name : expand_hostlist("a5,a2,a6,b4,b1,b3,s2,a1")) {
    plan.nodes.push_back({.name = name});
  }
  const std::vector<std::string> nodes = expand_hostlist(step);
  std::string text;
  for (const std::uint32_t at : step_order(decode_plan(encode_plan(plan)), nodes, true)) {
    text += nodes[at] + " ";
  }
  return text;
}

TEST(StepOrder, ASpareTakesAMissingNodesPlaceAndTheRingsStayWhole) {
  EXPECT_EQ(order_beside_spares("a[2,5-6],b[1,3-4]"), "a2 a6 a5 b1 b3 b4 ");
  EXPECT_EQ(order_beside_spares("a[2,5-6],b[3-4],s2"), "a2 a6 a5 s2 b3 b4 ");
  EXPECT_EQ(order_beside_spares("a[1-2,5-6],b[1,4]"), "a1 b4 b1 a6 a5 a2 ");
}

TEST(StepOrder, OtherSparesComeLastUnlessSlurmListsOneFirst) {
  EXPECT_EQ(order_beside_spares("a[2,5-6],b[1,3-4],s2"), "a2 a6 a5 b1 b3 b4 s2 ");
  EXPECT_EQ(order_beside_spares("a[1-2,5-6],b[1,3-4],s2"), "a1 a2 a6 b4 b1 b3 s2 a5 ");
}

TEST(StepVariables, CountOnlyTheStepsNodes) {
  EXPECT_EQ(step_place("n2", "n[1-4]"), "3 n3");
  EXPECT_EQ(step_place("n2", "n[1-2,4]"), "2 n1");
  EXPECT_EQ(step_place("n2", "n2"), "0 n2");
}

TEST(StepVariables, BeginAtSlurmsFirstNodeWhereTheTasksDo) {
  EXPECT_EQ(step_place("n3", "n[2-4]"), "0 n3");
  EXPECT_EQ(step_place("n3", "n[2-4]", true), "1 n2");
  EXPECT_EQ(step_place("n4", "n[2-4]", true), "2 n2");
}

TEST(StepVariables, FollowSlurmsOrderInAStepThatReachesBeyondThePlan) {
  EXPECT_EQ(step_place("n3", "n[1,3,6]"), "1 n1");
}

TEST(StepVariables, AreLeftOutWhereTheListIsNotThisSteps) {
  EXPECT_EQ(step_place("n2", "n[1-4]", false, false), "");
  EXPECT_EQ(step_place("n2", "n[3-4]"), "");
  EXPECT_EQ(step_place("n2", "n[1-"), "");
}

}  // namespace
}  // namespace railyard::testing
