# shellcheck shell=bash
# Sourced by check, demo, lint and package: installs Debian packages and builds into build/.

top=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/railyard

build_packages=(g++ cmake ninja-build pkg-config binutils dpkg-dev make lowdown libcctz-dev
  libcli11-dev libcsv-dev libexpat1-dev libfmt-dev libgmock-dev libgtest-dev libhwloc-dev
  libibmad-dev libibnetdisc-dev libibumad-dev libibverbs-dev libjsoncpp-dev
  libsystemd-dev libyaml-dev rapidjson-dev python3)
# shellcheck disable=SC2034 # for the scripts that source this
cluster_packages=(slurmctld slurmd slurm-client ibsim-utils libumad2sim0 opensm iproute2 util-linux
  mount hostname procps)

say() { printf '== %s\n' "$*" >&2; }

as_root() { if [ "$EUID" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Installs those of the named packages that are missing.
install_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian; assuming that the equivalents of these are installed: $*"
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  as_root "$top/contrib/lib/install-packages" "${missing[@]}" >&2
}

# configure PRESET [OPTION...]
configure() {
  local headers=${SLURM_SOURCE_DIR:-}
  if [ -z "$headers" ]; then
    install_packages slurmctld
    headers=$("$top/contrib/rig/slurm-headers" "$cache")
  fi
  cmake -S "$top" --preset "$1" --log-level=WARNING "-DSLURM_SOURCE_DIR=$headers" "${@:2}" >/dev/null
}

# Builds the named targets in build/. Takes the packages for that first.
build() {
  install_packages "${build_packages[@]}"
  say "Building"
  mkdir -p "$top/build"
  # Several demos may start at once.
  {
    flock 9
    if [ "${CI:-}" = true ]; then configure ci; else configure default; fi
    ninja -C "$top/build" -j "$(nproc)" "$@" >&2
  } 9>"$top/build/lock"
}
