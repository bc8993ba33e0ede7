#include "daemon/railyard/commands.h"

int main(int argc, char** argv) {
  using namespace railyard;
  return run_program("railyard", "Rail-aware job placement for Slurm on InfiniBand GPU clusters",
                     argc, argv, [](Command& program) {
                       add_fabric_commands(program);
                       add_view_commands(program);
                       add_placement_commands(program);
                       add_node_commands(program);
                       add_site_commands(program);
                     });
}
