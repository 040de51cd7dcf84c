"""Assignments, and the commands that change the shell's own state."""

import os
import re
from collections.abc import Sequence

from launchcheck.model.plan import UNKNOWN
from launchcheck.plan.context import Context, output_of_hostname, unknown
from launchcheck.plan.shell.arithmetic import calculate
from launchcheck.plan.shell.flow import Flow, Jump, Status
from launchcheck.plan.shell.state import ARGUMENTS, ARRAY, EXPORTED, FOLDER, FUNCTION, NOUNSET, VALUE, Key, any_words
from launchcheck.plan.shell.syntax import Node, text_of

_FOLDERS: Key = (ARRAY, "DIRSTACK")
_Assignment = tuple[Node, str | list[str]]  # with its value, expanded


class Builtins(Flow):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.locals: list[dict[Key, object]] = []  # for each function that is running, what it hides
        self.limits: list[str] = []  # ulimit's arguments

    def assignment(self, node: Node, exports: bool = False) -> None:
        self._store(node, self._expanded(node), exports)

    def _expanded(self, assignment: Node) -> str | list[str]:
        """Its value, or the words of its array."""
        value = assignment.child_by_field_name("value")
        if value is None or value.type != "array":
            return self.value(value)
        parts = [part for part in value.named_children if part.type != "comment"]
        words = [word for part in parts for word in self.fields(part)]
        return [any_words()] if any(part.text.startswith(b"[") for part in parts) else words

    def _store(self, node: Node, value: str | list[str], exports: bool) -> None:
        target = node.child_by_field_name("name")
        name, state = text_of(target).partition("[")[0], self.state
        appends = text_of(node).startswith(text_of(target) + "+=")
        if target.type == "subscript":
            state.assign_array(name, [any_words()])
        elif isinstance(value, list):
            before = (state.get((ARRAY, name)) or filter(None, [state.lookup(name)])) if appends else ()
            state.assign_array(name, value if value == [any_words()] else [*before, *value])
        elif appends and name in state.integers:
            state.assign(name, unknown(name), exports)  # bash adds the two
        else:
            state.assign(name, ((state.lookup(name) or "") if appends else "") + value, exports)

    def declaration(self, node: Node) -> Status:
        """export, local, declare, typeset and readonly."""
        command = text_of(node.children[0])
        flags = "".join(text_of(each) for each in node.named_children if each.text.startswith(b"-"))
        if flags == "-" and self.locals:  # `local -` puts the shell's options back when the function returns
            self.locals[-1].setdefault(NOUNSET, self.state.get(NOUNSET))
            self._not_followed(node)
        if "f" in flags and (command == "export" or "x" in flags):
            self._export_functions(node)
        if re.search("[fFp]", flags):  # it is about functions, or only prints
            self.print(None)
            return True
        # A reference, or a variable that changes the case of whatever it is given.
        is_special = command != "export" and re.search("[nlu]", flags)
        # bash expands them all before it assigns any: in `local a=1 b=$a`, b gets the earlier a.
        operands: list[tuple[str, _Assignment | None]] = []
        for each in node.named_children:
            if each.type == "variable_assignment":
                operands.append((text_of(each.child_by_field_name("name")), (each, self._expanded(each))))
            elif not each.text.startswith(b"-"):
                operands += [(word, None) for word in self.fields(each)]
        for word, assignment in operands:
            if is_special or UNKNOWN in word.partition("=")[0]:
                self._not_followed(node)
            else:
                self._declare(command, flags, word, assignment)
        return True

    def _export_functions(self, node: Node) -> None:
        for name in (word for each in node.named_children for word in self.fields(each)):
            if UNKNOWN in name:
                self._not_followed(node)
            elif not name.startswith("-"):
                self.export_function(name)

    def export_function(self, name: str) -> None:
        """Another bash gets it through this variable, in place of any command of that name."""
        self.state.assign(f"BASH_FUNC_{name}%%", unknown(name), exports=True)

    def _declare(self, command: str, flags: str, word: str, assignment: _Assignment | None) -> None:
        """`word` is NAME or NAME=VALUE."""
        name, equals, value = word.partition("=")
        exports = (command == "export" and "n" not in flags) or "x" in flags
        is_new_local = self._makes_local(command, flags) and (VALUE, name) not in self.locals[-1]
        if is_new_local:
            self.hide(self.locals[-1], name)
        if "i" in flags:
            self.state.integers.add(name)
        if assignment:
            self._store(*assignment, exports)
        elif equals:
            self.state.assign(name, value, exports)
        elif is_new_local:
            self._begin_unset(name)
        if exports or "n" in flags:
            self.state.put((EXPORTED, name), exports)

    def _makes_local(self, command: str, flags: str) -> bool:
        return bool(self.locals) and command not in ("export", "readonly") and "g" not in flags

    def _begin_unset(self, name: str) -> None:
        """A bare `local name`. If it hides a value, dash keeps that, and bash still exports it."""
        self.state.assign(name, None if self.state.get((VALUE, name)) is None else unknown(name))

    def hide(self, hidden: dict[Key, object], name: str) -> None:
        for key in ((VALUE, name), (ARRAY, name), (EXPORTED, name)):
            hidden.setdefault(key, self.state.get(key))

    def restore(self, hidden: dict[Key, object]) -> None:
        for key, value in hidden.items():
            self.state.put(key, value)

    def unset(self, words: Sequence[str]) -> Status:
        for name in (word for word in words if not word.startswith("-")):
            if "-f" in words:
                self.state.put((FUNCTION, name), None)
            elif "[" in name:
                self.state.assign_array(name.partition("[")[0], [any_words()])
            elif UNKNOWN in name:
                self.state.lose_variables()
            else:
                self.state.assign(name, None)
        return True

    def jump(self, name: str, words: Sequence[str]) -> Status:
        if name != "exit":
            if words and words[0] != "1" and name != "return":  # out of several loops
                self.may_have_jumped.add("exit")
            raise Jump(name)
        fails = re.fullmatch("[1-9][0-9]?|1[0-9][0-9]", words[0]) if words else self.status is False
        raise Jump("fail" if fails else "exit")

    def set_options(self, words: Sequence[str]) -> Status:
        rest = list(words)
        while rest and re.match(r"[-+]\w", rest[0]):
            flags = rest.pop(0)
            option = rest.pop(0) if flags.endswith("o") and rest else ""
            if "a" in flags or option == "allexport":
                self.state.exports_all = flags[0] == "-"
            if "u" in flags or option == "nounset":
                self.state.put(NOUNSET, "on" if flags[0] == "-" else None)
        if rest:
            self.state.put(ARGUMENTS, (self.state.arguments[0], *(rest[1:] if rest[0] == "--" else rest)))
        return True

    def shift(self, words: Sequence[str]) -> Status:
        name, *arguments = self.state.arguments
        count = words[0] if words else "1"
        if not re.fullmatch("[0-9]{1,9}", count) or self.state.are_uncounted(arguments):
            self.state.put(ARGUMENTS, (name, any_words()))
            return None
        if int(count) <= len(arguments):
            self.state.put(ARGUMENTS, (name, *arguments[int(count) :]))
        return int(count) <= len(arguments)

    def change_folder(self, name: str, words: Sequence[str]) -> str:
        """cd, pushd and popd. Returns the new folder."""
        state, stack = self.state, self.state.get(_FOLDERS) or ()
        flags = [word for word in words if re.fullmatch("-[LPe]+|--", word)]
        target = self._target_folder(name, [word for word in words if word not in flags])
        if name == "popd":
            state.put(_FOLDERS, stack[:-1])
        elif name == "pushd":
            state.put(_FOLDERS, (*stack, state.cwd)[-64:])
        if target is None or UNKNOWN in target:
            folder = unknown("PWD")
        elif "P" in "".join(flags):
            folder = os.path.join(state.cwd, target)
            folder = unknown("PWD") if UNKNOWN in folder or "\0" in folder else state.files.realpath(folder)
        else:
            folder = os.path.normpath(os.path.join(state.cwd, target))
        state.put((VALUE, "OLDPWD"), state.cwd)
        state.put((VALUE, "PWD"), folder)
        state.put(FOLDER, folder)
        return folder

    def _target_folder(self, name: str, operands: Sequence[str]) -> str | None:
        """None where it is not followed."""
        if name == "popd":
            stack = self.state.get(_FOLDERS)
            return stack[-1] if stack and not operands else None
        if not operands:
            return (self.state.lookup("HOME") or "/") if name == "cd" else None
        if operands[0] == "-":
            return self.state.lookup("OLDPWD") or None
        is_searched_for = self.state.get((VALUE, "CDPATH")) and not re.match(r"/|\.\.?(/|$)", operands[0])
        return None if is_searched_for else operands[0]

    def read(self, name: str, words: Sequence[str], given: str | None) -> Status:
        """Also mapfile and printf -v. `given` is a here-document's text."""
        if name == "read" and given is not None and re.fullmatch(r"(-r )?-r?d  (-r )?\w+", " ".join(words)):
            self.state.assign(words[-1], given.strip())
            return False
        for word in filter(str.isidentifier, words):
            self.state.assign(word, unknown(word))
            if name in ("mapfile", "readarray") or any(re.fullmatch(r"-\w*a", each) for each in words):
                self.state.assign_array(word, [any_words()])
        if words and UNKNOWN in words[-1]:
            self.state.lose_variables()
        return None

    def getopts(self, words: Sequence[str]) -> Status:
        """For options that each stand in a word of their own, or have their value joined to them."""
        state, index = self.state, self.state.get((VALUE, "OPTIND")) or "1"
        arguments = words[2:] or state.arguments[1:]
        if len(words) < 2 or not index.isdecimal() or UNKNOWN in words[0] + "".join(arguments[: int(index)]):
            return self.read("getopts", [*words, "OPTIND", "OPTARG"], None)
        word, *rest = [*arguments[max(0, int(index) - 1) :], ""]
        if word == "--" or not re.match("-.", word):
            state.assign("OPTIND", str(int(index) + (word == "--")))
            return False
        takes_a_value = word[1] + ":" in words[0]
        if (
            not word[1].isalnum()
            or word[1] not in words[0]
            or (len(rest) < 2 and not word[2:] if takes_a_value else word[2:])
        ):
            return self.read("getopts", [*words, "OPTIND", "OPTARG"], None)
        state.assign(words[1], word[1])
        state.assign("OPTARG", (word[2:] or rest[0]) if takes_a_value else None)
        state.assign("OPTIND", str(int(index) + 1 + (takes_a_value and not word[2:])))
        return True

    def let(self, words: Sequence[str]) -> Status:
        for word in words:
            calculate(word, self.state)
        return None

    def printed_by(self, name: str, words: Sequence[str]) -> str | None:
        """The few commands with which scripts find their own folder and host, and list their GPUs."""
        operands = [word for word in words if word not in ("--", "-f", "-P", "-e")]
        if name == "hostname":
            return output_of_hostname(self.state.context.node.host)
        if name == "echo" and not any(word.startswith("-") for word in words[:1]) and "\\" not in "".join(words):
            return " ".join(words) + "\n"
        if name == "expr" and re.fullmatch(r"[1-9][0-9]{0,8}( [-+*/] [1-9][0-9]{0,8})+", " ".join(words)):
            return f"{calculate(' '.join(words), self.state)}\n"
        if name == "seq" and (span := re.fullmatch(r"-s ?, ([0-9]{1,3}) ([0-9]{1,3})", " ".join(words))):
            return ",".join(map(str, range(int(span[1]), int(span[2]) + 1))) + "\n"
        if UNKNOWN in "".join([*words, self.state.cwd]) or any(word.startswith("-") for word in operands):
            return None
        return self._printed_path(name, operands, words)

    def _printed_path(self, name: str, operands: Sequence[str], words: Sequence[str]) -> str | None:
        match [name, *operands]:
            case ["pwd"]:
                return self.state.files.realpath(self.state.cwd) if "-P" in words else self.state.cwd
            case ["dirname", path]:
                return os.path.dirname(path.rstrip("/") or path) or "."
            case ["basename", path]:
                return os.path.basename(path.rstrip("/"))
            case ["realpath" | "readlink", path] if name == "realpath" or len(words) > 1:
                return self.state.files.realpath(os.path.join(self.state.cwd, path))
        return None
