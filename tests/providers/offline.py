"""The codecs without a socket."""

import json
from importlib import import_module

from ferrule.core.records import Setup
from ferrule.core.request import Request, UserMessage
from ferrule.providers.decoder import ResponseReader
from ferrule.providers.encoding import ModelOptions
from ferrule.providers.framing import ServerSentEvents
from ferrule.providers.services import look_up


def codec_of(name, **settings):
    service, model = look_up(name)
    return import_module(f"ferrule.providers.{service.protocol}").CODEC(
        ModelOptions(service, model, name, **settings)
    )


def decode(name, chunks, stream=True):
    reader = ResponseReader(codec_of(name).decoder(), ServerSentEvents() if stream else None)
    for chunk in chunks:
        reader.feed(chunk)
    reader.close()
    return reader.decoder.reply()


def framed(*events):
    return [b"data: %b\n\n" % (e if isinstance(e, bytes) else json.dumps(e).encode()) for e in events]


def hello(*more, tools=(), schema=None, **options):
    return Request(Setup("", tuple(tools), schema), [UserMessage(("Hello.",)), *more], **options)


def body_of(name, request, **settings):
    return json.loads(bytes(codec_of(name, **settings).encode(request, False)))


def split(data, offsets):
    cuts = [0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)]
    return [data[cuts[index] : cuts[index + 1]] for index in range(len(cuts) - 1)]
