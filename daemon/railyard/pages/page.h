// The rail map as one web page that needs no other file and no network.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "topo/history/todo.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// A placement that the page can draw over the map.
struct DrawnJob {
  std::string title;
  /// One line about its cost.
  std::string summary;
  std::vector<NodeId> nodes;
  /// The rails in use on each of `nodes`.
  std::vector<RailMask> rails;
};

/// `todos` are the map's findings. The first of `jobs` is drawn when the page opens.
std::string to_html(const RailMap& map, std::span<const Todo> todos,
                    std::span<const DrawnJob> jobs = {});

/// A page with its data, which must be JSON without a '<'.
std::string with_page_data(std::string page, std::string_view json);

}  // namespace railyard
