#!/usr/bin/env bash
# A coordinator and two sites, each with a network and files of its own, as on three machines.
# The networks are private, and end with the script. Needs Linux, root, and oncofed on the PATH.
# The two DATA must share no patient or copy, which only the simulator would notice.
#     benchmarks/namespaces.sh DATA DATA [FLAGS OF train...]
set -euo pipefail
if [[ -z ${IS_INSIDE:-} ]]; then
    IS_INSIDE=1 exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi
work=$(mktemp -d)
mount -t tmpfs none "$work"
mount -t tmpfs none /run
mkdir "$work"/{coordinator,north,south}
cp -r "$1" "$work/north/north"
cp -r "$2" "$work/south/south"
shift 2
ip link add bridge0 type bridge && ip link set bridge0 up
number=0
for machine in coordinator north south; do
    ip netns add $machine
    ip link add "to-$machine" type veth peer name eth0 netns $machine
    ip link set "to-$machine" master bridge0 up
    ip -n $machine address add "192.0.2.$((++number))/24" dev eth0
    ip -n $machine link set eth0 up && ip -n $machine link set lo up
done

on() {  # MACHINE ARGUMENTS...: it sees its own folder, and none of the others'
    ip netns exec "$1" bash -c '
        mount --bind "$0/$1" /mnt && mount -t tmpfs none "$0" && cd /mnt && shift
        ONCOFED_CACHE=/mnt/cache TMPDIR=/mnt exec oncofed federation "$@"' "$work" "$@"
}

on coordinator create fed --host 192.0.2.1
on coordinator serve fed &
for site in north south; do
    on $site request site --name $site
    cp "$work/$site/site/$site.request" "$work/coordinator"
    on coordinator approve fed $site.request
    cp "$work/coordinator/fed/approvals/$site.approval" "$work/$site"
    on $site join site $site --approval $site.approval --threads 1 --min-class-images 0 \
        --allow-exact --no-hold-studies &
done
on coordinator train fed --exact --out run "$@"
on coordinator status fed
on north check site north

oncofed train "$work/north/north" "$work/south/south" --threads 1 --out "$work/simulated" "$@" >/dev/null
python - "$work"/{coordinator/run,simulated}/model.safetensors <<'PYTHON'
import sys
from safetensors.torch import load_file

one, other = map(load_file, sys.argv[1:])
gap = max(float((one[name] - other[name]).abs().max()) for name in one)
print(f"The weights differ from the simulator's by at most {gap:g}")
sys.exit(gap > 1e-5)
PYTHON
