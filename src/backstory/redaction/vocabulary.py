"""Tell a value that describes a credential, such as `bcrypt` or `prod/db/main`, from a real one.

No word here is a product's default password, as `postgres` and `admin` are.
"""

from backstory.core.patterns import lazy_regex

# Algorithms, protocols, encodings and stores. Each may carry a size or a version, as `sha256` does.
_TECHNOLOGY = (
    r"aes|argon|[bs]crypt|yescrypt|crypt|pbkdf|hkdf|sha|md|hmac|rsa|ecdsa|eddsa|ed|curve|[hrep]s"
    r"|chacha|poly|blake|gcm|cbc|pkcs|x|base|utf|ascii|hex|uuid|jw[tekas]s?|paseto|oauth|oidc"
    r"|openid|saml|pkce|sso|ldaps?|ntlm|scram|srp|kerberos|fido|webauthn|passkeys?|[th]?otp|mfa"
    r"|m?tls|ssl|ssh|https?|csrf|nist|owasp|fips|rfc|iso|soc|iam|kms|hsm|tpm|ssm|aws|gcp|gpg|pgp"
    r"|sops|auth0|okta|cognito|keycloak|keychain|keyring|keepass|bitwarden|lastpass|zxcvbn|ipv|v"
    r"|httponly|samesite|localstorage|sessionstorage"
)
_SIZE = r"\d|1[0-6]|32|58|64|128|192|224|256|384|509|512|1305|2048|3072|4096|25519"
# What people say about a credential.
_STATE = (
    r"(?:un|re|non|pre|auto)?(?:hashed|salted|encrypted|encoded|signed|sealed|changed|rotated"
    r"|revoked|expired|generated|stored|saved|masked|hidden|omitted|removed|provided|configured"
    r"|enabled|disabled|required|protected|verified|validated|managed|scoped|issued|based|lived"
    r"|used|set|known|valid|available|defined|specified|updated|leaked|needed|supported)"
    r"|mandatory|optional|invalid|incorrect|missing|pending|expires|expiry|rotating|rotation"
    r"|hashing|plaintext|cleartext|nullable|bearer|cookies?|header|refresh|tbd|todo"
    r"|rotate|revoke|regenerate|reset|strong|weak"
)
_UNIT = r"bits?|bytes?|char(?:acter)?s?|digits?|rounds|secs?|seconds?|min(?:ute)?s?|hours?|days?"
_DATE = r"(?:19|20)\d\d-[01]\d(?:-[0-3]\d)?"
_TERM = lazy_regex(
    rf"(?i)(?:{_TECHNOLOGY})(?:v?(?:{_SIZE})(?:i?d|[a-z])?)?|{_STATE}|(?:\d{{1,4}})?(?:{_UNIT})"
    rf"|{_DATE}|[a-z]\d\d[ny]|k[38]s|s3|ec2|2fa|1password|\d{{1,4}}[smhdk]".encode()
)
_FILLER = lazy_regex(rf"(?i){_SIZE}|\d{{1,2}}|max|and|or|not|no|per|only|in|with".encode())
_WORD = lazy_regex(rb"[a-z]+[1-9]?|[A-Z]+|[a-z]?(?:[A-Z][a-z]{2,}|[A-Z]{2,5})+|\d{1,3}[A-Z]?")
_PART = lazy_regex(rf"{_DATE}|[^-_/+=.,*()>]+".encode())
_PRODUCT = r"(?:[A-Z][a-z]{2,}+|[A-Z]{2,5}+){1,3}(?:\d{1,3}(?:\.\d{1,2}){0,2})?"
_PRODUCTS = lazy_regex(rf"{_PRODUCT}(?:[+/]{_PRODUCT}){{0,2}}".encode())
_MAX_DESCRIPTION_BYTES = 80


def is_terminology(value: bytes) -> bool:
    """Return whether a value is made of known terms alone, as `PBKDF2-SHA512` is.

    This is the test for a password, which may be any other words.
    """
    parts = _split(value)
    others = [part for part in parts if not _TERM.fullmatch(part)]
    return len(others) < len(parts) and all(map(_FILLER.fullmatch, others))


def is_description(value: bytes) -> bool:
    """Return whether a value is words that include a known term, or a path of words."""
    return is_words(value) and (b"/" in value or any(map(_TERM.fullmatch, _split(value))))


def is_product_name(value: bytes) -> bool:
    """Return whether a value is names with their versions, as `Firebase10` and `Supabase+RLS` are.

    Many passwords have this shape too, so it is no test for those.
    """
    return _PRODUCTS.fullmatch(value) is not None


def is_words(value: bytes) -> bool:
    """Return whether a value is made of words, known terms and small numbers."""
    parts = _split(value)
    return bool(parts) and all(_WORD.fullmatch(part) or _TERM.fullmatch(part) for part in parts)


def _split(value: bytes) -> list[bytes]:
    """Split a value at its punctuation, keeping a date whole. A long value has no parts."""
    return _PART.findall(value) if len(value) <= _MAX_DESCRIPTION_BYTES else []
