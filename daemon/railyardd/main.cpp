#include "daemon/common/command.h"
#include "daemon/railyardd/run.h"

int main(int argc, char** argv) {
  railyard::DaemonOptions options;
  return railyard::run_program(
      "railyardd", "Sweep the fabric and keep StateDir/map.json true", argc, argv,
      [&options](railyard::Command& command) {
        command
            .option("-f,--config", options.config_path,
                    "Read this file, not the railyard.conf beside slurm.conf")
            .value_name("FILE");
        command.flag("--once", options.once, "Sweep once and exit");
        command.action([&options] { return railyard::run_daemon(options); });
      });
}
