#include "daemon/railyard/commands.h"

int main(int argc, char** argv) {
  using namespace railyard;
  return run_program(
      "railyard", "Rail-aware job placement for Slurm on GPU clusters", argc, argv,
      [](Command& program) {
        for (const auto add :
             {add_discover_command, add_check_command, add_diff_command, add_generate_command,
              add_show_command, add_export_command, add_capture_command, add_place_command,
              add_replay_command, add_waiting_commands, add_inventory_command, add_hints_command,
              add_stand_in_command, add_explain_command, add_report_command, add_mark_commands,
              add_impact_command, add_setup_command, add_doctor_command}) {
          add(program);
        }
      });
}
