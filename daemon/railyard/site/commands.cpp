#include "daemon/railyard/commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "daemon/railyard/site/doctor.h"
#include "daemon/railyard/site/setup.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

struct SiteOptions {
  std::string slurm_conf = default_slurm_conf();
  bool json = false;
};

std::shared_ptr<SiteOptions> add_site_options(Command& command) {
  auto options = std::make_shared<SiteOptions>();
  command.option("--slurm-conf", options->slurm_conf, "By default $SLURM_CONF, or /etc/slurm's")
      .value_name("FILE");
  return options;
}

SiteFiles open_site(const SiteOptions& options) {
  // Slurm's commands must speak of the same cluster.
  setenv("SLURM_CONF", options.slurm_conf.c_str(), 1);
  return read_site_files(options.slurm_conf);
}

const char* outcome_word(Outcome outcome) {
  constexpr const char* kWords[] = {"ok", "warning", "failed", "unknown"};
  return kWords[index_of(outcome)];
}

void print_diagnoses_json(const std::vector<Diagnosis>& diagnoses) {
  Json::Value report;
  for (const Diagnosis& diagnosis : diagnoses) {
    Json::Value& row = report["checks"].append(Json::objectValue);
    row["check"] = diagnosis.check;
    row["outcome"] = outcome_word(diagnosis.outcome);
    row["message"] = diagnosis.message;
    if (!diagnosis.fix.empty()) row["fix"] = diagnosis.fix;
  }
  fmt::print("{}", to_json_text(report));
}

void print_diagnoses(const std::vector<Diagnosis>& diagnoses) {
  for (const Diagnosis& diagnosis : diagnoses) {
    fmt::print("{:8} {:16} {}\n", outcome_word(diagnosis.outcome), diagnosis.check,
               printable(diagnosis.message));
    if (!diagnosis.fix.empty()) fmt::print("{:25} {}\n", "", printable(diagnosis.fix));
  }
}

ExitStatus run_doctor(const SiteOptions& options) {
  const std::vector<Diagnosis> diagnoses = diagnose(gather_evidence(open_site(options)));
  (options.json ? print_diagnoses_json : print_diagnoses)(diagnoses);
  const auto failed = [](const Diagnosis& each) { return each.outcome == Outcome::Failed; };
  return std::any_of(diagnoses.begin(), diagnoses.end(), failed) ? ExitStatus::Findings
                                                                 : ExitStatus::Fine;
}

}  // namespace

void add_site_commands(Command& program) {
  Command setup = program.subcommand("setup", "Print the lines that Slurm's files still need");
  setup.action([options = add_site_options(setup)] {
    fmt::print("{}", setup_instructions(open_site(*options)));
    return ExitStatus::Fine;
  });

  Command doctor = program.subcommand("doctor", "Check the installation and say what fixes it");
  const auto options = add_site_options(doctor);
  doctor.flag("--json", options->json, "Print JSON");
  doctor.action([options] { return run_doctor(*options); });
}

}  // namespace railyard
