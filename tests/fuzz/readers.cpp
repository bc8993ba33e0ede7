// A libFuzzer target for each reader, chosen by --reader=NAME. A reader may refuse its input with
// InputError. Any other exception, a crash, or a broken property is a failure.
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "daemon/common/export.h"
#include "daemon/common/job_report.h"
#include "daemon/railyard/pages/page.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/hints/environment.h"
#include "topo/hints/plan.h"
#include "topo/history/fault_log.h"
#include "topo/infer/diff.h"
#include "topo/infer/infer.h"
#include "topo/infer/lldp.h"
#include "topo/json/json.h"
#include "topo/model/map_queries.h"
#include "topo/place/placer.h"
#include "topo/sim/trace.h"
#include "topo/slurm/client.h"
#include "topo/slurm/node_devices.h"
#include "topo/slurm/prolog.h"
#include "topo/slurm/slurm_conf.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/names.h"
#include "topo/source/listing/listing.h"
#include "topo/source/node/node_inventory.h"
#include "topo/source/node/nvidia_smi.h"
#include "topo/source/node/sysfs.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/inventory_json.h"
#include "topo/store/job_note.h"
#include "topo/store/map_json.h"
#include "topo/store/marks.h"
#include "topo/store/probe_records.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

void insist(bool holds, const std::string& property) {
  if (holds) return;
  std::fprintf(stderr, "broken property: %s\n", property.c_str());
  std::abort();
}

// What Railyard wrote itself must never be refused.
template <typename Read>
auto read_back(const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    insist(false, error.what());
    throw;
  }
}

void fuzz_text(std::string_view bytes) {
  const std::string text = plain_punctuation(plain_lines(decode_text(std::string(bytes))));
  insist(text.find_first_of(std::string_view("\r\x1b\0", 3)) == std::string::npos, "clean text");
  insist(!is_utf8(bytes) || is_utf8(plain_punctuation(std::string(bytes))), "UTF-8 stays so");
}

void fuzz_dump(std::string_view text) {
  const Cabling fabric = parse_dump(text, "fuzz").fabric;
  for (const Device& device : fabric.devices) {
    for (const Port& port : device.ports) {
      const Port* back = find_port(fabric.devices.at(port.peer), port.peer_port);
      insist(back != nullptr && &fabric.devices.at(back->peer) == &device &&
                 back->peer_port == port.number,
             "a cable's ends list each other");
    }
  }
  const Dump again = read_back([&] { return parse_dump(to_dump_text(fabric), "written"); });
  insist(again.fabric.devices.size() == fabric.devices.size(), "a written dump has every device");
  const std::optional<std::string> fault = find_map_fault(infer_map(fabric));
  insist(!fault, "an inferred map is sound, but " + fault.value_or(""));
}

// The engine runs here because slurmctld gives it any map that loads.
void fuzz_map(std::string_view text) {
  const RailMap map = parse_map_json(text, "fuzz");
  const std::string written = to_map_json(map);
  insist(read_back([&] { return to_map_json(parse_map_json(written, "written")); }) == written,
         "a map reads back");
  read_back([&] { return parse_json(written, "written"); });
  const std::vector<NodeState> states(map.nodes.size(),
                                      {.free_gpus = 0xff, .gpu_count = 8, .usable = true});
  Placer placer(map);
  for (const std::uint32_t gpus : {kAllGpus, 2U}) {
    placer.place({{.min_nodes = 2, .max_nodes = 3, .gpus_per_node = gpus}, states});
  }
  to_dot(map);
  to_html(map, list_findings(map, {}, {}, 0));
  to_prometheus(map);
  to_topology_yaml(map);
}

// Each line is a table, after its owner's name and a space.
void fuzz_lldp(std::string_view text) {
  std::vector<LldpTable> tables;
  for (const std::string_view line : split(text, "\n")) {
    const std::size_t space = line.find(' ');
    LldpTable& table = tables.emplace_back(parse_lldp_table(line.substr(space + 1), "fuzz"));
    table.owner = line.substr(0, space);
    read_back([&] { return parse_lldp_table(to_lldp_json(table), "written"); });
  }
  const RailMap map = infer_map(scan_ethernet(tables, {}).fabric);
  tables.pop_back();
  const InferInput input{.previous = &map};
  Cabling fabric = scan_ethernet(tables, input).fabric;
  recall_cables(fabric, input);
  for (const RailMap& one : {map, infer_map(fabric, input)}) {
    const std::optional<std::string> fault = find_map_fault(one);
    insist(!fault, "an inferred map is sound, but " + fault.value_or(""));
  }
}

void check_listing(const Listing& listing) {
  // A short host list may have a million names, which take too long here.
  if (listing.ports.size() > 2000) return;
  const RailMap map = infer_listed_map(listing);
  const RailMap again = infer_listed_map(listing, {.previous = &map});
  for (const RailMap* one : {&map, &again}) {
    const std::optional<std::string> fault = find_map_fault(*one);
    insist(!fault, "an inferred map is sound, but " + fault.value_or(""));
  }
  diff_by_names(map, again);
}

void fuzz_topology(std::string_view text) {
  // An include would read this machine's files.
  std::string joined = to_lower(plain_punctuation(std::string(text)));
  std::erase_if(joined, [](char c) { return c < 'a' || c > 'z'; });
  if (joined.find("include") == std::string::npos) check_listing(parse_topology(text, "fuzz"));
}

void fuzz_links(std::string_view text) {
  looks_like_links(text);
  check_listing(parse_links(text, "fuzz"));
}

void fuzz_hostlist(std::string_view text) {
  const std::vector<std::string> names = expand_hostlist(text);
  insist(read_back([&] { return expand_hostlist(compress_hostlist(names)); }) == names,
         "a compressed list expands to the same names");
}

void fuzz_inventory(std::string_view text) {
  const std::string written = inventory_to_json(parse_inventory(text, "fuzz"));
  read_back([&] { return parse_inventory(written, "written"); });
}

void fuzz_layout(std::string_view text) {
  const ParallelLayout layout = parse_layout(text);
  insist(read_back([&] { return parse_layout(to_string(layout)); }) == layout,
         "a layout reads back");
  const NodeGrid grid(&layout, layout.ranks());
  std::uint32_t nodes = 1;
  for (const Axis& axis : grid.axes()) nodes *= axis.size;
  insist(nodes == layout.ranks(), "the axes hold every node");
}

void fuzz_note(std::string_view comment) {
  if (const std::optional<JobNote> note = find_note(comment)) {
    replace_note(comment, to_note_line(*note));
  }
}

void fuzz_scontrol(std::string_view text) {
  parse_slurm_config(text);
  parse_slurm_nodes(text);
  parse_slurm_jobs(text);
}

// The same text serves as slurm.conf, gres.conf and topology.conf.
void fuzz_slurm_conf(std::string_view text) {
  const OpenFile file(memfd_create("slurm.conf", MFD_CLOEXEC));
  insist(write_all(file.fd(), text), "a file in memory can be written");
  const std::string path = "/proc/self/fd/" + std::to_string(file.fd());
  // An include would read this machine's files.
  if (to_lower(read_text_file(path)).find("include") != std::string::npos) return;
  const SlurmConf conf = read_slurm_conf(path);
  configured_nodes(conf);
  topology_trees(conf);
  slurm_gpu_devices("n1", {}, conf, conf);
}

void fuzz_history(std::string_view line) {
  const std::optional<JobRecord> job = parse_job_line(line);
  if (!job) return;
  insist(parse_job_line(to_job_line(*job)).has_value(), "a record reads back");
  Summary summary;
  summary.add(*job, 0);
  report_table(summary);
}

/// A folder of this process's own, for the readers that take only files.
const std::string& scratch_folder() {
  static const struct Folder {
    Folder() { insist(mkdtemp(path.data()) != nullptr, "a folder can be made"); }
    ~Folder() { std::filesystem::remove_all(path); }
    std::string path = std::filesystem::temp_directory_path() / "railyard-fuzz-XXXXXX";
  } folder;
  return folder.path;
}

/// Each of `names` gets the next piece of `text`. Lines of "--" part the pieces. Gives the folder.
const std::string& lay_out(std::string_view text, std::initializer_list<std::string> names) {
  constexpr std::string_view kGap = "\n--\n";
  for (const std::string& name : names) {
    const std::filesystem::path path = scratch_folder() + "/" + name;
    const std::string_view piece = text.substr(0, text.find(kGap));
    text.remove_prefix(std::min(text.size(), piece.size() + kGap.size()));
    std::filesystem::create_directories(path.parent_path());
    write_file_unsynced(path, piece);
  }
  return scratch_folder();
}

void fuzz_libraries(std::string_view text) {
  const std::string& root = lay_out(text, {"etc/nccl.conf", "etc/ucx/ucx.conf"});
  const std::string marker = std::string(kMarkerVariable) + "=" + std::string(text);
  const std::array<const char*, 4> entries{marker.c_str(), "NCCL_IB_HCA=mlx5_0",
                                           "NCCL_CONF_FILE=/dev/null"};
  const Environment environment(entries.data());
  marker_for_exports(environment, text);
  for (const auto& [name, setting] : read_chosen_settings(environment, root)) {
    nccl_admits(setting.value, "mlx5_0:1");
    ucx_admits(setting.value, "mlx5_0:1");
  }
}

void fuzz_prolog(std::string_view text) {
  const std::string& folder = lay_out(text, {"prolog"});
  doubt_prologs(parse_slurm_conf("Prolog=prolog", folder + "/slurm.conf"), {});
}

void fuzz_state(std::string_view text) {
  const std::string& folder = lay_out(
      text, {marks_path(""), faults_path(""), daemon_status_path(""), controller_status_path("")});
  load_marks({&folder, 1});
  const FaultLog log = load_faults(folder);
  merge_faults(log, log);
  fresh_until(load_daemon_status(folder), 0);
  load_controller_status(controller_status_path(folder));
}

void fuzz_sysfs(std::string_view text) {
  const std::string hca = "sys/class/infiniband/mlx5_0/";
  const std::string port = hca + "ports/1/";
  const std::string& root = lay_out(
      text, {hca + "node_desc", hca + "node_guid", port + "gids/0", port + "state",
             port + "link_layer", port + "cap_mask", port + "rate", port + "counters/symbol_error",
             "current_link_speed", "current_link_width", "proc/net/route", "proc/net/if_inet6",
             "proc/driver/nvidia/gpus/0000:17:00.0/information",
             "sys/class/kfd/kfd/topology/nodes/1/properties"});
  for (Hca& one : read_hcas(root)) read_hca_details(root, one);
  read_pcie_link(root + "/current");
  read_interfaces(root);
  read_gpu_devices(root);
}

struct Reader {
  std::string_view name;
  void (*read)(std::string_view);
};

// Each has a folder of the same name in seeds/.
constexpr Reader kReaders[] = {
    {"config", [](std::string_view text) { parse_config(text, "fuzz"); }},
    {"domains", [](std::string_view text) { parse_domain_list(text, "fuzz"); }},
    {"dump", fuzz_dump},
    {"history", fuzz_history},
    {"hostlist", fuzz_hostlist},
    {"inventory", fuzz_inventory},
    {"layout", fuzz_layout},
    {"libraries", fuzz_libraries},
    {"links", fuzz_links},
    {"lldp", fuzz_lldp},
    {"map", fuzz_map},
    {"memory", [](std::string_view text) { to_memory_text(parse_memory(text, "fuzz")); }},
    {"names", [](std::string_view text) { parse_names(text, "fuzz"); }},
    {"note", fuzz_note},
    {"plan", [](std::string_view text) { decode_plan(trim(text)); }},
    {"probe", [](std::string_view text) { probe_report_json(parse_probe_report(text, "fuzz")); }},
    {"prolog", fuzz_prolog},
    {"retests", [](std::string_view text) { parse_retest_records(text, "fuzz"); }},
    {"scontrol", fuzz_scontrol},
    {"slurmconf", fuzz_slurm_conf},
    {"smi", [](std::string_view text) { parse_nvidia_smi(text, "fuzz"); }},
    {"state", fuzz_state},
    {"sysfs", fuzz_sysfs},
    {"tasks", [](std::string_view text) { json_by_task(text); }},
    {"text", fuzz_text},
    {"topology", fuzz_topology},
    {"trace", [](std::string_view text) { parse_trace(text, "fuzz"); }},
    {"xml", [](std::string_view text) { parse_topology_xml(text, "fuzz"); }},
};

const Reader* chosen_reader = nullptr;

}  // namespace
}  // namespace railyard

// libFuzzer leaves options that start with two dashes to the target.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  using namespace railyard;
  for (int i = 1; i < *argc; ++i) {
    for (const Reader& reader : kReaders) {
      if ((*argv)[i] == "--reader=" + std::string(reader.name)) chosen_reader = &reader;
    }
  }
  if (chosen_reader != nullptr) return 0;
  std::fputs("give --reader=NAME, where NAME is a folder of tests/fuzz/seeds\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    railyard::chosen_reader->read({reinterpret_cast<const char*>(data), size});
  } catch (const railyard::InputError&) {
    // A clear refusal is a right answer.
  }
  return 0;
}
