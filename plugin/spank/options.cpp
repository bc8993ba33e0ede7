#include "plugin/spank/options.h"

#include <string_view>

#include "plugin/spank/contexts.h"

namespace railyard {
namespace {

bool probe_given = false;

int check_rails_option(int /*tag*/, const char* argument, int remote) {
  const std::string_view word = argument == nullptr ? "" : argument;
  const bool known = word == "auto" || word == "now" || word == "strict" || word == "off";
  // On a node the job has been placed already, and an error would only fail it.
  if (known || remote != 0) return ESPANK_SUCCESS;
  slurm_error("railyard: --rails takes auto, now, strict or off, not '%.64s'",
              argument == nullptr ? "" : argument);
  return -1;
}

int note_probe_option(int /*tag*/, const char* /*argument*/, int /*remote*/) {
  probe_given = true;
  return ESPANK_SUCCESS;
}

/// Slurm copies these texts, although it does not declare them constant.
char* option_text(const char* text) { return const_cast<char*>(text); }

}  // namespace

bool probe_option_given() { return probe_given; }

}  // namespace railyard

void railyard_register_options(spank_t spank) {
  using namespace railyard;
  spank_option rails{.name = option_text("rails"),
                     .arginfo = option_text("auto|now|strict|off"),
                     .usage = option_text(
                         "Placement on InfiniBand rails: wait briefly for a better one (auto, the "
                         "default), never wait (now), wait for an ideal one (strict), or leave "
                         "it to Slurm (off)."),
                     .has_arg = 1,
                     .cb = check_rails_option};
  spank_option probe{
      .name = option_text("rails-probe"),
      .usage = option_text("Test the job's rails between its nodes before the batch script runs."),
      .cb = note_probe_option};
  spank_option_register(spank, &rails);
  spank_option_register(spank, &probe);
}
