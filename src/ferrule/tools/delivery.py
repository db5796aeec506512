"""Reads what one exception, taken alone, says about a request that the tool was sending.

HTTP, mail, database and RPC clients share no base class, and none of them need be installed. So an
exception is read by what they do have in common, from the firmest evidence to the weakest: where it was
raised, a protocol's status code, the names of its classes, and last its message.
"""

import errno
import re
import sys
from concurrent.futures import Future
from enum import Enum, auto
from pathlib import PurePath
from types import SimpleNamespace

from ferrule.errors import ToolError
from ferrule.patterns import pattern
from ferrule.tools.exception_chain import attribute, frames_of


class Delivery(Enum):
    """What became of a request."""

    NOT_SENT = auto()  # no connection was made
    BUSY = auto()  # the other side did nothing, and may accept the request later
    REJECTED = auto()  # the other side gave a clear no
    LOST = auto()  # the request may have arrived, and no usable answer came
    NETWORK_FAILURE = auto()  # LOST, unless an exception that this one wraps says NOT_SENT


_CONNECTING_FUNCTIONS = {"connect", "create_connection", "sock_connect", "getaddrinfo", "do_handshake"}
_TRANSFERRING_FUNCTION = pattern(r"read|recv|receive|send|write")
_UNREACHABLE_ERRNOS = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EHOSTDOWN)
_LOST_CLASSES = (TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError, EOFError)

# These names must match whole, because a wrong NOT_SENT lets a write repeat.
_NOT_SENT_NAMES = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError", "SMTPConnectError"),
    *("ConnectError", "ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError"),
    *("ClientConnectorError", "NewConnectionError", "NoValidConnectionsError"),
    *("PoolTimeout", "EmptyPoolError", "ServerSelectionTimeoutError"),
}
# These drivers have no class for it. Their words count for more than the same words from other code.
_CONNECT_MESSAGES = {
    "psycopg": r"connection (failed:|timeout expired|is bad:)|failed to resolve host",
    "psycopg2": r"connection to server (at|on) |could not (connect to server|translate host name)",
    "redis": r"Timeout connecting to |Error \S+ connecting to ",
    "pymysql": r"\(2003, ",
}
# These can derive from a class of network failure, though the request was never accepted.
_REJECTED_NAMES = {"AuthenticationError", "LocalProtocolError", "UnsupportedProtocol", "ProxySchemeUnknown"}
_NETWORK_FAILURE_NAME = pattern(
    r"""
      Time[dD]?[oO]ut | TimeLimit | Deadline
    | Connection(Error|Fail|Lost|Closed|Reset|Abort|Dropped|Broken|Interrupted|Terminated|Exception)
    | Disconnect | (Network|Transport|Socket|Communication|Protocol|SSL)(Error|Exception)
    | Broken(Resource|Pipe|Executor) | WorkerLost | StreamClosed | StreamReset | EndOfStream | NoResponse
    | IncompleteRead | ContentTooShort | ChunkedEncoding | ClientPayload | BadStatusLine
    | ContentDecoding | ^DecodingError | ContentTypeError | Response(Validation|Pars|Streaming)
    | (Invalid|Malformed|Truncated)Response | BadGateway | Ambiguous(Result|Commit) | WriteConcernError
    """,
    re.VERBOSE,
)
_DECODING_NAME = pattern(r"Decode|ParseError|ExpatError|BadGzipFile")
_ANSWER_CLASS_NAME = pattern(r"(Response|addinfourl|CompletedProcess)$")
_ANSWER_READERS = {"urlopen", "getresponse", "recv", "check_output", "communicate", "post"}

_LOST_TEXT = pattern(
    r"""
      timed\ out | deadline\ exceeded | broken\ pipe | gone\ away | hung\ up | socket\ hang\ up
    | connection\ (was\ |is\ |has\ been\ )?(reset|lost|aborted|closed|broken|dropped|terminated)
    | (lost|terminating|closed\ the)\ connection | connection\ to\ \S{1,255}\ closed | server\ disconnected
    | unexpected\ eof | eof\ detected | empty\ reply | reset\ before\ headers | communication\ link\ failure
    | bad\ gateway | gateway\ time-?out | internal\ server\ error
    | (http|status|status\ code|returned\ error|too\ many)[ :=]{1,3}(50[024]|52[024])\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NOT_SENT_TEXT = pattern(
    r"connection refused|failed to connect to all addresses|dns resolution failed|name or service not known",
    re.IGNORECASE,
)
_MOST_CHARS_READ = 10_000

_BUSY_STATUSES = (408, 429, 503, 521, 523, 529)
_REJECTED_SERVER_STATUSES = (501, 505, 511, 525, 526)
_GRPC_CODES = {
    **dict.fromkeys(("DEADLINE_EXCEEDED", "CANCELLED", "UNKNOWN", "INTERNAL", "DATA_LOSS"), Delivery.LOST),
    "RESOURCE_EXHAUSTED": Delivery.BUSY,
}
# Connection exceptions, "statement completion unknown", and a server that shuts down or crashes.
_LOST_SQLSTATES = ("08", "40003", "57P01", "57P02")
_NOT_SENT_SQLSTATES = ("08001", "08004", "57P03")
_TIMEOUT_EXIT_CODE = 124  # of the `timeout` command
_SIGNAL_EXIT_CODES = range(129, 160)  # how a shell reports that a signal killed its child
_CURL_LOST_EXIT_CODES = (8, 16, 18, 28, 52, 55, 56, 61, 92, 95)


def delivery_of(error: BaseException) -> Delivery | None:
    """None if the exception shows nothing about a request, as with a plain ValueError."""
    if isinstance(error, ToolError):
        return _declared_by_tool(error)
    if isinstance(error, BaseExceptionGroup):
        return None  # its members speak for it
    if is_connect_error(error):
        return Delivery.NOT_SENT
    names = _class_names(error)
    if "SSLWantReadError" in names or "SSLWantWriteError" in names:
        return None  # a non-blocking socket's way to say "not yet"
    if "BadHttpMessage" in names:
        return Delivery.LOST  # aiohttp gives an answer that it cannot parse the status 400
    for read in (_from_errno, _from_http_status, _from_grpc_code, _from_sqlstate, _from_exit_code):
        delivery = read(error)
        if delivery is not None:
            return delivery
    by_class = _from_class(error)
    if by_class is None or by_class is Delivery.NETWORK_FAILURE:
        return _from_message(error) or by_class
    return by_class


def is_connect_error(error: BaseException) -> bool:
    """Whether it is one that a client raises only before it has a connection."""
    package = type(error).__module__.partition(".")[0]
    if package in _CONNECT_MESSAGES and re.match(_CONNECT_MESSAGES[package], _message(error)):
        return True
    return _was_connecting(error) or not _NOT_SENT_NAMES.isdisjoint(_class_names(error))


def _declared_by_tool(error: ToolError) -> Delivery | None:
    if attribute(error, "unknown"):  # a subclass may not have called __init__
        return Delivery.LOST
    if attribute(error, "transient"):
        return Delivery.BUSY
    return None


def _was_connecting(error: BaseException) -> bool:
    """The same TimeoutError comes from connecting and from reading. Only the traceback tells them apart."""
    if not isinstance(error, OSError):
        return False
    for frame in frames_of(error):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in sys.stdlib_module_names and frame.f_code.co_name in _CONNECTING_FUNCTIONS:
            return True
    return False


def _from_errno(error: BaseException) -> Delivery | None:
    if not isinstance(error, OSError) or error.errno not in _UNREACHABLE_ERRNOS:
        return None
    frames = frames_of(error)
    if frames and _TRANSFERRING_FUNCTION.search(frames[-1].f_code.co_name):
        return Delivery.LOST
    return Delivery.NOT_SENT


def _from_http_status(error: BaseException) -> Delivery | None:
    status = _http_status(error)
    if status is None:
        return None
    if status in _BUSY_STATUSES:
        # A proxy also answers 503 when the service behind it hangs up in mid-request.
        hung_up = "reset reason: connection termination" in _message(error)
        return Delivery.LOST if hung_up else Delivery.BUSY
    if status < 499 or status in _REJECTED_SERVER_STATUSES:
        return Delivery.REJECTED
    return Delivery.LOST


def _http_status(error: BaseException) -> int | None:
    """The status, if it is one of failure."""
    response = attribute(error, "response")
    holders = [error, response, attribute(error, "resp")]
    attempt = attribute(error, "last_attempt")  # a retry library gave up on a response
    if isinstance(attempt, Future) and attempt.done() and not attempt.cancelled() and not attempt.exception():
        holders.append(attempt.result())
    if isinstance(response, dict) and isinstance(response.get("ResponseMetadata"), dict):  # botocore
        holders.append(SimpleNamespace(status=response["ResponseMetadata"].get("HTTPStatusCode")))
    for holder in holders:
        for name in ("status_code", "status", "http_status", "code", "errcode"):
            status = attribute(holder, name)
            if not isinstance(status, int):
                continue
            if 400 <= status < 600:
                return status
            break  # the holder's other names say the same, and may be deprecated
    return None


def _from_grpc_code(error: BaseException) -> Delivery | None:
    if not any(name.lower().endswith("rpcerror") for name in _class_names(error)):
        return None
    code = attribute(error, "code") or attribute(error, "status")
    if callable(code):
        try:
            code = code()
        except Exception:
            return Delivery.LOST
    if not isinstance(code, Enum):
        return None
    if code.name == "UNAVAILABLE":  # given both before and after the request is sent
        return Delivery.NOT_SENT if _NOT_SENT_TEXT.search(_message(error)) else Delivery.LOST
    return _GRPC_CODES.get(code.name, Delivery.REJECTED)


def _from_sqlstate(error: BaseException) -> Delivery | None:
    if attribute(error, "connection_invalidated") is True:  # SQLAlchemy's own verdict
        return Delivery.LOST
    state = attribute(error, "sqlstate") or attribute(error, "pgcode")
    if not isinstance(state, str) or state.startswith("HY"):  # MySQL's and ODBC's "general error"
        return None
    if state in _NOT_SENT_SQLSTATES:
        return Delivery.NOT_SENT
    if state.startswith(_LOST_SQLSTATES):
        return Delivery.LOST
    return Delivery.REJECTED


def _from_exit_code(error: BaseException) -> Delivery | None:
    code = attribute(error, "returncode") or attribute(error, "exit_code")
    if not isinstance(code, int):
        return None
    if code < 0 or code == _TIMEOUT_EXIT_CODE or code in _SIGNAL_EXIT_CODES:
        return Delivery.LOST
    command = attribute(error, "cmd")
    words = command if isinstance(command, list | tuple) else str(command).split()
    if code in _CURL_LOST_EXIT_CODES and any(PurePath(str(word)).stem == "curl" for word in words):
        return Delivery.LOST
    return None


def _from_class(error: BaseException) -> Delivery | None:
    names = _class_names(error)
    if not _REJECTED_NAMES.isdisjoint(names):
        return Delivery.REJECTED
    if type(error) in _LOST_CLASSES:
        return Delivery.LOST
    if isinstance(error, EOFError) or any(_NETWORK_FAILURE_NAME.search(name) for name in names):
        return Delivery.NETWORK_FAILURE
    if any(_DECODING_NAME.search(name) for name in names) and _was_reading_an_answer(error):
        return Delivery.LOST
    return None


def _was_reading_an_answer(error: BaseException) -> bool:
    """Bad JSON from a server follows a request, while bad JSON in an argument comes before any."""
    for frame in frames_of(error):
        if not _ANSWER_READERS.isdisjoint(frame.f_code.co_names):
            return True
        if any(_ANSWER_CLASS_NAME.search(type(value).__name__) for value in list(frame.f_locals.values())):
            return True
    return False


def _from_message(error: BaseException) -> Delivery | None:
    """Database drivers and commands raise one class for every failure, and differ only in their words."""
    if isinstance(error, ValueError | TypeError | LookupError | AttributeError | AssertionError):
        return None  # these quote data, which may hold any words
    if not isinstance(error, Exception):
        return None  # a cancellation is reported again by whatever caused it
    message = _message(error)
    if _LOST_TEXT.search(message):
        return Delivery.NETWORK_FAILURE
    if _NOT_SENT_TEXT.search(message):
        return Delivery.NOT_SENT
    return None


def _message(error: BaseException) -> str:
    stderr = attribute(error, "stderr")
    if isinstance(stderr, str | bytes):
        return str(stderr[-_MOST_CHARS_READ:])
    try:
        return str(error)[:_MOST_CHARS_READ]
    except Exception:
        return ""


def _class_names(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__]
