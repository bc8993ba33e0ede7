#include <gtest/gtest.h>

#include "tests/unit/hints/site.h"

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
