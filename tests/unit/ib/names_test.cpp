#include "topo/source/ib/names.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/text.h"

namespace railyard {
namespace {

using testing::is_refused;

TEST(Names, EverySpellingGivesTheSameEntry) {
  const GuidNames expected{{Guid{0x0002c90300080e84}, "c01 mlx5_0"}};
  for (const char* text : {
           "# node-name-map\n\n0x0002c90300080e84 \"c01 mlx5_0\"\n",
           "0x2c90300080e84\t\"c01 mlx5_0 \"  # rack 7",
           "H-0002c90300080e84 c01 mlx5_0",
           "0002:c903:0008:0e84   c01   mlx5_0",
           "0002C90300080E84 'c01 mlx5_0'",
           "Our cluster\nGUID,Host,HCA\n0x0002c90300080e84,c01,mlx5_0,\n,,\n",
           "\"0x0002c90300080e84\";\"c01\";\"mlx5_0\"",
           "0x0002c90300080e84,c01 mlx5_0,rack7,checked",
           "```\n| 0x0002c90300080e84 | c01 | mlx5_0 | rack7 |\n```\n",
           "note\tguid\track\thost\thca\n\t0x0002c90300080e84\tr7\tc01\tmlx5_0",
           "guid,note,host,hca\n0x0002c90300080e84,\"two\n\nlines\",c01,mlx5_0",
           "guid,rack,host,hca\n0x0002c90300080e84,rack7,c01,mlx5_0",
           "HCA;Rack;Port GUID;Host name;Switch GUID\nmlx5_0;7;0x0002c90300080e84;c01;0x99",
           "Rack    Node   Device  Node GUID\nrack 7  c01    mlx5_0  0002c90300080e84",
           "host,rack,mlx5_0 GUID,mlx5_1 GUID\nc01,r7,0x0002c90300080e84,",
           "guid,host,hca,note\n0x0002c90300080e84,c01,mlx5_0,caf\xe9",
           "c01: mlx5_0 0x0002c90300080e84\npdsh@admin: c02: ssh exited with exit code 255",
           "c01: /sys/class/infiniband/mlx5_0/node_guid:0002:c903:0008:0e84",
           "c01:     device   node GUID\nc01:     ------  ----\nc01:     mlx5_0   0002c90300080e84",
           ("c01: CA 'mlx5_0'\nc02: CA 'mlx5_1'\nc01: \tNode GUID: 0x0002c90300080e84\nc01: "
            "Capability mask: 0x2651e848"),
           " 3: c01 mlx5_0 0x0002c90300080e84",
           "c01 mlx5_0 0x0002c90300080e84",
           "mlx5_0,c01,0x0002c90300080e84",
           "0x2c90300080e84 c01 mlx5_0\n0x2c90300080e84 \"c01 mlx5_0\"",
       }) {
    EXPECT_EQ(parse_names(text, "f"), expected) << text;
  }
}

TEST(Names, AHostMayHaveSeveralGuids) {
  const GuidNames expected{{Guid{0x155d0000a00101}, "gpu-1"}, {Guid{0x155d0000a00111}, "gpu-1"}};
  for (const char* text : {"gpu-1: 0x155d0000a00101\ngpu-1:0x155d0000a00111",
                           "gpu-1 0x155d0000a00101 0x155d0000a00111"}) {
    EXPECT_EQ(parse_names(text, "f"), expected) << text;
  }
}

TEST(Names, QuotesProtectASwitchName) {
  EXPECT_EQ(parse_names("0x1 \"MF0;leaf # 1, left\"", "f").at(Guid{1}), "MF0;leaf # 1, left");
}

TEST(Names, BadLinesAreNamed) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "f: the file is empty"},
      {"just some text\n", "f: no line has a GUID"},
      {"0x1 a\n0x2\n", "f:2: '0x2': the GUID has no name"},
      {"0x1 a\n0x1 b\n", "f:2: '0x1 b': this GUID is already 'a'"},
      {"0x1g a\n0x2 b\n", "f:1: '0x1g a': expected a GUID"},
      {"0x1 a\n2.5E+15 b\n", "f:2: '2.5E+15 b': expected a GUID"},
      {"0x1,r7,n1,mlx5_0\n0x2,r7,n2,mlx5_0\n", "f:2: r7 comes with both 'n1' and 'n2'"},
      {"guid,host\n0x1,a\n2.5E+15,b\n", "f:3: '2.5E+15,b': expected a GUID"},
      {"guid,rack,host\n0x1,r7,\n", "the GUID has no name"},
      {"0x1 \"a\n", "f:1: '0x1 \"a': the quote is not closed"},
      {"0x1 caf\xe9\n", "save the file as UTF-8"},
      {"0x1 " + std::string(256, 'a'), "over 255 bytes"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT([text = text] { parse_names(text, "f"); }, is_refused(cause));
  }
}

TEST(Names, AFirstColumnThatMayBeTheRackIsRefused) {
  for (const char* text : {
           "0x1,A03,n1\n0x2,A03,n2\n0x3,A04,n3",
           "0x1 r7 n1\n0x2 r7 n2",
           "r7;u1;n1;0x1\nr7;u2;n2;0x2\nr8;u1;n3;0x3",
           "0x1,rack1,n1,mlx5_0\n0x2,rack2,n2,mlx5_0",
           "Rack 7\tn1\t0x1",
           "rack 7,mlx5_0,n1,0x1",
           "0x1,r7,mlx5_0,n1\n0x2,r7,mlx5_0,n2",
           "1,n1,0x1\n2,n2,0x2",
       }) {
    EXPECT_THAT([text] { parse_names(text, "f"); }, is_refused("add a line of headings")) << text;
  }
}

TEST(Names, OneHostInEachRackIsRefusedWithTheCauseAndAWayOutThatWorks) {
  const std::string rows = "0x1,rack1,n1,mlx5_0\n0x2,rack2,n2,mlx5_0\n";
  for (const char* said : {"f:1:", "rack1 is not like a host's name", "guid,rack,host,hca"}) {
    EXPECT_THAT([&] { parse_names(rows, "f"); }, is_refused(said));
  }
  EXPECT_EQ(parse_names("guid,rack,host,hca\n" + rows, "f").at(Guid{2}), "n2 mlx5_0");
}

TEST(Names, OneHostInEachRackIsRefusedWhereTheRacksAreNamedLikeHosts) {
  for (const char* text : {
           "0x1,r7,n1\n0x2,r8,n2",
           "0x1,a01,gpu01,mlx5_0\n0x2,a01,gpu01,mlx5_1\n0x3,a02,gpu02,mlx5_0",
           "0x1 r7 n1\n0x2 r8 n2",
           "r7;n1.example.org;in use;0x1\nr8;n2.example.org;in use;0x2",
           "0x1,r7,\"n1 mlx5_0\"\n0x2,r8,\"n2 mlx5_0\"",
           "0x1,east,alpha\n0x2,west,beta",
           "0x1,r7,n1",
       }) {
    EXPECT_THAT([text] { parse_names(text, "f"); },
                is_refused("could be a host too, so the first column may not be the host's"))
        << text;
  }
}

TEST(Names, OtherColumnsMayFollowTheHost) {
  for (const char* text : {
           "0x1,n1,rack7\n0x2,n1,rack7\n0x3,n2,rack7",
           "0x1,n1,leaf1,7\n0x2,n1,leaf2,7\n0x3,n2,leaf1,8",
           "0x1,n2,rack1\n0x2,n1,rack2",
           "0x1,n2,10.0.0.2\n0x2,n1,10.0.0.1",
           "0x1,n2,n2.example.org\n0x2,n1,n1.example.org",
           "0x1,n3,r8\n0x2,n1,r7\n0x3,n2,r7",
           "0x1,n1,0xa\n0x2,n1,0xb",
           "0x1,n1,1\n0x2,n1,2\n0x4 leaf A\n0x5 leaf B\n0x6,rack1-n3,spare",
       }) {
    EXPECT_EQ(parse_names(text, "f").at(Guid{2}), "n1") << text;
  }
}

TEST(Names, ReadsASitesOwnList) {
  PUBLIC_DATA_OR_SKIP(path, "fabrics/psmn-x5.guidmap");
  EXPECT_EQ(load_names(path).at(Guid{0x003048c748b00000}), "r422node104");
}

}  // namespace
}  // namespace railyard
