"""Masks credentials in error text before it reaches a model, a log or a file.

Two passes find them. The first looks for values that are known to be secret: those that the caller names,
and those in the environment. The second looks for shapes, such as a password in a URL or after a flag.
"""

import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from urllib.parse import quote, quote_plus, unquote

MASK = "[secret]"
_SHORTEST = 6  # masking "1" or "true" everywhere would destroy the message

_SECRET_NAME = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|cookie$|(?:web)?hook[_-]?url|webhook$"
    r"|(?<![a-z])(?:pass|pwd|auth|dsn|sig))(?![a-z])"
)

# Parts of the shapes below. In text, a bare "key" is too common a word to count as a label.
_LABEL = (
    r"(?:(?:api|access|secret|private|account|app|auth|subscription|license|signing|encryption|master"
    r"|functions)[_-]?key|token|secret|passw(?:or)?d|passphrase|accesssignature|(?<=[_-])(?:pass|pwd))"
)
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.){1,500}+'|"(?:[^"\\\n]|\\.){1,500}+"|\\"[^"\n]{1,500}+")"""
_WORD = r"""(?:[^\s'"]|['"](?=\w))++"""
_ARGUMENT = rf"(?:{_QUOTED}|{_WORD})"
# What follows a flag on a command line, or in the repr of a list of arguments.
_AFTER_FLAG = r"""(?:=|[ \t]{1,4}+(?!-)|['"],\s{0,40}+b?(?=['"]))"""
_NOT_PROSE = r"(?!(?:is|was|must|or|and|to|not|required|requires|needs|option|flag|argument|expected)\s)"
_SAME_COMMAND = r"[^\n|;&]{0,300}?[\s'\"]"
_URL_USER = r"://[^\s/:\[\"]{0,200}+:"
# A URL's password ends at the latest where the next URL or the next quoted string begins.
_IN_URL = r"""(?!://|['"][,)\]}]\s?['"\s])"""

# Group 1 of each shape is kept, and the rest of the match is masked. A repeat that can fail is bounded, so
# that matching takes linear time.
_SHAPES = (
    r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z)",
    # Passwords in URLs. In a web address, digits and then a slash are a port and a path.
    rf"((?:(?<!http)(?<!https)|(?!{_URL_USER}\d{{1,5}}[/?#])){_URL_USER})(?:{_IN_URL}\S){{1,2000}}(?=@)",
    rf"({_URL_USER})(?!\d{{1,5}}\b|\s)(?:{_IN_URL}[^@\n]){{1,100}}+(?=@[\w\[])",
    r"(://)[\w.~%-]{20,500}+(?=(?::[^\s@]{0,30}+)?@)",  # a token in place of the user
    r"((?<![\w.-])[\w.-]{1,64}+:)(?!//)[^\s:]{1,200}(?=@(?:tcp|unix)\()",  # Go's MySQL driver
    r"(?i)((?:jdbc:oracle:\w{3,4}:|sqlplus (?:-\w )?)\w{1,64}+/)[^\s@]{1,200}+(?=@)",
    # URLs that are themselves the credential. Clients often quote only the path.
    r"(/(?:services|workflows|triggers)/T[A-Z0-9]{2,20}+/)[\w/-]{10,}",
    r"(/api/(?:v\d{1,2}/)?webhooks/\d{1,30}+/|/webhookb2/|/hooks/catch/|/with/key/)[\w@/-]{6,}",
    r"(/bot)\d{5,15}+(?::|%3A)[\w-]{20,}",
    r"(?i)([?&](?:key|sig|signature|x-amz-signature|x-goog-signature|pass|pwd|auth|jwt|appid|sessionid)=)"
    r"[^\s'\"&]+",
    r"([?&]code=)[\w%=./-]{20,}",
    # Headers, as text, as a dict or as a list of pairs.
    r"(?i)(authorization['\"]?\s?[:=]\s?b?['\"]?(?:digest|oauth|aws4-hmac-sha256)\s)(?:[^\n'\"]|(?<==)\"[^\"\n]{0,500}+\")+",
    r"(?i)(\bbearer\s{1,4})(?=[\w.~+/=-]{0,60}[\d_.-]\w|[\w.~+/=-]{16})[\w.~+/=-]+",
    r"(?i)(authorization(?:['\"]?\s?[:=]|['\"],)\s?b?['\"]?"
    r"(?:(?:basic|bearer|token|digest|oauth|aws4-hmac-sha256|negotiate|ntlm|bot|ssws|api-?key|key)\s)?+)[^\s'\",]+",
    rf"(?i)(cookies?(?:['\"]?\s?[:=]|['\"],)\s?b?)(?:(?=['\"][\w.-]{{1,100}}+=){_QUOTED}|\{{[^{{}}\n]{{1,2000}}+\}})",
    r"(?i)(cookie:\s?|<cookie )[\w.-]{1,100}+=(?:[^\s'\"]|(?<=;) |(?<==)\"[^\"\n]{0,500}+\")+",
    rf"(?i)(\(b?['\"][\w-]{{0,40}}{_LABEL}['\"],\s?b?){_QUOTED}(?=\))",
    rf"(?i)(\bauth['\"]?\s?[:=]\s?[(\[]{_QUOTED},\s?){_QUOTED}",
    # Command lines.
    rf"(?i)((?<![\w-])--?(?:[\w-]{{0,40}}{_LABEL}|pass|pwd|auth|cookie|oauth2-bearer)(?<!no-password)"
    rf"{_AFTER_FLAG}){_NOT_PROSE}{_ARGUMENT}",
    rf"((?<![\w-])(?:-[a-zA-Z]{{0,3}}[uU]|--user|--proxy-user){_AFTER_FLAG}?+['\"][^\s:'\"]{{0,100}}+:)"
    r"(?!//|\d{1,5}['\"])(?:[^'\"\n]|['\"](?=\w))+",
    rf"((?<![\w-])(?:-[a-zA-Z]{{0,3}}[uU]{_AFTER_FLAG}|-[uU]|--(?:proxy-)?user{_AFTER_FLAG})[\w.@\\+-]{{0,100}}+:)"
    rf"(?!//|\d{{1,5}}(?!\S)){_ARGUMENT}",
    rf"(\b(?:mysql|mariadb)[a-z-]{{0,10}}+\b{_SAME_COMMAND}-p)(?!['\"][,\]]){_ARGUMENT}",
    rf"(\b(?:sshpass|login(?=['\", ]{{1,4}}(?:-|[\w-]{{1,60}}\.\w))|mongo[a-z]{{0,10}}+)(?=[\s'\"])"
    rf"{_SAME_COMMAND}-p{_AFTER_FLAG}?+){_ARGUMENT}",
    rf"(\bredis-cli\b{_SAME_COMMAND}-a{_AFTER_FLAG}){_ARGUMENT}",
    rf"(\b(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub)\b{_SAME_COMMAND}-P{_AFTER_FLAG}){_ARGUMENT}",
    rf"(\bcurl\b{_SAME_COMMAND}-b{_AFTER_FLAG}){_ARGUMENT}",
    rf"(-pass(?:in|out){_AFTER_FLAG}){_ARGUMENT}",
    # Connection strings, in which a value may hold spaces, or stand in braces.
    r"(?i)(\b(?:password|pwd)\s?=\s?)\{(?:[^}\n]|\}\}){1,500}+\}",
    r"(?i)(;\s?(?:password|pwd)\s?=\s?)(?:[^;\n]{1,200}+(?=;))",
    rf"(\b(?:Pwd|pwd|(?<=[;'\"])PWD|PWD(?!=/))\s?=\s?)(?:{_QUOTED}|[^\s'\";]+)",
    rf"(?i)(passw(?:or)?d=)(?!b?['\"\\]|None\b){_WORD}(?<![,;)])",
    rf"(?i)(\bidentified by ){_QUOTED}",
    # Any other labelled value.
    rf"(?i)((?:{_LABEL}|(?<=['\"])(?:pwd|pass))\\?['\"]?\s?[:=]\s?b?)(?:{_QUOTED}|[^\s'\"&,;]{{4,}})",
    r"(?i)(<(?:password|secret|token|apikey)>)[^<\n]{1,500}+(?=</)",
    # Keys that their issuers give a prefix.
    r"()\b(?:sk|rk|gsk|xai|hf|ghp|gho|ghs|ghu|ghr|github_pat|glpat|xox[abeprs]|xapp|whsec|npm|shpat|dop_v1)[-_]"
    r"(?=[\w-]{0,80}[\dA-Z]|[\w-]{20})[\w-]{10,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:AIza|ya29\.|pypi-AgE)[\w-]{30,}|SG\.[\w-]{16,64}\.[\w-]{16,})",
    r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
)


def is_secret_name(name: str) -> bool:
    """Whether a variable or parameter of this name is likely to hold a credential."""
    if name in ("PWD", "OLDPWD"):  # the shell's working folder
        return False
    return re.search(_SECRET_NAME, name.lower()) is not None


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Hide the `known` values, the secrets in the environment, and anything shaped like a credential."""
    secrets = {value.strip() for value in known}
    for name, value in os.environ.items():
        secrets.update(_secrets_in_variable(name, value))
    secrets.discard("")
    for secret in sorted(secrets, key=len, reverse=True):  # a short one may be part of a long one
        text = _mask_value(text, secret)
    for shape in _compiled_shapes():
        text = shape.sub(rf"\1{MASK}", text)
    return text


@cache
def _compiled_shapes() -> list[re.Pattern[str]]:
    return [re.compile(shape) for shape in _SHAPES]


def _mask_value(text: str, secret: str) -> str:
    """Hide the secret as it is, as a URL would spell it, and as a repr would."""
    in_path = quote(secret, safe="", errors="replace")
    in_query = quote_plus(secret, errors="replace")
    for spelling in dict.fromkeys((secret, in_path, in_query, repr(secret)[1:-1])):
        if len(secret) >= _SHORTEST:
            text = text.replace(spelling, MASK)
        else:  # only as a word: `sort_key="id"` must leave "invalid" alone
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", MASK, text)
    return text


@lru_cache(maxsize=1024)
def _secrets_in_variable(name: str, value: str) -> list[str]:
    value = value.strip()
    secrets = _secrets_in_url(value, is_webhook="hook" in name.lower())
    if is_secret_name(name):
        secrets.append(value)
    return [secret for secret in secrets if len(secret) >= _SHORTEST]


def _secrets_in_url(url: str, is_webhook: bool) -> list[str]:
    """The secret parts of a URL, since an error may quote its password or its path without the rest."""
    parts = re.fullmatch(r"[\w+.:-]{1,40}://(?:([^/:]*)(?::(.*))?@)?([^/?@]*)([/?].*)?", url)
    if parts is None:
        return []
    user, password, host, path = parts.groups(default="")
    secrets = [word for word in re.split(r"[/?&=:;,]", f"{user}/{path}") if _looks_random(word)]
    # A plain word, such as the "postgres" of a development database, is also in ordinary messages.
    if not (password.isalpha() and password.islower() and url.count(password) > 1):
        secrets += [password, unquote(password)]
    if is_webhook or host.startswith("hooks."):
        secrets.append(path.removeprefix("/"))
    return secrets


def _looks_random(word: str) -> bool:
    if len(word) < 16 or not re.fullmatch(r"[\w%+~.-]+", word):
        return False
    changes = re.findall(r"[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]", word)
    return len(changes) >= 4
