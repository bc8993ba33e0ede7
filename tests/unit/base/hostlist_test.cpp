#include "topo/base/hostlist.h"

#include <gmock/gmock.h>

#include <random>

#include "topo/base/error.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;

TEST(Hostlist, ExpandsRangesWithTheirPadding) {
  EXPECT_THAT(expand_hostlist("gpu[008-010,12],login"),
              ElementsAre("gpu008", "gpu009", "gpu010", "gpu12", "login"));
}

TEST(Hostlist, ExpandsSeveralRangesInOneName) {
  EXPECT_THAT(expand_hostlist("r[1-2]n[9-10]-ib"),
              ElementsAre("r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"));
}

TEST(Hostlist, TakesWhiteSpaceAsPeopleTypeIt) {
  EXPECT_THAT(expand_hostlist(" a1, a2\r\n\ta[3, 5 - 6],\n"),
              ElementsAre("a1", "a2", "a3", "a5", "a6"));
}

TEST(Hostlist, RefusesBadSyntaxAndHugeLists) {
  for (const char* text : {"n[1-", "n1]", "n[]", "n[3-1]", "n[a]", "n[1[2]]", "n[-1]", "n\x1b",
                           "n[0-99999999999]", "a[1-9999]b[1-9999]c[1-9999]"}) {
    EXPECT_THROW(expand_hostlist(text), InputError) << text;
  }
}

TEST(Hostlist, CompressesRunsAndKeepsTheOrder) {
  const std::vector<std::string> names{"n9", "n10", "n3", "login", "g01", "g02", "n4"};
  EXPECT_EQ(compress_hostlist(names), "n[9-10,3],login,g[01-02],n4");
}

TEST(Hostlist, ExpandingUndoesCompressing) {
  std::mt19937 random(1);
  const std::vector<std::string> stems{"n", "n0", "n00", "a-1-", "x"};
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> names(random() % 12);
    for (std::string& name : names) {
      name = stems[random() % stems.size()];
      if (random() % 8 != 0) name += std::to_string(7 + random() % 5);
    }
    EXPECT_EQ(expand_hostlist(compress_hostlist(names)), names);
  }
}

}  // namespace
}  // namespace railyard
