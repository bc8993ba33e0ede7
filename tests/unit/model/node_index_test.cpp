#include "topo/model/map_queries.h"

#include <gtest/gtest.h>

namespace railyard {
namespace {

TEST(NodeIndex, FindsANameWhateverItsCaseOrDomainUnlessThatIsAmbiguous) {
  const std::vector<std::string> names{"gpu1", "GPU2.east", "gpu3.east", "gpu3.west", "10.0.0.1"};
  const NodeIndex index(names);
  EXPECT_EQ(index.find("GPU1.example.org"), NodeId{0});
  EXPECT_EQ(index.find("gpu2"), NodeId{1});
  EXPECT_EQ(index.find("gpu3.WEST"), NodeId{3});
  EXPECT_EQ(index.find("10.0.0.1"), NodeId{4});
  for (const char* other : {"gpu3", "gpu2.west", "gpu", "10", "10.0.0.2", ""}) {
    EXPECT_EQ(index.find(other), std::nullopt) << other;
  }
}

}  // namespace
}  // namespace railyard
