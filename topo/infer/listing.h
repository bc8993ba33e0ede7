// The cabling of a fabric that a topology file or a table of links lists.
#pragma once

#include "topo/infer/infer.h"
#include "topo/model/listing.h"

namespace railyard {

/// Joins the listing with the input's inventories, which give the ports their GUIDs, rates and
/// states. A node that is listed whole has all of its compute ports on its leaf.
Cabling cable_listing(const Listing& listing, const InferInput& input);

/// The map of that cabling. Unless the input gives the nodes, all that are listed whole count.
RailMap infer_listed_map(const Listing& listing, InferInput input = {});

/// Of the map's working cables, the percentage that the switches of a listed `fabric` have no
/// longer. They are only counted, since a port's GUID is unknown until its node's first inventory.
double unlisted_percent(const RailMap& map, const Cabling& fabric);

}  // namespace railyard
