# shellcheck shell=bash
# What the scripts take from Debian: installed packages, and kernels kept in the user's cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/probeline
lists_updated=

say() { echo "${0##*/}: $*" >&2; }
die() {
  say "$@"
  exit "${failure_status:-1}"
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and sudo is not installed: $*"
    sudo "$@"
  fi
}

update_package_lists() {
  [[ -z $lists_updated ]] || return 0
  lists_updated=yes
  # One unreachable third-party source fails the update, though Debian's own lists are fine.
  as_root apt-get update -qq || say "apt-get update failed; going on with the lists at hand"
}

install_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null || die "this needs Debian 12, to install: $*"
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  update_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

install_build_tools() {
  command -v cargo >/dev/null || die "cargo is not on PATH; install Rust with rustup first"
  install_packages gcc libc6-dev make pkg-config libelf-dev zlib1g-dev clang
}

# install_guest_tools SERIES...
install_guest_tools() {
  local series
  install_packages qemu-system-x86 cpio xz-utils
  for series; do
    [[ -s $cache/binfmt_misc-$series.ko ]] || update_package_lists
    fetch_kernel "$series"
  done
}

# Unpack files of a package without installing it: unpack_from PACKAGE TAR_ARGUMENT...
unpack_from() (
  download=$(mktemp -d)
  trap 'rm -rf "$download"' EXIT
  cd "$download" || exit
  apt-get download "$1" >log 2>&1 ||
    die "cannot download $1 (run apt-get update): $(tail -n 3 log)"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards "${@:2}"
)

# Put the newest kernel of a series at $cache/vmlinuz-SERIES, and one of its modules at
# $cache/binfmt_misc-SERIES.ko, unless they are there.
fetch_kernel() (
  module=$cache/binfmt_misc-$1.ko
  [[ ! -s $module ]] || exit 0
  package=$(apt-cache search --names-only "^linux-image-${1//./\\.}\\.[0-9]+(-[0-9]+|\\+deb[0-9]+[^-]*)-cloud-amd64\$" |
    cut -d ' ' -f 1 | sort -V | tail -n 1)
  [[ $package ]] ||
    die "apt offers no Linux $1; enable Debian 12's security archive and run apt-get update"
  say "fetching $package"
  mkdir -p "$cache"
  # Renames keep a parallel or interrupted run from leaving half a file.
  files=$(mktemp -d -p "$cache")
  trap 'rm -rf "$files"' EXIT
  cd "$files" || exit
  unpack_from "$package" -C "$files" --transform 's|.*/||' './boot/vmlinuz-*' '*/binfmt_misc.ko*'
  [[ -e binfmt_misc.ko ]] || unxz binfmt_misc.ko.xz
  mv vmlinuz-* "$cache/vmlinuz-$1"
  mv binfmt_misc.ko "$module"
)

# Debian has no DuckDB. Its makers publish the program on PyPI.
install_duckdb() (
  python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
  mkdir -p "$cache"
  files=$(mktemp -d -p "$cache")
  trap 'rm -rf "$files"' EXIT
  python3 -m pip install --quiet --no-deps --only-binary :all: --target "$files" duckdb-cli==2.0.1 >&2
  chmod +x "$files/duckdb_cli/duckdb"
  mv "$files/duckdb_cli/duckdb" "$cache/duckdb"
)

# The programs that read what is exported, and the checks of the flame graph's page.
install_readers() (
  page=crates/output/page
  install_packages babeltrace2 chromium
  command -v npm >/dev/null || install_packages nodejs npm
  [[ $page/node_modules/.package-lock.json -nt $page/package-lock.json ]] ||
    npm ci --prefix "$page" --ignore-scripts --no-audit --no-fund --loglevel error >&2
  [[ -x $cache/duckdb ]] || install_duckdb
  [[ ! -x $cache/pprof ]] || exit 0
  # Debian has pprof only inside Go, all of which would take 450 MB.
  update_package_lists
  mkdir -p "$cache"
  files=$(mktemp -d -p "$cache")
  trap 'rm -rf "$files"' EXIT
  unpack_from golang-1.19-go -C "$files" --transform 's|.*/||' '*/pkg/tool/*/pprof'
  mv "$files/pprof" "$cache/pprof"
)
