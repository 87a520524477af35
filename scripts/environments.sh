# Sourced by the other scripts. Each environment is made on first use, under .envs/, and made
# again when what it should hold has changed.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ENVS=$ROOT/.envs
PYTHON=${PYTHON:-python3}
OLDEST_PYTHON=3.9
NEWEST_PYTHON=3.14
# The last release. scripts/released holds this checkout to it.
RELEASE=f11bfbec5d3ae74224e9ff6ba844c78c096ee158
# The scripts start hundreds of servers and clients, which should not each compile the package.
unset PYTHONDONTWRITEBYTECODE

is_current() { [ "$(cat "$1/.made-from" 2>/dev/null)" = "$2" ]; }

# python_env NAME INTERPRETER PIP-ARGUMENTS...
python_env() {
    local folder=$ENVS/$1 interpreter=$2 recipe
    shift 2
    recipe="$("$interpreter" -V) $ROOT $*"
    case "$*" in *"$ROOT"*) recipe="$recipe $(cksum <"$ROOT/setup.cfg")" ;; esac
    is_current "$folder" "$recipe" && return
    echo "Setting up ${folder#"$ROOT"/} ..." >&2
    "$interpreter" -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --quiet --disable-pip-version-check "$@" >&2
    echo "$recipe" >"$folder/.made-from"
}

python_version() { "$PYTHON" -c 'import sys; print("%d.%d" % sys.version_info[:2])'; }

# project_env EXTRAS: this checkout on $PYTHON, put first on the PATH.
project_env() {
    local name
    name=$1-$(python_version)
    # Few of the installed modules are ever imported, and those are compiled then.
    python_env "$name" "$PYTHON" --no-compile --editable "${ROOT}[$1]"
    export PATH=$ENVS/$name/bin:$PATH
}

# node_env NAME PACKAGES...
node_env() {
    local folder=$ENVS/$1
    shift
    is_current "$folder" "$*" && return
    echo "Setting up ${folder#"$ROOT"/} ..." >&2
    rm -rf "$folder" && mkdir -p "$folder"
    npm install --prefix "$folder" --no-audit --no-fund --ignore-scripts --loglevel=error "$@" >&2
    echo "$*" >"$folder/.made-from"
}

# conda_env NAME PACKAGE: a program from conda-forge.
conda_env() {
    is_current "$ENVS/$1" "$2" && return
    if ! command -v micromamba >/dev/null; then
        echo "This needs $2. Install it, or install micromamba to have it fetched." >&2
        return 1
    fi
    echo "Setting up .envs/$1 ..." >&2
    rm -rf "${ENVS:?}/$1"
    micromamba create --yes --quiet --prefix "$ENVS/$1" --override-channels -c conda-forge "$2" >&2
    echo "$2" >"$ENVS/$1/.made-from"
}

use_node_22() {
    node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null && return
    conda_env node22 nodejs=22
    export PATH=$ENVS/node22/bin:$PATH
}

can_apt_install() { [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; }

apt_install() {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1"
}

use_postgresql() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && return
    command -v initdb >/dev/null && return
    # As root, it is run as nobody, who may be unable to read this checkout.
    if can_apt_install; then apt_install postgresql; else conda_env postgresql postgresql; fi
}

use_redis() {
    command -v redis-server >/dev/null && return
    if can_apt_install; then apt_install redis-server; else conda_env redis redis-server; fi
}

# use_system_program PROGRAM PACKAGE
use_system_program() {
    [ -x "/usr/sbin/$1" ] || command -v "$1" >/dev/null && return
    if ! can_apt_install; then
        echo "This needs $2. Install it with your system's package manager." >&2
        return 1
    fi
    apt_install "$2"
}

use_haproxy() { use_system_program haproxy haproxy; }

# find_python 3.N: print the path of such an interpreter, fetching one if there is none.
find_python() {
    local candidate
    for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
        "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    done
    conda_env "python$1" "python=$1" && echo "$ENVS/python$1/bin/python"
}

# The other Python libraries need 3.10 or later, whichever version is under test.
peer_python() {
    python3 -c 'import sys; assert sys.version_info >= (3, 10); print(sys._base_executable)' \
        2>/dev/null || find_python 3.13
}

# Whether git has the last release here. If not, this says so.
has_release() {
    git -C "$ROOT" cat-file -e "$RELEASE^{commit}" 2>/dev/null && return
    echo "Skipping the release ${RELEASE:0:7}: this checkout's git history lacks it." >&2
    return 1
}

# Install every program that the tests use. With CI set, a test that lacks one fails.
prepare_for_checks() {
    export CI=true
    command -v npm >/dev/null || use_node_22
    use_postgresql
    use_redis
    use_haproxy
    use_system_program mariadbd mariadb-server
    use_system_program chromium chromium
}

# step COMMAND...: run it, and say how long it took.
step() {
    local began=$SECONDS
    echo "== $*"
    "$@"
    echo "== $*: $((SECONDS - began)) s"
}

# test_on 3.N PYTEST-ARGUMENTS...: run tests on another Python than $PYTHON.
test_on() {
    local interpreter
    [ "$1" != "$(python_version)" ] || return 0
    interpreter=$(find_python "$1")
    step env PYTHON="$interpreter" "$ROOT/scripts/test" -q "${@:2}"
}
