# One file with two parts. Read by the script's bash through BASH_ENV, it sets a trap. Run as a program, it is the gate
# that stands in for a launcher. hook/files.py fills in the words between two @ signs.

if [[ $0 != /proc/self/fd/*@FILE@ ]]; then
  {
    # The hook. It must leave no variable behind, never fail under `set -eu`, and change neither $? nor $_.
    __launchcheck_restore() { if [[ ${BASH_ENV-} == /proc/self/fd/@FILE@ ]]; then @RESTORE_BASH_ENV@; fi; }
    __launchcheck_unhash() { builtin hash -d -- @NAMES@ || builtin :; }
    __launchcheck_stop() { if [[ $(</proc/self/fd/@FILE@) == *$'\n#'stop* ]]; then builtin trap - DEBUG; builtin exit 125; fi; }
    __launchcheck_hash() { @HASH_LAUNCHERS@; }
    # bash copies a function to call it, so the one for every command is small. A $(…) inside meets the trap by itself.
    __launchcheck() {
      case $1$BASH_COMMAND in
        [01][\(\[:]* | [01]echo\ * | [01]printf\ * | [01]read\ * | [01]for\ * | [01]case\ *) ;;
        *) __launchcheck_look "$1" ;;
      esac
    }
    __launchcheck_look() {
      if [[ $1 == 125 ]]; then __launchcheck_stop; fi
      __launchcheck_restore
      case $BASH_COMMAND in
        # The script wants for itself what the hook leans on. Its launches then go unchecked.
        trap\ *DEBUG* | trap\ *RETURN* | hash\ -p* | *BASH_XTRACEFD=* | export\ -n*PATH* | unset\ *PATH)
          if [[ $BASH_COMMAND != unset\ *[A-Z_]PATH ]]; then
            __launchcheck_unhash
            builtin set +T
            builtin trap - DEBUG
          fi ;;
        # These must find the real command.
        *command\ -* | *type\ * | hash* | *\ hash\ * | *BASH_CMDS*) __launchcheck_unhash ;;
        *)
          if [[ ! -e /proc/self/fd/@FILE@ ]]; then
            __launchcheck_unhash
          elif [[ ${BASH_CMDS[python]-} != /proc/self/fd/* ]]; then # a change of PATH empties the table
            __launchcheck_hash
          fi
          if [[ -n ${!-} && $BASH_COMMAND == sleep\ * && -e /proc/self/fd/@FILE@ ]]; then @HASH_SLEEP@; fi
          case $BASH_COMMAND in @NESTED_BY_PATH@) builtin export BASH_ENV=/proc/self/fd/@FILE@ ;; esac ;;
      esac
      return 0
    }
    builtin export -fn __launchcheck __launchcheck_{restore,unhash,hash,stop,look}
    __launchcheck_restore
    @TRAP_FOR_THE_SIGNAL@
  } 2>/dev/null
  @SOURCE_BASH_ENV@
  {
    builtin set -T
    builtin trap '{ __launchcheck "$?" "$_"; } 2>/dev/null' DEBUG
  } 2>/dev/null
  return
fi

# The gate. Every name leads to this one file, each through another number of "./" in its path.
lc_names=(@NAMES@)
lc_dots=${0#/proc/self/fd/}
lc_dots=${lc_dots%@FILE@}
lc_name=${lc_names[${#lc_dots} / 2]}
[[ ${1-} == --launchcheck-gate-works ]] && exec /usr/bin/env true
if ! lc_path=$(type -P -- "$lc_name"); then
  echo "$lc_name: command not found" >&2
  exit 127
fi

lc_wants_check() {
  [[ ${LAUNCHCHECK_DISABLE-} == 1 ]] && return 1
  case " $* " in *[\ /]launchcheck\ *) return 1 ;; esac
  case $lc_name in
    bash | sleep) return 1 ;;
    python*)
      while [[ ${1-} == -[bBdEiIOqsSuv]* && $1 != *[cm]* ]]; do shift; done
      case "${1--} ${2-}" in -c* | -[!-]c\ * | -\ * | -V* | --version* | -m\ pip | -m\ venv | -m\ json*) return 1 ;; esac ;;
    @WRAPPERS@) case " $* " in @WORDS_OF_A_LAUNCH@) ;; *) return 1 ;; esac ;;
  esac
}

lc_reads_bash_env() {
  while [[ ${1-} == [-+]* ]]; do
    [[ $1 =~ ^-[euxvlc]*(o?)$ ]] || return 1
    [[ -z ${BASH_REMATCH[1]} ]] || { [[ ${2-} == posix ]] && return 1; shift; }
    shift
  done
  [[ $# -gt 0 || ! -t 0 ]]
}

lc_a_check_is_running() {
  local line pids=" " pid
  while read -r line; do
    case $line in '#begin '*) pids+="${line#* } " ;; '#end '*) pids=${pids/ ${line#* } / } ;; esac
  done </proc/self/fd/@FILE@
  for pid in $pids; do kill -0 "$pid" 2>/dev/null && return 0; done
  return 1
}

lc_hooks=
if [[ $lc_name == bash ]]; then
  [[ ${BASH_ENV-} == @OWN_BASH_ENV@ || ${BASH_ENV-} == /proc/self/fd/@FILE@ ]] && lc_reads_bash_env "$@" && lc_hooks=1
elif [[ $lc_name == sleep ]]; then
  # A script that sleeps to give a background launch a head start must not lose it to the check.
  "$lc_path" 0.05 2>/dev/null
  while lc_a_check_is_running; do "$lc_path" 0.1 2>/dev/null || break; done
elif lc_wants_check "$@"; then
  echo "#begin $$" >&@FILE@
  { @CHECK@ "$lc_name" "$@"; } </dev/null >/dev/null 3>&2 2>/dev/null
  lc_status=$?
  echo "#end $$" >&@FILE@
  # Any other status, as after a crash of the check's, starts the launch.
  case $lc_status in @STOP@) exit 125 ;; @HOOK@) lc_hooks=1 ;; esac
fi

# This bash has set some variables of its own. The job gets them as the script gave them.
lc_unset=(-u _ -u SHLVL -u PWD -u OLDPWD -u BASH_ENV)
lc_set=()
while IFS= read -r -d '' lc_entry; do
  case $lc_entry in
    _=*) lc_set+=("_=$lc_path") ;;
    BASH_ENV=/proc/self/fd/@FILE@) lc_set+=(@OWN_BASH_ENV_ENTRY@) ;;
    SHLVL=* | PWD=* | OLDPWD=* | BASH_ENV=* | SHELLOPTS=* | BASHOPTS=* | PS[1-4]=* | IFS=* | OPT*=* | BASH_FUNC_*) lc_set+=("$lc_entry") ;;
  esac
done </proc/$$/environ
if [[ -n $lc_hooks ]]; then
  exec /usr/bin/env "${lc_unset[@]}" "${lc_set[@]}" BASH_ENV=/proc/self/fd/@FILE@ "$lc_name" "$@"
fi
exec /usr/bin/env "${lc_unset[@]}" "${lc_set[@]}" "$lc_name" "$@" @FILE@>&- @REPORTS@>&-
exit
