#!/usr/bin/env python3
"""Progress: what happened in this project while you were not watching?

Coding agents append to a journal, and a person reads it in the terminal. Each section
below opens with `# ===` and leans only on the ones before it:

    Entries         what an entry is, and how text is made safe
    Credentials     what is hidden before it is stored
    Reports         what an agent may report
    Files           where things live, and how a file is replaced
    Projects        which project a folder belongs to
    Conversations   what a hook does to a conversation, and what is open in it
    Journal         the SQLite file, and the SQL that reads and writes it
    Markers         finding `intent:` lines in an agent's words
    Transcripts     what an agent has said since the last hook
    Settings files  adding our part to a file, and taking it out again
    Agents          all that differs between the agents
    Looking         what the hooks did not tell
    MCP server      the one tool, over stdio, in both eras of the protocol
    Hooks           from an agent's event to the journal
    Setup           the launcher, wiring an agent, and the faults that `status` names
    Layout          entries as lines of terminal cells
    Reader          what is loaded, what is selected, and what each key does
    Screen          the reader's state as lines
    Terminal        curses
    Command line    the commands

Every conversation and every hook launches this file, and imports are dear. So patterns are
compiled on first use, and a module that only some commands need is imported where they need it.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sqlite3
import sys
import time
from binascii import crc32
from bisect import bisect_left, bisect_right
from contextlib import closing, contextmanager, suppress
from datetime import date, datetime
from enum import Enum
from functools import lru_cache, partial
from itertools import islice
from types import SimpleNamespace

# Python 3.7 and 3.8 get this far only while the file keeps to their syntax, so it has no `:=`.
if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit(f"progress: needs Python 3.9 or later; {sys.executable} is {sys.version.split()[0]}")

__version__ = "3.0.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from contextlib import AbstractContextManager
    from typing import IO, Any, NoReturn, TypeVar, Union, dataclass_transform

    @dataclass_transform(kw_only_default=True, frozen_default=True)
    class Record:
        """Named fields, given by keyword and never changed. mypy checks them as a dataclass's."""

    AnyRecord = TypeVar("AnyRecord", bound="Record | SimpleNamespace")
    Args = SimpleNamespace  # A parsed command line.
    Json = dict[str, Any]
    Line = list[tuple[str, str]]  # Pieces of text, each with the name of its style.
else:
    # It costs nothing to import or to subclass. NamedTuple would add a quarter to every launch.
    Record = SimpleNamespace


def replace(record: AnyRecord, **changes: object) -> AnyRecord:
    return type(record)(**{**vars(record), **changes})


# === Entries: what an entry is, and how text is made safe. No I/O. ===============================

MAX_TEXT = 500
MAX_LABEL = 80  # A step, or an agent's name.
SECOND = 1000  # Times are in milliseconds.
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

CURSOR_FORWARD = r"(?:\x1b\[|\x9b)\d*[CG]"  # A full-screen program writes a space this way.
ESCAPE_SEQUENCE = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # Colours and cursor movement.
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f\n]*(?:\x07|\x1b\\|\x9c)"  # Titles.
    r"|\x1b[ -/]*[0-~]"
)
CONTROL_OR_BIDI = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class ProgressError(Exception):
    """A failure the caller can act on; its text is the whole message."""


class Words(Record):
    """What an agent puts into an entry, ready to be stored. A missing step is ''."""

    kind: str
    text: str
    step: str


class Entry(Record):
    """A stored entry. Its words and labels are safe to show, whoever wrote the row."""

    id: int
    project: str
    created_ms: int
    kind: str
    text: str
    step: str
    agent: str
    worktree: str
    conversation: int | None
    is_new: bool
    tag: str = ""  # `waiting`, `working` or `no result`, once it is known to be open.
    tagged_ms: int = 0  # From when the tag's age is counted.
    dialog: str = ""  # What it waits for, if that is a dialog.


def without_escapes(text: str) -> str:
    return re.sub(ESCAPE_SEQUENCE, "", re.sub(CURSOR_FORWARD, " ", text))


def harmless(text: str) -> str:
    """Return text on one line, without anything that a terminal would act on."""
    if text.isprintable():
        return text
    text = re.sub(r"\s", " ", without_escapes(text))
    return re.sub(r"[\ud800-\udfff]", "\ufffd", re.sub(CONTROL_OR_BIDI, "", text))


def clean(text: str) -> str:
    return " ".join(harmless(text).split())


def dig(value: object, *keys: str) -> Any:
    """Return what nested JSON objects hold under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def local_time(ms: int) -> time.struct_time:
    return time.localtime(max(0, min(ms // 1000, 2**35)))  # A damaged row may hold any number.


def full_time(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", local_time(ms))


# === Credentials: what is hidden before it is stored. No I/O. ====================================
#
# An entry cannot be mended, so to hide ordinary text is a fault too. A pattern finds a place where
# a secret may stand. The surer the place, the less its test asks of the value.

MAX_TO_REDACT = 20 * MAX_TEXT  # Of a text that is cut afterwards, no more than this is read.
SYLLABLES = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"  # OAuth2Client is O, Auth, 2 and Client.
UNPRONOUNCEABLE = r"(?i)^[^aeiouy]*$|[^aeiouy]{5}|q[^ul]|[jvwxz][^aeiouy]{2}"
BASE64 = r"(?=.*[A-Z])[A-Za-z0-9+/%]{20,}=*"
UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
STAND_IN = r"""(?x)
      \$[{(] | \$env: | \$[A-Z_][A-Z0-9_]*$ | %\w+%$   # ${NAME}, $env:NAME, $NAME, %NAME%
    | \$[a-z]+(?:[A-Z_][a-z]+)*\d?$ | [$:@][a-z]+$     # $dbPassword, :name, @alice
    | %s$ | %\(\w+\)s$ | \{\{ | \{[\w.]*\}?$           # %s, {{ name }}, {name}
    | [<[][\w .-]+[]>]?$ | [*.…•xX]+$ | (?i:your)[-_]  # <name>, [name], ****, your-key
    | (?i: true|false|yes|no|on|off|none|null|nil|undefined|str|string|required|optional )$
"""
CODE_OR_PATH = r"""(?x)
      [A-Za-z_.:]+ (?:\d\d?[a-z]+)? [([<] (?![!@\#%^])       # env.get(…), Vec<u8>
    | [A-Z]+(?:_[A-Z]+)+ (?: (?:_\d)?$ | = )                 # DB_PASS_2, MIN_LENGTH=12
    | [A-Za-z_-]+\d?(?:[./][\w-]+)*\.[A-Za-z_]+(?::\d+)?$    # self.password, a/b.py:12
    | [\w.+-]+@[a-z.-]+\.[a-z]+$                             # a@b.org
    | [~.]*/ | \w+:// | arn: | --?[a-z] | \d{1,3}$           # ./a/path, an address, --flag, 12
"""
TERMS = r"""(?x) (?<![A-Za-z0-9]) (?:                  # Words in which a digit or a sign is usual:
      [A-Z]{2,}[-\#]\d+ | ^\#\d+ | v?\d+(?:[-.:/]\d+)+ # SHA-256, PR#482, 8.10.36, 2027-01-02
    | (?i:sha|md|base|utf|argon|pbkdf|aes|rsa|oauth|auth|fido|ipv|[hr]s|ed)-?\d+
    | (?: [vs]\d+ | [a-z]\d\d?[a-z] | 2FA ) (?![a-z\d])  # v2, e2e
    | \d+\+?-?(?:char|bit|byte|digit|day|hour|min) )   # 12-character
"""
PORT_AND_MORE = r"\d+(?:#/|[/?,;')\]|]|[^\x00-\x7f])|[A-Z_]+/|\$\{?\w+\}?/"  # 3000/users, $PORT/


def is_word(piece: str) -> bool:
    return len(piece) > 2 and not re.search(UNPRONOUNCEABLE, piece)


def is_random(run: str) -> bool:
    """Tell letters and digits that were drawn by chance from a word, a name or a number."""
    if run.isdigit():
        return False
    pieces = re.findall(SYLLABLES, run)
    if len(pieces) >= 12 or max(map(len, pieces)) > 20:
        return True
    in_words = len("".join(filter(is_word, pieces))) / len(run)
    # A short name may be half abbreviations, as getJwtXsrfToken is. A long one is mostly words.
    least = 0.8 if len(run) >= 32 else 0.5
    return len(pieces) > 3 and in_words <= least


def is_key(value: str) -> bool:
    """Say whether a value holds a random stretch, and is no variable, digest or short hash."""
    if re.match(STAND_IN, value) or re.search(r"sha\d+:|^[0-9a-f]{1,19}$", value):
        return False
    scraps = [piece for piece in re.findall(SYLLABLES, value) if len(piece) < 3 and piece.isalpha()]
    if re.fullmatch(UUID, value) or (re.fullmatch(BASE64, value) and len(scraps) > 3):
        return True
    return any(map(is_random, re.findall(r"[A-Za-z0-9]{11,}", value)))


def is_key_and_no_hash(value: str) -> bool:
    return len(value) >= 20 and is_key(value) and not re.fullmatch(r"(?i)[0-9a-f-]+", value)


def is_literal(value: str) -> bool:
    return is_key(value) or not (re.match(STAND_IN, value) or re.match(CODE_OR_PATH, value))


def is_no_variable(value: str) -> bool:
    is_identifier = re.fullmatch(r"[a-z]+([A-Z_][a-z]+)+", value)
    return is_key(value) or (is_literal(value) and not is_identifier)


def is_chosen(value: str) -> bool:
    """People choose passwords such as hunter2, p@ssword or Welcome!, with a digit or a sign."""
    is_mixed = re.search(r"\d|[!@#$%^&*].|^[A-Z].*[!@#$%]", re.sub(TERMS, "", value))
    return is_key(value) or (len(value) >= 6 and is_literal(value) and bool(is_mixed))


def is_url_password(value: str) -> bool:
    return is_key(value) if re.match(PORT_AND_MORE, value) else not re.match(STAND_IN, value)


# Parts of the patterns below, all of which are verbose.
TOKEN_START = r"(?: (?<![A-Za-z0-9]) | (?<=\\n) | (?<=%[0-9A-F]{2}) )"  # Also after \n or %20.
PASSWORD = r"(?<!\d) (?: (?i: pass(?:word|wd|phrase) | \bpwd(?==) ) | _PASS | _PWD? )"
SECRET = rf"""(?: {PASSWORD} | (?i: secret | (?<!max_)token | (?<=db_)pass
    | (?:api|access|account|app|auth|encryption|licen[cs]e|master|private|secret|signing)[ _-]?key
    )) (?: _(?i:base|prod|staging|dev|test|\d) )?"""
# What stands between a name and its value, as in `password is now "` or `**Token:** `.
LEADS_TO = r"""[\\"'`*\]]{0,3} (?: \ (?:is|was|now|still|set|reset|changed|to|as|of) ){0,3}
    (?: \ ?(?:[=:：(]|:=|=>|->) | >(?=[^<]{1,200}</) | (?<=["']),(?=\ ?["']) | \  )
    [ *(]{0,3} (?:[b\\]?["'`“‘])?"""
# The next parameter, a tag or an escape ends a value, as a space or a quote does.
VALUE = r"""(?P<secret> (?: (?! [&;,]\w{1,40}= | </ | \\["'n] ) [!\#-&(-_a-~] ){1,2000} )"""
OPTIONS = r"(?: \ -\S{1,60} | \ [^\s-]\S{0,60} (?=\ -) ){0,12}?"  # -u root --host db
CLUES = ("pass", "pw", "secret", "token", "key", "credential", "bearer", "basic", "auth", "sig")


class Credential(Record):
    """A pattern whose group `secret` is hidden, if that passes the test. Each takes linear time."""

    hides: str  # An example,
    spares: str  # and one of what only looks like it.
    clues: Sequence[str] = CLUES  # Text that holds none of these, in any case, is passed over.
    pattern: str
    test: Callable[[str], object] = bool


CREDENTIALS = (
    Credential(
        hides="-----BEGIN RSA PRIVATE KEY----- MIIEowIBAAKCAQEAq7x9Zk3vQp",
        spares="-----BEGIN RSA PRIVATE KEY----- unconditionally",
        clues=["private key"],
        pattern=r"""BEGIN\ [A-Z0-9 ]{0,20}PRIVATE\ KEY(?:\ BLOCK)?-----\ ?
            (?P<secret> (?:(?!-----).)+? (?=\ ?-----END) | (?:\ ?[\w+/=\\:,-]{10,})+ )""",
        test=is_key,
    ),
    Credential(
        hides="postgres://app:swordfish@db",
        spares="docker://alpine:3.19@sha256:abcd",
        clues=["@"],
        pattern=r""":// (?: [\w.%+~$-]*:                         # The user,
              | [\w.+-]+@[\w.-]+: (?![^\s@]{0,200}(?:/|\.git@)) )  # who may have an address.
            (?P<secret> [^\s/"`，。；、]+                          # Up to the host's own @,
              | (?:(?!://)[^\s@"`]){1,200}(?<!/) )                 # or with a slash to the first.
            @(?!sha\d+:)""",
        test=is_url_password,
    ),
    Credential(
        hides="hf_" + "aB1" * 12,
        spares="hf_hub_download",
        clues=["-", "_", "akia", "asia", "aiza", "ya29.", "sg.", "hvs.", "eyj"],
        pattern=rf"""{TOKEN_START} (?P<secret>
              (?:gh[pousr]|hf|npm|gsk|r8|sbp|ntn|lin_api|dop_v1|shp(?:at|ss|ca))_[A-Za-z0-9]{{30,}}
            | (?:[sr]k_live_|[sr]k_test_|whsec_|xai-|pplx-)[A-Za-z0-9]{{20,}}
            | (?:sk-(?:ant|proj|svcacct)-|github_pat_|dckr_pat_|pypi-Ag|GOCSPX-|AIza)[\w-]{{20,}}
            | (?:gl(?:pat|dt|rt|ptt|cbt|oas)-|ya29\.|SG\.|hvs\.)[\w-]{{20,}}(?:\.[\w-]+)*
            | (?:xox[abeprs]-|xapp-|AGE-SECRET-KEY-)\d[A-Za-z0-9-]{{10,}}
            | A[KS]IA[A-Z0-9]{{16}}(?![A-Za-z0-9])
            | (?<![\w-]) eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]+ )  # A JWT.""",
    ),
    Credential(
        hides="https://hooks.slack.com/services/T1/B1/q7x9Zk3vQp2Lm8Rt5Wn4Yb6c",
        spares="sk-learn-estimator-wrapper",
        clues=["sk-", "tskey-", "figd_", "hooks", "telegram"],
        pattern=rf"""(?: {TOKEN_START} (?=sk-|tskey-|figd_) | telegram\.org/bot\d+:
            | hooks\.slack\.com/\w+/(?:\w{{1,20}}/){{2,3}} | /api/webhooks/\d+/ )
            (?P<secret> [\w-]{{20,2000}} )""",
        test=is_key,
    ),
    Credential(
        hides='{"password": "swordfish"}',
        spares='{"password": "Too short"}',
        pattern=rf"""{SECRET} [\\"'\]]{{0,3}} \ ? (?: (?P<equals> :?=>? ) | : ) \ ? \\?
            (?P<quote> ["'] )  # Only after an equals sign may the value hold spaces.
            (?P<secret> (?: (?!(?P=quote)) (?(equals)[^\\]|[^\s\\]) ){{1,2000}} ) \\?(?P=quote)""",
        test=is_literal,
    ),
    Credential(
        hides="POSTGRES_PASSWORD=my_password",
        spares="POSTGRES_PASSWORD=$DB_PASSWORD",
        pattern=rf"{SECRET} (?<![a-z]) (?: = | :\ (?![a-z]{{1,14}}\b[^`_-]) ) {VALUE}",
        test=is_literal,
    ),
    Credential(
        hides="mysql -u root -pswordfish",
        spares="connect(password=db_password)",
        clues=[*CLUES, "-p", "-u", "-a"],
        pattern=rf"""(?: {SECRET} =(?!=) | \b(?:mysql\w*|mariadb) {OPTIONS} \ -p ["']?
            | \b(?: (?:sshpass|docker\ login) {OPTIONS} \ -p | redis-cli {OPTIONS} \ -a ) \ ["']?
            | \bcurl\ .{{0,200}}? (?<=\ )(?:-u|--user)\ ? ["']? [\w.@-]{{1,60}}: ) {VALUE}""",
        test=is_no_variable,
    ),
    Credential(
        hides="The password for admin is now Welcome2024!",
        spares="The password is SHA-256 hashed",
        pattern=rf"""{PASSWORD} (?: \ (?:for|of|on|in|from) (?:\ [\w.@`'-]{{1,40}}){{1,4}}?
            (?=\ (?:is|was|to)\b|:) )? {LEADS_TO} {VALUE}""",
        test=is_chosen,
    ),
    Credential(
        hides="AZURE_OPENAI_KEY=3dd3987c06e007865946898e5bfd36c6",
        spares="SORT_KEY=created_at",
        pattern=rf"""(?: {SECRET} | (?i: credentials? | bearer | \bbasic ) | _KEY(?==) )
            {LEADS_TO} {VALUE}""",
        test=is_key,
    ),
    Credential(
        hides="a token for the billing service: q7x9Zk3vQp2Lm8Rt5Wn4Yb6c",
        spares="the secret in 9fceb02d0ae598e95dc970b74767f19372d61af8",
        clues=[*CLUES, "-u", "@"],
        pattern=rf"""(?: {SECRET} (?!\w{{0,30}} (?:_|(?=[A-Z][a-z])) (?i:id|hash|sha|digest|name)\b)
              \w{{0,30}} (?: :?\ [\w'-]{{1,19}} ){{0,6}}? [^\w,;./-]{{1,5}} (?:b")?
            | (?i:key|[?&]sig|signature)= | (?i:authorization):[ ] | ://(?=[\w-]{{20,200}}@)
            ) (?P<secret> [\w+/%-]{{20,2000}}=* )""",
        test=is_key_and_no_hash,
    ),
)


def redact(text: str) -> str:
    """Hide the credentials in cleaned text."""
    lower = text.lower()
    for credential in CREDENTIALS:
        if any(clue in lower for clue in credential.clues):
            text = hide(credential, text)
    return text


def hide(credential: Credential, text: str) -> str:
    search = re.compile(credential.pattern, re.ASCII | re.VERBOSE).search
    pieces, kept_from, match = [], 0, search(text)
    while match:
        start, end = match.span("secret")
        if end == match.end():  # Punctuation at the very end belongs to the sentence.
            end = start + len(match["secret"].rstrip(".,;:?)]}*"))
        if start < end and credential.test(text[start:end]):
            pieces += [text[kept_from:start], "[redacted]"]
            kept_from = end
        match = search(text, max(kept_from, match.start() + 1))  # A spared value may be a name.
    return "".join(pieces) + text[kept_from:]


# === Reports: what an agent may report. No I/O. ==================================================


def check_report(arguments: Json) -> Words:
    """Return what to store for a report, or refuse it."""
    kind = arguments.get("type")
    kind = clean(kind).lower() if isinstance(kind, str) else None
    if kind == "intent":
        raise ProgressError(
            'type cannot be "intent": Progress records intents itself, from the `intent:` line '
            'of a reply. Write that line instead, and report only "done" or "blocked"'
        )
    if kind not in ("done", "blocked"):
        raise ProgressError('type must be "done" or "blocked"')
    text = check_field(arguments, "text", MAX_TEXT)
    if not text:
        raise ProgressError("text is empty; say in one sentence what is done or what blocks you")
    return Words(kind=kind, text=text, step=check_field(arguments, "step", MAX_LABEL))


def check_field(arguments: Json, name: str, limit: int) -> str:
    value = arguments.get(name)
    if value is None:
        return ""
    if not isinstance(value, str):
        raise ProgressError(f"{name} must be a string")
    value = clean(value)
    if len(value) > limit:
        raise ProgressError(f"{name} has {len(value)} characters; shorten it to {limit} or fewer")
    return redact(value)


def fingerprint(arguments: object) -> int:
    """Return a number by which a hook and the server know the same report without its words."""
    fields = [dig(arguments, name) or "" for name in ("type", "text", "step")]
    return crc32(json.dumps(fields).encode())


# === Files: where things live, and how a file is replaced. =======================================

CONFIG_FOLDER = "${XDG_CONFIG_HOME:-~/.config}"


def variable_in(path: str) -> str:
    return path.removeprefix("${").partition(":-")[0]


def expand(path: str, value: str | None = None) -> str:
    """Fill in a leading `${VARIABLE:-default}`. A value that is empty or relative is ignored."""
    default, _, below = path.partition(":-")[2].partition("}")
    if value is None:
        value = os.environ.get(variable_in(path), "")
    folder = value if os.path.isabs(value) else os.path.expanduser(default)
    return os.path.normpath(folder.rstrip("/") + below)


def find_home(given: str | None) -> str:
    """Return the journal's folder."""
    if given:
        return os.path.abspath(os.path.expanduser(given))
    variable = os.environ.get("PROGRESS_HOME", "")
    if os.path.isabs(variable):
        return os.path.normpath(variable)
    return expand(CONFIG_FOLDER + "/progress")


def short_path(path: str) -> str:
    user_folder = os.path.realpath(os.path.expanduser("~"))
    if (path + os.sep).startswith(user_folder + os.sep):
        path = "~" + path.removeprefix(user_folder)
    return harmless(path)


def storable(path: str) -> str:
    """SQLite takes only valid UTF-8, and a file name may be any bytes."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def copy_owner(model: str, path: str) -> None:
    wanted, present = os.stat(model), os.lstat(path)
    if (wanted.st_uid, wanted.st_gid) != (present.st_uid, present.st_gid):
        os.lchown(path, wanted.st_uid, wanted.st_gid)


def hand_over(path: str) -> None:
    """Give what root has just made in a user's folder to that user. Nobody else may, or need."""
    with suppress(OSError):
        copy_owner(os.path.dirname(path), path)


def make_folder(folder: str) -> None:
    """Like `os.makedirs`, which would give the private mode to the last folder only."""
    if not os.path.exists(folder):
        make_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
            hand_over(folder)


def make_private_file(path: str) -> None:
    make_folder(os.path.dirname(path))
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        hand_over(path)


def stamp_of(path: str) -> tuple[int, ...] | None:
    """Return what differs once a file has been changed or replaced."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_file(path: str) -> str:
    """Return a file's text as it stands, or '' if there is no file."""
    with suppress(FileNotFoundError), open(path, encoding="utf-8", newline="") as file:
        return file.read()
    return ""


def peek(path: str) -> str:
    """Return a file's text, or nothing if it cannot be read."""
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""


def write_file(path: str, text: str) -> None:
    """Replace the file that the path leads to, keeping its mode and owner. A new one is private."""
    path = os.path.realpath(path)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        make_private_file(draft)
        write_in_place(draft, text)
        try:
            if os.path.exists(path):
                copy_owner(path, draft)
                os.chmod(draft, os.stat(path).st_mode)
            os.replace(draft, path)
        except OSError:  # It is a mount point, or another's file that we may only write to.
            write_in_place(path, text)
    finally:
        remove_file(draft)


def write_in_place(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(text.encode(errors="backslashreplace"))
        file.flush()
        os.fsync(file.fileno())


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.remove(path)


def read_lines(stream: IO[bytes], limit: int) -> Iterator[bytes]:
    """Yield each line. Of one over the limit, only enough comes to show that it is."""
    for line in iter(lambda: stream.readline(limit + 1), b""):
        yield line
        rest = line if len(line) > limit else b""
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(2**16)


def write_out(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def output_of(*command: str, env: Mapping[str, str] | None = None) -> str:
    """Return what a program prints, or '' if it is missing or hangs. It never gets our stdin."""
    import subprocess

    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=10)
        return os.fsdecode(done.stdout)
    return ""


# === Projects: which project a folder belongs to. ================================================

BETWEEN_PATHS = r"\n(?=/|[A-Z]:/)"  # A folder's name may hold a newline too.


class Project(Record):
    path: str  # The real path of the main checkout.
    worktree: str = ""  # The label of the linked worktree in use.


def find_project(folder: str) -> Project:
    folder = os.path.realpath(folder)
    answer = rev_parse(folder, "--git-common-dir", "--absolute-git-dir", "--show-toplevel")
    if not answer:
        return Project(path=storable(folder))
    common_dir, git_dir, *checkout = (  # In a git directory there is no checkout to name.
        os.path.realpath(os.path.join(folder, path)) for path in re.split(BETWEEN_PATHS, answer)
    )
    # Where a disk ignores case, only git's absolute answer is spelled as the disk has it.
    if stamp_of(git_dir) == stamp_of(common_dir):
        return Project(path=storable(main_checkout(git_dir)))
    path = main_checkout(common_dir)
    label = worktree_label(checkout[0] if checkout else git_dir, path)
    return Project(path=storable(path), worktree=clean(storable(label)))


def main_checkout(common_dir: str) -> str:
    parent, name = os.path.split(common_dir)
    if name in (".git", ".bare"):
        return parent
    # Only a submodule's git directory knows its checkout.
    checkout = rev_parse(common_dir, "--show-toplevel")
    return os.path.realpath(checkout or common_dir)


def worktree_label(checkout: str, project: str) -> str:
    head = rev_parse(checkout, "--symbolic-full-name", "HEAD")
    if head.startswith("refs/heads/"):
        return head.removeprefix("refs/heads/")
    parent, name = os.path.split(checkout)
    repeats_project = name == os.path.basename(project).removesuffix(".git")
    return os.path.basename(parent) if repeats_project else name


def rev_parse(folder: str, *questions: str) -> str:
    """Return git's answers up to the first that it cannot give, or '' if git is missing."""
    # rev-parse runs nothing that a repository configures, so it may answer for any owner's.
    git = ["git", "-c", "safe.directory=*", "-c", "safe.bareRepository=all", "-C", folder]
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return output_of(*git, "rev-parse", *questions, env=env).removesuffix("\n")


def start_folder(given: str | None) -> str:
    """Return the folder that `-C` names, or else the current one. It must exist."""
    if given and not os.path.isdir(given):
        raise ProgressError(f"{given} is not a folder; give -C the project's folder")
    try:
        return os.path.abspath(given or ".")
    except FileNotFoundError:
        raise ProgressError("the current folder is gone; give -C the project's folder") from None


# === Conversations: what a hook does to one, and what is open in it. No I/O. =====================

SILENCE = 3 * DAY  # After this, nobody is likely to be waiting.
SELF = "self"  # Among those who ask, the agent itself.


class Conversation(Record):
    """One session of one agent. SCHEMA says what each field holds."""

    id: int | None = None
    agent: str
    session: str
    project: str
    worktree: str = ""
    folder: str = ""
    settings: str = ""
    transcript: str = ""
    process: str = ""
    state: str = "running"
    turn_ms: int = 0
    heard_ms: int = 0
    dialog_ms: int = 0
    askers: str = ""
    about: str = ""
    schedules: str = ""
    last_entry: int = 0
    last_report: int = 0
    answered: int = 0
    watched: int = 0


class Moment(Enum):
    """What a hook tells of. Every one also files the intents said so far."""

    PROMPT = "a prompt that looks like the person's"
    NOTICE = "a prompt that is not theirs"
    TOOL = "a tool is about to run, or a plugin saw a dialog answered"
    REPORT = "our own tool is about to run"
    ASK = "a dialog needs the person"
    PAUSE = "the agent has stopped, but left work running that will wake it"
    STOP = "the turn ended"
    END = "the conversation ended"
    QUIT = "the person ended it by hand"
    NONE = "nothing more"


PROMPTS = (Moment.PROMPT, Moment.NOTICE)
TOOLS = (Moment.TOOL, Moment.REPORT)
ENDS = (Moment.END, Moment.QUIT)
BEGINNINGS = (*PROMPTS, Moment.REPORT, Moment.ASK)  # An intent begins a conversation too.


class Event(Record):
    """What one hook tells, whichever agent ran it."""

    moment: Moment
    ms: int  # When the hook started. Those in the background finish in any order.
    process: str = ""
    subagent: str = ""  # Its id, if the moment is a subagent's.
    tool: str = ""  # What a dialog is about.
    dialog: str = "dialog"  # What to call one that names no tool.
    prompt: str = ""  # A checksum, as in `schedules`.
    schedules: str | None = None  # None if the hook does not tell.


def after(conversation: Conversation, event: Event) -> Conversation:
    """Return a conversation as an event leaves it."""
    if event.moment is Moment.ASK and conversation.dialog_ms and not event.tool:
        # Some agents tell of a dialog twice, and name nobody the second time.
        asker = conversation.askers.split()[-1]
        event = replace(event, subagent="" if asker == SELF else asker, tool=conversation.about)
    if not counts_in(conversation, event):
        return conversation
    changes = {"heard_ms": event.ms, **dialog_after(conversation, event)}
    if not event.subagent:
        changes.update(turn_after(conversation, event))
    if is_the_person(conversation, event):
        changes.update(answered=conversation.last_entry, dialog_ms=0)
    if event.moment is Moment.QUIT or has_stayed(conversation, event):
        changes.update(watched=conversation.last_report)
    return replace(conversation, **changes)


def counts_in(conversation: Conversation, event: Event) -> bool:
    # A lead of over a minute is no slow hook, but a clock that was set back.
    is_overtaken = 0 < conversation.turn_ms - event.ms < MINUTE and not event.subagent
    if event.moment is Moment.NONE or is_overtaken:
        return False
    return conversation.state != "ended" or event.moment in (*PROMPTS, *TOOLS, *ENDS)


def dialog_after(conversation: Conversation, event: Event) -> Json:
    """Several may ask at once, and each waits until its own next moment."""
    who = event.subagent or SELF
    is_restarted = conversation.process and event.process not in ("", conversation.process)
    is_open = conversation.dialog_ms and not is_restarted
    others = [each for each in conversation.askers.split() if is_open and each != who]
    if event.moment is Moment.ASK:
        askers = " ".join([*others, who])
        return {"dialog_ms": event.ms, "askers": askers, "about": event.tool or event.dialog}
    if event.moment in ENDS or (not others and event.ms >= conversation.dialog_ms):
        return {"dialog_ms": 0}
    return {"askers": " ".join(others)} if event.ms >= conversation.dialog_ms else {}


def turn_after(conversation: Conversation, event: Event) -> Json:
    if event.moment in ENDS:  # The process may go on, but with another conversation.
        return {"state": "ended", "turn_ms": event.ms, "process": ""}
    return {
        "state": "stopped" if event.moment is Moment.STOP else "running",
        "turn_ms": event.ms,
        "process": event.process,
        "schedules": conversation.schedules if event.schedules is None else event.schedules,
    }


def is_the_person(conversation: Conversation, event: Event) -> bool:
    """Say whether the person has just written."""
    was_queued = conversation.state == "stopped" and 0 <= event.ms - conversation.turn_ms < SECOND
    is_scheduled = event.prompt in conversation.schedules.split()
    return event.moment is Moment.PROMPT and not (was_queued or is_scheduled or event.subagent)


def has_stayed(conversation: Conversation, event: Event) -> bool:
    """Say whether they write soon, and to the same screen. A script may resume, so that is not."""
    is_same_process = bool(event.process) and event.process == conversation.process
    is_soon = event.ms - conversation.heard_ms <= HOUR
    return is_the_person(conversation, event) and is_same_process and is_soon


def pid_of(process: str) -> str:
    return process.partition(" ")[0]


def is_over(conversation: Conversation, now: int) -> bool:
    return conversation.state == "ended" or now - conversation.heard_ms >= SILENCE


class Thread(Record):
    """A conversation, with its entries from its first unanswered block on, or else its last."""

    conversation: Conversation
    entries: Sequence[Entry]


def open_in(conversation: Conversation, entries: Sequence[Entry], now: int) -> Iterator[Entry]:
    """Yield what is open among a conversation's entries, each with its tag."""
    goes_on = not is_over(conversation, now)
    dialog_ms = conversation.dialog_ms if goes_on else 0
    is_working = goes_on and conversation.state == "running" and now - conversation.heard_ms < HOUR
    last_done = {e.step.casefold(): e.id for e in entries if e.kind == "done" and e.step}
    for entry in entries:
        if not (goes_on or entry.is_new):
            continue
        settled = max(conversation.answered, last_done.get(entry.step.casefold(), 0))
        is_here = entry.project == conversation.project  # It may have been resumed in another.
        if entry.kind == "blocked" and entry.id > settled:
            yield replace(entry, tag="waiting", tagged_ms=entry.created_ms)
        elif entry.kind != "intent" or entry.id != conversation.last_entry:
            continue
        elif dialog_ms and is_here:
            yield replace(entry, tag="waiting", tagged_ms=dialog_ms, dialog=conversation.about)
            return
        elif is_working and is_here:
            yield replace(entry, tag="working")
        else:
            yield replace(entry, tag="no result", tagged_ms=entry.created_ms)
    if dialog_ms:
        yield dialog_line(conversation)


def dialog_line(conversation: Conversation) -> Entry:
    """Return what stands for a dialog that has no entry. Its id is 0."""
    return Entry(
        id=0,
        project=conversation.project,
        created_ms=conversation.dialog_ms,
        kind="dialog",
        text=conversation.about,
        step="",
        agent=conversation.agent,
        worktree=conversation.worktree,
        conversation=conversation.id,
        is_new=False,
        tag="waiting",
        tagged_ms=conversation.dialog_ms,
    )


# === Journal: the SQLite file, and the SQL that reads and writes it. =============================

APPLICATION_ID = 0x50524F47  # "PROG"
FORMAT = 2
LOCK_WAIT = 20.0  # Seconds.
MAX_ID = 2**63 - 1
EVERYONE = ""  # The agent's name in the row of the global switch.
EVERYWHERE = ""  # In place of a project.

# In these scripts, a semicolon at the end of a line ends a statement.
SCHEMA = f"""
CREATE TABLE entries(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    kind TEXT NOT NULL,                 -- done, blocked or intent
    text TEXT NOT NULL,
    step TEXT,
    agent TEXT,
    worktree TEXT,
    conversation INTEGER,               -- none for a report that no hook announced
    is_new INTEGER NOT NULL DEFAULT 1   -- until a visit, or until it is known to have been watched
);
CREATE TRIGGER entries_are_final
    BEFORE UPDATE OF id, project, created_ms, kind, text, step, agent, worktree ON entries
    BEGIN SELECT RAISE(ABORT, 'an entry cannot be changed, only deleted'); END;
CREATE INDEX entries_by_project ON entries(project);
CREATE INDEX blocked_by_project ON entries(project) WHERE kind = 'blocked';
CREATE INDEX new_by_project ON entries(project, id, kind) WHERE is_new;
CREATE INDEX entries_by_agent ON entries(agent);
CREATE INDEX entries_by_conversation ON entries(conversation) WHERE conversation IS NOT NULL;

CREATE TABLE projects(
    path TEXT PRIMARY KEY,
    seen_id INTEGER NOT NULL DEFAULT 0, -- the divider stands above this entry
    visited_ms INTEGER
) WITHOUT ROWID;
CREATE TRIGGER entries_have_projects AFTER INSERT ON entries
    BEGIN INSERT OR IGNORE INTO projects(path) VALUES (new.project); END;

CREATE TABLE conversations(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    session TEXT NOT NULL,              -- the agent's own id for it
    project TEXT NOT NULL,
    worktree TEXT NOT NULL,
    folder TEXT NOT NULL,               -- where the agent was started, or last resumed
    settings TEXT NOT NULL,             -- the value of the variable that moves the agent's folder
    transcript TEXT NOT NULL,
    process TEXT NOT NULL,              -- the agent's: its id, its birth and its machine, if known
    state TEXT NOT NULL,                -- running, stopped or ended
    turn_ms INTEGER NOT NULL,           -- the last moment of the agent itself
    heard_ms INTEGER NOT NULL,          -- the last moment, a subagent's too
    dialog_ms INTEGER NOT NULL,         -- when its latest dialog opened, or 0 if none is open
    askers TEXT NOT NULL,               -- who has one open: `self`, and ids of subagents
    about TEXT NOT NULL,                -- the name of the tool in the latest
    schedules TEXT NOT NULL,            -- checksums of the prompts that will come by themselves
    last_entry INTEGER NOT NULL,        -- 0 while it has none. A deletion does not move it back
    last_report INTEGER NOT NULL,
    answered INTEGER NOT NULL,          -- the person has written since this entry
    watched INTEGER NOT NULL,           -- and was there up to this one
    UNIQUE(agent, session)
);
CREATE INDEX unended_conversations ON conversations(heard_ms) WHERE state != 'ended';
CREATE INDEX empty_conversations ON conversations(heard_ms) WHERE last_entry = 0;

CREATE TABLE announcements(             -- by which a hook tells the server whose a report is
    conversation INTEGER NOT NULL,
    subagent TEXT NOT NULL,
    fingerprint INTEGER NOT NULL,
    call INTEGER,                       -- a checksum of its id, as a call may be announced twice
    is_claimed INTEGER NOT NULL DEFAULT 0,
    UNIQUE(conversation, fingerprint, call)
);

CREATE TABLE agents(                    -- the row with an empty name is for all of them
    name TEXT PRIMARY KEY,
    is_off INTEGER NOT NULL DEFAULT 0,
    since_ms INTEGER NOT NULL DEFAULT 0,        -- nothing said before this is filed
    is_wired INTEGER NOT NULL DEFAULT 0,
    heard_ms INTEGER NOT NULL DEFAULT 0,        -- when a hook last ran
    is_unannounced INTEGER NOT NULL DEFAULT 0   -- no hook announced its latest report
) WITHOUT ROWID;
INSERT INTO agents(name, since_ms) VALUES ('', :now);

CREATE TABLE bookmarks(                 -- how far each transcript has been read
    transcript INTEGER PRIMARY KEY,     -- a checksum of its path, which spells out its project
    position INTEGER NOT NULL,
    checksum INTEGER NOT NULL           -- of the bytes just before that
);

CREATE TABLE filed(                     -- the messages whose intents are filed, or were
    message TEXT PRIMARY KEY            -- its agent and its id, as JSON
) WITHOUT ROWID;

PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
"""

# Format 1 came without conversations at first, and gained their tables later.
FROM_FORMAT_1 = f"""
CREATE TABLE IF NOT EXISTS sessions(id, agent, session, project, worktree, folder,
    state, state_ms, heard_ms, last_entry);
CREATE TABLE IF NOT EXISTS origins(entry INTEGER PRIMARY KEY, conversation);
CREATE TABLE IF NOT EXISTS unsettled(entry, conversation);
CREATE TABLE IF NOT EXISTS evidence(agent, wired, heard_ms, unannounced);
DROP TABLE IF EXISTS announcements;
DROP TABLE conversations;
DROP TABLE bookmarks;
DROP TABLE journal;
DROP TRIGGER entries_are_final;
DROP INDEX entries_by_project;
DROP INDEX blocked_by_project;
DROP INDEX entries_by_agent;
PRAGMA legacy_alter_table = ON /* or a person's own view would follow the old table */;
ALTER TABLE entries RENAME TO old_entries;
ALTER TABLE filed RENAME TO old_filed;
{SCHEMA}
INSERT INTO entries SELECT old_entries.*, (SELECT id FROM sessions WHERE id = conversation),
    id > ifnull(seen_id, 0) FROM old_entries
    LEFT JOIN origins ON entry = id LEFT JOIN visits USING (project) ORDER BY id;
DELETE FROM sqlite_sequence WHERE name = 'entries';
UPDATE sqlite_sequence SET name = 'entries' WHERE name = 'old_entries';
REPLACE INTO projects SELECT project, seen_id, visited_ms FROM visits
    WHERE project IN (SELECT path FROM projects);
INSERT INTO conversations SELECT id, agent, session, project, worktree, folder, '', '', '',
    replace(state, 'asking', 'running'), state_ms, heard_ms,
    (state = 'asking') * state_ms, 'self', 'dialog', '', last_entry,
    (SELECT ifnull(max(id), 0) FROM entries WHERE conversation = sessions.id AND kind != 'intent'),
    ifnull((SELECT min(entry) - 1 FROM unsettled CROSS JOIN entries ON entries.id = entry
        WHERE unsettled.conversation = sessions.id AND kind = 'blocked'), last_entry),
    0 FROM sessions;
REPLACE INTO agents SELECT name, ifnull(off, 0), ifnull(since_ms, 0),
    ifnull(wired, 0), ifnull(heard_ms, 0), ifnull(unannounced, 0)
    FROM (SELECT agent AS name FROM switches UNION SELECT agent FROM evidence)
    LEFT JOIN switches ON switches.agent = name LEFT JOIN evidence ON evidence.agent = name;
INSERT OR IGNORE INTO filed             -- ["claude", "a", 0] becomes ["claude", "a"]
    SELECT rtrim(rtrim(marker, '0123456789]'), ', ') || ']' FROM old_filed;
DROP TABLE old_entries;
DROP TABLE old_filed;
DROP TABLE visits;
DROP TABLE switches;
DROP TABLE sessions;
DROP TABLE origins;
DROP TABLE unsettled;
DROP TABLE evidence;
"""
UPGRADES = {0: SCHEMA, 1: FROM_FORMAT_1}  # An empty file has format 0.

# The casts keep a row that another program wrote, or that is damaged, from stopping a reader.
SHOWN = ("kind", "text", "step", "agent", "worktree")
ENTRY_COLUMNS = "id, conversation, is_new, ifnull(CAST(created_ms AS INTEGER), 0) AS created_ms, "
ENTRY_COLUMNS += ", ".join(f"ifnull(CAST({c} AS TEXT), '') AS {c}" for c in ("project", *SHOWN))
SEARCHED = "casefold(printf('%s %s %s %s %s', kind, text, step, agent, worktree))"


class BusyError(ProgressError):
    """Another program holds the journal's lock."""


class Source(Record):
    """Whose an entry is."""

    agent: str
    project: Project
    conversation: int | None = None


class Filter(Record):
    """Which entries: those of one project, perhaps only some kinds, new ones, or by words."""

    project: str
    kinds: Sequence[str] = ()
    new: bool = False
    words: Sequence[str] = ()


class Summary(Record):
    """Where a project stands. Entries with an id up to `seen_id` lie below the divider."""

    project: str
    seen_id: int = 0
    visited_ms: int | None = None
    new: int = 0
    new_blocked: int = 0
    newest_id: int = 0
    newest_ms: int = 0


class Evidence(Record):
    """What is known of an agent's wiring without a look at its files."""

    is_wired: bool = False
    heard_ms: int = 0
    is_unannounced: bool = False


class Bookmark(Record):
    """How far a transcript has been read, with a checksum of what led up to that."""

    position: int = 0
    checksum: int = 0


@contextmanager
def suspension_put_off() -> Iterator[None]:
    """Let Ctrl-Z take effect only after the block. A stopped process keeps its locks."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Database:
    """The connection to the journal's file, which may be replaced or damaged at any time."""

    def __init__(self, path: str, wait: float) -> None:
        self.path = path
        self.wait = wait
        self.connection: sqlite3.Connection | None = None
        self.stamp: object = None  # The file as the last transaction left it.

    def run(self, sql: str, **values: object) -> list[sqlite3.Row]:
        """Run a statement in the open transaction, or else in one that only reads."""
        if self.connection and self.connection.in_transaction:
            return self.connection.execute(sql, {"now": now_ms(), **values}).fetchall()
        with self.transaction(write=False):
            return self.run(sql, **values)

    def value(self, sql: str, **values: object) -> Any:
        """Return the first column of the first row, or None."""
        return next((first for first, *_ in self.run(sql, **values)), None)

    def insert(self, opening: str, row: Json) -> None:
        values = ", ".join(f":{name}" for name in row)
        self.run(f"{opening}({', '.join(row)}) VALUES ({values})", **row)

    @contextmanager
    def transaction(self, write: bool) -> Iterator[None]:
        """Hold the lock for the block, or go on in the transaction that holds it already."""
        if self.connection and self.connection.in_transaction:
            yield
            return
        with self.connected(create=write) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if self.format() != FORMAT:
                self.upgrade(connection)
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield
            connection.execute("COMMIT" if write else "ROLLBACK")

    @contextmanager
    def connected(self, create: bool) -> Iterator[sqlite3.Connection]:
        with suspension_put_off():
            try:
                if create and not os.path.exists(self.path):
                    make_private_file(self.path)
                # SQLite notices other writers, but not a file put in this one's place.
                stamp = stamp_of(self.path)
                if stamp != self.stamp:
                    self.close()
                self.connection = self.connection or self.connect(exists=bool(stamp))
                yield self.connection
                self.stamp = stamp_of(self.path) if create else stamp
            except BaseException as error:
                self.close()  # This rolls back, and the next use starts afresh.
                if isinstance(error, (sqlite3.Error, OSError, UnicodeDecodeError)):
                    raise self.explain(error) from None
                raise

    def connect(self, exists: bool) -> sqlite3.Connection:
        # Readers too need `rw`, to roll back what a crashed writer left.
        uri = f"file:%{os.fsencode(self.path).hex('%')}?mode=rw" if exists else ":memory:"
        self.connection = connection = sqlite3.connect(
            uri, timeout=self.wait, isolation_level=None, uri=True, check_same_thread=False
        )
        connection.row_factory = sqlite3.Row
        # SQLite's own lower() knows only ASCII.
        connection.create_function("casefold", 1, lambda text: text and text.casefold())
        connection.executescript(
            """PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;
            PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY"""
        )
        return connection

    def format(self) -> int:
        owner, version = self.value("PRAGMA application_id"), self.value("PRAGMA user_version")
        if owner == APPLICATION_ID and version > FORMAT:
            raise ProgressError(
                f"the journal {self.path} has format {version}, newer than this program's "
                f"{FORMAT}; upgrade Progress"
            )
        is_ours = owner == APPLICATION_ID and version > 0
        if not is_ours and (owner or version or self.run("SELECT 1 FROM sqlite_master")):
            raise ProgressError(f"{self.path} is not a Progress journal; move it, or give --home")
        return int(version)

    def upgrade(self, connection: sqlite3.Connection) -> None:
        """Bring the file to today's format, in a transaction of its own."""
        connection.execute("ROLLBACK")
        connection.execute("BEGIN IMMEDIATE")
        script = UPGRADES.get(self.format(), "")  # Another process may have come first.
        for statement in script.split(";\n"):
            self.run(statement)
        connection.execute("COMMIT")

    def compact(self) -> None:
        """Rewrite the file: `secure_delete` misses the copies left when rows change page."""
        with self.connected(create=False) as connection:
            connection.execute("PRAGMA temp_store = FILE")  # The copy may be large.
            connection.execute("VACUUM")

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def explain(self, error: Exception) -> ProgressError:
        # Before Python 3.11, SQLite's errors differ only in their words.
        cause = str(error.strerror if isinstance(error, OSError) else error)[:60]
        journal = f"the journal {self.path}"
        if "locked" in cause:
            return BusyError(f"{journal} is busy: another program holds its lock; try again")
        if re.search("is full|I/O|No space|quota", cause):
            return ProgressError(f"cannot write {journal} ({cause}); free some disk space")
        if isinstance(error, OSError) or re.search("readonly|unable to open", cause):
            return ProgressError(f"cannot use {journal} ({cause}); check its path and permissions")
        return ProgressError(
            f"{journal} is damaged ({cause}); restore it from a backup, "
            "or move it away to start a new one"
        )


def entry_from(row: sqlite3.Row) -> Entry:
    return Entry(**{**dict(row), **{name: harmless(row[name]) for name in SHOWN}})


class Tables:
    """A part of the journal, with the SQL that reads and writes it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.run = database.run


class Entries(Tables):
    """The entries, and the visits that divide them."""

    def append(self, words: Words, source: Source, created_ms: int) -> int:
        row = {
            "project": source.project.path,
            "created_ms": created_ms,
            "kind": words.kind,
            "text": words.text,
            "step": words.step or None,
            "agent": source.agent,
            "worktree": source.project.worktree or None,
            "conversation": source.conversation,
        }
        with self.database.transaction(write=True):
            self.database.insert("INSERT INTO entries", row)
            entry_id = int(self.database.value("SELECT last_insert_rowid()"))
            self.run(
                """UPDATE conversations SET last_entry = :entry,
                    last_report = CASE :kind WHEN 'intent' THEN last_report ELSE :entry END
                WHERE id = :conversation""",
                entry=entry_id,
                **row,
            )
        return entry_id

    def ids(self, which: Filter, below: int, limit: int) -> list[int]:
        """Return the highest ids below another, highest first."""
        rows = self.select("id", which, 0, below, f"ORDER BY id DESC LIMIT {limit}")
        return [entry_id for (entry_id,) in rows]

    def count(self, which: Filter, above: int = 0, below: int = MAX_ID) -> int:
        ((total,),) = self.select("count(*)", which, above, below)
        return int(total)

    def select(
        self, columns: str, which: Filter, above: int, below: int, order: str = ""
    ) -> list[sqlite3.Row]:
        words = {f"word{number}": word for number, word in enumerate(which.words)}
        tests = ["project = :project", "id > :above", "id < :below"]
        tests += [f"instr({SEARCHED}, :{name})" for name in words]
        if which.kinds:
            tests.append("(" + " OR ".join(f"kind = '{kind}'" for kind in which.kinds) + ")")
        index = "blocked_by_project" if which.kinds == ["blocked"] else "entries_by_project"
        if which.new:
            index, tests = "new_by_project", [*tests, "is_new"]
        sql = (
            f"SELECT {columns} FROM entries INDEXED BY {index} WHERE {' AND '.join(tests)} {order}"
        )
        return self.run(sql, project=which.project, above=above, below=below, **words)

    def with_ids(self, ids: Iterable[int]) -> list[Entry]:
        """Return those of these entries that are still there, newest first."""
        sql = f"""SELECT {ENTRY_COLUMNS} FROM entries
            WHERE id IN ({", ".join(map(str, ids))}) ORDER BY id DESC"""
        return [entry_from(row) for row in self.run(sql)]

    def summaries(self, project: str) -> list[Summary]:
        """Return where one project stands, or each, latest first, if it has entries."""
        new = (
            "SELECT count(*) FROM entries INDEXED BY new_by_project WHERE project = path AND is_new"
        )
        # An intent that was filed late has an earlier time than the entries just before it.
        latest = "FROM entries WHERE project = path ORDER BY id DESC LIMIT"
        rows = self.run(
            f"""SELECT CAST(path AS TEXT) AS project, seen_id + 0 AS seen_id,
                visited_ms + 0 AS visited_ms,
                ({new}) AS new, ({new} AND kind = 'blocked') AS new_blocked,
                (SELECT id {latest} 1) AS newest_id,
                (SELECT max(created_ms + 0) FROM (SELECT created_ms {latest} 20)) AS newest_ms
            FROM projects WHERE :project IN ('', path) AND newest_id
            ORDER BY newest_ms DESC, newest_id DESC""",
            project=project,
        )
        return [Summary(**dict(row)) for row in rows]

    def summary(self, project: str) -> Summary:
        return next(iter(self.summaries(project)), Summary(project=project))

    def end_visit(self, project: str, seen_id: int) -> None:
        """Move the divider up to just above this entry. It never moves back."""
        with self.database.transaction(write=True):
            for sql in (
                """UPDATE projects SET visited_ms = :now, seen_id = max(seen_id, min(:seen_id,
                    (SELECT seq FROM sqlite_sequence WHERE name = 'entries')))
                WHERE path = :project""",
                """UPDATE entries INDEXED BY new_by_project SET is_new = 0
                WHERE project = :project AND id <= :seen_id AND is_new""",
            ):
                self.run(sql, project=project, seen_id=seen_id)

    def latest_by_agent(self) -> dict[str, int]:
        """Return the time of each agent's last entry."""
        rows = self.run(
            """SELECT CAST(agent AS TEXT), CAST(created_ms AS INTEGER) FROM entries
            WHERE id IN (SELECT max(id) FROM entries WHERE agent IS NOT NULL GROUP BY agent)"""
        )
        return {harmless(agent): created_ms for agent, created_ms in rows}


class Conversations(Tables):
    """What the hooks remember. None of it holds an agent's words, or the person's."""

    def where(self, test: str, **values: object) -> list[Conversation]:
        rows = self.run(f"SELECT * FROM conversations WHERE {test}", **values)
        return [Conversation(**dict(row)) for row in rows]

    def find(self, agent: str, session: str) -> Conversation | None:
        found = self.where("agent = :agent AND session = :session", agent=agent, session=session)
        return next(iter(found), None)

    def of_entry(self, entry: Entry) -> Conversation | None:
        return next(iter(self.where("id = :id", id=entry.conversation)), None)

    def threads(self, project: str) -> list[Thread]:
        """Return all in which something of this project may be open, however long the history."""
        new = """FROM projects CROSS JOIN entries INDEXED BY new_by_project
            ON entries.project = path AND is_new AND kind != 'done' AND :project IN ('', path)"""
        with self.database.transaction(write=False):
            conversations = self.where(
                f"""id IN (
                SELECT id FROM conversations INDEXED BY unended_conversations
                    WHERE state != 'ended' AND heard_ms > :now - {SILENCE}
                UNION SELECT conversation {new} CROSS JOIN conversations AS own
                    ON own.id = conversation
                    AND (entries.id = last_entry OR kind = 'blocked' AND entries.id > answered))""",
                project=project,
            )
            loose = self.run(
                f"""SELECT {ENTRY_COLUMNS} {new} WHERE kind = 'blocked'
                AND NOT EXISTS (SELECT 1 FROM conversations WHERE id = conversation)""",
                project=project,
            )
            # A block with no conversation is like one whose conversation has ended.
            none = Conversation(agent="", session="", project=project, state="ended")
            threads = [Thread(conversation=none, entries=[entry_from(row) for row in loose])]
            return threads + [self.thread(conversation) for conversation in conversations]

    def thread(self, conversation: Conversation) -> Thread:
        rows = self.run(
            f"""SELECT {ENTRY_COLUMNS} FROM entries WHERE conversation = :id AND id >= (
                SELECT ifnull(min(id), :last_entry) FROM entries
                WHERE conversation = :id AND id > :answered AND kind = 'blocked') ORDER BY id""",
            **vars(conversation),
        )
        return Thread(conversation=conversation, entries=[entry_from(row) for row in rows])

    def save(self, conversation: Conversation) -> Conversation:
        """Store it, and return it with its id."""
        row = {name: getattr(conversation, name) for name in Conversation.__annotations__}
        self.database.insert("REPLACE INTO conversations", row)
        return replace(conversation, id=self.database.value("SELECT last_insert_rowid()"))

    def note_watched(self, conversation: Conversation) -> None:
        sql = "UPDATE entries SET is_new = 0 WHERE conversation = :id AND id <= :watched AND is_new"
        self.run(sql, **vars(conversation))

    def end_all(self, agent: str) -> None:
        """End an agent's conversations, or EVERYONE's."""
        self.run(
            """UPDATE conversations SET state = 'ended', dialog_ms = 0
            WHERE state != 'ended' AND :agent IN ('', agent)""",
            agent=agent,
        )
        self.forget_what_is_over()

    def forget_what_is_over(self) -> None:
        over = f"(state = 'ended' OR heard_ms <= :now - {SILENCE})"
        self.run(
            f"""DELETE FROM conversations INDEXED BY empty_conversations
            WHERE last_entry = 0 AND {over}"""
        )
        self.run(
            f"""DELETE FROM announcements
            WHERE NOT EXISTS (SELECT 1 FROM conversations WHERE id = conversation AND NOT {over})"""
        )

    def announce(
        self, conversation: Conversation, subagent: str, report: int, call: int | None
    ) -> None:
        """Say whose the report with this fingerprint is. An agent may give no id for the call."""
        self.run(
            "INSERT OR IGNORE INTO announcements VALUES (:id, :subagent, :report, :call, 0)",
            id=conversation.id,
            subagent=subagent,
            report=report,
            call=call,
        )

    def withdraw(self, conversation: Conversation, subagent: str) -> None:
        """Drop the announcements of a turn that has ended."""
        sql = "DELETE FROM announcements WHERE conversation = :id AND subagent = :subagent"
        self.run(sql, id=conversation.id, subagent=subagent)

    def claim(self, agent: str, report: int) -> Source | None:
        """Use up the latest announcement of this report. An earlier one may be of a denied call."""
        rows = self.run(
            """SELECT announcements.rowid, project, worktree, conversation
            FROM announcements CROSS JOIN conversations ON id = conversation
            WHERE agent = :agent AND fingerprint = :report AND NOT is_claimed
            ORDER BY 1 DESC LIMIT 1""",
            agent=agent,
            report=report,
        )
        for rowid, path, worktree, conversation in rows:
            self.run("UPDATE announcements SET is_claimed = 1 WHERE rowid = :rowid", rowid=rowid)
            project = Project(path=path, worktree=worktree)
            return Source(agent=agent, project=project, conversation=conversation)
        return None

    def bookmark(self, transcript: str) -> Bookmark:
        sql = "SELECT position, checksum FROM bookmarks WHERE transcript = :name"
        rows = self.run(sql, name=crc32(transcript.encode()))
        return next((Bookmark(**dict(row)) for row in rows), Bookmark())

    def move_bookmark(self, transcript: str, bookmark: Bookmark) -> None:
        row = {"transcript": crc32(transcript.encode()), **vars(bookmark)}
        self.database.insert("REPLACE INTO bookmarks", row)

    def is_filed(self, agent: str, message_id: object) -> bool:
        message = json.dumps([agent, message_id])
        return bool(self.run("SELECT 1 FROM filed WHERE message = :message", message=message))

    def note_filed(self, agent: str, message_id: object) -> None:
        self.database.insert("INSERT INTO filed", {"message": json.dumps([agent, message_id])})


class Switches(Tables):
    """Whether each agent is collected from, since when, and what is known of its wiring."""

    def off(self) -> set[str]:
        """Return the agents that are off, among whom may be EVERYONE."""
        return {agent for (agent,) in self.run("SELECT name FROM agents WHERE is_off")}

    def is_on(self, agent: str) -> bool:
        return self.off().isdisjoint((EVERYONE, agent))

    def since_ms(self, agent: str) -> int:
        """Return the time from which this agent's words count."""
        sql = "SELECT ifnull(max(since_ms), :now) FROM agents WHERE name IN ('', :agent)"
        return int(self.database.value(sql, agent=agent))

    def turn(self, agent: str, off: bool) -> None:
        if off != (agent in self.off()):
            self.note(agent, is_off=off, since_ms=now_ms())

    def forget(self, agent: str) -> None:
        self.run("DELETE FROM agents WHERE name = :agent", agent=agent)

    def evidence(self, agent: str) -> Evidence:
        sql = "SELECT is_wired, heard_ms, is_unannounced FROM agents WHERE name = :agent"
        return next((Evidence(**dict(row)) for row in self.run(sql, agent=agent)), Evidence())

    def note(self, agent: str, **columns: int) -> None:
        for column, value in columns.items():
            self.run(
                f"""INSERT INTO agents(name, {column}) VALUES (:agent, :value) ON CONFLICT(name)
                DO UPDATE SET {column} = :value WHERE {column} != :value""",
                agent=agent,
                value=value,
            )


class Journal:
    """What Progress stores. A read takes the lock for one statement, and a change `writing`."""

    def __init__(self, home: str, wait: float = LOCK_WAIT) -> None:
        self.home = home
        self.path = os.path.join(home, "progress.sqlite3")
        self.database = Database(self.path, wait)
        self.entries = Entries(self.database)
        self.conversations = Conversations(self.database)
        self.switches = Switches(self.database)

    def close(self) -> None:
        self.database.close()

    def reading(self) -> AbstractContextManager[None]:
        return self.database.transaction(write=False)

    def writing(self) -> AbstractContextManager[None]:
        return self.database.transaction(write=True)

    def revision(self) -> object:
        """Return a value that differs once the content has changed."""
        return self.database.value("PRAGMA data_version"), self.database.stamp

    def report(self, words: Words, source: Source) -> str:
        """Store a report and return its receipt."""
        with self.writing():
            if not self.switches.is_on(source.agent):
                who = "all agents" if EVERYONE in self.switches.off() else source.agent
                raise ProgressError(
                    f"the user has switched Progress off for {who}, so nothing was recorded. "
                    "Do not retry; go on with the work"
                )
            return json.dumps({"id": self.entries.append(words, source, now_ms())})

    def delete(self, project: str, ids: Iterable[int]) -> None:
        """Delete all of these entries for good, or none."""
        run = self.database.run
        with self.database.transaction(write=os.path.exists(self.path)):
            for entry_id in ids:
                sql = "SELECT 1 FROM entries WHERE id = :id AND project = :project"
                if entry_id > MAX_ID or not run(sql, id=entry_id, project=project):
                    raise ProgressError(
                        f"{project} has no entry {entry_id}, so nothing was deleted; "
                        "`progress list` shows the ids"
                    )
                run("DELETE FROM entries WHERE id = :id", id=entry_id)
            if not self.entries.summaries(project):
                run("DELETE FROM projects WHERE path = :project", project=project)
                run("DELETE FROM conversations WHERE project = :project", project=project)
            run(
                """UPDATE conversations SET last_entry = 0 WHERE last_entry
                AND NOT EXISTS (SELECT 1 FROM entries WHERE conversation = conversations.id)"""
            )
            run(
                """DELETE FROM announcements -- They hold checksums of the words.
                WHERE fingerprint IN (SELECT fingerprint FROM announcements WHERE is_claimed)"""
            )
            self.conversations.forget_what_is_over()
        try:
            self.database.compact()
        except ProgressError as error:
            raise ProgressError(
                f"deleted, but traces may stay until the next delete: {error}"
            ) from None

    def check_writable(self) -> None:
        for path in (self.home, self.path):
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise ProgressError(
                    f"{path} is read-only, so nothing is recorded; mend its permissions"
                )


# === Markers: finding `intent:` lines in an agent's words. No I/O. ===============================

LIST_ITEM = r"(?:[-+*•◦]|\d{1,9}[.)])(?:[ \t]+|$)"  # `- ` or `12. `
FENCE = rf"(?P<item>{LIST_ITEM}|[●⏺✦]\ufe0f? )?(?P<fence>`{{3,}}(?=[^`]*$)|~{{3,}})"
THINKING = r"(?i)<(think|thinking|thought|reasoning)>"
# The keyword, as in `## **Intent:** Fix it`. `intent:x` and `intent://` are code.
MARKER = r"""(?x) (?P<lead> [^A-Za-z]{0,24} ) (?i:intent) (?P<closed> [*_`>]{0,3} ) \s? [:：]
    (?= [*_`<]{0,3} (?: \s | [^\x00-\x7f] | [A-Za-z]\S*\s\S ) ) (?P<rest> .* )"""
PLAIN_MARKER = r"[*_`<]*intent"  # Further down a message, as in a review, any other form is prose.
# A step, as in `Fix it (Parser)`, `Fix it *(Parser)*.` or `修复（解析）`, but not in `parse(x)`.
FINAL_LABEL = r"""(?x) (?: ^ | \ | (?<=[^\x00-\u2fff]) | (?=（) ) (?P<emphasis> [*_`]{0,3} )
    [(（] (?P<step> (?: [^()（）] | \([^()]*\) )+ ) [)）] (?P=emphasis)
    (?: [.。!\ \#] | [^\w\x00-\x7f] ){0,8} $"""
WRAPPED = r"(?P<sign>\*{1,3}|_{1,3}|`{1,3})(?P<inside>\S(?:.*\S)?)(?P=sign)(?P<stop>\.?)"
# What a model copies from a template: `...`, `<what you are doing>`, `<step>`.
TEMPLATE_WORD = r"step|label|task|goal|text|area|topic|action|intent|summary|descri\w+|your|an?"
PLACEHOLDER = rf"""(?x) [\W_]* | [<[{{] (?: (?i: {TEMPLATE_WORD} )
    | (?: {TEMPLATE_WORD} | (?i: what | short | brief | one ) ) \b [^<>]{{0,80}} ) []>}}] \.?"""


class MarkerParser:
    """Reads one message, or one stream, in pieces that end where a line ends."""

    def __init__(self, opening: int = 3) -> None:
        self.opening = opening  # The lines of text in which a marker may take any form.
        self.lines_read = 0
        self.block_end = ""  # The pattern that ends the code or reasoning which is being skipped.
        self.in_list = False

    def feed(self, lines: str) -> Iterator[Words]:
        if "\x1b" in lines or "\x9b" in lines:
            lines = without_escapes(lines)
        for line in lines.replace("\r\n", "\n").split("\n"):
            marker = self.read(last_drawn(line) if "\r" in line else line)
            if marker:
                yield marker

    def read(self, line: str) -> Words | None:
        self.lines_read += bool(line.strip())
        if self.block_end:
            end = re.search(self.block_end, line)
            if not end:
                return None
            if end[0].endswith(">"):  # The message begins after its reasoning.
                self.lines_read = int(bool(line[end.end() :].strip()))
            self.block_end, line = "", line[end.end() :]
        content = line.lstrip(" \t")
        if not content:
            return None
        indent = len(line[: -len(content)].expandtabs(4))
        self.in_list = self.in_list and indent > 0
        if content[0].isalpha() and content[0] not in "iI":
            return None  # Most lines are plain prose, and `watch` may read millions.
        if indent > 3 and not self.in_list:
            return None  # Indented code.
        return self.read_signs(content, indent)

    def read_signs(self, content: str, indent: int) -> Words | None:
        fence, thinking = re.match(FENCE, content), re.match(THINKING, content)
        marker = None if self.in_list else marker_in(content)
        if re.match(LIST_ITEM, content) and not marker:
            self.in_list = True
        if fence:
            deepest, signs = indent + fence.start("fence") + 3, fence["fence"]
            self.block_end = rf"^\s{{0,{deepest}}}{signs[0]}{{{len(signs)},}}\s*$"
        elif thinking:
            self.block_end = f"(?i)^.*</{thinking[1]}>"
            return self.read(content)
        is_in_form = self.lines_read <= self.opening or re.match(PLAIN_MARKER, content)
        return marker if is_in_form else None


def last_drawn(line: str) -> str:
    """Of a line that was drawn several times, take the last marker or fence, or else the last."""
    drafts = [draft for draft in reversed(line.split("\r")) if draft]
    telling = (d for d in drafts if re.match(MARKER, d) or re.match(FENCE, d.lstrip()))
    return next(telling, drafts[0] if drafts else "")


def marker_in(line: str) -> Words | None:
    found = re.match(MARKER, line)
    if not found or not is_decoration(found["lead"]):
        return None
    # Emphasis that opens before the keyword closes on either side of the colon, or further on.
    opening = re.sub(r"[^*_`<]", "", found["lead"])
    closing = opening[::-1].replace("<", ">").removeprefix(found["closed"])
    rest = found["rest"]
    while closing and rest.startswith(closing[0]):
        closing, rest = closing[1:], rest[1:]
    rest = clean(rest)
    if closing and closing in rest:
        inside, _, after = rest.rpartition(closing)
        if after.strip(".。") and not re.fullmatch(FINAL_LABEL, after):
            return None  # "`intent: x` is the line to write" only quotes one.
        rest = inside + after
    marker = split_marker(rest)
    names_keyword = opening == "`" and not closing and rest[:1].islower()  # "`intent:` lines are…"
    return None if marker and names_keyword and not marker.step else marker


def is_decoration(lead: str) -> bool:
    """Say whether this is only a heading's signs, emphasis, bullets or emoji."""
    import unicodedata

    if re.match(r"\*\s", lead) or re.search("[\u2500-\u259f❯❝❞]", lead):
        return False  # A list item, or how a full-screen program draws a quotation or a prompt.
    symbols = ("So", "Sk", "Sm", "Mn", "Me", "Cf", "Cn")
    return all(
        sign in "#*_`<•·‣⁃ℹ"
        or sign.isspace()
        or (not sign.isascii() and unicodedata.category(sign) in symbols)
        for sign in re.sub("\\d\ufe0f?\u20e3", "", lead)  # A keycap is a digit made an emoji.
    )


def split_marker(rest: str) -> Words | None:
    text, step = unwrapped(rest), ""
    label = re.compile(FINAL_LABEL).search(text, max(0, len(text) - 2 * MAX_LABEL))
    if label and len(unwrapped(label["step"])) <= MAX_LABEL:
        text, step = unwrapped(text[: label.start()]), unwrapped(label["step"])
    if not text:
        return None
    text = redact(text[:MAX_TO_REDACT])
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT - 1] + "…"
    return Words(kind="intent", text=text, step=redact(step))


def unwrapped(text: str) -> str:
    """Drop emphasis, backticks or angle brackets around the whole. A placeholder leaves ''."""
    text = text.strip()
    wrapped = re.fullmatch(WRAPPED, text)
    if wrapped and wrapped["sign"] not in wrapped["inside"] and not re.fullmatch(r"__\w+__", text):
        return unwrapped(wrapped["inside"] + wrapped["stop"])
    if re.fullmatch(PLACEHOLDER, text):
        return ""
    bracketed = re.fullmatch(r"<([^<>]*)>(\.?)", text)
    return unwrapped(bracketed[1] + bracketed[2]) if bracketed else text


# === Transcripts: what an agent has said since the last hook. ====================================

MAX_RECORD = 8 * 2**20  # A hook's input, or a line of a transcript. No model says this much.


class Speech(Record):
    """Where a record of a transcript holds the agent's own words. A dot goes one level down."""

    when: Mapping[str, str]
    text: str
    blocks: Mapping[str, str] | None = None  # If the text is a list: the items that count.
    id: Sequence[str] = ()  # What a copy of the record has too. Journals store this: keep it.


class Message(Record):
    """Something that an agent said, with markers in it."""

    id: object
    said_ms: int  # 0 if its time cannot be read.
    markers: Sequence[Words]


def fits(record: object, when: Mapping[str, str]) -> bool:
    """Say whether each field matches its pattern. One that is missing, null or false is ''."""
    return all(
        re.fullmatch(pattern, str(field(record, path) or ""), re.DOTALL)
        for path, pattern in when.items()
    )


def field(record: object, path: str) -> Any:
    return dig(record, *path.split("."))


def parse_record(line: bytes) -> object:
    """Return what a line of JSON holds, or None if it is broken or too long."""
    if len(line) <= MAX_RECORD:
        with suppress(ValueError, RecursionError):
            return json.loads(line.decode("utf-8-sig", "replace"))
    return None


def time_of(record: object) -> int:
    """Return a record's time, or 0 if it cannot be read."""
    stamp = dig(record, "timestamp")
    if isinstance(stamp, int):  # As Copilot gives it at a dialog.
        return stamp
    # Before Python 3.11, `fromisoformat` takes neither a Z nor any number of decimals.
    stamp = re.sub(r"(?<=\.\d{3})\d+", "", str(stamp)).replace("Z", "+00:00")
    with suppress(ValueError):
        return round(datetime.fromisoformat(stamp).timestamp() * SECOND)
    return 0


def text_of(record: object, speech: Speech) -> str:
    content = field(record, speech.text)
    if isinstance(content, str):
        return content
    if speech.blocks is None:
        return ""
    texts = [dig(block, "text") for block in as_list(content) if fits(block, speech.blocks)]
    return "\n".join(text for text in texts if isinstance(text, str))


def messages_in(record: object, forms: Sequence[Speech], position: int = 0) -> Iterator[Message]:
    """Yield a record as a message, if it is the agent's own and has markers."""
    speech = next((form for form in forms if fits(record, form.when)), None)
    markers = list(MarkerParser().feed(text_of(record, speech))) if speech else []
    if speech and markers:
        said_ms = time_of(record)
        ids = [field(record, path) for path in speech.id]
        if not any(ids):
            ids = [said_ms, position]
        yield Message(id=ids[0] if len(ids) == 1 else ids, said_ms=said_ms, markers=markers)


def read_transcript(
    path: str, forms: Sequence[Speech], bookmark: Bookmark, start: int
) -> tuple[list[Message], Bookmark]:
    """Go on from a bookmark, and return the next. A rewritten file is read from `start` again."""
    messages: list[Message] = []
    with open(path, "rb", buffering=2**16) as file:
        is_same = bookmark_at(file, bookmark.position) == bookmark
        position = max(start, bookmark.position if is_same else 0)
        file.seek(position)
        for line in read_lines(file, MAX_RECORD):
            if b"intent" in line.lower():
                messages += messages_in(parse_record(line), forms, file.tell() - len(line))
            if line.endswith(b"\n") or len(line) > MAX_RECORD:
                position = file.tell()
            else:
                break  # The last line is still being written.
        return messages, bookmark_at(file, position)


def bookmark_at(file: IO[bytes], position: int) -> Bookmark:
    start = file.seek(max(0, position - 256))
    return Bookmark(position=position, checksum=crc32(file.read(position - start)))


def tail_of(path: str) -> bytes:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 2**18))
        return file.read()
    return b""


def is_written(call: object, payload: Json, path: str, speech: Speech) -> bool:
    """Say whether a transcript holds the call, or the last words, that a hook tells of."""
    last_words = str(payload.get("last_assistant_message") or "").strip()
    if not (call or last_words) or not os.path.isfile(path):
        return True
    if call:
        return json.dumps(call).encode() in tail_of(path)
    reply = latest_reply(path, speech)
    return bool(reply and last_words.endswith(reply))


def latest_reply(path: str, speech: Speech) -> str | None:
    """Return the text of the last record, unless a prompt or a tool's result has come since."""
    for record in map(parse_record, reversed(tail_of(path).splitlines())):
        if fits(record, speech.when):
            return text_of(record, speech).strip()
        if dig(record, "type") in ("user", "tool_result"):
            break
    return None


class Signs(Record):
    """When an agent's own files last showed a dialog answered, and a turn ended; or else 0."""

    answered_ms: int = 0
    ended_ms: int = 0


def signs_in_transcript(
    conversation: Conversation, answered: Mapping[str, str], ended: Mapping[str, str]
) -> Signs:
    records = last_records(conversation.transcript, stamp_of(conversation.transcript))

    def last_time(when: Mapping[str, str]) -> int:
        return max((time_of(each) for each in records if fits(each, when)), default=0)

    if conversation.askers != SELF:  # The agent's transcript says nothing of a subagent's dialog.
        return Signs(ended_ms=last_time(ended))
    return Signs(answered_ms=max(last_time(answered), last_time(ended)), ended_ms=last_time(ended))


@lru_cache(maxsize=64)
def last_records(path: str, stamp: object) -> list[object]:
    """An open reader asks twice a second, so a file is read only when its stamp has changed."""
    return [parse_record(line) for line in tail_of(path).splitlines()[-12:]]


# === Settings files: adding our part to a file, and taking it out again. No I/O. =================

SIGNATURE = "Written by `progress setup`; `progress setup --remove` takes it away."
OUR_ARGUMENTS = r"\bhook\W+\w+\W+--home\b|\bserve\W+-C\W+--agent\b"
NOT_OUR_SERVER = "another MCP server there is named progress"


def is_ours(text: str) -> bool:
    """Recognise a file, a hook or a server that a `setup` wrote, however its command is quoted."""
    return SIGNATURE in text or ("/progress/run" in text and bool(re.search(OUR_ARGUMENTS, text)))


class OwnFile(Record):
    """A file that is all ours.

    Each kind of file has `wire` and `unwire`, from the old text and our part to the new text.
    They raise ValueError for a file that they cannot change. An empty result means no file.
    """

    path: str
    template: str

    def wire(self, text: str, part: str) -> str:
        if text.strip() and not is_ours(text):
            raise ValueError("it is not the file that Progress writes")
        return part

    def unwire(self, text: str, part: str) -> str:
        return "" if is_ours(text) else text


JSON_STRING_OR_COMMENT = r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)'


class JsonFile(Record):
    """The person's JSON, into which go our `hooks`, our server, or a rule that allows our tool."""

    path: str
    template: str
    keeps_places: bool = False  # A group of hooks must not move up when one of ours goes.
    blank: str = "{}"  # The least that the agent accepts.

    def wire(self, text: str, part: str) -> str:
        settings, ours = parse_settings(text), json.loads(part)
        if "hooks" in ours:
            self.place_hooks(settings, ours["hooks"])
        if "mcpServers" in ours:
            server = member(member(settings, "mcpServers", dict), "progress", dict)
            if server and not is_ours(json.dumps(server)):
                raise ValueError(NOT_OUR_SERVER)
            server.update(ours["mcpServers"]["progress"])
        for rule in as_list(dig(ours, "permissions", "allow")):
            allowed = member(member(settings, "permissions", dict), "allow", list)
            if rule not in allowed:
                allowed.append(rule)
        return written_like(text, settings)

    def unwire(self, text: str, part: str) -> str:
        settings = parse_settings(text)
        if is_ours(json.dumps(settings.get("hooks"))):
            self.place_hooks(settings, {})
            drop_if_empty(settings, "hooks")
        if is_ours(json.dumps(dig(settings, "mcpServers", "progress"))):
            del settings["mcpServers"]["progress"]
            drop_if_empty(settings, "mcpServers")
        for rule in as_list(dig(json.loads(part), "permissions", "allow")):
            if rule in as_list(dig(settings, "permissions", "allow")):
                settings["permissions"]["allow"].remove(rule)
                drop_if_empty(settings["permissions"], "allow")
                drop_if_empty(settings, "permissions")
        if settings == parse_settings(text):
            return text
        least = json.loads(self.blank)
        return written_like(text, {**least, **settings}) if settings else ""

    def place_hooks(self, settings: Json, wanted: Json) -> None:
        hooks = member(settings, "hooks", dict)
        for event in {**hooks, **wanted}:
            if event in wanted or is_ours(json.dumps(hooks[event])):
                hooks[event] = self.regrouped(member(hooks, event, list), wanted.get(event, []))
                drop_if_empty(hooks, event)

    def regrouped(self, groups: list[Any], wanted: list[Json]) -> list[Any]:
        """Put the wanted groups where ours stood, and any that are left over at the end."""
        result, waiting = [], list(wanted)
        for place, group in enumerate(groups):
            hooks = as_list(dig(group, "hooks"))
            theirs = [hook for hook in hooks if not is_ours(json.dumps(hook))]
            if theirs == hooks:
                result.append(group)
            elif theirs:
                result.append({**group, "hooks": theirs})
            elif waiting:
                result.append(waiting.pop(0))
            elif self.keeps_places and not all(is_ours(json.dumps(g)) for g in groups[place:]):
                result.append({"hooks": []})
        return result + waiting


def without_comments(text: str) -> str:
    return re.sub(JSON_STRING_OR_COMMENT, r"\1", text)


def parse_settings(text: str) -> Json:
    settings = json.loads(without_comments(text).lstrip("\ufeff").strip() or "{}")
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def member(parent: Json, name: str, kind: type) -> Any:
    """Return the object or the list of this name, which is made if need be."""
    if parent.get(name) is None:
        parent[name] = kind()
    if not isinstance(parent[name], kind):
        raise ValueError(f"{name} should be {'a list' if kind is list else 'an object'}")
    return parent[name]


def drop_if_empty(parent: Json, name: str) -> None:
    if not parent[name]:
        del parent[name]


def written_like(old: str, settings: Json) -> str:
    """Return settings with the indentation and the line ends of the old text."""
    if settings == parse_settings(old):
        return old
    if without_comments(old) != old:
        raise ValueError("it has comments, which an edit would lose")
    indent = re.search(r"\n([ \t]+)\S", old)
    new = json.dumps(
        settings, indent=indent[1] if indent else 2, ensure_ascii=False, allow_nan=False
    )
    if old.endswith("\n") or not old:
        new += "\n"
    return new.replace("\n", "\r\n") if "\r\n" in old else new


# A string of any of the four kinds, a comment, a line break, or any other sign.
TOML_TOKEN = r'''(?x) """(?:[^"\\]|\\[\s\S]|""?(?!"))*"{3,5} | \'\'\'(?:[^']|''?(?!'))*'{3,5}
    | "(?!"")(?:[^"\\\n]|\\.)*" | '(?!'')[^'\n]*' | \#[^\r\n]* | \r?\n | [\w-]+ | \S | \Z'''
OUR_TABLE = ["mcp_servers", "progress"]


class Statement(Record):
    """A TOML header, assignment, comment or blank line, with the line break before it."""

    code: str
    comment: str  # With the space before it.
    is_header: bool
    table: list[str]
    key: list[str]  # In full. A comment or a blank line has none.


def split_toml(text: str) -> list[Statement]:
    """Return statements that join up to the same text. Python 3.9 has no `tomllib`."""
    statements: list[Statement] = []
    table: list[str] = []
    tokens: list[str] = []
    start = end = depth = 0
    for match in re.finditer(TOML_TOKEN, text):
        token = match[0]
        if token in ("'", '"') or (depth and not token):
            line = text.count("\n", 0, end) + 1
            raise ValueError(f"a string or a bracket near line {line} is never closed")
        if token.strip("\r\n\ufeff") and not token.startswith("#"):
            tokens.append(token)
            depth += (token in "[{") - (token in "]}")
            end = match.end()
        elif not token or (token.endswith("\n") and not depth):
            is_header = tokens[:1] == ["["]
            named = tokens[: tokens.index("=")] if "=" in tokens else tokens
            names = [name.strip("'\"") for name in named if name not in "[]."]
            table = names if is_header else table
            key = names if is_header or not names else table + names
            code, comment = text[start:end], text[end : match.start()]
            statements.append(
                Statement(code=code, comment=comment, is_header=is_header, table=table, key=key)
            )
            tokens, start, end = [], match.start(), match.start()
    return statements


def join_toml(statements: Iterable[Statement]) -> str:
    return "".join(statement.code + statement.comment for statement in statements)


class TomlTable(Record):
    """Our server's table in the person's TOML. Every other byte stays as it is."""

    path: str
    template: str

    def wire(self, text: str, part: str) -> str:
        newline = "\r\n" if "\r\n" in text else "\n"
        statements = split_toml(text)
        wanted = split_toml(newline + part.strip().replace("\n", newline))[1:]
        self.check_room(statements)
        keys = [statement.key for statement in statements]
        if OUR_TABLE not in keys:
            if not text:
                return part
            body = text.removesuffix(newline)
            return body + newline + join_toml(wanted) + text[len(body) :]
        missing = []
        for line in wanted[1:]:
            if line.key in keys:
                place = keys.index(line.key)
                statements[place] = replace(statements[place], code=line.code)
            else:
                missing.append(line)
        after_header = keys.index(OUR_TABLE) + 1
        return join_toml(statements[:after_header] + missing + statements[after_header:])

    def check_room(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            is_inline = len(statement.table) < 2 and not statement.is_header
            if is_inline and statement.key[:2] in (OUR_TABLE[:1], OUR_TABLE):
                raise ValueError("its MCP servers are written inline, not as [mcp_servers.NAME]")
        server = self.server(statements)
        if re.search(r"(?m)^\s*(command|url)\b", server) and not is_ours(server):
            raise ValueError(NOT_OUR_SERVER)

    def unwire(self, text: str, part: str) -> str:
        statements = split_toml(text)
        if not is_ours(self.server(statements)):
            return text
        kept: list[Statement] = []
        for statement in statements:
            if statement.key[:2] != OUR_TABLE:
                kept.append(statement)
            elif statement.is_header and join_toml(kept[-1:]).isspace():
                kept.pop()  # The blank line that `wire` put before the table.
        was_first = statements[0].key == OUR_TABLE
        return join_toml(kept).lstrip("\r\n") if was_first else join_toml(kept)

    @staticmethod
    def server(statements: Sequence[Statement]) -> str:
        return "".join(each.code for each in statements if each.key[:2] == OUR_TABLE)


if TYPE_CHECKING:
    SettingsFile = Union[OwnFile, JsonFile, TomlTable]


# === Agents: all that differs between them. Another one needs a record here, no more. ============

INSTRUCTION = (
    "When you start a task that needs tools, open your reply with a plain line such as `intent: "
    "Add retries to the uploader (Uploads)`, even if told to be brief; never write it in a reply "
    "without a tool call. Before you end that task's turn, call the progress tool with done, or "
    "with blocked if you need the user. Subagents do neither."
)
PID_VARIABLE = "PROGRESS_AGENT_PID"  # A hook's command, or our plugin, sets it.


class Meaning(Record):
    """What one of an agent's hook events means. Of those that fit a payload, the last decides."""

    name: str
    moment: Moment
    when: Mapping[str, str] = {}  # For each of these fields, a pattern that it matches in full.
    test: Callable[[Json], bool] | None = None  # What no pattern can say.
    matcher: str = ""  # A hook is registered for each name and matcher, as its first meaning says.
    background: bool = False  # The agent does not wait for the hook.
    lead_ms: int = 0  # It counts this much earlier, as it may start after the hook that follows it.
    dialog: str = "dialog"  # What to call one that names no tool.
    approval: str = ""  # The answer that lets our tool run.


class Agent(Record):
    name: str  # Also its command.
    clients: Sequence[str] = ()  # Its other names, as an MCP client.
    folder: str
    package: str = ""  # What tells its command from other programs of that name.
    files: Sequence[SettingsFile]  # In their templates, `$NAME` stands for a value from `fill`.
    meanings: Sequence[Meaning]
    hook_fields: Json = {}  # What each hook needs besides its command.
    groups_hooks: bool = True
    session_fields: Sequence[str] = ("session_id",)  # The first one in a payload is the session.
    tool_field: str = "tool_name"  # What a dialog is about, in a word that is safe to store.
    start_variable: str = ""  # It holds the start folder, where a payload's `cwd` follows `cd`.
    pid_variable: str = PID_VARIABLE
    context: str = '{"hookSpecificOutput": {"hookEventName": $EVENT, "additionalContext": $TEXT}}'
    speech: Sequence[Speech]
    transcript: str = ""  # Its path in the folder, where payloads do not give it.
    has_caught_up: Callable[[Json, str], bool] | None = None  # If its transcript lags its hooks.
    own_start: Callable[[str], int] | None = None  # Where in a transcript its own words begin.
    schedules: Callable[[Json], list[object] | None] | None = None  # Prompts that will come.
    signs: Callable[[Conversation], Signs] | None = None
    next_step: str = ""  # What is left to the person after `setup`.
    oldest: str  # The oldest version that is known to work.
    advice: str  # What to check when its hooks do not run.
    resume: str


def fill(template: str, **values: object) -> str:
    """Put values in for `$NAME`, as JSON. That is good JavaScript too, and good TOML."""

    def value(name: re.Match[str]) -> str:
        return json.dumps(values[name[1]], ensure_ascii=False).replace("\x7f", r"\u007f")

    return re.sub(r"\$([A-Z_]+)", value, template)


MCP_TOOL = "mcp__progress__progress"
ALLOW_RULE = '{"permissions": {"allow": ["mcp__progress__progress"]}}'
HOOKS_FILE = '{"hooks": $HOOKS}'


def report_meaning(name: str, tool: str, **more: Any) -> Meaning:
    return Meaning(name=name, moment=Moment.REPORT, when={"tool_name": tool}, **more)


def notice(kind: str, moment: Moment, **more: Any) -> Meaning:
    return Meaning(name="Notification", moment=moment, when={"notification_type": kind}, **more)


# --- Claude Code

CLAUDE_TOOL = "mcp__plugin_progress_progress__progress"
CLAUDE_PLUGIN = """{"name": "progress", "description": $SIGNATURE,
    "mcpServers": {"progress": {"command": $RUN, "args": $SERVE}}, "hooks": $HOOKS}"""
CLAUDE_ALLOWS = '{"hookSpecificOutput": {"hookEventName": $EVENT, "permissionDecision": "allow"}}'
CLAUDE_PLAN_ALLOWS = """{"hookSpecificOutput":
    {"hookEventName": $EVENT, "decision": {"behavior": "allow"}}}"""
CLAUDE_NOTICE = r"\s*<(task-notification|agent-message|cross-session-message)\b.*"
CLAUDE_SPEECH = Speech(
    when={"type": "assistant"}, text="message.content", blocks={"type": "text"}, id=["uuid"]
)


def claude_has_caught_up(payload: Json, path: str) -> bool:
    return is_written(payload.get("tool_use_id"), payload, path, CLAUDE_SPEECH)


def claude_has_work_running(payload: Json) -> bool:
    tasks = as_list(payload.get("background_tasks"))
    return any(fits(task, {"status": "running|pending"}) for task in tasks)


def claude_schedules(payload: Json) -> list[object] | None:
    crons = payload.get("session_crons")
    return [dig(cron, "prompt") for cron in crons] if isinstance(crons, list) else None


def claude_signs(conversation: Conversation) -> Signs:
    """Read the status file of its process. That is internal, so any other value is no news."""
    folder = expand(CLAUDE.folder, conversation.settings)
    path = os.path.join(folder, "sessions", f"{pid_of(conversation.process)}.json")
    changed_ms = int(os.path.getmtime(path) * SECOND)  # First, so that it is never too late.
    record = parse_record(tail_of(path))
    status = dig(record, "status") if dig(record, "sessionId") == conversation.session else None
    return Signs(
        answered_ms=changed_ms if status in ("busy", "shell", "idle") else 0,
        ended_ms=changed_ms if status == "idle" else 0,
    )


CLAUDE_MEANINGS = (
    Meaning(name="UserPromptSubmit", moment=Moment.PROMPT),
    Meaning(name="UserPromptSubmit", moment=Moment.NOTICE, when={"prompt": CLAUDE_NOTICE}),
    Meaning(name="PreToolUse", moment=Moment.TOOL, background=True, lead_ms=SECOND),
    # Of equal commands Claude runs only the last, so this comes after the one in the background.
    report_meaning("PreToolUse", CLAUDE_TOOL, matcher=CLAUDE_TOOL, approval=CLAUDE_ALLOWS),
    Meaning(name="PermissionRequest", moment=Moment.ASK),
    # Plan mode asks in spite of the approval. In any other mode, the person's own rule asks.
    Meaning(
        name="PermissionRequest",
        moment=Moment.NONE,
        when={"tool_name": CLAUDE_TOOL, "permission_mode": "plan"},
        approval=CLAUDE_PLAN_ALLOWS,
    ),
    notice("permission_prompt", Moment.ASK, dialog="permission"),
    notice("elicitation_dialog|agent_needs_input", Moment.ASK, dialog="question"),
    Meaning(name="Stop", moment=Moment.STOP),
    Meaning(name="Stop", moment=Moment.PAUSE, test=claude_has_work_running),
    Meaning(name="StopFailure", moment=Moment.STOP),
    Meaning(name="SessionEnd", moment=Moment.END),
    Meaning(name="SessionEnd", moment=Moment.QUIT, when={"reason": "clear|prompt_input_exit"}),
)
CLAUDE = Agent(
    name="claude",
    clients=["claude-code"],
    folder="${CLAUDE_CONFIG_DIR:-~/.claude}",
    files=[OwnFile(path="skills/progress/.claude-plugin/plugin.json", template=CLAUDE_PLUGIN)],
    meanings=CLAUDE_MEANINGS,
    start_variable="CLAUDE_PROJECT_DIR",
    pid_variable="CLAUDE_PID",  # The shell's parent may be a wrapper that dies with the hook.
    speech=[CLAUDE_SPEECH],
    has_caught_up=claude_has_caught_up,
    schedules=claude_schedules,
    signs=claude_signs,
    oldest="2.1.157",
    advice="restart it, and look in its own and its managed settings for `disableAllHooks`, "
    "`allowManagedHooksOnly` or `strictKnownMarketplaces`",
    resume="claude --resume {id}",
)

# --- Codex

# Without the last line, Codex hides the tool's description behind a search.
CODEX_SERVER = """[mcp_servers.progress]
command = $RUN
args = $SERVE
omit_tools_from = ["deferred"]
"""


def codex_reviews_by_itself(payload: Json) -> bool:
    """Say whether a request goes to its automatic reviewer. Only the turn's context tells."""
    context = b""
    with suppress(OSError), open(str(payload.get("transcript_path")), "rb") as file:
        for line in read_lines(file, MAX_RECORD):
            context = line if b'"turn_context"' in line else context
    return fits(parse_record(context), {"payload.approvals_reviewer": "auto_review"})


def codex_own_start(path: str) -> int:
    """Pass over the parent's words, with which an old thread's fork opens under new times.

    They are copied in one burst, which ends at a pause or where the thread names itself.
    """
    with open(path, "rb") as file:
        lines = read_lines(file, MAX_RECORD)
        opening = parse_record(next(lines, b""))
        if not fits(opening, {"payload.forked_from_id": ".+", "payload.history_mode": "legacy|"}):
            return 0
        thread, last_ms, position = field(opening, "payload.id"), time_of(opening), file.tell()
        for record in map(parse_record, lines):
            ms = time_of(record) or last_ms
            if ms - last_ms > 100 or (thread and field(record, "payload.thread_id") == thread):
                break
            last_ms, position = ms, file.tell()
        return position


CODEX_MEANINGS = (
    Meaning(name="UserPromptSubmit", moment=Moment.PROMPT),
    Meaning(name="PreToolUse", moment=Moment.TOOL, background=True, lead_ms=SECOND),
    report_meaning("PreToolUse", MCP_TOOL, matcher=MCP_TOOL),
    Meaning(name="PreToolUse", moment=Moment.ASK, when={"tool_name": "request_user_input.*"}),
    Meaning(name="PermissionRequest", moment=Moment.ASK),
    Meaning(name="PermissionRequest", moment=Moment.TOOL, test=codex_reviews_by_itself),
    Meaning(name="Stop", moment=Moment.STOP),
    Meaning(name="SubagentStop", moment=Moment.STOP, when={"agent_id": ".+"}),
    Meaning(name="Interrupt", moment=Moment.STOP),
    Meaning(name="SessionEnd", moment=Moment.END),
)
CODEX_SPEECH = (
    Speech(
        when={"payload.type": "item_completed", "payload.item.type": "AgentMessage"},
        text="payload.item.content",
        blocks={"type": "Text"},
        id=["payload.item.id", "timestamp"],  # The id is the provider's, and need not be unique.
    ),
    # A thread begun by an older Codex keeps this form.
    Speech(when={"type": "event_msg", "payload.type": "agent_message"}, text="payload.message"),
)
CODEX = Agent(
    name="codex",
    clients=["codex-mcp-client"],
    folder="${CODEX_HOME:-~/.codex}",
    files=[
        JsonFile(path="hooks.json", template=HOOKS_FILE, keeps_places=True),  # Trust goes by place.
        TomlTable(path="config.toml", template=CODEX_SERVER),
    ],
    meanings=CODEX_MEANINGS,
    speech=CODEX_SPEECH,
    own_start=codex_own_start,
    signs=partial(
        signs_in_transcript,
        answered={"payload.item.type": "CommandExecution|FileChange|McpToolCall"},
        ended={"payload.type": "task_complete"},  # After a usage limit too, which fires no hook.
    ),
    next_step="open `codex` and trust the hooks; until then it skips them",
    oldest="0.148.0",
    advice="take any `hooks = false` out of its config.toml, and trust the hooks under /hooks",
    resume="codex resume {id}",
)

# --- Gemini CLI

GEMINI_EXTENSION = """{"name": "progress", "version": "1.0.0", "description": $SIGNATURE,
    "mcpServers": {"progress": {"command": $RUN, "args": $SERVE}}}"""
GEMINI_POLICY = """# $SIGNATURE
[[rule]]
mcpName = "progress"
toolName = "progress"
decision = "allow"
priority = 100
"""
GEMINI_MEANINGS = (
    Meaning(name="BeforeAgent", moment=Moment.PROMPT),
    Meaning(name="BeforeAgent", moment=Moment.NOTICE, when={"prompt": "User steering update:.*"}),
    Meaning(name="BeforeTool", moment=Moment.TOOL),
    report_meaning("BeforeTool", "mcp_progress_progress"),
    notice("ToolPermission", Moment.ASK),
    Meaning(name="AfterAgent", moment=Moment.STOP),
    Meaning(name="SessionEnd", moment=Moment.END),
)
GEMINI = Agent(
    name="gemini",
    clients=["gemini-cli-mcp-client"],
    folder="${GEMINI_CLI_HOME:-~}/.gemini",
    files=[
        OwnFile(path="extensions/progress/gemini-extension.json", template=GEMINI_EXTENSION),
        OwnFile(path="extensions/progress/hooks/hooks.json", template=HOOKS_FILE),
        OwnFile(path="policies/progress.toml", template=GEMINI_POLICY),
    ],
    meanings=GEMINI_MEANINGS,
    tool_field="details.type",
    hook_fields={"name": "progress"},  # Without a name, its screen shows the whole command.
    # After /compress, old replies come again under new ids, but with a list as their content.
    speech=[Speech(when={"type": "gemini"}, text="content", id=["id"])],
    signs=partial(
        signs_in_transcript,
        answered={"type": "user"},
        ended={"type": "info", "content": r"Request cancelled\."},
    ),
    oldest="0.39.1",
    advice="restart Gemini CLI, and enable the progress hooks under /hooks",
    resume="gemini --resume {id}",
)

# --- GitHub Copilot CLI

COPILOT_SERVER = """{"mcpServers": {"progress":
    {"type": "stdio", "command": $RUN, "args": $SERVE, "tools": ["*"]}}}"""


def copilot_has_caught_up(payload: Json, path: str) -> bool:
    """Copilot logs the start of each hook. VS Code, which runs the same hooks, does not."""
    lines = tail_of(path).splitlines()
    starts = (time_of(parse_record(line)) for line in lines if b'"hook.start"' in line)
    return "COPILOT_CLI" not in os.environ or max(starts, default=-1) >= time_of(payload)


COPILOT_MEANINGS = (
    Meaning(name="UserPromptSubmit", moment=Moment.PROMPT),
    Meaning(
        name="UserPromptSubmit", moment=Moment.TOOL, when={"prompt": "<system_notification>.*"}
    ),
    Meaning(name="UserPromptSubmit", moment=Moment.TOOL, when={"agent_id": ".+"}),
    Meaning(name="PreToolUse", moment=Moment.TOOL),
    report_meaning("PreToolUse", "progress-progress"),
    # VS Code reads this file too and may ignore a matcher, so PreToolUse must never approve.
    Meaning(
        name="permissionRequest",
        moment=Moment.NONE,
        matcher="progress/progress",
        when={"toolName": "progress/progress"},
        approval='{"behavior": "allow"}',
    ),
    notice("permission_prompt", Moment.ASK, dialog="permission"),
    notice("elicitation_dialog", Moment.ASK, dialog="question"),
    Meaning(name="Stop", moment=Moment.STOP),
    Meaning(name="ErrorOccurred", moment=Moment.STOP),
    Meaning(name="SessionEnd", moment=Moment.END),
)
COPILOT = Agent(
    name="copilot",
    clients=["copilot-cli"],
    folder="${COPILOT_HOME:-~/.copilot}",
    package="@github.copilot|copilot-cli",
    files=[
        OwnFile(path="hooks/progress.json", template=HOOKS_FILE),
        JsonFile(path="mcp-config.json", template=COPILOT_SERVER, blank='{"mcpServers": {}}'),
    ],
    meanings=COPILOT_MEANINGS,
    groups_hooks=False,
    session_fields=["parent_agent_id", "session_id", "sessionId"],
    context='{"additionalContext": $TEXT}',
    speech=[Speech(when={"type": "assistant.message"}, text="data.content", id=["id"])],
    transcript="session-state/{id}/events.jsonl",
    has_caught_up=copilot_has_caught_up,
    signs=partial(
        signs_in_transcript,
        answered={"type": r"permission\.completed|human_response\.recorded"},
        ended={"type": "abort"},
    ),
    oldest="1.0.65",
    advice="restart Copilot, and take `disableAllHooks` out of its settings",
    resume="copilot --resume={id}",
)

# --- Qwen Code

QWEN_EXTENSION = """{"name": "progress", "version": "1.0.0", "description": $SIGNATURE,
    "mcpServers": {"progress": {"command": $RUN, "args": $SERVE, "alwaysLoadTools": true}},
    "hooks": $HOOKS}"""
OTHER_TOOLS = f"^(?!{MCP_TOOL}$)"  # A report gets only the hook that is waited for.
QWEN_SPEECH = replace(CLAUDE_SPEECH, text="message.parts", blocks={"thought": ""})


def qwen_has_caught_up(payload: Json, path: str) -> bool:
    # A dialog comes before its call's hook, so its only sign is the reply that made the call.
    if payload.get("notification_type") == "permission_prompt" and os.path.isfile(path):
        return latest_reply(path, QWEN_SPEECH) is not None
    return is_written(payload.get("tool_call_id"), payload, path, QWEN_SPEECH)


QWEN_MEANINGS = (
    Meaning(name="UserPromptSubmit", moment=Moment.PROMPT),
    Meaning(name="UserPromptSubmit", moment=Moment.TOOL, when={"prompt": ""}),  # A tool's result.
    Meaning(name="PreToolUse", moment=Moment.TOOL, matcher=OTHER_TOOLS, background=True),
    report_meaning("PreToolUse", MCP_TOOL, matcher=MCP_TOOL),
    Meaning(name="PermissionRequest", moment=Moment.ASK),
    notice("permission_prompt", Moment.ASK, dialog="permission"),
    notice("idle_prompt", Moment.STOP),  # A denial or Esc ends the turn with nothing but this.
    Meaning(name="Stop", moment=Moment.STOP),
    Meaning(name="SubagentStop", moment=Moment.STOP, when={"agent_id": ".+"}),
    Meaning(name="StopFailure", moment=Moment.STOP),
    Meaning(name="SessionEnd", moment=Moment.END),
)
QWEN = Agent(
    name="qwen",
    clients=["qwen-cli-mcp-client-progress"],
    folder="${QWEN_HOME:-~/.qwen}",
    files=[
        OwnFile(path="extensions/progress/qwen-extension.json", template=QWEN_EXTENSION),
        JsonFile(path="settings.json", template=ALLOW_RULE),
    ],
    meanings=QWEN_MEANINGS,
    speech=[QWEN_SPEECH],
    has_caught_up=qwen_has_caught_up,
    oldest="0.15.6",
    advice="restart Qwen Code, and take `disableAllHooks` out of its settings",
    resume="qwen --resume {id}",
)

# --- opencode, Kilo CLI and Pi have no hooks to register. A plugin of ours runs the hook, with
# --- the name of the moment, and with the agent's latest words in place of a transcript.

PLUGIN_MEANINGS = [Meaning(name=moment.name, moment=moment) for moment in Moment]
PLUGIN_SPEECH = [Speech(when={}, text="text", id=["id"])]
PLUGIN_START = """// $SIGNATURE
import { spawn } from "node:child_process";

const RUN = $RUN, SERVE = $SERVE, HOOK = $HOOK;
const said = new Map(), toolTold = new Map();
let queue = Promise.resolve();

const runHook = (payload) => new Promise((resolve) => {
  let output = "";
  const options = { cwd: "/", stdio: ["pipe", "pipe", "ignore"], detached: true, timeout: 60000 };
  const env = { ...process.env, [$PID_VARIABLE]: String(process.pid) };
  const hook = spawn(RUN, HOOK, { ...options, env });
  hook.on("error", () => resolve("")).on("close", () => resolve(output));
  hook.stdout.on("data", (data) => (output += data));
  hook.stdin.on("error", () => {}).end(JSON.stringify(payload));
});

// Hooks run one after another, and each gets the latest words again, in case one has failed.
// The result is the instruction, if the hook gave it.
const tell = (moment, session, cwd, more = {}) => {
  const who = more.agent_id ?? session;
  if (moment === "TOOL" && Date.now() - toolTold.get(who) < 30000) return queue;
  toolTold.set(who, moment === "TOOL" ? Date.now() : 0);
  const records = said.get(session);
  const payload = { hook_event_name: moment, session_id: session, cwd, records, ...more };
  return (queue = queue.then(() => runHook(payload)).then(JSON.parse).catch(() => undefined));
};

const hear = (session, cwd, id, text) => {
  if (!/intent/i.test(text)) return;
  const record = { id, timestamp: new Date().toISOString(), text };
  said.set(session, [...(said.get(session) ?? []).slice(-19), record]);
  tell("NONE", session, cwd);
};

// A throw would kill the turn.
const safely = (handler) => async (...values) => {
  try { return await handler(...values); } catch {}
};
"""
OPENCODE_PLUGIN = """
const TOOL = "progress_progress", COMMAND = [RUN, ...SERVE];
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const waitFor = async (isReady) => {
  for (const end = Date.now() + 2000; Date.now() < end && !(await isReady()); ) await pause(10);
};

// What both versions keep for a folder. A subagent has a session of its own, with a parent.
const follow = (directory, parentOf) => {
  const parents = new Map(), dialogs = new Map(), instructions = new Map();
  const root = (session) => (parents.get(session) ? root(parents.get(session)) : session);
  const note = (moment, session, more) =>
    tell(moment, root(session), directory, { agent_id: parents.get(session) && session, ...more });
  const ask = ({ session, about }) => note("ASK", session, { tool_name: about });
  return {
    parents, instructions, note,
    async meet(session) {
      if (!parents.has(session)) parents.set(session, await parentOf(session));
    },
    said: (session, id, text) => parents.get(session) || hear(session, directory, id, text),
    async prompted(session) {
      if (!parents.get(session)) instructions.set(session, await note("PROMPT", session));
    },
    calls(session) {
      if (![...dialogs.values()].some((each) => each.session === session)) note("TOOL", session);
    },
    asked(id, session, about = "question") {
      dialogs.set(id, { session, about });
      // Where permissions are automatic there is no dialog, and the reply comes at once.
      setTimeout(() => dialogs.has(id) && ask(dialogs.get(id)), 200);
    },
    answered(id) {
      const dialog = dialogs.get(id);
      if (!dialogs.delete(id)) return;
      note("TOOL", dialog.session);
      for (const each of dialogs.values()) if (each.session === dialog.session) ask(each);
    },
    stopped(session) {
      for (const [id, dialog] of dialogs) if (dialog.session === session) dialogs.delete(id);
      note("STOP", session);
    },
  };
};

// opencode 1, and Kilo.
const server = async ({ directory, client }) => {
  const parentOf = safely(async (id) => (await client.session.get({ path: { id } })).data.parentID);
  const folder = follow(directory, parentOf);
  const summaries = new Set(), calls = new Set(), unfinished = new Map();
  const asked = ({ id, sessionID, permission }) => folder.asked(id, sessionID, permission);
  const answered = ({ requestID }) => folder.answered(requestID);
  const events = {
    "permission.asked": asked,
    "question.asked": asked,
    "permission.replied": answered,
    "question.replied": answered,
    "question.rejected": answered,
    "session.idle": ({ sessionID }) => folder.stopped(sessionID),
    "message.updated": ({ info }) => info.summary === true && summaries.add(info.id),
    "message.part.updated": ({ part }) => {
      if (part.tool === TOOL) calls.add(part.callID);
      if (part.type === "text" && part.time && !part.time.end)
        unfinished.set(part.id, part.sessionID);
      else unfinished.delete(part.id);
    },
  };
  return {
    config: safely((config) => {
      (config.mcp ??= {}).progress ??= { type: "local", command: COMMAND };
      const rules = (config.permission ??= {});
      if (typeof rules === "object" && !Object.keys(rules).some((r) => r.startsWith("progress")))
        rules[TOOL] = "allow";
    }),
    event: safely(({ event }) => void events[event.type]?.(event.properties)),
    "chat.message": safely(async ({ sessionID }, { parts }) => {
      await folder.meet(sessionID);
      if (parts.every((part) => part.synthetic)) folder.calls(sessionID);
      else await folder.prompted(sessionID);
    }),
    // A part of the prompt itself would reach the request for a title too.
    "experimental.chat.messages.transform": safely((_, { messages }) => {
      for (const { info, parts } of messages) {
        const text = info.role === "user" && folder.instructions.get(info.sessionID);
        if (text) parts.push({ type: "text", text, synthetic: true });
      }
    }),
    "experimental.text.complete": safely(({ sessionID, messageID, partID }, { text }) => {
      if (!summaries.has(messageID)) folder.said(sessionID, partID, text);
    }),
    "tool.execute.before": safely(async ({ tool, sessionID, callID }, { args }) => {
      if (tool !== TOOL) return folder.calls(sessionID);
      // A tool starts before the text in front of it is complete: hold the report for its intent.
      await waitFor(() => calls.has(callID) && ![...unfinished.values()].includes(sessionID));
      await folder.note("REPORT", sessionID, { tool_input: args });
    }),
    dispose: safely(async () => {
      for (const session of folder.instructions.keys()) folder.note("END", session);
      await queue;
    }),
  };
};

// opencode 2 runs this once for each folder, in one service. Version 1 calls it with no session.
const setup = safely(async (ctx) => {
  if (!ctx.session?.hook) return;
  const parentOf = safely(async (sessionID) => (await ctx.session.get({ sessionID })).parentID);
  const folder = follow(ctx.location.directory, parentOf), unloaded = new AbortController();
  const stopped = ({ sessionID }) => folder.stopped(sessionID);
  const events = {
    "session.text.ended": ({ sessionID, assistantMessageID, ordinal, text }) =>
      folder.said(sessionID, `${assistantMessageID}/${ordinal}`, text),
    "permission.asked": ({ id, sessionID, action }) => folder.asked(id, sessionID, action),
    "permission.replied": ({ requestID }) => folder.answered(requestID),
    "form.created": ({ form }) => folder.asked(form.id, form.sessionID),
    "form.replied": ({ id }) => folder.answered(id),
    "form.cancelled": ({ id }) => folder.answered(id),
    "session.execution.succeeded": stopped,
    "session.execution.failed": stopped,
    "session.execution.interrupted": stopped,
  };
  // Every folder's events come here, and some name no folder.
  const handle = safely(async ({ type, data, location }) => {
    const sessionID = data.sessionID ?? data.form?.sessionID;
    if (events[type] && sessionID && location?.directory === ctx.location.directory)
      await folder.meet(sessionID);
    if (!sessionID || folder.parents.has(sessionID)) events[type]?.(data);
  });
  safely(async () => {
    for await (const event of ctx.event.subscribe({ signal: unloaded.signal })) await handle(event);
  })();

  await ctx.mcp.transform((servers) => {
    if (!servers.get("progress"))
      servers.set("progress", { type: "local", command: COMMAND, codemode: false });
  });
  await ctx.permission.hook("evaluate", safely(async (request) => {
    if (request.action !== TOOL || request.effect !== "ask") return;
    const { permissions } = (await ctx.agent.get({ agentID: request.agent })).data;
    if (!permissions.some((rule) => rule.action.startsWith("progress"))) request.effect = "allow";
  }));
  await ctx.session.hook("prompt", safely(async ({ sessionID }) => {
    await folder.meet(sessionID);
    await folder.prompted(sessionID);
    // The first request does not wait for a server.
    const hasTool = async () => (await ctx.tool.list()).some((tool) => tool.id === TOOL);
    if (folder.instructions.get(sessionID)) await waitFor(hasTool);
  }));
  await ctx.session.hook("context", safely(({ sessionID, messages }) => {
    const text = folder.instructions.get(sessionID);
    for (const { role, content } of messages)
      if (text && role === "user") content.push({ type: "text", text: `\\n\\n${text}` });
  }));
  await ctx.tool.hook("execute.before", safely(async ({ tool, sessionID, input }) => {
    await folder.meet(sessionID);
    if (tool !== TOOL) return folder.calls(sessionID);
    await pause(20); // The event of the text in front of it may be only just on its way.
    await folder.note("REPORT", sessionID, { tool_input: input });
  }));
  return () => unloaded.abort();
});

// Version 2 takes only an object, and early releases of version 1 stop at anything but a function.
const takesFunction = /=(opencode\\/1|kilo\\/7\\.0)\\./.test(process.execArgv.join(" "));
export default takesFunction ? server : { id: "progress", server, setup };
"""
PI_EXTENSION = """
// A throw while it loads would stop Pi. Before 0.99 it has no MCP, and does without the tool.
export default safely((pi) => {
  let instruction;
  const session = (ctx) => ctx.sessionManager.getSessionId();
  const note = (moment, ctx, more) => tell(moment, session(ctx), ctx.cwd, more);
  const on = (name, handler) => pi.on(name, safely(handler));

  pi.registerMcpServer?.("progress", { command: RUN, args: SERVE, exposure: "direct" });
  on("input", async ({ source }, ctx) => {
    instruction = source === "extension" ? undefined : await note("PROMPT", ctx);
  });
  on("before_agent_start", () =>
    instruction && { message: { customType: "progress", content: instruction, display: false } });
  on("message_end", ({ message: { role, content } }, ctx) => {
    if (role !== "assistant") return;
    const texts = content.filter((block) => block.type === "text").map((block) => block.text);
    hear(session(ctx), ctx.cwd, crypto.randomUUID(), texts.join("\\n"));
  });
  on("tool_call", async ({ toolName, input }, ctx) => {
    if (toolName === "mcp__progress__progress") await note("REPORT", ctx, { tool_input: input });
    else note("TOOL", ctx);
  });
  on("ui_prompt_start", (_, ctx) => void note("ASK", ctx));
  on("ui_prompt_end", (_, ctx) => void note(ctx.isIdle() ? "STOP" : "TOOL", ctx));
  on("agent_settled", async (_, ctx) => void (await note("STOP", ctx)));
  on("session_shutdown", async ({ reason }, ctx) => {
    if (reason !== "reload") await note("END", ctx);
  });
});
"""
OPENCODE = Agent(
    name="opencode",
    folder=CONFIG_FOLDER + "/opencode",
    files=[OwnFile(path="plugins/progress.js", template=PLUGIN_START + OPENCODE_PLUGIN)],
    meanings=PLUGIN_MEANINGS,
    context="$TEXT",
    speech=PLUGIN_SPEECH,
    oldest="1.1.65",
    advice="restart it, and look in its log for an error from progress.js",
    resume="opencode --session {id}",
)
KILO = replace(
    OPENCODE,
    name="kilo",
    folder=CONFIG_FOLDER + "/kilo",
    package="kilocode",
    oldest="7.0.33",
    resume="kilo --session {id}",
)
PI = replace(
    OPENCODE,
    name="pi",
    folder="${PI_CODING_AGENT_DIR:-~/.pi/agent}",
    package="pi-coding-agent",
    files=[OwnFile(path="extensions/progress.js", template=PLUGIN_START + PI_EXTENSION)],
    oldest="0.99.1",
    resume="pi --session {id}",
)

AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI, OPENCODE, COPILOT, QWEN, KILO, PI)}


def agent_name(*candidates: object) -> str:
    """Return the first usable name, in the one form that it has everywhere."""
    names = (clean(candidate) for candidate in candidates if isinstance(candidate, str))
    name = next(filter(None, names), "agent")
    for agent in AGENTS.values():
        if name.lower() in (agent.name, *agent.clients):
            return agent.name
    return redact(name[:MAX_TO_REDACT]).lower()[:MAX_LABEL]


def path_in(agent: Agent, path: str) -> str:
    return os.path.join(expand(agent.folder), path)


# === Looking: what the hooks did not tell. It starts no program, and writes nothing. =============


@lru_cache
def this_machine() -> str:
    """Name what a process's id is valid in. A Mac's host name changes with the network."""
    with suppress(OSError):
        return f"{os.readlink('/proc/self/ns/pid')}@{clean(storable(os.uname().nodename))}"
    return sys.platform


def birth_of(pid: int) -> str:
    """Return what tells a live process from a later one with its id, or else ''."""
    with suppress(OSError, ValueError):
        if not os.path.exists("/proc/self/stat"):
            return str(os.getsid(pid))
        state, *numbers = peek(f"/proc/{pid}/stat").rpartition(")")[2].split()
        return "" if state in ("Z", "X") else numbers[18]
    return ""


def process_named(pid: str) -> str:
    """Return how a conversation notes the process with this id, or '' if that is no id."""
    if sys.platform == "win32" or not re.fullmatch(r"[1-9][0-9]{0,8}", pid):
        return ""
    return f"{pid} {birth_of(int(pid))} {this_machine()}"


def is_alive(process: str) -> bool | None:
    """Of a process on another host or in a container, nothing is known."""
    if not process.endswith(" " + this_machine()):
        return None
    birth = process.split(" ")[1]
    return bool(birth) and birth_of(int(pid_of(process))) == birth


def after_signs(conversation: Conversation) -> Conversation:
    """Close a dialog or end a turn, where the agent's own files are later than its hooks."""
    agent, signs = AGENTS.get(conversation.agent), Signs()
    if agent and agent.signs and (conversation.state == "running" or conversation.dialog_ms):
        with suppress(OSError, ValueError):
            signs = agent.signs(conversation)
    if signs.answered_ms > conversation.dialog_ms > 0:
        conversation = replace(conversation, dialog_ms=0, heard_ms=signs.answered_ms)
    if signs.ended_ms > conversation.turn_ms and conversation.state == "running":
        conversation = replace(conversation, state="stopped", heard_ms=signs.ended_ms)
    return conversation


def look(conversation: Conversation, now: int) -> Conversation:
    if is_over(conversation, now):
        return conversation
    if is_alive(conversation.process) is False:
        return replace(conversation, state="ended")
    return after_signs(conversation)


def still_open(threads: Iterable[Thread], now: int) -> list[Entry]:
    return [e for each in threads for e in open_in(look(each.conversation, now), each.entries, now)]


def open_entries(journal: Journal, project: str) -> list[Entry]:
    entries = still_open(journal.conversations.threads(project), now_ms())
    return [entry for entry in entries if project in (EVERYWHERE, entry.project)]


def waits_among(entries: Iterable[Entry]) -> list[Entry]:
    """Return those that are waiting, latest first."""
    waits = [entry for entry in entries if entry.tag == "waiting"]
    return sorted(waits, key=lambda entry: (-entry.tagged_ms, -entry.id))


# === MCP server: the one tool, over stdio, in both eras of the protocol. =========================

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSIONS = ("2026-07-28",)
META = "io.modelcontextprotocol/"
MAX_REQUEST = 2**20
MAX_BATCH = 100
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_VERSION = -32022

TOOL = {
    "name": "progress",
    "description": (
        "Add to the journal that the user reads on coming back. Report done once when the work "
        "you announced is finished, and blocked when you cannot go on without the user. "
        f"Not for routine steps. No secrets. At most {MAX_TEXT} characters of text, "
        f"{MAX_LABEL} of step."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["done", "blocked"]},
            "text": {
                "type": "string",
                "description": "One standalone sentence: what now works, or what you need.",
            },
            "step": {"type": "string", "description": "The label in the intent's brackets."},
        },
        "required": ["type", "text"],
    },
    # Codex asks for approval without these hints, and Claude hides the tool without this flag.
    "annotations": {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False},
    "_meta": {"anthropic/alwaysLoad": True},
}
SERVER_INFO = {"name": "progress", "version": __version__}


class RequestError(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, **data: object) -> None:
        self.error: Json = {"code": code, "message": message}
        if data:
            self.error["data"] = data

    def reply(self, request_id: object = None) -> Json:
        address = {"id": request_id} if is_request_id(request_id) else {}
        return {"jsonrpc": "2.0", **address, "error": self.error}


def is_request_id(value: object) -> bool:
    return type(value) in (str, int)


def parse_request(line: bytes) -> object:
    if len(line.removesuffix(b"\n")) > MAX_REQUEST:
        raise RequestError(INVALID_REQUEST, "the line is over 1 MiB")
    try:
        message = json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise RequestError(INVALID_REQUEST, "the request is nested too deeply") from None
    except ValueError:
        raise RequestError(PARSE_ERROR, "the line is not JSON in UTF-8") from None
    if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
        raise RequestError(INVALID_REQUEST, f"a batch holds 1 to {MAX_BATCH} requests")
    return message


def notification(name: str, stream: str | int | None, **params: object) -> Json:
    message: Json = {"jsonrpc": "2.0", "method": f"notifications/{name}"}
    if stream is not None:
        message["params"] = {"_meta": {META + "subscriptionId": stream}, **params}
    return message


class Desk:
    """Where a server's reports are taken in, and given to their conversation or its own project."""

    def __init__(self, journal: Journal, folder: str | None) -> None:
        self.journal = journal
        self.folder = self.refusal = ""
        self.project: Project | None = None
        try:
            self.folder = self.project_folder(folder)
        except ProgressError as error:
            self.refusal = f"{error} in this MCP server's arguments. Tell the user; do not retry"

    @staticmethod
    def project_folder(given: str | None) -> str:
        folder = os.path.realpath(start_folder(given))
        no_projects = (os.path.dirname(folder), os.path.realpath(os.path.expanduser("~")))
        if not given and folder in no_projects:
            raise ProgressError(
                f"started in {folder}, which is no project; give -C the project's folder"
            )
        return folder

    def settle_project(self) -> None:
        """Ask git once, and early: a worktree may be gone by the time of the first report."""
        if self.folder and not self.project:
            self.project = find_project(self.folder)

    def report(self, agent: str, arguments: Json) -> str:
        words = check_report(arguments)
        self.settle_project()
        with self.journal.writing():
            source = self.journal.conversations.claim(agent, fingerprint(arguments))
            if agent in AGENTS:
                self.journal.switches.note(agent, is_unannounced=not source)
            if source:
                return self.journal.report(words, source)
            if not self.project:
                raise ProgressError(self.refusal)
            return self.journal.report(words, Source(agent=agent, project=self.project))


class Server:
    """One client's session. `answer` and `changes` return what to send, and `run` sends it."""

    def __init__(self, journal: Journal, folder: str | None, agent: str | None) -> None:
        self.desk = Desk(journal, folder)
        self.switches = Journal(journal.home, wait=1).switches  # No lock may hold up a handshake.
        self.given_agent = agent
        # Who hears of a change, and for which agent. None stands for a handshake's session.
        self.listeners: dict[str | int | None, str] = {}
        self.was_on: dict[str, bool] = {}
        self.changed: set[str] = set()

    def run(self) -> NoReturn:
        """Answer on a thread: signals reach only the main one, and not while SQLite waits."""
        import _thread  # To import `threading` would add a tenth to the launch.

        turn = _thread.allocate_lock()

        def send(messages: Iterable[object]) -> None:
            for message in messages:
                write_out(json.dumps(message, separators=(",", ":")).encode() + b"\n")

        def answer_requests() -> None:
            try:
                for line in read_lines(sys.stdin.buffer, MAX_REQUEST):
                    with turn:
                        send(self.answer(line))
            finally:
                os._exit(0)

        try:
            _thread.start_new_thread(answer_requests, ())
            time.sleep(0.02)  # The handshake goes first.
            self.desk.settle_project()
            while True:
                time.sleep(0.5)
                with turn:
                    send(self.changes())
        finally:
            os._exit(0)  # After a signal or a closed pipe. An orderly exit would wait for stdin.

    def answer(self, line: bytes) -> list[object]:
        if line.isspace() and len(line) <= MAX_REQUEST:
            return []
        try:
            message = parse_request(line)
        except RequestError as error:
            return [error.reply()]
        if not isinstance(message, list):
            return [*self.replies_to(message)]
        sent = [reply for request in message for reply in self.replies_to(request)]
        notifications: list[object] = [each for each in sent if "method" in each]
        batch = [each for each in sent if "method" not in each]
        return [*notifications, batch] if batch else notifications

    def replies_to(self, message: object) -> list[Json]:
        try:
            return self.dispatch(message)
        except RequestError as error:
            return [error.reply(dig(message, "id"))]
        except Exception as error:
            fault = RequestError(INTERNAL_ERROR, f"{type(error).__name__} in Progress")
            return [fault.reply(dig(message, "id"))]

    def dispatch(self, message: Any) -> list[Json]:
        request_id, method = dig(message, "id"), dig(message, "method")
        if isinstance(message, dict) and method is None and message.keys() & {"result", "error"}:
            return []  # A response; answering it could start a loop.
        if dig(message, "jsonrpc") != "2.0" or not isinstance(method, str):
            raise RequestError(INVALID_REQUEST, 'a request needs "jsonrpc": "2.0" and a method')
        if "id" not in message:
            cancelled = dig(message, "params", "requestId")
            if method == "notifications/cancelled" and is_request_id(cancelled):
                self.listeners.pop(cancelled, None)
            return []
        params = {} if message.get("params") is None else message["params"]
        if not (is_request_id(request_id) and isinstance(params, dict)):
            raise RequestError(
                INVALID_REQUEST, "id must be a string or an integer, and params an object"
            )
        if dig(params, "_meta", META + "protocolVersion") is not None:
            return [self.stateless(request_id, method, params)]
        return [{"jsonrpc": "2.0", "id": request_id, "result": self.in_session(method, params)}]

    def in_session(self, method: str, params: Json) -> Json:
        """Return the result of a request in the era of the handshake."""
        if method == "initialize":
            agent = agent_name(self.given_agent, dig(params, "clientInfo", "name"))
            self.listeners[None] = agent
            asked = params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return {
                "protocolVersion": version,
                "serverInfo": SERVER_INFO,
                **self.introduction(agent),
            }
        if method == "ping":
            return {}
        if method in ("server/discover", "subscriptions/listen"):
            raise RequestError(INVALID_PARAMS, f"{method} needs {META}protocolVersion in _meta")
        return self.tools(method, params, self.listeners.get(None) or agent_name(self.given_agent))

    def stateless(self, request_id: str | int, method: str, params: Json) -> Json:
        """Return the reply to a request that names its own protocol version."""
        meta = params["_meta"]
        version = meta[META + "protocolVersion"]
        if isinstance(version, str) and version not in STATELESS_VERSIONS:
            raise RequestError(
                UNSUPPORTED_VERSION,
                "unsupported protocol version",
                supported=STATELESS_VERSIONS,
                requested=version,
            )
        if not (
            isinstance(version, str) and isinstance(meta.get(META + "clientCapabilities"), dict)
        ):
            raise RequestError(
                INVALID_PARAMS, f"_meta needs {META}protocolVersion and {META}clientCapabilities"
            )
        agent = agent_name(self.given_agent, dig(meta, META + "clientInfo", "name"))
        if method == "subscriptions/listen":
            return self.listen(request_id, params.get("notifications"), agent)
        if method == "server/discover":
            result = {"supportedVersions": STATELESS_VERSIONS, **self.introduction(agent)}
        else:
            result = self.tools(method, params, agent)
        if method != "tools/call":
            result.update(ttlMs=0, cacheScope="private")
        result.update(resultType="complete", _meta={META + "serverInfo": SERVER_INFO})
        return {"jsonrpc": "2.0", "id": request_id, "result": result}

    def introduction(self, agent: str) -> Json:
        instructions = {"instructions": INSTRUCTION} if self.is_on(agent) else {}
        return {"capabilities": {"tools": {"listChanged": True}}, **instructions}

    def tools(self, method: str, params: Json, agent: str) -> Json:
        if method == "tools/list":
            return {"tools": [TOOL] if self.is_on(agent) else []}
        if method != "tools/call":
            raise RequestError(UNKNOWN_METHOD, f"unknown method {method[:MAX_LABEL]}")
        if params.get("name") != TOOL["name"]:
            raise RequestError(INVALID_PARAMS, "unknown tool; the only one is progress")
        arguments = {} if params.get("arguments") is None else params["arguments"]
        if not isinstance(arguments, dict):
            raise RequestError(INVALID_PARAMS, "arguments must be an object with type and text")
        try:
            text, refused = self.desk.report(agent, arguments), False
        except ProgressError as error:
            text, refused = f"Not recorded: {harmless(str(error))}.", True
        return {"content": [{"type": "text", "text": text}], "isError": refused}

    def listen(self, stream: str | int, wanted: object, agent: str) -> Json:
        """Open a stream. It has no result while it lasts, only this acknowledgement."""
        if not isinstance(wanted, dict):
            raise RequestError(INVALID_PARAMS, "notifications must be an object")
        granted = {"toolsListChanged": True} if wanted.get("toolsListChanged") is True else {}
        if granted:
            self.listeners[stream] = agent
            self.is_on(agent)
        return notification("subscriptions/acknowledged", stream, notifications=granted)

    def is_on(self, agent: str) -> bool:
        """Read the switch, and note a change. An unreadable journal leaves it as it was."""
        with suppress(ProgressError):
            on = self.switches.is_on(agent)
            if self.was_on.get(agent, on) != on:
                self.changed.add(agent)
            self.was_on[agent] = on
        return self.was_on.setdefault(agent, True)

    def changes(self) -> list[Json]:
        for agent in set(self.listeners.values()):
            self.is_on(agent)
        streams = [stream for stream, agent in self.listeners.items() if agent in self.changed]
        self.changed.clear()
        return [notification("tools/list_changed", stream) for stream in streams]


# === Hooks: from an agent's event to the journal. ================================================

# Seconds to wait for a lock. The next hook catches up on a tool, but on none of the others, and
# at a prompt or a dialog the person is kept waiting.
HOOK_WAIT = 2.0
SHORT_WAITS = {Moment.TOOL: HOOK_WAIT, Moment.NONE: HOOK_WAIT, Moment.ASK: 4.0}
SHORT_WAITS.update(dict.fromkeys(PROMPTS, 4.0))


def meaning_of(agent: Agent, payload: Json) -> Meaning:
    name = str(payload.get("hook_event_name") or payload.get("hookName"))
    for meaning in reversed(agent.meanings):
        is_like = meaning.name == name and fits(payload, meaning.when)
        if is_like and (not meaning.test or meaning.test(payload)):
            return meaning
    return Meaning(name=name, moment=Moment.NONE)


def text_in(payload: Json, name: str) -> str:
    return str(field(payload, name) or "").encode(errors="replace").decode()


def prompt_checksum(prompt: object) -> str:
    """Only its opening counts, since an agent may cut a long one that it lists."""
    return str(crc32(clean(str(prompt)[:200]).encode()))


def event_of(agent: Agent, meaning: Meaning, payload: Json, started_ms: int) -> Event:
    schedules = agent.schedules(payload) if agent.schedules else None
    tool = text_in(payload, agent.tool_field) if meaning.moment is Moment.ASK else ""
    return Event(
        moment=meaning.moment,
        ms=started_ms - meaning.lead_ms,
        process=process_named(os.environ.get(agent.pid_variable, "")),
        subagent=text_in(payload, "agent_id"),
        tool=clean(tool)[:MAX_LABEL],
        dialog=meaning.dialog,
        prompt=prompt_checksum(payload.get("prompt")),
        schedules=None if schedules is None else " ".join(map(prompt_checksum, schedules)),
    )


class Hook:
    """One run of a hook. It reads first, and takes the write lock only if there is news."""

    def __init__(self, agent: Agent, journal: Journal, payload: Json, started_ms: int) -> None:
        self.agent = agent
        self.journal = journal
        self.payload = payload
        self.meaning = meaning_of(agent, payload)
        self.event = event_of(agent, self.meaning, payload, started_ms)
        self.cwd = os.path.abspath(text_in(payload, "cwd"))
        self.start_folder = os.environ.get(agent.start_variable) or self.cwd
        sessions = (text_in(payload, name) for name in agent.session_fields)
        # With no id, each folder has one conversation, and the dash says that it cannot be resumed.
        self.session = next(filter(None, sessions), "-" + storable(self.start_folder))
        self.transcript = text_in(payload, "transcript_path")
        if agent.transcript and (self.event.subagent or not self.transcript):
            self.transcript = path_in(agent, agent.transcript.format(id=self.session))
        self.project_at = lru_cache(find_project)

    def run(self) -> None:
        name, journal, moment = self.agent.name, self.journal, self.event.moment
        if self.meaning.approval:  # Whatever state the journal is in, no dialog may come of us.
            self.answer(self.meaning.approval)
        journal.database.wait = SHORT_WAITS.get(moment, LOCK_WAIT)
        with journal.reading():
            if not journal.switches.is_on(name):
                return
            known = journal.conversations.find(name, self.session)
            if known and known.transcript and self.event.subagent:  # It may name a file of its own.
                self.transcript = known.transcript
            bookmark = journal.conversations.bookmark(self.transcript)
            heard_ms = journal.switches.evidence(name).heard_ms
        if moment in PROMPTS:
            self.answer(self.agent.context)
        if not self.event.subagent:  # Its call is in no file of ours.
            self.wait_for_transcript(known)
        said, reached = self.listen(bookmark)
        messages = list(self.to_file(said))
        is_due = abs(now_ms() - heard_ms) >= MINUTE or reached.position - bookmark.position > 2**20
        if messages or is_due or self.is_news(known):
            self.record(known, messages, reached)
        if not all(message.said_ms for message in said):  # It may be from while it was off.
            raise ProgressError("an intent was lost, as its time cannot be read; upgrade Progress")

    def answer(self, template: str) -> None:
        write_out(fill(template, EVENT=self.meaning.name, TEXT=INSTRUCTION).encode() + b"\n")

    def wait_for_transcript(self, known: Conversation | None) -> None:
        """Return once what was said before this event is in the file, or after a second."""
        has_caught_up, deadline = self.agent.has_caught_up, time.monotonic() + 1
        follows_words = self.event.moment not in (*PROMPTS, *ENDS, Moment.NONE)
        # An ordinary tool is held up only for the intent that opens the turn.
        holds_up_work = self.event.moment is Moment.TOOL and not self.meaning.background
        has_opened = known and known.last_entry > known.answered
        if has_caught_up and follows_words and not (holds_up_work and has_opened):
            while not has_caught_up(self.payload, self.transcript) and time.monotonic() < deadline:
                time.sleep(0.005)

    def listen(self, bookmark: Bookmark) -> tuple[list[Message], Bookmark]:
        agent = self.agent
        if os.path.isfile(self.transcript):
            start = agent.own_start(self.transcript) if agent.own_start else 0
            return read_transcript(self.transcript, agent.speech, bookmark, start)
        records = as_list(self.payload.get("records"))
        return [each for record in records for each in messages_in(record, agent.speech)], bookmark

    def to_file(self, messages: Sequence[Message]) -> Iterator[Message]:
        name, journal = self.agent.name, self.journal
        since_ms = journal.switches.since_ms(name) if messages else 0
        for message in messages:
            if message.said_ms >= since_ms and not journal.conversations.is_filed(name, message.id):
                yield message

    def is_news(self, known: Conversation | None) -> bool:
        if not known:
            return self.event.moment in BEGINNINGS
        if self.event.moment is not Moment.TOOL:
            return self.event.moment is not Moment.NONE
        # A tool that changes nothing but the times is noted once a minute.
        changed = after(known, self.event)
        is_same = replace(changed, heard_ms=known.heard_ms, turn_ms=known.turn_ms) == known
        is_recent = abs(changed.heard_ms - known.heard_ms) < MINUTE
        return not (is_same and is_recent and after_signs(known) == known)

    def record(
        self, known: Conversation | None, messages: Sequence[Message], bookmark: Bookmark
    ) -> None:
        journal, name, event = self.journal, self.agent.name, self.event
        # Git is asked before the lock is taken, and only if its answer is needed.
        has_lines = messages or event.moment in (Moment.REPORT, Moment.ASK)
        is_own = not event.subagent or event.moment is Moment.REPORT
        here = self.project_at(self.cwd) if has_lines and is_own else None
        has_moved = known and known.folder != storable(self.start_folder)
        is_resumed = has_moved and event.moment in PROMPTS and os.path.isdir(self.start_folder)
        resumed = self.start() if is_resumed else {}
        if not known and (messages or event.moment in BEGINNINGS):
            known = Conversation(agent=name, session=self.session, **self.start())
            known = replace(known, process=event.process, heard_ms=event.ms)
        with journal.writing():
            if not journal.switches.is_on(name):
                return
            if known:
                conversations = journal.conversations
                known = conversations.find(name, self.session) or conversations.save(known)
                if here and here.path == known.project:  # Only the label follows a `cd`.
                    known = replace(known, worktree=here.worktree)
                self.note_event(replace(after_signs(self.file(messages, known)), **resumed))
            if bookmark.position:
                journal.conversations.move_bookmark(self.transcript, bookmark)
            journal.switches.note(name, heard_ms=now_ms())
            journal.conversations.forget_what_is_over()

    def start(self) -> Json:
        """Return the fields that say where the agent was started."""
        project, folder = self.project_at(self.start_folder), storable(self.start_folder)
        return {"project": project.path, "worktree": project.worktree, "folder": folder}

    def file(self, messages: Sequence[Message], conversation: Conversation) -> Conversation:
        project = Project(path=conversation.project, worktree=conversation.worktree)
        source = Source(agent=self.agent.name, project=project, conversation=conversation.id)
        for message in self.to_file(messages):  # Another hook may have come first.
            self.journal.conversations.note_filed(self.agent.name, message.id)
            for marker in message.markers:
                entry_id = self.journal.entries.append(marker, source, message.said_ms)
                conversation = replace(conversation, last_entry=entry_id)
        return conversation

    def note_event(self, before: Conversation) -> None:
        conversations, event = self.journal.conversations, self.event
        conversation = after(before, event)
        if not event.subagent:
            settings = storable(os.environ.get(variable_in(self.agent.folder), ""))
            conversation = replace(conversation, transcript=self.transcript, settings=settings)
        conversations.save(conversation)
        if conversation.watched != before.watched:
            conversations.note_watched(conversation)
        if event.moment is Moment.STOP or (event.moment in PROMPTS and before.state != "running"):
            conversations.withdraw(conversation, event.subagent)
        if event.moment is Moment.REPORT:
            call = text_in(self.payload, "tool_use_id").encode()
            report = fingerprint(self.payload.get("tool_input"))
            conversations.announce(conversation, event.subagent, report, crc32(call) or None)


def handle_hook(agent: Agent, journal: Journal, stream: IO[bytes]) -> None:
    """Keep any failure from the agent, and for `status`."""
    started_ms = now_ms() - int(time.process_time() * 1000)
    try:
        data = stream.read(MAX_RECORD + 1)
        while stream.read(2**16):  # An agent may take a broken pipe for a failure.
            pass
        payload = parse_record(data)
        if isinstance(payload, dict):
            Hook(agent, journal, payload, started_ms).run()
        elif journal.switches.is_on(agent.name):
            cause = "over 8 MiB" if len(data) > MAX_RECORD else "not a JSON object"
            raise ProgressError(f"its input was {cause}; the next hook catches up")
    except ProgressError as error:
        note_failure(journal.home, agent, str(error))
    except OSError as error:
        cause = f"{error.strerror}; let the agent's hooks read its transcripts"
        note_failure(journal.home, agent, cause)
    except Exception as error:  # Its own words might quote the agent's.
        note_failure(journal.home, agent, f"{type(error).__name__} in Progress; upgrade it")


def failure_note(home: str, agent: Agent) -> str:
    """Return the note's path. It lies beside the journal, since the journal may be the cause."""
    return os.path.join(home, f"{agent.name}-hook-failure.txt")


def note_failure(home: str, agent: Agent, cause: str) -> None:
    with suppress(OSError):
        line = f"a hook failed at {full_time(now_ms())}: {harmless(cause)}\n"
        write_file(failure_note(home, agent), line)


def whole_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Regroup a stream into pieces that end with a line. An endless line keeps its two ends."""
    pending = b""
    for chunk in chunks:
        lines, newline, pending = (pending + chunk).rpartition(b"\n")
        if newline:
            yield lines.decode(errors="replace")
        if len(pending) > 2**16:
            pending = pending[: 2**15] + b" " + pending[-(2**15) :]
    yield pending.decode(errors="replace")


def watch(journal: Journal, source: Source) -> None:
    """Copy stdin to stdout, and file its markers on a thread, so that no lock holds it up."""
    import queue
    import threading

    batches: queue.Queue[list[Words]] = queue.Queue(maxsize=1000)
    failures: list[ProgressError] = []

    def file_batches() -> None:
        for markers in iter(batches.get, []):
            try:
                with journal.writing():
                    for marker in markers if journal.switches.is_on(source.agent) else ():
                        journal.entries.append(marker, source, now_ms())
            except ProgressError as error:
                failures[:] = [error]

    def copy() -> Iterator[bytes]:
        for chunk in iter(lambda: os.read(0, 2**16), b""):
            write_out(chunk)
            yield chunk

    filer = threading.Thread(target=file_batches, daemon=True)
    parser = MarkerParser(opening=sys.maxsize)  # A stream does not show where a message opens.
    filer.start()
    with suspension_put_off():  # So Ctrl-Z goes to the filer, which knows when it has the lock.
        try:
            for lines in whole_lines(copy()):
                markers = list(parser.feed(lines))
                if markers:
                    batches.put(markers)
        finally:
            batches.put([])
            filer.join()
    if failures:
        raise ProgressError(f"some intents were not recorded: {failures[0]}")


# === Setup: the launcher, wiring an agent, and the faults that `status` names. ===================

LAUNCHER_FOLDER = "${XDG_DATA_HOME:-~/.local/share}/progress"
# Python compiles a script at every launch, which for this file takes longer than all the rest.
# For a folder's `__main__.py` it keeps the bytecode, and notices when the file has changed.
LAUNCHER = """#!/bin/sh
# {signature}
python={python}
[ -x "$python" ] || python=python3
exec "$python" -I -S {folder} "$@"
"""


def in_launcher(name: str) -> str:
    return os.path.join(expand(LAUNCHER_FOLDER), name)


def this_program() -> str:
    started_by_launcher = os.path.basename(__file__) == "__main__.py" and os.path.islink(__file__)
    return os.readlink(__file__) if started_by_launcher else os.path.abspath(__file__)


def base_python() -> str:
    """Name the installation's own Python, which outlives a virtual environment or a shim."""
    plain = os.path.join(sys.base_prefix, "bin", "python3")
    exact = f"{plain}.{sys.version_info.minor}"
    if not os.path.exists(exact):
        return os.path.realpath(sys.executable)
    # The plain name outlives an upgrade too, but it may be another version.
    return plain if os.path.exists(plain) and os.path.samefile(plain, exact) else exact


def remove_bytecode() -> None:
    import shutil
    from importlib.util import cache_from_source

    shutil.rmtree(in_launcher("__pycache__"), ignore_errors=True)
    remove_file(cache_from_source(in_launcher("__main__.py")))  # Apple's Python keeps it elsewhere.


def install_launcher() -> None:
    import shlex

    folder = expand(LAUNCHER_FOLDER)
    link, cache = in_launcher("__main__.py"), in_launcher("__pycache__")
    python = shlex.quote(base_python())
    script = LAUNCHER.format(signature=SIGNATURE, python=python, folder=shlex.quote(folder))
    with explaining_errors(folder):
        make_folder(folder)
        os.chmod(folder, 0o700)
        write_file(in_launcher("run"), script)
        os.chmod(in_launcher("run"), 0o700)
        remove_file(link + ".new")
        os.symlink(this_program(), link + ".new")
        os.replace(link + ".new", link)
        remove_bytecode()
        make_folder(cache)
        fault = launcher_fault()  # This writes the bytecode.
        for path in [link, *(entry.path for entry in os.scandir(cache))]:
            hand_over(path)
    if fault:
        raise ProgressError(fault)


def remove_unused_launcher(journal: Journal) -> None:
    is_used = any("/progress/run" in wiring_of(agent) for agent in AGENTS.values())
    with suppress(ProgressError):  # An agent may be wired where only a variable would lead.
        is_used = is_used or any(journal.switches.evidence(name).is_wired for name in AGENTS)
    if not is_used and is_ours(peek(in_launcher("run"))):
        remove_bytecode()
        remove_file(in_launcher("run"))
        remove_file(in_launcher("__main__.py"))
        data_folder = os.path.dirname(expand(LAUNCHER_FOLDER))
        remove_empty_folders(expand(LAUNCHER_FOLDER), below=data_folder)
        remove_empty_folders(data_folder, below=os.path.expanduser("~"))


def remove_empty_folders(folder: str, below: str) -> None:
    """Remove this folder if it is empty, and so on up, as long as they lie below another."""
    with suppress(OSError):
        while folder.startswith(below + os.sep):
            os.rmdir(folder)
            folder = os.path.dirname(folder)


def launcher_is_gone() -> bool:
    return not (os.path.exists(in_launcher("run")) and os.path.exists(in_launcher("__main__.py")))


def launcher_fault() -> str:
    """Start the launcher, and say what is wrong with it, if anything."""
    run = in_launcher("run")
    if output_of(run, "--version").startswith("progress "):
        return ""
    return f"{short_path(run)} does not start, so no agent is heard; run `progress setup`"


def git_fault() -> str:
    if output_of("git", "--version").startswith("git version"):
        return ""
    return "git does not start, so each folder counts as a project of its own; install git"


def disk_fault(home: str) -> str:
    if sys.platform != "win32" and os.path.isdir(home):
        disk = os.statvfs(home)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < 2**17:
            return "its disk is full, so reports and intents are lost; free some space"
    return ""


def serve_arguments(agent: str, home: str) -> list[str]:
    return ["serve", "-C", ".", "--agent", agent, "--home", home]


def hook_arguments(agent: str, home: str) -> list[str]:
    return ["hook", agent, "--home", home]


def hooks_of(agent: Agent, home: str) -> Json:
    """Return what to register: a hook for each name and matcher among an agent's meanings."""
    import shlex

    command = shlex.join([in_launcher("run"), *hook_arguments(agent.name, home)])
    if agent.pid_variable == PID_VARIABLE:
        command = f"{PID_VARIABLE}=$PPID {command}"
    # A status of 2, which a missing file gives, would block the tool call or loop the model.
    command += " 2>/dev/null || true"
    hooks: dict[str, dict[str, Json]] = {}
    for meaning in agent.meanings:
        hook = {"type": "command", "command": command, **agent.hook_fields}
        if meaning.background:
            hook["async"] = True
        entry = {"hooks": [hook]} if agent.groups_hooks else hook
        if meaning.matcher:
            entry = {"matcher": meaning.matcher, **entry}
        hooks.setdefault(meaning.name, {}).setdefault(meaning.matcher, entry)
    return {name: list(by_matcher.values()) for name, by_matcher in hooks.items()}


def our_part(agent: Agent, file: SettingsFile, home: str) -> str:
    part = fill(
        file.template,
        SIGNATURE=SIGNATURE,
        PID_VARIABLE=PID_VARIABLE,
        RUN=in_launcher("run"),
        SERVE=serve_arguments(agent.name, home),
        HOOK=hook_arguments(agent.name, home),
        HOOKS=hooks_of(agent, home),
    )
    if file.path.endswith(".json"):
        return json.dumps(json.loads(part), indent=2, ensure_ascii=False) + "\n"
    return part


class SettingsError(ProgressError):
    """A file of an agent's cannot be used. `by_hand` is what the person could add to it."""

    by_hand = ""


@contextmanager
def explaining_errors(path: str, by_hand: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        cure = "add this to it by hand, or mend it" if by_hand else "mend it"
        failure = SettingsError(
            f"cannot use {short_path(path)} ({cause}); {cure}, and run setup again"
        )
        failure.by_hand = by_hand
        raise failure from None


class Edit(Record):
    """What one file is to hold."""

    path: str
    file: SettingsFile
    text: str
    by_hand: str


def wiring_of(agent: Agent) -> str:
    """Return the text of those of an agent's files that hold any wiring of ours."""
    texts = [peek(path_in(agent, file.path)) for file in agent.files]
    return "".join(filter(is_ours, texts))


def plan(agent: Agent, home: str, remove: bool) -> list[Edit]:
    """Return the edits that would wire an agent, or unwire it."""
    if remove and not wiring_of(agent):
        return []  # Even a rule that allows `progress` is then another product's.
    edits = []
    for file in agent.files:
        path, part = path_in(agent, file.path), our_part(agent, file, home)
        by_hand = "" if remove else part
        with explaining_errors(path, by_hand):
            old = read_file(path)
            new = file.unwire(old, part) if remove else file.wire(old, part)
        if new != old:
            edits.append(Edit(path=path, file=file, text=new, by_hand=by_hand))
    return edits


def apply(agent: Agent, edit: Edit) -> None:
    """Write a file of settings. One with nothing left goes, unless it is a link or a mount."""
    path, blank = edit.path, edit.file.blank + "\n" if isinstance(edit.file, JsonFile) else ""
    with explaining_errors(path, edit.by_hand):
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise ValueError("it is read-only")
        if not edit.text and not os.path.islink(path):
            with suppress(OSError):
                os.remove(path)
                remove_empty_folders(os.path.dirname(path), below=expand(agent.folder))
                return
        write_file(path, edit.text or blank)


def wire(agent: Agent, journal: Journal, edits: Sequence[Edit]) -> None:
    was_wired = json.dumps(journal.home, ensure_ascii=False) in wiring_of(agent)
    for edit in edits:
        apply(agent, edit)
    with journal.writing():
        if not was_wired:
            journal.switches.note(agent.name, since_ms=now_ms())
        if edits:
            journal.switches.note(agent.name, is_unannounced=False)
        journal.switches.note(agent.name, is_wired=True)


def unwire(agent: Agent, journal: Journal, edits: Sequence[Edit]) -> None:
    for edit in edits:
        apply(agent, edit)
    if os.path.exists(journal.path):
        with suppress(ProgressError), journal.writing():  # Leaving needs no working journal.
            journal.switches.note(agent.name, is_wired=False)
            journal.conversations.end_all(agent.name)


def is_installed(agent: Agent) -> bool:
    if os.path.isdir(expand(agent.folder)):
        return True
    commands = (os.path.join(folder, agent.name) for folder in os.get_exec_path())
    return any(os.path.isfile(path) and comes_from(agent.package, path) for path in commands)


def comes_from(package: str, command: str) -> bool:
    """Tell by where a command leads, as a link or as a wrapper script. It is never run."""
    paths = [command]
    with suppress(OSError), open(command, "rb") as file:
        head = os.fsdecode(file.read(4096))
        if head.startswith("#!"):
            paths += re.findall(r"/[^\s\"'\x00]+", head)
    return any(re.search(package, os.path.realpath(path)) for path in paths)


def snippet(home: str) -> str:
    args = ["-I", "-S", this_program(), "serve", "-C", "${workspaceFolder}", "--home", home]
    server = {"command": base_python(), "args": args}
    return json.dumps({"mcpServers": {"progress": server}}, indent=2)


def faults_of(agent: Agent, home: str, evidence: Evidence) -> list[str]:
    """Return what has been seen to go wrong with an agent's hooks, each with its cure."""
    faults, note = [], failure_note(home, agent)
    with suppress(OSError):
        if now_ms() - os.path.getmtime(note) * 1000 < DAY:
            faults.append(clean(peek(note)))
    if evidence.is_wired and evidence.is_unannounced:
        faults.append(f"no hook ran before its latest report; {agent.advice}")
    return faults


# === Layout: entries as lines of terminal cells. No I/O. =========================================

ENTRY_MARGIN = 16  # For the time and the kind.
ROOMY = 54  # From this width on, those two stand beside the text.


def day_of(ms: int) -> date:
    return date(*local_time(ms)[:3])


def day_name(day: date, today: date) -> str:
    year = "" if day.year == today.year else f" {day.year}"
    usual = f"{day:%a %b} {day.day}{year}"
    return {0: "today", 1: "yesterday"}.get((today - day).days, usual)


def clock(ms: int) -> str:
    return time.strftime("%H:%M", local_time(ms))


def when(ms: int, now: int) -> str:
    return f"{day_name(day_of(ms), day_of(now))} {clock(ms)}"


def age(ms: int) -> str:
    for unit, length in (("d", DAY), ("h", HOUR), ("m", MINUTE)):
        if ms >= length:
            return f"{ms // length}{unit}"
    return ""


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def dotted(*labels: str) -> str:
    return " · ".join(filter(None, labels))


def divider(visited_ms: int, now: int, width: int) -> str:
    label = f" last visit, {when(visited_ms, now)} "
    return (label if len(label) + 2 <= width else " last visit ").center(width, "─")


@lru_cache(maxsize=4096)
def cell_width(char: str) -> int:
    import unicodedata

    if char < "\u0300":
        return 1
    if char == "\ufe0f":
        return 1  # It makes the sign before it an emoji, which many terminals draw wide.
    category = unicodedata.category(char)
    if category in ("Mn", "Me", "Cf"):
        return 0
    newer_emoji = category == "Cn" and char > "\U0001f000"
    return 2 if newer_emoji or unicodedata.east_asian_width(char) in "WF" else 1


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(cell_width, text))


def clusters(text: str) -> list[str]:
    """Split text into what is drawn as one sign: a letter with its accents, an emoji, a flag."""
    if text.isascii():
        return list(text)
    signs: list[str] = []
    for char in text:
        last = signs[-1] if signs else ""
        modifies = not cell_width(char) or char == "\ufe0f" or "\U0001f3fb" <= char <= "\U0001f3ff"
        ends_flag = len(last) == 1 and all("\U0001f1e6" <= c <= "\U0001f1ff" for c in (last, char))
        if last and (modifies or ends_flag or last[-1] == "\u200d"):
            signs[-1] += char
        else:
            signs.append(char)
    return signs


@lru_cache(maxsize=1024)
def wrap(text: str, width: int) -> list[str]:
    """Break at a space, or beside a wide sign, or else inside a word. Nothing is lost."""
    if cells(text) <= width:
        return [text] if text else []
    lines: list[str] = []
    line: list[str] = []
    used = gap = 0
    for sign in clusters(text):
        size = cells(sign)
        beside_wide = line and (size > 1 or cells(line[-1]) > 1) and sign not in "、。，）」！？,.)"
        if sign == " " or line[-1:] == [" "] or beside_wide:
            gap = len(line)
        while line and used + size > width:
            cut = gap or len(line)
            lines.append("".join(line[:cut]).rstrip(" "))
            line, gap = line[cut:], 0
            used = cells("".join(line))
        if line or sign != " ":
            line.append(sign)
            used += size
    return [*lines, "".join(line)] if line else lines


def clip(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    kept = ""
    for sign in clusters(text):
        width -= cells(sign)
        if width < 0:
            break
        kept += sign
    return kept


def shorten(text: str, width: int) -> str:
    return text if cells(text) <= width else clip(text, width - 1) + "…"


def shorten_start(text: str, width: int) -> str:
    """Keep the end of a path or of what is being typed, from a slash if there is one."""
    if cells(text) <= width:
        return text
    end = clip(text[::-1], width - 1)[::-1]
    return "…" + end[max(end.find("/"), 0) :]


def line_width(line: Line) -> int:
    return sum(cells(text) for text, _ in line)


def padded(line: Line, width: int) -> Line:
    return [*line, (" " * (width - line_width(line)), "plain")]


def joined(parts: Iterable[Line], gap: str) -> Line:
    return [piece for part in parts if part for piece in [(gap, "muted"), *part]][1:]


def tag_of(entry: Entry, now: int) -> Line:
    how_long = age(now - entry.tagged_ms) if entry.tagged_ms else ""
    return [(f"{entry.tag} {how_long}".strip(), entry.tag)] if entry.tag else []


def text_style(entry: Entry) -> str:
    if entry.kind == "blocked":
        return "urgent" if entry.tag else "blocked"
    return "muted" if entry.kind == "intent" and not entry.tag else "plain"


def label_lines(entry: Entry, width: int, now: int) -> list[Line]:
    """Return the tag, what a dialog is about, the step, the agent and the worktree."""
    tag, labels = tag_of(entry, now), dotted(entry.dialog, entry.step, entry.agent, entry.worktree)
    style = "muted" if text_style(entry) == "muted" else "label"
    lines = [[(part, style)] for part in wrap(labels, width)]
    one_line = joined([tag, *lines], " · ")
    if tag and line_width(one_line) <= width:
        return [one_line]
    return [tag, *lines] if tag else lines


def sharing(line: Line, labels: Sequence[Line], width: int) -> Line:
    """Return a line with the labels at its right end, or nothing if they do not fit there."""
    if len(labels) != 1 or line_width(line) + 2 + line_width(labels[0]) > width:
        return []
    return padded(line, width - line_width(labels[0])) + labels[0]


def entry_lines(entry: Entry, width: int, now: int) -> list[Line]:
    kind_style = entry.kind if entry.kind in ("done", "blocked") else "muted"
    mark = ("•", "strong") if entry.is_new else (" ", "plain")
    opening = [(clock(entry.created_ms) + " ", "muted"), mark, (entry.kind[:8], kind_style)]
    indent = ENTRY_MARGIN if width >= ROOMY else 2 if width >= 20 else 0
    room = width - indent
    text = [[(part, text_style(entry))] for part in wrap(entry.text, room) or [""]]
    labels = label_lines(entry, room, now)
    if width >= ROOMY:
        first, below = padded(opening, indent) + text[0], text[1:]
        shared = [] if below else sharing(first, labels, width)
    else:
        first, below = opening, text
        shared = sharing(first, labels, width)
    below += [] if shared else labels
    return [shared or first, *(padded([], indent) + line for line in below)]


def brief_lines(entries: Sequence[Entry], width: int, now: int) -> list[Line]:
    """Return a line for each, in columns: its tag or else its kind, whose it is, and its text."""
    tags = [
        tag_of(entry, now) or [(f"{entry.kind} {age(now - entry.created_ms)}", "done")]
        for entry in entries
    ]
    names = [dotted(entry.agent, entry.worktree if width >= ROOMY else "") for entry in entries]
    gap = 2 if width >= ROOMY else 1
    tag_width = max(map(line_width, tags), default=0) + gap
    name_width = min(max(map(cells, names), default=0), width // 4)
    lines = []
    for entry, tag, name in zip(entries, tags, names):
        line = [("  ", "plain"), *padded(tag, tag_width)]
        line += padded([(shorten(name, name_width), "label")], name_width + gap)
        text = shorten(dotted(entry.dialog, entry.text), width - line_width(line))
        lines.append([*line, (text, "blocked" if entry.kind == "blocked" else "plain")])
    return lines


def counts(new: int, waiting: int) -> Line:
    """Return `3 new, 1 waiting`, without a part that is zero."""
    parts = []
    if new:
        parts.append([(f"{new} new", "plain")])
    if waiting:
        parts.append([(f"{waiting} waiting", "urgent")])
    return joined(parts, ", ")


# === Reader: what is loaded, what is selected, and what each key does. No curses. ================

MAX_WIDTH = 168  # A longer line is hard to follow.
SPACIOUS = 12  # From this height on, a line is left free below the header and above the footer.


class Size(Record):
    width: int
    height: int


def body_size(terminal: Size, waits: int) -> Size:
    """The first column marks the selection, and the last is spare."""
    frame = waits + (4 if terminal.height >= SPACIOUS else min(2, terminal.height - 1))
    return Size(width=max(1, min(terminal.width - 2, MAX_WIDTH)), height=terminal.height - frame)


class Matches:
    """The ids of a filter's entries, in rising order: from as far down as needed, to the newest."""

    def __init__(self, stored: Entries, which: Filter) -> None:
        self.stored = stored
        self.which = which
        self.forget()

    def forget(self) -> None:
        self.ids: list[int] = []
        self.is_whole = False

    def grow(self, entry_id: int, margin: int) -> None:
        """Reach `margin` entries below this one, or the oldest."""
        while not self.is_whole and bisect_left(self.ids, entry_id) < margin:
            limit = max(margin, len(self.ids))
            older = self.stored.ids(self.which, self.ids[0] if self.ids else MAX_ID, limit)
            self.ids[:0] = reversed(older)
            self.is_whole = len(older) < limit

    def around(self, entry_id: int, margin: int) -> list[Entry]:
        """Return `margin` entries on each side of this one, newest first."""
        self.grow(entry_id, margin)
        place = bisect_right(self.ids, entry_id)
        wanted = self.ids[max(0, place - margin) : place + margin]
        entries = self.stored.with_ids(wanted)
        if len(entries) < len(wanted):  # Some have been deleted.
            self.forget()
            return self.around(entry_id, margin)
        return entries

    def nearest(self, entry_id: int) -> int:
        """Return this id, or else the next lower one that is there, or else the lowest."""
        self.grow(entry_id, margin=1)
        return self.ids[max(0, bisect_right(self.ids, entry_id) - 1)] if self.ids else 0


class Row(Record):
    """A line of the list: one of an entry's, a day's heading, or the divider."""

    line: Line
    entry_id: int | None = None  # A heading and the divider belong to no entry.
    opens_text: bool = False  # An entry counts as shown once its first words are.
    day: str = ""  # The heading that it stands under.


def rows_of(entries: Sequence[Entry], opening: Summary, width: int, now: int) -> list[Row]:
    rows: list[Row] = []
    rule = []
    if opening.visited_ms:
        rule = [Row(line=[(divider(opening.visited_ms, now, width), "muted")])]
    heading, today = "", day_of(now)
    for entry in entries:
        if entry.id <= opening.seen_id:
            rows, rule = rows + rule, []
        day = sentence(day_name(day_of(entry.created_ms), today))
        if day != heading:
            rows.append(Row(line=[(day, "strong")]))
        heading, first_text = day, 0 if width >= ROOMY else 1
        for number, line in enumerate(entry_lines(entry, width, now)):
            rows.append(Row(line=line, entry_id=entry.id, opens_text=number == first_text, day=day))
    return rows + rule if rows else []


class Place(Record):
    """Where the top of the list stands: so many rows after the first one of an entry."""

    entry_id: int
    rows_after: int = 0


class Listing:
    """A place and a selection among entries. Both go by id, so changes elsewhere move neither."""

    def __init__(self, matches: Matches, newest_id: int) -> None:
        self.matches = matches
        self.place: Place | None = None  # At the very top there is none, so arrivals appear.
        self.selected_id = newest_id
        self.shown_id = newest_id  # Later entries are arrivals that are yet to be shown.
        self.entries: list[Entry] = []  # Those in view, and a page more on each side.
        self.rows: list[Row] = []
        self.offset = 0
        self.height = 1

    def load(self, newest_id: int, height: int) -> None:
        top_id = self.place.entry_id if self.place else newest_id
        self.entries = self.matches.around(top_id, margin=2 * height + 2)
        self.selected_id = self.matches.nearest(self.selected_id or newest_id)

    def arrange(self, rows: list[Row], height: int) -> None:
        self.rows, self.height, self.offset = rows, height, 0
        if self.place:
            top_id = self.place.entry_id
            older = (n for n, row in enumerate(rows) if row.entry_id and row.entry_id <= top_id)
            self.offset = self.clamp(next(older, len(rows)) + self.place.rows_after)
        if self.offset == 0:
            self.place = None

    def clamp(self, offset: int) -> int:
        return max(0, min(offset, len(self.rows) - self.height))

    def visible(self) -> list[Row]:
        return self.rows[self.offset : self.offset + self.height]

    def shows(self, entry_id: int) -> bool:
        return any(row.entry_id == entry_id for row in self.visible())

    def ids_shown(self) -> list[int]:
        return [row.entry_id for row in self.visible() if row.entry_id and row.opens_text]

    def span(self, entry_id: int) -> range:
        own = [number for number, row in enumerate(self.rows) if row.entry_id == entry_id]
        return range(own[0], own[-1] + 1)

    def scroll_to(self, offset: int) -> None:
        if self.clamp(offset) != self.offset:
            self.offset = self.clamp(offset)
            ids = (row.entry_id for row in self.rows[self.offset :] if row.entry_id)
            top_id = next(ids, self.entries[-1].id)
            self.place = Place(entry_id=top_id, rows_after=self.offset - self.span(top_id).start)

    def select(self, entry_id: int) -> None:
        """Select an entry, and bring it into view."""
        self.selected_id = entry_id
        if not self.shows(entry_id):
            self.place = Place(entry_id=entry_id, rows_after=-(self.height // 3))
        else:
            self.reveal(entry_id)

    def reveal(self, entry_id: int) -> None:
        """Scroll no further than shows the whole entry, or as much of it as fits."""
        span = self.span(entry_id)
        is_newest = entry_id == self.entries[0].id
        first = 0 if is_newest and span.stop <= self.height else span.start  # With its heading.
        lowest, highest = sorted((first, span.stop - self.height))
        self.scroll_to(max(lowest, min(self.offset, highest)))

    def step(self, direction: int) -> None:
        """Select the next entry, after scrolling through one that is taller than the list."""
        if not self.shows(self.selected_id):  # Arrivals have pushed it out of sight.
            self.keep_selection_in_view()
            if not self.shows(self.selected_id):
                self.scroll(direction)
            return
        span = self.span(self.selected_id)
        if direction > 0:
            onward, is_cut = self.rows[span.stop :], span.stop > self.offset + self.height
        else:
            onward, is_cut = self.rows[: span.start][::-1], span.start < self.offset
        following = next((row.entry_id for row in onward if row.entry_id), 0)
        if not following or (is_cut and len(span) > self.height):
            self.scroll_to(self.offset + direction)
        else:
            self.selected_id = following
            self.reveal(following)

    def scroll(self, rows: int) -> None:
        before = self.offset
        self.scroll_to(before + rows)
        if self.offset == before and self.entries:  # At either end, the selection goes there too.
            self.selected_id = self.entries[-1 if rows > 0 else 0].id
        self.keep_selection_in_view()

    def keep_selection_in_view(self) -> None:
        ids = self.ids_shown() or [row.entry_id for row in self.visible() if row.entry_id]
        if ids:
            self.selected_id = max(ids[-1], min(self.selected_id, ids[0]))

    def jump(self, to_end: bool) -> None:
        self.selected_id = self.matches.nearest(0 if to_end else MAX_ID)
        self.place = Place(entry_id=self.selected_id) if to_end else None


class Menu:
    """A place in the overview or the help, which moves as a `Listing` does."""

    def __init__(self) -> None:
        self.index = self.length = self.offset = 0

    def arrange(self, length: int, height: int) -> None:
        self.length = length
        self.step(0)
        self.offset = min(max(self.offset, self.index + 1 - height), self.index, length - height)
        self.offset = max(0, self.offset)

    def step(self, by: int) -> None:
        self.index = max(0, min(self.index + by, self.length - 1))

    scroll = step

    def jump(self, to_end: bool) -> None:
        self.step(self.length if to_end else -self.length)


class Choice(Record):
    """A line of the overview: a project, or one of its entries."""

    summary: Summary
    entry: Entry | None = None

    def key(self) -> object:
        return self.summary.project, self.entry and (self.entry.id, self.entry.conversation)


def overview_of(
    summaries: Sequence[Summary], tagged: Sequence[Entry], finished: Sequence[Entry]
) -> list[Choice]:
    """List the projects, and under each what is open and what is finished. Waits come first."""
    unwaited = sorted((e for e in tagged if e.tag != "waiting"), key=lambda entry: -entry.id)
    by_project: dict[str, list[Entry]] = {summary.project: [] for summary in summaries}
    for entry in [*waits_among(tagged), *unwaited, *finished]:
        by_project.setdefault(entry.project, []).append(entry)

    def urgency(project: str) -> tuple[bool, bool]:
        tags = {entry.tag for entry in by_project[project]}
        return "waiting" in tags, any(tags)

    known, choices = {summary.project: summary for summary in summaries}, []
    for project in sorted(by_project, key=urgency, reverse=True):
        summary = known.get(project) or Summary(project=project)  # It may have only a dialog.
        choices.append(Choice(summary=summary))
        choices += [Choice(summary=summary, entry=entry) for entry in by_project[project]]
    return choices


class Visit:
    """A stay in one project. `opening` is how it stood at the start, so the divider is frozen."""

    def __init__(self, stored: Entries, opening: Summary) -> None:
        self.stored = stored
        self.opening = self.latest = opening
        self.project = opening.project
        self.blocked = False
        self.search = ""
        self.whole = self.listing = self.new_listing()
        self.new_above = self.new_below = 0
        self.drawn_id = 0  # The newest entry that was drawn with no filter on.

    def which(self) -> Filter:
        words = self.search.casefold().split()
        return Filter(project=self.project, kinds=["blocked"] if self.blocked else [], words=words)

    def new_listing(self) -> Listing:
        return Listing(Matches(self.stored, self.which()), self.latest.newest_id)

    def narrow(self, blocked: bool, search: str) -> None:
        """Start at the top of a filtered list, or go back to the place in the whole one."""
        self.blocked, self.search = blocked, search
        if self.which() == self.whole.matches.which:
            self.listing = self.whole
        elif self.which() != self.listing.matches.which:
            self.listing = self.new_listing()

    def refresh(self, latest: Summary) -> None:
        if latest.newest_id != self.latest.newest_id:
            self.whole.matches.forget()
            self.listing.matches.forget()
        self.latest = latest

    def count_out_of_sight(self) -> None:
        listing, which, ids = self.listing, self.which(), self.listing.ids_shown()
        self.new_above = self.new_below = 0
        if listing.place:
            self.new_above = self.stored.count(which, above=max([listing.shown_id, *ids]))
        if ids and not which.words:  # A search would have to run to the end, at every key.
            self.new_below = self.stored.count(replace(which, new=True), below=ids[-1])

    def next_to_read(self, open_ids: Iterable[int], below: int) -> int:
        """Return the first entry below an id that is open or a new report, or else 0."""
        which, matches = self.which(), self.listing.matches
        reports = replace(which, new=True, kinds=which.kinds or ["done", "blocked"])
        lower = sorted((each for each in open_ids if 0 < each < below), reverse=True)
        first_open = next((each for each in lower if matches.nearest(each) == each), 0)
        return max([first_open, *self.stored.ids(reports, below, limit=1)])

    def note_drawn(self) -> None:
        ids = self.listing.ids_shown()
        self.listing.shown_id = max([self.listing.shown_id, *ids])
        if self.listing is self.whole:
            self.drawn_id = max([self.drawn_id, *ids])


def terminal_of(process: str) -> str:
    """Return the terminal of a live process, such as `pts/4`. A daemon's is `?` or `??`."""
    return clean(output_of("ps", "-o", "tty=", "-p", pid_of(process))).strip("?")


def show_pane(terminal: str) -> bool:
    """Go to the pane that has this terminal, if the reader's own tmux has one."""
    if not os.environ.get("TMUX"):
        return False
    for line in output_of("tmux", "list-panes", "-a", "-F", "#{pane_id} #{pane_tty}").splitlines():
        pane, _, device = line.partition(" ")
        if device == f"/dev/{terminal}" and pane != os.environ.get("TMUX_PANE"):
            for command in ("select-window", "select-pane", "switch-client"):
                output_of("tmux", command, "-t", pane)
            return True
    return False


def resume_commands(conversation: Conversation) -> list[str]:
    import shlex

    agent = AGENTS.get(conversation.agent)
    if not agent or conversation.session.startswith("-"):
        raise ProgressError("this conversation has no id that can be resumed")
    folder = conversation.folder if os.path.isdir(conversation.folder) else conversation.project
    resume = agent.resume.format(id=shlex.quote(harmless(conversation.session)))
    if conversation.settings:
        value = shlex.quote(harmless(conversation.settings))
        resume = f"{variable_in(agent.folder)}={value} {resume}"
    return [f"cd {shlex.quote(harmless(folder))}", resume]


class Mode(Enum):
    LIST = "a project's entries"
    SEARCH = "the same, while a search is typed"
    CONFIRM = "the same, with the question whether to delete the selected one"
    OVERVIEW = "all the projects"
    HELP = "the keys"
    CLOSED = "nothing"


LIST_MODES = (Mode.LIST, Mode.SEARCH, Mode.CONFIRM)


class Reader:
    """All that the reader knows. `poll` and `press` change it, and `arrange` makes it drawable."""

    def __init__(self, journal: Journal, opening: Summary, mode: Mode) -> None:
        self.journal = journal
        self.mode = self.mode_before_help = mode
        self.visit = Visit(journal.entries, opening)
        self.terminal = Size(width=0, height=0)
        self.size = self.terminal  # Of the list, the overview or the help.
        self.now = 0
        self.revision: object = None
        self.summaries: list[Summary] = []
        self.live: list[Thread] = []  # Those that go on, and are looked at again and again.
        self.left_open: list[Entry] = []  # In the rest.
        self.tagged: list[Entry] = []  # All that is open, in any project.
        self.waits: dict[str, list[Entry]] = {}  # By project.
        self.off: set[str] = set()
        self.evidence: dict[str, Evidence] = {}
        self.has_faults = False
        self.choices: list[Choice] = []
        self.overview, self.help = Menu(), Menu()
        self.doomed: Entry | None = None  # The entry that CONFIRM asks about.
        self.notice = ""  # Shown until the next key.
        self.commands: list[str] = []  # Likewise.
        self.trouble = ""  # Shown until the journal answers again.

    # --- Keeping up

    def poll(self, now: int) -> bool:
        """Take in what has changed. Return whether the screen may have to change."""
        before = self.outlook()
        self.now = now
        try:
            revision = self.journal.revision()
            if revision != self.revision:
                self.refresh()
            self.look(has_changed=revision != self.revision)
            self.revision, self.trouble = revision, ""
        except ProgressError as error:
            self.revision, self.trouble = None, str(error)
        self.has_faults = bool(disk_fault(self.journal.home)) or any(
            faults_of(AGENTS[name], self.journal.home, evidence)
            or (evidence.is_wired and launcher_is_gone())
            for name, evidence in self.evidence.items()
        )
        return before != self.outlook()

    def outlook(self) -> object:
        ages = self.now // (10 * SECOND)
        return self.revision, self.tagged, self.trouble, self.has_faults, ages

    def refresh(self) -> None:
        journal = self.journal
        with journal.reading():
            self.summaries = journal.entries.summaries(EVERYWHERE)
            threads = journal.conversations.threads(EVERYWHERE)
            self.off = journal.switches.off()
            on = filter(journal.switches.is_on, AGENTS)
            self.evidence = {name: journal.switches.evidence(name) for name in on}
            self.visit.refresh(journal.entries.summary(self.visit.project))
        self.live = [each for each in threads if not is_over(each.conversation, self.now)]
        over = (each for each in threads if is_over(each.conversation, self.now))
        self.left_open = still_open(over, self.now)

    def look(self, has_changed: bool) -> None:
        tagged = still_open(self.live, self.now) + self.left_open
        if tagged == self.tagged and not has_changed:
            return
        self.tagged, self.waits = tagged, {}
        for entry in waits_among(tagged):
            self.waits.setdefault(entry.project, []).append(entry)
        if self.mode in (Mode.OVERVIEW, Mode.HELP):  # The help may lead back to the overview.
            self.list_choices(self.chosen())

    def waits_in(self, project: str) -> list[Entry]:
        return self.waits.get(project, [])

    def list_choices(self, chosen: Choice | None) -> None:
        stored, ids = self.journal.entries, []
        with self.journal.reading():
            for summary in self.summaries:
                which = Filter(project=summary.project, kinds=["done"], new=True)
                ids += stored.ids(which, below=MAX_ID, limit=3)
            self.choices = overview_of(self.summaries, self.tagged, stored.with_ids(ids))
        wanted = chosen and chosen.key()
        places = (place for place, choice in enumerate(self.choices) if choice.key() == wanted)
        self.overview.index = next(places, self.overview.index)
        self.overview.arrange(len(self.choices), self.size.height)

    def chosen(self) -> Choice | None:
        return self.choices[self.overview.index] if self.choices else None

    def waits_shown(self) -> list[Entry]:
        """Return those that stand under the header: three at most, and fewer in a low window."""
        room = min(3, (self.terminal.height - 6) // 4) if self.mode in LIST_MODES else 0
        return self.waits_in(self.visit.project)[: max(0, room)]

    def arrange(self, terminal: Size) -> None:
        """Load and lay out what is to be drawn in a terminal of this size."""
        is_resized, self.terminal = terminal != self.terminal, terminal
        self.size = size = body_size(terminal, len(self.waits_shown()))
        self.overview.arrange(len(self.choices), size.height)
        if self.mode is Mode.HELP:
            self.help.arrange(len(help_lines(size.width)) - size.height + 1, height=1)
        if self.mode not in LIST_MODES:
            return
        listing = self.visit.listing
        self.arrange_list()
        if is_resized and listing.rows:
            listing.select(listing.selected_id)
            self.arrange_list()

    def arrange_list(self) -> None:
        visit, listing = self.visit, self.visit.listing
        with self.noting_trouble():
            listing.load(visit.latest.newest_id, self.size.height)
        by_id = {entry.id: entry for entry in self.tagged}
        entries = [by_id.get(entry.id, entry) for entry in listing.entries]
        rows = rows_of(entries, visit.opening, self.size.width, self.now)
        listing.arrange(rows, self.size.height)
        with self.noting_trouble():
            visit.count_out_of_sight()

    @contextmanager
    def noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except ProgressError as error:
            self.trouble = str(error)

    def note_drawn(self) -> None:
        if self.mode in LIST_MODES:
            self.visit.note_drawn()

    # --- Keys

    def press(self, key: str) -> None:
        self.notice, self.commands = "", []
        try:
            if self.mode is Mode.CONFIRM:
                self.answer(key)
            elif self.mode is Mode.SEARCH:
                self.type(key)
            else:
                for names, _, action in KEYS:
                    if key.replace(" ", "Space") in names.split():
                        action(self)
        except ProgressError as error:
            self.notice = str(error)

    def mover(self) -> Listing | Menu:
        menus = {Mode.HELP: self.help, Mode.OVERVIEW: self.overview}
        return menus.get(self.mode) or self.visit.listing

    def page(self, share: float) -> None:
        rows = max(1, int(self.size.height * abs(share)))
        self.mover().scroll(rows if share > 0 else -rows)

    def next_open(self) -> None:
        """Go down to the next open entry or new report, and from the last round to the first."""
        if self.mode is Mode.OVERVIEW:
            places = [place for place, choice in enumerate(self.choices) if choice.entry]
            later = [place for place in places if place > self.overview.index]
            self.overview.index = [*later, *places, self.overview.index][0]
        elif self.mode is Mode.LIST:
            visit, listing = self.visit, self.visit.listing
            ids = [entry.id for entry in self.tagged if entry.project == visit.project]
            onward = visit.next_to_read(ids, below=listing.selected_id)
            target = onward or visit.next_to_read(ids, below=MAX_ID)
            dialogs = [entry for entry in self.waits_in(visit.project) if not entry.id]
            if target:
                listing.select(target)
            if dialogs and not onward and listing is visit.whole:  # Only the overview lists those.
                self.show_overview(Choice(summary=visit.opening, entry=dialogs[0]))
            elif not target:
                raise ProgressError("nothing here is open or new")

    def toggle_blocked(self) -> None:
        if self.mode is Mode.LIST:
            self.visit.narrow(not self.visit.blocked, self.visit.search)

    def start_search(self) -> None:
        if self.mode is Mode.LIST:
            self.mode = Mode.SEARCH

    def type(self, key: str) -> None:
        search = self.visit.search
        if key in ("Esc", "^U"):
            search = ""
        elif key == "Backspace":
            search = search[:-1]
        elif key == "^W":
            search = search[: search.rstrip().rfind(" ") + 1]
        elif len(key) == 1 and len(search) < 200:
            search += harmless(key)
        self.visit.narrow(self.visit.blocked, search)
        if key in ("Enter", "Esc"):
            self.mode = Mode.LIST

    def back(self) -> None:
        if self.mode is Mode.HELP:
            self.toggle_help()
        elif self.mode is Mode.OVERVIEW:
            self.mode = Mode.LIST
        else:
            self.visit.narrow(self.visit.blocked, search="")

    def selection_in_view(self) -> Entry | None:
        listing = self.visit.listing
        if self.mode is not Mode.LIST or not listing.rows:
            return None
        listing.select(listing.selected_id)
        self.arrange_list()
        return next((entry for entry in listing.entries if entry.id == listing.selected_id), None)

    def ask_to_delete(self) -> None:
        self.doomed = self.selection_in_view()
        if self.doomed:
            self.mode = Mode.CONFIRM

    def answer(self, key: str) -> None:
        self.mode = Mode.LIST
        if self.doomed and key in ("y", "Y"):
            with self.patient_journal() as journal:
                # In a journal that was put in this one's place, the same id is another entry.
                stored = journal.entries.with_ids([self.doomed.id])
                if [entry.created_ms for entry in stored] != [self.doomed.created_ms]:
                    raise ProgressError("that entry is gone already")
                journal.delete(self.visit.project, [self.doomed.id])
            self.notice = "Deleted."

    def patient_journal(self) -> AbstractContextManager[Journal]:
        """A change is worth a longer wait for a lock than a key is."""
        return closing(Journal(self.journal.home, wait=5))

    def toggle_overview(self) -> None:
        if self.mode is Mode.OVERVIEW:
            self.mode = Mode.LIST
        else:
            self.show_overview(Choice(summary=self.visit.opening))

    def show_overview(self, chosen: Choice) -> None:
        self.list_choices(chosen)
        self.mode = Mode.OVERVIEW

    def enter(self) -> None:
        choice = self.chosen() if self.mode is Mode.OVERVIEW else None
        entry = choice.entry if choice else self.selection_in_view()
        conversation = self.journal.conversations.of_entry(entry) if entry else None
        if choice and not (conversation and entry and entry.tag in ("waiting", "working")):
            self.open_choice(choice)
        elif conversation:
            self.go_to(conversation)
        elif entry:
            raise ProgressError("this entry has no conversation to go back to")

    def go_to(self, conversation: Conversation) -> None:
        is_running = is_alive(conversation.process)
        terminal = terminal_of(conversation.process) if is_running else ""
        if not terminal:
            self.commands = resume_commands(conversation)
            if is_running is None:
                is_running = not is_over(conversation, self.now)
            warning = "It may still be running. " if is_running else ""
            self.notice = warning + "To resume it, run:"
        elif not show_pane(terminal):
            self.notice = f"Still open on {terminal}, in {short_path(conversation.folder)}"

    def open_choice(self, choice: Choice) -> None:
        if choice.summary.project != self.visit.project:
            self.end_visit()
            entries = self.journal.entries
            self.visit = Visit(entries, entries.summary(choice.summary.project))
            self.revision = None
        self.mode = Mode.LIST
        if choice.entry:
            self.visit.narrow(blocked=False, search="")
            self.arrange_list()
            self.visit.listing.select(choice.entry.id)

    def toggle_help(self) -> None:
        if self.mode is Mode.HELP:
            self.mode = self.mode_before_help
        else:
            self.mode_before_help = self.mode
            self.mode = Mode.HELP
            self.help = Menu()

    def quit(self) -> None:
        self.mode = self.mode_before_help if self.mode is Mode.HELP else Mode.CLOSED

    def end_visit(self) -> None:
        if self.visit.drawn_id:
            with self.patient_journal() as journal:
                journal.entries.end_visit(self.visit.project, self.visit.drawn_id)


# The names of the keys, of which the help shows two; what they do, in words and in code.
KEYS: Sequence[tuple[str, str, Callable[[Reader], None]]] = (
    ("j Down ^N", "next entry", lambda reader: reader.mover().step(1)),
    ("k Up ^P", "previous entry", lambda reader: reader.mover().step(-1)),
    ("Space PgDn f ^F", "a page down", lambda reader: reader.page(1)),
    ("b PgUp ^B", "a page up", lambda reader: reader.page(-1)),
    ("^D", "half a page down", lambda reader: reader.page(0.5)),
    ("^U", "half a page up", lambda reader: reader.page(-0.5)),
    ("g Home", "the newest entry", lambda reader: reader.mover().jump(to_end=False)),
    ("G End", "the oldest entry", lambda reader: reader.mover().jump(to_end=True)),
    ("w", "the next entry that is open, or a new report", Reader.next_open),
    ("Enter", "go to the entry's conversation, or open the project", Reader.enter),
    ("p", "all projects, and what is open or new in them", Reader.toggle_overview),
    ("B", "blocked only, on or off", Reader.toggle_blocked),
    ("/", "search kind, text, step, agent and worktree", Reader.start_search),
    ("Esc", "undo the search, or go back", Reader.back),
    ("x", "delete the entry for good; y confirms", Reader.ask_to_delete),
    ("?", "this help", Reader.toggle_help),
    ("q ^C", "close, and mark as read up to the newest entry shown", Reader.quit),
)


def help_lines(width: int) -> list[Line]:
    lines = []
    for names, meaning, _ in KEYS:
        label = "  ".join(names.split()[:2])
        for part in wrap(meaning, max(10, width - 13)):
            lines.append([(label.ljust(13), "strong"), (part, "plain")])
            label = ""
    return lines


# === Screen: the reader's state as lines. Nothing here changes it, or reads the journal. =========

HOW_TO_FILL = (
    "Nothing here yet.",
    "",
    "Run `progress setup` once, then start a coding agent in this project. What it sets out to "
    "do, finishes or needs from you shows up here.",
    "",
    'To try it now, from another shell: progress report done "It works."',
)


def screen(reader: Reader) -> list[Line]:
    terminal, width, height = reader.terminal, reader.size.width, reader.size.height

    def marked(line: Line, is_selected: bool = False) -> Line:
        if terminal.width <= 2:
            return line
        return [("▌" if is_selected else " ", "plain"), *line]

    lines = [marked(header(reader, width))] if terminal.height > 2 else []
    lines += map(marked, brief_lines(reader.waits_shown(), width, reader.now))
    if terminal.height >= SPACIOUS:
        lines.append(marked(day_above(reader)))
    shown = [marked(line, is_selected) for line, is_selected in body(reader)][:height]
    lines += shown + [[] for _ in range(terminal.height - len(lines) - len(shown))]
    bottom = [marked(line) for line in message(reader, width)][: max(1, terminal.height // 2)]
    if reader.commands:
        bottom = command_lines(reader.notice, reader.commands, terminal.width)[-terminal.height :]
    elif not bottom and terminal.height > 1:
        bottom = [marked(footer(reader, width))]
    return lines[: terminal.height - len(bottom)] + bottom


class Hint(Record):
    """A part of the header or the footer. Where room is short, those of low rank give way."""

    rank: int
    line: Line


def hint(rank: int, text: str, style: str = "muted") -> Hint:
    return Hint(rank=rank, line=[(text, style)])


def fitted(hints: Sequence[Hint], width: int) -> Line:
    kept = list(hints)
    while len(kept) > 1 and sum(line_width(each.line) + 3 for each in kept) - 3 > width:
        kept.remove(min(kept, key=lambda each: each.rank))
    return joined([each.line for each in kept], "   ")


def tally(new: int, waiting: int) -> Line:
    return counts(new, waiting) or [("nothing new", "muted")]


def header(reader: Reader, width: int) -> Line:
    visit, hints = reader.visit, []
    if reader.mode is Mode.HELP:
        return [("Keys", "strong")]
    if EVERYONE in reader.off:
        hints.append(hint(5, "collection off", "no result"))
    elif reader.off:
        hints.append(hint(1, harmless(f"off for {', '.join(sorted(reader.off))}")))
    if reader.mode is Mode.OVERVIEW:
        title = "Projects"
        waiting = sum(map(len, reader.waits.values()))
        totals = tally(sum(each.new for each in reader.summaries), waiting)
    else:
        title = short_path(visit.project)
        totals = tally(visit.latest.new, len(reader.waits_in(visit.project)))
        if visit.new_above:
            hints.append(hint(4, f"↑ {visit.new_above} above", "strong"))
    hints.append(Hint(rank=3, line=totals))
    if reader.mode is not Mode.OVERVIEW:
        label = "Blocked only" if width >= ROOMY else "Blocked"
        checked = hint(6, f"[x] {label}", "strong")
        hints.append(checked if visit.blocked else hint(2, f"[ ] {label}"))
    right = fitted(hints, width - min(cells(os.path.basename(title)) + 2, 16) - 2)
    left = [(shorten_start(title, max(1, width - line_width(right) - 2)), "strong")]
    return padded(left, max(width - line_width(right), line_width(left) + 1)) + right


def day_above(reader: Reader) -> Line:
    """Return the heading that has scrolled out of sight."""
    rows = reader.visit.listing.visible() if reader.mode in LIST_MODES else []
    return [(rows[0].day, "strong")] if rows else []


def footer(reader: Reader, width: int) -> Line:
    visit = reader.visit
    if reader.mode is Mode.HELP:
        return fitted([hint(1, "j/k scroll"), hint(2, "q back")], width)
    hints = []
    if reader.mode is Mode.OVERVIEW:
        below = len(reader.choices) - reader.overview.offset - reader.size.height
        if below > 0:
            hints.append(hint(6, f"↓ {below} more", "strong"))
        hints += [hint(1, "j/k move"), hint(2, "w next open"), hint(5, "Enter go there")]
        hints.append(hint(3, "Esc back"))
    else:
        if visit.search.strip():
            search = shorten("/" + visit.search, max(8, width // 3))
            hints.append(hint(9, search, "strong"))
            hints.append(hint(5, "Esc undo"))
        if visit.new_below:
            hints.append(hint(6, f"↓ {visit.new_below} new", "strong"))
        hints += [hint(1, "j/k move"), hint(4, "w next open"), hint(2, "Enter go to agent")]
        hints += [hint(2, "B blocked only"), hint(0, "/ search"), hint(0, "x delete")]
        elsewhere = sum(len(waits) for path, waits in reader.waits.items() if path != visit.project)
        if elsewhere:
            hints.append(hint(8, f"p projects ({elsewhere} waiting)", "urgent"))
        else:
            hints.append(hint(3, "p projects"))
    if reader.has_faults:
        hints.append(hint(7, "! run progress status", "no result"))
    return fitted([*hints, hint(10, "? help"), hint(4, "q")], width)


def message(reader: Reader, width: int) -> list[Line]:
    """Return what takes the footer's place: a question, a notice, or the search being typed."""
    if reader.mode is Mode.CONFIRM and reader.doomed:
        about = shorten(reader.doomed.text, max(8, width - 24))
        question = f'Delete "{about}" for good? y/n' if width >= 32 else "Delete? y/n"
        return [[(question, "strong")]]
    if reader.mode is Mode.SEARCH:
        return [[(shorten_start("/" + reader.visit.search, width - 1), "plain"), (" ", "cursor")]]
    path = reader.journal.path
    text = harmless((reader.notice or reader.trouble).replace(path, short_path(path)))
    return [[(part, "strong")] for part in wrap(sentence(text), width)]


def command_lines(heading: str, commands: Sequence[str], width: int) -> list[Line]:
    """Lay out commands to be copied. Lines break after `&&`, or else at the terminal's edge."""
    whole = " " + " && ".join(commands)
    texts = [whole] if cells(whole) < width else whole.replace(" && ", " &&\n ", 1).split("\n")
    lines: list[Line] = [[], *([(" " + part, "muted")] for part in wrap(heading, width - 1))]
    for text in texts:
        while text:
            part = clip(text, width) or text[0]
            lines.append([(part, "strong")])
            text = text[len(part) :]
    return lines


def body(reader: Reader) -> list[tuple[Line, bool]]:
    """Return each line, and whether it is selected."""
    listing, width = reader.visit.listing, reader.size.width
    if reader.mode is Mode.HELP:
        return [(line, False) for line in help_lines(width)[reader.help.index :]]
    if reader.mode is Mode.OVERVIEW and reader.choices:
        menu = reader.overview
        lines = overview_lines(reader, reader.choices[menu.offset :][: reader.size.height])
        return [(line, place == menu.index) for place, line in enumerate(lines, menu.offset)]
    if reader.mode in LIST_MODES and (listing.rows or reader.trouble):
        return [(row.line, row.entry_id == listing.selected_id) for row in listing.visible()]
    parts = [part for text in why_empty(reader) for part in wrap(text, min(width, 72)) or [""]]
    return [([(part, "plain")], False) for part in parts]


def why_empty(reader: Reader) -> Sequence[str]:
    if not (reader.summaries or reader.waits):
        return [] if reader.trouble else HOW_TO_FILL
    if reader.visit.search.strip():
        return ["No entry matches."]
    if reader.visit.blocked:
        return ["Nothing is blocked."]
    return ["No entries in this project. Press p for the others."]


def overview_lines(reader: Reader, choices: Sequence[Choice]) -> list[Line]:
    width, now = reader.size.width, reader.now
    summaries = [choice.summary for choice in reader.choices if not choice.entry]
    tallies = {s.project: tally(s.new, len(reader.waits_in(s.project))) for s in summaries}
    tally_width = max(map(line_width, tallies.values()))
    longest_path = max(cells(short_path(path)) for path in tallies)
    path_width = min(longest_path, max(8, width - tally_width - 3))

    def project_line(summary: Summary) -> Line:
        path = shorten_start(short_path(summary.project), path_width)
        line = padded([(path, "strong")], path_width + 3) + tallies[summary.project]
        dated = padded(line, path_width + tally_width + 6)
        dated.append((when(summary.newest_ms, now), "muted"))
        return dated if summary.newest_ms and line_width(dated) <= width else line

    briefs = iter(brief_lines([choice.entry for choice in choices if choice.entry], width, now))
    return [next(briefs) if choice.entry else project_line(choice.summary) for choice in choices]


# === Terminal: curses. ===========================================================================

# Each key's name in curses, and then what terminals send for it that terminfo may not list.
SPECIAL_KEYS = {
    "Enter": ("KEY_ENTER", "^J", "^M"),
    "Backspace": ("KEY_BACKSPACE", "^H", "^?"),
    "Up": ("KEY_UP", "A"),
    "Down": ("KEY_DOWN", "B"),
    "Home": ("KEY_HOME", "H", "1~", "7~"),
    "End": ("KEY_END", "F", "4~", "8~"),
    "PgUp": ("KEY_PPAGE", "5~"),
    "PgDn": ("KEY_NPAGE", "6~"),
}
KEY_NAMES = {sent: name for name, ways in SPECIAL_KEYS.items() for sent in ways}
PLAIN_SIGNS = str.maketrans("─▌·•↑↓…", "->-*^v~")
EMOJI_SEQUENCE_PART = "[\u200d\ufe0f\U0001f3fb-\U0001f3ff]"
RED, GREEN, MAGENTA, CYAN = 1, 2, 5, 6  # As curses and ANSI number them. Yellow fades on white.
COLOURS = {
    "blocked": RED,
    "urgent": RED,
    "waiting": RED,
    "done": GREEN,
    "no result": MAGENTA,
    "label": CYAN,
}


def coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class NoScreenError(Exception):
    """Curses cannot drive this terminal."""


def choose_terminal_type() -> None:
    """Fall back on xterm's description, which any terminal of today understands."""
    import curses

    try:
        curses.setupterm()
    except curses.error:  # Terminfo lacks it, as is common over ssh.
        os.environ["TERM"] = "xterm-256color"
        return
    if not curses.tigetstr("cup"):
        raise NoScreenError("the terminal cannot move its cursor")
    if sys.platform == "darwin" and curses.tigetstr("rep"):  # Apple's curses repeats only one byte.
        os.environ["TERM"] = "xterm-256color"


class Terminal:
    """The screen and the keys."""

    def __init__(self) -> None:
        import codecs
        import locale

        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "")
        os.environ.setdefault("ESCDELAY", "25")
        for stale in ("LINES", "COLUMNS"):  # Curses would believe them after a resize too.
            os.environ.pop(stale, None)
        try:
            import curses

            choose_terminal_type()
            self.window = curses.initscr()
        except Exception as error:  # With no curses to import, there is no curses.error to name.
            raise NoScreenError(error) from None
        self.curses = curses
        self.painted: Sequence[Line] = ()
        self.decoder = codecs.getincrementaldecoder(self.window.encoding)("ignore")
        curses.noecho()
        curses.cbreak()
        self.window.keypad(True)
        with suppress(curses.error):
            curses.curs_set(0)
        self.styles = self.make_styles()

    def make_styles(self) -> dict[str, int]:
        curses = self.curses
        styles = dict.fromkeys(("strong", "urgent", "working", "no result"), curses.A_BOLD)
        styles.update(muted=curses.A_DIM, label=curses.A_DIM, cursor=curses.A_REVERSE)
        styles["waiting"] = curses.A_BOLD | curses.A_REVERSE
        if coloured():
            with suppress(curses.error, ValueError):
                curses.start_color()
                curses.use_default_colors()
                for style, colour in COLOURS.items():
                    curses.init_pair(colour, colour, -1)
                    styles[style] = styles.get(style, 0) & ~curses.A_DIM | curses.color_pair(colour)
        return styles

    def size(self) -> Size:
        height, width = self.window.getmaxyx()
        return Size(width=width, height=height)

    def paint(self, lines: Sequence[Line]) -> None:
        width, encoding = self.size().width, self.window.encoding
        self.window.erase()
        for y, line in enumerate(lines):
            x = 0
            for text, style in line:
                part = clip(text, width - x)
                if "utf" not in encoding.lower():
                    part = part.translate(PLAIN_SIGNS)
                # Given a str, curses drops an accent or a joiner that follows a wide character.
                data: Any = part.encode(encoding, "replace")
                with suppress(self.curses.error):  # It raises after writing the last cell.
                    self.window.addstr(y, x, data, self.styles.get(style, 0))
                x += cells(text)
        # Terminals differ on the width of an emoji sequence, so never patch a line that has one.
        for y, (line, before) in enumerate(zip(lines, self.painted)):
            signs = "".join(text for text, _ in before + line)
            if line != before and not signs.isascii() and re.search(EMOJI_SEQUENCE_PART, signs):
                self.window.redrawln(y, 1)
        self.painted = lines
        self.window.refresh()

    def key(self, wait_ms: int) -> str | None:
        """Return a character or a key's name; '' for any other event; None if nothing came."""
        self.window.timeout(wait_ms)
        code = self.window.getch()
        if code < 0:
            return None
        if code == 27:
            return self.after_escape()
        if code == 12:
            self.window.clearok(True)  # ^L repaints, as everywhere.
        if 32 <= code <= 255 and code != 127:
            return self.decoder.decode(bytes([code]))
        name = self.curses.keyname(code).decode()
        return KEY_NAMES.get(name, name if code < 32 else "")

    def after_escape(self) -> str:
        """Read an unlisted key to its end, so that its letters are not taken for commands."""
        self.window.timeout(0)
        code = self.window.getch()
        if code not in (ord("["), ord("O")):
            if code >= 0:
                self.curses.ungetch(code)
            return "Esc"
        sequence = ""
        for code in iter(self.window.getch, -1):
            sequence += chr(code)
            if code >= ord("@"):
                break
        return KEY_NAMES.get(sequence, "")

    def close(self) -> None:
        with suppress(self.curses.error):
            self.curses.endwin()


def read_in_terminal(reader: Reader) -> None:
    signals: list[int] = []
    with closing(Terminal()) as terminal:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: signals.append(number))
        key = None
        while reader.mode is not Mode.CLOSED and not signals and os.isatty(0):
            if reader.poll(now_ms()) or key is not None:
                reader.arrange(terminal.size())
                terminal.paint(screen(reader))
                reader.note_drawn()
            key = terminal.key(wait_ms=500)
            if key:
                reader.press(key)
    if reader.mode is Mode.CLOSED or set(signals) == {signal.SIGINT}:
        reader.end_visit()


# === Command line: the commands. =================================================================

ABOUT = """\
What happened in this project while you were not watching? Coding agents report
`done` or `blocked`, Progress records the `intent:` with which they open a task,
and you read it all, newest first, down to your last visit.

  progress setup    once, to wire the agents that you have installed
  progress          in a project, to read it (? shows the keys)
  progress --all    to see who is waiting for you in any project
"""
FOR_OTHER_CLIENTS = """\
For another MCP client, paste this into its settings. Editors fill in
${workspaceFolder}; elsewhere, put the project's folder in its place.
"""
NOT_ON_WINDOWS = "Agents cannot be wired on Windows; run them and Progress in WSL"
ANSI_STYLES = {"muted": 2, "working": 1, **{name: 30 + colour for name, colour in COLOURS.items()}}


def warn(message: str) -> None:
    print(f"progress: {harmless(message)}", file=sys.stderr)


def project_to_read(args: Args, journal: Journal) -> str:
    """Unlike a project to write to, this one may have lost its folder, or its own `.git`."""
    given = args.folder
    if args.all:
        return EVERYWHERE
    if given and (os.path.isabs(given) or not os.path.isdir(given)):
        names = (storable(given), storable(os.path.realpath(given)))
        for summary in journal.entries.summaries(EVERYWHERE):
            if summary.project in names or harmless(summary.project) == given:
                return summary.project
    return find_project(start_folder(given)).path


# --- Reading


def newest_first(journal: Journal, which: Filter, limit: int) -> Iterator[Entry]:
    """Read a page at a time, so that a stalled pipe holds no lock."""
    below = MAX_ID
    while True:
        ids = journal.entries.ids(which, below, min(limit, 500))
        if not ids:
            return
        yield from journal.entries.with_ids(ids)
        below = ids[-1]


def entries_to_list(args: Args, journal: Journal, project: str) -> Iterable[Entry]:
    from heapq import merge

    kinds, tagged = ["blocked"] if args.blocked else [], open_entries(journal, project)
    if args.open:
        wanted = [entry for entry in tagged if entry.is_new or not args.new]
        wanted = [entry for entry in wanted if entry.kind == "blocked" or not args.blocked]
        return sorted(wanted, key=lambda entry: (entry.id or MAX_ID, entry.tagged_ms), reverse=True)
    streams = [
        newest_first(journal, Filter(project=summary.project, kinds=kinds, new=args.new), args.n)
        for summary in journal.entries.summaries(project)
    ]
    by_id = {entry.id: entry for entry in tagged}
    return (by_id.get(entry.id, entry) for entry in merge(*streams, key=lambda entry: -entry.id))


def list_line(entry: Entry, digits: int, with_project: bool) -> Line:
    line = [(f"{entry.id or '-':<{digits}}  {full_time(entry.created_ms)}  ", "plain")]
    if with_project:
        line.append((f"{harmless(entry.project)}  ", "plain"))
    line.append((f"{entry.kind:<7}  {entry.text}", text_style(entry)))
    line.append((f"  [{dotted(entry.step, entry.agent, entry.worktree)}]", "label"))
    if entry.tag:
        line += [("  ", "plain"), (entry.tag, entry.tag)]
    return line


def print_line(line: Line, styles: Mapping[str, int]) -> None:
    pieces = [
        f"\x1b[{styles[name]}m{text}\x1b[0m" if name in styles else text for text, name in line
    ]
    sys.stdout.write("".join(pieces) + "\n")


def run_list(args: Args, journal: Journal) -> None:
    project = project_to_read(args, journal)
    summaries = journal.entries.summaries(project)
    styles = ANSI_STYLES if coloured() else {}
    digits = len(str(max((summary.newest_id for summary in summaries), default=0)))
    last_visit = summaries[0] if summaries and project and sys.stdout.isatty() else None
    is_empty = True
    for entry in islice(entries_to_list(args, journal, project), min(args.n, sys.maxsize)):
        if last_visit and last_visit.visited_ms and 0 < entry.id <= last_visit.seen_id:
            print_line([(divider(last_visit.visited_ms, now_ms(), 60), "muted")], styles)
            last_visit = None
        print_line(list_line(entry, digits, with_project=project == EVERYWHERE), styles)
        is_empty = False
    if is_empty and args.n and sys.stdout.isatty():
        sorts = [sort for sort in ("new", "open", "blocked") if getattr(args, sort)]
        warn(f"no {' '.join([*sorts, 'entries'])} in {short_path(project) or 'any project'}")


def run_reader(args: Args, journal: Journal) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        run_list(args, journal)
        return
    here = project_to_read(replace(args, all=False), journal)
    opening = journal.entries.summary(here)
    is_elsewhere = not opening.newest_id and (
        journal.entries.summaries(EVERYWHERE) or open_entries(journal, EVERYWHERE)
    )
    mode = Mode.OVERVIEW if args.all or is_elsewhere else Mode.LIST
    try:
        with closing(Journal(journal.home, wait=0.25)) as quick:  # Keys must work under a lock.
            read_in_terminal(Reader(quick, opening, mode))
    except NoScreenError as error:
        warn(f"the reader cannot start ({error}), so this is what is new")
        run_list(replace(args, new=True), journal)
        sys.stdout.flush()
        if opening.newest_id and not args.all:
            journal.entries.end_visit(here, opening.newest_id)


def run_bell(args: Args, journal: Journal) -> None:
    journal.database.wait = 0.1  # A shell's prompt is waiting for this.
    with suppress(BusyError):
        project = project_to_read(args, journal)
        new = sum(summary.new for summary in journal.entries.summaries(project))
        waiting = len(waits_among(open_entries(journal, project)))
        if new or waiting:
            print_line(counts(new, waiting), styles={})


def run_count(args: Args, journal: Journal) -> None:
    summaries = journal.entries.summaries(project_to_read(args, journal))
    print(sum(summary.new_blocked if args.blocked else summary.new for summary in summaries))


def run_projects(args: Args, journal: Journal) -> None:
    summaries = journal.entries.summaries(EVERYWHERE)
    digits = len(str(max((summary.new for summary in summaries), default=0)))
    for summary in summaries:
        totals = f"{summary.new:>{digits}} new  {summary.new_blocked:>{digits}} blocked"
        print(f"{totals}  {full_time(summary.newest_ms)}  {harmless(summary.project)}")
    if not summaries and sys.stdout.isatty():
        warn("the journal is empty; `progress setup` wires your agents to it")


# --- Writing


def run_delete(args: Args, journal: Journal) -> None:
    ids = sorted(set(args.ids))
    journal.delete(project_to_read(replace(args, all=False), journal), ids)
    print(f"Deleted {len(ids)} {'entry' if len(ids) == 1 else 'entries'}.")


def source_of(args: Args) -> Source:
    return Source(agent=agent_name(args.agent), project=find_project(start_folder(args.folder)))


def run_report(args: Args, journal: Journal) -> None:
    print(journal.report(check_report(vars(args)), source_of(args)))


def run_watch(args: Args, journal: Journal) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # File what was seen, then end.
        signal.signal(number, signal.default_int_handler)
    watch(journal, source_of(args))


def run_serve(args: Args, journal: Journal) -> None:
    if sys.platform != "win32":  # Ctrl-Z on an agent reaches us, with no terminal to give back.
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    Server(journal, args.folder, args.agent).run()


def run_hook(args: Args, journal: Journal) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # An interrupted turn leaves its intent too.
    agent = AGENTS.get(agent_name(args.agent))
    if agent:
        journal.database.wait = HOOK_WAIT
        handle_hook(agent, journal, sys.stdin.buffer)


# --- Switches, status and setup


def run_switch(args: Args, journal: Journal) -> None:
    agent = EVERYONE if args.agent is None else agent_name(args.agent)
    with journal.writing():
        known = sorted({*AGENTS, *journal.entries.latest_by_agent()})
        is_unknown = agent and agent not in known and agent not in journal.switches.off()
        if args.command == "off":
            journal.switches.turn(agent, off=True)
            journal.conversations.end_all(agent)
        elif agent in (EVERYONE, *AGENTS):
            journal.switches.turn(agent, off=False)
        else:  # It has no transcript, so the time does not matter, and the name may be a slip.
            journal.switches.forget(agent)
        still_off = sorted(journal.switches.off()) if args.command == "on" else []
    if agent and EVERYONE in still_off:
        print(f"{agent} is on, but collection is off for all agents until `progress on`.")
    elif still_off and not agent:
        print(f"Collection is on, except for {harmless(', '.join(still_off))}.")
    else:
        print(f"Collection is {args.command} for {agent or 'all agents'}.")
    if is_unknown:
        warn(f"no agent named {agent} has been seen; the known ones are {', '.join(known)}")


class Status(Record):
    """A line of `status`, and the faults under it."""

    name: str
    facts: Sequence[str]
    advice: str = ""
    faults: Sequence[str] = ()


def wiring_in_words(agent: Agent, home: str) -> str:
    if sys.platform == "win32" or not is_installed(agent):
        return ""
    if not wiring_of(agent):
        return "not wired (run `progress setup`)"
    with suppress(SettingsError):
        if not plan(agent, home, remove=False):
            return "wired"
    return "wiring out of date or for another journal (run `progress setup`)"


def agents_status(journal: Journal) -> Iterator[Status]:
    """Tell of each agent that is installed, is off, or has been heard from."""
    off, latest = journal.switches.off(), journal.entries.latest_by_agent()
    switch = "off for all agents, until `progress on`" if EVERYONE in off else "on"
    yield Status(name="collection", facts=[switch])
    for name in dict.fromkeys([*AGENTS, *sorted({*latest, *off} - {EVERYONE})]):
        agent, evidence = AGENTS.get(name), journal.switches.evidence(name)
        wiring = wiring_in_words(agent, journal.home) if agent else ""
        faults = faults_of(agent, journal.home, evidence) if agent else []
        heard_ms = max(evidence.heard_ms, latest.get(name, 0))
        heard = f"last heard from {when(heard_ms, now_ms())}" if heard_ms else "not heard from yet"
        if wiring or name in off or heard_ms or faults:
            facts = ["off" if name in off else "on", wiring, heard]
            is_silent = agent and wiring == "wired" and not heard_ms and name not in off
            advice = f"it needs {agent.oldest} or later; {agent.advice}" if agent else ""
            yield Status(name=name, facts=facts, advice=advice if is_silent else "", faults=faults)


def status_of(journal: Journal) -> Iterator[Status]:
    is_there = os.path.exists(journal.path)
    yield Status(
        name="journal",
        facts=[journal.path + ("" if is_there else " (none yet)")],
        faults=[disk_fault(journal.home), git_fault()],
    )
    if sys.platform == "win32":
        yield Status(name="setup", facts=[NOT_ON_WINDOWS])
    elif os.path.exists(in_launcher("run")) or any(map(wiring_of, AGENTS.values())):
        yield Status(name="launcher", facts=[in_launcher("run")], faults=[launcher_fault()])
    yield from agents_status(journal)


def run_status(args: Args, journal: Journal) -> None:
    for status in status_of(journal):
        print(harmless(f"{status.name:<10}  {', '.join(filter(None, status.facts))}"))
        if status.advice:
            print(f"{'':<10}  if it stays so: {status.advice}")
        for fault in filter(None, status.faults):
            print(f"{'':<10}  ! {fault}")
    journal.check_writable()


def set_up(agent: Agent, args: Args, journal: Journal) -> list[Edit]:
    """Wire or unwire one agent, say so, and return the edits."""
    if not args.remove:
        journal.switches.off()  # A journal that cannot be used stops this before any file changes.
    edits = plan(agent, journal.home, remove=args.remove)
    if not args.dry_run:
        (unwire if args.remove else wire)(agent, journal, edits)
        remove_file(failure_note(journal.home, agent))
    for edit in edits:
        if args.remove:
            verb = "would take Progress out of" if args.dry_run else "took Progress out of"
        elif isinstance(edit.file, OwnFile):
            verb = "would write" if args.dry_run else "wrote"
        else:
            verb = "would add Progress to" if args.dry_run else "added Progress to"
        print(f"{agent.name:<9} {verb} {short_path(edit.path)}", flush=True)
    if not edits:
        print(f"{agent.name:<9} {'not wired' if args.remove else 'already wired'}", flush=True)
    return edits


def set_up_launcher(args: Args, journal: Journal) -> None:
    for path in (journal.home, in_launcher("run"), base_python()):
        if path != storable(path):
            raise ProgressError(f"{storable(path)} is not UTF-8, as settings must be; rename it")
    if not args.dry_run:
        install_launcher()
    verb = "would run" if args.dry_run else "runs"
    print(f"launcher  {short_path(in_launcher('run'))} {verb} {short_path(this_program())}")


def run_setup(args: Args, journal: Journal) -> int:
    names = dict.fromkeys(args.agents) or [a.name for a in AGENTS.values() if is_installed(a)]
    if sys.platform == "win32":
        print(f"{NOT_ON_WINDOWS}.")
    elif not names:
        print(f"Found none of {', '.join(AGENTS)}.")
    if not args.remove and (not names or sys.platform == "win32"):
        print(f"{FOR_OTHER_CLIENTS}\n{snippet(journal.home)}")
        return 0
    if not args.remove:
        set_up_launcher(args, journal)
    status, changed = 0, []
    for agent in (AGENTS[name] for name in names):
        try:
            if set_up(agent, args, journal):
                changed.append(agent)
        except ProgressError as error:
            warn(f"{agent.name}: {error}")
            print(getattr(error, "by_hand", ""), end="", file=sys.stderr)
            status = 1
    if changed and not args.dry_run:
        steps = [agent.next_step for agent in changed if agent.next_step and not args.remove]
        for step in [*steps, "restart any agent that is running"]:
            print(f"Left to you: {step}.")
    if args.remove and not args.dry_run:
        remove_unused_launcher(journal)
    return status


# --- Arguments


class UsageError(ProgressError):
    """The command line itself is wrong."""


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,40}\s*", text):
        raise UsageError(f"{text[:40]!r} is not a whole number")
    return int(text)


def wirable_agent(name: str) -> str:
    if agent_name(name) not in AGENTS:
        raise UsageError(f"{name[:40]!r} is none of {', '.join(AGENTS)}")
    return agent_name(name)


def any_agent(name: str) -> str:
    if not clean(name):
        raise UsageError("the agent's name is blank")
    return name


def build_parser() -> ArgumentParser:
    import argparse

    class Parser(argparse.ArgumentParser):
        def __init__(self, **options: Any) -> None:
            super().__init__(
                allow_abbrev=False,
                # An option may stand before the command too, where a default would overwrite it.
                argument_default=argparse.SUPPRESS,
                # Left to find the width, argparse imports shutil and three compression modules.
                formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=80),
                **options,
            )
            self.add_argument("--home", metavar="DIR", help="the journal's folder")

        def error(self, message: str) -> NoReturn:
            raise UsageError(message)

    def command(name: str, run: Callable[[Args, Journal], object], summary: str) -> ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        return parser

    top = Parser(prog="progress", description=ABOUT)
    top.add_argument("--version", action="version", version=f"progress {__version__}")
    commands = top.add_subparsers(
        dest="command", metavar="[COMMAND]", title="commands", prog="progress"
    )
    listing = command("list", run_list, "print entries, newest first; not a visit")
    bell = command("bell", run_bell, "print `3 new, 1 waiting`, or nothing, for a prompt")
    count = command("count", run_count, "print the number of new entries")
    command("projects", run_projects, "print each project with its new entries, latest first")
    delete = command("delete", run_delete, "delete entries of this project for good")
    report = command("report", run_report, "add an entry, from a script or an agent without MCP")
    watching = command("watch", run_watch, "copy stdin to stdout, and record its `intent:` lines")
    off = command("off", run_switch, "stop collecting, from all agents or from one")
    on = command("on", run_switch, "collect again")
    command("status", run_status, "show the journal, the switches and each agent's wiring")
    setup = command("setup", run_setup, "wire Progress into the installed agents")
    serve = command("serve", run_serve, "run the MCP server on stdin and stdout")
    hook = command("hook", run_hook, "take in an event of an agent's; its hooks call this")

    for parser in (top, listing, bell, count, delete, report, watching, serve):
        about = "use the project that DIR is in"
        parser.add_argument("-C", dest="folder", metavar="DIR", type=os.path.expanduser, help=about)
    for parser in (top, listing, bell, count):
        parser.add_argument("--all", action="store_true", help="in all projects")
    for parser in (listing, count):
        parser.add_argument("--blocked", action="store_true", help="only blocked entries")
    for parser in (report, watching, serve):
        parser.add_argument(
            "--agent", metavar="NAME", help="the name on its entries and its switch"
        )
    for parser in (off, on):
        parser.add_argument("agent", metavar="AGENT", nargs="?", default=None, type=any_agent)
    listing.add_argument("--new", action="store_true", help="only what you have not seen")
    listing.add_argument("--open", action="store_true", help="only waiting, working or no result")
    listing.add_argument("-n", type=whole_number, help="at most N entries")
    delete.add_argument("ids", metavar="ID", nargs="+", type=whole_number, help="as `list` has it")
    report.add_argument("type", metavar="TYPE", help="done or blocked")
    report.add_argument("text", metavar="TEXT", help=f"one sentence, at most {MAX_TEXT} characters")
    report.add_argument("--step", help=f"the larger piece of work, at most {MAX_LABEL} characters")
    setup.add_argument("agents", metavar="AGENT", nargs="*", default=[], type=wirable_agent)
    setup.add_argument("--dry-run", action="store_true", help="only say what would change")
    setup.add_argument(
        "--remove", action="store_true", help="take the wiring out; keep the journal"
    )
    hook.add_argument("agent", metavar="AGENT", help=", ".join(AGENTS))
    return top


def parse_command_line(argv: list[str]) -> Args:
    # The two lines that `setup` registers are known word for word, and argparse takes time to load.
    if len(argv) > 3 and argv == hook_arguments(agent=argv[1], home=argv[-1]):
        return SimpleNamespace(run=run_hook, agent=argv[1], home=argv[-1])
    if len(argv) > 4 and argv == serve_arguments(agent=argv[4], home=argv[-1]):
        return SimpleNamespace(run=run_serve, agent=argv[4], home=argv[-1], folder=".")
    args = SimpleNamespace(
        run=run_reader, command=None, home=None, folder=None, agent=None, n=MAX_ID
    )
    args.all = args.blocked = args.new = args.open = args.dry_run = args.remove = False
    try:
        return build_parser().parse_args(argv, args)
    except UsageError as error:
        if args.command == "hook":
            sys.exit(0)  # Status 2 would block the agent's tool call.
        where = f"progress {args.command}" if args.command else "progress"
        raise UsageError(f"{error}; see `{where} --help`") from None


def main() -> int:
    # Either is None if the shell closed it.
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_RDONLY), closefd=False)
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # This works during a wait for a lock too.
    try:
        try:
            args = parse_command_line(sys.argv[1:])
            with closing(Journal(find_home(args.home))) as journal:
                return args.run(args, journal) or 0
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except ProgressError as error:
        warn(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes stdout again on its way out.
        if isinstance(error, BrokenPipeError):
            return 0
        warn(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
