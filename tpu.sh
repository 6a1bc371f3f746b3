#!/usr/bin/env bash
# Sets up, creates and trains on Cloud TPUs. The manual is docs/tpu.md.
set -euo pipefail

usage() {
  cat <<'END'
Usage: bash tpu.sh [ACTION] [OPTIONS]

On a TPU VM:
  setup                  Install Python and the locked packages in .venv; run a smoke test (default).
  split -- COMMAND...    Run COMMAND as two processes, each on half of a four-chip host.
  experiments [ARGS...]  Train Breakout in Cleanba's layouts. ARGS go to python -m cleanjax.benchmark.

On your own machine, with gcloud:
  create TPU --type T    Queue for a TPU and wait until it is ready.
  describe TPU           Show the state of its request.
  delete TPU             Delete it, its disks and its request.
  run TPU -- COMMAND...  Copy the checkout to every worker, do setup, and start COMMAND detached.
  logs TPU               Show the end of every worker's output.
  stop TPU               Make the command save and exit.
  fetch URL FOLDER       Download the run that --bucket URL holds into a new folder.

Options:
  --zone ZONE            The TPU's zone; by default gcloud's own.
  --project PROJECT      The TPU's project; by default gcloud's own.
  --type TYPE            create, run: v3-N, v4-N, v5e-N, v5p-N or v6e-N. run then creates the TPU too.
  --spot                 create, run: a preemptible TPU. run needs --type and --bucket, stays in the
                         foreground, and recreates the TPU and resumes after each preemption.
  --bucket URL           run: keep the run at gs://BUCKET/RUN, and resume from there.
  --env NAME             run: hand this environment variable to COMMAND. Repeatable.
  --extras 'A B'         setup, run: the project's extras to install.
  --platform tpu|cpu     setup: which build of JAX to install (default tpu).
  --yes                  delete: do not ask.
  --dry-run              Print the commands and run none.
  --help                 Show this text.
END
}

readonly PYTHON_VERSION=3.14 UV='uv~=0.14.0' POETRY='poetry~=2.5'
readonly OPENGL_PACKAGES=(libegl1 libopengl0)
readonly WORKER_FOLDER=cleanjax-worker # In each worker's home.
readonly POLL_SECONDS=30
# A preemption can end the command before the TPU's state shows it.
readonly POLLS_BEFORE_FAILURE=10
# Without this, a connection to a preempted worker can hang for ever.
readonly KEEP_ALIVE=-oServerAliveInterval=30

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tpu='' zone='' project='' type='' bucket='' extras='' platform=tpu state=''
spot=false yes=false dry_run=false
operands=() variables=() command=()

# Messages and commands

say() { printf 'tpu.sh: %s\n' "$*" >&2; }
fail() { say "$@" && exit 1; }
refuse() { say "$@" && exit 2; }

# Prints the words so that a shell reads them back unchanged.
quote() {
  local word quoted=() apostrophe="'\"'\"'"
  for word; do
    [[ $word =~ ^[[:alnum:]_./:=,+@-]+$ ]] || word="'${word//\'/$apostrophe}'"
    quoted+=("$word")
  done
  printf '%s\n' "${quoted[*]}"
}

execute() {
  if $dry_run; then quote "$@"; else "$@"; fi
}

gcloud_tpus() {
  execute gcloud compute tpus "$@" ${zone:+"--zone=$zone"} ${project:+"--project=$project"}
}

# Calls this script's function worker_$1 on every worker at once.
on_workers() {
  gcloud_tpus tpu-vm ssh "$tpu" --worker=all --quiet "--ssh-flag=$KEEP_ALIVE" \
    "--command=$(quote bash "$WORKER_FOLDER/tpu.sh" worker "$@")" </dev/null
}

# On a TPU VM

setup() {
  local tools=${XDG_CACHE_HOME:-$HOME/.cache}/cleanjax/uv jax_version='<the locked version>'
  local uv=$tools/bin/uv python=$here/.venv/bin/python
  cd "$here"
  # uv fetches Python and Poetry without root and without editing shell files.
  [[ -x $uv ]] || execute python3 -m pip install --quiet --upgrade --target "$tools" "$UV"
  [[ -x $python ]] || execute "$uv" venv --python "$PYTHON_VERSION" .venv
  # Poetry can wait for ever on a keyring that nobody is there to unlock.
  execute env "VIRTUAL_ENV=$here/.venv" POETRY_KEYRING_ENABLED=false \
    "$uv" tool run --python "$PYTHON_VERSION" "$POETRY" install --no-interaction ${extras:+"--extras=$extras"}
  if [[ $platform == tpu ]]; then
    $dry_run || jax_version=$("$python" -c 'import importlib.metadata as m; print(m.version("jax"))')
    execute "$uv" pip install --python "$python" "jax[tpu]==$jax_version"
  fi
  has_opengl || install_opengl || say "filming MuJoCo will need: sudo apt-get install ${OPENGL_PACKAGES[*]}"
  smoke_test "$python"
}

has_opengl() {
  local libraries
  libraries=$(PATH=$PATH:/sbin ldconfig -p 2>/dev/null) || return
  [[ $libraries == *libEGL.so.1* && $libraries == *libOpenGL.so.0* ]]
}

# Only on a TPU VM, where sudo asks for no password. A new VM's own upgrades may hold apt's lock.
install_opengl() {
  local apt=(sudo --non-interactive env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=120)
  [[ $platform == tpu ]] && execute "${apt[@]}" update && execute "${apt[@]}" install "${OPENGL_PACKAGES[@]}"
}

# Finding the devices does not show that the emulator loads, or that an update compiles.
smoke_test() {
  local hosts=1 folder='<a temporary folder>' flags=(--env-id Pong-v5 --platform "$platform" --smoke-test) status=0
  if ! $dry_run; then
    hosts=$(JAX_PLATFORMS=$platform "$1" -c \
      'import jax, sys; print(jax.local_devices(), file=sys.stderr); print(jax.process_count())')
    folder=$(mktemp -d)
  fi
  ((hosts == 1)) || flags+=(--distributed)
  execute "$1" -m cleanjax ppo "${flags[@]}" --run-dir "$folder" || status=$?
  $dry_run || rm -rf "$folder"
  ((status == 0)) || fail "everything is installed, but the smoke test failed; see its output above"
}

split() {
  local chips=('0,1' '2,3') ports process half pids=() signalled=false status=0
  PATH=$here/.venv/bin:$PATH
  read -ra ports <<<"$(python3 -c 'import socket
servers = [socket.create_server(("localhost", 0)) for _ in range(3)]
print(*(server.getsockname()[1] for server in servers))')"
  # Job control gives each half its own process group, so a Ctrl-C reaches it once, from forward.
  # SIGKILL cannot be forwarded: setpriv has the kernel pass it on.
  set -m
  trap 'forward INT' INT
  trap 'forward TERM' TERM HUP
  for process in 0 1; do
    half=(setpriv --pdeathsig KILL
      env 'TPU_CHIPS_PER_PROCESS_BOUNDS=1,2,1' 'TPU_PROCESS_BOUNDS=2,1,1' ALLOW_MULTIPLE_LIBTPU_LOAD=1
      "TPU_PROCESS_ADDRESSES=localhost:${ports[0]},localhost:${ports[1]}" "TPU_PROCESS_PORT=${ports[process]}"
      "CLOUD_TPU_TASK_ID=$process" "TPU_VISIBLE_CHIPS=${chips[process]}" "${command[@]}"
      --distributed --coordinator-address "localhost:${ports[2]}" --num-processes 2 --process-id "$process")
    if $dry_run; then quote "${half[@]}"; else "${half[@]}" </dev/null & pids+=($!); fi
  done
  set +m
  $dry_run && return

  while is_alive "${pids[0]}" && is_alive "${pids[1]}"; do sleep 0.2 || true; done
  is_alive "${pids[0]}" && pids=("${pids[1]}" "${pids[0]}")
  # The half that ended first knows the cause; the other would wait minutes for it.
  await "${pids[0]}" || status=$?
  ((status == 0)) || $signalled || forward TERM
  await "${pids[1]}" || status=$((status ? status : $?))
  return "$status"
}

forward() {
  signalled=true
  kill -s "$1" "${pids[@]}" 2>/dev/null || true
}

is_alive() { kill -0 "$1" 2>/dev/null; }

# Like wait, but a trapped signal does not cut it short.
await() {
  while is_alive "$1"; do wait "$1" || true; done
  wait "$1"
}

experiments() {
  cd "$here"
  PATH=$here/.venv/bin:$PATH exec python -m cleanjax.benchmark --run benchmark.tpu_layouts "$@"
}

# The TPU's life

# Sets state (ABSENT if there is no request), existing_type and initiator.
look_up() {
  local fields='name.basename(),state.state,tpu.nodeSpec[0].node.acceleratorType,state.stateInitiator' rows
  until rows=$(gcloud_tpus queued-resources list "--format=csv[no-heading]($fields)"); do
    # A first failure is a wrong zone or login; a later one is the network, and must not end a long run.
    [[ $state ]] || fail "cannot list the TPUs; see gcloud's message above"
    sleep "$POLL_SECONDS"
  done
  IFS=, read -r _ state existing_type initiator <<<"$(grep "^$tpu," <<<"$rows" || echo ,ABSENT)"
}

is_preempted() { [[ $state == SUSPEND* && $initiator != USER ]]; }

request() {
  local options=("--node-id=$tpu" "--accelerator-type=$type" "--runtime-version=$runtime")
  $spot && options+=(--spot)
  gcloud_tpus queued-resources create "$tpu" "${options[@]}" --quiet
}

create() {
  if $dry_run; then request; return; fi
  local reported=''
  look_up
  case $state in
    ABSENT) request ;;
    SUSPENDED | FAILED) replace_request ;;
    *) [[ $existing_type == "$type" ]] || refuse "$tpu exists as a $existing_type, not a $type" ;;
  esac
  while look_up && [[ $state != ACTIVE ]]; do
    [[ $state == "$reported" ]] || say "$tpu is $state"
    reported=$state
    case $state in
      FAILED) fail "the request failed; for the reason: $(hint describe)" ;;
      ABSENT | SUSPENDED) if is_preempted; then replace_request; else fail "$tpu was deleted"; fi ;;
    esac
    sleep "$POLL_SECONDS"
  done
  say "$tpu is ready, and is billed until: $(hint delete)"
}

# An ended request has no TPU left, but keeps its name and its quota.
replace_request() {
  gcloud_tpus queued-resources delete "$tpu" --force --quiet
  request
}

describe() { gcloud_tpus queued-resources describe "$tpu"; }

delete() {
  local options=(--force)
  $yes && options+=(--quiet)
  $dry_run || look_up
  if [[ $state == ABSENT ]]; then
    say "there is no queued resource named $tpu in this zone and project"
  else
    gcloud_tpus queued-resources delete "$tpu" "${options[@]}"
  fi
}

hint() { quote bash tpu.sh "$1" "$tpu" ${zone:+--zone "$zone"} ${project:+--project "$project"}; }

# Running a command from afar

run() {
  job=$(quote "$bucket" "${command[@]}" | cksum | cut -d' ' -f1)
  staging=$(mktemp -d)
  trap 'rm -rf "$staging"' EXIT
  # Packed once, so that edits made meanwhile never reach a resumed run.
  pack "$staging/$WORKER_FOLDER"
  # A misspelt bucket should not cost hours in the queue.
  if [[ $bucket ]] && ! $dry_run; then
    gcloud storage ls "$(cut -d/ -f1-3 <<<"$bucket")" >/dev/null || refuse "cannot read the bucket of $bucket"
  fi
  [[ ! $type ]] || create
  if $spot && ! $dry_run; then
    until launch && watch; do
      wait_for_preemption
      say "$tpu was preempted; queueing for another"
      create
    done
    gcloud storage ls "$bucket/run.tar" >/dev/null ||
      fail "the command finished, but $bucket holds no run; only CLEANJAX_RUN_DIR is uploaded"
    say "finished; the run is in $bucket. The TPU is billed until: $(hint delete)"
  else
    launch
  fi
}

is_sweep() { [[ "${command[*]} " =~ (tpu\.sh\ experiments|cleanjax[.\ ]benchmark)\  ]]; }

# Only files that git tracks travel: an untracked one may hold secrets.
pack() {
  local file untracked name
  untracked=$(git -C "$here" ls-files --others --exclude-standard --directory --no-empty-directory) ||
    refuse "run copies the files that git tracks, and $here is not a git checkout"
  [[ ! $untracked ]] || say "not copied, unless you 'git add' them: ${untracked//$'\n'/ }"
  mkdir -m 700 "$1"
  cp "$here/tpu.sh" "$1"
  git -C "$here" ls-files -z | while IFS= read -rd '' file; do
    [[ ! -f $here/$file && ! -L $here/$file ]] || printf '%s\0' "$file"
  done | COPYFILE_DISABLE=1 tar -czf "$1/checkout.tar.gz" -C "$here" --null -T -
  # In a file, because command lines show in process lists and in gcloud's logs.
  for name in ${variables[@]+"${variables[@]}"}; do
    quote export "$name=$(printenv "$name")"
  done >"$1/environment"
}

# Callers test this function's status, which turns set -e off: hence each "|| return".
launch() {
  local statuses='' flags=(--platform tpu)
  gcloud_tpus tpu-vm scp "$staging/$WORKER_FOLDER" "$tpu:~/" --recurse --worker=all --quiet \
    "--scp-flag=$KEEP_ALIVE" || return
  $dry_run || statuses=$(on_workers status "$job") || return
  case $statuses in
    *busy*) fail "$tpu is running another command; to end it: $(hint stop)" ;;
    *running*) say "$tpu is already running this command, with the code that it started with" && return ;;
    *$'\n'*) flags+=(--distributed) ;; # One line per worker: this is a pod.
  esac
  is_sweep && flags=() # The launcher takes no trainer's flags; its commands carry their own.
  # Two steps, so that no worker starts unless all are ready.
  on_workers prepare "$bucket" "$extras" || return
  on_workers start "$job" "$bucket" "${command[@]}" ${flags[@]+"${flags[@]}"} || return
  $dry_run || say "started; to see its output: $(hint logs)"
}

# Returns when the command has ended or the TPU is going; succeeds if every worker exited 0.
watch() {
  local statuses
  while sleep "$POLL_SECONDS" && look_up && [[ $state == ACTIVE ]]; do
    statuses=$(on_workers status "$job" 2>"$staging/ssh.log") || { cat "$staging/ssh.log" >&2 && continue; }
    [[ $statuses != *running* ]] || continue
    [[ $(sort -u <<<"$statuses") != 'exited 0' ]] || return 0
    logs
    case $statuses in
      *stopped* | *busy*) say "stopped; the same command resumes the run" && exit 143 ;;
      *'exited 2'*) refuse "the command refused its arguments; see its output above" ;;
      *) return 1 ;;
    esac
  done
  return 1
}

# Exits unless a preemption explains what went wrong.
wait_for_preemption() {
  local poll
  for ((poll = 0; poll < POLLS_BEFORE_FAILURE; poll++)); do
    look_up
    is_preempted && return
    [[ $state == ACTIVE ]] || fail "$tpu is $state, and not through a preemption"
    ((poll)) || say "the run has failed; checking for $((POLLS_BEFORE_FAILURE * POLL_SECONDS)) s for a preemption"
    sleep "$POLL_SECONDS"
  done
  fail "the run failed, and $tpu was not preempted. It is billed until: $(hint delete)"
}

logs() { on_workers logs; }
stop() { on_workers stop; }

fetch() {
  local folder=$2
  [[ ! -e $folder ]] || refuse "$folder exists; name a new folder"
  execute mkdir -p "$folder.partial"
  execute gcloud storage cp "$1/run.tar" "$folder.partial/run.tar"
  execute tar -xf "$folder.partial/run.tar" -C "$folder.partial"
  execute rm "$folder.partial/run.tar"
  execute mv "$folder.partial" "$folder"
}

# On each worker, called by on_workers, in $WORKER_FOLDER. The running command holds the file "lock".

is_running() { ! flock --shared --nonblock lock true; }

worker_status() {
  local last_job
  last_job=$(cat job 2>/dev/null || true)
  if is_running; then
    if [[ $last_job == "$1" ]]; then echo running; else echo busy; fi
  elif [[ $last_job == "$1" && -f outcome ]]; then
    cat outcome
  else
    echo idle
  fi
}

worker_prepare() {
  use_bucket "$1"
  mkdir -p checkout runs
  touch copied-files output.log
  # Remove only what was copied last time: .venv and the runs stay.
  (cd checkout && xargs --no-run-if-empty --delimiter='\n' rm -f --) <copied-files
  tar -xvzf checkout.tar.gz -C checkout --quoting-style=literal >copied-files
  bash checkout/tpu.sh setup ${2:+--extras "$2"}
  [[ ! $bucket ]] || restore
}

worker_start() {
  exec 9>lock
  # gcloud repeats a command whose connection dropped, so this one may have started already.
  if ! flock --wait 1 9; then
    [[ $(<job) == "$1" ]] || fail "$HOSTNAME is running another command"
    return
  fi
  echo "$1" >job
  rm -f outcome pid
  setsid bash tpu.sh worker supervise "${@:2}" </dev/null >>output.log 2>&1 &
}

worker_supervise() {
  local pid status=0 files_at_start saved current
  use_bucket "$1"
  shift
  # A shutdown signals every process; stay to upload the command's last checkpoint.
  trap : TERM
  files_at_start=$(list_files) saved=$(list_checkpoints "$run_dir")
  say "$(date -u +%FT%TZ) starting: $(quote "$@")"
  (
    # shellcheck source=/dev/null
    source environment
    [[ ! $bucket ]] || export CLEANJAX_RUN_DIR=$run_dir
    cd checkout
    PATH=$PWD/.venv/bin:$PATH PYTHONUNBUFFERED=1 exec "$@"
  ) &
  pid=$!
  echo "$pid" >pid
  # Any worker may be JAX's process 0. It is the one whose folder changes, so only it uploads.
  while [[ $bucket ]] && is_alive "$pid"; do
    current=$(list_checkpoints "$run_dir")
    if [[ $current != "$saved" ]] && upload; then saved=$current; fi
    sleep 1 || true
  done
  await "$pid" || status=$?
  if [[ $(list_files) != "$files_at_start" ]] && ! { upload || upload || upload; }; then
    say "the run could not be uploaded; it is in $run_dir on $HOSTNAME"
    status=1
  fi
  say "$(date -u +%FT%TZ) exited $status"
  [[ -f outcome ]] || echo "exited $status" >outcome
  [[ ! $bucket ]] || upload_output
}

worker_logs() { tail -n 20 output.log | sed "s/^/$HOSTNAME: /"; }

worker_stop() {
  while is_running && [[ ! -s pid ]]; do sleep 1; done
  is_running || return 0
  echo stopped >outcome
  kill "$(<pid)" 2>/dev/null || true # It may have exited, with its upload still going.
  flock --shared lock true
}

# The bucket. A run is one archive, since an object is replaced whole or not at all.

use_bucket() {
  bucket=$1
  run_dir=$here/runs/$(tr / , <<<"${bucket#gs://}") # Flat, so that no run lies inside another.
}

list_files() { [[ ! $bucket || ! -d $run_dir ]] || find "$run_dir" -type f -printf '%p %s %T@\n'; }

# Whole checkpoints, oldest first. One that is being written has another kind of name.
list_checkpoints() {
  local path
  for path in "$1"/checkpoints/*; do
    [[ ! ${path##*/} =~ ^[0-9]+$ ]] || echo "$((10#${path##*/}))"
  done | sort -n
}

newest_checkpoint() { { echo -1 && list_checkpoints "$1"; } | tail -n 1; }

upload() {
  local checkpoints
  checkpoints=$(list_checkpoints "$run_dir")
  # Status 1 means only that a file changed meanwhile, as logs do.
  tar -cf run.tar -C "$run_dir" --warning=no-file-changed --anchored --no-wildcards-match-slash \
    --exclude='./checkpoints/*tmp*' --exclude=./run.lock . || (($? == 1)) || return
  # If a checkpoint came or went, the archive may hold part of it.
  [[ $(list_checkpoints "$run_dir") == "$checkpoints" ]] || return
  gcloud storage cp run.tar "$bucket/run.tar" --no-user-output-enabled
}

upload_output() { gcloud storage cp output.log "$bucket/$HOSTNAME.log" --no-user-output-enabled; }

# Leaves the bucket and this worker with whichever copy of the run is further on.
restore() {
  local objects
  # This proves that the bucket is writable, and lets the listing succeed for a new run too.
  # So an outage is never taken for an empty bucket, which would overwrite the run with a new one.
  upload_output || fail "$HOSTNAME cannot write to $bucket; the TPU's service account needs access"
  objects=$(gcloud storage ls "$bucket/")
  rm -rf fetched fetched.partial
  if grep -qFx "$bucket/run.tar" <<<"$objects"; then fetch "$bucket" fetched; fi
  local lead=$(($(newest_checkpoint fetched) - $(newest_checkpoint "$run_dir")))
  if ((lead > 0)); then
    rm -rf "$run_dir"
    mv fetched "$run_dir"
    say "$HOSTNAME restored checkpoint $(newest_checkpoint "$run_dir") from $bucket"
  elif ((lead < 0)); then
    upload
  fi
}

# Arguments

# Reads the action's arguments. $1 names its operands, and $2 lists its options.
parse() {
  local expected=$1 allowed=" $2 --dry-run " names
  shift 2
  while (($#)); do
    [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
    [[ $1 != -h && $1 != --help ]] || { usage && exit; }
    [[ $1 != -* || $allowed == *" $1 "* ]] || refuse "$action does not take $1; see bash tpu.sh --help"
    case $1 in
      --) command=("${@:2}") && break ;;
      --spot) spot=true ;;
      --yes) yes=true ;;
      --dry-run) dry_run=true ;;
      --*)
        [[ ${2-} && $2 != --* ]] || refuse "$1 needs a value"
        if [[ $1 == --env ]]; then variables+=("$2"); else printf -v "${1#--}" %s "$2"; fi
        shift
        ;;
      *) operands+=("$1") ;;
    esac
    shift
  done
  read -ra names <<<"$expected"
  [[ $allowed != *' -- '* ]] || ((${#command[@]})) || refuse "$action needs a command after --"
  ((${#operands[@]} == ${#names[@]})) ||
    refuse "$action takes ${expected:-no operand}, but got: ${operands[*]-nothing}"
}

parse_for_tpu() {
  parse TPU "--zone --project $1" "${@:2}"
  tpu=${operands[0]}
  [[ $tpu =~ ^[[:lower:]]([[:lower:][:digit:]-]*[[:lower:][:digit:]])?$ ]] ||
    refuse "a TPU's name has lowercase letters, digits and inner hyphens, and starts with a letter; got $tpu"
  $dry_run || hash gcloud 2>/dev/null || fail "$action needs gcloud, the Google Cloud CLI"
}

choose_runtime() {
  type=${type/#v5e-/v5litepod-}
  case $([[ $type =~ -[1-9][0-9]*$ ]] && echo "${type%-*}") in
    v3 | v4) runtime='tpu-ubuntu2204-base' ;;
    v5litepod) runtime='v2-alpha-tpuv5-lite' ;;
    v5p) runtime='v2-alpha-tpuv5' ;;
    v6e) runtime='v2-alpha-tpuv6e' ;;
    *) refuse "--type must be v3-N, v4-N, v5e-N, v5p-N or v6e-N, such as v4-8; got ${type:-none}" ;;
  esac
}

check_bucket() {
  bucket=${bucket%/}
  # The path also names a folder on the workers, and gcloud reads * ? [ ] # as patterns.
  [[ $bucket =~ ^gs:/(/[[:alnum:]_][[:alnum:]_.=+-]*){2,}$ ]] ||
    refuse "expected gs://BUCKET/RUN, in letters, digits and _ . = + - /; got $bucket"
}

check_run() {
  local words=" ${command[*]} " name
  ! $spot || [[ $bucket ]] || refuse "--spot needs --bucket gs://BUCKET/RUN: a preempted TPU loses its disk"
  ! $spot || [[ $type ]] || refuse "--spot needs --type, to recreate the TPU after a preemption"
  [[ ! $type ]] || choose_runtime
  [[ ! $words =~ \ --run[-_]dir[\ =][[:alnum:]]+:// ]] ||
    refuse "--run-dir is a local folder; to keep the run in a bucket, put --bucket URL before --"
  [[ ! $words =~ \ --platform[\ =](cpu|gpu)\  ]] || refuse "run trains on the TPU; leave --platform out"
  if [[ $bucket ]]; then
    check_bucket
    [[ ! $words =~ \ --run[-_]dir[\ =] ]] || refuse "--bucket chooses the run's folder; leave --run-dir out"
    ! is_sweep || refuse "--bucket keeps one run, and would save nothing of a sweep"
  fi
  for name in ${variables[@]+"${variables[@]}"}; do
    [[ $name != *=* ]] || refuse "--env takes a name alone: export ${name%%=*} first"
    printenv -- "$name" >/dev/null || refuse "--env $name: no such variable is exported"
  done
}

main() {
  action=setup
  [[ ${1--} == -* ]] || { action=$1 && shift; }
  case $action in
    setup)
      parse '' '--platform --extras' "$@"
      [[ $platform == tpu || $platform == cpu ]] || refuse "--platform must be tpu or cpu; got $platform"
      setup
      ;;
    split) parse '' -- "$@"; split ;;
    experiments) experiments "$@" ;;
    create) parse_for_tpu '--type --spot' "$@"; choose_runtime; create ;;
    delete) parse_for_tpu --yes "$@"; delete ;;
    describe | logs | stop) parse_for_tpu '' "$@"; "$action" ;;
    run) parse_for_tpu '--type --spot --bucket --env --extras --' "$@"; check_run; run ;;
    fetch) parse 'URL FOLDER' '' "$@"; bucket=${operands[0]}; check_bucket; fetch "$bucket" "${operands[1]%/}" ;;
    # Exit here, or bash would read on in a file that a later run may have replaced.
    worker) cd "$here"; "worker_$1" "${@:2}"; exit ;;
    *) refuse "unknown action $action; see bash tpu.sh --help" ;;
  esac
}

main "$@"
