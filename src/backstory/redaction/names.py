"""Read the name or the label that says that a credential is near: `DB_PASSWORD`, `密码`."""

import re
from collections.abc import Callable, Iterable
from string import ascii_letters, digits
from typing import NamedTuple

from backstory.core.patterns import lazy_regex

_FOREIGN_PASSWORDS = (
    "passwort|kennwort|passord|mot de passe|mdp|contraseña|contrasena|senha|palavra-passe|parola"
    "|wachtwoord|lösenord|adgangskode|salasana|hasło|haslo|heslo|jelszó|lozinka|şifre|sifre"
    "|kata sandi|mật khẩu|пароль|парола|κωδικός|密码|密碼|口令|パスワード|暗証番号|비밀번호|암호"
    "|كلمة المرور|كلمة السر|رمز عبور|סיסמה|पासवर्ड|รหัสผ่าน|clave"
)
_FOREIGN_KEYS = (
    "schlüssel|geheimnis|clé|jeton|chave|segredo|secreto|chiave|sleutel|klucz|anahtar|ключ|токен"
    "|секрет|密钥|秘钥|私钥|金鑰|密鑰|令牌|トークン|シークレット|秘密鍵|apiキー|토큰|비밀키|api 키"
)
# Patterns over bytes ignore the case of ASCII letters only, so the other spellings are listed.
_FOREIGN_WORDS = {
    spelling.encode().lower(): words is _FOREIGN_PASSWORDS
    for words in (_FOREIGN_PASSWORDS, _FOREIGN_KEYS)
    for word in words.split("|")
    for spelling in (word, word.capitalize(), word.upper())
}
_FOREIGN = b"|".join(_FOREIGN_WORDS).decode()
NAME_TRIGGERS = f"pass|pw|psk|secret|token|key|credential|auth|_pat|{_FOREIGN}"
# Matches from a trigger to the end of the name. `read_name` reads what stands before it.
_NAME_END = lazy_regex(
    rf"(?i)(?P<word>key(?:_base)?|token|auth|secret|credentials?|_pat|password|passwd|passphrase"
    rf"|passcode|pass|pwd|pw|psk|{_FOREIGN})(?:_?\d)?"
    r"(?P<suffix>s|(?:[_-][a-z0-9]{1,12}){1,2})?(?!\w)".encode()
)

_NAME_BYTES = f"{ascii_letters}{digits}_.-".encode()
_MAX_PREFIX_BYTES = 60
# `key` alone is any dictionary's key; these words before it make it a credential.
_STRONG_KEY_WORDS = (
    *(b"api", b"access", b"secret", b"private", b"signing", b"encryption", b"master", b"license"),
    *(b"hmac", b"jwt"),
)
_KEY_WORDS = (
    *_STRONG_KEY_WORDS,
    *(b"account", b"auth", b"client", b"app", b"service", b"subscription", b"admin", b"shared"),
    *(b"session", b"ssh", b"deploy"),
)
_HARMLESS_KEYS = rb"public|pub|cache|primary|foreign|sort|partition|idempotency|lock|object|gpg"
_HARMLESS_KEY_PREFIX = lazy_regex(rb"(?i)(?:%b)_$" % _HARMLESS_KEYS)
# "Use this key", "my Acme key".
_KEY_IN_PROSE = lazy_regex(rb"(?i)\b(?:my|our|your|this|the) (?:(?!%b)\w+ )?\Z" % _HARMLESS_KEYS)
METADATA_WORDS = (
    r"ids?|uuid|hash|sha\d*|digest|fingerprint|name|file|path|dir|ur[li]|arn|type|env|var"
    r"|field|header|prefix|pattern|regex|re|chars|length|version|commit|endpoint|method"
)
# With one of these endings, as in `token_file`, a name holds something about the secret.
_METADATA_SUFFIX = lazy_regex(rf"(?i)[_-](?:{METADATA_WORDS})\b".encode())


class SecretName(NamedTuple):
    """The name of a variable, key or flag, or a label in prose, that suggests a credential."""

    text: bytes
    is_password: bool
    is_ambiguous: bool
    """Such a name often holds something else, so the value must look like a secret as well."""
    start: int
    """Where its telling word starts."""
    end: int
    is_foreign: bool = False
    """It is not English, so nothing is known of the words around it."""


class NamedRule(NamedTuple):
    """How to find a credential by its name. `pattern` is tried where each name ends.

    Its group `secret` is replaced if `confirm` agrees. A rule that can find several at once has
    `locate` instead, which yields the start and the end of each.
    """

    name: str
    pattern: str
    confirm: Callable[[SecretName, re.Match[bytes]], bool] | None = None
    locate: Callable[[SecretName, re.Match[bytes]], Iterable[tuple[int, int]]] | None = None


def read_name(data: bytes, start: int) -> SecretName | None:
    """Read the whole name around a trigger word, or return None if it names no secret."""
    if not (match := _NAME_END.match(data, start)):
        return None
    word = match["word"]
    suffix = match["suffix"] or b""
    if suffix and _METADATA_SUFFIX.search(suffix):
        return None
    preceding = data[max(0, start - _MAX_PREFIX_BYTES) : start]
    prefix = preceding[len(preceding.rstrip(_NAME_BYTES)) :]
    text = prefix + word + suffix
    lower_word = word.lower()
    if lower_word in _FOREIGN_WORDS:
        is_password = _FOREIGN_WORDS[lower_word]
        return SecretName(text, is_password, bool(suffix), start, match.end(), is_foreign=True)
    is_password = lower_word.startswith((b"pass", b"pw", b"psk"))
    is_ambiguous = bool(suffix) or lower_word == b"_pat"
    if lower_word in (b"pass", b"pwd", b"pw", b"psk", b"auth"):  # Also parts of ordinary words.
        is_joined = prefix[-1:] in (b"_", b".", b"-") or (prefix[-1:].islower() and word.istitle())
        is_assigned = data.startswith(b"=", match.end("word"))
        if text.endswith((b"BYPASS", b"OLDPWD")) or (suffix and lower_word == b"auth"):
            return None
        if text.isupper() and not (is_joined or is_assigned or text in (b"PW", b"PSK")):
            return None  # A test's `PASS:`.
        if not (text.isupper() or is_joined or not prefix or prefix.endswith((b"store", b"key"))):
            return None
        is_password = is_password and (text.isupper() or prefix[:1] == b"-" or word == b"psk")
    elif lower_word == b"key":
        word_before = (preceding[:-1] if preceding[-1:] in b"_.- " else preceding).lower()
        if preceding.endswith(b" ") and _KEY_IN_PROSE.search(preceding[-25:]):
            is_ambiguous = is_ambiguous or not word_before.endswith(_STRONG_KEY_WORDS)
        elif not word_before.endswith(_KEY_WORDS):
            is_in_environment = text.isupper() and prefix.endswith(b"_")
            is_in_url = not prefix and preceding.endswith((b"?", b"&"))
            if not (is_in_environment or is_in_url) or _HARMLESS_KEY_PREFIX.search(prefix):
                return None
            is_ambiguous = True
        elif not (prefix or word_before.endswith(_STRONG_KEY_WORDS)):  # "The session key".
            is_ambiguous = True
    return SecretName(text, is_password, is_ambiguous, start, match.end())
