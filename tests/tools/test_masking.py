import random
import string
import subprocess
import time

import pytest

from ferrule.secrets import mask

SECRET = "Zq8" + "x7Lm2Pv9Rt4Wk"


@pytest.mark.parametrize(
    "template",
    [
        "postgres://app:a/{}@db/x",
        "postgres://app:12/{}@db/x",
        "https://app:a#b?{}@host/x",
        "amqp://app:a b {}@host",
        "smtp://me@corp.example:{}@mail",
        "https://{}abcd@git.example/repo.git",
        "app:{}@tcp(db:3306)/x",
        "jdbc:oracle:thin:scott/{}@db",
        "Max retries exceeded with url: /services/T0123/B0456/{} (Caused by",
        "https://discord.com/api/webhooks/123/{}",
        "https://api.telegram.org/bot123456:{}abcdef/sendMessage",
        "Server=db;Uid=sa;Pwd={};",
        "DRIVER={{x}};UID=sa;PWD={{a;b {}}};",
        "Server=db;Password=a b {};Encrypt=yes",
        "host=db password=a&{} user=x",
        "Endpoint=sb://x/;SharedAccessKey={}=",
        "DB_PASS={} ./deploy",
        "Cookie: theme=dark; sid={}",
        "Set-Cookie: sid={}; Path=/",
        "{{'Cookie': 'a=b; sid={}'}}",
        "cookies={{'sid': '{}'}}",
        "X-Auth-Key: {}",
        "Ocp-Apim-Subscription-Key: {}",
        "[(b'x-api-key', b'{}')]",
        "[('Authorization', 'Basic {}')]",
        'Authorization: Digest username="a", response="{}"',
        "auth=('ana', '{}')",
        '{{\\"password\\": \\"{}\\"}}',
        "CREATE USER a IDENTIFIED BY '{}'",
    ],
)
def test_a_secret_is_masked_by_its_shape(template):
    masked = mask(template.format(SECRET))
    assert SECRET not in masked and "[secret]" in masked


@pytest.mark.parametrize(
    "command",
    [
        "deploy --password {}",
        "deploy --password={}",
        "deploy --db-password {}",
        "deploy --api-key {}",
        "deploy -token {}",
        "curl -u ana:{}",
        "curl -su ana:{}",
        "curl -uana:{}",
        "curl --user ana@corp.example:{}",
        "curl --user=ana:{}",
        "curl -b sid={}",
        "mysql -u root -p{}",
        "sshpass -p {}",
        "docker login -u ana -p {}",
        "redis-cli -h db -a {}",
        "openssl rsa -passin pass:{}",
    ],
)
@pytest.mark.parametrize("secret", [SECRET, "hunter", "a/b&Z;q,8!"])
def test_a_secret_on_a_command_line_is_masked(command, secret):
    text = command.format(secret) + " --verbose"
    for spelling in (text, text.split()):
        masked = mask(str(subprocess.CalledProcessError(1, spelling)))
        assert secret[-4:] not in masked and "--verbose" in masked, masked


def test_a_quoted_argument_is_masked_whole():
    for text in ("x --password 'a horse'", str(["x", "--password", "it's a horse"]), "curl -u 'ana:a horse'"):
        assert "horse" not in mask(text)


def test_a_url_password_may_hold_any_character():
    chance = random.Random(0)
    for _ in range(2_000):
        odd = "".join(chance.choices(string.punctuation + "é1", k=2))
        password = chance.choice(["", "Zq"]) + f"{odd}Lm{odd}Pv"
        text = f"cannot reach postgres://app:{password}@db:5432/shop today"
        assert mask(text) == "cannot reach postgres://app:[secret]@db:5432/shop today", password


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        (
            "ALERT_WEBHOOK",
            "https://chat.example/in/plain-words",
            "404 for https://chat.example/in/plain-words",
        ),
        ("DEPLOY_HOOK", "https://chat.example/in/plain-words", "with url: /in/plain-words (Caused by"),
        ("RPC_URL", f"https://node.example/v3/{SECRET}", f"with url: /v3/{SECRET}"),
        ("DATABASE_URL", "postgres://app:plain%2Fwords@db/x", "bad login plain/words"),
    ],
)
def test_the_secret_parts_of_a_url_in_the_environment_are_masked(monkeypatch, name, value, quoted):
    assert mask(quoted) == quoted
    monkeypatch.setenv(name, value)
    assert "words" not in mask(quoted) and SECRET not in mask(quoted)


@pytest.mark.parametrize(
    "text",
    [
        "see https://example.test:8080/users/a@b and write to ana@corp.example",
        "redis://cache:6379 is down; tell ops@corp.example",
        "http://[::1]:80/a@b, ssh://git@host:22/repo",
        "--password is required; --token must be given; use --password-file x or --max-tokens 100",
        "psql --no-password shop; docker run -u 1000:1000 -p 80:80 app; mkdir -p a/b; git push -u origin a:b",
        "sort -u names.txt; mysql -p shop; ['mysql', '-p', 'shop']",
        "PWD=/home/ana; no cookie: the jar is empty; the password was wrong",
        "login failed: try ssh -p 2222 host",
        "GET https://api.example/v1/orders?code=404 on postgres",
    ],
)
def test_ordinary_messages_are_left_alone(monkeypatch, text):
    monkeypatch.setenv("API_URL", "https://api.example/v1/orders")
    monkeypatch.setenv("DATABASE_URL", "postgres://postgres:postgres@db/x")
    assert mask(text) == text


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "-",
        " ",
        "'",
        "://a:",
        "a:",
        "-u a:",
        "mysql ",
        "cookie: ",
        "password=",
        ";pwd=",
        "eyJ-",
        "sk-",
        "a.",
    ],
)
def test_masking_takes_linear_time(piece):
    def seconds(length):
        began = time.process_time()
        mask(piece * (length // len(piece)))
        return time.process_time() - began

    assert seconds(80_000) < 20 * seconds(10_000) + 0.1
