// Tables of links, and UFM's list of them. Both are read into cables, which then make the listing.

#include <fmt/core.h>

#include <map>
#include <set>

#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/infer/infer.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"
#include "topo/source/listing/listing.h"
#include "topo/store/codec.h"
#include "topo/table/reader.h"

namespace railyard {
namespace {

class LinkLister {
 public:
  /// Without a GUID, a switch is known by its name.
  ListedEnd end(const std::string& name, const std::string& port, Guid guid = {}) {
    const auto [entry, is_new] = positions_.emplace(
        guid == Guid{} ? guid_for_name(to_lower(name)) : guid, listing_.switches.size());
    if (is_new) listing_.switches.push_back({name, entry->first, true});
    return {entry->second, port.substr(0, kMaxNameLength)};
  }

  void add(ListedPort port) {
    const std::string who = port.host.empty() ? to_string(port.guid) : port.host + " " + port.hca;
    if (claim(port.leaf, who)) listing_.ports.push_back(std::move(port));
  }

  /// It may have been given from its other end too.
  void add(const ListedEnd& a, const ListedEnd& b) {
    const bool is_new = claim(a, label(b));
    if (claim(b, label(a)) && is_new) listing_.trunks.push_back({a, b});
  }

  Listing finish(const std::string& origin) && {
    if (listing_.ports.empty())
      throw InputError(origin + " lists no link between a host and a switch");
    return std::move(listing_);
  }

 private:
  std::string label(const ListedEnd& end) const {
    return fmt::format("{:.80} port {:.40}", listing_.switches[end.at].name, end.port);
  }

  /// False if that cable is there already.
  bool claim(const ListedEnd& end, const std::string& peer) {
    if (peers_.size() >= kMaxDevices) {
      throw InputError(fmt::format("there are more than {} links", kMaxDevices));
    }
    const auto [entry, is_new] = peers_.emplace(std::pair(end.at, end.port), peer);
    if (is_new || entry->second == peer) return is_new;
    throw InputError(printable(fmt::format("{} has two cables, to {} and to {}; correct one",
                                           label(end), entry->second, peer)));
  }

  Listing listing_;
  std::map<Guid, std::uint32_t> positions_;
  std::map<std::pair<std::uint32_t, std::string>, std::string> peers_;
};

// Tables

struct LinkColumns {
  std::size_t host = 0;
  std::size_t hca = 0;
  std::size_t leaf = 0;
  std::size_t port = 0;
  std::optional<std::size_t> hca_port;
};

std::optional<LinkColumns> link_columns(const Headings& headings) {
  const auto host = headings.find("host hostname node nodename server");
  const auto hca = headings.find("hca hcaname nic adapter interface netdev device");
  const auto leaf = headings.find("switch switchname leaf leafname leafswitch");
  const auto port = headings.find("switchport leafport port portnumber");
  if (!host || !hca || !leaf || !port) return std::nullopt;
  return LinkColumns{*host, *hca, *leaf, *port, headings.find("hcaport nicport adapterport")};
}

std::size_t count_link_columns(const Headings& headings) { return link_columns(headings) ? 1 : 0; }

struct LinkRow {
  std::size_t line = 0;
  std::string host;
  std::string hca;
  std::string hca_port;
  ListedEnd leaf;
};

/// The HCA may have its port behind it, as in mlx5_0:1 or HCA-1/1.
ListedPort port_in_row(const LinkRow& row) {
  const std::size_t cut = row.hca.find_first_of(":/");
  const std::string number = cut == row.hca.npos ? row.hca_port : row.hca.substr(cut + 1);
  ListedPort port{.host = row.host,
                  .hca = row.hca.substr(0, cut),
                  .hca_port = parse_number<std::uint8_t>(number).value_or(0),
                  .leaf = row.leaf};
  if (!is_plain_name(port.host) || !is_device_name(port.hca) ||
      (!number.empty() && port.hca_port == 0)) {
    throw InputError(printable(
        fmt::format("'{:.80}' and '{:.80}': expected a host such as gpu01 and an HCA such as "
                    "mlx5_0 or mlx5_0:1",
                    row.host, row.hca)));
  }
  return port;
}

Listing parse_link_table(std::string_view text, const std::string& origin) {
  LinkLister lister;
  std::vector<LinkRow> rows;
  std::set<std::string> switches;
  std::optional<LinkColumns> at;
  TableReader reader(text);
  reader.for_each_line(origin, [&] {
    if (!at) {
      if (reader.take_headings(count_link_columns)) at = link_columns(*reader.headings());
      return;
    }
    if (reader.line().starts_with('#')) return;
    const Cells cells = reader.take_row();
    if (cells == reader.headings()->names) return;
    const auto cell = [&](std::size_t column) {
      return column < cells.size() ? cells[column] : "";
    };
    if (cell(at->host).empty() || cell(at->hca).empty() || cell(at->leaf).empty() ||
        cell(at->port).empty()) {
      reader.refuse("expected a host, an HCA, a switch and a port; complete or remove the row");
    }
    switches.insert(to_lower(cell(at->leaf)));
    rows.push_back({reader.line_number(), cell(at->host), cell(at->hca),
                    at->hca_port ? cell(*at->hca_port) : "",
                    lister.end(cell(at->leaf), cell(at->port))});
  });
  if (!at) {
    throw InputError(origin +
                     ": expected a table with the headings host, HCA, switch and port, or UFM's "
                     "links as JSON");
  }
  for (const LinkRow& row : rows) {
    try {
      if (switches.contains(to_lower(row.host))) {
        lister.add(lister.end(row.host, row.hca), row.leaf);
      } else {
        lister.add(port_in_row(row));
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: {}", origin, row.line, error.what()));
    }
  }
  return std::move(lister).finish(origin);
}

// UFM

struct UfmEnd {
  std::string spelled_guid;
  /// It must be given, but may be empty.
  std::optional<std::string> given_port;
  /// "HOST HCA", or "SWITCH:PORT".
  std::string description;

  Guid guid() const { return parse_guid(spelled_guid).value_or(Guid{}); }
  std::string port() const { return given_port.value_or(""); }
  bool is_switch() const {
    constexpr unsigned kMostHcaPorts = 4;
    return description.find(':') != std::string::npos ||
           parse_number<unsigned>(port()) > kMostHcaPorts;
  }
};

struct UfmLink {
  UfmEnd source;
  UfmEnd destination;
};

void visit_fields(UfmLink& link, auto& visitor) {
  visitor.optional("source_guid", link.source.spelled_guid);
  visitor.optional("source_port", link.source.given_port);
  visitor.optional("source_port_node_description", link.source.description);
  visitor.optional("destination_guid", link.destination.spelled_guid);
  visitor.optional("destination_port", link.destination.given_port);
  visitor.optional("destination_port_node_description", link.destination.description);
}

/// A director's port is such as L01/U1/5, since its chips have the same numbers.
ListedEnd switch_end(LinkLister& lister, const UfmEnd& end) {
  const std::size_t colon = end.description.rfind(':');
  const std::string tail = colon == std::string::npos ? "" : end.description.substr(colon + 1);
  const bool of_chip = tail.ends_with("/" + end.port());
  return lister.end(end.description.substr(0, colon), of_chip ? tail : end.port(), end.guid());
}

void add_ufm_link(LinkLister& lister, UfmEnd near, UfmEnd far) {
  for (UfmEnd* end : {&near, &far}) {
    if (end->guid() == Guid{}) {
      throw InputError(printable(fmt::format("expected a GUID, not '{:.40}'", end->spelled_guid)));
    }
    if (!end->given_port)
      throw InputError("the link of " + to_string(end->guid()) + " has no port");
    end->description = std::string(trim(plain_punctuation(end->description)));
  }
  if (near.is_switch()) std::swap(near, far);
  if (!far.is_switch() || near.description.find("Aggregation Node") != std::string::npos) return;
  if (near.is_switch()) return lister.add(switch_end(lister, near), switch_end(lister, far));
  // All of a host's HCAs may have its system GUID here, so names are better.
  const inference::Described named = inference::read_description(near.description);
  const bool by_name = !named.host.empty() && !named.hca.empty();
  lister.add({.host = std::string(named.host),
              .hca = std::string(named.hca),
              .hca_port = parse_number<std::uint8_t>(near.port()).value_or(0),
              .guid = by_name ? Guid{} : near.guid(),
              .leaf = switch_end(lister, far)});
}

Listing parse_ufm_links(std::string_view text, const std::string& origin) {
  constexpr JsonFormat kReply{.longest_list = kMaxDevices};
  std::vector<UfmLink> links;
  try {
    RecordReader(kReply, text, origin).read_whole(links);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}; save the whole reply to /ufmRest/resources/links, unpaged", error.what()));
  }
  LinkLister lister;
  try {
    for (const UfmLink& link : links) add_ufm_link(lister, link.source, link.destination);
  } catch (const InputError& error) {
    throw InputError(origin + ": " + error.what());
  }
  return std::move(lister).finish(origin);
}

bool starts_as_json(std::string_view text) {
  text = trim(text);
  return text.starts_with('{') ||
         (text.starts_with('[') && trim(text.substr(1)).find_first_of("{]") == 0);
}

}  // namespace

bool looks_like_links(std::string_view text) {
  if (starts_as_json(text)) return trim(text).starts_with('[');
  constexpr std::size_t kBytesAboveHeadings = 8192;
  const std::string head = plain_punctuation(std::string(text.substr(0, kBytesAboveHeadings)));
  TableReader reader(head);
  reader.for_each_line("", [&] { reader.take_headings(count_link_columns); });
  return reader.headings().has_value();
}

Listing parse_links(std::string_view text, const std::string& origin) {
  return starts_as_json(text) ? parse_ufm_links(text, origin)
                              : parse_link_table(plain_punctuation(std::string(text)), origin);
}

}  // namespace railyard
