"""Made-up credentials go; hashes, ids and code stay. Samples are assembled so that none is in this file."""

import base64
import json
import random
import string
import sys
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backstory.redaction.redact as redaction
from backstory.redaction.redact import RULES, redact_secrets

_rng = random.Random(7)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_rng.choices(alphabet, k=length))


UPPER, HEX = string.ascii_uppercase + string.digits, "0123456789abcdef"
UUID = "3f2b8c1e-9d4a-4e7b-a1c6-5b0e7f9d2a34"
BEGIN, END = "-----BEGIN " + "RSA PRIVATE KEY-----", "-----END " + "RSA PRIVATE KEY-----"
JWT_HEAD = base64.urlsafe_b64encode(b'{"alg":"HS256","typ":"JWT"}').decode()

# For each rule: (text with {} for the secret, the secret), then texts that must not change.
PHRASE = "ripple lunar cactus orbit velvet maple tiger ocean piano wagon frost candle"

SAMPLES = {
    "private-key": (
        [
            (f"{BEGIN}\n{{}}\n{noise(20)}==\n{END}\nnext", noise(64)),
            (f'"private_key_pem": "{BEGIN}\\n{{}}\\n{END}\\n"', noise(64)),
            (f"{BEGIN}\n{noise(64)}\n{{}}", noise(64)),
            (f"     1→{BEGIN}\n     2→{noise(64)}\n     3→{{}}", noise(64)),
            (f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,AB\n\n{{}}", noise(64)),
        ],
        [
            f"-----BEGIN PUBLIC KEY-----\n{noise(64)}\n-----END PUBLIC KEY-----",
            f'if line == "{BEGIN}":',
        ],
    ),
    "putty-key": (
        [("Private-Lines: 1\n{}\nPrivate-MAC: 0", noise(64))],
        ["Private-Lines: is a field"],
    ),
    "age-key": ([("AGE-SECRET-" + "KEY-1{}", noise(58, UPPER))], ["AGE-SECRET-" + "KEY-1..."]),
    "jwt": ([(f"id {JWT_HEAD}.{noise(40)}.{{}} ok", noise(43))], [f"decode {JWT_HEAD} first"]),
    "aws-key": ([("id=AK" + "IA{}", noise(16, UPPER))], ["ASIAPACIFICREGIONCODESLIST", "Slovakia"]),
    "github-token": (
        [
            ("gh" + "p_{}", noise(36)),
            ("line\\ngh" + "s_{}", noise(36)),
            ("鍵はgh" + "o_{}です", noise(36)),
        ],
        ["ghp_short", "highs_and_lows_of_the_whole_season"],
    ),
    "github-pat": ([("github_" + "pat_{}", f"{noise(22)}_{noise(59)}")], ["github_pat_name"]),
    "gitlab-token": ([("glp" + "at-{}", noise(20))], ["glpat-…"]),
    "model-key": (
        [("sk-" + "ant-api03-{}", noise(90)), ("sk-" + "proj-{}", f"{noise(30)}_{noise(30)}")],
        ["keys start with sk-ant-"],
    ),
    "provider-key": (
        [("s" + "k-{}", noise(48)), ("s" + "k-{}", noise(32, HEX)), ("xa" + "i-{}", noise(80))],
        ["task-queue-worker-configuration-1", "sk-learn-compatible-estimator-api", f"disk-{UUID}"],
    ),
    "service-key": (
        [("h" + "f_{}", noise(34)), ("np" + "m_{}", noise(36))],
        ["hf_hub_download", "npm_config_cache"],
    ),
    "stripe-key": (
        [("sk_" + "live_{}", noise(24))],
        ["pk_" + "live_" + noise(24), "risk_test_case"],
    ),
    "google-key": ([("?k=AI" + "za{}", noise(35))], ["AIza is the prefix"]),
    "slack-token": ([("xo" + "xb-1234567890-{}", noise(24))], ["xoxb-your-token"]),
    "sendgrid-key": ([(f"S{'G'}.{noise(22)}.{{}}", noise(43))], ["MSG.content_type_header.value"]),
    "registry-token": (
        [("pyp" + "i-Ag{}", noise(80))],
        ["pypi-Agent-publishing-workflow-for-release"],
    ),
    "platform-token": (
        [("hv" + "s.{}", noise(40)), ("dop_" + "v1_{}", noise(64, HEX))],
        ["hvs.some_long_attribute_name_here"],
    ),
    "telegram-token": ([("/bot123456789:" + "AA{}/send", noise(33))], [f"sha:AA{noise(33)}"]),
    "webhook": (
        [("https://hooks.slack" + ".com/services/T0/B0/{}", noise(24))],
        ["https://hooks.slack.com/services/"],
    ),
    "authorization": (
        [
            ("curl -H 'Authorization: Bearer {}' x", noise(40)),
            ("authorization: basic {}", "dXNlcjpodW50ZXIy"),
            ("Authorization: Basic {}", "YWRtaW46YWRtaW4="),
            ('{{"Authorization": "token {}"}}', noise(40, HEX)),
            ('h.Set("Authorization", "Bearer {}")', UUID),
            ("send Bearer {} with it", noise(32)),
            ("Authorization: SSWS {}", noise(40)),
        ],
        [
            "Authorization: Bearer $TOKEN",
            "Authorization: Bearer <token>",
            'f"Bearer {token}"',
            "authorization: required for all routes",
            "authorization = request.headers.get(name)",
            "the bearer authentication_scheme_name",
        ],
    ),
    "cookie": (
        [("Cookie: a=123456; sid={}", noise(32))],
        ["cookie: string", "cookie = jar.get(name)"],
    ),
    "url-password": (
        [
            ("postgres://app:{}@db:5432/shop", "tunafish"),
            ("redis://:{}@cache", "p@ss!word"),
            ("root:{}@tcp(db:3306)/shop", "tunafish"),
            ("amqp://u:{}@mq", "ab/cd+ef"),
            ("https://{}@example.com/a.git", noise(40, HEX)),
        ],
        [
            "postgres://app:${PASSWORD}@db",
            "http://localhost:8080/@scope/pkg",
            "ssh://git@example.com:22/a",
            "http://localhost:3000?email=a@b.com",
        ],
    ),
    "url-key": (
        [
            ("https://eth.example.com/v2/{}", noise(32)),
            ("https://rpc.example.com/eth/{}", noise(64, HEX)),
        ],
        [
            f"https://example.com/a/b/commit/{noise(40, HEX)}",
            f"https://example.com/v1/users/{noise(32)}",
        ],
    ),
    "login": (
        [('get(url, auth=("admin", "{}"))', "tunafish"), ("log in as ana / {}", "hunter2!")],
        ['login("ana2024", password)', 'connect("db1.example.com", "shop2024")'],
    ),
    "wrapped": (
        [("my token:\n{}", noise(32)), ("https://x/?api_key=7\n {}", noise(31, HEX))],
        ["class Token:\n    pass", f"TOKEN=abc\n{noise(40, HEX)}", "Password:\n:PROPERTIES:"],
    ),
    "table": (
        [("| password | {} |", "hunter2!"), ("user | password\n---+---\nana | {}", "hunter2!")],
        ["| password | hashed |", r"grep -E '(password|credential)\s*[:=]\w{8}' | head -20"],
    ),
    "url-signature": (
        [("https://x/b?X-Amz-Signature={}&a=1", noise(64, HEX))],
        ["sig=inspect.signature(function_name)"],
    ),
    "command-password": (
        [
            ("curl -s -u admin:{} https://x", "tunafish"),
            ("mysql -u root -p{} shop", "tunafish"),
            ("sshpass -p '{}' ssh host", "tuna fish"),
            ("docker login -u me -p {} host", "tunafish"),
            ("redis-cli -h x -a {} ping", "tunafish"),
            ("sqlcmd -U sa -P {}", "tunafish"),
        ],
        [
            "mysql -u root -p shop",
            "mkdir -p build",
            "pytest -k login -p no:cacheprovider",
            "find /var/lib/mysql -name x -print",
            "docker run --name mongo -p 127.0.0.1:27017:27017 x",
            "docker run --name mongo -p 27017:27017 x",
            "curl -u $USER:$PASS x",
        ],
    ),
    "sql-password": (
        [("CREATE USER a WITH PASSWORD '{}';", "tunafish")],
        ["the password 'field' is hidden"],
    ),
    "assignment": (
        [
            ("DB_PASSWORD={} make", "tunafish"),
            ("export PGPASSWORD='{}'", "correct horse battery"),
            ("DB_PASS={}", "Tr0ub4dor&3"),
            ("AWS_SECRET_ACCESS_KEY={}", noise(20) + "/" + noise(19)),
            ("aws_secret_access_key = {}", noise(40)),
            ("OPENAI_KEY={}", noise(32)),
            ("API_KEY={}", UUID),
            ("JWT_SECRET={}", "supersecretvalue"),
            ('{{"password": "{}"}}', "tunafish"),
            ('{{\\"client_secret\\": \\"{}\\"}}', noise(24)),
            ("  password: {}\n  host: db", "tunafish"),
            ("password: {} and then", "hunter2"),
            ("Server=db;Password={};Port=1", "S3cret!x"),
            ("https://x/?access_token={}&a=1", noise(30)),
            ("X-Api-Key: {}", noise(32, HEX)),
            ('apiKey := "{}"', noise(20)),
            ('password: str = "{}"', "tunafish"),
            ('os.environ["SECRET_KEY"] = "{}"', "k#9(xq$2-v!b8z"),
            ("SECRET_KEY={}", "k9(xq$2-v!b8z[w"),
            ("login --password={} now", "tunafish"),
            ("//registry/:_authToken={}", UUID),
            ('"auth": "{}"', "dXNlcjpodW50ZXIyMjIy"),
            ("**Password:** {}", "Xk29!mq7"),
            ("POSTGRES_PASSWORD={}", "mysecrettunapass"),
            ("JWT_SECRET={}", "myverylongjwtsecret"),
            ('password = "{}"', "correcthorsepass"),
            *(
                ("DB_PASSWORD={}", value)
                for value in ("Xk9(mP2qLw", "aB3{kq9Zr", "Summer.Rain24", "Xy7&k=9fQz")
            ),
            ("POSTGRES_PASSWORD: {}", "CorrectHorse"),
            ("User Id=sa;Password={};", "BlueHorse"),
            ("UID=sa;PWD={};", "S3cret!x"),
            *(
                (name + "={}", noise(32))
                for name in ("OPENAI_API_KEY_PROD", "API_KEYS", "GITHUB_PAT", "PASS", "DBPASS")
            ),
            ("DB_PASSWORD_PROD={}", "Tr0ub4dor"),
            ("https://x/maps?key={}&q=1", noise(32, HEX)),
            ("client-key-data: {}", noise(80)),
            *(("Password: {}", value) for value in ("postgres", "Vault2024", "sha256rocks")),
            *(("secret: {}", value) for value in ("dev-aws-2024", "my-jwt-secret-1")),
            ("SESSION_KEY={}", "keyboard_cat"),
            ("${{DB_PASSWORD:-{}}}", "hunter2"),
        ],
        [
            "password = request.form['password']",
            "def login(user: str, password: str) -> None:",
            "connect(password=password, token=self.token)",
            "Password: cfg.Password,",
            "token = lexer.next_token()",
            "token = tokens[0]",
            "secret_key = base64.b64decode(raw)",
            "max_tokens=4096, token=None",
            'token = "identifier"',
            "if password == other:",
            "PASSWORD=$DB_PASSWORD",
            "token: ${{ secrets.GITHUB_TOKEN }}",
            'password = getpass("Password: ")',
            'print("Password: " + typed + "!")',
            "--- PASS: TestRun_Sync2 (0.01s)",
            "PWD=/home/dev/shop2 OLDPWD=/tmp",
            f"cache_key={noise(40, HEX)} key={UUID}",
            f"PUBLIC_KEY={noise(40)}",
            "private_key: ~/.ssh/id_ed25519",
            'api_key = "OPENAI_API_KEY"',
            "password: the user must choose one",
            "auth.go:22: undefined: token",
            "id-token: write",
            "private_key: CertificateIssuerPrivateKeyTypes,",
            "**Auth: working.** Go on",
            "$password = $this->password;",
            "$password = $_POST['password'];",
            'forgotPassword: "Forgot your password?"',
            "token = sha256_hex",
            "self.password = plaintext",
            "test_reset_password: failed",
            f"token_id={UUID} PASSWORD_HASH={noise(64, HEX)}",
            "Config(SECRET_KEY=os.environ[NAME], API_KEY=settings.API_KEY)",
            "arn:aws:secretsmanager:eu-west-1:123456789012:secret:shop/db-2a",
            "signingkey = $KEYDIR/id.pub",
            "const token = argv[i]!",
            "match(/^API_KEY=(.+)$/m)",
            "API key auth = **pay-per-token** at cost",
            "CODEX_API_KEY=sk-... GITHUB_TOKEN=ghp_xxx API_TOKEN=oauth-token-here",
        ],
    ),
    "argument": (
        [
            ('os.getenv("DB_PASSWORD", "{}")', "tunafish"),
            ('h.Set("X-Api-Key", "{}")', noise(32)),
            ("process.env.JWT_SECRET || '{}'", noise(24)),
        ],
        [
            'fields = ["password", "username"]',
            '["API_KEY", "API_SECRET"]',
            'get("token", "missing")',
        ],
    ),
    "flag": (
        [
            ("app --password {}", "tunafish"),
            ("keytool -storepass {}", "tunafish"),
            ("app --target-token {} -v", noise(30)),
            ('x --api-key "{}"', "abcdef"),
        ],
        [
            "the --password flag is gone",
            "app --token $TOKEN",
            "--token string   the token",
            "--password-stdin",
            "--key value",
        ],
    ),
    "stated": (
        [
            ("my password is {}.", "hunter2!"),
            ("machine x login me password {}", "s3cretpw9"),
            ("aws configure set aws_secret_access_key {}", noise(40)),
            ("here is my key {}", "aZ3kP9qL2mX8" + "vB4nR7tY1wC6"),
            ("the API key is {}", noise(32, HEX)),
        ],
        [
            "the password is wrong",
            "password validation failed",
            "the token is refreshed_by_the_helper",
            f"auth {noise(40, HEX)}",
        ],
    ),
    "element": (
        [
            ("<password>{}</password>", "tunafish"),
            ('<add key="ApiKey" value="{}"/>', noise(20)),
            ("- name: DB_PASSWORD\n  value: {}", "tunafish"),
        ],
        ["<password>${env.PW}</password>", "<key>CFBundleName</key>", "the token value: something"],
    ),
    "pin": (
        [
            ("PIN: {}", "482913"),
            ("my pin is {}.", "4829"),
            ("CARD_PIN={}", "0042"),
            ('"pin": "{}"', "201977"),
            ("| PIN | {} |", "2019"),
        ],
        ["PIN: GPIO17", "pin: 13", "Pin: 2025", "pin: 2024.10.1", "spin: 1000"],
    ),
    "recovery-code": ([("recovery code: {}", "8f3k-29dk-x02m")], ["Recovery code: single-used"]),
    "seed-phrase": (
        [
            ("mnemonic: {}", PHRASE),
            ("My seed phrase is:\n{}\nKeep it", f"{PHRASE} {PHRASE}"),
            ("mnemonic: {} please keep this safe", PHRASE),
            ('MNEMONIC="{}"', PHRASE),
            ("Wallet.fromMnemonic('{}')", PHRASE),
        ],
        [
            "mnemonic: MOV",
            "Mnemonic: short name that helps you recall the opcode each time you read",
        ],
    ),
}
MUST_MATCH = [(name, *sample) for name, (samples, _) in SAMPLES.items() for sample in samples]


def test_every_rule_has_samples_of_both_kinds():
    assert {rule.name for rule in RULES} == {name for name, both in SAMPLES.items() if all(both)}


@pytest.mark.parametrize(("name", "template", "secret"), MUST_MATCH)
def test_must_match(name, template, secret):
    redacted = redact_secrets(template.format(secret))

    assert f"[redacted:{name}]" in redacted
    assert secret[:5] not in redacted and secret[-5:] not in redacted
    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize("text", [text for _, texts in SAMPLES.values() for text in texts])
def test_must_not_match(text):
    assert redact_secrets(text) == text


def test_without_the_automaton_the_result_is_the_same(monkeypatch):
    texts = [template.format(secret) for _, template, secret in MUST_MATCH]
    texts += [text for _, harmless in SAMPLES.values() for text in harmless]
    texts += [" ".join(texts), "".join(texts)]
    expected = list(map(redact_secrets, texts))

    monkeypatch.setitem(sys.modules, "ahocorasick_rs", None)
    monkeypatch.setattr(redaction, "_index_triggers", cache(redaction._index_triggers.__wrapped__))

    assert list(map(redact_secrets, texts)) == expected


def test_generated_values_are_caught_whatever_their_luck():
    assert "[redacted" in redact_secrets("app --api-key Rwtfo" + "MqRuacbPZIVIjowJYZyYtKQRSRp")
    for _ in range(500):
        for template in ("token: {}", "Bearer {}", "sk-{}", "app --api-key {}", "MAPS_KEY={}"):
            secret = noise(32)
            assert secret not in redact_secrets(template.format(secret))


@pytest.mark.parametrize("piece", ["mysql-", "authorization:", f"{BEGIN}\na: "])
@pytest.mark.slow
def test_a_secret_is_found_after_a_long_repetition(piece):
    secret = noise(32)

    redacted = redact_secrets(f"{piece * 40_000}(\n\nAPI_KEY={secret}")

    assert redacted.endswith("API_KEY=[redacted:assignment]")


@settings(derandomize=True, database=None)
@given(st.lists(st.sampled_from([*"\"'=: \n\\é鍵@", "password", "token", "://", "--", "a1b2c3d4"])))
def test_any_text_can_be_redacted(pieces):
    assert "\ufffd" not in redact_secrets("".join(pieces))


def test_no_planted_secret_is_in_any_byte_that_we_wrote(home):
    planted = []

    def secret():
        planted.append(noise(36))
        return "gh" + "p_" + planted[-1]

    claude = home.claude(branch=secret(), cwd=f"/code/{secret()}")
    claude.user(f"use {secret()} for commit {'ab12' * 10} in run {UUID}").answer(secret())
    claude.command(f"login {secret()}", secret().replace("_", "_\x1b[1m"), code=1)
    claude.command("cat", "x" * 2_980 + " " + secret() + " " + "y" * 9_000)
    claude.edit(f"/code/{secret()}.py", secret(), secret())
    planted.append(noise(12))
    claude.call(f"mcp__{secret()}", nested={"password": planted[-2]}).result(secret())
    claude.write(type="ai-title", aiTitle=secret()).call("Bash", command=f"never ends {secret()}")
    planted.append(noise(20))
    codex = home.codex(remote=f"https://me:{planted[-1]}@example.com/a/b.git").turn(
        secret(), secret()
    )
    planted.append(noise(20))
    home.claude(cwd=home.repository("r", f"https://me:{planted[-1]}@example.com/a/c.git")).turn(
        "hi"
    )
    with codex.path.open("a") as file:
        file.write(f"not json {secret()}\n")

    printed = home.run("index").stdout
    home.prompt(f"what about the login with {secret()} and the long commit run")
    home.hook(json.dumps([secret()]).encode(), agent=secret())

    stored = home.stored_bytes() + printed.lower().encode()
    assert [value for value in planted if value.lower()[:10].encode() in stored] == []
    assert home.ids("ab12" * 10) == home.ids(f'"{UUID}"') == [claude.id]
