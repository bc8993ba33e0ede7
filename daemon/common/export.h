// A map in other programs' formats. Text from the fabric is escaped or replaced as each needs.
#pragma once

#include <string>
#include <string_view>

#include "topo/model/rail_map.h"

namespace railyard {

// Prometheus's text format.

/// Appends the header of one metric to `text`, and then its samples. A name that ends in _total is
/// a counter, and any other a gauge.
class Metric {
 public:
  Metric(std::string& text, std::string name, std::string_view help);
  void set(double value) { set("", value); }
  /// `labels` is such as a="1",b="2".
  void set(std::string_view labels, double value);

 private:
  std::string& text_;
  std::string name_;
};

/// Untrusted text as the value of a label, quotes included.
std::string prometheus_label(std::string_view text);

/// A Graphviz graph of the groups and the switches.
std::string to_dot(const RailMap& map);

/// Gauges in Prometheus's text format, all named railyard_*. More families may be appended.
std::string to_prometheus(const RailMap& map);

}  // namespace railyard
