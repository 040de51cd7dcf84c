# One file with two parts. Read by the script's bash through BASH_ENV, it sets a trap. Run as a program, it is the gate
# that stands in for a launcher. hook/files.py fills in the words between two @ signs.

if { [[ $0 != /proc/self/fd/*@FILE@ ]]; } 2>/dev/null; then # silent under `bash -x`
  {
    __launchcheck_first=$_ # by which a script may tell whether it is sourced
    # The hook. It must never fail under `set -eu`, and change neither $? nor $_. Its one lasting variable,
    # __launchcheck_last, exists only in a script that sets a trap.
    __launchcheck_restore() { if [[ ${BASH_ENV-} == /proc/self/fd/@FILE@ ]]; then @RESTORE_BASH_ENV@; fi; }
    __launchcheck_unhash() { [[ -z ${BASH_CMDS[__launchcheck]-} ]] || builtin hash -d -- __launchcheck @NAMES@ 2>/dev/null || builtin :; }
    __launchcheck_hash() {
      __launchcheck_unhash
      { @HASH_LAUNCHERS@; } >/dev/null 2>&1
      builtin hash -p /proc/self/fd/@FILE@ __launchcheck || builtin : # a change of PATH empties the table, this mark too
    }
    __launchcheck_stop() { if [[ $(</proc/self/fd/@FILE@) == *$'\n#'stop* ]]; then __launchcheck_unhash; builtin trap - DEBUG; builtin exit 125; fi; }
    __launchcheck_leave() { __launchcheck_unhash; builtin unset __launchcheck_last; builtin set +T; builtin trap - DEBUG; }
    # Its arguments are the last status, the script's $1, and its next few. bash copies a function to call it, so this one is small.
    # A $(…) inside a command that is passed over meets the trap by itself.
    __launchcheck() {
      if [[ -n ${__launchcheck_last-} ]] && __launchcheck_is_stale; then return 0; fi
      case ${1-}$BASH_COMMAND in
        [01]read\ *-*t* | *XTRACEFD*) __launchcheck_look "$@" ;;
        [01][\(\[:]* | [01]echo\ * | [01]printf\ * | [01]read\ * | [01]for\ * | [01]case\ *) ;;
        *\ * | [!01]* | ?[0-9]*) __launchcheck_look "$@" ;;
        *=*) ;;
        *) __launchcheck_look "$@" ;;
      esac
    }
    # While one of the script's traps runs, BASH_COMMAND stays as it was. The trap's commands cannot be seen, so they get
    # no gate. BASH_COMMAND also repeats on entry to a function, but then the stack is deeper than before.
    __launchcheck_is_stale() {
      [[ -n ${__launchcheck_last-} ]] || return 0
      builtin local lc_depth="${__launchcheck_last%% *}" lc_command="${__launchcheck_last#* }"
      __launchcheck_last="${#FUNCNAME[@]} $BASH_COMMAND"
      builtin export -n __launchcheck_last
      if [[ $BASH_COMMAND == "$lc_command" ]]; then
        [[ ${#FUNCNAME[@]} -le $lc_depth ]] || return 0
      elif [[ $BASH_COMMAND != '( '* ]]; then # only a trap that follows a subshell sees its text
        return 1
      fi
      __launchcheck_restore
      __launchcheck_unhash
    }
    # Gives way unless the signals are spelled out, and are neither DEBUG nor RETURN. plan/shell/hook_limits.py agrees.
    __launchcheck_trap() {
      [[ $# -gt 0 ]] || return 0
      builtin local lc_rest="${1#*trap }" lc_code
      # In a trap, a bare exit or return gives the status from before the trap, and a DEBUG trap overwrites that.
      lc_code=$(IFS=' '; builtin declare -f -- ${lc_rest//[!A-Za-z0-9_]/ } 2>/dev/null || builtin :)
      case "$lc_rest"$'\n'"$lc_code"$'\n' in
        *[!A-Za-z0-9_]exit[\;\'\"$'\n']* | *[!A-Za-z0-9_]return[\;\'\"$'\n']* | *[!A-Za-z0-9_]exit\ [\;\'\"]*)
          __launchcheck_leave
          return 0 ;;
      esac
      lc_rest=${lc_rest#-- }
      lc_rest=${lc_rest//\\\"/}
      case $lc_rest in # drops the action, where that is one word
        [\$\`]* | \"\$@* | \"\$\{@* | \"\$*\[@\]*) ;;
        \'*) lc_rest=${lc_rest#\'*\'} ;;
        \"*) lc_rest=${lc_rest#\"*\"} ;;
        *) lc_rest=${lc_rest#* } ;;
      esac
      case $lc_rest in
        *[\$\`]* | *[Dd][Ee][Bb][Uu][Gg]* | *[Rr][Ee][Tt][Uu][Rr][Nn]*) __launchcheck_leave ;;
        *) __launchcheck_last="${#FUNCNAME[@]} $BASH_COMMAND"; builtin export -n __launchcheck_last ;;
      esac
    }
    __launchcheck_look() {
      builtin local lc_words="${BASH_COMMAND#builtin }" lc_first lc_rest
      if [[ ${1-} == 125 ]]; then __launchcheck_stop; fi
      __launchcheck_restore
      lc_first=${lc_words%% *}
      lc_first=${lc_first//[\"\{\}]/}
      case $lc_first in # a command that comes after assignments, or from a variable
        [A-Za-z_]*=*)
          lc_rest=${lc_words#* }
          while [[ $lc_rest == *\ * && ${lc_rest%% *} == [A-Za-z_]*=* ]]; do lc_rest=${lc_rest#* }; done
          case $lc_rest in type\ * | command\ -*) lc_words=$lc_rest ;; esac ;;
        type | \'type\' | \$*-type) lc_words='type ' ;;
        command | \'command\' | \$*-command) lc_words="command ${lc_words#* }" ;;
        \$[@1]) lc_words="${2-} ${lc_words#* }" ;;
        \$[A-Za-z_]*)
          lc_first=${lc_first:1}
          if [[ ${lc_first%\[[@*0-9]\]} != *[!A-Za-z0-9_]* ]]; then
            lc_words="${!lc_first-} ${lc_words#* }"
            lc_words=${lc_words# }
            lc_words=${lc_words#builtin }
          fi ;;
      esac
      if [[ ${BASH_COMMAND#\"} == \$* ]]; then # any other expansion may come to a question about a command, too
        case "$BASH_COMMAND ${2-} ${3-}" in *command\ -[vV]* | *type\ -[pPta]* | *\ type\ *) lc_words='command -v' ;; esac
      fi
      # A script that gives a background launch a head start must not lose it to the check. Another shell may have
      # started it, or be about to, so a long sleep always waits. Other ways of waiting, as in a loop that polls, go by $!.
      # So does a look at the processes, which must find the launch there in place of its check.
      case $lc_words in
        sleep\ [!0.]* | /*/sleep\ [!0.]*) /proc/self/fd/@FILE@ --launchcheck-wait </dev/null >/dev/null || builtin : ;;
        *sleep[\ \(]* | read\ *-*t* | timeout\ * | curl\ *--retry* | wget\ *--retry* | pgrep\ * | pidof\ * | ps | ps\ *)
          [[ -z ${!-} ]] || /proc/self/fd/@FILE@ --launchcheck-wait "$!" </dev/null >/dev/null || builtin : ;;
      esac
      case $lc_words in
        trap\ * | \\trap\ * | command\ trap\ *) __launchcheck_trap "$lc_words" ;;
        # The script wants for itself what the hook leans on, or would be handed the hook's traces.
        hash\ -p* | *BASH_XTRACEFD* | export\ *SHELLOPTS* | export\ -n\ PATH | unset\ PATH | unset\ *\ PATH | \
          unset\ -f*[\$\`]* | set\ +h* | set\ +o\ hashall | \
          set\ -v* | set\ -[a-z]v* | set\ -[a-z][a-z]v* | set\ -[a-z][a-z][a-z]v* | set\ -o\ verbose | \
          ulimit\ *-*f* | ulimit\ -*n\ ? | ulimit\ -*n\ ?? | ulimit\ -*n\ ???)
          __launchcheck_leave ;;
        compgen\ -A\ function* | compgen\ -Afunction* | declare\ -F | typeset\ -F) # a list of the script's own functions
          __launchcheck_leave
          builtin unset -f __launchcheck __launchcheck_{restore,unhash,hash,stop,leave,is_stale,trap,look} ;;
        # A list of the script's own variables. Only a subshell can do without the hook's.
        compgen\ -v* | compgen\ -A\ variable*) [[ $BASH_SUBSHELL == 0 ]] || builtin unset __launchcheck_last ;;
        # These must find the real command, may install one, or are helpers that need no gate.
        command\ -* | command\ type\ * | command\ \"\$* | command\ \$* | type\ * | hash | hash\ * | *=\$\(hash\ -t* | exec\ -* | \
          \\command\ -* | \\type\ * | [A-Za-z_]*=*\ type\ -[Ppta]\ * | [A-Za-z_]*=*\ command\ -v\ * | \
          pip\ install\ * | pip3\ install\ * | uv\ pip\ * | python\ -m\ pip\ * | python3\ -m\ pip\ * | conda\ install\ * | \
          python\ -c\ * | python3\ -c\ *)
          __launchcheck_unhash ;;
        *)
          if [[ ! -x /proc/self/fd/@FILE@ ]]; then # the script has closed it, or opened a file of its own there
            __launchcheck_leave
            return 0
          fi
          if [[ ${BASH_VERSINFO[0]} -ge 5 && ${PATH+${PATH@a}} != *x* ]]; then # the gate could not find the real command
            __launchcheck_unhash
            return 0
          fi
          if [[ -z ${BASH_CMDS[__launchcheck]-} ]]; then __launchcheck_hash; fi
          case $lc_words in
            @NESTED_BY_PATH@) [[ ${BASH_ENV-} != @OWN_BASH_ENV@ ]] || builtin export BASH_ENV=/proc/self/fd/@FILE@ ;;
          esac ;;
      esac
      return 0
    }
    builtin export -fn __launchcheck __launchcheck_{restore,unhash,hash,stop,leave,is_stale,trap,look}
    __launchcheck_restore
    @TRAP_FOR_THE_SIGNAL@
  } 2>/dev/null
  @SOURCE_BASH_ENV@
  {
    builtin set -T
    builtin trap '{ __launchcheck "$?" "${1-}" "${2-} ${3-} ${4-} ${5-}" "$_"; } 2>/dev/null' DEBUG
    __launchcheck_forget() { builtin unset __launchcheck_first; builtin unset -f __launchcheck_forget; }
    __launchcheck_forget "$__launchcheck_first" # the last argument becomes $_ again
    return
  } 2>/dev/null
fi

# The gate. Every name leads to this one file, each through another number of "./" in its path.
lc_names=(@NAMES@)
lc_dots=${0#/proc/self/fd/}
lc_dots=${lc_dots%@FILE@}
lc_name=${lc_names[${#lc_dots} / 2]}

lc_a_check_is_running() {
  local line pids=" " pid
  while read -r line; do
    case $line in '#begin '*) pids+="${line#* } " ;; '#end '*) pids=${pids/ ${line#* } / } ;; esac
  done </proc/self/fd/@FILE@
  for pid in $pids; do kill -0 "$pid" 2>/dev/null && return 0; done
  return 1
}

case ${1-} in
  --launchcheck-gate-works) exec /usr/bin/env true ;;
  --launchcheck-wait)
    PATH=/usr/bin:/bin:$PATH
    if [[ $# == 1 || $(</proc/self/fd/@FILE@) != *$'\n#seen '"$2"$'.'* ]]; then
      [[ $# == 1 ]] || echo "#seen $2." >&@FILE@
      sleep 0.1 # for the gate of the newest background job to leave its note
    fi
    while lc_a_check_is_running; do sleep 0.1 || break; done
    exit ;;
esac

if ! lc_path=$(type -P -- "$lc_name"); then
  echo "$lc_name: command not found" >&2
  exit 127
fi

# A loop over files may run one helper many times, and it takes a tenth of a second or more to tell that it is one.
lc_helper=
lc_is_a_known_helper() {
  local source
  [[ $1 == *.py && -f $1 && ! $1 -nt /proc/self/fd/@FILE@ ]] || return 1
  case " ${*:2} " in @WORDS_OF_A_LAUNCH@) return 1 ;; esac
  source=$(<"$1")
  printf -v lc_helper '#helper %q %q %q %s.' "$lc_path" "$PWD" "$1" "${#source}"
  [[ $(</proc/self/fd/@FILE@) == *"$lc_helper"* ]]
} 2>/dev/null

lc_wants_check() {
  [[ ${LAUNCHCHECK_DISABLE-} == 1 ]] && return 1
  case " $* " in *\ launchcheck\ * | */bin/launchcheck\ *) return 1 ;; esac
  case $lc_name in
    python*)
      while [[ ${1-} == -[bBdEiIOqsSuv]* && $1 != *[cm]* ]]; do shift; done
      case "${1--} ${2-}" in -c* | -[!-]c\ * | -\ * | -V* | --version* | -m\ pip | -m\ venv | -m\ json*) return 1 ;; esac
      lc_is_a_known_helper "$@" && return 1
      return 0 ;;
    @WRAPPERS@) case " $* " in @WORDS_OF_A_LAUNCH@) ;; *) return 1 ;; esac ;;
  esac
}

lc_reads_bash_env() {
  while [[ ${1-} == [-+]* ]]; do
    [[ $1 =~ ^-[euxlc]*(o?)$ ]] || return 1
    [[ -z ${BASH_REMATCH[1]} ]] || { [[ ${2-} != @(pipefail|errexit|nounset|xtrace) ]] && return 1; shift; }
    shift
  done
  [[ $# -gt 0 || ! -t 0 ]]
}

lc_hooks= lc_watches=
if [[ $lc_name == bash ]]; then
  [[ ${BASH_ENV-} == @OWN_BASH_ENV@ || ${BASH_ENV-} == /proc/self/fd/@FILE@ ]] && lc_reads_bash_env "$@" && lc_hooks=1
elif lc_wants_check "$@"; then
  echo "#begin $$" >&@FILE@
  # While it is checked, the launch outlives its terminal if it is going to, and goes by its own name in `ps`.
  case " $lc_name $* " in *\ nohup\ * | *\ setsid\ *) trap '' HUP ;; esac
  { printf %s "$lc_name" >/proc/$$/comm; } 2>/dev/null
  { @CHECK@ "$lc_name" "$@"; } </dev/null >&2 2>/dev/null
  lc_status=$?
  echo "#end $$" >&@FILE@
  [[ $lc_name == nohup ]] || trap - HUP
  # Any other status, as after a crash of the check's, starts the launch.
  case $lc_status in
    @STOP@) exit 125 ;;
    @HOOK@) lc_hooks=1 ;;
    @WATCH@) lc_watches=1 ;;
    @HELPER@) echo "$lc_helper" >&@FILE@ ;;
  esac
fi

# env starts the job, since it can restore every variable. But it keeps argv[0] only by searching PATH itself, and it
# searches otherwise than bash: it expands no ~, for one.
lc_env_finds_the_same() {
  local rest=$PATH: file
  while [[ -n $rest ]]; do
    file=${rest%%:*}
    file=${file:-.}
    file=${file%/}/$lc_name
    if [[ -f $file && -x $file ]]; then [[ $file == "$lc_path" ]]; return; fi
    rest=${rest#*:}
  done
  return 1
}

if [[ -r $lc_path ]] && LC_ALL=C read -r -n 2 lc_magic <"$lc_path" && [[ $lc_magic != '#!' && $lc_magic != $'\x7fE' ]]; then
  set -- "$BASH" "$lc_path" "$@" # bash itself runs a script that has no #! line, where env would give it to sh
elif lc_env_finds_the_same; then
  set -- "$lc_name" "$@"
else
  set -- "$BASH" -p -c 'exec -a "$0" -- "$@"' "$lc_name" "$lc_path" "$@"
fi 2>/dev/null

# This bash has set some variables of its own. The job gets them as the script gave them.
lc_unset=(-u _ -u SHLVL -u PWD -u OLDPWD -u BASH_ENV)
lc_set=()
while IFS= read -r -d '' lc_entry; do
  case $lc_entry in
    _=*) lc_set+=("_=$lc_path") ;;
    BASH_ENV=/proc/self/fd/@FILE@) lc_set+=(@OWN_BASH_ENV_ENTRY@) ;;
    SHLVL=* | PWD=* | OLDPWD=* | BASH* | SHELLOPTS=* | PS[1-4]=* | IFS=* | OPT[IE]*=* | PPID=* | RANDOM=* | SECONDS=* | LINENO=* | \
      SRANDOM=* | EPOCH* | HISTCMD=* | COMP_WORDBREAKS=* | FUNCNAME=* | DIRSTACK=* | GROUPS=* | lc_*)
      lc_set+=("$lc_entry") ;;
  esac
done </proc/$$/environ
if [[ -n $lc_hooks ]]; then
  exec /usr/bin/env "${lc_unset[@]}" "${lc_set[@]}" BASH_ENV=/proc/self/fd/@FILE@ "$@"
elif [[ -n $lc_watches ]]; then
  exec /usr/bin/env "${lc_unset[@]}" "${lc_set[@]}" @KEEP@ "$@"
fi
exec /usr/bin/env "${lc_unset[@]}" "${lc_set[@]}" "$@" @FILE@>&- @REPORTS@>&-
exit
