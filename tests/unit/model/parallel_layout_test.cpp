#include "topo/model/parallel_layout.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "topo/base/error.h"

namespace railyard {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::vector<Axis> axes_of(const char* text, std::uint32_t nodes) {
  const ParallelLayout layout = parse_layout(text);
  const NodeGrid grid(&layout, nodes);
  return {grid.axes().begin(), grid.axes().end()};
}

TEST(ParallelLayout, ReadsWhatPeopleTypeAndWhatItWrites) {
  EXPECT_EQ(to_string(parse_layout(" TP=8, dp = 16 ,pp=4,")), "tp=8,dp=16,pp=4");
  const ParallelLayout layout = parse_layout("comm=0.35,tp=8,pp=4:2.1,cp=1,dp=16:1e9");
  EXPECT_EQ(layout.ranks(), 512);
  EXPECT_EQ(layout.communication_share, 0.35);
  EXPECT_EQ(parse_layout(to_string(layout)), layout);
}

TEST(ParallelLayout, NamesTheBadPart) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "expected dimensions"},
      {"comm=0.1", "expected dimensions"},
      {"tp8", "'tp8': expected NAME=SIZE"},
      {"tp=8,xp=2", "'xp=2': the names are"},
      {"dp=0", "whole number from 1"},
      {"dp=-2", "whole number from 1"},
      {"tp=8 dp=2", "whole number from 1"},
      {"dp=4294967298", "whole number from 1"},
      {"dp=2,dp=2", "given twice"},
      {"dp=auto,pp=auto", "only one size can be auto"},
      {"dp=2:5,pp=auto", "it needs a weight too"},
      {"dp=2:nan", "the weight"},
      {"dp=2:5,pp=2", "'pp=2': it needs a weight too"},
      {"dp=65536,pp=65536", "more than 67108864 ranks"},
      {"dp=2,comm=20", "from 0 to 1"},
      {"dp=2,comm=nan", "from 0 to 1"},
      {std::string(600, ','), "longer than 512"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse_layout(each.first); },
                ThrowsMessage<InputError>(HasSubstr(each.second)))
        << each.first;
  }
}

TEST(ParallelLayout, FitsEveryWayOfAskingForItsSizeAndNoOther) {
  const ParallelLayout layout = parse_layout("tp=8,dp=2,pp=2");
  for (const JobSize& size :
       {JobSize{.min_nodes = 4, .max_nodes = 4, .gpus_per_node = 8},
        JobSize{.min_nodes = 8, .gpus_per_node = 4, .tasks_per_node = 1},
        JobSize{.min_nodes = 4, .max_nodes = 4, .tasks = 4}, JobSize{.gpus = 32},
        JobSize{.gpus_per_task = 1, .tasks = 32}, JobSize{.gpus_per_node = 8, .tasks = 4},
        JobSize{.gpus_per_node = 8, .tasks = 32, .tasks_per_node = 8}}) {
    EXPECT_NO_THROW(require_fit(layout, size));
  }
  const std::pair<JobSize, const char*> unfit[] = {
      {{.min_nodes = 5, .max_nodes = 5, .gpus_per_node = 8},
       "32 ranks, but the job asks for 40 GPUs"},
      {{.gpus_per_node = 8}, "asks for 8 GPUs"},
      {{.gpus = 16}, "asks for 16 GPUs"},
      {{.min_nodes = 4, .gpus_per_task = 2, .tasks_per_node = 8}, "asks for 64 GPUs"},
      {{.min_nodes = 4, .max_nodes = 8, .gpus_per_node = 8}, "from 4 to 8 nodes"},
      {{.min_nodes = 3, .max_nodes = 3}, "among the job's 3 nodes"},
      {{.min_nodes = 4, .max_nodes = 4, .tasks = 16}, "asks for 16 tasks"},
      {{.gpus_per_node = 6, .tasks = 5}, "nodes of 6 GPUs"}};
  for (const auto& each : unfit) {
    EXPECT_THAT([&] { require_fit(layout, each.first); },
                ThrowsMessage<InputError>(HasSubstr(each.second)));
  }
}

TEST(ParallelLayout, AnOpenSizeIsWhatTheWorkingNodesLeave) {
  const ParallelLayout layout = parse_layout("tp=8,dp=Auto:9,pp=2:1");
  EXPECT_EQ(parse_layout(to_string(layout)), layout);
  for (const JobSize& size :
       {JobSize{.min_nodes = 6, .gpus_per_node = 8}, JobSize{.gpus = 48}, JobSize{.tasks = 48},
        JobSize{.min_nodes = 7, .gpus_per_node = 8, .spares = 1},
        JobSize{.min_nodes = 8, .gpus_per_task = 1, .tasks = 64, .spares = 2},
        JobSize{.min_nodes = 7, .tasks = 7, .spares = 1, .ranks_per_launcher = 8}}) {
    EXPECT_EQ(to_string(sized_for(layout, size)), "tp=8,dp=3:9,pp=2:1");
    EXPECT_NO_THROW(require_fit(layout, size));
  }
  EXPECT_NO_THROW(require_fit(layout, {.min_nodes = 6}));
  EXPECT_FALSE(sized_for(layout, {.min_nodes = 2}).fits(2));
  const JobSize odd{.min_nodes = 6, .gpus_per_node = 8, .spares = 1};
  EXPECT_THAT([&] { require_fit(layout, odd); },
              ThrowsMessage<InputError>(HasSubstr(
                  "a multiple of 16 ranks, but the job asks for 40 GPUs beside its spares")));
}

TEST(NodeGrid, HasTheDimensionsThatLeaveTheNodeHeaviestFirst) {
  EXPECT_THAT(axes_of("tp=8,dp=16,pp=4", 64),
              ElementsAre(FieldsAre(16, 1, Pattern::Ring, DoubleEq(10. / 11)),
                          FieldsAre(4, 16, Pattern::Pipeline, DoubleEq(1. / 11))));
  EXPECT_THAT(
      axes_of("tp=8,pp=4:1,dp=16:3", 64),
      ElementsAre(FieldsAre(16, 4, Pattern::Ring, 0.75), FieldsAre(4, 1, Pattern::Pipeline, 0.25)));
  // Four of a ring's members share each node's sending; half of an expert's peers are at home.
  EXPECT_THAT(
      axes_of("tp=2,dp=8:8,pp=3:6", 6),
      ElementsAre(FieldsAre(3, 2, Pattern::Pipeline, 0.75), FieldsAre(2, 1, Pattern::Ring, 0.25)));
  EXPECT_THAT(axes_of("ep=16:6,dp=2:1", 4), ElementsAre(FieldsAre(2, 1, Pattern::AllToAll, 0.75),
                                                        FieldsAre(2, 2, Pattern::Ring, 0.25)));
  EXPECT_THAT(axes_of("tp=8,dp=4", 5), ElementsAre(Axis{.size = 5}));
  EXPECT_THAT(axes_of("tp=8", 1), ElementsAre());
}

TEST(ParallelLayout, TheSpanIsTheFewestNodesThatNoTpOrEpGroupLeaves) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Parallelism> kinds{Parallelism::Tensor, Parallelism::Context, Parallelism::Expert,
                                   Parallelism::Data};
    std::shuffle(kinds.begin(), kinds.end(), random);
    ParallelLayout layout;
    for (const Parallelism kind : kinds)
      layout.dimensions.push_back({kind, 1 + static_cast<std::uint32_t>(random() % 4)});
    const std::uint32_t per_node = std::gcd(layout.ranks(), random() % 2 == 0 ? 4U : 6U);
    const std::uint32_t nodes = layout.ranks() / per_node;
    const auto holds = [&](std::uint32_t span) {
      std::uint32_t stride = 1;
      for (const Dimension& dimension : layout.dimensions) {
        const bool close =
            dimension.kind == Parallelism::Tensor || dimension.kind == Parallelism::Expert;
        for (std::uint32_t rank = 0; close && rank < layout.ranks(); ++rank) {
          const std::uint32_t leader = rank - rank / stride % dimension.size * stride;
          if (rank / per_node / span != leader / per_node / span) return false;
        }
        stride *= dimension.size;
      }
      return nodes % span == 0;
    };
    std::uint32_t least = 1;
    while (!holds(least)) ++least;
    EXPECT_EQ(tp_ep_span(layout, nodes), least) << to_string(layout) << " on " << nodes;
  }
}

}  // namespace
}  // namespace railyard
