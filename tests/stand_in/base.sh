#!/usr/bin/env bash
# Makes the image $1: Debian, Python 3.12 and torch for the CPU, with MKL as on PyPI.
# It pulls from no image registry.
set -euo pipefail
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
debootstrap --variant=minbase bookworm "$root"
rm "$root"/var/cache/apt/archives/*.deb
micromamba create --yes --always-copy --prefix "$root/opt/python" --relocate-prefix /opt/python \
  --override-channels --channel conda-forge python=3.12 pip 'pytorch=2.13=cpu_mkl*'
buildah config --env PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit "$container" "$1"
