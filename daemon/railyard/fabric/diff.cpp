#include "topo/infer/diff.h"

#include <fmt/core.h>

#include <memory>

#include "daemon/railyard/commands.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

struct DiffOptions {
  std::string before;
  std::string after;
  bool json = false;
  bool no_header = false;
};

Json::Value change_as_json(const Change& change) {
  Json::Value value;
  value["kind"] = change.kind;
  value["message"] = change.message;
  value["structural"] = change.structural;
  if (!change.node.empty()) value["node"] = change.node;
  return value;
}

void print_changes(const std::vector<Change>& changes, bool header) {
  TextRows rows{{"KIND", "STRUCTURAL", "CHANGE"}};
  for (const Change& change : changes) {
    rows.push_back({change.kind, change.structural ? "yes" : "no", change.message});
  }
  fmt::print("{}", header && changes.empty() ? "No changes.\n" : render_table(rows, header));
}

ExitStatus compare_maps(const DiffOptions& options) {
  const RailMap before = load_map(options.before);
  const std::vector<Change> changes = diff_maps(before, load_map(options.after));
  if (options.json) {
    Json::Value report;
    Json::Value& list = report["changes"] = Json::arrayValue;
    for (const Change& change : changes) list.append(change_as_json(change));
    fmt::print("{}", to_json_text(report));
  } else {
    print_changes(changes, !options.no_header);
  }
  return changes.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_diff_command(Command& program) {
  auto options = std::make_shared<DiffOptions>();
  Command command = program.subcommand("diff", "Compare two maps; exit 1 if they differ");
  command.option("before", options->before, "The older map").value_name("MAP").required();
  command.option("after", options->after, "The newer map").value_name("MAP").required();
  command.flag("--json", options->json, "Print JSON");
  command.flag("--noheader", options->no_header, "Print no header line");
  command.action([options] { return compare_maps(*options); });
}

}  // namespace railyard
