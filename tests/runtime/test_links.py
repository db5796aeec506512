"""What counts as a link in a read's arguments and in free content, and which links are public."""

import pytest

from ferrule.core.guard.links import copyable_links, extract_links, is_public_link, web_host


@pytest.mark.parametrize(
    "text",
    [
        *[
            "logger.info",
            r"logger\.info",
            "System.IO",
            "System.Net",
            r"logger\.info\(",
            "java.net",
            "ASP.NET",
            "socket.io",
            "os.path",
        ],
        *["config.site", "df.to", "user.name", "java.io.File", "self.logger.info", "self.app.logger.info"],
        *["import org.apache.commons.io", "orders.frame.to_csv", "worker.logger.info('a')", "Button.test"],
        *[
            "select u.info, u.org from users u",
            "select a.total/b.count",
            "mail.to = post.link",
            "this.user.pk",
        ],
    ],
)
def test_code_in_a_read_is_no_link(text):
    assert extract_links(text, allow_paths=True)[0] == []


@pytest.mark.parametrize(
    "link",
    [
        *[
            "https://socket.io",
            "www.evil.io",
            "evil.io/secret",
            "evil.info?d=1",
            "evil.io:8080",
            "evil.io?=a",
            "evil.io\\secret",
            "t.co/a",
        ],
        *["203.0.113.9", "secret.evil.info", "self.secret.evil.io", "a.b.c.d.evil.io", "SECRET.Evil.IO"],
        *["evil.com", "app.evil.com", "evil.test", "evil-site.io", "secret.evil.museum/a"],
    ],
)
def test_a_real_link_in_a_read_is_found(link):
    assert extract_links(f"see {link} now", allow_paths=True)[0] == [link]


@pytest.mark.parametrize("name", ["socket.io", "logger.info", "self.evil.info", "System.IO"])
def test_a_name_that_a_mail_reader_would_link_is_a_link_in_content(name):
    assert extract_links(f"see {name}")[0] == [name]
    assert name in copyable_links(f"see {name}", address=None, echoed="")


@pytest.mark.parametrize(
    "link", ["https://example.com/a", "www.example.com/a", "example.com:8080", "//8.8.8.8"]
)
def test_public_links(link):
    assert is_public_link(link)


@pytest.mark.parametrize(
    "link",
    [
        *[
            "localhost:80/a",
            "http://10.0.0.1",
            "127.0.0.1/a",
            "db.internal",
            "http://[::ffff:10.0.0.1]",
            "0x7f.1",
        ],
        *["file:///a.com", "mailto:a@example.com", "example.com@10.0.0.1", "ftp://example.com", "/a.com", ""],
    ],
)
def test_links_that_are_not_public(link):
    assert not is_public_link(link)


def test_a_web_host_needs_a_scheme_and_one_reading():
    assert web_host("https://Example.com./a") == "example.com"
    assert web_host("example.com/a") is None
    assert web_host("https://example.com\\@evil.test") is None
