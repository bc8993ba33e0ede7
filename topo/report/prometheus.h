// Prometheus's text format.
#pragma once

#include <string>
#include <string_view>

namespace railyard {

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

}  // namespace railyard
