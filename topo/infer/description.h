// What descriptions and names say about hosts, switches and ports.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace railyard::inference {

/// Views into the description. Each is empty when it does not say.
struct Described {
  std::string_view host;
  std::string_view hca;
};

/// Reads "HOST" or "HOST DEVICE ...". A vendor's default names neither, and the name that a system
/// has before it is set up, such as localhost, is no host. Both parts hold only letters, digits and
/// ".-_".
Described read_description(std::string_view description);

/// Reads a name file's entry in the same way, but takes any host name at its word.
Described read_given_name(std::string_view name);

/// The word in a host's name, such as "login" or "ufm", that marks it as a server. Empty for none.
/// `name` is in small letters.
std::string_view server_word_in(std::string_view name);

/// The name in lower case without its digits, which is the same for gpu001 and GPU17.
std::string name_stem(std::string_view name);

/// The runs of letters in a name, in lower case.
std::vector<std::string> words_in(std::string_view name);

/// Whether a switch's or a port's name says that it is for management or storage.
bool says_management(std::string_view name);

}  // namespace railyard::inference
