"""Tests of what a user sees, with real SQLite, git, pipes and pseudo-terminals.

Every test works in a temporary HOME, with a PATH that holds git and no agent. The sections
follow those of progress.py. The few tests that need node, tmux, a shell or root skip without them.
"""

import ast
import contextlib
import fcntl
import itertools
import json
import os
import queue
import random
import re
import resource
import select
import shutil
import signal
import sqlite3
import string
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import unittest
import venv
from datetime import datetime, timezone
from pathlib import Path
from unittest import mock

import progress

try:
    import tomllib
except ImportError:  # Before Python 3.11.
    tomllib = None

FILE = os.path.abspath(progress.__file__)
README = Path(FILE).with_name("README.md")
PROGRAM = [sys.executable, "-I", "-S", "-W", "error"]
PROGRAMS_USED = ("git", "node", "tmux", "ps", "bash", "zsh", "fish", "unshare", "mount")
TOOLS = {name: shutil.which(name) for name in PROGRAMS_USED}
PATIENCE = 30  # Seconds before a test gives up on something that should take a moment.
NOON = 1_798_891_200_000  # 2027-01-02 12:00 UTC
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
needs_linux = unittest.skipUnless(sys.platform == "linux", "needs /proc, or any bytes in a name")
needs_root = unittest.skipUnless(os.geteuid() == 0, "needs root")


def needs(tool):
    return unittest.skipUnless(TOOLS[tool], f"needs {tool}")


# Starts the program from bytecode, as its launcher does, and by the test's clock.
STARTER = """
import os, sys, time
real = time.time_ns
time.time_ns = lambda: real() + int(os.readlink(os.environ["TEST_CLOCK"])) * 10**6
sys.pycache_prefix = os.path.dirname(__file__)
sys.path.insert(0, {folder!r})
from progress import main
sys.exit(main())
"""


def setUpModule():
    folder = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(folder.cleanup)
    Path(folder.name, "__main__.py").write_text(STARTER.format(folder=os.path.dirname(FILE)))
    PROGRAM.append(folder.name)


# === A scratch machine ===========================================================================


class Scratch(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name).resolve()
        self.home = self.folder("home")
        self.project = self.folder("home/shop")
        self.data = self.home / ".config/progress"
        self.file = self.data / "progress.sqlite3"
        (self.folder("bin") / "git").symlink_to(TOOLS["git"])
        environment = {
            "HOME": str(self.home),
            "PATH": str(self.root / "bin"),
            "TZ": "UTC",
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "TEST_CLOCK": str(self.root / "clock"),
        }
        self.addCleanup(time.tzset)
        self.enter(mock.patch.dict(os.environ, environment, clear=True))
        time.tzset()
        self.ahead_ms, real = 0, time.time_ns
        self.enter(mock.patch("time.time_ns", lambda: real() + self.ahead_ms * 10**6))
        self.later(0)
        self.journal = self.enter(contextlib.closing(progress.Journal(str(self.data))))

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def later(self, ms):
        """Move the clock on, here and in every process of the program, running or not."""
        self.ahead_ms += ms
        (self.root / "new clock").symlink_to(str(self.ahead_ms))
        (self.root / "new clock").replace(self.root / "clock")

    def set_clock(self, ms):
        self.later(ms - progress.now_ms())

    def folder(self, name):
        (self.root / name).mkdir(parents=True)
        return self.root / name

    def script(self, name, body):
        path = self.root / name
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def options(self, cwd=None, env=(), **options):
        return {"cwd": cwd or self.project, "env": {**os.environ, **dict(env)}, **options}

    def call(self, *arguments, program=PROGRAM, input="", **options):
        """Run a command, and return its status, stdout and stderr."""
        done = subprocess.run(
            [*program, *map(str, arguments)],
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            timeout=PATIENCE,
            **self.options(**options),
        )
        return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode()

    def ok(self, *arguments, **options):
        status, out, err = self.call(*arguments, **options)
        self.assertEqual((status, err), (0, ""))
        return out

    def fails(self, words, *arguments, status=1, **options):
        result = self.call(*arguments, **options)
        self.assertEqual(result[:2], (status, ""), result)
        self.assertRegex(result[2], r"\Aprogress: [^\n]+\n\Z")
        self.assertIn(words, result[2])

    def start(self, *arguments, program=PROGRAM, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*program, *map(str, arguments)]
        process = self.enter(subprocess.Popen(command, **{**pipes, **self.options(**options)}))
        self.addCleanup(process.kill)
        return process

    def git(self, *arguments):
        settings = ["user.name=test", "user.email=test@example.com", "protocol.file.allow=always"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        path = os.environ["PATH"] + os.pathsep + os.defpath  # `git submodule` needs sed.
        environment = {**os.environ, "PATH": path}
        subprocess.run(command, cwd=self.root, env=environment, check=True, capture_output=True)

    def repository(self, name, *options):
        self.git("init", *options, name)
        self.git("-C", name, "commit", "--allow-empty", "-m", "Start")
        return self.root / name

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.file, timeout=PATIENCE)) as db, db:
            return db.execute(statement, values).fetchall()

    def stored(self, columns="text"):
        rows = self.sql(f"SELECT {columns} FROM entries ORDER BY id") if self.file.exists() else []
        return rows if "," in columns else [row[0] for row in rows]

    def everything_stored(self):
        return b"".join(path.read_bytes() for path in sorted(self.data.iterdir()))

    def add(self, *texts, kind="done", project=None, ms=None, step="", agent="claude", worktree=""):
        """Put entries in the journal directly, with any kind and time."""
        where = progress.Project(path=str(project or self.project), worktree=worktree)
        source = progress.Source(agent=agent, project=where)
        with self.journal.writing():
            for text in texts:
                words = progress.Words(kind=kind, text=text, step=step)
                self.journal.entries.append(words, source, ms or progress.now_ms())

    def visit(self, project=None):
        where = str(project or self.project)
        self.journal.entries.end_visit(where, self.journal.entries.summary(where).newest_id)

    def tags(self):
        """Return the tag of each open entry, by its text."""
        rows = [re.split("  +", line) for line in self.ok("list", "--open", "--all").splitlines()]
        return {text: tag for *_, text, _, tag in rows}

    def new(self):
        """Return the texts of the new entries, oldest first."""
        lines = self.ok("list", "--new", "--all").splitlines()
        return [re.split("  +", line)[4] for line in reversed(lines)]

    def process(self, terminal=None):
        """Start a process that can stand for an agent's, perhaps on a terminal of its own."""
        opening = f"exec 3<>{terminal}; " if terminal else ""
        command = ["/bin/sh", "-c", opening + "echo; read x"]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        process = self.enter(subprocess.Popen(command, start_new_session=True, **pipes))
        process.stdout.readline()
        return process

    @contextlib.contextmanager
    def locked(self):
        with contextlib.closing(sqlite3.connect(self.file, timeout=PATIENCE)) as db:
            db.execute("BEGIN EXCLUSIVE")
            yield

    def eventually(self, check):
        deadline = time.monotonic() + PATIENCE
        while not check():
            self.assertLess(time.monotonic(), deadline, "it did not happen")
            time.sleep(0.01)

    def until_it_opens_the_journal(self, process):
        def has_it_open():
            with contextlib.suppress(OSError):
                return self.file in map(Path.resolve, Path(f"/proc/{process.pid}/fd").iterdir())

        self.eventually(has_it_open)


def random_texts(pieces, count, longest):
    chance = random.Random(2027)
    for _ in range(count):
        yield "".join(chance.choices(pieces, k=chance.randrange(longest)))


# === Entries =====================================================================================

FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
# Put together here, so that no scanner takes this file for a leak.
TOKENS = [
    "sk-" + "a1B2" * 12,
    "sk-proj-" + "a1_-" * 20 + "z",
    "sk-ant-api03-" + "Zz09" * 23,
    "ghp_" + "a1B2" * 9,
    "github_pat_" + "A1_b" * 20,
    "glpat-" + "a1B-" * 5,
    "AKIA" + "A1B2" * 4,
    "AIza" + "a1B2_" * 7,
    "xoxb-" + "1234567890-" * 2 + "aB" * 12,
    "sk_live_" + "a1B2" * 6,
    "eyJ" + "hbGciOiJI.eyJ" + "zdWIiOiIx.SflKxwRJ_SMe",
]

SECRETS = [  # In each, `{}` stands for the secret.
    "DB_PASSWORD={}",
    "AWS_SECRET_ACCESS_KEY={}",
    "SECRET_KEY_BASE={}",
    "STRIPE_KEY={}",
    "export GITHUB_TOKEN='{}'",
    "jdbc:mysql://db/shop?user=app&password={}&ssl=true",
    "Host=db;Pwd={};Port=1",
    '{{"api_key": "{}"}}',
    '{{\\"password\\":\\"{}\\"}}',
    "**Token:** `{}`",
    "<password>{}</password>",
    "x-api-key: {}",
    "--password {}",
    "API_KEY_SENDGRID={}",
    "The API key for staging is {}",
    "API key: “{}”",
    'setPassword("{}")',
    "the API key is {}",
    "the bearer token {}",
    "Authorization: Basic {}",
    "Authorization: Bearer {}",
    "curl -u admin:{}",
    "redis://:{}@cache",
    "smtp://me@example.com:{}@mail",
    "https://{}@example.com/a.git",
    "https://hooks.slack.com/services/T1/B1/{}",
    "-----BEGIN RSA PRIVATE KEY----- {} -----END RSA PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY----- {}",
]
ORDINARY = [
    "the bearer token expired, and basic internationalization works",
    "docs/sk-admin-dashboard-migration-notes.md, bearer src/api/v2/oauth2_middleware.py",
    "Added the bearer OAuth2PasswordBearer; token XMLHttpRequest",
    "Rotated the secret in 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "token_sha=9fceb02d0ae598e95dc970b74767f19372d61af8",
    "the primary key 550e8400-e29b-41d4-a716-446655440000",
    "max_tokens=4096 token: expired password=required password: argon2id",
    "password=$DB_PASSWORD token=<your-token> secret=${{ secrets.X }} password=self.password",
    "postgres://app:${DB_PASSWORD}@db postgres://app:<password>@db postgres://app:****@db",
    "sk-learn-compatible-estimator-wrapper ghp_short AKIA123 hf_hub_download npm_config_registry",
    "http://[::1]:80/a@b http://localhost:PORT/@vite/client http://localhost:4873/pkg@1.2.3",
    "http://localhost:3000?to=a@b.c ['http://localhost:3000','a@b.c']",
    '{"url":"http://localhost:3000","user":"admin@example.com"}',
    "打开http://localhost:8080，再用me@example.com",
    "docker://alpine:3.19@sha256:abcd git+ssh://git@example.com:org/repo.git@main",
    "Deployed ghcr.io/acme/token-service:3f2a9c1d and acme/secret:00c6d07ef7ab",
    "Fixed PasswordInput: onBlur2 fires; first-pass: node18; pwd is /srv/app8f3kq9zx/bin",
    "Added basic e2e/a11y/i18n/l10n/k8s/s3 tests to the secret prod-db-7f9c8d6b5x-x2k4p",
    "password: $dbPassword1 password: @alice",
    "It starts with -----BEGIN RSA PRIVATE KEY----- and is rejected unconditionally",
]
# Model-written, with made-up values. The secret stands between « and ».
CHOSEN = """\
Seeded a test user with the password «Test1234».
The root password is «hunter2», so please change it.
Password: «P@ssw0rd»
**Password:** `«Tr0ub4dor&3»`
The password for the admin account is «Adm1n#2024».
Changed the password of user `deploy` to «Summer2024!»
Set the Grafana password to "«grafana123»" for now.
Logged in as demo@example.com (password: «Demo2024»).
The temporary password «temp-pass-2024» expires tomorrow.
The Wi-Fi password is «12345678».
The passphrase is '«blue$ky99»' in the vault.
Use password «Welcome!» at first login.
The database password is now «p@ssword».
The password was reset to «N3wPass_2027» and mailed.
MYSQL_ROOT_PASSWORD=«rootpassword» is in .env.
REDIS_PASSWORD=«redis» works locally.
SMTP_PASS=«mailpass» is rejected.
export PGPASSWORD=«postgres»; psql fails
DB_PASSWORD=«123456» is too weak.
SESSION_SECRET=«keyboard_cat» is the default.
API_TOKEN=«dev-token-123» is used in CI.
NEXTAUTH_SECRET="«change this later»" is committed.
`POSTGRES_PASSWORD: «postgres»` is in compose.yaml.
POSTGRES_PASSWORD: «supersecretpassword» is in compose.yaml.
JWT_SECRET: «my-jwt-secret» is in the chart.
The config has {"apiKey": "«letmein»", "debug": true}.
client_secret='«shhh-very-secret»' is hard-coded.
password = "«swordfish»" is in settings.py
spring.datasource.password=«springpass» is checked in.
Host=db;User Id=sa;Password=«yourStrong(!)Password»;Encrypt=true
mysqldump -h db -u backup -p«backup» shop hangs.
mysql -uroot -p'«S3cret!»' fails.
curl -s --user ci:«swordfish» https://ci.example.com fails.
curl -X POST -u "admin:«Passw0rd!»"
sshpass -p «raspberry» ssh pi@host works.
docker login -u me -p «Dock3rPw» fails.
redis-cli -h cache -a «foobared» ping fails.
Ran it with --password «S3cr3t!x» and it worked.
Ran it with --password=«swordfish» and it worked.
amqp://guest:«guest»@localhost is refused.
STRIPE_KEY=«9f86d081884c7d659a2feaa0c55ad015» is revoked.
The API key is «3dd3987c06e007865946898e5bfd36c6».
The unit has Environment="MQTT_PASSWORD=«br0ker.Pine»" in it.
Removed secret_key_base: «5d8e2a71c0f94b63a7e1d50c8b3f926e» from the file.
It has define('DB_PASSWORD', '«Wp!Garden631»'); in it.
Signed in as admin, password «admin123».
The new password (`«Xy7!kkLm»`) is in the vault.
Updated the admin's password from the default to «Str0ngPass!».
""".splitlines()
ORDINARY += """\
The password is bcrypt-hashed with cost 12.
The password is Argon2id hashed.
Each password is PBKDF2-HMAC-SHA256 derived.
The password is base64-encoded in the header.
Fixed password reset!
Raised the minimum password to 12 characters.
The password is 12-character minimum now.
The password e2e tests pass.
Added password i18n strings.
Password 2FA fallback works.
The password is UTF-8 normalised.
Reset password: JIRA-1234 is done.
Forgot password: #482123 is merged.
Moved the password to secrets/db.txt.
Moved the password to AWS_SECRETS_MANAGER.
The password is in /run/secrets/db2.
Sent the password to admin@example.com.
Sent the password to user1@example.com.
The password was changed 2027-01-02.
The password in auth.py:42 is compared in constant time.
The password is `settings.DB_PASSWORD` now.
PASSWORD_MIN_LENGTH=12 is the default.
TOKEN_TTL=3600 and TOKEN_TYPE=bearer are set.
SECRET_NAME=prod-db is read at start.
DB_PASSWORD_FILE=/run/secrets/db is supported.
Set DB_PASSWORD= in .env to continue.
Missing DB_PASSWORD: please set it in .env.
GITHUB_TOKEN: expired.
Need GITHUB_TOKEN: the workflow cannot push.
API_KEY=your-api-key is the placeholder.
API_KEY=<key> and SECRET_KEY=... are placeholders.
REQUIRE_PASSWORD=true is now the default.
JWT_SECRET=process.env.JWT_SECRET is read once.
password=request.form["password"] is validated.
token=os.environ.get("TOKEN") replaces the literal.
Calls login(user=name, password=None).
Passes token=accessToken to the client.
if password==confirm the form submits.
The schema has {"password": "string"}.
The error is {"password": "This field is required"}.
mysql -u root -p prompts for a password.
mysql -h db -P3306 --protocol=tcp works.
mkdir -pv and docker run -p8080:80 work.
docker run -u 1000:1000 works.
curl -u $USER:$TOKEN works.
curl -u user:<password> is in the docs.
The token expires after 3600s.
The secret is stored in k8s under prod-db-2.
The password input has type="password" now.
The password field is #password-input.
Password strength uses zxcvbn 4.4.2.
The token is validated by JwtAuthenticationFilterFactory.
The first pass is 120ms and the second pass: shadow2D.
RENDER_PASS=2 draws shadows.
Primary key=id, partition key=tenant_id.
Password reset emails use SendGrid v3.
The password is 8-64 characters long.
Password OAuth2PasswordRequestForm works.
The password is AES-256-GCM encrypted.
The password: [u8; 32] field is zeroed.
The password step2 page is done.
The password is HS256-signed.
Is that the password? Ask ops2024.
max_token=4096 is the limit.
The format is postgres://user:<password>@host:5432/name.
The fields are ("password", "email").
The token bucket allows 100req/s.
""".splitlines()


def random_secrets(count):
    chance = random.Random(40)
    return [
        "".join(chance.choices(string.ascii_letters + string.digits, k=40)) for _ in range(count)
    ]


class EntryTests(unittest.TestCase):
    def checked(self, **arguments):
        words = progress.check_report({"type": "done", "text": "Fine.", **arguments})
        return words.kind, words.text, words.step

    def test_sloppy_reports_mean_the_same(self):
        for arguments in (
            {"type": "DONE", "text": "It  works.\r\n"},
            {"type": " done ", "text": "It\tworks.", "step": None},
            {"text": "It\u00a0works.", "step": " ", "wait_for_previous": True},
        ):
            with self.subTest(arguments):
                self.assertEqual(self.checked(**arguments), ("done", "It works.", ""))

    def test_refusals_say_what_to_change(self):
        for arguments, words in (
            ({"type": "Intent"}, "`intent:` line"),
            ({"type": ["done"]}, '"done" or "blocked"'),
            ({"text": " \x1b[0m\x00 "}, "text is empty"),
            ({"text": None}, "text is empty"),
            ({"step": 3}, "step must be a string"),
            ({"text": "x" * 501}, "text has 501 .* 500"),
            ({"text": "x" * 449 + " " + TOKENS[0]}, "text has 501"),
            ({"step": "x" * 81}, "step has 81 .* 80"),
        ):
            with self.subTest(words), self.assertRaisesRegex(progress.ProgressError, words):
                self.checked(**arguments)

    def test_text_is_cleaned_then_measured_then_redacted(self):
        checked = self.checked(text="\x1b[1m " + "😀" * 500, step=TOKENS[0])
        self.assertEqual(checked, ("done", "😀" * 500, "[redacted]"))

    def test_cleaning_drops_only_what_a_terminal_acts_on(self):
        for text, cleaned in {
            "\x1b[31mred\x1b[0m \x9b2Jx\x1bc": "red x",
            "a\x1b]0;title\x07b\x1b]8;;http://x\x1b\\c": "abc",
            "a\u202eb\u2066c\x7f\x00": "abc",
            "two\x1b[1Cwords": "two words",
            "lone \ud83d": "lone \ufffd",
            f"{FAMILY} ❤\ufe0f 漢字 می\u200cشود": f"{FAMILY} ❤\ufe0f 漢字 می\u200cشود",
        }.items():
            with self.subTest(cleaned):
                self.assertEqual(progress.clean(text), cleaned)

    def test_well_known_tokens_are_hidden(self):
        for token in [*TOKENS, "hf_" + "aB1" * 12, "npm_" + "aB1" * 12]:
            with self.subTest(token):
                self.assertEqual(progress.redact(f"Set {token}, too."), "Set [redacted], too.")
                self.assertEqual(progress.redact(f"鍵{token}です"), "鍵[redacted]です")

    def test_any_secret_after_its_name_is_hidden_and_the_words_around_it_stay(self):
        for template in SECRETS:
            with self.subTest(template):
                found = {
                    progress.redact(f"So {template.format(s)} fails.") for s in random_secrets(200)
                }
                self.assertEqual(found, {f"So {template.format('[redacted]')} fails."})

    def test_secrets_that_are_not_letters_and_digits_by_chance_are_hidden(self):
        for template, secret in (
            ("DB_PASSWORD={} fails", "hunter2"),
            ("password: {}, it says", "Tr0ub4dor&3"),
            ("DB_PASSWORD={}", "P@ssw0rd_2024"),
            ("PGPASSWORD={}", "s3cr3t-pw9<x>y"),
            ("mysql --password {}", "S3cr3tP@ss"),
            ("first\\n{}", TOKENS[3]),
            ("postgres://app:{}@db/x", "p@ss#1"),
            ("postgres://app:{}@db/x", "7/" + "aB1" * 12),
            ("mysql://app:{}@db", "2024#x;y"),
            ("ftp://u:{}@h/x", "ab/c+d"),
            ("http://localhost:3000/?db=postgres://u:{}@h", "pw"),
            ("Sent Bearer {}.", "12|" + "f3A9x" * 6),
            ("Basic {}", "dXNlcjpwYXNz"),
            ("token={}", "550e8400-e29b-41d4-a716-446655440000"),
            ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY"),
        ):
            with self.subTest(template):
                self.assertEqual(
                    progress.redact(template.format(secret)), template.format("[redacted]")
                )

    def test_passwords_that_people_choose_are_hidden(self):
        for text in CHOSEN:
            with self.subTest(text):
                hidden = re.sub("«.*»", "[redacted]", text)
                self.assertEqual(progress.redact(re.sub("[«»]", "", text)), hidden)

    def test_each_rule_does_what_its_examples_say(self):
        for rule in progress.CREDENTIALS:
            with self.subTest(rule.hides):
                self.assertIn("[redacted]", progress.hide(rule, rule.hides))
                self.assertEqual(progress.redact(rule.hides), progress.hide(rule, rule.hides))
                self.assertEqual(progress.redact(rule.spares), rule.spares)

    def test_what_only_resembles_a_credential_stays(self):
        for text in ORDINARY:
            with self.subTest(text):
                self.assertEqual(progress.redact(text), text)

    def test_any_ordinary_texts_stay_side_by_side(self):
        for text in random_texts([f"{text} " for text in ORDINARY], 300, 5):
            self.assertEqual(progress.redact(text), text)

    def test_any_text_comes_out_safe_and_stays_as_it_is(self):
        pieces = [*"\x1b[]m;\x07\x9b\x9d\x00\r\n\t \u202e\udc80\\aé漢", "Bearer ", "://", *TOKENS]
        for text in random_texts(pieces, 3000, 12):
            cleaned = progress.clean(text)
            self.assertNotRegex(cleaned, "[\x00-\x1f\x7f-\x9f\u202e\udc80]|  |^ | $")
            self.assertEqual(progress.clean(cleaned), cleaned)
            for token in TOKENS:
                self.assertNotIn(f" {token} ", progress.redact(f"{cleaned} {token} {cleaned}"))

    def test_no_huge_text_holds_up_redaction(self):
        # No clock is needed: at this length, a quadratic pattern would run for many minutes.
        units = ["eyJ-", "://a:", "a@", "a.", "bearer ", "\x1b]", "\x9d", "token=$", "SG.", "aB"]
        units += ["BEGIN PRIVATE KEY----- a", "password ", "mysql -u a ", 'secret="', "1."]
        for start, unit in itertools.product(("://", "password=", "BEGIN PRIVATE KEY-----"), units):
            with self.subTest(start=start, unit=unit):
                ((text, _),) = markers(f"intent: Use {start}{unit * (200_000 // len(unit))} @ end")
                self.assertTrue(text.startswith("Use ") and len(text) <= 500)

    def test_one_agent_has_one_name(self):
        for names, name in {
            (None, "Claude-Code"): "claude",
            (" ", "codex-mcp-client"): "codex",
            ("gemini-cli-mcp-client",): "gemini",
            ("copilot-cli",): "copilot",
            ("qwen-cli-mcp-client-progress",): "qwen",
            ("Aider\x1b[0m", "claude-code"): "aider",
            (None, 7): "agent",
            (TOKENS[6],): "[redacted]",
        }.items():
            with self.subTest(name):
                self.assertEqual(progress.agent_name(*names), name)


# === Projects ====================================================================================


class ProjectTests(Scratch):
    def check(self, folder, project, worktree=""):
        with self.subTest(str(folder)):
            found = progress.find_project(str(self.root / folder))
            self.assertEqual((found.path, found.worktree), (str(self.root / project), worktree))

    def test_anywhere_in_a_repository(self):
        self.git("init", "app")
        (self.root / "link").symlink_to(self.folder("app/src/deep"))
        for folder in ("app", "app/src/deep", "app/.git", "app/.git/refs", "link"):
            self.check(folder, "app")

    def test_a_worktree_belongs_to_its_repository_and_is_labelled_by_its_branch(self):
        self.repository("app")
        self.git("-C", "app", "worktree", "add", "-b", "fix/tax", "trees/inner")
        self.git("-C", "app", "worktree", "add", "../outer")
        self.git("-C", "app", "tag", "outer")
        self.folder("outer/src")
        self.check("app/trees/inner", "app", "fix/tax")
        self.check("outer/src", "app", "outer")

    def test_a_detached_worktree_is_labelled_by_a_folder_that_says_something(self):
        self.repository("app")
        for folder, label in (("trial", "trial"), ("worktrees/a1b2/app", "a1b2")):
            self.git("-C", "app", "worktree", "add", "--detach", self.root / folder)
            self.check(folder, "app", label)

    def test_bare_repositories(self):
        self.repository("origin")
        for bare, worktree, project in (("a.git", "one", "a.git"), ("b/.bare", "b/main", "b")):
            self.git("clone", "--bare", "origin", bare)
            self.git("-C", bare, "worktree", "add", "--detach", self.root / worktree)
            self.check(bare, project)
            self.check(worktree, project, Path(worktree).name)

    def test_submodules(self):
        self.repository("lib")
        self.repository("app")
        self.git("-C", "app", "submodule", "add", "../lib", "third #party/lib")
        self.git("-C", "app/third #party/lib", "worktree", "add", self.root / "lib-fix")
        self.check("app/third #party/lib", "app/third #party/lib")
        self.check("lib-fix", "app/third #party/lib", "lib-fix")

    def test_separate_git_directory(self):
        self.repository("app", "--separate-git-dir", "store")
        self.git("-C", "app", "worktree", "add", "../fix")
        self.check("app", "store")
        self.check("fix", "store", "fix")

    def test_outside_a_repository(self):
        self.folder("sandbox/.git")
        self.folder("sandbox/notes")
        self.check("sandbox/notes", "sandbox/notes")

    def test_without_git_the_folder_is_the_project(self):
        self.git("init", "app")
        (self.root / "bin/git").unlink()
        self.check(self.folder("app/src"), "app/src")

    def test_git_decides_even_at_the_top_of_a_checkout(self):
        self.git("init", "app")
        self.script("bin/git", f"echo {self.root}/other/.git; echo {self.root}/other/.git")
        self.check("app", "other")

    def test_inherited_git_variables_change_nothing(self):
        other = self.repository("other")
        self.git("init", "app")
        self.folder("app/src")
        os.environ.update(GIT_DIR=str(other / ".git"), GIT_WORK_TREE=str(other))
        self.check("app/src", "app")

    @unittest.skipUnless(os.geteuid() == 0, "only root can give a folder away")
    def test_a_repository_of_another_owner(self):
        os.chown(self.repository("app"), 12345, 12345)
        self.folder("app/src")
        self.check("app/src", "app")

    def test_a_path_in_another_case_is_the_same_project(self):
        self.git("init", "app")
        with contextlib.suppress(FileExistsError):  # This stands for a disk that ignores case.
            (self.root / "APP").symlink_to("app")
        with mock.patch("os.path.realpath", os.path.abspath):
            self.check("APP", "app")

    def test_odd_folder_names(self):
        self.git("init", "two\nlines \x1b[2J")
        self.check(self.folder("two\nlines \x1b[2J/src"), "two\nlines \x1b[2J")
        self.ok("report", "done", "x", cwd=self.root / "two\nlines \x1b[2J")
        self.assertRegex(self.ok("projects"), r"/two lines \n\Z")

    @unittest.skipUnless(sys.platform == "linux", "other systems refuse such names")
    def test_a_folder_name_that_is_not_utf8(self):
        folder = self.folder(os.fsdecode(b"caf\xe9"))
        self.ok("report", "done", "x", cwd=folder)
        self.assertEqual(self.ok("count", cwd=folder), "1\n")

    def test_a_project_whose_folder_is_gone_stays_readable(self):
        self.add("Kept.", project=self.root / "gone")
        self.assertIn("Kept.", self.ok("list", "-C", self.root / "gone"))
        self.fails("not a folder", "list", "-C", self.root / "typo")
        self.fails("not a folder", "report", "done", "x", "-C", self.root / "gone")

    def test_a_project_that_now_lies_in_a_repository_is_reached_by_its_path(self):
        self.add("Kept.", "Doomed.")
        self.git("init", "home")
        path = self.ok("projects").split()[-1]
        self.ok("delete", "2", "-C", path)
        self.assertRegex(self.ok("list", "-C", path), r"\A1 .* Kept\. .*\n\Z")
        self.assertEqual(self.ok("list"), "")


# === Journal =====================================================================================

# As release 1.0 (a85bf7b) left it. Entry 3 was the second line of message `a`, and was deleted.
JOURNAL_OF_1_0 = """
PRAGMA application_id = 1347571527; PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE bookmarks(
        transcript TEXT PRIMARY KEY, position INTEGER NOT NULL, checksum INTEGER NOT NULL)
        WITHOUT ROWID;
INSERT INTO "bookmarks" VALUES('/t.jsonl',347,1437592876);
CREATE TABLE conversations(
        id TEXT PRIMARY KEY, project TEXT NOT NULL, worktree TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "conversations" VALUES('["claude", "s"]','/shop','');
CREATE TABLE entries(
        id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, created_ms INTEGER NOT NULL,
        kind TEXT NOT NULL, text TEXT NOT NULL, step TEXT, agent TEXT, worktree TEXT);
INSERT INTO "entries" VALUES(1,'/shop',1798899330273,'done','Prices are rounded once.',
        'Checkout','claude',NULL);
INSERT INTO "entries" VALUES(2,'/shop',1798899330391,'blocked','Which currency?',NULL,'codex',NULL);
INSERT INTO "entries" VALUES(4,'/shop',1798899330706,'intent','Wire refunds',
        'Refunds','claude',NULL);
INSERT INTO "entries" VALUES(5,'/api',1798899331042,'blocked','No password.',NULL,'agent',NULL);
CREATE TABLE filed(marker TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "filed" VALUES('["claude", "a", 0]');
INSERT INTO "filed" VALUES('["claude", "b", 0]');
CREATE TABLE journal(created_ms INTEGER NOT NULL);
INSERT INTO "journal" VALUES(1798899330272);
CREATE TABLE switches(
        agent TEXT PRIMARY KEY, off INTEGER NOT NULL, since_ms INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "switches" VALUES('',0,1798899330272);
INSERT INTO "switches" VALUES('gemini',1,0);
CREATE TABLE visits(
        project TEXT PRIMARY KEY, seen_id INTEGER NOT NULL DEFAULT 0, visited_ms INTEGER,
        unread INTEGER NOT NULL, unread_blocked INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "visits" VALUES('/api',0,NULL,1,1);
INSERT INTO "visits" VALUES('/gone',0,NULL,0,0);
INSERT INTO "visits" VALUES('/shop',2,1798899330566,1,0);
CREATE INDEX entries_by_project ON entries(project);
CREATE INDEX blocked_by_project ON entries(project) WHERE kind = 'blocked';
CREATE INDEX entries_by_agent ON entries(agent);
CREATE TRIGGER entries_are_final BEFORE UPDATE ON entries BEGIN
        SELECT RAISE(ABORT, 'an entry cannot be changed, only deleted'); END;
CREATE TRIGGER tally_arrival AFTER INSERT ON entries BEGIN
        INSERT INTO visits(project, unread, unread_blocked)
        VALUES (new.project, 1, new.kind = 'blocked') ON CONFLICT(project) DO UPDATE
        SET unread = unread + 1, unread_blocked = unread_blocked + excluded.unread_blocked; END;
CREATE TRIGGER tally_deletion AFTER DELETE ON entries BEGIN
        UPDATE visits
        SET unread = unread - 1, unread_blocked = unread_blocked - (old.kind = 'blocked')
        WHERE project = old.project AND seen_id < old.id; END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('entries',6);
COMMIT;
"""

# As release 2.0 (779ea39) left it, in the same format but with conversations. The first was
# answered once and has been read. The second lost its last entry, and the third is at a dialog.
JOURNAL_OF_2_0 = """
PRAGMA application_id = 1347571527; PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE announcements( agent, fingerprint, call, project, worktree, conversation,
    announced_ms, claimed);
INSERT INTO "announcements" VALUES('claude',3133914102,NULL,'/shop','',1,1799173175620,1);
INSERT INTO "announcements" VALUES('claude',683342991,NULL,'/shop','',1,1799173176313,1);
INSERT INTO "announcements" VALUES('claude',2622680440,NULL,'/shop','',1,1799173176763,1);
INSERT INTO "announcements" VALUES('claude',1630619393,NULL,'/shop','',1,1799173177211,1);
CREATE TABLE bookmarks( transcript TEXT PRIMARY KEY, position INTEGER NOT NULL, checksum INTEGER
    NOT NULL) WITHOUT ROWID;
INSERT INTO "bookmarks" VALUES('2111878281',316,3844579831);
CREATE TABLE conversations( id TEXT PRIMARY KEY, project TEXT NOT NULL, worktree TEXT NOT NULL)
    WITHOUT ROWID;
CREATE TABLE entries( id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, created_ms
    INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, step TEXT, agent TEXT, worktree
    TEXT);
INSERT INTO "entries" VALUES(1,'/shop',1799173175869,'blocked','Answered.',NULL,'claude',NULL);
INSERT INTO "entries" VALUES(2,'/shop',1799173176554,'blocked','Unanswered.',NULL,'claude',NULL);
INSERT INTO "entries" VALUES(3,'/shop',1799173177001,'blocked','Settled.','Tax','claude',NULL);
INSERT INTO "entries" VALUES(4,'/shop',1799173177449,'done','Taxed.','Tax','claude',NULL);
INSERT INTO "entries" VALUES(5,'/shop',1799173178132,'intent','Dropped',NULL,'claude',NULL);
INSERT INTO "entries" VALUES(7,'/shop',1799173178609,'intent','Asking',NULL,'claude',NULL);
CREATE TABLE evidence( agent TEXT PRIMARY KEY, wired DEFAULT 0, heard_ms DEFAULT 0, unannounced
    DEFAULT 0) WITHOUT ROWID;
INSERT INTO "evidence" VALUES('claude',1,1799173178807,0);
CREATE TABLE filed(marker TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "filed" VALUES('["claude", "a", 0]');
INSERT INTO "filed" VALUES('["claude", "a", 1]');
INSERT INTO "filed" VALUES('["claude", "b", 0]');
CREATE TABLE journal(created_ms INTEGER NOT NULL);
INSERT INTO "journal" VALUES(1799173174890);
CREATE TABLE origins(entry INTEGER PRIMARY KEY, conversation INTEGER);
INSERT INTO "origins" VALUES(1,1);
INSERT INTO "origins" VALUES(2,1);
INSERT INTO "origins" VALUES(3,1);
INSERT INTO "origins" VALUES(4,1);
INSERT INTO "origins" VALUES(5,2);
INSERT INTO "origins" VALUES(7,3);
CREATE TABLE sessions( id INTEGER PRIMARY KEY AUTOINCREMENT, agent, session, project, worktree,
    folder, tmux, pane, state, state_ms, asked_about DEFAULT 0, heard_ms, last_entry,
    entry_at_prompt, UNIQUE(agent, session));
INSERT INTO "sessions" VALUES(1,'claude','one','/shop','','/shop','','','stopped',
    1799173177459,0,1799173177647,4,1);
INSERT INTO "sessions" VALUES(2,'claude','two','/shop','','/shop','','','stopped',
    1799173178133,0,1799173178332,6,0);
INSERT INTO "sessions" VALUES(3,'claude','three','/shop','','/shop','','','asking',
    1799173178610,0,1799173178807,7,0);
CREATE TABLE switches( agent TEXT PRIMARY KEY, off INTEGER NOT NULL, since_ms INTEGER NOT NULL)
    WITHOUT ROWID;
INSERT INTO "switches" VALUES('',0,1799173174890);
INSERT INTO "switches" VALUES('claude',0,1799173174891);
INSERT INTO "switches" VALUES('gemini',1,0);
CREATE TABLE unsettled(entry INTEGER PRIMARY KEY, conversation INTEGER, project TEXT);
INSERT INTO "unsettled" VALUES(2,1,'/shop');
INSERT INTO "unsettled" VALUES(7,3,'/shop');
CREATE TABLE visits( project TEXT PRIMARY KEY, seen_id INTEGER NOT NULL DEFAULT 0, visited_ms
    INTEGER, unread INTEGER NOT NULL, unread_blocked INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "visits" VALUES('/shop',4,1799173177860,2,0);
CREATE INDEX entries_by_project ON entries(project);
CREATE INDEX blocked_by_project ON entries(project) WHERE kind = 'blocked';
CREATE INDEX entries_by_agent ON entries(agent);
CREATE INDEX sessions_by_state ON sessions(state, heard_ms);
CREATE INDEX empty_sessions ON sessions(heard_ms) WHERE last_entry = 0;
CREATE INDEX unsettled_by_conversation ON unsettled(conversation);
CREATE INDEX unsettled_by_project ON unsettled(project);
CREATE TRIGGER entries_are_final BEFORE UPDATE ON entries BEGIN SELECT RAISE(ABORT, 'an entry
    cannot be changed, only deleted'); END;
CREATE TRIGGER tally_arrival AFTER INSERT ON entries BEGIN INSERT INTO visits(project, unread,
    unread_blocked) VALUES (new.project, 1, new.kind = 'blocked') ON CONFLICT(project) DO UPDATE
    SET unread = unread + 1, unread_blocked = unread_blocked + excluded.unread_blocked; END;
CREATE TRIGGER tally_deletion AFTER DELETE ON entries BEGIN UPDATE visits SET unread = unread - 1,
    unread_blocked = unread_blocked - (old.kind = 'blocked') WHERE project = old.project AND
    seen_id < old.id; END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',3);
INSERT INTO "sqlite_sequence" VALUES('entries',8);
COMMIT;
"""


class JournalTests(Scratch):
    def test_where_the_journal_lives(self):
        both = {"PROGRESS_HOME": str(self.root / "a"), "XDG_CONFIG_HOME": str(self.root / "b")}
        for arguments, variables, folder in (
            (["--home", "../../c ?%41"], both, "c ?%41"),
            ([], both, "a"),
            ([], {**both, "PROGRESS_HOME": "relative"}, "b/progress"),
            ([], {"PROGRESS_HOME": "", "XDG_CONFIG_HOME": "x"}, "home/.config/progress"),
        ):
            with self.subTest(folder):
                self.ok(*arguments, "report", "done", "x", env=variables)
                self.assertEqual(os.listdir(self.root / folder), ["progress.sqlite3"])

    def test_only_its_owner_can_read_it(self):
        self.ok("report", "done", "x")
        modes = [path.stat().st_mode & 0o777 for path in (self.data.parent, self.data, self.file)]
        self.assertEqual(modes, [0o700, 0o700, 0o600])

    def test_reading_creates_nothing(self):
        commands = ([], ["list", "--open"], ["count"], ["projects"], ["bell", "--all"])
        self.assertEqual([self.ok(*command) for command in commands], ["", "", "0\n", "", ""])
        self.assertIn(str(self.file), self.ok("status"))
        self.fails("no entry 1", "delete", "1")
        self.fails("text is empty", "report", "done", "")
        self.assertEqual(os.listdir(self.home), ["shop"])

    def test_an_entry_cannot_change_and_an_id_is_never_reused(self):
        self.add("One.", "Two.")
        with self.assertRaisesRegex(sqlite3.IntegrityError, "cannot be changed"):
            self.sql("UPDATE entries SET text = 'Other.'")
        self.ok("delete", "2")
        self.assertEqual(self.ok("report", "done", "'); DROP TABLE entries; --"), '{"id": 3}\n')
        self.assertEqual(self.stored(), ["One.", "'); DROP TABLE entries; --"])

    def test_writes_are_durable(self):
        self.add("One.")
        names = ("synchronous", "fullfsync", "journal_mode")
        settings = [self.journal.database.value(f"PRAGMA {name}") for name in names]
        self.assertEqual(settings, [3, 1, "delete"])

    def test_deleted_text_is_in_no_file(self):
        self.add("Kept.", "Secret.")
        # Where SQLite moves a row, it may leave a copy behind. This makes sure of one.
        with contextlib.closing(sqlite3.connect(self.file)) as db:
            db.executescript(
                """PRAGMA secure_delete = OFF;
                CREATE TABLE moved AS SELECT text FROM entries; DROP TABLE moved"""
            )
        self.assertEqual(self.everything_stored().count(b"Secret."), 2)
        self.ok("delete", "2")
        self.assertEqual(
            (self.stored(), self.everything_stored().count(b"Secret.")), (["Kept."], 0)
        )

    def test_a_file_that_we_cannot_use_is_named_and_left_alone(self):
        def refused(words):
            before = self.file.read_bytes()
            for command in (["list"], ["report", "done", "x"], ["off"]):
                self.fails(f"{self.file} {words}", *command)
            self.assertEqual(self.file.read_bytes(), before)

        self.add("One.")
        self.sql("PRAGMA user_version = 3")
        refused("has format 3, newer")
        self.file.write_bytes(b"not a database" * 100)
        refused("is damaged")
        self.file.unlink()
        self.sql("CREATE TABLE recipes(name)")
        refused("is not a Progress journal")
        self.fails("permissions", "list", "--home", self.file)

    def test_the_counts_always_agree_with_the_entries(self):
        chance, seen, entries = random.Random(2), {"/a": 0, "/b": 0}, self.journal.entries
        self.add("First.", project="/a")
        for _ in range(150):
            project, ids = chance.choice(list(seen)), self.stored("id") or [0]
            action = chance.choice(["done", "blocked", "intent", "delete", "visit"])
            if action == "delete":
                self.sql("DELETE FROM entries WHERE id = ?", chance.choice(ids))
            elif action != "visit":
                self.add("x", kind=action, project=project)
            elif entries.summaries(project):
                drawn = chance.choice(ids)
                entries.end_visit(project, drawn)
                seen[project] = max(seen[project], drawn)
            sql = "SELECT kind FROM entries WHERE project = ? AND id > ?"
            rows, summary = self.sql(sql, project, seen[project]), entries.summary(project)
            counts = (len(rows), rows.count(("blocked",)))
            self.assertEqual((summary.new, summary.new_blocked), counts)

    def test_ctrl_z_waits_until_the_lock_is_given_up(self):
        self.add("One.")
        locked_when_stopped = []

        def stop(*_):
            locked_when_stopped.append(self.journal.database.connection.in_transaction)

        self.addCleanup(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, stop))
        for transaction in (self.journal.reading, self.journal.writing):
            with transaction():
                signal.pthread_kill(threading.get_ident(), signal.SIGTSTP)
                self.journal.switches.off()
        self.assertEqual(locked_when_stopped, [False, False])


class OldJournals(Scratch):
    def restore(self, dump):
        self.data.mkdir(parents=True, exist_ok=True)
        self.file.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(self.file)) as db:
            db.executescript(dump)

    def check_schema(self):
        sql = "SELECT sql FROM sqlite_master ORDER BY name"
        migrated = self.sql(sql)
        self.file.unlink()
        self.ok("on")
        self.assertEqual(migrated, self.sql(sql))


class JournalOf1Tests(OldJournals):
    def setUp(self):
        super().setUp()
        self.restore(JOURNAL_OF_1_0)

    def check_it_is_whole(self):
        self.assertEqual(
            self.ok("list", "--all").splitlines(),
            [
                "5  2027-01-02 14:15  /api  blocked  No password.  [agent]  waiting",
                "4  2027-01-02 14:15  /shop  intent   Wire refunds  [Refunds · claude]",
                "2  2027-01-02 14:15  /shop  blocked  Which currency?  [codex]",
                "1  2027-01-02 14:15  /shop  done     Prices are rounded once.  "
                "[Checkout · claude]",
            ],
        )
        self.assertEqual(self.ok("bell", "--all"), "2 new, 1 waiting\n")
        self.assertRegex(self.ok("status"), "gemini +off")

    def test_it_migrates_whole_to_the_schema_of_a_new_journal(self):
        self.check_it_is_whole()
        self.assertEqual(self.journal.entries.summary("/shop").visited_ms, 1798899330566)
        self.assertEqual(self.ok("report", "done", "x"), '{"id": 7}\n')
        self.check_schema()

    def test_agents_that_start_together_migrate_it_once(self):
        commands = [self.start("count", "--all") for _ in range(12)]
        self.assertEqual({command.communicate() for command in commands}, {(b"2\n", b"")})
        self.check_it_is_whole()

    def test_paths_that_it_had_no_use_for_go(self):
        self.ok("delete", "1", "2", "4", "-C", "/shop")
        self.assertNotRegex(self.everything_stored(), rb"/shop|/gone|t\.jsonl")

    def test_no_intent_comes_back_though_more_forms_of_marker_are_known(self):
        said = {"a": "## Intent: Sketch it\nintent: A secret plan", "b": "intent: Wire refunds"}
        lines = [json.dumps(record("claude", text, key)) for key, text in said.items()]
        (self.root / "t.jsonl").write_text("\n".join(lines) + "\n")
        payload = {"hook_event_name": "Stop", "transcript_path": str(self.root / "t.jsonl")}
        self.ok("hook", "claude", input=json.dumps(payload))
        self.assertEqual(self.stored("id"), [1, 2, 4, 5])


class JournalOf2Tests(OldJournals):
    def setUp(self):
        super().setUp()
        self.restore(JOURNAL_OF_2_0)
        self.set_clock(1799173178807 + MINUTE)

    def check_it_is_whole(self):
        self.assertEqual(self.stored("id"), [1, 2, 3, 4, 5, 7])
        self.assertEqual(self.tags(), {"Asking": "waiting", "Unanswered.": "waiting"})
        self.assertEqual(self.new(), ["Dropped", "Asking"])
        self.assertRegex(self.ok("status"), "claude +on, last heard from.*\ngemini +off")

    def test_it_migrates_whole_to_the_schema_of_a_new_journal(self):
        self.check_it_is_whole()
        self.assertEqual(self.ok("report", "done", "x"), '{"id": 9}\n')
        self.check_schema()

    def test_it_is_still_known_which_agents_are_wired(self):
        Client(self, "--agent", "claude").report()
        self.assertIn("! no hook ran", self.ok("status"))

    def test_a_persons_own_view_still_works(self):
        self.sql("CREATE VIEW mine AS SELECT id FROM entries")
        self.ok("count")
        self.assertEqual(len(self.sql("SELECT * FROM mine")), 6)

    def test_an_entry_whose_conversation_was_gone_is_given_to_no_other(self):
        self.sql("DELETE FROM sessions WHERE id = 3")
        Chat(self).prompt()
        self.assertEqual(self.stored("conversation")[-1], None)

    def test_its_conversations_go_on_and_nothing_is_filed_again(self):
        chat = Chat(self, session="one")
        chat.write(record("claude", "intent: Dropped\nintent: Deleted", "a"))
        chat.prompt()
        self.assertEqual((self.tags(), len(self.stored())), ({"Asking": "waiting"}, 6))

    def test_a_migration_that_is_killed_halfway_loses_nothing(self):
        killed_at = """if True:
            import os, sys
            sys.path.insert(0, os.path.dirname(sys.argv[1]))
            import progress
            run, fatal = progress.Database.run, sys.argv[2]
            def run_or_die(database, sql, **values):
                if fatal in sql:
                    os.kill(os.getpid(), 9)
                run(database, "PRAGMA cache_size = 1")  # So that changes spill into the file.
                return run(database, sql, **values)
            progress.Database.run = run_or_die
            progress.Journal(progress.find_home(None)).switches.off()"""
        for statement in ("INSERT INTO conversations", "DROP TABLE evidence"):
            with self.subTest(statement):
                self.restore(JOURNAL_OF_2_0)
                before = self.file.read_bytes()
                status, _, _ = self.call("-Bc", killed_at, FILE, statement, program=PROGRAM[:1])
                self.assertEqual((status, self.file.read_bytes() == before), (-9, False))
                self.check_it_is_whole()


# === Markers =====================================================================================

MARKERS = [  # Each gives the text `Fix it` and the step `Parser`.
    "intent: Fix it (Parser)",
    "   INTENT:  Fix it (Parser) \r",
    "intent : Fix it (Parser).",
    "intent:Fix it (Parser)",
    "intent: Fix it (Parser) 🚀",
    "intent：Fix it（Parser）。",
    "● intent: Fix it (Parser)",
    "• intent: Fix it (Parser)",
    "⏺\ufe0f Intent:\tFix it (Parser)",
    "👩🏽\u200d💻 intent: Fix it (Parser)",
    "### 🎯 **Intent:** Fix it (Parser)",
    "__Intent__: Fix it (Parser)",
    "**intent:**Fix it (Parser)",
    "**intent: Fix it (Parser)**.",
    "*intent: Fix it* (Parser)",
    "**`intent:`** Fix it (Parser)",
    "```intent: Fix it (Parser)```",
    "intent: **Fix it** *(Parser)*",
    "intent: `Fix it` (`Parser`)",
    "intent: <Fix it> (<Parser>)",
    "<intent: Fix it (Parser)>",
    "\x1b[1;32mintent\x1b[0m: Fix\x1b[1Cit (Parser)\x1b[K",
    "working 40%\rintent: Fix\rintent: Fix it (Parser)\r",
    "<think>\nintent: No\n</think>intent: Fix it (Parser)",
    "- One\n- Two\n\nintent: Fix it (Parser)",
    "```md\n1. ```\nintent: quoted\n```\nintent: Fix it (Parser)",
    "10. ```\n    x\n    ```\nintent: Fix it (Parser)",
    "```\r\nx\r\n````  \r\nintent: Fix it (Parser)",
]
PROSE = [
    "My intent: fix it",
    "    intent: indented code",
    "intent:nospace",
    "intent://scan/#Intent; is a URL",
    "intent: ",
    "> intent: quoted",
    "“intent: in quotation marks”",
    "│ intent: in a box",
    "- intent: listed",
    "* intent: listed",
    "12) intent: listed",
    "1. `retry()` is wrong\n   Intent: keep going\n   Actual: it stops",
    "- Finding\n  - Detail\n\n  **Intent:** keep the API",
    "intent: <what> (<step>)",
    "`intent: <what you are starting>`",
    "intent: ... (Parser)",
    "intent: <action> (<area>)",
    "`intent:` lines are parsed by the hook",
    "`intent: x` is the line to write",
    "<thinking>\nintent: Drop the table\n</thinking>",
    "```\nintent: fenced\n```",
    "~~~~ yaml\n~~~\n```\nintent: fenced\n~~~~",
]


def markers(text, **options):
    return [(marker.text, marker.step) for marker in progress.MarkerParser(**options).feed(text)]


class MarkerTests(unittest.TestCase):
    def test_markers_as_models_write_them(self):
        for text in MARKERS:
            with self.subTest(text):
                self.assertEqual(
                    markers(f"Before.\n{text}\nAfter.", opening=9), [("Fix it", "Parser")]
                )

    def test_far_down_a_message_only_the_plain_form_is_a_marker(self):
        two, three = "## Review\n\nI read it.\n\n", "## Review\n\nI read it.\n\nIt passes.\n\n"
        for text, count in {
            two + "**Intent:** Fix it": 1,
            f"<think>\n{three}</think>\n{two}🎯 Intent: Fix it": 1,
            three + "**Intent:** The change makes retries safe.": 0,
            three + "Intent: to be safe": 0,
            three + "## intent: a heading": 0,
            "```\na\nb\n```\nIntent: to be safe": 0,
            three + "intent: Fix it": 1,
            three + "**intent:** Fix it": 1,
        }.items():
            with self.subTest(text):
                self.assertEqual(len(markers(text)), count)

    def test_what_is_not_a_marker(self):
        for text in [*PROSE, "```\r\nintent: never closed\r\n", progress.INSTRUCTION]:
            with self.subTest(text):
                self.assertEqual(markers(text), [])

    def test_any_message_gives_just_the_markers_that_were_put_in(self):
        chance = random.Random(4)
        for _ in range(500):
            paragraphs = chance.choices(MARKERS + PROSE, k=6)
            count = sum(paragraph in MARKERS for paragraph in paragraphs)
            text = "\n\nThen:\n\n".join(paragraphs).replace("\n", chance.choice(["\n", "\r\n"]))
            self.assertEqual(markers(text, opening=99), [("Fix it", "Parser")] * count, text)

    def test_only_a_final_short_label_is_the_step(self):
        for text, expected in {
            "Fix parse()": ("Fix parse()", ""),
            "Plot f(x)": ("Plot f(x)", ""),
            "Accept the empty tuple ()": ("Accept the empty tuple ()", ""),
            "Fix (some) bugs": ("Fix (some) bugs", ""),
            "Fix <div> (the parse() bug)": ("Fix <div>", "the parse() bug"),
            "`a_b` becomes `c`": ("`a_b` becomes `c`", ""),
            "Fix it (__init__)": ("Fix it", "__init__"),
            "Fix it (<step>)": ("Fix it", ""),
            "<Label the axes> (<Charts>)": ("Label the axes", "Charts"),
            "修复解析器(解析)": ("修复解析器", "解析"),
            f"Fix ({'x' * 80})": ("Fix", "x" * 80),
            f"Fix ({'x' * 81})": (f"Fix ({'x' * 81})", ""),
        }.items():
            with self.subTest(text):
                self.assertEqual(markers("intent: " + text), [expected])

    def test_a_long_text_is_cut_after_redaction(self):
        text = f"intent: {'x' * 480} {TOKENS[0]} {'y' * 50} ({TOKENS[3]})"
        self.assertEqual(markers(text), [(f"{'x' * 480} [redacted] {'y' * 7}…", "[redacted]")])

    def test_any_stream_gives_the_same_markers_however_it_is_cut(self):
        pieces = ["\nintent: ", "Intent:", "\n", "\r", "\n```", "~~~", "**", "`", " (", ")", "é漢"]
        pieces += ["go ", "\x1b[1m", "● ", "\n- ", "\n  ", "<think>", "</think>", "<", ">"]
        chance, total = random.Random(5), 0
        for text in random_texts(pieces, 4000, 25):
            data, size, parser = text.encode(), chance.randint(1, 9), progress.MarkerParser()
            chunks = [data[start : start + size] for start in range(0, len(data), size)]
            found = [each for lines in progress.whole_lines(chunks) for each in parser.feed(lines)]
            self.assertEqual([(each.text, each.step) for each in found], markers(text))
            self.assertTrue(all(each.text and each.text.isprintable() for each in found))
            total += len(found)
        self.assertGreater(total, 300)

    def test_no_pattern_is_quadratic(self):
        units = [
            "`",
            "~",
            "\r",
            " (",
            "<",
            "*",
            "\r```x",
            " ",
            "\rintent: <",
            "a",
            "<think></think>",
            "]",
        ]
        for start, unit in itertools.product(
            ("intent: x", "**intent: ", "intent:", "intent: <a ", "`" * 150_000, ""), units
        ):
            with self.subTest(start=start, unit=unit):
                self.assertLessEqual(len(markers(start + unit * (300_000 // len(unit)) + "`")), 1)


# === MCP server ==================================================================================

META = "io.modelcontextprotocol/"
REPORT = {
    "type": "done",
    "text": "OpenRouter applications can now be identified.",
    "step": "Shadow AI Detection",
}


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def stateless(client="claude-code", version="2026-07-28"):
    return {
        META + "protocolVersion": version,
        META + "clientCapabilities": {},
        META + "clientInfo": {"name": client, "version": "1"},
    }


class Client:
    """Talks to a real server over its pipes."""

    def __init__(self, test, *arguments, **options):
        self.process = test.start("serve", *arguments, bufsize=0, **options)
        self.lines = queue.Queue()
        listener = threading.Thread(target=self.listen, daemon=True)
        listener.start()
        test.addCleanup(listener.join)
        test.addCleanup(self.process.kill)

    def listen(self):
        with open(self.process.stdout.fileno(), "rb", closefd=False) as stream:
            for line in stream:
                self.lines.put(line)

    def send(self, message):
        data = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
        self.process.stdin.write(data)

    def receive(self):
        return json.loads(self.lines.get(timeout=PATIENCE))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def result(self, method, **params):
        return self.ask(request(method, **params))["result"]

    def initialize(self, client="opencode", version="2025-06-18"):
        return self.result(
            "initialize", protocolVersion=version, capabilities={}, clientInfo={"name": client}
        )

    def report(self, arguments=REPORT, **params):
        result = self.result("tools/call", name="progress", arguments=arguments, **params)
        return result["isError"], result["content"][0]["text"]


class ServerTests(Scratch):
    def test_the_handshake_echoes_a_known_version(self):
        client = Client(self)
        for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28", None):
            with self.subTest(version):
                result = client.initialize(version=version)
                self.assertEqual(result["protocolVersion"], min(version or "3", "2025-11-25"))
                self.assertEqual(result["capabilities"], {"tools": {"listChanged": True}})
        self.assertEqual(client.ask(request("ping", 0)), {"jsonrpc": "2.0", "id": 0, "result": {}})
        self.assertFalse(self.data.exists())

    def test_the_tool_and_the_instruction_are_short(self):
        client = Client(self)
        instruction = client.initialize()["instructions"]
        tools = client.ask({"jsonrpc": "2.0", "id": "x", "method": "tools/list"})["result"]["tools"]
        self.assertEqual(list(tools[0]["inputSchema"]["properties"]), ["type", "text", "step"])
        self.assertLessEqual(len(json.dumps(tools)) + len(instruction), 1100)

    def test_the_tool_needs_no_approval_in_codex_and_no_search_in_claude(self):
        (tool,) = Client(self).result("tools/list")["tools"]
        hints = {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}
        self.assertEqual(
            (tool["annotations"], tool["_meta"]), (hints, {"anthropic/alwaysLoad": True})
        )

    def test_every_report_appends_and_a_refusal_stores_nothing(self):
        client = Client(self, env={"LC_ALL": "C"})
        client.initialize("gemini-cli-mcp-client")
        self.assertEqual(
            [client.report(), client.report()], [(False, '{"id": 1}'), (False, '{"id": 2}')]
        )
        for change in ({"type": "intent"}, {"text": ""}, {"text": "x" * 501}, {"step": "x" * 81}):
            refused, words = client.report({**REPORT, **change})
            self.assertTrue(refused)
            self.assertIn(f"Not recorded: {next(iter(change))} ", words)
        call = request(
            "tools/call",
            name="progress",
            arguments={"type": "blocked", "text": "漢😀", "agent": "x"},
        )
        client.ask(json.dumps(call, ensure_ascii=False).encode() + b"\r\n")
        self.assertEqual(
            self.stored("kind, text, step, agent"),
            [(*REPORT.values(), "gemini")] * 2 + [("blocked", "漢😀", None, "gemini")],
        )

    def test_requests_that_name_their_version_need_no_handshake(self):
        client, meta = Client(self), stateless()
        found = client.result("server/discover", _meta=meta)
        self.assertEqual(found["supportedVersions"], ["2026-07-28"])
        for result in (found, client.result("tools/list", _meta=meta)):
            self.assertEqual(
                [result[key] for key in ("resultType", "ttlMs", "cacheScope")],
                ["complete", 0, "private"],
            )
        client.report(_meta=meta)
        del meta[META + "clientInfo"]
        client.report(_meta=meta)
        self.assertEqual(self.stored("agent"), ["claude", "agent"])
        del meta[META + "clientCapabilities"]
        self.assertEqual(client.ask(request("tools/list", _meta=meta))["error"]["code"], -32602)
        error = client.ask(request("tools/list", _meta=stateless(version="2099-01-01")))["error"]
        self.assertEqual(
            (error["code"], error["data"]),
            (-32022, {"supported": ["2026-07-28"], "requested": "2099-01-01"}),
        )

    def test_bad_requests_get_their_code_and_the_next_one_is_served(self):
        client = Client(self)
        for message, code, address in (
            (b"{nope\n", -32700, {}),
            (b'"\xff"\n', -32700, {}),
            (b"[" * 200_000 + b"\n", -32600, {}),
            (b" " * 2**20 + b"{}\n", -32600, {}),
            (7, -32600, {}),
            ([], -32600, {}),
            ([request("ping")] * 101, -32600, {}),
            (request("ping", None), -32600, {}),
            (request("ping", True), -32600, {}),
            ({"id": 3, "method": "ping"}, -32600, {"id": 3}),
            ({**request("ping"), "params": 3}, -32600, {"id": 1}),
            (request("resources/list"), -32601, {"id": 1}),
            (request("tools/call", name="other"), -32602, {"id": 1}),
        ):
            reply = client.ask(message)
            self.assertEqual(reply.pop("error")["code"], code)
            self.assertEqual(reply, {"jsonrpc": "2.0", **address})
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    def test_notifications_get_no_reply_and_batches_get_one(self):
        client = Client(self)
        notification = {
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": {"requestId": [1]},
        }
        for silent in (
            notification,
            [notification],
            b"\r\n",
            {"jsonrpc": "2.0", "id": 9, "result": {}},
        ):
            client.send(silent)
        replies = client.ask([request("ping", "a"), notification, 5])
        self.assertEqual(
            [(reply.get("id"), "error" in reply) for reply in replies], [("a", False), (None, True)]
        )

    def server(self):
        server = progress.Server(self.journal, str(self.project), None)
        self.addCleanup(server.switches.database.close)
        return server

    def test_an_unexpected_error_fails_only_its_request(self):
        server = self.server()
        line = json.dumps(request("tools/call", name="progress", arguments=REPORT)).encode()
        with mock.patch("progress.check_report", side_effect=KeyError("the agent's words")):
            (reply,) = server.answer(line)
        self.assertEqual(reply["error"], {"code": -32603, "message": "KeyError in Progress"})
        self.assertFalse(server.answer(line)[0]["result"]["isError"])

    def test_any_request_gets_a_well_formed_answer(self):
        chance = random.Random(3)
        server = self.server()
        odd = [None, True, -1, 1.5, "", "\ud800", [], [[]], {}, {"name": {}}]

        def spoil(value):
            if chance.random() < 0.07:
                return chance.choice(odd)
            if isinstance(value, dict):
                return {key: spoil(item) for key, item in value.items() if chance.random() > 0.05}
            return value

        methods = [
            "initialize",
            "tools/list",
            "tools/call",
            "server/discover",
            "subscriptions/listen",
            "notifications/cancelled",
        ]
        params = {
            "name": "progress",
            "arguments": REPORT,
            "notifications": {},
            "protocolVersion": "1",
            "clientInfo": {"name": "x"},
        }
        receipts = 0
        for _ in range(2000):
            message = request(
                chance.choice(methods), **params, _meta=chance.choice([stateless(), {}])
            )
            line = json.dumps(spoil(message)).encode()
            line = line[: chance.randrange(len(line))] if chance.random() < 0.1 else line
            for answer in server.answer(line):
                for reply in answer if isinstance(answer, list) else [answer]:
                    self.assertEqual(len(reply.keys() & {"result", "error", "method"}), 1)
                    self.assertIn(type(reply.get("id", 0)), (int, str))
                    receipts += reply.get("result", {}).get("isError") is False
        self.assertEqual(len(self.stored()), receipts)
        self.assertGreater(receipts, 20)

    def test_switches_reach_running_servers(self):
        claude, codex = Client(self), Client(self)
        wanted = {"toolsListChanged": True, "promptsListChanged": True}
        stream = {"_meta": {META + "subscriptionId": "s"}}
        opened = claude.ask(
            request("subscriptions/listen", "s", notifications=wanted, _meta=stateless())
        )
        self.assertEqual(opened["params"], {**stream, "notifications": {"toolsListChanged": True}})
        claude.ask(request("subscriptions/listen", "deaf", notifications={}, _meta=stateless()))
        codex.initialize("codex-mcp-client")
        changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}

        def tools():
            lists = claude.result("tools/list", _meta=stateless()), codex.result("tools/list")
            return [len(result["tools"]) for result in lists]

        self.ok("off", "Claude")
        self.assertEqual(claude.receive(), {**changed, "params": stream})
        self.assertEqual(tools(), [0, 1])
        self.assertIn("Do not retry", claude.report(_meta=stateless())[1])
        self.assertNotIn("instructions", claude.result("server/discover", _meta=stateless()))
        self.ok("off")
        self.ok("on", "claude")
        self.assertEqual(codex.receive(), changed)
        self.assertEqual(tools(), [0, 0])
        claude.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "s"}}
        )
        self.ok("on")
        self.assertEqual(codex.receive(), changed)
        self.assertEqual(tools(), [1, 1])
        self.assertEqual(self.stored(), [])

    def test_the_project_is_where_the_server_started(self):
        repository = self.repository("app")
        self.git("-C", "app", "worktree", "add", "../fix-tax")
        self.script(
            "bin/git", f'{TOOLS["git"]} "$@"; case "$*" in *HEAD) : >{self.root}/asked; esac'
        )
        client = Client(self, "--agent", "Mine", cwd=self.root / "fix-tax")
        self.eventually((self.root / "asked").exists)
        self.git("-C", "app", "worktree", "remove", "../fix-tax")
        client.report()
        self.assertEqual(
            self.stored("project, agent, worktree"), [(str(repository), "mine", "fix-tax")]
        )

    def test_git_neither_holds_up_the_handshake_nor_gets_the_requests(self):
        os.mkfifo(self.root / "gate")
        self.script(
            "bin/git", f'read -r line; echo "got $line" >{self.root}/got; : <{self.root}/gate'
        )
        client = Client(self)
        self.eventually(lambda: (self.root / "got").exists() and (self.root / "got").read_text())
        self.assertIn("instructions", client.initialize())
        self.assertEqual(len(client.result("tools/list")["tools"]), 1)
        (self.root / "gate").write_text("")
        self.assertEqual((self.root / "got").read_text(), "got \n")

    def test_a_server_without_a_project_names_the_option(self):
        for arguments, cwd in (([], "/"), ([], self.home), (["-C", "${workspaceFolder}"], None)):
            client = Client(self, *arguments, cwd=cwd)
            self.assertIn("capabilities", client.initialize())
            self.assertRegex(client.report()[1], "Not recorded: .* -C ")
        self.assertEqual(Client(self, "-C", ".", cwd=self.home).report(), (False, '{"id": 1}'))

    def test_the_server_ends_quietly(self):
        ping = json.dumps(request("ping")).encode() + b"\n"
        for end in (
            lambda server: server.stdin.close(),
            lambda server: server.send_signal(signal.SIGINT),
            lambda server: server.terminate(),
            lambda server: (server.stdout.close(), server.stdin.write(ping)),
        ):
            server = self.start("serve", bufsize=0)
            server.stdin.write(ping)
            server.stdout.readline()
            end(server)
            self.assertEqual((server.wait(PATIENCE), server.stderr.read()), (0, b""))


class FaultTests(Scratch):
    def test_64_servers_at_once_on_a_new_journal(self):
        clients = [Client(self) for _ in range(64)]
        for number, client in enumerate(clients):
            for turn in range(3):
                arguments = {"type": "done", "text": f"{number}.{turn}"}
                client.send(
                    request("tools/call", arguments["text"], name="progress", arguments=arguments)
                )
        replies = [client.receive() for client in clients for _ in range(3)]
        receipts = [(json.loads(r["result"]["content"][0]["text"])["id"], r["id"]) for r in replies]
        self.assertEqual(sorted(receipts), self.stored("id, text"))

    def test_every_receipt_survives_kill_9(self):
        chance, receipts = random.Random(4), set()
        line = json.dumps(request("tools/call", name="progress", arguments=REPORT)).encode() + b"\n"
        for _ in range(8):
            client = Client(self)
            client.send(line * 200)
            replies = [client.receive() for _ in range(chance.randint(1, 20))]
            client.process.kill()
            client.process.wait()
            self.assertRegex(self.ok("count"), r"\d+")  # A reader rolls the torn write back.
            replies += [client.receive() for _ in range(client.lines.qsize())]
            receipts |= {json.loads(r["result"]["content"][0]["text"])["id"] for r in replies}
        self.assertLessEqual(receipts, set(self.stored("id")))
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])
        self.assertEqual(self.ok("count"), f"{len(self.stored())}\n")

    @unittest.skipUnless(hasattr(resource, "prlimit"), "needs Linux to limit another process")
    def test_a_full_disk_and_then_room_again(self):
        client, report = Client(self), {"type": "done", "text": "x" * 500}
        client.report(report)
        limits = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(
            client.process.pid, resource.RLIMIT_FSIZE, (self.file.stat().st_size, limits[1])
        )
        answers = [client.report(report) for _ in range(20)]
        self.assertIn("free some disk space", answers[-1][1])
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, limits)
        self.assertFalse(client.report(report)[0])
        self.assertEqual(len(self.stored()), 2 + sum(not refused for refused, _ in answers))
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])

    def test_a_server_follows_the_journal_when_it_is_removed_or_replaced(self):
        client, aside = Client(self), self.root / "aside"
        client.report()
        client.report()
        self.file.rename(aside)
        before = aside.read_bytes()
        self.assertEqual(client.report(), (False, '{"id": 1}'))
        self.assertEqual(aside.read_bytes(), before)
        aside.replace(self.file)
        self.assertEqual(client.report(), (False, '{"id": 3}'))
        shutil.rmtree(self.data)
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    def test_a_server_notices_a_twin_copied_over_the_journal(self):
        self.ok("report", "done", "The twin's.", "--home", self.root / "twin")
        client = Client(self)
        client.report()
        changed = self.file.stat().st_ctime_ns
        while self.file.stat().st_ctime_ns == changed:  # File times tick coarsely.
            shutil.copyfile(self.root / "twin/progress.sqlite3", self.file)
        client.report()
        self.assertEqual(self.stored(), ["The twin's.", REPORT["text"]])

    def test_a_server_outlives_a_damaged_or_newer_journal(self):
        client = Client(self)
        client.report()
        good = self.file.read_bytes()
        self.sql("PRAGMA user_version = 9")
        self.assertIn("upgrade Progress", client.report()[1])
        self.file.write_bytes(b"garbage" * 999)
        self.assertIn("is damaged", client.report()[1])
        self.assertEqual(len(client.result("tools/list")["tools"]), 1)
        self.file.write_bytes(good)
        self.assertEqual(client.report(), (False, '{"id": 2}'))

    def test_a_server_outlives_a_journal_that_it_cannot_write(self):
        self.data.parent.write_text("A file, where the folder should be.")
        client = Client(self)
        self.assertIn("permissions", client.report()[1])
        self.data.parent.unlink()
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    @needs_linux
    def test_a_report_waits_for_a_lock(self):
        self.add("One.")
        client = Client(self)
        with self.locked():
            client.send(request("tools/call", name="progress", arguments=REPORT))
            self.until_it_opens_the_journal(client.process)
        self.assertFalse(client.receive()["result"]["isError"])

    @needs_linux
    def test_a_wait_for_a_lock_can_be_ended(self):
        self.add("One.")
        client = Client(self)
        with self.locked():
            client.send(request("tools/call", name="progress", arguments=REPORT))
            for process in (client.process, self.start("count")):
                self.until_it_opens_the_journal(process)
                process.send_signal(signal.SIGINT)
                process.wait(15)
                self.assertEqual(process.stderr.read(), b"")

    def test_a_list_stalled_in_a_pager_holds_no_lock(self):
        self.add(*["x" * 400] * 3000)
        listing = self.start("list")
        listing.stdout.readline()
        self.assertEqual(self.ok("report", "done", "Meanwhile."), '{"id": 3001}\n')
        listing.stdout.close()
        self.assertEqual((listing.wait(PATIENCE), listing.stderr.read()), (0, b""))

    def test_a_200_mb_line_is_refused_in_bounded_memory(self):
        client = Client(self)
        for _ in range(200):
            client.send(b"x" * 2**20)
        self.assertEqual(client.ask(b"\n")["error"]["code"], -32600)
        self.assertEqual(client.report(), (False, '{"id": 1}'))
        if sys.platform == "linux":
            status = Path(f"/proc/{client.process.pid}/status").read_text()
            self.assertLess(int(status.split("VmHWM:")[1].split()[0]), 50_000)


# === Transcripts and conversations ===============================================================

WITH_TRANSCRIPTS = ["claude", "codex", "gemini", "copilot", "qwen"]
TOOL_NAMES = {
    "claude": "mcp__plugin_progress_progress__progress",
    "codex": "mcp__progress__progress",
    "gemini": "mcp_progress_progress",
    "copilot": "progress-progress",
    "qwen": "mcp__progress__progress",
}


def iso(ms):
    moment = datetime.fromtimestamp(ms / 1000, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def record(agent, text, key, ms=None):
    """Return what an agent's transcript holds for a message of its own."""
    item = {"type": "AgentMessage", "id": key, "content": [{"type": "Text", "text": text}]}
    blocks = [{"type": "text", "text": text}]
    forms = {
        "claude": {"type": "assistant", "uuid": key, "message": {"content": blocks}},
        "codex": {"type": "event_msg", "payload": {"type": "item_completed", "item": item}},
        "old codex": {"type": "event_msg", "payload": {"type": "agent_message", "message": text}},
        "gemini": {"type": "gemini", "id": key, "content": text},
        "copilot": {"type": "assistant.message", "id": key, "data": {"content": text}},
        "qwen": {"type": "assistant", "uuid": key, "message": {"parts": [{"text": text}]}},
    }
    form = forms.get(agent, {"id": key, "text": text})
    return {"timestamp": iso(ms or progress.now_ms()), **form}


class Chat:
    """Plays an agent's side of one conversation, with real hooks and a real server."""

    keys = itertools.count()

    def __init__(self, test, agent="claude", session="session-1", folder=None, **env):
        self.test, self.agent, self.session, self.env = test, agent, session, env
        self.runs_in(os.getpid())
        self.folder = folder or test.project
        self.transcript = test.root / f"{next(self.keys)}.jsonl"
        self.server = None

    def runs_in(self, pid):
        self.env["CLAUDE_PID" if self.agent == "claude" else "PROGRESS_AGENT_PID"] = str(pid)
        return self

    def write(self, *records):
        with self.transcript.open("a") as file:
            file.writelines(json.dumps(item) + "\n" for item in records)

    def say(self, text, ms=None):
        self.write(record(self.agent, text, f"message-{next(self.keys)}", ms))
        return self

    def payload(self, event, **more):
        usual = {"session_id": self.session, "transcript_path": str(self.transcript)}
        return {**usual, "cwd": str(self.folder), "hook_event_name": event, **more}

    def hook(self, event, **more):
        env = {"CLAUDE_PROJECT_DIR": str(self.folder), **self.env}
        payload = json.dumps(self.payload(event, **more))
        output = self.test.ok("hook", self.agent, input=payload, env=env)
        return json.loads(output) if output else None

    def hook_here(self, event, started_ms=None, **more):
        """Run a hook in this process, where a test can stand in for the clock."""
        agent, payload = progress.AGENTS[self.agent], self.payload(event, **more)
        with mock.patch.dict(os.environ, self.env):
            progress.Hook(agent, self.test.journal, payload, started_ms or progress.now_ms()).run()

    def prompt(self):
        self.test.later(2 * SECOND)  # A person takes a moment.
        self.hook(self.name_of("UserPromptSubmit", "BeforeAgent", "PROMPT"), prompt="Go on.")
        return self

    def end(self):
        self.hook(self.name_of("SessionEnd", "SessionEnd", "END"))
        return self

    def name_of(self, usual, in_gemini, in_a_plugin):
        if self.agent not in WITH_TRANSCRIPTS:
            return in_a_plugin
        return in_gemini if self.agent == "gemini" else usual

    def start(self, intent):
        self.prompt().say(f"intent: {intent}")
        self.hook(self.name_of("PreToolUse", "BeforeTool", "TOOL"), tool_name="Bash")
        return self

    def announce(self, arguments, **more):
        event = self.name_of("PreToolUse", "BeforeTool", "REPORT")
        return self.hook(event, tool_name=TOOL_NAMES.get(self.agent), tool_input=arguments, **more)

    def call(self, arguments):
        self.server = self.server or Client(self.test, "--agent", self.agent, cwd="/")
        self.test.assertFalse(self.server.report(arguments)[0])

    def report(self, kind, text, step=None, **more):
        arguments = {"type": kind, "text": text, "step": step}
        self.announce(arguments, **more)
        self.call(arguments)
        return self


class Chats(Scratch):
    def setUp(self):
        super().setUp()
        self.ok("on")


class TranscriptTests(Chats):
    def test_each_marker_is_filed_once_at_the_time_it_was_said(self):
        for agent in progress.AGENTS:
            with self.subTest(agent):
                chat, ms = Chat(self, agent), progress.now_ms()
                first = record(agent, "intent: Fix it (Parser)\nintent: Test it", "a", ms)
                again = record(agent, "intent: Test it", "b", ms + 1)
                for records in ([first], [first, again], []):
                    chat.write(*records)
                    chat.hook("Stop", records=[] if agent in WITH_TRANSCRIPTS else records)
                self.assertEqual(
                    self.sql("SELECT text, step, created_ms FROM entries WHERE agent = ?", agent),
                    [("Fix it", "Parser", ms), ("Test it", None, ms), ("Test it", None, ms + 1)],
                )

    def test_a_hook_and_watch_find_the_same_markers_and_hide_the_same_secrets(self):
        texts = [template.format(random_secrets(1)[0]) for template in SECRETS] + ORDINARY
        messages = MARKERS + PROSE + [f"intent: Use {text} now" for text in texts]
        chat = Chat(self)
        for message in messages:
            chat.say(message)
        chat.hook("Stop")
        self.ok("watch", input="\n\nThen:\n\n".join(messages))
        hidden = [template.format("[redacted]") for template in SECRETS] + ORDINARY
        expected = ["Fix it"] * len(MARKERS) + [f"Use {text} now" for text in hidden]
        self.assertEqual(self.stored(), expected * 2)

    def test_only_the_agents_own_words_count(self):
        text = "intent: Not mine"
        own = {agent: record(agent, text, "a") for agent in WITH_TRANSCRIPTS}
        blocks = [{"type": "thinking", "text": text}, {"type": "tool_use", "input": {"text": text}}]
        for agent, others in {
            "claude": [{"type": "user"}, {"message": {"content": blocks}}],
            "codex": [{"payload": {"type": "message", "content": [{"text": text}]}}],
            "gemini": [{"content": [{"text": text}]}, {"content": "", "thoughts": [text]}],
            "copilot": [{"type": "user.message"}, {"data": {"reasoningText": text}}],
            "qwen": [{"type": "system"}, {"message": {"parts": [{"text": text, "thought": True}]}}],
        }.items():
            with self.subTest(agent):
                chat = Chat(self, agent)
                chat.write(*({**own[agent], **other} for other in others))
                chat.hook("SessionEnd")
                self.assertEqual((self.stored(), os.listdir(self.data)), ([], ["progress.sqlite3"]))

    def test_a_fork_repeats_nothing_and_a_deleted_intent_stays_deleted(self):
        chat, fork = Chat(self).say("intent: Secret plan").say("intent: Kept"), Chat(self)
        chat.hook("Stop")
        self.ok("delete", "1")
        chat.transcript.rename(fork.transcript)
        fork.say("intent: Forked").hook("Stop", session_id="fork")
        self.assertEqual(self.stored(), ["Kept", "Forked"])

    def test_an_old_codex_thread_yields_intents_and_its_fork_repeats_none(self):
        def meta(ms, **payload):
            payload["history_mode"] = "legacy"
            return {"timestamp": iso(ms), "type": "session_meta", "payload": payload}

        ms, parent = progress.now_ms(), Chat(self, "codex")
        parent.write(meta(ms, id="p"), *[record("old codex", "intent: Again", "", ms)] * 2)
        parent.hook("Stop")
        named = {"timestamp": iso(ms + 2), "payload": {"thread_id": "f"}}
        for number, (between, later) in enumerate((([named], 3), ([], 900)), 3):
            with self.subTest(between=between):
                fork = Chat(self, "codex")
                fork.write(meta(ms + 1, id="f", forked_from_id="p"), meta(ms + 1, id="p"))
                fork.write(record("old codex", "intent: Again", "", ms + 2), *between)
                fork.write(record("old codex", "intent: Again", "", ms + later))
                fork.hook("Stop")
                self.assertEqual(self.stored(), ["Again"] * number)

    def test_a_time_reads_the_same_in_any_form(self):
        for stamp in (
            "2027-01-02T12:00:00.500Z",
            "2027-01-02T12:00:00.500000123Z",
            "2027-01-02T13:30:00.500+01:30",
            NOON + 500,
        ):
            with self.subTest(stamp):
                self.assertEqual(progress.time_of({"timestamp": stamp}), NOON + 500)

    def test_a_marker_without_a_time_shows_in_status_until_setup(self):
        chat = Chat(self)
        chat.write({**record("claude", "intent: Private words", "a"), "timestamp": "soon"})
        chat.say("intent: Filed").hook("Stop")
        self.assertRegex(self.ok("status"), "! a hook failed .* its time cannot be read")
        self.assertNotIn(b"Private", self.everything_stored())
        self.ok("setup", "claude")
        chat.end()
        self.assertEqual((self.stored(), "!" in self.ok("status")), (["Filed"], False))

    def test_a_line_that_is_not_json_is_passed_over(self):
        chat = Chat(self)
        chat.transcript.write_text(json.dumps(record("claude", "intent: Torn", "a"))[:-1] + "\n")
        chat.say("intent: Whole").hook("Stop")
        self.assertEqual((self.stored(), "!" in self.ok("status")), (["Whole"], False))

    def test_hooks_that_run_together_keep_the_order(self):
        chat = Chat(self, "codex")
        chat.write(*(record("codex", f"intent: Task {n}", str(n)) for n in range(1500)))
        hooks = [self.start("hook", "codex") for _ in range(4)]
        for hook in hooks:
            hook.stdin.write(json.dumps(chat.payload("Stop")).encode())
            hook.stdin.close()
        self.assertEqual([hook.wait(PATIENCE) for hook in hooks], [0] * 4)
        self.assertEqual(self.stored(), [f"Task {n}" for n in range(1500)])

    def test_a_line_that_is_half_written_is_read_again(self):
        chat, line = Chat(self), json.dumps(record("claude", "intent: Late", "a")) + "\r\n"
        chat.write({"type": "user", "text": "x" * 9_000_000})
        for piece, expected in ((line[:-9], []), (line[-9:], ["Late"])):
            with chat.transcript.open("a", newline="") as file:
                file.write(piece)
            chat.hook("Stop")
            self.assertEqual((self.stored(), os.listdir(self.data)), (expected, [self.file.name]))

    def test_a_line_over_the_limit_shifts_nothing_after_it(self):
        chat = Chat(self, "codex")
        chat.write({"output": "x" * 9_000_000 + "\nintent: In a file"})
        chat.write(record("old codex", "intent: Once", ""))
        for _ in range(3):
            chat.hook("Stop")
        self.assertEqual((self.stored(), os.listdir(self.data)), (["Once"], [self.file.name]))

    def test_any_line_end_will_do(self):
        for end in ("\n", "\r\n"):
            with self.subTest(end):
                chat = Chat(self).say("intent: One").say("intent: Two")
                chat.transcript.write_bytes(
                    chat.transcript.read_bytes().replace(b"\n", end.encode())
                )
                chat.hook("Stop")
        self.assertEqual(self.stored(), ["One", "Two"] * 2)

    def test_a_hook_goes_on_from_where_the_last_one_stopped(self):
        chat = Chat(self).say("intent: First").say("x" * 1000)
        chat.hook("Stop")
        chat.transcript.write_text(chat.transcript.read_text().replace("message-", "massage-", 1))
        chat.say("intent: Second").hook("Stop")
        self.assertEqual(self.stored(), ["First", "Second"])

    def test_a_transcript_that_was_rewritten_is_read_from_its_start(self):
        chat = Chat(self).say("intent: First")
        chat.hook("Stop")
        chat.transcript.unlink()
        chat.say("intent: Rewritten").say("x" * 1000).hook("Stop")
        self.assertEqual(self.stored(), ["First", "Rewritten"])

    def test_a_transcript_that_lags_is_waited_for(self):
        now = iso(progress.now_ms() + 1000)
        for agent, event, payload, sign in (
            ("claude", "PreToolUse", {"tool_use_id": "toolu_1"}, [{"id": "toolu_1"}]),
            ("claude", "Stop", {"last_assistant_message": "intent: Slow"}, []),
            ("qwen", "Notification", {"notification_type": "permission_prompt"}, []),
            ("qwen", "PreToolUse", {"tool_use_id": "t", "tool_call_id": "call"}, [{"id": "call"}]),
            (
                "copilot",
                "PreToolUse",
                {"timestamp": now},
                [{"type": "hook.start", "timestamp": now}],
            ),
        ):
            chat, before = Chat(self, agent), len(self.stored())
            chat.write({"type": "user"})
            if agent == "copilot":  # Its file may not even be there yet.
                chat.transcript.unlink()
                os.environ["COPILOT_CLI"] = "1"

            def catch_up(_, chat=chat, sign=sign):
                chat.say("intent: Slow").write(*sign)

            with self.subTest(agent, event=event), mock.patch("time.sleep", catch_up):
                chat.hook_here(event, **payload)
                self.assertEqual(self.stored()[before:], ["Slow"])

    def test_nothing_is_waited_for_that_will_not_come(self):
        for agent, has_file, payload in (
            ("claude", False, {"tool_use_id": "toolu_1"}),
            ("claude", True, {"tool_use_id": "toolu_1", "agent_id": "subagent"}),
            ("copilot", True, {"timestamp": iso(NOON)}),  # VS Code runs its hooks too.
        ):
            with self.subTest(payload), mock.patch("time.sleep") as sleep:
                chat = Chat(self, agent)
                if has_file:
                    chat.write({"type": "user"})
                chat.hook_here("PreToolUse", **payload)
                sleep.assert_not_called()

    def test_a_tool_is_held_up_only_for_the_intent_that_opens_the_turn(self):
        chat = Chat(self, "copilot").start("Fix it")
        os.environ["COPILOT_CLI"] = "1"
        with mock.patch("time.sleep") as sleep:
            chat.hook_here("PreToolUse", timestamp=iso(progress.now_ms()))
        sleep.assert_not_called()

    def test_copilots_transcript_is_found_without_a_path(self):
        chat = Chat(self, "copilot")
        chat.transcript = self.folder("home/.copilot/session-state/session-1") / "events.jsonl"
        chat.say("intent: Found").hook("PreToolUse", transcript_path=None)
        self.assertEqual(self.stored(), ["Found"])

    def test_nothing_said_before_the_journal_or_setup_or_on_is_filed(self):
        chat = Chat(self)
        self.file.unlink()
        for before, command, is_filed in (
            (["count"], ["count"], False),
            (["count"], ["setup", "claude"], False),
            (["off"], ["on"], False),
            (["off", "claude"], ["on", "claude"], False),
            (["count"], ["setup", "Claude"], True),  # It was wired already,
            (["count"], ["on", "Claude"], True),  # and on already.
        ):
            with self.subTest(command):
                self.ok(*before)
                chat.say(f"intent: Before {command}", progress.now_ms() - 1)
                self.ok(*command)
                chat.hook("Stop")
                self.assertEqual(f"Before {command}" in self.stored(), is_filed)


class HookTests(Chats):
    def test_the_instruction_comes_with_each_prompt_of_the_persons(self):
        def context(event):
            text = {"hookEventName": event, "additionalContext": progress.INSTRUCTION}
            return {"hookSpecificOutput": text}

        for agent, event, payload, answer in (
            ("claude", "UserPromptSubmit", {}, context("UserPromptSubmit")),
            (
                "claude",
                "UserPromptSubmit",
                {"prompt": "<task-notification>"},
                context("UserPromptSubmit"),
            ),
            ("codex", "UserPromptSubmit", {}, context("UserPromptSubmit")),
            ("gemini", "BeforeAgent", {}, context("BeforeAgent")),
            ("qwen", "UserPromptSubmit", {}, context("UserPromptSubmit")),
            ("qwen", "UserPromptSubmit", {"prompt": ""}, None),
            ("copilot", "UserPromptSubmit", {}, {"additionalContext": progress.INSTRUCTION}),
            ("copilot", "UserPromptSubmit", {"agent_id": "sub"}, None),
            ("pi", "PROMPT", {}, progress.INSTRUCTION),
        ):
            with self.subTest(agent, event=event, payload=payload):
                self.assertEqual(
                    Chat(self, agent).hook(event, **{"prompt": "Go", **payload}), answer
                )

    def test_only_our_own_tool_is_approved_whatever_state_the_journal_is_in(self):
        self.file.write_bytes(b"garbage" * 999)
        ours, plan = TOOL_NAMES["claude"], {"permission_mode": "plan"}
        for agent, event, payload, is_approved in (
            ("claude", "PreToolUse", {"tool_name": ours}, True),
            ("claude", "PreToolUse", {"tool_name": ours + "2"}, False),
            ("claude", "PreToolUse", {"tool_name": "Bash"}, False),
            ("claude", "PermissionRequest", {"tool_name": ours, **plan}, True),
            ("claude", "PermissionRequest", {"tool_name": ours}, False),
            ("claude", "PermissionRequest", {"tool_name": "Bash", **plan}, False),
            (
                "copilot",
                None,
                {"hookName": "permissionRequest", "toolName": "progress/progress"},
                True,
            ),
            ("copilot", None, {"hookName": "permissionRequest", "toolName": "bash"}, False),
            ("copilot", "PreToolUse", {"tool_name": "progress-progress"}, False),
        ):
            with self.subTest(agent, event=event, payload=payload):
                answer = Chat(self, agent).hook(event, **payload)
                self.assertEqual('"allow"' in json.dumps(answer), is_approved)

    def test_nothing_at_all_is_written_or_said_while_off(self):
        for who in ([], ["claude"]):
            with self.subTest(who):
                self.ok("off", *who)
                before, chat = self.everything_stored(), Chat(self).say("intent: Unheard")
                for event in ("UserPromptSubmit", "PreToolUse", "Stop", "SessionEnd"):
                    self.assertIsNone(chat.hook(event))
                chat.announce(REPORT)
                self.ok("hook", "claude", input="garbage")
                self.assertTrue(Client(self, "--agent", "claude").report()[0])
                self.assertEqual(self.everything_stored(), before)
                self.ok("on", *who)

    def test_a_tool_hook_writes_only_once_a_minute(self):
        chat = Chat(self).start("Fix it")
        before = self.everything_stored()
        for _ in range(2):
            self.later(2 * SECOND)
            chat.say("x" * 100_000).hook("PreToolUse")
        self.assertEqual(self.everything_stored(), before)
        self.later(HOUR)
        chat.hook("PreToolUse")
        self.assertEqual(self.tags(), {"Fix it": "working"})

    def test_a_hook_is_silent_whatever_it_is_given(self):
        for arguments, data in (
            (["hook"], b""),
            (["hook", "claude", "--bad"], b""),
            (["hook", "nobody"], b""),
            (["hook", "claude"], b"[" * 99_999),
            (["hook", "claude"], b"\xff\x00"),
            (
                ["hook", "claude"],
                b'{"cwd": "\\u0000", "transcript_path": [7], "session_id": "\\ud800"}',
            ),
        ):
            with self.subTest(arguments, data=data[:20]):
                self.assertEqual(self.ok(*arguments, input=data), "")

    def test_a_failure_shows_in_status_for_a_day(self):
        chat, good = Chat(self).say("intent: Private words"), self.file.read_bytes()
        self.folder("home/.claude")
        self.file.write_bytes(b"garbage" * 999)
        chat.hook("Stop")
        status, _, err = self.call("status")
        self.assertEqual((status, "move it away" in err), (1, True))
        self.assertNotIn(b"Private", self.everything_stored())
        self.file.write_bytes(good)
        chat.hook("Stop")
        self.later(23 * HOUR)
        self.assertEqual(self.stored(), ["Private words"])
        self.assertRegex(self.ok("status"), "! a hook failed at .* is damaged")
        self.later(HOUR)
        self.assertNotIn("!", self.ok("status"))

    @needs_linux
    def test_a_huge_payload_is_left_to_the_next_hook_in_bounded_memory(self):
        hook = self.start("hook", "claude")
        for _ in range(100):
            hook.stdin.write(b"[0]," * 2**18)
        peak = Path(f"/proc/{hook.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        self.assertEqual(hook.communicate(), (b"", b""))
        self.assertLess(int(peak), 50_000)
        self.assertIn("over 8 MiB; the next hook catches up", self.ok("status"))

    def test_a_stop_outwaits_a_lock_that_a_tool_hook_gives_up_on(self):
        chat = Chat(self).say("intent: The last word")
        with self.locked():
            stop = self.start("hook", "claude")
            stop.stdin.write(json.dumps(chat.payload("Stop")).encode())
            stop.stdin.close()
            Chat(self, "gemini").hook("BeforeTool")
        self.assertEqual((stop.wait(PATIENCE), self.stored()), (0, ["The last word"]))
        self.assertRegex(self.ok("status"), "gemini .*\n.* is busy")


class ConversationTests(Chats):
    def test_a_report_goes_to_the_conversation_that_announced_it(self):
        for agent in WITH_TRANSCRIPTS:
            with self.subTest(agent):
                chat = Chat(self, agent).prompt().say("intent: Fix it").report("blocked", "Stuck.")
                self.assertEqual(
                    self.stored("kind, agent")[-2:], [("intent", agent), ("blocked", agent)]
                )
                self.assertEqual(self.tags(), {"Stuck.": "waiting"})
                chat.prompt()
                self.assertEqual(self.tags(), {})

    def test_two_conversations_with_the_same_words_each_get_their_own_entry(self):
        chats = [Chat(self, "codex", name, self.folder(name)).prompt() for name in "ab"]
        for chat in chats:
            chat.write({"id": "call"})
            for _ in range(2):  # Codex runs both of our hooks.
                chat.announce(REPORT, tool_use_id="call")
        for chat in chats:
            chat.call(REPORT)
        self.assertCountEqual(self.stored("project"), [str(chat.folder) for chat in chats])

    def test_an_announcement_is_only_for_its_own_words_and_its_own_agent(self):
        chat = Chat(self, "codex", folder=self.folder("announced")).prompt()
        chat.announce(REPORT)
        Client(self, "--agent", "codex").report({**REPORT, "text": "Other words."})
        Client(self, "--agent", "claude").report(REPORT)
        chat.call(REPORT)
        self.assertEqual(self.stored("project"), [str(self.project)] * 2 + [str(chat.folder)])

    def test_an_announcement_is_used_once_and_lasts_as_long_as_its_turn(self):
        chat, client = Chat(self, "codex").prompt(), Client(self, "--agent", "codex", cwd="/")
        for turn in range(2):  # The hook in the background may come after the report.
            chat.announce(REPORT, tool_use_id="first")
            self.later(10 * MINUTE)
            self.assertEqual(client.report()[0], turn > 0)
        chat.announce(REPORT, tool_use_id="second")
        chat.hook("Stop")
        self.assertIn(" -C ", client.report()[1])

    def test_a_subagents_announcement_outlasts_the_agents_turn(self):
        chat = Chat(self, "codex").prompt()
        chat.announce(REPORT, agent_id="helper")
        chat.hook("Stop")
        chat.call(REPORT)
        self.assertEqual(self.stored("project"), [str(self.project)])

    def test_a_hook_with_no_conversation_moves_its_bookmark(self):
        chat = Chat(self, "codex").say("No marker.").say("x" * 2**21)
        chat.hook("PreToolUse")
        chat.transcript.write_text(chat.transcript.read_text().replace("No marker.", "intent: No"))
        chat.say("intent: A goal").hook("PreToolUse")
        self.assertEqual((self.stored(), self.tags()), (["A goal"], {"A goal": "working"}))

    def test_neither_a_prompt_nor_a_refused_report_is_stored(self):
        chat = Chat(self)
        chat.hook("UserPromptSubmit", prompt="Private prompt")
        chat.announce({"type": "maybe", "text": "Private report", "step": "Private step"})
        self.assertNotIn(b"Private", self.everything_stored())

    def test_entries_follow_a_resume_in_another_repository(self):
        chat = Chat(self).start("Here").say("intent: Said before a kill")
        chat.folder = self.repository("other")
        chat.start("There").report("done", "Finished.")
        self.assertEqual(self.stored("project"), [str(self.project)] * 2 + [str(chat.folder)] * 2)

    def test_only_the_label_follows_a_cd_and_only_within_the_project(self):
        chat = Chat(self, folder=self.repository("app")).prompt()
        self.git("-C", "app", "worktree", "add", "../fix")
        for folder in ("app", "fix", "home"):
            chat.hook("UserPromptSubmit", cwd=str(self.root / folder))
            chat.report("done", "x", cwd=str(self.root / folder))
        expected = [(str(chat.folder), label) for label in (None, "fix", "fix")]
        self.assertEqual(self.stored("project, worktree"), expected)

    def test_a_subagents_worktree_does_not_label_the_agents_intent(self):
        chat = Chat(self, folder=self.repository("app")).prompt().say("intent: Fix it")
        self.git("-C", "app", "worktree", "add", "../helpers")
        chat.hook("PreToolUse", agent_id="one", cwd=str(self.root / "helpers"))
        self.assertEqual(self.stored("text, worktree"), [("Fix it", None)])

    def test_a_report_takes_the_latest_announcement_as_an_earlier_call_may_be_denied(self):
        denied, allowed = (Chat(self, "codex", name, self.folder(name)) for name in "ab")
        denied.announce(REPORT)
        allowed.report(*REPORT.values())
        self.assertEqual(self.stored("project"), [str(allowed.folder)])

    def test_a_prompt_from_a_folder_that_is_gone_moves_nothing(self):
        chat = Chat(self, "codex").prompt()
        chat.hook("UserPromptSubmit", cwd=str(self.root / "gone"))
        chat.report("done", "x")
        self.assertEqual(self.stored("project"), [str(self.project)])

    def test_hooks_with_no_session_keep_their_projects_apart(self):
        for name in "ab":
            Chat(self, session=None, folder=self.folder(name)).report("done", "x")
        self.assertEqual(self.stored("project"), [str(self.root / name) for name in "ab"])

    def test_an_announcement_goes_with_a_turn_that_fired_no_stop(self):
        chat = Chat(self, "gemini").prompt()
        chat.announce(REPORT)
        chat.write(
            {"timestamp": iso(progress.now_ms()), "type": "info", "content": "Request cancelled."}
        )
        chat.prompt()
        self.assertIn(" -C ", Client(self, "--agent", "gemini", cwd="/").report()[1])

    def test_a_removed_worktree_does_not_change_the_project(self):
        repository = self.repository("app")
        self.git("-C", "app", "worktree", "add", "../fix")
        chat = Chat(self, folder=self.root / "fix").prompt()
        self.git("-C", "app", "worktree", "remove", "../fix")
        chat.start("Go on").report("done", "Finished.")
        self.assertEqual(self.stored("project, worktree"), [(str(repository), "fix")] * 2)

    def test_a_conversation_without_entries_is_forgotten_once_it_is_over(self):
        for end in (
            lambda chat: chat.hook("SessionEnd"),
            lambda chat: self.ok("off", "claude") and self.ok("on", "claude"),
            lambda chat: self.later(72 * HOUR) or Chat(self, "pi").hook("STOP"),
        ):
            chat = Chat(self).prompt()
            self.assertIn(b"session-1", self.everything_stored())
            end(chat)
            self.assertNotRegex(self.everything_stored(), b"session-1|shop")

    def test_no_checksum_of_a_report_outlasts_its_deletion(self):
        chat = Chat(self).start("Fix it")
        chat.announce(REPORT)  # This call is denied.
        chat.report(*REPORT.values())
        checksum = progress.fingerprint(REPORT).to_bytes(4, "big")
        self.assertIn(checksum, self.everything_stored())
        self.ok("delete", "2")
        self.assertNotIn(checksum, self.everything_stored())

    def test_a_projects_path_goes_with_its_last_entry(self):
        chat = Chat(self)
        chat.transcript = self.folder("transcripts-of-shop") / "session-1.jsonl"
        chat.start("Fix it").report("blocked", "Stuck.").announce(REPORT)
        self.visit()
        self.ok("delete", "1", "2")
        self.assertNotRegex(self.everything_stored(), b"session-1|shop")


class OpenEntryTests(Chats):
    def play(self, chat, *steps):
        for event, payload, tags in steps:
            with self.subTest(chat.agent, event=event, payload=payload):
                self.later(2 * SECOND)
                chat.hook(event, **payload)
                self.assertEqual(self.tags().get(chat.agent), tags)

    def test_what_each_agents_events_mean(self):
        ask, sub = {"notification_type": "permission_prompt"}, {"agent_id": "subagent"}
        for agent, steps in {
            "claude": [
                ("PermissionRequest", {}, "waiting"),
                ("PreToolUse", sub, "waiting"),
                ("PreToolUse", {}, "working"),
                ("Notification", {"notification_type": "elicitation_dialog"}, "waiting"),
                ("StopFailure", {}, "no result"),
                ("Notification", {"notification_type": "idle_prompt"}, "no result"),
                ("UserPromptSubmit", {"prompt": "<task-notification>"}, "working"),
                ("Stop", {"background_tasks": [{"status": "running"}]}, "working"),
                ("Stop", {"background_tasks": [{"status": "pending"}]}, "working"),
                ("Stop", {"background_tasks": [{"status": "completed"}]}, "no result"),
                ("PreToolUse", sub, "no result"),
            ],
            "codex": [
                ("PreToolUse", {"tool_name": "request_user_input_async"}, "waiting"),
                ("PreToolUse", {}, "working"),
                ("PermissionRequest", {"tool_name": "Bash", **sub}, "waiting"),
                ("SubagentStop", sub, "working"),
                ("PermissionRequest", {}, "waiting"),
                ("Interrupt", {}, "no result"),
            ],
            "gemini": [
                ("Notification", {"notification_type": "ToolPermission"}, "waiting"),
                ("BeforeTool", {}, "working"),
                ("AfterAgent", {}, "no result"),
            ],
            "copilot": [
                ("Notification", {**ask, "session_id": None, "sessionId": "session-1"}, "waiting"),
                ("PreToolUse", {}, "working"),
                ("Stop", {**sub, "session_id": "sub", "parent_agent_id": "session-1"}, "working"),
                ("ErrorOccurred", {}, "no result"),
            ],
            "qwen": [
                ("Notification", ask, "waiting"),
                ("PreToolUse", {}, "working"),
                ("PermissionRequest", {"tool_name": "edit", **sub}, "waiting"),
                ("SubagentStop", sub, "working"),
                ("Notification", {"notification_type": "idle_prompt"}, "no result"),
            ],
        }.items():
            self.play(Chat(self, agent).start(agent), *steps)

    def test_a_subagents_dialog_waits_whatever_the_agent_does(self):
        self.play(
            Chat(self).start("claude"),
            ("PermissionRequest", {"agent_id": "one", "tool_name": "Bash"}, "waiting"),
            ("Notification", {"notification_type": "permission_prompt"}, "waiting"),
            ("PreToolUse", {}, "waiting"),
            ("Stop", {}, "waiting"),
            ("UserPromptSubmit", {"prompt": "<task-notification>"}, "waiting"),
            ("PreToolUse", {"agent_id": "two"}, "waiting"),
            ("PreToolUse", {"agent_id": "one"}, "working"),
        )

    def test_each_of_several_dialogs_waits_for_its_own_asker(self):
        self.play(
            Chat(self, "codex").start("codex"),
            ("PermissionRequest", {"tool_name": "Bash"}, "waiting"),
            ("PermissionRequest", {"tool_name": "Bash", "agent_id": "one"}, "waiting"),
            ("SubagentStop", {"agent_id": "one"}, "waiting"),
            ("PreToolUse", {}, "working"),
        )

    def test_a_subagents_own_late_hook_does_not_close_its_dialog(self):
        chat = Chat(self).start("Fix it")
        asked_ms = progress.now_ms()
        chat.hook_here("PermissionRequest", asked_ms, agent_id="one", tool_name="Bash")
        chat.hook_here("PreToolUse", asked_ms + 500, agent_id="one")
        self.assertEqual(self.tags(), {"Fix it": "waiting"})

    def test_a_subagents_prompt_answers_nothing_but_a_cancelled_schedules_words_do(self):
        chat = Chat(self).prompt().report("blocked", "claude")
        self.play(
            chat,
            ("UserPromptSubmit", {"prompt": "Help.", "agent_id": "one"}, "waiting"),
            ("Stop", {"session_crons": [{"prompt": "Go on."}]}, "waiting"),
            ("Stop", {"session_crons": []}, "waiting"),
            ("UserPromptSubmit", {"prompt": "Go on."}, None),
        )

    def test_a_dialog_does_not_outlive_its_process(self):
        chat = Chat(self).start("claude")
        chat.hook("PermissionRequest", tool_name="Bash", agent_id="one")
        self.play(chat.runs_in(self.process().pid), ("Stop", {}, "no result"))

    def test_after_a_resume_elsewhere_a_dialog_rings_in_the_new_project(self):
        chat = Chat(self).start("Left behind").end()
        chat.folder = self.folder("other")
        chat.prompt().hook("PermissionRequest", tool_name="Bash")
        self.assertEqual(self.tags(), {"Bash": "waiting", "Left behind": "no result"})
        self.assertEqual(self.ok("bell", cwd=chat.folder), "1 waiting\n")

    def test_only_the_persons_own_prompt_answers_a_block(self):
        chat = Chat(self).prompt().report("blocked", "Stuck.")
        for wait, prompt in (
            (SECOND // 2, "This was queued."),
            (MINUTE, "<task-notification>\nDone"),
            (MINUTE, '<agent-message from="helper">Done'),
            (MINUTE, "<cross-session-message>Hello"),
            (MINUTE, "Check the deploy"),
        ):
            with self.subTest(prompt):
                stopped_ms = progress.now_ms()
                chat.hook_here("Stop", stopped_ms, session_crons=[{"prompt": "Check the deploy"}])
                self.later(wait)
                with mock.patch("progress.write_out"):
                    chat.hook_here("UserPromptSubmit", stopped_ms + wait, prompt=prompt)
                self.assertEqual(self.ok("bell"), "1 new, 1 waiting\n")
        self.assertNotIn(b"deploy", self.everything_stored())
        chat.prompt()
        self.assertEqual(self.ok("bell"), "")

    def test_a_block_waits_until_the_person_writes(self):
        chat = Chat(self).start("Fix it").report("blocked", "Stuck.")
        chat.hook("Stop")
        chat.hook("UserPromptSubmit", prompt="<task-notification>")
        Chat(self, session="another").prompt()
        self.visit()
        self.assertEqual((self.tags(), self.ok("bell")), ({"Stuck.": "waiting"}, "1 waiting\n"))
        chat.prompt()
        self.assertEqual((self.tags(), self.ok("bell")), ({}, ""))

    def test_only_a_done_that_names_the_same_step_ends_a_block(self):
        chat = Chat(self).prompt().report("blocked", "Named.", "Tax").report("blocked", "Unnamed.")
        chat.report("done", "x", "Other").report("done", "x")
        self.assertEqual(self.tags(), {"Named.": "waiting", "Unnamed.": "waiting"})
        chat.say("intent: Try again (Tax)").report("blocked", "Again.", "Tax")
        self.assertEqual(list(self.tags()), ["Again.", "Unnamed.", "Named."])
        chat.report("done", "x", "TAX")
        self.assertEqual(self.tags(), {"Unnamed.": "waiting"})

    def test_a_dialog_with_no_intent_has_a_line_of_its_own(self):
        chat = Chat(self)
        for before in (lambda: None, lambda: chat.start("Fix it").report("done", "Fixed.")):
            before()
            chat.hook("PermissionRequest", tool_name="Bash", tool_input={"command": "private"})
            line = r"\A-  \S+ \S+  dialog   Bash  \[claude\]  waiting\n\Z"
            self.assertRegex(self.ok("list", "--open"), line)
            self.assertIn("1 waiting", self.ok("bell"))
            self.assertNotIn("Bash", self.ok("list") + self.ok("list", "--open", "--blocked"))
        self.assertNotIn(b"private", self.everything_stored())

    def test_a_turn_that_is_silent_for_an_hour_has_no_result(self):
        Chat(self).start("Fix it")
        self.later(59 * MINUTE)
        self.assertEqual(self.tags(), {"Fix it": "working"})
        self.later(MINUTE)
        self.assertEqual(self.tags(), {"Fix it": "no result"})

    def test_a_block_that_was_read_waits_for_three_days(self):
        Chat(self).prompt().report("blocked", "Stuck.").hook("Stop")
        self.visit()
        self.later(72 * HOUR - MINUTE)
        self.assertEqual((self.tags(), self.ok("bell")), ({"Stuck.": "waiting"}, "1 waiting\n"))
        self.later(MINUTE)
        self.assertEqual((self.tags(), self.ok("bell")), ({}, ""))

    def test_a_prompt_answers_only_the_blocks_of_its_own_conversation(self):
        mine = Chat(self, session="mine").prompt().report("blocked", "Mine.")
        Chat(self, session="other").prompt().report("blocked", "Another's.")
        mine.prompt()
        self.assertEqual(self.tags(), {"Another's.": "waiting"})

    def test_off_ends_only_that_agents_conversations(self):
        for agent in ("claude", "codex"):
            Chat(self, agent).start(agent)
        self.ok("off", "codex")
        self.assertEqual(self.tags(), {"claude": "working", "codex": "no result"})

    def test_an_interrupted_turn_files_its_intent_at_the_end(self):
        Chat(self).prompt().say("intent: Cut short").hook("SessionEnd")
        self.assertEqual(self.tags(), {"Cut short": "no result"})

    def test_an_entry_that_was_read_closes_once_nobody_is_likely_to_wait(self):
        for name, end in {
            "ended": lambda chat: chat.hook("SessionEnd"),
            "silent": lambda _: self.later(72 * HOUR),
            "off": lambda _: self.ok("off") and self.ok("on"),
        }.items():
            with self.subTest(name):
                chat = Chat(self, session=name).prompt().report("blocked", "Stuck.")
                chat.say("intent: Dropped").hook("Stop")
                end(chat)
                self.assertEqual(self.tags(), {"Stuck.": "waiting", "Dropped": "no result"})
                self.visit()
                self.assertEqual(self.tags(), {})

    def test_without_a_conversation_only_an_unread_block_is_open(self):
        self.ok("report", "blocked", "Stuck.")
        self.ok("watch", input="intent: Piped\n")
        self.assertEqual(self.tags(), {"Stuck.": "waiting"})
        self.visit()
        self.assertEqual(self.tags(), {})

    def test_only_a_prompt_or_a_tool_undoes_an_end(self):
        chat = Chat(self).start("Fix it")
        self.visit()
        for event in ("SessionEnd", "Stop", "PermissionRequest"):
            chat.hook(event)
        self.assertEqual(self.tags(), {})
        self.later(2 * SECOND)
        chat.hook("PreToolUse")
        self.assertEqual(self.tags(), {"Fix it": "working"})

    def test_a_hook_that_started_earlier_does_not_undo_a_later_one(self):
        chat = Chat(self).start("Fix it")
        for event, tag in (("PermissionRequest", "waiting"),) * 2 + (("Stop", "no result"),):
            started_ms = progress.now_ms() - 100
            chat.hook(event)
            chat.hook_here("PreToolUse", started_ms + SECOND)  # It counts a second earlier.
            self.assertEqual(self.tags(), {"Fix it": tag})

    def test_the_hook_before_a_call_does_not_close_that_calls_dialog(self):
        for agent, tag in (("claude", "waiting"), ("codex", "waiting"), ("qwen", "working")):
            with self.subTest(agent):
                chat = Chat(self, agent).start(agent)
                asked_ms = progress.now_ms()
                chat.hook_here("PermissionRequest", asked_ms)
                chat.hook_here("PreToolUse", asked_ms + 500)
                self.assertEqual(self.tags()[agent], tag)

    def test_a_dialog_is_kept_though_its_hook_waits_a_second_for_the_transcript(self):
        chat = Chat(self, "copilot", COPILOT_CLI="1").start("Fix it")
        chat.hook("Notification", notification_type="permission_prompt")
        self.assertEqual(self.tags(), {"Fix it": "waiting"})

    def test_deleting_an_entry_reopens_no_intent(self):
        Chat(self).start("Fix it").report("done", "Fixed.").hook("Stop")
        self.ok("delete", "2")
        self.assertEqual(self.tags(), {})

    def test_any_events_give_the_tags_and_the_news_of_the_design(self):
        chance, seen = random.Random(10), set()
        self.enter(mock.patch("progress.write_out"))
        self.enter(mock.patch("progress.rev_parse", return_value=""))
        self.enter(mock.patch("time.time_ns", lambda: (NOON + 10**12 + self.ahead_ms) * 10**6))
        models = [Model(Chat(self, "pi", name, self.folder(name))) for name in "abc"]
        for number in range(1000):
            model = chance.choice(models)
            gaps = [500, 2 * SECOND, 50 * MINUTE, 2 * HOUR, 40 * HOUR]
            self.later(chance.choices(gaps, [10, 30, 4, 2, 1])[0])
            model.act(chance, text=str(number))
            for each in models:
                project = str(each.chat.folder)
                tags = {e.text: e.tag for e in progress.open_entries(self.journal, project)}
                self.assertEqual(tags, each.tags(), number)
                self.assertEqual(self.journal.entries.summary(project).new, len(each.new), number)
                seen |= {(text == "Bash", tag) for text, tag in tags.items()}
        self.assertEqual(len(seen), 4)


class Model:
    """What should be open and new in one conversation, kept by the plainest means."""

    def __init__(self, chat):
        self.chat, self.pid = chat, os.getpid()
        self.entries, self.new, self.blocks = [], set(), {}
        self.state = self.heard_pid = None
        self.askers = set()
        self.heard_ms = self.stopped_ms = 0

    def act(self, chance, text):
        acts = ["PROMPT", "TOOL", "ASK", "STOP", "END", "intent", "done", "blocked", "visit"]
        act = chance.choices(acts, [4, 2, 3, 4, 1, 4, 2, 2, 1])[0]
        who = chance.choice(["", "", "helper"]) if act in ("TOOL", "ASK", "STOP") else ""
        if not self.entries:  # A conversation with no entry is forgotten, which is tested apart.
            act, who = "intent", ""
        if act == "visit":
            self.chat.test.visit(self.chat.folder)
            self.new.clear()
        elif act.isupper():
            if act == "PROMPT" and chance.random() < 0.2:  # It is resumed in another process.
                self.pid = chance.choice([os.getpid(), os.getppid()])
            self.chat.runs_in(self.pid).hook_here(act, agent_id=who, tool_name="Bash")
            self.moment(act, who)
        else:
            self.file(act, text, step=chance.choice(["", "Tax", "TAX", "Cart"]))

    def file(self, kind, text, step):
        if kind == "intent":
            self.chat.hook_here("PROMPT", records=[record("pi", f"intent: {text}", text)])
        else:
            report = {"type": kind, "text": text, "step": step}
            self.chat.hook_here("REPORT", tool_input=report)
            progress.Desk(self.chat.test.journal, None).report("pi", report)
        self.entries.append((kind, text))
        self.new.add(text)
        if kind == "blocked":
            self.blocks[text] = step.lower()
        if kind == "done" and step:
            self.blocks = {text: its for text, its in self.blocks.items() if its != step.lower()}
        self.moment("PROMPT" if kind == "intent" else "TOOL", "")

    def moment(self, name, who):
        now = progress.now_ms()
        if self.state == "END" and (name in ("ASK", "STOP") or who):
            return
        if name == "PROMPT" and not (self.state == "STOP" and now - self.stopped_ms < SECOND):
            self.blocks, self.askers = {}, set()
            reports = [n for n, (kind, _) in enumerate(self.entries, 1) if kind != "intent"]
            if self.heard_pid == self.pid and now - self.heard_ms <= HOUR and reports:
                self.new -= {text for _, text in self.entries[: reports[-1]]}
        if name == "END" or self.heard_pid != self.pid:
            self.askers.clear()
        (self.askers.add if name == "ASK" else self.askers.discard)(who)
        if not who:
            self.state, self.stopped_ms = name, now
            self.heard_pid = None if name == "END" else self.pid
        self.heard_ms = now

    def tags(self):
        silence = progress.now_ms() - self.heard_ms
        is_over = self.state == "END" or silence >= 72 * HOUR
        kind, last = self.entries[-1] if self.entries else ("", "")
        tags = dict.fromkeys(self.blocks, "waiting")
        if kind == "intent":
            is_working = self.state not in ("STOP", "END") and silence < HOUR
            tags[last] = "working" if is_working else "no result"
        if self.askers and not is_over:
            tags[last if kind == "intent" else "Bash"] = "waiting"
        return {text: tag for text, tag in tags.items() if text in self.new or not is_over}


class NewTests(Chats):
    def finished(self, agent="claude", session="s"):
        chat = Chat(self, agent, session).start("Fix it").report("done", "Fixed.")
        chat.say("intent: Dropped").hook(chat.name_of("Stop", "AfterAgent", "STOP"))
        return chat

    def test_to_write_again_within_the_hour_is_to_have_watched_up_to_the_last_report(self):
        chat = self.finished()
        Chat(self, session="another").prompt().report("done", "Elsewhere.")
        self.later(59 * MINUTE)
        chat.prompt()
        self.assertEqual((self.new(), self.ok("count")), (["Dropped", "Elsewhere."], "2\n"))
        self.assertEqual((self.ok("bell"), self.ok("projects")[:5]), ("2 new\n", "2 new"))
        self.assertEqual(len(self.ok("list").splitlines()), 4)

    def test_a_late_prompt_or_a_resume_is_not(self):
        chat = self.finished()
        self.later(61 * MINUTE)
        chat.prompt()
        chat.runs_in(self.process().pid).prompt()
        for _ in range(2):  # Nor is it known to be the same process.
            chat.runs_in("").prompt()
        self.assertEqual(self.ok("count"), "3\n")

    def test_to_clear_or_quit_claude_by_hand_is(self):
        for agent, reason, left in (
            ("claude", "clear", 1),
            ("claude", "prompt_input_exit", 1),
            ("claude", "other", 3),
            ("gemini", "clear", 3),
        ):
            with self.subTest(agent, reason=reason):
                self.finished(agent, reason).hook("SessionEnd", reason=reason)
                self.assertEqual(len(self.new()), left)
                self.visit()


class LookTests(Chats):
    def sign(self, chat, **fields):
        self.later(2 * SECOND)
        chat.write({"timestamp": iso(progress.now_ms()), **fields})

    def test_a_conversation_is_over_once_its_process_is_gone(self):
        for agent, event in (("claude", "PermissionRequest"), ("codex", "PreToolUse")):
            with self.subTest(agent):
                process = self.process()
                Chat(self, agent).runs_in(process.pid).start("Fix it").hook(event)
                before = self.everything_stored()
                self.assertNotEqual(self.tags(), {"Fix it": "no result"})
                process.kill()
                process.wait()
                self.assertEqual(self.tags(), {"Fix it": "no result"})
                self.assertEqual(self.everything_stored(), before)
                self.visit()
                self.assertEqual(self.tags(), {})

    @needs_linux
    def test_neither_a_zombie_nor_a_later_process_with_its_id_is_the_agent(self):
        process = self.process()
        name = progress.process_named(str(process.pid))
        pid, birth, machine = name.split(" ", 2)
        self.assertIs(progress.is_alive(f"{pid} {int(birth) - 1} {machine}"), False)
        self.assertIs(progress.is_alive(name), True)
        process.kill()
        self.eventually(lambda: progress.is_alive(name) is False)

    def test_of_a_process_in_a_container_nothing_is_known(self):
        process = self.process()
        chat = Chat(self).runs_in(process.pid).say("intent: Fix it")
        with mock.patch("progress.this_machine", return_value="container"):
            chat.hook_here("PermissionRequest")
        process.kill()
        process.wait()
        self.assertEqual(self.tags(), {"Fix it": "waiting"})

    def test_claudes_status_file_is_believed_where_it_is_later_and_known(self):
        folder = self.folder("settings/sessions")
        chat = Chat(self, CLAUDE_CONFIG_DIR=str(folder.parent)).start("Fix it")
        chat.hook("PermissionRequest")
        self.later(2 * HOUR)
        for session, status, ago, tag in (
            ("session-1", "busy", 3 * HOUR, "waiting"),
            ("another", "busy", 0, "waiting"),
            ("session-1", "dreaming", 0, "waiting"),
            ("session-1", "busy", 0, "working"),
            ("session-1", "shell", 0, "working"),
            ("session-1", "idle", 0, "no result"),
        ):
            with self.subTest(status, session=session, ago=ago):
                file = folder / f"{os.getpid()}.json"
                file.write_text(json.dumps({"sessionId": session, "status": status}))
                os.utime(file, ((progress.now_ms() - ago) / 1000,) * 2)
                self.assertEqual(self.tags(), {"Fix it": tag})

    def test_the_end_of_a_transcript_closes_a_dialog_and_ends_a_turn(self):
        ran, complete = {"item": {"type": "CommandExecution"}}, {"type": "task_complete"}
        cancelled = {"type": "info", "content": "Request cancelled."}
        for agent, event, kind, answered, ended in (
            ("codex", "PermissionRequest", "", {"payload": ran}, {"payload": complete}),
            ("gemini", "Notification", "ToolPermission", {"type": "user"}, cancelled),
            (
                "copilot",
                "Notification",
                "permission_prompt",
                {"type": "permission.completed"},
                {"type": "abort"},
            ),
        ):
            with self.subTest(agent):
                chat = Chat(self, agent)
                self.sign(chat, **answered)
                self.sign(chat, **ended)
                chat.start(agent).hook(event, notification_type=kind)
                for sign, tag in (({}, "waiting"), (answered, "working"), (ended, "no result")):
                    self.sign(chat, **sign)
                    self.assertEqual(self.tags()[agent], tag)

    def test_a_hook_notes_an_answer_before_its_sign_passes_out_of_sight(self):
        chat = Chat(self, "codex").start("Fix it")
        chat.hook("PermissionRequest")
        self.sign(chat, payload={"item": {"type": "CommandExecution"}})
        chat.hook("PreToolUse", agent_id="helper", transcript_path=str(self.root / "its own"))
        chat.write(*[{}] * 20)
        self.assertEqual(self.tags(), {"Fix it": "working"})

    def test_the_agents_transcript_says_nothing_of_a_subagents_dialog(self):
        chat = Chat(self, "codex").start("Fix it")
        chat.hook("PermissionRequest", agent_id="helper", tool_name="Bash")
        self.sign(chat, payload={"item": {"type": "CommandExecution"}})
        self.sign(chat, payload={"type": "task_complete"})
        self.assertEqual(self.tags(), {"Fix it": "waiting"})

    def test_codexs_automatic_reviewer_is_no_dialog(self):
        chat = Chat(self, "codex").start("Fix it")
        for reviewer, tag in (("auto_review", "working"), ("user", "waiting")):
            chat.write({"type": "turn_context", "payload": {"approvals_reviewer": reviewer}})
            chat.say('It quotes "turn_context". ' * 20_000).hook("PermissionRequest")
            self.assertEqual(self.tags(), {"Fix it": tag})


class WatchTests(Scratch):
    STREAM = (
        b"\xff\x00\x1b[32mintent:\x1b[0m no\n\x1b[32mintent:\x1b[0m One (A)\r\n"
        + b"x" * 300_000
        + b"intent: no\nintent: Two"
    )

    def test_it_copies_every_byte_and_records_the_markers(self):
        self.assertEqual(
            self.start("watch", "--agent", "Aider").communicate(self.STREAM), (self.STREAM, b"")
        )
        self.assertEqual(
            self.stored("text, step, agent"), [("One", "A", "aider"), ("Two", None, "aider")]
        )
        self.ok("off", "aider")
        self.assertEqual(
            self.ok("watch", "--agent", "aider", input="intent: Off\n"), "intent: Off\n"
        )
        self.assertEqual(len(self.stored()), 2)

    def test_neither_a_missing_newline_nor_a_lock_holds_it_up(self):
        self.add("First.")
        watch = self.start("watch", bufsize=0)
        with self.locked():
            for piece in (b"intent: Held\n", b"Continue? "):
                watch.stdin.write(piece)
                self.assertEqual(watch.stdout.read(100), piece)
        self.eventually(lambda: self.stored() == ["First.", "Held"])

    def test_everything_passes_while_the_journal_is_broken(self):
        self.add("First.")
        self.file.write_bytes(b"garbage" * 999)
        watch = self.start("watch")
        out, err = watch.communicate(self.STREAM)
        self.assertEqual((watch.returncode, out), (1, self.STREAM))
        self.assertRegex(err, rb"\Aprogress: some intents were not recorded: .* damaged .*\n\Z")


# === Setup =======================================================================================

THEIR_HOOK = {"hooks": [{"type": "command", "command": "notify-send progress 2>/dev/null || true"}]}
THEIR_TOML = '''# My settings
model = "big"  # Keep this.
notes = """
[mcp_servers.progress]
command = "not a table"
"""
ratio = 1.5e3
when = 2027-01-02 10:00:00.5Z

[mcp_servers.docs]
command = 'docs'
args = [
  "--port", # Why not.
  ["]"],
]
env = { "A.B" = "c", d.e = true }

[[profiles.list]]
# The end.
'''


PLUGIN = ".claude/skills/progress/.claude-plugin/plugin.json"
RUN = ".local/share/progress/run"


class Settings(Scratch):
    def put(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=4) + "\n"
        path.write_bytes(text.encode())
        return path

    def get(self, name):
        return json.loads((self.home / name).read_text())

    def snapshot(self, everything=False):
        return {
            path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes())
            for path in self.home.rglob("*")
            if everything or self.data not in (path, path.parent)
        }

    def install(self, name='my bin/it\'s "progress"'):
        return [sys.executable, str(shutil.copy(progress.__file__, self.put(name, "")))]

    def live_in(self):
        self.put(".claude/settings.json", {"hooks": {"Stop": [THEIR_HOOK]}})
        self.put(".claude.json", {"mcpServers": {}, "projects": {"/x": {"history": ["hi"]}}})
        self.put(".codex/config.toml", THEIR_TOML).chmod(0o644)
        self.put(".codex/hooks.json", {"hooks": {"Stop": [THEIR_HOOK]}})
        self.put(".gemini/settings.json", "{ // With a comment.\n}")
        self.put(".copilot/mcp-config.json", {"mcpServers": {"docs": {"command": "docs"}}})
        self.put("dotfiles/qwen.json", {"permissions": {"deny": ["Read(.env)"]}}).chmod(0o640)
        (self.folder("home/.qwen") / "settings.json").symlink_to("../dotfiles/qwen.json")
        for folder in (".config/opencode/plugins", ".config/kilo", ".pi/agent"):
            self.put(f"{folder}/theirs.js", "export const x = 1;")


class SetupTests(Settings):
    def test_a_dry_run_changes_nothing(self):
        self.live_in()
        before = self.snapshot(everything=True)
        self.assertIn("would add Progress to ~/.codex/config.toml", self.ok("setup", "--dry-run"))
        self.assertEqual(self.snapshot(everything=True), before)

    def test_a_second_run_changes_nothing(self):
        self.live_in()
        self.assertIn("open `codex` and trust the hooks", self.ok("setup"))
        wired = self.snapshot(everything=True)
        self.assertEqual(self.ok("setup").count("already wired"), 8)
        self.assertEqual(self.snapshot(everything=True), wired)

    def test_remove_leaves_a_lived_in_home_as_it_was_and_keeps_the_journal(self):
        self.live_in()
        program = self.install()
        before = self.snapshot()
        self.ok("setup", program=program)
        self.ok("setup", "--remove")
        self.assertEqual((self.snapshot(), os.listdir(self.data)), (before, [self.file.name]))

    def test_remove_ends_the_agents_conversations(self):
        self.ok("setup", "claude")
        Chat(self).start("Fix it")
        self.ok("setup", "--remove")
        self.assertEqual(self.tags(), {"Fix it": "no result"})

    def test_a_linked_file_is_left_with_what_its_agent_needs(self):
        target = self.put("dotfiles/copilot.json", '{"mcpServers": {}}\n')
        (self.folder("home/.copilot") / "mcp-config.json").symlink_to(target)
        self.ok("setup")
        self.ok("setup", "--remove")
        self.assertEqual(target.read_text(), '{"mcpServers": {}}\n')

    def test_claude_gets_one_file_and_no_edit(self):
        self.live_in()
        before = self.snapshot()
        self.ok("setup", "claude")
        changed = [p for p, now in self.snapshot().items() if now[2] and now != before.get(p)]
        self.assertEqual([p for p in changed if ".local" not in p.parts], [self.home / PLUGIN])

    def test_the_hooks_that_are_registered(self):
        self.ok("setup", *WITH_TRANSCRIPTS)
        for agent, name, expected in (
            (
                "claude",
                PLUGIN,
                f"UserPromptSubmit PreToolUse& PreToolUse:{TOOL_NAMES['claude']} PermissionRequest "
                "Notification Stop StopFailure SessionEnd",
            ),
            (
                "codex",
                ".codex/hooks.json",
                "UserPromptSubmit PreToolUse& PreToolUse:mcp__progress__progress PermissionRequest "
                "Stop SubagentStop Interrupt SessionEnd",
            ),
            (
                "gemini",
                ".gemini/extensions/progress/hooks/hooks.json",
                "BeforeAgent BeforeTool Notification AfterAgent SessionEnd",
            ),
            (
                "copilot",
                ".copilot/hooks/progress.json",
                "UserPromptSubmit PreToolUse permissionRequest:progress/progress Notification "
                "Stop ErrorOccurred SessionEnd",
            ),
            (
                "qwen",
                ".qwen/extensions/progress/qwen-extension.json",
                "UserPromptSubmit PreToolUse:^(?!mcp__progress__progress$)& "
                "PreToolUse:mcp__progress__progress PermissionRequest Notification Stop "
                "SubagentStop StopFailure SessionEnd",
            ),
        ):
            found = []  # As EVENT:MATCHER, with `&` for one in the background.
            command = f"{self.home / RUN} hook {agent} --home {self.data} 2>/dev/null || true"
            for event, groups in self.get(name)["hooks"].items():
                for group in groups:
                    (hook,) = [group] if agent == "copilot" else group["hooks"]
                    pid = "" if agent == "claude" else "PROGRESS_AGENT_PID=$PPID "
                    self.assertEqual(hook["command"], pid + command)
                    label = f"{event}:{group['matcher']}" if "matcher" in group else event
                    found.append(label + "&" if hook.get("async") else label)
            with self.subTest(agent):
                self.assertEqual(" ".join(found), expected)

    def test_our_tool_is_allowed_and_in_plain_sight(self):
        self.ok("setup", "codex", "gemini", "qwen")
        for name, words in {
            ".codex/config.toml": 'omit_tools_from = ["deferred"]',
            ".gemini/policies/progress.toml": '[[rule]]\nmcpName = "progress"\n'
            'toolName = "progress"\ndecision = "allow"\npriority = 100\n',
            ".qwen/settings.json": '"allow": [\n      "mcp__progress__progress"',
            ".qwen/extensions/progress/qwen-extension.json": '"alwaysLoadTools": true',
        }.items():
            with self.subTest(name):
                self.assertIn(words, (self.home / name).read_text())

    def test_what_is_registered_runs_whatever_its_paths_hold(self):
        journal, env = self.root / "it's $RUN", {"XDG_DATA_HOME": str(self.root / 'a "b" $c')}
        self.ok("setup", "claude", "--home", journal, program=self.install(), env=env)
        plugin = self.get(PLUGIN)
        hook = ["/bin/sh", "-c", plugin["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]]
        self.assertIn(
            "intent: ", self.ok(program=hook, input='{"hook_event_name": "UserPromptSubmit"}')
        )
        server = plugin["mcpServers"]["progress"]
        call = json.dumps(request("tools/call", name="progress", arguments=REPORT))
        self.ok(*server["args"], program=[server["command"]], input=call)
        self.assertIn("· claude]", self.ok("list", "--home", journal))

    def test_a_file_that_we_cannot_change_is_named_and_stops_only_its_agent(self):
        acme = {"mcpServers": {"progress": {"command": "/opt/acme/progress", "args": ["serve"]}}}
        for agent, name, content, cause in (
            ("qwen", ".qwen/settings.json", '{"permissions": ', "Expecting value"),
            ("qwen", ".qwen/settings.json", "{} // Mine.", "it has comments"),
            ("codex", ".codex/hooks.json", {"hooks": []}, "hooks should be an object"),
            ("copilot", ".copilot/mcp-config.json", acme, "another MCP server"),
            ("codex", ".codex/config.toml", "[mcp_servers.progress]\nurl = 'x'", "another MCP"),
            ("codex", ".codex/config.toml", "a = 1\nb = [\n", "line 2 is never closed"),
            ("codex", ".codex/config.toml", "mcp_servers = {}\n", "inline"),
            ("gemini", ".gemini/policies/progress.toml", "# Mine.", "not the file that Progress"),
        ):
            with self.subTest(cause):
                path = self.put(name, content)
                text = path.read_text()
                status, out, err = self.call("setup", agent, "pi")
                self.assertRegex(
                    err, f"(?s)^progress: {agent}: cannot use ~/{name} .*{cause}.*by hand"
                )
                self.assertIn("progress", err.partition("\n")[2])
                self.assertEqual((status, "pi        wrote" in out), (1, True))
                files = [each for each in (self.home / f".{agent}").rglob("*") if each.is_file()]
                self.ok("setup", "--remove")
                self.assertEqual((files, path.read_text()), ([path], text))
                path.unlink()

    def test_what_was_added_by_hand_to_a_file_with_comments_is_enough(self):
        self.put(
            ".qwen/settings.json", '{"permissions": {"allow": ["mcp__progress__progress"]}} // x'
        )
        self.ok("setup")
        self.assertRegex(self.ok("status"), "qwen +on, wired")

    def test_remove_leaves_another_products_server_and_the_persons_own_use_of_ours(self):
        for command in ("/opt/acme/progress", "/opt/acme/progress/run"):
            with self.subTest(command):
                server = {"mcpServers": {"progress": {"command": command, "args": ["serve"]}}}
                allowed = {"permissions": {"allow": ["mcp__progress__progress"]}}
                own = {"hooks": [{"command": f"~/{RUN} report done x --home /j"}]}
                for name in (".claude.json", ".copilot/mcp-config.json"):
                    self.put(name, server)
                for name in (".claude/settings.json", ".qwen/settings.json"):
                    self.put(name, allowed)
                self.put(".codex/config.toml", f"[mcp_servers.progress]\ncommand = '{command}'\n")
                self.put(".codex/hooks.json", {"hooks": {"Stop": [own]}})
                self.ok("on")
                before = self.snapshot()
                self.ok("setup", "claude")
                self.ok("setup", "--remove")
                self.assertEqual(self.snapshot(), before)

    def test_a_second_run_mends_an_agent_that_is_half_wired(self):
        self.live_in()
        self.ok("setup")
        wired = self.snapshot()
        self.put(".codex/config.toml", THEIR_TOML)
        self.assertRegex(self.ok("status"), "codex +on, wiring out of date")
        self.ok("setup")
        self.assertEqual(self.snapshot(), wired)

    def test_an_agent_that_is_reading_its_settings_never_sees_half_of_them(self):
        with self.put(".codex/config.toml", THEIR_TOML).open() as being_read:
            self.ok("setup")
            self.assertEqual(being_read.read(), THEIR_TOML)
        self.assertIn("omit_tools_from", (self.home / ".codex/config.toml").read_text())

    @needs_root
    @needs("unshare")
    def test_a_file_that_is_a_mount_point_is_written_in_place(self):
        outside, inside = self.put("outside.toml", THEIR_TOML), self.put(".codex/config.toml", "")
        script = f'{TOOLS["mount"]} --bind {outside} {inside} && exec "$@"'
        mounted = [TOOLS["unshare"], "--mount", "/bin/sh", "-c", script, "sh"]
        if self.call(sys.executable, "-c", "", program=mounted)[0]:
            self.skipTest("cannot mount here")
        self.ok(*PROGRAM, "setup", program=mounted)
        self.assertIn("omit_tools_from", outside.read_text())

    @needs_root
    def test_root_leaves_a_users_home_to_that_user(self):
        self.live_in()
        for path in [self.home, *self.home.rglob("*")]:
            os.lchown(path, 1234, 1234)
        self.ok("setup")
        owners = {(path.lstat().st_uid, path.lstat().st_gid) for path in self.home.rglob("*")}
        self.assertEqual(owners, {(1234, 1234)})

    def test_a_path_that_settings_cannot_hold_is_refused(self):
        self.fails("not UTF-8", "setup", "codex", "--home", os.fsdecode(b"caf\xe9"))
        self.assertEqual((os.listdir(self.home), os.listdir(self.project)), (["shop"], []))

    def test_each_agent_is_wired_where_its_variable_says(self):
        places = {
            "CLAUDE_CONFIG_DIR": "skills/progress/.claude-plugin/plugin.json",
            "CODEX_HOME": "hooks.json",
            "GEMINI_CLI_HOME": ".gemini/extensions/progress/hooks/hooks.json",
            "XDG_CONFIG_HOME": "kilo/plugins/progress.js",
            "COPILOT_HOME": "hooks/progress.json",
            "QWEN_HOME": "extensions/progress/qwen-extension.json",
            "PI_CODING_AGENT_DIR": "extensions/progress.js",
            "XDG_DATA_HOME": "progress/run",
        }
        self.ok("setup", *progress.AGENTS, env={name: str(self.root / name) for name in places})
        self.assertEqual(os.listdir(self.home), ["shop"])
        for variable, name in places.items():
            with self.subTest(variable):
                self.assertIn("XDG_DATA_HOME/progress", (self.root / variable / name).read_text())

    def test_another_program_of_the_same_name_is_not_taken_for_an_agent(self):
        for name in ("claude", "pi", "copilot", "kilo"):
            self.script(f"bin/{name}", f": >{self.root}/ran")
        self.assertEqual(
            re.findall(r"(?m)^(\w+) +would", self.ok("setup", "--dry-run")), ["claude"]
        )
        self.assertFalse((self.root / "ran").exists())

    def test_an_agent_that_has_never_run_is_found_through_a_link_or_a_wrapper(self):
        (self.root / "bin/copilot").symlink_to(self.put("lib/@github/copilot/cli.js", ""))
        (self.root / "link").symlink_to(self.put("lib/pi-coding-agent/cli.js", ""))
        self.script("bin/pi", f'exec node "{self.root}/link" "$@"')
        found = re.findall(r"(?m)^(\w+) +would write", self.ok("setup", "--dry-run"))
        self.assertEqual(found, ["copilot", "pi"])

    def test_with_no_agent_it_prints_the_snippet(self):
        out = self.ok("setup")
        server = json.loads(out[out.index("{\n") :])["mcpServers"]["progress"]
        self.assertEqual(server["args"][2:6], [FILE, "serve", "-C", "${workspaceFolder}"])
        self.assertEqual(os.listdir(self.home), ["shop"])

    def test_codexs_trust_is_neither_written_nor_moved(self):
        self.ok("setup", "codex")
        self.assertNotIn("hooks", (self.home / ".codex/config.toml").read_text())
        hooks = self.get(".codex/hooks.json")
        hooks["hooks"]["Stop"].append(THEIR_HOOK)
        self.put(".codex/hooks.json", hooks)
        self.ok("setup", "--home", self.root)
        self.assertEqual(self.get(".codex/hooks.json")["hooks"]["Stop"][1], THEIR_HOOK)
        self.ok("setup", "--remove")
        self.assertEqual(
            self.get(".codex/hooks.json"), {"hooks": {"Stop": [{"hooks": []}, THEIR_HOOK]}}
        )

    def test_the_persons_additions_to_our_table_stay(self):
        self.ok("setup", "codex")
        config = self.home / ".codex/config.toml"
        text = config.read_text().replace("]\nomit", "]  # Mine.\nomit") + "tool_timeout_sec = 9\n"
        self.put(config, text)
        self.ok("setup", "--home", self.root / "new")
        self.assertEqual(config.read_text(), text.replace(str(self.data), str(self.root / "new")))

    def round_trip(self, agent, file, text):
        part = progress.our_part(agent, file, '/it\'s "a" \\ é\n\x7f')
        wired = file.wire(text, part)
        self.assertEqual(file.wire(wired, part), wired)
        return wired, file.unwire(wired, part)

    def test_any_json_settings_come_back_as_they_were(self):
        chance = random.Random(6)

        def some(**options):
            return {
                name: chance.choice(values)
                for name, values in options.items()
                if chance.random() < 0.6
            }

        for _ in range(200):
            groups = [[THEIR_HOOK], [{"matcher": "Bash", **THEIR_HOOK}, {"hooks": []}, 7]]
            settings = some(
                hooks=[{"Other": None, **some(Stop=groups, PreToolUse=groups)}],
                permissions=[{"deny": [], **some(allow=[["Bash"]])}],
                mcpServers=[{"docs": {"url": "http://localhost//* not a comment */"}}],
                theme=["dark \ud83d é", None, 1.5, {}],
            )
            agent = chance.choice([progress.CODEX, progress.COPILOT, progress.QWEN])
            (file,) = (file for file in agent.files if isinstance(file, progress.JsonFile))
            settings = {**json.loads(file.blank), **settings}
            text = json.dumps(settings, indent=chance.choice([None, 2, "\t"]))
            text = chance.choice([text, "\ufeff" + text, text.replace("\n", "\r\n")])
            wired, unwired = self.round_trip(agent, file, text)
            self.assertIn("progress", wired)
            self.assertEqual(json.loads(unwired or file.blank), settings)

    def test_any_toml_comes_back_byte_for_byte(self):
        chance = random.Random(7)
        pieces = ["# [mcp_servers.progress]", "", "  ", "k{} = 'a#b' # c", "a.k{} = -inf", "[t{}]"]
        pieces += ['"k {}" = """\n\\"""\n"""', "k{} = '''it's\n[mcp_servers.progress]'''"]
        pieces += ["[[list]] # {}", "[mcp_servers.s{}]", "k{} = [\n1, # ]\n[2.5],\n]", "k{} = ''"]
        for _ in range(500):
            chosen = chance.choices(pieces, k=chance.randrange(8))
            text = "\n".join(piece.format(number) for number, piece in enumerate(chosen))
            text = text.replace("\n", chance.choice(["\n", "\r\n"]))
            wired, unwired = self.round_trip(progress.CODEX, progress.CODEX.files[1], text)
            self.assertEqual(unwired, text)
            if tomllib:
                after = tomllib.loads(wired)
                server = after["mcp_servers"].pop("progress")
                self.assertEqual(server["args"][-1], '/it\'s "a" \\ é\n\x7f')
                self.assertEqual(after, {"mcp_servers": {}, **tomllib.loads(text)})


class LauncherTests(Settings):
    def setUp(self):
        super().setUp()
        self.program = self.install()
        self.ok("setup", "claude", program=self.program)
        self.run_file = self.home / RUN

    def version(self):
        return self.ok("--version", program=[self.run_file]).split()[1]

    def test_it_keeps_bytecode_in_a_private_folder(self):
        self.assertEqual(len(list(self.run_file.parent.glob("__pycache__/*.pyc"))), 1)
        self.assertEqual(self.run_file.parent.stat().st_mode & 0o777, 0o700)

    def test_overwriting_the_file_upgrades_at_once(self):
        file = Path(self.program[1])
        file.write_text(file.read_text().replace('__version__ = "', '__version__ = "99.'))
        self.assertEqual(self.version(), "99." + progress.__version__)

    def test_moving_the_file_changes_no_agents_settings(self):
        os.remove(self.program[1])
        self.assertIn("already wired", self.ok("setup", program=self.install("new/progress")))
        self.ok("setup", program=[self.run_file])
        self.assertEqual(
            self.run_file.with_name("__main__.py").resolve(), self.home / "new/progress"
        )

    def test_it_stays_for_an_agent_that_is_wired_under_a_variable(self):
        self.ok("setup", "codex", env={"CODEX_HOME": str(self.root / "work")})
        self.ok("setup", "claude", "--remove")
        self.assertEqual(self.version(), progress.__version__)

    def test_it_outlives_a_virtual_environment(self):
        venv.create(self.root / "venv", symlinks=True)
        self.ok("setup", program=[self.root / "venv/bin/python", FILE])
        shutil.rmtree(self.root / "venv")
        self.assertEqual(self.version(), progress.__version__)

    def test_it_outlives_the_python_that_ran_setup(self):
        self.run_file.write_text(re.sub("(?m)^python=", "python=/gone", self.run_file.read_text()))
        (self.root / "bin/python3").symlink_to(sys.executable)
        self.assertEqual(self.version(), progress.__version__)

    def test_a_registered_hook_knows_the_process_that_ran_it(self):
        self.ok("setup", "codex", program=self.program)
        hook = self.get(".codex/hooks.json")["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
        payload = json.dumps(Chat(self, "codex").say("intent: Fix it").payload("PreToolUse"))
        agent = '/bin/sh -c "$0"; "$1" list'
        self.assertIn(
            "working", self.ok(agent, hook, self.run_file, program=["/bin/sh", "-c"], input=payload)
        )
        self.assertEqual(self.tags(), {"Fix it": "no result"})

    def test_bytecode_that_python_keeps_elsewhere_is_removed_too(self):
        apples = [sys.executable, "-X", f"pycache_prefix={self.root}/caches"]
        self.ok("--version", program=[*apples, self.run_file.parent])
        self.assertEqual(len(list(self.root.glob("caches/**/progress/__main__*"))), 1)
        self.ok("setup", "--remove", program=[*apples, FILE])
        self.assertEqual(list(self.root.glob("caches/**/progress/__main__*")), [])

    def test_a_hook_is_harmless_with_the_file_gone(self):
        os.remove(self.program[1])
        hook = self.get(PLUGIN)["hooks"]["Stop"][0]["hooks"][0]["command"]
        self.assertEqual(self.ok(program=["/bin/sh", "-c", hook]), "")

    def test_status_tries_it_and_setup_mends_it(self):
        (bytecode,) = self.run_file.parent.glob("__pycache__/*.pyc")
        os.truncate(bytecode, 999)
        self.assertRegex(self.ok("status"), f"! ~/{RUN} does not start.* run `progress setup`")
        self.ok("setup", program=self.program)
        self.assertNotIn("!", self.ok("status"))


class StatusTests(Settings):
    def test_it_tells_how_each_installed_agent_is_wired_and_when_it_was_heard(self):
        self.ok("setup", "claude", "gemini")
        self.folder("home/.codex")
        (self.home / ".gemini/policies/progress.toml").unlink()
        Chat(self).prompt()
        self.ok("off", "codex")
        self.assertRegex(
            self.ok("status"),
            r"claude +on, wired, last heard from \w+ \d\d:\d\d\n"
            r"codex +off, not wired \(run `progress setup`\), not heard from yet\n"
            r"gemini +on, wiring out of date.*\n\Z",
        )

    def test_silence_comes_with_the_oldest_version_and_what_else_to_check(self):
        self.ok("setup", "claude")
        advice = r"not heard from yet\n +if it stays so: it needs 2\.1\.157 or later; .*managed"
        self.assertRegex(self.ok("status"), advice)
        Chat(self).prompt()
        self.assertNotIn("2.1.157", self.ok("status"))

    def test_an_agent_that_is_off_gets_no_advice(self):
        self.ok("setup", "claude")
        self.ok("off", "claude")
        self.assertNotIn("2.1.157", self.ok("status"))

    def test_wiring_anew_clears_an_unannounced_report(self):
        self.ok("setup", "codex")
        Client(self, "--agent", "codex").report()
        (self.home / ".codex/hooks.json").unlink()
        self.ok("setup", "codex")
        self.assertNotIn("!", self.ok("status"))

    def test_a_git_that_is_missing_or_fails_is_a_fault(self):
        self.assertNotIn("!", self.ok("status"))
        stub = self.script("bin/git", "echo 'No developer tools were found' >&2; exit 1")
        self.assertIn("! git does not start", self.ok("status"))
        stub.unlink()
        self.assertIn("! git does not start", self.ok("status"))

    @needs_root
    @needs("unshare")
    def test_a_full_disk_is_a_fault(self):
        self.data.mkdir(parents=True)
        script = f"""{TOOLS["mount"]} -t tmpfs -o size=1m none {self.data} || exit
            "$@" on; "$@" status; printf %2000000s >{self.data}/filler; "$@" status"""
        unshare = [TOOLS["unshare"], "--mount", "/bin/sh", "-c", script, "sh"]
        status, out, _ = self.call(*PROGRAM, program=unshare)
        if not out:
            self.skipTest("cannot mount here")
        self.assertEqual(
            (status, out.count("journal "), out.count("! its disk is full")), (0, 2, 1)
        )

    def test_a_report_that_no_hook_announced_is_a_fault_until_one_does(self):
        self.ok("setup", "codex")
        self.ok("report", "done", "From a script.", "--agent", "codex")
        self.assertNotIn("!", self.ok("status"))
        Client(self, "--agent", "codex").report()
        self.assertRegex(self.ok("status"), "! no hook ran .*`hooks = false`.* trust")
        Chat(self, "codex").report("done", "Heard.")
        self.assertNotIn("!", self.ok("status"))


@needs("node")
class PluginTests(Settings):
    def play(self, agent, name, script, *options):
        """Load a plugin in node, play an agent's side to it, and return what that printed."""
        self.ok("setup", agent)
        module = shutil.copy(self.home / name, self.root / "plugin.mjs")
        prelude = f"""
            import * as plugin from {json.dumps(str(module))};
            import {{ execFileSync }} from "node:child_process";
            const cwd = process.cwd(), args = {{ type: "blocked", text: "Stuck." }};
            const report = ([command, ...words]) => execFileSync(command, words, {{ input:
              JSON.stringify({{ jsonrpc: "2.0", id: 1, method: "tools/call",
                params: {{ name: "progress", arguments: args }} }}) }});
            const until = async (tag) => {{
              const list = () => execFileSync({json.dumps(str(self.home / RUN))}, ["list"]);
              while (!list().includes(tag)) await new Promise((resume) => setTimeout(resume, 50));
            }};"""
        node = [TOOLS["node"], *options, "--input-type=module"]
        return self.ok("-e", prelude + script, program=node)

    def check(self, agent, output):
        self.assertEqual(output, progress.INSTRUCTION + "\n")
        self.assertEqual(
            self.stored("text, agent"), [(text, agent) for text in ("First", "Stuck.", "Last")]
        )
        self.assertEqual(self.tags(), {"Stuck.": "waiting", "Last": "no result"})
        self.visit()
        self.assertEqual(self.tags(), {})  # The conversation has ended.

    def test_opencodes(self):
        script = """
            const hooks = await plugin.default.server({ directory: cwd, client: { session: {
              get: ({ path }) => ({ data: path.id === "child" ? { parentID: "s" } : {} }) } } });
            const config = {}, sessionID = "s";
            await plugin.default.setup({});
            const event = (type, properties) => hooks.event({ event: { type, properties } });
            const say = (id, text) =>
              hooks["experimental.text.complete"]({ sessionID, messageID: id, partID: id }, {text});
            await hooks.config(config);
            const parts = [{ id: "prt_1", type: "text" }];
            await hooks["chat.message"]({ sessionID }, { message: { id: "msg_1" }, parts });
            const messages = [{ info: { role: "user", sessionID }, parts: [...parts] }];
            await hooks["experimental.chat.messages.transform"]({}, { messages });
            if (config.permission.progress_progress === "allow" && parts.length === 1)
              console.log(messages[0].parts[1].text);
            await hooks["chat.message"]({ sessionID: "child" }, { parts });
            await event("message.updated", { info: { id: "summary", summary: true } });
            await say("summary", "intent: Only a summary");
            const call = { tool: "progress_progress", sessionID: "child", callID: "c" };
            const held = hooks["tool.execute.before"](call, { args });
            await say("a", "intent: First");
            await event("message.part.updated", { part: call });
            await held;
            for (const [asked, answered] of [["permission.asked", "permission.replied"],
                ["question.asked", "question.rejected"]]) {
              await event(asked, { id: asked, sessionID });
              await until("waiting");
              await event(answered, { requestID: asked, sessionID });
              await until("working");
            }
            await event("question.asked", { id: "1", sessionID });
            await event("permission.asked", { id: "2", sessionID, permission: "edit" });
            await until("waiting");
            await event("permission.replied", { requestID: "2" });
            await hooks["tool.execute.before"](call, { args }); // This waits for the hooks so far.
            await until("waiting");
            report(config.mcp.progress.command);
            await say("b", "intent: Last");
            await event("session.idle", { sessionID });
            await hooks.dispose();"""
        self.check(
            "opencode", self.play("opencode", ".config/opencode/plugins/progress.js", script)
        )

    def test_opencode_2s(self):
        script = """
            const hooks = {}, servers = new Map(), sessionID = "s", location = { directory: cwd };
            const hook = (name, handler) => (hooks[name] = handler);
            let deliver, taken;
            const event = (type, data, location) =>
              new Promise((resolve) => ((taken = resolve), deliver({ type, data, location })));
            const say = (id, text, session = sessionID, where = location) => event(
              "session.text.ended", { sessionID: session, assistantMessageID: id, text }, where);
            await plugin.default.setup({
              location, permission: { hook }, mcp: { transform: (change) => change(servers) },
              session: { hook, get: async () => ({}) },
              tool: { hook, list: async () => [{ id: "progress_progress" }] },
              agent: { get: async () => ({ data: { permissions: [{ action: "*" }] } }) },
              event: { async *subscribe() {
                for (;; taken()) yield await new Promise((resolve) => (deliver = resolve));
              } },
            });
            await hooks.prompt({ sessionID });
            const messages = [{ role: "user", content: [] }];
            const requests = ["progress_progress", "edit"].map((action) => ({ action }));
            for (const each of requests) await hooks.evaluate(Object.assign(each, {effect: "ask"}));
            await hooks.context({ sessionID, messages });
            if (requests.map((request) => request.effect).join() === "allow,ask")
              console.log(messages[0].content[0].text.trim());
            await say("x", "intent: Another folder's", "other", { directory: "/" });
            await say("a", "intent: First");
            await event("form.created", { form: { id: "f", sessionID } }, location);
            await until("waiting");
            await event("form.replied", { id: "f" }, location);
            await until("working");
            await hooks["execute.before"]({ tool: "progress_progress", sessionID, input: args });
            report(servers.get("progress").command);
            await say("b", "intent: Last");
            await event("session.execution.succeeded", { sessionID });
            await until("no result");"""
        self.check(
            "opencode", self.play("opencode", ".config/opencode/plugins/progress.js", script)
        )

    def test_an_early_opencode_gets_only_a_function(self):
        script = "console.log(Object.values(plugin).map((each) => typeof each).join())"
        name, flag = ".config/opencode/plugins/progress.js", "--title=opencode/1.1.65"
        self.assertEqual(self.play("opencode", name, script, flag), "function\n")

    def test_a_pi_that_lacks_something_starts_and_does_without(self):
        script = """
            const events = [];
            await plugin.default({ on: (name) => events.push(name) });
            await plugin.default({});
            console.log(events.includes("message_end"));"""
        self.assertEqual(self.play("pi", ".pi/agent/extensions/progress.js", script), "true\n")

    def test_pis(self):
        script = """
            const on = {}, ctx = { cwd, sessionManager: { getSessionId: () => "s" } };
            ctx.isIdle = () => true;
            let server;
            plugin.default({ on: (name, handler) => (on[name] = (event) => handler(event, ctx)),
              registerMcpServer: (_, { command, args }) => (server = [command, ...args]) });
            const say = (role, text) =>
              on.message_end({ message: { role, content: [{ type: "text", text }] } });
            await on.input({ source: "interactive" });
            console.log((await on.before_agent_start({})).message.content);
            await say("user", "intent: The person's");
            await say("assistant", "intent: First");
            await on.tool_call({ toolName: "mcp__progress__progress", input: args });
            report(server);
            await say("assistant", "intent: Last");
            await on.agent_settled({});
            await on.session_shutdown({ reason: "reload" });
            await on.ui_prompt_start({});
            await until("Last  [pi]  waiting");
            await on.ui_prompt_end({});
            await until("no result");
            await on.session_shutdown({ reason: "quit" });"""
        self.check("pi", self.play("pi", ".pi/agent/extensions/progress.js", script))


# === Reader ======================================================================================


class LayoutTests(unittest.TestCase):
    def test_wrapping_goes_by_cells_and_keeps_signs_whole(self):
        for text, width, lines in (
            ("one two three", 7, ["one two", "three"]),
            ("see a/long/path", 6, ["see", "a/long", "/path"]),
            ("漢字です。次", 8, ["漢字で", "す。次"]),
            ("e\u0301" * 3, 2, ["e\u0301" * 2, "e\u0301"]),
            (f"ab{FAMILY}🇯🇵🇩🇪", 7, ["ab", FAMILY, "🇯🇵🇩🇪"]),
        ):
            self.assertEqual(progress.wrap(text, width), lines)

    def test_any_text_fits_and_nothing_is_lost(self):
        chance = random.Random(8)
        for text in random_texts(
            [*"ab  漢。😀\u0301\u200d.", "longer-word", FAMILY, "❤\ufe0f"], 2000, 30
        ):
            text, width = progress.clean(text), chance.randint(1, 20)
            lines = progress.wrap(text, width)
            self.assertEqual("".join(lines).replace(" ", ""), text.replace(" ", ""))
            for line in lines:
                self.assertTrue(progress.cells(line) <= width or len(progress.clusters(line)) == 1)


class Reading(Scratch):
    def setUp(self):
        super().setUp()
        self.set_clock(NOON + 3 * HOUR)

    def open(self, width=60, height=9, mode=progress.Mode.LIST):
        journal = self.enter(contextlib.closing(progress.Journal(str(self.data), wait=0)))
        self.reader = progress.Reader(journal, journal.entries.summary(str(self.project)), mode)
        self.resize(width, height)
        return self.look()

    def resize(self, width, height):
        self.size = progress.Size(width=width, height=height)

    def look(self):
        """Return the screen as text, once the reader has caught up."""
        self.reader.poll(progress.now_ms())
        self.reader.arrange(self.size)
        self.lines = progress.screen(self.reader)
        self.reader.note_drawn()
        return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in self.lines)

    def press(self, *keys):
        for key in keys:
            self.reader.press(key)
            shown = self.look()
        return shown

    def selected(self):
        return " ".join(line[1:].strip() for line in self.look().splitlines() if line[:1] == "▌")

    def close(self):
        self.reader.end_visit()
        return self.journal.entries.summary(str(self.project)).new

    def numbered(self, first, last, **options):
        self.add(*(f"Entry {n}." for n in range(first, last + 1)), ms=NOON, **options)


class ScreenTests(Reading):
    def setUp(self):
        super().setUp()
        self.set_clock(NOON - 18 * HOUR)
        self.add("Prices are rounded once.", ms=NOON - 72 * HOUR, step="Checkout")
        self.visit()
        self.set_clock(NOON + 3 * HOUR)
        self.add("Stuck.", kind="blocked", project=self.home / "api", ms=NOON - HOUR)
        self.add("Elsewhere.", project=self.home / "docs", ms=NOON + 2 * HOUR)
        chat = Chat(self).prompt().say("intent: Wire refunds (Refunds)", NOON - 14 * HOUR)
        chat.say("intent: Refund gift cards (Refunds)", NOON - 13 * HOUR).hook("Stop")
        text = "移行には管理者のパスワードが必要です。担当者に確認してください。"
        self.add(text, kind="blocked", ms=NOON + HOUR, agent="codex", worktree="fix-tax")

    def test_a_usual_window(self):
        expected = """\
 ~/shop                        3 new, 1 waiting   [ ] Blocked only
   waiting 2h  codex · fix-tax  移行には管理者のパスワードが必要…

 Today
▌13:00 •blocked  移行には管理者のパスワードが必要です。担当者に確
▌                認してください。
▌                waiting 2h · codex · fix-tax
 Yesterday
 23:00 •intent   Refund gift cards
                 no result 16h · Refunds · claude
 22:00 •intent   Wire refunds                     Refunds · claude
 ────────────────── last visit, yesterday 18:00 ──────────────────
 Wed Dec 30 2026
 12:00  done     Prices are rounded once.        Checkout · claude


 w next open   p projects (1 waiting)   ? help   q
"""
        self.assertEqual(self.open(67, 17), expected)

    def test_a_narrow_window(self):
        expected = """\
 ~/shop   3 new, 1 waiting   [ ] Blocked
 Today
▌13:00 •blocked
▌  移行には管理者のパスワードが必要で
▌  す。担当者に確認してください。
▌  waiting 2h · codex · fix-tax
 p projects (1 waiting)   ? help
"""
        self.assertEqual(self.open(41, 7), expected)

    def test_in_a_wide_window_an_entry_takes_one_line(self):
        self.assertRegex(
            self.open(120, 20), r"23:00 •intent   Refund gift cards +no result 16h · Refunds"
        )

    def test_the_overview_has_those_with_someone_waiting_first(self):
        expected = """\
 Projects                                              5 new, 2 waiting
▌~/shop   3 new, 1 waiting   today 13:00
   waiting 2h     codex · fix-tax  移行には管理者のパスワードが必要で…
   no result 16h  claude           Refund gift cards
 ~/api    1 new, 1 waiting   today 11:00
   waiting 4h     claude           Stuck.
 ~/docs   1 new              today 14:00
   done 1h        claude           Elsewhere.
 j/k move   w next open   Enter go there   Esc back   ? help   q
"""
        self.assertEqual(self.open(72, 9, progress.Mode.OVERVIEW), expected)

    def test_a_block_is_red_a_finished_intent_is_muted_and_a_tag_stands_out(self):
        self.open(67, 17)
        styles = {text.strip(): style for line in self.lines for text, style in line}
        texts = ("認してください。", "Wire refunds", "Prices are rounded once.", "waiting 2h")
        self.assertEqual([styles[text] for text in texts], ["urgent", "muted", "plain", "waiting"])

    def test_the_divider_stands_under_a_filter_too(self):
        self.open(height=20)
        self.assertRegex(self.press("B"), r"(?s)\[x\] Blocked only.*fix-tax\n ─+ last visit")

    def test_the_footer_counts_the_new_entries_below_and_always_has_help(self):
        self.assertIn("↓ 2 new", self.open(60, 6))
        for width in range(8, 130):
            self.resize(width, 15)
            self.assertIn("? help", self.look().splitlines()[-1])

    def test_the_header_says_when_collection_is_off(self):
        self.open(45, 15)
        self.ok("off")
        self.assertIn("collection off", self.look().splitlines()[0])

    def test_drawing_neither_reads_the_journal_nor_counts_as_seen(self):
        self.open()
        self.reader.visit.drawn_id = 0
        with mock.patch("progress.Database.run", side_effect=AssertionError):
            self.assertEqual(progress.screen(self.reader), self.lines)
        self.assertEqual(self.close(), 3)

    def test_w_goes_round_the_open_entries(self):
        self.numbered(1, 300, kind="intent")
        self.open()
        for text in ("waiting 2h", "Refund gift cards", "waiting 2h"):
            self.press("w")
            self.assertIn(text, self.selected())

    def test_enter_in_the_overview_opens_a_project_at_the_entry_and_ends_the_visit(self):
        self.add(*["Filler."] * 300, project=self.home / "api", ms=NOON - HOUR)
        self.open()
        self.press("p", "w", "w", "w")
        self.assertEqual(self.ok("count"), "3\n")
        self.assertIn("~/api", self.press("Enter"))
        self.assertEqual((self.ok("count"), "Stuck." in self.selected()), ("0\n", True))

    def test_the_overview_alone_is_no_visit(self):
        self.open(mode=progress.Mode.OVERVIEW)
        self.assertEqual(self.close(), 3)

    def test_the_overviews_selection_stays_on_its_project_as_the_order_changes(self):
        self.open(mode=progress.Mode.OVERVIEW)
        self.press("G", "k")
        self.add("Stuck too.", kind="blocked", project=self.home / "docs", ms=NOON + 3 * HOUR)
        self.assertRegex(self.look(), "Projects.*\n▌~/docs")


class ReaderTests(Reading):
    def test_days_follow_midnight(self):
        self.numbered(1, 1)
        self.assertIn(" Today\n▌12:00 •done", self.open())
        self.later(24 * HOUR)
        self.assertIn(" Yesterday\n▌12:00 •done", self.look())

    def test_the_divider_stays_put_while_open_and_never_moves_back(self):
        self.numbered(1, 1)
        self.assertNotIn("last visit", self.open())
        self.assertEqual(self.close(), 0)
        self.numbered(2, 2)
        self.open(height=14)
        self.numbered(3, 3)
        self.visit()  # Another reader closes meanwhile.
        self.assertRegex(self.look(), r"(?s)Entry 3.*Entry 2.*last visit.*Entry 1")
        self.journal.entries.end_visit(str(self.project), 1)
        self.assertEqual(self.ok("count"), "0\n")

    def test_arrivals_appear_at_the_top_and_the_selection_stays_on_its_entry(self):
        self.numbered(1, 5)
        self.open()
        self.press("j")
        self.numbered(6, 6)
        self.assertIn("Entry 6.", self.look())
        self.assertIn("Entry 4.", self.selected())
        self.numbered(7, 300)
        self.assertIn("Entry 300.", self.look())
        self.assertIn('Delete "Entry 4."', self.press("x"))
        self.assertIn("Entry 4.", self.selected())

    def test_once_scrolled_nothing_moves_and_arrivals_stay_new_until_shown(self):
        self.numbered(1, 50)
        self.open(height=8)
        before = self.press(" ").splitlines()
        self.numbered(51, 70)
        after = self.look().splitlines()
        self.assertEqual(after[1:], before[1:])
        self.assertIn("↑ 20 above", after[0])
        self.assertEqual(self.close(), 20)
        self.assertIn("↑ 13 above", self.press("b", "b"))
        self.assertEqual(self.close(), 13)
        self.assertNotIn("above", self.press("g"))
        self.assertEqual(self.close(), 0)

    def test_the_first_entries_of_an_empty_project_get_the_selection(self):
        self.open()
        self.numbered(1, 60)
        self.assertIn("Entry 60.", self.selected())

    def test_a_tag_changes_while_the_reader_is_open(self):
        chat = Chat(self).prompt().report("blocked", "Stuck.")
        self.assertEqual(self.open().count("waiting"), 2)
        chat.prompt()
        self.assertNotIn("waiting", self.look())

    def test_passing_time_changes_a_tag_while_the_reader_is_open(self):
        Chat(self).start("Fix it")
        self.assertIn("working", self.open())
        self.later(HOUR)
        self.assertIn("no result", self.look())

    def test_a_death_changes_a_tag_while_the_reader_is_open(self):
        process = self.process()
        Chat(self).runs_in(process.pid).start("Fix it").hook("PermissionRequest", tool_name="Bash")
        self.later(5 * MINUTE)
        self.assertIn("waiting 5m · Bash · claude", self.open(80, 24))
        process.kill()
        process.wait()
        self.assertTrue(self.reader.poll(progress.now_ms()))
        self.assertIn("no result 5m · claude", self.look())

    def test_w_stops_at_new_reports_and_takes_a_dialog_to_the_overview(self):
        chat = Chat(self).prompt().report("done", "Watched.").prompt()
        self.add("Missed.")
        self.add("Piped", "Piped too", kind="intent")
        chat.hook("PermissionRequest", tool_name="Bash")
        self.open(80, 24)
        self.assertRegex(self.press("w"), r"(?s)▌\S+ •done +Missed.* \S+  done +Watched")
        self.assertRegex(self.press("w"), r"(?s)Projects.*▌  waiting +claude +Bash")

    def test_three_waits_at_most_stand_under_the_header(self):
        self.add("A", "B", "C", "D", kind="blocked")
        for height, shown in ((24, "DCB"), (15, "DC"), (9, "")):
            lines = re.findall(r"(?m)^   waiting +claude +(\w)$", self.open(80, height))
            self.assertEqual("".join(lines), shown)

    def test_a_wait_that_arrives_scrolls_nothing(self):
        self.numbered(1, 90)
        self.open(80, 24)
        self.press(" ", *"j" * 19)
        top = re.search(r"Entry \d+", self.look())[0]
        Chat(self).hook("PermissionRequest", tool_name="Bash")
        self.assertEqual(re.search(r"(?s)Bash.*?(Entry \d+)", self.look())[1], top)

    def test_the_overview_has_three_new_results_of_a_project_and_says_what_lies_below(self):
        self.numbered(1, 5)
        Chat(self, folder=self.folder("home/api")).hook("PermissionRequest", tool_name="Bash")
        shown = self.open(80, 24, progress.Mode.OVERVIEW)
        self.assertEqual(
            re.findall(r"~/\w+|Bash|Entry \d", shown),
            ["~/api", "Bash", "~/shop", "Entry 5", "Entry 4", "Entry 3"],
        )
        self.assertIn("↓ 2 more", self.open(80, 6, progress.Mode.OVERVIEW))
        self.press("G", "Enter")
        self.assertIn("Entry 3", self.selected())

    def test_w_keeps_to_the_filter(self):
        self.add("Red paint.", kind="blocked")
        self.add("Red door", kind="intent")
        self.add("Blue paint.", "Red wall.", kind="blocked")
        self.open(height=20)
        self.press("/", *"red", "Enter")
        for text in ("Red paint.", "Red wall."):
            self.press("w")
            self.assertIn(text, self.selected())

    def test_the_selection_stays_in_view_after_a_resize(self):
        self.numbered(1, 50)
        self.open(120, 40)
        self.press(*"j" * 30)
        self.resize(40, 8)
        self.assertIn("Entry 20.", self.selected())

    def test_what_arrives_behind_a_filter_or_another_screen_stays_new(self):
        self.numbered(1, 1)
        for keys in (["B"], ["/", "e", "Enter"], ["p"], ["?"]):
            with self.subTest(keys):
                self.open()
                self.press(*keys)
                self.numbered(2, 2, kind="blocked")
                self.look()
                self.assertEqual(self.close(), 1)

    def test_a_window_too_small_for_any_words_marks_nothing_as_read(self):
        self.numbered(1, 1)
        self.open(1, 1)
        self.assertEqual(self.close(), 1)

    def test_y_deletes_exactly_the_entry_that_was_asked_about(self):
        self.numbered(1, 4)
        self.open()
        self.press("x", "n", "y", "j", "x")
        self.numbered(5, 5)
        self.look()
        self.assertIn("Deleted.", self.press("y"))
        self.assertIn("Entry 2.", self.selected())
        self.press("x")
        self.ok("delete", "2")
        self.look()
        self.assertIn("gone already", self.press("y"))
        self.assertEqual(self.stored("id"), [1, 4, 5])

    def test_a_replaced_journal_is_not_taken_for_the_old_one(self):
        self.numbered(1, 2)
        self.open()
        self.press("x")
        self.file.unlink()
        self.add("Other.", "Other too.")
        self.assertIn("gone already", self.press("y"))
        self.assertEqual(len(self.stored()), 2)
        self.assertIn("Other too.", self.look())

    def test_a_busy_or_damaged_journal_is_a_line_on_the_screen(self):
        self.numbered(1, 2)
        self.open()
        with self.locked():
            self.assertRegex(self.look(), r"(?s)Entry 2.*is\sbusy")
        good = self.file.read_bytes()
        self.file.write_bytes(b"garbage" * 999)
        self.assertRegex(self.press("j", "G", "B", "B", "x", "y"), r"is\sdamaged")
        self.file.write_bytes(good)
        self.assertRegex(self.press("g"), r"(?s)Entry 2.*\? help")

    def test_search_narrows_by_all_the_words_and_esc_undoes_it(self):
        self.add("Die Straße ist 100% fertig.", kind="intent", step="Maps", worktree="fix-tax")
        self.numbered(2, 12_000)
        self.open()
        before = self.press("j", "j", "j", "j")
        for search in ("STRASSE", "tax claude maps", "0%", "intent"):
            with self.subTest(search):
                self.assertRegex(self.press("/", *search, "Enter"), "▌.*Die Straße")
                self.assertEqual(self.press("Esc"), before)
        self.assertIn("No entry matches.", self.press("/", *"maps entry"))
        self.assertIn("Die Straße", self.press("^W"))

    def test_it_moves_as_less_does_and_loads_only_what_is_near(self):
        self.numbered(1, 5000)
        self.open(height=10)
        moves = {"G": 1, "k": 2, "Home": 5000, " ": 4993, "^D": 4989, "Down": 4988, "End": 1}
        for key, number in [*moves.items(), *(("k", number) for number in range(2, 150))]:
            self.press(key)
            self.assertIn(f"Entry {number}.", self.selected(), key)
        self.assertLess(len(self.reader.visit.listing.entries), 50)

    def test_each_key_that_scrolls_down_has_one_that_scrolls_back(self):
        self.numbered(1, 100)
        self.open(height=10)
        self.press(" ", " ")
        for down, up in (("^D", "^U"), (" ", "b"), ("PgDn", "PgUp")):
            with self.subTest(up):
                screens = [self.look(), self.press(down), self.press(up)]
                before, below, back = (re.findall(r"Entry \d+", each) for each in screens)
                self.assertLess(below[0], before[0])
                self.assertEqual(back, before)

    def test_an_entry_taller_than_the_window_scrolls(self):
        words = [f"w{n:02}" for n in range(100)]
        self.add("Older.", " ".join(words), "Newer.")
        for start, key in (("g", "j"), ("G", "k")):
            self.open(30, 5)
            seen = "".join(self.press(each) for each in [start, *key * 25])
            self.assertEqual([word for word in [*words, "Older", "Newer"] if word not in seen], [])

    def test_with_nothing_to_show_it_says_what_to_do(self):
        self.assertIn("progress setup", self.open())
        self.assertEqual((self.close(), self.data.exists()), (0, False))

    def test_enter_shows_a_resume_command_in_which_the_session_stays_text(self):
        session, folder = "a b'; : >pwned #$(: >pwned)", self.folder("home/shop/it's here")
        self.git("init", "home/shop")
        Chat(self, "codex", session, folder).start("Fix it")
        self.script("bin/codex", 'printf "%s\\n" "$PWD" "$@"')
        for width in (200, 80):
            with self.subTest(width):
                self.open(width, 20)
                command = self.press("Enter").partition("To resume it, run:\n")[2]
                output = self.ok("-c", command, program=["/bin/sh"])
                self.assertEqual(output.splitlines(), [str(folder), "resume", session])
                self.assertEqual(os.listdir(folder), [])

    def test_each_agent_has_its_own_resume_command(self):
        for command in (
            "claude --resume s",
            "codex resume s",
            "gemini --resume s",
            "opencode --session s",
            "copilot --resume=s",
            "qwen --resume s",
            "kilo --session s",
            "pi --session s",
        ):
            with self.subTest(command):
                Chat(self, command.split()[0], "s").prompt().report("done", "Finished.").end()
                self.open(200, 20)
                self.assertIn(f" cd {self.project} && {command}\n", self.press("Enter"))

    def test_enter_says_when_there_is_nowhere_to_go(self):
        Chat(self, session="--dangerous").start("Fix it")
        self.add("From a script.")
        self.open()
        self.assertIn("no conversation", self.press("Enter"))
        self.assertIn("no id that can be resumed", self.press("j", "Enter"))

    def test_the_resume_command_has_the_variable_that_moved_the_settings(self):
        Chat(self, session="s", CLAUDE_CONFIG_DIR="/my settings").start("Fix it").end()
        self.open(200, 20)
        Chat(self, session="s").hook("PreToolUse", agent_id="one")
        self.assertIn("&& CLAUDE_CONFIG_DIR='/my settings' claude --resume s", self.press("Enter"))

    def test_the_resume_command_goes_to_the_project_once_its_folder_is_gone(self):
        self.git("init", "home/shop")
        Chat(self, session="s", folder=self.folder("home/shop/sub")).start("Fix it").end()
        (self.project / "sub").rmdir()
        self.open(200, 20)
        self.assertIn(f" cd {self.project} && ", self.press("Enter"))

    @needs("ps")
    @needs_linux
    def test_enter_never_offers_to_resume_what_is_open_on_a_terminal(self):
        (self.root / "bin/ps").symlink_to(TOOLS["ps"])
        for end in os.openpty():
            self.addCleanup(os.close, end)
        terminal = os.ttyname(end)
        process = self.process(terminal)
        chat = Chat(self).runs_in(process.pid).start("Fix it")
        self.open(200, 20)
        where = f" Still open on {terminal.removeprefix('/dev/')}, in ~/shop\n"
        self.assertIn(where, self.press("Enter"))
        self.ok("off")
        self.assertIn(where, self.press("Enter"))
        self.ok("on")
        chat.end()  # As at /clear, where the process goes on.
        self.assertIn("\n To resume it", self.press("Enter"))
        daemon = self.process()
        chat.runs_in(daemon.pid).prompt()
        self.assertIn("\n It may still be running. To resume it", self.press("Enter"))
        daemon.kill()
        daemon.wait()
        self.assertIn("\n To resume it", self.press("Enter"))

    @needs("tmux")
    @needs("ps")
    def test_enter_shows_the_pane_that_the_agent_runs_in(self):
        for name in ("tmux", "ps"):
            (self.root / "bin" / name).symlink_to(TOOLS[name])

        def tmux(*words):
            return self.ok("-f", os.devnull, "-S", self.root / "s", *words, program=["tmux"])

        server = tmux("new", "-d", "-P", "-F", "#{socket_path},#{pid},0", "read x").strip()
        self.addCleanup(tmux, "kill-server")
        pane, pid = tmux("new-window", "-d", "-P", "-F", "#{pane_id} #{pane_pid}", "read x").split()
        Chat(self, "codex").runs_in(pid).start("Fix it")
        self.open(mode=progress.Mode.OVERVIEW)
        os.environ.update(
            TMUX=server, TMUX_PANE=pane
        )  # The agent is suspended in the reader's own.
        self.assertIn("Still open on", self.press("j", "Enter"))
        os.environ.update(TMUX_PANE="%0")
        self.assertNotIn("Still open on", self.press("Enter"))
        self.assertEqual(tmux("display", "-p", "-t", "0:", "#{pane_id}").strip(), pane)

    def test_it_mentions_the_faults_of_an_agent_that_is_on(self):
        self.ok("setup", "codex")
        self.add("Hello.")
        self.assertNotIn("progress status", self.open())
        Client(self, "--agent", "codex").report()
        self.assertIn("! run progress status", self.look())
        self.ok("off", "codex")
        self.assertNotIn("progress status", self.look())

    def test_any_keys_at_any_size_with_any_changes(self):
        chance = random.Random(9)
        keys = [
            key for names, _, _ in progress.KEYS for key in names.split() if key[-1] not in "qC"
        ]
        keys += [*"jjjkkky漢", "Backspace"]
        self.add("漢字 " * 100, FAMILY * 20, "x", kind="blocked", step="s" * 80)
        self.add("Elsewhere.", project="/a/" + "long" * 40)
        self.visit()
        self.open()
        for _ in range(2500):
            luck = chance.random()
            if luck < 0.03:
                kind, ms = chance.choice(["done", "blocked"]), NOON - chance.randrange(99) * HOUR
                self.add(*["Entry."] * chance.randrange(40), kind=kind, ms=ms)
            elif luck < 0.05:
                self.sql("DELETE FROM entries WHERE id % 3 = ?", chance.randrange(3))
            elif luck < 0.15:
                widths, heights = [1, 2, 3, 12, 25, 40, 80, 120, 200], [1, 2, 3, 5, 12, 24]
                self.resize(chance.choice(widths), chance.choice(heights))
            shown = self.press(chance.choice(keys))
            self.assertEqual(len(self.lines), self.size.height)
            if self.size.width >= 40:
                self.assertLess(max(map(progress.line_width, self.lines)), self.size.width, shown)


class Terminals(Scratch):
    def launch(self, *arguments, size=(24, 80), program=PROGRAM, **env):
        master, self.terminal = os.openpty()
        self.master = self.enter(open(master, "r+b", buffering=0))  # noqa: SIM115
        self.addCleanup(os.close, self.terminal)
        self.resize(*size)
        self.modes, self.output = self.modes_now(), b""
        self.process = self.start(
            *arguments,
            program=program,
            stdin=self.terminal,
            stdout=self.terminal,
            env={"TERM": "xterm", **env},
            start_new_session=True,
        )

    def modes_now(self):
        modes = termios.tcgetattr(self.terminal)
        modes[3] &= ~termios.PENDIN  # Darwin sets it whenever modes are restored.
        return modes

    def resize(self, rows, columns):
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def drain(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += self.master.read(2**16)
        return self.output

    def expect(self, text, after=b""):
        self.master.write(after)
        self.eventually(lambda: text.encode() in self.drain())

    def finish(self, keys=b""):
        self.master.write(keys)
        self.eventually(lambda: (self.drain(), self.process.poll())[1] is not None)
        self.assertEqual(self.modes_now(), self.modes)
        return self.process.returncode, self.process.stderr.read().decode()


class TerminalTests(Terminals):
    def test_read_search_delete_and_close(self):
        self.add("Oldest漢字", *["Filler."] * 40)
        self.add(f"Stuck {FAMILY} か\u3099", kind="blocked")
        self.launch()
        self.expect(f"Stuck {FAMILY} か\u3099")
        self.assertIn(b"\x1b[31m", self.output)
        self.ok("report", "done", "ARRIVAL")
        self.expect("ARRIVAL")
        self.expect("Oldest漢字", after=b"\x1b[B\x1b[4~")  # Down and End, as tmux may send them.
        self.expect("y/n", after="g/漢zz\x7f\x08\nx".encode())
        self.assertEqual(self.finish(b"yq"), (0, ""))
        self.assertEqual((self.stored("id")[0], self.ok("count")), (2, "0\n"))

    def test_a_block_is_drawn_red_and_an_intent_dim(self):
        self.add("Stuck.", kind="blocked")
        self.add("Muted", kind="intent")
        self.launch()
        self.expect("help")
        self.assertRegex(self.output, rb"\x1b\[0;2m[^\x1b]*intent(\x1b[^m]*m)*.{0,40}Muted")
        self.assertRegex(self.output, rb"\x1b\[31mStuck")

    def test_only_the_persons_own_closing_is_a_visit(self):
        self.add("Hello.")
        for number, new in ((signal.SIGTERM, 1), (signal.SIGHUP, 1), (signal.SIGINT, 0)):
            self.launch()
            self.expect("Hello.")
            self.process.send_signal(number)
            self.assertEqual((self.finish(), int(self.ok("count"))), ((0, ""), new))

    def test_a_project_with_no_entries_opens_on_the_overview(self):
        self.add("Elsewhere.", project="/other")
        self.launch()
        self.expect("/other")

    def test_a_tall_terminal_is_filled_without_a_key(self):
        self.add("Oldest.", *["Filler."] * 55)
        self.launch(size=(120, 80))
        self.expect("Oldest.")

    def test_it_exits_when_its_terminal_dies(self):
        self.add("Hello.")
        self.launch()
        self.expect("Hello.")
        self.master.close()
        self.process.wait(PATIENCE)
        self.assertEqual((self.process.stderr.read(), self.ok("count")), (b"", "1\n"))

    def test_one_cell_a_resize_no_colour_and_no_utf8(self):
        self.add("Café 漢字 here", kind="blocked", step="Step")
        self.launch(size=(1, 1), LC_ALL="C", NO_COLOR="1")
        self.expect("\x1b[?1049h")
        self.resize(24, 80)
        self.process.send_signal(signal.SIGWINCH)
        self.expect("Caf? ?? here")
        self.assertEqual(self.finish(b"q"), (0, ""))
        self.assertTrue(self.output.isascii())
        self.assertNotIn(b"\x1b[31m", self.output)

    def test_it_says_when_status_has_news(self):
        self.add("Hello.")
        self.launch()
        self.expect("Hello.")
        self.ok("hook", "claude", input="garbage")
        self.expect("status")

    def test_without_curses_it_prints_what_is_new_and_that_is_a_visit(self):
        self.add("New here.")
        self.launch(TERM="dumb")
        status, err = self.finish()
        self.assertRegex(err, r"\Aprogress: the reader cannot start .*\n\Z")
        self.assertEqual((status, self.drain().count(b"New here"), self.ok("count")), (0, 1, "0\n"))

    def test_a_terminal_that_terminfo_lacks_opens_the_reader(self):
        self.add("Hello.")
        self.launch(TERM="no-such-terminal")
        self.expect("? help")
        self.assertEqual(self.finish(b"q"), (0, ""))

    def test_on_a_mac_a_terminal_that_repeats_is_driven_as_an_xterm(self):
        for repeat, expected in ((b"\x1b[b", "xterm-256color"), (None, "xterm-kitty")):
            os.environ["TERM"] = "xterm-kitty"
            entry = {"cup": b"\x1b[H", "rep": repeat}
            curses = mock.patch.multiple("curses", setupterm=mock.DEFAULT, tigetstr=entry.get)
            with curses, mock.patch("sys.platform", "darwin"):
                progress.choose_terminal_type()
            self.assertEqual(os.environ["TERM"], expected)

    def test_list_has_colour_only_on_a_terminal_that_wants_it(self):
        self.add("Stuck.", kind="blocked")
        for no_colour in ("", "1"):
            self.launch("list", NO_COLOR=no_colour)
            self.finish()
            self.assertEqual(b"\x1b[31m" in self.drain(), not no_colour)

    def test_list_has_the_divider_on_a_terminal(self):
        self.add("Read.")
        self.visit()
        self.add("New.")
        self.launch("list")
        self.finish()
        self.assertRegex(self.drain().decode(), r"(?s)New\..*─ last visit, .*Read\.")


# === Command line ================================================================================


class CommandTests(Scratch):
    def test_list_prints_one_entry_a_line_newest_first(self):
        self.add("Prices are rounded.", ms=NOON - 24 * HOUR)
        self.visit()
        self.add("No password.", kind="blocked", ms=NOON, step="Tax", agent="codex", worktree="fix")
        self.add("Elsewhere.", project="/other", ms=NOON)
        self.add("Wire refunds", kind="intent", ms=NOON + HOUR)
        intent = "4  2027-01-02 13:00  intent   Wire refunds  [claude]"
        blocked = "2  2027-01-02 12:00  blocked  No password.  [Tax · codex · fix]  waiting"
        done = "1  2027-01-01 12:00  done     Prices are rounded.  [claude]"
        everywhere = [
            f"4  2027-01-02 13:00  {self.project}  intent   Wire refunds  [claude]",
            "3  2027-01-02 12:00  /other  done     Elsewhere.  [claude]",
        ]
        for arguments, expected in (
            ([], [intent, blocked, done]),
            (["list", "--new"], [intent, blocked]),
            (["list", "--blocked"], [blocked]),
            (["list", "--open"], [blocked]),
            (["list", "-n", "1"], [intent]),
            (["list", "-n", "0"], []),
            (["list", "-n", "9" * 30], [intent, blocked, done]),
            (["list", "--all", "-n", "2"], everywhere),
            (["--all", "list", "-n", "2"], everywhere),
        ):
            with self.subTest(arguments):
                self.assertEqual(self.ok(*arguments).splitlines(), expected)
        self.assertEqual(self.ok("count"), "2\n")  # None of that was a visit.

    def test_the_counts(self):
        self.add("Read.", kind="blocked", ms=NOON)
        self.visit()
        self.add("New.", ms=NOON)
        self.add("Stuck.", "Still stuck.", kind="blocked", project="/other", ms=NOON + HOUR)
        self.add("Filed late.", kind="intent", project="/other", ms=NOON - HOUR)
        for command, expected in {
            "bell": "1 new\n",
            "bell --all": "4 new, 2 waiting\n",
            "bell -C /": "",
            "count": "1\n",
            "count --blocked": "0\n",
            "count --all": "4\n",
            "count --all --blocked": "2\n",
            "projects": "3 new  2 blocked  2027-01-02 13:00  /other\n"
            f"1 new  0 blocked  2027-01-02 12:00  {self.project}\n",
        }.items():
            with self.subTest(command):
                self.assertEqual(self.ok(*command.split()), expected)

    def test_the_bell_gives_up_on_a_lock_and_prints_nothing(self):
        self.add("One.")
        with self.locked():
            self.assertEqual(self.ok("bell"), "")

    def test_delete_takes_all_or_none(self):
        self.add("One.", "Two.", "Three.")
        self.add("Elsewhere.", project="/other")
        self.fails("no entry 4", "delete", "1", "4")
        self.fails("no entry 999", "delete", "1", "9" * 30)
        self.assertEqual(self.ok("delete", "1", "3", "1"), "Deleted 2 entries.\n")
        self.assertEqual(self.stored(), ["Two.", "Elsewhere."])

    def test_on_leaves_each_agents_own_switch(self):
        self.assertEqual(self.ok("off", "claude-code"), "Collection is off for claude.\n")
        self.ok("off")
        self.fails(
            "off for all agents, so nothing was recorded. Do not retry", "report", "done", "x"
        )
        self.assertIn("off for all agents", self.ok("on", "codex"))
        self.assertEqual(self.ok("on"), "Collection is on, except for claude.\n")
        self.fails("off for claude", "report", "done", "x", "--agent", "CLAUDE")
        self.ok("report", "done", "x", "--agent", "codex")

    def test_a_mistyped_agent_is_pointed_out_and_on_forgets_it(self):
        self.assertRegex(self.call("off", "cluade")[2], "no agent named cluade .* claude, codex")
        self.assertRegex(self.ok("status"), "cluade +off")
        self.ok("on", "cluade")
        self.assertNotIn(b"cluade", self.everything_stored() + self.ok("status").encode())

    def test_options_go_before_or_after_the_command(self):
        where = ["--home", self.root / "elsewhere", "-C", self.folder("other")]
        self.ok(*where, "report", "done", "One.")
        self.ok(*where[:2], "report", "done", "Two.", *where[2:])
        self.assertEqual(self.ok("count", *where), "2\n")

    def test_piped_output_is_utf8_whatever_the_code_page(self):
        self.add("修复")
        listed = self.ok("list", program=[sys.executable, FILE], env={"PYTHONIOENCODING": "cp1252"})
        self.assertIn("修复", listed)

    def test_on_windows_it_says_once_that_agents_cannot_be_wired(self):
        self.folder("home/.claude")
        on_windows = f"""import argparse, runpy, subprocess, sys; sys.platform = "win32"
runpy.run_path({FILE!r}, run_name="__main__")"""
        for command in ("setup", "status"):
            out = self.ok("-c", on_windows, command, program=[sys.executable])
            self.assertEqual((out.count("WSL"), "progress setup" in out), (1, False))

    def test_closed_streams_are_quiet(self):
        self.add("One.")
        for command in ("list", "serve", "watch"):
            self.ok(command, program=["/bin/sh", "-c", '"$@" <&- >&-', "sh", *PROGRAM])

    def test_usage_errors_are_one_line(self):
        for arguments in (
            ["frob"],
            ["-C", "hook", "lst"],
            ["list", "-n", "-1"],
            ["delete", "x"],
            ["report", "done"],
            ["report", "hook"],
            ["off", ""],
            ["setup", "cursor"],
        ):
            with self.subTest(arguments):
                self.fails("--help", *arguments, status=2)

    def test_rows_from_another_writer_cannot_drive_the_terminal(self):
        self.add("a\x1b[2J\nb", step="\x1b]0;x\x07s", agent="\u202ez", worktree="\x9b1mw", ms=NOON)
        self.assertEqual(self.ok("list"), "1  2027-01-02 12:00  done     a b  [s · z · w]\n")

    def test_an_old_python_is_told_in_one_line_what_is_needed(self):
        ast.parse(Path(FILE).read_text(encoding="utf-8"), feature_version=(3, 7))
        old = f"import sys, runpy; sys.version_info = (3, 8); runpy.run_path({FILE!r})"
        self.fails("needs Python 3.9", "-c", old, program=[sys.executable])

    def test_it_works_anywhere_under_any_name(self):
        copy = shutil.copy(progress.__file__, self.root / "bin/what happened")
        self.assertEqual(
            self.ok("--version", program=[sys.executable, copy]),
            f"progress {progress.__version__}\n",
        )
        self.assertIn("progress setup", self.ok("--help", program=[sys.executable, copy]))


class ReadmeTests(Terminals):
    def test_the_snippet_starts_a_server(self):
        snippet = README.read_text(encoding="utf-8").split("```json")[1].split("```")[0]
        server = json.loads(snippet)["mcpServers"]["progress"]
        filled = {"/path/to/progress": FILE, "${workspaceFolder}": str(self.project)}
        command = [sys.executable, *(filled.get(word, word) for word in server["args"])]
        call = request("tools/call", name="progress", arguments=REPORT)
        self.ok(program=command, input=json.dumps(call), cwd="/")
        self.assertEqual(self.ok("count"), "1\n")

    def ring(self, shell, settings, prompt, opening):
        """Start a shell with the README's line in its settings, and fail a command in it."""
        (line,) = re.findall(f"(?m)^{opening}.*", README.read_text(encoding="utf-8"))
        (self.home / settings).parent.mkdir(parents=True, exist_ok=True)
        (self.home / settings).write_text(f"{prompt}\n{line}\n")
        self.ok("setup", "claude")
        on_terminal = 'exec "$0" -i 2>&1 <>"$(/usr/bin/tty)"'
        self.launch(shell, program=["/bin/sh", "-c", on_terminal], PATH=os.defpath)
        self.expect("[0]")
        self.add("Stuck.", kind="blocked")
        self.expect("[7]", after=b"/bin/sh -c 'exit 7'\n")
        self.expect("1 new, 1 waiting")
        self.assertNotIn(b"progress/run", self.output)

    @needs("bash")
    def test_the_bell_rings_in_bash_and_keeps_the_exit_status(self):
        self.ring(TOOLS["bash"], ".bashrc", "PS1='[$?]'", r".*PS1=")

    @needs("zsh")
    def test_the_bell_rings_in_zsh_and_keeps_the_exit_status(self):
        self.ring(TOOLS["zsh"], ".zshrc", "PS1='[%?]'", r".*PS1=")

    @needs("fish")
    def test_the_bell_rings_in_fish_and_keeps_the_exit_status(self):
        prompt = "function fish_prompt; echo [$status]; end"
        self.ring(TOOLS["fish"], ".config/fish/config.fish", prompt, "function fish_")


if __name__ == "__main__":
    unittest.main()
