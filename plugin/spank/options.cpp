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

constexpr std::string_view kInheritedPrefix = "SLURM_SPANK_";

/// An option that is about one part of one job. Slurm hands a job's options down to its steps, to
/// the jobs that it submits, and to the later parts of a heterogeneous job.
template <typename Value>
struct PartOption {
  /// The variable in which Slurm does that.
  const char* inherited;
  /// For the part whose options are being read.
  Value value{};
  /// For any part, or by inheritance.
  bool given = false;

  /// Whether the option was written for this part. Else Slurm passes the variable itself.
  bool note(const char* argument) {
    given = true;
    return argument != std::getenv(inherited);
  }

  /// Ends the part, and keeps it from getting an earlier one's value.
  Value take(spank_t spank) {
    if (given && !value) {
      spank_job_control_unsetenv(spank, inherited + kInheritedPrefix.size());
    }
    return std::exchange(value, {});
  }
};

constexpr const char* kInheritedOrder = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_order";
constexpr const char* kInheritedImmediate = "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_immediate";

bool probe_given = false;
std::optional<bool> order_given;
PartOption<std::optional<ParallelLayout>> layout_option{
    "SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_layout"};
PartOption<std::uint16_t> segment_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_segment"};
PartOption<std::uint16_t> spares_option{"SLURM_SPANK__SLURM_SPANK_OPTION_railyard_rails_spares"};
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
  if (remote != 0 || !layout_option.note(argument)) return ESPANK_SUCCESS;
  const auto parse = [&] {
    layout_option.value = parse_layout(argument == nullptr ? "" : argument);
  };
  return layout_passes(parse) ? ESPANK_SUCCESS : -1;
}

int note_node_count(PartOption<std::uint16_t>& option, const char* name, std::uint16_t least,
                    const char* argument) {
  if (!option.note(argument)) return ESPANK_SUCCESS;
  const char* text = argument == nullptr ? "" : argument;
  const std::optional<std::uint16_t> count = parse_number<std::uint16_t>(text);
  option.value = count.value_or(0);
  if (count >= least) return ESPANK_SUCCESS;
  slurm_error("railyard: %s takes a number of nodes, not '%.64s'", name, text);
  return -1;
}

int note_segment_option(int /*tag*/, const char* argument, int remote) {
  return remote != 0 ? ESPANK_SUCCESS
                     : note_node_count(segment_option, "--rails-segment", 1, argument);
}

int note_spares_option(int /*tag*/, const char* argument, int remote) {
  return remote != 0 ? ESPANK_SUCCESS
                     : note_node_count(spares_option, "--rails-spares", 0, argument);
}

/// Empty too where Slurm will say what is wrong with the size.
std::optional<JobSize> new_jobs_size() noexcept try {
  return requested_size();
} catch (const std::exception&) {
  return std::nullopt;
}

bool node_counts_fit(const JobSize& size, std::uint64_t segment) {
  if (size.spares > 0 && size.spares >= size.min_nodes) {
    slurm_error("railyard: --rails-spares are some of the job's nodes; ask for more with --nodes");
    return false;
  }
  if (segment == 0 || size.max_nodes == 0 ||
      (size.max_nodes - size.spares) % segment <= size.max_nodes - size.min_nodes) {
    return true;
  }
  slurm_error("railyard: the job's number of nodes%s is not a multiple of --rails-segment",
              size.spares == 0 ? "" : ", less its spares,");
  return false;
}

/// Only a job can have a layout or spares.
void check_step_options(const std::optional<ParallelLayout>& layout, std::uint16_t spares) {
  const char* jobs_layout = std::getenv(layout_option.inherited);
  const char* jobs_spares = std::getenv(spares_option.inherited);
  if (layout && (jobs_layout == nullptr || parse_layout(jobs_layout) != *layout)) {
    slurm_spank_log(
        "railyard: a step keeps its job's rank order; give --rails-layout to sbatch or salloc");
  }
  if (spares > 0 && (jobs_spares == nullptr || std::to_string(spares) != jobs_spares)) {
    slurm_spank_log(
        "railyard: a step has its job's spares; give --rails-spares to sbatch or salloc");
  }
}

/// Slurm copies these texts, although it does not declare them constant.
char* option_text(const char* text) { return const_cast<char*>(text); }

}  // namespace

bool probe_option_given() { return probe_given; }

std::optional<bool> order_option() {
  return order_given || !layout_option.given ? order_given : std::optional(true);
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
                      "default), never wait (now), wait for the best one (strict), or leave "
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
  spank_option spares{
      .name = option_text("rails-spares"),
      .arginfo = option_text("NODES"),
      .usage = option_text("Keep so many of the job's nodes spare: those that fit worst."),
      .has_arg = 1,
      .cb = note_spares_option};
  spank_option_register(spank, &rails);
  spank_option_register(spank, &probe);
  spank_option_register(spank, &order);
  spank_option_register(spank, &layout);
  spank_option_register(spank, &segment);
  spank_option_register(spank, &spares);
}

void railyard_client_drop_inherited_options(void) {
  using namespace railyard;
  if (spank_context() == S_CTX_LOCAL && std::getenv("SLURM_JOB_ID") != nullptr) return;
  unsetenv(kInheritedOrder);
  unsetenv(kInheritedImmediate);
  unsetenv(layout_option.inherited);
  unsetenv(segment_option.inherited);
  unsetenv(spares_option.inherited);
}

bool railyard_client_check_options(spank_t spank) {
  using namespace railyard;
  ++parts_read;
  // The job's record does not show this option.
  if (asks_for_new_job() && has_slurm_option("immediate")) {
    spank_job_control_setenv(spank, kInheritedImmediate + kInheritedPrefix.size(), "1", 1);
  }
  const std::optional<ParallelLayout> layout = layout_option.take(spank);
  const std::uint16_t segment = segment_option.take(spank);
  const std::uint16_t spares = spares_option.take(spank);
  if (!layout && segment == 0 && spares == 0) return true;
  if (!asks_for_new_job()) return layout_passes([&] { check_step_options(layout, spares); });
  std::optional<JobSize> size = new_jobs_size();
  if (!size) return true;
  size->spares = spares;
  return node_counts_fit(*size, segment) &&
         (!layout || layout_passes([&] { require_fit(*layout, *size); }));
}
