#include "topo/infer/diff.h"

#include "daemon/railyard/commands.h"
#include "topo/json/view.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

struct DiffOptions {
  std::string before;
  std::string after;
  ViewStyle style;
};

ExitStatus compare_maps(const DiffOptions& options) {
  const RailMap before = load_map(options.before);
  const std::vector<Change> changes = diff_maps(before, load_map(options.after));
  View view(options.style);
  view.list("changes", changes, [](View& row, const Change& change) {
    row.column("KIND", "kind", change.kind);
    row.column("STRUCTURAL", "structural", change.structural);
    row.column("CHANGE", "message", Sentence{change.message});
    row.sparse("node", change.node, "");
  });
  if (changes.empty()) view.say("No changes.");
  view.print();
  return changes.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_diff_command(Command& program) {
  Command command = program.subcommand("diff", "Compare two maps; exit 1 if they differ");
  DiffOptions& options = command.runs(compare_maps);
  command.option("before MAP", options.before, "The older map").required();
  command.option("after MAP", options.after, "The newer map").required();
  command.flag("--json", options.style.json, "Print JSON");
  command.flag("--noheader", options.style.no_header, "Print no header line");
}

}  // namespace railyard
