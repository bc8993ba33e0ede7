#include "topo/report/prometheus.h"

#include <fmt/core.h>

#include "topo/base/strings.h"

namespace railyard {

Metric::Metric(std::string& text, std::string name, std::string_view help)
    : text_(text), name_(std::move(name)) {
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                       name_.ends_with("_total") ? "counter" : "gauge");
}

void Metric::set(std::string_view labels, double value) {
  text_ += labels.empty() ? fmt::format("{} {}\n", name_, value)
                          : fmt::format("{}{{{}}} {}\n", name_, labels, value);
}

std::string prometheus_label(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

}  // namespace railyard
