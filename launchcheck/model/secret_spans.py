"""Where the secrets lie in a text. Each search goes on from where it stopped, so the time is linear."""

import re
from typing import Iterable, Iterator, List, Optional, Tuple

from launchcheck.model.secret_names import Secrecy, is_secret, looks_random, secrecy

Span = Tuple[int, int]

# The patterns stay text until they are needed: most checks meet no secret.
_SECRET_WORD = r"(?i)token|key|secret|pass|pw|auth|cred|cookie|jwt|pat\b|bearer|webhook|sig|wandb|dsn|session"
_SHAPES = (
    r"(?<![\w-])(?:(?:hf|api_org|gh[pousr]|npm|gsk|r8|[sr]k_live|[sr]k_test)_[A-Za-z\d]{16,}"
    r"|(?:github_pat_|wandb_v1_|glpat-|sk-|xox[abeprs]-|xai-|nvapi-|pypi-Ag|AIza|ya29\.)[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z\d]{16}|dapi[a-f\d]{32}|eyJ[\w-]{8,}\.[\w.-]{8,})"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+"
    r"|(?<=PRIVATE KEY-----)(?:[\s\w+/=\\:,|]|-(?!-))+"
)
# What stands between a name and its value.
_SEPARATOR = (
    r"""(?P<assigns>\\?["']?\]?(?:: ?str)? {0,40}(?:=>|:=|=(?!=)) ?)"""  # a=, a = , env["a"] = , a: str =
    r"""|(?P<maps>\\?["'] ?: {0,40}|["'], ?(?=["'])| \.{3,80} |>(?=[^<\s]{1,200}</))"""  # "a": , '--a', , a .... , <a>
    r"|(?P<colon> {0,40}:(?!:)[ \t]{0,40}(?:[|>]-?\r?\n[ \t]+|\r?\n[ \t]*- )?)"  # YAML, a header, or a sentence
    r"|(?P<space>(?:[ \t]|\\\r?\n){1,40}(?:is |provided: )?)"
)
_QUOTED = r"""(?:'[^'\n]*'?|"(?:[^"\\\n]|\\.)*"?)+"""
_BARE = r"""(?:(?![,;&](?:\\?["']|[\w.-]{1,64}=)|</)\S)+"""  # up to the next entry of a list or a URL's query
_VALUE = rf"""[bf]?{_QUOTED}|\[[^\]\n]*\]?|\$\([^)\n]*\)?|{_BARE}"""
_HEADER_VALUE = r"""(?:(?i:bearer|basic|token|digest) +)?([^"'\n]+)"""
_CLOSERS = "\"'`,;)]}\\"
# Commands that take a secret with no name beside it. The group is the secret.
_IN_COMMANDS = (
    rf"\b(?:sshpass|mysql|mysqldump|mongosh)\b[^\n;|&]{{0,200}}? -p ?({_QUOTED}|\S+)",
    rf"\bredis-cli\b[^\n;|&]{{0,200}}? -a ({_QUOTED}|\S+)",
    r"""(?<!\S)(?:-u|--user|--proxy-user)[ =]["']?[\w.@-]{1,100}:(?![\d$]{1,6}\b|\$\()([^\s"']+)""",
    r"\b(?:echo|printf) (?:-n )?([^\n|]{1,300}?)(?= ?\|[^\n;|&]{0,80}\blogin\b)",
    r"""\blogin\(["']([^"'\n]+)""",
    r"(?<![\w/:.-])[\w.-]{1,100}:([^\s@/:]{1,200})@[\w-]{1,63}\.",  # user:password@host.example, with no scheme
)
_TAKES_A_KEY = ("wandb", "swanlab", "vault", "comet", "neptune", "clearml", "huggingface-cli", "hf", "auth")
_PLAIN_USERS = ("ssh", "sftp", "scp", "rsync", "abfs", "abfss", "wasb", "wasbs")  # schemes whose user is only a name


def secret_spans(text: str) -> List[Span]:
    """In order, and none overlaps another."""
    found = [match.span() for match in re.finditer(_SHAPES, text)] if len(text) >= 16 else []
    if re.search(_SECRET_WORD, text):
        found += _named(text)
    if "://" in text:
        found += _in_urls(text)
    if "login" in text:
        found += _after_login(text)
    if " -" in text or "login" in text or "@" in text:
        found += [match.span(1) for pattern in _IN_COMMANDS for match in re.finditer(pattern, text)]
    return merged(found)


def merged(spans: Iterable[Span]) -> List[Span]:
    result: List[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def _named(text: str) -> Iterator[Span]:
    """Values that stand beside a secret's name."""
    separators, done = re.compile(_SEPARATOR), 0
    for match in re.finditer(r"[\w.-]+", text):
        name = match.group()
        kind = secrecy(name) if match.start() >= done else None
        separator = separators.match(text, match.end()) if kind else None
        if kind is None or separator is None:
            continue
        if separator.lastgroup in ("colon", "assigns") and re.search("(?i)(authorization|cookie)$", name[-20:]):
            header = re.compile(_HEADER_VALUE).match(text, separator.end())
            if header:
                done = header.end()
                yield header.span(1)
                continue
        if _may_be_a_sentence(name, separator.group(), separator.lastgroup):
            kind = Secrecy.IF_RANDOM
        for span in _values(text, separator.end(), kind, name, separator.lastgroup == "space"):
            done = span[1]
            yield span


def _may_be_a_sentence(name: str, separator: str, form: Optional[str]) -> bool:
    """As in "unexpected token: foo" or "the password is wrong"."""
    if name.startswith("-"):
        return False
    if form == "space":
        return not (name.isupper() and "_" in name) and name != "Bearer"
    if form == "colon":
        return name.isalpha() and name.lower() in ("key", "token", "pass", "auth")
    return "," in separator and not name.isupper()


def _values(text: str, position: int, kind: Secrecy, name: str, after_space: bool) -> Iterator[Span]:
    """A flag may take several."""
    while True:
        # Most doubtful values are harmless and are then searched for names, so only their start is looked at.
        value = re.compile(_VALUE).match(text, position, position + 200 if kind == Secrecy.IF_RANDOM else len(text))
        if value is None or (after_space and re.match(r"--|-\w{1,4}$|[|&;<>]", value.group())):
            return
        if not is_secret(kind, text[slice(*_inside(text, value.span()))]):
            return
        value = re.compile(_VALUE).match(text, position) or value
        yield _inside(text, value.span())
        if not (after_space and name.startswith("-") and text.startswith(" ", value.end())):
            return
        position = value.end() + 1
        if not name.lower().endswith("s") or (kind == Secrecy.ALWAYS and name.lower().endswith("pass")):
            kind = Secrecy.IF_RANDOM


def _inside(text: str, span: Span) -> Span:
    """Without the quotes around it, and the brackets and commas of what it stands in."""
    value = text[span[0] : span[1]]
    opening = re.match(r"""[bf]?\\?["']|\[["']?|""", value)
    start = span[0] + (opening.end() if opening else 0)
    return start, max(start, span[0] + len(value.rstrip(_CLOSERS)))


def _in_urls(text: str) -> Iterator[Span]:
    for match in re.finditer(r"""://((?:(?!://)[^\s"'<>])+)""", text):
        scheme = text[max(0, match.start() - 10) : match.start()]
        length = _credentials_length(scheme, match.group(1))
        if length is not None:
            yield match.start(1), match.start(1) + length


def _credentials_length(scheme: str, rest: str) -> Optional[int]:
    """`rest` follows the ://. People leave / and @ in a password unescaped, so it runs to the last @."""
    last_at = rest.partition("@sha256:")[0].rfind("@")  # an image's digest is no part of it
    if last_at < 0 or rest.startswith("["):
        return None
    authority = rest.partition("/")[0]
    user, colon, password = authority.partition("@")[0].partition(":")
    if colon:
        is_host_and_port = password.isdigit() and ("." in user or user == "localhost")
        return last_at if "@" in authority or not is_host_and_port else None
    if "@" not in authority or user == "git" or scheme.endswith(_PLAIN_USERS):
        return None
    return last_at if ":" in rest[:last_at] else authority.rfind("@")  # a token in place of the user


def _after_login(text: str) -> Iterator[Span]:
    """`wandb login KEY`, `docker login -p PASSWORD`."""
    for match in re.finditer(r"(?<=[ \t])login((?:[ \t]+[^\s;|&<>#`]+)+)", text):
        takes_a_key = text[max(0, match.start() - 20) : match.start()].rstrip().endswith(_TAKES_A_KEY)
        before = ""
        for word in re.compile(rf"{_QUOTED}|\S+").finditer(text, *match.span(1)):
            span = _inside(text, word.span())
            value = text[span[0] : span[1]]
            is_key = looks_random(value) or (takes_a_key and not re.fullmatch("[a-z]{1,9}", value))
            is_other = value.startswith("-") or "." in value or before in ("-u", "--username", "--host")
            if is_secret(Secrecy.ALWAYS, value) and (before in ("-p", "-k", "-t") or (is_key and not is_other)):
                yield span
            before = value
