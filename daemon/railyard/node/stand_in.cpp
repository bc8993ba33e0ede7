#include <fmt/core.h>

#include <memory>

#include "daemon/railyard/commands.h"
#include "topo/base/error.h"
#include "topo/sim/stand_in.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

struct StandInOptions {
  std::string inventory_dir;
  std::string output;
};

ExitStatus run_stand_in(const StandInOptions& options) {
  const std::vector<Inventory> inventories = load_inventories(options.inventory_dir);
  if (inventories.empty()) throw InputError(options.inventory_dir + " holds no NODE.json");
  fmt::print("{}", write_stand_ins(options.output, inventories));
  return ExitStatus::Fine;
}

}  // namespace

void add_stand_in_command(Command& program) {
  const auto options = std::make_shared<StandInOptions>();
  Command command = program.subcommand(
      "stand-in",
      "Write stand-in nodes for a simulated cluster, and print their railyard.conf lines");
  command.option("--inventory", options->inventory_dir, "A folder with a NODE.json for each node")
      .value_name("DIR")
      .required();
  command.option("-o,--output", options->output, "The folder to write a folder for each node in")
      .value_name("DIR")
      .required();
  command.action([options] { return run_stand_in(*options); });
}

}  // namespace railyard
