#!/bin/bash
# Installs or upgrades nirmill on 64-bit Raspberry Pi OS or Debian. See docs/install.md.
#
# Each version is built in a folder of its own, and one link says which is in use. Data and
# configuration lie elsewhere. This script changes them only to undo a failed release's migration.
set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

CHECKOUT=$(dirname "$(dirname "$(readlink -f "$0")")")
RELEASES=/opt/nirmill/releases
CURRENT=/opt/nirmill/current
WANTS_TRAINING=/opt/nirmill/training
SERVICES=(nirmill nirmill-hub nirmill-mill)
SCREEN=nirmill-screen
# Less than RestartSec, so that a service that has crashed is still down when it is looked at.
SETTLE_S=6

previous=   # The release that was in use at the start.
release=    # The release to use from now on.
working=()  # The services that were running at the start, and so must be running at the end.
declare -A inodes=()  # Of each SQLite file that they use, before the new release starts.

say() { echo "nirmill: $*" >&2; }
fail() { say "$*"; exit 1; }
has_systemd() { [[ -d /run/systemd/system ]]; }
was_working() { [[ " ${working[*]} " == *" $1 "* ]]; }

usage() {
    cat <<EOF
Usage: sudo $0 [--training] [FOLDER]
       sudo $0 --mill [--no-screen]

Installs nirmill from this checkout, or upgrades to it, keeping data and configuration.
FOLDER holds a new station's station.toml, with the models and other files that it names.
With --training, this and later releases can train, as a hub's calibration pages need.
With --mill, this computer runs a whole mill, and its screen shows the station's page from boot.
EOF
}

require_system() {
    ((EUID == 0)) || fail "this needs root; run: sudo $0"
    command -v systemctl >/dev/null || fail "this needs systemd, as on Raspberry Pi OS or Debian"
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "this needs Python 3.11 or later; use Raspberry Pi OS 12 (Bookworm) or later"
    # 32-bit Raspberry Pi OS has a 64-bit kernel, so uname cannot tell.
    (($(getconf LONG_BIT) == 64)) || fail "onnxruntime has no 32-bit build; use the 64-bit system"
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
        apt-get update
        apt-get install --yes python3-venv
    fi
}

files_in() { find -L "$1" -type f -printf '%P\0'; }

require_new_configuration() {
    local name
    [[ -f $1/station.toml ]] || fail "$1 holds no station.toml; start from deploy/station.toml"
    while IFS= read -rd '' name; do
        [[ $name != *.pub || ! -e $1/${name%.pub}.key ]] ||
            fail "$1/${name%.pub}.key signs models, so no station may hold it; move it away"
        [[ ! -e /etc/nirmill/$name ]] || cmp -s "$1/$name" "/etc/nirmill/$name" ||
            fail "/etc/nirmill/$name differs and is kept; change it there, and name no folder"
    done < <(files_in "$1")
}

fingerprint() (
    cd "$CHECKOUT"
    {
        python3 --version
        [[ ! -e $WANTS_TRAINING ]] || echo training
        find pyproject.toml deploy nirmill drivers agent training \
            -name __pycache__ -prune -o -type f -print0 |
            LC_ALL=C sort -z | xargs -0 sha256sum
    } | sha256sum
)

is_sound() {
    "$1/bin/python" -I -m pip check --quiet &&
        ORT_DISABLE_TELEMETRY=1 "$1/bin/python" -I -c \
            'import onnxruntime, nirmill_agent.station.daemon, nirmill.cli.hub.hub'
}

build_release() {
    release=$(mktemp --directory "$RELEASES/$(date +%Y%m%d)-XXXX")
    chmod 755 "$release"
    say "building $release"
    python3 -m venv "$release"
    local install=("$release/bin/python" -I -m pip install --quiet --no-cache-dir --no-deps)
    "${install[@]}" --only-binary :all: --requirement "$CHECKOUT/deploy/pins.txt"
    if [[ -e $WANTS_TRAINING ]]; then
        "${install[@]}" --only-binary :all: --requirement "$CHECKOUT/deploy/pins-training.txt"
    fi
    "${install[@]}" --no-build-isolation "$CHECKOUT"
    cp -R --no-preserve=mode "$CHECKOUT/deploy" "$release/deploy"
    is_sound "$release"
    fingerprint >"$release/fingerprint"
}

create_accounts() {
    local name
    for name in "${SERVICES[@]}"; do
        id "$name" &>/dev/null || useradd --system --user-group --home-dir "/var/lib/$name" \
            --shell /usr/sbin/nologin "$name"
        [[ -d /var/lib/$name ]] || install -d -m 750 -o "$name" -g "$name" "/var/lib/$name"
        # Files that are copied in take the folder's group, so that the service can read them.
        [[ -d /etc/$name ]] || install -d -m 2750 -g "$name" "/etc/$name"
    done
    usermod --append --groups dialout nirmill
    if [[ ${SUDO_USER:-root} != root ]]; then
        usermod --append --groups nirmill,dialout "$SUDO_USER"
    fi
}

# A power cut leaves either the old file or the new.
put() {
    install -D -m 644 "${@:3}" "$1" "$2.new"
    sync "$2.new"
    mv "$2.new" "$2"
}

copy_configuration() {
    local name
    while IFS= read -rd '' name; do
        [[ -e /etc/nirmill/$name ]] || put "$1/$name" "/etc/nirmill/$name" -m 640 -g nirmill
    done < <(files_in "$1")
}

# A station whose files were spoilt since its start would come back under neither release.
can_restart_station() (
    # Its secrets may be in its environment.
    mapfile -td '' variables <"/proc/$(systemctl show --value --property=MainPID nirmill)/environ"
    export "${variables[@]}"
    cd /
    setpriv --reuid nirmill --regid nirmill --init-groups "$release/bin/python" -I -c '
import pathlib, sys
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.config.settings import load_config
sys.tracebacklimit = 0
station = load_config(pathlib.Path("/etc/nirmill/station.toml"))
station.create_driver(Catalog(station).driver_context())'
)

activate() {
    local name
    for name in "${SERVICES[@]}" "$SCREEN"; do
        # An earlier release has fewer.
        [[ ! -e $1/deploy/$name.service ]] || put "$1/deploy/$name.service" "/etc/systemd/system/$name.service"
    done
    put "$1/deploy/70-nirmill.rules" /etc/udev/rules.d/70-nirmill.rules
    sync --file-system "$1"
    ln -sfn "$1" "$CURRENT.new"
    mv -T "$CURRENT.new" "$CURRENT"
    sync "${CURRENT%/*}"
    ln -sfn "$CURRENT/bin/nirmill" /usr/local/bin/nirmill
    if has_systemd; then
        systemctl daemon-reload
    fi
    if [[ -e /run/udev/control ]]; then
        udevadm control --reload
        udevadm trigger --subsystem-match=hidraw --subsystem-match=usb
    fi
}

# Restarts services, and succeeds if they then stay up.
bring_up() {
    local name
    systemctl restart "$@" || return
    sleep "$SETTLE_S"
    for name; do
        systemctl is-active --quiet "$name" || return
    done
}

show_log() {
    journalctl --no-pager --output=cat --lines=15 "${@/#/--unit=}" >&2 || true
}

# A migration puts a new file in the old one's place. A second name keeps the old one.
keep_databases() {
    local file files=(/var/lib/nirmill-hub/hub.db /var/lib/nirmill-mill/*/{hub,journal}.db)
    if was_working nirmill; then
        files+=("$("$release/bin/python" -I -c '
import pathlib
from nirmill_agent.station.config.file import data_dir_of
print(data_dir_of(pathlib.Path("/etc/nirmill/station.toml")) / "journal.db")')")
    fi
    for file in "${files[@]}"; do
        if [[ -e $file ]]; then
            inodes[$file]=$(stat --format=%i "$file")
            ln --force "$file" "$(kept "$file")" || true
        fi
    done
}

kept() { echo "${1%/*}/.before-upgrade.db"; }
was_migrated() { [[ $(stat --format=%i "$1") != "${inodes[$1]}" ]]; }

release_databases() {
    local file
    for file in "${!inodes[@]}"; do
        rm -f "$(kept "$file")"{,-wal,-shm}
    done
}

hold_the_same() {
    python3 -I - "$@" <<'EOF'
import pathlib, sqlite3, sys

def contents(file):
    database = sqlite3.connect(f"{pathlib.Path(file).as_uri()}?mode=ro", uri=True)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    query = "SELECT count(*), max(time) FROM {}".format
    return [
        database.execute(query(table)).fetchone() if table in tables else (0, None)
        for table in ("results", "events", "lots", "audit_log")
    ]

sys.exit(contents(sys.argv[1]) != contents(sys.argv[2]))
EOF
}

# Fails, and changes nothing, if the new release has stored anything in a migrated file.
restore_databases() {
    local file
    for file in "${!inodes[@]}"; do
        ! was_migrated "$file" || hold_the_same "$file" "$(kept "$file")" || return
    done
    for file in "${!inodes[@]}"; do
        if was_migrated "$file"; then
            rm -f "$file-wal" "$file-shm"
            mv "$(kept "$file")" "$file"
            sync "${file%/*}"
        fi
    done
}

go_back() {
    ((${#working[@]} == 0)) || systemctl stop "${working[@]}"
    restore_databases || return
    activate "$previous"
    ((${#working[@]} == 0)) || bring_up "${working[@]}" ||
        # A PostgreSQL database is migrated in place, and the old release then refuses it.
        ! grep -qs '^[^#]*--database' /etc/nirmill-hub/hub.env
}

undo() {
    trap '' HUP INT TERM PIPE
    set +e
    if [[ -n $previous && $(readlink "$CURRENT") != "$previous" ]] && ! go_back; then
        activate "$release"
        systemctl restart "${working[@]}"
        release_databases
        fail "the upgrade failed, as shown above. The new version stays in use, since it has" \
            "stored data that the old one cannot read; mend the fault, and run this again"
    fi
    release_databases
    [[ -z $release || $release == "$(readlink "$CURRENT")" ]] || rm -rf "$release"
    if [[ -n $previous ]]; then
        fail "the upgrade failed, as shown above; the installed version stays in use"
    fi
    fail "the installation failed, as shown above; mend that, and run this again"
}

install_release() {
    local name
    for name in "${SERVICES[@]}"; do
        if has_systemd && systemctl is-active --quiet "$name"; then
            working+=("$name")
        fi
    done
    previous=$(readlink "$CURRENT" || true)
    trap undo EXIT
    if [[ -n $previous ]] && fingerprint | cmp -s - "$previous/fingerprint" && is_sound "$previous"; then
        say "this version is installed already"
        release=$previous
    else
        build_release
        # One that keeps crashing may have gone down during the build.
        if was_working nirmill && systemctl is-active --quiet nirmill; then
            can_restart_station
        fi
        keep_databases
    fi
    create_accounts
    activate "$release"
    if [[ $release != "$previous" ]] && ((${#working[@]})) && ! bring_up "${working[@]}"; then
        show_log "${working[@]}"
        exit 1
    fi
    trap - EXIT
    release_databases
    if [[ $release != "$previous" ]]; then
        find "$RELEASES" -mindepth 1 -maxdepth 1 ! -path "$release" ! -path "$previous" \
            -exec rm -rf {} +
    fi
}

start_if_configured() {
    local name=$1 file=$2
    if [[ -e $file ]] && ! was_working "$name" && has_systemd; then
        bring_up "$name" || {
            show_log "$name"
            fail "installed, but $name does not start with $file; it tries again every 10 s"
        }
    fi
}

# It takes the place of a desktop from the next boot on, so that this terminal stays open.
install_screen() {
    if ! command -v cage chromium chvt | wc -l | grep -qx 3; then
        apt-get update
        apt-get install --yes --no-install-recommends cage xwayland chromium kbd libpam-systemd \
            fonts-noto-core fonts-noto-cjk
    fi
    id "$SCREEN" &>/dev/null || useradd --system --user-group --create-home \
        --home-dir "/var/lib/$SCREEN" --shell /usr/sbin/nologin "$SCREEN"
    systemctl enable --quiet "$SCREEN"
    say "restart the computer, and its screen shows the mill's first page"
}

main() {
    local training='' mill='' screen=''
    case ${1:-} in
    --training) training=yes && shift ;;
    --mill)
        training=yes mill=yes screen=yes && shift
        [[ ${1:-} != --no-screen ]] || { screen= && shift; }
        (($# == 0)) || { usage >&2 && exit 2; }
        ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    esac
    (($# <= 1)) || { usage >&2 && exit 2; }
    require_system
    (($# == 0)) || require_new_configuration "$1"
    [[ -z $mill || ! (-e /etc/nirmill/station.toml || -e /etc/nirmill-hub/hub.env) ]] ||
        fail "this computer runs a station or a hub already, and a mill brings its own"
    mkdir -p "$RELEASES"
    exec 9>>"$RELEASES/../lock"
    flock --nonblock 9 || fail "another installation is running; wait for it to end"

    [[ -z $training ]] || touch "$WANTS_TRAINING"
    install_release
    (($# == 0)) || copy_configuration "$1"
    [[ -z $mill || -e /etc/nirmill-mill/mill.env ]] || put "$CHECKOUT/deploy/mill.env" /etc/nirmill-mill/mill.env
    systemctl enable --quiet "${SERVICES[@]}"
    start_if_configured nirmill /etc/nirmill/station.toml
    start_if_configured nirmill-hub /etc/nirmill-hub/hub.env
    start_if_configured nirmill-mill /etc/nirmill-mill/mill.env
    [[ -z $screen ]] || install_screen

    say "version $("$CURRENT/bin/nirmill" --version) is installed"
    if [[ -e /etc/nirmill/station.toml ]]; then
        say "check the station with: sudo nirmill doctor"
    elif [[ ! -e /etc/nirmill-hub/hub.env && ! -e /etc/nirmill-mill/mill.env ]]; then
        say "nothing is configured yet; docs/install.md says how to set up a station or a hub"
    fi
}

main "$@"
