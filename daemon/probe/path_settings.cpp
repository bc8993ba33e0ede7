#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "daemon/probe/devices.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

std::string text_setting(const LibrarySettings& nccl, const char* name) {
  const auto found = nccl.find(name);
  return found == nccl.end() ? "" : found->second.value;
}

// As NCCL reads it: in C's notation, with anything after it, and with -1 for the default.
std::optional<long> number_setting(const LibrarySettings& nccl, const char* name, long most) {
  const std::string text = text_setting(nccl, name);
  char* end = nullptr;
  const long number = std::strtol(text.c_str(), &end, 0);
  if (text.empty() || number < 0) return std::nullopt;
  if (end != text.c_str() && number <= most) return number;
  const std::string& file = nccl.find(name)->second.file;
  throw InputError(printable(fmt::format("{}{}{}={}: expected a number from 0 to {}", file,
                                         file.empty() ? "" : ": ", name, text, most)));
}

// NCCL ignores a range that is malformed, or not of the family.
void read_address_range(const LibrarySettings& nccl, PathSettings& settings) {
  const std::string family = text_setting(nccl, "NCCL_IB_ADDR_FAMILY");
  const bool ipv4 = family != "AF_INET6";
  if (!family.empty()) settings.ipv4 = ipv4;
  const std::string range = (ipv4 ? "::ffff:" : "") + text_setting(nccl, "NCCL_IB_ADDR_RANGE");
  const std::size_t slash = range.find('/');
  if (slash == range.npos) return;
  const auto bits = std::strtoul(range.c_str() + slash + 1, nullptr, 10);
  const bool valid = inet_pton(AF_INET6, range.substr(0, slash).c_str(), settings.range.raw) == 1;
  if (!valid || holds_ipv4(settings.range) != ipv4 || bits > (ipv4 ? 32U : 128U)) return;
  settings.ipv4 = ipv4;
  settings.range_bits = bits + (ipv4 ? 96 : 0);
}

// NCCL's PHB spans a whole CPU. The numbers are its older names for the levels.
void read_gpu_reach(const LibrarySettings& nccl, PathSettings& settings) {
  using enum PciDistance;
  const std::string level = text_setting(nccl, "NCCL_NET_GDR_LEVEL");
  const auto is = [&level](std::string_view names) {
    return std::ranges::count(split(names, " "), level) > 0;
  };
  if (is("LOC NVL NVB C2C 0")) settings.gpu_reach.reset();
  if (is("PIX 1")) settings.gpu_reach = PIX;
  if (is("PHB 3")) settings.gpu_reach = NODE;
  if (is("SYS") || parse_number<int>(level) >= 4) settings.gpu_reach = SYS;
  const bool through_cpu =
      level.empty() ? text_setting(nccl, "NCCL_NET_GDR_C2C") != "0" : is("P2C PXN");
  if (!through_cpu) settings.coherent_gpu_reach = settings.gpu_reach;
}

bool allows(const PathSettings& settings, const ibv_gid_entry& entry) {
  if (settings.gid_index) return entry.gid_index == *settings.gid_index;
  for (unsigned bit = 0; bit < settings.range_bits; ++bit) {
    if (((entry.gid.raw[bit / 8] ^ settings.range.raw[bit / 8]) & 0x80 >> bit % 8) != 0)
      return false;
  }
  return !settings.ipv4 || *settings.ipv4 == holds_ipv4(entry.gid);
}

}  // namespace

PathSettings path_settings(const LibrarySettings& nccl) {
  PathSettings settings{.hca_filter = text_setting(nccl, "NCCL_IB_HCA"),
                        .topology_file = text_setting(nccl, "NCCL_TOPO_FILE")};
  settings.pkey_index = number_setting(nccl, "NCCL_IB_PKEY", UINT16_MAX).value_or(0);
  settings.service_level = number_setting(nccl, "NCCL_IB_SL", 15).value_or(0);
  settings.traffic_class = number_setting(nccl, "NCCL_IB_TC", UINT8_MAX).value_or(0);
  settings.relaxed_ordering = number_setting(nccl, "NCCL_IB_PCI_RELAXED_ORDERING", 2) != 0;
  settings.flid_gid_index =
      number_setting(nccl, "NCCL_IB_ROUTABLE_FLID_GID_INDEX", UINT8_MAX).value_or(1);
  settings.gid_index = number_setting(nccl, "NCCL_IB_GID_INDEX", UINT8_MAX);
  if (number_setting(nccl, "NCCL_IB_ROCE_VERSION_NUM", 2) == 1) {
    settings.gid_type = IBV_GID_TYPE_ROCE_V1;
  }
  settings.dma_buf = text_setting(nccl, "NCCL_DMABUF_ENABLE") != "0";
  read_address_range(nccl, settings);
  read_gpu_reach(nccl, settings);
  return settings;
}

bool holds_ipv4(const ibv_gid& gid) {
  in6_addr address{};
  std::memcpy(&address, gid.raw, sizeof address);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table,
                                        const PathSettings& settings) {
  const auto merit = [&settings](const ibv_gid_entry& entry) {
    const bool link_local = entry.gid.raw[0] == 0xfe && entry.gid.raw[1] == 0x80;
    return std::tuple(!link_local, holds_ipv4(entry.gid), entry.gid_type == settings.gid_type);
  };
  std::optional<ibv_gid_entry> best;
  for (const ibv_gid_entry& entry : table) {
    if (allows(settings, entry) && (!best || merit(entry) > merit(*best))) best = entry;
  }
  return best;
}

std::uint16_t flid_of(const ibv_gid& gid) { return gid.raw[4] << 8 | gid.raw[5]; }

std::optional<ibv_gid_entry> routable_gid(std::span<const ibv_gid_entry> table,
                                          const PathSettings& settings) {
  for (const ibv_gid_entry& entry : table) {
    if (entry.gid_index == settings.flid_gid_index && flid_of(entry.gid) != 0) return entry;
  }
  return std::nullopt;
}

}  // namespace railyard
