#include "plugin/spank/options.h"

#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "plugin/spank/command_line.h"
#include "plugin/spank/contexts.h"
#include "topo/base/strings.h"
#include "topo/model/parallel_layout.h"

namespace railyard {
namespace {

/// Slurm hands a job's options down in these, to its steps and to the jobs that it submits.
constexpr const char* kInheritedOrder = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_order";
constexpr const char* kInheritedLayout = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_layout";
constexpr const char* kInheritedSegment = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_segment";

bool probe_given = false;
std::optional<bool> order_given;
/// Of the part of the job whose options are being read.
std::optional<ParallelLayout> layout_given;
bool any_layout_given = false;
/// As `layout_given`; 0 for none.
std::uint16_t segment_given = 0;
bool any_segment_given = false;
int parts_read = 0;

/// Runs `check`, and turns an exception into a refusal of the layout.
template <typename Check>
bool layout_passes(Check check) noexcept {
  try {
    check();
    return true;
  } catch (const std::exception& error) {
    slurm_error("railyard: --rails-layout: %s", error.what());
    return false;
  }
}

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

int note_order_option(int /*tag*/, const char* argument, int remote) {
  // Slurm hands down an option that has no value as "(null)".
  const std::string_view word = argument == nullptr ? "" : argument;
  const bool yes = word.empty() || word == "(null)" || word == "yes";
  order_given = yes;
  if (yes || word == "no" || remote != 0) return ESPANK_SUCCESS;
  slurm_error("railyard: --rails-order takes yes, no or no value, not '%.64s'", argument);
  return -1;
}

int note_layout_option(int /*tag*/, const char* argument, int remote) {
  if (remote != 0) return ESPANK_SUCCESS;
  any_layout_given = true;
  // Slurm passes the variable itself to a step, and to the later parts of a heterogeneous job.
  if (argument == std::getenv(kInheritedLayout)) return ESPANK_SUCCESS;
  const auto parse = [&] { layout_given = parse_layout(argument == nullptr ? "" : argument); };
  return layout_passes(parse) ? ESPANK_SUCCESS : -1;
}

int note_segment_option(int /*tag*/, const char* argument, int remote) {
  if (remote != 0) return ESPANK_SUCCESS;
  any_segment_given = true;
  if (argument == std::getenv(kInheritedSegment)) return ESPANK_SUCCESS;
  const char* text = argument == nullptr ? "" : argument;
  segment_given = parse_number<std::uint16_t>(text).value_or(0);
  if (segment_given > 0) return ESPANK_SUCCESS;
  slurm_error("railyard: --rails-segment takes a number of nodes, not '%.64s'", text);
  return -1;
}

bool segments_fit(spank_t spank) noexcept try {
  const std::uint64_t segment = std::exchange(segment_given, 0);
  if (segment == 0) {
    // As for a layout.
    spank_job_control_unsetenv(spank, "_SLURM_SPANK_OPTION_railyard_rails_segment");
    return true;
  }
  const JobSize size = asks_for_new_job() ? requested_size().value_or(JobSize{}) : JobSize{};
  if (size.max_nodes / segment * segment >= size.min_nodes || size.max_nodes == 0) return true;
  slurm_error("railyard: the job's number of nodes is not a multiple of --rails-segment");
  return false;
} catch (const std::exception&) {
  // Slurm will say what is wrong with the size.
  return true;
}

/// Slurm copies these texts, although it does not declare them constant.
char* option_text(const char* text) { return const_cast<char*>(text); }

}  // namespace

bool probe_option_given() { return probe_given; }

std::optional<bool> order_option() {
  return order_given || !any_layout_given ? order_given : std::optional(true);
}

bool is_heterogeneous() { return parts_read > 1 || std::getenv("SLURM_HET_SIZE") != nullptr; }

}  // namespace railyard

void railyard_register_options(spank_t spank) {
  using namespace railyard;
  spank_option rails{
      .name = option_text("rails"),
      .arginfo = option_text("auto|now|strict|off"),
      .usage =
          option_text("Placement on the fabric's rails: wait briefly for a better one (auto, the "
                      "default), never wait (now), wait for an ideal one (strict), or leave "
                      "it to Slurm (off)."),
      .has_arg = 1,
      .cb = check_rails_option};
  spank_option probe{
      .name = option_text("rails-probe"),
      .usage = option_text("Test the job's rails between its nodes before the batch script runs."),
      .cb = note_probe_option};
  spank_option order{
      .name = option_text("rails-order"),
      .arginfo = option_text("yes|no"),
      .usage = option_text("Number each step's tasks along the cabling, not by node name."),
      .has_arg = 2,
      .cb = note_order_option};
  spank_option layout{
      .name = option_text("rails-layout"),
      .arginfo = option_text("SPEC"),
      .usage = option_text("Place and order the nodes for a parallel layout such as "
                           "tp=8,dp=16,pp=4, fastest-varying dimension first."),
      .has_arg = 1,
      .cb = note_layout_option};
  spank_option segment{
      .name = option_text("rails-segment"),
      .arginfo = option_text("NODES"),
      .usage = option_text(
          "Give the job its nodes in pieces of this size, each inside one NVLink domain."),
      .has_arg = 1,
      .cb = note_segment_option};
  spank_option_register(spank, &rails);
  spank_option_register(spank, &probe);
  spank_option_register(spank, &order);
  spank_option_register(spank, &layout);
  spank_option_register(spank, &segment);
}

void railyard_client_drop_inherited_options(void) {
  using namespace railyard;
  if (spank_context() == S_CTX_LOCAL && std::getenv("SLURM_JOB_ID") != nullptr) return;
  unsetenv(kInheritedOrder);
  unsetenv(kInheritedLayout);
  unsetenv(kInheritedSegment);
}

bool railyard_client_check_options(spank_t spank) {
  using namespace railyard;
  ++parts_read;
  if (any_segment_given && !segments_fit(spank)) return false;
  if (!any_layout_given) return true;
  return layout_passes([&] {
    const std::optional<ParallelLayout> layout = std::exchange(layout_given, std::nullopt);
    if (!layout) {
      // Slurm would give a later part of a heterogeneous job the first one's.
      spank_job_control_unsetenv(spank, "_SLURM_SPANK_OPTION_railyard_rails_layout");
    } else if (asks_for_new_job()) {
      if (const std::optional<JobSize> size = requested_size()) require_fit(*layout, *size);
    } else if (const char* jobs = std::getenv(kInheritedLayout);
               jobs == nullptr || parse_layout(jobs) != *layout) {
      slurm_spank_log(
          "railyard: a step keeps its job's rank order; give --rails-layout to sbatch or salloc");
    }
  });
}
