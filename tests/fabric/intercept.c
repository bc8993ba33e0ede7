// Preloaded into railyardd to cause, at an exact moment, what ibsim cannot.
//   STRIKE_AT_PACKET=N       send STRIKE_SIGNAL to STRIKE_PID, or to the sender, at packet N
//   DIE_WRITING=NAME         SIGKILL halfway through a write to such a file
//   NO_LOCAL_PORTS=1         take this host's HCAs away
//   LOCAL_PORTS=ID:GUID,...  give this host these HCAs of the simulated fabric
//   SCAN_LOG=FILE            note which of them each scan goes through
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
                        .phys_state = 5,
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
  attach_through(name);
  return REAL(ibnd_discover_fabric)("ibsim0", 1, from, config);
}

struct ibmad_port* mad_rpc_open_port(char* name, int port, int* classes, int count) {
  if (!local_port(0) || strlen(name) != 1)
    return REAL(mad_rpc_open_port)(name, port, classes, count);
  attach_through(name);
  return REAL(mad_rpc_open_port)("ibsim0", 1, classes, count);
}
