#include "topo/probe/exchange.h"

#include <fmt/core.h>
#include <json/writer.h>
#include <slurm/pmi2.h>

#include <stdexcept>

#include "topo/json/json.h"

namespace railyard {
namespace {

// A value travels in pieces, each led by one of these.
constexpr char kMoreFollows = '+';
constexpr char kLastPiece = '.';
constexpr std::size_t kPieceBytes = PMI2_MAX_VALLEN - 24;

void require_pmi(int status, std::string_view call) {
  if (status == PMI2_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed; another task of the probe may have died", call));
}

std::string piece_key(const std::string& topic, int rank, std::size_t piece) {
  return fmt::format("railyard-{}-{}-{}", topic, rank, piece);
}

// PMI-2's own separators can only stand inside strings, where JSON lets us spell them otherwise.
std::string wire_text(const Json::Value& value) {
  Json::StreamWriterBuilder style;
  style["indentation"] = "";
  style["precision"] = 6;
  std::string text;
  for (const char c : Json::writeString(style, value)) {
    text += c == ';' || c == '=' ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string{c};
  }
  return text;
}

}  // namespace

Exchange::Exchange(bool alone) : alone_(alone) {
  int spawned = 0;
  int application = 0;
  if (!alone_) require_pmi(PMI2_Init(&spawned, &size_, &rank_, &application), "PMI2_Init");
}

Exchange::~Exchange() {
  if (!alone_) PMI2_Finalize();
}

void Exchange::share(const std::string& topic, const Json::Value& value) {
  topic_ = topic;
  own_ = value;
  if (alone_) return;
  const std::string text = wire_text(value);
  for (std::size_t start = 0; start < text.size(); start += kPieceBytes) {
    const char mark = start + kPieceBytes < text.size() ? kMoreFollows : kLastPiece;
    const std::string key = piece_key(topic, rank_, start / kPieceBytes);
    require_pmi(PMI2_KVS_Put(key.c_str(), (mark + text.substr(start, kPieceBytes)).c_str()),
                "PMI2_KVS_Put");
  }
  barrier();
}

// A task's own value also takes the round trip, since all must see the same rounded figures.
Json::Value Exchange::read(int rank) const {
  if (alone_) return own_;
  std::string text;
  char piece[PMI2_MAX_VALLEN + 1] = {kMoreFollows};
  for (std::size_t count = 0; piece[0] == kMoreFollows; ++count) {
    int length = 0;
    require_pmi(PMI2_KVS_Get(nullptr, PMI2_ID_NULL, piece_key(topic_, rank, count).c_str(), piece,
                             PMI2_MAX_VALLEN, &length),
                "PMI2_KVS_Get");
    text += piece + 1;
  }
  return parse_json(text, fmt::format("the message of task {}", rank));
}

void Exchange::barrier() const {
  if (!alone_) require_pmi(PMI2_KVS_Fence(), "PMI2_KVS_Fence");
}

}  // namespace railyard
