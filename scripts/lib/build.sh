# shellcheck shell=bash
# What the Debian package and the static binary share. Both are linked from the same objects.

# Build target/PROFILE/probeline, and keep what it was linked from: build_probeline PROFILE
build_probeline() {
  cargo rustc --profile "$1" --locked --package probeline --bin probeline --target-dir target \
    -- -C "linker=$PWD/scripts/lib/link-and-keep"
}

# Print the folder with the objects of that build: kept_objects PROFILE
kept_objects() {
  local folder=target/$1 objects
  [[ $1 != dev ]] || folder=target/debug
  for objects in "$folder"/deps/probeline-*.objects; do
    if cmp -s "${objects%.objects}" "$folder/probeline"; then
      echo "$objects"
      return
    fi
  done
  die "the objects of $folder/probeline are gone; run: cargo clean --profile $1 -p probeline"
}

# Print the licence and the notices of each crate in the binary.
crate_notices() {
  cargo tree --locked --package probeline --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    sed '/^probeline/d; s/ (\*)$//' | sort -u | while read -r name version licence; do
    printf '\n==== %s %s: %s\n\n' "$name" "$version" "$licence"
    find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}" -maxdepth 2 -type f \
      \( -iname 'licen[cs]e*' -o -iname 'notice*' \) ! -iname '*apache*' ! -iname '*gpl*' -exec cat {} +
  done
}
