#include "topo/store/inventory_json.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Inventory full_inventory(const std::string& node) {
  const Attachment attachment{1, "0-15", {2.5, 8}, {32, 16}, {"0000:3a:00.0"}};
  const HcaPort port{2, Guid{0xfedcba9876543210}, LinkLayer::Ethernet, PortState::Init, 2.5};
  return {node,
          {{"0000:3b:00.0", {PciDistance::PXB}, GpuVendor::Amd, "/dev/dri/renderD128", attachment}},
          {{"mlx5_0", "0000:3c:00.0", Guid{7}, {port, {}}, "a \"b\"", attachment, "0000:3c:00.1"}},
          {{1, "0-7"}},
          {true, false, std::nullopt}};
}

TEST(InventoryJson, KeepsEveryField) {
  for (const Inventory& inventory : {full_inventory("n1"), Inventory{}}) {
    EXPECT_EQ(parse_inventory(inventory_to_json(inventory), "f"), inventory);
  }
}

// srun labels each kilobyte of a longer line anew, and json_by_task starts afresh at a brace in the
// margin.
TEST(InventoryJson, HasShortLinesAndOnlyItsFirstBraceInTheMargin) {
  Inventory inventory = full_inventory("n1");
  inventory.hcas.resize(256, inventory.hcas[0]);
  inventory.gpus[0].distances.resize(256);
  const std::string text = inventory_to_json(inventory);
  for (const std::string_view line : split(text, "\n")) EXPECT_LT(line.size(), 1000U);
  EXPECT_EQ(text.find("\n{"), std::string::npos);
}

TEST(InventoryJson, NamesTheBadField) {
  const std::pair<const char*, const char*> cases[] = {
      {R"([])", "f: not a Railyard inventory"},
      {R"({"gpus": [], "hcas": []})", "version"},
      {R"({"version": 2})", "version 2 is newer"},
      {R"({"version": 1, "gpus": []})", R"("hcas" is missing; save it again)"},
      {R"({"version": 1, "hcas": [], "gpus": [{"distances": ["PIX"]}]})", "one for each HCA"},
      {R"({"version": 1, "hcas": [], "gpus": [{"distances": ["X"]}]})", "distances[0]"},
      {R"({"version": 1, "hcas": [{"name": "a", "guid": 1}]})", ".hcas[0].guid"},
      {R"({"version": 1, "hcas": [{"name": "a", "ports": [{"number": 1e9}]}]})", "number"},
      {R"({"version": 1, "gpus": [], "hcas": [{"name": "a", "ports": [{"number": 0}]}]})",
       "hcas[0]: expected a port number"},
      {R"({"version": 1, "gpus": [], "hcas": [{"name": "", "ports": []}]})", "a device name"},
      {R"({"version": 1, "hcas": [], "gpus": [{"distances": [], "acs_redirects": ["x"]}]})",
       "gpus[0]: expected bus ids"},
      {R"({"version": 1, "hcas": [], "gpus": [], "nvlink_domain": "a b"})", "nvlink_domain"},
      {R"({"format": "railyard-map", "version": 2})", "not a Railyard inventory"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse_inventory(each.first, "f"); },
                ThrowsMessage<InputError>(HasSubstr(each.second)));
  }
}

TEST(InventoryJson, AFolderLoadsInNaturalOrderAndABadFileCanBeSkipped) {
  const testing::ScratchDir folder;
  save_inventory(folder.path(), full_inventory("n10"));
  folder.write("n2.json", inventory_to_json(full_inventory("")));
  folder.write("notes.txt", "not an inventory");
  const std::vector expected{full_inventory("n2"), full_inventory("n10")};
  EXPECT_EQ(load_inventories(folder.path()), expected);

  folder.write("n3.json", "{");
  folder.write("old.json", inventory_to_json(full_inventory("n10")));
  EXPECT_THROW(load_inventories(folder.path()), InputError);
  std::vector<std::string> skipped;
  EXPECT_EQ(load_inventories(folder.path(), &skipped), expected);
  EXPECT_THAT(skipped,
              ::testing::ElementsAre(HasSubstr("n3.json"), HasSubstr("also describes n10")));
  EXPECT_THROW(load_inventories(folder.path() + "/absent", &skipped), InputError);
  EXPECT_THROW(save_inventory(folder.path(), full_inventory("../n1")), InputError);
}

}  // namespace
}  // namespace railyard
