// Preloaded into railyardd to cause, at an exact moment, what ibsim cannot.
//   STRIKE_AT_PACKET=N       send STRIKE_SIGNAL to STRIKE_PID, or to the sender, at packet N
//   DIE_WRITING=NAME         SIGKILL halfway through a write to such a file
//   NO_LOCAL_PORTS=1         take this host's HCAs away
//   LOCAL_PORTS=ID:GUID,...  give this host these HCAs of the simulated fabric
//   UNLINKED=N               that one of them has no link
//   SCAN_LOG=FILE            note which of them each scan goes through
//   VERBS_TWIN=N             that one of them is the verbs half of a planarized port: it cannot
//                            scan, and no other can read counters
//   WIDE_COUNTERS=LID:PORT:N that device has 64-bit error counters, with N symbol errors on PORT
//   WIDE_WAITS=N             and N waits on each port
//   NO_TRAFFIC_COUNTERS=1    no device has 64-bit data counters
//   AR_INFO=HEX,...          the switches that are asked for AdaptiveRoutingInfo answer so, in
//   turn;
//                            the last stands for the rest, and "-" leaves the answer to ibsim
//   AR_LOG=FILE              note the M_Key of each such query
#define _GNU_SOURCE
#include <dlfcn.h>
#include <endian.h>
#include <infiniband/ibnetdisc.h>
#include <infiniband/umad.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static int number(const char* name, int otherwise) {
  const char* value = getenv(name);
  return value ? atoi(value) : otherwise;
}

int umad_send(int port, int agent, void* umad, int length, int timeout, int retries) {
  static int sent;
  if (++sent == number("STRIKE_AT_PACKET", 0)) {
    kill(number("STRIKE_PID", getpid()), number("STRIKE_SIGNAL", SIGKILL));
  }
  return REAL(umad_send)(port, agent, umad, length, timeout, retries);
}

ssize_t write(int fd, const void* bytes, size_t count) {
  const char* name = getenv("DIE_WRITING");
  char link[32];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (name && readlink(link, path, sizeof path - 1) > 0 && strstr(path, name)) {
    REAL(write)(fd, bytes, count / 2);
    raise(SIGKILL);
  }
  return REAL(write)(fd, bytes, count);
}

// Each of these HCAs is named after its SIM_HOST's place in LOCAL_PORTS: "0", "1" and so on.
static const char* local_port(int index) {
  const char* entry = getenv("LOCAL_PORTS");
  while (entry && index-- > 0) {
    entry = strchr(entry, ',');
    if (entry) ++entry;
  }
  return entry;
}

struct umad_device_node* umad_get_ca_device_list(void) {
  static char names[10][2];
  struct umad_device_node* list = NULL;
  if (getenv("NO_LOCAL_PORTS")) return NULL;
  if (!local_port(0)) return REAL(umad_get_ca_device_list)();
  for (int i = 0; i < 10 && local_port(i); ++i) {
    struct umad_device_node* device = malloc(sizeof *device);
    names[i][0] = (char)('0' + i);
    *device = (struct umad_device_node){.next = list, .ca_name = names[i]};
    list = device;
  }
  return list;
}

int umad_get_ca(const char* name, umad_ca_t* adapter) {
  if (!local_port(0) || strlen(name) != 1) return REAL(umad_get_ca)(name, adapter);
  const char* guid = strchr(local_port(atoi(name)), ':') + 1;
  umad_port_t* port = malloc(sizeof *port);
  *port = (umad_port_t){.portnum = 1,
                        .phys_state = atoi(name) == number("UNLINKED", -1) ? 2 : 5,
                        .capmask = htobe32(atoi(name) == number("VERBS_TWIN", -1) ? 0x400 : 0),
                        .port_guid = htobe64(strtoull(guid, NULL, 16)),
                        .link_layer = "InfiniBand"};
  *adapter = (umad_ca_t){.numports = 1, .ports = {NULL, port}};
  return 0;
}

// ibsim's library attaches on first use, which in each of railyardd's children is still to come.
static void attach_through(const char* name) {
  char host[64];
  if (sscanf(local_port(atoi(name)), "%63[^:]", host) == 1) setenv("SIM_HOST", host, 1);
}

ibnd_fabric_t* ibnd_discover_fabric(char* name, int port, ib_portid_t* from,
                                    struct ibnd_config* config) {
  if (!local_port(0)) return REAL(ibnd_discover_fabric)(name, port, from, config);
  FILE* log = fopen(getenv("SCAN_LOG"), "a");
  fprintf(log, "%s\n", name);
  fclose(log);
  if (atoi(name) == number("VERBS_TWIN", -1)) return NULL;
  attach_through(name);
  return REAL(ibnd_discover_fabric)("ibsim0", 1, from, config);
}

struct ibmad_port* mad_rpc_open_port(char* name, int port, int* classes, int count) {
  if (!local_port(0) || strlen(name) != 1)
    return REAL(mad_rpc_open_port)(name, port, classes, count);
  const int twin = number("VERBS_TWIN", -1);
  if (twin >= 0 && (atoi(name) == twin) != (classes[0] == IB_PERFORMANCE_CLASS)) return NULL;
  attach_through(name);
  return REAL(mad_rpc_open_port)("ibsim0", 1, classes, count);
}

// The offsets are those of the InfiniBand specification, so that libibmad's tables are tested too.
uint8_t* pma_query_via(void* reply, ib_portid_t* target, int port, unsigned timeout, unsigned id,
                       const struct ibmad_port* local) {
  uint8_t* bytes = REAL(pma_query_via)(reply, target, port, timeout, id, local);
  if (bytes && id == CLASS_PORT_INFO && getenv("NO_TRAFFIC_COUNTERS")) bytes[2] &= ~0x06;
  const char* wide = getenv("WIDE_COUNTERS");
  int lid = 0;
  int bad_port = 0;
  unsigned long long errors = 0;
  if (!bytes || !wide || sscanf(wide, "%d:%d:%llu", &lid, &bad_port, &errors) != 3) return bytes;
  if (target->lid != lid) return bytes;
  if (id == CLASS_PORT_INFO) bytes[7] |= 0x40;
  if (id == IB_GSI_PORT_COUNTERS_EXT) {
    const uint64_t count = htobe64(port == bad_port ? errors : 0);
    memset(bytes + 72, 0, 112);
    memcpy(bytes + 72, &count, sizeof count);
    const char* waits = getenv("WIDE_WAITS");
    const uint64_t ticks = htobe64(waits ? strtoull(waits, NULL, 10) : 0);
    memcpy(bytes + 168, &ticks, sizeof ticks);
  }
  return bytes;
}

// The same route must lead to a switch of ibsim's, which knows no such attribute itself.
uint8_t* smp_query_via(void* reply, ib_portid_t* target, unsigned id, unsigned modifier,
                       unsigned timeout, const struct ibmad_port* local) {
  static const char* answer;
  if (id != 0xff20 || !getenv("AR_INFO"))
    return REAL(smp_query_via)(reply, target, id, modifier, timeout, local);
  FILE* log = fopen(getenv("AR_LOG"), "a");
  fprintf(log, "%llx\n", (unsigned long long)smp_mkey_get(local));
  fclose(log);
  if (!answer) {
    answer = getenv("AR_INFO");
  } else if (strchr(answer, ',')) {
    answer = strchr(answer, ',') + 1;
  }
  if (*answer == '-') return REAL(smp_query_via)(reply, target, id, modifier, timeout, local);
  uint8_t* bytes = REAL(smp_query_via)(reply, target, IB_ATTR_SWITCH_INFO, 0, timeout, local);
  if (!bytes) return NULL;
  memset(bytes, 0, IB_SMP_DATA_SIZE);
  for (int i = 0; sscanf(answer + 2 * i, "%2hhx", bytes + i) == 1;) ++i;
  return bytes;
}
