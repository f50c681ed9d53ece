#!/usr/bin/env bash
# Makes the files in tests/upgrade/homes with the released code. They are made once, and then stay as they are.
# It needs a clone with the history, PostgreSQL, and nats-server 2.10: an older one cannot open the files of a newer.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for release in 0.1.0=502b368 0.2.0=4cd2329; do
  mkdir "$work/${release%=*}"
  git -C "$root" archive "${release#*=}" | tar -x -C "$work/${release%=*}"
done
cd "$work"
export PYTHONPATH=$work/0.2.0:$work/0.2.0/libs:$work/0.2.0/services
"$root/.venv/bin/python" "$root/scripts/released_homes/use.py" "$root/tests/upgrade/homes" "$@"
"$root/.venv/bin/python" "$root/scripts/released_homes/schemas.py" "$root/tests/upgrade/homes"
