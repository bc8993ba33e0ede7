#include "topo/slurm/client.h"

#include <gmock/gmock.h>

namespace railyard {
namespace {

TEST(TaskOutput, LeavesOutWhatPrologsPrintBeforeAndAmongTheLines) {
  const auto found = json_by_task(
      "from SrunProlog: hello\n 0: welcome\n 0: {a banner}\n 0: {\n10: welcome\n"
      " 0:   \"ports\": [\n 0:     {}]\n 1: {}\n 0: }\n");
  EXPECT_THAT(found, ::testing::ElementsAre(::testing::Pair(0, "{\n  \"ports\": [\n    {}]\n}\n"),
                                            ::testing::Pair(1, "{}\n")));
}

}  // namespace
}  // namespace railyard
